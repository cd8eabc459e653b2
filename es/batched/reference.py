"""The periodic motion p at one resolution, without the planner's refinement: its errors show between two runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from es.batched.form import CONTENT, SWING, Entry, Misfit
from es.batched.lattice import at_operating_points, between
from solvers import collocation
from solvers.parameters import Array, Values, size
from solvers.planning.extrapolation import field_at
from solvers.planning.problem import periodic_problem
from solvers.planning.windows.basis import stack_harmonics
from solvers.planning.windows.scheme import Windowed
from solvers.plant.description import Plant
from solvers.system.normal_form import System, Term

if TYPE_CHECKING:
    from jaxtyping import Complex, Float

_MARCHES = ((6, 12), (8, 16), (12, 22), (16, 30), (24, 44), (32, 60))
"""(steps in x, harmonics) at each resolution, where the dither can be marched from the sensor."""


class Reference(NamedTuple):
    """p on a lattice. Its tables hold Chebyshev series in r, and for the fields in ξ too.

    Attributes:
        span: of r.
        omega: of each node.
        given: the inputs of a dither that drives the plant in place of p's own.
    """

    system: System
    span: tuple[float, float]
    omega: Float[Array, " nodes"]
    fields: Complex[Array, "nodes terms fields terms_in_xi harmonics"]
    lumped: Complex[Array, "nodes terms states_and_inputs lumped_harmonics"]
    given: Complex[Array, "terms inputs lumped_harmonics"] | None = None

    def harmonics(self, entry: Entry, places: Array) -> Complex[Array, "nodes terms places harmonics"]:
        """The table of an entry. The `places` matter only to a field."""
        if entry == SWING:
            flux = self.lumped[:, :, -1:]
            rates = self._rates(flux)
            return np.divide(flux, rates, out=np.zeros_like(flux), where=rates != 0)
        if entry == CONTENT:
            rule = collocation.gauss(self.fields.shape[3])
            return np.asarray(rule.weights[None] @ self.harmonics(Term(0), rule.points))
        assert not isinstance(entry, str)
        if isinstance(entry, Term) and entry.in_t:
            table = self.harmonics(entry._replace(in_t=0), places)
            return table * self._rates(table)
        if entry.unknown >= len(self.system.fields):
            table = self.lumped[:, :, entry.unknown - len(self.system.fields), None]
            if isinstance(entry, Term):
                return table
            misfit = np.zeros_like(table)
            if self.given is not None:
                misfit = self.given[:, entry.unknown - self.system.first_input, None] - table
            return misfit if isinstance(entry, Misfit) else (table + misfit) * (np.arange(table.shape[-1]) == 0)
        assert isinstance(entry, Term)
        series = self.fields[:, :, entry.unknown]
        derivative = chebyshev.chebder(np.eye(series.shape[2]), entry.in_x, scl=2)
        return np.asarray(collocation.chebyshev_basis(places, len(derivative)) @ derivative @ series)

    def _rates(self, table: Array) -> Array:
        """ikω, by which a derivative in t multiplies each harmonic of a table."""
        return 1j * np.outer(self.omega, np.arange(table.shape[-1]))[:, None, None]


@np.errstate(all="ignore")
def reference(
    plant: Plant, nodes: Values, span: tuple[float, float], terms: int, resolution: int, stations: int
) -> Reference:
    """p at the `nodes`, over a `span` of r, from its values at so many `stations` in ξ. NaN where none was found."""
    values = at_operating_points(nodes, between(*span, terms))
    solve = _marched if periodic_problem(plant).sideways else _windowed
    fields, lumped = solve(plant, values, resolution, collocation.chebyshev_points(stations))

    def in_r(table: Array) -> Array:
        by_node = table.reshape(size(nodes), terms, -1)
        return (collocation.to_series(terms) @ by_node).reshape(size(nodes), terms, *table.shape[1:])

    return Reference(plant.system, span, nodes["omega"], in_r(collocation.to_series(stations) @ fields), in_r(lumped))


def _marched(plant: Plant, values: Values, resolution: int, stations: Array) -> tuple[Array, Array]:
    system = plant.system
    problem = periodic_problem(plant).sideways
    assert problem is not None
    steps, harmonics = _MARCHES[resolution]
    found = field_at(problem, values, 0, steps, 2 if problem.linear else harmonics, stations)
    # Behind a prescribed boundary the input depends on where that is. Its mean, which alone is read, does not.
    theta = problem.read(values, lambda _: found[:, -1:]).harmonics
    if not system.front:
        return found[:, None, :, 0], theta
    front = np.zeros_like(theta)
    front[:, 0, 0] = values["r"]
    front[:, 0, 1] = -1j * values["a"]
    # The march runs from the front to the wall.
    return found[:, None, ::-1, 0], np.concatenate([front, theta], axis=1)


def _windowed(plant: Plant, values: Values, resolution: int, stations: Array) -> tuple[Array, Array]:
    scheme = Windowed(periodic_problem(plant), values, keep=True)
    found = scheme.attempt(resolution, np.arange(size(values)))
    assert found.networks is not None
    fields = range(len(plant.system.fields))
    sampled = stack_harmonics([np.stack([own.field(i, stations) for i in fields]) for own in found.networks])
    lumped = stack_harmonics([own.lumped for own in found.networks])
    sampled[~found.dither.finite()] = lumped[~found.dither.finite()] = np.nan
    return sampled, lumped


def at_phases(harmonics: Array, phases: Array) -> Array:
    """The signals at `phases`, which are shares of a period, in place of the last axis."""
    turns = np.exp(2j * np.pi * np.outer(np.arange(harmonics.shape[-1]), phases))
    rows = harmonics.reshape(-1, len(turns))
    return (rows.real @ turns.real - rows.imag @ turns.imag).reshape(*harmonics.shape[:-1], len(phases))

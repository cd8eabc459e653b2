"""θ in the last period. The loop does not need it, but `sup_theta` does, and a rough p will not serve."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.polynomial import chebyshev

from es.batched.chunked import in_chunks
from es.batched.given import input_series, span_of
from es.batched.group import Group
from es.batched.lattice import Lattice, at_operating_points, lattices
from es.batched.reference import at_phases, reference
from es.field.history import SAMPLES
from es.settings import period_count
from solvers import collocation
from solvers.parameters import Array, Values
from solvers.planning.batch import plan
from solvers.planning.dither import Dither
from solvers.planning.schedule import interpolation_error
from solvers.planning.truth import truth

if TYPE_CHECKING:
    from jaxtyping import Float

_PHASES = np.linspace(0, 1, SAMPLES + 1)
_NODES = (7, 9, 12, 17, 25)
"""In each parameter that varies, at the resolutions of `reference` from 1 on."""


@np.errstate(all="ignore")
def applied_input(
    group: Group, Z: Float[Array, "members samples"], deviation: Float[Array, "members samples"]
) -> tuple[Float[Array, "members samples"], Float[Array, " members"]]:
    """θ at the samples of `Z`, and its error over its peak. The error is NaN where it stays too large."""
    if group.given is not None:
        return _of_given(group.given, group.values, Z), np.full(len(Z), interpolation_error(group.given)[0])
    interpolated = _behind_boundary if group.plant.system.moving else _at_operating_point
    theta = interpolated(group, Z, 0)
    error = np.full(len(Z), np.nan)
    members: Array | slice = slice(None)
    for number in range(1, len(_NODES)):
        finer = interpolated(group[members], Z[members], number)
        error[members] = _relative_change(theta[members], finer)
        theta[members] = finer
        members = np.flatnonzero(~(error <= group.values["loop_tolerance"]))
        if not len(members):
            break
    error[members] = np.nan
    theta += deviation
    return theta, error


def _of_given(dither: Dither, values: Values, Z: Array) -> Array:
    """As `es.field.actuation` sets it: `gain_error` acts on the mean alone."""
    shares = np.column_stack([1 / (1 + values["gain_error"]), np.ones(len(Z))])
    theta = np.empty(Z.shape)
    _sum_series(input_series(dither), Lattice(np.arange(len(Z)), {}, shares), Z, span_of(dither), theta)
    return np.asarray(theta + values["input_offset"][:, None])


def _relative_change(coarser: Array, finer: Array) -> Array:
    change = np.empty(len(finer))

    def work(own: slice) -> None:
        change[own] = np.abs(finer[own] - coarser[own]).max(axis=1) / np.abs(finer[own]).max(axis=1)

    in_chunks(work, len(finer))
    return change


def _at_operating_point(group: Group, Z: Array, number: int) -> Array:
    """Loops that have settled end close together, so a few operating points are enough."""
    a = group.values["a"].min()
    low = Z.min() - 1e-6 * a
    high = Z.max() + 1e-6 * a
    terms = int((2 + 2 * np.sqrt((high - low) / a)) * 1.4**number) + 1
    theta = np.empty(Z.shape)
    for lattice in lattices(group.values, group.dither_keys, _NODES[number]):
        motion = reference(group.plant, lattice.nodes, (low, high), terms, number + 1, stations=2)
        _sum_series(motion.lumped[:, :, len(group.plant.system.states)], lattice, Z, (low, high), theta)
    return theta


def _behind_boundary(group: Group, Z: Array, number: int) -> Array:
    """The plant is linear, so θ is Z/g₀ plus a dither that depends only on where the boundary is."""
    plant = group.plant
    values = group.values
    system = plant.system
    method = truth(plant)
    times = (period_count(values)[:, None] - 1 + _PHASES) * (2 * np.pi / values["omega"][:, None])
    fractions = system.evaluate(system.length, values, t=times) / system.evaluate(system.length, values, t=0.0)[:, None]
    theta = np.empty(Z.shape)
    for lattice in lattices(values, (*group.dither_keys, *group.method_keys), _NODES[number]):
        found = plan(plant, at_operating_points(lattice.nodes, np.zeros(1)), method)
        series = collocation.to_series(found.dither.harmonics.shape[1]) @ found.dither.harmonics
        sizes = np.abs(series).max(axis=2)
        terms = np.flatnonzero((sizes > 1e-12 * sizes.max(axis=1, keepdims=True)).any(axis=0)).max(initial=0) + 1
        series[~found.verdicts.ok] = np.nan
        _sum_series(series[:, :terms], lattice, fractions, (0.0, 1.0), theta)
    theta += Z * ((1 + values["gain_error"]) / values["g0"])[:, None]
    return theta


def _sum_series(series: Array, lattice: Lattice, at: Array, span: tuple[float, float], out: Array) -> None:
    """Fill the lattice's members of `out` with a `series` of shape (nodes, Chebyshev terms over `span`, harmonics)."""
    low, high = span
    on_nodes = at_phases(series, _PHASES).reshape(len(series), -1)

    def work(own: slice) -> None:
        members = lattice.members[own]
        blended = (lattice.weights[own] @ on_nodes).reshape(len(members), -1, SAMPLES + 1).swapaxes(0, 1)
        out[members] = chebyshev.chebval(2 * (at[members] - low) / (high - low) - 1, blended, tensor=False)

    in_chunks(work, len(lattice.members))

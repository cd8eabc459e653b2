"""The response of one plant that couples several inputs.

A law steers such a plant through the inverse of its DC gain, θ = P(0)⁻¹Z, so what it meets is Q(s) = P(s)P(0)⁻¹. A
change of the outputs' units is a similarity of Q. All that is decided here rests on eigenvalues, which that keeps.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from solvers.algebra import applied, invert_each, solve_each
from solvers.linear.lines import delays
from solvers.linear.pencil import Pencil
from solvers.linear.realisation import faults, realised, unknowns_per_point
from solvers.linear.response import POINTS, Response, alike
from solvers.linear.screening import prepare, screen
from solvers.linear.survey import confirmed_spectrum
from solvers.parameters import Array, Values, distinct, size, take
from solvers.planning.truth import transfer_matrix
from solvers.plant.description import Plant
from solvers.refinement import Comparison, refine
from solvers.runtime.hardware import one_blas_thread
from solvers.status import Status, Verdicts
from solvers.system.normal_form import System
from solvers.system.scales import operating_keys

_FREQUENCIES = np.array([0.5, 10.0, 64.0])
_WEIGHTS = np.array([1.0, 5e-3, 1e-4])
"""In natural time, where two grids are compared, and how much each counts. The law's input is twice integrated."""

_AIM = 1e-9
_ACCEPTED = 1e-6
"""For the change of the response from one grid to the next."""

_MOST_UNKNOWNS = 700

_WORST_CONDITION = 1e9
"""Of the DC gain, in the units that make it least (Bauer, Numer. Math. 5, 1963)."""


@dataclass(frozen=True)
class Coupling(Response):
    """A `Response` with matrices: at rest, Θ = `gains`·θ + `offset`, and θ = `direction`·Θ + `bias`.

    Its `lag` is the largest eigenvalue of −Q′(0), its `gain` is 1, and it has no inner loop.
    """

    def steady_input(self, output: Array) -> Array:
        """The constant θ that holds Θ at `output`, both of shape (members, inputs)."""
        return np.asarray(self.bias + applied(self.direction, output))

    def transfer(self, omega: Array) -> Array:
        """Ground truth's P(iω), of shape (members, outputs, inputs)."""
        batch = {**self.values, "omega": omega}
        first, kinds = distinct(batch, batch)
        return transfer_matrix(self.plant, take(self.values, first), omega[first])[kinds]

    def at(self, s: Array) -> Array:
        """The grid's P(s) at one complex s for each member. It is NaN for a member without a gain."""
        found = np.full(self.gains.shape, np.nan, complex)
        usable = np.flatnonzero(np.isfinite(self.lag * s))
        for members in (usable[group] for group in alike(self.system, self.points[usable])):
            pencil = self[members].pencil()
            found[members] = pencil.states(s[members])[:, pencil.outputs]
        return np.asarray(found * np.exp(-s * self.delay)[:, None, None])

    def roll_off(self) -> Callable[[Array], Array]:
        """How much of the worst combination of the outputs gets through, at one frequency for each member."""
        pencil = self.pencil()
        return lambda omega: _eigenvalue_sizes(pencil.states(1j * omega)[:, pencil.outputs] @ self.direction).min(1)


@one_blas_thread()
@np.errstate(all="ignore")
def survey_coupled(plant: Plant, values: Values) -> tuple[Verdicts, Coupling]:
    """Each member's verdict and response. That of a nonlinear plant is for its operating point."""
    system = plant.system
    own = {key: values[key] for key in (*system.keys, *(() if system.linear else operating_keys(system)))}
    own["r"] = np.broadcast_to(0.0, size(values))
    first, kinds = distinct(own, own)
    plants = take(own, first)
    prepare(system, plants)
    verdicts = faults(system, plants)
    points, error = _resolution(system, plants)
    coupling = _coupling(plant, plants, points)

    for group in alike(system, points):
        batch = take(plants, group)
        found = verdicts[group]
        pencil = realised(system, batch, int(points[group[0]]))
        spectrum = confirmed_spectrum(system, batch, int(points[group[0]]), pencil, np.zeros(len(group)))
        found.refuse(np.isnan(spectrum.pole), f"the plant's equations are singular; change {plant.changeable}")
        found.refuse(
            ~spectrum.stable,
            lambda i, pole=spectrum.pole: (  # type: ignore[misc]
                f"the plant has a pole at {pole[i]:.4g}, so it does not settle, and the inner loop is for one input; "
                "state the plant with feedback that makes it stable"
            ),
        )
        verdicts[group] = found
    screen(system, plants, np.zeros(len(first)), points, verdicts)
    condition = _eigenvalue_sizes(np.abs(coupling.direction) @ np.abs(coupling.gains)).max(axis=1)
    verdicts.refuse(
        ~(condition < _WORST_CONDITION),
        "constant inputs cannot set each output by itself: the DC gain is singular; move an input or a sensor",
    )
    verdicts.fail(
        ~(error < _ACCEPTED) & system.linear,
        Status.INACCURATE,
        lambda i: f"no grid resolves the plant better than {error[i]:.1e}; smooth it, or change {plant.changeable}",
    )
    return verdicts[kinds], replace(coupling[kinds], values=own)


def _eigenvalue_sizes(matrices: Array) -> Array:
    """NaN for a matrix that is not finite."""
    finite = np.asarray(np.isfinite(matrices).all(axis=(1, 2)))[:, None]
    return np.where(finite, np.abs(np.linalg.eigvals(np.where(finite[..., None], matrices, 0))), np.nan)


def _decoupled(pencil: Pencil) -> Array:
    """Q at `_FREQUENCIES`, of shape (members, frequencies, outputs, outputs)."""
    inverse_gain = invert_each(pencil.states(0 * pencil.time)[:, pencil.outputs])
    return np.stack([pencil.states(1j * f / pencil.time)[:, pencil.outputs] @ inverse_gain for f in _FREQUENCIES], 1)


def _resolution(system: System, values: Values) -> tuple[Array, Array]:
    """The fewest points whose response agrees with the next grid's, and how far apart the two are."""
    inputs = system.input_count
    grids = [
        points for i, points in enumerate(POINTS) if i < 2 or points * unknowns_per_point(system) <= _MOST_UNKNOWNS
    ]

    def sample(points: int, members: Array) -> Array:
        found = np.empty((len(members), len(_FREQUENCIES), inputs, inputs), complex)
        for group in alike(system, np.full(len(members), points)):
            found[group] = _decoupled(realised(system, take(values, members[group]), points))
        return found

    def compare(_: int, members: Array, coarse: Array, fine: Array) -> Comparison:
        change = _eigenvalue_sizes(np.einsum("f,mfij->mij", _WEIGHTS, np.abs(fine - coarse))).max(axis=1)
        aim = _AIM if system.linear else _ACCEPTED
        return Comparison(np.nan_to_num(change, nan=np.inf), ~(change > aim))

    refined = refine(size(values), grids, sample, compare)
    return np.take(grids, np.maximum(refined.level - 1, 0)), refined.error


def _coupling(plant: Plant, values: Values, points: Array) -> Coupling:
    system = plant.system
    count = size(values)
    gains = np.empty((count, system.input_count, system.input_count))
    slopes = np.empty_like(gains)
    offset = np.empty(gains.shape[:2])
    for group in alike(system, points):
        pencil = realised(system, take(values, group), int(points[group[0]]))
        # The steady state under a unit of each input, and in a last column under the sources.
        steady = solve_each(pencil.stiffness, np.concatenate([pencil.drive, pencil.source[..., None]], axis=2))
        gains[group] = steady[:, pencil.outputs, :-1]
        offset[group] = steady[:, pencil.outputs, -1]
        slopes[group] = solve_each(pencil.stiffness, pencil.mass @ steady[..., :-1])[:, pencil.outputs]
    inverse = invert_each(gains)
    lag = _eigenvalue_sizes(slopes @ inverse).max(axis=1) + delays(system, values).span
    bias = -applied(inverse, offset)
    no_feedback = np.zeros(count)
    unit_gain = np.ones(count)
    return Coupling(plant, values, no_feedback, points, gains, inverse, unit_gain, lag, offset, bias)

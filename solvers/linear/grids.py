"""The fewest collocation points that resolve a plant's response, found by comparing each grid with the next."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solvers.linear.realisation import natural_time, realised, unknowns_per_point
from solvers.linear.response import POINTS, alike
from solvers.linear.routes import Route, route_of
from solvers.parameters import Array, Values, distinct, size, take
from solvers.refinement import Comparison, refine
from solvers.system.normal_form import System

if TYPE_CHECKING:
    from jaxtyping import Bool, Complex, Float, Int

_AIM = 1e-9
ACCEPTED = 1e-6
HOPELESS = 0.1
"""These three are for the change of the response from one grid to the next."""

_SLOW = 0.5
_MIDDLE = 10.0
LEAST_BAND = 64.0
_WIDEST_BAND = 4096.0
"""Frequencies, in natural time. Grids are compared at the first two and at the top of the band."""

_MOST_UNKNOWNS = 700


def bandwidth(system: System, values: Values, slowness: Array) -> Array:
    """The highest frequency at which the response must be right, in natural time. It is round, so members share it."""
    if not system.time_invariant or route_of(system) is Route.DELAY:
        return np.broadcast_to(_MIDDLE, size(values))
    if "omega" not in values:
        return np.broadcast_to(LEAST_BAND, size(values))
    first, kinds = distinct(values, system.keys)
    time = natural_time(system, take(values, first))[kinds] * slowness
    with np.errstate(all="ignore"):
        second_harmonic = np.nan_to_num(2 * values["omega"] * time)
    needed = np.clip(second_harmonic, LEAST_BAND, _WIDEST_BAND)
    # Round up to a power of 4.
    return np.asarray(4 ** np.ceil(np.log2(needed) / 2))


@dataclass(frozen=True)
class Samples:
    """Θ and the largest entry of y under the first input, at three frequencies."""

    output: Complex[Array, "members 3"]
    state: Float[Array, "members 3"]

    @classmethod
    def empty(cls, count: int) -> Samples:
        return cls(np.empty((count, 3), complex), np.empty((count, 3)))

    def __getitem__(self, members: Array) -> Samples:
        return Samples(self.output[members], self.state[members])

    def is_deaf(self) -> Bool[Array, " members"]:
        """Whether the output is no more than the round-off of the field."""
        return np.asarray((np.abs(self.output) <= 1e-12 * self.state).all(axis=1))


class Resolved(NamedTuple):
    """The fewest points whose response agrees with the next grid's, how far apart the two are, and the response."""

    points: Int[Array, " members"]
    error: Float[Array, " members"]
    samples: Samples


def resolve(system: System, values: Values) -> Resolved:
    """Refine each member's grid. `values["band"]` is its `bandwidth`."""
    count = size(values)
    frequencies = np.stack(np.broadcast_arrays(_SLOW, _MIDDLE, values["band"]), axis=1)
    # The gain and the lag are reported, but the faster response only shapes a transient, and is twice integrated.
    weights = np.where(frequencies < 1, 1, 0.005 * (_MIDDLE / frequencies) ** 2)
    per_point = unknowns_per_point(system)
    grids = [points for i, points in enumerate(POINTS) if i < 2 or points * per_point <= _MOST_UNKNOWNS]
    aim = _AIM if system.linear else ACCEPTED

    def sample(points: int, members: Array) -> Samples:
        found = Samples.empty(len(members))
        for group in alike(system, np.full(len(members), points)):
            pencil = realised(system, take(values, members[group]), points)
            for i, frequency in enumerate(frequencies[members[group]].T):
                y = pencil.states(1j * frequency / pencil.time)[..., 0]
                found.output[group, i] = y[:, pencil.outputs.start]
                found.state[group, i] = np.abs(y).max(axis=1)
        return found

    def compare(_: int, members: Array, coarse: Samples, fine: Samples) -> Comparison:
        difference = np.abs(fine.output - coarse.output) * weights[members]
        change = difference.max(axis=1) / np.abs(fine.output).max(axis=1)
        # A NaN, or an output that is only round-off, gets no better on a finer grid.
        is_done = ~(change > aim) | fine.is_deaf()
        return Comparison(np.nan_to_num(change, nan=np.inf), is_done)

    refined = refine(count, grids, sample, compare)
    best = Samples.empty(count)
    for members, piece in refined.pieces:
        best.output[members] = piece.output
        best.state[members] = piece.state
    coarser = np.maximum(refined.level - 1, 0)
    return Resolved(np.take(grids, coarser), refined.error, best)

"""What a forward scheme is: one member's problem and a level of refinement in, Θ and the field out."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from solvers.forward.curve import Curve
from solvers.parameters import Array
from solvers.plant.description import Plant

BLOW_UP = 1e15
"""A solution counts as blown up once it passes this size."""


@dataclass(frozen=True)
class Problem:
    """One member. All arrays are contiguous, writable and float64.

    Attributes:
        p: the values of `plant.symbols`.
        length: of the domain at t = 0; for a free boundary, the front's position.
        signal: θ on 0 ≤ t ≤ times[-1]. On a string it is the g of u(D) + c₀ ∫u_t dx = g.
        initial, velocity: u and, for a string, u_t at t = 0, against x/length. They need not fit the ends.
        times: when Θ is wanted: increasing, from 0.
        stations: the fractions of the current length at which the field is wanted; usually none.
    """

    plant: Plant
    p: Array
    length: float
    signal: Curve
    initial: Curve
    velocity: Curve
    times: Array
    stations: Array
    tolerance: float


class Level(NamedTuple):
    """One resolution: the polynomial degree or number of cells, and the step (NaN if error control picks it)."""

    number: int
    resolution: int
    step: float


@dataclass(frozen=True)
class Scheme:
    """A discretisation. Two successive levels must differ in every source of error, in space and in time.

    Attributes:
        order: the error falls as resolution^−order; infinite for a spectral or an exact scheme.
        levels: ever finer levels, until one would be too much work.
        run: Θ of shape (times,) and the field of shape (times, stations), both NaN from a blow-up on. The
            entries at t = 0 are not read. The user may have replaced the level's resolution or step.
        largest_step: the stability limit at a resolution, if there is one.
        resolutions: the lowest and highest that `run` takes.
    """

    name: str
    order: float
    levels: Callable[[Problem], Iterable[Level]]
    run: Callable[[Problem, Level], tuple[Array, Array]]
    largest_step: Callable[[Problem, int], float] | None = None
    resolutions: tuple[int, int] = (4, 256)

"""What a forward scheme is: one member's problem and a level of refinement in, Θ and the probes out."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from solvers.forward.problem import Problem
from solvers.parameters import Array


class Level(NamedTuple):
    """One resolution: the number of points or of cells, and the step (NaN if error control picks it)."""

    number: int
    resolution: int
    step: float


@dataclass(frozen=True)
class Scheme:
    """A discretisation. Two successive levels must differ in every source of error, in space and in time.

    Attributes:
        order: the error falls as resolution^−order; infinite for a spectral or an exact scheme.
        levels: ever finer levels, until one would be too much work.
        run: Θ and then the probes, of shape (times, `Problem.width`), NaN from a blow-up on. At t = 0 it gives
            the state after it has been made to fit the conditions. The user may have replaced the level's
            resolution or step.
        largest_step: the stability limit at a resolution, if there is one.
        resolutions: the lowest and highest that `run` takes.
        exact: there is nothing to refine, so the one level has no error but round-off.
    """

    name: str
    order: float
    levels: Callable[[Problem], Iterable[Level]]
    run: Callable[[Problem, Level], Array]
    largest_step: Callable[[Problem, int], float] | None = None
    resolutions: tuple[int, int] = (4, 256)
    exact: bool = False

"""Give a peer its best set-up: the coarsest grid and loosest tolerance that still reach an error."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from bench.experiment import Timing, timed
from solvers import Array
from solvers.runtime.clock import Stopwatch

Run = Callable[[float], Array]
"""A prepared solve: the integrator's tolerance in, Θ at the problem's times out."""


@dataclass(frozen=True)
class Tuned:
    """A peer's fastest set-up that met the target, with its error and time."""

    resolution: int
    tolerance: float
    error: float
    timing: Timing


def tune(
    prepare: Callable[[int], Run], resolutions: Iterable[int], exact: Array, target: float, grids: int = 1
) -> Tuned | None:
    """Search with the exact solution in hand, which no user has, and time only the winners.

    On each of the first `grids` resolutions that can reach `target`, the tolerance is loosened by factors of 2.
    """
    found: list[Tuned] = []
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for resolution in resolutions:
            tolerances = target * 2.0 ** np.arange(-7, 9)
            with Stopwatch() as watch:
                run = prepare(resolution)
                error = np.abs(run(tolerances[0]) - exact).max()
            if not error <= target:
                continue
            good = 0
            bad = len(tolerances)
            while bad - good > 1:
                middle = (good + bad) // 2
                good, bad = (middle, bad) if np.abs(run(tolerances[middle]) - exact).max() <= target else (good, middle)
            Theta, timing = timed(lambda run=run, chosen=tolerances[good]: run(chosen), budget=0.1)  # type: ignore[misc]
            timing = Timing(timing.seconds, watch.compile_seconds)
            found.append(Tuned(resolution, tolerances[good], np.abs(Theta - exact).max(), timing))
            if len(found) == grids:
                break
    return min(found, key=lambda tuned: tuned.timing.seconds, default=None)

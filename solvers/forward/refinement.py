"""Refine one member until successive levels agree, and turn their difference into an estimate of the error."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from solvers.forward.scheme import Level, Problem, Scheme
from solvers.parameters import Array
from solvers.status import InputError

MOST_FORCED_WORK = 1e9
"""Steps times resolution that a user may force."""


@dataclass(frozen=True)
class Attempt:
    """The solution at one level. `reached` counts the output times before a blow-up; all of them without one."""

    level: Level
    Theta: Array
    field: Array
    reached: int
    estimate: float = math.inf
    field_estimate: float = math.inf

    @property
    def finite(self) -> bool:
        return self.reached == len(self.Theta)

    def distance(self, other: Attempt) -> tuple[float, float]:
        """The largest difference of Θ, and of the field, after t = 0."""
        if not (self.finite and other.finite):
            return math.inf, math.inf
        field = float(np.abs(self.field[1:] - other.field[1:]).max()) if self.field.size else 0.0
        return float(np.abs(self.Theta[1:] - other.Theta[1:]).max()), field


def attempt(scheme: Scheme, problem: Problem, level: Level) -> Attempt:
    """Run one level."""
    Theta, field = scheme.run(problem, level)
    finite = np.isfinite(Theta)
    finite[0] = True
    return Attempt(level, Theta, field, len(Theta) if finite.all() else int(finite.argmin()))


def refine(scheme: Scheme, problem: Problem, floor: float) -> Attempt:
    """The first level whose estimate is within tolerance, else the last, or one that shows a blow-up.

    Two levels are trusted only for a spectral scheme on smooth data. `floor` is the error that all levels share.
    """
    smooth = problem.signal.smooth and problem.initial.smooth
    best = last = None
    before = math.inf
    blow_ups: list[int] = []
    for level in scheme.levels(problem):
        now = attempt(scheme, problem, level)
        if scheme.exact:
            return replace(now, estimate=floor, field_estimate=floor)
        blow_ups = [] if now.finite else [*blow_ups[-2:], now.reached]
        # A coarse level may blow up by itself, but then a finer one does so at another time.
        if len(blow_ups) == 3 and min(blow_ups) > 1 and max(blow_ups) - min(blow_ups) <= 1 + now.reached // 50:
            return now
        change, field_change = now.distance(last) if last else (math.inf, math.inf)
        if change < math.inf and (before < math.inf or (smooth and math.isinf(scheme.order))):
            estimate = _remaining(change, before, scheme.order, smooth) if max(change, before) > floor else change
            # Under error control, two levels may share their steps (at breaks) and Newton's stopping error.
            unseen = floor + 0.02 * problem.tolerance * math.isnan(level.step)
            now = Attempt(level, now.Theta, now.field, now.reached, estimate + unseen, field_change + unseen)
            best = now if best is None or now.estimate < best.estimate else best
            if now.estimate <= problem.tolerance or estimate <= floor or _at_round_off(best, level):
                return best
        last, before = now, change
    if last is None:
        raise InputError(
            f"this solve is past the limit on work for {scheme.name}; shorten the horizon, or lower omega or D"
        )
    return last


def _remaining(change: float, before: float, order: float, smooth: bool) -> float:
    """The error that is left, given the change from the last level and the change `before` that.

    The whole change exceeds the error as long as each level halves it. Where the changes shrink more slowly, by a
    factor ρ, their remaining sum is change·ρ/(1 − ρ). A fall that the order cannot explain is put down to luck,
    and rough data, on which the changes are erratic, earn a factor of 2.
    """
    ratio = min(change / max(before, 1e-300), 0.9)
    estimate = change * max(1.0, ratio / (1 - ratio))
    if order < math.inf:
        estimate = max(estimate, before * 1.5 ** -(order + 2))
    return estimate if smooth else 2 * estimate


def _at_round_off(best: Attempt, level: Level) -> bool:
    return level.number >= best.level.number + 2 and best.estimate < 1e-9 * np.abs(best.Theta[1:]).max()


def force(scheme: Scheme, problem: Problem, floor: float, resolution: float, step: float) -> Attempt:
    """The solution at the user's resolution or step (NaN for either leaves it open), judged against a refined one."""
    if scheme.exact:
        raise InputError(f"{scheme.name} is exact, so it has no resolution or step to set; use method 'fd' for that")
    low, high = scheme.resolutions
    if resolution < low or resolution > high:
        raise InputError(f"resolution={resolution:g} is out of range: {scheme.name} takes {low} to {high}")
    reference = refine(scheme, problem, floor)
    if math.isnan(reference.level.step) and not math.isnan(step):
        raise InputError(f"step={step:g} cannot be forced: {scheme.name} picks its own steps; use method 'fd' for that")
    cells = reference.level.resolution if math.isnan(resolution) else int(resolution)
    limit = scheme.largest_step(problem, cells) if scheme.largest_step else math.inf
    if step > limit * (1 + 1e-12):
        digits = 10.0 ** (math.floor(math.log10(limit)) - 3)
        raise InputError(
            f"step={step:g} is past the stability limit of {scheme.name} at resolution={cells}; the largest safe "
            f"step is {math.floor(limit / digits + 1e-9) * digits:.4g}"
        )
    step = min(reference.level.step, limit / 2) if math.isnan(step) else step
    if problem.times[-1] / step * cells > MOST_FORCED_WORK:
        raise InputError(f"step={step:g} at resolution={cells} is past the limit on work; raise step")
    forced = attempt(scheme, problem, Level(reference.level.number, cells, step))
    change, field_change = forced.distance(reference)
    return replace(forced, estimate=change + reference.estimate, field_estimate=field_change + reference.field_estimate)

"""Refine one member until successive levels agree, and turn their difference into an estimate of the error."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from solvers.forward.scheme import Level, Problem, Scheme
from solvers.parameters import Array
from solvers.plant.parts import FreeBoundary
from solvers.status import InputError, Status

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
    """The first level whose estimate is within tolerance, else the best, else one that shows a blow-up.

    The estimate is the whole change from the level before, which exceeds the error as long as each level halves
    it. Where the changes shrink more slowly, by a factor ρ, it is their remaining sum, change·ρ/(1 − ρ). Two levels
    are trusted only for a spectral scheme on smooth data. `floor` is the error that all levels share.
    """
    trusting = math.isinf(scheme.order) and problem.signal.smooth and problem.initial.smooth
    fastest = 0.0 if math.isinf(scheme.order) else 1.5 ** -(scheme.order + 2)
    best = last = None
    before, blow_ups = math.inf, []
    for level in scheme.levels(problem):
        now = attempt(scheme, problem, level)
        if scheme.exact:
            return replace(now, estimate=floor, field_estimate=floor)
        blow_ups = [] if now.finite else [*blow_ups[-2:], now.reached]
        # A coarse level may blow up by itself, but then a finer one does so at another time.
        if len(blow_ups) == 3 and min(blow_ups) > 1 and max(blow_ups) - min(blow_ups) <= 1 + now.reached // 50:
            return now
        change, field_change = now.distance(last) if last else (math.inf, math.inf)
        if change < math.inf and (trusting or before < math.inf):
            ratio = min(change / before, 0.9) if change > floor and before > 0 else 0.0
            estimate = max(change * max(1.0, ratio / (1 - ratio)), fastest * before if fastest else 0.0)
            if best is None or estimate + floor < best.estimate:
                best = Attempt(level, now.Theta, now.field, now.reached, estimate + floor, field_change + floor)
            if best.estimate <= problem.tolerance or estimate <= floor or _at_round_off(best, level):
                return best
        last, before = now, change
    if last is None:
        raise InputError(
            f"this solve is past the limit on work for {scheme.name}; shorten the horizon, or lower omega or D"
        )
    return best if best and last.finite else last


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


def judge(problem: Problem, found: Attempt, floor: float, forced: bool) -> tuple[Status, str] | None:
    """The member's failure, if any."""
    times, plant = problem.times, problem.plant
    if isinstance(plant.part, FreeBoundary):
        fronts = found.Theta[: found.reached]
        if fronts.min() <= 0 or (not found.finite and len(fronts) > 1 and fronts[-1] < 0.05 * fronts.max()):
            when = times[min(int(np.append(fronts <= 0, True).argmax()), len(times) - 1)]
            return Status.INVALID, f"the front reaches zero by t={when:.4g}; draw less heat, or shorten the horizon"
    if not found.finite:
        culprits = "step, resolution" if forced else ", ".join(plant.names) or "the initial state"
        return Status.DIVERGED, (
            f"the solution blows up between t={times[found.reached - 1]:.4g} and t={times[found.reached]:.4g}; "
            f"shorten the horizon, or change {culprits} or the input"
        )
    if found.estimate <= problem.tolerance:
        return None
    peak = np.abs(found.Theta).max()
    if forced:
        remedy = "raise resolution or lower step, or leave them to the solver"
    elif floor > problem.tolerance / 2 or found.estimate < 1e-9 * peak:
        remedy = f"round-off on values up to {max(peak, problem.signal.size):.1e} allows no better, so raise tolerance"
    else:
        remedy = "refining further is too much work; raise tolerance, smooth the input or start, or change method"
    return (
        Status.INACCURATE,
        f"the error estimate {found.estimate:.1e} is above tolerance={problem.tolerance:g}: {remedy}",
    )

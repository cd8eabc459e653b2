"""Refine one member until successive levels agree, and turn their difference into an estimate of the error."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from solvers.forward.character import diffusive, round_off_level
from solvers.forward.problem import Problem
from solvers.forward.scheme import Level, Scheme
from solvers.forward.starts import first_output
from solvers.parameters import Array
from solvers.refinement import refine_one
from solvers.status import InputError

MOST_FORCED_WORK = 1e9
"""Steps times resolution that a user may force."""

_SHARED_UNDER_ERROR_CONTROL = 0.02
"""Of the tolerance."""


@dataclass
class Attempt:
    """The solution at one level.

    Attributes:
        probed: the probes, of shape (times, places).
        reached: counts the output times before a blow-up; all of them without one.
        estimate: of the largest error of Θ.
        probe_changes, unseen: the error at a probe is its change from another level, plus `unseen` in its unit.
    """

    level: Level
    Theta: Array
    probed: Array
    reached: int
    estimate: float = math.inf
    probe_changes: Array | float = math.inf
    unseen: float = 0.0

    @property
    def finite(self) -> bool:
        return self.reached == len(self.Theta)

    def distance(self, other: Attempt) -> tuple[float, Array | float]:
        """The largest difference of Θ, and of each probe after t = 0."""
        if not (self.finite and other.finite):
            return math.inf, math.inf
        probes = np.abs(self.probed[1:] - other.probed[1:]).max(axis=0) if self.probed.size else 0.0
        return float(np.abs(self.Theta - other.Theta).max()), probes


def _attempt(scheme: Scheme, problem: Problem, first: float, level: Level) -> Attempt:
    """Run one level. `first` is Θ(0), or NaN if only the scheme can tell."""
    out = scheme.run(problem, level)
    Theta = out[:, 0]
    if not math.isnan(first):
        Theta[0] = first
    finite = np.isfinite(Theta)
    first_gap = int(finite.argmin())
    reached = len(Theta) if finite[first_gap] else max(first_gap, 1)
    return Attempt(level, Theta, out[:, 1:], reached)


@dataclass
class _Progress:
    """What the levels so far have shown.

    Attributes:
        floor: the error that all of them share.
        changes: the largest change of Θ from each level to the next, after two stand-ins for what is unknown.
        best, chosen: the level with the least estimate, and the same once refinement has stopped for it.
        blow_ups: where the last levels ended, if they all blew up.
    """

    scheme: Scheme
    problem: Problem
    floor: float
    changes: list[float] = field(default_factory=lambda: [math.inf, math.inf])
    best: Attempt | None = None
    chosen: Attempt | None = None
    blow_ups: list[int] = field(default_factory=list)

    def settled(self, coarser: Attempt, finer: Attempt) -> bool:
        """Give the finer level its estimate, and say whether to stop."""
        if self._blows_up(coarser, finer):
            return True
        change, finer.probe_changes = finer.distance(coarser)
        self.changes.append(change)
        has_own_steps = math.isnan(finer.level.step)
        remaining = self._remaining(has_own_steps)
        if math.isinf(remaining):
            return False
        tolerance = self.problem.tolerance
        # Under error control, two levels may share their steps (at breaks) and Newton's stopping error.
        finer.unseen = self.floor + (_SHARED_UNDER_ERROR_CONTROL * tolerance if has_own_steps else 0.0)
        finer.estimate = remaining + finer.unseen
        if self.best is None or finer.estimate < self.best.estimate:
            self.best = finer
        if finer.estimate <= tolerance or remaining <= self.floor or self._at_round_off(self.best, finer.level):
            self.chosen = self.best
        return self.chosen is not None

    def _remaining(self, has_own_steps: bool) -> float:
        """The error that the changes imply for the last level; infinite while they are too few to tell."""
        earlier, before, change = self.changes[-3:]
        smooth = _is_smooth(self.problem)
        is_spectral = smooth and math.isinf(self.scheme.order)
        # Two levels are trusted only for a spectral scheme on a smooth solution.
        if math.isinf(change) or (math.isinf(before) and not is_spectral):
            return math.inf
        if max(change, before) <= self.floor:
            return change
        remaining = remaining_error(change, before, self.scheme.order, smooth)
        # Spectral convergence speeds up. If it stalls, round-off has taken over, and two levels may agree by chance.
        has_stalled = 100 * before < earlier < math.inf and 10 * change > before
        return max(remaining, before) if is_spectral and has_stalled and not has_own_steps else remaining

    def _at_round_off(self, best: Attempt, level: Level) -> bool:
        """Whether two more levels have not improved on an estimate that round-off could explain."""
        if level.number < best.level.number + 2:
            return False
        return bool(best.estimate < round_off_level(self.problem.system) * np.abs(best.Theta[1:]).max())

    def _blows_up(self, coarser: Attempt, finer: Attempt) -> bool:
        """Whether three levels in a row end at the same time. A coarse one may blow up by itself, at any time."""
        if coarser.finite or finer.finite:
            self.blow_ups = []
            return False
        self.blow_ups = [*self.blow_ups[-1:], coarser.reached]
        ends = [*self.blow_ups, finer.reached]
        return len(ends) == 3 and min(ends) > 1 and max(ends) - min(ends) <= 1 + finer.reached // 50


def _is_smooth(problem: Problem) -> bool:
    """Waves keep the kink that a start makes where it meets the input, unless it is the periodic one."""
    start = problem.start
    if not (problem.signal.smooth and all(curve.smooth for curve in (*start.values, *start.rates))):
        return False
    return start.periodic or diffusive(problem.system) or problem.system.line is not None


def _levels(scheme: Scheme, problem: Problem) -> Iterable[Level]:
    """The levels that end in grids which meet every narrow feature; if none does, the first alone."""
    fewest = problem.narrow.points if math.isinf(scheme.order) else problem.narrow.cells
    if not fewest:
        return scheme.levels(problem)
    levels = list(scheme.levels(problem))
    meeting = [i for i, level in enumerate(levels) if level.resolution >= fewest]
    before_an_estimate = 1 if math.isinf(scheme.order) else 2
    return levels[max(meeting[0] - before_an_estimate, 0) :] if meeting else levels[:1]


def refine(scheme: Scheme, problem: Problem, floor: float) -> Attempt:
    """The first level whose estimate is within tolerance, else the last, or one that shows a blow-up."""
    progress = _Progress(scheme, problem, floor)
    attempt = partial(_attempt, scheme, problem, first_output(problem))
    last = refine_one(_levels(scheme, problem), attempt, progress.settled)
    if last is None:
        raise InputError(
            f"this solve is past the limit on work for {scheme.name}; shorten the horizon or the domain, or lower omega"
        )
    if scheme.exact:
        last.estimate = last.unseen = floor
        last.probe_changes = 0.0
    return progress.chosen or last


def remaining_error(change: float, before: float, order: float, smooth: bool) -> float:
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


def force(scheme: Scheme, problem: Problem, floor: float, resolution: float, step: float) -> Attempt:
    """The solution at the user's resolution or step (NaN for either leaves it open), judged against a refined one."""
    if scheme.exact:
        raise InputError(f"{scheme.name} is exact, so it has no resolution or step to set; use method 'fd' for that")
    low, high = scheme.resolutions
    if resolution < low or resolution > high:
        raise InputError(f"resolution={resolution:g} is out of range: {scheme.name} takes {low} to {high}")
    # The reference's own error counts too, so it must leave room for that of the forced level.
    reference = refine(scheme, replace(problem, tolerance=problem.tolerance / 4), floor)
    if math.isnan(reference.level.step) and not math.isnan(step):
        raise InputError(f"step={step:g} cannot be forced: {scheme.name} picks its own steps; use method 'fd' for that")
    cells = reference.level.resolution if math.isnan(resolution) else int(resolution)
    limit = scheme.largest_step(problem, cells) if scheme.largest_step else math.inf
    if step > limit * (1 + 1e-12):
        # Rounded down to four digits, so that the step in the message is itself safe.
        last_digit = 10.0 ** (math.floor(math.log10(limit)) - 3)
        raise InputError(
            f"step={step:g} is past the stability limit of {scheme.name} at resolution={cells}; the largest safe "
            f"step is {math.floor(limit / last_digit + 1e-9) * last_digit:.4g}"
        )
    step = min(reference.level.step, limit / 2) if math.isnan(step) else step
    if problem.times[-1] / step * cells > MOST_FORCED_WORK:
        raise InputError(f"step={step:g} at resolution={cells} is past the limit on work; raise step")
    forced = _attempt(scheme, problem, first_output(problem), Level(reference.level.number, cells, step))
    change, probe_changes = forced.distance(reference)
    forced.estimate = change + reference.estimate
    forced.probe_changes = probe_changes + reference.probe_changes
    forced.unseen = reference.unseen
    return forced

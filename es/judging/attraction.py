"""Evidence that a loop which is near the optimum is drawn to it, and will stay.

Most runs show that themselves: they come from afar, and their motion dies away. The others are run for longer,
twice, from starts a little apart. A loop is drawn to the optimum if those two runs merge there.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from types import ModuleType
from typing import NamedTuple

import numpy as np

from es.judging.case import FADED, Case
from es.judging.course import SETTLED_BY, Course
from es.metrics import supremum
from es.resident import per_member
from es.settings import NOISES
from solvers.parameters import Array, chunks

_LONGEST = 16
"""The longest trial, in horizons."""

_SHARES = (1 / 8, 3 / 8, 1.0)
"""The lengths of the trials in turn, as shares of the longest."""

_SHORTEST = 16
"""In response times, the least horizon that a trial is a multiple of."""

_MERGED = 1 / 16
"""Two runs have merged once this share of the gap between their starts is left."""

_CLEARLY = 3 / 4
"""The share of that gap which a rough trial may leave, so that an exact one would merge too."""

_CHAOTIC = 8
"""If the gap grows by this factor on the way, a third start may well be thrown off for good."""

_LONGEST_STRIDE = 2.0
"""In amplitudes a, how far a loop may move in one period for averaging to describe it."""

_ON_THE_OPTIMUM = 1 / 512
"""As a share of `near`, how close to the optimum a loop whose dither fades must end to need no trial."""

_MOST_MEANS = 2**22
"""Period means of the trials that are run together, and of any one trial."""


class Finding(IntEnum):
    """What a trial shows."""

    OPEN = 0  # Nothing yet, so a longer trial follows.
    DRAWN = 1  # The two runs merge at the optimum. Only this passes.
    UNMOVED = 2  # The gap between them hardly closes.
    UNSTABLE = 3  # The gap grows, or the runs never calm down.
    LEAVES = 4  # The loop was only passing the optimum.
    LUCKY = 5  # The runs merge, but only after they have been far apart.


class Trial(NamedTuple):
    """Each member's `Finding`, the length of its last trial, and the share of the gap that was left after it."""

    finding: Array
    duration: Array
    gap: Array

    @classmethod
    def untried(cls, count: int, finding: Finding) -> Trial:
        return cls(np.full(count, finding), duration=np.zeros(count), gap=np.ones(count))

    def enter(self, members: Array, outcome: Trial) -> None:
        """Take over the `outcome` of the members at an index."""
        self.finding[members] = outcome.finding
        self.duration[members] = outcome.duration
        self.gap[members] = outcome.gap


def comes_to_rest(case: Case, course: Course) -> Array:
    """Whether the motion dies away, and what may be left of it cannot carry the loop out of the band."""
    slows = course.fourth_span <= course.third_span / 2 + case.resolution
    # Second differences bring out a quick oscillation that is growing under a slow decay.
    smooths = course.last_bend <= 0.9 * course.earlier_bend + case.resolution
    stays = np.abs(course.final - case.optimum) + 3 * course.last_span <= case.near
    return np.asarray(slows & smooths & stays)


def _creeps_in(case: Case, course: Course) -> Array:
    """Whether all that is left is a small, smooth tail towards the optimum, as the estimate of the offset leaves."""
    is_small = (course.late_span <= course.span / 32) & (course.late_error <= case.near / 2)
    is_smooth = (course.late_path <= 2.5 * course.late_span) & (course.last_bend <= course.last_span / 8)
    return np.asarray(is_small & is_smooth & (np.abs(course.final - case.optimum) <= 0.7 * course.late_error))


def _stays_close(case: Case, course: Course) -> Array:
    """Whether a loop that cannot rest has come from afar early, and since kept well inside the band."""
    is_small = (course.late_span <= course.span / 16) & (course.late_error <= case.near / 2)
    return np.asarray(is_small & (course.settled <= case.periods / 4))


def shows_attraction(case: Case, course: Course) -> Array:
    """Whether the run is evidence enough: it is long, the law has moved the loop a good way, and it comes to rest."""
    is_long = (case.periods >= 16) & (case.duration >= 6 * case.response_time)
    # The plant's own start from rest also moves Θ, but only the law can have done so at such a gain.
    # A dither that is out of phase weakens that gain, or reverses it.
    rate = case.rate * np.fmin(case.dither_as_read.real, 1)
    has_moved = (course.span >= case.values["a"] / 10) & (rate * case.duration >= 2)
    # Of a law whose gain is not known, the run must show a journey that outlasts the plant's own response.
    has_moved |= np.isnan(case.rate) & (course.settled * case.period > 4 * case.response_time)
    rests = (course.fourth_span <= course.span / 16) & comes_to_rest(case, course)
    # Without a rate limit, a loop may have come to rest by luck: if it was thrown about on its way, or if it moved
    # so fast that its period means hide that.
    was_thrown = course.path > course.span + case.widest
    was_rushed = case.rate * case.period * course.span > _LONGEST_STRIDE * case.values["a"]
    is_tame = case.law.limits_rate | ~(was_thrown | was_rushed)
    arrives = _stays_close(case, course) if case.never_rests else rests | _creeps_in(case, course)
    # Once its dither has faded a loop rests wherever it is, so only resting at the optimum itself shows anything.
    may_be_stranded = (case.lifetime > 0) & (np.abs(course.final - case.optimum) > _ON_THE_OPTIMUM * case.near)
    return np.asarray(is_long & has_moved & is_tame & arrives & ~case.may_be_left_behind & ~may_be_stranded)


def longest_trial(case: Case) -> Array:
    """The periods of each member's longest trial."""
    horizon = np.maximum(case.periods, np.ceil(_SHORTEST * case.response_time / case.period))
    # Even the first trial must outlast a dither that fades while the optimum drifts.
    until_faded = case.may_be_left_behind * faded_after(case) / _SHARES[0]
    return np.asarray(np.minimum(np.maximum(_LONGEST * horizon, until_faded), _MOST_MEANS))


def faded_after(case: Case) -> Array:
    """The periods until each member's dither has faded, as far as a trial can reach; 0 if it lasts."""
    return np.asarray(np.minimum(np.ceil(FADED * case.lifetime / case.period), _MOST_MEANS))


def in_turns(members: Array, periods: Array) -> Iterator[Array]:
    """Some members of a batch in groups whose trials, of the batch's `periods`, fit in memory together."""
    most = int(_MOST_MEANS // periods[members].max(initial=1))
    return (members[chunk] for chunk in chunks(len(members), most))


def try_out(case: Case) -> Trial:
    """Run ever longer trials of each member, without noise, until one decides."""
    trials = Trial.untried(len(case.optimum), Finding.OPEN)
    _pass_the_clear(case, trials)
    for share in _SHARES:
        periods = np.ceil(share * longest_trial(case))
        undecided = np.flatnonzero(trials.finding == Finding.OPEN)
        for members in in_turns(undecided, periods):
            trials.enter(members, _trial(case[members], periods[members], share))
    return trials


def _pass_the_clear(case: Case, trials: Trial) -> None:
    """Enter the members that pass the first trial with a margin even when it is run roughly, which most do."""
    if case.rough is None:
        return
    share = _SHARES[0]
    periods = np.ceil(share * longest_trial(case))
    # Where a fading dither strands a loop hangs on small errors.
    is_exact_enough = (case.rough.error <= _MERGED * np.abs(_nudge(case))) & (case.lifetime == 0)
    roughly = replace(case, rerun=case.rough.rerun)
    for members in in_turns(np.flatnonzero(is_exact_enough), periods):
        trial = _trial(roughly[members], periods[members], share)
        is_clear = (trial.finding == Finding.DRAWN) & (trial.gap <= _CLEARLY * _MERGED)
        trials.enter(members, trial._replace(finding=np.where(is_clear, Finding.DRAWN, Finding.OPEN)))


def _nudge(case: Case) -> Array:
    """How far the second start of a trial lies from the first. It is usually towards the optimum."""
    # A limit makes runs merge even if they are driven away from the optimum, so the second start is away from it.
    direction = np.select([case.pinned != 0, case.values["Theta_0"] > case.optimum], [-case.pinned, -1], 1)
    # A fading dither strands a loop at a point that jumps about with the start, so a wide nudge may merge by luck.
    share = np.where(case.lifetime > 0, 1 / 16, 1 / 2)
    return np.asarray(direction * share * case.near)


def _gaps(own: Array, nudged: Array, periods: Array, library: ModuleType) -> tuple[Array, Array]:
    """The widest gap between the means of two runs: in all their periods, and late in them."""
    apart = abs(nudged - own)
    number = np.arange(own.shape[1]) + 1
    is_run = periods[:, None] >= number
    is_late = is_run & (SETTLED_BY * periods[:, None] < number)
    return apart.max(axis=1, where=is_run, initial=0.0), apart.max(axis=1, where=is_late, initial=0.0)


def _trial(case: Case, periods: Array, share: float) -> Trial:
    """One trial, whose length is this `share` of the longest."""
    count = len(periods)
    start = case.values["Theta_0"]
    nudge = _nudge(case)
    duration = periods * case.period
    # One batch holds each member twice: from its own start, and from the nudged one.
    changes = {
        "Theta_0": np.append(start, start + nudge),
        "horizon": np.tile(duration, 2),
        **dict.fromkeys(NOISES, np.zeros(2 * count)),
    }
    record = case.rerun(np.tile(np.arange(count), 2), changes)
    own = record.means[:count]
    nudged = record.means[count:]
    course = case.course(own, periods)

    # The gaps between the two runs are in units of the nudge.
    widest_gap, gap = per_member(_gaps, own, nudged, periods) / np.abs(nudge)
    gap = np.where(np.isnan(gap), np.inf, gap)

    strays = (course.escaped > 0) | (course.settled > SETTLED_BY * case.periods)
    ends_off = np.abs(course.final - case.optimum) > case.near
    swings = ~(supremum(record.Theta[:count], case.optimum) <= case.widest)
    is_last = share == 1
    is_fading = course.fourth_span <= course.third_span + case.resolution
    merged = (gap <= _MERGED) & (comes_to_rest(case, course) | (is_last & is_fading) | case.never_rests)
    is_calm = ~course.restless | case.never_rests
    is_steady = is_calm & (gap < 1.01)
    # A gap that closes steadily cannot merge in the longest trial, if it is closing at half the pace needed.
    too_slow = is_steady & (gap > _MERGED ** (share / 2)) & (case.rate * duration < 1)
    # A gap may widen for a while before it closes, so the shortest trial does not settle that.
    parts = (gap > 4) & (strays | (share > _SHARES[0]))
    # The first that holds decides.
    findings = {
        Finding.UNSTABLE: parts,
        # Where a map that takes t goes after the horizon is no fault of the loop's.
        Finding.LEAVES: (strays | ends_off | swings) & (not case.timed),
        Finding.LUCKY: merged & (widest_gap > _CHAOTIC) & (not case.law.limits_rate),
        Finding.DRAWN: merged,
        Finding.UNMOVED: too_slow | (is_last & is_steady & (gap > _MERGED)),
    }
    otherwise = Finding.UNSTABLE if is_last else Finding.OPEN
    return Trial(np.select(list(findings.values()), list(findings), otherwise), duration, gap)

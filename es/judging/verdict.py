"""Judge loops. What a loop does without its noise comes first, and then how far the noise spreads it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import NamedTuple

import numpy as np

from es.judging.attraction import Finding, Trial, shows_attraction, try_out
from es.judging.case import Case, Rerun, Rough, lifetime_of
from es.judging.course import SETTLED_BY, Course
from es.judging.moving import in_moving_frame, moves
from es.judging.noise import loses_compensation, spread_of
from es.judging.reasons import Reasons
from es.laws.algebra import evaluate
from es.laws.structure import Structure
from es.metrics import Record, figures_of, supremum
from es.objective import Objective
from es.resident import Table, per_member
from es.screening import is_limited
from es.settings import NOISES, is_noisy, period_count
from solvers.parameters import Array, Values, size, take
from solvers.status import Status, Verdicts

_NOISE_BAND = 5.0
"""Under noise, the settling time is taken on a band of at least so many spreads."""

_MARGIN = 1.25
_MARGIN_WITHOUT_LIMIT = 3.5
"""On the spread, for the large excursions that are too rare to show in a run. They come from noise in Ĥ, and without
the rate limit one of them throws the loop off for good."""


class Actuator(NamedTuple):
    """What the judge needs of each member's plant.

    Attributes:
        steady_input: gives the input that holds the output at a value.
        lag, arrived: as in `Case`.
        constants: what the law has been told of the plant, with its settings, by the names of its symbols.
    """

    steady_input: Callable[[Array], Array]
    lag: Array
    arrived: Array
    constants: Values


@np.errstate(all="ignore")
def judge(
    values: Values,
    law: Structure,
    objective: Objective,
    actuator: Actuator,
    record: Record,
    rerun: Rerun,
    verdicts: Verdicts,
    rough: Rough | None = None,
) -> dict[str, Array]:
    """The figures of loops. Those that fail are entered in `verdicts`, where they have not failed already."""
    count = size(values)
    # These two are of the run as it was, and all else is seen from the optimum if that moves.
    reached = last_means(record.means, values)
    pinned = pinned_of(values, record.theta)
    final = reached
    if moves(values, objective):
        record = in_moving_frame(record, values, objective, actuator.steady_input)
        rerun = partial(_rerun_in_moving_frame, rerun, values, objective)
        rough = None
        final = last_means(record.means, values)
    near = np.where(np.isfinite(final), final, values["Theta_0"])
    optimum = objective.optimum(values, near)
    curvature = np.abs(optimum["H"])
    known = {**actuator.constants, "sense": np.ones(count)}
    case = Case(
        values,
        law,
        objective.timed,
        rerun,
        optimum=optimum["Theta_star"],
        curvature=curvature,
        lag=actuator.lag,
        arrived=actuator.arrived,
        rate=law.closing_rate(values, curvature),
        corner=np.abs(evaluate(law.corner, known)),
        top_speed=np.full(count, np.inf) if law.top_speed is None else evaluate(law.top_speed, known),
        pinned=pinned,
        lifetime=lifetime_of((evaluate(tone.decay, known) for tone in law.tones), count),
        rough=rough,
    )
    figures = figures_of(record, values["a"], optimum, actuator.steady_input(case.optimum))
    figures |= {"mean_Theta": reached, **objective.chosen(values, near)}
    return figures | judge_case(case, record.means, figures["sup_Theta"], objective.expression is None, verdicts)


def judge_case(case: Case, means: Table, swing: Array, is_called: bool, verdicts: Verdicts) -> dict[str, Array]:
    """Enter the verdicts on runs with these period means and last sup |Θ − Θ*|, and give their settling times.

    A map that `is_called` is a user's function, which may fail. Under noise the spreads are given too.
    """
    course = case.course(means, case.periods)
    figures = {"settling_time": _settling_time(case, course)}
    verdicts.refuse(np.isnan(case.optimum), "the objective has no extremum of the kind asked for; change maximise")
    noisy = is_noisy(case.values)
    if is_called:
        final = last_means(means, case.values)
        verdicts.fail(
            (course.escaped > 0) & ~np.isfinite(final),
            Status.DIVERGED,
            lambda i: (
                f"diverged by t={course.escaped[i] * case.period[i]:.3g}; "
                f"keep Theta where the objective is finite, or {case.law.lower_gain}"
            ),
        )
    _judge_quiet(case, course, swing, ~noisy, verdicts)
    if noisy.any():
        figures["noise_spread"] = np.where(noisy, np.nan, 0.0)
        members = np.flatnonzero(noisy & verdicts.ok)
        if len(members):
            under_noise = _judge_noisy(case[members], means[members])
            verdicts.absorb(under_noise.verdicts, members)
            figures["noise_spread"][members] = under_noise.spread
            figures["settling_time"][members] = under_noise.settling_time
    return figures


def last_means(means: Table, values: Values) -> Array:
    """Each member's mean in its own last period. `means` has the members first, and the periods last."""
    return per_member(_at_period, means, period_count(values).astype(np.int32) - 1)


def _at_period(means: Array, period: Array, library: ModuleType) -> Array:
    return means[library.arange(len(means)), ..., period]


def _rerun_in_moving_frame(
    rerun: Rerun, values: Values, objective: Objective, members: Array, changes: Values
) -> Record:
    return in_moving_frame(rerun(members, changes), {**take(values, members), **changes}, objective)


def pinned_of(values: Values, theta: Table) -> Array:
    """Whether the input's last period comes up to a limit, as in `Case`."""
    if not is_limited(values).any():
        return np.zeros(len(theta))
    low, high = per_member(_extremes, theta)
    margin = (high - low) / 8
    at_top = high + margin >= values["theta_max"]
    at_bottom = low - margin <= values["theta_min"]
    return np.asarray(at_top.astype(float) - at_bottom)


def _extremes(samples: Array, library: ModuleType) -> tuple[Array, Array]:
    return samples.min(axis=1), samples.max(axis=1)


def _settling_time(case: Case, course: Course) -> Array:
    has_settled = (course.settled < case.periods) & (course.escaped == 0)
    return np.where(has_settled, course.settled * case.period, np.nan)


def _judge_quiet(case: Case, course: Course, swing: Array, among: Array, verdicts: Verdicts) -> None:
    """Judge runs without noise, which are those under the mask `among`. `swing` is their last sup |Θ − Θ*|."""
    diverged = course.escaped > 0
    unsettled = (course.settled > SETTLED_BY * case.periods) | (np.abs(course.final - case.optimum) > case.near)
    swinging = ~(swing <= case.widest)
    lacks_evidence = ~shows_attraction(case, course)
    if not (among & (diverged | unsettled | swinging | lacks_evidence)).any():
        return
    reasons = Reasons(case, course)
    verdicts.fail(among & diverged, Status.DIVERGED, reasons.diverged)
    verdicts.fail(among & unsettled, Status.NOT_CONVERGED, reasons.unsettled)
    verdicts.fail(among & swinging, Status.NOT_CONVERGED, lambda i: reasons.swinging(i, swing[i]))

    doubtful = np.flatnonzero(among & verdicts.ok & lacks_evidence)
    if len(doubtful):
        trial = Trial.untried(len(swing), Finding.DRAWN)
        trial.enter(doubtful, try_out(case[doubtful]))
        verdicts.fail(trial.finding != Finding.DRAWN, Status.NOT_CONVERGED, lambda i: reasons.tried(i, trial))


class _UnderNoise(NamedTuple):
    verdicts: Verdicts
    spread: Array
    settling_time: Array


def _judge_noisy(case: Case, means: Table) -> _UnderNoise:
    """Judge noisy runs with these period means: first the same loops without noise, and then the difference."""
    count = len(means)
    verdicts = Verdicts.passing(count)
    quiet = case.rerun(np.arange(count), dict.fromkeys(NOISES, np.zeros(count)))
    course = case.course(quiet.means, case.periods)
    _judge_quiet(case, course, supremum(quiet.Theta, case.optimum), np.ones(count, bool), verdicts)

    spread = spread_of(case, means, quiet.means)
    band = case.values["band"]
    noisy = case.course(means, case.periods, np.fmax(band, _NOISE_BAND * spread.estimate * verdicts.ok))
    sources = " or ".join(name for name in NOISES if case.values[name].any())
    remedy = f"lower {sources} or {case.law.gain_name}, or raise a"
    verdicts.fail(
        noisy.escaped > 0,
        Status.DIVERGED,
        lambda i: f"the noise makes it diverge by t={noisy.escaped[i] * case.period[i]:.3g}; {remedy}",
    )
    likely = spread.bound * (_MARGIN if case.law.limits_rate else _MARGIN_WITHOUT_LIMIT)

    def too_wide(i: int) -> str:
        if not np.isfinite(spread.estimate[i]):
            return f"the noise makes it diverge soon after the horizon; {remedy}"
        state = f"the noise spreads it by {spread.estimate[i]:.2g}"
        if case.lifetime[i]:
            return f"{state} as its dither fades, too much for a band of {band[i]:.2g}; keep some dither, or {remedy}"
        return f"{state}, too much for a band of {band[i]:.2g}; {remedy}"

    verdicts.fail(~(np.hypot(likely, course.final - case.optimum) <= band), Status.NOT_CONVERGED, too_wide)
    verdicts.fail(
        loses_compensation(case),
        Status.NOT_CONVERGED,
        f"the noise in the Hessian's estimate may throw it off in time; {remedy}",
    )
    return _UnderNoise(verdicts, spread.estimate, _settling_time(case, noisy))

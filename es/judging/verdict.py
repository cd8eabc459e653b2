"""Judge loops. What a loop does without its noise comes first, and then how far the noise spreads it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from es.judging.attraction import Finding, Trial, shows_attraction, try_out
from es.judging.case import Case, Rerun
from es.judging.course import SETTLED_BY, Course
from es.judging.noise import spread_of
from es.judging.reasons import Reasons
from es.law import Law
from es.metrics import Record, figures_of, supremum
from es.objective import Objective
from es.settings import period_count
from solvers.parameters import Array, Values, size
from solvers.status import Status, Verdicts

_NOISE_BAND = 5.0
"""Under noise, the settling time is taken on a band of at least so many spreads."""

_MARGIN, _MARGIN_WITHOUT_LIMIT = 1.25, 3.5
"""On the spread, for the large excursions that are too rare to show in a run. They come from noise in Ĥ, and without
the rate limit one of them throws the loop off for good."""


class Actuator(NamedTuple):
    """What the judge needs of each member's plant.

    Attributes:
        steady_input: gives the input that holds the output at a value.
        lag, arrived: as in `Case`.
    """

    steady_input: Callable[[Array], Array]
    lag: Array
    arrived: Array


@np.errstate(all="ignore")
def judge(
    values: Values, law: Law, objective: Objective, actuator: Actuator, record: Record, rerun: Rerun, verdicts: Verdicts
) -> dict[str, Array]:
    """The figures of loops. Those that fail are entered in `verdicts`, where they have not failed already."""
    periods = period_count(values)
    final = record.means[np.arange(size(values)), periods.astype(np.intp) - 1]
    near = np.where(np.isfinite(final), final, values["Theta_0"])
    optimum = objective.optimum(values, near)
    case = Case(values, law, optimum["Theta_star"], np.abs(optimum["H"]), actuator.lag, actuator.arrived, rerun)
    course = case.course(record.means, periods)
    figures = figures_of(record, values["a"], optimum, actuator.steady_input(case.optimum))
    figures |= {"mean_Theta": final, "settling_time": _settling_time(case, course), **objective.chosen(values, near)}

    verdicts.refuse(np.isnan(case.optimum), "the objective has no extremum of the kind asked for; change maximise")
    is_noisy = values["noise"] > 0
    if objective.expression is None:
        verdicts.fail(
            (course.escaped > 0) & ~np.isfinite(final),
            Status.DIVERGED,
            lambda i: (
                f"diverged by t={course.escaped[i] * case.period[i]:.3g}; "
                "keep Theta where the objective is finite, or lower K"
            ),
        )
    _judge_quiet(case, course, figures["sup_Theta"], ~is_noisy, verdicts)
    if is_noisy.any():
        figures["noise_spread"] = np.where(is_noisy, np.nan, 0.0)
        members = np.flatnonzero(is_noisy & verdicts.ok)
        if len(members):
            found, spread, settling_time = _judge_noisy(case[members], record.means[members])
            verdicts.absorb(found, members)
            figures["noise_spread"][members] = spread
            figures["settling_time"][members] = settling_time
    return figures


def _settling_time(case: Case, course: Course) -> Array:
    return np.where((course.settled < case.periods) & (course.escaped == 0), course.settled * case.period, np.nan)


def _judge_quiet(case: Case, course: Course, swing: Array, among: Array, verdicts: Verdicts) -> None:
    """Judge runs without noise, which are those under the mask `among`. `swing` is their last sup |Θ − Θ*|."""
    diverged = course.escaped > 0
    unsettled = (course.settled > SETTLED_BY * case.periods) | (np.abs(course.final - case.optimum) > case.near)
    swinging = ~(swing <= case.widest)
    if not (among & (diverged | unsettled | swinging | ~shows_attraction(case, course))).any():
        return
    reasons = Reasons(case, course)
    verdicts.fail(among & diverged, Status.DIVERGED, reasons.diverged)
    verdicts.fail(among & unsettled, Status.NOT_CONVERGED, reasons.unsettled)
    verdicts.fail(among & swinging, Status.NOT_CONVERGED, lambda i: reasons.swinging(i, swing[i]))

    doubtful = np.flatnonzero(among & verdicts.ok & ~shows_attraction(case, course))
    if len(doubtful):
        trial = Trial(np.full(len(swing), Finding.DRAWN), *np.zeros((2, len(swing))))
        for column, entries in zip(trial, try_out(case[doubtful]), strict=True):
            column[doubtful] = entries
        verdicts.fail(trial.finding != Finding.DRAWN, Status.NOT_CONVERGED, lambda i: reasons.tried(i, trial))


def _judge_noisy(case: Case, means: Array) -> tuple[Verdicts, Array, Array]:
    """The verdicts, the spreads and the settling times of noisy runs with these period means."""
    count = len(means)
    verdicts = Verdicts.passing(count)
    quiet = case.rerun(np.arange(count), {"noise": np.zeros(count)})
    course = case.course(quiet.means, case.periods)
    _judge_quiet(case, course, supremum(quiet.Theta, case.optimum), np.ones(count, bool), verdicts)

    spread = spread_of(case, means, quiet.means)
    band = case.values["band"]
    noisy = case.course(means, case.periods, np.fmax(band, _NOISE_BAND * spread.estimate * verdicts.ok))
    remedy = "lower noise or K, or raise a"
    verdicts.fail(
        noisy.escaped > 0,
        Status.DIVERGED,
        lambda i: f"the noise makes it diverge by t={noisy.escaped[i] * case.period[i]:.3g}; {remedy}",
    )
    likely = spread.bound * (_MARGIN if case.law.clip else _MARGIN_WITHOUT_LIMIT)
    verdicts.fail(
        ~(np.hypot(likely, course.final - case.optimum) <= band),
        Status.NOT_CONVERGED,
        lambda i: (
            f"the noise spreads it by {spread.estimate[i]:.2g}, too much for a band of {band[i]:.2g}; {remedy}"
            if np.isfinite(spread.estimate[i])
            else f"the noise makes it diverge soon after the horizon; {remedy}"
        ),
    )
    return verdicts, spread.estimate, _settling_time(case, noisy)

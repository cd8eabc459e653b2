"""The error of a linear loop: estimated from the defect of its steps, and measured where that is too large.

The estimate costs four operations a step. Its factors are calibrated against runs of four times the steps, over
plants, laws, gains and horizons, so that it is seldom below the true error. A law or a map whose errors that
defect may miss is run with half the steps as well, and so is a loop on a bare delay whose estimate is too large.
"""

from __future__ import annotations

from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from es.judging.course import Course
from es.judging.tolerance import Shaking, allowance, course_from_start, is_wild
from es.laws.algebra import evaluate
from es.linear.resolution import BASE_STEPS, LEAN_STEPS, MOST_STEPS, MOST_WORK, has_telling_defect
from es.linear.shape import Line, Shape
from es.linear.simulation import Run, Scheme, Simulator
from es.linear.step import step_of
from es.resident import per_member
from es.settings import MOTION, NOISE_HOLDS, is_noisy, period_count
from solvers.linear.routes import Route
from solvers.parameters import Array

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

_MOST_DOUBLINGS = 5

_AFTER_A_JUMP = 10
"""A map that takes t may jump, where a step is of first order. Its transient is allowed so many times the error."""

_AT_CORNERS = 0.5
"""The error per defect under the rate limit, whose corners make errors that add up."""

_WHERE_SMOOTH = 0.2
"""The same without it, times the steps in a period: such errors are of one order higher, and mostly cancel."""

_OF_THE_RIPPLE = 0.06
"""The share of that which holds for the steady ripple behind a washout, where no constant in y drives it."""

_OF_A_KINK = 3.0
"""The error in amplitudes, times the square of the steps in a period, of the kink that a string's start sends off."""

_CALM_STRIDE = 0.5
"""In amplitudes a, how far the mean of Θ may move in one period before the loop amplifies the errors of its steps."""

_OF_THE_REST = 4.0
"""The margin on the share of the transient's error that is left at the end."""

_AT_HALF_THE_STEPS = 2**4
"""The factor by which the error of a smooth loop grows, at fourth order."""


class Errors(NamedTuple):
    """The error of Θ in the last period and of any period's mean, and whether both are within `loop_tolerance`."""

    last: Float[Array, " members"]
    transient: Float[Array, " members"]
    resolved: Bool[Array, " members"]

    def of(self, members: Array) -> Errors:
        return Errors(self.last[members], self.transient[members], self.resolved[members])

    def enter(self, members: Array, found: Errors) -> None:
        """Take over what was `found` for the members at an index."""
        for column, entries in zip(self, found, strict=True):
            column[members] = entries


class Estimate(NamedTuple):
    """The estimated errors of a run, and the members for which they must be measured."""

    errors: Errors
    doubtful: Bool[Array, " members"]


class Resolved(NamedTuple):
    """Members of a scheme, by their index or all of them, with their final run and its errors."""

    members: Array | slice
    run: Run
    errors: Errors


def estimate(simulator: Simulator, run: Run) -> Estimate:
    """The errors of a run, by the cheapest way that its law allows."""
    course = _course(run)
    shape = run.scheme.shape
    values = run.scheme.wiring.values
    if shape.sampled:
        return Estimate(_of_the_weights(run, course), np.zeros(len(run.means), bool))
    if _shows_its_errors(shape) and not simulator.objective.has_corners:
        errors = _from_the_defect(run, course)
    else:
        errors = _halved(simulator, run, course)
    # A loop that is thrown to and fro on its way may amplify the error of each step, which no defect shows.
    shaking = _shaking(run)
    is_thrown = (course.path > 2 * course.span + MOTION * values["a"]) & ~shaking.at_all
    matters = ~is_wild(values, course, shaking)
    if run.scheme.wiring.response.route is Route.DELAY and not shape.structure.has_corners:
        # The defect cannot see how much of the ripple's error cancels behind a bare delay, and often overstates it a
        # hundredfold. Half the steps show that at a quarter of the cost of twice as many. At corners they may not.
        members = np.flatnonzero(~errors.resolved & ~is_thrown & matters & _may_be_halved(simulator, run.scheme))
        if len(members):
            errors.enter(members, _halved(simulator, run.of(members), course.of(members)))
    return Estimate(errors, (~errors.resolved | is_thrown) & matters)


def error_at_half_the_steps(simulator: Simulator, scheme: Scheme, errors: Errors) -> Float[Array, " members"]:
    """About the most that any period's mean would be off by. It is infinite where that cannot be told."""
    return np.where(_may_be_halved(simulator, scheme), _AT_HALF_THE_STEPS * errors.transient, np.inf)


def _may_be_halved(simulator: Simulator, scheme: Scheme) -> Bool[Array, " members"]:
    """Whether a loop is smooth, and its steps were chosen with a margin, so that half of them still follow it."""
    wiring, shape, steps, _, _ = scheme
    is_plain = wiring.response.route in (Route.MODES, Route.DELAY) and shape.line != Line.KERNEL
    is_undisturbed = not (any(shape.conditions) or shape.structure.is_random)
    is_smooth = _shows_its_errors(shape) and not simulator.objective.has_corners
    has_steps = steps >= LEAN_STEPS and steps % 2 == 0
    is_chosen = np.isnan(wiring.values["steps_per_period"])
    return np.asarray((is_plain and is_undisturbed and is_smooth and has_steps) & is_chosen & wiring.primed)


def _of_the_weights(run: Run, course: Course) -> Errors:
    """A sampled controller is exact as it is, and only the plant's weights have an error."""
    wiring = run.scheme.wiring
    truncation = run.scheme.truncation
    swing = np.abs(wiring.waves.sent[:, 0, 1:]).sum(axis=1) * np.abs(wiring.response.gain)
    last = truncation * (swing + np.nan_to_num(course.last_span))
    transient = last + truncation * np.nan_to_num(course.span)
    return _assessed(run, course, last, transient)


def _shows_its_errors(shape: Shape) -> bool:
    return has_telling_defect(shape.structure) and not (shape.conditions.delay_swing or shape.timed)


def _halved(simulator: Simulator, run: Run, course: Course) -> Errors:
    """Compare with half the steps. At second order, which corners leave, the error is a third of the difference."""
    scheme = run.scheme
    if scheme.steps % (2 * NOISE_HOLDS if step_of(scheme.shape).draws else 2) or scheme.steps < 16:
        unknown = np.full(len(run.means), np.inf)
        return _assessed(run, course, unknown, unknown)
    last, transient = _differences(simulator.run(scheme.halved()), run)
    share = 1 if scheme.shape.structure.has_jumps else 1 / 3
    truncation = scheme.wiring.values["a"] * scheme.truncation
    return _assessed(run, course, share * last + truncation, share * transient + truncation)


def _shaking(run: Run) -> Shaking:
    return Shaking(is_noisy(run.scheme.wiring.values), run.scheme.shape.structure.is_random)


def resolved(simulator: Simulator, run: Run, estimated: Estimate, keep: bool) -> Iterator[Resolved]:
    """The members of a run in groups. Those whose error may be too large have been checked against finer runs."""
    errors, doubtful = estimated
    if not doubtful.any():
        yield Resolved(slice(None), run, errors)
        return
    sure = np.flatnonzero(~doubtful)
    if len(sure):
        yield Resolved(sure, run.of(sure), errors.of(sure))
    members = np.flatnonzero(doubtful)
    scheme = run.scheme
    doublings = _MOST_DOUBLINGS
    if scheme.shape.timed:
        doublings += 2  # At a jump in the map, a step is of first order.
    if scheme.steps < BASE_STEPS:
        doublings += 1  # A lean start must not lower the steps that can be reached.
    yield from _measured(simulator, members, run.of(members), keep, doublings)


def _measured(simulator: Simulator, members: Array, run: Run, keep: bool, doublings: int) -> Iterator[Resolved]:
    """Compare with twice the steps. A run that passes stands, as does one whose steps were asked for."""
    for group, scheme in run.scheme.finer(modes_too=True):
        coarse = run.of(group)
        fine = simulator.run(scheme)
        errors = _compared(coarse, fine)
        goes_on = ~errors.resolved & _may_be_doubled(scheme) & (doublings > 0)
        done = np.flatnonzero(~goes_on)
        if len(done):
            yield Resolved(members[group[done]], coarse.of(done), errors.of(done))
        rest = np.flatnonzero(goes_on)
        if not len(rest):
            continue
        # A number of modes that was asked for stays as it is, so the run to go on with may not be `fine`.
        for subgroup, finer in coarse.scheme.of(rest).finer(modes_too=False):
            chosen = rest[subgroup]
            is_at_hand = finer.shape == scheme.shape and not keep
            refined = fine.of(chosen) if is_at_hand else simulator.run(finer, keep)
            yield from _measured(simulator, members[group[chosen]], refined, keep, doublings - 1)


def _may_be_doubled(scheme: Scheme) -> Array:
    values = scheme.wiring.values
    steps = 2 * scheme.steps
    is_affordable = (steps <= MOST_STEPS) & (steps * period_count(values) <= MOST_WORK)
    return np.asarray(is_affordable & np.isnan(values["steps_per_period"]))


def _course(run: Run) -> Course:
    return course_from_start(run.scheme.wiring.values, run.means)


def _assessed(run: Run, course: Course, last: Array, transient: Array) -> Errors:
    slack = _AFTER_A_JUMP if run.scheme.shape.timed else 1
    values = run.scheme.wiring.values
    allowed_last, allowed_transient = allowance(values, course, _shaking(run), slack)
    return Errors(last, transient, (last <= allowed_last) & (transient <= allowed_transient))


def _compared(coarse: Run, fine: Run) -> Errors:
    """The error of the coarser run. At second order, which corners leave, it is 4/3 of the difference."""
    last, transient = _differences(coarse, fine)
    return _assessed(coarse, _course(coarse), 4 / 3 * last, 4 / 3 * transient)


def _differences(coarse: Run, fine: Run) -> tuple[Array, Array]:
    """Between a run and that with twice its steps: the largest of Θ in the last period, and of any period's mean."""
    periods = period_count(coarse.scheme.wiring.values)
    tables = (coarse.signal("Theta"), fine.signal("Theta"), coarse.means, fine.means)
    last, transient = per_member(_largest_differences, *tables, periods)
    return last, transient


def _largest_differences(
    Theta: Array, fine_Theta: Array, means: Array, fine_means: Array, periods: Array, library: ModuleType
) -> tuple[Array, Array]:
    width = min(means.shape[1], fine_means.shape[1])
    is_run = periods[:, None] > np.arange(width)
    transient = abs(means[:, :width] - fine_means[:, :width]).max(axis=1, where=is_run, initial=0.0)
    return abs(Theta - fine_Theta[:, ::2]).max(axis=1), transient


def _amplification(run: Run, course: Course) -> Array | float:
    """Without a rate limit, a loop that rushes has a large, swinging gain through Ĥ, which lets errors grow."""
    if run.scheme.shape.structure.limits_rate:
        return 1.0
    stride = course.stride / run.scheme.wiring.values["a"]
    return np.asarray(np.maximum(stride / _CALM_STRIDE, 1) ** 2)


def _ends(samples: Array, library: ModuleType) -> tuple[Array, Array]:
    return samples[:, 0], samples[:, -1]


def _from_the_defect(run: Run, course: Course) -> Errors:
    """The error that the defect implies, and the modes that were left out."""
    wiring, shape, steps, _, truncation = run.scheme
    a = wiring.values["a"]
    omega = wiring.values["omega"]
    h = 2 * np.pi / omega / steps
    law = shape.structure
    earlier_defect, defect = per_member(_ends, run.signal("defect"))
    last_defect = defect - earlier_defect

    # The defect is in the rate of U. Two integrations over a step make it an error of Z.
    per_defect = h**2 * (_AT_CORNERS if law.has_corners else _WHERE_SMOOTH / steps)
    transient = per_defect * defect * _amplification(run, course) + a * truncation
    if shape.line == Line.ECHO:
        transient = transient + ~wiring.primed * _OF_A_KINK * a / steps**2
    else:
        # The jump with which a plant starts from rest can reach the output, and falls between the steps.
        transient = np.where(wiring.primed, transient, np.inf)

    # An error on the way is a small shift in time, so it dies away as the loop's motion does.
    left = np.minimum(_OF_THE_REST * course.last_span / (course.span + 1e-12 * a), 2.0)
    corner = np.abs(evaluate(law.corner, wiring.constants(law, sense=np.ones(len(a)))))
    # `truncation` is for the largest U′ that the law can give, and the defect shows how much of that remains.
    remaining = np.minimum(last_defect * steps / (5 * a * omega * corner), 1.0)
    ripple = per_defect * last_defect * _ripple_share(shape, corner / omega)
    last = transient * left + ripple + a * truncation * remaining
    return _assessed(run, course, last, transient)


def _ripple_share(shape: Shape, relative_corner: Array) -> Array | float:
    """The share of the last period's defect that shows in Θ, where the command's low-pass is at so many times ω."""
    law = shape.structure
    if law.has_corners or not law.ignores_level:
        return 1.0
    if shape.pairs:
        return _OF_THE_RIPPLE
    # A bare delay damps none of the harmonics that the low-pass lets through.
    return np.asarray(np.minimum(_OF_THE_RIPPLE * np.maximum(relative_corner, 1) ** 1.5, 1))

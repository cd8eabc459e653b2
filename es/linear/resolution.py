"""How finely each member is resolved in time, and the limits on the work that follows."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from es.laws import Law
from es.laws.algebra import evaluate, harmonic_of
from es.laws.conditions import Conditions
from es.laws.structure import Structure, structure_of
from es.linear.holding import MOST_WEIGHTS
from es.linear.shape import Line
from es.linear.wiring import Wiring
from es.objective import Objective
from es.screening import screen_delays
from es.settings import MOTION, NOISE_HOLDS, is_noisy, period_count
from solvers.linear.delays import kernel_decay
from solvers.linear.response import Response
from solvers.linear.routes import Route
from solvers.parameters import Array, Values, size
from solvers.status import Verdicts

if TYPE_CHECKING:
    from jaxtyping import Float, Int

BASE_STEPS = 64
"""Steps in a period, with a margin for errors that are costly to find."""

LEAN_STEPS = 32
"""Steps in a period, for a smooth loop whose error is estimated for free. Few such loops turn out to need more."""

_TO_COME_TO_REST = 8
"""In response times, the horizon after which little is left of the errors that a long journey has made."""

MOST_STEPS = 2**17
MOST_WORK = 1e9
"""Steps of one loop, where 50 taps of a kernel count as one."""
MOST_SAMPLES = 2**21
"""Periods of one loop, and samples in its delay line."""
MOST_FROM_REST = 2**25
"""Steps of one loop whose start from rest is tabulated."""


class Stepping(NamedTuple):
    """Each member's steps in a period, its `Line`, and how many past samples its lines and the law's delays hold."""

    steps: Float[Array, " members"]
    line: Int[Array, " members"]
    samples: Float[Array, " members"]


class _Pace(NamedTuple):
    """How fast each member's controller is, and how far it has to go.

    Attributes:
        fastest: the largest rate among its filters and the loop that the gain closes around the command's low-pass.
        closing: the rate at which the averaged loop closes in, such as K|H|.
        journey: the distance from the start to the optimum, or 0 where that is not known.
    """

    fastest: Array
    closing: Array
    journey: Array


@cache
def has_telling_defect(law: Structure) -> bool:
    """Whether all that can be wrong in a step passes through the rate of U, where the defect sees it.

    That needs a twice integrated command, filters for all other states, delays of nothing but states, no jumps, and no
    wave faster than the Hessian's.
    """
    if law.chain is None or law.has_jumps:
        return False
    equations = law.equations
    has_filters_only = all(name in law.corners or name == law.chain[0] for name in equations.states)
    delays_states = all(delay.source in equations.states for delay in equations.delays.values())
    is_slow = all(harmonic_of(wave) for wave in law.waves) and law.highest_harmonic <= 2
    return has_filters_only and delays_states and is_slow


@np.errstate(divide="ignore")
def choose_steps(wiring: Wiring, stated: Law, objective: Objective, verdicts: Verdicts) -> Stepping:
    """The steps with which each member starts. Those that would be unstable or take too long are refused."""
    values = wiring.values
    law = structure_of(stated)
    known = wiring.constants(law, sense=objective.sense(values))
    pace = _pace(values, law, objective, known)
    fewest = _fewest_steps(wiring, pace, verdicts)
    needed = np.maximum(_accurate_steps(wiring, law, objective, pace), 2 * fewest)
    needed = np.maximum(needed, 8 * _highest_harmonic(wiring, law))

    # Half-octaves, so that scattered members still share batches.
    octave = 2 ** np.floor(np.log2(needed))
    asked = values["steps_per_period"]
    steps = np.where(np.isnan(asked), octave * np.ceil(2 * needed / octave - 0.2) / 2, asked)
    steps = np.where(is_noisy(values) | law.is_random, NOISE_HOLDS * np.ceil(steps / NOISE_HOLDS), steps)
    steps = np.where(is_held(values), values.get("samples_per_period", 0.0), steps)
    verdicts.refuse(
        (asked < fewest) & ~is_held(values),
        lambda i: f"steps_per_period={asked[i]:g} cannot follow this loop; set at least {np.ceil(fewest[i]):g}",
    )
    lags = [evaluate(delay.lag, known) for delay in law.equations.delays.values()]
    return _within_limits(wiring, law, steps, lags, verdicts)


def is_held(values: Values) -> Array:
    """Whether each member's controller is sampled, and holds its input."""
    return np.asarray(values.get("samples_per_period", np.zeros(size(values))) > 0)


def _pace(values: Values, law: Structure, objective: Objective, known: Values) -> _Pace:
    optimum = objective.optimum(values, values["Theta_0"])
    hessian = np.abs(np.nan_to_num(optimum["H"]))
    if not law.ignores_level:
        # Without a washout, the level of y enters the Hessian's estimate.
        hessian = hessian + 8 * np.abs(np.nan_to_num(optimum["y_star"])) / values["a"] ** 2
    closing = np.nan_to_num(law.closing_rate(values, hessian))
    fastest = np.sqrt(np.abs(evaluate(law.corner, known)) * closing)
    for corner in set(law.corners.values()):
        fastest = np.maximum(fastest, np.abs(evaluate(corner, known)))
    journey = np.abs(np.nan_to_num(optimum["Theta_star"] - values["Theta_0"]))
    return _Pace(fastest, closing, journey)


def _fewest_steps(wiring: Wiring, pace: _Pace, verdicts: Verdicts) -> Array:
    """With fewer steps in a period, a step would be unstable, or would read samples that it has yet to write."""
    response = wiring.response
    period = 2 * np.pi / wiring.values["omega"]
    fewest = period * pace.fastest / 2
    if response.route is Route.STRING:
        fewest = np.maximum(fewest, period / response.delay)
    swing = np.abs(wiring.values.get("delay_swing", 0.0))
    if swing.any():
        verdicts.refuse(swing >= response.delay, "the delay would vanish; keep delay_swing below the mean delay")
        fewest = np.where(swing > 0, np.maximum(fewest, 2 * period / (response.delay - swing)), fewest)
    return np.asarray(fewest)


def _accurate_steps(wiring: Wiring, law: Structure, objective: Objective, pace: _Pace) -> Array:
    """The steps in a period that the controller needs.

    A part that is faster than the dither needs more, though less than in proportion, because the faster it is, the
    less of it is left in Z.
    """
    omega = wiring.values["omega"]
    fastest = pace.fastest
    if law.limits_rate:
        # A high gain sharpens the corners that the clip puts into the command.
        fastest = np.maximum(fastest, np.minimum(10 * pace.closing, 200 * omega))
    ratio = fastest / omega
    with_margin = BASE_STEPS * np.sqrt(np.maximum(ratio, 1))
    lean = LEAN_STEPS * np.maximum(ratio / 2, 1)
    may_be_lean = _is_smooth(wiring, law, objective) & ~_ends_on_its_way(wiring, pace)
    return np.where(may_be_lean, np.minimum(lean, with_margin), with_margin)


def _ends_on_its_way(wiring: Wiring, pace: _Pace) -> Array:
    """Whether a loop comes from afar and is cut off early, so that its last period has the transient's error."""
    values = wiring.values
    response_time = np.abs(wiring.response.lag) + np.pi / values["omega"] + 1 / pace.closing
    is_short = values["horizon"] < _TO_COME_TO_REST * response_time
    return np.asarray(is_short & (pace.journey > MOTION * values["a"]))


def _is_smooth(wiring: Wiring, law: Structure, objective: Objective) -> Array:
    """Whether a loop is free of the kinks and the quadratures whose errors the defect does not show."""
    response = wiring.response
    is_plain = response.route is Route.DELAY or (response.route is Route.MODES and not response.is_spread)
    is_told = is_plain and has_telling_defect(law) and not objective.timed
    return np.asarray(is_told & wiring.primed & (Conditions.codes(wiring.values) == 0))


def _highest_harmonic(wiring: Wiring, law: Structure) -> Array:
    """In multiples of ω, the fastest wave that the steps must follow. Demodulating doubles those of the law."""
    values = wiring.values
    carried = np.abs(wiring.arrival) > 1e-4 * values["a"][:, None]
    harmonic = (carried * np.arange(carried.shape[1])).max(axis=1)
    for frequency in wiring.tones.rates.imag.T:
        harmonic = np.maximum(harmonic, 4 * np.abs(frequency) / values["omega"])
    return np.asarray(np.maximum(harmonic, 2 * law.highest_harmonic))


def _within_limits(wiring: Wiring, law: Structure, steps: Array, lags: list[Array], verdicts: Verdicts) -> Stepping:
    """What follows from the steps and the `lags` of the law's delays. Members that need too much are refused."""
    values = wiring.values
    response = wiring.response
    period = 2 * np.pi / values["omega"]
    is_sampled = is_held(values)
    delay_steps = response.delay / period * steps
    line = _lines(response, delay_steps)
    if is_sampled.any():
        line = np.where(is_sampled, Line.KERNEL, line)
        delay_steps = np.where(is_sampled, [len(hold.weights) if hold else 0 for hold in wiring.holds], delay_steps)
        remedy = "lower samples_per_period or omega, or damp the plant"
        refuse_past(verdicts, delay_steps * is_sampled, MOST_WEIGHTS - 1024, "samples for the plant to settle", remedy)
    screen_delays(lags, verdicts)
    law_steps = sum(lags, values["sensor_delay"] + values["y_delay"]) / period * steps
    periods = period_count(values)
    work = periods * steps * np.where(line == Line.KERNEL, 1 + delay_steps / 50, 1)
    tabulated = periods * steps * (~wiring.primed & (response.route is Route.MODES))
    refuse_past(verdicts, steps, MOST_STEPS, "steps in a period", f"raise omega or the length, or {law.slowing}")
    refuse_past(verdicts, periods, MOST_SAMPLES, "periods", "shorten horizon or lower omega")
    refuse_past(verdicts, 4 * delay_steps, MOST_SAMPLES, "samples of its delay", "lower the delay or omega")
    refuse_past(verdicts, law_steps, MOST_SAMPLES, "samples of the delays in its law", "shorten those, or lower omega")
    refuse_past(verdicts, work, MOST_WORK, "steps", "shorten horizon, or lower omega")
    refuse_past(verdicts, tabulated, MOST_FROM_REST, "steps from rest", "shorten horizon, or set primed=1")
    return Stepping(steps, line, 6 * delay_steps + 2 * law_steps)


def refuse_past(verdicts: Verdicts, needed: Array, limit: float, what: str, remedy: str) -> None:
    verdicts.refuse(
        ~(needed <= limit), lambda i: f"this loop needs {needed[i]:.3g} {what}, past the limit of {limit:.3g}; {remedy}"
    )


def _lines(response: Response, delay_steps: Array) -> Array:
    if response.route is Route.MODES:
        return np.where(delay_steps > 0, Line.KERNEL if response.is_spread else Line.DELAY, Line.NONE)
    if response.route is not Route.KERNEL:
        lines = {Route.DELAY: Line.DELAY, Route.STRING: Line.ECHO}
        return np.broadcast_to(lines[response.route], len(delay_steps))
    decay = kernel_decay(response.system)
    if decay is None:
        return np.broadcast_to(Line.KERNEL, len(delay_steps))
    # One state carries an exponential kernel, unless that state would grow or the kernel is shorter than a step.
    has_a_state = (response.system.evaluate(decay, response.values) >= 0) & (delay_steps > 2)
    return np.where(has_a_state, Line.DELAY, Line.KERNEL)

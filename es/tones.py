"""A law's plans as complex amplitudes, and the bounds that limits on the input put on its command.

A tone is one `plan(a, w, lam)` of a law: the input under which the plant puts out a·exp(−lam·t)·sin wt.
"""

from __future__ import annotations

import numpy as np

from es.laws.algebra import evaluate
from es.laws.equations import Tone
from es.laws.sampling import hold_correction
from es.laws.structure import Structure
from solvers.linear.response import Response, alike
from solvers.linear.routes import Route
from solvers.parameters import Array, Values, distinct, take
from solvers.planning.kernels import kernel_rule

UNBOUNDED = 1e150
"""Stands for no limit. Unlike infinity it gives no NaN in arithmetic."""

_TURN_PER_TAP = 0.05
"""In radians of a tone, the gap between the taps that stand for a distributed delay."""


def exponent(tone: Tone, known: Values) -> Array:
    """Each member's s = −decay + i·frequency."""
    return np.asarray(1j * evaluate(tone.frequency, known) - evaluate(tone.decay, known))


def passed(response: Response, s: Array) -> Array:
    """P(s) at one complex s for each member, for an input in the direction in which the law moves it."""
    if response.route is Route.FRONT:
        return np.asarray(1 / (s * np.cosh(np.sqrt(2 * s * response.lag))))
    if response.route is Route.KERNEL:
        return kernel_rule(response.plant, {**response.values, "omega": np.abs(s)}).gain(-1j * s * response.delay)
    if response.route is not Route.MODES:  # A delay line, and the sum of its echoes.
        trip = np.exp(-s * response.delay)
        return np.asarray(response.gain * (1 + response.reflection) * trip / (1 + response.reflection * trip**2))
    return _passed_by_modes(response, s)


def _passed_by_modes(response: Response, s: Array) -> Array:
    """The same for a discretised plant behind its delay. Members that share the plant and s share the solve."""
    deciding = {**response.values, "k": response.feedback, "decay": s.real, "frequency": s.imag}
    first, kinds = distinct(deciding, deciding)
    gains = np.full(len(first), np.nan, complex)
    usable = np.flatnonzero(np.isfinite(response.gain[first] * s[first]))
    for group in alike(response.system, response.points[first[usable]]):
        members = first[usable[group]]
        pencil = response[members].pencil()
        outputs = pencil.states(s[members])[:, pencil.outputs.start]
        gains[usable[group]] = (outputs * response.direction[members]).sum(axis=1)
    if not response.is_spread:
        return np.asarray(gains[kinds] * np.exp(-s * response.delay))
    members = first[usable]
    step = _TURN_PER_TAP / np.abs(s[members])
    taps = response[members].taps(step)
    delayed = np.exp(-np.outer(np.arange(len(taps)), s[members] * step))
    gains[usable] *= (taps * delayed).sum(axis=0)
    return gains[kinds]


def relative_input(tone: Tone, believed: Response, known: Values) -> Array:
    """The tone's complex amplitude at the input, over that of the plan for a sin ωt."""
    ratio = passed(believed, 1j * known["omega"]) / passed(believed, exponent(tone, known))
    return np.asarray(evaluate(tone.amplitude, known) / known["a"] * ratio)


def held(s: Array, values: Values) -> Array:
    """The factor on a planned exp(st) that undoes a sampled controller's hold; 1 without sampling."""
    samples = values.get("samples_per_period", np.zeros(len(values["omega"])))
    interval = np.divide(2 * np.pi / values["omega"], samples, out=np.zeros(len(samples)), where=samples > 0)
    return hold_correction(s, interval.reshape(-1, *[1] * (s.ndim - 1)))


def inner_constants(law: Structure, believed: Response, known: Values) -> dict[str, Array]:
    """The constants of the plans that the law reads as signals, with the errors that are put on every dither."""
    constants: dict[str, Array] = {}
    for name, tone in law.inner_tones.items():
        s = exponent(tone, known)
        error = (1 + known["amplitude_error"]) * np.exp(1j * known["phase_error"])
        amplitude = -1j * evaluate(tone.amplitude, known) * error * held(s, known) / passed(believed, s)
        constants |= {f"{name}.re": amplitude.real, f"{name}.im": amplitude.imag}
    return constants


def command_bounds(values: Values, slope: Array, middle: Array, swing: Array) -> dict[str, Array]:
    """The range of Z over which θ = `slope`·Z + `middle` ± `swing` stays within the limits. It may be empty."""
    lowest = (np.nan_to_num(values["theta_min"], nan=-UNBOUNDED) + swing - middle) / slope
    highest = (np.nan_to_num(values["theta_max"], nan=UNBOUNDED) - swing - middle) / slope
    return {"Z_low": np.where(slope > 0, lowest, highest), "Z_high": np.where(slope > 0, highest, lowest)}


def misfit(values: Values, low: Array, high: Array, member: int) -> str:
    """Why a member whose start is not from `low` to `high` cannot run."""
    own = take(values, [member])
    given = [name for name in ("theta_min", "theta_max") if not np.isnan(own[name][0])]
    limits = " and ".join(f"{name}={own[name][0]:g}" for name in given)
    if not low[member] < high[member]:
        return f"the dither does not fit within {limits}; widen the limits, or lower a or omega"
    ends = [f"{word} {end:.4g}" for word, end in (("above", low[member]), ("below", high[member])) if abs(end) < 1e100]
    return f"at Theta_0={own['Theta_0'][0]:g} the input and its dither pass {limits}; start {' and '.join(ends)}"

"""The figures and the verdict of a loop, from its period means and its last period."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from es.law import Law
from es.objective import Objective
from es.settings import period_count
from solvers.parameters import Array, Values, size
from solvers.runtime.codegen import kernel
from solvers.status import Status, Verdicts

SETTLED_BY = 0.75
"""A loop has converged if it stays in the band from this share of the horizon on."""

_RUNAWAY = 1e3
"""Without the rate limit, a loop has diverged once its error is this many times the initial one (or 5a)."""

_STENCIL = 9
_TO_POWERS = np.linalg.inv(np.vander(np.arange(_STENCIL) - _STENCIL // 2.0, increasing=True))


@dataclass(frozen=True)
class Record:
    """What a loop leaves behind.

    Attributes:
        means: the mean of Θ in each period, of shape (members, periods). Entries past a member's
            `period_count` are not read; a run that broke off has NaN from there on.
        Theta, y, theta, H_hat: the last period at equal steps, both ends included, of shape (members, samples)
            with at least 9 samples. y has no noise.
    """

    means: Array
    Theta: Array
    y: Array
    theta: Array
    H_hat: Array


@kernel(fastmath={"contract"})
def _suprema(samples: Array, centre: Array, amplitude: Array, wave: Array, out: Array) -> None:
    count = samples.shape[1]
    f, powers, half = np.empty(count), np.empty(_STENCIL), _STENCIL // 2
    for member in range(len(out)):
        top = total = 0.0
        for i in range(count):
            f[i] = samples[member, i] - centre[member] - amplitude[member] * wave[i]
            top, total = max(top, abs(f[i])), total + f[i]
        out[member] = top + 0 * total
        for i in range(count):
            height = abs(f[i])
            if height <= 0.9 * top or height < abs(f[max(i - 1, 0)]) or height < abs(f[min(i + 1, count - 1)]):
                continue
            middle = min(max(i, half), count - 1 - half)
            for j in range(_STENCIL):
                power = 0.0
                for k in range(_STENCIL):
                    power += _TO_POWERS[j, k] * f[middle - half + k]
                powers[j] = power
            low, high, x = max(i - 1, 0) - middle, min(i + 1, count - 1) - middle, float(i - middle)
            value = 0.0
            for _ in range(3):
                value = slope = bend = 0.0
                for j in range(_STENCIL - 1, -1, -1):
                    bend, slope, value = bend * x + 2 * slope, slope * x + value, value * x + powers[j]
                if bend * value < 0:
                    x = min(max(x - slope / bend, low), high)
            if abs(value) > out[member]:
                out[member] = abs(value)


def supremum(samples: Array, centre: Array, amplitude: Array | float = 0.0) -> Array:
    """sup |f − centre − amplitude·sin φ| over one period of φ, also between the samples.

    Each high peak is found on the polynomial through its nine nearest samples. On a periodic signal that agrees
    with Fourier interpolation, and unlike it, it does not ring on one that still drifts.
    """
    count, length = samples.shape
    centre, amplitude = (np.array(np.broadcast_to(v, count), float) for v in (centre, amplitude))
    wave, out = np.sin(np.linspace(0, 2 * np.pi, length)), np.empty(count)
    _suprema(np.require(samples, float, ["C", "W"]), centre, amplitude, wave, out)
    return out


@kernel
def _scan(means: Array, periods: Array, centre: Array, band: Array, escape: Array, out: Array) -> None:
    """Per member: the periods until it settles and until it escapes, and its worst error early and late."""
    for member in range(len(periods)):
        settled, escaped, early, late = 0, 0, 0.0, 0.0
        for period in range(periods[member]):
            error = abs(means[member, period] - centre[member])
            if not error <= escape[member]:
                escaped = period + 1
                break
            if error > band[member]:
                settled = period + 1
            if period < SETTLED_BY * periods[member]:
                early = max(early, error)
            else:
                late = max(late, error)
        out[0, member], out[1, member], out[2, member], out[3, member] = settled, escaped, early, late


def score(
    values: Values, law: Law, objective: Objective, record: Record, theta_star: Callable[[Array], Array]
) -> tuple[Verdicts, dict[str, Array]]:
    """Judge loops. `theta_star` gives the steady input that holds the output at each member's Θ*."""
    count, periods = size(values), period_count(values).astype(np.int64)
    period, a, band = 2 * np.pi / values["omega"], values["a"], np.array(values["band"])
    final = record.means[np.arange(count), periods - 1]
    near = np.where(np.isfinite(final), final, values["Theta_0"])
    optimum = objective.optimum(values, near)
    target, found = np.array(optimum["Theta_star"]), np.empty((4, count))
    escape = np.maximum(np.abs(values["Theta_0"] - target), 5 * a) * (1e100 if law.clip else _RUNAWAY)
    _scan(np.require(record.means, float, ["C", "W"]), periods, target, band, escape, found)
    settled, escaped, early, late = found
    with np.errstate(all="ignore"):
        figures = {
            "mean_Theta": final,
            "sup_vartheta": supremum(record.Theta, target, a),
            "sup_Theta": supremum(record.Theta, target),
            "sup_y": supremum(record.y, optimum["y_star"]),
            "sup_theta": supremum(record.theta, theta_star(target)),
            "H_hat": (record.H_hat[:, 1:].sum(axis=1) + (record.H_hat[:, 0] - record.H_hat[:, -1]) / 2)
            / (record.H_hat.shape[1] - 1),
            "settling_time": np.where((settled < periods) & (escaped == 0), settled * period, np.nan),
            **objective.chosen(values, near),
        }
        error = np.abs(final - target)

    verdicts = Verdicts.passing(count)
    verdicts.refuse(np.isnan(target), "the objective has no extremum of the kind asked for; change maximise")
    remedy = "lower K" if law.clip else "lower K, raise omega or a, or use the default law"
    if objective.expression is None:
        remedy = f"keep Theta where the objective is finite, or {remedy}"
    verdicts.fail(escaped > 0, Status.DIVERGED, lambda i: f"diverged by t={escaped[i] * period[i]:.3g}; {remedy}")

    def unsettled(i: int) -> str:
        if error[i] > band[i]:
            state = f"ends {error[i]:.3g} from the optimum"
        else:
            state = f"is still {max(late[i], error[i]):.3g} from the optimum late in the run"
        reach = values["rate_limit"][i] * a[i] * 2 * np.pi * SETTLED_BY * periods[i] if law.clip else np.inf
        if abs(values["Theta_0"][i] - target[i]) > reach:
            return f"{state}, as the rate limit lets it move only {reach:.3g} in time; raise a, rate_limit or horizon"
        closing = error[i] < 0.9 * late[i] < 0.45 * early[i]
        return f"{state}; " + ("raise horizon" if closing else "check the dither, change K, or raise horizon")

    # A small dither marks a finely scaled problem, which the band alone would pass wherever it stood.
    wandering = (late > 2 * early) & (late > 1e-3 * band) & (values["noise"] == 0)
    verdicts.fail((settled > SETTLED_BY * periods) | (error > a / 2) | wandering, Status.NOT_CONVERGED, unsettled)
    return verdicts, figures

"""What a loop leaves behind, and the figures of its last period."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from solvers.parameters import Array
from solvers.runtime.codegen import inner, kernel

_STENCIL = 9
_TO_POWERS = np.linalg.inv(np.vander(np.arange(_STENCIL) - _STENCIL // 2.0, increasing=True))
"""The matrix that takes so many equally spaced samples to the coefficients of the polynomial through them."""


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


@inner(fastmath={"contract"})
def _peak_height(f: Array, i: int, powers: Array) -> float:
    """The largest |f| beside sample i, on the polynomial through the nearest samples. `powers` is work space."""
    half = _STENCIL // 2
    last = len(f) - 1
    middle = min(max(i, half), last - half)
    for j in range(_STENCIL):
        coefficient = 0.0
        for k in range(_STENCIL):
            coefficient += _TO_POWERS[j, k] * f[middle - half + k]
        powers[j] = coefficient

    # Newton's method for a zero of the slope, between the neighbours of sample i. x counts samples from `middle`.
    low = max(i - 1, 0) - middle
    high = min(i + 1, last) - middle
    x = float(i - middle)
    value = 0.0
    for _ in range(3):
        value = 0.0
        slope = 0.0
        bend = 0.0
        for j in range(_STENCIL - 1, -1, -1):  # Horner's rule, with two derivatives.
            bend = bend * x + 2 * slope
            slope = slope * x + value
            value = value * x + powers[j]
        if bend * value < 0:  # Otherwise the step would lead to a trough of |f|.
            x = min(max(x - slope / bend, low), high)
    return abs(value)


@kernel(fastmath={"contract"})
def _suprema(samples: Array, centre: Array, amplitude: Array, wave: Array, out: Array) -> None:
    count = samples.shape[1]
    f = np.empty(count)
    powers = np.empty(_STENCIL)
    for member in range(len(out)):
        top = 0.0
        total = 0.0
        for i in range(count):
            f[i] = samples[member, i] - centre[member] - amplitude[member] * wave[i]
            top = max(top, abs(f[i]))
            total += f[i]
        out[member] = top + 0 * total  # `max` skips a NaN, but the sum carries it.
        for i in range(count):
            height = abs(f[i])
            if height <= 0.9 * top or height < abs(f[max(i - 1, 0)]) or height < abs(f[min(i + 1, count - 1)]):
                continue
            peak = _peak_height(f, i, powers)
            if peak > out[member]:
                out[member] = peak


def supremum(samples: Array, centre: Array, amplitude: Array | float = 0.0) -> Array:
    """sup |f − centre − amplitude·sin φ| over one period of φ, also between the samples.

    `samples` holds f, of shape (members, samples) with both ends of the period.

    Each high peak is found on the polynomial through its nine nearest samples. On a periodic signal that agrees
    with Fourier interpolation, and unlike it, it does not ring on one that still drifts.
    """
    count, length = samples.shape
    centre, amplitude = (np.full(count, v, float) for v in (centre, amplitude))
    wave = np.sin(np.arange(length) * (2 * np.pi / (length - 1)))
    out = np.empty(count)
    _suprema(np.ascontiguousarray(samples, float), centre, amplitude, wave, out)
    return out


def figures_of(record: Record, a: Array, optimum: Mapping[str, Array], theta_star: Array) -> dict[str, Array]:
    """The figures of the last period. `theta_star` is the steady input that holds the output at the `optimum`."""
    H_hat = record.H_hat
    by_trapezoids = H_hat[:, 1:].sum(axis=1) + (H_hat[:, 0] - H_hat[:, -1]) / 2
    return {
        "sup_vartheta": supremum(record.Theta, optimum["Theta_star"], a),
        "sup_Theta": supremum(record.Theta, optimum["Theta_star"]),
        "sup_y": supremum(record.y, optimum["y_star"]),
        "sup_theta": supremum(record.theta, theta_star),
        "H_hat": by_trapezoids / (H_hat.shape[1] - 1),
    }

"""What a loop leaves behind, and the figures of its last period."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from es.resident import Resident, Table, per_member
from solvers.parameters import Array
from solvers.runtime.codegen import inner, kernel

_STENCIL = 9
_HALF = _STENCIL // 2
_TO_POWERS = np.linalg.inv(np.vander(np.arange(_STENCIL) - float(_HALF), increasing=True))
"""The matrix that takes so many equally spaced samples to the coefficients of the polynomial through them."""

Recorded = Any
"""A `Table`. Only the linear engine leaves one on a device, and the other engines use their own as plain arrays."""


@dataclass(frozen=True)
class Record:
    """What a loop leaves behind.

    Attributes:
        means: the mean of Θ in each period, of shape (members, periods). Entries past a member's
            `period_count` are not read; a run that broke off has NaN from there on.
        Theta, y, theta, H_hat: the last period at equal steps, both ends included, of shape (members, samples)
            with at least 9 samples. y has no noise.
    """

    means: Recorded
    Theta: Recorded
    y: Recorded
    theta: Recorded
    H_hat: Recorded

    def __getitem__(self, members: Array | slice) -> Record:
        return Record(*(table[members] for table in vars(self).values()))


def _is_high_peak(height: Any, before: Any, after: Any, top: Any) -> Any:
    """Whether |f| may pass its `top` sample beside one of this `height`, which has these neighbours."""
    return (height > 0.9 * top) & (height >= before) & (height >= after)


def _peak_height(window: Any, x: Any, low: Any, high: Any, powers: Any, library: Any) -> Any:
    """The largest |f| near x, between `low` and `high`, on the polynomial through the samples in `window`.

    Places count samples from the window's middle, and `powers` is work space. Numba runs this on numbers and JAX on
    arrays, so it has no branches.
    """
    for j in range(_STENCIL):
        coefficient = 0.0
        for k in range(_STENCIL):
            coefficient += _TO_POWERS[j, k] * window[k]
        powers[j] = coefficient

    # Newton's method for a zero of the slope.
    value = 0.0
    for _ in range(3):
        value = 0.0
        slope = 0.0
        bend = 0.0
        for j in range(_STENCIL - 1, -1, -1):  # Horner's rule, with two derivatives.
            bend = bend * x + 2 * slope
            slope = slope * x + value
            value = value * x + powers[j]
        leads_up = bend * value < 0  # Otherwise the step would lead to a trough of |f|.
        step = leads_up * slope / (bend + (bend == 0))
        x = library.minimum(library.maximum(x - step, low), high)
    return abs(value)


_is_high_peak_in_numba = inner(_is_high_peak)
_peak_height_in_numba = inner(_peak_height, fastmath={"contract"})


@kernel(fastmath={"contract"})
def _suprema_in_numba(samples: Array, centre: Array, amplitude: Array, wave: Array, out: Array) -> None:
    """A CPU looks only beside the high peaks."""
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
            before = max(i - 1, 0)
            after = min(i + 1, count - 1)
            if not _is_high_peak_in_numba(abs(f[i]), abs(f[before]), abs(f[after]), top):
                continue
            middle = min(max(i, _HALF), count - 1 - _HALF)
            window = f[middle - _HALF :]
            peak = _peak_height_in_numba(window, float(i - middle), before - middle, after - middle, powers, np)
            if peak > out[member]:
                out[member] = peak


def _suprema_in_jax(samples: Array, centre: Array, amplitude: Array, library: ModuleType) -> Array:
    """A GPU looks beside every sample, and then drops those that are no high peaks."""
    count = samples.shape[1]
    f = samples - centre[:, None] - amplitude[:, None] * _wave(count)
    heights = abs(f)
    top = heights.max(axis=1)
    i = np.arange(count)
    before = np.maximum(i - 1, 0)
    after = np.minimum(i + 1, count - 1)
    middle = np.clip(i, _HALF, count - 1 - _HALF)
    window = [f[:, middle - _HALF + k] for k in range(_STENCIL)]
    peaks = _peak_height(window, 1.0 * (i - middle), before - middle, after - middle, [None] * _STENCIL, library)
    counts = _is_high_peak(heights, heights[:, before], heights[:, after], top[:, None]) & (peaks > heights)
    return library.where(counts, peaks, heights).max(axis=1) + 0 * f.sum(axis=1)  # type: ignore[no-any-return]


def _wave(samples: int) -> Array:
    """sin φ over one period, with both ends."""
    return np.sin(np.arange(samples) * (2 * np.pi / (samples - 1)))


def supremum(samples: Table, centre: Array, amplitude: Array | float = 0.0) -> Array:
    """sup |f − centre − amplitude·sin φ| over one period of φ, also between the samples.

    `samples` holds f, of shape (members, samples) with both ends of the period.

    Each high peak is found on the polynomial through its nine nearest samples. On a periodic signal that agrees
    with Fourier interpolation, and unlike it, it does not ring on one that still drifts.
    """
    centre, amplitude = (np.full(len(samples), v, float) for v in (centre, amplitude))
    if isinstance(samples, Resident):
        return per_member(_suprema_in_jax, samples, centre, amplitude)
    out = np.empty(len(samples))
    _suprema_in_numba(np.ascontiguousarray(samples, float), centre, amplitude, _wave(samples.shape[1]), out)
    return out


def _period_mean(samples: Array, library: ModuleType) -> Array:
    """By trapezoids."""
    total: Array = samples[:, 1:].sum(axis=1) + (samples[:, 0] - samples[:, -1]) / 2
    return total / (samples.shape[1] - 1)


def figures_of(record: Record, a: Array, optimum: Mapping[str, Array], theta_star: Array) -> dict[str, Array]:
    """The figures of the last period. `theta_star` is the steady input that holds the output at the `optimum`."""
    return {
        "sup_vartheta": supremum(record.Theta, optimum["Theta_star"], a),
        "sup_Theta": supremum(record.Theta, optimum["Theta_star"]),
        "sup_y": supremum(record.y, optimum["y_star"]),
        "sup_theta": supremum(record.theta, theta_star),
        "H_hat": per_member(_period_mean, record.H_hat),
    }

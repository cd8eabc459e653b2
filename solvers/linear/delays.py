"""Delays as weights on past samples of a signal."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from solvers.parameters import Array, Values, chunks, size, take
from solvers.planning.kernels import kernel_rule
from solvers.plant.description import Plant
from solvers.plant.notation import sigma
from solvers.runtime.symbolic import sp
from solvers.system.normal_form import System

if TYPE_CHECKING:
    from jaxtyping import Float


_KERNEL_STENCIL = 6
"""The samples from which a signal is interpolated under a kernel."""


def lagrange(delay: Array, points: int) -> tuple[Array, Array]:
    """Read a signal `delay` samples back: (lag of the newest sample used, weights along a new first axis).

    The stencil is centred, or as nearly so as it can be without samples from the future.
    """
    newest = np.maximum(np.floor(delay) - (points // 2 - 1), 0)
    gaps = [delay - newest - k for k in range(points)]
    weights = np.ones((points, *delay.shape))
    for i in range(points):
        for k in range(points):
            if k != i:
                weights[i] *= gaps[k] / (i - k)
    return newest.astype(np.int64), weights


def whole_lags(delays: Array, masses: Array, points: int, length: int) -> Array:
    """The weights on `length` whole lags that give the sum of `masses` times a signal at fractional `delays`."""
    newest, weights = lagrange(delays, points)
    lags = newest + np.arange(points)[:, None]
    return np.bincount(lags.ravel(), weights=(weights * masses).ravel(), minlength=length)


def kernel_weights(plant: Plant, values: Values, step: Float[Array, "#members"]) -> Float[Array, "lags members"]:
    """The kernel's mean of a smooth signal, as weights on samples `step` apart."""
    spans = plant.system.evaluate(plant.system.length, values) / step
    weights = np.zeros((int(spans.max()) + _KERNEL_STENCIL + 1, size(values)))
    for member, span in enumerate(spans):
        # Sixteen points to every four steps integrate the piecewise interpolant far below its own error.
        rule = kernel_rule(plant, {**take(values, [member]), "omega": 1.5 / step[member, None]})
        weights[:, member] = whole_lags(rule.delays * span, rule.weights, _KERNEL_STENCIL, len(weights))
    return weights


def kernel_lag(plant: Plant, values: Values) -> Float[Array, " members"]:
    """The kernel's mean delay."""
    lag = np.empty(size(values))
    for members in chunks(size(values), 1024):
        batch = take(values, members)
        rule = kernel_rule(plant, {**batch, "omega": np.zeros(size(batch))})
        lag[members] = plant.system.evaluate(plant.system.length, batch) * (rule.weights @ rule.delays)
    return lag


def reflection(system: System, values: Values) -> Array:
    """The factor (1 − c₀)/(1 + c₀) by which a round trip multiplies free waves; zero without a damper."""
    if system.damper is None:
        return np.broadcast_to(0.0, size(values))
    damping = system.evaluate(system.damper, values)
    return np.asarray((1 - damping) / (1 + damping))


@cache
def kernel_decay(system: System) -> sp.Expr | None:
    """μ if the plant's kernel is proportional to e^{−μσ}, which one state can carry; else None."""
    density = system.line.density if system.line else None
    if density is None:
        return None
    decay = -density.diff(sigma) / density
    return None if decay.has(sigma) else decay

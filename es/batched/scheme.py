"""The exponential Runge–Kutta method of order 4 of Krogstad (J. Comput. Phys. 203, 2005).

A state obeys x′ = −decay·x + forcing, and a step takes the decay exactly. It is complex for a mode that turns as it
decays. For the plant's states and the law's it is zero, and the method is then the classical one.

The formulas work on lanes, on `functions.Complex` and on arrays.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any, NamedTuple

from es.batched import functions

Number = Any
"""Whatever has the arithmetic of a real or a complex number."""

STAGES = 4

QUADRATURE = (1 / 6, 1 / 3, 1 / 3, 1 / 6)
"""The share of each stage in a mean over the step."""


class Weights(NamedTuple):
    """Of a step, for one state.

    Attributes:
        half, half_euler: of the state and of its first forcing, over half a step; `full` and `euler` over all of it.
        second, third: of the change in the forcing at those stages, in the next.
        middle, last: of that change at the two middle stages and at the last, in the step's result.
    """

    decay: Number
    half: Number
    half_euler: Number
    second: Number
    full: Number
    euler: Number
    third: Number
    middle: Number
    last: Number


class Sums(NamedTuple):
    """What the stages of a step hand on, for one state: its first forcing, and two partial sums of the step."""

    forcing: Number
    euler: Number
    total: Number


def _phi(z: Number, library: ModuleType) -> tuple[Number, ...]:
    """φ₀ = exp z to φ₃, where φₖ₊₁ = (φₖ − 1/k!)/z. Near zero that cancels, and so it is run backwards."""
    series: Number = 1.0
    for k in range(12, 3, -1):
        series = 1.0 + series * z * (1 / k)
    near = [series * (1 / 6)]
    far = [library.exp(z)]
    for going_down, going_up in ((0.5, 1.0), (1.0, 1.0), (1.0, 0.5)):
        near.insert(0, going_down + z * near[0])
        far.append((far[-1] - going_up) / z)
    is_near = abs(z) < 0.25
    return tuple(library.where(is_near, *pair) for pair in zip(near, far, strict=True))


def step_weights(decay: Number, h: Number, library: ModuleType = functions) -> Weights:
    """The weights of a step of length h, on lanes or on the arrays of a `library`."""
    half, half_1, half_2, _ = _phi(decay * h * -0.5, library)
    full, phi_1, phi_2, phi_3 = _phi(decay * h * -1.0, library)
    return Weights(
        decay=decay,
        half=half,
        half_euler=half_1 * h * 0.5,
        second=half_2 * h,
        full=full,
        euler=phi_1 * h,
        third=phi_2 * h * 2.0,
        middle=(phi_2 * 2.0 - phi_3 * 4.0) * h,
        last=(phi_3 * 4.0 - phi_2) * h,
    )


def next_stage(stage: int, weights: Weights, state: Number, forcing: Number, sums: Sums) -> tuple[Number, Sums]:
    """The state at which the next stage is taken, or after the last stage the step's result."""
    if stage == 0:
        euler = weights.full * state + weights.euler * forcing
        return weights.half * state + weights.half_euler * forcing, Sums(forcing, euler, sums.total)
    change = forcing - sums.forcing
    if stage == 1:
        return state + weights.second * change, sums._replace(total=sums.euler + weights.middle * change)
    if stage == 2:
        return sums.euler + weights.third * change, sums._replace(total=sums.total + weights.middle * change)
    return sums.total + weights.last * change, sums

"""Quadrature over the kernel of a distributed delay."""

from __future__ import annotations

import numpy as np

from solvers import collocation
from solvers.parameters import Array, Values
from solvers.plant.description import Plant
from solvers.plant.parts import DelayLine

_POINTS = 16
_MOST_PANELS = 1024


def kernel_rule(plant: Plant, values: Values) -> tuple[Array, Array, Array]:
    """A rule for the kernel's mean of a signal of frequency ω: (σ/D, weights, relative error of each member).

    The weights, of shape (members, points), sum to 1. The rule is refined until it settles; a kernel with a
    kink may not, which shows in the error.
    """
    assert isinstance(plant.part, DelayLine)
    length, phase = values["plant.D"][:, None], (values["omega"] * values["plant.D"])[:, None]

    def rule(panels: int) -> tuple[Array, Array, Array]:
        points, weights = collocation.gauss(_POINTS, panels)
        weights = weights * plant.evaluate(plant.system.line.density, values, sigma=length * points)  # type: ignore[union-attr]
        weights = weights / weights.sum(axis=1, keepdims=True)
        return points, weights, (weights * np.exp(-1j * phase * points)).sum(axis=1)

    panels = int(min(2 ** np.ceil(np.log2(max(phase.max() / 12, 1))), _MOST_PANELS // 2))
    with np.errstate(all="ignore"):
        *_, coarse = rule(panels)
        while True:
            panels *= 2
            points, weights, gain = rule(panels)
            change = np.abs(gain - coarse)
            if panels >= _MOST_PANELS or (change < 1e-14).all():
                return points, weights, np.where(change < 1e-14, 0.0, change / np.abs(gain))
            coarse = gain

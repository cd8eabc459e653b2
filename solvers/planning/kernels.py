"""Quadrature over the kernel of a distributed delay."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solvers import collocation
from solvers.parameters import Array, Values, size
from solvers.plant.description import Plant
from solvers.refinement import refine_one

if TYPE_CHECKING:
    from jaxtyping import Float

_POINTS = 16
_PANELS = 2 ** np.arange(11)
_RADIANS_PER_PANEL = 12
_SETTLED = 1e-14


class KernelRule(NamedTuple):
    """A rule for the kernel's mean of a signal of frequency ω.

    Attributes:
        delays: σ/D.
        weights: they sum to 1.
        error: the relative error in each member's `gain`, which a kernel with a kink leaves above zero.
    """

    delays: Float[Array, " points"]
    weights: Float[Array, "members points"]
    error: Float[Array, " members"]

    def gain(self, phase: Array) -> Array:
        """The mean of e^{−iωσ}, for each member's ωD."""
        return (self.weights * np.exp(-1j * np.outer(phase, self.delays))).sum(axis=1)


def kernel_rule(plant: Plant, values: Values) -> KernelRule:
    """Gauss panels, doubled until the gain at ω settles."""
    system = plant.system
    assert system.line is not None and system.line.density is not None
    density = system.line.density
    length = system.evaluate(system.length, values)
    phase = values["omega"] * length
    gains: list[Array] = []

    def on_panels(panels: int) -> KernelRule:
        delays, weights = collocation.gauss(_POINTS, panels)
        weights = weights * system.evaluate(density, values, sigma=np.outer(length, delays))
        rule = KernelRule(delays, weights / weights.sum(axis=1, keepdims=True), np.zeros(size(values)))
        gains.append(rule.gain(phase))
        if len(gains) > 1:
            change = np.abs(gains[-1] - gains[-2])
            rule.error[:] = np.where(change < _SETTLED, 0.0, change / np.abs(gains[-1]))
        return rule

    fewest = min(phase.max() / _RADIANS_PER_PANEL, _PANELS[-2])
    with np.errstate(all="ignore"):
        rule = refine_one(_PANELS[fewest <= _PANELS].tolist(), on_panels, lambda _, finer: not finer.error.any())
    assert rule is not None
    return rule

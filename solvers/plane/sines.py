"""A linear plant answers sines with sines: its periodic motion under given inputs, from its Jacobian alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from solvers.forward.curve import Curve
from solvers.parameters import Array
from solvers.plane.arrays import combined, norm
from solvers.plane.grid import Galerkin
from solvers.plane.inverse import solved
from solvers.plane.periodic import Motion, constant_jacobian

_ROUND_OFF = 1e-14


class Sines(NamedTuple):
    """The field Re Σ `fields`ₖ e^{sₖt}, where sₖ are the `rates`, and likewise its outputs.

    Attributes:
        fields, outputs: of shape (rates, *grid.shape) and (rates, outputs).
    """

    grid: Galerkin
    rates: Array
    fields: Array
    outputs: Array

    def superposed(self, amplitudes: Array, times: Array) -> Array:
        """Re Σ `amplitudes`ₖ e^{sₖt}, along a first axis of times."""
        return combined(np.exp(np.outer(times, self.rates)), amplitudes).real


def oscillation(
    grid: Galerkin, inputs: Sequence[Curve], tolerance: float = _ROUND_OFF, guess: Array | None = None
) -> Sines:
    """The answer to the sines in the `inputs`, without their means. The `tolerance` is relative to the field."""
    jacobian = constant_jacobian(grid)
    harmonics = np.stack([curve.table[0, :, 0] for curve in inputs], axis=1)  # (harmonics, inputs)
    orders = np.array([k for k, amplitudes in enumerate(harmonics) if k == 1 or (k > 1 and amplitudes.any())])
    rates = 1j * inputs[0].omega * orders
    sines = harmonics[orders]
    rows = combined(-sines, jacobian.drive)
    fields = solved(jacobian, rates, rows, tolerance, guess=guess)
    return Sines(grid, rates, fields, jacobian.sensed(fields) + sines @ jacobian.direct.T)


def periodic_answer(
    grid: Galerkin, inputs: Sequence[Curve], true: Motion, allowed: Array, coarser: Sines | None
) -> Sines:
    """The whole answer to the `inputs` of the `true` motion, from a start on it. It has no transient.

    The iterations leave no more than the errors `allowed` in the outputs. They start from the answer on a `coarser`
    grid, and never from the true motion, which they are to check.
    """
    jacobian = constant_jacobian(grid)
    # No field of this size moves an output by more than its `reach`.
    size = norm(true.field)
    reach = np.linalg.norm(jacobian.sensor, axis=(1, 2)) * size
    tolerance = float(np.clip((allowed / reach).min(), _ROUND_OFF, 1e-5))
    guess = grid.taken_from(coarser.grid, coarser.fields[coarser.rates != 0]) if coarser else None
    sines = oscillation(grid, inputs, tolerance, guess)
    means = np.array([[curve.table[0, 0, 0].real for curve in inputs]])
    field = true.field[0].real
    if grid.plant.homogeneous and not (means.any() or field.any()):
        return sines

    # The mean of a plant that integrates depends on its start. So it is not solved for, but goes from the true
    # one through a single implicit Euler step over the horizon.
    field = grid.taken_from(true.grid, field)
    rows, outputs = grid.residual(grid.at_rest(field), means)
    horizon = inputs[0].breaks[-1]
    drift = solved(jacobian, np.array([1 / horizon]), -rows, tolerance, size).real
    return Sines(
        grid=grid,
        rates=np.append(0.0, sines.rates),
        fields=np.concatenate([field + drift, sines.fields]),
        outputs=np.concatenate([outputs + jacobian.sensed(drift), sines.outputs]),
    )

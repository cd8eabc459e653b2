"""States of rest and periodic motions whose outputs are given. The inputs are unknowns, which those outputs fix.

A periodic motion is found by harmonic balance: the residual is taken at equal steps of the phase, and each harmonic
of it is corrected with the Jacobian of the mean state (the alternating frequency–time method of Cameron and Griffin,
J. Appl. Mech. 56, 1989).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from solvers.algebra import invert_each
from solvers.parameters import Array
from solvers.plane.anderson import anderson
from solvers.plane.arrays import combined
from solvers.plane.grid import Galerkin
from solvers.plane.inverse import Preconditioner
from solvers.plane.linearisation import Linearisation

CONVERGED = 1e-6
"""An iteration whose last correction is relatively larger has failed."""

_NEARLY_ZERO = 1e-3
"""In natural rates, the shift at which the mean is corrected. At 0, the Jacobian of an insulated plate is singular."""

_SHORTEST_STRIDE = 1 / 30
"""Of the homotopy that finds a state of rest, as a share of the whole way."""


class Motion(NamedTuple):
    """u = Re Σ `field`ₖ e^{ikωt} under θ = Re Σ `inputs`ₖ e^{ikωt}, where k runs through `orders`, from 0.

    Attributes:
        field, inputs: of shape (orders, *grid.shape) and (orders, inputs).
        error: the relative size of the last correction.
        thorough: whether it needed that kind of `Preconditioner`.
        responses: its `Preconditioner.responses`, roughly, if known. The search for a motion near it starts from them.
    """

    grid: Galerkin
    orders: Array
    field: Array
    inputs: Array
    error: float = np.inf
    thorough: bool = False
    responses: Array | None = None

    @classmethod
    def uniform(cls, grid: Galerkin, field: float = 0.0, signal: float = 0.0) -> Motion:
        """The same value everywhere, at rest under constant inputs."""
        inputs = np.full((1, len(grid.plant.inputs)), signal, complex)
        return cls(grid, np.zeros(1, int), grid.fitted([[[field]]]) + 0j, inputs)

    def on(self, grid: Galerkin, orders: Array | None = None) -> Motion:
        """The same motion on another grid. Other `orders` must begin as its own do."""
        orders = self.orders if orders is None else orders
        field = self.field if grid is self.grid else grid.taken_from(self.grid, self.field)
        missing = max(len(orders) - len(self.orders), 0)
        field = np.concatenate([field, np.zeros((missing, *grid.shape))])
        inputs = np.concatenate([self.inputs, np.zeros((missing, self.inputs.shape[1]))])
        responses = None
        if self.responses is not None and len(orders) == len(self.orders) and not grid.plant.linear:
            responses = grid.taken_from(self.grid, self.responses)
        return Motion(grid, orders, field[: len(orders)], inputs[: len(orders)], np.inf, self.thorough, responses)

    def state(self, omega: float, phases: Array) -> tuple[list[Array], Array]:
        """The `State` and the inputs at these values of ωt."""
        waves = np.exp(1j * np.outer(phases, self.orders))
        # Real arithmetic gives the real part for half the work.
        parts = np.concatenate([self.field.real, self.field.imag])
        rates = (waves * (1j * omega * self.orders) ** power for power in range(self.grid.plant.time_order + 1))
        state = [combined(np.hstack([rate.real, -rate.imag]), parts) for rate in rates]
        return state, (waves @ self.inputs).real

    def linearised(self) -> Linearisation:
        """The Jacobian at the mean."""
        return Linearisation(self.grid, self.grid.at_rest(self.field[0].real), self.inputs[:1].real)


@lru_cache(maxsize=8)
def constant_jacobian(grid: Galerkin) -> Linearisation:
    """The Jacobian of a linear plant. Members that differ only in their inputs share it, as they do the grid."""
    return Motion.uniform(grid).linearised()


Misfit = Callable[[Motion], tuple[Array, Array]]
"""The harmonics of F, and those of Θ less its target."""


def _balanced(start: Motion, jacobian: Linearisation, omega: float, misfit: Misfit, tolerance: float) -> Motion:
    """The motion near `start` at which the misfit vanishes."""
    grid = start.grid
    orders = start.orders
    shifts = np.where(orders > 0, 1j * omega * orders, _NEARLY_ZERO * jacobian.natural_rate)
    inverse = Preconditioner(jacobian, shifts, start.thorough)
    # An output may be a faint trace of the field, so the responses to θ are solved for, and not merely estimated.
    responses, gains = inverse.responses(tolerance if grid.plant.linear else 1e-2, start.responses)
    per_output = invert_each(gains)
    units = np.linalg.norm(responses[min(1, len(orders) - 1)], axis=(1, 2))  # θ counts as the field that it makes.

    def packed(field: Array, inputs: Array) -> Array:
        unknowns = np.hstack([field.reshape(len(orders), -1), units * inputs])
        unknowns[0] = unknowns[0].real
        return unknowns

    def unpacked(unknowns: Array, error: float = np.inf) -> Motion:
        field = unknowns[:, : -len(units)].reshape(-1, *grid.shape)
        inputs = unknowns[:, -len(units) :] / units
        return Motion(grid, orders, field, inputs, error, inverse.thorough, responses)

    def correction(unknowns: Array) -> Array:
        """Newton's, by block elimination: the field first, then the inputs that put the outputs right."""
        rows, misses = misfit(unpacked(unknowns))
        field = inverse(rows)
        inputs = np.einsum("kio,ko->ki", per_output, misses - jacobian.sensed(field))
        return packed(field + np.einsum("ki,kixy->kxy", inputs, responses), inputs)

    root = anderson(correction, packed(start.field, start.inputs), tolerance)
    return unpacked(root.value, root.error)


@np.errstate(all="ignore")
def linear_motion(grid: Galerkin, omega: float, wanted: Array, tolerance: float) -> Motion:
    """The motion of a linear plant whose outputs have the harmonics `wanted`, of shape (outputs, harmonics)."""
    orders = np.union1d(0, np.flatnonzero(wanted.any(axis=0)))
    zero = Motion.uniform(grid)
    jacobian = constant_jacobian(grid)
    sources, offsets = grid.residual(*zero.state(0.0, np.zeros(1)))

    def misfit(motion: Motion) -> tuple[Array, Array]:
        rows = jacobian.apply(motion.field, 1j * omega * orders) + combined(motion.inputs, jacobian.drive)
        misses = jacobian.sensed(motion.field) + motion.inputs @ jacobian.direct.T - wanted.T[orders]
        rows[0] += sources[0]
        misses[0] += offsets[0]
        return rows, misses

    return _balanced(zero.on(grid, orders), jacobian, omega, misfit, tolerance)


def _harmonic_misfit(omega: float, a: float, r: float, motion: Motion) -> tuple[Array, Array]:
    """The `Misfit` against the output r + a sin ωt."""
    # So many phases keep the product of two harmonics from being taken for a third (Orszag's 3/2 rule).
    phases = np.linspace(0, 2 * np.pi, 3 * motion.orders[-1] + 1, endpoint=False)
    analysis = np.exp(-1j * np.outer(motion.orders, phases)) * (2 / len(phases))
    analysis[0] /= 2
    rows, outputs = motion.grid.residual(*motion.state(omega, phases))
    harmonics = combined(analysis.real, rows) + 1j * combined(analysis.imag, rows)
    return harmonics, analysis @ (outputs - r - a * np.sin(phases)[:, None])


@np.errstate(all="ignore")
def nonlinear_motion(start: Motion, omega: float, a: float, r: float, tolerance: float) -> Motion:
    """The motion whose output is r + a sin ωt, on the grid and the orders of `start`. Its error shows a failure."""
    return _continued(start, omega, partial(_harmonic_misfit, omega, a, r), tolerance, shortest=1 / 4)


@np.errstate(all="ignore")
def rest(grid: Galerkin, r: float, tolerance: float, near: Motion | None = None) -> Motion | None:
    """The state of rest whose output is r, if one is found: from a state `near` it, or else from a uniform one."""
    if near is not None:
        starts = [near.on(grid, np.zeros(1, int))]
    else:
        output = grid.residual(*Motion.uniform(grid, r, r).state(0.0, np.zeros(1))).outputs.item()
        level = r if np.isclose(output, r, rtol=0.5, atol=0) else 0.0
        # At zero a plant may be singular, as under 1/u, or deaf to its input, as under θ².
        guesses = dict.fromkeys([(level, level), (level, 1.0), (1.0, 1.0)])
        starts = [Motion.uniform(grid, *guess) for guess in guesses]
    for start in starts:
        found = _continued(start, 0.0, partial(_harmonic_misfit, 0.0, 0.0, r), tolerance, _SHORTEST_STRIDE)
        if found.error < CONVERGED:
            return found
    return None


def _continued(start: Motion, omega: float, misfit: Misfit, tolerance: float, shortest: float) -> Motion:
    """Follow the motions at which a falling share of the misfit of `start` is left (Newton's homotopy).

    It goes the whole way at once if it can, and gives up when it would need strides below the `shortest`.
    """
    first_rows, first_misses = misfit(start)
    reached = start
    left = 1.0
    stride = 1.0
    while left > 0:
        share = max(left - stride, 0.0)

        def remaining(motion: Motion, share: float = share) -> tuple[Array, Array]:
            rows, misses = misfit(motion)
            return rows - share * first_rows, misses - share * first_misses

        found = _balanced(reached, reached.linearised(), omega, remaining, CONVERGED / 2 if share else tolerance)
        if found.error < CONVERGED:
            reached = found
            left = share
            stride = 2 * stride
        elif not found.thorough and (left < 1 or omega):
            reached = reached._replace(thorough=True)
        else:
            stride = min(stride, left) / 3
            if stride < shortest:
                return reached._replace(error=np.inf)
    return reached

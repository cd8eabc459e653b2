"""A plant on a rectangle for SciPy's `odeint`: a spectral Galerkin model whose wall values are eliminated.

The rate of its free coefficients z is −M⁻¹F(z, θ, θ′). M must be constant, and the walls' values linear in θ.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.integrate import odeint
from scipy.linalg import cdf2rdf

from bench.peers.tuning import Run
from solvers import Array
from solvers.plane.levels import Level, grid_at
from solvers.plane.periodic import Motion


def galerkin_odeint(true: Motion, omega: float, times: Array, degree: int) -> Run:
    """LSODA on so many functions of each coordinate, from the `true` motion and under its input."""
    grid = grid_at(true.grid.plant, true.grid.numbers, Level(degree))
    motion = true.on(grid)
    jacobian = motion.linearised()
    stiffness, mass = jacobian.block(degree).matrices
    free = np.outer(*(np.arange(axis.size) < axis.free for axis in grid.axes)).ravel()
    lift = np.zeros(len(free))
    lift[~free] = -np.linalg.solve(stiffness[~free][:, ~free], jacobian.drive.ravel()[~free])
    per_mass = -np.linalg.inv(mass[free][:, free])
    matrix = per_mass @ stiffness[free][:, free]
    sensor = jacobian.sensor.ravel()
    rates = 1j * omega * motion.orders
    harmonics = motion.inputs[:, 0]
    direct = sensor @ lift * (np.exp(np.outer(times, rates)) @ harmonics).real

    if grid.plant.linear:
        drive = stiffness @ lift + jacobian.drive.ravel() + rates[:, None] * (mass @ lift)
        forcing = harmonics[:, None] * drive[:, free] @ per_mass.T
        integrate = _in_modes(matrix, forcing, sensor[free], omega, times)
        return lambda tolerance: integrate(tolerance) + direct

    def rate(t: float, z: Array) -> Array:
        waves = harmonics * np.exp(rates * t)
        theta = waves.sum().real
        field = lift * theta
        field[free] = z
        state = [field.reshape(1, *grid.shape), (lift * (rates @ waves).real).reshape(1, *grid.shape)]
        return np.asarray(per_mass @ grid.residual(state, np.array([[theta]])).rows.ravel()[free])

    start = motion.field.sum(axis=0).real.ravel()[free]

    def run(tolerance: float) -> Array:
        options = {"rtol": tolerance, "atol": tolerance / 100, "tfirst": True, "mxstep": 5000}
        return np.asarray(odeint(rate, start, times, Dfun=lambda t, z: matrix, **options) @ sensor[free] + direct)

    return run


def _in_modes(matrix: Array, forcing: Array, sensor: Array, omega: float, times: Array) -> Callable[[float], Array]:
    """z′ = matrix·z + Re(forcing₀ + forcing₁ e^{iωt}) from its periodic solution. In modes, its Jacobian is banded."""
    modal, basis = cdf2rdf(*np.linalg.eig(matrix))
    mean = -sensor @ np.linalg.solve(matrix, forcing[0].real)
    tone = np.linalg.solve(basis, forcing[1])
    start = np.linalg.solve(1j * omega * np.eye(len(modal)) - modal, tone).real
    bands = np.stack([np.append(0, modal.diagonal(1)), modal.diagonal(), np.append(modal.diagonal(-1), 0)])
    whole = np.column_stack([modal, tone.real, -tone.imag])
    readout = sensor @ basis

    def rate(t: float, z: Array) -> Array:
        return np.asarray(whole @ np.append(z, (np.cos(omega * t), np.sin(omega * t))))

    def run(tolerance: float) -> Array:
        options = {"rtol": tolerance, "atol": tolerance, "tfirst": True, "mxstep": 5000, "ml": 1, "mu": 1}
        return np.asarray(odeint(rate, start, times, Dfun=lambda t, z: bands, **options) @ readout + mean)

    return run

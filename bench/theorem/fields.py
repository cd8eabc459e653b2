"""The norms of the error field u in (4.1): the plant's response to the command U along the orbit."""

from __future__ import annotations

import numpy as np

from solvers import Array, Plant, Values, collocation
from solvers.linear.statespace import state_space
from solvers.planning.dither import synthesise

NORMS = ("norm_u", "norm_u_x")
_DEGREE = 80


def field_norms(plant: Plant, values: Values, command: Array) -> dict[str, Array]:
    """The largest L² norms of u and u_x over a period, from the Fourier coefficients of U."""
    system, length = state_space(plant, values, _DEGREE), values["plant.D"][:, None, None]
    command = np.nan_to_num(command)
    field = np.zeros((len(command), _DEGREE + 1, command.shape[1]), complex)
    size = np.abs(command) / np.maximum(np.abs(command).max(axis=1, keepdims=True), 1e-300)
    for k in np.flatnonzero(size[:, 1:].max(axis=0) > 1e-9) + 1:
        shifted = 1j * k * values["omega"][:, None, None] * np.eye(system.A.shape[1]) - system.A
        state = np.linalg.solve(shifted, system.B[..., None])
        field[..., k] = ((system.lift[..., :-1] @ state)[..., 0] + system.lift[..., -1]) * command[:, k, None]
    points, weights = collocation.gauss(_DEGREE + 1)
    shapes = (field, collocation.differentiation(collocation.chebyshev_points(_DEGREE + 1)) @ field / length)
    samples = (synthesise(collocation.chebyshev_interpolation(points, _DEGREE + 1) @ shape, 1024) for shape in shapes)
    return {
        name: np.sqrt(values["plant.D"] * (weights @ f**2).max(axis=1)) for name, f in zip(NORMS, samples, strict=True)
    }

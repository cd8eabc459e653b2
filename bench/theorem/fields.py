"""The norms of the error field u in (4.1): the plant's response to the command U along the orbit."""

from __future__ import annotations

import numpy as np

from solvers import Array, Plant, Values, collocation
from solvers.linear.pencil import linearised
from solvers.planning.dither import synthesise
from solvers.system.discretisation import discretise

NORMS = ("norm_u", "norm_u_x")
_POINTS = 80


def field_norms(plant: Plant, values: Values, command: Array) -> dict[str, Array]:
    """The largest L² norms of u and u_x over a period, from the Fourier coefficients of U."""
    system = plant.system
    grid, pencil = discretise(system, _POINTS), linearised(system, values, _POINTS)
    command = np.nan_to_num(command)
    share = np.abs(command) / np.maximum(np.abs(command).max(axis=1, keepdims=True), 1e-300)
    harmonics = np.zeros((len(command), grid.size, command.shape[1]), complex)
    for k in np.flatnonzero(share[:, 1:].max(axis=0) > 1e-9) + 1:
        harmonics[..., k] = pencil.states(1j * k * values["omega"])[..., 0] * pencil.units * command[:, k, None]

    points, weights = collocation.gauss(_POINTS + 2)
    squares = np.zeros((len(NORMS), len(command), 1024))
    for number, field in enumerate(system.fields):
        width = system.evaluate(system.layers[field.layer].width, values)[:, None]
        for in_x in range(len(NORMS) if field.name else 0):
            samples = synthesise(grid.basis(number, points, in_x) @ harmonics[:, grid.blocks[number]], squares.shape[2])
            squares[in_x] += width ** (1 - 2 * in_x) * (weights @ samples**2)
    return dict(zip(NORMS, np.sqrt(squares.max(axis=2)), strict=True))

"""The norms of the error field u in (4.1): the plant's response to the command U along the orbit."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from solvers import Array, Plant, Values, collocation
from solvers.linear.pencil import linearised
from solvers.planning.dither import synthesise
from solvers.system.discretisation import discretise

if TYPE_CHECKING:
    from jaxtyping import Inexact

NORMS = ("norm_u", "norm_u_x")
_POINTS = 80
_PHASES = 1024
_NEGLIGIBLE = 1e-9
"""A harmonic of U below this share of the largest is not solved for."""


def field_norms(plant: Plant, values: Values, command: Inexact[Array, "members harmonics"]) -> dict[str, Array]:
    """The largest L² norms of u and u_x over a period, from the Fourier coefficients of U."""
    system = plant.system
    grid = discretise(system, _POINTS)
    pencil = linearised(system, values, _POINTS)
    command = np.nan_to_num(command)
    largest = np.maximum(np.abs(command).max(axis=1, keepdims=True), 1e-300)
    share = np.abs(command) / largest
    harmonics = np.zeros((len(command), grid.size, command.shape[1]), complex)
    for k in np.flatnonzero(share[:, 1:].max(axis=0) > _NEGLIGIBLE) + 1:
        response = pencil.states(1j * k * values["omega"])[..., 0] * pencil.units
        harmonics[..., k] = response * command[:, k, None]

    points, weights = collocation.gauss(_POINTS + 2)
    squares = np.zeros((len(NORMS), len(command), _PHASES))
    for number, field in enumerate(system.fields):
        if not field.name:  # It stands for an integral, and is no part of u.
            continue
        width = system.evaluate(system.layers[field.layer].width, values)[:, None]
        for in_x in range(len(NORMS)):
            at_points = grid.basis(number, points, in_x) @ harmonics[:, grid.blocks[number]]
            samples = synthesise(at_points, _PHASES)
            # The grid is in ξ = x/width, so dx gives a factor of the width, and each derivative divides by it.
            squares[in_x] += width ** (1 - 2 * in_x) * (weights @ samples**2)
    return dict(zip(NORMS, np.sqrt(squares.max(axis=2)), strict=True))

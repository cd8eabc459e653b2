"""Newton's method on the periodic problem.

Averaged over time, the Jacobian acts on each harmonic alone, and `Condensed` inverts it. On a linear plant that is
all. On a nonlinear one it preconditions GMRES, which then meets only the Jacobian's variation over a period.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from solvers.parameters import Array
from solvers.planning.dither import analyse
from solvers.planning.windows.condensation import Condensed
from solvers.planning.windows.grid import Grid, Remainders
from solvers.several.settings import per_input

if TYPE_CHECKING:
    from jaxtyping import Bool, Complex, Float

MOST_STEPS = 30
_MOST_HALVINGS = 8
_FAR = 1e-2
"""After a relative step above this, the Jacobian is factored again."""
_NEAR = 1e-6
"""After one below this, only round-off can slow the iteration."""
_CONVERGED = 1e-11
"""One below this is the last. It leaves an error of its own size times the tolerance of GMRES."""
_KRYLOV_TOLERANCE = 1e-4
_KRYLOV_STEPS = 40
_ROUND_OFF = 8 * np.finfo(float).eps
_SINGULAR = 1e-4
"""A response that round-off changes by this share is the grid's own error, blown up."""


@dataclass(frozen=True)
class Root:
    """Where the iteration ended.

    Attributes:
        converged: for each member, whether it came down to round-off.
        noise: how far round-off may have moved each lumped harmonic, in the user's units.
    """

    unknowns: Complex[Array, "members entries harmonics"]
    converged: Bool[Array, " members"]
    noise: Float[Array, "members lumped harmonics"]


def newton(grid: Grid, start: Array, gate: float, most_steps: int = MOST_STEPS) -> Root:
    """Iterate from `start`. Each member goes its own way, so it gets the same result in any batch.

    Round-off in harmonic k would grow along x like exp(x√(kω/2)). So in each window a harmonic of the nonlinear
    terms is left out while it is below `gate` times their size.
    """
    unknowns = start.copy()
    going = np.ones(grid.count, bool)
    halvings = np.zeros(grid.count, int)
    last_size = np.full(grid.count, np.inf)
    last_step = np.zeros_like(start)
    last_scale = np.ones((grid.count, 1, 1))
    means: dict[int, Array] = {}
    gates: dict[int, Array] = {}
    for number in range(most_steps):
        remainders = grid.remainders(unknowns)
        stale = going & (last_size > _FAR)
        if number == 0 or (grid.varying and stale.any()):
            for key, slope in remainders.slopes.items():
                means[key] = _where(stale, slope.mean(axis=3, keepdims=True), means.get(key, 0.0))
            averaged = Condensed(grid, {**grid.fixed, **means})
        is_near = last_size < _NEAR
        rows, gates = _residual(grid, unknowns, remainders, means, gate, gates, is_near)
        step = _where(going, -averaged.solve(rows, grid.gaps(unknowns)), 0.0)
        scale = _local_scale(grid, unknowns if grid.varying else unknowns + step)
        if grid.varying:
            variations = {key: slope - means[key] for key, slope in remainders.slopes.items()}
            jacobian = partial(_preconditioned, averaged, variations, gates, scale)
            step = scale * _gmres(jacobian, step / scale)

        # A step after which the next would be much longer has overshot, and is halved.
        size = _largest(step / scale)
        has_grown = ~(_largest(step / last_scale) < 2 * last_size)
        overshot = going & has_grown & ~is_near & (number > 0)
        stalled = is_near & ~(size < last_size / 2)
        accepted = going & ~overshot
        last_step[overshot] /= 2
        unknowns[overshot] -= last_step[overshot]
        last_step[accepted] = step[accepted]
        unknowns[accepted] += step[accepted]
        last_size = np.where(accepted, size, last_size)
        last_scale = _where(accepted, scale, last_scale)
        halvings += overshot
        is_done = accepted & (stalled | (size < _CONVERGED))
        is_lost = ~np.isfinite(last_size) | (halvings >= _MOST_HALVINGS)
        going &= ~is_done & ~is_lost
        if not going.any():
            break
    unfinished = np.abs(_where(last_size < _CONVERGED, 0.0, last_step))
    noise = grid.lumped(unfinished + _sensitivity(averaged, unknowns))
    return Root(unknowns, last_size < _NEAR, noise)


def _residual(
    grid: Grid,
    unknowns: Array,
    remainders: Remainders,
    means: Mapping[int, Array],
    gate: float,
    earlier_gates: Mapping[int, Array],
    stay_open: Array,
) -> tuple[dict[int, Array], dict[int, Array]]:
    """The rows, and for each nonlinear one the harmonics that pass the gate in each window."""
    linear = grid.apply(grid.fixed, unknowns)
    averaged = grid.apply(means, unknowns)
    rows = {}
    gates = {}
    for row, remainder in enumerate(remainders.harmonics):
        if row in averaged:
            excess = np.abs(remainder - averaged[row]).max(axis=2, keepdims=True)
            gates[row] = ~(excess <= gate * remainders.sizes[row]) | (np.arange(grid.harmonics) == 0)
            # Near the root a gate that shut again could keep the iteration from settling.
            gates[row] |= _where(stay_open, earlier_gates.get(row, False), np.zeros_like(gates[row]))
            remainder = np.where(gates[row], remainder, averaged[row])
        rows[row] = linear.get(row, 0) + remainder
        if row >= grid.first_output:
            rows[row] = rows[row] - grid.drive.targets[:, None, None, row - grid.first_output]
    return rows, gates


def _preconditioned(
    averaged: Condensed, variations: Mapping[int, Array], gates: Mapping[int, Array], scale: Array, direction: Array
) -> Array:
    """The Jacobian and then the inverse of its average, on a direction in units of `scale`."""
    grid = averaged.grid
    unknowns = direction * scale
    sampled: dict[int, Array] = {}
    for number, variation in variations.items():
        row, term, _ = grid.system.partials[number]
        sampled[row] = sampled.get(row, 0) + variation * grid.at_phases(grid.read(unknowns, term))
    rows = {row: gates[row] * analyse(samples, grid.harmonics) for row, samples in sampled.items()}
    return direction + averaged.solve(rows) / scale


def _gmres(operator: Callable[[Array], Array], right: Array) -> Array:
    """Solve `operator(x) = right` for each member, by the simpler GMRES of Walker and Zhou (1994).

    Products in time mix a harmonic with its conjugate, so the operator is linear only over the reals.
    """

    def dot(first: Array, second: Array) -> Array:
        return (first.view(float) * second.view(float)).sum(axis=(1, 2), keepdims=True)

    solution = np.zeros_like(right)
    residual = right.copy()
    goal = _KRYLOV_TOLERANCE**2 * dot(right, right)
    direction = right
    earlier: list[tuple[Array, Array]] = []
    while len(earlier) < _KRYLOV_STEPS and (going := dot(residual, residual) > goal).any():
        image = operator(direction)
        for other_direction, other_image in earlier:
            overlap = dot(image, other_image)
            direction = direction - overlap * other_direction
            image -= overlap * other_image
        length = np.sqrt(dot(image, image))
        direction = np.where(going, direction / length, 0)
        image = np.where(going, image / length, 0)
        earlier.append((direction, image))
        share = dot(residual, image)
        solution += share * direction
        residual -= share * image
        direction = image
    return np.where(np.isfinite(goal), solution, np.nan)


def _local_scale(grid: Grid, unknowns: Array) -> Array:
    """The size of the solution in each unknown's window, and at least that of the outputs asked for."""
    weights, lumped = grid.parts(np.abs(unknowns))
    least = (np.abs(grid.drive.targets) / grid.output_units[..., None]).max(axis=1, keepdims=True)
    by_window = np.maximum(weights.max(axis=2), least)
    overall = np.maximum(by_window.max(axis=1, keepdims=True), lumped)
    scale = np.concatenate([np.repeat(by_window, grid.width, axis=1), overall], axis=1)
    if grid.varying:
        count = grid.system.input_count
        amplitude = (per_input(grid.values, "a", count) / grid.output_units[:, :count]).max(axis=1)
        scale = np.maximum(scale.max(axis=2, keepdims=True), amplitude[:, None, None])
    return np.maximum(scale, np.finfo(float).tiny)


def is_regular(grid: Grid, unknowns: Array) -> Array:
    """Whether the averaged Jacobian there is further from singular than round-off, as seen by a change of Θ."""
    means = {key: slope.mean(axis=3, keepdims=True) for key, slope in grid.remainders(unknowns).slopes.items()}
    averaged = Condensed(grid, {**grid.fixed, **means})
    response = averaged.solve({grid.first_output: np.ones((1, 1, 1, 1))})
    return _largest(_sensitivity(averaged, response)) < _SINGULAR * _largest(response)


def _sensitivity(averaged: Condensed, unknowns: Array) -> Array:
    """How far rounding each coefficient, and the result, moves the unknowns. Every resolution shares that error.

    Each coefficient is turned by an angle of its own, so that their effects do not cancel.
    """
    rounding = {number: np.exp(1j * number**2) * value for number, value in averaged.coefficients.items()}
    moved = averaged.solve(averaged.grid.apply(rounding, unknowns))
    return _ROUND_OFF * (np.abs(moved) + np.abs(unknowns))


def _largest(unknowns: Array) -> Array:
    return np.abs(unknowns).max(axis=(1, 2))


def _where(members: Array, chosen: Array | float, otherwise: Array | float) -> Array:
    """`numpy.where` with a mask over the first axis."""
    axes = max(np.ndim(chosen), np.ndim(otherwise))
    return np.where(members.reshape(-1, *(1,) * (axes - 1)), chosen, otherwise)

"""Time-invariant plants: the `Discretisation` as z′ = Az + Bθ, in exponential steps.

Each input, and each derivative of one that the conditions bring in, drives a run of its own, and the runs add up.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from solvers import collocation
from solvers.forward import curve
from solvers.forward.character import carries_waves, least_points, wavenumber
from solvers.forward.curve import Curve
from solvers.forward.mol import polynomials, propagation
from solvers.forward.mol.elimination import POWERS, eliminate
from solvers.forward.problem import Problem, linear_coefficients
from solvers.forward.scheme import Level, Scheme
from solvers.parameters import Array
from solvers.runtime.clock import compiling
from solvers.runtime.codegen import kernel, specialise
from solvers.system.discretisation import Discretisation, discretise

_HIGHEST = 320
_WAVY = 4.5
"""With more radians of a wave across the domain, the first grids that diffusion would start on are wasted."""
_MOST_WORK = 3e10
"""Multiplications in one level."""

# After the columns of the inputs come those of a constant, and of an impulse that stands for the start.
SOURCES = -2
START = -1


class _Stamps(NamedTuple):
    """The table for `eliminate` is `fixed`, plus `weights` times the linear coefficients at `sources`, at `targets`.

    Attributes:
        owners: the unknown of the system whose unit each entry of y has; −1 for an output.
        is_rate: whether the entry is that unknown's rate.
    """

    fixed: Array
    sources: Array
    weights: Array
    targets: Array
    owners: Array
    is_rate: Array


@lru_cache(maxsize=64)
def _stamps(grid: Discretisation, p: tuple[float, ...]) -> _Stamps:
    """`p` is needed only if a place depends on the parameters."""
    system = grid.system
    count = len(grid.points)
    values = {key: np.array([value]) for key, value in zip(system.keys, p, strict=False)}
    fixed = np.zeros((grid.size, POWERS, grid.size + len(system.inputs) + 2))
    places = np.arange(fixed.size).reshape(fixed.shape)
    stamps = []

    # As in circuit simulation, a stamp lists where one coefficient, at each point, adds to the table.
    def stamp(source: int, row: int, power: int, columns: slice, matrix: Array | float) -> None:
        targets = places[grid.rows[row], power, columns]
        sources = source * count + np.arange(len(targets))[:, None]
        sources, weights, targets = np.broadcast_arrays(sources, matrix, targets)
        stamps.append([part[weights != 0] for part in (sources, weights, targets)])

    for row in range(len(system.rows)):
        stamp(row, row, 0, slice(SOURCES, START), 1.0)
    for source, (row, term, _) in enumerate(system.partials, len(system.rows)):
        if term.unknown >= system.first_input:
            column = grid.size + term.unknown - system.first_input
            stamp(source, row, 0, slice(column, column + 1), 1.0)
        else:
            block, of_rate, matrix = grid.reading(term, values)
            stamp(source, row, int(of_rate), block, matrix.reshape(matrix.shape[-2:]))

    # The rows that no coefficient enters: a rate is s times its unknown, and an output equals its expression.
    owners = np.full(grid.size, -1)
    is_rate = np.zeros(grid.size, bool)
    for unknown, block in (*enumerate(grid.blocks), *grid.rates.items()):
        owners[block] = unknown
    for unknown, block in grid.rates.items():
        is_rate[block] = True
        fixed[block, 1, grid.blocks[unknown]] = np.eye(block.stop - block.start)
    defined = np.flatnonzero(is_rate | (owners < 0))
    fixed[defined, 0, defined] = -1
    sources, weights, targets = map(np.concatenate, zip(*stamps, strict=True))
    return _Stamps(fixed, sources, weights, targets, owners, is_rate)


@kernel
def _tabulate(stamps: _Stamps, coefficients: Array, y: Array, readout: Array, units: Array, time: float) -> Array:
    """The equations and then the readings, with y in its natural units so that pivots can be compared."""
    size = len(y)
    table = np.zeros((size + len(readout), POWERS, stamps.fixed.shape[2]))
    flat = table.reshape(-1)
    for i, entry in enumerate(stamps.fixed.flat):
        flat[i] = entry
    for i, target in enumerate(stamps.targets):
        flat[target] += stamps.weights[i] * coefficients.flat[stamps.sources[i]]
    for j in range(size):
        unit = units[stamps.owners[j]] if stamps.owners[j] >= 0 else 1.0
        if stamps.is_rate[j]:
            unit /= time
        for i in range(size):
            table[i, 0, START] -= table[i, 1, j] * y[j]
            table[i, 0, j] *= unit
            table[i, 1, j] *= unit
        for i in range(len(readout)):
            table[size + i, 0, j] = readout[i, j] * unit
    return table


@cache
def _has_movable_places(grid: Discretisation) -> bool:
    return any(term.place is not None and term.place.free_symbols for term in grid.system.terms.values())


@cache
@compiling()
def _sampling(count: int) -> tuple[Array, Array]:
    """Where a step samples θ, with the weights; and the interpolation from there to the samples of each half step."""
    nodes, weights = collocation.lobatto(count)
    return np.stack([nodes, weights]), collocation.interpolation(nodes, [nodes / 2, (1 + nodes) / 2])


@cache
@compiling()
def _march() -> Callable[..., Array]:
    return specialise(propagation, "", uses=(curve,)).march  # type: ignore[no-any-return]


def longest_step(problem: Problem) -> float:
    """A step that divides the usual time between outputs, and takes at most half a radian of the input."""
    horizon = problem.times.item(-1)
    intervals = len(problem.times) - 1
    return float(horizon / (intervals * max(1.0, np.ceil(2 * problem.pace * horizon / intervals))))


def _levels(problem: Problem) -> Iterator[Level]:
    """Each level has half as many points again, and raises the degree of the input over a step by one or two."""
    system = problem.system
    step = longest_step(problem)
    steps = problem.times.item(-1) / step
    fields = sum(system.time_orders[: len(system.fields)])
    count = min(max(round(problem.digits + 0.3), 5), 13)
    radians = wavenumber(problem, problem.pace)
    is_wavy = problem.start.periodic and carries_waves(system) and radians > _WAVY
    if is_wavy:
        count += 8
    count = max(count, min(least_points(problem), _HIGHEST // 3))
    for number in range(_HIGHEST):
        size = fields * count + 8
        # Each break of the input takes about 20 short steps, and the set-up as long as 10·size steps.
        work = (steps + 20 * len(problem.signal.table) + 10 * size) * size**2
        if count > _HIGHEST or work > _MOST_WORK:
            return
        yield Level(number, count, step)
        # Once a periodic wave is resolved, each further point gains most of a digit.
        count += count // (4 if is_wavy and number < 3 else 2)


def _run(problem: Problem, level: Level) -> Array:
    system = problem.system
    grid = discretise(system, level.resolution)
    table = _tabulate(
        _stamps(grid, tuple(problem.p) if _has_movable_places(grid) else ()),
        linear_coefficients(system, problem.p, grid.points),
        polynomials.start_vector(problem, grid),
        polynomials.readout(problem, grid),
        problem.units.unknowns,
        problem.units.time,
    )
    return integrate(table, grid.size, problem.inputs, problem, level)


def _with_sources(
    A: Array, B: Array, C: Array, direct: Array, start: Array, step: float
) -> tuple[Array, Array, Array, Array]:
    """A, B, C and the start with one more state, which is constant and drives the others as the sources do."""
    size = len(A)
    # This value keeps the unit of the sources out of A, whose size decides the number of squarings.
    constant = np.abs(B[0, SOURCES]).max(initial=0.0) * step or 1.0
    wider = np.zeros((size + 1, size + 1))
    wider[:size, :size] = A
    wider[:size, size] = B[0, SOURCES] / constant
    longer = np.concatenate([B, np.zeros((*B.shape[:2], 1))], axis=2)
    return wider, longer, np.column_stack([C, direct / constant]), np.append(start, constant)


def integrate(table: Array, size: int, inputs: tuple[Curve, ...], problem: Problem, level: Level) -> Array:
    """The readings of a linear system under these inputs. `table` and `size` are as `eliminate` takes them."""
    A, B, C, D = eliminate(table, size)
    rule, halves = _sampling(4 + 3 * level.number // 2)
    has_derivatives = np.count_nonzero(B[1:]) or np.count_nonzero(D[1:])
    start = B[0, START]
    if has_derivatives:
        # With z = z̃ + sB₂w, the second derivative drives z̃ as a first one. An impulse is lowered once more.
        B[1] += B[2] @ A.T
        D[1] += B[2] @ C.T
        start = start + B[1, SOURCES] + A @ B[1, START]

    if B[0, SOURCES].any() or D[0, SOURCES].any():
        A, B, C, start = _with_sources(A, B, C, D[0, SOURCES], start, level.step)
    zero = np.zeros(len(start))

    def response(drive: int, power: int, signal: Curve, start: Array = zero) -> Array:
        """The readings under one `signal`, which is that power of s times a drive."""
        column = B[power, drive] if power < 2 else zero
        # The derivative of a jump is an impulse, which the signal's pieces do not hold.
        kick = B[1, drive] if power == 0 else zero
        plant = (A, column, kick, C, D[power, drive], start)
        return _march()(*plant, level.step, rule, halves, *signal, problem.times, problem.largest)

    out = response(0, 0, inputs[0], start)
    for drive, signal in enumerate(inputs[1:], 1):
        out += response(drive, 0, signal)
    if has_derivatives:
        for drive, signal in enumerate(inputs):
            if B[1, drive].any() or D[1, drive].any():
                out += response(drive, 1, signal.derivative(1))
            if D[2, drive].any():
                out += response(drive, 2, signal.derivative(2))
    return out


EXPONENTIAL_LINES = Scheme("collocation with exponential steps", math.inf, _levels, _run, resolutions=(3, _HIGHEST))

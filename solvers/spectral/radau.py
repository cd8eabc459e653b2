"""Radau IIA collocation with eight stages and adaptive steps, for M y′ = f(t, y) with M diagonal, of 0s and 1s.

It has order 15 at the ends of a step and 9 inside, also in stiff components and at driven boundaries, and it is
L-stable. The stages lie across vector lanes. Newton's equations split into four complex systems, which are
factorised together, without pivoting; their Jacobian comes from differences, eight columns at a time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from solvers import collocation
from solvers.parameters import Array
from solvers.runtime.vectors import WIDTH
from solvers.spectral.grid import differentiation, radau_points
from solvers.spectral.lanes import Lanes, inverse, load, spread, store, times
from solvers.spectral.routines import inner

ORDER = WIDTH + 1
"""Of the solution between the ends of a step, which is what the steps are chosen for."""

REACHED, STOPPED, STALLED = range(3)
"""How `advance` ends: at the end, because `record` said so, or because no step is small enough."""


def _tableau() -> tuple[Array, ...]:
    stages = radau_points(WIDTH)
    points = np.append(0.0, stages)
    slopes = differentiation(points)[1:, 1:]
    poles, modes = np.linalg.eig(slopes)
    upper = poles.imag > 0
    into, back = np.linalg.inv(modes)[upper], 2 * modes[:, upper]
    dense = np.linalg.inv(stages[:, None] * np.vander(2 * stages - 1, increasing=True))
    matrices = (slopes, np.vstack([into.real, into.imag]), np.hstack([back.real, -back.imag]), dense)
    return (
        stages,
        np.append(poles[upper].real, poles[upper].imag),
        np.linalg.inv(collocation.chebyshev_basis(points, WIDTH + 1))[-1, 1:].copy(),
        *(matrix.T.copy() for matrix in matrices),
    )


STAGES, _POLES, _TOP, _SLOPES, _INTO_MODES, _FROM_MODES, _DENSE = _tableau()
_WEIGHTS = np.linalg.inv(_SLOPES)[:, -1].copy()
_REAL = np.repeat([1.0, 0.0], WIDTH // 2)
_MIDDLE = WIDTH // 2
_NEWTON_AIM = 0.15
_MOST_ITERATIONS = 16


class Stepper(NamedTuple):
    """The state of an integration, and its work space.

    Attributes:
        y, mass: the unknowns, and the diagonal of M.
        unit: the size against which the error of each unknown is measured.
        emphasis: how much the error of each inside a step counts, from 0 to 1.
        thorough: whether Newton's method takes one iteration more than the tolerance needs.
        given: what f needs besides y, such as t, one row each, at the stages of the current step.
        change: y at those stages, less y at the start of the step.
    """

    y: Array
    mass: Array
    unit: Array
    emphasis: Array
    thorough: bool
    given: Array
    change: Array
    stages: Array
    rates: Array
    frozen: Array
    scratch: Array
    factors: Array

    @classmethod
    def of(cls, mass: Array, unit: Array, emphasis: Array, given: int, thorough: bool = False) -> Stepper:
        size = len(mass)
        change, stages, rates, scratch = np.zeros((4, size, WIDTH))
        known, frozen = np.zeros((2, given, WIDTH))
        factors = np.zeros((size * size, WIDTH))
        return cls(
            np.zeros(size), mass, unit, emphasis, thorough, known, change, stages, rates, frozen, scratch, factors
        )


@inner
def _mix(matrix: Array, array: Array, row: int) -> Lanes:
    """A matrix, stored by columns, times one row of an array."""
    total = array[row, 0] * load(matrix, 0)
    for lane in range(1, WIDTH):
        total += array[row, lane] * load(matrix, lane)
    return total


@inner
def polynomial(change: Array, unknown: int) -> Lanes:
    """The coefficients with which `rise` gives one unknown inside the current step."""
    return _mix(_DENSE, change, unknown)


@inner
def rise(coefficients: Array, row: int, fraction: float) -> float:
    """How much an unknown has grown after a fraction of the step, from its `polynomial` stored in a row."""
    total = 0.0
    for power in range(WIDTH - 1, -1, -1):
        total = total * (2 * fraction - 1) + coefficients[row, power]
    return total * fraction


@inner
def average(s: Stepper, unknown: int) -> float:
    """The mean of one unknown over the current step."""
    total = s.y[unknown]
    for lane in range(WIDTH):
        total += _WEIGHTS[lane] * s.change[unknown, lane]
    return float(total)


@inner
def _factorise(lu: Array, size: int) -> None:
    """LU in place, with the reciprocals of the pivots on the diagonal."""
    for k in range(size):
        pivot = inverse(load(lu, k * size + k))
        store(lu, k * size + k, pivot)
        for i in range(k + 1, size):
            factor = times(load(lu, i * size + k), pivot)
            store(lu, i * size + k, factor)
            if lu[i * size + k, 0] != 0:
                for j in range(k + 1, size):
                    store(lu, i * size + j, load(lu, i * size + j) - times(factor, load(lu, k * size + j)))


@inner
def _correct(s: Stepper, h: float) -> float:
    """One Newton correction of the stages, from their rates. Returns its size in units."""
    size, lu, x = len(s.y), s.factors, s.scratch
    for i in range(size):
        store(x, i, load(s.rates, i) - s.mass[i] / h * _mix(_SLOPES, s.change, i))
    for i in range(size):
        total = _mix(_INTO_MODES, x, i)
        for j in range(i):
            total -= times(load(lu, i * size + j), load(x, j))
        store(x, i, total)
    for i in range(size - 1, -1, -1):
        total = load(x, i)
        for j in range(size - 1, i, -1):
            total -= times(load(lu, i * size + j), load(x, j))
        store(x, i, times(total, load(lu, i * size + i)))
    squares = spread(0.0)
    for i in range(size):
        correction = _mix(_FROM_MODES, x, i)
        store(s.change, i, load(s.change, i) + correction)
        correction *= 1 / _scale(s.unit[i], s.y[i])
        squares += correction * correction
    store(x, 0, squares)
    norm = 0.0
    for lane in range(WIDTH):
        norm += x[0, lane]
    return float(np.sqrt(norm / (WIDTH * size)))


@inner
def _scale(unit: float, value: float) -> float:
    return unit + 0.01 * abs(value)


@inner
def _error(s: Stepper) -> float:
    """The largest last Chebyshev coefficient of the unknowns over the step, in units."""
    worst = 0.0
    for i in range(len(s.y)):
        top = 0.0
        for lane in range(WIDTH):
            top += _TOP[lane] * s.change[i, lane]
        worst = max(worst, abs(top) * s.emphasis[i] / _scale(s.unit[i], s.y[i]))
    return worst


def integrator(
    prepare: Callable[..., None], rates: Callable[..., None], record: Callable[..., bool]
) -> Callable[..., tuple[int, float, float]]:
    """The kernel `advance` for a system that three kernels describe.

    Args:
        prepare: `(system, times, given)` fills `given` for the lanes of `times`.
        rates: `(system, given, y, out)` fills `out` with f, lane by lane.
        record: `(system, stepper, t, h)` sees each accepted step before y moves on; False stops the run.
    """

    @inner
    def linearise(system: Any, s: Stepper, h: float) -> None:
        """Factorise Newton's matrices about the middle stage, whose rates are known."""
        size = len(s.y)
        for row in range(len(s.given)):
            store(s.frozen, row, s.given[row, _MIDDLE])
        for first in range(0, size, WIDTH):
            last = min(first + WIDTH, size)
            for i in range(size):
                store(s.stages, i, s.y[i] + s.change[i, _MIDDLE])
            for j in range(first, last):
                s.stages[j, j - first] += 1e-7 * (s.unit[j] + abs(s.y[j]))
            rates(system, s.frozen, s.stages, s.scratch)
            for j in range(first, last):
                slope = load(_REAL, 0) * (1e7 / (s.unit[j] + abs(s.y[j])))
                for i in range(size):
                    store(s.factors, i * size + j, slope * (s.rates[i, _MIDDLE] - s.scratch[i, j - first]))
        for i in range(size):
            store(s.factors, i * size + i, load(s.factors, i * size + i) + s.mass[i] / h * load(_POLES, 0))
        _factorise(s.factors, size)

    @inner
    def collocate(system: Any, s: Stepper, t: float, h: float, tolerance: float) -> bool:
        """Solve for the stages of one step. False if Newton's method does not converge."""
        prepare(system, t + h * load(STAGES, 0), s.given)
        for i in range(len(s.y)):
            store(s.change, i, 0.0)
        previous, stale, spare = np.inf, True, s.thorough
        for iteration in range(_MOST_ITERATIONS):
            for i in range(len(s.y)):
                store(s.stages, i, s.y[i] + load(s.change, i))
            rates(system, s.given, s.stages, s.rates)
            if stale:
                linearise(system, s, h)
            norm = _correct(s, h) / tolerance
            ratio = norm / previous
            if norm < _NEWTON_AIM or (iteration > 1 and norm * ratio < _NEWTON_AIM * (1 - ratio)):
                if not spare:
                    return True
                spare = False
            elif not norm < np.inf or (iteration > 2 and ratio > 0.8):
                return norm < 1  # Round-off may end the descent a little early.
            previous, stale = norm, iteration == 1 and ratio > 0.05
        return False

    @inner
    def advance(
        system: Any, s: Stepper, t: float, end: float, h: float, tolerance: float, jump: bool
    ) -> tuple[int, float, float]:
        """Take y from t to `end`, trying the step h first. Returns how it ended, when, and the next step.

        After a `jump` in the data, one step of negligible length restores the algebraic equations.
        """
        shortest, forced, growth, before = 1e-13 * (2 * end - t), 0, 4.0, np.inf
        while t < end:
            pieces = np.ceil((end - t) / h - 0.05)
            step = min(shortest, end - t) if jump else (end - t) / max(pieces, 1.0)
            solved = collocate(system, s, t, step, tolerance)
            error = _error(s) / tolerance if solved else np.inf
            forced = forced + 1 if step <= 2 * shortest else 0
            if forced > 20 or (forced > 0 and not solved):
                return STALLED, t, h
            accepted = error <= 1 or forced > 0
            if accepted:
                if not record(system, s, t, step):
                    return STOPPED, t, h
                for i in range(len(s.y)):
                    s.y[i] += s.change[i, WIDTH - 1]
                t = end if step >= end - t else t + step
            if not jump:
                factor = min(max(0.85 * error ** (-1 / WIDTH), 0.1), growth) if solved else 0.4
                # The estimate oscillates with the solution, so one small value alone does not lengthen the step.
                wanted, before = min(step * factor, before), step * factor
                h = max(wanted, h if pieces <= 1 and factor >= growth else shortest)
            jump, growth = False, 4.0 if accepted else 1.0
        return REACHED, t, h

    return advance  # type: ignore[no-any-return]

"""Radau IIA collocation with eight stages and adaptive steps, for F(t, y, y′) = 0.

It has order 15 at the ends of a step and 9 inside, also in stiff components and at driven boundaries, and it is
L-stable. The stages lie across vector lanes. In the modes of the tableau, Newton's equations split into four complex
systems with the matrices ∂F/∂y + (λ/h) ∂F/∂y′, which are factorised together.

Rows may be algebraic. An unknown of index 2 follows from the derivative of such a row, so its round-off grows as
1/h, and its errors are counted times h (Hairer and Wanner, Solving Ordinary Differential Equations II, VII.4).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from solvers.parameters import Array
from solvers.runtime.codegen import inner
from solvers.runtime.vectors import WIDTH, Lanes, read, spread, write, zero_blocks
from solvers.spectral import elimination, tableau
from solvers.spectral.elimination import ONE, Matrix
from solvers.spectral.tableau import FROM_MODES, INTO_MODES, POLES, SLOPES, STAGES, mix

REACHED, STOPPED, STALLED = range(3)
"""How `advance` ends: at the end, because `record` said so, or because no step is small enough."""

MIDDLE = WIDTH // 2
"""The stage about which F is linearised."""

LAST = WIDTH - 1
"""The stage at the end of the step."""

_NEWTON_AIM = 0.15
_MOST_ITERATIONS = 16
_MOST_AFTER_A_JUMP = 100
_ROUND_OFF = 1e-14


class Accuracy(NamedTuple):
    """How the error of each unknown is measured.

    Attributes:
        unit: the size of its motion, to which the tolerance is relative.
        emphasis: how much its error inside a step counts, from 0 to 1.
        indices: 2 if it follows from the derivative of an algebraic row, and 1 otherwise.
        time: the time scale of the motion.
    """

    unit: Array
    emphasis: Array
    indices: Array
    time: float
    tolerance: float


class Stepper(NamedTuple):
    """The state of an integration, and its work space. Arrays of lanes have a row for each unknown or equation.

    Attributes:
        y, origin: the unknowns at the start of the current step, and at the start of the run.
        weight: the reciprocal of the error that the current step allows in each unknown.
        change: y at the stages of that step, less y at its start.
        stages, rates, residual: y, y′ and F there.
        matrix: Newton's.
        thorough: whether Newton's method takes one iteration more than the tolerance needs.
    """

    accuracy: Accuracy
    y: Array
    origin: Array
    weight: Array
    change: Array
    stages: Array
    rates: Array
    residual: Array
    scratch: Array
    matrix: Matrix
    thorough: bool

    @classmethod
    def of(cls, y: Array, accuracy: Accuracy, thorough: bool = False) -> Stepper:
        size = len(y)
        change, stages, rates, residual, scratch, entries = zero_blocks(*5 * [size], size * size)
        matrix = Matrix.of(entries, size)
        return cls(
            accuracy=accuracy,
            y=y.copy(),
            origin=y.copy(),
            weight=np.zeros(size),
            change=change,
            stages=stages,
            rates=rates,
            residual=residual,
            scratch=scratch,
            matrix=matrix,
            thorough=thorough,
        )


@inner
def factor(of_rate: bool, h: float) -> Lanes:
    """What a derivative of F by y, or by y′, is multiplied with in Newton's matrices."""
    return read(POLES, 0) * (1 / h) if of_rate else read(ONE, 0)


@inner
def add(entries: Array, size: int, row: int, column: int, value: Lanes) -> None:
    """Add to one of the `entries` of Newton's matrices."""
    write(entries, row * size + column, read(entries, row * size + column) + value)


@inner
def _weigh(stepper: Stepper, h: float) -> None:
    """An unknown that has moved far beyond its unit is allowed more, and none is asked to beat its round-off."""
    accuracy = stepper.accuracy
    for i in range(len(stepper.y)):
        size = accuracy.unit[i] + 0.01 * abs(stepper.y[i] - stepper.origin[i])
        stepper.weight[i] = 1 / (accuracy.tolerance * size + _ROUND_OFF * abs(stepper.y[i]))
        for _ in range(1, accuracy.indices[i]):
            stepper.weight[i] *= min(h / accuracy.time, 1.0)


@inner
def _correct(stepper: Stepper) -> float:
    """One Newton correction of the stages, from their residual. Returns its size in allowed errors."""
    size = len(stepper.y)
    for i in range(size):
        write(stepper.residual, i, mix(INTO_MODES, stepper.residual, i))
    elimination.solve(stepper.matrix, stepper.residual, stepper.scratch)
    squares = spread(0.0)
    for i in range(size):
        correction = mix(FROM_MODES, stepper.scratch, i)
        write(stepper.change, i, read(stepper.change, i) - correction)
        correction *= stepper.weight[i]
        squares += correction * correction
    write(stepper.scratch, 0, squares)
    total = 0.0
    for lane in range(WIDTH):
        total += stepper.scratch[0, lane]
    return float(np.sqrt(total / (WIDTH * size)))


@inner
def _error(stepper: Stepper) -> float:
    """The largest error of the unknowns inside the step, in allowed errors."""
    worst = 0.0
    for i in range(len(stepper.y)):
        error = abs(tableau.top_coefficient(stepper.change, i))
        worst = max(worst, error * stepper.accuracy.emphasis[i] * stepper.weight[i])
    return worst


def integrator(
    prepare: Callable[..., None],
    evaluate: Callable[..., None],
    linearise: Callable[..., None],
    record: Callable[..., bool],
) -> Callable[..., tuple[int, float, float]]:
    """The kernel `advance` for a problem that four kernels describe.

    Args:
        prepare: `(problem, stepper, t, times)` computes what depends on t alone, for the `times` of the stages of a
            step from t. It may put a guess into `change`, which is zero.
        evaluate: `(problem, stages, rates, residual)` fills the last with F, lane by lane.
        linearise: `(problem, stepper, h)` adds the derivatives of F to Newton's matrices, for the `MIDDLE` stage of
            what was evaluated last.
        record: `(problem, stepper, t, h)` sees each accepted step before y moves on; False stops the run.
    """

    @inner
    def collocate(problem: Any, stepper: Stepper, t: float, h: float, abrupt: bool) -> bool:
        """Solve for the stages of one step. False if Newton's method does not converge.

        The matrices are renewed once if it converges slowly, or in each iteration if the step is `abrupt`.
        """
        size = len(stepper.y)
        _weigh(stepper, h)
        for i in range(size):
            write(stepper.change, i, 0.0)
        prepare(problem, stepper, t, t + h * read(STAGES, 0))
        previous = np.inf
        stale = True
        spare = stepper.thorough
        for iteration in range(_MOST_AFTER_A_JUMP if abrupt else _MOST_ITERATIONS):
            for i in range(size):
                write(stepper.stages, i, stepper.y[i] + read(stepper.change, i))
                write(stepper.rates, i, mix(SLOPES, stepper.change, i) * (1 / h))
            evaluate(problem, stepper.stages, stepper.rates, stepper.residual)
            if stale:
                for entry in range(size * size):
                    write(stepper.matrix.entries, entry, 0.0)
                linearise(problem, stepper, h)
                elimination.factorise(stepper.matrix, stepper.accuracy.unit)
            norm = _correct(stepper)
            # If the corrections go on shrinking by this ratio, those to come add up to norm·ratio/(1 − ratio).
            ratio = norm / previous
            if norm < _NEWTON_AIM or (iteration > 1 and norm * ratio < _NEWTON_AIM * (1 - ratio)):
                if not spare:
                    return True
                spare = False
            elif not norm < np.inf or (iteration > 2 and ratio > 0.8 and not abrupt):
                return bool(norm < 1)  # Round-off may end the descent a little early.
            previous = norm
            stale = abrupt or (iteration == 1 and ratio > 0.05)
        return False

    @inner
    def advance(problem: Any, stepper: Stepper, t: float, end: float, h: float, jump: bool) -> tuple[int, float, float]:
        """Take y from t to `end`, trying the step h first. Returns how it ended, when, and the next step.

        After a `jump` in the data, steps of negligible length restore the algebraic rows: one for each index.
        """
        shortest = 1e-13 * (2 * end - t)
        restoring = 0
        if jump:
            for index in stepper.accuracy.indices:
                restoring = max(restoring, index)
        forced = 0  # Steps in a row that were taken, whatever their error, because none is shorter.
        growth = 4.0
        proposed_before = np.inf
        while t < end:
            # Equal steps to the end leave no sliver there.
            pieces = np.ceil((end - t) / h - 0.05)
            step = min(shortest, end - t) if restoring else (end - t) / max(pieces, 1.0)
            solved = collocate(problem, stepper, t, step, restoring > 0)
            error = _error(stepper) if solved else np.inf
            forced = forced + 1 if step <= 2 * shortest else 0
            if forced > 20 or (forced > 0 and not solved):
                return STALLED, t, h
            accepted = error <= 1 or forced > 0
            if accepted:
                if not record(problem, stepper, t, step):
                    return STOPPED, t, h
                for i in range(len(stepper.y)):
                    stepper.y[i] += stepper.change[i, LAST]
                t = end if step >= end - t else t + step
            if restoring:
                restoring -= 1
                continue
            stretch = min(max(0.85 * error ** (-1 / WIDTH), 0.1), growth) if solved else 0.4
            # The estimate oscillates with the solution, so one small value alone does not lengthen the step.
            wanted = min(step * stretch, proposed_before)
            proposed_before = step * stretch
            cut_short = pieces <= 1 and stretch >= growth
            h = max(wanted, h if cut_short else shortest)
            growth = 4.0 if accepted else 1.0
        return REACHED, t, h

    return advance  # type: ignore[no-any-return]

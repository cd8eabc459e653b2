"""One step of three-stage Runge–Kutta collocation for the differenced system F(y, y′, y″, θ, t) = 0.

The unknowns of a step are the increments Z of y at the stages. With the inverse Butcher matrix D, the stages have
y′ = DZ/h and y″ = D(y′ − y′₀)/h. Along an eigenvector of D with the eigenvalue μh, Newton's matrix is
F_y + μF_y′ + μ²F_y″, so a step needs one real and one complex system (Hairer and Wanner, Solving Ordinary
Differential Equations II, section IV.8).

These kernels have no cache of their own: `stepping`, which calls them, is loaded with this module among its `uses`.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.forward.fd import lu
from solvers.forward.fd.assembly import Tables
from solvers.forward.fd.grid import Sparse
from solvers.forward.fd.tableau import Tableau
from solvers.parameters import Array
from solvers.runtime import codegen
from solvers.runtime.vectors import call

inner = partial(codegen.inner, fastmath={"contract"})
"""Products and sums may fuse in these kernels."""

SOLVED, SLOW, FAILED, NO_ROOM = range(4)
"""How Newton's method ends: in two iterations, in more, not at all, or with factors that outgrow their arrays."""


class Coefficients(NamedTuple):
    """What the steps need of one member.

    Attributes:
        weights: take each entry of y to the unit of Θ.
        preference: for each entry of y as a pivot.
        partials, constant, forcing: the table of the partials. For a `linear` system it is filled in once, and
            F = F_y y + F_y′ y′ + F_y″ y″ + constant + forcing·θ.
        aim, noise: Newton's method ends when its relative error is below `aim`, or has stalled below `noise`.
    """

    p: Array
    weights: Array
    preference: Array
    linear: bool
    second_order: bool
    partials: Array
    constant: Array
    forcing: Array
    aim: float
    noise: float
    largest: float


class Work(NamedTuple):
    """`increments`, `terms` and `rows` have the stages first. `real` and `pair` are Newton's two matrices."""

    increments: Array
    inputs: Array
    terms: Array
    rows: Array
    at_start: Array
    jacobians: Array
    real: Array
    pair: Array
    real_defect: Array
    pair_defect: Array
    real_change: Array
    pair_change: Array

    @classmethod
    def of(cls, tables: Tables) -> Work:
        size = len(tables.starts) - 1
        points = len(tables.points)
        entries = len(tables.columns)
        return cls(
            increments=np.zeros((3, size)),
            inputs=np.zeros((3, len(tables.input_slots))),
            terms=np.zeros((3, tables.term_count * points)),
            rows=np.zeros((3, tables.row_count * points)),
            at_start=np.zeros(len(tables.reading_slots)),
            jacobians=np.zeros(3 * entries),
            real=np.zeros(entries),
            pair=np.zeros(entries, complex),
            real_defect=np.zeros(size),
            pair_defect=np.zeros(size, complex),
            real_change=np.zeros(size),
            pair_change=np.zeros(size, complex),
        )


@inner
def times_row(starts: Array, columns: Array, weights: Array, row: int, y: Array) -> float:
    """One row of a `Sparse` matrix times y."""
    total = 0.0
    for e in range(starts[row], starts[row + 1]):
        total += weights[e] * y[columns[e]]
    return total


@inner
def stages_of_row(matrix: Sparse, row: int, z: Array) -> tuple[float, float, float]:
    """One row of the matrix times each stage of z, which has the shape (3, unknowns)."""
    first = second = third = 0.0
    for e in range(matrix.starts[row], matrix.starts[row + 1]):
        weight = matrix.weights[e]
        column = matrix.columns[e]
        first += weight * z[0, column]
        second += weight * z[1, column]
        third += weight * z[2, column]
    return first, second, third


@inner
def rates(slopes: Array, rate: float, a: float, b: float, c: float) -> tuple[float, float, float]:
    """The derivatives in t at the stages, of what has grown by a, b and c there. `rate` is 1/h."""
    return (
        rate * (slopes[0, 0] * a + slopes[0, 1] * b + slopes[0, 2] * c),
        rate * (slopes[1, 0] * a + slopes[1, 1] * b + slopes[1, 2] * c),
        rate * (slopes[2, 0] * a + slopes[2, 1] * b + slopes[2, 2] * c),
    )


@inner
def cardinals(nodes: Array, at: float) -> tuple[float, float, float]:
    """The weights of the three stage increments in the collocation polynomial, `at` steps after its start."""
    a = nodes[0]
    b = nodes[1]
    c = nodes[2]
    return (
        at * (at - b) * (at - c) / (a * (a - b) * (a - c)),
        at * (at - a) * (at - c) / (b * (b - a) * (b - c)),
        at * (at - a) * (at - b) / (c * (c - a) * (c - b)),
    )


@inner
def stamp(tables: Tables, partials: Array, jacobians: Array) -> None:
    """F_y, F_y′ and F_y″, one after another, from the table of the partials."""
    for e in range(len(jacobians)):
        jacobians[e] = 0.0
    for e in range(len(tables.stamp_slots)):
        jacobians[tables.stamp_targets[e]] += tables.stamp_weights[e] * partials[tables.stamp_slots[e]]


@inner
def factorise(
    tables: Tables, coefficients: Coefficients, method: Tableau, h: float, work: Work, factors: lu.Factors
) -> bool:
    """Newton's two matrices for the step h, and their factors; False if those need more room."""
    count = len(tables.columns)
    real_pole = method.real_pole / h
    pair_pole = method.pair_pole * (1 / h)
    for e in range(count):
        by_value = work.jacobians[e]
        by_rate = work.jacobians[count + e]
        by_acceleration = work.jacobians[2 * count + e]
        work.real[e] = by_value + real_pole * (by_rate + real_pole * by_acceleration)
        work.pair[e] = by_value + pair_pole * (by_rate + pair_pole * by_acceleration)
    return lu.factorise(tables.starts, tables.columns, work.real, work.pair, coefficients.preference, factors)  # type: ignore[no-any-return]


@inner
def linear_defects(
    tables: Tables, coefficients: Coefficients, method: Tableau, h: float, y: Array, rate: Array, work: Work
) -> None:
    """F along the two eigenvectors, for Z = 0. The stages then differ only in the inputs."""
    real_sum = method.to_real[0] + method.to_real[1] + method.to_real[2]
    pair_sum = method.to_pair[0] + method.to_pair[1] + method.to_pair[2]
    for i in range(len(y)):
        value = coefficients.constant[i] + times_row(tables.starts, tables.columns, work.jacobians, i, y)
        work.real_defect[i] = real_sum * value
        work.pair_defect[i] = complex(pair_sum.real * value, pair_sum.imag * value)
    if coefficients.second_order:
        by_acceleration = work.jacobians[2 * len(tables.columns) :]
        real_sum *= method.real_pole / h
        pair_sum *= method.pair_pole * (1 / h)
        for i in range(len(y)):
            momentum = times_row(tables.starts, tables.columns, by_acceleration, i, rate)
            work.real_defect[i] -= real_sum * momentum
            work.pair_defect[i] -= complex(pair_sum.real * momentum, pair_sum.imag * momentum)
    for k in range(len(coefficients.forcing)):
        real = 0.0
        pair = 0j
        for s in range(3):
            real += method.to_real[s] * work.inputs[s, k]
            pair += method.to_pair[s] * work.inputs[s, k]
        for i in range(len(y)):
            work.real_defect[i] += real * coefficients.forcing[k, i]
            work.pair_defect[i] += complex(
                pair.real * coefficients.forcing[k, i], pair.imag * coefficients.forcing[k, i]
            )


@inner
def read_start(tables: Tables, y: Array, rate: Array, work: Work) -> None:
    """What the terms keep during a step: each value, and the rate from which an acceleration is counted."""
    starts, columns, weights = tables.readings
    for i in range(len(tables.reading_slots)):
        if tables.reading_orders[i] == 0:
            work.at_start[i] = times_row(starts, columns, weights, i, y)
        elif tables.reading_orders[i] == 2:
            work.at_start[i] = times_row(starts, columns, weights, i, rate)
    for k, slot in enumerate(tables.input_slots):
        if slot >= 0:
            for s in range(3):
                work.terms[s, slot] = work.inputs[s, k]


@inner
def _defects(
    rows: int, tables: Tables, coefficients: Coefficients, method: Tableau, t: float, h: float, work: Work
) -> None:
    """F at the stages, along the two eigenvectors."""
    rate = 1 / h
    for i in range(len(tables.reading_slots)):
        a, b, c = stages_of_row(tables.readings, i, work.increments)
        start = work.at_start[i]
        if tables.reading_orders[i] == 0:
            a = a + start
            b = b + start
            c = c + start
        else:
            a, b, c = rates(method.slopes, rate, a, b, c)
            if tables.reading_orders[i] == 2:
                a, b, c = rates(method.slopes, rate, a - start, b - start, c - start)
        slot = tables.reading_slots[i]
        work.terms[0, slot] = a
        work.terms[1, slot] = b
        work.terms[2, slot] = c
    for s in range(3):
        now = t + method.nodes[s] * h
        call(
            rows,
            len(tables.points),
            work.terms[s],
            tables.points,
            now,
            coefficients.p,
            work.rows[s],
        )
    to_real = method.to_real
    to_pair = method.to_pair
    for i, slot in enumerate(tables.row_slots):
        a = work.rows[0, slot]
        b = work.rows[1, slot]
        c = work.rows[2, slot]
        work.real_defect[i] = to_real[0] * a + to_real[1] * b + to_real[2] * c
        work.pair_defect[i] = complex(
            to_pair[0].real * a + to_pair[1].real * b + to_pair[2].real * c,
            to_pair[0].imag * a + to_pair[1].imag * b + to_pair[2].imag * c,
        )


@inner(fastmath={"contract", "reassoc"})
def correct(
    coefficients: Coefficients, method: Tableau, factors: lu.Factors, y: Array, work: Work
) -> tuple[float, float]:
    """One Newton correction of the increments. Returns its size and the solution's, in the unit of Θ."""
    lu.substitute(factors, work.real_defect, work.pair_defect, work.real_change, work.pair_change)
    real = work.real_change
    pair = work.pair_change
    for s in range(3):
        from_real = method.from_real[s]
        from_pair = method.from_pair[s]
        for i in range(len(y)):
            work.increments[s, i] -= from_real * real[i] + from_pair.real * pair[i].real - from_pair.imag * pair[i].imag
    change = 0.0
    size = 1e-300
    for i in range(len(y)):
        change += coefficients.weights[i] * (abs(real[i]) + abs(pair[i].real) + abs(pair[i].imag))
        size += coefficients.weights[i] * abs(y[i] + work.increments[2, i])
    return change, size


@inner
def clear(z: Array) -> None:
    for s in range(3):
        for i in range(z.shape[1]):
            z[s, i] = 0.0


@inner
def newton(
    rows: int,
    partials: int,
    tables: Tables,
    coefficients: Coefficients,
    method: Tableau,
    t: float,
    h: float,
    y: Array,
    work: Work,
    factors: lu.Factors,
    is_stale: bool,
) -> tuple[int, float]:
    """Solve for the increments, from their prediction. Returns how that ended, and the solution's size.

    The factors of an earlier step serve until they are stale.
    """
    points = tables.points
    before = np.inf
    for iteration in range(12):
        _defects(rows, tables, coefficients, method, t, h, work)
        if iteration % 4 == 0 and (is_stale or iteration > 0):
            middle = t + method.nodes[1] * h
            call(
                partials,
                len(points),
                work.terms[1],
                points,
                middle,
                coefficients.p,
                coefficients.partials,
            )
            stamp(tables, coefficients.partials, work.jacobians)
            if not factorise(tables, coefficients, method, h, work, factors):
                return NO_ROOM, 0.0
        change, size = correct(coefficients, method, factors, y, work)
        remaining = change * min(1.0, 3 * change / before) if iteration else change
        # The far tail of a pulse underflows, and so has no relative accuracy.
        negligible = change < 1e-60 * coefficients.largest
        has_stalled = before / 2 < change <= coefficients.noise * size
        if negligible or has_stalled or remaining <= coefficients.aim * size:
            return (SOLVED if iteration < 2 else SLOW), size
        if not change < 2 * before:
            break
        before = change
    return FAILED, 0.0

"""Gaussian elimination with row pivoting, on four complex matrices at once.

Each entry is one value of complex lanes. The four are Newton's matrices of one step, which differ only by factors
near 1 in their terms, so the pivots of the first serve all. Zeros at either end of a row cost nothing.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from solvers.parameters import Array
from solvers.runtime.codegen import inner
from solvers.runtime.vectors import WIDTH, Lanes, imaginary_parts, read, real_parts, spread, times_i, write

ONE = np.repeat([1.0, 0.0], WIDTH // 2)
"""The number 1 as complex lanes."""


class Matrix(NamedTuple):
    """A square matrix, which `factorise` overwrites with L and U.

    Attributes:
        entries: row after row. Rows stay where they are; the diagonal of U is stored as its reciprocal.
        order: the row that gave each pivot.
        first, stop: for each row, the range of columns outside which it is zero.
        weight: the reciprocal of each row's size, which keeps the choice of pivots free of units.
    """

    entries: Array
    order: Array
    first: Array
    stop: Array
    weight: Array

    @classmethod
    def of(cls, entries: Array, size: int) -> Matrix:
        integers = np.zeros((3, size), np.intp)
        return cls(entries, order=integers[0], first=integers[1], stop=integers[2], weight=np.zeros(size))


@inner
def _magnitude(entries: Array, index: int) -> float:
    return float(abs(entries[index, 0]) + abs(entries[index, WIDTH // 2]))


@inner
def _product(left: Lanes, right: Lanes) -> Lanes:
    return left * real_parts(right) + times_i(left) * imaginary_parts(right)


@inner
def _reciprocal(value: Lanes, scale: float) -> Lanes:
    """1/value, where `scale`·value is near enough to 1 for its square to stay in range."""
    real = scale * real_parts(value)
    imaginary = scale * imaginary_parts(value)
    conjugate = real * read(ONE, 0) - imaginary * times_i(read(ONE, 0))
    return scale * conjugate / (real * real + imaginary * imaginary)


@inner
def _survey(matrix: Matrix, unit: Array) -> None:
    """Find each row's weight and its range of columns."""
    size = len(unit)
    for row in range(size):
        first = 0
        stop = size
        while first < size and _magnitude(matrix.entries, row * size + first) == 0:
            first += 1
        while stop > first and _magnitude(matrix.entries, row * size + stop - 1) == 0:
            stop -= 1
        total = 0.0
        for column in range(first, stop):
            total += _magnitude(matrix.entries, row * size + column) * unit[column]
        matrix.order[row] = row
        matrix.first[row] = first
        matrix.stop[row] = stop
        matrix.weight[row] = 1 / total


@inner
def factorise(matrix: Matrix, unit: Array) -> None:
    """Factorise in place. `unit` is the size of each unknown. A singular matrix leaves NaN."""
    entries = matrix.entries
    order = matrix.order
    first = matrix.first
    stop = matrix.stop
    weight = matrix.weight
    size = len(unit)
    _survey(matrix, unit)
    for k in range(size):
        best = k
        largest = 0.0
        for i in range(k, size):
            candidate = _magnitude(entries, order[i] * size + k) * weight[order[i]]
            if candidate > largest:
                best = i
                largest = candidate
        order[k], order[best] = order[best], order[k]
        pivot_row = order[k]
        inverse = _reciprocal(read(entries, pivot_row * size + k), weight[pivot_row] * unit[k])
        write(entries, pivot_row * size + k, inverse)
        for i in range(k + 1, size):
            row = order[i]
            if first[row] > k or _magnitude(entries, row * size + k) == 0:
                continue
            factor = _product(inverse, read(entries, row * size + k))
            turned = times_i(factor)
            write(entries, row * size + k, factor)
            for column in range(k + 1, stop[pivot_row]):
                above = read(entries, pivot_row * size + column)
                entry = read(entries, row * size + column) - factor * real_parts(above)
                write(entries, row * size + column, entry - turned * imaginary_parts(above))
            stop[row] = max(stop[row], stop[pivot_row])


@inner
def solve(matrix: Matrix, right: Array, solution: Array) -> None:
    """Solve with the factors, for one row of complex lanes in `right` for each equation."""
    entries = matrix.entries
    order = matrix.order
    first = matrix.first
    stop = matrix.stop
    size = len(order)
    for k in range(size):
        row = order[k]
        plain = read(right, row)
        turned = spread(0.0)
        for column in range(first[row], k):
            plain -= read(entries, row * size + column) * real_parts(read(solution, column))
            turned -= read(entries, row * size + column) * imaginary_parts(read(solution, column))
        write(solution, k, plain + times_i(turned))
    for k in range(size - 1, -1, -1):
        row = order[k]
        plain = read(solution, k)
        turned = spread(0.0)
        # The newest unknown comes last, so that the sum need not wait for it.
        for column in range(stop[row] - 1, k, -1):
            plain -= read(entries, row * size + column) * real_parts(read(solution, column))
            turned -= read(entries, row * size + column) * imaginary_parts(read(solution, column))
        write(solution, k, _product(read(entries, row * size + k), plain + times_i(turned)))

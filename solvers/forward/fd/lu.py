"""Sparse Gaussian elimination, row by row with a choice of the column, for a real and a complex matrix at once.

The two share their pattern and their pivots. If the rows come in the order of their last column, the factors of a
banded matrix with a border stay as sparse as it is.
"""

from typing import NamedTuple

import numpy as np

from solvers.parameters import Array
from solvers.runtime.codegen import kernel

_ONE = np.uint32(1)


class Factors(NamedTuple):
    """L and U in one list of entries, and the work space.

    Attributes:
        starts, middles: row i has its entries of L, which name rows, from `starts[i]` to `middles[i]`. Those of U,
            which name columns, run from there to `starts[i + 1]`.
        indices, real, pair: for each entry, that row or column, and its value in each matrix.
        pivots: the column that each row determines. The reciprocal of its entry is in `real_scale` and `pair_scale`.
        pivot_rows: the inverse of `pivots`; the number of rows for a column that is still free.
        real_row, pair_row, is_held, free: the row being eliminated, its pattern, and its free columns.
    """

    starts: Array
    middles: Array
    indices: Array
    real: Array
    pair: Array
    pivots: Array
    pivot_rows: Array
    real_scale: Array
    pair_scale: Array
    real_row: Array
    pair_row: Array
    is_held: Array
    free: Array


def blank(size: int, room: int) -> Factors:
    """Factors with room for this many entries."""
    return Factors(
        starts=np.zeros(size + 1, np.uint32),
        middles=np.zeros(size, np.uint32),
        indices=np.zeros(room, np.uint32),
        real=np.zeros(room),
        pair=np.zeros(room, np.complex128),
        pivots=np.zeros(size, np.uint32),
        pivot_rows=np.zeros(size, np.uint32),
        real_scale=np.zeros(size),
        pair_scale=np.zeros(size, np.complex128),
        real_row=np.zeros(size),
        pair_row=np.zeros(size, np.complex128),
        is_held=np.zeros(size, np.bool_),
        free=np.zeros(size + 1, np.uint32),
    )


@kernel(fastmath={"contract"}, _nrt=False, forceinline=False)
def factorise(starts: Array, columns: Array, real: Array, pair: Array, preference: Array, f: Factors) -> bool:
    """Fill in the factors; False if they need more room. A pivot is the largest entry, weighted by `preference`."""
    size = len(preference)
    free = f.free
    for column in range(size):
        f.pivot_rows[column] = size
    used = np.uint32(0)
    for i in range(size):
        if used + size > len(f.indices):
            return False
        # Scatter row i into the work space.
        earliest = i
        free_count = 0
        for e in range(starts[i], starts[i + 1]):
            column = columns[e]
            f.real_row[column] += real[e]
            f.pair_row[column] += pair[e]
            earliest = min(earliest, f.pivot_rows[column])
            if f.pivot_rows[column] == size and not f.is_held[column]:
                free[free_count] = column
                free_count += 1
            f.is_held[column] = True

        # Eliminate the pivots of earlier rows, which gives this row's part of L.
        for k in range(np.uint32(earliest), np.uint32(i)):
            pivot = f.pivots[k]
            if not f.is_held[pivot]:
                continue
            real_factor = f.real_row[pivot] * f.real_scale[k]
            pair_factor = f.pair_row[pivot] * f.pair_scale[k]
            f.real_row[pivot] = f.pair_row[pivot] = 0.0
            f.is_held[pivot] = False
            f.indices[used] = k
            f.real[used] = real_factor
            f.pair[used] = pair_factor
            used += _ONE
            for e in range(f.middles[k], f.starts[k + _ONE]):
                column = f.indices[e]
                f.real_row[column] -= real_factor * f.real[e]
                f.pair_row[column] -= pair_factor * f.pair[e]
                if not f.is_held[column]:
                    f.is_held[column] = True
                    free[free_count] = column
                    free_count += f.pivot_rows[column] == size
        f.middles[i] = used

        # Choose the pivot; the other entries are this row's part of U.
        # A row without a free column makes the matrix singular, and the solution NaN.
        best = np.uint32(0)
        best_size = -1.0
        for j in range(free_count):
            column = free[j]
            entry = f.pair_row[column]
            weighted = min(abs(f.real_row[column]), abs(entry.real) + abs(entry.imag)) * preference[column]
            if weighted > best_size:
                best = column
                best_size = weighted
        entry = f.pair_row[best]
        # Scaled first, so that the square in the reciprocal cannot overflow.
        modulus = abs(entry.real) + abs(entry.imag)
        entry = complex(entry.real / modulus, entry.imag / modulus)
        f.pivots[i] = best
        f.pivot_rows[best] = i
        f.real_scale[i] = 1 / f.real_row[best]
        f.pair_scale[i] = entry.conjugate() * (1 / (modulus * (entry.real**2 + entry.imag**2)))
        for j in range(free_count):
            column = free[j]
            if column != best:
                f.indices[used] = column
                f.real[used] = f.real_row[column]
                f.pair[used] = f.pair_row[column]
                used += _ONE
            f.real_row[column] = f.pair_row[column] = 0.0
            f.is_held[column] = False
        f.starts[i + 1] = used
    return True


@kernel(fastmath={"contract"}, _nrt=False, forceinline=True)
def substitute(f: Factors, real_right: Array, pair_right: Array, real_out: Array, pair_out: Array) -> None:
    """Solve with both matrices. The right-hand sides are overwritten."""
    for i in range(len(real_right)):
        real = real_right[i]
        pair = pair_right[i]
        for e in range(f.starts[i], f.middles[i]):
            real -= f.real[e] * real_right[f.indices[e]]
            pair -= f.pair[e] * pair_right[f.indices[e]]
        real_right[i] = real
        pair_right[i] = pair
    for back in range(len(real_right)):
        row = np.uint64(len(real_right) - 1 - back)
        real = real_right[row]
        pair = pair_right[row]
        for e in range(f.middles[row], f.starts[row + _ONE]):
            real -= f.real[e] * real_out[f.indices[e]]
            pair -= f.pair[e] * pair_out[f.indices[e]]
        real_out[f.pivots[row]] = real * f.real_scale[row]
        pair_out[f.pivots[row]] = pair * f.pair_scale[row]


def real_factors(starts: Array, columns: Array, weights: Array) -> Factors:
    """The factors of one real matrix, for `solve`."""
    size = len(starts) - 1
    factors = blank(size, 2 * len(columns) + size)
    while not factorise(starts, columns, weights, weights.astype(complex), np.ones(size), factors):
        factors = blank(size, 2 * len(factors.indices))
    return factors


def solve(factors: Factors, right: Array) -> Array:
    """Solve with the real matrix alone. The factors are only read, so threads may share them."""
    out = np.zeros(len(right))
    unused = np.zeros(len(right), complex)
    substitute(factors, right.copy(), unused, out, unused)
    return out

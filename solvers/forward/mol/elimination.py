"""From a linear system with algebraic rows to ordinary differential equations.

After a Laplace transform the system is (J + sE) y + (B₀ + sB₁ + s²B₂) w = 0, with w what drives it. Row operations
bring E to echelon form, and a row that has lost its part of E is a constraint, which removes one unknown. Where that
unknown had a derivative, this raises a power of s on w and may bring out more constraints, so the two steps
alternate. It is a variant of the shuffle algorithm (Luenberger, Automatica 14, 1978) that lowers the size as it goes.
"""

import numpy as np

from solvers.parameters import Array
from solvers.runtime.codegen import inner, kernel

POWERS = 3
_CANCELLED = 1e-11
"""An entry this small beside what its row held before is taken for zero."""


@inner(fastmath={"contract"})
def _subtract(table: Array, row: int, factor: float, source: int, shift: int) -> None:
    """Take factor·s^shift times the row `source` from a row."""
    for power in range(POWERS - shift):
        for j in range(table.shape[2]):
            table[row, power + shift, j] -= factor * table[source, power, j]


@inner
def _largest(entries: Array, allowed: Array) -> tuple[int, float]:
    """The place and the size of the largest entry under the mask `allowed`; −1 and 0 if all are zero."""
    place = -1
    size = 0.0
    for j in range(len(allowed)):
        if allowed[j] and abs(entries[j]) > size:
            place = j
            size = abs(entries[j])
    return place, size


@inner(_nrt=True)
def _echelon(table: Array, alive: Array, remaining: Array, pivots: Array) -> Array:
    """Give each row of E a single 1, in the column of its `pivots`, or clear it. Returns the columns without one."""
    size = len(alive)
    algebraic = np.empty(size, np.bool_)
    held = np.empty(size)
    for i in range(size):
        algebraic[i] = remaining[i]
        held[i] = _largest(table[i, 1], remaining)[1]
    for i in range(size):
        column, entry = _largest(table[i, 1], algebraic)
        pivots[i] = -1
        if not alive[i] or entry <= _CANCELLED * held[i]:
            for j in range(size):
                table[i, 1, j] = 0.0
            continue
        pivots[i] = column
        algebraic[column] = False
        scale = 1 / table[i, 1, column]
        for power in range(POWERS):
            for j in range(table.shape[2]):
                table[i, power, j] *= scale
        for other in range(size):
            factor = table[other, 1, column]
            if other != i and factor != 0:
                _subtract(table, other, factor, i, np.intp(0))
                table[other, 1, column] = 0.0
                held[other] = max(held[other], abs(factor))
    return algebraic


@inner
def _remove_unknown(table: Array, row: int, algebraic: Array, remaining: Array) -> bool:
    """Use a constraint to remove an unknown from all other rows, one without a derivative if it can."""
    column, entry = _largest(table[row, 0], algebraic)
    any_column, any_entry = _largest(table[row, 0], remaining)
    if entry <= 100 * _CANCELLED * any_entry:
        column = any_column
    if column < 0:
        return False
    for other in range(len(table)):
        for power in range(2):
            if other != row and table[other, power, column] != 0:
                _subtract(table, other, table[other, power, column] / table[row, 0, column], row, power)
                table[other, power, column] = 0.0
    algebraic[column] = remaining[column] = False
    return True


@kernel
def eliminate(table: Array, size: int) -> tuple[Array, Array, Array, Array]:
    """A, B, C and D of sz = Az + Σₖ sᵏBₖw with the readings Cz + Σₖ sᵏDₖw. They are NaN for a singular system.

    Args:
        table: of shape (rows, `POWERS`, columns); it is overwritten. The first `size` rows are the equations and the
            others the readings. The first `size` columns act on y, and the others on w.

    Returns:
        B and D have the shapes (`POWERS`, entries of w, entries of z or readings).
    """
    alive = np.empty(size, np.bool_)  # The rows that have not been spent on removing an unknown.
    remaining = np.empty(size, np.bool_)  # The unknowns that have not been removed.
    for i in range(size):
        alive[i] = remaining[i] = True
    pivots = np.empty(size, np.intp)
    regular = changed = True
    while changed:
        algebraic = _echelon(table, alive, remaining, pivots)
        changed = False
        for i in range(size):
            if alive[i] and pivots[i] < 0:
                regular &= _remove_unknown(table, i, algebraic, remaining)
                alive[i] = False
                changed = True

    # The rows that are left are the ODEs, and their pivots are z.
    rows = np.empty(size, np.intp)
    count = 0
    for i in range(size):
        rows[count] = i
        count += alive[i]
    readings = len(table) - size
    drives = table.shape[2] - size
    A = np.empty((count, count))
    B = np.empty((POWERS, drives, count))
    C = np.empty((readings, count))
    D = np.empty((POWERS, drives, readings))
    for j, row in enumerate(rows[:count]):
        for i in range(count):
            A[i, j] = -table[rows[i], 0, pivots[row]] if regular else np.nan
        for i in range(readings):
            C[i, j] = table[size + i, 0, pivots[row]]
    for power in range(POWERS):
        for k in range(drives):
            for i in range(count):
                B[power, k, i] = -table[rows[i], power, size + k]
            for i in range(readings):
                D[power, k, i] = table[size + i, power, size + k]
    return A, B, C, D

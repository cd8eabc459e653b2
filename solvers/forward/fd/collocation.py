"""Three-stage Runge–Kutta collocation for a sparse `System`, with its Jacobian factorised in place.

A template for `specialise`, so that its cache follows the kernels of `curve`. The plant's equation comes in as a
function pointer, so these loops are compiled once for all plants.
"""

from typing import Any

import numpy as np

from solvers.forward.curve import value_at
from solvers.parameters import Array
from solvers.runtime.codegen import kernel

FAST = {"contract"}
SIGNATURE = "void(intp, CPointer(f8), CPointer(f8), f8, CPointer(f8), CPointer(f8))"
"""Of the equation: (nodes, the maps' values, x, t, parameters, F and its derivatives)."""


@kernel
def fill(starts: Array, columns: Array) -> tuple[Array, Array, Array]:
    """A sparse pattern with the diagonal and all that elimination fills in: (row starts, columns, diagonals)."""
    n = len(starts) - 1
    begins, diagonal = np.zeros(n + 1, np.uint32), np.zeros(n, np.uint32)
    marked, found = np.zeros(n, np.bool_), [np.uint32(0)][:0]
    for i in range(n):
        marked[i], j, waiting = True, i, 1
        for e in range(starts[i], starts[i + 1]):
            waiting += not marked[columns[e]]
            marked[columns[e]], j = True, min(j, columns[e])
        while waiting:
            if marked[j]:
                marked[j], waiting = False, waiting - 1
                if j == i:
                    diagonal[i] = len(found)
                found.append(np.uint32(j))
                for e in range(diagonal[j] + 1, begins[j + 1] * (j < i)):
                    waiting += not marked[found[e]]
                    marked[found[e]] = True
            j += 1
        begins[i + 1] = len(found)
    return begins, np.array(found), diagonal


@kernel(fastmath=FAST)
def _factor(pattern: Any, real: Array, pair: Array, place: Array) -> None:
    """LU of a real and a complex matrix, without pivoting. The diagonals end up holding their reciprocals."""
    starts, columns, diagonal = pattern
    for i in range(len(diagonal)):
        for e in range(starts[i], starts[i + 1]):
            place[columns[e]] = e
        for e in range(starts[i], diagonal[i]):
            k = columns[e]
            real[e] *= real[diagonal[k]]
            pair[e] *= pair[diagonal[k]]
            for f in range(diagonal[k] + np.uint32(1), starts[k + np.uint32(1)]):
                real[place[columns[f]]] -= real[e] * real[f]
                pair[place[columns[f]]] -= pair[e] * pair[f]
        pivot = pair[diagonal[i]]
        real[diagonal[i]] = 1 / real[diagonal[i]]
        pair[diagonal[i]] = pivot.conjugate() * (1 / (pivot.real**2 + pivot.imag**2))


@kernel(fastmath=FAST)
def _substitute(pattern: Any, real: Array, pair: Array, a: Array, b: Array) -> None:
    """Solve with both factorisations, in place."""
    starts, columns, diagonal = pattern
    for i in range(len(a)):
        first, second = a[i], b[i]
        for e in range(starts[i], diagonal[i]):
            first -= real[e] * a[columns[e]]
            second -= pair[e] * b[columns[e]]
        a[i], b[i] = first, second
    for i in range(len(a) - 1, -1, -1):
        first, second = a[i], b[i]
        for e in range(diagonal[i] + np.uint32(1), starts[i + 1]):
            first -= real[e] * a[columns[e]]
            second -= pair[e] * b[columns[e]]
        a[i], b[i] = first * real[diagonal[i]], second * pair[diagonal[i]]


@kernel(fastmath=FAST)
def _apply(pattern: Any, maps: Array, y: Array, z: Array, q: Array) -> None:
    """q[s, k] = Mₖ (y + zₛ) for the three stages s."""
    starts, columns, _ = pattern
    for k in range(len(maps)):
        for i in range(len(y)):
            base = first = second = third = 0.0
            for e in range(starts[i], starts[i + 1]):
                weight, j = maps[k, e], columns[e]
                base += weight * y[j]
                first += weight * z[0, j]
                second += weight * z[1, j]
                third += weight * z[2, j]
            q[0, k, i], q[1, k, i], q[2, k, i] = base + first, base + second, base + third


@kernel(fastmath=FAST)
def _cardinals(nodes: Array, at: float) -> tuple[float, float, float]:
    """The weights of the three stage increments in the collocation polynomial, `at` steps after its start."""
    a, b, c = nodes[0], nodes[1], nodes[2]
    return (
        at * (at - b) * (at - c) / (a * (a - b) * (a - c)),
        at * (at - a) * (at - c) / (b * (b - a) * (b - c)),
        at * (at - a) * (at - b) / (c * (c - a) * (c - b)),
    )


@kernel(fastmath=FAST)
def march(
    equation: Any,
    p: Array,
    pattern: Any,
    maps: Array,
    rows: Array,
    y: Array,
    nodes: Array,
    tableau: Array,
    omega: float,
    breaks: Array,
    table: Array,
    counts: Array,
    times: Array,
    watched: Array,
    largest: float,
) -> Array:
    """y[watched] at `times`, in `counts` equal steps on each piece of the input; NaN from a blow-up on.

    `rows` holds the mass, x, whether F acts, the input's factor and the constant of each equation. `tableau`
    holds the inverse Butcher matrix, its eigenvectors, their inverse and its eigenvalues. The first steps are
    short, which settles the algebraic unknowns and a rough start; a step shrinks when Newton's method fails.
    """
    n, starts, diagonal = len(y), pattern[0], pattern[2]
    mass, x, acts, forcing, constant = rows[0], rows[1], rows[2], rows[3], rows[4]
    butcher, back, forth, poles = tableau[0].real, tableau[1], tableau[2], tableau[3, 0]
    linear = len(maps) == 1
    z, guess, q = np.zeros((3, n)), np.zeros((3, n)), np.zeros((3, len(maps), n))
    rates, theta = np.zeros((3, len(maps), n)), np.zeros(3)
    real, pair = np.zeros(maps.shape[1]), np.zeros(maps.shape[1], np.complex128)
    a, b, place = np.zeros(n), np.zeros(n, np.complex128), np.zeros(n, np.uint32)
    out = np.full((len(times), len(watched)), np.nan)
    for j in range(len(watched)):
        out[0, j] = y[watched[j]]
    t, index, factored, taken, spare = 0.0, 1, 0.0, 0.0, 5000 + 2 * counts.sum()
    allowed = 1e-9 * min(times[1], times[-1] / counts.sum())
    for piece in range(len(counts)):
        stop = breaks[piece + 1]
        usual = (stop - breaks[piece]) / counts[piece]
        while t < stop:
            h = min(allowed, usual)
            last = stop - t < h * 1.000001
            h = stop - t if last else h
            for s in range(3):
                theta[s] = value_at(omega, breaks, table, piece, t + nodes[s] * h)
                # A linear step is solved at once. Otherwise the last step's polynomial is the first guess.
                w0, w1, w2 = _cardinals(nodes, 1 + nodes[s] * h / taken) if h < 1.5 * taken else (0.0, 0.0, 1.0)
                for i in range(n):
                    z[s, i] = 0.0 if linear else w0 * guess[0, i] + w1 * guess[1, i] + (w2 - 1) * guess[2, i]
            settled, before = False, np.inf
            for iteration in range(12):
                _apply(pattern, maps, y, z, q)
                for s in range(0 if linear else 3):
                    equation(n, q[s].ctypes, x.ctypes, t + nodes[s] * h, p.ctypes, rates[s].ctypes)
                if iteration % 4 == 0 and not (linear and h == factored):
                    factored = h
                    for i in range(n):
                        for e in range(starts[i], starts[i + 1]):
                            slope = maps[0, e]
                            for k in range(1, len(maps) if acts[i] else 0):
                                slope += rates[1, k, i] * maps[k, e]
                            real[e] = pair[e] = -slope
                        real[diagonal[i]] += mass[i] / h * poles[0].real
                        pair[diagonal[i]] += mass[i] / h * poles[1]
                    _factor(pattern, real, pair, place)
                for i in range(n):
                    first, second = 0.0, 0j
                    for s in range(3):
                        rate = q[s, 0, i] + (rates[s, 0, i] if acts[i] else 0.0) + forcing[i] * theta[s] + constant[i]
                        speed = butcher[s, 0] * z[0, i] + butcher[s, 1] * z[1, i] + butcher[s, 2] * z[2, i]
                        defect = rate - mass[i] * (1 / h) * speed
                        first += forth[0, s].real * defect
                        second += complex(forth[1, s].real * defect, forth[1, s].imag * defect)
                    a[i], b[i] = first, second
                _substitute(pattern, real, pair, a, b)
                change, size = 0.0, 1e-300
                for i in range(n):
                    for s in range(3):
                        z[s, i] += back[s, 0].real * a[i] + 2 * (back[s, 1] * b[i]).real
                    change += (mass[i] != 0) * (abs(a[i]) + abs(b[i].real) + abs(b[i].imag))
                    size += (mass[i] != 0) * abs(y[i] + z[2, i])
                remaining = change * min(1.0, 3 * change / before) if iteration else change
                settled = linear or remaining <= 1e-14 * size or before / 2 < change <= 1e-11 * size
                if settled or not change < 2 * before:
                    break
                before = change
            if not settled:
                allowed, taken, spare = h / 4, 0.0, spare - 1
                if spare < 0 or allowed < 1e-14 * t:
                    return out
                continue
            if not size < largest * n:
                return out
            after = stop if last else t + h
            while index < len(times) and times[index] <= after:
                w0, w1, w2 = _cardinals(nodes, (times[index] - t) / h)
                for j in range(len(watched)):
                    i = watched[j]
                    out[index, j] = y[i] + w0 * z[0, i] + w1 * z[1, i] + w2 * z[2, i]
                index += 1
            w0, w1, w2 = _cardinals(nodes, 1.0)
            for i in range(n):
                y[i] += w0 * z[0, i] + w1 * z[1, i] + w2 * z[2, i]
            t, taken, allowed, z, guess = after, h, min(3 * allowed, times[-1]), guess, z
    return out

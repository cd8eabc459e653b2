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
MASS, X, ACTS, FORCING, CONSTANT = range(5)
"""What `rows` holds for each equation; see `systems.System`."""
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
def _apply(pattern: Any, weights: Array, y: Array, out: Array) -> None:
    """out = My."""
    starts, columns, _ = pattern
    for i in range(len(y)):
        total = 0.0
        for e in range(starts[i], starts[i + 1]):
            total += weights[e] * y[columns[e]]
        out[i] = total


@kernel(fastmath=FAST)
def _apply_stages(pattern: Any, maps: Array, base: Array, z: Array, q: Array) -> None:
    """q[s, k] = base[k] + Mₖzₛ for the three stages s."""
    starts, columns, _ = pattern
    for k in range(len(maps)):
        for i in range(z.shape[1]):
            first = second = third = base[k, i]
            for e in range(starts[i], starts[i + 1]):
                weight, j = maps[k, e], columns[e]
                first += weight * z[0, j]
                second += weight * z[1, j]
                third += weight * z[2, j]
            q[0, k, i], q[1, k, i], q[2, k, i] = first, second, third


@kernel(fastmath=FAST)
def _jacobians(pattern: Any, maps: Array, slopes: Array, rows: Array, poles: Array, real: Array, pair: Array) -> None:
    """pole·mass − J for the real pole and for one of the complex pair. `slopes` are those of F."""
    starts, _, diagonal = pattern
    for i in range(len(diagonal)):
        for e in range(starts[i], starts[i + 1]):
            total = maps[0, e]
            for k in range(1, len(maps) if rows[ACTS, i] else 0):
                total += slopes[k, i] * maps[k, e]
            real[e] = pair[e] = -total
        real[diagonal[i]] += rows[MASS, i] * poles[0].real
        pair[diagonal[i]] += rows[MASS, i] * poles[1]


@kernel(fastmath=FAST)
def _linear_defects(base: Array, rows: Array, theta: Array, forth: Array, a: Array, b: Array) -> None:
    """`_defects` where there is no F and z = 0, so that the stages differ only in the input."""
    a0, a1, b0, b1 = 0.0, 0.0, 0j, 0j
    for s in range(3):
        a0, a1 = a0 + forth[0, s].real, a1 + forth[0, s].real * theta[s]
        b0, b1 = b0 + forth[1, s], b1 + forth[1, s] * theta[s]
    for i in range(len(a)):
        rate, forcing = base[0, i] + rows[CONSTANT, i], rows[FORCING, i]
        a[i] = a0 * rate + a1 * forcing
        b[i] = complex(b0.real * rate + b1.real * forcing, b0.imag * rate + b1.imag * forcing)


@kernel(fastmath=FAST)
def _defects(
    q: Array, f: Array, rows: Array, theta: Array, z: Array, h: float, tableau: Array, a: Array, b: Array
) -> None:
    """What the stages miss of the equations, along the real and the complex eigenvector of the Butcher matrix."""
    for i in range(len(a)):
        a[i] = b[i] = 0.0
    for s in range(3):
        d0, d1, d2 = tableau[0, s, 0].real / h, tableau[0, s, 1].real / h, tableau[0, s, 2].real / h
        first, second, given = tableau[2, 0, s].real, tableau[2, 1, s], theta[s]
        for i in range(len(a)):
            rate = q[s, 0, i] + (f[s, 0, i] if rows[ACTS, i] else 0.0) + rows[FORCING, i] * given + rows[CONSTANT, i]
            defect = rate - rows[MASS, i] * (d0 * z[0, i] + d1 * z[1, i] + d2 * z[2, i])
            a[i] += first * defect
            b[i] += complex(second.real * defect, second.imag * defect)


@kernel(fastmath={"contract", "reassoc"})
def _correct(z: Array, a: Array, b: Array, back: Array, rows: Array, y: Array) -> tuple[float, float]:
    """Add Newton's correction to the stages; return its size and the solution's, over the differential unknowns."""
    for s in range(3):
        first, second = back[s, 0].real, 2 * back[s, 1]
        for i in range(len(a)):
            z[s, i] += first * a[i] + second.real * b[i].real - second.imag * b[i].imag
    change, size = 0.0, 1e-300
    for i in range(len(a)):
        counted = 1.0 if rows[MASS, i] else 0.0
        change += counted * (abs(a[i]) + abs(b[i].real) + abs(b[i].imag))
        size += counted * abs(y[i] + z[2, i])
    return change, size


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
    grading: float,
    times: Array,
    watched: Array,
    largest: float,
) -> Array:
    """y[watched] at `times`, in `counts` equal steps on each piece of the input; NaN from a blow-up on.

    `tableau` holds the inverse Butcher matrix, its eigenvectors, their inverse and its eigenvalues. The first steps
    are short, and at most `grading` times the time so far, which settles the algebraic unknowns and follows a rough
    start. A step shrinks when Newton's method fails.
    """
    n, linear, x = len(y), len(maps) == 1, rows[X]
    back, forth, poles = tableau[1], tableau[2], np.zeros(2, np.complex128)
    z, guess, q = np.zeros((3, n)), np.zeros((3, n)), np.zeros((3, len(maps), n))
    rates, base, theta = np.zeros((3, len(maps), n)), np.zeros((len(maps), n)), np.zeros(3)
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
            for k in range(len(maps)):
                _apply(pattern, maps[k], y, base[k])
            settled, before = False, np.inf
            for iteration in range(12):
                if linear:
                    _linear_defects(base, rows, theta, forth, a, b)
                else:
                    _apply_stages(pattern, maps, base, z, q)
                    for s in range(3):
                        equation(n, q[s].ctypes, x.ctypes, t + nodes[s] * h, p.ctypes, rates[s].ctypes)
                    _defects(q, rates, rows, theta, z, h, tableau, a, b)
                if iteration % 4 == 0 and not (linear and h == factored):
                    factored, poles[0], poles[1] = h, tableau[3, 0, 0] / h, tableau[3, 0, 1] / h
                    _jacobians(pattern, maps, rates[1], rows, poles, real, pair)
                    _factor(pattern, real, pair, place)
                _substitute(pattern, real, pair, a, b)
                change, size = _correct(z, a, b, back, rows, y)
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
            t, taken, allowed, z, guess = after, h, min(3 * allowed, grading * max(after, times[1])), guess, z
    return out

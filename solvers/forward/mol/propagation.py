"""Exponential steps of any length for z′ = Az + bθ. They are exact while θ is a polynomial over each step.

The matrix exponential comes from scaling and squaring (Moler and Van Loan, SIAM Review 45, 2003). All the powers on the
way are kept, so a step of any length is made of those that its binary digits name.

A template for `specialise`, so that its cache follows the kernels of `curve`.
"""

import numpy as np

from solvers.forward.curve import value_with_phasor
from solvers.parameters import Array
from solvers.runtime.codegen import inner, kernel

_STEPS_PER_PHASOR = 16
"""e^{iωt} is turned on from step to step, and computed anew after so many, before its round-off can add up."""


@inner(fastmath={"contract"}, _nrt=True)
def _propagators(A: Array, b: Array, step: float, depth: int, rule: Array, halves: Array) -> Array:
    """[F G] for h = step/2^k, k = 0 … depth, of shape (depth + 1, n, n + q).

    A step of length h adds Fz + Gθ to z, where θ holds the input at the step's q nodes. F = e^{Ah} − I is kept without
    the identity, so that squaring loses no digits.
    """
    n = len(A)
    q = rule.shape[1]
    propagators = np.empty((depth + 1, n, n + q))

    # The shortest step, from two terms of Taylor's series: F = hA + h²A²/2, and G = h·weight·(b + h(1 − node)Ab).
    h = step / 2.0**depth
    for i in range(n):
        for j in range(n):
            A_squared = 0.0
            for k in range(n):
                A_squared += A[i, k] * A[k, j]
            propagators[depth, i, j] = h * (A[i, j] + h * 0.5 * A_squared)
        A_times_b = 0.0
        for k in range(n):
            A_times_b += A[i, k] * b[k]
        for j in range(q):
            propagators[depth, i, n + j] = h * rule[1, j] * (b[i] + h * (1 - rule[0, j]) * A_times_b)

    # Each longer step is two of the one before: F ← 2F + F², and G ← (I + F)G·halves[0] + G·halves[1].
    F = np.empty((n, n))
    product = np.empty((n, n + q))
    for level in range(depth, 0, -1):
        for i in range(n):
            for j in range(n):
                F[i, j] = propagators[level, i, j]
        np.dot(F, propagators[level], product)
        for i in range(n):
            for j in range(n):
                propagators[level - 1, i, j] = 2 * propagators[level, i, j] + product[i, j]
            for j in range(q):
                total = 0.0
                for k in range(q):
                    G = propagators[level, i, n + k]
                    total += (G + product[i, n + k]) * halves[0, k, j] + G * halves[1, k, j]
                propagators[level - 1, i, n + j] = total
    return propagators


@inner
def _phasor(angle: float) -> complex:
    return complex(np.cos(angle), np.sin(angle))


@kernel(fastmath={"contract", "reassoc"})
def march(
    A: Array,
    b: Array,
    kick: Array,
    C: Array,
    d: Array,
    start: Array,
    step: float,
    rule: Array,
    halves: Array,
    omega: float,
    breaks: Array,
    table: Array,
    times: Array,
    largest: float,
) -> Array:
    """Cz + dθ, of shape (times, rows of C); NaN once its first entry passes `largest`.

    Args:
        kick: each jump of θ, the one from zero at t = 0 included, adds that much of this vector to z.
        step: the longest step.
        rule: of shape (2, q): the nodes at which a step samples θ, from 0 to 1, and their quadrature weights.
        halves: of shape (2, q, q): the interpolation from those nodes to the nodes of each half of the step.
        omega, breaks, table: θ as a `Curve`.
    """
    n = len(A)
    q = rule.shape[1]
    out = np.full((len(times), len(C)), np.nan)
    norm = 0.0
    for i in range(n):
        for j in range(n):
            norm = max(norm, abs(A[i, j]))
    if not norm * step < 1e30:
        return out
    # The shortest step must make Taylor's series exact, and resolve any output time.
    depth = max(40, int(np.log2(norm * step + 1)) + 22)
    propagators = _propagators(A, b, step, depth, rule, halves)

    z = np.zeros(n + q)  # The state, followed by θ at the nodes of the last step.
    change = np.empty(n)
    node_phasors = np.empty(q, np.complex128)  # e^{iωh·node}, for the step of `phasors_level`.
    phasors_level = -1
    phasor = 1 + 0j
    z[-1] = value_with_phasor(breaks, table, np.intp(0), 0.0, phasor)
    for i in range(n):
        z[i] = start[i] + kick[i] * z[-1]
    last_piece = len(table) - 1
    now = 0.0
    piece = 0
    taken = 0
    for index in range(len(times)):
        slack = max(step / 2.0**41, 4e-16 * times[index])
        while now < times[index]:
            while piece < last_piece and breaks[piece + 1] <= now:
                piece += 1
                phasor = _phasor(omega * now)
                before = value_with_phasor(breaks, table, piece - 1, now, phasor)
                after = value_with_phasor(breaks, table, piece, now, phasor)
                for i in range(n):
                    z[i] += kick[i] * (after - before)

            # Go to the next output time or break by whole steps, then by the binary digits of the rest.
            stop = times[index] if piece == last_piece else min(times[index], breaks[piece + 1])
            gap = stop - now
            done = 0.0
            level = 0
            h = step
            while gap - done > slack:
                while h > gap - done + slack:
                    level += 1
                    h /= 2
                if level != phasors_level:
                    phasors_level = level
                    for j in range(q):
                        node_phasors[j] = _phasor(omega * h * rule[0, j])
                t = now + done
                if taken % _STEPS_PER_PHASOR == 0:
                    phasor = _phasor(omega * t)
                for j in range(q):
                    z[n + j] = value_with_phasor(breaks, table, piece, t + h * rule[0, j], phasor * node_phasors[j])
                for i in range(n):
                    total = 0.0
                    for j in range(n + q):
                        total += propagators[level, i, j] * z[j]
                    change[i] = total
                for i in range(n):
                    z[i] += change[i]
                done += h
                taken += 1
                phasor *= node_phasors[q - 1]
            now = stop

        for row in range(len(C)):
            total = d[row] * z[n + q - 1]
            for j in range(n):
                total += C[row, j] * z[j]
            if row == 0 and abs(total) > largest:
                return out
            out[index, row] = total
    return out

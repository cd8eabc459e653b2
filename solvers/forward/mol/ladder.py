"""Exponential steps of any length for z′ = Az + bθ. They are exact while θ is a polynomial over each step.

A template for `specialise`, so that its cache follows the kernels of `curve`.
"""

import numpy as np

from solvers.forward.curve import turned
from solvers.parameters import Array
from solvers.runtime.codegen import inner, kernel


@inner(fastmath={"contract"}, _nrt=True)
def _rungs(A: Array, b: Array, step: float, depth: int, rule: Array, halves: Array) -> Array:
    """[F G] for h = step/2^k, k = 0 … depth, such that a step adds Fz + Gθ, with θ at the nodes `rule[0]`.

    The shortest comes from a Taylor series, and each longer one is two of the one before. F = e^{Ah} − I
    is kept without the identity, so that doubling loses no digits.
    """
    n, q = len(A), rule.shape[1]
    h = step / 2.0**depth
    rungs = np.empty((depth + 1, n, n + q))
    square, product = np.empty((n, n)), np.empty((n, n + q))
    for i in range(n):
        for j in range(n + q):
            twice = 0.0
            for k in range(n):
                twice += A[i, k] * (A[k, j] if j < n else b[k])
            weight, lag = (1.0, 0.5) if j < n else (rule[1, j - n], 1 - rule[0, j - n])
            rungs[depth, i, j] = h * weight * ((A[i, j] if j < n else b[i]) + h * lag * twice)
    for rung in range(depth, 0, -1):
        for i in range(n):
            for j in range(n):
                square[i, j] = rungs[rung, i, j]
        np.dot(square, rungs[rung], product)
        for i in range(n):
            for j in range(n):
                rungs[rung - 1, i, j] = 2 * rungs[rung, i, j] + product[i, j]
            for j in range(q):
                total = 0.0
                for k in range(q):
                    short = rungs[rung, i, n + k]
                    total += (short + product[i, n + k]) * halves[0, k, j] + short * halves[1, k, j]
                rungs[rung - 1, i, n + j] = total
    return rungs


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
    """Cz + dθ at `times`; NaN once its first entry passes `largest`.

    Each jump of θ, the one from zero at t = 0 included, adds that much of `kick` to z.
    The way to the next output time or break is covered by whole steps, then by the binary digits of the rest.
    """
    n, q = len(A), rule.shape[1]
    out = np.full((len(times), len(C)), np.nan)
    norm = 0.0
    for i in range(n):
        for j in range(n):
            norm = max(norm, abs(A[i, j]))
    if not norm * step < 1e30:
        return out
    depth = max(40, int(np.log2(norm * step + 1)) + 22)
    rungs = _rungs(A, b, step, depth, rule, halves)
    z, change, offsets = np.zeros(n + q), np.empty(n), np.empty(q, np.complex128)
    turn = 1 + 0j
    z[-1] = turned(breaks, table, np.intp(0), 0.0, turn)
    for i in range(n):
        z[i] = start[i] + kick[i] * z[-1]
    now, piece, turning, taken = 0.0, 0, -1, 0
    for index in range(len(times)):
        slack = max(step / 2.0**41, 4e-16 * times[index])
        while now < times[index]:
            while piece < len(table) - 1 and breaks[piece + 1] <= now:
                piece += 1
                turn = complex(np.cos(omega * now), np.sin(omega * now))
                jump = turned(breaks, table, piece, now, turn) - turned(breaks, table, piece - 1, now, turn)
                for i in range(n):
                    z[i] += kick[i] * jump
            stop = times[index] if piece == len(table) - 1 else min(times[index], breaks[piece + 1])
            rung, h, gap, done = 0, step, stop - now, 0.0
            while gap - done > slack:
                while h > gap - done + slack:
                    rung, h = rung + 1, h / 2
                if rung != turning:
                    turning = rung
                    for j in range(q):
                        offsets[j] = complex(np.cos(omega * h * rule[0, j]), np.sin(omega * h * rule[0, j]))
                t = now + done
                # e^{iωt} is turned on from step to step, and renewed before its round-off can add up.
                if taken % 16 == 0:
                    turn = complex(np.cos(omega * t), np.sin(omega * t))
                for j in range(q):
                    z[n + j] = turned(breaks, table, piece, t + h * rule[0, j], turn * offsets[j])
                for i in range(n):
                    total = 0.0
                    for j in range(n + q):
                        total += rungs[rung, i, j] * z[j]
                    change[i] = total
                for i in range(n):
                    z[i] += change[i]
                done += h
                taken += 1
                turn *= offsets[q - 1]
            now = stop
        for row in range(len(C)):
            total = d[row] * z[n + q - 1]
            for j in range(n):
                total += C[row, j] * z[j]
            if row == 0 and abs(total) > largest:
                return out
            out[index, row] = total
    return out

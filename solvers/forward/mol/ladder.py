"""Exponential steps of any length for z′ = Az + Bθ. They are exact while θ is a polynomial over each step.

A template for `specialise`, so that its cache follows the kernels of `curve`.
"""

import numpy as np

from solvers.forward.curve import turned
from solvers.parameters import Array
from solvers.runtime.codegen import kernel


@kernel(fastmath={"contract"})
def _rungs(system: Array, step: float, depth: int, rule: Array, halves: Array) -> Array:
    """[F G] for h = step/2^k, k = 0 … depth, such that a step adds Fz + Gθ, with θ at the nodes `rule[0]`.

    The shortest comes from a Taylor series, and each longer one is two of the one before. F = e^{Ah} − I
    is kept without the identity, so that doubling loses no digits.
    """
    n, q = len(system), rule.shape[1]
    h = step / 2.0**depth
    rungs = np.empty((depth + 1, n, n + q))
    square, product = np.empty((n, n)), np.empty((n, n + q))
    for i in range(n):
        for j in range(n + q):
            column = min(j, n)
            twice = 0.0
            for k in range(n):
                twice += system[i, k] * system[k, column]
            weight, lag = (1.0, 0.5) if j < n else (rule[1, j - n], 1 - rule[0, j - n])
            rungs[depth, i, j] = h * weight * (system[i, column] + h * lag * twice)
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
    system: Array,
    start: Array,
    readout: Array,
    step: float,
    rule: Array,
    halves: Array,
    omega: float,
    breaks: Array,
    table: Array,
    times: Array,
    largest: float,
) -> Array:
    """`readout` of (z, θ) at `times`, for `system` = [A B]; NaN once it passes `largest`.

    The way to the next output time or break is covered by whole steps, then by the binary digits of the rest.
    """
    n, q = len(system), rule.shape[1]
    out = np.full((len(times), len(readout)), np.nan)
    norm = 0.0
    for i in range(n):
        for j in range(n):
            norm = max(norm, abs(system[i, j]))
    if not norm * step < 1e30:
        return out
    depth = max(40, int(np.log2(norm * step + 1)) + 22)
    rungs = _rungs(system, step, depth, rule, halves)
    z, change, offsets = np.zeros(n + q), np.empty(n), np.empty(q, np.complex128)
    for i in range(n):
        z[i] = start[i]
    now, piece, turning = 0.0, 0, -1
    for index in range(1, len(times)):
        slack = max(step / 2.0**41, 4e-16 * times[index])
        while now < times[index]:
            while piece < len(table) - 1 and breaks[piece + 1] <= now:
                piece += 1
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
            now = stop
        for row in range(len(readout)):
            total = readout[row, n] * z[n + q - 1]
            for j in range(n):
                total += readout[row, j] * z[j]
            if abs(total) > largest:
                return out
            out[index, row] = total
    return out

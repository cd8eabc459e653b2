"""The period map of the loop linearised about its orbit, and Arnoldi's process on it.

A perturbation is one vector: the law's states, the integrands of its period means over the last period, the
plant's past inputs, and the plant's state. The means are rebuilt from their integrands at the start of each
map; carried along instead, each would add a false multiplier at 1.
"""

from __future__ import annotations

import numpy as np

from solvers.parameters import Array
from solvers.runtime.codegen import kernel

_WEIGHTS = (1 / 6, 1 / 3, 1 / 3, 1 / 6)
_NEXT_STAGE = (0.5, 0.5, 1.0, 0.0)


@kernel(fastmath={"contract", "reassoc"})
def advance(vector: Array, periods: int, law: tuple, plant: tuple, past: Array) -> None:
    """Carry `vector` through `periods` periods in place, by the classical Runge–Kutta method.

    `law` is (states, means, rows, columns, table): `table[i, e]` is entry (`rows[e]`, `columns[e]`) of the
    Jacobian at half step i, from (states, means, Θ) to (the states' rates times the step, the integrands). The
    first state drives the plant. `plant` holds the arrays of a `Sampled` and the number of past inputs.
    """
    states, means, rows, columns, table = law
    matrix, lags, window, depth = plant
    steps, size, modes = len(table) // 2, states + means, matrix.shape[1] - 4
    old = vector[states : states + 4 * steps * means]
    offset = states + len(old)
    x, trial, rate, total = np.zeros(size), np.zeros(size + 1), np.zeros(size), np.zeros(size)
    known, found = np.zeros(len(matrix)), np.zeros(modes + 4)
    for i in range(states):
        x[i] = vector[i]
    for stage in range(4 * steps):
        for i in range(means):
            x[states + i] += _WEIGHTS[stage % 4] * old[stage * means + i] / steps
    for j in range(depth):
        past[j] = vector[offset + j]
    for j in range(len(window)):
        known[0] += window[j] * past[depth - 1 - j]
    for i in range(len(vector) - offset - depth):
        known[i] = vector[offset + depth + i]
    now = depth - 1
    for _ in range(periods):
        for step in range(steps):
            for j in range(len(lags)):
                known[modes + j] = past[now - lags[j]]
            for i in range(modes + 4):
                found[i] = 0.0
            for j in range(len(known)):
                value = known[j]
                for i in range(modes + 4):
                    found[i] += value * matrix[j, i]
            for i in range(modes):
                known[i] = found[4 + i]
            for i in range(size):
                trial[i], total[i] = x[i], x[i]
            for stage in range(4):
                half = (stage + 1) // 2
                trial[size] = found[half]
                for i in range(size):
                    rate[i] = 0.0
                for e in range(len(rows)):
                    rate[rows[e]] += table[2 * step + half, e] * trial[columns[e]]
                for i in range(means):
                    slot, fresh = (4 * step + stage) * means + i, rate[states + i]
                    rate[states + i], old[slot] = (fresh - old[slot]) / steps, fresh
                for i in range(size):
                    total[i] += _WEIGHTS[stage] * rate[i]
                    trial[i] = x[i] + _NEXT_STAGE[stage] * rate[i]
            x, total = total, x
            now += 1
            past[now] = x[0] + found[3]
    for i in range(states):
        vector[i] = x[i]
    for j in range(depth):
        vector[offset + j] = past[now - depth + 1 + j]
    for i in range(len(vector) - offset - depth):
        vector[offset + depth + i] = known[i]


@kernel(fastmath={"contract", "reassoc"})
def arnoldi(basis: Array, hessenberg: Array, first: int, last: int, periods: int, law: tuple, plant: tuple) -> None:
    """Add the Krylov vectors `first` + 1 to `last` of the map over `periods` periods."""
    past = np.zeros(plant[3] + periods * (len(law[4]) // 2))
    length = basis.shape[1]
    for k in range(first, last):
        vector = basis[k + 1]
        for i in range(length):
            vector[i] = basis[k, i]
        advance(vector, periods, law, plant, past)
        for sweep in range(2 * (k + 1)):
            j, overlap = sweep % (k + 1), 0.0
            for i in range(length):
                overlap += basis[j, i] * vector[i]
            for i in range(length):
                vector[i] -= overlap * basis[j, i]
            hessenberg[j, k] += overlap
        square = 0.0
        for i in range(length):
            square += vector[i] ** 2
        hessenberg[k + 1, k] = np.sqrt(square)
        scale = 1 / np.sqrt(square) if square > 0 else 0.0
        for i in range(length):
            vector[i] *= scale

"""The loops of numerical motion planning: each harmonic in t is an ODE in x, marched by extrapolation.

This is a template for `specialise`, which supplies the equation and the data at x = 0.
"""

from typing import Any

import numpy as np

from solvers.parameters import Array
from solvers.runtime.codegen import kernel

ORDER: Any = None  # of the equation in x
highest: Any = None  # (u, u_x, u_t, u_tt, x, t, p) -> the highest derivative in x, and the size of its terms
start: Any = None  # (t, p) -> u and u_x at x = 0

SUBSTEPS = (2, 4, 6, 8, 12, 16)
"""Midpoint steps per extrapolated step: order 12, in a sequence that amplifies round-off less than tenfold."""


@kernel(fastmath={"contract", "reassoc"})
def _derivative(
    x: float, state: Array, p: Array, basis: Array, live: Array, gate: float, work: Array, out: Array
) -> None:
    """d/dx of the harmonics. Rows 2k and 2k + 1 of `state[j]` and `basis` belong to cos kωt and sin kωt.

    Round-off in harmonic k would grow like exp(x√(kω/2)), so it stays zero until it is `live`: until it
    rises above `gate` times the size of the equation's terms.
    """
    rows, phases = basis.shape
    omega = p[-3]
    work[:] = 0.0
    for row in range(rows):
        if live[row // 2]:
            rate = omega * (row // 2)
            value, slope = state[0, row], state[ORDER - 1, row]
            speed = rate * (state[0, row + 1] if row % 2 == 0 else -state[0, row - 1])
            for j in range(phases):
                work[0, j] += value * basis[row, j]
                work[1, j] += slope * basis[row, j]
                work[2, j] += speed * basis[row, j]
                work[3, j] -= rate * rate * value * basis[row, j]
    scale = 0.0
    for j in range(phases):
        t = 2 * np.pi * j / (phases * omega)
        work[0, j], terms = highest(work[0, j], work[1, j], work[2, j], work[3, j], x, t, p)
        scale = max(scale, terms)
    top = ORDER - 1
    for row in range(rows):
        total = 0.0
        for j in range(phases):
            total += work[0, j] * basis[row, j]
        out[0, row] = state[top, row]
        out[top, row] = total * (2.0 if row > 1 else 1.0) / phases
    for k in range(rows // 2):
        if not live[k]:
            live[k] = np.hypot(out[top, 2 * k], out[top, 2 * k + 1]) > gate * scale
            if not live[k]:
                out[top, 2 * k] = out[top, 2 * k + 1] = 0.0


@kernel
def _step(
    x: float,
    width: float,
    state: Array,
    p: Array,
    basis: Array,
    live: Array,
    gate: float,
    work: Array,
    y: Array,
) -> None:
    """One Gragg–Bulirsch–Stoer step, in place. It works on increments, to keep their digits."""
    first, slope, older, newer, trial, total = y[0], y[1], y[2], y[3], y[4], y[5]
    rows = state.shape[1]
    _derivative(x, state, p, basis, live, gate, work, first)
    total[:] = 0.0
    for count in SUBSTEPS:
        h = width / count
        weight = 1.0
        for other in SUBSTEPS:
            if other != count:
                weight *= count**2 / (count**2 - other**2)
        for i in range(ORDER):
            for row in range(rows):
                older[i, row], newer[i, row] = 0.0, h * first[i, row]
        for sub in range(1, count):
            for i in range(ORDER):
                for row in range(rows):
                    trial[i, row] = state[i, row] + newer[i, row]
            _derivative(x + sub * h, trial, p, basis, live, gate, work, slope)
            for i in range(ORDER):
                for row in range(rows):
                    older[i, row], newer[i, row] = newer[i, row], older[i, row] + 2 * h * slope[i, row]
        for i in range(ORDER):
            for row in range(rows):
                total[i, row] += weight * newer[i, row]
    for i in range(ORDER):
        for row in range(rows):
            state[i, row] += total[i, row]


@kernel
def march(table: Array, lengths: Array, stations: Array, level: int, steps: int, basis: Array, field: Array) -> None:
    """Fill `field[member, station, derivative, row]`, taking about `steps` steps along the whole length."""
    rows, phases = basis.shape
    work, y = np.empty((4, phases)), np.empty((6, ORDER, rows))
    state, live = np.empty((ORDER, rows)), np.empty(rows // 2, np.bool_)
    gate = 1e-15 * (1 + level % 2)  # It alternates, so that the difference of two levels shows its effect.
    for member in range(len(table)):
        p = table[member]
        state[:] = 0.0
        for j in range(phases):
            data = start(2 * np.pi * j / (phases * p[-3]), p)
            for i in range(ORDER):
                for row in range(min(rows, 6)):
                    state[i, row] += data[i] * basis[row, j] * (2.0 if row > 1 else 1.0) / phases
        for i in range(ORDER):
            noise = 0.0
            for row in range(rows):
                noise = max(noise, 1e-15 * abs(state[i, row]))
            for row in range(rows):
                if abs(state[i, row]) < noise:
                    state[i, row] = 0.0
        for k in range(rows // 2):
            live[k] = k < 3
        here = 0.0
        for station in range(len(stations)):
            # Where stations lie closer than steps, the floor keeps successive resolutions different.
            gap = stations[station] - here
            pieces = max(int(np.ceil(steps * gap)), 1 + level % 2) if gap > 0 else 0
            for piece in range(pieces):
                width = lengths[member] * gap / pieces
                _step(lengths[member] * here + piece * width, width, state, p, basis, live, gate, work, y)
            here = stations[station]
            for i in range(ORDER):
                for row in range(rows):
                    field[member, station, i, row] = state[i, row]

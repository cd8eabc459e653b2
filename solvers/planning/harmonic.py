"""The loops of numerical motion planning: each harmonic in t is an ODE in x, marched by extrapolation.

They are compiled once for all plants. The equation comes as a C function, `highest(samples, phases, x, p)`. It
reads u, u_x, u_t and u_tt at the phases from the rows of `samples`, writes the highest derivative in x over the
first row, and returns the size of the equation's terms. `p` holds the parameters, ω third from last.
"""

from typing import Any

import numpy as np

from solvers.parameters import Array
from solvers.runtime.codegen import kernel

SIGNATURE = "float64(CPointer(float64), int64, float64, CPointer(float64))"

_SUBSTEPS = np.array([2, 4, 6, 8, 12, 16])
"""Midpoint steps per extrapolated step: order 12, in a sequence that amplifies round-off less than tenfold."""
_WEIGHTS = np.array([np.prod([n**2 / (n**2 - m**2) for m in _SUBSTEPS if m != n]) for n in _SUBSTEPS])


@kernel(fastmath={"contract", "reassoc"})
def _derivative(
    highest: Any, x: float, state: Array, p: Array, basis: Array, live: Array, gate: float, samples: Array, out: Array
) -> None:
    """d/dx of u and, in the second half of `state`, of u_x. Rows 2k and 2k + 1 belong to cos kωt and sin kωt.

    Round-off in harmonic k would grow like exp(x√(kω/2)), so it stays zero until it is `live`: until it rises above
    `gate` times the size of the equation's terms.
    """
    rows, phases = basis.shape
    top = len(state) - rows
    for j in range(phases):
        samples[0, j] = samples[1, j] = samples[2, j] = samples[3, j] = 0.0
    for row in range(rows):
        if live[row // 2]:
            rate = p[-3] * (row // 2)
            value, slope = state[row], state[top + row]
            speed = rate * (state[row + 1] if row % 2 == 0 else -state[row - 1])
            for i, factor in enumerate((value, slope, speed, -rate * rate * value)):
                for j in range(phases):
                    samples[i, j] += factor * basis[row, j]
    floor = gate * highest(samples.ctypes, phases, x, p.ctypes)
    for row in range(rows):
        total = 0.0
        for j in range(phases):
            total += samples[0, j] * basis[row, j]
        out[row] = state[top + row]
        out[top + row] = total * (2.0 if row > 1 else 1.0) / phases
    for k in range(rows // 2):
        if not live[k]:
            live[k] = np.hypot(out[top + 2 * k], out[top + 2 * k + 1]) > floor
            if not live[k]:
                out[top + 2 * k] = out[top + 2 * k + 1] = 0.0


@kernel
def march(
    highest: Any, table: Array, start: Array, edges: Array, stops: Array, basis: Array, gate: float, field: Array
) -> None:
    """Take Gragg–Bulirsch–Stoer steps from `start[member]` between `edges[member]`, and fill `field[member, station]`.

    A station lies at the edge that `stops` gives. Steps work on increments, to keep their digits.
    """
    rows, phases = basis.shape
    size = start.shape[1]
    samples, live, work = np.empty((4, phases)), np.empty(rows // 2, np.bool_), np.zeros((6, size))
    state, slope, older, newer, trial, total = work[0], work[1], work[2], work[3], work[4], work[5]
    for member in range(len(table)):
        p, station = table[member], 0
        for i in range(size):
            state[i] = start[member, i]
        for k in range(rows // 2):
            live[k] = k < 3
        for edge in range(edges.shape[1]):
            while station < len(stops) and stops[station] == edge:
                for i in range(size):
                    field[member, station, i] = state[i]
                station += 1
            if station == len(stops):
                break
            x, width = edges[member, edge], edges[member, edge + 1] - edges[member, edge]
            for column in range(len(_SUBSTEPS)):
                h = width / _SUBSTEPS[column]
                for sub in range(_SUBSTEPS[column]):
                    for i in range(size):
                        if sub == 0:
                            older[i] = newer[i] = 0.0
                        trial[i] = state[i] + newer[i]
                    _derivative(highest, x + sub * h, trial, p, basis, live, gate, samples, slope)
                    for i in range(size):
                        older[i], newer[i] = newer[i], older[i] + (2 * h if sub else h) * slope[i]
                for i in range(size):
                    total[i] = (total[i] if column else 0.0) + _WEIGHTS[column] * newer[i]
            for i in range(size):
                state[i] += total[i]

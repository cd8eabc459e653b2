"""The loops of numerical marching: each harmonic in t is an ODE in x, marched by extrapolation.

The steps are those of Gragg, Bulirsch and Stoer (Hairer, Nørsett and Wanner, Solving Ordinary Differential Equations I,
section II.9).

They are compiled once for all plants. The equation comes as the address of a C function,
`highest(samples, count, x, p)`. It reads the samples of u, u_x, u_t, u_tt and 1 from the rows of `samples`, writes the
highest derivative in x over the first row, and returns the size of the equation's terms. `p` holds the parameters,
ω third from last.
"""

import math

import numpy as np

from solvers.parameters import Array
from solvers.runtime.codegen import inner, kernel
from solvers.runtime.vectors import returned_by

SIGNATURE = "float64(CPointer(float64), int64, float64, CPointer(float64))"

_SUBSTEPS = np.array([2, 4, 6, 8, 12, 16])
"""Midpoint steps per extrapolated step: order 12, in a sequence that amplifies round-off less than tenfold."""
_WEIGHTS = np.array([np.prod([n**2 / (n**2 - m**2) for m in _SUBSTEPS if m != n]) for n in _SUBSTEPS])
# Rounding in their sum would stretch every step alike. The smallest weight takes it up.
_WEIGHTS[0] += math.fsum([1, *-_WEIGHTS])


@inner(fastmath={"contract", "reassoc"})
def _derivative(
    highest: int,
    x: float,
    state: Array,
    p: Array,
    tables: Array,
    live: Array,
    gate: float,
    samples: Array,
    out: Array,
) -> None:
    """d/dx of u and, in the second half of `state`, of u_x. Each has its real parts and then its imaginary parts.

    Round-off in harmonic k would grow like exp(x√(kω/2)), so it stays zero until it is `live`: until it rises above
    `gate` times the size of the equation's terms.
    """
    _, rows, count = tables.shape
    harmonics = rows // 2
    top = len(state) - rows  # Where u_x starts; 0 if the equation is of first order.
    # Synthesis: the samples of u, u_x, u_t and u_tt.
    for j in range(count):
        samples[0, j] = samples[1, j] = samples[2, j] = samples[3, j] = 0.0
    for row in range(rows):
        is_real = row < harmonics
        k = row if is_real else row - harmonics
        if live[k]:
            rate = p[-3] * k
            value = state[row]
            speed = rate * (-state[harmonics + k] if is_real else state[k])
            for i, factor in enumerate((value, state[top + row], speed, -rate * rate * value)):
                for j in range(count):
                    samples[i, j] += factor * tables[0, row, j]
    floor = gate * returned_by(highest, samples, count, x, p)
    # Analysis: the harmonics of the highest derivative.
    for row in range(rows):
        total = 0.0
        for j in range(count):
            total += samples[0, j] * tables[1, row, j]
        out[row] = state[top + row]
        out[top + row] = total
    for k in range(harmonics):
        if not live[k]:
            live[k] = np.hypot(out[top + k], out[top + harmonics + k]) > floor
            if not live[k]:
                out[top + k] = out[top + harmonics + k] = 0.0


@kernel
def march(
    highest: int, table: Array, start: Array, edges: Array, stops: Array, tables: Array, gate: float, field: Array
) -> None:
    """Take Gragg–Bulirsch–Stoer steps from `start[member]` between `edges[member]`, and fill `field[member, station]`.

    `tables` holds the synthesis and the transposed analysis of a `Sampling`. A station lies at the edge that `stops`
    gives. Steps work on increments, to keep their digits.
    """
    _, rows, count = tables.shape
    size = start.shape[1]
    samples = np.empty((5, count))
    for j in range(count):
        samples[4, j] = tables[0, 0, j]
    live = np.empty(rows // 2, np.bool_)
    state = np.zeros(size)
    slope = np.zeros(size)
    older = np.zeros(size)
    newer = np.zeros(size)
    trial = np.zeros(size)
    total = np.zeros(size)
    for member in range(len(table)):
        p = table[member]
        station = 0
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
            x = edges[member, edge]
            width = edges[member, edge + 1] - x
            # Each column crosses the step by the midpoint rule, and `_WEIGHTS` extrapolate them to h = 0.
            for column in range(len(_SUBSTEPS)):
                h = width / _SUBSTEPS[column]
                for sub in range(_SUBSTEPS[column]):
                    for i in range(size):
                        if sub == 0:
                            older[i] = newer[i] = 0.0
                        trial[i] = state[i] + newer[i]
                    _derivative(highest, x + sub * h, trial, p, tables, live, gate, samples, slope)
                    for i in range(size):
                        leap = older[i] + (2 * h if sub else h) * slope[i]
                        older[i] = newer[i]
                        newer[i] = leap
                for i in range(size):
                    total[i] = (total[i] if column else 0.0) + _WEIGHTS[column] * newer[i]
            for i in range(size):
                state[i] += total[i]

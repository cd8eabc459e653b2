"""The integral of a delay line under its kernel. A template for `specialise`, to follow the kernels of `curve`."""

import numpy as np

from solvers.forward.curve import piece_at, turned, value_at
from solvers.parameters import Array
from solvers.runtime.codegen import kernel


@kernel(fastmath={"contract"})
def convolve(
    omega: float,
    breaks: Array,
    table: Array,
    density_breaks: Array,
    density: Array,
    edges: Array,
    nodes: Array,
    weights: Array,
    times: Array,
) -> Array:
    """∫ w(σ) f(t − σ) dσ at `times`, over that part of the curve f which the kernel w reaches.

    A Gauss rule runs between the `edges`, which include the breaks of w, and the breaks of f. Where f is
    periodic, whole panels are summed once for all times.
    """
    panels, harmonics = len(edges) - 1, table.shape[1]
    periodic = len(table) == 1 and table.shape[2] == 1
    sums = np.zeros((panels + 1, harmonics), np.complex128)
    for panel in range(panels * periodic):
        width, part = edges[panel + 1] - edges[panel], piece_at(density_breaks, edges[panel])
        for k in range(harmonics):
            gain = 0j
            for j in range(len(nodes)):
                at = edges[panel] + width * nodes[j]
                gain += weights[j] * turned(density_breaks, density, part, at, 0j) * np.exp(-1j * k * omega * at)
            sums[panel + 1, k] = sums[panel, k] + width * gain * table[0, k, 0]
    out = np.zeros(len(times))
    for index, t in enumerate(times):
        low, high = max(0.0, t - breaks[-1]), min(edges[-1], t - breaks[0])
        panel, piece, total = piece_at(edges, low), piece_at(breaks, t - low), 0.0
        while low < high:
            if periodic and low == edges[panel] and edges[panel + 1] <= high:
                last = panels if high == edges[-1] else piece_at(edges, high)
                turn, gain = complex(np.cos(omega * t), np.sin(omega * t)), 0j
                for k in range(harmonics - 1, -1, -1):
                    gain = gain * turn + sums[last, k] - sums[panel, k]
                total, low, panel = total + gain.real, edges[last], last
                continue
            while piece > 0 and t - breaks[piece] <= low:
                piece -= 1
            stop, part = min(high, edges[panel + 1], t - breaks[piece]), piece_at(density_breaks, low)
            for j in range(len(nodes)):
                at = low + (stop - low) * nodes[j]
                weight = (stop - low) * weights[j] * turned(density_breaks, density, part, at, 0j)
                total += weight * value_at(omega, breaks, table, piece, t - at)
            low, panel = stop, panel + (stop == edges[panel + 1])
        out[index] = total
    return out

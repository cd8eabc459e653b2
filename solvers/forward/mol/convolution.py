"""The integral of a delay line under its kernel. A template for `specialise`, to follow the kernels of `curve`."""

import numpy as np

from solvers.forward.curve import piece_at, value_at, value_with_phasor
from solvers.parameters import Array
from solvers.runtime.codegen import inner, kernel


@inner(fastmath={"contract"}, _nrt=True)
def _running_gains(
    omega: float, harmonics: Array, density_breaks: Array, density: Array, edges: Array, nodes: Array, weights: Array
) -> Array:
    """cₖ ∫ w(σ) e^{−ikωσ} dσ from 0 to each of the `edges`, of shape (edges, harmonics)."""
    gains = np.zeros((len(edges), len(harmonics)), np.complex128)
    for panel in range(len(edges) - 1):
        width = edges[panel + 1] - edges[panel]
        density_piece = piece_at(density_breaks, edges[panel])
        for k in range(len(harmonics)):
            mean = 0j
            for j in range(len(nodes)):
                sigma = edges[panel] + width * nodes[j]
                w = value_with_phasor(density_breaks, density, density_piece, sigma, 0j)
                mean += weights[j] * w * np.exp(-1j * k * omega * sigma)
            gains[panel + 1, k] = gains[panel, k] + width * mean * harmonics[k]
    return gains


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

    Args:
        omega, breaks, table: f as a `Curve`.
        density_breaks, density: the breaks and the table of w.
        edges: of the panels in σ. They include the breaks of w, and a panel is cut again at those of f.
        nodes, weights: the Gauss rule of a panel, on [0, 1].
    """
    panels = len(edges) - 1
    # For a sum of sines, whole panels are integrated once for all times.
    is_periodic = len(table) == 1 and table.shape[2] == 1
    summed_edges = edges if is_periodic else edges[:1]
    gains = _running_gains(omega, table[0, :, 0], density_breaks, density, summed_edges, nodes, weights)

    out = np.zeros(len(times))
    for index, t in enumerate(times):
        # What is left to integrate is low < σ < high.
        low = max(0.0, t - breaks[-1])
        high = min(edges[-1], t - breaks[0])
        panel = piece_at(edges, low)
        piece = piece_at(breaks, t - low)
        total = 0.0
        while low < high:
            if is_periodic and low == edges[panel] and edges[panel + 1] <= high:
                last = panels if high == edges[-1] else piece_at(edges, high)
                phasor = complex(np.cos(omega * t), np.sin(omega * t))
                series = 0j
                for k in range(table.shape[1] - 1, -1, -1):
                    series = series * phasor + gains[last, k] - gains[panel, k]
                total += series.real
                low = edges[last]
                panel = last
                continue
            while piece > 0 and t - breaks[piece] <= low:
                piece -= 1
            stop = min(high, edges[panel + 1], t - breaks[piece])
            density_piece = piece_at(density_breaks, low)
            for j in range(len(nodes)):
                sigma = low + (stop - low) * nodes[j]
                w = value_with_phasor(density_breaks, density, density_piece, sigma, 0j)
                total += (stop - low) * weights[j] * w * value_at(omega, breaks, table, piece, t - sigma)
            low = stop
            if stop == edges[panel + 1]:
                panel += 1
        out[index] = total
    return out

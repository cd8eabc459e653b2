"""A box of loop parameters that nothing was tuned to."""

from __future__ import annotations

import numpy as np
from scipy.stats import qmc

from solvers import Array

PLANTS = ("diffusion", "rad", "transport", "uniform-delay", "exponential-delay")
BOX = (
    "ω from 5 to 40, a from 0.05 to 0.5 and K from 0.05 to 1 (log-uniform), y* within ±20 and a start 0.5 to 4 from "
    "the optimum on either side, with c = 10 and 160 s"
)


def box(count: int) -> dict[str, Array]:
    """`count` scrambled Sobol points of `BOX`, a power of two; always the same ones."""
    unit = qmc.Sobol(5, rng=0).random(count).T
    side = 2 * unit[4] - 1
    return {
        "omega": 5 * 8 ** unit[0],
        "a": 0.05 * 10 ** unit[1],
        "K": 0.05 * 20 ** unit[2],
        "y_star": 40 * unit[3] - 20,
        "Theta_0": 2 + np.copysign(0.5 + 3.5 * np.abs(side), side),
        "horizon": np.full(count, 160.0),
    }

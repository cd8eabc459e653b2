"""Two boxes of loop settings: the one on which the default law was chosen, and one that was held out from that.

The held-out box was fixed before any loop of it was run. It is only worth something while it stays as it is, and while
no law is changed to suit it.
"""

from __future__ import annotations

import numpy as np
from scipy.stats import qmc

from bench.cases import sobol
from solvers import Array, Values

PLANTS = ("diffusion", "rad", "transport", "uniform-delay", "exponential-delay")
BOX = (
    "ω from 5 to 40, a from 0.05 to 0.5 and K from 0.05 to 1 (log-uniform), y* within ±20 and a start 0.5 to 4 from "
    "the optimum on either side, with c = 10 and 160 s"
)
"""The default law was chosen on these plants and ranges."""

HELD_OUT_PLANTS = ("beam", "damped-wave", "delay-diffusion", "heat-exchanger", "schrodinger")
"""All the built-in linear plants on an interval that were added after the default law was chosen."""

HELD_OUT_BOX = (
    "ω, a, K, c and |H| each from half to twice the plant's default (log-uniform), a maximum or a minimum, y* within "
    "±100 and a start 2 to 40 times a from the optimum on either side, for twice the default horizon"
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


def held_out_box(defaults: Values, count: int) -> dict[str, Array]:
    """`count` Sobol points of `HELD_OUT_BOX` about a plant's `defaults`, which are a batch of one."""
    *factors, kind, level, start = sobol(count, 8, seed=8191)
    scattered = zip(("omega", "a", "K", "c", "H"), factors, strict=True)
    given = {name: defaults[name] * 2 ** (2 * unit - 1) for name, unit in scattered}
    side = 2 * start - 1
    distance = np.copysign(2 + 38 * np.abs(side), side) * given["a"]
    return given | {
        "H": np.where(kind < 0.5, -1, 1) * np.abs(given["H"]),
        "y_star": 200 * level - 100,
        "Theta_0": defaults["Theta_star"] + distance,
        "horizon": np.full(count, 2 * defaults["horizon"][0]),
    }

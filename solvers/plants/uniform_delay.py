"""The mean of the input over the last D seconds: P(s) = (1 − e^{−sD})/(sD), which vanishes at ωD = 2πn."""

import numpy as np

from solvers import PAPER_SETTINGS, DelayLine, Dither, Plant, Values


def exact(p: Values) -> Dither:
    return Dither.through(lambda s: np.where(s == 0, 1, -s * p["D"] / np.expm1(-s * p["D"])), p)


plant = Plant(
    "u_t = u_x",
    right="u = theta",
    part=DelayLine("1"),
    exact=exact,
    settings=PAPER_SETTINGS,
    summary="uniformly distributed delay",
)

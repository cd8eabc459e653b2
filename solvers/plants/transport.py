"""A pure delay: P(s) = e^{−sD}."""

import numpy as np

from solvers import PAPER_SETTINGS, DelayLine, Dither, Plant, Values


def exact(p: Values) -> Dither:
    return Dither.through(lambda s: np.exp(s * p["D"]), p)


plant = Plant(
    "u_t = u_x",
    right="u = theta",
    parameters={"D": 3},
    part=DelayLine(),
    exact=exact,
    settings=PAPER_SETTINGS,
    summary="pure delay",
)

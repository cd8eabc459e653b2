"""The heat equation, the paper's main example: P(s) = 1/cosh(D√s)."""

import numpy as np

from solvers import PAPER_SETTINGS, Dither, Plant, Values


def exact(p: Values) -> Dither:
    return Dither.through(lambda s: np.cosh(p["D"] * np.sqrt(s)), p)


plant = Plant(
    "u_t = u_xx", left="u_x = 0", right="u = theta", exact=exact, settings=PAPER_SETTINGS, summary="heat conduction"
)

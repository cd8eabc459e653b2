"""A string, free at x = 0. The dither's field is r + a cos ωx sin ωt."""

from dataclasses import replace

import numpy as np

from solvers import PAPER_SETTINGS, BoundaryDamper, Dither, Plant, Values


def exact(p: Values) -> Dither:
    slope = Dither.through(lambda s: s * np.sinh(s * p["D"]), p)
    return replace(Dither.through(lambda s: np.cosh(s * p["D"]), p), slope=slope.harmonics)


plant = Plant(
    "u_tt = u_xx",
    left="u_x = 0",
    right="u = theta",
    part=BoundaryDamper(),
    exact=exact,
    settings=PAPER_SETTINGS,
    summary="vibrating string",
)

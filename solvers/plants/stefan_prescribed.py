"""The paper's Stefan plant: heat conduction behind a boundary that recedes as prescribed.

The data at x = 0 fix the dither's field whatever the boundary does, so S is that of diffusion read at x = s(t).
"""

import numpy as np

from solvers import NON_NEGATIVE, PAPER_SETTINGS, POSITIVE, Dither, Parameter, Plant, PrescribedBoundary, Values
from solvers.planning.stefan import along_boundary


def exact(p: Values) -> Dither:
    return along_boundary(np.cosh, p["k_t"], p)


plant = Plant(
    "u_t = u_xx",
    left="u_x = 0",
    right="u = theta",
    parameters=[
        Parameter("k_t", 1.0, "initial length", POSITIVE),
        Parameter("k_b", 0.05, "rate at which the boundary recedes", NON_NEGATIVE),
    ],
    settings={**PAPER_SETTINGS, "horizon": 60},
    part=PrescribedBoundary("k_t*exp(-k_b*t)"),
    exact=exact,
    summary="heat conduction in a shrinking domain",
)

"""A delay with the weight e^{−μσ} on 0 < σ < D: P(s) = m(s + μ)/m(μ), where m(z) = (1 − e^{−zD})/z."""

import numpy as np

from solvers import LENGTH, PAPER_SETTINGS, Array, DelayLine, Dither, Parameter, Plant, Values


def exact(p: Values) -> Dither:
    def mass(z: Array) -> Array:
        return np.where(z == 0, p["D"], -np.expm1(-z * p["D"]) / z)

    return Dither.through(lambda s: mass(p["mu"]) / mass(s + p["mu"]), p)


plant = Plant(
    "u_t = u_x",
    right="u = theta",
    parameters=[LENGTH.at(3), Parameter("mu", 1.0, "decay rate of the kernel")],
    part=DelayLine("exp(-mu*sigma)"),
    exact=exact,
    settings=PAPER_SETTINGS,
    summary="exponentially distributed delay",
)

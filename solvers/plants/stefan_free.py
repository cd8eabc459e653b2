"""The one-phase Stefan problem: a heat flux moves a melting front, whose position is the output.

The paper's a = 0.2 and Θ* = 2 at ω = 10 would supercool the liquid 200 times past the bound, hence the settings.
"""

from solvers import PAPER_SETTINGS, POSITIVE, Dither, FreeBoundary, Parameter, Plant, Values
from solvers.planning.stefan import front_flux


def exact(p: Values) -> Dither:
    return front_flux(plant.system, p)


plant = Plant(
    "u_t = alpha*u_xx",
    left="-k*u_x = theta",
    right="u = T_m",
    parameters=[
        Parameter("alpha", 1.0, "thermal diffusivity of the liquid", POSITIVE),
        Parameter("k", 1.0, "thermal conductivity of the liquid", POSITIVE),
        Parameter("latent", 1.0, "latent heat per unit volume", POSITIVE),
        Parameter("T_m", 0.0, "melting temperature"),
    ],
    settings={**PAPER_SETTINGS, "a": 0.05, "r": 0.8, "Theta_star": 0.8, "Theta_0": 0.4, "horizon": 60, "band": 0.1},
    part=FreeBoundary("latent*s_t = -k*u_x"),
    exact=exact,
    summary="melting front",
)

"""Diffusion with a cubic sink. The steady state blows up inside the domain once √γ |r| D reaches 1.854."""

from solvers import PAPER_SETTINGS, Parameter, Plant

plant = Plant(
    "u_t = u_xx - gamma*u**3",
    left="u_x = 0",
    right="u = theta",
    parameters=[Parameter("gamma", 0.25, "strength of the sink")],
    settings={**PAPER_SETTINGS, "r": 2, "horizon": 60},
    summary="diffusion with a cubic sink",
)

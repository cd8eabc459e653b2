"""Diffusion whose coefficient grows with the state: the most nonlinear of the built-in plants."""

from solvers import PAPER_SETTINGS, Plant

plant = Plant(
    "u_t = dx((1/2 + u**2/8)*u_x)",
    left="u_x = 0",
    right="u = theta",
    settings={**PAPER_SETTINGS, "r": 2, "horizon": 60},
    summary="state-dependent diffusivity",
)

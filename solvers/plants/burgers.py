"""Viscous Burgers flow."""

from solvers import PAPER_SETTINGS, Plant

plant = Plant(
    "u_t + u*u_x = u_xx",
    left="u_x = 0",
    right="u = theta",
    settings={**PAPER_SETTINGS, "r": 2, "horizon": 60},
    summary="viscous Burgers flow",
)

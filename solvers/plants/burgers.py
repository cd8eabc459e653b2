"""Viscous Burgers flow."""

from solvers import Plant

plant = Plant(
    "u_t + u*u_x = u_xx",
    left="u_x = 0",
    right="u = theta",
    settings={"r": 2, "horizon": 60},
    summary="viscous Burgers flow",
)

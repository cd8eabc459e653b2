"""Diffusion whose coefficient grows with the state: the most nonlinear of the built-in plants."""

from solvers import Plant

plant = Plant(
    "u_t = dx((1/2 + u**2/8)*u_x)",
    left="u_x = 0",
    right="u = theta",
    settings={"r": 2, "horizon": 60},
    summary="state-dependent diffusivity",
)

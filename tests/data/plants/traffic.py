# Traffic that flows towards a bottleneck at x = 0.
from solvers import Plant

plant = Plant(
    "u_t = vf*(1 - 2*u/jam)*u_x",
    right="u = theta",
    parameters={"D": 1, "vf": 1, "jam": 1},
    settings={"omega": 1, "a": 0.02, "K": 0.05, "c": 10, "Theta_star": 0.25, "Theta_0": 0.1, "horizon": 300, "r": 0.25},
)

# Shallow water waves.
from solvers import Plant

plant = Plant(
    "u_t = (speed + u)*u_x + eps*u_xxx",
    left=["u_x = 0", "u_xx = 0"],
    right="u = theta",
    parameters={"D": 1.5, "speed": 1, "eps": 1},
    settings={"omega": 10, "a": 0.2, "K": 0.2, "c": 10, "horizon": 120, "r": 2},
)

# A flame front.
from solvers import Plant

plant = Plant(
    "u_t = -u_xxxx - lam*u_xx - u*u_x",
    left=["u_x = 0", "u_xxx = 0"],
    right=["u = theta", "u_x = 0"],
    parameters={"D": 1.5, "lam": 1},
    settings={"omega": 10, "a": 0.2, "K": 0.2, "c": 10, "horizon": 120, "r": 2},
)

# A damped beam with a free tip.
from solvers import Plant

plant = Plant(
    "u_tt + drag*u_t + EI*(u_xxxx + kv*u_xxxxt) = 0",
    left=["u_xx = 0", "u_xxx = 0"],
    right=["u = theta", "u_x = 0"],
    parameters={"D": 1, "EI": 1, "drag": 1, "kv": 0.01},
    settings={"omega": 10, "a": 0.2, "K": 0.2, "c": 10, "horizon": 120},
)

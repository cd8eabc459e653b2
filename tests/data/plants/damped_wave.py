# A string with drag and Kelvin–Voigt damping.
from solvers import Plant

plant = Plant(
    "u_tt + drag*u_t = u_xx + kv*u_xxt",
    left="u_x = 0",
    right="u = theta",
    parameters={"D": 1, "drag": 1, "kv": 0.05},
    settings={"omega": 10, "a": 0.2, "K": 0.2, "c": 10, "horizon": 120},
)

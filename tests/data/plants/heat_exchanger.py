# Two streams in counterflow.
from solvers import Plant

plant = Plant(
    ["u_t = v1*u_x - k1*(u - w)", "w_t = -v2*w_x + k2*(u - w)"],
    left="w = 0",
    right="u = theta",
    output="w(D)",
    parameters={"D": 1, "v1": 1, "v2": 0.8, "k1": 2, "k2": 2},
    settings={"omega": 10, "a": 0.2, "K": 0.2, "c": 10, "horizon": 120},
)

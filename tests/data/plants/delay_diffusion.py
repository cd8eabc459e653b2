# A delay that feeds a rod.
from solvers import Plant

plant = Plant(
    ["u_t = u_xx", "delay*v_t = D*v_x"],
    left="u_x = 0",
    right=["u = v(0)", "v = theta"],
    output="u(0)",
    length="D",
    parameters={"D": 1, "delay": 1},
    settings={"omega": 10, "a": 0.2, "K": 0.2, "c": 10, "horizon": 120},
)

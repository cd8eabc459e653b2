# The complex Ginzburg–Landau equation.
from solvers import Plant

plant = Plant(
    "u_t = (1 + 1j*alpha)*u_xx + mu*u - g*(1 + 1j*beta)*abs(u)**2*u",
    left="u_x = 0",
    right="u = theta",
    parameters={"D": 1, "alpha": 1, "beta": -1, "mu": 1, "g": 0.25},
    settings={"omega": 10, "a": 0.2, "K": 0.2, "c": 10, "horizon": 120, "r": 2},
)

"""A steel slab in SI units: a heat flux enters at one face, and the other is cooled and measured."""

from solvers import Plant

plant = Plant(
    "rho*c*T_t = k*T_xx",
    left="-k*T_x = theta",
    right="-k*T_x = h*(T - Ta)",
    output="T(L)",
    length="L",
    parameters={"rho": 7850, "c": 470, "k": 48, "h": 60, "Ta": 20, "L": 0.04},
    settings={"Theta_0": 20, "Theta_star": 180},
)

"""A tapered, radiating fin, heated through a contact resistance. Try: espinn run examples/custom_plant.py"""

from solvers import Plant

plant = Plant(
    "u_t = dx((1 + taper*x)*u_x) - loss*u**4",
    left="u_x = h*u",  # x = 0: the tip, where u is measured, is cooled by convection
    right="u + R*u_x = theta",  # x = D: the input
    parameters={"taper": 0.5, "loss": 0.02, "h": 0.2, "R": 0.1},
    settings={"r": 2, "horizon": 60},
)

"""A solar panel's power against its voltage. Try: espinn seek diffusion --objective examples/custom_objective.py"""

import math


def objective(Theta):
    current = 3.0 - 0.002 * math.expm1(Theta / 0.4)
    if current < 0:  # a blocking diode
        return 0.0
    return Theta * current

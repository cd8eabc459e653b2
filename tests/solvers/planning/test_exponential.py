"""The matrix exponential of plants with constant coefficients, against ground truth."""

import numpy as np
import pytest

from solvers import Plant, load_plant, plan
from solvers.planning.exponential import by_exponential
from solvers.planning.problem import error_floor, sideways

LINEAR = ["diffusion", "rad", "transport", "wave", "uniform-delay", "exponential-delay", "stefan-prescribed"]


@pytest.mark.parametrize("name", LINEAR)
def test_the_estimate_covers_the_error(name):
    plant = load_plant(name)
    values = plant.values({"omega": [0.01, 10, 300], "r": 0.7})
    found = by_exponential(sideways(plant), values)
    error, _ = found.dither.distance(plan(plant, values).dither, *error_floor(plant, values))
    assert (error <= found.error_estimate).all() and error.max() < 1e-11


@pytest.mark.parametrize(("length", "time", "degree"), [(1, 1, 1), (1e-20, 1e20, 1e20), (1e20, 1e-20, 1e-20)])
def test_a_cooled_rod_in_any_units(length, time, degree):
    parameters = {"L": length, "k": length**2 / time, "h": 4 / time, "ambient": 3 * degree}
    equation = "u_t = k*u_xx - h*(u - ambient)"
    plant = Plant(equation, left="u_x = 0", right="u = theta", length="L", parameters=parameters)
    values = plant.values({"omega": 10 / time, "a": degree, "r": degree})
    harmonics = by_exponential(sideways(plant), values).dither.harmonics[0, 0] / degree
    assert harmonics == pytest.approx([3 - 2 * np.cosh(2), -1j * np.cosh(np.sqrt(4 + 10j))], rel=1e-13)

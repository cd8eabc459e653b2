"""Gain, lag and poles against reference values, and the plants that no loop can steer."""

import numpy as np
import pytest

from solvers import Plant, load_plant
from solvers.linear.survey import slowest_pole, survey
from tests.reference import GENERAL, plant_file


@pytest.mark.parametrize("name", GENERAL)
def test_gain_lag_and_slowest_pole(name):
    plant, expected = load_plant(plant_file(name)), GENERAL[name]["linearised"]["Theta_star"]
    verdicts, response = survey(plant, plant.values({}), way=np.array([[expected["r"]]]))
    assert verdicts.ok.all()
    assert response.gains[0] == pytest.approx(np.atleast_2d(expected["dc_gain"])[0], abs=1e-9)
    assert response.lag[0] == pytest.approx(expected["lag"], rel=1e-9)
    pole = complex(*expected["slowest_pole"] or [np.nan])
    assert slowest_pole(response)[0] == pytest.approx(pole, rel=1e-7, nan_ok=True)


def test_an_ambient_temperature_is_an_offset():
    plant = load_plant(plant_file("rod"))
    _, response = survey(plant, plant.values({}))
    gain = 1 / np.cosh(0.3 * np.sqrt(5e-5 / 1.2e-5))
    assert (response.gain[0], response.offset[0]) == pytest.approx((gain, 293 * (1 - gain)), rel=1e-10)
    assert response.steady_input(np.array([293.0])) == pytest.approx(293)


def test_an_integrator_with_its_sensor_at_the_input_gets_a_gain_of_the_right_sign():
    plant = load_plant(plant_file("particle"))
    verdicts, response = survey(plant, plant.values({}))
    # With Bi = kR/D, the slowest mode of the sphere is the first root of 1 − z cot z = Bi.
    z = np.sqrt(-slowest_pole(response)[0].real * 5e-6**2 / 3.9e-14)
    assert verdicts.ok.all()
    assert 1 - z / np.tan(z) == pytest.approx(response.feedback[0] * 5e-6 / 3.9e-14, rel=1e-8)
    assert z**2 == pytest.approx(np.pi**2 / 2, rel=0.02)


@pytest.mark.parametrize(
    ("equation", "rest", "words"),
    [
        ("u_tt = u_xx", {"left": "u_x = 0", "right": "u = theta"}, "rings for ever at 1.571 rad/s"),
        ("1j*u_t = -u_xx", {"left": "u_x = 0", "right": "u = theta"}, "undamped"),
        ("u_tt + u_xxxx = 0", {"left": ["u_xx = 0", "u_xxx = 0"], "right": ["u = theta", "u_x = 0"]}, "at 3.516 rad/s"),
        ("u_t = u_xx", {"left": "u_x = 0", "right": "u = theta", "output": "u_x(0.5)"}, "DC gain is zero"),
        ("u_t = u_xx", {"left": "u_x = 0", "right": "u = theta", "output": "u(1) - u(0)"}, "DC gain is zero"),
        ("u_t + u_x = heaviside(x - 0.5)*theta", {"left": "u = 0", "output": "u(0.2)"}, "never reaches the output"),
        ("u_t = u_xx", {"left": "u = theta", "right": "u = 0", "output": "u(1)"}, "never reaches the output"),
        (
            ["u_t = u_xx", "w_t = w_xx"],
            {"left": ["u_x = 0", "w_x = 0"], "right": ["u = theta", "w = 1"], "output": "w(0)"},
            "never reaches the output",
        ),
        ("p_tt + p_t = p_xx", {"left": "-p_x = theta", "right": "p_x = 0", "output": "p_t(1)"}, "in its rate"),
        ("u_t + u_x = 0", {"right": "u = theta"}, "wrong end"),
        ("u_tt - u_t/10 = u_xx", {"left": "u_x = 0", "right": "u = theta"}, "unstable in open loop"),
    ],
)
def test_a_plant_that_cannot_be_steered_is_refused(equation, rest, words):
    plant = Plant(equation, **rest)
    verdicts, _ = survey(plant, plant.values({}))
    assert verdicts.refused[0]
    assert words in verdicts.reason[0]

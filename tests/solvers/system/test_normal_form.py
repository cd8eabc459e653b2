"""Statements of every kind, rewritten and discretised, against transfer functions in closed form."""

import re

import numpy as np
import pytest

from solvers import BoundaryDamper, DelayLine, Plant
from solvers.linear.pencil import linearised
from solvers.planning.steady import steady_state
from solvers.system.discretisation import discretise
from solvers.system.posedness import ill_posed
from solvers.system.scales import scales

ENDS = {"left": "u_x = 0", "right": "u = theta"}
S = 0.3 + 2j
K = np.sqrt(S)


def two_layers(flux_ratio):
    """A rod of diffusivity 1 up to x = 0.4 and 4 beyond it, insulated at x = 0."""
    return 1 / (np.cosh(0.4 * K) * np.cosh(0.3 * K) + 2 * flux_ratio * np.sinh(0.4 * K) * np.sinh(0.3 * K))


TRANSFER_FUNCTIONS = {
    "sensor inside": (Plant("u_t = u_xx", **ENDS, output="u(0.3)"), np.cosh(0.3 * K) / np.cosh(K)),
    "slope inside": (Plant("u_t = u_xx", **ENDS, output="u_x(D/2)"), K * np.sinh(K / 2) / np.cosh(K)),
    "mean": (Plant("u_t = u_xx", **ENDS, output="integral(u)/integral(1)"), np.tanh(K) / K),
    "input on the left": (Plant("T_t = T_xx", left="T = theta", right="T_x = 0"), 1 / np.cosh(K)),
    "input inside": (Plant("u_t = u_xx + theta", left="u_x = 0", right="u = 0"), (1 - 1 / np.cosh(K)) / S),
    "heater on a patch": (
        Plant("u_t = u_xx + heaviside(0.1 - abs(x - 0.5))*theta", left="u_x = 0", right="u = 0"),
        (np.cosh(0.6 * K) - np.cosh(0.4 * K)) / (S * np.cosh(K)),
    ),
    "lumped sensor": (Plant("u_t = u_xx", **ENDS, odes="2*z_t = u(0) - z", output="z"), 1 / np.cosh(K) / (1 + 2 * S)),
    "lumped actuator of second order": (
        Plant("u_t = u_xx", left="u_x = 0", right="u = z", odes="z_tt + z_t + z = theta"),
        1 / np.cosh(K) / (S**2 + S + 1),
    ),
    "dynamic condition": (
        Plant("u_t = u_xx", left="u_t = u_x", right="u = theta"),
        1 / (np.cosh(K) + K * np.sinh(K)),
    ),
    "field without x": (
        Plant(["c_t + q_t = c_xx", "q_t = c - q"], left="c_x = 0", right="c = theta"),
        1 / np.cosh(np.sqrt(S + S / (1 + S))),
    ),
    "continuous flux": (Plant("u_t = dx(where(x < 0.4, 1, 4)*u_x)", **ENDS), two_layers(1 / 4)),
    "continuous slope": (Plant("u_t = where(x < 0.4, 1, 4)*u_xx", **ENDS), two_layers(1)),
    "sensor in a layer": (
        Plant("u_t = dx(where(x < 0.4, 1, 4)*u_x)", **ENDS, output="u(xs)", parameters={"xs": 0.2}),
        np.cosh(0.2 * K) * two_layers(1 / 4),
    ),
    "flow that narrows": (Plant("u_t + dx(where(x < 0.5, 1, 2)*u) = 0", left="u = theta"), np.exp(-0.75 * S) / 2),
    "kernel": (Plant("u_t = u_x", right="u = theta", part=DelayLine("1")), (1 - np.exp(-S)) / S),
    "damper": (Plant("u_tt = u_xx", **ENDS, part=BoundaryDamper()), np.exp(-S)),
    "fourth order": (
        Plant("u_t = -u_xxxx", left=["u_x = 0", "u_xxx = 0"], right=["u = theta", "u_xx = 0"]),
        (1 / np.cosh((-S) ** 0.25) + 1 / np.cos((-S) ** 0.25)) / 2,
    ),
    "complex": (
        Plant("u_t = (1 + 1j)*u_xx", **ENDS),
        (1 / np.cosh(np.sqrt(S / (1 + 1j))) + 1 / np.cosh(np.sqrt(S / (1 - 1j)))) / 2,
    ),
    "letters as people type them": (
        Plant("u_t = µ*u_xx − lambda*u", left="u_x = 0", right="u = θ", parameters={"μ": 2, "lambda": 0.5}),
        1 / np.cosh(np.sqrt((S + 0.5) / 2)),
    ),
    "D beside another length": (
        Plant("u_t = D*u_xx/1e20", **ENDS, length="L", parameters={"D": 4e20, "L": 2}),
        1 / np.cosh(K),
    ),
}


@pytest.mark.parametrize("name", TRANSFER_FUNCTIONS)
def test_transfer_function(name):
    plant, expected = TRANSFER_FUNCTIONS[name]
    pencil = linearised(plant.system, plant.values({}), 16)
    assert pencil.states(np.array([S]))[0, pencil.outputs.start, 0] == pytest.approx(expected, rel=1e-9)


def test_a_sensor_follows_its_position_into_another_layer():
    plant, _ = TRANSFER_FUNCTIONS["sensor in a layer"]
    pencil = linearised(plant.system, plant.values({"xs": [0, 0.4, 1]}), 16)
    expected = [two_layers(1 / 4), np.cosh(0.4 * K) * two_layers(1 / 4), 1]
    assert pencil.states(np.full(3, S))[:, pencil.outputs.start, 0] == pytest.approx(expected, rel=1e-9)


def test_rest_under_a_nonlinear_condition():
    plant = Plant("T_t = k*T_xx", left="k*T_x = sigma*T**4", right="T = theta", parameters={"k": 50, "sigma": 5.67e-8})
    values = plant.values({"r": [300, 1500]})
    rest = steady_state(discretise(plant.system, 8), values)
    assert rest.inputs[:, 0] == pytest.approx(values["r"] + 5.67e-8 * values["r"] ** 4 / 50, rel=1e-12)


def test_scales_are_the_natural_units():
    slab = Plant("C*T_t = k*T_xx", left="-k*T_x = theta", right="T_x = 0", parameters={"C": 4e6, "k": 50, "D": 0.1})
    found = scales(slab.system, slab.values({}))
    assert found.time == pytest.approx(4e6 * 0.1**2 / 50)
    assert found.unknowns[0] == pytest.approx([1, 50 / 0.1])


@pytest.mark.parametrize(
    ("plant", "given", "words"),
    [
        (Plant("c_t + c_x = 0", right="c = theta"), {}, "wrong end: .* from x = 0"),
        (Plant("u_t = u_x - u_xxx", left=["u_x = 0", "u_xx = 0"], right="u = theta"), {}, "wrong end: .* far end"),
        (Plant("u_t = u_xx", left=["u = theta", "u_x = 0"], output="u(1)"), {}, "wrong end"),
        (Plant("u_t = (1 - 2*u)*u_x", right="u = theta"), {"r": [0.7, 0.3]}, "wrong end with the output at 0.7"),
        (Plant("u_t = k*u_xx", **ENDS, parameters={"k": 1}), {"k": [-1, 1e-30]}, "ill posed"),
        (Plant("u_t = dx(where(x < w, 1, 4)*u_x)", **ENDS, parameters={"w": 0.5}), {"w": [1.5, 0.9]}, "past .* an end"),
        (Plant("u_t = u_xx", **ENDS, output="u(0.5)"), {"D": [0.4, 0.5]}, "outside the domain"),
    ],
)
def test_only_the_first_member_is_ill_posed(plant, given, words):
    verdicts = ill_posed(plant.system, plant.values(given))
    assert verdicts.refused[0] and verdicts.ok[1:].all()
    assert re.search(words, verdicts.reason[0])

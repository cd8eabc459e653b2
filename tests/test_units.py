"""Units do not matter: rescaling time, length, input or output changes no status, and no figure beyond its unit."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bench
from solvers import FreeBoundary, Plant

# Each parameter's value, and the powers of time, length, input and output in its unit.
TIME, LENGTH, INPUT, OUTPUT = np.eye(4)
DIFFUSIVITY = 2 * LENGTH - TIME
PROBLEMS = {
    "slab with a flux input and an ambient": (
        {"equation": "T_t = alpha*T_xx", "left": "-k*T_x = theta", "right": "-T_x = h*(T - Ta)"},
        {"alpha": (1, DIFFUSIVITY), "k": (2, INPUT + LENGTH - OUTPUT), "h": (1, -LENGTH), "Ta": (0.5, OUTPUT)},
    ),
    "pipe": (
        {"equation": "c_t + v*c_x = -k*c", "left": "c = g*theta"},
        {"v": (1, LENGTH - TIME), "k": (0.3, -TIME), "g": (1, OUTPUT - INPUT)},
    ),
    "layers, heated inside, read through a lumped sensor": (
        {
            "equation": "u_t = dx(where(x < joint, k1, k2)*u_x) + q*theta",
            "left": "u_x = 0",
            "right": "u = 0",
            "odes": "lag*z_t = integral(u)/D - z",
            "output": "z",
        },
        {
            "joint": (0.3, LENGTH),
            "k1": (1, DIFFUSIVITY),
            "k2": (2, DIFFUSIVITY),
            "q": (1, OUTPUT - TIME - INPUT),
            "lag": (0.1, TIME),
        },
    ),
    "beam": (
        {
            "equation": "u_tt + drag*u_t + EI*(u_xxxx + kv*u_xxxxt) = 0",
            "left": ["u_xx = 0", "u_xxx = 0"],
            "right": ["u = g*theta", "u_x = 0"],
        },
        {"drag": (2, -TIME), "EI": (1, 4 * LENGTH - 2 * TIME), "kv": (0.05, TIME), "g": (1, OUTPUT - INPUT)},
    ),
    "integrator": (
        {"equation": "u_t = alpha*u_xx", "left": "u_x = 0", "right": "k*u_x = theta"},
        {"alpha": (1, DIFFUSIVITY), "k": (1, INPUT + LENGTH - OUTPUT)},
    ),
    "radiating rod": (
        {"equation": "u_t = alpha*u_xx", "left": "u_x = eps*u**4", "right": "u = g*theta"},
        {"alpha": (1, DIFFUSIVITY), "eps": (0.01, -LENGTH - 3 * OUTPUT), "g": (1, OUTPUT - INPUT)},
    ),
    "Burgers flow": (
        {"equation": "u_t + b*u*u_x = nu*u_xx", "left": "u_x = 0", "right": "u = g*theta"},
        {"b": (1, LENGTH - TIME - OUTPUT), "nu": (1, DIFFUSIVITY), "g": (1, OUTPUT - INPUT)},
    ),
    "melting front": (
        {
            "equation": "T_t = alpha*T_xx",
            "left": "-k*T_x = theta",
            "right": "T = 0",
            "part": FreeBoundary("s_t = -m*T_x"),
        },
        {"alpha": (1, 2 * OUTPUT - TIME), "k": (1, INPUT + OUTPUT - LENGTH), "m": (1, 2 * OUTPUT - TIME - LENGTH)},
    ),
}
"""The front's position is its output, so there the unit called length is that of the temperature."""

SEARCH = {"Theta_0": (1, OUTPUT), "Theta_star": (1.8, OUTPUT), "H": (-2, -2 * OUTPUT)}
FIGURES = {
    "omega": -TIME,
    "a": OUTPUT,
    "K": 2 * OUTPUT - TIME,
    "horizon": TIME,
    "tau": TIME,
    "settling_time": TIME,
    "mean_Theta": OUTPUT,
    "sup_Theta": OUTPUT,
    "sup_y": 0 * TIME,
    "sup_theta": INPUT,
    "H_hat": -2 * OUTPUT,
}


@cache
def stated(name):
    statement, parameters = PROBLEMS[name]
    return Plant(**statement, parameters={key: value for key, (value, _) in parameters.items()})


def row_in(name, exponents):
    """The row of `run` when the units are these powers of ten times smaller, converted back."""
    numbers = {**PROBLEMS[name][1], **SEARCH, **({"D": (1, LENGTH)} if stated(name).length_key else {})}
    given = {key: value * 10 ** (unit @ exponents) for key, (value, unit) in numbers.items()}
    row = bench.run(stated(name), **given).rows.iloc[0]
    assert row["status"] == "ok", row["reason"]
    assert row["dither_error"] < 1e-10
    return {figure: row[figure] / 10 ** (unit @ exponents) for figure, unit in FIGURES.items()}


@cache
def in_natural_units(name):
    return row_in(name, np.zeros(4))


@pytest.mark.parametrize("name", PROBLEMS)
@settings(max_examples=5, deadline=None, derandomize=True, database=None)
@given(time=st.floats(-6, 6), length=st.floats(-7, 4), input=st.floats(-12, 20), output=st.floats(-6, 20))
def test_units_do_not_matter(name, time, length, input, output):
    found = row_in(name, np.array([time, length, input, output]))
    assert found == pytest.approx(in_natural_units(name), rel=1e-7 if stated(name).system.linear else 1e-4)

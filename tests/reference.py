"""Reference values, computed independently of this code. Each file in data/ says how, under its key "method".

LINEAR: dithers of the linear plants, and the transients, orbits and Floquet multipliers of some laws on them.
CONTROLLER: transients of the default law.
NONLINEAR: dithers and loops of the wave, the Stefan plants and the nonlinear plants.
REAL: dithers of the plants in data/plants, which are stated in their own units.
GENERAL: dithers and loops of the built-in systems, complex fields and high orders.
PLANE: plants on a rectangle.
"""

import json
from pathlib import Path

import numpy as np

import es
import solvers
from solvers import PAPER_SETTINGS, Plant

DATA = Path(__file__).parent / "data"


def _read(name):
    return json.loads((DATA / f"{name}.json").read_text())


LINEAR = _read("linear")
CONTROLLER = _read("controller")
NONLINEAR = _read("wave_stefan_nonlinear")
REAL = _read("real_plants")["plants"]
GENERAL = _read("general_plants")["plants"]
PLANE = _read("plane")

SCALAR = (
    *("diffusion", "rad", "transport", "uniform-delay", "exponential-delay", "wave"),
    *("stefan-prescribed", "stefan-free", "burgers", "cubic-reaction", "nonlinear-diffusivity"),
)
"""Built-in plants of one scalar equation, of at most second order. A new plant need not be listed."""

HESSIAN_FILTER = "Hhat' = omega_l*(-8/a^2*cos(2*omega*t)*w - Hhat)"
FILTERED_LAW = es.Law(f"use washout; {HESSIAN_FILTER}")
"""The law of NONLINEAR."""

REFERENCE_LAWS = {
    "printed": es.LAWS["paper"],
    "washout": es.LAWS["washout"],
    "hessian_lowpass": es.Law(f"use paper; {HESSIAN_FILTER}"),
    "uncompensated": es.LAWS["uncompensated"],
    "default": es.Law("use default; lead = Z - out"),
}
"""The laws of LINEAR."""


def plant_file(name):
    """How a user names a plant of REAL, GENERAL or PLANE: by its file or, if it is built in, by its name."""
    if name == "channel":
        return str(Path(__file__).parents[1] / "examples" / "channel.py")
    own = DATA / "plants" / f"{name}.py"
    return str(own) if own.exists() else name.replace("_", "-")


def paper_plant(*arguments, settings=(), **others):
    """A user's plant at the paper's ω, a, K and c."""
    return Plant(*arguments, settings={**PAPER_SETTINGS, **dict(settings)}, **others)


def dither_error(name, method, **settings):
    """The error of a method on a plant of REAL or GENERAL, over the peak of S. Every member must be ok."""
    case = {**REAL, **GENERAL}[name]
    found = solvers.plan(plant_file(name), {key: case[key] for key in ("omega", "a", "r")} | settings, method)
    assert found.verdicts.ok.all(), found.verdicts.reason
    expected = np.array(case["S"])
    expected = expected @ [1, 1j] if expected.ndim > 1 else expected
    return np.abs(found.dither(case["t"]) - expected).max(axis=1) / np.abs(expected).max()


def heated_reactor(d, k, **more):
    """Two coupled fields and a lumped wall, with the input inside and an integral as the output."""
    return Plant(
        ["u_t = d*u_xx - u_x - k*u*exp(w)", "w_t = w_xx + sin(pi*x/L)*theta"],
        left=["d*u_x = u - 1", "w = 0"],
        right=["u_x = 0", "w_x = h*(z - w)"],
        odes="mass*z_t = -h*(z - w(L))",
        output="integral(w)/L",
        length="L",
        parameters={"d": d, "k": k, "h": 2, "mass": 0.5, "L": 1},
        **more,
    )

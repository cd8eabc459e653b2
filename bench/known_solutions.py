"""Plants whose dithers and responses are known without any solver of ours, for judging those solvers' verdicts.

Each family is solved on a domain of length 1 with a diffusivity of 1. `in_units` then restates a member in any units.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp
from scipy.special import iv

from solvers import Array, Plant

Parameters = Mapping[str, float]

TIME, LENGTH, INPUT, OUTPUT = np.eye(4)
_DIFFUSIVITY = 2 * LENGTH - TIME


class Range(NamedTuple):
    """A parameter's bounds, scattered in its logarithm if both are positive, and the powers of the four units in it."""

    low: float
    high: float
    unit: Array

    def draw(self, random: np.random.Generator, count: int) -> Array:
        if self.low > 0:
            return self.low * (self.high / self.low) ** random.random(count)
        return random.uniform(self.low, self.high, count)


@dataclass(frozen=True)
class Family:
    """A plant with the ranges of its parameters.

    Attributes:
        dither: S at some times, for a member.
        response: Θ at some times, from rest and under the expression `input`.
    """

    statement: Mapping[str, str]
    ranges: Mapping[str, Range]
    dither: Callable[[Parameters, Array], Array] | None = None
    response: Callable[[Parameters, Array], Array] | None = None
    input: str | None = None

    @cached_property
    def plant(self) -> Plant:
        middles = {name: (low + high) / 2 for name, (low, high, _) in {**_COMMON, **self.ranges}.items()}
        parameters = {name: middle for name, middle in middles.items() if name not in ("omega", "a", "r")}
        return Plant(**self.statement, parameters=parameters)  # type: ignore[arg-type]

    def draw(self, random: np.random.Generator, count: int) -> dict[str, Array]:
        return {name: bounds.draw(random, count) for name, bounds in {**_COMMON, **self.ranges}.items()}

    def in_units(self, members: Mapping[str, Array], exponents: Array) -> dict[str, Array]:
        """The members in units that are smaller by these powers of ten, of shape (members, 4)."""
        ranges = {**_COMMON, **self.ranges}
        return {name: column * 10 ** (exponents @ ranges[name].unit) for name, column in members.items()}


_COMMON = {
    "D": Range(1, 1, LENGTH),
    "alpha": Range(1, 1, _DIFFUSIVITY),
    "g": Range(1, 1, OUTPUT - INPUT),
    "omega": Range(0.3, 100, -TIME),
    "a": Range(0.01, 1, OUTPUT),
    "r": Range(-1, 1, OUTPUT),
}


def _from_inverse(inverse: Callable[[Parameters, complex], complex]) -> Callable[[Parameters, Array], Array]:
    """The dither of a linear plant whose transfer function is 1/`inverse`(s)."""

    def dither(p: Parameters, times: Array) -> Array:
        swing = inverse(p, 1j * p["omega"]) * np.exp(1j * p["omega"] * times)
        return np.asarray(p["r"] * inverse(p, 0j).real + p["a"] * swing.imag)

    return dither


def _rod(p: Parameters, s: complex) -> complex:
    """U(1) for the solution of sU = U″ − bU′ − kU with U(0) = 1 and U′(0) = 0."""
    drift = p["b"] / 2
    root = np.sqrt(drift**2 + s + p["k"])
    return complex(np.exp(drift) * (np.cosh(root) - drift * np.sinh(root) / root))


def _layers(p: Parameters, s: complex) -> complex:
    """The same for two layers, with the value and the flux carried across the joint at x = m."""
    near = np.sqrt(s + p["k"])
    far = np.sqrt((s + p["k"]) / p["beta"])
    value = np.cosh(near * p["m"])
    flux = near * np.sinh(near * p["m"])
    return complex(value * np.cosh(far * (1 - p["m"])) + flux / (p["beta"] * far) * np.sinh(far * (1 - p["m"])))


def _sink(p: Parameters, s: complex) -> complex:
    """Closed forms on either side of the sink, and SciPy's DOP853 across it, in units of its width."""
    m = p["m"]
    w = p["w"]
    root = np.sqrt(s)

    def free(state: Array, length: float) -> Array:
        spread = np.sinh(root * length) / root if s else length
        return np.array([[np.cosh(root * length), spread], [s * spread, np.cosh(root * length)]]) @ state

    def slopes(z: float, state: Array) -> list[complex]:
        return [w * state[1], (w * s + p["q"] * np.exp(-z * z) / np.sqrt(np.pi)) * state[0]]

    state = free(np.array([1 + 0j, 0j]), m - 6 * w)
    for span in pairwise((-6, -2, 2, 6)):
        state = solve_ivp(slopes, span, state, "DOP853", rtol=1e-13, atol=1e-15).y[:, -1]
    return complex(free(state, 1 - m - 6 * w)[0])


def _burgers(p: Parameters, times: Array) -> Array:
    """By Cole and Hopf, u = −2φ_x/φ with φ_t = φ_xx. At x = 0, φ = exp ∫Θ²/4 dt, a product of two Bessel series."""
    omega = p["omega"]
    a = p["a"]
    r = p["r"]
    orders = np.arange(-12, 13)
    second = np.zeros(49, complex)
    second[::2] = iv(np.abs(orders), a**2 / (16 * omega)) * 1j**orders
    value = np.pad(np.convolve(iv(np.abs(orders), -a * r / (2 * omega)), second), 1)
    slope = -np.convolve(value, [0.5j * a, r, -0.5j * a], "same") / 2
    frequencies = omega * np.arange(-37, 38)
    root = np.sqrt(r**2 / 4 + a**2 / 8 + 1j * frequencies)
    turns = np.exp(1j * np.outer(times, frequencies))
    phi = turns @ (value * np.cosh(root) + slope * np.sinh(root) / root)
    phi_x = turns @ (value * root * np.sinh(root) + slope * np.cosh(root))
    return np.asarray(-2 * (phi_x / phi).real)


def _under_pulse(kernel: Callable[[Parameters, Array], Array]) -> Callable[[Parameters, Array], Array]:
    """The response to a Gaussian pulse in t, from that to an impulse, by the trapezoidal rule."""

    def response(p: Parameters, times: Array) -> Array:
        z, spacing = np.linspace(-6, 6, 241, retstep=True)
        ages = np.maximum(times[:, None] - p["t0"] - p["s"] * z, 1e-9)
        return np.asarray(kernel(p, ages[..., None]).sum(axis=2) @ np.exp(-z * z) * spacing / np.sqrt(np.pi))

    return response


def _images_of_the_end(p: Parameters, age: Array) -> Array:
    """The terms of Θ at this time after an impulse at the driven end, by the method of images."""
    images = np.arange(8)
    distance = 2 * images + 1
    return np.asarray(p["h"] * (-1) ** images * distance * np.exp(-(distance**2) / (4 * age)) / np.sqrt(np.pi * age**3))


def _images_of_the_source(p: Parameters, age: Array) -> Array:
    """The same after a flash with a Gaussian profile about x = m."""
    images = np.arange(-8, 9)
    spread = 4 * age + p["w"] ** 2
    signed = 2 * (-1.0) ** images * np.exp(-((p["m"] + 2 * images) ** 2) / spread)
    return np.asarray(p["h"] * signed / np.sqrt(np.pi * spread))


_ENDS = {"left": "u_x = 0", "right": "u = g*theta"}
_DECAY = Range(0.01, 10, -TIME)
_PLACE = Range(0.4, 0.8, LENGTH)
_PULSE = {"t0": Range(0.2, 1, TIME), "s": Range(1e-7, 0.02, TIME)}
_IN_X = "exp(-((x - m)/w)**2)/(w*sqrt(pi))"
_IN_T = "exp(-((t - t0)/s)**2)/(s*sqrt(pi))"

FAMILIES = {
    "rod": Family(
        {"equation": "u_t = alpha*u_xx - b*u_x - k*u", **_ENDS},
        {"b": Range(-8, 8, LENGTH - TIME), "k": _DECAY},
        _from_inverse(_rod),
    ),
    "pipe": Family(
        {"equation": "u_t + alpha/D*u_x = -k*u", "left": "u = g*theta"},
        {"k": Range(0.01, 3, -TIME), "omega": Range(0.3, 30, -TIME)},
        _from_inverse(lambda p, s: complex(np.exp(s + p["k"]))),
    ),
    "layers": Family(
        {"equation": "u_t = dx(where(x < m, alpha, beta)*u_x) - k*u", **_ENDS},
        {"m": _PLACE, "beta": Range(0.1, 100, _DIFFUSIVITY), "k": _DECAY},
        _from_inverse(_layers),
    ),
    "narrow sink": Family(
        {"equation": f"u_t = alpha*u_xx - q*{_IN_X}*u", **_ENDS},
        {"m": _PLACE, "w": Range(1e-7, 0.03, LENGTH), "q": Range(0.3, 10, LENGTH - TIME)},
        _from_inverse(_sink),
    ),
    "sink narrow by default": Family(
        {"equation": f"u_t = alpha*u_xx - q*{_IN_X}*u", **_ENDS},
        {"m": _PLACE, "w": Range(1e-7, 0.01, LENGTH), "q": Range(0.3, 10, LENGTH - TIME)},
        _from_inverse(_sink),
    ),
    "Burgers": Family(
        {"equation": "u_t + b*u*u_x = alpha*u_xx", **_ENDS},
        {"b": Range(1, 1, LENGTH - TIME - OUTPUT), "omega": Range(1, 20, -TIME), "a": Range(0.01, 0.4, OUTPUT)},
        _burgers,
    ),
    "pulse in the input": Family(
        {"equation": "u_t = alpha*u_xx", **_ENDS},
        {**_PULSE, "h": Range(0.1, 1, INPUT + TIME)},
        response=_under_pulse(_images_of_the_end),
        input=f"h*{_IN_T}",
    ),
    "flash inside": Family(
        {"equation": f"u_t = alpha*u_xx + h*{_IN_X}*{_IN_T}", **_ENDS},
        {**_PULSE, "m": _PLACE, "w": Range(1e-3, 0.03, LENGTH), "h": Range(0.1, 1, OUTPUT + LENGTH)},
        response=_under_pulse(_images_of_the_source),
        input="0",
    ),
}

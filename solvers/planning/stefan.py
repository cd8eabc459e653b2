"""Closed forms and truncated series for the dithers of the two Stefan problems."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from solvers import collocation
from solvers.parameters import Array, Values
from solvers.planning.dither import Dither, synthesise
from solvers.planning.problem import BOUNDARY_NODES
from solvers.system.normal_form import System

_HARMONICS = 64


def along_boundary(cosh: Callable[[Array], Array], reach: Array, values: Values) -> Dither:
    """S = r + a Im[cosh(√(iω) s) e^{iωt}] for boundary positions s from 0 to `reach`."""
    argument = np.outer(np.sqrt(1j * values["omega"]) * reach, collocation.chebyshev_points(BOUNDARY_NODES))
    first = -1j * values["a"][:, None] * cosh(argument)
    harmonics = np.stack(np.broadcast_arrays(values["r"][:, None], first), axis=-1)
    return Dither(values["omega"], harmonics, schedule="s", span=np.outer(reach, [0.0, 1.0]))


def boundary_series(reach: Array, values: Values, terms: int) -> Dither:
    """The same with cosh cut to the first `terms` terms of its series."""
    series = [1 / math.factorial(2 * j) for j in range(terms)]
    return along_boundary(lambda z: np.asarray(np.polynomial.polynomial.polyval(z**2, series)), reach, values)


class _Melting(NamedTuple):
    """What the coefficients of a Stefan plant come to, for each member.

    With time in units of 1/diffusivity and temperature in units of `Front.degree`, every such plant is
    w_t = w_xx, w(s) = 0, s′ = −w_x(s).

    Attributes:
        omega: the dither's frequency in those units.
        flux: the θ that gives w_x(0) = −1.
    """

    omega: Array
    flux: Array


def _melting(system: System, values: Values) -> _Melting:
    front = system.front
    assert front is not None
    diffusivity, flux = system.evaluate_all((front.diffusivity, front.conductivity * front.degree), values, {})
    return _Melting(values["omega"] / diffusivity, flux)


def _front_terms(omega: Array, a: Array, depth: Array, odd: bool) -> tuple[Array, Array]:
    """λₖ = √(ikω), and 2 (−i)ᵏ Iₖ(aλₖ) C(λₖ depth), where C is cosh for k of the given parity, else sinh."""
    from scipy.special import iv

    k = np.arange(_HARMONICS)
    root = np.sqrt(1j * np.outer(omega, k))[:, None]
    argument = root * depth[..., None]
    hyperbolic = np.where(k % 2 == odd, np.cosh(argument), np.sinh(argument))
    return root, 2 * np.array([1, -1j, -1, 1j])[k % 4] * iv(k, a[:, None, None] * root) * hyperbolic


def front_flux(system: System, values: Values) -> Dither:
    """The wall flux that moves a free front as r + a sin ωt: the series below, summed harmonic by harmonic."""
    omega, flux = _melting(system, values)
    root, terms = _front_terms(omega, values["a"], values["r"][:, None], odd=True)
    return Dither(values["omega"], flux[:, None, None] * root * terms)


def coldest(system: System, values: Values) -> Array:
    """The lowest w = (u − melting)/degree in the liquid while the front moves as r + a sin ωt."""
    phases = 4 * _HARMONICS
    depth = values["r"][:, None] - np.outer(values["r"] + values["a"], np.linspace(0, 1, 17))
    _, terms = _front_terms(_melting(system, values).omega, values["a"], depth, odd=False)
    terms[..., 0] = 0
    swing = values["a"][:, None, None] * np.sin(2 * np.pi * np.arange(phases) / phases)
    return np.where(depth[..., None] + swing >= 0, synthesise(terms, phases), 0).min(axis=(1, 2))


def front_series(values: Values, terms: int) -> Dither:
    """With unit coefficients, the first `terms` terms of S = Σᵢ ∂ₜⁱ (r + a sin ωt)^{2i−1} / (2i − 1)!, from i = 1."""
    count = 2 * terms
    power = np.zeros((len(values["r"]), 2 * count + 1), complex)  # Two-sided coefficients, k from −count.
    power[:, count] = 1
    rate = 1j * np.outer(values["omega"], np.arange(count))
    total = np.zeros(rate.shape, complex)
    for n in range(1, count):
        # Products by convolution keep each harmonic's relative accuracy, which the derivatives then need.
        shifted = np.roll(power, 1, axis=1) - np.roll(power, -1, axis=1)
        power = (values["r"][:, None] * power - 0.5j * values["a"][:, None] * shifted) / n
        if n % 2:
            total += 2 * rate ** ((n + 1) // 2) * power[:, count:-1]
    return Dither(values["omega"], total[:, None])

"""How the law's Z and U become the plant's input.

    nonlinear plant       θ = P(t; Z), the periodic input that holds the output at Z + a sin ωt
    prescribed boundary   θ = Z/g₀ + S(t; s(t))
    free front            θ = d/dt E(t; Z) = S(t; Z) + U ∂E/∂r, where E(t; r) is the energy of the periodic motion

A dither without a schedule, such as the plain sine, stands in for S.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebder, chebval

from es.settings import distorted
from solvers import collocation
from solvers.parameters import Array, Values
from solvers.planning.dither import Dither

_UNBOUNDED = 1e12


class Actuation(NamedTuple):
    """θ = direct·Z + A(t; v) + U·B(t; v), where v is Z or the domain's length and lies between `low` and `high`.

    Attributes:
        table: the harmonics of the first `terms` Chebyshev coefficients in v of A, then for a front those of B.
    """

    table: Array
    terms: int
    low: float
    high: float
    direct: float
    on_length: bool


def actuation(dither: Dither, values: Values, front: bool) -> tuple[Actuation, float]:
    """The rule for one member, with its model and dither errors and its inner loop; and Z(0)."""
    omega, a, start, feedback = (float(values[name][0]) for name in ("omega", "a", "Theta_0", "feedback"))
    harmonics = np.pad(distorted(dither.harmonics, values)[0], ((0, 0), (0, 1)))
    heard = np.abs(harmonics).max(axis=0) > 1e-4 * a * values["loop_tolerance"][0]
    heard[1] = True
    table = collocation.to_series(len(harmonics)) @ harmonics[:, : np.flatnonzero(heard)[-1] + 1]
    low, high = (-_UNBOUNDED, _UNBOUNDED) if dither.span is None else map(float, dither.span[0])
    share, direct = 1 / (1 + values["gain_error"][0]), 0.0
    if front:
        energy = np.zeros_like(table)
        energy[:, 1:] = table[:, 1:] / (1j * omega * np.arange(1, table.shape[1]))
        slope = np.zeros_like(table)
        slope[: max(len(table) - 1, 1)] = chebder(energy, scl=2 / (high - low))
        if not values["primed"][0]:
            start = _matching_energy(energy.real.sum(axis=1), slope.real.sum(axis=1), low, high, start)
        slope[0, 0] = share
        table = np.vstack([table, slope])
    elif dither.schedule == "r":
        table[:, 0] *= share
        direct = share * feedback
    else:
        table[0, 0] += share * values["bias"][0]
        direct = share / values["gain"][0]
    if dither.schedule:
        table[0, 1] -= 1j * a * feedback
    table[0, 0] += values["input_offset"][0]
    return Actuation(table, len(harmonics), low, high, float(direct), dither.schedule == "s"), start


def _matching_energy(swing: Array, slope: Array, low: float, high: float, energy: float) -> float:
    """The r at which E(0; r) = r + swing(r) is the initial energy. It lies outside the range if none inside does."""
    r = energy
    for _ in range(12):
        r = min(max(r, low), high)
        at = 2 * (r - low) / (high - low) - 1
        r -= (r + chebval(at, swing) - energy) / max(1 + chebval(at, slope), 0.1)
    return float(r)

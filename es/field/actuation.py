"""How the law's Z and U become the plant's input.

    nonlinear plant       θ = P(t; Z), the periodic input that holds the output at Z + a sin ωt
    prescribed boundary   θ = Z/g₀ + S(t; s(t))
    free front            θ = d/dt E(t; Z) = S(t; Z) + U ∂E/∂r, where E(t; r) is the energy of the periodic motion

A dither without a schedule, such as the plain sine, stands in for S. A complex θ is two real inputs.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebder, chebval

from es.settings import distorted
from solvers import collocation
from solvers.parameters import Array, Values
from solvers.planning.dither import Dither

_INAUDIBLE = 1e-4
"""A harmonic is dropped below this share of the error that the loop tolerates in its input."""


class Belief(NamedTuple):
    """What one member's controller knows of the plant at `Theta_0`.

    Attributes:
        feedback: the k of the inner loop θ = v − kΘ.
        per_output, bias: under that loop, the steady inputs v are per_output·Θ + bias.
        latent: the heat that moves a free front by a unit of length, or 0 without a front.
    """

    feedback: float
    per_output: Array
    bias: Array
    latent: float


class Actuation(NamedTuple):
    """θᵢ = directᵢ·Z + Aᵢ(t; v), where v is Z or the domain's length and lies between `low` and `high`.

    The first input also gets −`feedback`·Θ and, on a front, U·B(t; v) and `latent` times the law's drift.

    Attributes:
        table: of shape (series, Chebyshev coefficients in v, harmonics), with each Aᵢ and then B.
    """

    table: Array
    direct: Array
    low: float
    high: float
    on_length: bool
    feedback: float
    latent: float

    def matching_start(self, omega: float, position: float) -> float:
        """The Z whose periodic motion has at t = 0 the energy of a front at rest at `position`.

        It lies outside the range if none inside does.
        """
        swing = _swing(self.table[0], omega).real.sum(axis=1) / self.latent
        if len(swing) == 1:
            return float(position - swing[0])
        slope = chebder(swing, scl=2 / (self.high - self.low))
        r = position
        for _ in range(12):
            r = min(max(r, self.low), self.high)
            at = 2 * (r - self.low) / (self.high - self.low) - 1
            r -= (r + chebval(at, swing) - position) / max(1 + chebval(at, slope), 0.1)
        return float(r)


def _swing(flux: Array, omega: float) -> Array:
    """The harmonics of the energy about its mean, from those of the flux, which is its rate."""
    energy = np.zeros_like(flux)
    energy[:, 1:] = flux[:, 1:] / (1j * omega * np.arange(1, flux.shape[1]))
    return energy


def _series(dither: Dither, values: Values, tolerated: float) -> Array:
    """Each input's Chebyshev coefficients over the dither's schedule, with the harmonics that matter."""
    harmonics = np.concatenate([distorted(table, values) for table in dither.inputs])
    heard = np.abs(harmonics).max(axis=(0, 1)) > _INAUDIBLE * tolerated
    count = np.flatnonzero(heard).max(initial=0) + 1
    table = np.zeros((*harmonics.shape[:2], max(count, 2)), complex)
    table[..., :count] = collocation.to_series(harmonics.shape[1]) @ harmonics[..., :count]
    return table


def actuation(dither: Dither, values: Values, belief: Belief, tolerated: float) -> Actuation:
    """The rule for one member, with its model and dither errors. `tolerated` is an error of θ that does no harm."""
    table = _series(dither, values, tolerated)
    low, high = (-np.inf, np.inf) if dither.span is None else dither.span[0].tolist()
    share = 1 / (1 + values["gain_error"][0])
    direct = np.zeros(len(table))
    if belief.latent:
        slope = np.zeros_like(table)
        if table.shape[1] > 1:
            slope[0, :-1] = chebder(_swing(table[0], values["omega"][0]), scl=2 / (high - low))
        slope[0, 0, 0] = share * belief.latent
        table = np.concatenate([table, slope])
    elif dither.schedule == "r":
        table[..., 0] *= share
        direct[0] = share * belief.feedback
    else:
        table[:, 0, 0] += share * belief.bias
        direct = share * belief.per_output
    if dither.schedule:
        # The inner loop takes k·a sin ωt away, so the dither must bring it.
        table[0, 0, 1] -= 1j * values["a"][0] * belief.feedback
    table[0, 0, 0] += values["input_offset"][0]
    return Actuation(table, direct, low, high, dither.schedule == "s", belief.feedback, belief.latent)

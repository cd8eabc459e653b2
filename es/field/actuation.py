"""How the law's command Z and its rate U become the plant's input.

    nonlinear plant       θ = P(t; Z), the periodic input that holds the output at Z + a sin ωt
    prescribed boundary   θ = Z/g₀ + S(t; s(t))
    free front            θ = d/dt E(t; Z) = S(t; Z) + U ∂E/∂r, where E(t; r) is the energy of the periodic motion

A dither without a schedule, such as the plain sine, stands in for S. A complex θ is two real inputs.

Where the law asks for another dither than a sin ωt, such as one that fades, harmonic k of the plan goes with the k-th
power of that dither over a. That is exact on a linear plant, and to second order in a on any other.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebder, chebval

from es.settings import distorted
from es.tones import UNBOUNDED, command_bounds, held
from solvers import collocation
from solvers.parameters import Array, Values
from solvers.planning.dither import Dither

_INAUDIBLE = 1e-4
"""A harmonic is dropped below this share of the error that the loop tolerates in its input."""

PLACES_FOR_BOUNDS = 1025
"""At so many values of Z, θ is compared with its limits."""


class Belief(NamedTuple):
    """What one member's controller knows of the plant at `Theta_0`.

    Attributes:
        feedback: the k of the inner loop θ = v − kΘ.
        per_output, bias: under that loop, the steady inputs v are per_output·Θ + bias.
        latent: the heat that moves a free front by a unit of length, or 0 without a front.
        planned: whether the law's dither is.
        share, tones: that dither at the input, over the plan's first harmonic, is share·exp(iωt) + Σ c·exp(st).
            A row of `tones` is (c, s).
    """

    feedback: float
    per_output: Array
    bias: Array
    latent: float
    planned: bool
    share: float
    tones: Array


class Actuation(NamedTuple):
    """θᵢ = directᵢ·Z + Aᵢ(t; v), where v is Z or the domain's length and lies between `low` and `high`.

    The first input also gets −`feedback`·Θ and, on a front, U·B(t; v) and `latent` times the law's drift.

    Attributes:
        table: of shape (series, Chebyshev coefficients in v, harmonics), with each Aᵢ and then B.
        share, tones: as in `Belief`.
    """

    table: Array
    direct: Array
    low: float
    high: float
    on_length: bool
    feedback: float
    latent: float
    share: float
    tones: Array

    def bounds(self, values: Values) -> tuple[float, float]:
        """The range of Z around `Theta_0` over which θ stays within its limits. NaN if it does not at the start."""
        places = np.linspace(-1, 1, PLACES_FOR_BOUNDS)
        harmonics = chebval(places, self.table[0])  # (harmonics, places)
        largest_phasor = abs(self.share) + np.abs(self.tones[:, 0]).sum()
        middle = harmonics[0].real
        swing = largest_phasor ** np.arange(1, len(harmonics)) @ np.abs(harmonics[1:])
        start = values["Theta_0"][0]
        if self.on_length or self.table.shape[1] == 1:
            # The dither does not depend on Z, so θ is linear in Z.
            top = (middle + swing).max()
            bottom = (middle - swing).min()
            bounds = command_bounds(values, self.direct[:1], (top + bottom) / 2, (top - bottom) / 2)
            low = float(bounds["Z_low"][0])
            high = float(bounds["Z_high"][0])
            return (low, high) if low <= start <= high else (np.nan, np.nan)

        Z = self.low + (places + 1) * (self.high - self.low) / 2
        low, high = bounds_within(values, Z, middle[None], swing[None])[:, 0].tolist()
        return low, high

    def matching_start(self, omega: float, position: float) -> float:
        """The Z whose periodic motion has at t = 0 the energy of a front at rest at `position`.

        That is the root of r + swing(r) = position, found by Newton's method. It lies outside the range if none
        inside does.
        """
        swing = _swing(self.table[0], omega).real.sum(axis=1) / self.latent
        if len(swing) == 1:
            return float(position - swing[0])
        slope = chebder(swing, scl=2 / (self.high - self.low))
        r = position
        for _ in range(12):
            r = min(max(r, self.low), self.high)
            at = 2 * (r - self.low) / (self.high - self.low) - 1
            residual = r + chebval(at, swing) - position
            derivative = max(1 + chebval(at, slope), 0.1)  # The floor bounds the step.
            r -= residual / derivative
        return float(r)


def bounds_within(values: Values, Z: Array, middle: Array, swing: Array) -> Array:
    """The range of Z around `Theta_0` over which θ = `middle` ± `swing` keeps to its limits, of shape (2, members).

    `middle` and `swing` have a row for each member, at the equally spaced `Z`. NaN if θ passes a limit at the start.
    """
    room = np.fmin(values["theta_max"][:, None] - middle, middle - values["theta_min"][:, None]) - swing
    start = values["Theta_0"]
    is_outside = room < 0
    # The room runs out between these places and the next, and there it is taken to be linear.
    members, before = np.nonzero(is_outside[:, :-1] != is_outside[:, 1:])
    ends = Z[before] + (Z[1] - Z[0]) * room[members, before] / (room[members, before] - room[members, before + 1])
    is_below = ends <= start[members]
    bounds = np.outer([-UNBOUNDED, UNBOUNDED], np.ones(len(start)))
    np.maximum.at(bounds[0], members[is_below], ends[is_below])
    np.minimum.at(bounds[1], members[~is_below], ends[~is_below])
    crossings_before = np.bincount(members[is_below], minlength=len(start))
    bounds[:, is_outside[:, 0] != (crossings_before % 2 == 1)] = np.nan
    return bounds


def _swing(flux: Array, omega: float) -> Array:
    """The harmonics of the energy about its mean, from those of the flux, which is its rate."""
    energy = np.zeros_like(flux)
    energy[:, 1:] = flux[:, 1:] / (1j * omega * np.arange(1, flux.shape[1]))
    return energy


def _series(dither: Dither, values: Values, tolerated: float) -> Array:
    """The dither as a table of shape (inputs, Chebyshev coefficients over its schedule, harmonics that matter)."""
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
    # A model whose DC gain is too large sends too little for a given output.
    sent_share = 1 / (1 + values["gain_error"][0])
    direct = np.zeros(len(table))
    if belief.latent:
        # B = ∂E/∂r: the latent heat, and the change of the energy's swing with r.
        slope = np.zeros_like(table)
        if table.shape[1] > 1:
            slope[0, :-1] = chebder(_swing(table[0], values["omega"][0]), scl=2 / (high - low))
        slope[0, 0, 0] = sent_share * belief.latent
        table = np.concatenate([table, slope])
    elif dither.schedule == "r":
        # The table's mean is the steady input itself.
        table[..., 0] *= sent_share
        direct[0] = sent_share * belief.feedback
    else:
        table[:, 0, 0] += sent_share * belief.bias
        direct = sent_share * belief.per_output
    if dither.schedule:
        # The inner loop takes k·a sin ωt away, so the dither must bring it.
        table[0, 0, 1] -= 1j * values["a"][0] * belief.feedback
    table[0, 0, 0] += values["input_offset"][0]

    tones = belief.tones.copy()
    if belief.planned and "samples_per_period" in values and values["samples_per_period"][0]:
        numbers = np.arange(table.shape[2])
        corrections = held(1j * np.outer(values["omega"], numbers), values)[0]
        # A harmonic past half the sampling rate cannot be sent.
        table[0] *= np.where(numbers < values["samples_per_period"] / 2, corrections, 0)
        tones[:, 0] *= held(tones[None, :, 1], values)[0] / corrections[1]
    return Actuation(
        table=table,
        direct=direct,
        low=low,
        high=high,
        on_length=dither.schedule == "s",
        feedback=belief.feedback,
        latent=belief.latent,
        share=belief.share,
        tones=tones,
    )

"""How far the sensor's noise spreads a loop about the course that it would take without."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from es.judging.case import Case
from es.settings import NOISE_HOLDS
from solvers.parameters import Array

_PRIOR_SAMPLES = 4.0
"""The averaged loop's spread counts as so many independent samples. In a short run it is most of what is known."""


class Spread(NamedTuple):
    """The root mean square of what the noise adds to the period means, and the most that it is likely to be."""

    estimate: Array
    bound: Array


def averaged_spread(case: Case) -> Array:
    """The spread of e′ = −K|H| e + K n, where n is the noise after its demodulation by (2/a) sin ωt.

    Noise of variance σ² that is held for a time Δ gives n the spectral density q = 2σ²Δ/a², and e the variance Kq/2|H|.
    """
    values = case.values
    density = 2 * (values["noise"] / values["a"]) ** 2 * case.period / NOISE_HOLDS
    return np.asarray(np.sqrt(values["K"] * density / (2 * case.curvature)))


def spread_of(case: Case, noisy: Array, quiet: Array) -> Spread:
    """The spread in the second half of a run, from its period means and those of the same run without noise.

    The bound falls towards the estimate as a run gets longer, so a longer run is not judged more harshly.
    """
    number = np.arange(quiet.shape[1]) + 1
    periods = case.periods[:, None]
    added = noisy[:, : len(number)] - quiet
    measured = np.mean(added**2, axis=1, where=(number > periods / 2) & (number <= periods))
    samples = np.minimum(case.rate, 1 / case.response_time) * case.duration / 2
    expected = averaged_spread(case) ** 2
    # A map that is flat or has a corner at its optimum has no curvature to go by.
    known = np.isfinite(expected) & (expected > 0)
    samples = np.where(known, samples, case.duration / case.response_time / 8)
    expected = np.where(known, expected, measured)
    weight = samples / (samples + _PRIOR_SAMPLES)
    estimate = np.sqrt(np.maximum(measured, weight * measured + (1 - weight) * expected))
    return Spread(estimate, estimate * (1 + 2 / np.sqrt(samples + _PRIOR_SAMPLES)))

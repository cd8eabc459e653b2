"""How far the sensor's noise spreads a loop about the course that it would take without."""

from __future__ import annotations

from types import ModuleType
from typing import NamedTuple

import numpy as np

from es.judging.attraction import faded_after, in_turns, longest_trial
from es.judging.case import Case
from es.judging.course import SETTLED_BY
from es.resident import Table, per_member
from es.settings import NOISE_HOLDS, NOISES
from solvers.parameters import Array

_MEMORIES = 256
"""A run shows its spread once it is so many times as long as the loop remembers."""

_NEGLIGIBLE = 0.05
"""A spread below this share of the band needs no closer look."""

_PRIOR_SAMPLES = 4.0
"""The averaged loop's spread counts as so many independent samples. In a short run it is most of what is known."""


class Spread(NamedTuple):
    """The root mean square of what the noise adds to the period means, and the most that it is likely to be."""

    estimate: Array
    bound: Array


def _density(case: Case) -> Array:
    """The spectral density q = 2σ²Δ/a² of noise that is held for a time Δ, after its demodulation by (2/a) sin ωt."""
    values = case.values
    samples = values.get("samples_per_period", np.zeros(1))
    holds = np.where(samples > 0, np.minimum(samples, NOISE_HOLDS), NOISE_HOLDS)
    return np.asarray(2 * (values["noise"] / values["a"]) ** 2 * case.period / holds)


def averaged_spread(case: Case) -> Array:
    """The spread of e′ = −K|H| e + K n, where n is the demodulated noise. Its variance is Kq/2|H|."""
    return np.asarray(np.sqrt(case.rate * _density(case) / 2) / case.curvature)


def loses_compensation(case: Case) -> Array:
    """Whether the noise in Ĥ may at some time throw off a loop that is calm for long stretches.

    An error δ of Ĥ leaves the gain Kδ acting through the lag τ, which is unstable once Kδτ passes π/2. Here δ is the
    root mean square of Ĥ's noise over that lag. The spread shows this danger, except under a law that makes up for a
    weak dither, which raises the noise in Ĥ more than that in G. Newton's laws are safe, as such noise slows them.
    """
    values = case.values
    if not (case.law.measures_dither and {"K", "omega_l"} <= values.keys()):
        return np.zeros(len(case.lag), bool)
    share = np.maximum(np.abs(case.arrived), 1 / 4)
    density = 16 * _density(case) / (values["a"] * share**2) ** 2
    error = np.sqrt(density / (np.abs(case.lag) + 2 / values["omega_l"]))
    return np.asarray((share < 3 / 4) & (values["K"] * error * np.abs(case.lag) > np.pi / 2))


def spread_of(case: Case, noisy: Table, quiet: Table) -> Spread:
    """The spread of runs with these period means, given those of the same runs without noise.

    Where the spread matters, a run that is too short to show it is drawn out to a length that does not depend on
    its horizon. So a short run and a long one get the same verdict, but for the long one's narrower bound.
    """
    spread = _measured(case, case.periods, noisy, quiet)
    memory = np.maximum(case.response_time, np.where(case.rate > 0, 1 / case.rate, 0))
    wanted = np.minimum(np.ceil(_MEMORIES * memory / case.period), longest_trial(case))
    # The noise weighs ever more against a dither that fades, and leaves the loop wherever it has thrown it by then.
    wanted = np.maximum(wanted, faded_after(case))
    matters = (spread.bound > _NEGLIGIBLE * case.values["band"]) | (case.lifetime > 0)
    brief = np.flatnonzero(matters & (case.periods < wanted))
    for members in in_turns(brief, wanted):
        own = case[members]
        both = np.tile(np.arange(len(members)), 2)
        noise = {name: np.append(own.values[name], np.zeros(len(members))) for name in NOISES}
        means = own.rerun(both, {"horizon": (wanted[members] * own.period)[both], **noise}).means
        longer = _measured(own, wanted[members], noisy=means[: len(members)], quiet=means[len(members) :])
        spread.estimate[members] = longer.estimate
        spread.bound[members] = longer.bound
    return spread


def _moments(noisy: Array, quiet: Array, first: Array, periods: Array, library: ModuleType) -> tuple[Array, Array]:
    """The mean square and the mean fourth power of what the noise adds to the means, after the `first` periods."""
    width = min(noisy.shape[1], quiet.shape[1])
    number = np.arange(width) + 1
    counted = (first[:, None] < number) & (periods[:, None] >= number)
    square = (noisy[:, :width] - quiet[:, :width]) ** 2
    return library.mean(square, axis=1, where=counted), library.mean(square**2, axis=1, where=counted)


def _measured(case: Case, periods: Array, noisy: Table, quiet: Table) -> Spread:
    """The spread in the last three quarters of runs of so many periods."""
    # Under a fading dither no stretch stands for another, so all counts from when the loop should have settled.
    first = np.where(case.lifetime > 0, np.minimum(periods / 4, SETTLED_BY * case.periods), periods / 4)
    measured, fourth_moment = per_member(_moments, noisy, quiet, first, periods)
    expected = averaged_spread(case) ** 2
    # A map that is flat at its optimum has no curvature to go by.
    known = np.isfinite(expected) & (expected > 0)
    expected = np.where(known, expected, measured)
    rate = np.minimum(np.where(known, case.rate, np.inf), 1 / case.response_time)
    # Two means are independent if they lie two of the loop's time constants apart.
    samples = rate * (periods - np.floor(first)) * case.period / 2
    weight = samples / (samples + _PRIOR_SAMPLES)
    estimate = np.sqrt(np.maximum(measured, weight * measured + (1 - weight) * expected))
    # The variance of a mean square grows as the kurtosis less 1, which is 2 for Gaussian noise. Bursts make it more.
    kurtosis = fourth_moment / measured**2
    burstiness = np.sqrt(np.fmax(kurtosis - 1, 2) / 2)
    return Spread(estimate, estimate * (1 + 2 * burstiness / np.sqrt(samples + _PRIOR_SAMPLES)))

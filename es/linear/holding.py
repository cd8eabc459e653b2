"""A linear plant between a sampled controller's hold and its next samples: Θⱼ = Σₘ wₘ θⱼ₋ₘ, for m from 1."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from es.linear.from_rest import switched_on
from solvers.linear.response import POINTS, Response
from solvers.linear.routes import Route
from solvers.parameters import Array

MOST_WEIGHTS = 2**18

_FORGOTTEN = 1e-12
"""The share of a step's response that may still be to come when the weights end."""


class Hold(NamedTuple):
    """The weights w₁, w₂, ..., and a bound on their error in all, over the DC gain."""

    weights: Array
    error: float

    def transfer(self, turns: Array) -> Array:
        """The gain for the samples of each exp(st), where `turns` holds s·h."""
        return np.asarray(np.exp(-np.outer(turns, np.arange(1, len(self.weights) + 1))) @ self.weights)

    def missing(self, turns: Array, amplitudes: Array) -> Array:
        """What Θ at the samples 0, 1, ... lacks, if the input Re Σ amplitude·exp(st) is switched on at sample 0."""
        passed = np.exp(-np.outer(np.arange(1, len(self.weights) + 1), turns)) * self.weights[:, None]
        to_come = np.cumsum(passed[::-1], axis=0)[::-1]
        inputs = np.exp(np.outer(np.arange(len(to_come)), turns))
        return np.asarray(-((to_come * inputs) @ amplitudes).real)


def hold_of(response: Response, omega: float, samples: int) -> Hold:
    """For a batch of one. The weights are the rises of the response to a unit step, from one sample to the next."""
    gain = float(response.gain[0])
    if response.route is Route.STRING:
        crossing = float(response.delay[0]) * omega * samples / (2 * np.pi)
        return Hold(_echoes(crossing, float(response.reflection[0])), 0.0)

    def rises(plant: Response, stride: int) -> Array:
        """A line that is spread out is applied on a grid `stride` times as fine as the samples."""
        stride = stride if plant.is_spread else 1
        constant = np.zeros(1, complex)
        ticks = samples * stride
        periods = MOST_WEIGHTS // samples
        to_come = switched_on(plant, plant.direction.T, constant, omega, ticks, periods, 1e3 * abs(gain))
        if not len(to_come):
            return np.array([gain])
        return np.diff(to_come[::stride], append=0.0)

    weights = rises(response, 16)
    if response.route is not Route.MODES:
        return Hold(weights, 0.0)
    # A jump reaches the plant's fastest modes, so a finer grid checks the usual one.
    points = next((count for count in POINTS if count > 1.6 * response.points[0]), POINTS[-1])
    finer = rises(replace(response, points=np.array([points])), 32)
    length = min(len(weights), len(finer))
    return Hold(finer, float(np.abs(finer[:length] - weights[:length]).sum() / abs(gain)))


def _echoes(delay: float, reflection: float) -> Array:
    """A string, `delay` samples long, passes (1 + ρ)(−ρ)ᵏ of its input after 2k + 1 crossings."""
    if reflection == 0:
        needed = 0.0
    elif abs(reflection) < 1:
        needed = np.log(_FORGOTTEN) / np.log(abs(reflection))
    else:
        needed = np.inf
    trips = np.arange(int(min(needed, MOST_WEIGHTS / delay, MOST_WEIGHTS)) + 1)
    lags = np.minimum(np.ceil((2 * trips + 1) * delay), 2 * MOST_WEIGHTS).astype(int)
    return np.bincount(lags - 1, (1 + reflection) * (-reflection) ** trips)

"""The signals and weights that a job holds as tables, with members along the last axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from math import ceil
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from es.laws.algebra import evaluate
from es.laws.sampling import sampled
from es.linear.from_rest import switched_on
from es.linear.shape import WINDOW, Shape
from es.linear.wiring import Wiring
from es.settings import period_count
from solvers.linear.delays import lagrange
from solvers.parameters import Array, Values

if TYPE_CHECKING:
    from jaxtyping import Complex, Float, Int


@cache
def _circle(points: int) -> Array:
    return np.exp(2j * np.pi * (np.arange(points + 1) % points) / points)


def _turns(harmonics: Int[Array, " harmonics"], points: int) -> Complex[Array, "phases harmonics"]:
    """e^{ikφ} at `points` + 1 phases. They are read from one circle, so that equal angles give equal numbers."""
    return np.asarray(_circle(points)[np.outer(np.arange(points + 1), harmonics) % points])


@cache
def tabulator(points: int) -> Callable[..., Array]:
    """The function from the harmonics c to Re Σₖ cₖ e^{ikφ} at `points` + 1 phases, of shape (phases, members)."""

    def tabulated(harmonics: Array, library: ModuleType = np) -> Array:
        turns = _turns(np.arange(harmonics.shape[1]), points)
        parts = library.stack([harmonics.real.T, harmonics.imag.T], axis=1).copy().reshape(-1, len(harmonics))
        return library.einsum("pk,km->pm", turns.conj().view(float), parts)  # type: ignore[no-any-return]

    return tabulated


def phases(harmonics: Sequence[int], points: int) -> Array:
    """A column of sin kφ for each k > 0, and of cos kφ for each k < 0."""
    turns = _turns(np.abs(harmonics), points)
    return np.where(np.greater(harmonics, 0), turns.imag, turns.real)


def before_the_start(wiring: Wiring, arrival: Array, steps: int, reach: int) -> Array:
    """On a string, the steady Θ at t + D for the half-steps of t ≤ 0, as a table that repeats after `reach` or more."""
    values = wiring.values
    delay = wiring.response.delay
    tones = wiring.tones
    turn = np.exp(1j * np.outer(values["omega"] * delay, np.arange(arrival.shape[1])))
    table = tabulator(2 * steps)(arrival * turn)[:-1]
    if not tones.rates.shape[1]:
        return table
    # The tones do not repeat, so the table must hold all that the line reaches.
    table = np.tile(table, ((reach + 8) // len(table) + 1, 1))
    half_steps_back = -np.arange(len(table)) % len(table)
    times = delay - np.outer(half_steps_back, np.pi / (values["omega"] * steps))
    return np.asarray(table + (tones.arrival * np.exp(tones.rates * times[..., None])).real.sum(axis=2))


def with_transients(ripple: Array, wiring: Wiring) -> Array:
    """One period's table, repeated for as long as any member's start from rest shows, and once more."""
    ticks = len(ripple) - 1
    transients = {i: _transient(wiring[np.array([i])], ticks) for i in np.flatnonzero(~wiring.primed).tolist()}
    periods = ceil(max(map(len, transients.values())) / ticks) + 1
    table = ripple[np.arange(periods * ticks + 1) % ticks]
    for member, excess in transients.items():
        table[: len(excess), member] += excess
    return table


def _transient(wiring: Wiring, ticks: int) -> Array:
    """For a batch of one: what a start from rest adds to Θ, at `ticks` equal steps in a period.

    The plant rests with its output at `Theta_0`. At t = 0 the dither is switched on, and so is any static error.
    """
    response = wiring.response
    values = wiring.values
    waves = wiring.waves
    omega = float(values["omega"][0])
    a = float(values["a"][0])
    periods = int(period_count(values)[0])
    switched = waves.sent[0]
    rates = waves.rates[0]
    held = response.bias[0] + response.direction[0] * values["Theta_0"] / response.gain
    switched[:, 0] += response.direction[0] * wiring.start / wiring.model_gain - held
    if wiring.holds[0] is not None:
        return np.repeat(wiring.holds[0].missing(rates * 4 * np.pi / (omega * ticks), switched[0]), 2)
    if "delay_swing" in values and values["delay_swing"][0]:
        # The first input arrives when t = D(t), and the plan has made the dither arrive as behind a constant delay.
        crossing = arrival_times(values, response.delay, np.zeros((1, 1)))[:, 0]
        switched = switched * np.exp(rates * (crossing - response.delay))
        response = replace(response, lag=crossing)
    return switched_on(response, switched, rates, omega, ticks, periods, a)


def arrival_times(values: Values, delay: Array, times: Array) -> Array:
    """The σ at which the input of each time t arrives behind a varying delay: σ − D(σ) = t. Found by bisection."""
    swing = values["delay_swing"][:, None]
    frequency = values["delay_frequency"][:, None]
    steady = times + delay[:, None]
    found = steady
    step = np.abs(swing)
    for _ in range(50):
        step = step / 2
        found = found - step * np.sign(found - swing * np.sin(frequency * found) - steady)
    return np.asarray(found)


def held_weights(wiring: Wiring) -> Array:
    """The weights on a sampled command."""
    weights = np.zeros((max(len(hold.weights) for hold in wiring.holds) + 1, len(wiring.holds)))
    for member, hold in enumerate(wiring.holds):
        weights[: len(hold.weights), member] = hold.weights
    return weights / wiring.model_gain


class Delays(NamedTuple):
    """`law_lags` and `law_weights` of a `LinearJob`, and the weight of each sampled delay on its newest source."""

    lags: Int[Array, "delays members"]
    weights: Float[Array, "_ members"]
    newest: Float[Array, "delays members"]


def law_delays(shape: Shape, known: Values) -> Delays:
    """How the step reads the law's delays, from samples up to its own start."""
    law = shape.structure.equations
    count = len(known["h"])
    lags = np.zeros((len(law.delays), count), np.int64)
    newest = np.zeros((len(law.delays), count))
    weights = np.zeros((len(law.delays), 2, WINDOW, count))
    for i, (name, delay) in enumerate(law.delays.items()):
        if shape.sampled:
            # A sample's source is stored at the end of its step, and a step reads what the next sample needs.
            samples = evaluate(sampled(law).buffers[name].lag, known)
            lags[i] = np.maximum(samples - 2, 0)
            newest[i] = samples == 1
            weights[i, 1, 0] = samples > 1
            continue
        middle = evaluate(delay.lag, known) / known["h"] - 0.5
        lags[i], weights[i, 0] = lagrange(middle, WINDOW)
        # The end of the step is read from the same samples as its middle.
        end = middle - 0.5 - lags[i]
        for node in range(WINDOW):
            weights[i, 1, node] = np.prod([(end - k) / (node - k) for k in range(WINDOW) if k != node], axis=0)
    return Delays(lags, weights.reshape(-1, count), newest)

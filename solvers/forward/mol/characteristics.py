"""Delays and strings, solved along their characteristics: a delay line that holds the input itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from solvers import collocation
from solvers.forward import curve
from solvers.forward.curve import Curve
from solvers.forward.fitting import density
from solvers.forward.mol import convolution
from solvers.forward.problem import Problem
from solvers.forward.scheme import Level, Scheme
from solvers.parameters import Array
from solvers.runtime.clock import compiling
from solvers.runtime.codegen import specialise

_MOST_WORK = 1e9
"""Readings of the line in one level."""

_EXACT = Level(0, 0, math.nan)


def _line(problem: Problem, at: Array) -> Array:
    """θ at the times `at`; before t = 0, what the initial state says that it was."""
    out = problem.signal.at(at)
    early = at < 0
    out[early] = problem.start.values[0].at(1 + at[early] / problem.length)
    return out


def _with_line(problem: Problem, Theta: Array) -> Array:
    """Θ, and beside it the field if that is wanted."""
    if not problem.probes:
        return Theta[:, None]
    ages = problem.length * (1 - problem.probes[0].places)
    return np.column_stack([Theta, _line(problem, problem.times[:, None] - ages)])


def _delay(problem: Problem, level: Level) -> Array:
    return _with_line(problem, _line(problem, problem.times - problem.length))


@cache
@compiling()
def _convolve() -> Callable[..., Array]:
    return specialise(convolution, "", uses=(curve,)).convolve  # type: ignore[no-any-return]


def _panels(problem: Problem) -> Iterator[Level]:
    """Gauss rules of ever more points, on panels about a radian long."""
    length = problem.length
    signal = problem.signal
    history = problem.start.values[0]
    # A curve of several pieces cuts the panels at its own breaks, so only a smooth one counts.
    radians = max(signal.pace * signal.smooth * length, history.pace * history.smooth, 4.0)
    pieces, _, terms = signal.table.shape
    is_periodic = pieces == terms == 1
    panels_per_time = 2 if is_periodic else radians + pieces * min(1, length / problem.times[-1])
    least = min(max(round(problem.digits / 2 - 0.25), 2), 6)
    for number, points in enumerate((least, least + 1, least + 3, least + 6, 18, 27, 40)):
        if points * (len(problem.times) * panels_per_time + 10 * radians) <= _MOST_WORK:
            yield Level(number, points, length / math.ceil(radians))


def _distributed_delay(problem: Problem, level: Level) -> Array:
    """Θ(t) = ∫ w(σ) θ(t − σ) dσ, as the part from before t = 0 plus the part from after."""
    kernel = density(problem)
    length = problem.length
    count = math.ceil(length / level.step - 1e-9)
    edges = np.arange(count + 1) / count * length
    if not kernel.smooth:
        edges = np.union1d(edges, kernel.breaks)
    nodes, weights = collocation.gauss(level.resolution)

    def convolved(signal: Curve) -> Array:
        return _convolve()(*signal, kernel.breaks, kernel.table, edges, nodes, weights, problem.times)

    history = problem.start.values[0].moved(-length, length)
    return _with_line(problem, convolved(history) + convolved(problem.signal))


class _Echoes(NamedTuple):
    """The `factor` by which a round trip of the string multiplies Θ, and how many `trips` still matter."""

    factor: float
    trips: int


def _echoes(problem: Problem) -> _Echoes:
    gain = float(problem.evaluate((problem.system.damper,))[0])
    factor = (gain - 1) / (gain + 1)
    in_horizon = problem.times[-1] / (2 * problem.length) + 2
    # An echo that has faded to e⁻⁴¹ is lost in round-off.
    until_faded = math.inf if abs(factor) == 1 else -41 / math.log(abs(factor) or 1e-300)
    return _Echoes(factor, math.ceil(min(in_horizon, until_faded, _MOST_WORK)))


def _string_levels(problem: Problem) -> Iterator[Level]:
    """The one exact level, unless it is too much work."""
    readings_per_trip = len(problem.times) * (2 * problem.width - 1) + 1000
    if _echoes(problem).trips * readings_per_trip <= _MOST_WORK:
        yield _EXACT


def _free_end(problem: Problem, at: Array) -> Array:
    """Θ at the times `at`, from (1 + c₀) Θ(t + D) + (1 − c₀) Θ(t − D) = 2θ(t).

    On |t| ≤ D the initial state decides it: Θ(±x) = u(x) ± ∫₀ˣ u_t.
    """
    length = problem.length
    factor, most_trips = _echoes(problem)
    trips = np.maximum(np.ceil((at - length) / (2 * length)), 0)
    origin = (at - 2 * length * trips) / length  # Each time, taken back by whole trips into −1 … 1.
    momentum = length * np.sign(origin) * problem.start.rates[0].antiderivative().at(np.abs(origin))
    out = (problem.start.values[0].at(np.abs(origin)) + momentum) * factor**trips
    for trip in range(most_trips):
        has_arrived = trips > trip
        sent = problem.signal.at(at[has_arrived] - (2 * trip + 1) * length)
        out[has_arrived] += (1 - factor) * factor**trip * sent
    return out


def _string(problem: Problem, level: Level) -> Array:
    """Θ and the field, which by d'Alembert is u(x, t) = [Θ(t + x) + Θ(t − x)]/2."""
    Theta = _free_end(problem, problem.times)
    if not problem.probes:
        return Theta[:, None]
    times = problem.times[:, None]
    x = problem.length * problem.probes[0].places
    return np.column_stack([Theta, (_free_end(problem, times + x) + _free_end(problem, times - x)) / 2])


DELAY = Scheme("the delay line", math.inf, lambda problem: [_EXACT], _delay, exact=True)
DISTRIBUTED_DELAY = Scheme("the delay line's Gauss rule", math.inf, _panels, _distributed_delay, resolutions=(1, 100))
STRING = Scheme("d'Alembert's solution", math.inf, _string_levels, _string, exact=True)

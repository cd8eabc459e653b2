"""Delays and strings, solved along their characteristics: a delay line that holds the input itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from solvers import collocation
from solvers.forward import curve
from solvers.forward.fitting import density
from solvers.forward.mol import convolution
from solvers.forward.problem import Problem
from solvers.forward.scheme import Level, Scheme
from solvers.parameters import Array
from solvers.runtime.clock import compiling
from solvers.runtime.codegen import specialise

_MOST_WORK = 1e9
"""Readings of the line in one level."""


def _line(problem: Problem, at: Array) -> Array:
    """θ at the times `at`; before t = 0, what the initial state says that it was."""
    out, early = problem.signal.at(at), at < 0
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
    pace = max(signal.pace * signal.smooth * length, history.pace * history.smooth, 4.0)
    cuts = 2 if signal.table.shape[::2] == (1, 1) else pace + len(signal.table) * min(1, length / problem.times[-1])
    least = min(max(round(problem.digits / 2 - 0.25), 2), 6)
    for number, points in enumerate((least, least + 1, least + 3, least + 6, 18, 27, 40)):
        if points * (len(problem.times) * cuts + 10 * pace) <= _MOST_WORK:
            yield Level(number, points, length / math.ceil(pace))


def _distributed_delay(problem: Problem, level: Level) -> Array:
    weight, length = density(problem), problem.length
    count = math.ceil(length / level.step - 1e-9)
    edges = np.arange(count + 1) / count * length
    edges = edges if weight.smooth else np.union1d(edges, weight.breaks)
    rest = (weight.breaks, weight.table, edges, *collocation.gauss(level.resolution), problem.times)
    history = problem.start.values[0].moved(-length, length)
    return _with_line(problem, _convolve()(*history, *rest) + _convolve()(*problem.signal, *rest))


def _reflections(problem: Problem) -> tuple[float, int]:
    """The factor by which a round trip multiplies Θ, and how many trips still matter."""
    gain = float(problem.evaluate((problem.system.damper,))[0])
    factor, trips = (gain - 1) / (gain + 1), problem.times[-1] / (2 * problem.length) + 2
    fading = math.inf if abs(factor) == 1 else -41 / math.log(abs(factor) or 1e-300)
    return factor, math.ceil(min(trips, fading, _MOST_WORK))


def _trips(problem: Problem) -> Iterator[Level]:
    if _reflections(problem)[1] * (len(problem.times) * (2 * problem.width - 1) + 1000) <= _MOST_WORK:
        yield Level(0, 0, math.nan)


def _free_end(problem: Problem, at: Array) -> Array:
    """Θ at the times `at`, from (1 + c₀) Θ(t + D) + (1 − c₀) Θ(t − D) = 2g(t).

    On |t| ≤ D the initial state decides it: Θ(±x) = u(x) ± ∫₀ˣ u_t.
    """
    length, (factor, most) = problem.length, _reflections(problem)
    trips = np.maximum(np.ceil((at - length) / (2 * length)), 0)
    first = (at - 2 * length * trips) / length
    momentum = length * np.sign(first) * problem.start.rates[0].antiderivative().at(np.abs(first))
    out = (problem.start.values[0].at(np.abs(first)) + momentum) * factor**trips
    for trip in range(most):
        going = trips > trip
        out[going] += (1 - factor) * factor**trip * problem.signal.at(at[going] - (2 * trip + 1) * length)
    return out


def _string(problem: Problem, level: Level) -> Array:
    Theta = _free_end(problem, problem.times)
    if not problem.probes:
        return Theta[:, None]
    times = problem.times[:, None]
    x = problem.length * problem.probes[0].places
    return np.column_stack([Theta, (_free_end(problem, times + x) + _free_end(problem, times - x)) / 2])


DELAY = Scheme("the delay line", math.inf, lambda problem: [Level(0, 0, math.nan)], _delay, exact=True)
DISTRIBUTED_DELAY = Scheme("the delay line's Gauss rule", math.inf, _panels, _distributed_delay, resolutions=(1, 100))
STRING = Scheme("d'Alembert's solution", math.inf, _trips, _string, exact=True)

"""Delays and strings, solved along their characteristics: a delay line that holds the input itself."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from solvers import collocation
from solvers.forward import curve
from solvers.forward.fitting import density
from solvers.forward.mol import convolution
from solvers.forward.scheme import Level, Problem, Scheme
from solvers.parameters import Array
from solvers.runtime.clock import compiling
from solvers.runtime.codegen import specialise

_MOST_WORK = 1e9
"""Readings of the line in one level."""


def _line(problem: Problem, at: Array) -> Array:
    """θ at the times `at`; before t = 0, what the initial state says that it was."""
    out, early = problem.signal.at(at), at < 0
    out[early] = problem.initial.at(1 + at[early] / problem.length)
    return out


def _line_field(problem: Problem) -> Array:
    if not len(problem.stations):
        return np.empty((len(problem.times), 0))
    return _line(problem, problem.times[:, None] + problem.length * (problem.stations - 1))


def _delay(problem: Problem, level: Level) -> tuple[Array, Array]:
    return _line(problem, problem.times - problem.length), _line_field(problem)


@cache
@compiling()
def _convolve() -> Any:
    return specialise(convolution, "", uses=(curve,)).convolve


def _panels(problem: Problem) -> Iterator[Level]:
    """Gauss rules of ever more points, on panels about a radian long."""
    length, signal = problem.length, problem.signal
    pace = max(signal.pace * signal.smooth * length, problem.initial.pace * problem.initial.smooth, 4.0)
    cuts = 2 if signal.table.shape[::2] == (1, 1) else pace + len(signal.table) * min(1, length / problem.times[-1])
    least = min(max(round(-math.log10(problem.tolerance) / 2), 2), 6)
    for number, points in enumerate((least, least + 1, least + 3, least + 6, 18, 27, 40)):
        if points * (len(problem.times) * cuts + 10 * pace) <= _MOST_WORK:
            yield Level(number, points, length / math.ceil(pace))


def _distributed_delay(problem: Problem, level: Level) -> tuple[Array, Array]:
    weight, length = density(problem), problem.length
    count = math.ceil(length / level.step - 1e-9)
    edges = np.arange(count + 1) / count * length
    edges = edges if weight.smooth else np.union1d(edges, weight.breaks)
    rest = (weight.breaks, weight.table, edges, *collocation.gauss(level.resolution), problem.times)
    history = problem.initial.moved(-length, length)
    return _convolve()(*history, *rest) + _convolve()(*problem.signal, *rest), _line_field(problem)


def _reflections(problem: Problem) -> tuple[float, int]:
    """The factor by which a round trip multiplies Θ, and how many trips still matter."""
    gain = problem.value("c0")
    factor, trips = (gain - 1) / (gain + 1), problem.times[-1] / (2 * problem.length) + 2
    fading = math.inf if abs(factor) == 1 else -41 / math.log(abs(factor) or 1e-300)
    return factor, math.ceil(min(trips, fading, _MOST_WORK))


def _trips(problem: Problem) -> Iterator[Level]:
    if _reflections(problem)[1] * (len(problem.times) * (1 + 2 * len(problem.stations)) + 1000) <= _MOST_WORK:
        yield Level(0, 0, math.nan)


def _free_end(problem: Problem, at: Array) -> Array:
    """Θ at the times `at`, from (1 + c₀) Θ(t + D) + (1 − c₀) Θ(t − D) = 2g(t).

    On |t| ≤ D the initial state decides it: Θ(±x) = u(x) ± ∫₀ˣ u_t.
    """
    length, (factor, most) = problem.length, _reflections(problem)
    trips = np.maximum(np.ceil((at - length) / (2 * length)), 0)
    first = (at - 2 * length * trips) / length
    momentum = length * np.sign(first) * problem.velocity.antiderivative().at(np.abs(first))
    out = (problem.initial.at(np.abs(first)) + momentum) * factor**trips
    for trip in range(most):
        going = trips > trip
        out[going] += (1 - factor) * factor**trip * problem.signal.at(at[going] - (2 * trip + 1) * length)
    return out


def _string(problem: Problem, level: Level) -> tuple[Array, Array]:
    times, x = problem.times[:, None], problem.length * problem.stations
    field = (_free_end(problem, times + x) + _free_end(problem, times - x)) / 2 if len(x) else times[:, :0]
    return _free_end(problem, problem.times), field


DELAY = Scheme("the delay line", math.inf, lambda problem: [Level(0, 0, math.nan)], _delay, exact=True)
DISTRIBUTED_DELAY = Scheme("the delay line's Gauss rule", math.inf, _panels, _distributed_delay, resolutions=(1, 100))
STRING = Scheme("d'Alembert's solution", math.inf, _trips, _string, exact=True)

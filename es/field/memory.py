"""The loop one period ago, from the polynomials of that period's steps.

The law reads its running integrals there. The rest tells Newton's method what to expect of a step.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from solvers.parameters import Array
from solvers.runtime.codegen import inner
from solvers.runtime.tracing import maximum, minimum, traced
from solvers.runtime.vectors import WIDTH, Lanes, read, write, zero_rows
from solvers.spectral import tableau

MOST_STEPS = 2048
"""In one period."""


class Memory(NamedTuple):
    """The steps of two periods, by their number and then by the parity of their period's.

    Attributes:
        steps: how many each period has.
        starts, lengths: of shape (steps, 2), with time counted from the start of the step's period.
        values: of shape (steps, 2, unknowns), at the start of each step.
        polynomials: of shape (steps, 2, unknowns, `WIDTH`), each as `tableau.polynomial` gives it.
        integrals: how many of the last unknowns are running integrals.
        times: a row of work space.
    """

    steps: Array
    starts: Array
    lengths: Array
    values: Array
    polynomials: Array
    integrals: int
    times: Array

    @classmethod
    def of(cls, size: int, integrals: int, duration: float) -> Memory:
        """The period before t = 0 is one step, in which all is zero."""
        starts, lengths = np.empty((2, MOST_STEPS, 2))
        values = np.empty((MOST_STEPS, 2, size))
        polynomials = np.empty((MOST_STEPS, 2, size, WIDTH))
        starts[0, 1] = 0.0
        values[0, 1] = 0.0
        polynomials[0, 1] = 0.0
        lengths[0, 1] = duration
        steps = np.array([0, 1], np.intp)
        return cls(steps, starts, lengths, values, polynomials, integrals, zero_rows(1))


@traced
def _clamped(fraction: Lanes) -> Lanes:
    return minimum(1.0, maximum(0.0, fraction))


@inner
def begin(memory: Memory, y: Array) -> None:
    """Let the integrals have grown evenly from zero to y over the period before t = 0."""
    for i in range(len(y) - memory.integrals, len(y)):
        memory.polynomials[0, 1, i, 0] = y[i]


@inner
def recall(memory: Memory, period: int, times: Lanes, first: int, out: Array) -> None:
    """Fill a row of `out` for each unknown from `first` on, with its values at rising `times` of the period before."""
    earlier = 1 - period % 2
    count = memory.values.shape[2] - first
    write(memory.times, 0, times)
    step = 0
    while step + 1 < memory.steps[earlier] and memory.starts[step + 1, earlier] <= memory.times[0, 0]:
        step += 1
    for i in range(count):
        write(out, i, memory.values[step, earlier, first + i])
    # Each step adds to each lane the part of its rise that came before that lane's time.
    while step < memory.steps[earlier] and memory.starts[step, earlier] < memory.times[0, WIDTH - 1]:
        fraction = _clamped((times - memory.starts[step, earlier]) / memory.lengths[step, earlier])
        polynomials = memory.polynomials[step, earlier]
        for i in range(count):
            write(out, i, read(out, i) + tableau.rise(polynomials, first + i, fraction))
        step += 1


@inner
def remember(memory: Memory, period: int, start: float, length: float, y: Array, change: Array) -> bool:
    """Add a step to the current period. False if there is no room."""
    current = period % 2
    step = memory.steps[current]
    if step == MOST_STEPS:
        return False
    memory.starts[step, current] = start
    memory.lengths[step, current] = length
    for i in range(len(y)):
        memory.values[step, current, i] = y[i]
        write(memory.polynomials[step, current], i, tableau.polynomial(change, i))
    memory.steps[current] += 1
    return True


@inner
def turn(memory: Memory, period: int, y: Array) -> None:
    """Make the period that has ended the past, and count the integrals from its start so that they stay small."""
    current = period % 2
    for i in range(len(y) - memory.integrals, len(y)):
        origin = memory.values[0, current, i]
        y[i] -= origin
        for step in range(memory.steps[current]):
            memory.values[step, current, i] -= origin
    memory.steps[1 - current] = 0

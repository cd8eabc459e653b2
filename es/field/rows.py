"""The closed loop as F(t, y, y′) = 0: the plant's rows, then θ = its command, then the law's ODEs."""

from __future__ import annotations

import numpy as np

from es.field import memory
from es.field.controller import DRIFT, RATES
from es.field.records import COSINE2, LENGTH, NOISE, PAST, SINE, TIME, Loop
from es.law import SIGNALS
from solvers.parameters import Array
from solvers.runtime.codegen import inner
from solvers.runtime.tracing import call_each, traced
from solvers.runtime.vectors import WIDTH, Lanes, call, read, spread, write
from solvers.spectral import field, radau

_Y, _THETA_HAT, _SINE, _COSINE2, _STATES = range(len(SIGNALS) + 1)
"""The rows of the law's inputs: `SIGNALS`, then its states, then its integrals one period ago."""

_NUDGE = 1e-7
"""The step of a difference quotient, relative to the size of the unknown."""

_call_map = traced(call_each)


@inner
def fill_given(loop: Loop, times: Lanes, given: Array) -> None:
    """Compute all that depends on t alone, for increasing times in the current period."""
    progress = loop.progress[0]
    waves = loop.work.waves
    table = loop.actuation.table
    write(given, TIME, times)
    if loop.boundary:
        call(loop.boundary, given[TIME:], given[LENGTH:], loop.plant.numbers, 1)
    write(given, NOISE, loop.noise[progress.hold] if len(loop.noise) else 0.0)

    write(waves, 0, times - 2 * np.pi / loop.omega * progress.period)
    first_integral = loop.plant.size + loop.controller.states - loop.controller.integrals
    memory.recall(loop.memory, progress.period, read(waves, 0), first_integral, given[PAST:])
    for lane in range(WIDTH):
        phase = loop.omega * waves[0, lane]
        waves[0, lane] = np.cos(phase)
        given[SINE, lane] = np.sin(phase)
    cosine = read(waves, 0)
    sine = read(given, SINE)
    write(given, COSINE2, 1.0 - 2.0 * sine * sine)

    real = spread(1.0)
    imaginary = spread(0.0)
    for k in range(table.shape[2]):
        write(waves, 2 * k, real)
        write(waves, 2 * k + 1, imaginary)
        real, imaginary = real * cosine - imaginary * sine, real * sine + imaginary * cosine
    row = PAST + loop.controller.integrals
    for series in range(table.shape[0]):
        for term in range(table.shape[1]):
            even = spread(0.0)
            odd = spread(0.0)
            for k in range(table.shape[2]):
                even += table[series, term, k].real * read(waves, 2 * k)
                odd += table[series, term, k].imag * read(waves, 2 * k + 1)
            write(given, row, even - odd)
            row += 1


@inner
def _chebyshev_series(given: Array, first: int, terms: int, at: Lanes) -> Lanes:
    """The series whose coefficients are rows of `given`, by Clenshaw's recurrence."""
    newer = spread(0.0)
    older = spread(0.0)
    for row in range(first + terms - 1, first, -1):
        newer, older = 2.0 * at * newer + (read(given, row) - older), newer
    return at * newer + (read(given, first) - older)


@inner
def command(loop: Loop, given: Array, y: Array, out: Array) -> None:
    """Fill `out` with the plant's inputs and then the rates of the law's states. Of y, it reads Θ and those states."""
    controller = loop.controller
    actuation = loop.actuation
    work = loop.work
    first_state = loop.plant.size
    inputs = len(actuation.direct)

    Theta = read(y, loop.plant.output)
    if controller.own_map:
        write(work.map_output, 0, _call_map(controller.own_map, Theta))
    else:
        write(work.map_input, 0, Theta)
        call(controller.map, work.map_input, work.map_output, controller.map_numbers, 1)

    write(work.law_inputs, _Y, read(work.map_output, 0) + read(given, NOISE))
    write(work.law_inputs, _THETA_HAT, Theta - loop.a * read(given, SINE))
    write(work.law_inputs, _SINE, read(given, SINE))
    write(work.law_inputs, _COSINE2, read(given, COSINE2))
    for i in range(controller.states):
        write(work.law_inputs, _STATES + i, read(y, first_state + i))
    for i in range(controller.integrals):
        write(work.law_inputs, _STATES + controller.states + i, read(given, PAST + i))
    call(controller.law, work.law_inputs, work.law_outputs, controller.law_numbers, 1)
    for i in range(controller.states):
        write(out, inputs + i, read(work.law_outputs, RATES + i))

    Z = read(y, first_state)
    variable = read(given, LENGTH) if actuation.on_length else Z
    terms = actuation.table.shape[1]
    at = (variable - actuation.low) * (2 / (actuation.high - actuation.low)) - 1.0 if terms > 1 else spread(0.0)
    coefficients = PAST + controller.integrals
    for i in range(inputs):
        write(out, i, actuation.direct[i] * Z + _chebyshev_series(given, coefficients + i * terms, terms, at))
    theta = read(out, 0) - actuation.feedback * Theta
    if actuation.latent:
        U = read(y, first_state + 1)
        theta += U * _chebyshev_series(given, coefficients + terms, terms, at)
        theta += actuation.latent * read(work.law_outputs, DRIFT)
    write(out, 0, theta)


@inner
def prepare(loop: Loop, s: radau.Stepper, t: float, times: Lanes) -> None:
    """The loop is nearly periodic, so a step changes it much as it changed a period ago."""
    field.prepare(loop.plant, times)
    fill_given(loop, times, loop.work.given)
    period = loop.progress[0].period
    if period < 2:  # The first period holds the jump at the start, which does not recur.
        return
    elapsed = 2 * np.pi / loop.omega * period
    memory.recall(loop.memory, period, times - elapsed, np.intp(0), s.change)
    memory.recall(loop.memory, period, spread(t - elapsed), np.intp(0), s.scratch)
    for i in range(len(s.y)):
        write(s.change, i, read(s.change, i) - read(s.scratch, i))


@inner
def evaluate(loop: Loop, stages: Array, rates: Array, residual: Array) -> None:
    plant = loop.plant
    commands = loop.work.commands
    field.evaluate(plant, stages, rates, residual)
    command(loop, loop.work.given, stages, commands)
    for row in range(plant.input, len(stages)):
        commanded = read(stages, row) if row < plant.size else read(rates, row)
        write(residual, row, commanded - read(commands, row - plant.input))


@inner
def linearise(loop: Loop, s: radau.Stepper, h: float) -> None:
    """A user's map has no formula, so the commands are differenced: by Θ and by each state, one in each lane."""
    plant = loop.plant
    work = loop.work
    entries = s.matrix.entries
    size = len(s.y)
    field.linearise(plant, entries, size, h)
    for row in range(plant.size, size):
        radau.add(entries, size, row, row, radau.factor(True, h))

    for row in range(len(work.given)):
        write(work.probe_given, row, work.given[row, radau.MIDDLE])
    # The place before the first state stands for Θ.
    for first in range(plant.size - 1, size, WIDTH):
        for i in range(plant.output, size):
            write(work.probe_unknowns, i, s.stages[i, radau.MIDDLE])
        lanes = min(WIDTH, size - first)
        for lane in range(lanes):
            column = plant.output if first + lane < plant.size else first + lane
            work.probe_unknowns[column, lane] += _NUDGE * (s.accuracy.unit[column] + abs(s.y[column]))
        command(loop, work.probe_given, work.probe_unknowns, work.probe_commands)
        for lane in range(lanes):
            column = plant.output if first + lane < plant.size else first + lane
            nudge = work.probe_unknowns[column, lane] - s.stages[column, radau.MIDDLE]
            per_nudge = radau.factor(False, h) * (1 / nudge)
            for i in range(len(work.commands)):
                fall = work.commands[i, radau.MIDDLE] - work.probe_commands[i, lane]
                radau.add(entries, size, plant.input + i, column, fall * per_nudge)

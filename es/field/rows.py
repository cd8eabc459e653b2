"""The closed loop as F(t, y, y′) = 0: the plant's rows, then θ = its command, then the law's ODEs."""

from __future__ import annotations

import numpy as np

from es.field import history, memory
from es.field.controller import COMMAND, DRIFT, RATES, SIGNALS, SPEED
from es.field.records import COSINE, DRAWN, LENGTH, PAST, SINE, TIME, Loop
from solvers.parameters import Array
from solvers.runtime.codegen import inner
from solvers.runtime.tracing import call_each, traced
from solvers.runtime.vectors import WIDTH, Lanes, call, read, spread, write
from solvers.spectral import field, radau

_Y, _THETA, _GIVEN = range(3)
_STATES = len(SIGNALS)
"""The rows of the law's inputs: y, Θ, the rows of `Work.given` before `LENGTH`, and the states."""

_NUDGE = 1e-7
"""The step of a difference quotient, relative to the size of the unknown."""

_call_map = traced(call_each)


@inner
def _first_coefficient(loop: Loop) -> int:
    """The row of `Work.given` from which on it holds the Chebyshev coefficients of the actuation."""
    return PAST + loop.controller.integrals + loop.controller.buffers


@inner
def fill_given(loop: Loop, times: Lanes, given: Array) -> None:
    """Compute all that depends on t alone, for increasing times in the current period."""
    progress = loop.progress[0]
    write(given, TIME, times)
    if loop.boundary:
        call(loop.boundary, given[TIME:], given[LENGTH:], loop.plant.numbers, 1)
    for draw in range(len(loop.noise)):
        write(given, DRAWN + draw, loop.noise[draw, progress.hold])
    _fill_delayed(loop, given)

    time_in_period = times - 2 * np.pi / loop.omega * progress.period
    first_integral = loop.plant.size + loop.controller.states - loop.controller.integrals
    memory.recall(loop.memory, progress.period, time_in_period, first_integral, given[PAST:])
    _fill_waves(loop, time_in_period, given)
    _fill_coefficients(loop, given)


@inner
def _fill_delayed(loop: Loop, given: Array) -> None:
    progress = loop.progress[0]
    ticks_per_second = loop.omega * loop.history.ticks / (2 * np.pi)
    for signal in range(loop.controller.buffers):
        for lane in range(WIDTH):
            tick = given[TIME, lane] * ticks_per_second
            if loop.sampled:
                tick = progress.period * loop.history.ticks + progress.piece
            given[PAST + loop.controller.integrals + signal, lane] = history.read(loop.history, signal, tick)


@inner
def _fill_waves(loop: Loop, time_in_period: Lanes, given: Array) -> None:
    """Put sin ωt and cos ωt in `given`, and the powers of the dither's phasor in `Work.waves`.

    The phasor is exp(iωt) for the usual dither, and the sum of the law's tones for any other.
    """
    waves = loop.work.waves
    tones = loop.actuation.tones
    # Single lanes can only be read and set in memory, so the first two rows serve as work space.
    write(waves, 0, time_in_period)
    for lane in range(WIDTH):
        phase = loop.omega * waves[0, lane]
        given[COSINE, lane] = np.cos(phase)
        given[SINE, lane] = np.sin(phase)
        phasor = loop.actuation.share * complex(given[COSINE, lane], given[SINE, lane])
        for tone in range(len(tones)):
            phasor += tones[tone, 0] * np.exp(tones[tone, 1] * given[TIME, lane])
        waves[0, lane] = phasor.real
        waves[1, lane] = phasor.imag
    cosine = read(waves, 0)
    sine = read(waves, 1)

    real = spread(1.0)
    imaginary = spread(0.0)
    for k in range(loop.actuation.table.shape[2]):
        write(waves, 2 * k, real)
        write(waves, 2 * k + 1, imaginary)
        next_real = real * cosine - imaginary * sine
        imaginary = real * sine + imaginary * cosine
        real = next_real


@inner
def _fill_coefficients(loop: Loop, given: Array) -> None:
    """Each Chebyshev coefficient of the actuation is Re Σₖ cₖ·phasorᵏ."""
    waves = loop.work.waves
    table = loop.actuation.table
    row = _first_coefficient(loop)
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
        newest = 2.0 * at * newer + (read(given, row) - older)
        older = newer
        newer = newest
    return at * newer + (read(given, first) - older)


@inner
def _measure(loop: Loop, given: Array, Theta: Lanes) -> None:
    """Fill `map_output` with y."""
    controller = loop.controller
    work = loop.work
    place = Theta - controller.drift * read(given, TIME)
    if controller.timed:
        write(work.map_output, 0, _call_map(controller.own_map, place, read(given, TIME)))
    elif controller.own_map:
        write(work.map_output, 0, _call_map(controller.own_map, place))
    else:
        write(work.map_input, 0, place)
        call(controller.map, work.map_input, work.map_output, controller.map_numbers, 1)


@inner
def _decide(loop: Loop, given: Array, y: Array) -> None:
    """Fill `law_outputs`."""
    controller = loop.controller
    work = loop.work
    write(work.law_inputs, _Y, read(work.map_output, 0))
    write(work.law_inputs, _THETA, read(y, loop.plant.output))
    for row in range(LENGTH):
        write(work.law_inputs, _GIVEN + row, read(given, row))
    for i in range(controller.states):
        write(work.law_inputs, _STATES + i, read(y, loop.plant.size + i))
    for i in range(controller.integrals + controller.buffers):
        write(work.law_inputs, _STATES + controller.states + i, read(given, PAST + i))
    call(controller.law, work.law_inputs, work.law_outputs, controller.law_numbers, 1)


@inner
def _actuate(loop: Loop, given: Array, out: Array) -> None:
    """Fill the first rows of `out` with the plant's inputs, but for the inner loop."""
    actuation = loop.actuation
    results = loop.work.law_outputs
    Z = read(results, COMMAND)
    variable = read(given, LENGTH) if actuation.on_length else Z
    terms = actuation.table.shape[1]
    at = spread(0.0)
    if terms > 1:  # The dither's range is mapped to the interval from −1 to 1.
        at = (variable - actuation.low) * (2 / (actuation.high - actuation.low)) - 1.0
    coefficients = _first_coefficient(loop)
    for i in range(len(actuation.direct)):
        write(out, i, actuation.direct[i] * Z + _chebyshev_series(given, coefficients + i * terms, terms, at))
    if actuation.latent:
        melting = read(results, SPEED) * _chebyshev_series(given, coefficients + terms, terms, at)
        write(out, 0, read(out, 0) + melting + actuation.latent * read(results, DRIFT))


@inner
def command(loop: Loop, given: Array, y: Array, out: Array) -> None:
    """Fill `out` with the plant's inputs and then the rates of the law's states. Of y, it reads Θ and those states."""
    work = loop.work
    inputs = len(loop.actuation.direct)
    Theta = read(y, loop.plant.output)
    _measure(loop, given, Theta)
    if loop.progress[0].holding:  # Between its samples, a sampled controller keeps its inputs and its states.
        for row in range(RATES):
            write(work.law_outputs, row, read(work.held, row))
        for i in range(len(out)):
            write(out, i, read(work.held, RATES + i) if i < inputs else spread(0.0))
    else:
        _decide(loop, given, y)
        _actuate(loop, given, out)
        for i in range(loop.controller.states):
            write(out, inputs + i, read(work.law_outputs, RATES + i))
    write(out, 0, read(out, 0) - loop.actuation.feedback * Theta)


@inner
def prepare(loop: Loop, stepper: radau.Stepper, t: float, times: Lanes) -> None:
    """The loop is nearly periodic, so a step changes it much as it changed a period ago."""
    field.prepare(loop.plant, times)
    fill_given(loop, times, loop.work.given)
    period = loop.progress[0].period
    if period < 2:  # The first period holds the jump at the start, which does not recur.
        return
    elapsed = 2 * np.pi / loop.omega * period
    memory.recall(loop.memory, period, times - elapsed, np.intp(0), stepper.change)
    memory.recall(loop.memory, period, spread(t - elapsed), np.intp(0), stepper.scratch)
    for i in range(len(stepper.y)):
        write(stepper.change, i, read(stepper.change, i) - read(stepper.scratch, i))


@inner
def evaluate(loop: Loop, stages: Array, rates: Array, residual: Array) -> None:
    """Fill `residual` with F at the stages of the current step. All three have the shape (unknowns, stages)."""
    plant = loop.plant
    commands = loop.work.commands
    field.evaluate(plant, stages, rates, residual)
    command(loop, loop.work.given, stages, commands)
    write(loop.work.scheduled, 0, read(loop.work.law_outputs, COMMAND))
    for row in range(plant.input, len(stages)):
        commanded = read(stages, row) if row < plant.size else read(rates, row)
        write(residual, row, commanded - read(commands, row - plant.input))


@inner
def linearise(loop: Loop, stepper: radau.Stepper, h: float) -> None:
    """Fill the solver's Newton matrices, at the middle of the step.

    A user's map has no formula, so the commands are differenced: by Θ and by each state, one in each lane.
    """
    plant = loop.plant
    work = loop.work
    entries = stepper.matrix.entries
    size = len(stepper.y)
    field.linearise(plant, entries, size, h)
    for row in range(plant.size, size):
        radau.add(entries, size, row, row, radau.factor(True, h))

    for row in range(len(work.given)):
        write(work.probe_given, row, work.given[row, radau.MIDDLE])
    # The place before the first state stands for Θ.
    for first in range(plant.size - 1, size, WIDTH):
        for i in range(plant.output, size):
            write(work.probe_unknowns, i, stepper.stages[i, radau.MIDDLE])
        lanes = min(WIDTH, size - first)
        for lane in range(lanes):
            column = plant.output if first + lane < plant.size else first + lane
            work.probe_unknowns[column, lane] += _NUDGE * (stepper.accuracy.unit[column] + abs(stepper.y[column]))
        command(loop, work.probe_given, work.probe_unknowns, work.probe_commands)
        for lane in range(lanes):
            column = plant.output if first + lane < plant.size else first + lane
            nudge = work.probe_unknowns[column, lane] - stepper.stages[column, radau.MIDDLE]
            per_nudge = radau.factor(False, h) * (1 / nudge)
            for i in range(len(work.commands)):
                fall = work.commands[i, radau.MIDDLE] - work.probe_commands[i, lane]
                radau.add(entries, size, plant.input + i, column, fall * per_nudge)

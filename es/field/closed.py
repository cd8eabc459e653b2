"""The compiled closed loop: the plant and the law as one stiff system. It is loaded by `specialise`.

The unknowns are the plant's, then the law's. Steps end at each period and at each change of the noise, and the
law reads its own past from the polynomials of the previous period's steps.
"""

from typing import NamedTuple

import numpy as np

from es.field.controller import LAW_OUTPUTS
from es.field.endings import COLD, ESCAPED, FINISHED, MELTED, STALLED, TOO_HIGH, TOO_LOW, VANISHED
from es.law import SIGNALS
from es.settings import NOISE_HOLDS
from solvers.parameters import Array
from solvers.runtime.codegen import kernel
from solvers.runtime.vectors import WIDTH
from solvers.spectral import field, radau
from solvers.spectral.lanes import Lanes, call, call_each, load, spread, store
from solvers.spectral.routines import inner
from solvers.system.special import COLDEST

SAMPLES = 128
"""In a period."""

_SINE, _COSINE2, _NOISE, _PAST = range(field.GIVEN, field.GIVEN + 4)
_SIGNALS, _OUTPUTS = len(SIGNALS), len(LAW_OUTPUTS)
_PERIOD, _HOLD, _STEPS, _EARLIER_STEPS, _SAMPLE, _ENDING = range(6)
_HUGE, _SHORTEST = 1e12, 1e-50


class Loop(NamedTuple):
    """One member, and what it leaves behind.

    Attributes:
        law, objective, own_map: addresses. `own_map` is 0 unless the map is the user's function.
        integrals: how many of the law's last states are running integrals.
        table, terms, low, high, direct, on_length: the `Actuation`.
        clocks, history: the start and length of each step of the last two periods; and for each integral, its
            value there (first lane of one row) and its polynomial (the next row).
        means, samples: of Θ in each period; and θ, Θ, y, Z, Ĥ, b and U at the last samples of the run.
        law_in, law_out, work, counters: work space.
    """

    plant: field.Field
    law: int
    constants: Array
    objective: int
    own_map: int
    shape: Array
    omega: float
    a: float
    noise: Array
    integrals: int
    table: Array
    terms: int
    low: float
    high: float
    direct: float
    on_length: bool
    clocks: Array
    history: Array
    means: Array
    samples: Array
    law_in: Array
    law_out: Array
    work: Array
    counters: Array


@inner
def _prepare(loop: Loop, times: Lanes, given: Array) -> None:
    field.prepare(loop.plant, times, given)
    period, earlier, work = 2 * np.pi / loop.omega, 1 - loop.counters[_PERIOD] % 2, loop.work
    capacity, step = loop.clocks.shape[1], 0
    for lane in range(WIDTH):
        local = given[field.TIME, lane] - period * loop.counters[_PERIOD]
        work[0, lane], given[_SINE, lane] = np.cos(loop.omega * local), np.sin(loop.omega * local)
        while step + 1 < loop.counters[_EARLIER_STEPS] and loop.clocks[earlier, step + 1, 0] <= local:
            step += 1
        fraction = (local - loop.clocks[earlier, step, 0]) / loop.clocks[earlier, step, 1]
        for i in range(loop.integrals):
            row = 2 * ((earlier * capacity + step) * loop.integrals + i)
            given[_PAST + i, lane] = loop.history[row, 0] + radau.rise(loop.history, row + 1, fraction)
    cosine, sine = load(work, 0), load(given, _SINE)
    store(given, _COSINE2, 1.0 - 2.0 * sine * sine)
    store(given, _NOISE, loop.noise[loop.counters[_HOLD]] if len(loop.noise) else 0.0)
    real, imaginary, harmonics = spread(1.0), spread(0.0), loop.table.shape[1]
    for k in range(harmonics):
        store(work, 2 * k, real)
        store(work, 2 * k + 1, imaginary)
        real, imaginary = real * cosine - imaginary * sine, real * sine + imaginary * cosine
    for term in range(len(loop.table)):
        even, odd = spread(0.0), spread(0.0)
        for k in range(harmonics):
            even += loop.table[term, k].real * load(work, 2 * k)
            odd += loop.table[term, k].imag * load(work, 2 * k + 1)
        store(given, _PAST + loop.integrals + term, even - odd)


@inner
def _series(given: Array, first: int, terms: int, at: Lanes) -> Lanes:
    """The Chebyshev series whose coefficients are rows of `given`."""
    newer, older = spread(0.0), spread(0.0)
    for row in range(first + terms - 1, first, -1):
        newer, older = 2.0 * at * newer + (load(given, row) - older), newer
    return at * newer + (load(given, first) - older)


@inner
def _rates(loop: Loop, given: Array, y: Array, out: Array) -> None:
    """f; it also leaves θ and the map's value in the first rows of `work`."""
    output, law_in, law_out, work = len(loop.plant.grid.points), loop.law_in, loop.law_out, loop.work
    first = output + 1 + loop.plant.front
    states = len(y) - first
    store(law_in, 0, load(y, output))
    if loop.own_map:
        store(work, 0, call_each(loop.own_map, load(law_in, 0)))
    else:
        call(loop.objective, law_in, work, loop.shape, WIDTH)
    store(work, 1, load(work, 0))
    store(law_in, 0, load(work, 1) + load(given, _NOISE))
    store(law_in, 1, load(y, output) - loop.a * load(given, _SINE))
    store(law_in, 2, load(given, _SINE))
    store(law_in, 3, load(given, _COSINE2))
    for i in range(states):
        store(law_in, _SIGNALS + i, load(y, first + i))
    for i in range(loop.integrals):
        store(law_in, _SIGNALS + states + i, load(given, _PAST + i))
    call(loop.law, law_in, law_out, loop.constants, WIDTH)
    Z, U, row = load(y, first), load(y, first + 1), _PAST + loop.integrals
    at = ((load(given, field.LENGTH) if loop.on_length else Z) - loop.low) * (2 / (loop.high - loop.low)) - 1.0
    drive = loop.direct * Z + _series(given, row, loop.terms, at)
    if loop.plant.front:
        drive += U * _series(given, row + loop.terms, loop.terms, at) + load(law_out, 2)
    field.rates(loop.plant, given, drive, y, out)
    for i in range(states):
        store(out, first + i, load(law_out, _OUTPUTS + i))
    store(work, 0, drive - loop.plant.feedback * load(y, output))


@inner
def _ending(loop: Loop, s: radau.Stepper) -> int:
    """Why the run must not take the current step, if it must not."""
    output = len(loop.plant.grid.points)
    Z = output + 1 + loop.plant.front
    for lane in range(WIDTH):
        if s.given[field.LENGTH, lane] < _SHORTEST:
            return VANISHED
        at = s.given[field.LENGTH, lane] if loop.on_length else s.y[Z] + s.change[Z, lane]
        if at < loop.low or at > loop.high * (1 + 1e-12 * loop.on_length):
            return TOO_LOW if at < loop.low else TOO_HIGH
        if not abs(s.y[output] + s.change[output, lane]) < _HUGE:
            return ESCAPED
        if loop.plant.front:
            if s.y[output] + s.change[output, lane] < 1e-3 * loop.a:
                return MELTED
            for i in range(output):
                if s.y[i] + s.change[i, lane] < COLDEST:
                    return COLD
    return FINISHED if loop.counters[_STEPS] < loop.clocks.shape[1] else STALLED


@inner
def _keep(loop: Loop, y: Array, lane: int) -> None:
    """Write the next sample, from one lane of what `_rates` has just computed for y."""
    output, row = len(loop.plant.grid.points), loop.samples[loop.counters[_SAMPLE]]
    Z = output + 1 + loop.plant.front
    row[0], row[1], row[2], row[3] = loop.work[0, lane], y[output, lane], loop.work[1, lane], y[Z, lane]
    row[4], row[5], row[6] = loop.law_out[0, lane], loop.law_out[1, lane], y[Z + 1, lane]
    loop.counters[_SAMPLE] += 1


@inner
def _sample(loop: Loop, s: radau.Stepper, t: float, h: float) -> None:
    """Write the samples that fall in the current step, eight at a time."""
    spacing, skipped = 2 * np.pi / (loop.omega * SAMPLES), len(loop.means) * SAMPLES + 1 - len(loop.samples)
    last = min(int((t + h) / spacing * (1 + 1e-14)) - skipped, len(loop.samples) - 1)
    while loop.counters[_SAMPLE] <= last:
        for lane in range(WIDTH):
            s.rates[0, lane] = (min(loop.counters[_SAMPLE] + lane, last) + skipped) * spacing
        for i in range(len(s.y)):
            store(s.scratch, 0, radau.polynomial(s.change, i))
            for lane in range(WIDTH):
                s.stages[i, lane] = s.y[i] + radau.rise(s.scratch, 0, (s.rates[0, lane] - t) / h)
        _prepare(loop, load(s.rates, 0), s.frozen)
        _rates(loop, s.frozen, s.stages, s.rates)
        for lane in range(min(WIDTH, last + 1 - loop.counters[_SAMPLE])):
            _keep(loop, s.stages, lane)


@inner
def _record(loop: Loop, s: radau.Stepper, t: float, h: float) -> bool:
    loop.counters[_ENDING] = _ending(loop, s)
    if loop.counters[_ENDING] != FINISHED:
        return False
    number, step, period = loop.counters[_PERIOD], loop.counters[_STEPS], 2 * np.pi / loop.omega
    loop.clocks[number % 2, step, 0], loop.clocks[number % 2, step, 1] = t - number * period, h
    for i in range(loop.integrals):
        unknown = len(s.y) - loop.integrals + i
        row = 2 * ((number % 2 * loop.clocks.shape[1] + step) * loop.integrals + i)
        loop.history[row, 0] = s.y[unknown]
        store(loop.history, row + 1, radau.polynomial(s.change, unknown))
    loop.counters[_STEPS] += 1
    loop.means[number] += h / period * radau.average(s, len(loop.plant.grid.points))
    _sample(loop, s, t, h)
    return True


@inner
def _begin(loop: Loop, s: radau.Stepper) -> None:
    """Start the law from Z and Θ, without noise. Before t = 0, each integrand kept its first value."""
    field.start(loop.plant, 0.0, s.given, s.y)
    first, capacity = len(loop.plant.grid.points) + 1 + loop.plant.front, loop.clocks.shape[1]
    states = len(s.y) - first
    loop.clocks[1, 0, 0], loop.clocks[1, 0, 1], loop.counters[_EARLIER_STEPS] = 0.0, 2 * np.pi / loop.omega, 1
    for row in range(2 * capacity * loop.integrals, 2 * (capacity + 1) * loop.integrals):
        store(loop.history, row, 0.0)
    _prepare(loop, spread(0.0), s.given)
    store(s.given, _NOISE, 0.0)
    for _ in range(2):  # The second pass gives the first sample.
        for i in range(len(s.y)):
            store(s.stages, i, s.y[i])
        _rates(loop, s.given, s.stages, s.rates)
        for i in range(states):
            s.y[first + i] = loop.law_out[_OUTPUTS + states + i, 0]
    for i in range(loop.integrals):
        loop.history[2 * (capacity * loop.integrals + i) + 1, 0] = s.y[len(s.y) - loop.integrals + i]
    if len(loop.samples) > len(loop.means) * SAMPLES:
        _keep(loop, s.stages, np.intp(0))


@inner
def _turn(loop: Loop, s: radau.Stepper) -> None:
    """Make the period that has ended the past, and count the integrals from its start so that they stay small."""
    steps = loop.counters[_STEPS]
    for i in range(loop.integrals):
        row = 2 * (loop.counters[_PERIOD] % 2 * loop.clocks.shape[1] * loop.integrals + i)
        origin = loop.history[row, 0]
        s.y[len(s.y) - loop.integrals + i] -= origin
        for step in range(steps):
            loop.history[row + 2 * step * loop.integrals, 0] -= origin
    loop.counters[_PERIOD], loop.counters[_EARLIER_STEPS], loop.counters[_STEPS] = loop.counters[_PERIOD] + 1, steps, 0


_advance = radau.integrator(_prepare, _rates, _record)


def given_rows(integrals: int, table: Array) -> int:
    """How many rows of `Stepper.given` the loop needs."""
    return _PAST + integrals + len(table)


@kernel
def run(loop: Loop, s: radau.Stepper, pieces: int, tolerance: float) -> tuple[int, float]:
    """Run every period in at least `pieces` steps. Returns how the run ended, and when."""
    _begin(loop, s)
    period = 2 * np.pi / loop.omega
    t, h = 0.0, period / 16
    for number in range(len(loop.means)):
        loop.means[number] = 0.0
        for piece in range(pieces):
            loop.counters[_HOLD] = number * NOISE_HOLDS + piece * NOISE_HOLDS // pieces
            outcome, t, h = _advance(loop, s, t, (number + (piece + 1) / pieces) * period, h, tolerance, t == 0)
            if outcome != radau.REACHED:
                loop.means[number] = np.nan
                return (loop.counters[_ENDING] if outcome == radau.STOPPED else STALLED), t
        _turn(loop, s)
    return FINISHED, t

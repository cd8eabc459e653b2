"""The compiled run of a closed loop, with the plant and the law as one stiff system. It is loaded by `specialise`.

Steps end at each period, so that the law can read its own past, and at each change of the noise.
"""

import numpy as np

from es.field import memory, rows
from es.field.controller import H_HAT, OFFSET, RATES
from es.field.endings import COLD, ESCAPED, FINISHED, MELTED, STALLED, TOO_HIGH, TOO_LOW, VANISHED
from es.field.records import LENGTH, NOISE, SAMPLES, Loop
from es.settings import NOISE_HOLDS
from solvers.runtime.codegen import inner, kernel
from solvers.runtime.vectors import WIDTH, read, spread, write
from solvers.spectral import radau, tableau
from solvers.system.special import COLDEST


@inner
def _ending(loop: Loop, s: radau.Stepper) -> int:
    """Why the run must not take the current step, if it must not."""
    limits = loop.limits
    actuation = loop.actuation
    output = loop.plant.output
    first_state = loop.plant.size
    for lane in range(WIDTH):
        Theta = s.y[output] + s.change[output, lane]
        Z = s.y[first_state] + s.change[first_state, lane]
        length = loop.work.given[LENGTH, lane]
        if loop.boundary and length < limits.shortest:
            return VANISHED
        variable = length if actuation.on_length else Z
        if variable < actuation.low:
            return TOO_LOW
        if variable > actuation.high * (1 + 1e-12 * actuation.on_length):
            return TOO_HIGH
        if not abs(Theta - s.origin[output]) < limits.farthest:
            return ESCAPED
        if limits.has_front and Theta < limits.shortest:
            return MELTED
        for i in range(limits.liquid):
            if (s.y[i] + s.change[i, lane] - limits.melting) / limits.degree < COLDEST:
                return COLD
    return FINISHED


@inner
def _keep(loop: Loop, lanes: int) -> None:
    """Write the next samples, from the first lanes of the probe."""
    work = loop.work
    progress = loop.progress[0]
    for lane in range(lanes):
        sample = loop.samples[progress.sample]
        sample.theta = work.probe_commands[0, lane]
        sample.Theta = work.probe_unknowns[loop.plant.output, lane]
        sample.y = work.map_output[0, lane]
        sample.Z = work.probe_unknowns[loop.plant.size, lane]
        sample.U = work.probe_unknowns[loop.plant.size + 1, lane]
        sample.H_hat = work.law_outputs[H_HAT, lane]
        sample.b = work.law_outputs[OFFSET, lane]
        progress.sample += 1


@inner
def _sample(loop: Loop, s: radau.Stepper, t: float, h: float) -> None:
    """Write the samples that fall in the current step, eight at a time."""
    work = loop.work
    progress = loop.progress[0]
    spacing = 2 * np.pi / (loop.omega * SAMPLES)
    skipped = len(loop.means) * SAMPLES + 1 - len(loop.samples)
    last = min(int((t + h) / spacing * (1 + 1e-14)) - skipped, len(loop.samples) - 1)
    while progress.sample <= last:
        for lane in range(WIDTH):
            s.scratch[0, lane] = (min(progress.sample + lane, last) + skipped) * spacing
        times = read(s.scratch, 0)
        for i in range(loop.plant.output, len(s.y)):
            write(s.scratch, 0, tableau.polynomial(s.change, i))
            write(work.probe_unknowns, i, s.y[i] + tableau.rise(s.scratch, 0, (times - t) / h))
        rows.fill_given(loop, times, work.probe_given)
        rows.command(loop, work.probe_given, work.probe_unknowns, work.probe_commands)
        _keep(loop, min(WIDTH, last + 1 - progress.sample))


@inner
def _record(loop: Loop, s: radau.Stepper, t: float, h: float) -> bool:
    progress = loop.progress[0]
    duration = 2 * np.pi / loop.omega
    progress.ending = _ending(loop, s)
    if progress.ending != FINISHED:
        return False
    if not memory.remember(loop.memory, progress.period, t - progress.period * duration, h, s.y, s.change):
        progress.ending = STALLED
        return False
    output = loop.plant.output
    loop.means[progress.period] += h / duration * (s.y[output] + tableau.mean_rise(s.change, output))
    _sample(loop, s, t, h)
    return True


@inner
def _probe_start(loop: Loop, s: radau.Stepper) -> None:
    """The commands at t = 0, without noise."""
    work = loop.work
    rows.fill_given(loop, spread(0.0), work.probe_given)
    write(work.probe_given, NOISE, 0.0)
    for i in range(len(s.y)):
        write(work.probe_unknowns, i, s.y[i])
    rows.command(loop, work.probe_given, work.probe_unknowns, work.probe_commands)


@inner
def _begin(loop: Loop, s: radau.Stepper) -> None:
    """Start the law from Z and Θ. Before t = 0, each integrand kept its first value."""
    states = loop.controller.states
    _probe_start(loop, s)
    for i in range(states):
        s.y[loop.plant.size + i] = loop.work.law_outputs[RATES + states + i, 0]
    memory.begin(loop.memory, s.y)
    _probe_start(loop, s)
    for i in range(loop.plant.input, loop.plant.size):
        s.y[i] = loop.work.probe_commands[i - loop.plant.input, 0]
    for i in range(len(s.y)):
        s.origin[i] = s.y[i]
    if len(loop.samples) > len(loop.means) * SAMPLES:
        _keep(loop, np.intp(1))


_advance = radau.integrator(rows.prepare, rows.evaluate, rows.linearise, _record)


@kernel(_nrt=False)
def run(loop: Loop, s: radau.Stepper, pieces: int) -> tuple[int, float]:
    """Run every period in at least `pieces` steps. Returns how the run ended, and when."""
    _begin(loop, s)
    progress = loop.progress[0]
    duration = 2 * np.pi / loop.omega
    t = 0.0
    h = duration / 16
    for period in range(len(loop.means)):
        progress.period = period
        loop.means[period] = 0.0
        for piece in range(pieces):
            progress.hold = period * NOISE_HOLDS + piece * NOISE_HOLDS // pieces
            end = (period + (piece + 1) / pieces) * duration
            outcome, t, h = _advance(loop, s, t, end, h, t == 0)
            if outcome != radau.REACHED:
                loop.means[period] = np.nan
                return (progress.ending if outcome == radau.STOPPED else STALLED), t
        memory.turn(loop.memory, period, s.y)
    return FINISHED, t

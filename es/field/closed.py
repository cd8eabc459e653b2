"""The compiled run of a closed loop, with the plant and the law as one stiff system. It is loaded by `specialise`.

The solver is `solvers.spectral.radau`, whose eight stages lie across vector lanes, and `es.field.rows` gives it the
equations. This file holds all that happens between its steps:

    before the run      `_begin` starts the law and the inputs
    after each step     `_record` checks the limits, adds to the period's mean and samples the signals
    before each piece   `_update` lets a sampled controller act

A period is cut into equal pieces, and no step crosses the end of one. So steps end where the noise changes and where
a sampled controller acts, and the law finds its delayed signals already stored.

A tick is one of the equally spaced instants at which the signals are sampled. To probe is to evaluate the law at
instants other than the solver's stages.
"""

import numpy as np

from es.field import history, memory, rows
from es.field.controller import COMMAND, H_HAT, OFFSET, RATES, SPEED
from es.field.endings import COLD, ESCAPED, FINISHED, MELTED, STALLED, TOO_HIGH, TOO_LOW, VANISHED
from es.field.history import SAMPLES
from es.field.records import LENGTH, Loop
from es.settings import NOISE_HOLDS
from solvers.runtime.codegen import by_reference, inner, kernel
from solvers.runtime.vectors import WIDTH, read, spread, write
from solvers.spectral import radau, tableau
from solvers.system.special import COLDEST


@inner
def _ending(loop: Loop, stepper: radau.Stepper) -> int:
    """Why the run must not take the current step, or `FINISHED` if it may. Each stage of the step is checked."""
    limits = loop.limits
    actuation = loop.actuation
    output = loop.plant.output
    # A boundary starts at the top of its dither's range, so round-off must not push it out.
    highest = actuation.high * (1 + 1e-12) if actuation.on_length else actuation.high
    for stage in range(WIDTH):
        Theta = stepper.y[output] + stepper.change[output, stage]
        Z = loop.work.scheduled[0, stage]
        length = loop.work.given[LENGTH, stage]
        if loop.boundary and length < limits.shortest:
            return VANISHED
        scheduled_on = length if actuation.on_length else Z
        if scheduled_on < actuation.low:
            return TOO_LOW
        if scheduled_on > highest:
            return TOO_HIGH
        if not abs(Theta - stepper.origin[output]) < limits.farthest:  # NaN ends here too.
            return ESCAPED
        if limits.has_front and Theta < limits.shortest:
            return MELTED
        for i in range(limits.liquid):
            temperature = stepper.y[i] + stepper.change[i, stage]
            if (temperature - limits.melting) / limits.degree < COLDEST:
                return COLD
    return FINISHED


@inner
def _ticks(loop: Loop) -> int:
    """The ticks in a period. A continuous law's delays may need more than the trajectory does."""
    return SAMPLES if loop.sampled else loop.history.ticks


@inner
def _first_start(loop: Loop) -> int:
    """The row of the law's results from which on they hold each state at t = 0."""
    return RATES + loop.controller.states


@inner
def _first_source(loop: Loop) -> int:
    """The row from which on they hold each signal that the law delays."""
    return _first_start(loop) + loop.controller.states


@inner
def _first_past(loop: Loop) -> int:
    """The row from which on they hold each such signal's value before t = 0."""
    return _first_source(loop) + loop.controller.buffers


@inner
def _keep(loop: Loop, lanes: int) -> None:
    """Store the next ticks, which the probe holds in its first `lanes`."""
    work = loop.work
    progress = loop.progress[0]
    ticks_per_sample = _ticks(loop) // SAMPLES
    # Unless the whole trajectory is kept, `loop.samples` has room for the last period only.
    skipped = len(loop.means) * SAMPLES + 1 - len(loop.samples)
    for lane in range(lanes):
        if not loop.sampled:
            for signal in range(loop.controller.buffers):
                history.store(loop.history, signal, progress.tick, work.law_outputs[_first_source(loop) + signal, lane])
        if progress.tick % ticks_per_sample == 0 and progress.tick >= skipped * ticks_per_sample:
            sample = loop.samples[progress.tick // ticks_per_sample - skipped]
            sample.theta = work.probe_commands[0, lane]
            sample.Theta = work.probe_unknowns[loop.plant.output, lane]
            sample.y = work.map_output[0, lane]
            sample.Z = work.law_outputs[COMMAND, lane]
            sample.U = work.law_outputs[SPEED, lane]
            sample.H_hat = work.law_outputs[H_HAT, lane]
            sample.b = work.law_outputs[OFFSET, lane]
        progress.tick += 1


@inner
def _sample(loop: Loop, stepper: radau.Stepper, t: float, h: float) -> None:
    """Store the ticks that fall in the step from t to t + h, eight at a time, from the step's polynomial."""
    work = loop.work
    progress = loop.progress[0]
    spacing = 2 * np.pi / (loop.omega * _ticks(loop))
    # A tick at the very end of the step must not be lost to round-off.
    last_in_step = int((t + h) / spacing * (1 + 1e-14))
    last = min(last_in_step, len(loop.means) * _ticks(loop))
    while progress.tick <= last:
        for lane in range(WIDTH):
            stepper.scratch[0, lane] = min(progress.tick + lane, last) * spacing
        times = read(stepper.scratch, 0)
        fractions = (times - t) / h
        # The law reads only Θ and its own states, so the field is not interpolated.
        for i in range(loop.plant.output, len(stepper.y)):
            write(stepper.scratch, 0, tableau.polynomial(stepper.change, i))
            write(work.probe_unknowns, i, stepper.y[i] + tableau.rise(stepper.scratch, 0, fractions))
        rows.fill_given(loop, times, work.probe_given)
        rows.command(loop, work.probe_given, work.probe_unknowns, work.probe_commands)
        _keep(loop, min(WIDTH, last + 1 - progress.tick))


@inner
def _record(loop: Loop, stepper: radau.Stepper, t: float, h: float) -> bool:
    """Take note of a step that the solver has accepted. False stops the run, and `progress.ending` says why."""
    progress = loop.progress[0]
    duration = 2 * np.pi / loop.omega
    progress.ending = _ending(loop, stepper)
    if progress.ending != FINISHED:
        return False
    time_in_period = t - progress.period * duration
    if not memory.remember(loop.memory, progress.period, time_in_period, h, stepper.y, stepper.change):
        progress.ending = STALLED
        return False
    output = loop.plant.output
    mean_over_step = stepper.y[output] + tableau.mean_rise(stepper.change, output)
    loop.means[progress.period] += h / duration * mean_over_step
    _sample(loop, stepper, t, h)
    return True


@inner
def _probe(loop: Loop, stepper: radau.Stepper, t: float) -> None:
    """Evaluate the law at the solver's present state, alike in all lanes."""
    work = loop.work
    rows.fill_given(loop, spread(t), work.probe_given)
    for i in range(len(stepper.y)):
        write(work.probe_unknowns, i, stepper.y[i])
    rows.command(loop, work.probe_given, work.probe_unknowns, work.probe_commands)


@inner
def _start_law(loop: Loop, stepper: radau.Stepper) -> None:
    """Give the law's states, means and delays the starts that the last probe has found."""
    results = loop.work.law_outputs
    for i in range(loop.controller.states):
        stepper.y[loop.plant.size + i] = results[_first_start(loop) + i, 0]
    memory.begin(loop.memory, stepper.y)
    for signal in range(loop.controller.buffers):
        for tick in range(loop.history.values.shape[1]):
            history.store(loop.history, signal, tick, results[_first_past(loop) + signal, 0])


@inner
def _begin(loop: Loop, stepper: radau.Stepper) -> None:
    """Start the law from y and Θ, and then the inputs from the law."""
    # Each of the two needs a probe. That is inlined, so a loop keeps it from being compiled twice.
    for is_first in (True, False):
        _probe(loop, stepper, 0.0)
        if is_first:
            _start_law(loop, stepper)
    for i in range(loop.plant.input, loop.plant.size):
        stepper.y[i] = loop.work.probe_commands[i - loop.plant.input, 0]
    for i in range(len(stepper.y)):
        stepper.origin[i] = stepper.y[i]
    if loop.progress[0].tick == 0:
        _keep(loop, np.intp(1))


@inner
def _update(loop: Loop, stepper: radau.Stepper, t: float) -> None:
    """One sample of a sampled controller: hold its results, and give its states their next values."""
    work = loop.work
    progress = loop.progress[0]
    progress.holding = False
    _probe(loop, stepper, t)
    progress.holding = True
    for row in range(RATES):
        write(work.held, row, read(work.law_outputs, row))
    # The inner loop goes on acting between the samples, so its share is left out of the input that is held.
    inner_loop = -loop.actuation.feedback * stepper.y[loop.plant.output]
    write(work.held, RATES, read(work.probe_commands, 0) - inner_loop)
    for i in range(loop.controller.states):
        stepper.y[loop.plant.size + i] = work.law_outputs[RATES + i, 0]
    tick = progress.period * loop.history.ticks + progress.piece
    for signal in range(loop.controller.buffers):
        history.store(loop.history, signal, tick, work.law_outputs[_first_source(loop) + signal, 0])


_advance = radau.integrator(rows.prepare, rows.evaluate, rows.linearise, _record)


@kernel(on_lanes=True)
def run(loop: Loop, stepper: radau.Stepper, pieces: int) -> tuple[int, float]:
    """Run every period in so many `pieces`. Returns how the run ended, as in `es.field.endings`, and when."""
    loop = by_reference(loop)
    stepper = by_reference(stepper)
    _begin(loop, stepper)
    progress = loop.progress[0]
    duration = 2 * np.pi / loop.omega
    t = 0.0
    h = duration / 16
    for period in range(len(loop.means)):
        progress.period = period
        loop.means[period] = 0.0
        for piece in range(pieces):
            progress.piece = piece
            progress.hold = period * NOISE_HOLDS + piece * NOISE_HOLDS // pieces
            end = (period + (piece + 1) / pieces) * duration
            if loop.sampled:
                _update(loop, stepper, t)
            follows_a_jump = t == 0 or loop.jumps
            outcome, t, h = _advance(loop, stepper, t, end, h, follows_a_jump)
            if outcome != radau.REACHED:
                loop.means[period] = np.nan
                ending = progress.ending if outcome == radau.STOPPED else STALLED
                return ending, t
        memory.turn(loop.memory, period, stepper.y)
    return FINISHED, t

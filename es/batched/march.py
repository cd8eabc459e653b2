"""The compiled run of a batch, eight members at a time. It is loaded by `specialise`, once for all plants and laws."""

import numpy as np

from es.batched.functions import Complex
from es.batched.records import SIGNALS, Members, NonlinearJob, Results, Work
from es.batched.scheme import QUADRATURE, STAGES, Weights, step_weights
from es.batched.shape import COMMAND, COSINE, ROOM, SINE, STATES, STIFFNESS, THETA, TIME
from es.batched.stage import PROBE
from es.settings import NOISE_HOLDS
from solvers.parameters import Array
from solvers.runtime import tracing
from solvers.runtime.codegen import by_reference, inner, kernel
from solvers.runtime.tracing import Operand, maximum, minimum, traced
from solvers.runtime.vectors import WIDTH, Lanes, call, load, read, spread, write

HEADROOM = 1.1
"""A step is stable only if the modes decay about as fast as the plant's, or faster."""

_lesser = traced(minimum)
_greater = traced(maximum)
_WEIGHTS = len(Weights._fields)


@traced
def _real_weights(decay: Operand, h: Operand) -> tuple[Operand, ...]:
    return tuple(step_weights(decay, h))


@traced
def _complex_weights(decay: Operand, turning: Operand, h: Operand) -> tuple[Operand, ...]:
    """The real parts, and then the imaginary ones."""
    weights = step_weights(Complex(decay, turning), h)
    return (*(weight.real for weight in weights), *(weight.imag for weight in weights))


@traced
def _raised(frozen: Operand, stiffness: Operand) -> Operand:
    # Not a bare `choose`, which `specialise` binds to its own for scalars.
    return tracing.choose(stiffness > frozen, HEADROOM * stiffness, frozen)


@inner
def _weigh(job: NonlinearJob, work: Work, h: Lanes, is_due: bool) -> None:
    """Find the weights of a step, if that is due or if the plant has become stiffer than they allow for."""
    for lane in range(WIDTH):
        is_due |= work.rows[STIFFNESS, lane] > work.frozen[0, lane]
    if not is_due:
        return
    stiffness = _raised(read(work.frozen, 0), read(work.rows, STIFFNESS))
    write(work.frozen, 0, stiffness)
    for i in range(0, 2 * job.pairs, 2):
        of_pair = _complex_weights(stiffness * job.decay[i], stiffness * job.decay[i + 1], h)
        for k in range(2 * _WEIGHTS):
            write(work.rows, job.layout.weights + i * _WEIGHTS + k, of_pair[k])
    for i in range(2 * job.pairs, len(job.decay)):
        weights = _real_weights(stiffness * job.decay[i], h)
        for k in range(_WEIGHTS):
            write(work.rows, job.layout.weights + i * _WEIGHTS + k, weights[k])


@inner
def _draw(job: NonlinearJob, members: Members, work: Work, first: int, period: int, instant: int) -> None:
    """Load the noise of the step that starts at an instant of `NonlinearJob.clock`."""
    hold = period * NOISE_HOLDS + job.holds[instant]
    for stream in range(job.streams):
        write(work.rows, job.layout.draws + stream, load(members.draws, hold * job.streams + stream, first))


@inner
def _blend(job: NonlinearJob, work: Work, instant: int, table: Array) -> None:
    """The members' own p at an instant of `NonlinearJob.clock`, from that on the nodes."""
    on_nodes = job.tables[instant]
    for entry in range(len(table)):
        write(table, entry, on_nodes[0, entry] * read(work.blend, 0))
    for node in range(1, len(on_nodes)):
        weight = read(work.blend, node)
        for entry in range(len(table)):
            write(table, entry, read(table, entry) + on_nodes[node, entry] * weight)


@inner
def _remember(job: NonlinearJob, work: Work, target: Array, slot: int) -> None:
    """Copy the law's integrals."""
    for i in range(job.integrals):
        write(target, slot * job.integrals + i, read(work.rows, job.layout.pasts - job.integrals + i))


@inner
def _call_stage(job: NonlinearJob, work: Work, instant: int, time: Lanes, table: Array, stage: int) -> None:
    write(work.rows, TIME, time)
    write(work.rows, SINE, job.clock[instant, SINE])
    write(work.rows, COSINE, job.clock[instant, COSINE])
    call(job.stage, table, work.rows, job.numbers, stage)


@inner
def _observe(work: Work, step: int) -> None:
    """Keep the results at the start of a step."""
    rows = work.rows
    extremes = work.extremes
    for signal in range(SIGNALS):
        write(work.samples, step * SIGNALS + signal, read(rows, THETA + signal))
    write(extremes, 0, _lesser(read(extremes, 0), read(rows, COMMAND)))
    write(extremes, 1, _greater(read(extremes, 1), read(rows, COMMAND)))
    write(extremes, 2, _lesser(read(extremes, 2), read(rows, ROOM)))


@inner
def _first_period(job: NonlinearJob, members: Members, work: Work, first: int, duration: Lanes) -> Lanes:
    """It has finer steps of its own, since the start is a jump. Gives the mean of Θ."""
    rows = work.rows
    table = work.tables[0]
    _blend(job, work, np.intp(0), table)
    _call_stage(job, work, np.intp(0), spread(0.0), table, np.intp(PROBE))
    write(work.frozen, 0, 0.0)
    mean = spread(0.0)
    last_share = 0.0
    for step in range(len(job.half_steps) - 1):
        share = job.clock[2 * step + 2, TIME] - job.clock[2 * step, TIME]
        _weigh(job, work, share * duration, abs(share - last_share) > 1e-9 * share)
        last_share = share
        _draw(job, members, work, first, np.intp(0), 2 * step)
        mark = job.half_steps[step]
        if mark >= 0:
            _remember(job, work, work.marks, mark)
        for stage in range(STAGES):
            instant = 2 * step + (stage + 1) // 2
            phase = job.clock[instant, TIME]
            if stage % 2 == 1:
                _blend(job, work, instant, table)
            for i in range(job.integrals):  # Before t = 0 they grew evenly from zero.
                write(rows, job.layout.pasts + i, phase * read(work.marks, i))
            _call_stage(job, work, instant, phase * duration, table, stage)
            if stage == 0:  # What later periods have no step for goes to the last sample, which is still to come.
                _observe(work, mark // 2 if mark % 2 == 0 else len(work.samples) - 1)
            mean += share * QUADRATURE[stage] * read(rows, THETA)
    return mean


@inner
def _hand_over(job: NonlinearJob, work: Work) -> None:
    """Lay out p and the first period's integrals for the equal steps of all later periods."""
    steps = len(job.regular) // 2
    _remember(job, work, work.marks, 2 * steps)
    for slot in range(STAGES * steps):
        half_step = slot // STAGES * 2 + (slot % STAGES + 1) // 2
        for i in range(job.integrals):
            write(work.history, slot * job.integrals + i, read(work.marks, half_step * job.integrals + i))
    for half_step in range(2 * steps + 1):
        _blend(job, work, job.regular[half_step], work.tables[half_step])


@inner
def _stage(job: NonlinearJob, work: Work, period: int, step: int, stage: int, duration: Lanes) -> Lanes:
    """A stage of a later period, and its Θ. The law reads its integrals at the same stage of the period before."""
    half_step = 2 * step + (stage + 1) // 2
    instant = job.regular[half_step]
    slot = STAGES * step + stage
    for i in range(job.integrals):
        write(work.rows, job.layout.pasts + i, read(work.history, slot * job.integrals + i))
    _remember(job, work, work.history, slot)
    _call_stage(job, work, instant, (period + job.clock[instant, TIME]) * duration, work.tables[half_step], stage)
    return read(work.rows, THETA)


@inner
def _report(members: Members, work: Work, results: Results, first: int, periods: int) -> None:
    """Write out the period that has just ended, which was the last of those that run so many `periods`."""
    samples = len(work.samples)
    for lane in range(WIDTH):
        member = members.targets[first + lane]
        results.means[member, periods - 1] = work.mean[0, lane]
        if results.course.size:
            for step in range(samples):
                results.course[member, (periods - 1) * (samples - 1) + step] = work.samples[step, 0, lane]
        if members.periods[first + lane] == periods:
            for signal in range(SIGNALS):
                for step in range(samples):
                    results.last[signal, member, step] = work.samples[step, signal, lane]
            for row in range(len(work.extremes)):
                results.extremes[row, member] = work.extremes[row, lane]


@inner
def _begin(job: NonlinearJob, members: Members, work: Work, first: int) -> int:
    """Load the members from `first` on, and give the most periods that one of them runs."""
    for i in range(len(members.start)):
        write(work.rows, STATES + i, load(members.start, i, first))
    for i in range(len(members.constants)):
        write(work.rows, job.layout.constants + i, load(members.constants, i, first))
    for node in range(len(work.blend)):
        write(work.blend, node, load(members.blend, node, first))
    write(work.extremes, 0, np.inf)
    write(work.extremes, 1, -np.inf)
    write(work.extremes, 2, np.inf)
    most = 0
    for lane in range(WIDTH):
        most = max(most, members.periods[first + lane])
    return most


@inner
def _run(job: NonlinearJob, members: Members, work: Work, results: Results, first: int) -> None:
    periods = _begin(job, members, work, first)
    duration = load(members.period, 0, first)
    steps = len(job.regular) // 2
    write(work.mean, 0, _first_period(job, members, work, first, duration))
    _hand_over(job, work)
    for period in range(1, periods + 1):
        write(work.frozen, 0, 0.0)
        mean = spread(0.0)
        for step in range(steps):
            _weigh(job, work, duration / steps, step == 0)
            _draw(job, members, work, first, period, job.regular[2 * step])
            mean += QUADRATURE[0] * _stage(job, work, period, step, np.intp(0), duration)
            if step == 0:  # This is also the last sample of the period before.
                _observe(work, steps)
                _report(members, work, results, first, period)
                if period == periods:
                    return
            _observe(work, step)
            mean += QUADRATURE[1] * _stage(job, work, period, step, np.intp(1), duration)
            mean += QUADRATURE[2] * _stage(job, work, period, step, np.intp(2), duration)
            mean += QUADRATURE[3] * _stage(job, work, period, step, np.intp(3), duration)
        write(work.mean, 0, mean / steps)


@kernel(on_lanes=True)
def march(job: NonlinearJob, members: Members, work: Work, results: Results, start: int, stop: int) -> None:
    """Run the members from `start` to `stop`, which fill whole lanes."""
    job = by_reference(job)
    members = by_reference(members)
    work = by_reference(work)
    results = by_reference(results)
    for first in range(start, stop, WIDTH):
        _run(job, members, work, results, first)

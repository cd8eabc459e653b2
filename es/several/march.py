"""The loops around a `Stage` on a CPU: `WIDTH` members at a time, from the start to the horizon.

`specialise` loads this file, and it is compiled once for all laws and plants.
"""

from es.several.records import HAS_LAG, PAIRS, SOURCE, TAPS, TARGET, SeveralInputsJob, Space
from solvers.parameters import Array
from solvers.runtime.codegen import by_reference, inner, kernel
from solvers.runtime.stack import align_stack
from solvers.runtime.vectors import WIDTH, call, gather, read, write


@inner
def _copy(source: Array, first: int, target: Array, place: int, count: int) -> None:
    for i in range(count):
        write(target, place + i, read(source, first + i))


@inner
def _clear(rows: Array) -> None:
    for i in range(rows.size // WIDTH):
        write(rows, i, 0.0)


@inner
def _begin(job: SeveralInputsJob, space: Space, block: int) -> None:
    """Put a block of members at t = 0."""
    _copy(job.initial[block], 0, space.work, 0, len(space.work))
    remembered = job.rows.sources - job.rows.integrands
    for stage in range(len(job.numbers)):
        _copy(space.work, job.rows.past, space.memory, stage * remembered, remembered)
    _clear(space.rings)
    _clear(space.sums)
    _clear(space.windows)
    _clear(space.modes)
    _clear(space.ahead)


@inner
def _stage(job: SeveralInputsJob, space: Space, number: int) -> None:
    """The stage at this place in the period. It trades its integrands for those of one period ago."""
    rows = job.rows
    remembered = rows.sources - rows.integrands
    _copy(space.memory, number * remembered, space.work, rows.past, remembered)
    call(job.stage, space.work, space.work, job.numbers[number], 1)
    _copy(space.work, rows.integrands, space.memory, number * remembered, remembered)


@inner
def _arrive(job: SeveralInputsJob, space: Space, block: int, now: int, i: int, half: int) -> None:
    """Set the time, the targets and a called map's y for the middle (`half` = 0) or the end (1) of step i."""
    rows = job.rows
    work = space.work
    targets = rows.time - rows.targets
    half_step = 2 * i + 1 + half
    first_ahead = half * (len(space.ahead) // 2)
    for target in range(targets):
        periodic = read(job.ripple[block], half_step * targets + target)
        from_filters = read(space.ahead, first_ahead + target)
        write(work, rows.targets + target, periodic + from_filters)
    step = read(work, len(work) - 1)
    time = step * (now + 0.5 + 0.5 * half)
    write(work, rows.time, time)
    if job.objective:
        drifts = len(work) - 1 - len(space.places)
        for j in range(len(space.places)):
            write(space.places, j, read(work, rows.targets + j) - read(work, drifts + j) * time)
        call(job.objective, space.places, work[rows.height :], job.numbers, 1)


@inner
def _draw_noise(job: SeveralInputsJob, space: Space, block: int, period: int, hold: int) -> None:
    for draw in range(job.noise.shape[1]):
        for lane in range(WIDTH):
            space.work[job.rows.draws + draw, lane] = job.noise[job.stream[block, lane], draw, period, hold]


@inner
def _send(job: SeveralInputsJob, space: Space, now: int) -> None:
    """Put each source's change from what it was before t = 0 on its ring.

    Further rings hold an impulse at t = 0, which sets off any dither that fades, and what the filters put out.
    """
    sources = len(space.origins)
    slot = now & (space.rings.shape[1] - 1)
    if now == 0:
        _copy(space.work, job.rows.targets, space.origins, 0, sources)
        _copy(space.work, job.rows.sources, space.origins, 0, len(space.sums))
    for source in range(sources):
        write(space.rings[source], slot, read(space.work, job.rows.sources + source) - read(space.origins, source))
    if len(space.rings) > sources:
        write(space.rings[sources], slot, 1.0 * (now == 0))
    for target in range(len(space.rings) - sources - 1):
        write(space.rings[sources + 1 + target], slot, read(space.ahead, len(space.ahead) // 2 + target))


@inner
def _filter(job: SeveralInputsJob, space: Space, block: int, now: int) -> None:
    """Take the newest sample into each filter of `es.several.paths`, and add up what they put out over this step."""
    weights = job.weights[block]
    modes = space.modes
    ahead = space.ahead
    targets = len(ahead) // 2
    mask = space.windows.shape[1] - 1
    _clear(ahead)
    row = 0  # In `weights`, which holds each filter's `taps` and then its `pairs`.
    mode = 0
    for path in range(len(job.paths)):
        ring = space.rings[job.paths[path, SOURCE]]
        target = job.paths[path, TARGET]
        window = space.windows[path]
        if job.paths[path, HAS_LAG]:  # Each lane has its own lag, so each reads another place of the ring.
            write(window, now & mask, gather(ring, now, job.lags[block], path, 0, 1)[0])
        else:
            write(window, now & mask, read(ring, now & (len(ring) - 1)))

        middle = read(ahead, target)
        end = read(ahead, targets + target)
        for tap in range(job.paths[path, TAPS]):
            sample = read(window, (now - tap) & mask)
            middle += read(weights, row) * sample
            end += read(weights, row + 1) * sample
            row += 2

        # The modes take over each sample as it leaves the four taps.
        oldest = read(window, (now - 3) & mask)
        for _ in range(job.paths[path, PAIRS]):
            first = read(modes, mode)
            second = read(modes, mode + 1)
            middle += read(weights, row) * first + read(weights, row + 1) * second
            end += read(weights, row + 2) * first + read(weights, row + 3) * second
            first_decay = read(weights, row + 4)
            second_decay = read(weights, row + 5)
            turn = read(weights, row + 6)
            write(modes, mode, oldest + first_decay * first - turn * second)
            write(modes, mode + 1, oldest + second_decay * second + turn * first)
            row += 7
            mode += 2
        write(ahead, target, middle)
        write(ahead, targets + target, end)


@inner
def _add_outputs(job: SeveralInputsJob, space: Space, weight: float) -> None:
    for j in range(len(space.sums)):
        write(space.sums, j, read(space.sums, j) + weight * read(space.work, job.rows.targets + j))


@inner
def _watch(job: SeveralInputsJob, space: Space, i: int) -> None:
    for signal in range(len(job.watched)):
        write(space.seen[signal], i, read(space.work, job.watched[signal]))


@inner
def _hand_over(job: SeveralInputsJob, space: Space, block: int, period: int, means: Array, samples: Array) -> None:
    """Give the period that has just ended to the members that run so long."""
    steps = space.seen.shape[1] - 1
    first = period * steps if job.keeping else 0
    for lane in range(WIDTH):
        member = block * WIDTH + lane
        periods = job.periods[block, lane]
        if period >= periods:
            continue
        for j in range(len(space.sums)):
            means[member, j, period] = space.sums[j, lane]
        if job.keeping or period + 1 == periods:
            for signal in range(len(space.seen)):
                for i in range(steps + 1):
                    samples[member, signal, first + i] = space.seen[signal, i, lane]
    _clear(space.sums)


@kernel(on_lanes=True)
def march(job: SeveralInputsJob, space: Space, means: Array, samples: Array) -> None:
    """Fill `means` (members, inputs, periods), by the trapezoidal rule, and `samples` (members, watched, times).

    A step ends with the first stage of the next, since that gives the commands and the law's signals at its end.
    """
    align_stack()
    job = by_reference(job)
    space = by_reference(space)
    rows = job.rows
    steps = len(job.numbers) // job.stages
    holds = job.noise.shape[3]
    for block in range(len(job.periods)):
        _begin(job, space, block)
        if holds:
            _draw_noise(job, space, block, 0, 0)
        _stage(job, space, 0)
        longest = 0
        for lane in range(WIDTH):
            longest = max(longest, job.periods[block, lane])

        for period in range(longest):
            watching = job.keeping  # Otherwise only a member's last period is sampled.
            for lane in range(WIDTH):
                watching |= job.periods[block, lane] == period + 1
            for i in range(steps):
                now = period * steps + i
                _add_outputs(job, space, (1.0 if i else 0.5) / steps)
                if watching:
                    _watch(job, space, i)
                _send(job, space, now)
                _filter(job, space, block, now)
                if job.stages > 1:
                    _arrive(job, space, block, now, i, 0)
                    _stage(job, space, 4 * i + 1)
                    _stage(job, space, 4 * i + 2)
                _arrive(job, space, block, now, i, 1)
                if job.stages > 1:
                    _stage(job, space, 4 * i + 3)
                # The step's total is the new state, which is both the next trial and the next start.
                _copy(space.work, rows.total, space.work, 0, rows.total)
                _copy(space.work, rows.total, space.work, rows.start, rows.total)
                following = i + 1 if i + 1 < steps else 0
                if holds:
                    _draw_noise(job, space, block, period + (following == 0), following * holds // steps)
                _stage(job, space, job.stages * following)
            _add_outputs(job, space, 0.5 / steps)
            _watch(job, space, steps)
            _hand_over(job, space, block, period, means, samples)

"""The loops around the step on a CPU: `WIDTH` members at a time, from the start to the horizon.

This is a template for `specialise`, which supplies the step. The arrays are those of `Job`.
"""

from typing import Any

from solvers.parameters import Array
from solvers.runtime.codegen import kernel
from solvers.runtime.stack import align_stack
from solvers.runtime.tracing import traced
from solvers.runtime.vectors import WIDTH, gather, load, load_rows, store

CONSTANTS: Any = None  # the length of p
REMEMBERED: Any = None  # integrands stored in each step
DELAYED: Any = None  # whether the output has taps on the ring, at a lag of its own in each lane
CONVOLVED: Any = None  # whether it has a tap on every whole step instead
ECHOING: Any = None
NOISY: Any = None
start: Any = None
advance: Any = None
observe: Any = None


@traced
def _plus(total: Any, weight: Any, sample: Any) -> Any:
    return total + weight * sample


@traced
def _two_taps(weights: Any, window: Any) -> Any:
    return tuple(sum(w * q for w, q in zip(weights, window[back:], strict=False)) for back in (1, 0))


@kernel(forceinline=True, cache=False, _nrt=False)
def _interpolated(ring: Array, now: int, lags: Array, line: int, column: int, weights: Array) -> Any:
    """A four-point tap, one and two half-steps after `now`."""
    return _two_taps(load_rows(weights, 4 * line, 0, 4), gather(ring, now + 2, lags, line, column, 5))


@kernel(forceinline=True, cache=False, _nrt=False)
def _convolved(ring: Array, now: int, weights: Array, count: int, zero: Any) -> Any:
    """The same for `count` taps a whole step apart."""
    middle = end = zero
    mask = len(ring) - 1
    for tap in range(count):
        weight = load(weights, tap, 0)
        middle = _plus(middle, weight, load(ring, (now - 1 - 2 * tap) & mask, 0))
        end = _plus(end, weight, load(ring, (now - 2 * tap) & mask, 0))
    return middle, end


@kernel(_nrt=False)
def march(
    constants: Array,
    phases: Array,
    ripple: Array,
    feed: Array,
    history: Array,
    lags: Array,
    weights: Array,
    noise: Array,
    stream: Array,
    periods: Array,
    address: int,
    scratch: tuple[Array, ...],
    means: Array,
    last: Array,
    kept: Array,
) -> None:
    """Fill `means` (members, periods), `last` (signals, members, steps + 1) and, unless it is empty, `kept`."""
    align_stack()
    own_ripple, own_weights, ring, memory, seen, spare = scratch
    steps, signals, mask = len(feed) - 1, len(kept), len(ring) - 1
    keeping = kept.shape[2] > 0
    for column in range(0, len(periods), WIDTH):
        p = load_rows(constants, 0, column, CONSTANTS)
        state, past = start(p, address)
        store(spare, 0, 0, (0.0,))
        zero = load(spare, 0, 0)
        for i in range(steps):
            store(memory, i * REMEMBERED, 0, past)
        for i in range(len(weights)):
            store(own_weights, i, 0, (load(weights, i, column),))
        for i in range(len(ring)):
            store(ring, -i & mask, 0, (load(history, -i % len(history), column) if ECHOING else zero,))
        longest = reach = 0
        for lane in range(column, column + WIDTH):
            longest, reach = max(longest, periods[lane]), max(reach, lags[0, lane])
        for period in range(longest):
            if 2 * steps * (period + 1) < len(ripple):
                for i in range(2 * steps + 1):
                    store(own_ripple, i, 0, (load(ripple, 2 * steps * period + i, column),))
            watching = keeping
            for lane in range(column, column + WIDTH):
                watching |= periods[lane] == period + 1
            total = _plus(zero, 0.5 / steps, state[0])
            for i in range(steps + 1):
                if watching:
                    given = (phases[2 * i, 0], phases[2 * i, 1], load(feed, i, column))
                    store(seen, i * signals, 0, observe(state, p, given))
                if i == steps:
                    break
                j, now = 2 * i, 2 * (period * steps + i)
                taps = echoes = (zero, zero)
                if DELAYED:
                    taps = _interpolated(ring, now, lags, 0, column, own_weights)
                if ECHOING:
                    echoes = _interpolated(ring, now, lags, 1, column, own_weights)
                if CONVOLVED:
                    taps = _convolved(ring, now, own_weights, reach, zero)
                if NOISY:
                    for lane in range(WIDTH):
                        spare[0, lane] = noise[stream[column + lane], period, i * noise.shape[2] // steps]
                state, past, samples = advance(
                    state,
                    p,
                    (
                        phases[j, 0],
                        phases[j, 1],
                        phases[j + 1, 0],
                        phases[j + 1, 1],
                        phases[j + 2, 0],
                        phases[j + 2, 1],
                    ),
                    load_rows(own_ripple, j + 1, 0, 2),
                    (taps[0], taps[1], echoes[0], echoes[1]),
                    load_rows(memory, i * REMEMBERED, 0, REMEMBERED),
                    load_rows(spare, 0, 0, 1),
                    address,
                )
                store(memory, i * REMEMBERED, 0, past)
                store(ring, (now + 1) & mask, 0, samples[:1])
                store(ring, (now + 2) & mask, 0, samples[1:])
                total = _plus(total, 1 / steps, state[0])
            store(spare, 0, 0, (_plus(total, -0.5 / steps, state[0]),))
            for lane in range(WIDTH):
                member = column + lane
                means[member, period] = spare[0, lane]
                if periods[member] == period + 1:
                    for signal in range(len(last)):
                        for i in range(steps + 1):
                            last[signal, member, i] = seen[i * signals + signal, lane]
                if keeping and period < periods[member]:
                    for signal in range(signals):
                        for i in range(steps + 1):
                            kept[signal, member, period * steps + i] = seen[i * signals + signal, lane]

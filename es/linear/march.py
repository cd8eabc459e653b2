"""The loops around the step on a CPU: `WIDTH` members at a time, from the start to the horizon.

This is a template for `specialise`, which supplies the step. The arrays are those of `LinearJob`. Its switches are
constants to Numba, so a shape pays only for the branches that it takes. A ring has a length that is a power of two,
and holds the sample of half-step n in row `n & mask`.
"""

from typing import Any

import numpy as np

from es.linear.shape import WINDOW
from solvers.parameters import Array
from solvers.runtime.codegen import inner, kernel
from solvers.runtime.stack import align_stack
from solvers.runtime.tracing import traced
from solvers.runtime.vectors import WIDTH, gather, load, load_rows, store

CONSTANTS: Any = None  # the length of p
REMEMBERED: Any = None  # integrands stored in each step
DELAYED: Any = None  # whether the output has taps on the ring, at a lag of its own in each lane
CONVOLVED: Any = None  # whether it has a tap on every whole step instead
ECHOING: Any = None
SWINGING: Any = None  # whether that lag varies
DRAWS: Any = None  # streams of random numbers
DELAYS: Any = None  # in the law
RECALLED: Any = None  # twice as many
phases_at: Any = None  # a row of the table as a tuple
BOTH_WINDOWS = 2 * WINDOW
start: Any = None
advance: Any = None
observe: Any = None


@traced
def _plus(total: Any, weight: Any, sample: Any) -> Any:
    return total + weight * sample


@traced
def _two_taps(weights: Any, window: Any) -> Any:
    """A four-point tap at the middle and at the end of a step."""
    return tuple(sum(w * q for w, q in zip(weights, window[back:], strict=False)) for back in (1, 0))


@inner
def _shared_lag(lags: Array, line: int, column: int) -> int:
    """The lag of a line if it is the same in all lanes, and else −1."""
    lag = int(lags[line, column])
    for lane in range(column, column + WIDTH):
        if lags[line, lane] != lag:
            return -1
    return lag


@inner
def _slid(window: Any, ring: Array, now: int, lags: Array, line: int, column: int, shared_lag: int) -> Any:
    """The five samples under a line's taps, newest first, in the step from `now`. `window` is that of the step before.

    Reading lane by lane costs as much as the step itself, so only the two new samples are read, as whole rows if
    the lanes share their lag.
    """
    if shared_lag < 0:
        newest, second = gather(ring, now + 2, lags, line, column, 2)
    else:
        mask = len(ring) - 1
        newest = load(ring, (now + 2 - shared_lag) & mask, 0)
        second = load(ring, (now + 1 - shared_lag) & mask, 0)
    return newest, second, window[0], window[1], window[2]


@kernel(forceinline=True, cache=False, _nrt=False)
def _convolved(ring: Array, now: int, weights: Array, count: int, zero: Any) -> Any:
    """The sum of `count` taps a whole step apart, one and two half-steps after `now`."""
    middle = end = zero
    mask = len(ring) - 1
    for tap in range(count):
        weight = load(weights, tap, 0)
        middle = _plus(middle, weight, load(ring, (now - 1 - 2 * tap) & mask, 0))
        end = _plus(end, weight, load(ring, (now - 2 * tap) & mask, 0))
    return middle, end


def cubic_weights(x: Any) -> Any:
    """Lagrange's weights on four samples, for a place `x` after the second."""
    return (-x * (x - 1) * (x - 2) / 6, (x * x - 1) * (x - 2) / 2, -x * (x + 1) * (x - 2) / 2, x * (x * x - 1) / 6)


_cubic_weights = inner(cubic_weights)


@inner
def _swung(ring: Array, now: int, swing: Array, column: int, spare: Array) -> Any:
    """The same behind a delay that varies."""
    for half in (1, 2):
        for lane in range(WIDTH):
            member = column + lane
            back = swing[0, member] + swing[1, member] * np.sin(swing[2, member] * (now + half)) - half
            newest = now + 1 - int(back)
            spare[half - 1, lane] = 0.0
            for i, weight in enumerate(_cubic_weights(back % 1)):
                spare[half - 1, lane] += weight * ring[(newest - i) & (len(ring) - 1), lane]
    return load(spare, 0, 0), load(spare, 1, 0)


@traced
def _two_readings(weights: Any, window: Any) -> Any:
    return tuple(sum(w * q for w, q in zip(weights[first:], window, strict=False)) for first in (0, WINDOW))


@inner
def _recall(rings: Array, step: int, lags: Array, column: int, weights: Array, out: Array) -> None:
    """Write each of the law's delayed signals at the middle and at the end of a step."""
    for delay in range(DELAYS):
        window = gather(rings[delay], step, lags, delay, column, WINDOW)
        store(out, 2 * delay, 0, _two_readings(load_rows(weights, 2 * WINDOW * delay, column, BOTH_WINDOWS), window))


@inner
def _retain(rings: Array, step: int, sources: Any, spare: Array) -> None:
    store(spare, 0, 0, sources)
    for delay in range(DELAYS):
        store(rings[delay], step & (rings.shape[1] - 1), 0, (load(spare, delay, 0),))


@inner
def _draw(noise: Array, stream: Array, column: int, period: int, hold: int, out: Array) -> None:
    """Write each lane's random numbers for one hold of a period."""
    for draw in range(DRAWS):
        for lane in range(WIDTH):
            out[draw, lane] = noise[stream[column + lane], draw, period, hold]


@inner
def _hand_over(seen: Array, lane: int, steps: int, out: Array, member: int, first: int) -> None:
    """Copy the signals of one lane's period to `out`, from the sample `first` on."""
    signals = len(seen) // (steps + 1)
    for signal in range(len(out)):
        for i in range(steps + 1):
            out[signal, member, first + i] = seen[i * signals + signal, lane]


@kernel(_nrt=False)
def march(
    constants: Array,
    phases: Array,
    ripple: Array,
    feed: Array,
    history: Array,
    lags: Array,
    weights: Array,
    swing: Array,
    law_lags: Array,
    law_weights: Array,
    noise: Array,
    stream: Array,
    periods: Array,
    address: int,
    scratch: tuple[Array, ...],
    law_rings: Array,
    means: Array,
    last: Array,
    kept: Array,
) -> None:
    """Fill `means` (members, periods), `last` (signals, members, steps + 1) and, unless it is empty, `kept`."""
    align_stack()
    own_ripple, own_weights, ring, memory, seen, spare, draws, recalled = scratch
    steps = len(feed) - 1
    signals = len(kept)
    mask = len(ring) - 1
    keeping = kept.shape[2] > 0
    for column in range(0, len(periods), WIDTH):
        # Start these lanes: the state, the past that the means and the delays read, and a compact copy of the taps.
        p = load_rows(constants, 0, column, CONSTANTS)
        state, past, sources = start(p, address)
        if DELAYS:
            for i in range(law_rings.shape[1]):
                _retain(law_rings, i, sources, recalled)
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
            longest = max(longest, periods[lane])
            reach = max(reach, lags[0, lane])
        shared_lag = _shared_lag(lags, 0, column)
        shared_echo_lag = _shared_lag(lags, 1, column)
        window = echo_window = (zero, zero, zero, zero, zero)
        if ECHOING:
            window = gather(ring, 0, lags, 0, column, 5)
            echo_window = gather(ring, 0, lags, 1, column, 5)

        for period in range(longest):
            # The table's last period stays in force for the rest of the run.
            if 2 * steps * (period + 1) < len(ripple):
                for i in range(2 * steps + 1):
                    store(own_ripple, i, 0, (load(ripple, 2 * steps * period + i, column),))
            # Signals are computed only in a period that some lane keeps.
            watching = keeping
            for lane in range(column, column + WIDTH):
                watching |= periods[lane] == period + 1
            # The mean of Θ, by the trapezoidal rule. The state starts with Θ − a sin ωt, which has the same mean.
            total = _plus(zero, 0.5 / steps, state[0])
            for i in range(steps + 1):
                if watching:
                    given = phases_at(phases, 2 * i) + load_rows(feed, i, column, 1)
                    store(seen, i * signals, 0, observe(state, p, given))
                if i == steps:
                    break
                j = 2 * i  # half-steps into the period
                now = 2 * (period * steps + i)  # half-steps into the run
                taps = echoes = (zero, zero)
                if DELAYED:
                    window = _slid(window, ring, now, lags, 0, column, shared_lag)
                    taps = _two_taps(load_rows(own_weights, 0, 0, 4), window)
                if ECHOING:
                    echo_window = _slid(echo_window, ring, now, lags, 1, column, shared_echo_lag)
                    echoes = _two_taps(load_rows(own_weights, 4, 0, 4), echo_window)
                if CONVOLVED:
                    taps = _convolved(ring, now, own_weights, reach, zero)
                if SWINGING:
                    taps = _swung(ring, now, swing, column, spare)
                if DELAYS:
                    _recall(law_rings, period * steps + i, law_lags, column, law_weights, recalled)
                if DRAWS:
                    _draw(noise, stream, column, period, i * noise.shape[3] // steps, draws)
                state, past, samples, sources = advance(
                    state,
                    p,
                    phases_at(phases, j) + phases_at(phases, j + 1) + phases_at(phases, j + 2),
                    load_rows(own_ripple, j + 1, 0, 2),
                    (taps[0], taps[1], echoes[0], echoes[1]),
                    load_rows(memory, i * REMEMBERED, 0, REMEMBERED),
                    load_rows(draws, 0, 0, DRAWS),
                    load_rows(recalled, 0, 0, RECALLED),
                    address,
                )
                if DELAYS:
                    _retain(law_rings, period * steps + i + 1, sources, recalled)
                store(memory, i * REMEMBERED, 0, past)
                store(ring, (now + 1) & mask, 0, samples[:1])
                store(ring, (now + 2) & mask, 0, samples[1:])
                total = _plus(total, 1 / steps, state[0])
            store(spare, 0, 0, (_plus(total, -0.5 / steps, state[0]),))
            for lane in range(WIDTH):
                member = column + lane
                means[member, period] = spare[0, lane]
                if periods[member] == period + 1:
                    _hand_over(seen, lane, steps, last, member, 0)
                if keeping and period < periods[member]:
                    _hand_over(seen, lane, steps, kept, member, period * steps)

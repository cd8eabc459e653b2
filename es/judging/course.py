"""A run's period means, boiled down to the few numbers on which it is judged."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from es.resident import Resident, Table, per_member
from solvers.parameters import Array
from solvers.runtime import tracing
from solvers.runtime.codegen import kernel
from solvers.runtime.stack import align_stack
from solvers.runtime.tracing import traced
from solvers.runtime.vectors import WIDTH, load, load_rows, store, zero_rows

SETTLED_BY = 0.75
"""A loop must stay in the band from this share of the horizon on."""

_BLOCK = 128
"""The periods that the CPU holds in lanes at one time."""


class Course(NamedTuple):
    """One entry per member. A span is the largest mean of Θ less the smallest, and a bend is a second difference.

    Attributes:
        settled: the periods until the mean is in the band for good.
        escaped: the periods until it is past all bounds or not finite; 0 if that never happens.
        final: the last mean.
        late_error: its largest distance from the optimum in the last quarter.
        span, third_span, fourth_span, last_span: over the run, its third and fourth quarters, and its last eighth.
        earlier_bend, last_bend: the largest in the last eighth but one, and in the last.
        path, late_path, late_span: how far the mean travels in all and in the second half, and its span there.
        stride: the farthest that it moves in one period.
    """

    settled: Array
    escaped: Array
    final: Array
    late_error: Array
    span: Array
    third_span: Array
    fourth_span: Array
    last_span: Array
    earlier_bend: Array
    last_bend: Array
    path: Array
    late_path: Array
    late_span: Array
    stride: Array

    def of(self, members: Array) -> Course:
        return Course(*(column[members] for column in self))

    @property
    def restless(self) -> Array:
        """Whether the mean goes to and fro late in the run, without coming to rest."""
        return np.asarray((self.late_path > 2.5 * self.late_span) & (self.fourth_span > 0.5 * self.third_span))


class _Limits(NamedTuple):
    """What each member's means are held against, as in `course_of`."""

    periods: Any
    optimum: Any
    band: Any
    escape: Any


class _Tally(NamedTuple):
    """What is known after some periods: the last two means, the extremes in four windows, and a `Course` so far."""

    final: Any
    before_final: Any
    low: Any
    high: Any
    late_low: Any
    late_high: Any
    fourth_low: Any
    fourth_high: Any
    last_low: Any
    last_high: Any
    settled: Any
    escaped: Any
    late_error: Any
    third_span: Any
    earlier_bend: Any
    last_bend: Any
    path: Any
    late_path: Any
    stride: Any


_TALLIED = len(_Tally._fields)

_Choose = Callable[[Any, Any, Any], Any]
"""`where`, for the lanes of a CPU or the arrays of JAX. The three functions that follow serve both."""


def _opening(first: Any, zero: Any) -> _Tally:
    """The tally before the first period, whose mean is `first`."""
    return _Tally(*[zero] * _TALLIED)._replace(final=first, before_final=first)


def _tallied(tally: _Tally, limits: _Limits, period: Any, mean: Any, choose: _Choose) -> _Tally:
    """The tally after one more period. Periods count from 0, and a NaN raises no maximum."""
    is_run = period < limits.periods
    mean = choose(is_run, mean, tally.final)
    # Neighbouring windows share a mean, so that none of the motion falls between them.
    half, quarter, eighth = ((limits.periods - 1) * share for share in (1 / 2, 3 / 4, 7 / 8))

    def extremes(low: Any, high: Any, start: Any) -> tuple[Any, Any]:
        """Those of a window that opens with the last period that is not after `start`."""
        opens = period <= start
        return choose(opens | (mean < low), mean, low), choose(opens | (mean > high), mean, high)

    def raised(largest: Any, candidate: Any, counts: Any) -> Any:
        return choose(counts & (candidate > largest), candidate, largest)

    error = abs(mean - limits.optimum)
    escaped = choose((tally.escaped > 0) | (error <= limits.escape), tally.escaped, period + 1)
    is_going = is_run & (escaped < 1)
    step = choose(is_going, abs(mean - tally.final), 0.0)
    bend = choose(is_run & (period >= 2), abs(mean - 2 * tally.final + tally.before_final), 0.0)
    late_low, late_high = extremes(tally.late_low, tally.late_high, half)
    return _Tally(
        mean,
        tally.final,
        *extremes(tally.low, tally.high, 0.0),
        late_low,
        late_high,
        *extremes(tally.fourth_low, tally.fourth_high, quarter),
        *extremes(tally.last_low, tally.last_high, eighth),
        settled=choose(is_going & (error > limits.band), period + 1, tally.settled),
        escaped=escaped,
        late_error=raised(tally.late_error, error, is_going & (period + 1 > SETTLED_BY * limits.periods)),
        third_span=choose(period <= quarter, late_high - late_low, tally.third_span),
        earlier_bend=raised(tally.earlier_bend, bend, (period > quarter) & (period <= eighth)),
        last_bend=raised(tally.last_bend, bend, period > eighth),
        path=tally.path + step,
        late_path=tally.late_path + choose(period > half, step, 0.0),
        stride=raised(tally.stride, step, is_going),
    )


def _closing(tally: _Tally) -> tuple[Any, ...]:
    """The fields of a `Course`, in their order."""
    found = {
        **tally._asdict(),
        "span": tally.high - tally.low,
        "late_span": tally.late_high - tally.late_low,
        "fourth_span": tally.fourth_high - tally.fourth_low,
        "last_span": tally.last_high - tally.last_low,
    }
    return tuple(found[name] for name in Course._fields)


def course_of(means: Table, periods: Array, optimum: Array, band: Array, escape: Array) -> Course:
    """The course of means of shape (members, periods). A loop has escaped once its error is past `escape`."""
    if isinstance(means, Resident):
        return Course(*per_member(_scan_in_jax, means, periods, optimum, band, escape))
    count = len(periods)
    # Lanes past the last member run for no period.
    limits = np.zeros((len(_Limits._fields), count + -count % WIDTH))
    limits[:, :count] = periods, optimum, band, escape
    table = np.empty((len(Course._fields), limits.shape[1]))
    # Numba compiles anew for each layout of its arrays, so they are all brought to one.
    _scan_in_lanes(np.ascontiguousarray(means, float), limits, zero_rows(_BLOCK), table)
    return Course(*table[:, :count])


def _scan_in_jax(means: Array, *arguments: Any) -> tuple[Any, ...]:
    from jax import lax

    *limits, library = arguments

    def take_in(tally: _Tally, period_and_mean: tuple[Any, Any]) -> tuple[_Tally, None]:
        return _tallied(tally, _Limits(*limits), *period_and_mean, library.where), None

    opening = _opening(means[:, 0], library.zeros(len(means)))
    periods = library.arange(means.shape[1], dtype=float)
    return _closing(lax.scan(take_in, opening, (periods, means.T))[0])


@traced
def _opening_in_lanes(first: Any, zero: Any) -> Any:
    return _opening(first, zero)


@traced
def _tallied_in_lanes(tally: Any, limits: Any, period: Any, mean: Any) -> Any:
    return _tallied(_Tally(*tally), _Limits(*limits), period, mean, tracing.choose)


@traced
def _closing_in_lanes(tally: Any) -> Any:
    return _closing(_Tally(*tally))


@kernel(_nrt=False)
def _scan_in_lanes(means: Array, all_limits: Array, block: Array, out: Array) -> None:
    """Tally `WIDTH` members at a time. `block` is work space, into which some of their periods are transposed."""
    align_stack()
    for column in range(0, out.shape[1], WIDTH):
        lanes = min(WIDTH, len(means) - column)
        longest = 0
        for lane in range(lanes):
            longest = max(longest, min(int(all_limits[0, column + lane]), means.shape[1]))
            block[0, lane] = means[column + lane, 0]
        limits = load_rows(all_limits, 0, column, 4)
        tally = _opening_in_lanes(load(block, 0, 0), 0.0)
        for first in range(0, longest, _BLOCK):
            length = min(_BLOCK, longest - first)
            for lane in range(lanes):
                for i in range(length):
                    block[i, lane] = means[column + lane, first + i]
            for i in range(length):
                tally = _tallied_in_lanes(tally, limits, float(first + i), load(block, i, 0))
        store(out, 0, column, _closing_in_lanes(tally))

"""A run's period means, boiled down to the few numbers on which it is judged."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from solvers.parameters import Array
from solvers.runtime.codegen import kernel

SETTLED_BY = 0.75
"""A loop must stay in the band from this share of the horizon on."""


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

    def of(self, members: Array) -> Course:
        return Course(*(column[members] for column in self))

    @property
    def restless(self) -> Array:
        """Whether the mean goes to and fro late in the run, without coming to rest."""
        return np.asarray((self.late_path > 2.5 * self.late_span) & (self.fourth_span > 0.5 * self.third_span))


def course_of(means: Array, periods: Array, optimum: Array, band: Array, escape: Array) -> Course:
    """The course of means of shape (members, periods). A loop has escaped once its error is past `escape`."""
    table = np.empty((len(Course._fields), len(periods)))
    # Numba compiles anew for each layout of its arrays, so they are all brought to one.
    limits = np.array([optimum, band, escape])
    _scan(np.ascontiguousarray(means, float), periods.astype(np.int64), limits, table)
    return Course(*table)


@kernel
def _span(means: Array) -> float:
    low = high = means[0]
    for mean in means:
        low = min(low, mean)
        high = max(high, mean)
    return float(high - low)


@kernel
def _bend(means: Array) -> float:
    largest = 0.0
    for i in range(2, len(means)):
        largest = max(largest, abs(means[i] - 2 * means[i - 1] + means[i - 2]))
    return largest


@kernel
def _scan(all_means: Array, periods: Array, limits: Array, out: Array) -> None:
    for member in range(len(periods)):
        count = periods[member]
        means = all_means[member, :count]
        optimum = limits[0, member]
        band = limits[1, member]
        escape = limits[2, member]
        # Neighbouring windows share a mean, so that none of the motion falls between them.
        half = (count - 1) // 2
        quarter = (count - 1) * 3 // 4
        eighth = (count - 1) * 7 // 8
        settled = escaped = 0
        late_error = path = late_path = 0.0
        for period in range(count):
            error = abs(means[period] - optimum)
            if not error <= escape:
                escaped = period + 1
                break
            if error > band:
                settled = period + 1
            if period + 1 > SETTLED_BY * count:
                late_error = max(late_error, error)
            step = abs(means[period] - means[max(period - 1, 0)])
            path += step
            if period > half:
                late_path += step
        course = (  # In the order of the fields of `Course`.
            float(settled),
            float(escaped),
            means[-1],
            late_error,
            _span(means),
            _span(means[half : quarter + 1]),
            _span(means[quarter:]),
            _span(means[eighth:]),
            _bend(means[max(quarter - 1, 0) : eighth + 1]),
            _bend(means[max(eighth - 1, 0) :]),
            path,
            late_path,
            _span(means[half:]),
        )
        for row in range(len(course)):
            out[row, member] = course[row]

"""The steps of the differenced system from t = 0 to the horizon.

A template for `specialise`, so that its cache follows the kernels that it calls. The plant comes in as function
pointers, so these loops are compiled once for all plants.
"""

from typing import NamedTuple

import numpy as np

from solvers.forward.curve import value_at
from solvers.forward.fd import lu, stages
from solvers.forward.fd.assembly import Tables
from solvers.forward.fd.grid import Sparse
from solvers.forward.fd.stages import FAILED, NO_ROOM, SOLVED, Coefficients, Work, inner
from solvers.forward.fd.tableau import Tableau
from solvers.parameters import Array
from solvers.runtime.codegen import kernel

_SETTLING_STEPS = 3


class Course(NamedTuple):
    """The steps to take, and what to keep of them.

    Attributes:
        settling, usual: the method of the first few steps, which make the start fit the conditions, and of the rest.
        omega, breaks, inputs: the inputs as `Curve`s, with their tables stacked.
        counts: the number of equal steps on each piece of the inputs.
        first_step, grading: steps grow from the first, and stay below this fraction of the time so far.
        most_failures: of Newton's method. Each shrinks the step.
    """

    settling: Tableau
    usual: Tableau
    omega: float
    breaks: Array
    inputs: Array
    counts: Array
    grading: float
    times: Array
    readout: Sparse
    first_step: float
    most_failures: float


@inner
def _read_out(readout: Sparse, weights: tuple[float, float, float], y: Array, z: Array, out: Array) -> None:
    """The readout inside a step, where its increments z have these `weights`."""
    for row in range(len(out)):
        a, b, c = stages.stages_of_row(readout, row, z)
        start = stages.times_row(readout.starts, readout.columns, readout.weights, row, y)
        out[row] = start + weights[0] * a + weights[1] * b + weights[2] * c


@inner
def _move_on(coefficients: Coefficients, method: Tableau, h: float, y: Array, rate: Array, z: Array) -> None:
    """Take y and y′ to the end of the step."""
    w0, w1, w2 = stages.cardinals(method.nodes, 1.0)
    for i in range(len(y)):
        y[i] += w0 * z[0, i] + w1 * z[1, i] + w2 * z[2, i]
    if not coefficients.second_order:
        return
    for i in range(len(y)):
        a, b, c = stages.rates(method.slopes, 1 / h, z[0, i], z[1, i], z[2, i])
        rate[i] += w0 * (a - rate[i]) + w1 * (b - rate[i]) + w2 * (c - rate[i])


@inner
def _predict(method: Tableau, ratio: float, z: Array) -> None:
    """Continue the last step's polynomial over a step `ratio` times as long, unless that is too far."""
    if not ratio < 1.5:
        stages.clear(z)
        return
    a0, a1, a2 = stages.cardinals(method.nodes, 1 + method.nodes[0] * ratio)
    b0, b1, b2 = stages.cardinals(method.nodes, 1 + method.nodes[1] * ratio)
    c0, c1, c2 = stages.cardinals(method.nodes, 1 + method.nodes[2] * ratio)
    for i in range(z.shape[1]):
        first = z[0, i]
        second = z[1, i]
        third = z[2, i]
        z[0, i] = a0 * first + a1 * second + (a2 - 1) * third
        z[1, i] = b0 * first + b1 * second + (b2 - 1) * third
        z[2, i] = c0 * first + c1 * second + (c2 - 1) * third


@kernel(fastmath={"contract"}, _nrt=False)
def _march(
    rows: int,
    partials: int,
    tables: Tables,
    coefficients: Coefficients,
    course: Course,
    y: Array,
    rate: Array,
    work: Work,
    factors: lu.Factors,
    out: Array,
) -> bool:
    """Fill `out` until the end or a blow-up; False if the factors need more room."""
    breaks = course.breaks
    times = course.times
    stages.stamp(tables, coefficients.partials, work.jacobians)
    method = course.settling
    t = 0.0
    factored = 0.0  # The step that the factors are for; 0 if they are stale.
    last_step = 0.0
    index = 0  # Of the next output time.
    taken = 0
    failures_left = course.most_failures
    allowed = course.first_step
    for piece in range(len(course.counts)):
        stop = breaks[piece + 1]
        longest = (stop - breaks[piece]) / course.counts[piece]
        while t < stop:
            h = min(allowed, longest)
            is_last = stop - t < h * 1.000001
            h = stop - t if is_last else h
            if taken == _SETTLING_STEPS:
                method = course.usual
                factored = 0.0
            for s in range(3):
                for k in range(len(course.inputs)):
                    work.inputs[s, k] = value_at(course.omega, breaks, course.inputs[k], piece, t + method.nodes[s] * h)

            if coefficients.linear:
                if h != factored and not stages.factorise(tables, coefficients, method, h, work, factors):
                    return False
                factored = h
                stages.clear(work.increments)
                stages.linear_defects(tables, coefficients, method, h, y, rate, work)
                _, size = stages.correct(coefficients, method, factors, y, work)
                outcome = SOLVED
            else:
                _predict(method, h / last_step, work.increments)
                stages.read_start(tables, y, rate, work)
                outcome, size = stages.newton(
                    rows, partials, tables, coefficients, method, t, h, y, work, factors, h != factored
                )
                factored = h if outcome == SOLVED else 0.0
            if outcome == NO_ROOM:
                return False
            if outcome == FAILED:
                allowed = h / 4
                last_step = 0.0
                failures_left -= 1
                if failures_left < 0 or allowed < 1e-14 * max(t, course.first_step):
                    return True
                continue
            if not size < coefficients.largest * len(y):
                return True

            after = stop if is_last else t + h
            if index == 0:
                _read_out(course.readout, method.to_start, y, work.increments, out[0])
                index = 1
            while index < len(times) and times[index] <= after:
                weights = stages.cardinals(method.nodes, (times[index] - t) / h)
                _read_out(course.readout, weights, y, work.increments, out[index])
                index += 1
            _move_on(coefficients, method, h, y, rate, work.increments)
            t = after
            last_step = h
            taken += 1
            allowed = min(3 * allowed, course.grading * max(after, times[1]))
    return True


def march(
    rows: int, partials: int, tables: Tables, coefficients: Coefficients, course: Course, y: Array, rate: Array
) -> Array:
    """The course's `readout` of y at its `times`, from the start y with its `rate`; NaN from a blow-up on."""
    work = Work.of(tables)
    out = np.full((len(course.times), len(course.readout.starts) - 1), np.nan)
    room = 8 * len(tables.columns)
    while not _march(
        rows, partials, tables, coefficients, course, y.copy(), rate.copy(), work, lu.blank(len(y), room), out
    ):
        room *= 4
    return out

"""The method of lines for plants that are nonlinear or vary in time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache
from types import ModuleType

import numpy as np

from solvers.forward import curve, scheme
from solvers.forward.curve import Curve
from solvers.forward.scheme import Level, Problem, Scheme
from solvers.parameters import Array, Values
from solvers.runtime import vectors
from solvers.runtime.codegen import specialise
from solvers.spectral import driven, elimination, field, radau, routines, tableau, tables
from solvers.system.discretisation import Discretisation, discretise
from solvers.system.scales import scales

_MOST_POINTS = 130


@cache
def _compiled() -> ModuleType:
    return specialise(driven, "", (curve, scheme, elimination, field, radau, routines, tableau, tables, vectors))


def _levels(problem: Problem) -> Iterator[Level]:
    """The first grid suits the tolerance and the thickness of the input's boundary layer."""
    system = problem.plant.system
    pace = 0.0 if problem.signal.table.shape[1:] == (1, 2) else problem.signal.pace  # Samples say little about it.
    # A nonlinear term puts harmonics, and so finer layers, into the field.
    layers, harmonics = (
        problem.length * math.sqrt(pace),
        0 if system.linear or system.front else 2,
    )
    count = int(min(max(0.5 - 0.7 * math.log10(problem.tolerance) + 0.5 * layers + harmonics, 4), 32))
    for number in itertools.count():
        yield Level(number, count, np.nan)
        count += max(2, count // 3)
        if count > _MOST_POINTS:
            return


def integrate(
    grid: Discretisation,
    values: Values,
    start: Array,
    inputs: Sequence[Curve],
    times: Array,
    accuracy: radau.Accuracy,
    wanted: Array,
    level: int = 0,
) -> Array:
    """The `wanted` entries of the grid's y at `times`, for a batch of one; NaN from a blow-up on.

    `start` is y at t = 0, which need not meet the algebraic rows. The `inputs` share their frequency and breaks.
    Successive levels share neither their steps nor their number of Newton iterations, even where the tolerance
    would let them, so their difference shows those errors too.
    """
    compiled = _compiled()
    odd = level % 2 == 1
    out = np.full((len(times), len(wanted)), np.nan)
    problem = compiled.Driven(
        plant=tables.tabulate(grid, values),
        omega=inputs[0].omega,
        breaks=inputs[0].breaks,
        table=np.stack([signal.table for signal in inputs]),
        has_front=grid.system.front is not None,
        times=times,
        wanted=wanted,
        out=out,
        inputs=vectors.zero_rows(len(inputs)),
        counters=np.zeros(3, np.intp),
    )
    y = np.append(start, [signal.at(0.0) for signal in inputs])
    stepper = radau.Stepper.of(y, accuracy._replace(thorough=odd))
    compiled.run(problem, stepper, 0.8**level * accuracy.time, 0.4 if odd else 1.0)
    return out


def solve(problem: Problem, count: int, tolerance: float, level: int = 0) -> tuple[Array, Array]:
    """Θ and the field on `count` collocation points, with steps that keep to `tolerance`."""
    system = problem.plant.system
    grid = discretise(system, count)
    start = np.zeros(grid.size)
    start[grid.blocks[0]] = problem.initial.at([place for place, _ in grid.data(0)])
    start[:count] = problem.initial.projected(grid.points)
    start[grid.blocks[0].stop :] = problem.length if system.front else start[0]
    values = {"r": start[-1:], **dict(zip(system.keys, problem.p[:, None], strict=True))}
    whole = len(problem.stations) > 0
    time = 1 / (problem.signal.pace + 10 / problem.times[-1])
    accuracy = tables.accuracy(grid, scales(system, values), 1.0, time, tolerance, whole)
    wanted = np.append(np.arange(whole * grid.blocks[0].stop), grid.outputs.start)
    out = integrate(grid, values, start, [problem.signal], problem.times, accuracy, wanted, level)
    return out[:, -1], out[:, :-1] @ grid.basis(0, problem.stations).T if whole else out[:, :0]


def _run(problem: Problem, level: Level) -> tuple[Array, Array]:
    step_tolerance = max(0.4 * problem.tolerance / 4**level.number, 1e-12 / (1 + level.number))
    return solve(problem, level.resolution, step_tolerance, level.number)


STIFF_LINES = Scheme("the stiff method of lines", np.inf, _levels, _run, resolutions=(2, 256))

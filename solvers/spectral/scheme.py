"""The method of lines for plants that are nonlinear or vary in time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import cache
from types import ModuleType

import numpy as np

from solvers.forward import curve, scheme
from solvers.forward.scheme import Level, Problem, Scheme
from solvers.parameters import Array
from solvers.plant.parts import FreeBoundary
from solvers.runtime import vectors
from solvers.runtime.codegen import specialise
from solvers.spectral import driven, field, grid, lanes, radau, routines

_MOST_POINTS = 130


@cache
def _compiled() -> ModuleType:
    return specialise(driven, "", (curve, scheme, field, grid, lanes, radau, routines, vectors))


def _levels(problem: Problem) -> Iterator[Level]:
    """The first grid suits the tolerance and the thickness of the input's boundary layer."""
    plant = problem.plant
    pace = 0.0 if problem.signal.table.shape[1:] == (1, 2) else problem.signal.pace  # Samples say little about it.
    # A nonlinear term puts harmonics, and so finer layers, into the field.
    layers, harmonics = (
        problem.length * math.sqrt(pace),
        0 if plant.linear or isinstance(plant.part, FreeBoundary) else 2,
    )
    count = int(min(max(0.5 - 0.7 * math.log10(problem.tolerance) + 0.5 * layers + harmonics, 4), 32))
    for number in itertools.count():
        yield Level(number, count, np.nan)
        count += max(2, count // 3)
        if count > _MOST_POINTS:
            return


def solve(problem: Problem, count: int, tolerance: float, level: int = 0) -> tuple[Array, Array]:
    """Θ and the field on `count` collocation points, with steps that keep to `tolerance`.

    Successive levels share neither their steps nor their number of Newton iterations, even where the tolerance
    would let them, so their difference shows those errors too.
    """
    plant, compiled = field.on_grid(problem.plant, problem.p, count), _compiled()
    points, whole = plant.grid.points, len(problem.stations) > 0
    (mass, emphasis), odd = field.layout(plant, whole), level % 2 == 1
    stepper = radau.Stepper.of(mass, np.ones(len(mass)), emphasis, driven.GIVEN, thorough=odd)
    stepper.y[: len(points)], stepper.y[len(points)] = problem.initial.at(points), problem.length
    if not problem.initial.smooth:
        collocated = slice(plant.order - 1, len(points) - 1)
        stepper.y[collocated] = problem.initial.projected(points[collocated])
    out = np.full((len(problem.times), 1 + whole * len(points)), np.nan)
    system = compiled.Driven(plant, *problem.signal, problem.times, out, np.zeros(3, np.intp))
    first_step = 0.8**level / (problem.signal.pace + 10 / problem.times[-1])
    compiled.run(system, stepper, first_step, tolerance, 0.4 if odd else 1.0)
    return out[:, -1], out[:, :-1] @ grid.interpolation(points, problem.stations).T if whole else out[:, :0]


def _run(problem: Problem, level: Level) -> tuple[Array, Array]:
    step_tolerance = max(0.4 * problem.tolerance / 4**level.number, 1e-12 / (1 + level.number))
    return solve(problem, level.resolution, step_tolerance, level.number)


STIFF_LINES = Scheme("the stiff method of lines", np.inf, _levels, _run, resolutions=(2, 256))

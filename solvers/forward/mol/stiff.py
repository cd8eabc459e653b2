"""The method of lines for plants that are nonlinear or vary in time, by the Radau IIA steps of `solvers.spectral`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import cache
from types import ModuleType

import numpy as np

from solvers.forward import curve
from solvers.forward.character import only_travels, wavenumber
from solvers.forward.curve import Curve
from solvers.forward.mol import driven, polynomials
from solvers.forward.problem import BLOW_UP, Problem
from solvers.forward.scheme import Level, Scheme
from solvers.parameters import Array, Values
from solvers.runtime import vectors
from solvers.runtime.codegen import specialise
from solvers.spectral import elimination, field, radau, tableau, tables
from solvers.system.discretisation import Discretisation, discretise
from solvers.system.scales import Scales

_MOST_POINTS = 130
_MOST_UNKNOWNS = 400


@cache
def _compiled() -> ModuleType:
    return specialise(driven, "", (curve, elimination, field, radau, tableau, tables, vectors))


def _is_steady_wave(problem: Problem) -> bool:
    """Such a solution is smooth, so it pays to resolve it at once. Any other wave has kinks, and converges slowly."""
    return problem.start.periodic and only_travels(problem.system)


def _levels(problem: Problem) -> Iterator[Level]:
    """The first grid suits the tolerance, and the thickness of the input's boundary layer or the length of its wave."""
    system = problem.system
    is_sampled = problem.signal.table.shape[1:] == (1, 2)
    pace = 0.0 if is_sampled else problem.pace  # Straight pieces say little about it.
    # A nonlinear term puts harmonics, and so finer layers, into the field. The last digits come from the highest.
    for_harmonics = 0
    if not (system.linear or system.front):
        for_harmonics = 4 if _is_steady_wave(problem) else 2
    for_digits = 0.25 + 0.7 * problem.digits + max(problem.digits - 7.3, 0)
    for_input = 0.5 * wavenumber(problem, pace)
    fewest = 5 if for_harmonics else 4
    count = int(min(max(for_digits + for_input + for_harmonics, fewest), 32))
    # A narrow feature that the usual grids only meet takes twice as many points to resolve.
    most = _MOST_POINTS * (2 if _MOST_POINTS / 4 < problem.narrow.points <= _MOST_POINTS else 1)
    for number in itertools.count():
        yield Level(number, count, np.nan)
        count += max(2, count // 3)
        if count > most or (number >= 2 and count * len(system.fields) > _MOST_UNKNOWNS):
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
    largest: float = BLOW_UP,
) -> Array:
    """The `wanted` entries of the grid's y at `times`, for a batch of one; NaN once one passes `largest` units.

    `start` is y at t = 0, which need not meet the algebraic rows. The `inputs` share their frequency and breaks.
    Successive levels share neither their steps nor their number of Newton iterations, even where the tolerance
    would let them, so their difference shows those errors too.
    """
    compiled = _compiled()
    odd = level % 2 == 1
    out = np.full((len(times), len(wanted)), np.nan)
    at_stages, phasor = vectors.zero_blocks(len(inputs), 2)
    problem = compiled.Driven(
        plant=tables.tabulate(grid, values),
        omega=inputs[0].omega,
        breaks=inputs[0].breaks,
        table=np.array([signal.table for signal in inputs]),
        has_front=grid.system.front is not None,
        largest=largest,
        times=times,
        wanted=wanted,
        out=out,
        inputs=at_stages,
        phasor=phasor,
        counters=np.zeros(3, np.intp),
    )
    y = np.concatenate([start, [curve.value_at(*signal, 0, 0.0) for signal in inputs]])
    stepper = radau.Stepper.of(y, accuracy, thorough=odd)
    first_step = 0.8**level * accuracy.time
    split = 0.4 if odd else 1.0
    compiled.run(problem, stepper, first_step, split)
    return out


def solve(problem: Problem, count: int, tolerance: float, level: int = 0) -> Array:
    """Θ and the probes on `count` collocation points, with steps whose error in the unit of Θ is below `tolerance`."""
    system = problem.system
    grid = discretise(system, count)
    units = problem.units
    natural = Scales(np.array([units.time]), units.unknowns[None], units.rows[None])
    time = 1 / (problem.pace + 10 / problem.times.item(-1))
    accuracy = tables.accuracy(grid, natural, problem.size, time, tolerance / problem.size, bool(problem.probes))
    start = polynomials.start_vector(problem, grid)
    wanted = np.arange(0 if problem.probes else grid.outputs.start, grid.outputs.start + 1)
    largest = problem.largest / problem.size
    out = integrate(grid, problem.as_batch(), start, problem.inputs, problem.times, accuracy, wanted, level, largest)
    return out @ polynomials.readout(problem, grid)[:, wanted].T if problem.probes else out


def _run(problem: Problem, level: Level) -> Array:
    round_off = 3e-13 * problem.size / (1 + level.number)
    share = 0.13 if problem.system.front else 0.4  # A front integrates the errors of all steps.
    if _is_steady_wave(problem):
        share /= 64  # Its steps are long, and Θ is read between them, where they are least accurate.
    coarsest = min(share * problem.tolerance, 5e-4 * problem.size)
    return solve(problem, level.resolution, max(coarsest / 4**level.number, round_off), level.number)


STIFF_LINES = Scheme("the stiff method of lines", np.inf, _levels, _run, resolutions=(2, 256))

"""Differences of order 2 or 4 in space, with implicit steps: Radau IIA, which damps, or Gauss for a string.

Both conserve whatever the differences conserve linearly, such as the energy of a Stefan front; Gauss also
conserves the quadratic energy of a string. Neither has a stability limit. Between steps they are of order 4. See Hairer
and Wanner, Solving Ordinary Differential Equations II, section IV.5.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from types import ModuleType

import numpy as np

from solvers.forward import curve
from solvers.forward.character import diffusive, finest_wave, hyperbolic_fields, wavenumber
from solvers.forward.fd import assembly, equations, grid, lu, stages, stepping, tableau
from solvers.forward.fd.assembly import Differences
from solvers.forward.fd.grid import Sparse
from solvers.forward.fd.stencils import Mesh
from solvers.forward.problem import Problem, linear_coefficients
from solvers.forward.scheme import Level, Scheme
from solvers.parameters import Array
from solvers.runtime.clock import compiling
from solvers.runtime.codegen import specialise

_MOST_WORK = 1.2e8
"""Unknowns times steps in one level of a linear plant: a few seconds."""


@cache
@compiling()
def _loops() -> ModuleType:
    return specialise(stepping, "", uses=(curve, lu, assembly, grid, stages, tableau))


def _coefficients(problem: Problem, differences: Differences) -> stages.Coefficients:
    system = differences.system
    tables = differences.tables
    units = np.concatenate([problem.units.unknowns, [1.0]])
    p = problem.p
    if system.front:
        units[0] *= problem.length
        p = np.append(p, equations.midpoint_defect(differences.mesh))
    units = units[differences.owners]
    # A lumped unknown may be in every row, so as an early pivot it would fill the factors.
    preference = np.where(differences.owners < len(system.fields), units, 1e-8 * units)
    linear = problem.system.time_invariant
    if linear:
        table = linear_coefficients(system, problem.p, tables.points)
        partials = table[tables.row_count :]
        constant = table.ravel()[tables.row_slots]
        forcing = differences.forcing(partials)
    else:
        partials = np.zeros((tables.partial_count, len(tables.points)))
        constant = np.zeros(0)
        forcing = np.zeros((0, 0))
    return stages.Coefficients(
        p=p,
        weights=1 / units,
        preference=preference,
        linear=linear,
        second_order=max(system.time_orders) == 2,
        partials=partials.ravel(),
        constant=constant,
        forcing=forcing,
        # The errors of some thousand steps add up.
        aim=min(max(10 ** -(problem.digits + 4), 1e-14), 1e-10),
        noise=max(1e-11, 10 ** -(problem.digits + 3)),
        largest=problem.largest,
    )


def history(problem: Problem, differences: Differences, level: Level, readout: Sparse) -> Array:
    """`readout` of the unknowns at the problem's times. Each piece of the input gets more steps at each level."""
    system = problem.system
    signal = problem.signal
    least = 1 if signal.smooth else level.number + 1
    counts = np.maximum(np.ceil((signal.breaks[1:] - signal.breaks[:-1]) / level.step - 1e-9), least)
    y = differences.numbers(problem.start.values)
    if system.front:
        y[: differences.firsts[1]] *= problem.length
    is_rough = not problem.start.periodic  # Then short steps follow the transient.
    course = _loops().Course(
        settling=tableau.RADAU,
        usual=tableau.RADAU if system.damper is None else tableau.GAUSS,
        omega=signal.omega,
        breaks=signal.breaks,
        inputs=np.array([part.table for part in problem.inputs]),
        counts=counts,
        grading=0.5 / 1.3**level.number if is_rough else np.inf,
        times=problem.times,
        readout=readout,
        first_step=(1e-7 if is_rough else 1e-2) * min(problem.times[1], level.step),
        most_failures=5000 + 2 * counts.sum(),
    )
    functions = equations.functions(None if system.time_invariant else differences.system)
    coefficients = _coefficients(problem, differences)
    rate = differences.numbers(problem.start.rates)
    return _loops().march(*functions, differences.tables, coefficients, course, y, rate)  # type: ignore[no-any-return]


def _run(order: int, problem: Problem, level: Level) -> Array:
    system = problem.system
    differences = assembly.differences(problem, Mesh(level.resolution, order // 2))
    readout = differences.output
    if problem.probes:
        probes = [differences.stencils(unknown, 0, places) for unknown, places in problem.probes]
        readout = Sparse.of([differences.stencils(system.unknown_count), *probes])
    out = history(problem, differences, level, readout)
    if system.front:
        # The run ends where the front reaches zero. Until then the field is w/s (see `equations`).
        out[~(np.minimum.accumulate(out[:, 0]) > 0)] = np.nan
        out[:, 1:] /= out[:, :1]
    return out


def _levels(order: int, problem: Problem) -> Iterator[Level]:
    """Travelling waves start from a grid that carries them, because coarser ones would lose them alike."""
    system = problem.system
    signal = problem.signal
    pace = problem.pace if signal.table.shape[2] != 2 else 0.0  # Straight pieces get their own steps.
    fewest_steps = min(max(len(problem.times) / 3, 32), 333)
    step = min(0.3 / max(pace, 1e-300), problem.times[-1] / fewest_steps)
    cells = 32.0 / order
    if not system.time_invariant:
        # Such a field has finer detail than a linear one, which calls for more cells rather than for more steps.
        cells *= 1.375
    if problem.digits < 5.5:
        cells *= 0.75
        step *= 1.5
    if not diffusive(system):
        waves = wavenumber(problem, pace) if problem.start.periodic else finest_wave(problem)
        cells = max(cells, 3 * waves / order)
    if hyperbolic_fields(system) and not problem.start.periodic:
        step = min(step, problem.units.time / cells)
    unknowns_per_cell = len(system.fields) * order / 2
    most = _MOST_WORK / unknowns_per_cell / (1 if system.time_invariant else 4)
    # The steps are of order 4, so this power makes their error fall as fast as that of the differences.
    return grid.levels(problem, cells, step, power=order / 4, most=most)


def scheme(order: int) -> Scheme:
    """The scheme of order 2 or 4."""
    name = f"implicit differences of order {order}"
    return Scheme(name, order, partial(_levels, order), partial(_run, order), resolutions=grid.RESOLUTIONS)

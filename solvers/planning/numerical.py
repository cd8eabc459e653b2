"""Classical motion planning for any plant: harmonic marching in x, refined until two resolutions agree.

It shares no discretisation with the networks, so it can judge them where there is no closed form.
"""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import numpy as np
import sympy as sp

from solvers.parameters import Array, Values, size, take
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Plan, tolerance
from solvers.planning.problem import Sideways, sideways
from solvers.planning.solved import solved
from solvers.plant.description import Plant
from solvers.plant.notation import t, u, u_t, u_tt, u_x, x
from solvers.runtime.clock import compiling
from solvers.runtime.hardware import across_threads
from solvers.runtime.printing import function_source
from solvers.status import Status, Verdicts

_LINEAR_LEVELS = tuple((steps, 2) for steps in (3, 5, 8, 13, 21, 34, 55, 90, 150, 250, 400, 700, 1200, 2000, 4000))
_NONLINEAR_LEVELS = ((6, 14), (9, 20), (14, 30), (21, 44), (32, 60), (48, 80), (72, 112), (108, 160))
"""(steps, harmonics) at each resolution."""

_AIM = 1e-12
"""Refinement goes on to this agreement while it helps, because the result serves as ground truth.
The finer of two resolutions is some hundred times closer than they are to each other."""


@cache
@compiling()
def _marcher(problem: Sideways) -> Any:
    """`harmonic.march` for this equation. Numba is imported only here, since the other methods do without it."""
    from solvers.planning import harmonic
    from solvers.runtime.codegen import load_source

    form = solved(problem)
    parts = (form.g, *(field * partial for field, partial in zip(form.fields, form.partials, strict=True)))
    terms = sum(sp.Abs(part, evaluate=False) for part in parts)
    count = len(problem.symbols)
    source = f"""
@kernel
{function_source("point", (u, u_x, u_t, u_tt, x, t, *problem.symbols), (form.g, terms))}
@callback({harmonic.SIGNATURE!r})
def highest(samples, n, x, p):
    scale = 0.0
    for j in range(n):
        t = 2 * np.pi * j / (n * p[{count - 3}])
        samples[j], terms = point(
            samples[j], samples[n + j], samples[2 * n + j], samples[3 * n + j], x, t,
            {", ".join(f"p[{i}]" for i in range(count))}
        )
        scale = max(scale, terms)
    return scale
"""
    return partial(harmonic.march, load_source(source).highest)


@cache
def _basis(harmonics: int) -> Array:
    phases = 4 if harmonics == 2 else 4 * -(-3 * harmonics // 4)
    turns = np.outer(np.arange(harmonics), np.arange(phases)) % phases
    # Reduced to a quarter turn, so that the table has the exact symmetries of the circle.
    quarter, rest = np.divmod(turns, phases // 4)
    circle = np.array([1, 1j, -1, -1j])[quarter] * np.exp(2j * np.pi * rest / phases)
    return np.stack([circle.real, circle.imag], axis=1).reshape(-1, phases)


def _start(problem: Sideways, table: Array, harmonics: int) -> Array:
    """The data at x = 0, as the rows of `harmonic.march`."""
    rows = np.zeros((len(table), problem.order, harmonics), complex)
    rows[..., :3] = solved(problem).start(table)[..., :harmonics].conj()
    return rows.view(float).reshape(len(table), -1)


def _steps(stations: Array, steps: int, fewest: int, singular: bool) -> tuple[Array, Array]:
    """The edges of the steps as fractions of the length, and each station's place among them.

    Towards a singular point, such as the axis of a cylinder, the steps shrink geometrically and stop just short.
    """
    marks = np.append(0.0, stations)
    pieces = np.where(np.diff(marks) > 0, np.maximum(np.ceil(steps * np.diff(marks)), fewest), 0)
    stops = np.append(0, np.cumsum(pieces, dtype=np.int64))
    fractions = np.interp(np.arange(stops[-1] + 1), stops, marks)
    if not singular:
        return fractions, stops[1:]
    graded = np.geomspace(1e-9, 1, 80 + 40 * fewest)
    fractions = np.union1d(np.maximum(fractions, graded[0]), graded)
    return fractions, np.searchsorted(fractions, stations)


def _field(problem: Sideways, values: Values, stations: Array, level: int, steps: int, harmonics: int) -> Array:
    """The problem's `Field` at one resolution.

    The gate and the fewest steps between stations alternate with the level, so that the difference of two levels
    shows their effect.
    """
    fractions, stops = _steps(stations, steps, 1 + level % 2, solved(problem).singular)
    edges = np.outer(problem.plant.evaluate(problem.length, values), fractions)
    table = problem.table(values)
    start = _start(problem, table, harmonics)
    out = np.zeros((len(table), len(stations), 4 * harmonics))
    march, basis, gate = _marcher(problem), _basis(harmonics), 1e-15 * (1 + level % 2)

    def work(i: int, j: int) -> None:
        march(table[i:j], start[i:j], edges[i:j], stops, basis, gate, out[i:j])

    across_threads(work, len(table), grain=64 if harmonics == 2 else 1)
    return out.view(complex).conj().reshape(len(table), len(stations), 2, harmonics)


def periodic_field(plant: Plant, values: Values, stations: Array) -> Array:
    """The `Field` of the planning problem at `stations`, refined as for ground truth."""
    problem = sideways(plant)
    levels = _solve(plant, {**values, "tolerance": np.full(size(values), 1e-11)})[1]
    table = _levels(problem)
    whole = np.zeros((size(values), len(stations), 2, table[levels.max()][1]), complex)
    for level in np.unique(levels).tolist():
        steps, harmonics = table[level]
        batch = take(values, levels == level)
        whole[levels == level, ..., :harmonics] = _field(problem, batch, stations, level, steps, harmonics)
    return whole


def _levels(problem: Sideways) -> tuple[tuple[int, int], ...]:
    return _LINEAR_LEVELS if problem.linear else _NONLINEAR_LEVELS


def steady_state(plant: Plant, values: Values, stations: Array) -> Array:
    """u and u_x at rest with the output at r, of shape (members, stations, 2); not finite past a blow-up."""
    at_rest = {**values, "a": np.zeros(size(values))}
    return _field(sideways(plant), at_rest, stations, level=0, steps=48, harmonics=2)[..., 0].real


def _solve(plant: Plant, values: Values) -> tuple[Plan, Array]:
    """The plan, and the level at which each member did best."""
    problem, count = sideways(plant), size(values)
    estimate, best = np.full(count, np.inf), []
    active, previous, levels = np.arange(count), None, np.zeros(count, int)
    # Coarser levels could agree by stepping over the same narrow feature.
    fewest = np.minimum(np.nan_to_num(solved(problem).radians(values)), _levels(problem)[-1][0])
    for level, (steps, harmonics) in enumerate(_levels(problem)):
        batch = take(values, active)
        with np.errstate(all="ignore"):
            dither = problem.read(batch, partial(_field, problem, batch, level=level, steps=steps, harmonics=harmonics))
        if previous is None:
            best.append((active, dither))
            previous = dither
            continue
        change = np.nan_to_num(previous.distance(dither, batch["a"])[0], nan=np.inf)
        change[steps < fewest[active]] = np.inf
        stalled = (change > estimate[active] / 2) & (estimate[active] < np.minimum(batch["tolerance"], 1e-9))
        better = change < estimate[active]
        if better.any():
            best.append((active[better], dither[better]))
        estimate[active[better]], levels[active[better]] = change[better], level
        going = ~stalled & (estimate[active] > np.minimum(batch["tolerance"], _AIM))
        active, previous = active[going], dither[going]
        if not len(active):
            break
    verdicts = Verdicts.passing(count)
    verdicts.fail(
        ~(estimate <= values["tolerance"]),
        Status.INACCURATE,
        lambda i: f"the dither's harmonics do not converge (estimate {estimate[i]:.1e}); lower a or omega",
    )
    return Plan(Dither.gather(count, best), estimate, verdicts), levels


NUMERICAL = Method("numerical", lambda plant, values, _: _solve(plant, values)[0], (tolerance(1e-11),))

"""The sideways problem by classical means: harmonics in t, marched in x with Gragg–Bulirsch–Stoer steps.

It shares no discretisation with the networks, so it can judge them where there is no closed form.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from solvers.parameters import Array, Values, groups, size, take
from solvers.planning.dither import Dither
from solvers.planning.ladder import Safety
from solvers.planning.method import Plan
from solvers.planning.problem import Sideways
from solvers.planning.solved import sampling, solved
from solvers.plant.notation import u, u_t, u_tt, u_x
from solvers.runtime.clock import compiling
from solvers.runtime.hardware import across_threads
from solvers.runtime.printing import function_source
from solvers.runtime.symbolic import sp
from solvers.status import Verdicts

if TYPE_CHECKING:
    from jaxtyping import Complex, Float

_LINEAR_RUNGS = np.array([(n, 2) for n in (3, 5, 8, 13, 21, 34, 55, 90, 150, 250, 400, 700, 1200, 2000, 4000)])
_NONLINEAR_RUNGS = np.array([(6, 14), (9, 20), (14, 30), (21, 44), (32, 60), (48, 80), (72, 112), (108, 160)])
"""(steps, harmonics) at each resolution."""
_STEEP_RUNGS = 2
_TELLING_RUNG = 3
"""From this rung on, the last harmonics of a nonlinear dither show how many it needs."""
_RESOLVED = 1e-13
_ROUND_OFF = 10 * np.finfo(float).eps


class Extrapolated:
    """The `Scheme` of `numerical` on the fast path.

    A level is a step on the table of rungs. Each member starts at the rung where a step spans about a radian. Above
    the table stand two rungs of `steep_field`, and a member whose harmonics fall too slowly goes straight to those.
    """

    safety = Safety(3.0, 1.0)
    """At order 12, the finer of two levels is far closer than they are to each other, until both meet round-off."""
    patience = np.inf

    def __init__(self, problem: Sideways, values: Values) -> None:
        self.problem = problem
        self.values = values
        self._rungs = _LINEAR_RUNGS if problem.linear else _NONLINEAR_RUNGS
        steps = self._rungs[:, 0]
        self.most_windows = int(steps[-1])
        radians = solved(problem).radians(values)
        self.too_fast = radians > 4 * self.most_windows
        self._first = np.maximum(np.searchsorted(steps[:-1], radians) - 1, 0)
        self._goes_steep = solved(problem).analytic
        top = len(steps) - 1 + _STEEP_RUNGS * self._goes_steep
        self.last_level = np.where(self.too_fast, 1, np.maximum(top - self._first, 1))
        self._first_steep_level = len(steps) - self._first

    def _rung(self, levels: Array | int, members: Array) -> Array:
        into_steep = levels - self._first_steep_level[members]
        return np.where(into_steep < 0, self._first[members] + levels, len(self._rungs) + into_steep)

    def _field(self, rung: int, values: Values, stations: Array, fewest: int = 0) -> Array:
        if rung < len(self._rungs):
            steps, harmonics = self._rungs[rung].tolist()
            return field_at(self.problem, values, rung, steps, harmonics, stations, fewest)
        with compiling():
            from solvers.planning.steep import steep_field  # Easy members do without SciPy's integrators.

        return steep_field(self.problem, values, rung - len(self._rungs), stations)

    def attempt(self, level: int, members: Array) -> Plan:
        rungs = self._rung(level, members)
        if (rungs == rungs[0]).all():
            return self._solve(level, int(rungs[0]), members)
        alike = list(groups({"rung": rungs}, ["rung"]))
        return Plan.gather(len(members), [(own, self._solve(level, int(rungs[own[0]]), members[own])) for own in alike])

    def _solve(self, level: int, rung: int, members: Array) -> Plan:
        """Members that share their rung."""
        values = self.values if len(members) == size(self.values) else take(self.values, members)
        field = partial(self._field, rung, values)
        if level == 0:  # It is never the result, so its round-off is not needed.
            dither = self.problem.read(values, field)
            condition = np.zeros(len(members))
        else:
            dither, condition = solved(self.problem).read(values, field)
        if self._goes_steep:
            self._look_ahead(level, rung, members, dither)
        return Plan(dither, _ROUND_OFF * condition, Verdicts.passing(len(members)))

    def _look_ahead(self, level: int, rung: int, members: Array, dither: Dither) -> None:
        """Let members skip the rungs that cannot resolve them, which are the dearest."""
        if rung >= len(self._rungs):
            self.last_level[members[~dither.finite()]] = level
        elif rung >= _TELLING_RUNG:
            # Harmonics fall geometrically, so the tail at the top of the table is a power of the present one.
            tail_at_the_top = dither.tail() ** (self._rungs[-1, 1] / self._rungs[rung, 1])
            steep = members[~(tail_at_the_top < _RESOLVED) & ~self.too_fast[members]]
            self._first_steep_level[steep] = level + 1
            self.last_level[steep] = level + _STEEP_RUNGS

    def field(self, levels: Array, stations: Array) -> Array:
        """The `Field` of the whole batch, each member at its own level."""
        rungs = self._rung(levels, np.arange(len(levels)))
        # Along a prescribed boundary, the levels were judged on steps that its many stations had shortened.
        fewest = 3 if self.problem.plant.system.moving else 1
        alike = list(groups({"rung": rungs}, ["rung"]))
        fields = [self._field(int(rungs[own[0]]), take(self.values, own), stations, fewest) for own in alike]
        harmonics = max(field.shape[-1] for field in fields)
        whole = np.zeros((len(rungs), len(stations), 2, harmonics), complex)
        for own, field in zip(alike, fields, strict=True):
            whole[own, ..., : field.shape[-1]] = field
        return whole


def steady_field(problem: Sideways, values: Values, stations: Array) -> Array:
    """The `Field` with the output held at r. It is not finite past a blow-up."""
    return field_at(problem, {**values, "a": np.zeros(size(values))}, 0, 48, 2, stations)


def field_at(
    problem: Sideways,
    values: Values,
    rung: int,
    steps: int,
    harmonics: int,
    stations: Float[Array, " stations"],
    fewest: int = 0,
) -> Complex[Array, "members stations 2 harmonics"]:
    """The problem's `Field` at one resolution.

    The gate and, unless given, the `fewest` steps between stations alternate with the rung, so that the difference
    of two levels shows their effect.
    """
    fractions, stops = _steps(stations, steps, fewest or 1 + rung % 2)
    edges = np.outer(problem.plant.system.evaluate(problem.length, values), fractions)
    table = problem.table(values)
    data = solved(problem).start(table)[..., :harmonics]
    start = np.zeros((len(table), problem.order, 2, harmonics))
    start[..., 0, :3] = data.real
    start[..., 1, :3] = data.imag
    rows = start.reshape(len(table), -1)
    out = np.zeros((len(table), len(stations), 4 * harmonics))
    march = _marcher(problem)
    tables = _tables(harmonics, problem.linear)
    gate = 1e-15 * (1 + rung % 2)

    def work(first: int, last: int) -> None:
        own = slice(first, last)
        march(table[own], rows[own], edges[own], stops, tables, gate, out[own])

    across_threads(work, len(table), grain=64 if harmonics == 2 else 1)
    # The kernel gives real parts and then imaginary parts. Side by side, they are complex numbers.
    parts = out.reshape(len(table), len(stations), 2, 2, harmonics)
    return np.ascontiguousarray(parts.swapaxes(-1, -2)).view(complex)[..., 0]


def _steps(stations: Array, steps: int, fewest: int) -> tuple[Array, Array]:
    """The edges of the steps as fractions of the length, and each station's place among them."""
    marks = np.append(0.0, stations)
    gaps = np.diff(marks)
    pieces = np.where(gaps > 0, np.maximum(np.ceil(steps * gaps), fewest), 0)
    stops = np.append(0, np.cumsum(pieces, dtype=np.int64))
    return np.interp(np.arange(stops[-1] + 1), stops, marks), stops[1:]


@cache
def _tables(harmonics: int, linear: bool) -> Array:
    synthesis, analysis, _ = sampling(harmonics, linear)
    return np.ascontiguousarray([synthesis, analysis.T])


@cache
@compiling()
def _marcher(problem: Sideways) -> Callable[..., None]:
    """`harmonic.march` for this equation."""
    from solvers.planning import harmonic
    from solvers.runtime.codegen import load_source

    form = solved(problem)
    parts = (form.g, *(field * slope for field, slope in zip(form.fields, form.partials, strict=True)))
    terms = sum(sp.Abs(part, evaluate=False) for part in parts)
    count = len(problem.symbols)
    source = f"""
@inner
{function_source("point", (u, u_x, u_t, u_tt, *form.arguments[len(form.fields) :]), (form.g, terms))}
@callback({harmonic.SIGNATURE!r})
def highest(samples, n, x, p):
    scale = 0.0
    for j in range(n):
        t = 2 * np.pi * j / (n * p[{form.omega_column}])
        samples[j], terms = point(
            samples[j], samples[n + j], samples[2 * n + j], samples[3 * n + j], x, t, samples[4 * n + j],
            {", ".join(f"p[{i}]" for i in range(count))}
        )
        scale = max(scale, terms)
    return scale
"""
    return partial(harmonic.march, load_source(source).highest.address)

"""SciPy's integrators on a forward problem, with right-hand sides compiled by Numba."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from types import ModuleType

import numpy as np
from scipy.integrate import odeint, solve_ivp

from bench.peers.forward.lines import Lines, pointwise
from bench.peers.forward.systems import Ordinary, discretised, point_rates, point_terms
from bench.peers.tuning import Run
from solvers import Array, Plant
from solvers.forward.problem import Problem
from solvers.runtime.codegen import load_source
from solvers.runtime.printing import function_source
from solvers.system.normal_form import System

# The integrator's time goes on calls, so they are lean: the numbers travel in one array, and `out` is reused.
# For the same reason it gets Numba's own dispatcher, a kernel's `made`, with no Python call before it.
_SOURCE = """
@kernel(inline="always")
{point}
@kernel(inline="always")
def signal(t, data):
    harmonics, terms = int(data[0]), int(data[1])
    turn, y, total = complex(np.cos(data[2] * t), np.sin(data[2] * t)), 2 * t / data[3] - 1, 0j
    for k in range(harmonics - 1, -1, -1):
        newer, older, at = 0j, 0j, {header} + 2 * k * terms
        for j in range(terms - 1, 0, -1):
            newer, older = 2 * y * newer - older + complex(data[at + 2 * j], data[at + 2 * j + 1]), newer
        total = total * turn + (y * newer - older + complex(data[at], data[at + 1]))
    return total.real, {header} + 2 * harmonics * terms

@kernel(fastmath=True)
def row(data, matrix, i, y, theta):
    at = np.uint64(matrix + i * (len(y) + 1))
    total = data[at + np.uint64(len(y))] * theta
    for j in range(np.uint64(len(y))):
        total += data[at + j] * y[j]
    return total

@kernel(fastmath=True, nogil=False)
def spectral(t, y, data, out):
    (theta, rest), n = signal(t, data), len(y) - {front}
    if {linear}:
        for i in range(n):
            out[i] = row(data, rest, i, y, theta)
        return out
    matrix, slope = rest + n, 0.0
    if {front}:
        theta *= y[n]
        slope = row(data, matrix, 3 * n, y, theta)
        out[n] = -slope / y[n]
    for i in range(n):
        u_x, u_xx = row(data, matrix, n + i, y, theta), row(data, matrix, 2 * n + i, y, theta)
        out[i] = point(y[i], u_x, u_xx, data[rest + i], t, y[-1], slope{numbers})
    return out

@kernel(fastmath=True, nogil=False)
def differences(t, y, data, out):
    n, theta = len(y), signal(t, data)[0]
    out[0] = point(y[0], 0.0, 2 * (y[1] - y[0]) * n * n, 0.0, t, 0.0, 0.0{numbers})
    for i in range(n - 2):
        left, here, right = y[i], y[i + 1], y[i + 2]
        u_x, u_xx = (right - left) * n / 2, (right - 2 * here + left) * n * n
        out[i + 1] = point(here, u_x, u_xx, (i + 1) / n, t, 0.0, 0.0{numbers})
    u_x, u_xx = (theta - y[-2]) * n / 2, (theta - 2 * y[-1] + y[-2]) * n * n
    out[-1] = point(y[-1], u_x, u_xx, 1 - 1 / n, t, 0.0, 0.0{numbers})
    return out
"""


_SOURCE_OF_SYSTEMS = """
@kernel(inline="always")
{point}
@kernel(fastmath=True, nogil=False)
def rate(t, y, data, out):
    signals, harmonics, points = int(data[0]), int(data[1]), int(data[3])
    states, at = len(y), {header}
    z = np.empty(states + signals)
    z[:states] = y
    turn = complex(np.cos(data[2] * t), np.sin(data[2] * t))
    for i in range(signals):
        total = 0j
        for k in range(harmonics - 1, -1, -1):
            total = total * turn + complex(data[at + 2 * k], data[at + 2 * k + 1])
        z[states + i] = total.real
        at += 2 * harmonics
    terms = np.empty({terms} * points) if points else out
    for i in range(len(terms)):
        row, total_of_row = np.uint64(at + points + i * len(z)), 0.0
        for j in range(np.uint64(len(z))):
            total_of_row += data[row + j] * z[j]
        terms[i] = total_of_row
    for i in range(points):
        rates = point({arguments})
        for field in range(len(rates)):
            out[field * points + i] = rates[field]
    return out
"""


@cache
def _compiled_system(system: System) -> ModuleType:
    """All linear plants share one module, which has no terms."""
    numbers = len(system.symbols)
    if system.time_invariant:
        point = "def point():\n    return (0.0,)\n"
        return load_source(_SOURCE_OF_SYSTEMS.format(point=point, header=4, terms=0, arguments=""))
    terms = len(point_terms(system))
    arguments = [f"terms[{j} * points + i]" for j in range(terms)]
    arguments += ["data[at + i]", *(f"data[{4 + i}]" for i in range(numbers))]
    point = function_source("point", *point_rates(system))
    return load_source(
        _SOURCE_OF_SYSTEMS.format(point=point, header=4 + numbers, terms=terms, arguments=", ".join(arguments))
    )


@cache
def _compiled(plant: Plant) -> ModuleType:
    return load_source(
        _SOURCE.format(
            point=function_source("point", *pointwise(plant)),
            header=4 + len(plant.system.symbols),
            numbers="".join(f", data[{4 + i}]" for i in range(len(plant.system.symbols))),
            front=int(plant.system.front is not None),
            linear=plant.system.time_invariant,
        )
    )


def _packed(problem: Problem, harmonics: Array, *rest: Array) -> Array:
    header = [*harmonics.shape, problem.signal.omega, problem.times[-1], *problem.p]
    return np.concatenate([header, harmonics.view(float).ravel(), *(part.ravel() for part in rest)])


def _spectral(lines: Lines | Ordinary) -> tuple[Callable[..., Array], Array, Callable[..., Array] | None]:
    """The right-hand side, its data, and its Jacobian where that is constant."""
    problem = lines.problem
    if isinstance(lines, Ordinary):
        is_linear = not len(lines.points)
        header = [*lines.harmonics.shape, problem.signal.omega, len(lines.points), *(() if is_linear else problem.p)]
        data = np.concatenate([header, lines.harmonics.view(float).ravel(), lines.points, lines.matrix.ravel()])
        by_state = lines.matrix[:, : len(lines.start)].copy()
        return _compiled_system(problem.system).rate.made, data, (lambda *_: by_state) if is_linear else None
    rate = _compiled(problem.plant).spectral.made
    if not problem.system.time_invariant:
        return rate, _packed(problem, lines.harmonics, lines.points, lines.matrix), None
    jacobian = lines.matrix[:, :-1].copy()
    return rate, _packed(problem, lines.harmonics, lines.matrix), lambda *_: jacobian


def chebyshev_odeint(problem: Problem, degree: int) -> Run:
    """`odeint` (LSODA) on a Chebyshev grid."""
    lines = discretised(problem, degree)
    rate, data, jacobian = _spectral(lines)

    def run(tolerance: float) -> Array:
        options = {"rtol": tolerance, "atol": tolerance, "tfirst": True, "mxstep": 5000}
        return lines.output(odeint(rate, lines.start, problem.times, (data, lines.start.copy()), jacobian, **options))

    return run


def chebyshev_solve_ivp(method: str, problem: Problem, degree: int) -> Run:
    """`solve_ivp` with one of its methods on a Chebyshev grid."""
    lines = discretised(problem, degree)
    rate, data, jacobian = _spectral(lines)
    options = {"jac": jacobian} if method == "LSODA" else {}
    size = len(lines.start)

    def fresh(t: float, y: Array) -> Array:
        return rate(t, y, data, np.empty(size))

    def run(tolerance: float) -> Array:
        span = (0, problem.times[-1])
        times = problem.times
        found = solve_ivp(fresh, span, lines.start, method, times, rtol=tolerance, atol=tolerance, **options)
        return lines.output(found.y.T) if found.success else np.full(len(times), np.nan)

    return run


def banded_lsoda(problem: Problem, cells: int) -> Run:
    """`odeint` with a banded Jacobian on second-order differences, for a plant that `is_heat_like`."""
    rate = _compiled(problem.plant).differences.made
    data = _packed(problem, problem.signal.table[0])
    start = problem.start.values[0].at(np.arange(cells) / cells)

    def run(tolerance: float) -> Array:
        options = {"rtol": tolerance, "atol": tolerance, "tfirst": True, "mxstep": 5000}
        return odeint(rate, start, problem.times, (data, start.copy()), ml=1, mu=1, **options)[:, 0]  # type: ignore[no-any-return]

    return run

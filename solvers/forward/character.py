"""How a plant's equations treat detail: whether they smooth it or carry it along. Grids and estimates depend on it."""

from __future__ import annotations

from functools import cache

from solvers.forward.problem import Problem
from solvers.system.normal_form import System


@cache
def diffusive(system: System) -> bool:
    """Whether every field is parabolic, so that the solution is smooth for t > 0 from any start."""
    own_rates = {partial.row for partial in system.partials if partial.term[:3] == (partial.row, 0, 1)}
    return all(
        field.order in (2, 4) and system.time_orders[i] == 1 and i in own_rates and len(system.inputs) == 1
        for i, field in enumerate(system.fields)
        if field.name
    )


@cache
def viscous_fields(system: System) -> frozenset[int]:
    """The fields that an equation differentiates in x and in t at once, as Kelvin–Voigt damping does."""
    return frozenset(term.unknown for term in system.terms.values() if term.place is None and term.in_x and term.in_t)


@cache
def hyperbolic_fields(system: System) -> frozenset[int]:
    """The fields that travel at a finite speed and keep their jumps: of equal order in x and t, without viscosity."""
    viscous = viscous_fields(system)
    return frozenset(
        i for i, field in enumerate(system.fields) if 0 < field.order == system.time_orders[i] and i not in viscous
    )


@cache
def _dispersion(system: System) -> float:
    """The largest power p for which a field's wavenumber grows as ω^p."""
    return max(system.time_orders[i] / field.order for i, field in enumerate(system.fields) if field.order)


def wavenumber(problem: Problem, pace: float) -> float:
    """About how many radians (or e-foldings) a motion of the angular frequency `pace` has across a layer."""
    return float((pace * problem.units.time) ** _dispersion(problem.system))


def finest_wave(problem: Problem) -> float:
    """The highest wavenumber that the input and the start put into a plant that carries waves."""
    start = problem.start
    return max(wavenumber(problem, problem.signal.pace), *(curve.pace for curve in (*start.values, *start.rates)))


def least_points(problem: Problem) -> int:
    """The fewest collocation points that carry the input's waves; coarser grids would lose them alike."""
    return 0 if diffusive(problem.system) else int(wavenumber(problem, problem.signal.pace) / 2)

"""What grids and estimates need to know of a plant: its scales, and whether it smooths detail or carries it along."""

from __future__ import annotations

from functools import cache, lru_cache

import numpy as np

from solvers.forward.problem import Problem
from solvers.linear.realisation import natural_time
from solvers.models.system import FieldlessSystem
from solvers.parameters import Values, size
from solvers.planning.responsive import input_units
from solvers.plant.description import Plant
from solvers.system.normal_form import System
from solvers.system.scales import Scales, operating_keys, scales


def travels(system: System) -> bool:
    """Whether the plant is a delay line or a string, which has no coefficients to scale or to get wrong."""
    return system.line is not None or system.damper is not None


def natural_scales(plant: Plant, values: Values) -> Scales:
    """The scales of a batch of solves. Those of a front are for its position at t = 0."""
    system = plant.system
    if travels(system):
        crossing_time = values[str(plant.length_key)]  # The speed is 1.
        count = size(values)
        return Scales(crossing_time, np.ones((count, system.unknown_count)), np.ones((count, len(system.rows))))
    if isinstance(system, FieldlessSystem):
        return Scales(natural_time(system, values), input_units(system, values), np.ones((size(values), 0)))
    deciding = {key: values[key] for key in system.keys} | {"r": values["front" if system.front else "r"]}
    if system.input_count > 1:
        deciding |= {key: values[key] for key in operating_keys(system)}
    if size(values) == 1:
        return _scales_of_one(system, tuple((key, column.item()) for key, column in deciding.items()))
    with np.errstate(all="ignore"):
        return scales(system, deciding)


@lru_cache(maxsize=64)
@np.errstate(all="ignore")
def _scales_of_one(system: System, numbers: tuple[tuple[str, float], ...]) -> Scales:
    """A program that tries one input after another on a plant would spend a quarter of its time on these."""
    return scales(system, {key: np.array([value]) for key, value in numbers})


@cache
def diffusive(system: System) -> bool:
    """Whether every field is parabolic, so that the solution is smooth for t > 0 from any start."""
    own_rates = {row for row, term, _ in system.partials if (term.unknown, term.in_x, term.in_t) == (row, 0, 1)}
    return all(
        field.order in (2, 4) and system.time_orders[i] == 1 and i in own_rates and system.parts == 1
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


def carries_waves(system: System) -> bool:
    """Whether some field's wavenumber grows in proportion to the frequency."""
    return _dispersion(system) >= 1


def only_travels(system: System) -> bool:
    """Whether every field is hyperbolic, so that nothing smooths an error away."""
    return len(hyperbolic_fields(system)) == sum(bool(field.name) for field in system.fields) > 0


def wavenumber(problem: Problem, pace: float) -> float:
    """About how many radians (or e-foldings) a motion of the angular frequency `pace` has across a layer."""
    return float((pace * problem.units.time) ** _dispersion(problem.system))


def finest_wave(problem: Problem) -> float:
    """The highest wavenumber that the input and the start put into a plant that carries waves."""
    start = problem.start
    return max(wavenumber(problem, problem.pace), *(curve.pace for curve in (*start.values, *start.rates)))


def least_points(problem: Problem) -> int:
    """The fewest collocation points that carry the input's waves; coarser grids would lose them alike."""
    return 0 if diffusive(problem.system) else int(wavenumber(problem, problem.pace) / 2)


def round_off_level(system: System) -> float:
    """The relative error below which round-off may be what ends refinement. High derivatives magnify it."""
    return 1e-9 if max((field.order for field in system.fields), default=0) <= 2 else 1e-5

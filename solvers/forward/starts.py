"""The state at t = 0: from what the user gives for each name, or from the periodic motion."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from solvers import collocation
from solvers.forward import posing
from solvers.forward.character import travels
from solvers.forward.curve import Curve
from solvers.forward.posing import Given, Loaded, Span
from solvers.forward.problem import REST, Problem, Start, evaluator
from solvers.parameters import Array, Values, size, unknown_name
from solvers.planning.dither import Dither
from solvers.planning.marched_motion import MarchedMotion
from solvers.planning.problem import periodic_problem
from solvers.plant.description import Plant
from solvers.plant.notation import t, x
from solvers.runtime.clock import compiling
from solvers.runtime.printing import array_function
from solvers.runtime.symbolic import sp
from solvers.status import InputError
from solvers.system.normal_form import System, Term

if TYPE_CHECKING:
    from solvers.planning.motion import Motion

State = Given | Mapping[str, Given]
"""One function of x for a plant with one field, `"rest"`, or a function or number for each field or state by name."""

_PART = re.compile(r"(?:re|im)\((\w+)\)")


@cache
def named_unknowns(system: System) -> dict[str, list[int]]:
    """The user's fields and states, each with its unknowns: layer by layer, and real part before imaginary.

    A front and the mean under a kernel are outputs, and are left out.
    """
    states = () if system.front or system.line else system.states
    found: dict[str, list[int]] = {}
    for unknown, name in enumerate([*(field.name for field in system.fields), *states]):
        # A name of several words is none of the user's.
        if name and " " not in name:
            found.setdefault(_PART.sub(r"\1", name), []).append(unknown)
    return found


def parts_of(system: System, unknown: int) -> int:
    """2 for a part of a complex field or state, else 1. A cascade may have both kinds."""
    name = [*(field.name for field in system.fields), *system.states][unknown]
    return 2 if _PART.fullmatch(name) else 1


def loaded_state(role: str, given: State, plant: Plant, in_t: int) -> dict[str, Loaded]:
    """By name, the values (`in_t` = 0) or rates (1) that were given. What is left out is at rest."""
    system = plant.system
    unknowns = named_unknowns(system)
    if not unknowns and _is_rest(given):
        return {}
    if not unknowns:
        raise InputError(f"{plant.name} is a linear model, which has no fields, so {role} can only be 'rest'")
    names = [name for name, own in unknowns.items() if not in_t or system.time_orders[own[0]] == 2]
    if not names:
        raise InputError(f"{plant.name} is of first order in t, so it takes no initial velocity; leave it out")
    if _is_rest(given):
        return {}
    if not isinstance(given, Mapping):
        fields = [name for name in names if unknowns[name][0] < len(system.fields)] or names
        if len(fields) > 1:
            raise InputError(f"{plant.name} has the fields {' and '.join(fields)}; give {role} of each by its name")
        return {fields[0]: posing.loaded(role, given, system, x)}
    for name in given:
        if name not in names:
            raise InputError(f"{role}: {unknown_name('field or state', name, names)}")
    return {
        name: posing.loaded(f"{role} of {name}", state, system, x)
        for name, state in given.items()
        if not _is_rest(state)
    }


def _is_rest(given: object) -> bool:
    return isinstance(given, str) and given == "rest"


def given_start(
    system: System, p: Array, length: float, values: Mapping[str, Loaded], rates: Mapping[str, Loaded], aims: Array
) -> Start:
    """The start for `loaded_state`s. `aims` says how closely each unknown is to be represented."""
    curves = [REST] * system.first_input
    if system.front:
        # The liquid starts at the melting temperature, unless its state is given.
        curves[0] = Curve.periodic(0.0, evaluator(system, (system.front.melting,))(0.0, 0.0, *p), 1.0)
        curves[len(system.fields)] = Curve.periodic(0.0, [length], 1.0)
    velocities = [REST] * system.first_input
    for role, states, found in (("the initial state", values, curves), ("the initial velocity", rates, velocities)):
        for name, state in states.items():
            for unknown, curve in _curves_of(role, name, state, system, p, length, aims):
                found[unknown] = curve
    return Start(tuple(curves), tuple(velocities))


def _curves_of(
    role: str, name: str, state: Loaded, system: System, p: Array, length: float, aims: Array
) -> Iterator[tuple[int, Curve]]:
    """Each unknown of the user's field or state `name`, with its curve in ξ."""
    unknowns = named_unknowns(system)[name]
    is_field = unknowns[0] < len(system.fields)
    parts = parts_of(system, unknowns[0])
    spans = layer_spans(system, p, length)
    for first in range(0, len(unknowns), parts):
        in_layer = unknowns[first : first + parts]
        span = spans[system.fields[in_layer[0]].layer] if is_field else Span(x, 0.0, length, length)
        fitted = posing.as_curves(role, state, system, p, span, aims[in_layer[0]], parts)
        if not is_field and fitted[0].table.size > 1:
            raise InputError(f"{role} of {name} varies with x, but {name} is a lumped state; give a number")
        for unknown, curve in zip(in_layer, fitted, strict=True):
            yield unknown, curve.moved(0.0, 1 / span.width)


def layer_spans(system: System, p: Array, length: float) -> list[Span]:
    """Where each layer lies at t = 0."""
    if len(system.layers) == 1:
        return [Span(x, 0.0, length, length)]
    starts = evaluator(system, tuple(layer.start for layer in system.layers))(0.0, 0.0, *p)
    return [Span(x, start, end - start, length) for start, end in pairwise([*map(float, starts), length])]


def periodic_starts(plant: Plant, values: Values, true: Dither) -> tuple[list[Start], Array]:
    """The states at t = 0 of the motions whose output is r + a sin ωt, and their relative errors."""
    system = plant.system
    if not system.fields:
        return [Start((), (), True, r) for r in values["r"].tolist()], np.zeros(size(values))
    if travels(system):
        return _travelling_starts(system, values, true), np.zeros(size(values))
    motion: Motion | MarchedMotion
    if sideways := periodic_problem(plant).sideways:
        motion = MarchedMotion(sideways, values)
    else:
        from solvers.planning.motion import periodic_motion

        motion = periodic_motion(plant, values)
    at_rest = [REST] * size(values)
    unknowns = range(system.first_input)
    states = [_motion_at_start(system, motion, values["omega"], unknown, 0) for unknown in unknowns]
    rates = [
        _motion_at_start(system, motion, values["omega"], unknown, 1) if system.time_orders[unknown] == 2 else at_rest
        for unknown in unknowns
    ]
    by_member = zip(zip(*states, strict=True), zip(*rates, strict=True), strict=True)
    return [Start(*curves, periodic=True) for curves in by_member], motion.error_estimate


def _motion_at_start(
    system: System, motion: Motion | MarchedMotion, omega: Array, unknown: int, in_t: int
) -> list[Curve]:
    """Each member's field or state, or its rate, as a Chebyshev series that is long enough for round-off."""
    is_field = unknown < len(system.fields)
    for count in (33, 65, 129, 257, 513) if is_field else (1,):
        if is_field:
            harmonics = motion.field(unknown, collocation.chebyshev_points(count))
        else:
            harmonics = motion.lumped[:, None, unknown - len(system.fields)]
        # The shape is (members, points, harmonics), and at t = 0 the harmonics simply add up.
        rates = 1j * omega[:, None, None] * np.arange(harmonics.shape[2])
        harmonics = harmonics * rates**in_t
        series = harmonics.sum(axis=2).real @ collocation.to_series(count).T
        relative = np.abs(series) / np.abs(harmonics).max(axis=(1, 2), initial=1e-300)[:, None]
        if not (relative[:, -4:] > 1e-13).any():
            break
    used = [np.flatnonzero(row > 2e-15).max(initial=0) + 1 for row in relative]
    return [
        REST._replace(table=row[None, None, :terms].astype(complex)) for row, terms in zip(series, used, strict=True)
    ]


def _travelling_starts(system: System, values: Values, true: Dither) -> list[Start]:
    """A line holds the input's past, and a string's motion is r + a cos ωx sin ωt. Both stay exact as sines."""
    phases = values["omega"] * system.evaluate(system.length, values)
    others = (REST,) * (system.first_input - 1)
    starts = []
    for i, phase in enumerate(phases.tolist()):
        if system.line:
            past = true.harmonics[i, 0] * np.exp(-1j * phase * np.arange(true.harmonics.shape[2]))
            state = Curve.periodic(phase, past, 1.0)
            velocity = REST
        else:
            state = Curve.periodic(0.0, [values["r"][i]], 1.0)
            velocity = Curve.periodic(phase, [0, values["a"][i] * values["omega"][i]], 1.0)
        starts.append(Start((state, *others), (velocity, *others), periodic=True))
    return starts


def first_output(problem: Problem) -> float:
    """Θ(0) from the start itself, which a scheme may have had to smooth; NaN if it takes more than the start."""
    return at_start(problem, problem.system.outputs[0]) if problem.system.outputs else math.nan


def at_start(problem: Problem, row: sp.Expr) -> float:
    """A condition or an output at t = 0; NaN if it holds a term that the start does not give, such as an integral."""
    system = problem.system
    terms, function = _scalar_function(system, row)
    known = []
    for term in terms:
        if term.unknown >= system.first_input:
            known.append(problem.inputs[term.unknown - system.first_input].at(0.0))
            continue
        if term.in_t >= system.time_orders[term.unknown]:
            return math.nan
        curve = (problem.start.rates if term.in_t else problem.start.values)[term.unknown]
        place = 0.0 if term.place is None else problem.evaluate((term.place,))[0]
        known.append((curve.derivative(term.in_x) if term.in_x else curve).at(place))
    return float(function(0.0, *problem.p, *known))


@cache
@compiling()
def _scalar_function(system: System, row: sp.Expr) -> tuple[list[Term], Callable[..., float]]:
    names = [name for name in system.terms if row.has(name)]
    return [system.terms[name] for name in names], array_function((t, *system.symbols, *names), row, np)

"""From a `Request` and one member's numbers to the `Problem` that a scheme solves."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from solvers.forward import posing, several, starts
from solvers.forward.curve import Curve
from solvers.forward.fitting import aim
from solvers.forward.narrow import narrow_features
from solvers.forward.planning import Planned
from solvers.forward.posing import Span
from solvers.forward.problem import Problem, Start, Units, evaluator
from solvers.forward.request import Request
from solvers.forward.solution import probes
from solvers.parameters import Array, Values
from solvers.planning.dither import Dither
from solvers.plant.notation import t
from solvers.status import InputError
from solvers.system.scales import Scales


class SolveMember(NamedTuple):
    """One case of a batch of solves.

    Attributes:
        number: its place in the batch.
        settings: its entry of each of the batch's columns.
        outputs: how many output times it has.
    """

    number: int
    settings: Mapping[str, float]
    outputs: int

    @classmethod
    def of(cls, values: Values, counts: Array, number: int) -> SolveMember:
        settings = {key: column.item(number) for key, column in values.items()}
        return cls(number, settings, int(counts[number]))

    @property
    def is_forced(self) -> bool:
        """Whether the user has set the resolution or the step."""
        return not (math.isnan(self.settings["resolution"]) and math.isnan(self.settings["step"]))


def pose(request: Request, member: SolveMember, natural: Scales, planned: Planned | None) -> Problem:
    """The problem on an interval. `natural` holds the scales of the whole batch."""
    system = request.plant.system
    tolerance = member.settings["tolerance"]
    p = np.array([member.settings[key] for key in system.keys])
    units = Units(natural.time.item(member.number), natural.unknowns[member.number], natural.rows[member.number])
    aims = aim(tolerance) * units.unknowns
    times = request.times_from_zero(member.settings["horizon"], member.outputs)
    horizon = times.item(-1)
    length = _initial_length(request, member, p, times)

    inputs = input_curves(request, member, p, horizon, aims[system.first_input :], planned)
    if planned and planned.start:
        start = planned.start
    elif isinstance(request.initial, Start):
        start = request.initial
    else:
        start = starts.given_start(system, p, length, request.initial or {}, request.velocity or {}, aims)
    wanted = probes(system, p, length) if request.keep_field else ()
    narrow = narrow_features(system, tuple(p.tolist()), horizon)
    if len(narrow.stops):
        # Steps end at the breaks of the inputs, so they cannot pass over a pulse in the equations.
        inputs = tuple(curve.cut(narrow.stops) for curve in inputs)
    return Problem(request.plant, p, length, inputs, start, times, wanted, tolerance, units, narrow)


def input_curves(
    request: Request, member: SolveMember, p: Array, horizon: float, aims: Array, planned: Planned | None
) -> tuple[Curve, ...]:
    """Each real input up to the horizon, to within its entry of `aims`. `p` holds the plant's parameters."""
    system = request.plant.system
    given = request.input
    if isinstance(given, tuple):
        return several.input_curves(given, system, p, horizon, aims)
    within = min(aims[: system.input_count].tolist())
    r = member.settings["r"]
    if given is None:
        assert planned is not None
        return posing.dither_signals(system, p, planned.dither, planned.number, r, horizon, within)
    if not isinstance(given, Dither):
        return posing.as_curves("the input", given, system, p, Span(t, 0.0, horizon, horizon), within)
    curves = posing.dither_signals(system, p, given, member.number % len(given), r, horizon, within)
    omega = member.settings["omega"]
    if request.periodic and curves[0].omega != omega:
        raise InputError(f"the dither is for omega={curves[0].omega:g}, not {omega:g}; set omega to match")
    return curves


def _initial_length(request: Request, member: SolveMember, p: Array, times: Array) -> float:
    """The domain's length at t = 0; NaN for a plant without fields. A domain that vanishes is refused."""
    system = request.plant.system
    if not system.fields:
        return math.nan
    if system.front:
        front = member.settings["front"]
        if request.periodic and front != member.settings["r"]:
            raise InputError(f"front={front:g} is off the periodic solution; give the initial state too")
        return front
    if not system.moving and system.length.is_Symbol:
        return member.settings[system.length.name]
    length_at = evaluator(system, (system.length,))
    if not system.moving:
        return float(length_at(0.0, 0.0, *p)[0])
    (lengths,) = length_at(0.0, times, *p)
    exists = lengths > 0
    if not exists.all():
        raise InputError(f"the domain has vanished by t={times[exists.argmin()]:g}; shorten the horizon")
    return float(lengths[0])

"""The equations that a network is to satisfy: those of the dither, and those of the response from rest."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from pinn.deep.scaling import placeholders
from solvers.parameters import Values, size
from solvers.planning.problem import sideways
from solvers.plant.description import Plant
from solvers.plant.notation import a, omega, r, symbol, t, u, u_t, u_tt, u_x, u_xx, x
from solvers.runtime.clock import compiling
from solvers.runtime.symbolic import sp
from solvers.system.normal_form import Layer, System, Term, xi

HORIZON = symbol("horizon")
FIRST_FRONT = symbol("front")
_PERIOD = 2 * sp.pi / omega


class SizedRow(NamedTuple):
    """An expression that should vanish, and its size in the symbols of `scaling.placeholders`."""

    expression: sp.Expr
    size: sp.Expr


@dataclass(frozen=True, eq=False)
class ResidualProblem:
    """Rows in the first `count` unknowns of the plant's system, for 0 < ξ < 1 and 0 < t < `duration`.

    Attributes:
        terms: the derivative of an unknown that each symbol in the rows stands for.
        equations, conditions: the rows that hold inside the domain, and those that depend on t alone.
        settings: the symbols that the rows hold besides the plant's parameters.
        layers: where each layer lies in the x that a trained network is called with.
        data: the field and its derivatives in ξ at ξ = 0, where `conditions` say only that.
        initial: each unknown at t = 0, at rest. Without it the solution is periodic.
    """

    plant: Plant
    count: int
    terms: Mapping[sp.Symbol, Term]
    equations: tuple[SizedRow, ...]
    conditions: tuple[SizedRow, ...]
    duration: sp.Expr
    settings: tuple[sp.Symbol, ...]
    layers: tuple[Layer, ...]
    data: tuple[sp.Expr, ...] = ()
    initial: tuple[sp.Expr, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """Of each unknown, as the user has it."""
        system = self.plant.system
        inputs = (name.name.removesuffix("@") for name in system.inputs)
        return (*(field.name for field in system.fields), *system.states, *inputs)[: self.count]


@cache
@compiling()
def periodic(plant: Plant) -> ResidualProblem:
    """The system with its output at r + a sin ωt, and the inputs among the unknowns."""
    system = plant.system
    if system.scalar:
        return _from_data(plant)
    targets = (system.outputs[0] - r - a * sp.sin(omega * t), *system.outputs[1:])
    rows = _sized(system, (*system.equations, *system.conditions, *targets))
    split = len(system.equations)
    return ResidualProblem(
        plant,
        count=system.unknown_count,
        terms=system.terms,
        equations=rows[:split],
        conditions=rows[split:],
        duration=_PERIOD,
        settings=(omega, a, r),
        layers=system.layers,
    )


def _from_data(plant: Plant) -> ResidualProblem:
    """A scalar plant's wanted output completes the data at x = 0. The input is read off the field afterwards."""
    scalar = sideways(plant)
    length = scalar.length
    possible = {u: Term(0), u_x: Term(0, 1), u_xx: Term(0, 2), u_t: Term(0, 0, 1), u_tt: Term(0, 0, 2)}
    terms = {name: term for name, term in possible.items() if scalar.residual.has(name)}
    residual = scalar.residual.xreplace({x: length * xi, u_x: u_x / length, u_xx: u_xx / length**2})
    swing = placeholders(plant.system).swing[0, 0]
    conditions = []
    for in_x, value in enumerate(scalar.start):
        name = symbol(f"datum {in_x}")
        terms[name] = Term(0, in_x, 0, sp.S.Zero)
        conditions.append(SizedRow(name / length**in_x - value, swing / length**in_x))
    return ResidualProblem(
        plant,
        count=1,
        terms=terms,
        equations=_sized(plant.system, (residual,)),
        conditions=tuple(conditions),
        duration=_PERIOD,
        settings=(omega, a, r),
        layers=(Layer(sp.S.Zero, length),),
        data=tuple(value * length**in_x for in_x, value in enumerate(scalar.start)),
    )


def response_problems(plant: Plant, values: Values) -> list[ResidualProblem]:
    """Each member's `from_rest`."""
    system = plant.system
    gains = np.zeros(size(values)) if system.damper is None else system.evaluate(system.damper, values)
    return [from_rest(plant, bool(gain > 0)) for gain in gains]


@cache
@compiling()
def from_rest(plant: Plant, damped: bool) -> ResidualProblem:
    """The system under the input θ = a sin ωt, from zero.

    A melting front starts at `front`, behind liquid at its melting point. A `damped` end gives way to the slope
    there, as u_t = θ′ − c₀ u_x.
    """
    system = plant.system
    theta = a * sp.sin(omega * t)
    inputs = dict(zip(system.inputs, (theta, sp.S.Zero), strict=False))
    rows = _sized(system, tuple(row.xreplace(inputs) for row in (*system.equations, *system.conditions)))
    equations = rows[: len(system.equations)]
    conditions = rows[len(system.equations) :]
    terms = dict(system.terms)
    count = system.first_input
    layers = system.layers
    initial = (sp.S.Zero,) * count
    settings: tuple[sp.Symbol, ...] = (omega, a, HORIZON)

    if system.front:
        initial = (system.front.melting, FIRST_FRONT)
        settings = (*settings, FIRST_FRONT)
        layers = (Layer(sp.S.Zero, sp.S.One),)
    elif system.scalar and len(layers) == 1:
        # The field alone: the integral behind a kernel serves only the output, and a damper's is differentiated away.
        count = 1
        equations = equations[:1]
        conditions = conditions[: system.scalar.order]
    if system.damper is not None:
        value, speed, slope = (symbol(f"end's {name}") for name in ("value", "speed", "slope"))
        terms |= {value: Term(0, 0, 0, sp.S.One), speed: Term(0, 0, 1, sp.S.One), slope: Term(0, 1, 0, sp.S.One)}
        yielding = (speed + system.damper * slope / system.length - theta.diff(t)) / omega
        conditions = (conditions[0], SizedRow(yielding if damped else value - theta, a))
    terms = {name: term for name, term in terms.items() if term.unknown < count}
    return ResidualProblem(
        plant, count, terms, equations, conditions, HORIZON, settings, layers, initial=initial[:count]
    )


def _sized(system: System, expressions: tuple[sp.Expr, ...]) -> tuple[SizedRow, ...]:
    """Expressions that stand for the first rows of the system. An equation grows along ξ with its field."""
    known = placeholders(system)
    envelopes = [sp.exp(growth * xi) for growth in known.growth[0, : len(system.equations)]]
    envelopes += [1] * (len(system.rows) - len(envelopes))  # Conditions and outputs have none.
    sizes = known.rows[0] * envelopes
    return tuple(map(SizedRow, expressions, sizes))

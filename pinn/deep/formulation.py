"""What a network is asked to do: its inputs, the field that its output stands for, and the terms of its loss."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

import numpy as np
import sympy as sp

from pinn.deep.jets import GIVEN, MLP, Jet
from solvers.parameters import Array, Values
from solvers.planning.problem import Sideways
from solvers.plant.description import Plant
from solvers.plant.notation import FIELD, a, omega, symbol, t, u, u_t, u_tt, u_x, u_xx, x
from solvers.runtime.clock import compiling
from solvers.status import InputError

Region = Literal["inside", "left", "right", "start", "both ends of time", "scattered"]
"""Where a term's points lie. At "both ends of time" the term is the change from t = 0 to the end."""

GROWTH = symbol("#growth")
"""The rate in x at which the field is expected to grow. Columns that are derived, not set, start with "#"."""


def dx(expression: sp.Expr) -> sp.Expr:
    """The total derivative in x."""
    return expression.diff(x) + u_x * expression.diff(u) + u_xx * expression.diff(u_x)


@dataclass(frozen=True)
class Term:
    """`name`_weight times the mean square of each of the jet's expressions over a region."""

    name: str
    region: Region
    jet: Jet

    def __call__(self, mlp: MLP, points: Any, numbers: Any) -> Any:
        """What should vanish, of shape (expressions, points)."""
        if self.region == "both ends of time":
            return self.jet(mlp, points, numbers) - self.jet(mlp, points.at[1].set(0), numbers)
        return self.jet(mlp, points, numbers)


@dataclass(eq=False)
class Formulation:
    """A problem on 0 < x < `length`, 0 < t < `duration`, for a network that takes `inputs`.

    Attributes:
        ansatz: the field, in x, t, `symbols` and the network's output u, whose factor is free of t.
    """

    plant: Plant
    symbols: tuple[sp.Symbol, ...]
    length: sp.Expr
    duration: sp.Expr
    inputs: tuple[sp.Expr, ...]
    ansatz: sp.Expr
    terms: list[Term] = field(default_factory=list)

    def jet(self, expressions: Sequence[sp.Expr]) -> Jet:
        """Evaluates expressions in the field and its derivatives, from the network's."""
        whole, factor = self.ansatz, self.ansatz.diff(u)
        derivatives = {
            u: whole,
            u_x: dx(whole),
            u_xx: dx(dx(whole)),
            u_t: whole.diff(t) + factor * u_t,
            u_tt: whole.diff(t, 2) + factor * u_tt,
        }
        return Jet([e.xreplace(derivatives) for e in expressions], self.inputs, self.symbols)

    def numbers(self, values: Values) -> Array:
        """The values of `symbols`, of shape (members, symbols)."""
        return np.stack([values[symbol.name] for symbol in self.symbols], axis=1)

    def add(self, name: str, region: Region, *expressions: sp.Expr) -> None:
        """Add a term that wants `expressions` to vanish."""
        self.terms.append(Term(name, region, self.jet(expressions)))


@cache
def planning(problem: Sideways, periodic: bool, hard: bool, scaled: bool, known: tuple[str, ...] = ()) -> Formulation:
    """The planning problem over one period.

    Args:
        periodic: the network sees (cos ωt, sin ωt) in place of t.
        hard: the field is u₀ + x u₁ + xᵐ·network, so it meets the data at x = 0 whatever the weights.
        scaled: inputs, output and residuals are brought to about unit size.
        known: which of "initial" and "data" come with values of the solution.
    """
    with compiling():
        length, period, order = problem.length, 2 * sp.pi / omega, problem.order
        place, time = (2 * x / length - 1, 2 * t / period - 1) if scaled else (x, t)
        inputs = (place, sp.cos(omega * t), sp.sin(omega * t)) if periodic else (place, time)
        reach, unit = (length, a) if scaled else (sp.S.One, sp.S.One)
        rest = [value.subs(a, 0) for value in problem.start]
        envelope = sp.exp(GROWTH * x) if scaled else sp.S.One
        size = (a + _drift(problem, rest)) * envelope if scaled else unit
        if hard:
            ansatz = _line(problem.start) + (x / reach) ** order * size * u
        else:
            ansatz = _line(rest) + size * u if scaled else u
        stated = Formulation(problem.plant, (*problem.symbols, GROWTH), length, period, inputs, ansatz)
        pace = omega**problem.plant.time_order if scaled else 1
        stated.add("pde", "inside", problem.residual / (unit * pace * envelope))
        if not hard:
            misfits = [(FIELD[i] - value) * reach**i / unit for i, value in enumerate(problem.start)]
            stated.add("boundary", "left", *misfits)
        if "initial" in known:
            stated.add("initial", "start", (u - GIVEN) / unit)
        elif not periodic:
            state = (u / unit, u_t / (unit * omega))[: problem.plant.time_order]
            stated.add("initial", "both ends of time", *state)
        if "data" in known:
            stated.add("data", "scattered", (u - GIVEN) / unit)
        return stated


def _line(start: Sequence[sp.Expr]) -> sp.Expr:
    return sum(value * x**i for i, value in enumerate(start))


def _drift(problem: Sideways, rest: Sequence[sp.Expr]) -> sp.Expr:
    """How far the steady state leaves the line through its data at x = 0: the next term of its Taylor series."""
    top = FIELD[problem.order]
    state = {**dict.fromkeys(FIELD, 0), **dict(zip(FIELD, rest, strict=False)), x: problem.length / 2, t: 0}
    highest = (problem.residual / problem.residual.diff(top)).subs(state).subs(a, 0)
    return sp.Abs(highest) * problem.length**problem.order / problem.order


@cache
def forward(plant: Plant, scaled: bool, damped: bool) -> Formulation:
    """The response from rest to the input θ = a sin ωt, up to t = `horizon`.

    A `damped` end gives way to the slope there, as u_t = θ′ − c₀ u_x.
    """
    length, horizon = plant.system.length, symbol("horizon")
    if plant.system.front:
        raise InputError(f"{plant.name} has a free boundary, which the networks cannot follow; use solvers.solve")
    with compiling():
        unit, pace = (a, omega) if scaled else (sp.S.One, sp.S.One)
        inputs = (2 * x / length.subs(t, 0) - 1, 2 * t / horizon - 1) if scaled else (x, t)
        stated = Formulation(plant, (*plant.symbols, omega, a, horizon), length, horizon, inputs, unit * u)
        stated.add("pde", "inside", plant.residual / (unit * pace**plant.time_order))
        theta = a * sp.sin(omega * t)
        driven = (u_t + symbol("plant.c0") * u_x - theta.diff(t)) / omega if damped else plant.right.expression - theta
        stated.add("boundary", "right", driven / unit)
        if plant.left is not None:
            stated.add("boundary", "left", plant.left.expression / unit)
        stated.add("initial", "start", *(u / unit, u_t / (unit * pace))[: plant.time_order])
        return stated

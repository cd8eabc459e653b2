"""The units of a law's states and settings, inferred from its equations: the terms of a sum have the same unit."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from es.laws import equations as known
from es.laws.equations import Equations
from solvers.parameters import Array
from solvers.plant.notation import a, omega, t
from solvers.runtime.symbolic import sp

_NEGLIGIBLE = 1e-70
"""A number as small as `tiny`, or its root, stands for zero, which has any unit."""


class Dimension(NamedTuple):
    """The powers of the units of Θ, y and time that make up a unit."""

    Theta: float = 0
    y: float = 0
    time: float = 0

    def size(self, of_Theta: Array, of_y: Array, of_time: Array) -> Array:
        """The typical size of a quantity with this unit, given those of Θ, y and time."""
        return np.asarray(of_Theta**self.Theta * of_y**self.y * of_time**self.time)


_GIVEN = {
    **dict.fromkeys((a, known.Theta, known.Theta_0), Dimension(Theta=1)),
    **dict.fromkeys((t, known.tau), Dimension(time=1)),
    **dict.fromkeys((known.sense, known.random, known.g0), Dimension()),
    known.y: Dimension(y=1),
    omega: Dimension(time=-1),
}


def dimensions_of(law: Equations) -> dict[sp.Symbol, Dimension]:
    """For a law of one input without signals. If it has numbers that carry units, these are a least-squares fit."""
    unknowns = [*law.memories, *law.plans, *(name for name in law.constants if name not in _GIVEN)]
    # A unit is a row: the powers of the three basic units, and then of the unknown ones. None fits any unit.
    identity = np.eye(3 + len(unknowns))
    units: dict[sp.Expr, Array | None] = dict(zip(unknowns, identity[3:], strict=True))
    units |= {name: np.array(dimension) @ identity[:3] for name, dimension in _GIVEN.items()}
    dimensionless = np.zeros(len(identity))
    # Each constraint is the quotient of two units that must agree. The first keeps the list from being empty.
    constraints = [dimensionless]

    def alike(parts: Iterable[sp.Expr]) -> Array | None:
        """Require one unit of all the parts, and return it."""
        definite = [unit for unit in map(unit_of, parts) if unit is not None]
        constraints.extend(unit - definite[0] for unit in definite[1:])
        return definite[0] if definite else None

    def unit_of(expression: sp.Expr) -> Array | None:
        if expression not in units:
            units[expression] = derived(expression)
        return units[expression]

    def derived(expression: sp.Expr) -> Array | None:
        if expression.is_number:
            return None if abs(expression) < _NEGLIGIBLE else dimensionless
        if isinstance(expression, sp.Add | sp.Min | sp.Max | sp.Abs):
            return alike(expression.args)
        if isinstance(expression, sp.Piecewise):
            return alike(piece.expr for piece in expression.args)
        if expression.is_Mul:
            factors = [unit for unit in map(unit_of, expression.args) if unit is not None]
            return np.sum(factors, axis=0) if len(factors) == len(expression.args) else None
        if expression.is_Pow and expression.exp.is_number:
            base = unit_of(expression.base)
            return None if base is None else base * float(expression.exp)
        # Any other function, such as sin or exp, takes and gives pure numbers.
        return alike((sp.S.One, *expression.args))

    for name, state in law.states.items():
        alike((name / t, state.rate))
    for name, memory in (law.means | law.delays).items():
        alike((name, memory.source))
    alike((a, *law.theta, *law.plans))
    of_basic_units, of_unknowns = np.hsplit(np.array(constraints), [3])
    powers = np.linalg.lstsq(of_unknowns, -of_basic_units)[0].round(6)
    return {name: Dimension(*row) for name, row in zip(unknowns, powers.tolist(), strict=True)}

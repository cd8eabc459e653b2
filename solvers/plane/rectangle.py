"""`Rectangle`: the form in which all numerical code reads a plant on 0 < x < length, 0 < y < width.

It has one real field, whose equation is of second or of fourth order in both x and y, and up to second order in t.
Each wall has half as many conditions as that order. Equation, conditions and outputs may be nonlinear.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from solvers.parameters import Array, Values
from solvers.plant.notation import symbol, t, x
from solvers.plant.statement import DX, MOST_IN_T, MOST_IN_X
from solvers.runtime.clock import compiling
from solvers.runtime.printing import array_function
from solvers.runtime.symbolic import rewritten, sp
from solvers.status import InputError

y = symbol("y")
COORDINATES = (x, y)

DY = sp.Function("dy", real=True)
DERIVATIVES = (DX, DY)
"""dx(...) and dy(...). They stay unevaluated, since what they hold is continuous where a coefficient jumps."""

TRUTH_MARGIN = 100
"""Ground truth is refined until its estimate is this far below the tolerance, while that helps."""

ORDERS = f"use at most {MOST_IN_X} derivatives in x and y together, and {MOST_IN_T} in t"


class Jet(NamedTuple):
    """The field, differentiated so often in x, in y and in t."""

    in_x: int = 0
    in_y: int = 0
    in_t: int = 0

    @property
    def symbol(self) -> sp.Symbol:
        return symbol("u_" + "x" * self.in_x + "y" * self.in_y + "t" * self.in_t)

    @property
    def in_space(self) -> int:
        return self.in_x + self.in_y

    @classmethod
    def along(cls, direction: int, order: int) -> Jet:
        """The derivative of this order in x (direction 0) or in y (1)."""
        return cls(0, order) if direction else cls(order, 0)


JETS = {
    jet.symbol: jet
    for jet in map(Jet._make, product(range(MOST_IN_X + 1), range(MOST_IN_X + 1), range(MOST_IN_T + 1)))
    if jet.in_space <= MOST_IN_X
}


def jets_in(*expressions: sp.Basic) -> list[Jet]:
    """The derivatives of the field that occur, in a fixed order."""
    return sorted(JETS[name] for name in sp.Tuple(*expressions).free_symbols if name in JETS)


def total_derivative(expression: sp.Expr, direction: int) -> sp.Expr:
    """The derivative in x (direction 0) or in y (1), by the chain rule."""
    total = expression.diff(COORDINATES[direction])
    for jet in jets_in(expression):
        if jet.in_space == MOST_IN_X:
            raise InputError(f"dx(...) or dy(...) gives an unsupported order: {ORDERS}")
        higher = Jet(jet.in_x + 1 - direction, jet.in_y + direction, jet.in_t)
        total += expression.diff(jet.symbol) * higher.symbol
    return total


def expanded(expression: sp.Expr) -> sp.Expr:
    """The expression with every dx(...) and dy(...) worked out, from the inside."""
    return rewritten(
        expression,
        DERIVATIVES,
        lambda part: total_derivative(part.args[0], DERIVATIVES.index(part.func)),
    )


class Wall(NamedTuple):
    """The wall across `direction` (0 for x, 1 for y), at its start (`end` = 0) or at its far end (1).

    Attributes:
        conditions: each as its left side minus its right, by the order of its highest derivative across the wall.
    """

    name: str
    direction: int
    end: int
    conditions: Mapping[int, sp.Expr]


class Reading(NamedTuple):
    """A number that an output is made of: an expression at a point, or its integral along a line or over the area.

    Attributes:
        place: the x and the y at which it is read. None stands for the integral over that coordinate.
    """

    name: sp.Symbol
    place: tuple[sp.Expr | None, sp.Expr | None]
    expression: sp.Expr


@dataclass(frozen=True, eq=False)
class Rectangle:
    """A plant on a rectangle. Its expressions hold the keys of `JETS`, x, y, t, `inputs` and `symbols`.

    Attributes:
        field: the user's name for the field.
        equation: its left side minus its right, with dx(...) and dy(...) as they were stated.
        order: of the equation in x and in y, 2 or 4.
        outputs: one for each input, in the names of `readings`.
        sides: the symbols of the length and of the width.
        symbols: the plant's parameters, each named by its key in a batch.
    """

    field: str
    equation: sp.Expr
    order: int
    walls: tuple[Wall, ...]
    inputs: tuple[sp.Symbol, ...]
    readings: tuple[Reading, ...]
    outputs: tuple[sp.Expr, ...]
    sides: tuple[sp.Symbol, sp.Symbol]
    symbols: tuple[sp.Symbol, ...]

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """The keys of the plant's parameters in a batch."""
        return tuple(parameter.name for parameter in self.symbols)

    @cached_property
    def residual(self) -> sp.Expr:
        """The equation with all derivatives worked out."""
        return expanded(self.equation)

    @cached_property
    def rows(self) -> tuple[sp.Expr, ...]:
        """Every expression of the statement."""
        conditions = (condition for wall in self.walls for condition in wall.conditions.values())
        return (self.residual, *conditions, *(reading.expression for reading in self.readings), *self.outputs)

    @cached_property
    def time_order(self) -> int:
        """The highest derivative in t."""
        return max(jet.in_t for jet in jets_in(*self.rows))

    @cached_property
    def _unknowns(self) -> frozenset[sp.Symbol]:
        return frozenset((*JETS, *self.inputs, *(reading.name for reading in self.readings)))

    @cached_property
    @compiling()
    def linear(self) -> bool:
        """Whether the plant is linear, apart from sources and constants such as an ambient temperature."""
        jumps = sp.Tuple(*self.rows).atoms(sp.Rel)
        slopes = (row.diff(name) for row in self.rows for name in row.free_symbols & self._unknowns)
        return not any(part.free_symbols & self._unknowns for part in (*jumps, *slopes))

    @cached_property
    def homogeneous(self) -> bool:
        """Whether it is linear and has no sources or constants, so that zero input gives zero output."""
        at_zero = dict.fromkeys(self._unknowns, sp.S.Zero)
        return self.linear and all(row.xreplace(at_zero) == 0 for row in self.rows)

    @cached_property
    def autonomous(self) -> bool:
        """Whether t appears nowhere."""
        return not any(row.has(t) for row in self.rows)

    @property
    def time_invariant(self) -> bool:
        """Whether the plant has a transfer function."""
        return self.linear and self.autonomous

    @property
    def usual_tolerance(self) -> float:
        """The default tolerance of its dithers. Its corners keep a rectangle from an interval's accuracy."""
        return 1e-8 if self.linear and self.order == 2 else 1e-6

    def numbers(self, values: Values, member: int = 0) -> dict[sp.Symbol, float]:
        """One member's parameters, by their symbols."""
        return {parameter: float(values[parameter.name][member]) for parameter in self.symbols}

    def sensors(self, numbers: Mapping[sp.Symbol, float]) -> list[list[float | None]]:
        """The `place` of each reading in numbers. One outside the rectangle is an `InputError`."""

        def position(at: sp.Expr | None) -> float | None:
            return None if at is None else float(formulas(at)(numbers)[0])

        found = [[position(at) for at in reading.place] for reading in self.readings]
        for place in found:
            for coordinate, at, side in zip(COORDINATES, place, self.sides, strict=True):
                if at is not None and not 0 <= at <= numbers[side] * (1 + 1e-12):
                    raise InputError(
                        f"the output is read at {coordinate}={at:g}, but the rectangle reaches from 0 to "
                        f"{numbers[side]:g}; move the sensor inside"
                    )
        return found


class Formulas:
    """Expressions as one NumPy function of a mapping, in which each symbol of `arguments` has its value."""

    def __init__(self, expressions: Sequence[sp.Expr]) -> None:
        self.arguments = sorted(sp.Tuple(*expressions).free_symbols, key=str)
        self._function: Callable[..., tuple[Array, ...]] = array_function(self.arguments, expressions, np)

    def __call__(self, known: Mapping[sp.Symbol, Array | float]) -> tuple[Array, ...]:
        """A constant expression gives a scalar."""
        return self._function(*[known[name] for name in self.arguments])


@cache
def formulas(*expressions: sp.Expr) -> Formulas:
    """The `Formulas` of these expressions, generated once."""
    return Formulas(expressions)

"""A `Rectangle` as sums of integrals against test functions v(x) w(y).

An equation of second order is integrated by parts, so its flux is continuous where a coefficient jumps. One of
fourth order is tested as it stands, on functions that have three continuous derivatives.

A condition of less than half the equation's order is *essential*: it has rows of its own, and the test functions
of the equation vanish there. Any other is *natural*: it joins the equation's rows, with the weight that integration
by parts gives it. See Canuto, Hussaini, Quarteroni and Zang, Spectral Methods: Fundamentals in Single Domains (2006).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple

from solvers.plane.rectangle import (
    COORDINATES,
    DERIVATIVES,
    Jet,
    Rectangle,
    Wall,
    expanded,
    jets_in,
    total_derivative,
)
from solvers.runtime.clock import compiling
from solvers.runtime.symbolic import sp
from solvers.status import InputError


class Test(NamedTuple):
    """How an expression is tested in one direction.

    Attributes:
        end: None for the integral against a derivative of the test functions. 0 or 1 for the value at that end,
            times that derivative of theirs.
        essential: the value at the end goes, by itself, into the row of the condition on this derivative.
    """

    end: int | None = None
    derivative: int = 0
    essential: bool = False


class Integral(NamedTuple):
    """An expression, and how it is tested in x and in y."""

    tests: tuple[Test, Test]
    expression: sp.Expr


@dataclass(frozen=True, eq=False)
class WeakForm:
    """The integrals whose sum is zero.

    Attributes:
        essential: for each direction, the tests of its essential conditions.
        fluxes: what an equation of second order holds inside dx(...) and dy(...).
        switches: for each direction, expressions in its coordinate. Something jumps or kinks where one is zero.
        singular: for each direction, whether the equation is infinite on its first wall, as on a cylinder's axis.
    """

    integrals: tuple[Integral, ...]
    essential: tuple[tuple[Test, ...], ...]
    fluxes: tuple[sp.Expr, ...]
    switches: tuple[tuple[sp.Expr, ...], ...]
    singular: tuple[bool, ...]


@cache
@compiling()
def weak_form(plant: Rectangle) -> WeakForm:
    """The weak form. A statement that has none is an `InputError`."""
    rest, fluxes = _by_parts(plant) if plant.order == 2 else _as_it_stands(plant)
    integrals = [Integral((Test(), Test()), rest)]
    integrals += [_across(direction, Test(derivative=1), -flux) for direction, flux in enumerate(fluxes) if flux != 0]
    for wall in plant.walls:
        integrals += _on_wall(plant, wall, fluxes[wall.direction])
    for side, lid in product(plant.walls[:2], plant.walls[2:]):
        integrals += _in_corner(plant, side, lid)
    essential = tuple(
        tuple(test for wall in plant.walls if wall.direction == direction for test in _essential(plant, wall))
        for direction in (0, 1)
    )
    singular = tuple(plant.residual.subs(coordinate, 0).has(sp.zoo, sp.nan) for coordinate in COORDINATES)
    return WeakForm(tuple(integrals), essential, tuple(fluxes), _switches(plant), singular)


def _across(direction: int, test: Test, expression: sp.Expr) -> Integral:
    """The expression under this test in one direction, and under the plain integral in the other."""
    return Integral((Test(), test) if direction else (test, Test()), expression)


def _jumps_along(expression: sp.Expr, direction: int) -> bool:
    return any(jump.has(COORDINATES[direction]) for jump in expression.atoms(sp.Rel))


def _as_it_stands(plant: Rectangle) -> tuple[sp.Expr, list[sp.Expr]]:
    for direction in (0, 1):
        inside = (part.args[0] for part in plant.equation.atoms(DERIVATIVES[direction]))
        if any(_jumps_along(part, direction) for part in inside):
            raise InputError("in an equation of fourth order, nothing inside dx(...) or dy(...) may jump; smooth it")
    return plant.residual, [sp.S.Zero, sp.S.Zero]


def _by_parts(plant: Rectangle) -> tuple[sp.Expr, list[sp.Expr]]:
    """The equation as F + dx(F₁) + dy(F₂): F, and the fluxes F₁ and F₂. It uses c·dx(G) = dx(c·G) − dx(c)·G."""
    held: dict[sp.Symbol, tuple[int, sp.Expr]] = {}

    def stand_in(direction: int, inside: sp.Expr) -> sp.Expr:
        """A symbol for the derivative of `inside`, if that is to be integrated by parts; else the derivative."""
        if not (any(jet.in_space for jet in jets_in(inside)) or _jumps_along(inside, direction)):
            return total_derivative(inside, direction)
        name = sp.Symbol(f"flux {len(held)}", real=True)
        held[name] = (direction, inside)
        return name

    # xreplace works from the outside, so only the outermost of nested derivatives is taken.
    stated = plant.equation.atoms(*DERIVATIVES)
    replacements = {part: stand_in(DERIVATIVES.index(part.func), expanded(part.args[0])) for part in sp.ordered(stated)}
    for jet in jets_in(plant.equation):
        if jet.in_space == 2:
            lower = jet._replace(in_x=jet.in_x - 1) if jet.in_x else jet._replace(in_y=1)
            replacements[jet.symbol] = stand_in(0 if jet.in_x else 1, lower.symbol)
    equation = plant.equation.xreplace(replacements)

    rest = equation.xreplace(dict.fromkeys(held, sp.S.Zero))
    fluxes = [sp.S.Zero, sp.S.Zero]
    for name, (direction, inside) in held.items():
        factor = equation.diff(name)
        if factor.has(*held) or _jumps_along(factor, direction):
            raise InputError(
                "a coefficient of a second derivative that jumps must stand inside dx(...) and dy(...), so that the "
                "flux is continuous: write dx(k*u_x) + dy(k*u_y)"
            )
        fluxes[direction] += factor * inside
        rest -= total_derivative(factor, direction) * inside
    return rest, fluxes


def _essential(plant: Rectangle, wall: Wall) -> list[Test]:
    return [Test(wall.end, order, essential=True) for order in wall.conditions if 2 * order < plant.order]


def _on_wall(plant: Rectangle, wall: Wall, flux: sp.Expr) -> Iterator[Integral]:
    """A wall's conditions. Its `flux` is what integration by parts has left there."""
    outward = 1 if wall.end else -1
    stiffness = plant.residual.diff(Jet.along(wall.direction, plant.order).symbol)
    for order, condition in wall.conditions.items():
        if 2 * order < plant.order:
            yield _across(wall.direction, Test(wall.end, order, essential=True), condition)
            continue
        slope = condition.diff(Jet.along(wall.direction, order).symbol)
        if slope.atoms(sp.Rel):
            raise InputError(
                f"the {wall.name} condition changes its kind along the wall; for a held part, write a flux with a "
                "large coefficient there, as in u_x = where(y < 0.5, 1000*(theta - u), 0)"
            )
        # Integration by parts pairs the derivative of this order with one of the test function.
        paired = plant.order - 1 - order
        term = flux - (-1) ** paired * stiffness * condition / slope
        yield _across(wall.direction, Test(wall.end, paired), outward * term)


def _in_corner(plant: Rectangle, side: Wall, lid: Wall) -> Iterator[Integral]:
    """Both walls speak of the corner. Where they disagree, as under a uniform lid, the one without an input wins."""
    if plant.order == 4 and not (_essential(plant, side) or _essential(plant, lid)):
        raise InputError(
            f"the free walls {side.name} and {lid.name} meet, and their corner would need a condition of its own; "
            "hold the field or its slope on one of them"
        )
    for in_x, in_y in product(_essential(plant, side), _essential(plant, lid)):
        of_side = side.conditions[in_x.derivative]
        of_lid = lid.conditions[in_y.derivative]
        if of_side.has(*plant.inputs):
            condition = total_derivative(of_lid, 0) if in_x.derivative else of_lid
        else:
            condition = total_derivative(of_side, 1) if in_y.derivative else of_side
        yield Integral((in_x, in_y), condition)


def _switches(plant: Rectangle) -> tuple[tuple[sp.Expr, ...], ...]:
    """See `WeakForm.switches`. They come from comparisons, and from `abs`, `min` and `max`."""
    rows = sp.Tuple(plant.equation, *plant.rows[1:])
    jumps = rows.atoms(sp.Rel)
    found = {jump.lhs - jump.rhs for jump in jumps}
    if any(switch.has(COORDINATES[0]) and switch.has(COORDINATES[1]) for switch in found):
        raise InputError(
            "on a rectangle, a jump must run along x or along y, as in where(x < 0.5 and y < 0.2, 1, 0); smooth any "
            "other with tanh, or give the plant as a linear model from a finite-element code"
        )
    outside_jumps = rows.xreplace({jump: sp.Symbol(f"jump {i}") for i, jump in enumerate(jumps)})
    found |= {kink.args[0] for kink in outside_jumps.atoms(sp.Abs)}
    found |= {kink.args[0] - kink.args[1] for kink in outside_jumps.atoms(sp.Max, sp.Min)}
    constants = set(plant.symbols)
    return tuple(
        tuple(sp.ordered(switch for switch in found if switch.free_symbols - constants == {coordinate}))
        for coordinate in COORDINATES
    )

"""A user's initial state on a rectangle: a number, an expression in x and y, or a function of both."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from solvers.parameters import Array
from solvers.plane.rectangle import COORDINATES, Rectangle, formulas
from solvers.plane.system import PlaneSystem
from solvers.plant.notation import parse
from solvers.runtime.symbolic import sp
from solvers.status import InputError

if TYPE_CHECKING:
    from solvers.forward.posing import Loaded
    from solvers.forward.starts import State
    from solvers.plane.grid import Grid
    from solvers.plant.description import Plant


def rectangle_of(plant: Plant) -> Rectangle:
    assert isinstance(plant.system, PlaneSystem)
    return plant.system.rectangle


def loaded_state(role: str, given: State, plant: Plant, in_t: int) -> dict[str, Loaded]:
    """The field's values (`in_t` = 0) or rates (1), checked, under its name. At rest there is no entry."""
    rectangle = rectangle_of(plant)
    if in_t >= rectangle.time_order:
        raise InputError(f"{plant.name} is of first order in t, so it takes no initial velocity; leave it out")
    is_named = isinstance(given, Mapping) and set(given) == {rectangle.field}
    state = given[rectangle.field] if is_named else given  # type: ignore[index, call-overload]
    if isinstance(state, str):
        _expression(role, state, rectangle)
    elif not (callable(state) or isinstance(state, int | float | np.integer | np.floating)):
        raise InputError(
            f"on a rectangle, {role} of {rectangle.field} must be a number, an expression in x and y, or a "
            "function of both"
        )
    return {} if state == "rest" else {rectangle.field: state}  # type: ignore[dict-item]


def coefficients(role: str, state: Mapping[str, Loaded], grid: Grid) -> Array:
    """A `loaded_state` on a grid, of shape `grid.shape`."""
    given: object = state.get(grid.plant.field, 0.0)
    along_sides = (axis.rule.points * side for axis, side in zip(grid.axes, grid.sides, strict=True))
    x, y = np.meshgrid(*along_sides, indexing="ij")
    if isinstance(given, str):
        known: dict[sp.Symbol, Array | float] = {**grid.numbers, **dict(zip(COORDINATES, (x, y), strict=True))}
        (given,) = formulas(_expression(role, given, grid.plant))(known)
    try:
        if callable(given):
            given = np.vectorize(given, [float])(x, y)
        samples = np.broadcast_to(given, x.shape)  # type: ignore[call-overload]
    except (TypeError, ValueError) as error:
        raise InputError(f"{role} must return one real number for each x and y: {error}") from None
    if not np.isfinite(samples).all():
        raise InputError(f"{role} is not finite everywhere on the rectangle")
    return grid.fitted(samples)


def _expression(role: str, text: str, plant: Rectangle) -> sp.Expr:
    return parse(role, "0" if text == "rest" else text, (*COORDINATES, *plant.symbols))

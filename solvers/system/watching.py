"""Where a Python function may hide a narrow feature, found by watching what it does with its argument.

`solvers.system.features` reads that from an expression's form. A function has no form to read, so it is called with a
stand-in for a number, which notes each quantity that goes into a power, a comparison or an elementary function.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.parameters import Array
from solvers.system.features import landmarks

_CALLS = 9
"""The function is watched at so many even points, and then just past what those show, which opens other branches."""

_MOST_OPERATIONS = 64
"""In one quantity. A longer calculation is not followed further."""

_MOST_SWITCHES = 256

_BLUNT = {np.add, np.subtract, np.multiply, np.negative, np.positive, np.sin, np.cos}
"""These cannot make a sharp feature of a smooth argument."""

_COMPARING = {np.less, np.less_equal, np.greater, np.greater_equal, np.minimum, np.maximum, np.fmin, np.fmax}


class Intermediate(NamedTuple):
    """An intermediate result as a function of the argument. Equal calculations give equal quantities.

    Without an operation it is the argument itself.
    """

    operation: np.ufunc | None = None
    operands: tuple[Intermediate | float, ...] = ()
    operations: int = 0

    @classmethod
    def of(cls, operation: np.ufunc, *operands: Intermediate | float) -> Intermediate:
        before = sum(operand.operations for operand in operands if isinstance(operand, Intermediate))
        return cls(operation, operands, before + 1)

    def at(self, points: Array) -> Array:
        if self.operation is None:
            return points
        arguments = (operand.at(points) if isinstance(operand, Intermediate) else operand for operand in self.operands)
        return np.asarray(self.operation(*arguments))


@dataclass
class _Notes:
    """The quantities at whose changes of sign a feature may lie, and the knots of any table that was read."""

    switches: dict[Intermediate, None] = field(default_factory=dict)
    knots: set[float] = field(default_factory=set)

    def add(self, quantity: Intermediate | float) -> None:
        if isinstance(quantity, Intermediate) and len(self.switches) < _MOST_SWITCHES:
            self.switches[quantity] = None

    def add_operation(self, operation: np.ufunc, operands: list[Intermediate | float]) -> None:
        if operation in _COMPARING:
            self.add(Intermediate.of(np.subtract, *operands))
        elif operation in (np.remainder, np.fmod, np.floor_divide):
            # sin(πu/v) changes sign where u/v passes a whole number.
            half_turns = Intermediate.of(np.multiply, Intermediate.of(np.divide, *operands), np.pi)
            self.add(Intermediate.of(np.sin, half_turns))
        elif operation is np.divide:
            self.add(operands[1])
        elif operation not in _BLUNT:
            self.add(operands[0])


class _Watched(np.lib.mixins.NDArrayOperatorsMixin):
    """A number that knows which quantity it is. NumPy routes its arithmetic through `__array_ufunc__`."""

    def __init__(self, value: float, quantity: Intermediate, notes: _Notes) -> None:
        self.value = value
        self.quantity = quantity
        self.notes = notes

    def __array_ufunc__(self, operation: np.ufunc, method: str, *inputs: object, **options: object) -> object:
        value = getattr(operation, method)(*map(_plain, inputs))
        if np.ndim(value):  # The number has met an array, such as the centres of several pulses.
            each: Callable[..., object] = np.frompyfunc(operation, len(inputs), 1)
            return each(*(np.array([item], object) if isinstance(item, _Watched) else item for item in inputs))
        operands = [item.quantity if isinstance(item, _Watched) else np.asarray(item).item() for item in inputs]
        self.notes.add_operation(operation, operands)
        quantity = Intermediate.of(operation, *operands)
        is_followed = np.isrealobj(value) and quantity.operations <= _MOST_OPERATIONS
        return _Watched(value, quantity, self.notes) if is_followed else value

    def __array_function__(
        self, function: Callable[..., object], types: object, inputs: tuple, options: dict
    ) -> object:
        if function is np.interp and self.quantity.operation is None:
            self.notes.knots.update(np.ravel(inputs[1]).tolist())
        self.notes.add(self.quantity)
        return function(*map(_plain, inputs), **options)

    def __float__(self) -> float:
        self.notes.add(self.quantity)  # It goes into a function of `math`.
        return float(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def exp(self) -> object:
        """What `numpy.exp` calls on the entries of an array of objects."""
        return self.__array_ufunc__(np.exp, "__call__", self)


def _plain(item: object) -> object:
    return item.value if isinstance(item, _Watched) else item


@np.errstate(all="ignore")
def function_landmarks(function: Callable[..., object], grid: Array) -> Array:
    """The places within an increasing grid at which the function may have a feature too narrow for that grid.

    What the function hands to compiled code as an array, such as a SciPy interpolant, cannot be watched.
    """
    steps = np.arange(len(grid))
    last = len(grid) - 1

    def place(step: Array) -> Array:
        return np.asarray(np.interp(step, steps, grid))

    def value(switch: Intermediate, step: Array) -> Array:
        return switch.at(place(step)).astype(float)

    def rise(switch: Intermediate, step: Array) -> Array:
        half = 1e-6 * last
        return value(switch, step + half) - value(switch, step - half)

    def scans(switches: Iterable[Intermediate]) -> Iterator[Callable[[Array], Array]]:
        for switch in switches:
            yield partial(value, switch)
            yield partial(rise, switch)

    notes = _Notes()
    found = np.empty(0)
    visits = np.linspace(0, last, _CALLS)
    while len(visits):
        known = len(notes.switches)
        for point in place(visits):
            with suppress(Exception):  # The function may insist on a true number. What it did until then stands.
                function(_Watched(point, Intermediate(), notes))
        new = landmarks(scans(list(notes.switches)[known:]), 0.0, last)
        found = np.append(found, new)
        visits = np.unique(new)[:_MOST_SWITCHES] + 1e-12 * last
    knots = [knot for knot in notes.knots if grid[0] <= knot <= grid[-1]]
    return np.unique(np.append(place(found), knots))

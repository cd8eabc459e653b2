"""A plant, stated once. Everything that other code needs is derived from the statement."""

from __future__ import annotations

import keyword
import numbers
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from solvers.parameters import AMPLITUDE, OMEGA, OPERATING_POINT, Array, Parameter, Values, complete, size
from solvers.plant.notation import (
    FIELD,
    FUNCTIONS,
    EndForm,
    parse,
    symbol,
    t,
    theta,
    u,
    u_t,
    u_tt,
    u_x,
    u_xx,
    x,
)
from solvers.plant.parts import Part
from solvers.runtime.printing import array_function
from solvers.status import InputError

if TYPE_CHECKING:
    from solvers.planning.dither import Dither

_RESERVED = {*map(str, FIELD), "x", "t", "theta", "sigma", "pi", "omega", "a", "r", *FUNCTIONS}


class Plant:
    """A PDE on 0 < x < D that carries the input θ at one end to the output Θ at the other.

    Args:
        equation: such as `"u_t = dx((1 + x)*u_x) - k*u**3"`, in u, its derivatives, x, t and the parameters.
        left: the condition at x = 0, such as `"u_x = 0"`. An equation of first order in x has none.
        right: the condition at x = D, which holds the input, such as `"u = theta"`.
        output: Θ, as a form in u and u_x at x = 0. By default u, or u_x where `left` fixes u.
        parameters: defaults by name, or `Parameter`s. The length `D` is always there, and is 1 unless given.
        settings: this plant's own defaults for settings such as `omega`, `K` or `horizon`.
        part: a difference of structure: a delay line, a boundary damper or a moving boundary.
        exact: the dither in closed form. It serves as ground truth only.
        summary: a few words for `espinn plants`.

    Attributes:
        residual: the equation's left side minus its right.
        rate: what the equation gives for its highest time derivative, u_t or u_tt.
        left, right, output: `EndForm`s, equal to 0, θ and Θ. `left` is None without a condition there.
            With a `FreeBoundary` the input is on the left, `right` equals 0, and Θ is the length.
        name, source: set by `load_plant`; `source` is the text of the plant's file.
    """

    name = "plant"
    source = ""

    def __init__(
        self,
        equation: str,
        *,
        left: str | None = None,
        right: str | None = None,
        output: str | None = None,
        parameters: Mapping[str, float] | Iterable[Parameter] = (),
        settings: Mapping[str, float] | None = None,
        part: Part | None = None,
        exact: Callable[[Values], Dither] | None = None,
        summary: str = "",
    ) -> None:
        self.part = part or Part()
        if not isinstance(self.part, Part):
            raise InputError(f"part={part!r} is not a part; import one from solvers and call it: part=DelayLine()")
        self.exact, self.summary = exact, summary
        self.settings = {name: _number(name, value) for name, value in (settings or {}).items()}
        self.statement = {"equation": equation, "left": left, "right": right}
        self.parameters = _declare(parameters, self.part.parameters)
        self.symbols = tuple(symbol(parameter.name) for parameter in self.parameters)
        self._functions: dict[Any, tuple[list[str], Callable[..., Any]]] = {}
        self._read_equation(equation)
        self._read_ends(left, right, output)
        self.part.attach(self)

    def _read_equation(self, equation: str) -> None:
        self.residual = parse("the equation", equation, (*FIELD, x, t, *self.symbols), equation=True)
        self.order = 2 if self.residual.has(u_xx) else 1
        self.time_order = 2 if self.residual.has(u_tt) else 1
        in_space, in_time = (u_x, u_xx)[self.order - 1], (u_t, u_tt)[self.time_order - 1]
        for highest in (in_space, in_time):
            factor = self.residual.diff(highest)
            if factor == 0:
                raise InputError(f"the equation {equation!r} needs a derivative of u in t and one in x")
            if factor.has(in_space, in_time):
                raise InputError(f"the equation {equation!r} must be linear in {highest}")
        self.rate = -self.residual.subs(in_time, 0) / self.residual.diff(in_time)

    def _read_ends(self, left: str | None, right: str | None, output: str | None) -> None:
        if right is None or (left is None and self.order == 2):
            needed = "left (at x = 0) and right (at x = D)" if self.order == 2 else "right (at x = D)"
            raise InputError(f"too few boundary conditions: an equation of order {self.order} in x needs {needed}")
        if left is not None and self.order == 1:
            raise InputError("too many boundary conditions: an equation of order 1 in x takes only right")
        self.left = None if left is None else self._read_end("left", left)
        self.right = self._read_end("right", right)
        fixes_u = self.left is not None and self.left.slope == 0
        text = output or ("u_x" if fixes_u else "u")
        self.output = EndForm.of(f"the output {text!r}", parse("the output", text, (u, u_x, *self.symbols)))
        if self.order == 1 and (self.right.slope != 0 or self.output.slope != 0):
            raise InputError("an equation of order 1 in x takes u, not u_x, in its right condition and output")
        if self.left and sp.expand(self.left.value * self.output.slope - self.left.slope * self.output.value) == 0:
            raise InputError(f"the output {text!r} is fixed by the left condition {left!r}; measure something else")

    def _read_end(self, side: str, text: str) -> EndForm:
        role = f"the {side} condition"
        condition = parse(role, text, (u, u_x, theta, *self.symbols), equation=True)
        factor = condition.diff(theta)
        if side != self.part.input_side:
            if factor != 0:
                raise InputError(f"{role} {text!r} holds theta, but the input enters on the {self.part.input_side}")
            return EndForm.of(f"{role} {text!r}", condition)
        if factor == 0 or factor.has(theta):
            raise InputError(f"{role} {text!r} must hold the input, linearly, as in 'u = theta'")
        return EndForm.of(f"{role} {text!r}", sp.expand(-condition.subs(theta, 0) / factor))

    @cached_property
    def linear(self) -> bool:
        """Whether responses to inputs add up: the equation and the ends are linear and homogeneous."""
        ends = (form for form in (self.left, self.right, self.output) if form)
        return (
            self.part.linear
            and not any(self.residual.diff(f).has(*FIELD) for f in FIELD)
            and self.residual.subs(dict.fromkeys(FIELD, 0)) == 0
            and all(form.constant == 0 for form in ends)
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the plant's own parameters."""
        return tuple(parameter.name for parameter in self.parameters)

    @property
    def dither_parameters(self) -> tuple[Parameter, ...]:
        """All that decides the true dither: the plant's parameters, ω, a and r."""
        return (*self.parameters, OMEGA, AMPLITUDE, OPERATING_POINT)

    def values(self, given: Mapping[str, ArrayLike], others: Iterable[Parameter] = ()) -> dict[str, Array]:
        """A full batch of `dither_parameters` and `others` from what was `given`, with this plant's defaults."""
        return complete((*self.dither_parameters, *others), given, self.settings)

    def evaluate(self, expression: sp.Expr, values: Values, **variables: ArrayLike) -> Array:
        """An expression for each member. `variables`, such as `x`, have the members on their first axis."""
        if expression not in self._functions:
            symbols = sorted(sp.sympify(expression).free_symbols, key=str)
            self._functions[expression] = [s.name for s in symbols], array_function(symbols, expression, np)
        names, function = self._functions[expression]
        arrays = {name: np.asarray(value) for name, value in variables.items()}
        column = (size(values), *(1,) * (max((array.ndim for array in arrays.values()), default=1) - 1))
        with np.errstate(all="ignore"):
            result = function(*(arrays[name] if name in arrays else values[name].reshape(column) for name in names))
        return np.broadcast_to(result, np.broadcast_shapes(column, *(array.shape for array in arrays.values())))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """A plant from a file travels as its source, so another process needs no access to the file."""
        from solvers.plant.loading import plant_from_source

        return (plant_from_source, (self.name, self.source)) if self.source else super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"Plant({self.name!r}: {self.statement['equation']})"


def _number(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not np.isfinite(float(value)):
        raise InputError(f"the default of {name!r} is {value!r}, but it must be a finite number")
    return float(value)


def _declare(
    stated: Mapping[str, float] | Iterable[Parameter], structural: tuple[Parameter, ...]
) -> tuple[Parameter, ...]:
    """The part's parameters and the stated ones. A bare number for one of the part's changes only its default."""
    declared = {parameter.name: parameter for parameter in structural}
    if isinstance(stated, Mapping):
        stated = [
            declared.get(name, Parameter(name, 0, "plant parameter")).at(_number(name, value))
            for name, value in stated.items()
        ]
    for parameter in stated:
        if not isinstance(parameter, Parameter):
            raise InputError("parameters must give each name its default, as in {'k': 0.5}")
        name = parameter.name
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name) or name in _RESERVED:
            raise InputError(f"{name!r} is taken or is not a name, so it cannot be a parameter; rename it")
        declared[name] = parameter
    return tuple(declared.values())

"""A plant, stated once. Everything that other code needs is derived from the statement."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from solvers.parameters import REAL, Array, Parameter, Values, in_scope
from solvers.plane.rectangle import jets_in, y
from solvers.plane.statement import mentions_y, read_rectangle
from solvers.plane.system import PlaneSystem
from solvers.plane.weak_form import weak_form
from solvers.plant.notation import spelling, symbol, x
from solvers.plant.parts import LENGTH, WIDTH, Part
from solvers.plant.statement import Texts, as_list, read_statement
from solvers.runtime.symbolic import sp
from solvers.settings import AUTO, complete
from solvers.several.settings import dither_settings, spread_out
from solvers.status import InputError
from solvers.system.normal_form import System
from solvers.system.structure import build_system

if TYPE_CHECKING:
    from solvers.planning.dither import Dither

_RESERVED = ("x", "t", "theta", "pi")


class Plant:
    """PDEs that carry the input θ to the output Θ. docs/own-plant.md has the notation.

    With `bottom` and `top` the domain is a rectangle, as in docs/plane.md, and otherwise an interval.

    Args:
        equation: one for each field, such as `"u_t = dx((1 + x)*u_x) - k*u**3"`.
        left, right: the conditions at x = 0 and at the far end, such as `"u_x = 0"` and `"u = theta"`.
        bottom, top: on a rectangle, the conditions at y = 0 and at the far side.
        odes: one equation for each lumped state, such as `"z_t = u(0) - z"`.
        output: Θ, such as `"u(0.3)"` or `"integral(u)"`. By default the field at the end away from the input.
            With the inputs `theta1`, `theta2`, … it is a list of as many outputs.
        length: the name of the parameter that is the domain's length. By default `D`, which is 1 unless given.
        width: likewise a rectangle's width, by default `W`.
        parameters: defaults by name, or `Parameter`s.
        settings: this plant's own defaults for settings such as `omega`, `K` or `Theta_0`.
        part: a difference of structure: a delay line, a boundary damper or a moving boundary.
        exact: the dither in closed form. It serves as ground truth only.
        summary: a few words for `espinn plants`.

    Attributes:
        system: the normal form, which is all that numerical code reads.
        input_count: how many inputs a law steers, and how many outputs the map reads.
        length_key: the key of the length in a batch; None where the part sets the length.
        name: what the rows call it. `load_plant` sets it to the file's name; in Python you may set it yourself.
        source: the text of the plant's file, if it has one.
    """

    name = "plant"
    source = ""
    has_network = True
    """Whether it has equations for a network to learn."""
    made_of: tuple[Plant, ...] = ()
    """The stages of a cascade."""
    input_count = 1
    parameters: tuple[Parameter, ...]
    channels: tuple[Plant, ...] = ()
    """The plants that stand side by side in this one, if it is made of such."""

    def __init__(
        self,
        equation: Texts,
        *,
        left: Texts = None,
        right: Texts = None,
        bottom: Texts = None,
        top: Texts = None,
        odes: Texts = None,
        output: Texts = None,
        length: str | None = None,
        width: str | None = None,
        parameters: Mapping[str, float] | Iterable[Parameter] = (),
        settings: Mapping[str, ArrayLike] | None = None,
        part: Part | None = None,
        exact: Callable[[Values], Dither] | None = None,
        summary: str = "",
    ) -> None:
        self._describe(parameters, settings, part, length, exact, summary)
        ends = {"left": left, "right": right}
        if (bottom, top, width) != (None, None, None) or mentions_y(equation, self.names):
            if odes is not None or part is not None:
                raise InputError("a plant on a rectangle takes neither odes nor a part; for a lag, use a cascade")
            ends |= {"bottom": bottom, "top": top}
            self.system: System = self._on_rectangle(equation, ends, output, length, width)
        else:
            self.system = self._on_interval(equation, left, right, odes, output, length)
        self._adopt(settings)
        texts = {"equation": equation, **ends, "odes": odes, "output": output}
        self.statement = {role: "; ".join(as_list(role, text)) for role, text in texts.items()}

    def _on_interval(
        self, equation: Texts, left: Texts, right: Texts, odes: Texts, output: Texts, length: str | None
    ) -> System:
        defaults = {symbol(key): float(column[0]) for key, column in complete(self.parameters, {}, {}).items()}
        statement = read_statement(equation, left, right, odes, output, tuple(defaults))
        has_default_length = self.length_key and length is None
        for line in statement.equations:
            if has_default_length and line.expression.has(symbol(LENGTH.key)):
                expanded = statement.expanded(line.expression)
                _check_is_no_coefficient("length", line.role, expanded, statement.of_fields(expanded))
        return build_system(statement, self.part, symbol(self.length_key) if self.length_key else None, defaults)

    def _on_rectangle(
        self, equation: Texts, walls: Mapping[str, Texts], output: Texts, length: str | None, width: str | None
    ) -> PlaneSystem:
        if "y" in self.names:
            raise InputError("'y' is a coordinate of the rectangle, so it cannot be a parameter; rename it")
        if width not in (None, WIDTH.name, *self.names):
            raise InputError(f"width={width!r} names no parameter; give it its value in parameters")
        # The width follows the length, and like it is positive whatever else was declared.
        declared = dict(zip(self.names, self.parameters, strict=True))
        stated = declared.get(width or WIDTH.name, WIDTH)
        side = replace(WIDTH, name=stated.name, default=stated.default) if stated.domain is REAL else stated
        others = [parameter for name, parameter in declared.items() if name != side.name]
        is_square = side.name == self.names[0]
        self.parameters = (side, *others) if is_square else (others[0], side, *others[1:])
        del self.names  # It is cached, and the parameters have changed.

        symbols = [symbol(parameter.key) for parameter in self.parameters]
        rectangle = read_rectangle(equation, walls, output, (symbols[0], symbol(side.key)), symbols)
        jets = [jet.symbol for jet in jets_in(rectangle.residual)]
        for which, named in (("length", length), ("width", width)):
            if named is None:
                _check_is_no_coefficient(which, "the equation", rectangle.residual, jets)
        weak_form(rectangle)  # It refuses what it cannot take, and that is best heard now.
        return PlaneSystem.on(rectangle, self.parameters)

    def _describe(
        self,
        parameters: Mapping[str, float] | Iterable[Parameter],
        settings: Mapping[str, ArrayLike] | None,
        part: Part | None,
        length: str | None = None,
        exact: Callable[[Values], Dither] | None = None,
        summary: str = "",
    ) -> None:
        """Check and keep what every kind of plant has besides its `system` and `statement`."""
        self.part = part or Part()
        if not isinstance(self.part, Part):
            raise InputError(f"part={part!r} is not a part; import one from solvers and call it: part=DelayLine()")
        if not isinstance(settings, Mapping | None):
            raise InputError(f"settings={settings!r} must give each name its default, as in {{'omega': 5}}")
        if not (exact is None or callable(exact)):
            raise InputError(f"exact={exact!r} must be a function that returns the Dither of a batch")
        self.exact = exact
        self.summary = summary
        self.parameters = _declare(parameters, self.part, length)
        self.length_key = f"plant.{length or LENGTH.name}" if self.part.has_fixed_length else None

    def _adopt(self, settings: Mapping[str, ArrayLike] | None) -> None:
        """Keep the plant's own defaults, once its `system` is known."""
        self.input_count = self.system.input_count
        stated = spread_out(settings or {}, self.input_count)
        self.settings = {name: _setting(name, value) for name, value in stated.items()}
        optimum = self.setting("map.Theta_star")
        if not self.system.linear and optimum is not None and self.setting("dither.r") is None:
            self.settings["r"] = optimum  # A nonlinear plant may not even exist at 0.
        if isinstance(self.system, PlaneSystem) and self.setting("method.tolerance") is None:
            self.settings["method.tolerance"] = self.system.rectangle.usual_tolerance

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the plant's own parameters, as its statement has them."""
        return tuple(parameter.name for parameter in self.parameters)

    @property
    def changeable(self) -> str:
        """What a message can ask the user to change."""
        return " or ".join(self.names) or "the plant"

    @property
    def keys(self) -> tuple[str, ...]:
        """Their keys in a batch."""
        return self.system.keys

    @property
    def dither_parameters(self) -> tuple[Parameter, ...]:
        """All that decides the true dither: the plant's parameters, ω, a and r."""
        return (*self.parameters, *dither_settings(self.input_count))

    def setting(self, scoped_name: str) -> float | None:
        """This plant's own default for a setting such as "map.Theta_star", if it has one."""
        return self.settings.get(scoped_name, self.settings.get(scoped_name.partition(".")[2]))

    def values(self, given: Mapping[str, ArrayLike], others: Iterable[Parameter] = ()) -> dict[str, Array]:
        """A full batch of `dither_parameters` and `others` from what was `given`, with this plant's defaults."""
        return complete((*self.dither_parameters, *others), given, self.settings)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        """A plant from a file travels as its source, so another process needs no access to the file."""
        from solvers.plant.loading import plant_from_source

        return (plant_from_source, (self.name, self.source)) if self.source else super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"Plant({self.name!r}: {self.statement['equation']})"


def finite_number(name: str, value: object) -> float:
    """The default of a parameter or a setting as a float. Anything else is refused."""
    with suppress(OverflowError):
        if isinstance(value, numbers.Real) and np.isfinite(float(value)):
            return float(value)
    raise InputError(f"the default of {name!r} is {value!r:.200}, but it must be a finite number")


def _setting(name: str, value: object) -> float:
    return np.nan if isinstance(value, str) and value == AUTO else finite_number(name, value)


def _declare(
    stated: Mapping[str, float] | Iterable[Parameter], part: Part, length: str | None
) -> tuple[Parameter, ...]:
    """The length, the part's parameters and the stated ones. A bare number for one of the first two is its default."""
    if length is not None and not (isinstance(length, str) and part.has_fixed_length):
        raise InputError(f"length={length!r} must name a parameter, as in length='L', and needs a fixed domain")
    lengths = [replace(LENGTH, name=length or LENGTH.name)] if part.has_fixed_length else []
    declared = {parameter.name: parameter for parameter in (*lengths, *part.parameters)}
    if isinstance(stated, Mapping):
        stated = [
            declared.get(name, Parameter(name, 0, "plant parameter")).at(finite_number(name, value))
            for name, value in stated.items()
        ]
    listed = list(stated) if isinstance(stated, Iterable) else [stated]
    for parameter in listed:
        if not isinstance(parameter, Parameter):
            raise InputError("parameters must give each name its default, as in {'k': 0.5}")
        name = parameter.name
        if not isinstance(name, str) or not name.isidentifier() or spelling(name) in _RESERVED:
            raise InputError(f"{name!r} is taken or is not a name, so it cannot be a parameter; rename it")
        declared[name] = parameter
    if length not in (None, LENGTH.name, *(parameter.name for parameter in listed)):
        raise InputError(f"length={length!r} names no parameter; give {length} its value in parameters")
    if len({spelling(name) for name in declared}) < len(declared):
        raise InputError(f"two of the parameters {', '.join(declared)} are spellings of one name; rename one")
    return in_scope("plant", declared.values())


def _check_is_no_coefficient(which: str, role: str, equation: sp.Expr, fields: list[sp.Symbol]) -> None:
    """D is also the usual name of a diffusivity, and W of a speed. As a side it divides, or stands beside x or y."""
    side = LENGTH if which == "length" else WIDTH
    if not equation.has(symbol(side.key)):
        return
    for field in fields:
        factor, _ = sp.factor_terms(equation.diff(field)).as_independent(x, y, *fields, as_Add=False)
        if sp.fraction(factor)[0].has(symbol(side.key)):
            raise InputError(
                f"{role} uses {side.name} as a coefficient, but {side.name} is the domain's {which} unless another is "
                f"named; add {which}='L' with L among the parameters, or {which}='{side.name}' if {side.name} is both"
            )

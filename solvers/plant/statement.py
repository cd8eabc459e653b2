"""A plant's texts as real SymPy expressions. Which names are fields and which are states is read off the texts."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from solvers.plant.notation import FUNCTIONS, Vocabulary, bracket_depths, cleaned, parse, symbol, t, theta, x
from solvers.runtime.symbolic import rewritten, sp
from solvers.several.settings import check_input_count
from solvers.status import InputError

MOST_IN_X = 4
MOST_IN_T = 2
_ORDERS = f"use at most {MOST_IN_X} derivatives in x and {MOST_IN_T} in t"

Texts = str | Sequence[str] | None

AT = sp.Function("at", real=True)
"""`AT(quantity, position)`: a field or a derivative at one point."""

DX = sp.Function("dx", real=True)
"""The derivative in x. It stays unevaluated until the layers are known, since what it holds is continuous."""

INTEGRAL = sp.Function("integral", real=True)
"""The integral over the domain."""

_DERIVATIVE = re.compile(r"(?<![\w.])([^\W\d]\w*)_([xt]+)\b")
_NUMBERED_INPUT = re.compile(r"(?<![\w.])theta([1-9]\d{0,5})\b")
_IMAGINARY = re.compile(r"(?<![\w.])(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?[jJ]\b")


class Quantity(NamedTuple):
    """A real field or state by name, differentiated so often in x and in t."""

    name: str
    in_x: int = 0
    in_t: int = 0

    @property
    def symbol(self) -> sp.Symbol:
        suffix = "x" * self.in_x + "t" * self.in_t
        return symbol(f"{self.name}_{suffix}" if suffix else self.name)


class Line(NamedTuple):
    """One real equation, as its left side minus its right, and the words that name it in a message."""

    expression: sp.Expr
    role: str


@dataclass(frozen=True)
class Statement:
    """What the user wrote. Complex fields, states and equations are split into their real and imaginary parts.

    Attributes:
        quantities: what each symbol of a field or a state stands for.
        inputs: θ, or its real and imaginary parts, or θ₁, θ₂, ….
        outputs: one for each input, or none if the user gave none. Beside a complex input's Θ, one is held at zero.
    """

    fields: tuple[str, ...]
    states: tuple[str, ...]
    quantities: Mapping[sp.Symbol, Quantity]
    inputs: tuple[sp.Symbol, ...]
    equations: tuple[Line, ...]
    left: tuple[Line, ...]
    right: tuple[Line, ...]
    odes: tuple[Line, ...]
    outputs: tuple[Line, ...]
    vocabulary: Vocabulary

    @property
    def parts(self) -> int:
        """The real numbers that make up one value of a field: 2 on a complex plant."""
        return 2 if self.vocabulary.complex else 1

    def of_fields(self, expression: sp.Basic) -> list[sp.Symbol]:
        """The fields and their derivatives in an expression, in a fixed order."""
        found = (s for s in expression.free_symbols if s in self.quantities)
        return sorted((s for s in found if self.quantities[s].name in self.fields), key=str)

    def derivative(self, expression: sp.Expr) -> sp.Expr:
        """The total derivative in x."""
        total = expression.diff(x)
        for field in self.of_fields(expression):
            quantity = self.quantities[field]
            if quantity.in_x == MOST_IN_X:
                raise InputError(f"dx({expression}) has an unsupported order: {_ORDERS}")
            total += expression.diff(field) * quantity._replace(in_x=quantity.in_x + 1).symbol
        return total

    def expanded(self, expression: sp.Expr) -> sp.Expr:
        """The expression with every `DX` worked out, from the inside."""
        return rewritten(expression, DX, lambda part: self.derivative(part.args[0]))


def as_list(role: str, texts: Texts) -> list[str]:
    """One text or several, as a list."""
    if texts is None:
        return []
    if isinstance(texts, str):
        return [texts]
    if not isinstance(texts, Sequence) or not all(isinstance(text, str) for text in texts):
        raise InputError(f"{role} {texts!r}: it must be text in quotes, or a list of texts")
    return list(texts)


def input_names(text: str, constants: Collection[str], outputs: int) -> list[str]:
    """theta, or else theta1, theta2, …, as a statement's whole `text` has them. Each needs one of the `outputs`."""
    numbers = {int(number) for number in _NUMBERED_INPUT.findall(text) if f"theta{number}" not in constants}
    if not numbers:
        if outputs > 1:
            raise InputError(f"{outputs} outputs need as many inputs; name them theta1, theta2 and so on")
        return [theta.name]
    count = max(numbers)
    check_input_count(count)
    if len(numbers) < max(count, 2):
        raise InputError("number the inputs theta1, theta2 and so on without a gap, or call a single one theta")
    if outputs != count:
        raise InputError(f"{count} inputs need {count} outputs, but there are {outputs}; give output as a list")
    if _IMAGINARY.search(text):
        raise InputError("a complex plant has one input, theta; for several, state its real and imaginary parts")
    return [f"theta{number}" for number in sorted(numbers)]


def read_statement(
    equations: Texts, left: Texts, right: Texts, odes: Texts, output: Texts, parameters: Sequence[sp.Symbol]
) -> Statement:
    """Read the texts of a `Plant`."""
    given = {
        "the equation": equations,
        "the left condition": left,
        "the right condition": right,
        "the ODE": odes,
        "the output": output,
    }
    texts = {role: as_list(role, entry) for role, entry in given.items()}
    everything = cleaned("\n".join(text for listed in texts.values() for text in listed))
    constants = Vocabulary.of((x, t, *parameters)).names
    driving = input_names(everything, constants, len(texts["the output"]))
    for name, suffix in _DERIVATIVE.findall(everything):
        if name in driving and f"{name}_{suffix}" not in constants:
            raise InputError(f"{name}_{suffix} cannot be used; make that rate the input, with an ODE z_t = {name}")
    fields, states = _unknowns(texts["the equation"], texts["the ODE"], constants)
    is_complex = bool(_IMAGINARY.search(everything))
    names = {**constants, **{name: _value(Quantity(name), is_complex) for name in (*driving, *fields, *states)}}
    for name, quantity in _derivatives(everything, fields, states, constants).items():
        names[name] = _value(quantity, is_complex)

    # An equation holds at each x. A condition, an ODE or an output may also read a point, or integrate.
    functions = {**FUNCTIONS, "dx": _linear(DX), "conj": _conjugate, "re": _real, "im": _imaginary}
    pointwise = Vocabulary(names, functions, is_complex)
    of_fields = {name: e for name, e in names.items() if name in fields or name.rpartition("_")[0] in fields}
    positioned = {name: _positioned(e) for name, e in of_fields.items() if name not in constants}
    lumped = Vocabulary(names, {**functions, "integral": _linear(INTEGRAL), **positioned}, is_complex)

    def lines(role: str, known: Vocabulary, equation: bool = True) -> tuple[Line, ...]:
        found = []
        for text in texts[role]:
            expression = parse(role, text, known, equation=equation)
            halves = real_and_imaginary(expression) if is_complex else (expression,)
            found += [Line(half, f"{role} {text!r}") for half in halves]
        return tuple(found)

    inputs = tuple(map(symbol, _real_names(driving, is_complex)))
    outputs = lines("the output", lumped, equation=False)
    if is_complex and outputs and outputs[1].expression == 0:
        outputs = (outputs[0], _companion(texts["the output"][0], lumped, inputs[1]))
    real_fields = _real_names(fields, is_complex)
    real_states = _real_names(states, is_complex)
    return Statement(
        fields=real_fields,
        states=real_states,
        quantities=_quantities(real_fields, real_states),
        inputs=inputs,
        equations=lines("the equation", pointwise),
        left=lines("the left condition", lumped),
        right=lines("the right condition", lumped),
        odes=lines("the ODE", lumped),
        outputs=outputs,
        vocabulary=lumped,
    )


def _real_names(names: Sequence[str], is_complex: bool) -> tuple[str, ...]:
    """The real unknowns that make up those of the user."""
    return tuple(f"{part}({name})" for name in names for part in ("re", "im")) if is_complex else tuple(names)


def _value(quantity: Quantity, is_complex: bool) -> sp.Expr:
    """One of the user's quantities, in real symbols."""
    if not is_complex:
        return quantity.symbol
    real, imaginary = (quantity._replace(name=name).symbol for name in _real_names([quantity.name], is_complex))
    return real + sp.I * imaginary


def _derivatives(
    text: str, fields: Collection[str], states: Collection[str], constants: Collection[str]
) -> dict[str, Quantity]:
    """The derivatives of fields and states in a text, by their spelling there."""
    found = {}
    for name, suffix in _DERIVATIVE.findall(text):
        spelled = f"{name}_{suffix}"
        quantity = Quantity(name, suffix.count("x"), suffix.count("t"))
        is_derivative = name in fields or (name in states and not quantity.in_x)
        if spelled in constants or not is_derivative:
            continue
        if quantity.in_x > MOST_IN_X or quantity.in_t > MOST_IN_T:
            raise InputError(f"{spelled} has an unsupported order: {_ORDERS}")
        found[spelled] = quantity
    return found


def _quantities(fields: Sequence[str], states: Sequence[str]) -> dict[sp.Symbol, Quantity]:
    """Every derivative that a statement may come to hold, since `dx` makes some that its text does not name."""
    possible = [
        Quantity(name, in_x, in_t)
        for name in (*fields, *states)
        for in_x in range(MOST_IN_X + 1 if name in fields else 1)
        for in_t in range(MOST_IN_T + 1)
    ]
    return {quantity.symbol: quantity for quantity in possible}


def _unknowns(equations: list[str], odes: list[str], constants: Mapping[str, sp.Expr]) -> tuple[list[str], list[str]]:
    """The names of the fields and of the lumped states, in the order in which they first appear."""

    def differentiated(texts: list[str]) -> list[tuple[str, str]]:
        found = _DERIVATIVE.findall(cleaned("\n".join(texts)))
        return [(name, suffix) for name, suffix in found if f"{name}_{suffix}" not in constants]

    in_equations = differentiated(equations)
    in_odes = differentiated(odes)
    for name, suffix in (*in_equations, *in_odes):
        if name in constants:
            raise InputError(f"{name}_{suffix} is a derivative of {name}, which is no field; rename one of the two")
    in_space = {name for name, suffix in in_equations if "x" in suffix}
    lumped = cleaned("\n".join(odes))
    # An ODE may also hold a field's derivative, which it then reads at a position.
    states = [name for name, _ in in_odes if name not in in_space and not re.search(rf"\b{name}(_\w+)? ?\(", lumped)]
    fields = [name for name, _ in in_equations if name not in states]
    fields = list(dict.fromkeys(fields))
    states = list(dict.fromkeys(states))

    if not fields:
        raise InputError(f"the equation {'; '.join(equations)!r} needs a derivative of a field in t and one in x")
    for kind, names, role, count in (
        ("field", fields, "equation", len(equations)),
        ("state", states, "ODE", len(odes)),
    ):
        if len(names) != count:
            raise InputError(
                f"each {kind} needs one {role}, but there are {count} for the {kind}s {', '.join(names) or '(none)'}; "
                f"a {kind} is any name with a derivative, so list a constant such as k_t in parameters"
            )
    return fields, states


def real_and_imaginary(expression: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """Split an expression in real symbols. What holds no i counts as real, which SymPy cannot know of √k."""
    hidden: dict[sp.Expr, sp.Expr] = {}

    def stand_in(real_part: sp.Expr) -> sp.Expr:
        return real_part if real_part.is_Atom else hidden.setdefault(real_part, symbol(f"real part {len(hidden)}"))

    def hide(part: sp.Expr) -> sp.Expr:
        if part.is_Atom:
            return part
        if not part.has(sp.I):
            return stand_in(part)
        if isinstance(part, sp.Piecewise):
            conditions = [piece.cond for piece in part.args]
            reals, imaginaries = zip(*(real_and_imaginary(piece.expr) for piece in part.args), strict=True)
            real = sp.Piecewise(*zip(reals, conditions, strict=True))
            imaginary = sp.Piecewise(*zip(imaginaries, conditions, strict=True))
            return stand_in(real) + sp.I * stand_in(imaginary)
        return part.func(*map(hide, part.args))

    real, imaginary = hide(expression).as_real_imag()
    shown = {name: part for part, name in hidden.items()}
    return real.xreplace(shown), imaginary.xreplace(shown)


def _real(expression: sp.Expr) -> sp.Expr:
    return real_and_imaginary(expression)[0]


def _imaginary(expression: sp.Expr) -> sp.Expr:
    return real_and_imaginary(expression)[1]


def _conjugate(expression: sp.Expr) -> sp.Expr:
    """Every symbol is real, so only i changes its sign."""
    return expression.xreplace({sp.I: -sp.I})


def _linear(operation: Callable[[sp.Expr], sp.Expr]) -> Callable[[sp.Expr], sp.Expr]:
    """A real, linear operation, applied to the real and the imaginary part."""

    def apply(expression: sp.Expr) -> sp.Expr:
        if not expression.has(sp.I):
            return operation(expression)
        real, imaginary = real_and_imaginary(expression)
        return operation(real) + sp.I * operation(imaginary)

    return apply


def _positioned(quantity: sp.Expr) -> Callable[[sp.Expr], sp.Expr]:
    return lambda position: quantity.xreplace({s: AT(s, position) for s in quantity.free_symbols})


def _companion(output: str, known: Vocabulary, imaginary_input: sp.Symbol) -> Line:
    """What is held at zero beside a real output of a complex plant: im(z) beside re(z), and else the input's own."""
    inside = re.fullmatch(r"(re|im)\((.*)\)", cleaned(output))
    if inside and _is_balanced(inside[2]):
        real, imaginary = real_and_imaginary(parse("the output", inside[2], known))
        return Line(imaginary if inside[1] == "re" else real, f"the output {output!r}")
    return Line(imaginary_input, f"the output {output!r}")


def _is_balanced(text: str) -> bool:
    depths = bracket_depths(text)
    return min(depths) == depths[-1] == 0

"""The notation in which plants are stated, and its translation to SymPy."""

from __future__ import annotations

import ast
import keyword
import math
import operator
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

import sympy as sp

from solvers.parameters import unknown_name
from solvers.status import InputError


def symbol(name: str) -> sp.Symbol:
    """The symbol for a variable, or for the parameter with this key."""
    return sp.Symbol(name, real=True)


u, u_x, u_xx, u_t, u_tt = FIELD = tuple(map(symbol, ("u", "u_x", "u_xx", "u_t", "u_tt")))
"""A single field and its derivatives, in the order in which generated functions take them."""

x, t, theta, sigma = map(symbol, ("x", "t", "theta", "sigma"))
omega, a, r = map(symbol, ("omega", "a", "r"))

LONGEST = 10_000
"""Characters in one equation."""

_LARGEST_EXPONENT = 1000
_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "·": "*", "⋅": "*", "×": "*", "≤": "<=", "≥": ">="})
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
_SPELLED_OUT = {"θ": "theta", "π": "pi"}
_MARK = "ǃ"
"""A letter that is appended to Python's keywords while they are parsed, so that `lambda` can name a parameter."""


def _where(condition: sp.Basic, first: sp.Expr, second: sp.Expr) -> sp.Expr:
    if not isinstance(condition, sp.logic.boolalg.Boolean) or condition.is_Symbol:
        raise InputError("where needs a comparison first, as in where(x < 0.5, k1, k2)")
    return sp.Piecewise((first, condition), (second, True))


FUNCTIONS: dict[str, Callable[..., sp.Expr]] = {
    **{name: getattr(sp, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "atan")},
    **{name: getattr(sp, name) for name in ("sinh", "cosh", "tanh")},
    "abs": sp.Abs,
    "min": sp.Min,
    "max": sp.Max,
    "where": _where,
    "heaviside": lambda z: _where(z >= 0, sp.S.One, sp.S.Zero),
}


def _power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    """SymPy's powers are exact, so a huge one would take for ever."""
    if exponent.is_number and abs(exponent) > _LARGEST_EXPONENT:
        raise InputError(f"an exponent is past the limit of {_LARGEST_EXPONENT}")
    if base.is_number and exponent.is_number and base != 0 and abs(exponent * sp.log(abs(base.evalf()))) > 709:
        raise InputError("a power is past the range of floating point")
    return base**exponent


_OPERATORS: dict[type, Callable[..., sp.Expr]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: sp.Lt,
    ast.LtE: sp.Le,
    ast.Gt: sp.Gt,
    ast.GtE: sp.Ge,
    ast.And: sp.And,
    ast.Or: sp.Or,
    ast.BitAnd: sp.And,
    ast.BitOr: sp.Or,
}


@dataclass(frozen=True)
class Vocabulary:
    """What the names in a text stand for, alone and when called. Only a `complex` one takes `1j`."""

    names: Mapping[str, sp.Expr]
    functions: Mapping[str, Callable[..., sp.Expr]] = field(default_factory=lambda: FUNCTIONS)
    complex: bool = False

    @classmethod
    def of(cls, symbols: Iterable[sp.Symbol]) -> Vocabulary:
        """These symbols under their bare names, π and the elementary functions."""
        return cls({"pi": sp.pi, **{spelling(s.name.removeprefix("plant.")): s for s in symbols}})


def spelling(name: str) -> str:
    """One spelling for letters that look alike, such as the micro sign and Greek mu."""
    normal = unicodedata.normalize("NFKC", name)
    return _SPELLED_OUT.get(normal, normal)


def cleaned(text: str) -> str:
    """The text on one line, without comments, and with typeset signs as a keyboard has them."""
    joined = " ".join(line.partition("#")[0] for line in text.splitlines())
    raised = re.sub(f"[{_SUPERSCRIPTS}]+", r"**(\g<0>)", joined)
    plain = unicodedata.normalize("NFKC", raised).translate(_TYPOGRAPHY).replace("^", "**")
    return " ".join(re.sub(r"\w+", lambda word: spelling(word[0]), plain).split())


def parse(role: str, text: object, vocabulary: Vocabulary | Iterable[sp.Symbol], *, equation: bool = False) -> sp.Expr:
    """Read an expression or, as its left side minus its right, an equation. `role` names it in errors."""
    known = vocabulary if isinstance(vocabulary, Vocabulary) else Vocabulary.of(vocabulary)
    try:
        if not isinstance(text, str):
            raise InputError("it must be text in quotes")
        if len(text) > LONGEST:
            raise InputError(f"it is past the limit of {LONGEST:,} characters")
        sides = re.split("(?<![<>!])==?", cleaned(text))
        if len(sides) != 1 + equation:
            raise InputError("it needs exactly one '='; give several in a list" if equation else "it takes no '='")
        first, *rest = (_translate(_tree(side), known) for side in sides)
        expression = first - sum(rest)
        if expression.has(sp.zoo, sp.nan, sp.oo, -sp.oo) or (expression.has(sp.I) and not known.complex):
            raise InputError("it is not a finite real number")
    except (SyntaxError, RecursionError, MemoryError):
        raise InputError(
            f"{role} {text!r:.200} cannot be read: check the brackets, and write products with *"
        ) from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{role} {text!r:.200}: {error}") from None
    return expression


def _tree(text: str) -> ast.expr:
    def marked(word: re.Match[str]) -> str:
        return word[0] + _MARK * (keyword.iskeyword(word[0]) and word[0] not in ("and", "or"))

    return ast.parse(re.sub(r"\w+", marked, text.strip()), mode="eval").body


def _translate(node: ast.expr, known: Vocabulary) -> sp.Expr:
    def each(nodes: Iterable[ast.expr]) -> list[sp.Expr]:
        return [_translate(child, known) for child in nodes]

    match node:
        case ast.Constant(value=int() | float() as number):
            return _number(number)
        case ast.Constant(value=complex() as number):
            return sp.I * _number(number.imag)
        case ast.Name(id=marked):
            name = marked.removesuffix(_MARK)
            if name not in known.names:
                raise InputError(f"{unknown_name('symbol', name, known.names)}, or add it to parameters")
            return known.names[name]
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](*each([left, right]))
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](*each([operand]))
        case ast.BoolOp(op=op, values=operands):
            return _OPERATORS[type(op)](*each(operands))
        case ast.Compare(left=left, ops=ops, comparators=others) if all(type(op) in _OPERATORS for op in ops):
            pairs = pairwise(each([left, *others]))
            return sp.And(*(_OPERATORS[type(op)](*pair) for op, pair in zip(ops, pairs, strict=True)))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in known.functions:
            return known.functions[name](*each(arguments))
        case ast.Call(func=ast.Name(id=marked)):
            name = marked.removesuffix(_MARK)
            if name in known.names:
                raise InputError(f"{name} takes no arguments here: write {name} alone, and * for a product")
            raise unknown_name("function", name, known.functions)
    raise InputError(f"{ast.unparse(node)!r} is not arithmetic: use numbers, symbols, + - * / ** and functions")


def _number(number: float) -> sp.Rational:
    """The decimal that was typed, exactly, so that like terms cancel."""
    if not abs(number) < 1e308 or math.isnan(number):
        raise InputError("a number is past the range of floating point")
    return sp.Rational(repr(float(number)))

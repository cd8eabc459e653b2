"""The notation in which plants are stated, and its translation to SymPy."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import sympy as sp

from solvers.parameters import unknown_name
from solvers.status import InputError


def symbol(name: str) -> sp.Symbol:
    """The symbol for a variable or a parameter."""
    return sp.Symbol(name, real=True)


u, u_x, u_xx, u_t, u_tt, x, t, theta, sigma = map(
    symbol, ("u", "u_x", "u_xx", "u_t", "u_tt", "x", "t", "theta", "sigma")
)
omega, a, r = map(symbol, ("omega", "a", "r"))
FIELD = (u, u_x, u_xx, u_t, u_tt)
"""The field and its derivatives, in the order in which generated functions take them."""


def dx(expression: sp.Expr) -> sp.Expr:
    """The total derivative in x."""
    if expression.has(u_xx, u_t, u_tt):
        raise InputError(f"dx({expression}) has an unsupported order: use at most u_xx, u_t and u_tt")
    return expression.diff(x) + u_x * expression.diff(u) + u_xx * expression.diff(u_x)


FUNCTIONS: dict[str, Callable[..., sp.Expr]] = {
    **{name: getattr(sp, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "atan")},
    **{name: getattr(sp, name) for name in ("sinh", "cosh", "tanh")},
    **{"abs": sp.Abs, "min": sp.Min, "max": sp.Max, "dx": dx},
}
_OPERATORS: dict[type, Callable[..., sp.Expr]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def _translate(node: ast.expr, names: Mapping[str, sp.Expr]) -> sp.Expr:
    match node:
        case ast.Constant(value=int() | float() as number):
            return sp.Rational(repr(float(number)))
        case ast.Name(id=name) if name in names:
            return names[name]
        case ast.Name(id=name) if re.fullmatch("u_[xt]+", name) and symbol(name) not in FIELD:
            raise InputError(f"{name} has an unsupported order: use at most u_xx, u_t and u_tt")
        case ast.Name(id=name):
            raise InputError(f"{unknown_name('symbol', name, names)}, or add it to parameters")
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_translate(left, names), _translate(right, names))
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_translate(operand, names))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name not in names:
            if name not in FUNCTIONS:
                raise unknown_name("function", name, FUNCTIONS)
            return FUNCTIONS[name](*(_translate(argument, names) for argument in arguments))
        case ast.Call(func=ast.Name(id=name)):
            raise InputError(f"{name} takes no arguments: write {name} alone, and * for a product")
    raise InputError(f"{ast.unparse(node)!r} is not arithmetic: use numbers, symbols, + - * / ** and functions")


def parse(role: str, text: Any, symbols: Iterable[sp.Symbol], *, equation: bool = False) -> sp.Expr:
    """Read an expression or, as its left side minus its right, an equation. `role` names it in errors."""
    names = {"pi": sp.pi, **{s.name: s for s in symbols}}
    try:
        if not isinstance(text, str):
            raise InputError("it must be text in quotes")
        sides = re.split("==?", text.replace("^", "**").replace("−", "-"))
        if len(sides) != 1 + equation:
            raise InputError("it needs exactly one '='" if equation else "it takes no '='")
        trees = [ast.parse(" ".join(side.split()), mode="eval").body for side in sides]
        first, *rest = (_translate(tree, names) for tree in trees)
        expression = first - sum(rest)
        if expression.has(sp.zoo, sp.nan, sp.I):
            raise InputError("it is not a finite real number")
    except SyntaxError:
        raise InputError(f"{role} {text!r} cannot be read: check the brackets, and write products with *") from None
    except (InputError, TypeError) as error:
        raise InputError(f"{role} {text!r}: {error}") from None
    return expression


@dataclass(frozen=True)
class EndForm:
    """`value·u + slope·u_x + constant` at one end of the domain; the coefficients hold parameters only."""

    value: sp.Expr
    slope: sp.Expr
    constant: sp.Expr

    @classmethod
    def of(cls, role: str, expression: sp.Expr) -> EndForm:
        value, slope = expression.diff(u), expression.diff(u_x)
        if value.has(u, u_x) or slope.has(u, u_x) or value == slope == 0:
            raise InputError(f"{role} must be linear in u and u_x: a Dirichlet, Neumann or Robin form")
        return cls(value, slope, expression.subs({u: 0, u_x: 0}))

    @property
    def expression(self) -> sp.Expr:
        return self.value * u + self.slope * u_x + self.constant

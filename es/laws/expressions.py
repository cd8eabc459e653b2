"""The right side of a statement, from Python's syntax tree to SymPy."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import NamedTuple

from es.laws.equations import Max, Min, clip
from solvers.parameters import unknown_name
from solvers.plant.notation import COMPARISONS, OPERATORS
from solvers.runtime.symbolic import sp
from solvers.status import InputError

Indices = Mapping[str, int]
"""The value of each index in scope, counted from 1. The first is the input to which the statement belongs."""

_LARGEST_EXPONENT = 64
_LARGEST_NUMBER = 1e308
_MOST_EXACT_BITS = 256


def _is_short(number: sp.Expr) -> bool:
    """Whether a number is cheap to keep exact: it holds no function and no long fraction."""
    bits = (fraction.p.bit_length() + fraction.q.bit_length() for fraction in number.atoms(sp.Rational))
    return not number.has(sp.Function) and max(bits, default=0) < _MOST_EXACT_BITS


def _power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    if exponent.is_number and abs(exponent) > _LARGEST_EXPONENT:
        raise InputError(f"an exponent is past the limit of {_LARGEST_EXPONENT}")
    return base**exponent


def _sign(value: sp.Expr) -> sp.Expr:
    return sp.Piecewise((1, value > 0), (-1, value < 0), (0, True))


_ELEMENTARY = ("sin", "cos", "tan", "atan", "exp", "log", "sqrt", "sinh", "cosh", "tanh")
_FUNCTIONS: dict[str, Callable[..., sp.Expr]] = {
    **{name: getattr(sp, name) for name in _ELEMENTARY},
    **{"abs": sp.Abs, "sign": _sign, "min": Min, "max": Max, "clip": clip},
}


class _Signature(NamedTuple):
    """A function's fewest and most arguments, and how it is written."""

    fewest: int
    most: int
    usage: str


CALLS = {
    **{name: _Signature(1, 1, f"{name}(x)") for name in (*_ELEMENTARY, "abs", "sign")},
    **{name: _Signature(2, 64, f"{name}(x, y)") for name in ("min", "max")},
    "clip": _Signature(3, 3, "clip(x, low, high)"),
    "where": _Signature(3, 3, "where(x < 0, first, second)"),
    "mean": _Signature(1, 2, "mean(f) or mean(f, f0)"),
    "delay": _Signature(2, 3, "delay(f, D) or delay(f, D, f0)"),
    "plan": _Signature(2, 3, "plan(a, w) or plan(a, w, lam)"),
    "sum": _Signature(2, 2, "sum(j, f)"),
    "solve": _Signature(2, 2, "x[i] = solve(W, G), with the bare names of W[i,j] and G[i]"),
}
"""Every function of the language."""

_OPERATORS: dict[type, Callable[..., sp.Expr]] = OPERATORS | {ast.Pow: _power}


class AbstractReader(ABC):
    """Arithmetic, functions and indices. What names and the primitives stand for is left to a subclass."""

    inputs: int

    @abstractmethod
    def named(self, name: str, index: tuple[int, ...]) -> sp.Expr:
        """`name[index]`, or the bare name if the index is empty."""

    @abstractmethod
    def primitive(self, name: str, arguments: list[ast.expr], indices: Indices) -> sp.Expr:
        """A call of `mean`, `delay` or `plan`."""

    @abstractmethod
    def solved(self, matrix: str, vector: str, row: int) -> sp.Expr:
        """One entry of `solve(matrix, vector)`."""

    def read(self, node: ast.expr, indices: Indices) -> sp.Expr:
        """The expression of a node. Each number is checked as it is made, before SymPy spends time on it."""
        expression = sp.sympify(self._read(node, indices))
        if not expression.is_number:
            if expression.is_Mul and expression.args[0] is sp.zoo:
                raise InputError("it divides by zero")
            return expression
        value = complex(expression) if expression.is_finite else complex("nan")
        if value.imag or not abs(value) < _LARGEST_NUMBER:
            raise InputError(f"{ast.unparse(node)!r:.80} is not a finite real number")
        return expression if _is_short(expression) else sp.Float(value.real)

    def _read(self, node: ast.expr, indices: Indices) -> sp.Expr | int:
        match node:
            case ast.Constant(value=int() | float() as number) if abs(number) < _LARGEST_NUMBER:
                return sp.Rational(repr(float(number)))
            case ast.Name(id=name):
                return indices[name] if name in indices else self.named(name, ())
            case ast.Subscript(value=ast.Name(id=name), slice=subscript):
                parts = subscript.elts if isinstance(subscript, ast.Tuple) else [subscript]
                return self.named(name, tuple(self._index(part, indices) for part in parts))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self.read(left, indices), self.read(right, indices))
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self.read(operand, indices))
            case ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]):
                # (i == j) is Kronecker's delta.
                return int(self._index(left, indices) == self._index(right, indices))
            case ast.Compare():
                raise InputError("a comparison is true or false; for a number, write where(x < 0, 1, 0)")
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return self._call(name, arguments, indices)
        raise InputError(f"{ast.unparse(node)!r:.80} is not arithmetic: use numbers, names, + - * / ^ and functions")

    def _index(self, node: ast.expr, indices: Indices) -> int:
        match node:
            case ast.Name(id=name) if name in indices:
                return indices[name]
            case ast.Constant(value=int() as number) if 1 <= number <= self.inputs:
                return number
        raise InputError(
            f"{ast.unparse(node)!r:.80} is no index: use one from the left side or from a sum, or a number up to "
            f"{self.inputs}"
        )

    def _call(self, name: str, arguments: list[ast.expr], indices: Indices) -> sp.Expr:
        if name not in CALLS:
            raise unknown_name("function", name, CALLS)
        fewest, most, usage = CALLS[name]
        if fewest <= len(arguments) <= most:
            match name, arguments:
                case "sum", [ast.Name(id=index), term] if index not in indices:
                    return sp.Add(*(self.read(term, {**indices, index: j + 1}) for j in range(self.inputs)))
                case "solve", [ast.Name(id=matrix), ast.Name(id=vector)] if indices:
                    return self.solved(matrix, vector, next(iter(indices.values())))
                case "where", [ast.Compare(ops=ops) as test, first, second] if {*map(type, ops)} <= {*COMPARISONS}:
                    sides = pairwise(self.read(side, indices) for side in (test.left, *test.comparators))
                    holds = sp.And(*(COMPARISONS[type(op)](*pair) for op, pair in zip(ops, sides, strict=True)))
                    return sp.Piecewise((self.read(first, indices), holds), (self.read(second, indices), True))
                case "mean" | "delay" | "plan", _:
                    return self.primitive(name, arguments, indices)
                case _ if name in _FUNCTIONS:
                    return _FUNCTIONS[name](*(self.read(argument, indices) for argument in arguments))
        raise InputError(f"{name} is written {usage}")

"""From SymPy to straight-line source that Numba, NumPy and JAX all run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any

import sympy as sp
from sympy.printing.numpy import NumPyPrinter

from solvers.runtime.clock import compiling


class _Printer(NumPyPrinter):
    """Prints through the name `numpy` only what works alike on scalars in Numba and on arrays in JAX."""

    def _fold(self, name: str, arguments: Sequence[sp.Expr]) -> str:
        first = self._print(arguments[0])
        return f"numpy.{name}({first}, {self._fold(name, arguments[1:])})" if arguments[1:] else first

    def _print_Max(self, expr: sp.Expr) -> str:
        return self._fold("maximum", expr.args)

    def _print_Min(self, expr: sp.Expr) -> str:
        return self._fold("minimum", expr.args)

    def _print_Float(self, expr: sp.Float) -> str:
        return repr(float(expr))

    def _print_Heaviside(self, expr: sp.Expr) -> str:
        return f"(0.5 + 0.5*numpy.sign({self._print(expr.args[0])}))"


def straight_line(assignments: Iterable[tuple[str, sp.Expr]], prefix: str = "_s") -> list[str]:
    """Lines that give each target its expression, with common parts computed once. Functions go through `numpy`."""
    targets, expressions = zip(*assignments, strict=True)
    shared, reduced = sp.cse(list(map(sp.sympify, expressions)), sp.numbered_symbols(prefix))
    show = _Printer().doprint
    return [f"{target} = {show(value)}" for target, value in (*shared, *zip(targets, reduced, strict=True))]


def function_source(name: str, arguments: Sequence[sp.Symbol], result: sp.Expr | Sequence[sp.Expr]) -> str:
    """The source of a function that returns one expression, or a tuple of them, always as floats.

    Arguments are renamed by position, so users' names never reach generated code.
    """
    many = isinstance(result, Sequence)
    renamed = {symbol: sp.Symbol(f"_a{i}", real=True) for i, symbol in enumerate(arguments)}
    expressions = [sp.sympify(e).xreplace(renamed) for e in (result if many else [result])]
    outputs = {f"_r{i}": sp.Float(e.evalf(20), 20) if e.is_number else e for i, e in enumerate(expressions)}
    body = [*straight_line(outputs.items()), f"return {', '.join(outputs)}{',' if many else ''}"]
    return f"def {name}({', '.join(map(str, renamed.values()))}):\n" + "".join(f"    {x}\n" for x in body)


def array_function(
    arguments: Sequence[sp.Symbol], result: sp.Expr | Sequence[sp.Expr], library: ModuleType
) -> Callable[..., Any]:
    """The same function for arrays of `library`, NumPy or `jax.numpy`. A constant result stays a scalar."""
    namespace: dict[str, Any] = {"numpy": library}
    with compiling():
        exec(function_source("function", arguments, result), namespace)
    return namespace["function"]  # type: ignore[no-any-return]

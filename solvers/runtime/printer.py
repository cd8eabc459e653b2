"""The printer of straight-line Python. It works on SymPy's own values: reach it through `solvers.runtime.printing`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import sympy as sp
from sympy.printing.numpy import NumPyPrinter

_LARGEST_INTEGER = 2**31
"""Larger ones are printed as floats, since Numba and JAX would overflow on them."""


class _Printer(NumPyPrinter):
    """Prints through the names `numpy` and `choose` only what works alike in Numba and on arrays in JAX."""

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

    def _print_DiracDelta(self, expr: sp.Expr) -> str:
        """The derivative of a jump in the state, which Newton's method can do without."""
        return "0.0"

    def _print_Integer(self, expr: sp.Integer) -> str:
        return str(expr) if abs(expr) < _LARGEST_INTEGER else repr(float(expr))

    def _print_Rational(self, expr: sp.Rational) -> str:
        exact = max(abs(expr.p), expr.q) < _LARGEST_INTEGER
        return str(super()._print_Rational(expr)) if exact else repr(float(expr))

    def _print_Piecewise(self, expr: sp.Piecewise) -> str:
        text = self._print(expr.args[-1].expr)
        for piece in reversed(expr.args[:-1]):
            text = f"choose({self._print(piece.cond)}, 1.0*({self._print(piece.expr)}), 1.0*({text}))"
        return str(text)

    def _print_Relational(self, expr: sp.Rel) -> str:
        return f"(({self._print(expr.lhs)}) {expr.rel_op} ({self._print(expr.rhs)}))"

    def _print_And(self, expr: sp.And) -> str:
        return f"({' & '.join(map(self._print, expr.args))})"

    def _print_Or(self, expr: sp.Or) -> str:
        return f"({' | '.join(map(self._print, expr.args))})"


def _on_the_real_line(expression: sp.Expr) -> sp.Expr:
    """Work out the derivatives of abs and sign that SymPy leaves open where it cannot tell that u/k is real."""
    if not expression.has(sp.Derivative):
        return expression
    real = expression.replace(sp.re, lambda z: z).replace(sp.im, lambda _: sp.S.Zero)
    return real.replace(sp.Derivative, lambda z, *by: sp.S.Zero if isinstance(z, sp.sign) else sp.diff(z, *by))


def straight_line(assignments: Iterable[tuple[str, sp.Expr]], prefix: str = "_s") -> list[str]:
    """Lines that give each target its expression, with common parts computed once. Functions go through `numpy`."""
    targets, expressions = zip(*assignments, strict=True)
    shared, reduced = sp.cse([_on_the_real_line(sp.sympify(e)) for e in expressions], sp.numbered_symbols(prefix))
    show = _Printer().doprint
    return [f"{target} = {show(value)}" for target, value in (*shared, *zip(targets, reduced, strict=True))]


def function_source(
    name: str,
    arguments: Sequence[sp.Symbol],
    result: sp.Expr | Sequence[sp.Expr],
    signals: Iterable[tuple[sp.Symbol, sp.Expr]] = (),
) -> str:
    """The source of a function that returns one expression, or a tuple of them, always as floats.

    Arguments are renamed by position, so users' names never reach generated code. `signals` are named values
    that are computed first, and each may hold the earlier ones.
    """
    many = isinstance(result, Sequence)
    renamed = {symbol: sp.Symbol(f"_a{i}", real=True) for i, symbol in enumerate(arguments)}
    header = f"def {name}({', '.join(map(str, renamed.values()))}):\n"
    body = []
    for i, (signal, value) in enumerate(signals):
        body += straight_line([(f"_v{i}", value.xreplace(renamed))])
        renamed[signal] = sp.Symbol(f"_v{i}", real=True)
    expressions = [sp.sympify(e).xreplace(renamed) for e in (result if many else [result])]
    outputs = {f"_r{i}": sp.Float(e.evalf(20), 20) if e.is_number else e for i, e in enumerate(expressions)}
    body += [*straight_line(outputs.items()), f"return {', '.join(outputs)}{',' if many else ''}"]
    return header + "".join(f"    {x}\n" for x in body)

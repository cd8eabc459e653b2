"""The printer of C. It works on SymPy's own values: reach it through `stand_in_module`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import sympy as sp
from sympy.printing.c import C99CodePrinter


class _Printer(C99CodePrinter):
    """Every number is a double, so that no quotient is of integers and no product overflows."""

    def _print_Integer(self, number: sp.Expr) -> str:
        return repr(float(number))

    _print_Float = _print_NumberSymbol = _print_Pi = _print_Exp1 = _print_Zero = _print_Integer

    def _print_Piecewise(self, expression: sp.Piecewise) -> str:
        text = self._print(expression.args[-1].expr)
        for piece in reversed(expression.args[:-1]):
            text = f"({self._print(piece.cond)} ? {self._print(piece.expr)} : {text})"
        return str(text)


def c_code(
    expressions: Sequence[sp.Expr],
    places: dict[sp.Symbol, sp.Symbol],
    signals: Iterable[tuple[sp.Symbol, sp.Expr]] = (),
) -> tuple[list[str], list[str]]:
    """Statements that compute the common parts, and the C code of `expressions`, which may hold `signals`.

    `places` says where C keeps each other symbol.
    """
    shared, reduced = sp.cse(expressions, sp.numbered_symbols("part", cls=sp.Dummy))
    shared = [*signals, *shared]
    parts = {name: sp.Symbol(f"part{number}") for number, (name, _) in enumerate(shared)}
    printer = _Printer({"math_macros": {}})

    def printed(expression: sp.Expr) -> str:
        return str(printer.doprint(expression.xreplace(places | parts)))

    statements = [f"const double {parts[name]} = {printed(value)};" for name, value in shared]
    return statements, [printed(expression) for expression in reduced]

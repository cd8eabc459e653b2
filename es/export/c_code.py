"""A `Program` as one file of C99."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import NamedTuple

import sympy as sp
from jinja2 import Environment
from sympy.printing.c import C99CodePrinter

from es.export.program import Program
from solvers.runtime.printing import Signals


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


def _identifiers(names: Iterable[object]) -> dict[str, str]:
    """Distinct C names. Whatever a user's name holds besides ASCII letters and digits becomes an underscore."""
    found: dict[str, str] = {}
    for name in map(str, names):
        plain = re.sub(r"[^A-Za-z0-9]+", "_", name.removeprefix("law.")).rstrip("_") + "_"
        while plain in found.values():
            plain += "_"
        found[name] = plain
    return found


class _Code(NamedTuple):
    """The `statements` that compute common parts, and then the C `expressions` that are wanted."""

    statements: list[str]
    expressions: list[str]


def _computed(expressions: Sequence[sp.Expr], places: dict[sp.Symbol, sp.Symbol], signals: Signals = ()) -> _Code:
    """The C code of `expressions`, which may hold `signals`. `places` says where C keeps each other symbol."""
    shared, reduced = sp.cse(expressions, sp.numbered_symbols("part", cls=sp.Dummy))
    shared = [*signals, *shared]
    parts = {name: sp.Symbol(f"part{number}") for number, (name, _) in enumerate(shared)}
    printer = _Printer({"math_macros": {}})

    def printed(expression: sp.Expr) -> str:
        return str(printer.doprint(expression.xreplace(places | parts)))

    statements = [f"const double {parts[name]} = {printed(value)};" for name, value in shared]
    return _Code(statements, [printed(expression) for expression in reduced])


def c_source(program: Program, description: Sequence[str]) -> str:
    """The file, under a comment with the lines of `description`."""
    own = (*program.constants, *program.readings, *program.states, *program.buffers)
    names = _identifiers(own)
    places = {name: f"espinn_{names[name.name]}" for name in program.constants}
    places |= {name: f"self->{names[name.name]}" for name in (*program.readings, *program.states)}
    places |= {name: f"self->{names[name.name]}[self->{names[name.name]}at]" for name in program.buffers}
    symbols = {name: sp.Symbol(place) for name, place in places.items()}
    start = _computed(program.starts, symbols)
    step = _computed(program.results, symbols, program.signals.items())

    inputs = len(program.theta)
    outputs = len(program.readings) - 1
    arguments = ["y", "Theta"] if outputs == 1 else ["y", *(f"Theta[{i}]" for i in range(outputs))]
    template = (resources.files(__package__) / "controller.c.jinja").read_text(encoding="utf-8")
    return (
        Environment(trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
        .from_string(template)
        .render(
            description=[_commented(line) for line in description],
            interval=repr(program.interval),
            constants={places[name]: repr(value) for name, value in program.constants.items()},
            readings=[
                (names[name.name], argument, repr(float(first)), name in program.needed)
                for (name, first), argument in zip(program.readings.items(), arguments, strict=True)
            ],
            states=[names[name.name] for name in program.states],
            buffers={names[name.name]: int(buffer.lag) for name, buffer in program.buffers.items()},
            estimates=[name.rstrip("_") for name in _identifiers(program.reported).values()],
            inputs=inputs,
            start_parts=start.statements,
            starts=start.expressions,
            step_parts=step.statements,
            results=step.expressions,
        )
    )


def _commented(text: str) -> str:
    """One line that cannot end its comment, open another, or run on into the next line."""
    escaped = text.encode("ascii", "backslashreplace").decode()
    # A space replaces each control character. It also goes into */, /* and ?? (a trigraph), and after a last backslash.
    return re.sub(r"[\x00-\x1f]|(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)|(?<=\\)$", " ", escaped)

"""Straight-line source from SymPy expressions, a few assignments at a time."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping

from es.objective import Theta
from solvers.runtime.printing import straight_line
from solvers.runtime.symbolic import sp


class Writer:
    """Collects assignments. Whatever depends on constants alone is moved into `p`, to be computed once."""

    def __init__(self, objective: sp.Expr | None) -> None:
        self.map = objective
        self.lines: list[str] = []
        self.hoisted: dict[sp.Expr, sp.Symbol] = {}
        self.variables: set[sp.Symbol] = set()

    def _named(self, *names: str) -> list[sp.Symbol]:
        symbols = [sp.Symbol(f"_{name}") for name in names]
        self.variables.update(symbols)
        return symbols

    def unpack(self, source: str, count: int) -> list[sp.Symbol]:
        """Name the first entries of the tuple `source`."""
        symbols = self._named(*(f"{source}{i}" for i in range(count)))
        self.lines += [f"{name} = {source}[{i}]" for i, name in enumerate(symbols)]
        return symbols

    def _varies(self, expression: sp.Expr) -> bool:
        return not self.variables.isdisjoint(expression.free_symbols)

    def hoist(self, expression: sp.Expr) -> sp.Expr:
        """The expression with each of its largest constant parts replaced by an entry of `p`."""
        if isinstance(expression, sp.Piecewise) and self._varies(expression):
            pieces = (map(self.hoist, piece.args) for piece in expression.args)
            return sp.Piecewise(*map(tuple, pieces), evaluate=False)
        if not isinstance(expression, sp.Expr):  # A condition, which stays one.
            return expression.func(*map(self.hoist, expression.args)) if expression.args else expression
        if not self._varies(expression):
            return self.hoisted.setdefault(expression, sp.Symbol(f"p[{len(self.hoisted)}]"))
        if expression.is_Add or expression.is_Mul:
            moving = [term for term in expression.args if self._varies(term)]
            fixed = expression.func(*(term for term in expression.args if term not in moving))
            return expression.func(fixed if fixed.is_Integer else self.hoist(fixed), *map(self.hoist, moving))
        if expression.is_Pow:
            exponent = expression.exp if expression.exp.is_number else self.hoist(expression.exp)
            return self.hoist(expression.base) ** exponent
        return expression.func(*map(self.hoist, expression.args), evaluate=False) if expression.args else expression

    def let(self, *expressions: sp.Expr) -> list[sp.Symbol]:
        """Assign each expression to a new variable. Terms that they have in common are computed once."""
        targets = self._named(*(f"v{len(self.variables) + i}" for i in range(len(expressions))))
        if targets:
            hoisted = [self.hoist(sp.sympify(expression)) for expression in expressions]
            self.lines += straight_line(list(zip(map(str, targets), hoisted, strict=True)), f"{targets[0]}_")
        return targets

    def assign(self, expression: sp.Expr) -> sp.Symbol:
        """`let` for one expression."""
        return self.let(expression)[0]

    def assign_each(self, expressions: Mapping[Hashable, sp.Expr]) -> dict[Hashable, sp.Expr]:
        """`let` for named expressions."""
        return dict(zip(expressions, self.let(*expressions.values()), strict=True))

    def objective(self, at: sp.Expr, time: sp.Expr | None) -> sp.Symbol:
        """Assign y at Θ = `at`, by the map's expression or else by a call, which may take the `time` too."""
        if self.map is not None:
            return self.assign(self.map.xreplace({Theta: at}))
        arguments = self.let(at) if time is None else self.let(at, time)
        self.lines.append(f"{arguments[0]} = call_each(address, {', '.join(map(str, arguments))})")
        return arguments[0]

    def early(self, expression: sp.Expr, late: sp.Symbol | None) -> sp.Expr:
        """A linear expression, with all but its term in `late` summed first, so that the processor need not wait."""
        if late is None:
            return self.assign(expression)
        return self.assign(expression.xreplace({late: 0})) + expression.diff(late) * late

    def function(self, header: str, *results: Iterable[sp.Expr]) -> str:
        """Close the lines so far as a function that returns each of `results` as a tuple."""
        tuples = []
        for group in results:
            entries = "".join(f"{name}, " for name in self.let(*group))
            tuples.append(f"({entries})")
        body = [*self.lines, f"return {', '.join(tuples)}"]
        self.lines = []
        return f"@traced\ndef {header}:\n" + "".join(f"    {line}\n" for line in body)

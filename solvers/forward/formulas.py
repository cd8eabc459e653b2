"""An input or a state that the user typed as an expression, and the places where it may hide a narrow feature."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import sympy as sp

from solvers.forward.problem import evaluator
from solvers.parameters import Array
from solvers.plant.notation import Vocabulary, parse
from solvers.runtime.clock import compiling
from solvers.system.normal_form import System

_SCAN = 4099
_ROUNDS, _SECTIONS = 6, 64
_MOST_LANDMARKS = 2000


@dataclass(frozen=True)
class Formula:
    """An expression in x or in t, and the plant's parameters.

    Attributes:
        switches: parts of the expression, and their slopes. A pulse, however narrow, lies where one changes sign.
    """

    system: System
    expression: sp.Expr
    switches: tuple[sp.Expr, ...]

    def __call__(self, at: Array, p: Array) -> Array:
        return self._evaluate(self.expression, at, p)

    def _evaluate(self, expression: sp.Expr, at: Array, p: Array) -> Array:
        if expression.is_number and expression.has(sp.I):
            return np.full(len(at), complex(expression))
        return evaluator(self.system, (expression,))(at, at, *p)[0] + 0 * at

    @np.errstate(all="ignore")
    def landmarks(self, p: Array, start: float, end: float) -> Array:
        """Where a switch changes sign. Each round keeps the first of some equal sections in which it does."""
        found = [np.empty(0)]
        for switch in self.switches:
            grid = np.linspace(start, end, _SCAN)
            positive = self._evaluate(switch, grid, p) > 0
            changes = np.flatnonzero(positive[1:] != positive[:-1])[:_MOST_LANDMARKS]
            low = grid[changes]
            width = grid[1] - grid[0]
            for _ in range(_ROUNDS * bool(len(changes))):
                width /= _SECTIONS
                ends = low[:, None] + width * np.arange(1, _SECTIONS + 1)
                changed = (self._evaluate(switch, ends.ravel(), p) > 0).reshape(ends.shape) != positive[changes, None]
                changed[:, -1] = True
                low = low + width * changed.argmax(axis=1)
            found.append(low)
        return np.concatenate(found)


@lru_cache(maxsize=64)
@compiling()
def formula(role: str, text: str, system: System, variable: sp.Symbol) -> Formula:
    """Read the text, in which `rest` is zero. `role` names it in errors."""
    known = replace(Vocabulary.of((variable, *system.symbols)), complex=len(system.inputs) == 2)
    expression = parse(role, "0" if text == "rest" else text, known)
    # Only what stands inside a function, a power or a comparison can be sharpened by it.
    inner = {part.lhs - part.rhs for part in expression.atoms(sp.Rel)}
    for part in expression.atoms(sp.Function, sp.Pow, sp.Min, sp.Max):
        if isinstance(part, sp.Min | sp.Max):
            inner.add(part.args[0] - part.args[1])
        elif not isinstance(part, sp.Piecewise | sp.sin | sp.cos):
            inner.add(part.args[0])
    real = [part for part in sorted(inner, key=str) if part.has(variable) and not part.has(sp.I)]
    slopes = [part.diff(variable) for part in real if not part.has(sp.Abs, sp.Min, sp.Max, sp.Piecewise)]
    return Formula(system, expression, tuple(switch for switch in (*real, *slopes) if switch.has(variable)))

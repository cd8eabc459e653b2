"""An input or a state that the user typed as an expression, and the places where it may hide a narrow feature."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from solvers.forward.problem import evaluator
from solvers.parameters import Array
from solvers.plant.notation import Vocabulary, parse
from solvers.runtime.clock import compiling
from solvers.runtime.symbolic import sp
from solvers.system.features import landmarks, switches
from solvers.system.normal_form import System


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

    def landmarks(self, p: Array, start: float, end: float) -> Array:
        """Where a switch changes sign."""
        return landmarks((partial(self._evaluate, switch, p=p) for switch in self.switches), start, end)


@lru_cache(maxsize=64)
@compiling()
def formula(role: str, text: str, system: System, variable: sp.Symbol) -> Formula:
    """Read the text, in which `rest` is zero. `role` names it in errors."""
    known = replace(Vocabulary.of((variable, *system.symbols)), complex=system.parts == 2)
    expression = parse(role, "0" if text == "rest" else text, known)
    return Formula(system, expression, switches(expression, variable))

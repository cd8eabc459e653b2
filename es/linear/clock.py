"""The functions of t in a step. A call of sin or exp would cost more than all the rest of it, so:

    sin kωt, cos kωt                 are read from a table over one period
    other sines, and exponentials    are turned or scaled from each half-step to the next, if linear in t

Whatever else holds t is computed from it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from es.laws.algebra import harmonic_of, linear_form, waves_of
from es.laws.equations import Equations
from es.laws.structure import SINE
from es.linear.writer import Writer
from solvers.plant.notation import symbol, t
from solvers.runtime.symbolic import sp

Reading = dict[sp.Expr, sp.Expr]
"""The value of each function of t, and of t, at one instant."""


class Clock:
    """For some expressions of a law.

    Attributes:
        tabulated: the columns of the table.
        starts: the value at t = 0 of each function that is carried in the state.
    """

    def __init__(self, law: Equations, expressions: Sequence[sp.Expr]) -> None:
        waves = [wave for wave in waves_of(*expressions) if wave != SINE]
        self.tabulated = [SINE, *(wave for wave in waves if harmonic_of(wave))]
        self._rates: dict[sp.Expr, sp.Expr] = {}  # The rate of each carried function's argument.
        growths = sorted(set().union(*(e.atoms(sp.exp) for e in expressions)), key=sp.default_sort_key)
        for function in (*growths, *(wave for wave in waves if not harmonic_of(wave))):
            (argument,) = function.args
            form = linear_form(law, argument)
            if t in form and form.keys() <= {t, sp.S.One}:
                own = [function] if isinstance(function, sp.exp) else [sp.sin(argument), sp.cos(argument)]
                self._rates |= dict.fromkeys(own, form[t])
        # t itself is carried only if something reads it outside those functions.
        hidden = {function: sp.Symbol(f"wave {i}") for i, function in enumerate((*self.tabulated, *self._rates))}
        if any(expression.xreplace(hidden).has(t) for expression in expressions):
            self._rates[t] = sp.S.One
        self.starts = {function: function.xreplace({t: 0}) for function in self._rates}

    def later(self, writer: Writer, now: Mapping[sp.Expr, sp.Expr], share: sp.Expr) -> Reading:
        """The carried functions, a `share` of a step after they were as in `now`."""
        moved = []
        for function, rate in self._rates.items():
            turn = rate * share * symbol("h")
            if function == t:
                moved.append(now[t] + turn)
            elif isinstance(function, sp.exp):
                moved.append(now[function] * sp.exp(turn))
            else:
                # The addition theorem.
                (argument,) = function.args
                slope = now[sp.cos(argument)] if isinstance(function, sp.sin) else -now[sp.sin(argument)]
                moved.append(now[function] * sp.cos(turn) + slope * sp.sin(turn))
        return dict(zip(self._rates, writer.let(*moved), strict=True))

"""The law and the objective as routines for the stepper."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import sympy as sp

from es.law import SIGNALS, Law, equations
from es.objective import Objective, Theta
from solvers.plant.notation import omega, symbol
from solvers.runtime.clock import compiling
from solvers.spectral.routines import routine

LAW_OUTPUTS = ("H_hat", "b", "drift")
"""What the law's routine gives before the rates and the start values of its states."""


class Controller(NamedTuple):
    """The addresses of the law and the map, the names of their numbers, and the counts of states."""

    law: int
    constants: tuple[str, ...]
    states: int
    integrals: int
    objective: int
    own_map: int
    shape: tuple[str, ...]


@cache
@compiling()
def _law(law: Law) -> tuple[int, tuple[str, ...], int, int]:
    """A period mean becomes the growth of a running integral over a period, in which errors cannot build up."""
    stated = equations(law)
    means = {next(s for s, rate in stated.rates.items() if rate.has(past)): past for past in stated.integrands}
    states = [*(state for state in stated.rates if state not in means), *means]
    renamed = {state: state - past for state, past in means.items()}
    rates = [stated.rates[s].subs(means[s], 0) if s in means else stated.rates[s] for s in states]
    # A plant that integrates its input turns an offset into a drift, which this term on the input takes out.
    drift = stated.outputs["b"] / (8 * (symbol("tau") + sp.pi / omega))
    named = {**stated.outputs, "drift": drift}
    with sp.evaluate(False):
        results = [e.xreplace(renamed) for e in (*(named[name] for name in LAW_OUTPUTS), *rates)]
    results += [stated.initial[state] for state in states]
    address = routine((*SIGNALS, *states, *means.values()), stated.constants, results)
    return address, tuple(map(str, stated.constants)), len(states), len(means)


@cache
def _map(expression: sp.Expr, names: tuple[str, ...]) -> int:
    return routine([Theta], [symbol(name) for name in names], [expression])


def controller(law: Law, objective: Objective) -> Controller:
    """The compiled form of a law and a map."""
    if objective.expression is None:
        return Controller(*_law(law), 0, objective.address, ())
    names = tuple(parameter.name for parameter in objective.parameters)
    return Controller(*_law(law), _map(objective.expression, names), 0, names)

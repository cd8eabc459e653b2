"""The law and the objective as routines for the stepper, and the size of each of the law's states."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import sympy as sp

from es.law import SIGNALS, Dimension, Law, equations
from es.objective import Objective, Theta
from es.settings import MOTION
from solvers.parameters import Array, Values
from solvers.plant.notation import omega, symbol
from solvers.runtime.clock import compiling
from solvers.spectral.routines import routine

LAW_OUTPUTS = ("H_hat", "b", "drift")
H_HAT, OFFSET, DRIFT, RATES = range(len(LAW_OUTPUTS) + 1)
"""The rows of the law's results: `LAW_OUTPUTS`, then the rate of each state, then its value at t = 0."""

_PATIENCE = 10.0
"""In radians of the dither, the time over which the law moves Θ by that much."""


class Controller(NamedTuple):
    """One member's law and map: the address of each routine, and the numbers that it takes.

    Attributes:
        own_map: the address of the user's function, in place of `map`, or 0.
        integrals: how many of the law's last `states` are running integrals.
    """

    law: int
    law_numbers: Array
    map: int
    map_numbers: Array
    own_map: int
    states: int
    integrals: int


@dataclass(frozen=True)
class CompiledLaw:
    """A law's routine, the names of its numbers, and the dimension of each state."""

    address: int
    constants: tuple[str, ...]
    dimensions: tuple[Dimension, ...]
    integrals: int

    def units(self, a: Array, omega: Array, map_scale: Array) -> Array:
        """The size of each member's states, where y changes by `map_scale` as Θ moves by `MOTION`·a."""
        bases = np.column_stack([MOTION * a, map_scale, _PATIENCE / omega])
        units = np.prod(bases[:, None] ** np.array(self.dimensions), axis=2)
        units[:, len(self.dimensions) - self.integrals :] /= MOTION  # They sum up signals of the size of the dither.
        return units


@cache
@compiling()
def compiled_law(law: Law) -> CompiledLaw:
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
    dimensions = tuple(stated.dimensions[state] for state in states)
    return CompiledLaw(address, tuple(map(str, stated.constants)), dimensions, len(means))


@cache
def _compiled_map(expression: sp.Expr, names: tuple[str, ...]) -> int:
    return routine([Theta], [symbol(name) for name in names], [expression])


def controllers(law: Law, objective: Objective, values: Values, derived: Values) -> list[Controller]:
    """Each member's controller. `derived` holds the constants of the law that are no settings, or that were chosen."""
    compiled = compiled_law(law)
    law_numbers = np.column_stack([derived[name] if name in derived else values[name] for name in compiled.constants])
    names = tuple(parameter.name for parameter in objective.parameters)
    map_numbers = np.column_stack([values[name] for name in names])
    address = 0 if objective.expression is None else _compiled_map(objective.expression, names)
    states = len(compiled.dimensions)
    return [
        Controller(compiled.address, of_law, address, of_map, objective.address, states, compiled.integrals)
        for of_law, of_map in zip(law_numbers.copy("C"), map_numbers.copy("C"), strict=True)
    ]

"""The law in its periodic steady state. Given one period of a few unknowns, every other signal follows by filtering.

The first unknown is the command Z. The others are the states that no linear filter gives: those that feed back on
themselves in another way, and one of each loop among the rest.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np

from es.laws.algebra import evaluate, linear_form, unclipped
from es.laws.dimensions import Dimension
from es.laws.equations import Max
from es.laws.structure import Structure
from es.objective import Objective, Theta
from es.periodic.periodicity import in_the_long_run
from solvers.parameters import Array
from solvers.planning.dither import analyse
from solvers.runtime.clock import compiling
from solvers.runtime.printing import array_function
from solvers.runtime.symbolic import rewritten, sp

Signals = dict[str, Array]
"""By name: constants of shape (members, 1), and one period at equal steps of shape (members, samples)."""

_STEP = 1e-100


class Jacobian(NamedTuple):
    """A sparse matrix along each member's orbit. `entries` has the shape (members, entries, samples)."""

    rows: Array
    columns: Array
    entries: Array


class Formula:
    """An expression over `Signals`.

    Its derivatives are by the complex step, f′ = Im f(x + ih)/h, which is exact to round-off (Squire and Trapp, SIAM
    Review 40, 1998).
    """

    def __init__(self, expression: sp.Expr) -> None:
        symbols = sorted(expression.free_symbols, key=str)
        self.names = [symbol.name for symbol in symbols]
        # NumPy orders complex numbers by their real parts, so a maximum carries the step where a modulus would not.
        self._function = array_function(
            symbols, rewritten(expression, sp.Abs, lambda part: Max(-part.args[0], part.args[0])), np
        )

    def __call__(self, signals: Mapping[str, Array]) -> Array:
        return np.broadcast_to(self._function(*(signals[name] for name in self.names)), signals["Z"].shape)

    def slope(self, signals: Signals, name: str) -> Array:
        """The derivative with respect to one of its symbols."""
        return self(signals | {name: signals[name] + 1j * _STEP}).imag / _STEP


@dataclass(frozen=True)
class Cascade:
    """A law's states, means and delays, each a filter of the `unknowns` and of those before it in `order`.

    Attributes:
        formulas: each state's rate, then each mean's and each delay's source.
        lags: of each delay.
        command: Z in the others; just Z if that is a state.
        unknowns, starts: the dimension of each, and of all but Z a first guess.
    """

    formulas: dict[str, Formula]
    means: tuple[str, ...]
    lags: dict[str, sp.Expr]
    command: Formula
    unknowns: dict[str, Dimension]
    starts: list[Formula]
    order: tuple[str, ...]
    hessian: Formula

    @property
    def states(self) -> int:
        return len(self.formulas) - len(self.means) - len(self.lags)

    def _gain(self, name: str, signals: Signals) -> Array:
        """From a filter's formula, without its own term, to the filter's output: at each harmonic."""
        frequencies = 1j * signals["omega"] * np.arange(harmonic_count(signals["Z"]))
        if name in self.means:
            return np.asarray(1.0 * (frequencies == 0))
        if name in self.lags:
            return np.asarray(np.exp(-frequencies * evaluate(self.lags[name], signals)))
        return np.asarray(1 / (frequencies - self.formulas[name].slope(signals, name)[:, :1]))

    def sweep(self, signals: Signals, tangents: Signals | None = None) -> None:
        """Add every filter to `signals`, which holds the constants, the unknowns, the times, Θ, y and `y_slope`.

        `tangents` holds changes of the unknowns and Θ, of shape (members, changes, samples), and gets the filters'.
        """
        for name in self.order:
            signals[name] = np.zeros(signals["Z"].shape)
            gain = self._gain(name, signals)
            signals[name] = filtered(self.formulas[name](signals), gain)
            if tangents is not None:
                tangents[name] = filtered(_change(self.formulas[name], signals, tangents), gain[:, None])

    def imbalance(self, name: str, signals: Signals, tangents: Signals) -> tuple[Array, Array]:
        """The residual of an unknown's equation, of shape (members, samples), and its changes, as in `tangents`."""
        formula = self.formulas.get(name, self.command)
        own = signals[name]
        value = formula(signals)
        change = _change(formula, signals, tangents)
        if name not in self.formulas:  # The command, which is no state: Z = f.
            return value - own, change - tangents[name]
        if name in self.means or name in self.lags:  # A mean or a delay: x = filtered f.
            gain = self._gain(name, signals)
            return filtered(value, gain) - own, filtered(change, gain[:, None]) - tangents[name]
        # A state: x′ = f. Its level is taken out before it is differentiated, as that would only add round-off.
        by_phase = 1j * np.arange(harmonic_count(own))
        omega = signals["omega"]
        derivative = omega * filtered(own - own[:, :1], by_phase)
        derivative_change = omega[:, None] * filtered(tangents[name], by_phase)
        return value - derivative, change - derivative_change

    def speed(self, signals: Signals) -> Array:
        """Z′: by the law's formula where there is one, since differencing Z would lose digits."""
        if "Z" in self.formulas:
            return np.array(self.formulas["Z"](signals))
        Z = signals["Z"]
        return filtered(Z - Z[:, :1], 1j * signals["omega"] * np.arange(harmonic_count(Z)))

    def units(self, signals: Signals) -> Signals:
        """The size of each unknown when Z has that of the dither."""
        a = signals["a"]
        return {
            name: unit.size(a, np.ptp(signals["y"], axis=1, keepdims=True), 1 / signals["omega"])
            for name, unit in self.unknowns.items()
        }

    def jacobian(self, signals: Signals) -> Jacobian:
        """The derivatives of `formulas` and the command, by the same variables and Θ.

        Each state is measured in units of its response to a unit change of Z or Θ. Unscaled, Ĥ is of order 1/a, and
        with a small dither it would drown the rest of a perturbation.
        """
        variables = [*self.formulas, "Theta"]
        slopes_by_row = [_slopes(formula, signals, variables) for formula in (*self.formulas.values(), self.command)]
        units = {name: size / signals["a"] for name, size in self.units(signals).items()} | {"Theta": np.ones(1)}
        for name in self.order:
            slopes = slopes_by_row[variables.index(name)]
            sizes = {source: np.abs(slope).max(axis=1, keepdims=True) for source, slope in slopes.items()}
            decay_rate = sizes.pop(name, 1.0)
            # The tiny `_STEP` keeps the unit of a state that nothing drives from being 0.
            units[name] = sum(size * units[source] for source, size in sizes.items()) / decay_rate + _STEP

        rows = []
        columns = []
        entries = []
        for row, slopes in enumerate(slopes_by_row):
            for source, slope in slopes.items():
                rows.append(row)
                columns.append(variables.index(source))
                entries.append(slope * units[source] / units[variables[row]])
        return Jacobian(np.array(rows), np.array(columns), np.stack(entries, axis=1))


def _slopes(formula: Formula, signals: Signals, sources: Iterable[str]) -> Signals:
    """The derivatives of a formula by those `sources` that it holds; y moves with Θ."""
    found = {source: formula.slope(signals, source) for source in sources if source in formula.names}
    if "y" in formula.names:
        found["Theta"] = found.get("Theta", 0) + formula.slope(signals, "y") * signals["y_slope"]
    return found


def _change(formula: Formula, signals: Signals, tangents: Signals) -> Array:
    """The changes of a formula under those in `tangents`, by the chain rule."""
    terms = [slope[:, None] * tangents[source] for source, slope in _slopes(formula, signals, tangents).items()]
    return np.asarray(sum(terms[1:], terms[0]) if terms else 0 * tangents["Theta"])


def harmonic_count(samples: Array) -> int:
    """How many harmonics, the mean included, periodic signals along the last axis hold."""
    return int(samples.shape[-1]) // 2 + 1


def spectrum(samples: Array) -> Array:
    """All those harmonics."""
    return analyse(samples, harmonic_count(samples))


def filtered(samples: Array, gain: Array) -> Array:
    """Periodic signals, along the last axis, with each harmonic multiplied by its gain."""
    return np.fft.irfft(np.fft.rfft(samples) * gain, samples.shape[-1])


@cache
@compiling()
def cascade(structure: Structure, unlimited: bool = False) -> Cascade:
    """The cascade of a law. An `unlimited` one lacks the clips on what the law computes from its states."""
    law = structure.equations
    names = {
        name: "Z" if name == structure.command and name in law.states else f"law:{name}" for name in law.definitions
    }
    renamed = {name: sp.Symbol(label, real=True) for name, label in names.items()}

    def released(part: sp.Expr) -> sp.Expr:
        clipped = unclipped(part)
        return clipped[0] if clipped and clipped[0].has(*names) else part

    def formula(expression: sp.Expr) -> Formula:
        free = rewritten(expression, Max, released) if unlimited else expression
        return Formula(in_the_long_run(free).xreplace(renamed))

    def is_filter(name: sp.Symbol) -> bool:
        parts = linear_form(law, law.definitions[name])
        is_own_term_only = not any(part.has(name) for part in parts if part != name)
        return is_own_term_only and (name in parts) == (name in law.states)

    filters = [name for name in names if names[name] != "Z" and is_filter(name)]
    while True:  # Filters that feed each other in a circle have no order, so one of them becomes an unknown.
        needs = {name: [s for s in filters if s != name and law.definitions[name].has(s)] for name in filters}
        try:
            order = tuple(names[name] for name in TopologicalSorter(needs).static_order())
            break
        except CycleError as error:
            filters.remove(error.args[1][0])
    others = [name for name in names if names[name] != "Z" and name not in filters]
    memories = law.states | law.means | law.delays
    return Cascade(
        formulas={names[name]: formula(definition) for name, definition in law.definitions.items()},
        means=tuple(names[name] for name in law.means),
        lags={names[name]: delay.lag for name, delay in law.delays.items()},
        command=formula(structure.command),
        unknowns={"Z": Dimension(Theta=1)} | {names[name]: structure.dimensions[name] for name in others},
        starts=[Formula(memories[name].start) for name in others],
        order=order,
        hessian=formula(law.reported.get("Hhat", sp.Symbol("missing"))),
    )


@cache
@compiling()
def map_and_slope(objective: Objective) -> Callable[[Signals], tuple[Array, Array]]:
    """y and dy/dΘ at the signal `Theta`. A user's function is differenced on a scale far below the dither's."""
    if objective.expression is not None:
        formula = Formula(objective.expression)
        return lambda signals: (formula(signals), formula.slope(signals, Theta.name))
    own = np.vectorize(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(objective.address), otypes=[float])

    def differenced(signals: Signals) -> tuple[Array, Array]:
        at = signals[Theta.name]
        step = signals["a"] / 256
        near, far = (own(at + k * step) - own(at - k * step) for k in (1, 2))
        return own(at), (8 * near - far) / (12 * step)  # The central difference of fourth order.

    return differenced

"""The law in its periodic steady state. Given one period of Z, every other signal follows by filtering."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from graphlib import TopologicalSorter

import numpy as np
import sympy as sp

from es.law import Law, equations
from es.objective import Objective, Theta
from solvers.parameters import Array
from solvers.runtime.clock import compiling
from solvers.runtime.printing import array_function

Signals = dict[str, Array]
"""By name: constants of shape (members, 1), and one period at equal steps of shape (members, samples)."""

_STEP = 1e-100


class Formula:
    """An expression over `Signals`, with derivatives by the complex step, which are exact to round-off."""

    def __init__(self, expression: sp.Expr) -> None:
        symbols = sorted(expression.free_symbols, key=str)
        self.names = [symbol.name for symbol in symbols]
        self._function = array_function(symbols, expression, np)

    def __call__(self, signals: Mapping[str, Array]) -> Array:
        return np.broadcast_to(self._function(*(signals[name] for name in self.names)), signals["Z"].shape)

    def slope(self, signals: Signals, name: str) -> Array:
        """The derivative with respect to one of its symbols."""
        return self(signals | {name: signals[name] + 1j * _STEP}).imag / _STEP


@dataclass(frozen=True)
class Cascade:
    """A law's states, each a first-order filter or a period mean of those before it in `order`.

    Attributes:
        formulas: each filter's rate, with Z first, and then each mean's integrand.
        order: all but Z, ending with U.
    """

    formulas: dict[str, Formula]
    means: tuple[str, ...]
    order: tuple[str, ...]
    hessian: Formula

    def sweep(self, signals: Signals, tangents: Signals | None = None) -> None:
        """Add every state to `signals`, which holds the constants, Z, y, `y_slope` and what the law reads.

        `tangents` holds changes of Z and `Theta_hat`, of shape (members, changes, samples), and gets the states'.
        """
        shape = signals["Z"].shape
        frequencies = 1j * signals["omega"] * np.arange(shape[1] // 2 + 1)
        for name in self.order:
            formula = self.formulas[name]
            signals[name] = np.zeros(shape)
            if name in self.means:
                gain = 1.0 * (frequencies == 0)
            else:
                gain = 1 / (frequencies - formula.slope(signals, name)[:, :1])
            signals[name] = filtered(formula(signals), gain)
            if tangents is not None:
                slopes = self.slopes(name, signals, tangents)
                forcing = sum(slope[:, None] * tangents[source] for source, slope in slopes.items())
                tangents[name] = filtered(np.asarray(forcing), gain[:, None])

    def slopes(self, name: str, signals: Signals, sources: Iterable[str]) -> Signals:
        """The derivatives of a state's formula by those `sources` that it holds; y moves with `Theta_hat`."""
        formula = self.formulas[name]
        found = {source: formula.slope(signals, source) for source in sources if source in formula.names}
        if "y" in formula.names:
            found["Theta_hat"] = found.get("Theta_hat", 0) + formula.slope(signals, "y") * signals["y_slope"]
        return found

    def jacobian(self, signals: Signals) -> tuple[Array, Array, Array]:
        """(rows, columns, entries) of the derivative of `formulas` by the states and Θ, along one period.

        Each state is measured in units of its response to a unit change of Z or Θ. Unscaled, Ĥ is of order 1/a, and
        with a small dither it would drown the rest of a perturbation.
        """
        variables = [*self.formulas, "Theta_hat"]
        found = {name: self.slopes(name, signals, variables) for name in self.formulas}
        units: dict[str, Array | float] = {"Z": 1.0, "Theta_hat": 1.0}
        for name in self.order:
            sizes = {source: np.abs(slope).max(axis=1, keepdims=True) for source, slope in found[name].items()}
            corner = sizes.pop(name, 1.0)
            units[name] = sum(size * units[source] for source, size in sizes.items()) / corner + _STEP
        entries = [
            (row, variables.index(source), slope * units[source] / units[name])
            for row, name in enumerate(self.formulas)
            for source, slope in found[name].items()
        ]
        rows, columns, slopes = zip(*entries, strict=True)
        return np.array(rows), np.array(columns), np.stack(slopes, axis=1)


def filtered(samples: Array, gain: Array) -> Array:
    """Periodic signals, along the last axis, with each harmonic multiplied by its gain."""
    return np.fft.irfft(np.fft.rfft(samples) * gain, samples.shape[-1])


@cache
@compiling()
def cascade(law: Law) -> Cascade:
    """The cascade of a law, from its `equations`."""
    stated = equations(law)
    means = {
        state.name: integrand
        for past, integrand in stated.integrands.items()
        for state, rate in stated.rates.items()
        if rate.has(past)
    }
    filters = {state.name: rate for state, rate in stated.rates.items() if state.name not in means}
    formulas = {name: Formula(expression) for name, expression in (filters | means).items()}
    later = [name for name in formulas if name != "Z"]
    needs = {name: [other for other in later if other != name and other in formulas[name].names] for name in later}
    order = tuple(TopologicalSorter(needs).static_order())
    return Cascade(formulas, tuple(means), order, Formula(stated.outputs["H_hat"]))


@cache
@compiling()
def map_and_slope(objective: Objective) -> Callable[[Signals], tuple[Array, Array]]:
    """y and dy/dΘ at the signal `Theta`. A user's function is differenced on a scale far below the dither's."""
    if objective.expression is not None:
        formula = Formula(objective.expression)
        return lambda signals: (formula(signals), formula.slope(signals, Theta.name))
    own = np.vectorize(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(objective.address), otypes=[float])

    def differenced(signals: Signals) -> tuple[Array, Array]:
        at, step = signals[Theta.name], signals["a"] / 256
        near, far = (own(at + k * step) - own(at - k * step) for k in (1, 2))
        return own(at), (8 * near - far) / (12 * step)

    return differenced

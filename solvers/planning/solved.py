"""The planning problem solved for its highest derivative, ∂ₓᵐu = g, with its data at x = 0 and its scale in x."""

from __future__ import annotations

from functools import cache

import numpy as np
import sympy as sp

from solvers.parameters import Array, Values, size, take
from solvers.planning.problem import Sideways
from solvers.plant.notation import FIELD, omega, t, u, u_t, u_tt, u_x, x
from solvers.runtime.clock import compiling
from solvers.runtime.printing import array_function

_ORDERS = {u: (0, 0), u_x: (1, 0), u_t: (0, 1), u_tt: (0, 2)}
_ROUGHEST = 128
"""The most radians that a coefficient counts for. A jump would count for any number."""


class Solved:
    """The form in which a method marches the problem.

    Attributes:
        g, partials: the highest derivative in x, and its derivatives by the `fields`.
        fields, terms: the derivatives of u that g takes, and their orders in (x, t).
        singular: whether a coefficient is infinite at x = 0.
    """

    def __init__(self, problem: Sideways) -> None:
        self.problem, self.order = problem, problem.order
        top = FIELD[self.order]
        self.g = -problem.residual.subs(top, 0) / problem.residual.diff(top)
        self.fields = [field for field in _ORDERS if self.g.has(field)]
        self.partials = [self.g.diff(field) for field in self.fields]
        self.terms = tuple(_ORDERS[field] for field in self.fields)
        self.arguments = (*self.fields, x, t, *problem.symbols)
        self.singular = self.g.subs(x, 0).has(sp.zoo, sp.nan)
        self._sampled = array_function(self.arguments, [self.g, *self.partials], np)
        self._samples = 2048 if self.g.has(x) else 1
        self._start = array_function(problem.symbols, [c for data in problem.start for c in _harmonics(data)], np)

    def start(self, table: Array) -> Array:
        """Harmonics 0 to 2 of the data at x = 0, of shape (members, m, 3)."""
        parts = np.empty((len(table), self.order * 6))
        for column, part in zip(parts.T, self._start(*table.T), strict=True):
            column[:] = part
        return parts.view(complex).reshape(-1, self.order, 3)

    def radians(self, values: Values) -> Array:
        """How far the first harmonic, or a coefficient, turns, grows or decays along x, with the state as at x = 0.

        Coefficients are sampled finely: two resolutions would agree if both stepped over a narrow feature.
        """
        pieces = range(0, size(values), 2**20 // self._samples)
        with np.errstate(all="ignore"):
            return np.concatenate([self._radians(take(values, slice(i, i + pieces.step))) for i in pieces])

    def _radians(self, values: Values) -> Array:
        table, omega = self.problem.table(values), values["omega"][:, None]
        length = self.problem.plant.evaluate(self.problem.length, values)[:, None]
        places = length * (np.arange(self._samples) + 0.5) / self._samples
        start = self.start(table)
        swing = np.abs(start[..., 1:2])
        fields = [
            swing[:, 0] * omega**in_t if in_t else (start[..., :1].real + swing)[:, in_x] for in_x, in_t in self.terms
        ]
        g, *partials, _ = np.broadcast_arrays(*self._sampled(*fields, places, 0.0, *table.T[..., None]), places)
        sizes = np.zeros((self.order, *places.shape))
        for (in_x, in_t), partial in zip(self.terms, partials, strict=True):
            sizes[in_x] += np.abs(partial) * omega**in_t
        turns = np.max([length * part ** (1 / (self.order - n)) for n, part in enumerate(sizes)], axis=(0, 2))
        for coefficient in (g, *partials) if self._samples > 1 else ():
            roughness = np.abs(np.diff(coefficient, 4)).max(axis=1) / np.abs(coefficient).max(axis=1)
            turns = np.fmax(turns, np.minimum(self._samples * roughness**0.25, _ROUGHEST))
        return turns


def _harmonics(data: sp.Expr) -> list[sp.Expr]:
    """The real and imaginary parts of harmonics 0 to 2. Found symbolically, a large mean costs them no digits."""
    z, unit = sp.Dummy(), sp.Dummy()
    waves = {sp.sin(omega * t): unit * (1 / z - z) / 2, sp.cos(omega * t): (1 / z + z) / 2}
    series = sp.expand(data.xreplace(waves)).subs(unit**2, -1)
    return [(2 if k else 1) * series.coeff(z, k).coeff(unit, n) for k in range(3) for n in range(2)]


@cache
@compiling()
def solved(problem: Sideways) -> Solved:
    """The problem in that form, made once."""
    return Solved(problem)

"""The largest Floquet multiplier μ, as the outermost eigenvalue of the period map.

Arnoldi's process finds the outer eigenvalues first and needs no guess, so it cannot settle on a small one as a
root search of the Hill determinant can (Saad, Numerical Methods for Large Eigenvalue Problems, chapter 6). All here
is in terms of the exponent ln |μ| per period. Three things are refined, from the inside out:

1. The Krylov space grows until its outermost Ritz value has settled.
2. If it does not, the map is taken over three times as many periods, which spreads the multipliers apart.
3. The time steps are doubled and the plant gets more modes, until two such levels agree.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from es.periodic.monodromy import SteppedPlant, Tangent, arnoldi, perturbation_size
from es.periodic.sampled import STAGES, STENCIL, Sampled
from solvers.linear.delays import lagrange
from solvers.parameters import Array
from solvers.planning.dither import synthesise
from solvers.refinement import refine_one

TOLERANCE = 1e-5
"""Two resolutions must agree this well in ln μ, and in ln μ per `response_time` where the period is shorter."""

MOST_STEPS = 2**16
"""Steps per period."""

MOST_PAST = 2**21
"""Steps in the delay."""

MOST_WORK = 2e9
"""Arithmetic in one application of the map, which covers many periods behind a long delay."""

_KRYLOV_DIMENSIONS = (10, 14, 20, 28, 40)
_LEVELS = 7
_MOST_MAPS = 6
"""At one level, so many maps over ever more periods are tried."""

_KRYLOV_SHARE = 1e-3
"""The share of the tolerance that Arnoldi's process may use up."""

_NO_DELAYS = lagrange(np.zeros((0, len(STAGES))), STENCIL)


@dataclass(frozen=True)
class Linearised:
    """One member's law about its orbit.

    Attributes:
        states, means: how many of each the law has.
        rows, columns: where the Jacobian has entries, as in `Tangent`.
        harmonics: the Fourier coefficients of each entry, of shape (entries, harmonics).
        response_time: ten time constants of the command's low-pass, which is one second at the paper's settings.
        lags: of the law's delays, in seconds.
    """

    states: int
    means: int
    rows: Array
    columns: Array
    harmonics: Array
    period: float
    response_time: float
    lags: Array = field(default_factory=lambda: np.zeros(0))

    def on_grid(self, steps: int) -> Tangent:
        """The law on so many steps a period, as `monodromy.advance` takes it."""
        step = self.period / steps
        is_rate = self.rows < self.states
        at_half_steps = synthesise(self.harmonics, 2 * steps) * np.where(is_rate, step, 1)[:, None]
        with_both_ends = np.hstack([at_half_steps, at_half_steps[:, :1]])
        newest, weights = lagrange(self.lags[:, None] / step - STAGES, STENCIL) if len(self.lags) else _NO_DELAYS
        return Tangent(
            states=self.states,
            means=self.means,
            rows=self.rows,
            columns=self.columns,
            table=np.ascontiguousarray(with_both_ends.T),
            rate_entries=int(np.count_nonzero(self.rows < self.states + self.means)),
            newest=newest,
            weights=weights,
            depth=int(newest.max(initial=0)) + STENCIL,
        )

    def fewest_steps(self) -> int:
        """A power of two of steps per period that holds the Jacobian's harmonics and keeps every filter stable."""
        is_own_decay = (self.rows == self.columns) & (self.rows < self.states)
        fastest_decay = np.abs(self.harmonics[is_own_decay, 0]).max(initial=0)
        # Runge–Kutta is stable up to 2.8 time constants a step.
        needed = max(32, self.harmonics.shape[1], fastest_decay * self.period / 2)
        return int(2 ** np.ceil(np.log2(needed)))


class PlantOnGrids(NamedTuple):
    """One member's plant, as the period map needs it.

    Attributes:
        sample: gives the plant on so many steps a period, at a level that makes it finer in space.
        delay: how far back it reads its input, in seconds.
        unmoved_exponent: ln |μ| of a mode that the samplings leave out, or −∞. The result cannot be less.
    """

    sample: Callable[[int, int], Sampled]
    delay: float
    unmoved_exponent: float


class _Estimate(NamedTuple):
    """ln |μ| per period, and how far Arnoldi's process may still move it."""

    exponent: float
    doubt: float


_UNKNOWN = _Estimate(np.nan, np.nan)


def largest_exponent(law: Linearised, plant: PlantOnGrids) -> float:
    """ln |μ| of the largest multiplier; NaN if it does not meet `TOLERANCE`."""
    search = _Search(law, plant)
    refine_one(search.levels(), search.estimate, search.has_settled)
    return search.exponent


class _Search:
    """The search for one member's exponent. What one level has needed of Arnoldi's process, the next starts with."""

    def __init__(self, law: Linearised, plant: PlantOnGrids) -> None:
        self.exponent = np.nan
        self._law = law
        self._plant = plant
        self._allowed = TOLERANCE * min(1.0, law.period / law.response_time)
        self._delay = max(plant.delay, law.lags.max(initial=0.0))
        # Behind a long delay, many multipliers are nearly equal over a single period.
        self._periods = max(1, int(self._delay / law.period / 3))
        self._dimension = _KRYLOV_DIMENSIONS[0]

    def levels(self) -> list[int]:
        """Those that are within the limits. Each has twice the steps of the one before."""
        most_steps: float = MOST_STEPS
        if self._delay:
            most_steps = min(most_steps, MOST_PAST * self._law.period / self._delay)
        return [level for level in range(_LEVELS) if self._steps(level) <= most_steps]

    def _steps(self, level: int) -> int:
        return self._law.fewest_steps() << level

    def estimate(self, level: int) -> _Estimate:
        steps = self._steps(level)
        law = self._law.on_grid(steps)
        plant = SteppedPlant.of(self._plant.sample(steps, level))
        work_per_period = steps * (plant.matrix.size + 100)
        aim = self._allowed * _KRYLOV_SHARE
        for _ in range(_MOST_MAPS):
            if self._periods * work_per_period > MOST_WORK:
                return _UNKNOWN
            found, self._dimension = _outermost(law, plant, self._periods, self._dimension, aim)
            if found.exponent + found.doubt < self._plant.unmoved_exponent:
                return _Estimate(self._plant.unmoved_exponent, 0.0)
            if not found.doubt > aim:  # NaN ends here too.
                break
            self._periods *= 3
        return found

    def has_settled(self, coarse: _Estimate, fine: _Estimate) -> bool:
        """Whether two levels agree. If so, they give `exponent`."""
        change = fine.exponent - coarse.exponent
        if not abs(change) + fine.doubt < self._allowed * max(1.0, abs(fine.exponent)):
            return False
        self.exponent = fine.exponent + change / 15  # Richardson's extrapolation, for steps of fourth order.
        return True


def _outermost(law: Tangent, plant: SteppedPlant, periods: int, least: int, aim: float) -> tuple[_Estimate, int]:
    """The estimate from the map over so many `periods`, and the dimension of the Krylov space that it took.

    That space grows from the dimension `least` until the doubt is at most `aim`.
    """
    size = perturbation_size(law, plant)
    most = _KRYLOV_DIMENSIONS[-1]
    basis = np.empty((most + 1, size))
    hessenberg = np.zeros((most + 1, most))
    basis[0] = _random_unit_vector(size)
    built = 0
    for dimension in _KRYLOV_DIMENSIONS[_KRYLOV_DIMENSIONS.index(least) :]:
        arnoldi(basis, hessenberg, built, dimension, periods, law, plant)
        built = dimension
        if not np.isfinite(hessenberg).all():
            return _UNKNOWN, least
        ritz_values, ritz_vectors = np.linalg.eig(hessenberg[:built, :built])
        residuals = hessenberg[built, built - 1] * np.abs(ritz_vectors[-1])
        largest = np.abs(ritz_values).max()
        # An inner Ritz value that has not settled may yet move outwards by its residual.
        reach = (np.abs(ritz_values) + residuals).max()
        doubt = (reach / largest - 1) / periods
        if doubt <= aim:
            break
    return _Estimate(float(np.log(largest) / periods), float(doubt)), built


@lru_cache(maxsize=16)
def _random_unit_vector(size: int) -> Array:
    """Always the same one, so that a member's result can be repeated."""
    vector = np.random.default_rng(0).standard_normal(size)
    return vector / np.linalg.norm(vector)

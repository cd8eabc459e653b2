"""One member of a forward solve, as every scheme gets it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from solvers.forward.curve import Curve
from solvers.forward.narrow import NOTHING_NARROW, Narrow
from solvers.parameters import Array
from solvers.plant.description import Plant
from solvers.plant.notation import sigma, t, x
from solvers.runtime.clock import compiling
from solvers.runtime.printing import array_function
from solvers.runtime.symbolic import sp
from solvers.system.normal_form import System, xi

BLOW_UP = 1e15
"""A solution counts as blown up once it has outgrown its data and the tolerance by this factor."""

REST = Curve.periodic(0.0, [0.0], 1.0)
"""Zero on 0 ≤ ξ ≤ 1. Code that sees this very object skips the work."""

_SOURCE_POINTS = np.linspace(0.03, 0.97, 9)


class Units(NamedTuple):
    """One member's `Scales`: its natural time, and the size of each unknown and row per unit of output."""

    time: float
    unknowns: Array
    rows: Array


class Start(NamedTuple):
    """The state at t = 0, which need not fit the conditions.

    Attributes:
        values: a curve in ξ for each field of the system, then a constant one for each lumped state.
        rates: their derivatives in t, which are read only where an unknown is of second order in t.
        periodic: whether this lies on the periodic motion under the input, so that no transient follows.
        mean_output: r of that motion, from which a plant without fields finds its own state.
    """

    values: tuple[Curve, ...]
    rates: tuple[Curve, ...]
    periodic: bool = False
    mean_output: float = 0.0


class Probe(NamedTuple):
    """A field of the system that is wanted at some `places` in ξ, or a lumped state, which has one place."""

    unknown: int
    places: Array


@dataclass(eq=False)
class Problem:
    """All arrays are contiguous, writable and float64.

    Attributes:
        p: the values of `system.symbols`.
        length: of the domain at t = 0; for a free boundary, the front's position.
        inputs: one curve for each of `system.inputs`, on 0 ≤ t ≤ times[-1], with the same breaks and table shape.
        times: when Θ is wanted: increasing, from 0.
        probes: what else is wanted at those times; usually nothing.
        size: a bound on the input, the start and the sources together, in the unit of Θ.
        digits: how many digits of that the tolerance asks for.
    """

    plant: Plant
    p: Array
    length: float
    inputs: tuple[Curve, ...]
    start: Start
    times: Array
    probes: tuple[Probe, ...]
    tolerance: float
    units: Units
    narrow: Narrow = NOTHING_NARROW

    def __post_init__(self) -> None:
        self.system = self.plant.system
        self.size = self._size()
        self.digits = math.log10(self.size / self.tolerance)

    def _size(self) -> float:
        units = self.units
        curves = zip((*self.start.values, *self.inputs), units.unknowns.tolist(), strict=True)
        size = sum(curve.size / unit for curve, unit in curves if curve is not REST)
        for rate, unit in zip(self.start.rates, units.unknowns, strict=False):
            if rate is not REST:
                size += rate.size * units.time / unit
        if sources := _sources(self.system):
            peaks = self._peaks(tuple(sources.values()))
            sizes = (peak / units.rows[row] for row, peak in zip(sources, peaks, strict=True))
            size += max(filter(math.isfinite, sizes), default=0.0)
        return float(size or self.tolerance)

    def _peaks(self, sources: tuple[sp.Expr, ...]) -> list[float]:
        """The size of each source. A narrow one acts through its integral over the domain and the plant's own time."""
        if not (len(self.narrow.stops) or len(self.narrow.places)):
            times = self.times[:: len(self.times) // 8 + 1, None]
            return [np.abs(source).max() for source in self.evaluate(sources, _SOURCE_POINTS, times)]
        places = np.union1d(_SOURCE_POINTS, self.narrow.places)
        times = np.union1d(np.linspace(0, self.times[-1], 17), self.narrow.stops)
        sizes = []
        for source in self.evaluate(sources, places, times[:, None]):
            heights = np.abs(np.broadcast_to(source, (len(times), len(places))))
            over_x = np.trapezoid(heights, places)
            over_both = np.trapezoid(over_x, times)
            sizes.append(min(over_x.max(), over_both / min(self.units.time, times[-1])))
        return sizes

    @property
    def signal(self) -> Curve:
        """θ, or its real part."""
        return self.inputs[0]

    @property
    def pace(self) -> float:
        """About the highest angular frequency of the inputs. Several have their tones at multiples of ω."""
        if self.system.input_count == 1:
            return self.signal.pace
        highest_harmonic = self.signal.table.shape[1] - 1
        return max(self.signal.pace, self.signal.omega * highest_harmonic)

    @property
    def largest(self) -> float:
        """The size, in the unit of Θ, past which the solution has blown up."""
        return BLOW_UP * max(self.size, self.tolerance)

    @property
    def width(self) -> int:
        """How many numbers a scheme returns for each time: Θ, then the probes."""
        return 1 + sum(len(probe.places) for probe in self.probes)

    def as_batch(self, r: float = 0.0) -> dict[str, Array]:
        """The plant's parameters and an operating point, as a batch of one."""
        return dict(zip(self.system.keys, self.p[:, None], strict=True), r=np.array([r]))

    def evaluate(self, expressions: tuple[sp.Expr, ...], x: ArrayLike = 0.0, t: ArrayLike = 0.0) -> tuple[Array, ...]:
        """Expressions in x (or ξ, or σ), t and the plant's parameters. One that is constant stays a scalar."""
        return evaluator(self.system, expressions)(x, t, *self.p)


@cache
@compiling()
def evaluator(system: System, expressions: tuple[sp.Expr, ...]) -> Callable[..., tuple[Array, ...]]:
    """The expressions as a NumPy function of x (or ξ, or σ), t and the plant's parameters."""
    in_x = [expression.xreplace({sigma: x, xi: x}) for expression in expressions]
    return array_function((x, t, *system.symbols), in_x, np)


def _at_zero(system: System) -> list[sp.Expr]:
    zeros = dict.fromkeys(system.terms, sp.S.Zero)
    return [row.xreplace(zeros) for row in system.rows]


@cache
@compiling()
def _sources(system: System) -> dict[int, sp.Expr]:
    """By the number of its row, what drives the plant when the input and the state are zero."""
    return {i: row for i, row in enumerate(_at_zero(system)) if row != 0 and not row.has(sp.nan, sp.zoo)}


@cache
@compiling()
def _linear_parts(system: System) -> Callable[..., tuple[Array, ...]]:
    return evaluator(system, (*_at_zero(system), *(partial.expression for partial in system.partials)))


def linear_coefficients(system: System, p: Array, points: Array) -> Array:
    """For a time-invariant system: the constant of each row, then each partial, with a column for each point in ξ."""
    parts = _linear_parts(system)(points, 0.0, *p)
    table = np.empty((len(parts), len(points)))
    for i, part in enumerate(parts):
        table[i] = part
    return table

"""What a forward scheme is: one member's problem and a level of refinement in, Θ and the field out."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from solvers.forward.curve import Curve
from solvers.parameters import Array
from solvers.plant.description import Plant
from solvers.plant.notation import sigma, t, u, u_x, u_xx, x
from solvers.runtime.clock import compiling
from solvers.runtime.printing import array_function
from solvers.system.special import EndForm

BLOW_UP = 1e15
"""A solution counts as blown up once it passes this size."""


@dataclass(frozen=True, eq=False)
class Problem:
    """One member. All arrays are contiguous, writable and float64.

    Attributes:
        p: the values of `plant.symbols`.
        length: of the domain at t = 0; for a free boundary, the front's position.
        signal: θ on 0 ≤ t ≤ times[-1]. On a string it is the g of u(D) + c₀ ∫u_t dx = g.
        initial, velocity: u and, for a string, u_t at t = 0, against x/length. They need not fit the ends.
        times: when Θ is wanted: increasing, from 0.
        stations: the fractions of the current length at which the field is wanted; usually none.
    """

    plant: Plant
    p: Array
    length: float
    signal: Curve
    initial: Curve
    velocity: Curve
    times: Array
    stations: Array
    tolerance: float

    def evaluate(self, expressions: tuple[sp.Expr, ...], x: Any = 0.0, t: Any = 0.0) -> tuple[Any, ...]:
        """Expressions in x (or σ), t and the plant's parameters. One that is constant stays a scalar."""
        return evaluator(self.plant, expressions)(x, t, *self.p)  # type: ignore[no-any-return]

    def value(self, name: str) -> float:
        """A parameter of the plant."""
        return float(self.p[self.plant.names.index(name)])


@cache
def evaluator(plant: Plant, expressions: tuple[sp.Expr, ...]) -> Callable[..., Any]:
    """The expressions as a NumPy function of x (or σ), t and the plant's parameters."""
    with compiling():
        return array_function((x, t, *plant.symbols), [sp.sympify(e).subs(sigma, x) for e in expressions], np)


@cache
def coefficients(plant: Plant) -> tuple[sp.Expr, ...]:
    """The factors of u, u_x and u_xx in the rate of a linear plant."""
    with compiling():
        return tuple(plant.rate.diff(f) for f in (u, u_x, u_xx))


@cache
def ends(plant: Plant) -> tuple[sp.Expr, ...]:
    """Value, slope and constant of the left condition (zeros if there is none), the right one and the output."""
    forms = (plant.left or EndForm(sp.S.Zero, sp.S.Zero, sp.S.Zero), plant.right, plant.output)
    return tuple(part for form in forms for part in (form.value, form.slope, form.constant))


@cache
def time_invariant(plant: Plant) -> bool:
    """Whether the plant is linear, with neither its equation nor its domain depending on t."""
    with compiling():
        return plant.linear and not plant.residual.has(t) and not plant.system.moving


class Level(NamedTuple):
    """One resolution: the polynomial degree or number of cells, and the step (NaN if error control picks it)."""

    number: int
    resolution: int
    step: float


@dataclass(frozen=True)
class Scheme:
    """A discretisation. Two successive levels must differ in every source of error, in space and in time.

    Attributes:
        order: the error falls as resolution^−order; infinite for a spectral or an exact scheme.
        levels: ever finer levels, until one would be too much work.
        run: Θ of shape (times,) and the field of shape (times, stations), both NaN from a blow-up on. The
            entries at t = 0 are read only for a distributed delay. The user may have replaced the level's
            resolution or step.
        largest_step: the stability limit at a resolution, if there is one.
        resolutions: the lowest and highest that `run` takes.
        exact: there is nothing to refine, so the one level has no error but round-off.
    """

    name: str
    order: float
    levels: Callable[[Problem], Iterable[Level]]
    run: Callable[[Problem, Level], tuple[Array, Array]]
    largest_step: Callable[[Problem, int], float] | None = None
    resolutions: tuple[int, int] = (4, 256)
    exact: bool = False

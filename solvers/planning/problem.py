"""Motion planning as one problem for every plant and method: a PDE, periodic in t, solved sideways in x.

A method solves the `Sideways` problem and hands back its `Field`; `Sideways.read` turns that into the dither.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import sympy as sp

from solvers import collocation
from solvers.parameters import Array, Values
from solvers.planning.dither import Dither, analyse, synthesise
from solvers.planning.kernels import kernel_rule
from solvers.plant.description import Plant
from solvers.plant.notation import a, omega, r, t, u_t, u_x, u_xx, x
from solvers.plant.parts import BoundaryDamper, FreeBoundary
from solvers.runtime.clock import compiling
from solvers.status import InputError

Field = Callable[[Array], Array]
"""A solution. Given increasing fractions of the length, of shape (stations,), it returns the harmonics of u and
u_x there, of shape (members, stations, 2, harmonics), in the convention of `Dither`. u_x is not read when the
equation is of first order in x."""

BOUNDARY_NODES = 49
"""Nodes in the boundary position. They resolve cosh(√(iω) s) to round-off up to ωs² = 3,000."""


@dataclass(frozen=True)
class Sideways:
    """Find u, of period 2π/ω in t, with `residual` = 0 on 0 < x < `length` and the values `start` at x = 0.

    Attributes:
        residual: in u, u_x, u_xx, u_t, u_tt, x, t and `symbols`; linear in the highest derivative in x.
        start: u and, for second order in x, u_x at x = 0, in t and `symbols`. Their harmonics end at the second.
        length: in `symbols`.
        linear: whether only harmonics 0 and 1 can occur. The residual is then linear and free of t.
    """

    plant: Plant
    residual: sp.Expr
    start: tuple[sp.Expr, ...]
    length: sp.Expr

    @property
    def order(self) -> int:
        return len(self.start)

    @property
    def linear(self) -> bool:
        return self.plant.linear

    @property
    def symbols(self) -> tuple[sp.Symbol, ...]:
        """The symbols of `plant.dither_parameters`, in that order."""
        return (*self.plant.symbols, omega, a, r)

    def table(self, values: Values) -> Array:
        """The values of `symbols`, of shape (members, symbols)."""
        return np.stack([values[symbol.name] for symbol in self.symbols], axis=1)

    def read(self, values: Values, field: Field) -> Dither:
        """The dither that a solution implies."""
        plant, part, frequency = self.plant, self.plant.part, values["omega"]
        if plant.system.line and plant.system.line.density is not None:
            return Dither(frequency, _through_kernel(plant, values, field))
        stations = field(collocation.chebyshev_points(BOUNDARY_NODES if plant.system.moving else 1))
        value, slope = stations[:, :, 0], stations[:, :, 1]
        if isinstance(part, FreeBoundary):
            phases = 8 * slope.shape[-1]
            sine = np.sin(2 * np.pi * np.arange(phases) / phases)
            front = values["r"][:, None, None] + values["a"][:, None, None] * sine
            return Dither(frequency, analyse(synthesise(slope, phases) / front, slope.shape[-1]))
        signal = plant.evaluate(plant.right.value, values)[:, None, None] * value
        if plant.right.slope != 0:
            signal += plant.evaluate(plant.right.slope, values)[:, None, None] * slope
        signal[..., 0] += plant.evaluate(plant.right.constant, values)[:, None]
        if plant.system.moving:
            return Dither(frequency, signal, schedule="s", span=boundary_span(plant, values))
        return Dither(frequency, signal, slope if isinstance(part, BoundaryDamper) else None)


def boundary_span(plant: Plant, values: Values) -> Array:
    """The positions that a prescribed boundary can take, of shape (members, 2)."""
    return np.outer(plant.evaluate(sideways(plant).length, values), [0.0, 1.0])


def _through_kernel(plant: Plant, values: Values, field: Field) -> Array:
    """Scale each harmonic of the solution so that the target appears in its weighted mean, not at x = 0."""
    delays, weights, _ = kernel_rule(plant, values)
    line = field(np.append(1 - delays[::-1], 1.0))[:, :, 0, :2]
    with np.errstate(all="ignore"):
        mean = np.einsum("ms,ms->m", weights[:, ::-1], line[:, :-1, 1])
        return np.stack([line[:, -1, 0], line[:, -1, 1] * -1j * values["a"] / mean], axis=-1)[:, None]


@cache
def sideways(plant: Plant) -> Sideways:
    """The plant's planning problem."""
    with compiling():
        if plant.residual.has(t):
            raise InputError(f"{plant.name} has no periodic dither, because its equation depends on t")
        target = r + a * sp.sin(omega * t)
        if isinstance(plant.part, FreeBoundary):
            # x runs from the front (0) to the wall (1), in units of the front's position.
            speed = target.diff(t)
            residual = u_t + (1 - x) * speed / target * u_x - u_xx / target**2
            return Sideways(plant, residual, (sp.S.Zero, target * speed), sp.S.One)
        out, left = plant.output, plant.left
        wanted = target - out.constant
        if left is None:
            start: tuple[sp.Expr, ...] = (wanted / out.value,)
        else:
            determinant = out.value * left.slope - out.slope * left.value
            start = (
                (wanted * left.slope + out.slope * left.constant) / determinant,
                -(wanted * left.value + out.value * left.constant) / determinant,
            )
        return Sideways(plant, plant.residual, start, plant.system.length.subs(t, 0))

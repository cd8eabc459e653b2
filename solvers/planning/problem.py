"""The periodic problem: a plant's `System`, with "output = r + a sin ωt" and the inputs' harmonics as unknowns.

`solvers.planning.windows` solves it for any plant. Where the wanted output completes the data at x = 0, it is also
an initial-value problem in x. That `Sideways` form is the fast path, and `periodic_problem` alone chooses it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solvers import collocation
from solvers.models.system import FieldlessSystem
from solvers.parameters import Array, Values, size
from solvers.plane.system import PlaneSystem
from solvers.planning.dither import Dither, analyse, synthesise
from solvers.planning.kernels import kernel_rule
from solvers.planning.responsive import input_unit
from solvers.plant.description import Plant
from solvers.plant.notation import FIELD, a, omega, r, t, u_t, u_x, u_xx, x
from solvers.runtime.clock import compiling
from solvers.runtime.symbolic import sp
from solvers.status import InputError
from solvers.system.normal_form import Layer, System, Term, xi
from solvers.system.scales import coefficients, scales
from solvers.system.special import ScalarForm

if TYPE_CHECKING:
    from jaxtyping import Num

Field = Callable[[Array], Array]
"""A sideways solution. Given increasing fractions of the length, of shape (stations,), it returns the harmonics of
u and u_x there, of shape (members, stations, 2, harmonics), in the convention of `Dither`. u_x is not read when the
equation is of first order in x."""

BOUNDARY_NODES = 49
"""Nodes in the boundary position. They resolve cosh(√(iω) s) to round-off up to ωs² = 3,000."""


class Floor(NamedTuple):
    """The amplitude a in the units of S and of its slope: the least that `Dither.distance` divides by."""

    signal: Array
    slope: Array


@dataclass(frozen=True, eq=False)
class PeriodicProblem:
    """What every planning method solves.

    Attributes:
        system: the plant's, with a prescribed boundary held where it starts.
        sideways: the fast path, where the plant has it.
    """

    plant: Plant
    system: System
    sideways: Sideways | None

    @property
    def linear(self) -> bool:
        """Whether only harmonics 0 and 1 can occur."""
        return self.system.linear

    @cached_property
    def uniform(self) -> bool:
        """Whether it is linear with constant coefficients, so that all windows are alike."""
        if self.sideways:
            return self.linear and not self.sideways.residual.has(x)
        return self.linear and not any(equation.has(xi) for equation in self.system.equations)

    @property
    def has_kernel(self) -> bool:
        return self.system.line is not None and self.system.line.density is not None

    def dither(self, values: Values, lumped: Num[Array, "members lumped harmonics"]) -> Dither:
        """The dither in the harmonics of the lumped unknowns, which are the states and then the inputs.

        These are the system's inputs. The dither of a boundary damper or of a prescribed boundary is more than
        that, and `Sideways.read` gives it.
        """
        inputs = lumped[:, len(self.system.states) :]
        if self.system.parts == 2:
            return Dither(values["omega"], inputs[:, :1], imaginary=inputs[:, 1:])
        return Dither.of_inputs(values["omega"], inputs)

    def floor(self, values: Values) -> Floor:
        """About the input that moves the output by a. An error is measured against it where S itself vanishes."""
        system = self.system
        if system.input_count > 1:
            return Floor(*np.zeros((2, size(values))))  # Each input is measured against its own peak.
        if isinstance(system, PlaneSystem):
            _, unit = system.look(values)
        elif isinstance(system, FieldlessSystem):
            unit = input_unit(system, values)
        elif self._input_unit is None:
            unit = scales(system, values).unknowns[:, system.first_input :].max(axis=1) * _input_acts(system, values)
        else:
            unit = system.evaluate(self._input_unit, values) if self._input_unit != 1 else np.ones(1)
        signal = values["a"] * unit
        if system.damper is None:
            return Floor(signal, signal)
        # A string's slope has the amplitude aω, of which a tenth counts. On a short string, a over its length does.
        return Floor(signal, signal * np.maximum(values["omega"] / 10, 1 / system.evaluate(system.length, values)))

    @cached_property
    @compiling()
    def _input_unit(self) -> sp.Expr | None:
        """Input per unit of output, where the conditions of one scalar equation give it."""
        system = self.system
        if system.front:
            return sp.Abs(system.front.latent) * omega
        if system.scalar is None:
            return None
        ends = system.scalar.right, system.scalar.output
        driven, measured = (sp.Abs(end.value) + sp.Abs(end.slope / system.length) for end in ends)
        return driven / measured


@cache
@compiling()
def periodic_problem(plant: Plant) -> PeriodicProblem:
    """The plant's planning problem. A plant that has none is an `InputError`."""
    system = plant.system
    stated_in_t = not system.autonomous
    if system.moving and system.scalar:  # The boundary may move in t, but the equation may not hold it.
        stated_in_t = system.scalar.residual.has(t)
    if stated_in_t:
        raise InputError(f"{plant.name} has no periodic dither, because its statement depends on t")
    marchable = system.scalar is not None and (system.moving or not _is_singular(system.scalar))
    return PeriodicProblem(plant, _held(system) if system.moving else system, sideways(plant) if marchable else None)


def error_floor(plant: Plant, values: Values) -> Floor:
    """The floor of a plant's errors, as in `dither.distance(truth, *error_floor(plant, values))`."""
    return periodic_problem(plant).floor(values)


def _input_acts(system: System, values: Values) -> Array:
    """Whether the input has an effect about the uniform state. If not, as with θ², the scales miss its unit."""
    sampled = zip(system.partials, coefficients(system, values, collocation.gauss(8).points), strict=True)
    by_the_input = [value for partial, value in sampled if partial.term.unknown >= system.first_input]
    return np.any([value != 0 for value in by_the_input], axis=(0, 2))


def _is_singular(scalar: ScalarForm) -> bool:
    """Whether a march could not start at x = 0, as at the centre of a sphere."""
    top = FIELD[scalar.order]
    highest = -scalar.residual.subs(top, 0) / scalar.residual.diff(top)
    return bool(highest.subs(x, 0).has(sp.zoo, sp.nan))


def _held(system: System) -> System:
    """The system with its prescribed boundary at rest. The field at each x is the same as when it moves."""
    names = {term: name for name, term in system.terms.items()}
    rate = names[Term(0, 0, 1)]
    slope = names.get(Term(0, 1), sp.S.Zero)
    at_fixed_x = {rate: rate + xi * system.length.diff(t) / system.length * slope}

    def held(rows: tuple[sp.Expr, ...]) -> tuple[sp.Expr, ...]:
        return tuple(sp.expand_mul(row.xreplace(at_fixed_x).subs(t, 0)) for row in rows)

    return replace(
        system,
        layers=(Layer(sp.S.Zero, system.length.subs(t, 0)),),
        equations=held(system.equations),
        conditions=held(system.conditions),
        outputs=held(system.outputs),
    )


@dataclass(frozen=True)
class Sideways:
    """Find u, of period 2π/ω in t, with `residual` = 0 on 0 < x < `length` and the values `start` at x = 0.

    Attributes:
        residual: in u, u_x, u_xx, u_t, u_tt, x, t and `symbols`; linear in the highest derivative in x.
        start: u and, for second order in x, u_x at x = 0, in t and `symbols`. Their harmonics end at the second.
        length: in `symbols`.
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
        """Whether only harmonics 0 and 1 can occur. The residual is then affine and free of t."""
        return self.plant.system.linear

    @cached_property
    def symbols(self) -> tuple[sp.Symbol, ...]:
        """The symbols of `plant.dither_parameters`, in that order."""
        return (*self.plant.system.symbols, omega, a, r)

    def table(self, values: Values) -> Num[Array, "members symbols"]:
        """The values of `symbols`."""
        return np.stack([values[symbol.name] for symbol in self.symbols], axis=1)

    def read(self, values: Values, field: Field) -> Dither:
        """The dither that a solution implies."""
        system = self.plant.system
        frequency = values["omega"]
        assert system.scalar is not None
        if system.line and system.line.density is not None:
            return Dither(frequency, _through_kernel(self.plant, values, field))
        stations = field(collocation.chebyshev_points(BOUNDARY_NODES if system.moving else 1))
        value = stations[:, :, 0]
        slope = stations[:, :, 1]
        if system.front:
            conductivity = system.evaluate(system.front.conductivity, values)[:, None, None]
            return Dither(frequency, conductivity * _over_front(slope, values))
        right = system.scalar.right
        of_value, of_slope, constant = system.evaluate_all(right, values, {})
        signal = of_value[:, None, None] * value
        if right.slope != 0:
            signal += of_slope[:, None, None] * slope
        signal[..., 0] += constant[:, None]
        if system.moving:
            span = np.outer(system.evaluate(self.length, values), [0.0, 1.0])
            return Dither(frequency, signal, schedule="s", span=span)
        return Dither(frequency, signal, None if system.damper is None else slope)


def _over_front(harmonics: Array, values: Values) -> Array:
    """Divide a signal by the front's position, r + a sin ωt."""
    phases = 8 * harmonics.shape[-1]
    sine = np.sin(2 * np.pi * np.arange(phases) / phases)
    front = values["r"][:, None, None] + values["a"][:, None, None] * sine
    return analyse(synthesise(harmonics, phases) / front, harmonics.shape[-1])


def _through_kernel(plant: Plant, values: Values, field: Field) -> Array:
    """Scale each harmonic of the solution so that the target appears in its weighted mean, not at x = 0."""
    rule = kernel_rule(plant, values)
    line = field(np.append(1 - rule.delays[::-1], 1.0))[:, :, 0, :2]
    with np.errstate(all="ignore"):
        mean = np.einsum("ms,ms->m", rule.weights[:, ::-1], line[:, :-1, 1])
        first = line[:, -1, 1] * -1j * values["a"] / mean
    return np.stack([line[:, -1, 0], first], axis=-1)[:, None]


@cache
@compiling()
def sideways(plant: Plant) -> Sideways:
    """The sideways form of a plant that has `system.scalar`."""
    system = plant.system
    if system.scalar is None:
        raise InputError(f"{plant.name} is not one scalar equation with its input on the right and output at x = 0")
    target = r + a * sp.sin(omega * t)
    if front := system.front:
        # x runs from the front (0) to the wall (1), in units of the front's position.
        speed = target.diff(t)
        residual = u_t + (1 - x) * speed / target * u_x - front.diffusivity * u_xx / target**2
        return Sideways(plant, residual, (front.melting, target * speed / front.mobility), sp.S.One)
    out = system.scalar.output
    left = system.scalar.left
    wanted = target - out.constant
    if left is None:
        start: tuple[sp.Expr, ...] = (wanted / out.value,)
    else:  # The output and the left condition are two linear equations for u and u_x: Cramer's rule.
        determinant = out.value * left.slope - out.slope * left.value
        start = (
            (wanted * left.slope + out.slope * left.constant) / determinant,
            -(wanted * left.value + out.value * left.constant) / determinant,
        )
    return Sideways(plant, system.scalar.residual, start, system.length.subs(t, 0))

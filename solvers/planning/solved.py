"""The sideways problem solved for its highest derivative, ∂ₓᵐu = g, with its data at x = 0 and its scale in x."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solvers.parameters import Array, Values, size
from solvers.planning.dither import Dither
from solvers.planning.problem import Field, Sideways, error_floor, periodic_problem
from solvers.planning.resolution import has_kinks, roughness
from solvers.plant.notation import FIELD, omega, t, u, u_t, u_tt, u_x, x
from solvers.runtime.clock import compiling
from solvers.runtime.printing import array_function
from solvers.runtime.symbolic import sp

if TYPE_CHECKING:
    from jaxtyping import Complex, Float, Num

_ORDERS = {u: (0, 0), u_x: (1, 0), u_t: (0, 1), u_tt: (0, 2)}
"""The orders in (x, t) of each derivative that g may take."""
_PLACES = 32
_NUDGE = 2.0**-36
"""The relative change of x whose effect on the dither measures its condition."""
_NONLINEAR_CONDITION = 4.0
_ONE = sp.Symbol("sampled one", real=True)


class Sampling(NamedTuple):
    """How signals are sampled, for g to act on each sample alone.

    Attributes:
        synthesis, analysis: from the harmonics, real parts and then imaginary parts, to the samples, and back.
        one: the samples of the constant 1.
    """

    synthesis: Float[Array, "parts samples"]
    analysis: Float[Array, "samples parts"]
    one: Float[Array, " samples"]


@cache
def sampling(harmonics: int, linear: bool) -> Sampling:
    """Equally spaced phases, three to a harmonic. A linear equation acts on each harmonic alone, and needs none."""
    if linear:
        same = np.eye(2 * harmonics)
        return Sampling(same, same, same[0])
    quarter_turn = -(-3 * harmonics // 4)
    phases = 4 * quarter_turn
    # Reduced to a quarter turn, so that the table has the exact symmetries of the circle.
    quarter, rest = np.divmod(np.outer(np.arange(harmonics), np.arange(phases)) % phases, quarter_turn)
    circle = np.array([1, 1j, -1, -1j])[quarter] * np.exp(2j * np.pi * rest / phases)
    synthesis = np.vstack([circle.real, -circle.imag])
    twice_but_the_mean = np.where(np.arange(harmonics), 2, 1)
    analysis = synthesis.T * np.tile(twice_but_the_mean, 2) / phases
    return Sampling(synthesis, analysis, synthesis[0])


class Solved:
    """The form in which a method marches the problem.

    Attributes:
        g, partials: the highest derivative in x, and its derivatives by the `fields`.
        fields, terms: the derivatives of u that g takes, and their orders in (x, t).
        arguments: of g: the `fields`, x, t, `Sampling.one` and the problem's symbols.
        sampled: g and its partials, as one function of arrays.
        has_source: whether g is linear but for a source, which `Sampling.one` then multiplies.
        analytic: whether g is nonlinear and free of kinks, so that it can be sampled at complex times.
        omega_column: the place of ω among the problem's symbols.
    """

    def __init__(self, problem: Sideways) -> None:
        self.problem = problem
        self.order = problem.order
        top = FIELD[self.order]
        self.g = -problem.residual.subs(top, 0) / problem.residual.diff(top)
        self.fields = [field for field in _ORDERS if self.g.has(field)]
        self.partials = [self.g.diff(field) for field in self.fields]
        self.terms = tuple(_ORDERS[field] for field in self.fields)
        source = self.g.xreplace(dict.fromkeys(self.fields, sp.S.Zero)) if problem.linear else 0
        self.has_source = source != 0
        if self.has_source:
            self.g = source * _ONE + sum(field * slope for field, slope in zip(self.fields, self.partials, strict=True))
        self.arguments = (*self.fields, x, t, _ONE, *problem.symbols)
        self.analytic = not problem.linear and not has_kinks(self.g, (x, *self.fields))
        self.omega_column = problem.symbols.index(omega)
        self._varies_in_x = self.g.has(x)
        self.sampled = array_function(self.arguments, [self.g, *self.partials], np)
        self._start = array_function(problem.symbols, [c for data in problem.start for c in _harmonics(data)], np)

    @cached_property
    def highest(self) -> Callable[..., Array]:
        """g alone, as a function of arrays."""
        return array_function(self.arguments, self.g, np)

    def start(self, table: Num[Array, "members symbols"]) -> Complex[Array, "members order 3"]:
        """Harmonics 0 to 2 of the data at x = 0."""
        parts = np.empty((len(table), self.order * 6))
        for column, part in zip(parts.T, self._start(*table.T), strict=True):
            column[:] = part
        return parts.view(complex).reshape(-1, self.order, 3)

    @np.errstate(all="ignore")
    def radians(self, values: Values) -> Float[Array, " members"]:
        """How far the first harmonic, or a coefficient, turns, grows or decays along x, with the state as at x = 0."""
        length = self.problem.plant.system.evaluate(self.problem.length, values)
        table = self.problem.table(values)
        start = self.start(table)
        samples = _PLACES if self._varies_in_x else 1
        places = np.outer(length, (np.arange(samples) + 0.5) / samples)
        frequency = values["omega"][:, None]
        swing = np.abs(start[..., 1:2])
        crest = start[..., :1].real + swing
        fields = [swing[:, 0] * frequency**in_t if in_t else crest[:, in_x] for in_x, in_t in self.terms]
        _, *partials = self.sampled(*fields, places, 0.0, 1.0, *table.T[..., None])
        sizes = np.zeros((self.order, size(values), samples))
        for (in_x, in_t), partial in zip(self.terms, partials, strict=True):
            sizes[in_x] += np.abs(partial) * frequency**in_t
        # A wave e^{κx} has κᵐ = Σₙ cₙκⁿ, so |κ| is about the largest |cₙ|^{1/(m − n)}.
        wavenumbers = [coefficient ** (1 / (self.order - n)) for n, coefficient in enumerate(sizes)]
        turns = length * np.max(wavenumbers, axis=(0, 2))
        if self._varies_in_x:
            turns = np.fmax(turns, roughness(periodic_problem(self.problem.plant).system, values))
        return np.where(np.isnan(turns), 0.0, turns)

    def read(self, values: Values, field: Field) -> tuple[Dither, Array]:
        """The dither, and the factor by which it magnifies a relative error in x or in the field.

        All resolutions round x alike, so their difference does not show that. It is large over many radians, and
        near a zero of the gain.
        """
        problem = self.problem
        if not problem.linear:
            return problem.read(values, field), np.full(size(values), _NONLINEAR_CONDITION)
        nudged: list[Array] = []

        def recorded(stations: Array) -> Array:
            found = field(stations)
            nudged.append(self._nudged(values, stations, found))
            return found

        dither = problem.read(values, recorded)
        moved = problem.read(values, lambda _: nudged[0])
        change, _ = moved.distance(dither, *error_floor(problem.plant, values))
        return dither, 1 + change / _NUDGE

    def _nudged(self, values: Values, stations: Array, field: Complex[Array, "members stations 2 2"]) -> Array:
        """A linear plant's field at x(1 + `_NUDGE`), by one step of Euler's method."""
        length = self.problem.plant.system.evaluate(self.problem.length, values)
        places = np.outer(length, stations)[..., None]
        rates = np.outer(values["omega"], [0, 1j])[:, None]
        terms = [field[:, :, in_x] * rates**in_t for in_x, in_t in self.terms]
        parameters = [values[symbol.name][:, None, None] for symbol in self.problem.symbols]
        highest, *_ = self.sampled(*terms, places, 0.0, np.array([1, 0]), *parameters)
        slopes = field[:, :, ::-1].copy()
        slopes[:, :, self.order - 1] = highest
        return np.asarray(field + _NUDGE * places[..., None] * slopes)


def _harmonics(data: sp.Expr) -> list[sp.Expr]:
    """The real and imaginary parts of harmonics 0 to 2. Found symbolically, a large mean costs them no digits."""
    z = sp.Symbol("exp(iωt)")
    unit = sp.Symbol("imaginary unit")  # With its own i, SymPy could not split real from imaginary parts.
    waves = {sp.sin(omega * t): unit * (1 / z - z) / 2, sp.cos(omega * t): (1 / z + z) / 2}
    series = sp.expand(data.xreplace(waves)).subs(unit**2, -1)
    return [(2 if k else 1) * series.coeff(z, k).coeff(unit, n) for k in range(3) for n in range(2)]


@cache
@compiling()
def solved(problem: Sideways) -> Solved:
    """The problem in that form, made once."""
    return Solved(problem)

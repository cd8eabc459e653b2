"""The periodic problem of a batch on equal windows: its unknowns, its residual and the coefficients of its Jacobian.

Unknowns are in the plant's natural units. Their array has the shape (members, entries, harmonics): the weights of
each window in turn, then the lumped unknowns. A term or a row has the shape (members, windows, points, harmonics),
with one window and one point if it is a scalar.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solvers import collocation
from solvers.parameters import Array, Values, size
from solvers.planning.dither import analyse, synthesise
from solvers.planning.windows.basis import Basis, Expansion, columns, locate, stack_harmonics, table
from solvers.runtime.clock import compiling
from solvers.runtime.symbolic import sp
from solvers.system.normal_form import System, Term, xi
from solvers.system.scales import scales

if TYPE_CHECKING:
    from jaxtyping import Complex, Float, Inexact, Int, Num

Sampler = Callable[[int, Array], Array]
"""A periodic solution. Given a field's number and places in ξ, it returns (members, places, harmonics)."""


class Drive(NamedTuple):
    """What is asked of each harmonic.

    Attributes:
        rates: ∂ₜ in each.
        targets: the outputs.
        has_mean: whether the first is the mean, on which sources and constants act.
    """

    rates: Complex[Array, "members harmonics"]
    targets: Num[Array, "members outputs harmonics"]
    has_mean: bool = True


class Split(NamedTuple):
    """Each row is a sum of terms with fixed coefficients, and a remainder: its sources and its nonlinear part.

    Attributes:
        varying: the numbers of those `System.partials` that belong to a remainder.
    """

    remainders: tuple[sp.Expr, ...]
    varying: tuple[int, ...]


@cache
@compiling()
def split(system: System) -> Split:
    """Linear terms stay in harmonic space, where a large mean costs a small harmonic no digits."""
    names = {term: name for name, term in system.terms.items()}
    remainders = list(system.rows)
    varying = []
    for number, (row, term, expression) in enumerate(system.partials):
        jumps = system.rows[row].atoms(sp.Rel, sp.sign, sp.Heaviside)
        if expression.has(*system.terms) or any(jump.has(names[term]) for jump in jumps):
            varying.append(number)
        else:
            remainders[row] = remainders[row].xreplace({names[term]: sp.S.Zero})
    return Split(tuple(remainders), tuple(varying))


class Reader(NamedTuple):
    """How a term follows from a field's weights: `matrix` times those.

    `window` is, for a point value, the one that holds it for each member.
    """

    matrix: Float[Array, "#members points weights"]
    window: Int[Array, " #members"] | None


@dataclass(frozen=True)
class Remainders:
    """The rows' remainders at one iterate.

    Attributes:
        harmonics: of each row's remainder.
        slopes: each varying partial at the phases, by its number.
        sizes: by row, the largest part of the remainder in each window, which sets its round-off.
    """

    harmonics: list[Array]
    slopes: dict[int, Array]
    sizes: dict[int, Array]


class Grid:
    """A batch on `windows` windows.

    Attributes:
        fixed: each coefficient of `System.partials` that does not vary, by its number. Like all coefficients it
            has the shape (members, windows, points, 1), with one window where all are alike.
        ends: the matrix from a window's weights to the C of the next, of shape (members, C, weights).
        inherited: which of a window's weights are C.
        first_output: the number of Θ among the rows.
        output_units: the size of each output in a motion of the first by 1, of shape (members, outputs).
    """

    def __init__(self, system: System, values: Values, basis: Basis, windows: int, drive: Drive) -> None:
        self.system = system
        self.values = values
        self.basis = basis
        self.windows = windows
        self.drive = drive
        self.count = size(values)
        self.harmonics = drive.rates.shape[1]
        self.orders = tuple(field.order for field in system.fields)
        self.columns = columns(self.orders, basis.size)
        self.width = self.columns[-1].stop
        self.inherited = np.concatenate([np.arange(order + basis.size) < order for order in self.orders])
        # Powers of two cost no digits.
        natural = scales(system, values)
        self.units = 2.0 ** np.round(np.log2(natural.unknowns))
        self.first_output = len(system.rows) - len(system.outputs)
        self.output_units = natural.rows[:, self.first_output :]
        self.varying = split(system).varying
        self._tables: dict[tuple[int, int, sp.Expr | None], Reader] = {}
        self.readers = {term: self._reader(term) for term in system.terms.values() if term.unknown < len(self.orders)}
        self.ends = self._ends()
        self._places = ((np.arange(windows)[:, None] + basis.rule.points) / windows)[None, :, :, None]
        self.fixed = {
            number: self._evaluate([partial.expression], {})[0]
            for number, partial in enumerate(system.partials)
            if number not in self.varying
        }

    def _reader(self, term: Term) -> Reader:
        order = self.orders[term.unknown]
        key = order, term.in_x, term.place
        if key not in self._tables:
            if term.place is None:
                window = None
                within = self.basis.rule.points[None]
            else:
                window, within = locate(self.system.evaluate(term.place, self.values), self.windows)
                within = within[:, None] if term.place.free_symbols else within[:1, None]
            matrix = table(self.basis, order, term.in_x, within) * float(self.windows) ** term.in_x
            self._tables[key] = Reader(matrix, window)
        return self._tables[key]

    def _ends(self) -> Array:
        ends = np.zeros((self.count, sum(self.orders), self.width))
        data = [(order, own, j) for order, own in zip(self.orders, self.columns, strict=True) for j in range(order)]
        for row, (order, own, j) in enumerate(data):
            derivative_at_the_end = table(self.basis, order, j, np.ones((1, 1)))[:, 0]
            ends[:, row, own] = derivative_at_the_end / math.factorial(j)
        return ends

    def _evaluate(self, expressions: Sequence[sp.Expr], terms: Mapping[str, Array]) -> list[Array]:
        places = self._places if any(expression.has(xi) for expression in expressions) else np.zeros((1, 1, 1, 1))
        return self.system.evaluate_all(expressions, self.values, {xi.name: places, **terms})

    def zeros(self) -> Complex[Array, "members entries harmonics"]:
        """Unknowns that are all zero."""
        lumped = self.system.unknown_count - len(self.orders)
        return np.zeros((self.count, self.windows * self.width + lumped, self.harmonics), complex)

    def parts(
        self, unknowns: Inexact[Array, "members entries harmonics"]
    ) -> tuple[Inexact[Array, "members windows weights harmonics"], Inexact[Array, "members lumped harmonics"]]:
        """Views of the weights and of the lumped unknowns."""
        border = self.windows * self.width
        return unknowns[:, :border].reshape(self.count, self.windows, self.width, -1), unknowns[:, border:]

    def factor(self, term: Term) -> Complex[Array, "members 1 1 harmonics"]:
        """The unit of a term's unknown times its derivatives in t."""
        return (self.units[:, term.unknown, None] * self.drive.rates**term.in_t)[:, None, None]

    def read(self, unknowns: Array, term: Term) -> Array:
        """The harmonics of a term, in the user's units."""
        weights, lumped = self.parts(unknowns)
        if term not in self.readers:
            return lumped[:, None, None, term.unknown - len(self.orders)] * self.factor(term)
        matrix, window = self.readers[term]
        own = weights[:, :, self.columns[term.unknown]]
        if window is not None:
            own = own[np.arange(self.count), window][:, None]
        return (matrix[:, None] @ own.view(float)).view(complex) * self.factor(term)

    def apply(self, coefficients: Mapping[int, Array], unknowns: Array) -> dict[int, Array]:
        """By row, the sum of these coefficients times their terms."""
        rows: dict[int, Array] = {}
        for number, coefficient in coefficients.items():
            row, term, _ = self.system.partials[number]
            rows[row] = rows.get(row, 0) + coefficient * self.read(unknowns, term)
        return rows

    def at_phases(self, harmonics: Array) -> Array:
        """Samples over a period. Four to a harmonic keep cubic terms free of aliasing."""
        return synthesise(harmonics, 4 * self.harmonics)

    def remainders(self, unknowns: Array) -> Remainders:
        """Evaluate the nonlinear parts at equally spaced phases."""
        system = self.system
        sampled: dict[Term, Array] = {}
        found = Remainders([], {}, {})
        for row, remainder in enumerate(split(system).remainders):
            held = {name.name: term for name, term in system.terms.items() if name in remainder.free_symbols}
            if not held:
                is_mean = (np.arange(self.harmonics) == 0) & self.drive.has_mean
                found.harmonics.append(self._evaluate([remainder], {})[0] * is_mean)
                continue
            for term in held.values():
                if term not in sampled:
                    sampled[term] = self.at_phases(self.read(unknowns, term))
            own = {number: system.partials[number] for number in self.varying if system.partials[number].row == row}
            expressions = [remainder, *(partial.expression for partial in own.values())]
            value, *slopes = self._evaluate(expressions, {name: sampled[term] for name, term in held.items()})
            parts = (np.abs(slope * sampled[partial.term]) for partial, slope in zip(own.values(), slopes, strict=True))
            found.harmonics.append(analyse(value, self.harmonics))
            found.slopes.update(zip(own, slopes, strict=True))
            found.sizes[row] = sum(parts, np.abs(value)).max(axis=(2, 3), keepdims=True)
        return found

    def gaps(self, unknowns: Array) -> Array:
        """What the C of each window but the first exceeds the end of the one before by."""
        weights, _ = self.parts(unknowns)
        return weights[:, 1:, self.inherited] - self.ends[:, None] @ weights[:, :-1]

    def uniform(self, levels: Float[Array, "members unknowns"]) -> Complex[Array, "members entries harmonics"]:
        """The unknowns with each field and lumped unknown constant at its level."""
        return self.fit(
            lambda field, places: np.broadcast_to(levels[:, field, None, None], (self.count, len(places), 1)),
            levels[:, len(self.orders) :, None],
        )

    def fit(self, sample: Sampler, lumped: Array) -> Array:
        """The unknowns nearest to a given solution. Its harmonics are cut or padded to this grid's."""
        unknowns = self.zeros()
        weights, own_lumped = self.parts(unknowns)
        kept = min(lumped.shape[-1], self.harmonics)
        own_lumped[..., :kept] = lumped[..., :kept] / self.units[:, len(self.orders) :, None]
        within = collocation.gauss(self.basis.size + 6).points
        places = ((np.arange(self.windows)[:, None] + within) / self.windows).ravel()
        for field, (order, own) in enumerate(zip(self.orders, self.columns, strict=True)):
            samples = sample(field, places)[..., : self.harmonics] / self.units[:, field, None, None]
            samples = samples.reshape(self.count, self.windows, len(within), -1)
            # A constant is taken out first, so that its round-off does not become a high derivative.
            level = samples[:, :, :1] * (order > 0)
            least_squares = np.linalg.pinv(table(self.basis, order, 0, within[None]), 1e-11)
            fitted = least_squares[:, None] @ (samples - level)
            fitted[:, :, :1] += level
            weights[:, :, own, : fitted.shape[-1]] = fitted
        return unknowns

    def fit_each(self, solutions: Sequence[Expansion]) -> Array:
        """The same for one solution to each member, from any other grid."""
        return self.fit(
            lambda field, places: stack_harmonics([solution.field(field, places) for solution in solutions]),
            stack_harmonics([solution.lumped for solution in solutions]),
        )

    def outputs(self, unknowns: Array) -> Complex[Array, "members outputs harmonics"]:
        """The harmonics that the outputs have."""
        linear = self.apply(self.fixed, unknowns)
        rows = enumerate(self.remainders(unknowns).harmonics[self.first_output :], self.first_output)
        return np.stack([(linear.get(row, 0) + remainder)[:, 0, 0] for row, remainder in rows], axis=1)

    def lumped(self, unknowns: Array) -> Inexact[Array, "members lumped harmonics"]:
        """The states and inputs in the user's units."""
        return self.parts(unknowns)[1] * self.units[:, len(self.orders) :, None]

    def expansions(self, unknowns: Array) -> list[Expansion]:
        """Each member's solution."""
        lengths = [own.stop - own.start for own in self.columns]
        units = np.repeat(self.units[:, : len(self.orders)], lengths, axis=1)
        weights = self.parts(unknowns)[0] * units[:, None, :, None]
        lumped = self.lumped(unknowns)
        return [Expansion(self.basis[i], self.orders, weights[i], lumped[i]) for i in range(self.count)]

"""A system discretised in x: F(y, y′, θ, t) = 0, whose linearisation is M y′ + A y = B θ.

A field of order m is a polynomial. Its equation is collocated on the points of a Gauss rule, and m further unknowns
make room for its conditions. On those points the values at the ends converge at twice the rate of the field (de Boor
and Swartz, SIAM J. Numer. Anal. 10, 1973), and what the equation conserves, the grid conserves.

    y   each field: its values on the points, then the first m of u(1), u(0), u_ξ(1), u_ξ(0)
        each lumped state
        the rate of each field or state that is of second order in t, in the same layout
        the outputs
    F   each field's equation on the points, the conditions, the definitions of those rates, and of the outputs

Differentiating values three or four times costs eight digits. Where that matters more than having the values at
hand, an `integrated` discretisation holds a field of such an order by its highest derivative on the points.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike

from solvers import collocation
from solvers.parameters import Array, Values, size
from solvers.plant.notation import t
from solvers.runtime.clock import compiling
from solvers.system.normal_form import System, Term, xi
from solvers.system.scales import Scales

if TYPE_CHECKING:
    from jaxtyping import Float


class Datum(NamedTuple):
    """What one unknown of a field stands for: the derivative of order `in_x` at the ξ of `place`."""

    place: float
    in_x: int


class Reading(NamedTuple):
    """How a term follows from the unknowns: `matrix` times a `block` of y, or of y′ if it is `of_rate`.

    The matrix has a row for each collocation point, or one row for a point value or a lumped state. Where the
    place depends on the parameters, the members come first.
    """

    block: slice
    of_rate: bool
    matrix: Float[Array, "*members rows block"]


@dataclass(frozen=True)
class Linearisation:
    """F and its derivatives by y, y′ and θ."""

    residual: Float[Array, "members size"]
    by_state: Float[Array, "members size size"]
    by_rate: Float[Array, "members size size"]
    by_input: Float[Array, "members size inputs"]


class Discretisation:
    """One system on a number of collocation points. Make it with `discretise`.

    Attributes:
        points: the collocation points, in ξ.
        blocks: where each field and state stands in y.
        rates: by the number of an unknown of second order in t, where its rate stands.
        outputs: where the outputs stand.
        rows: for each of `System.rows`, where it stands in F. The definition of a rate has the rate's own place.
    """

    def __init__(self, system: System, count: int, integrated: bool) -> None:
        self.system = system
        self._integrated = integrated
        self.points, self._ends = _layout(system, count)
        sizes = [count + field.order for field in system.fields] + [1] * len(system.states)
        second_order = [unknown for unknown in range(len(sizes)) if system.time_orders[unknown] == 2]
        rate_sizes = [sizes[unknown] for unknown in second_order]
        *slices, self.outputs = _consecutive([*sizes, *rate_sizes, len(system.outputs)])
        self.blocks = slices[: len(sizes)]
        self.rates = dict(zip(second_order, slices[len(sizes) :], strict=True))
        self.size = self.outputs.stop
        stated = _consecutive([count] * len(system.equations) + [1] * len(system.conditions))
        output_rows = [slice(i, i + 1) for i in range(self.outputs.start, self.size)]
        self.rows = [*stated, *output_rows]
        self._to_series = {order: self._series(order) for order in {field.order for field in system.fields}}
        self._fixed: dict[Term, Reading] = {}

    def _series(self, order: int) -> Array:
        """The matrix from the unknowns of a field of this order to its Chebyshev coefficients."""
        degree = len(self.points) + order
        at_ends = [_polynomials([place], in_x, degree) for place, in_x in self._ends[:order]]
        if not self._held(order):
            return np.linalg.inv(np.vstack([_polynomials(self.points, 0, degree), *at_ends]))
        highest = np.linalg.inv(collocation.chebyshev_basis(self.points, len(self.points)))
        integrals = chebyshev.chebint(highest, order, scl=0.5)
        # The polynomials below that order set the data at the ends, and take those of the integrals back to zero.
        ends = np.vstack(at_ends)
        lowest = np.eye(degree, order) @ np.linalg.inv(ends[:, :order])
        return np.hstack([integrals - lowest @ ends @ integrals, lowest])

    def _held(self, order: int) -> int:
        """The derivative by which a field of this order is held on the points."""
        return order if self._integrated and order > 2 else 0

    def basis(self, field: int, places: ArrayLike, in_x: int = 0) -> Array:
        """The weights that take a field's unknowns to a derivative in ξ at `places`, along a new last axis."""
        to_series = self._to_series[self.system.fields[field].order]
        return _polynomials(places, in_x, len(to_series)) @ to_series

    def data(self, field: int) -> list[Datum]:
        """What each of a field's unknowns stands for."""
        order = self.system.fields[field].order
        on_points = [Datum(place, self._held(order)) for place in self.points.tolist()]
        return [*on_points, *self._ends[:order]]

    def reading(self, term: Term, values: Values) -> Reading:
        """A term of a field or a state. `values` matter only for a place that holds parameters."""
        if term in self._fixed:
            return self._fixed[term]
        is_velocity = term.in_t > 0 and term.unknown in self.rates
        block = self.rates[term.unknown] if is_velocity else self.blocks[term.unknown]
        # A velocity is itself among the unknowns, which takes up one derivative in t.
        of_rate = term.in_t > (1 if is_velocity else 0)
        if term.unknown >= len(self.system.fields):
            matrix = np.ones((1, 1))
        elif term.place is not None and term.place.free_symbols:
            places = self.system.evaluate(term.place, values)[:, None]
            return Reading(block, of_rate, self.basis(term.unknown, places, term.in_x))
        else:
            places = self.points if term.place is None else np.array([float(term.place)])
            wanted = [Datum(place, term.in_x) for place in places.tolist()]
            data = self.data(term.unknown)
            if set(wanted) <= set(data):  # Picking unknowns out adds no round-off.
                matrix = np.eye(len(data))[[data.index(datum) for datum in wanted]]
            else:
                matrix = self.basis(term.unknown, places, term.in_x)
        return self._fixed.setdefault(term, Reading(block, of_rate, matrix))

    def uniform(self, levels: Float[Array, "members unknowns"]) -> Float[Array, "members size"]:
        """The y in which each field and state is constant, at its entry of `levels`."""
        y = np.zeros((len(levels), self.size))
        for unknown, block in enumerate(self.blocks):
            is_field = unknown < len(self.system.fields)
            is_value = [datum.in_x == 0 for datum in self.data(unknown)] if is_field else [True]
            y[:, block] = np.outer(levels[:, unknown], is_value)
        return y

    def units(self, scales: Scales) -> Float[Array, "members size"]:
        """The size of each entry of y per unit of output."""
        units = np.empty((len(scales.time), self.size))
        for unknown, block in enumerate(self.blocks):
            units[:, block] = scales.unknowns[:, unknown, None]
        for unknown, block in self.rates.items():
            units[:, block] = (scales.unknowns[:, unknown] / scales.time)[:, None]
        units[:, self.outputs] = scales.rows[:, -len(self.system.outputs) :]
        return units

    def linearise(self, values: Values, y: Array | None = None, inputs: Array | None = None) -> Linearisation:
        """F and its Jacobians at t = 0 and y′ = 0, for y and θ of shapes (members, ...); by default zeros."""
        system = self.system
        count = size(values)
        y = np.zeros((count, self.size)) if y is None else y
        inputs = np.zeros((count, len(system.inputs))) if inputs is None else inputs
        readings = {
            term: self.reading(term, values) for term in system.terms.values() if term.unknown < system.first_input
        }
        variables = self._variables(readings, y, inputs)
        derivatives = [partial.expression for partial in system.partials]
        evaluated = system.evaluate_all((*system.rows, *derivatives), values, variables)
        of_rows = evaluated[: len(system.rows)]
        of_partials = evaluated[len(system.rows) :]

        residual = np.empty((count, self.size))
        by_state, by_rate = np.zeros((2, count, self.size, self.size))
        by_input = np.zeros((count, self.size, len(system.inputs)))
        for rows, value in zip(self.rows, of_rows, strict=True):
            residual[:, rows] = value[:, : rows.stop - rows.start]
        for (row, term, _), value in zip(system.partials, of_partials, strict=True):
            rows = self.rows[row]
            coefficient = value[:, : rows.stop - rows.start]
            if term in readings:
                block, of_rate, matrix = readings[term]
                jacobian = by_rate if of_rate else by_state
                jacobian[:, rows, block] += coefficient[..., None] * matrix
            else:
                by_input[:, rows, term.unknown - system.first_input] += coefficient
        # The rows that define the rates and the outputs.
        for unknown, block in self.rates.items():
            identity = np.eye(block.stop - block.start)
            residual[:, block] = -y[:, block]
            by_state[:, block, block] = -identity
            by_rate[:, block, self.blocks[unknown]] = identity
        residual[:, self.outputs] -= y[:, self.outputs]
        by_state[:, self.outputs, self.outputs] = -np.eye(len(system.outputs))
        return Linearisation(residual, by_state, by_rate, by_input)

    def _variables(self, readings: dict[Term, Reading], y: Array, inputs: Array) -> dict[str, Array]:
        """ξ, t = 0 and each term on the points, by the names of their symbols."""
        variables = {xi.name: self.points[None], t.name: np.zeros((1, 1))}
        for name, term in self.system.terms.items():
            reading = readings.get(term)
            if reading is None:
                variables[name.name] = inputs[:, term.unknown - self.system.first_input, None]
            elif reading.of_rate:
                variables[name.name] = np.zeros((1, 1))
            else:
                variables[name.name] = (reading.matrix @ y[:, reading.block, None])[..., 0]
        return variables


@cache
@compiling()
def discretise(system: System, count: int, integrated: bool = False) -> Discretisation:
    """The system on `count` collocation points."""
    return Discretisation(system, count, integrated)


def _layout(system: System, count: int) -> tuple[Array, list[Datum]]:
    """The collocation points, and the data at the ends that complete a field's unknowns.

    Where everything flows one way, Radau points include the outflow end and damp what they cannot resolve.
    """
    at_left, at_right = system.stated_at_ends
    if all(field.order <= 1 for field in system.fields) and not (at_left and at_right):
        points = collocation.radau_points(count)
        if at_left:
            return points, [Datum(0.0, 0)]
        return 1 - points[::-1], [Datum(1.0, 0)]
    return collocation.gauss(count).points, [Datum(1.0, 0), Datum(0.0, 0), Datum(1.0, 1), Datum(0.0, 1)]


def _polynomials(places: ArrayLike, in_x: int, count: int) -> Array:
    """A derivative of the first `count` Chebyshev polynomials of [0, 1], along a new last axis."""
    derivative = chebyshev.chebder(np.eye(count), in_x, scl=2)
    return collocation.chebyshev_basis(places, len(derivative)) @ derivative


def _consecutive(sizes: list[int]) -> list[slice]:
    stops = np.cumsum(sizes).tolist()
    return [slice(stop - length, stop) for stop, length in zip(stops, sizes, strict=True)]

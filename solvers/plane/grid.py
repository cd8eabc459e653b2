"""`Grid`: one member on products of functions of x and of y, as F(c, c′, c″, θ, t) = 0 and Θ = h(c, θ).

c holds the field's coefficients, of shape (…, functions of x, functions of y), and F has the same shape. No large
matrix is formed. The field is taken to the quadrature points and back one direction at a time, which costs n³
operations for n² unknowns (Orszag, J. Comput. Phys. 37, 1980).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from solvers.collocation import Rule
from solvers.parameters import Array
from solvers.plane.axis import Axis
from solvers.plane.rectangle import COORDINATES, JETS, Formulas, Jet, Rectangle, formulas, jets_in
from solvers.plane.weak_form import Test, weak_form
from solvers.plant.notation import t
from solvers.plant.statement import MOST_IN_X
from solvers.runtime.symbolic import sp

Block = tuple[slice, slice]
"""A range in x and one in y, of points or of slots."""

State = Sequence[Array]
"""c and its derivatives in t up to the plant's order, each of shape (cases, functions of x, functions of y)."""


class Residual(NamedTuple):
    """F, of shape (cases, functions of x, functions of y), and Θ, of shape (cases, outputs)."""

    rows: Array
    outputs: Array


class Functions(Hashable, Protocol):
    """What a grid needs of one coordinate's functions. An `Axis` is one, and so are finite differences."""

    @property
    def size(self) -> int: ...

    @property
    def rule(self) -> Rule: ...

    @property
    def fit(self) -> Array: ...

    def table(self, points: Array, derivative: int = 0) -> Array: ...


@lru_cache(maxsize=16)
def _derivatives(axis: Functions, fractions: bytes) -> list[Array]:
    """Each derivative of the functions at some points of [0, 1]. Members and grids share their axes, and so these."""
    return [np.asfortranarray(axis.table(np.frombuffer(fractions), n)) for n in range(MOST_IN_X + 1)]


@lru_cache(maxsize=32)
def _transfer(source: Functions, target: Functions) -> Array:
    """The matrix that takes the coefficients of a function on one axis to those of the nearest on another."""
    return np.asarray(target.fit @ source.table(target.rule.points))


class Direction:
    """One coordinate's functions on a side of the rectangle, with the points at which expressions are read.

    Attributes:
        points: those of the quadrature, then both ends, then the sensors.
        tables: each derivative of the functions there, of shape (points, functions).
        tests: of shape (functions, slots). Each test has a range of slots, one for each point that it reads.
    """

    def __init__(self, axis: Functions, side: float, sensors: Sequence[float]) -> None:
        self._count = len(axis.rule.points)
        self._weights = axis.rule.weights * side
        fractions = np.concatenate([axis.rule.points, [0.0, 1.0], np.divide(sensors, side)])
        self.points = fractions * side
        self.tables = [table / side**n for n, table in enumerate(_derivatives(axis, fractions.tobytes()))]
        self.tests = np.empty((axis.size, 0))
        self._slots: dict[Hashable, slice] = {}

    def slots(self, test: Hashable, weights: Array) -> slice:
        """The slots of a test, whose `weights` take values on its points to rows."""
        if test not in self._slots:
            self._slots[test] = slice(self.tests.shape[1], self.tests.shape[1] + weights.shape[1])
            self.tests = np.hstack([self.tests, weights])
        return self._slots[test]

    def end(self, end: int) -> tuple[slice, Array]:
        """The point at the start (0) or at the far end (1), and its weight."""
        return slice(self._count + end, self._count + end + 1), np.ones(1)

    def sensor(self, number: int | None) -> tuple[slice, Array]:
        """The point of the sensor of this number, or without one the points of the integral; and their weights."""
        return (slice(self._count), self._weights) if number is None else self.end(2 + number)


class Piece(NamedTuple):
    """An expression on a block of points. `known` holds the parameters, and x and y there."""

    expression: sp.Expr
    formula: Formulas
    points: Block
    known: Mapping[sp.Symbol, Array | float]

    def at(self, formula: Formulas, jets: Mapping[Jet, Array], signals: Mapping[sp.Symbol, Array]) -> tuple[Array, ...]:
        """Its own `formula` or a derived one, given the field on all points, and t and the inputs."""
        rows, columns = self.points
        own = {name: jets[JETS[name]][:, rows, columns] for name in formula.arguments if name in JETS}
        return formula({**self.known, **signals, **own})


class Tested(NamedTuple):
    """A test in one direction: the points that it reads, and the slots that take their values."""

    points: slice
    slots: slice


_jets_of = cache(jets_in)


class Grid(ABC):
    """The discretisation of one member, whose parameters are `numbers`.

    Attributes:
        integrals: each piece of F, with the slots of its tests. The first is on the area.
        readings: each piece of the outputs, with its weights in x and in y.
    """

    def __init__(self, plant: Rectangle, numbers: Mapping[sp.Symbol, float], axes: Sequence[Functions]) -> None:
        self.plant = plant
        self.numbers = numbers
        self.axes = axes
        self.shape = (axes[0].size, axes[1].size)
        self.sides = [numbers[side] for side in plant.sides]
        sensors = plant.sensors(numbers)
        self.directions = [Direction(axes[i], self.sides[i], [place[i] or 0.0 for place in sensors]) for i in (0, 1)]
        along_x, along_y = self.directions

        def piece(expression: sp.Expr, rows: slice, columns: slice) -> Piece:
            coordinates = zip(COORDINATES, (along_x.points[rows, None], along_y.points[columns]), strict=True)
            return Piece(expression, formulas(expression), (rows, columns), {**numbers, **dict(coordinates)})

        self.integrals: list[tuple[Piece, Block]] = [
            (piece(expression, in_x.points, in_y.points), (in_x.slots, in_y.slots))
            for expression, in_x, in_y in self._pieces()
        ]
        self.readings: list[tuple[Piece, Array, Array]] = []
        for number, (reading, place) in enumerate(zip(plant.readings, sensors, strict=True)):
            rows, weights_x = along_x.sensor(None if place[0] is None else number)
            columns, weights_y = along_y.sensor(None if place[1] is None else number)
            self.readings.append((piece(reading.expression, rows, columns), weights_x, weights_y))
        self._jets = _jets_of(*(own.expression for own, _ in self.integrals), *(r.expression for r in plant.readings))
        self._read_jets = _jets_of(*(reading.expression for reading in plant.readings))

    @abstractmethod
    def _pieces(self) -> Iterator[tuple[sp.Expr, Tested, Tested]]:
        """The expressions that make up F, each with its tests in x and in y."""

    def jets(self, state: State, wanted: Sequence[Jet] = ()) -> dict[Jet, Array]:
        """Some derivatives, by default all that are used, of shape (cases, points in x, points in y)."""
        along_x, along_y = self.directions
        wanted = wanted or self._jets
        cases = len(state[0])
        # One block for all: the allocator keeps it between calls, but would hand many small ones back to the system.
        values = np.empty((len(wanted), cases, len(along_x.points), len(along_y.points)))
        half_way: dict[tuple[int, int], Array] = {}
        for jet, own in zip(wanted, values, strict=True):
            # Derivatives that differ only in x share the product in y.
            shared = (jet.in_y, jet.in_t)
            if shared not in half_way:
                rows = state[jet.in_t].reshape(-1, self.shape[1]) @ along_y.tables[jet.in_y].T
                half_way[shared] = rows.reshape(cases, self.shape[0], -1)
            np.matmul(along_x.tables[jet.in_x], half_way[shared], out=own)
        return dict(zip(wanted, values, strict=True))

    def tested(self, cases: int, parts: Iterable[tuple[Block, Array]]) -> Array:
        """The rows that values on points add up to. Each part comes with the slots of its tests."""
        along_x, along_y = self.directions
        slots = np.zeros((cases, along_x.tests.shape[1], along_y.tests.shape[1]))
        for (rows, columns), values in parts:
            own = slots[:, rows, columns]
            own += values
        half_way = slots.reshape(-1, slots.shape[2]) @ along_y.tests.T
        return np.asarray(along_x.tests @ half_way.reshape(cases, -1, self.shape[1]))

    def signals(self, inputs: Array, times: ArrayLike) -> dict[sp.Symbol, Array]:
        """The inputs, of shape (cases, inputs), and t, in the shape that pieces take."""
        named = {name: inputs[:, i, None, None] for i, name in enumerate(self.plant.inputs)}
        return {**named, t: np.reshape(times, (-1, 1, 1))}

    def read(self, jets: Mapping[Jet, Array], signals: Mapping[sp.Symbol, Array]) -> dict[sp.Symbol, Array | float]:
        """All that the outputs are functions of, with one entry for each case."""
        known: dict[sp.Symbol, Array | float] = {**self.numbers, **{s: value[:, 0, 0] for s, value in signals.items()}}
        for reading, (piece, weights_x, weights_y) in zip(self.plant.readings, self.readings, strict=True):
            (values,) = piece.at(piece.formula, jets, signals)
            known[reading.name] = (values * np.outer(weights_x, weights_y)).sum(axis=(-2, -1))
        return known

    def residual(self, state: State, inputs: Array, times: ArrayLike = 0.0) -> Residual:
        """F and Θ under `inputs` of shape (cases, inputs)."""
        jets = self.jets(state)
        signals = self.signals(inputs, times)
        return Residual(self._rows(len(inputs), jets, signals), self._outputs(jets, signals))

    def rows(self, state: State, inputs: Array, times: ArrayLike) -> Array:
        """F alone."""
        return self._rows(len(inputs), self.jets(state), self.signals(inputs, times))

    def _rows(self, cases: int, jets: Mapping[Jet, Array], signals: Mapping[sp.Symbol, Array]) -> Array:
        parts = ((slots, piece.at(piece.formula, jets, signals)[0]) for piece, slots in self.integrals)
        return self.tested(cases, parts)

    def outputs(self, fields: Array, inputs: Array, times: ArrayLike) -> Array:
        """Θ alone."""
        return self._outputs(self.jets([fields], self._read_jets), self.signals(inputs, times))

    def _outputs(self, jets: Mapping[Jet, Array], signals: Mapping[sp.Symbol, Array]) -> Array:
        return np.stack(formulas(*self.plant.outputs)(self.read(jets, signals)), axis=1)

    def at_rest(self, field: Array) -> State:
        """The state of one case that does not move."""
        return [field[None], *[np.zeros((1, *self.shape))] * self.plant.time_order]

    def fitted(self, values: ArrayLike) -> Array:
        """The coefficients that are nearest to values on the product of the axes' quadrature points."""
        along_x, along_y = (axis.fit for axis in self.axes)
        shape = (*np.shape(values)[:-2], along_x.shape[1], along_y.shape[1])
        return np.asarray(along_x @ np.broadcast_to(values, shape) @ along_y.T)

    def sampled(self, field: Array, fractions: Sequence[Array], jet: Jet | None = None) -> Array:
        """A field, or a derivative of it, on the product of some fractions of the length and of the width."""
        along_x, along_y = (
            axis.table(points, order) / side**order
            for axis, points, order, side in zip(self.axes, fractions, jet or Jet(), self.sides, strict=False)
        )
        return np.asarray(along_x @ field @ along_y.T)

    def taken_from(self, other: Grid, field: Array) -> Array:
        """A field of another grid on this one."""
        along_x, along_y = map(_transfer, other.axes, self.axes)
        return np.asarray(along_x @ field @ along_y.T)


class Galerkin(Grid):
    """The weak form on two `Axis`."""

    axes: Sequence[Axis]

    def nodal(self) -> Galerkin:
        """The same grid in the functions of `Axis.from_nodes`."""
        axes = [replace(axis, series=axis.series @ axis.from_nodes) for axis in self.axes]
        return Galerkin(self.plant, self.numbers, axes)

    def _pieces(self) -> Iterator[tuple[sp.Expr, Tested, Tested]]:
        for (in_x, in_y), expression in weak_form(self.plant).integrals:
            yield expression, self._tested(0, in_x), self._tested(1, in_y)

    def _tested(self, direction: int, test: Test) -> Tested:
        axis = self.axes[direction]
        along = self.directions[direction]
        points, weights = along.sensor(None) if test.end is None else along.end(test.end)
        functions = np.arange(axis.size)[:, None]
        if test.essential:
            own_row = axis.free + weak_form(self.plant).essential[direction].index(test)
            matrix = 1.0 * (functions == own_row)
        else:
            matrix = along.tables[test.derivative][points].T * weights * (functions < axis.free)
        return Tested(points, along.slots(test, matrix))

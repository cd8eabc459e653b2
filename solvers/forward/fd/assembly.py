"""Any system, differenced in x: F(y, y′, y″, θ, t) = 0, with a sparse Jacobian.

    y   each field's numbers (see `stencils`), each lumped state, and Θ
    F   each equation at every point, the conditions and the definition of Θ, sorted from left to right

The terms, the rows and the partials of the system are kept in tables with a column for each point. A *slot* is a
place in such a table, counted row by row.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from solvers.forward.character import viscous_fields
from solvers.forward.curve import Curve
from solvers.forward.fd.equations import differenced
from solvers.forward.fd.grid import Sparse
from solvers.forward.fd.stencils import Mesh, Stencils, represent
from solvers.forward.problem import Problem
from solvers.parameters import Array
from solvers.system.normal_form import System, Term


class Tables(NamedTuple):
    """What the compiled steps need of the differences.

    Attributes:
        readings, reading_slots, reading_orders: a row for each value of a term. It acts on the derivative in t of
            that order, and its result goes to that slot.
        input_slots: of each input among the terms; −1 for one that no row holds.
        row_slots: where each entry of F stands in the table of the rows.
        starts, columns: the pattern of the Jacobian, by rows.
        stamp_slots, stamp_weights, stamp_targets: the partial in a slot, times a weight, adds to an entry of
            the table of the three Jacobians, by y, y′ and y″.
    """

    points: Array
    term_count: int
    row_count: int
    partial_count: int
    readings: Sparse
    reading_slots: Array
    reading_orders: Array
    input_slots: Array
    row_slots: Array
    starts: Array
    columns: Array
    stamp_slots: Array
    stamp_weights: Array
    stamp_targets: Array


class Differences:
    """One system on one mesh. Make it with `differences`.

    Attributes:
        system: the `differenced` system.
        firsts: where each unknown starts in y, and then the size of y. The inputs take no room.
        owners: the unknown that each entry of y belongs to.
        output: reads Θ from y.
    """

    def __init__(self, system: System, mesh: Mesh, places: dict[Term, float]) -> None:
        self.system = system
        self.mesh = mesh
        sizes = [mesh.size + field.order for field in system.fields]
        sizes += [1] * len(system.states) + [0] * len(system.inputs) + [1]
        self.firsts = np.cumsum([0, *sizes])
        self.owners = np.repeat(np.arange(len(sizes)), sizes)
        self.tables = self._tabulate(places)
        self.output = Sparse.of([self.stencils(system.unknown_count)])

    def stencils(self, unknown: int, in_x: int = 0, places: Array | None = None) -> Stencils:
        """How y gives a field at `places`, by default the points; or a lumped unknown."""
        if unknown >= len(self.system.fields):
            return Stencils(np.full((1, 1), self.firsts[unknown]), np.ones((1, 1)))
        order = self.system.fields[unknown].order
        own = self.mesh.on_points(order, in_x) if places is None else self.mesh.at(order, in_x, places)
        return own._replace(columns=own.columns + self.firsts[unknown])

    def _tabulate(self, places: dict[Term, float]) -> Tables:
        system = self.system
        count = self.mesh.size
        size = self.firsts[-1]
        numbers = {term: number for number, term in enumerate(system.terms.values())}
        inputs = [Term(unknown) for unknown in range(system.first_input, system.unknown_count)]
        read = {
            term: self.stencils(term.unknown, term.in_x, np.array([places[term]]) if term in places else None)
            for term in numbers
            if term not in inputs
        }
        lengths = [count if row < len(system.equations) else 1 for row in range(len(system.rows))]
        first_rows = np.cumsum([0, *lengths])

        # Each partial times the stencil of its term gives entries of a Jacobian.
        stamps = []
        for number, (row, term, _) in enumerate(system.partials):
            if term in read:
                points = np.arange(lengths[row])[:, None]
                parts = (first_rows[row] + points, *read[term], number * count + points, term.in_t)
                stamps.append([part.ravel() for part in np.broadcast_arrays(*parts)])
        rows, columns, weights, slots, orders = map(np.concatenate, zip(*stamps, strict=True))
        rows, columns, weights, slots, orders = (part[weights != 0] for part in (rows, columns, weights, slots, orders))
        sorted_rows = self._from_left_to_right(rows, columns)
        new_rows = sorted_rows.argsort()[rows]
        # An entry's key is its place in the flattened matrix. Stamps with one key add up.
        keys, entries = np.unique(new_rows * size + columns, return_inverse=True)

        def slots_of(number: int, length: int) -> Array:
            return number * count + np.arange(length, dtype=np.uint32)

        return Tables(
            points=self.mesh.points,
            term_count=len(system.terms),
            row_count=len(system.rows),
            partial_count=len(system.partials),
            readings=Sparse.of(list(read.values())),
            reading_slots=np.concatenate([slots_of(numbers[term], len(own.columns)) for term, own in read.items()]),
            reading_orders=np.concatenate([np.full(len(own.columns), term.in_t) for term, own in read.items()]),
            input_slots=np.array([numbers[term] * count if term in numbers else -1 for term in inputs]),
            row_slots=np.concatenate([slots_of(row, length) for row, length in enumerate(lengths)])[sorted_rows],
            starts=np.searchsorted(keys, np.arange(size + 1) * size).astype(np.uint32),
            columns=(keys % size).astype(np.uint32),
            stamp_slots=slots.astype(np.uint32),
            stamp_weights=weights,
            stamp_targets=(orders * len(keys) + entries).astype(np.uint32),
        )

    def _from_left_to_right(self, rows: Array, columns: Array) -> Array:
        """The rows in the order of the last cell that they reach, which keeps the elimination inside a band.

        The ODEs and the output come last.
        """
        system = self.system
        size = self.firsts[-1]
        positions = np.full(size, -np.inf)
        for number, field in enumerate(system.fields):
            own = np.arange(self.mesh.size + field.order)
            # A cell's stencils end on the same position for fields of all orders.
            positions[self.firsts[number] + own] = field.layer * (self.mesh.size + 8) + own - field.order
        reach = np.full(size, -np.inf)
        np.maximum.at(reach, rows, positions[columns])
        first_condition = len(system.equations) * self.mesh.size
        first_ode = first_condition + sum(system.stated_at_ends)
        reach[first_ode : first_ode + len(system.states)] = reach[-1] = np.inf
        return reach.argsort(kind="stable")

    def numbers(self, curves: tuple[Curve, ...]) -> Array:
        """The y that stands for a curve of each field and state."""
        y = np.zeros(self.firsts[-1])
        viscous = viscous_fields(self.system)
        for unknown, curve in enumerate(curves):
            own = slice(self.firsts[unknown], self.firsts[unknown + 1])
            if curve.table.size == 1:
                y[own] = curve.table.real.item()  # The stencils of a value add up to 1.
            else:
                y[own] = represent(curve, self.mesh, self.system.fields[unknown].order, unknown in viscous)
        return y

    def forcing(self, partials: Array) -> Array:
        """The derivative of F by each input, from the table of the partials."""
        system = self.system
        by_row = np.zeros((len(system.inputs), len(system.rows), self.mesh.size))
        for (row, term, _), values in zip(system.partials, partials, strict=True):
            if system.first_input <= term.unknown < system.unknown_count:
                by_row[term.unknown - system.first_input, row] = values
        return by_row.reshape(len(by_row), -1).take(self.tables.row_slots, axis=1)


def differences(problem: Problem, mesh: Mesh) -> Differences:
    """The problem's system on a mesh."""
    system = differenced(problem.system)
    at_places = [term for term in system.terms.values() if term.place is not None]
    places = problem.evaluate(tuple(term.place for term in at_places))
    return _differences(system, mesh, tuple(zip(at_places, map(float, places), strict=True)))


@lru_cache(maxsize=32)
def _differences(system: System, mesh: Mesh, places: tuple[tuple[Term, float], ...]) -> Differences:
    return Differences(system, mesh, dict(places))

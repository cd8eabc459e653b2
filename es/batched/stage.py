"""One stage of a step, traced into straight-line code for a grid of one size.

Loops over so few points cost as much as the arithmetic in them. Here Python runs them once, while code is generated.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from es.batched.functions import Complex, chebyshev_basis
from es.batched.scheme import STAGES, Number, Sums, Weights, next_stage
from es.batched.shape import (
    COMMAND,
    H_HAT,
    INPUT,
    MAP,
    MIDDLE,
    PLACES,
    ROOM,
    SCALE,
    STATES,
    STIFFNESS,
    THETA,
    TIME,
    Shape,
    Steps,
    Variables,
    apply_formula,
)
from es.batched.stage_order import Fields, rates_of
from solvers.parameters import chunks
from solvers.runtime.deferred import compiler
from solvers.runtime.tracing import Operand, Traced, call_each, maximum, minimum
from solvers.runtime.vectors import INDEX, VECTOR, WIDTH, intrinsic, read_at, widen, write_at

PROBE = STAGES
"""Under this number, which no stage has, only the stiffness is found, and the states are left as they are."""

_WRITTEN = ((THETA, COMMAND, H_HAT, INPUT, ROOM), (THETA,), (THETA,), (THETA, STIFFNESS), (STIFFNESS,))
"""The results that each stage gives."""

_SUMS_AT_ONCE = 12
"""Enough to keep the arithmetic units busy, and few enough to stay in the registers."""


class _Memory(NamedTuple):
    """An array, while code is generated. Entries are loaded where they are used, so that few wait in registers."""

    builder: ir.IRBuilder
    data: ir.Value

    def row(self, row: int) -> Traced:
        return Traced(self.builder, read_at(self.builder, self.data, INDEX(row * WIDTH)))

    def rows(self, first: int, count: int) -> list[Operand]:
        return [self.row(row) for row in range(first, first + count)]

    def scalar(self, index: int) -> ir.Value:
        return self.builder.load(self.builder.gep(self.data, [INDEX(index)]))

    def number(self, index: int) -> Traced:
        """The same in all lanes."""
        return Traced(self.builder, widen(self.builder, compiler.types.float64, self.scalar(index)))

    def write(self, row: int, value: Operand) -> None:
        vector = value.value if isinstance(value, Traced) else VECTOR([float(value)] * WIDTH)
        write_at(self.builder, self.data, INDEX(row * WIDTH), vector)


def _product(entry: Callable[[int, int], Operand], rows: int, vector: Sequence[Operand]) -> list[Operand]:
    """A matrix, given by its `entry` at a row and a column, times a vector, whose known zeros cost nothing.

    Column by column, so that neighbouring instructions do not wait for each other.
    """
    first, *others = [column for column, factor in enumerate(vector) if isinstance(factor, Traced) or factor]
    product: list[Operand] = []
    for block in chunks(rows, _SUMS_AT_ONCE):
        sums = {row: entry(row, first) * vector[first] for row in range(block.start, block.stop)}
        for column in others:
            for row in sums:
                sums[row] += entry(row, column) * vector[column]
        product += sums.values()
    return product


class _Stage(NamedTuple):
    """An `AbstractStage` in lanes, while it is traced.

    Attributes:
        table: p at this instant, with a row for each Chebyshev term of each entry.
        rows, numbers: as `es.batched.shape` lays them out.
    """

    steps: Steps
    shape: Shape
    table: _Memory
    rows: _Memory
    numbers: _Memory

    def advance(self, rates: Sequence[Operand], stage: int) -> None:
        """Replace the states by those of the next stage."""
        paired = 2 * self.shape.pairs
        for i in range(0, paired, 2):
            self._advance_one(stage, [i, i + 1], Complex(rates[i], rates[i + 1]))
        for i in range(paired, len(rates)):
            self._advance_one(stage, [i], rates[i])

    def stored(self) -> Variables:
        counts = self.shape.counts
        layout = self.shape.layout
        rows = self.rows
        return Variables(*([0.0] * count for count in counts))._replace(
            clock=rows.rows(TIME, counts.clock),
            lumped=rows.rows(STATES + self.shape.modes, counts.lumped),
            law=rows.rows(layout.pasts - counts.law, counts.law),
            pasts=rows.rows(layout.pasts, counts.pasts),
            draws=rows.rows(layout.draws, counts.draws),
            constants=rows.rows(layout.constants, counts.constants),
        )

    def with_motion(self, known: Variables) -> tuple[Variables, Fields]:
        shape = self.shape
        counts = self.shape.counts
        Z, U, _ = known.command
        scale = self.numbers.number(SCALE)
        basis, basis_rate = chebyshev_basis((Z - self.numbers.number(MIDDLE)) * scale, U * scale, shape.terms)

        def summed(first: int, count: int, polynomials: Sequence[Operand]) -> list[Operand]:
            return _product(lambda entry, k: self.table.row((first + entry) * shape.terms + k), count, polynomials)

        known = known._replace(planned=summed(0, counts.planned, basis), moved=summed(0, counts.moved, basis_rate))
        planned = summed(counts.planned, counts.planned_here * shape.places, basis)
        moved = summed(counts.planned, counts.moved_here * shape.places, basis_rate)
        return known, Fields(planned, moved, deviations=[])

    def with_deviation(self, known: Variables, fields: Fields, data: Sequence[Operand]) -> tuple[Variables, Fields]:
        shape = self.shape
        counts = self.shape.counts
        read = self._times(shape.matrices.reading, shape.read, [*self.rows.rows(STATES, shape.modes), *data])
        known = known._replace(deviations=read[: counts.deviations])
        fields = fields._replace(deviations=read[counts.deviations :])
        by_point = [apply_formula(self.steps.integrands, self._at(i, known, fields)) for i in range(shape.points)]
        integrals = [self._times(shape.matrices.quadrature, 1, values)[0] for values in zip(*by_point, strict=True)]
        return known._replace(integrals=integrals), fields

    def called_map(self, Theta: Traced) -> Traced:
        return call_each(self.numbers.builder.fptoui(self.numbers.scalar(MAP), INDEX), Theta)

    def on_grid(self, known: Variables, fields: Fields) -> tuple[Operand, Operand, list[Operand]]:
        shape = self.shape
        stiffness: Operand = 0.0
        room: Operand = float("inf")
        gathered: list[Operand] = [0.0] * shape.gathered
        for place in range(shape.places):
            stiffness_here, room_here, *parts = apply_formula(self.steps.point, self._at(place, known, fields))
            if place < shape.points:
                stiffness = maximum(stiffness, stiffness_here)
                room = minimum(room, room_here)
            else:  # At the ends only the fluxes count.
                parts[: shape.fields] = [0.0] * shape.fields
            gathered[place :: shape.places] = parts
        return stiffness, room, self._times(shape.matrices.gathering, shape.modes, gathered)

    def _at(self, place: int, known: Variables, fields: Fields) -> Variables:
        here = slice(place, None, self.shape.places)
        return known._replace(
            place=[self.numbers.number(PLACES + place)],
            planned_here=fields.planned[here],
            moved_here=fields.moved[here],
            deviations_here=fields.deviations[here],
        )

    def _times(self, first: int, rows: int, vector: Sequence[Operand]) -> list[Operand]:
        """The matrix that stands in the `numbers` from `first` on, times a vector."""
        return _product(lambda row, column: self.numbers.number(first + row * len(vector) + column), rows, vector)

    def _advance_one(self, stage: int, parts: Sequence[int], rate: Number) -> None:
        """A real state has one of the `parts`. A pair of modes is a complex state, and has two."""
        layout = self.shape.layout
        rows = self.rows
        count = len(Weights._fields)

        def load(first: int, stride: int = 1) -> Number:
            found = [rows.row(first + part * stride) for part in parts]
            return Complex(*found) if len(parts) == 2 else found[0]

        def store(first: int, value: Number) -> None:
            for part, own in zip(parts, (value.real, value.imag) if len(parts) == 2 else (value,), strict=True):
                rows.write(first + part, own)

        state = load(STATES)
        if parts[0] < self.shape.modes:
            weights = Weights(*(load(layout.weights + k, count) for k in range(count)))
            forcing = rate + weights.decay * state
        else:
            weights = Weights(*rows.rows(layout.end - count, count))._replace(half=1.0, full=1.0)
            forcing = rate
        firsts = (layout.forcing, layout.euler, layout.total)
        before = Sums(*map(load, firsts))
        following, after = next_stage(stage, weights, state, forcing, before)
        store(STATES, following)
        for first, old, new in zip(firsts, before, after, strict=True):
            if new is not old:
                store(first, new)


def body(steps: Steps, shape: Shape) -> Any:
    """The body of a function `(table, rows, numbers, stage)` for `vectors.call`."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        *arrays, asked = arguments
        traced = _Stage(steps, shape, *(_Memory(builder, array) for array in arrays))
        results, mode_rates, lumped_rates = rates_of(traced)
        for stage, written in enumerate(_WRITTEN):
            with builder.if_then(builder.icmp_signed("==", asked, INDEX(stage))):
                # LLVM leaves out of each stage what it does not write.
                for row in written:
                    traced.rows.write(row, results[row - THETA])
                if stage != PROBE:
                    traced.advance([*mode_rates, *lumped_rates], stage)

    @intrinsic
    def apply(typing: Any, table: Any, rows: Any, numbers: Any, stage: Any) -> Any:
        return compiler.types.void(table, rows, numbers, stage), build

    return apply

"""A `Discretisation` as tables and two routines, so that one compiled kernel evaluates every plant.

The stepper's unknowns are the discretisation's y, then the inputs. Whoever drives the plant adds a row for each input.

    terms     t, each term that has one value, then on every point ξ and each term of a field
    routines  one gives the field equations on every point, and the other the conditions and outputs.
              Each then gives its partial derivatives, so Newton's matrix costs no evaluation of its own
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from solvers.parameters import Array, Values
from solvers.plant.notation import t
from solvers.runtime.clock import compiling
from solvers.runtime.symbolic import sp
from solvers.runtime.vectors import zero_blocks, zero_rows
from solvers.spectral.radau import Accuracy
from solvers.spectral.routines import routine
from solvers.system.discretisation import Discretisation, Reading
from solvers.system.normal_form import Partial, System, Term, xi
from solvers.system.scales import Scales

TIME = 0
"""The row of `Tables.terms` that holds t."""

_FIELD_EMPHASIS = 0.002
"""An error inside a step does not outlive the step, so it matters little where nobody reads it."""

READING = np.dtype([(name, np.intp) for name in ("target", "rows", "column", "columns", "levels", "of_rate", "matrix")])
"""A term fills `rows` rows of `Tables.terms` from `target` on. It reads `columns` unknowns, or their rates, from
`column` on, through the weights from `matrix` on; without columns it is a plain copy. For a derivative, the first
`levels` of those unknowns are values of the field, which a constant may be taken from."""

PARTIAL = np.dtype([(name, np.intp) for name in ("source", "row", "rows", "reading")])
"""The derivative of `rows` rows of F, from `row` on, by a term. It stands in `Rows.results` from `source` on."""


class Rows(NamedTuple):
    """The rows that one routine gives on `count` points. `targets` are their places in F, and `results` its output."""

    address: int
    count: int  # type: ignore[assignment]
    targets: Array
    partials: Array
    results: Array

    def writing_to(self, results: Array) -> Rows:
        return Rows(self.address, self.count, self.targets, self.partials, results)


class Tables(NamedTuple):
    """One member's plant on a grid.

    Attributes:
        numbers: the values of the plant's parameters.
        velocities: pairs of unknowns, of which the first is the rate of the second.
        output, input, size: where the outputs and the inputs start among the unknowns, and where they end.
        terms, differences: work space.
    """

    numbers: Array
    readings: Array
    weights: Array
    equations: Rows
    scalars: Rows
    velocities: Array
    output: int
    input: int
    size: int
    terms: Array
    differences: Array


class _Terms(NamedTuple):
    """The symbols of the terms that have one value, and of those that have one on each point."""

    single: list[sp.Symbol]
    varying: list[sp.Symbol]


def _terms(system: System) -> _Terms:
    varying = [name for name, term in system.terms.items() if term.unknown < len(system.fields) and term.place is None]
    return _Terms([name for name in system.terms if name not in varying], varying)


def _partials(system: System, rows: range) -> list[Partial]:
    return [partial for partial in system.partials if partial.row in rows]


@cache
def _routine(system: System, rows: range) -> int:
    single, varying = _terms(system)
    results = [*(system.rows[row] for row in rows), *(partial.expression for partial in _partials(system, rows))]
    return routine((t, *single), system.symbols, results, (xi, *varying) if rows.start == 0 else ())


def _rows(grid: Discretisation, rows: range, count: int, terms: list[Term]) -> Rows:
    targets = np.concatenate([np.arange(grid.rows[row].start, grid.rows[row].stop) for row in rows])
    partials = [
        ((len(rows) + number) * count, grid.rows[partial.row].start, count, terms.index(partial.term))
        for number, partial in enumerate(_partials(grid.system, rows))
    ]
    results = zero_rows((len(rows) + len(partials)) * count)
    return Rows(_routine(grid.system, rows), count, targets, np.array(partials, PARTIAL), results)


def _is_movable(term: Term) -> bool:
    return term.place is not None and bool(term.place.free_symbols)


def _reading(grid: Discretisation, term: Term) -> Reading:
    """Also of an input. Where the place depends on the parameters, the weights are a stand-in."""
    if term.unknown >= grid.system.first_input:
        column = grid.size + term.unknown - grid.system.first_input
        return Reading(slice(column, column + 1), False, np.ones((1, 1)))
    if _is_movable(term):
        at_end = grid.reading(term._replace(place=sp.S.Zero), {})
        return at_end._replace(matrix=np.full_like(at_end.matrix, 0.5))
    return grid.reading(term, {})


@cache
@compiling()
def _template(grid: Discretisation) -> tuple[Tables, dict[Term, int]]:
    """What all members share, and where the weights start of each term whose place depends on the parameters."""
    system = grid.system
    count = len(grid.points)
    single, varying = _terms(system)
    terms = [system.terms[name] for name in (*single, *varying)]
    first_point = 1 + len(single)
    targets = [*range(1, first_point), *(first_point + count * (1 + i) for i in range(len(varying)))]

    readings = []
    weights: list[float] = []
    movable = {}
    for term, target in zip(terms, targets, strict=True):
        block, of_rate, matrix = _reading(grid, term)
        rows, columns = matrix.shape
        first = int(matrix[0].argmax())
        if np.array_equal(matrix, np.eye(rows, columns, first)):  # A plain copy needs no weights.
            readings.append((target, rows, block.start + first, 0, 0, of_rate, 0))
            continue
        orders = [datum.in_x for datum in grid.data(term.unknown)]
        levels = orders.count(0) if term.in_x and orders[0] == 0 else 0
        readings.append((target, rows, block.start, columns, levels, of_rate, len(weights)))
        if _is_movable(term):
            movable[term] = len(weights)
        weights += matrix.ravel().tolist()

    velocities = [
        (block.start + i, grid.blocks[unknown].start + i)
        for unknown, block in grid.rates.items()
        for i in range(block.stop - block.start)
    ]
    work = zero_rows(first_point + count * (1 + len(varying)))
    work[first_point : first_point + count] = grid.points[:, None]
    tables = Tables(
        numbers=np.zeros(0),
        readings=np.array(readings, READING),
        weights=np.array(weights, float),
        equations=_rows(grid, range(len(system.equations)), count, terms),
        scalars=_rows(grid, range(len(system.equations), len(system.rows)), 1, terms),
        velocities=np.array(velocities, np.intp).reshape(-1, 2),
        output=grid.outputs.start,
        input=grid.size,
        size=grid.size + len(system.inputs),
        terms=work,
        differences=zero_rows(grid.size),
    )
    return tables, movable


def tabulate(grid: Discretisation, values: Values) -> Tables:
    """The tables of a batch of one, with work space of their own."""
    shared, movable = _template(grid)
    weights = shared.weights.copy() if movable else shared.weights
    for term, start in movable.items():
        own = grid.reading(term, values).matrix.ravel()
        weights[start : start + len(own)] = own
    terms, differences, at_points, scalars = zero_blocks(
        len(shared.terms), len(shared.differences), len(shared.equations.results), len(shared.scalars.results)
    )
    terms[:] = shared.terms
    return Tables(
        numbers=np.array([values[key].item(0) for key in grid.system.keys], float),
        readings=shared.readings,
        weights=weights,
        equations=shared.equations.writing_to(at_points),
        scalars=shared.scalars.writing_to(scalars),
        velocities=shared.velocities,
        output=shared.output,
        input=shared.input,
        size=shared.size,
        terms=terms,
        differences=differences,
    )


def accuracy(
    grid: Discretisation, natural: Scales, motion: float, time: float, tolerance: float, whole: bool = False
) -> Accuracy:
    """For one member whose output moves by about `motion` in `time`. The tolerance is relative to that motion.

    Θ is read between steps, and so are all fields and states if `whole`.
    """
    system = grid.system
    unit = motion * np.concatenate([grid.units(natural)[0], natural.unknowns[0, system.first_input :]])
    for unknown, block in grid.rates.items():
        unit[block] = unit[grid.blocks[unknown]] / time
    return Accuracy(
        unit=unit,
        emphasis=_emphasis(grid, whole),
        indices=_indices(grid),
        time=float(time),
        tolerance=float(max(tolerance, _round_off(grid))),
    )


@cache
def _emphasis(grid: Discretisation, whole: bool) -> Array:
    emphasis = np.full(grid.size + len(grid.system.inputs), _FIELD_EMPHASIS)
    if whole:
        emphasis[: grid.blocks[-1].stop] = 1.0
    emphasis[grid.outputs] = 1.0
    return emphasis


@cache
def _round_off(grid: Discretisation) -> float:
    """A condition on the k-th derivative multiplies round-off by n²ᵏ on n points. Shorter steps would not cure that."""
    highest = max(field.order for field in grid.system.fields) - 1
    return float(np.finfo(float).eps * len(grid.points) ** (2 * highest)) if highest > 1 else 0.0


@cache
@compiling()
def _indices(grid: Discretisation) -> Array:
    """The index of each unknown: its row of (∂F/∂y + ∂F/∂y′/h)⁻¹ grows as h^(1 − index).

    It depends only on which entries are not zero, so arbitrary numbers stand in for them.
    """
    tables, _ = _template(grid)
    pattern = np.zeros((2, tables.size, tables.size))  # Of ∂F/∂y, then of ∂F/∂y′.
    for _, row, rows, number in (*tables.equations.partials.tolist(), *tables.scalars.partials.tolist()):
        reading = tables.readings[number]
        is_copy = reading["columns"] == 0
        block = np.eye(reading["rows"]) if is_copy else np.ones((1, reading["columns"]))
        columns = slice(reading["column"], reading["column"] + block.shape[1])
        pattern[reading["of_rate"], row : row + rows, columns] += block
    velocity, position = tables.velocities.T
    pattern[0, velocity, velocity] = 1.0
    pattern[1, velocity, position] = 1.0
    defined = np.arange(tables.output, tables.size)
    pattern[0, defined, defined] = 1.0
    arbitrary = np.sin(np.arange(1.0, pattern.size + 1) ** 2).reshape(pattern.shape)
    by_state, by_rate = pattern * arbitrary

    def response(h: float) -> Array:
        # Differential rows are multiplied by h while the matrix is inverted, which keeps it well scaled.
        weights = np.where(by_rate.any(axis=1), h, 1.0)
        inverse = np.linalg.inv(weights[:, None] * (by_state + by_rate / h)) * weights
        return np.abs(inverse).max(axis=1)

    try:
        growth = np.log10(response(1e-9) / response(1e-7)) / 2
    except np.linalg.LinAlgError:  # The stepper will find such a plant singular too, and stall.
        return np.ones(tables.size, np.intp)
    return 1 + np.rint(np.maximum(growth, 0)).astype(np.intp)

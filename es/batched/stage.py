"""One stage of a step, traced into straight-line code for a grid of one size.

Loops over so few points cost as much as the arithmetic in them. Here Python runs them once, while code is generated.

A step is the exponential Runge–Kutta method of order 4 of Krogstad (J. Comput. Phys. 203, 2005), which takes each
mode's decay exactly. For the plant's states and the law's, which have none, it is the classical method.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from types import ModuleType
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import types

from es.batched import functions
from solvers.runtime.tracing import Operand, Traced, call_each, maximum, minimum
from solvers.runtime.vectors import INDEX, VECTOR, WIDTH, intrinsic, read_at, widen, write_at

TIME, SINE, COSINE, THETA, COMMAND, H_HAT, INPUT, STIFFNESS, ROOM, STATES = range(10)
"""The first rows: t, sin ωt and cos ωt; and the results Θ, Z, Ĥ, the deviation of θ, the stiffness over that of the
modes, and the room to the plant's limits. The modes, the plant's states and the law's follow, and then a `Layout`."""

STAGES = 4
"""Under this number, which no stage has, only the stiffness is found, and the states are left as they are."""

_WRITTEN = ((THETA, COMMAND, H_HAT, INPUT, ROOM), (THETA,), (THETA,), (THETA, STIFFNESS), (STIFFNESS,))
"""The results that each stage gives."""


class Variables(NamedTuple):
    """What each of the `Steps` takes: as symbols, as their numbers, or as lanes.

    Attributes:
        clock: t, sin ωt and cos ωt.
        lumped: the deviations of the plant's states.
        law: the law's states, of which the running integrals come last. `pasts` are those a period ago.
        command: Z, U and the term that takes an integrating plant's drift out.
        measured: Θ and y.
        planned, moved: entries of p that have one value, and U ∂/∂r of the first of those.
        deviations: of the fields at fixed places.
        place, planned_here, moved_here, deviations_here: ξ at one place of the grid, and the same as before there.
    """

    clock: Any
    lumped: Any
    law: Any
    pasts: Any
    constants: Any
    command: Any
    measured: Any
    planned: Any
    moved: Any
    deviations: Any
    place: Any
    planned_here: Any
    moved_here: Any
    deviations_here: Any


class Steps(NamedTuple):
    """The formulas, in the order in which they are needed.

    Attributes:
        command, data, output: give `Variables.command`, the deviations of the data at the ends, and Θ.
        lumped: gives Ĥ, the deviation of θ, and the rates of the plant's states and the law's.
        point: gives the stiffness, the room, the source of each field and then each flux, at one place.
    """

    command: Any
    data: Any
    output: Any
    lumped: Any
    point: Any


class Weights(NamedTuple):
    """Of a step, for one state. Its forcing is what its `decay` leaves of its rate.

    Attributes:
        half, half_euler: of the state and of its first forcing, over half a step; `full` and `euler` over all of it.
        second, third: of the change in the forcing at those stages, in the next.
        middle, last: of that change at the two middle stages and at the last, in the step's result.
    """

    decay: Operand
    half: Operand
    half_euler: Operand
    second: Operand
    full: Operand
    euler: Operand
    third: Operand
    middle: Operand
    last: Operand


class Sums(NamedTuple):
    """What the stages of a step hand on, for one state: its first forcing, and two partial sums of the step."""

    forcing: Operand
    euler: Operand
    total: Operand


class Layout(NamedTuple):
    """Where the later rows start.

    Attributes:
        forcing, euler, total: the `Sums` of each state.
        weights: the `Weights` of each mode, and then those of all other states.
    """

    pasts: int
    constants: int
    forcing: int
    euler: int
    total: int
    weights: int
    end: int


class Shape(NamedTuple):
    """How many there are of each of the `Variables`, of data at the ends, points, places and Chebyshev terms in r."""

    counts: Variables
    data: int
    points: int
    places: int
    terms: int
    calls_map: bool

    @property
    def modes(self) -> int:
        return int(self.counts.moved_here * self.points)

    @property
    def layout(self) -> Layout:
        counts = self.counts
        states = self.modes + counts.lumped + counts.law
        weights = (self.modes + 1) * len(Weights._fields)
        return Layout(*accumulate([STATES + states, counts.pasts, counts.constants, states, states, states, weights]))


def _phi(z: Operand, library: ModuleType) -> tuple[Operand, ...]:
    """φ₀ = exp z to φ₃, where φₖ₊₁ = (φₖ − 1/k!)/z and z ≤ 0. Near zero that cancels, and so it is run backwards."""
    series: Operand = 1.0
    for k in range(12, 3, -1):
        series = 1.0 + series * z * (1 / k)
    near = [series * (1 / 6)]
    far = [library.exp(z)]
    for going_down, going_up in ((0.5, 1.0), (1.0, 1.0), (1.0, 0.5)):
        near.insert(0, going_down + z * near[0])
        far.append((far[-1] - going_up) / z)
    return tuple(library.where(z > -0.25, *pair) for pair in zip(near, far, strict=True))


def step_weights(decay: Operand, h: Operand, library: ModuleType = functions) -> tuple[Operand, ...]:
    """The `Weights` of a step of length h, on lanes or on the arrays of a `library`."""
    half, half_1, half_2, _ = _phi(decay * h * -0.5, library)
    full, phi_1, phi_2, phi_3 = _phi(decay * h * -1.0, library)
    return tuple(
        Weights(
            decay=decay,
            half=half,
            half_euler=h * half_1 * 0.5,
            second=h * half_2,
            full=full,
            euler=h * phi_1,
            third=h * phi_2 * 2.0,
            middle=h * (phi_2 * 2.0 - phi_3 * 4.0),
            last=h * (phi_3 * 4.0 - phi_2),
        )
    )


class _Memory(NamedTuple):
    """An array, while code is generated. Entries are loaded where they are used, so that few wait in registers."""

    builder: ir.IRBuilder
    data: ir.Value

    def row(self, row: int) -> Traced:
        return Traced(self.builder, read_at(self.builder, self.data, INDEX(row * WIDTH)))

    def rows(self, first: int, count: int) -> list[Operand]:
        return [self.row(row) for row in range(first, first + count)]

    def number(self, index: int) -> ir.Value:
        return self.builder.load(self.builder.gep(self.data, [INDEX(index)]))

    def numbers(self, first: int, count: int) -> list[Operand]:
        """Each in all lanes."""
        spread = (widen(self.builder, types.float64, self.number(index)) for index in range(first, first + count))
        return [Traced(self.builder, vector) for vector in spread]

    def write(self, row: int, value: Operand) -> None:
        vector = value.value if isinstance(value, Traced) else VECTOR([float(value)] * WIDTH)
        write_at(self.builder, self.data, INDEX(row * WIDTH), vector)


def _dot(weights: Sequence[Operand], entries: Sequence[Operand]) -> Operand:
    """Entries that are known to be zero cost nothing."""
    pairs = zip(weights, entries, strict=True)
    products = [weight * entry for weight, entry in pairs if isinstance(entry, Traced) or entry]
    return sum(products[1:], products[0])


def _chebyshev(x: Operand, speed: Operand, terms: int) -> tuple[list[Operand], list[Operand]]:
    """The Chebyshev polynomials at x, and their rates while x moves at `speed`. Tₖ′ is k times Uₖ₋₁."""
    first_kind: list[Operand] = [1.0, x]
    second_kind: list[Operand] = [0.0, speed]
    for _ in range(2, terms):
        first_kind.append((x + x) * first_kind[-1] - first_kind[-2])
        second_kind.append((x + x) * second_kind[-1] - second_kind[-2])
    return first_kind, [k * value for k, value in enumerate(second_kind)]


def _call(formula: Callable[..., tuple[Operand, ...]], known: Variables) -> tuple[Operand, ...]:
    return formula(*(value for part in known for value in part))


def _rates(steps: Steps, shape: Shape, table: _Memory, rows: _Memory, numbers: _Memory) -> tuple[list[Operand], ...]:
    """The results from `THETA` on, and the rate of each state.

    The `table` holds p at this instant. The `numbers` are the address of a user's map, the middle of the range of r
    and 2 over its width, the places, `Modes.reading` and `Modes.gathering`.
    """
    counts, places, layout = shape.counts, shape.places, shape.layout
    known = Variables(*([0.0] * count for count in counts))._replace(
        clock=rows.rows(TIME, counts.clock),
        lumped=rows.rows(STATES + shape.modes, counts.lumped),
        law=rows.rows(layout.pasts - counts.law, counts.law),
        pasts=rows.rows(layout.pasts, counts.pasts),
        constants=rows.rows(layout.constants, counts.constants),
    )
    known = known._replace(command=_call(steps.command, known))
    Z, U, _ = known.command
    middle, scale = numbers.numbers(1, 2)
    basis, basis_rate = _chebyshev((Z - middle) * scale, U * scale, shape.terms)

    def of_p(entries: Sequence[int], moving: int) -> tuple[list[Operand], list[Operand]]:
        """Some entries of p at r = Z, and U ∂/∂r of the first `moving`."""
        series = [table.rows(entry * shape.terms, shape.terms) for entry in entries]
        return [_dot(own, basis) for own in series], [_dot(own, basis_rate) for own in series[:moving]]

    planned, moved = of_p(range(counts.planned), counts.moved)
    known = known._replace(planned=planned, moved=moved)
    unknowns = [*rows.rows(STATES, shape.modes), *[0.0] * shape.data]
    reading = 3 + places
    gathering = reading + (counts.deviations + counts.deviations_here * places) * len(unknowns)

    def of_w(entries: Sequence[int]) -> list[Operand]:
        return [_dot(numbers.numbers(reading + entry * len(unknowns), len(unknowns)), unknowns) for entry in entries]

    # The data at the ends may read only what the modes give alone, such as a field's mean.
    unknowns[shape.modes :] = _call(steps.data, known._replace(deviations=of_w(range(counts.deviations))))
    known = known._replace(deviations=of_w(range(counts.deviations)))
    (Theta,) = _call(steps.output, known)
    assert isinstance(Theta, Traced)
    y = call_each(numbers.builder.fptoui(numbers.number(0), INDEX), Theta) if shape.calls_map else 0.0
    known = known._replace(measured=[Theta, y])
    H_hat, deviation, *lumped_rates = _call(steps.lumped, known)

    stiffness: Operand = 0.0
    room: Operand = float("inf")
    shares, parts = [], []
    for place in range(places):
        entries = [counts.planned + i * places + place for i in range(counts.planned_here)]
        planned, moved = of_p(entries, counts.moved_here)
        deviations = of_w([counts.deviations + i * places + place for i in range(counts.deviations_here)])
        here = known._replace(
            place=numbers.numbers(3 + place, 1), planned_here=planned, moved_here=moved, deviations_here=deviations
        )
        stiffness_here, room_here, *parts_here = _call(steps.point, here)
        is_end = place >= shape.points  # There only the fluxes count.
        if not is_end:
            stiffness = maximum(stiffness, stiffness_here)
            room = minimum(room, room_here)
        for part in range(counts.moved_here if is_end else 0, len(parts_here)):
            shares.append(gathering + (part * places + place) * shape.modes)
            parts.append(parts_here[part])

    mode_rates = [_dot([numbers.numbers(own + mode, 1)[0] for own in shares], parts) for mode in range(shape.modes)]
    return [Theta, Z, H_hat, deviation, stiffness, room], [*mode_rates, *lumped_rates]


def next_stage(stage: int, weights: Weights, state: Operand, forcing: Operand, sums: Sums) -> tuple[Operand, Sums]:
    """The state at which the next stage is taken, or after the last stage the step's result."""
    if stage == 0:
        euler = weights.full * state + weights.euler * forcing
        return weights.half * state + weights.half_euler * forcing, Sums(forcing, euler, sums.total)
    change = forcing - sums.forcing
    if stage == 1:
        return state + weights.second * change, sums._replace(total=sums.euler + weights.middle * change)
    if stage == 2:
        return sums.euler + weights.third * change, sums._replace(total=sums.total + weights.middle * change)
    return sums.total + weights.last * change, sums


def _advance(shape: Shape, rows: _Memory, rates: Sequence[Operand], stage: int) -> None:
    """Replace the states by those of the next stage."""
    layout, count = shape.layout, len(Weights._fields)
    undamped = Weights(*rows.rows(layout.end - count, count))._replace(decay=0.0, half=1.0, full=1.0)
    for i, rate in enumerate(rates):
        weights = Weights(*rows.rows(layout.weights + i * count, count)) if i < shape.modes else undamped
        state = rows.row(STATES + i)
        forcing = rate + weights.decay * state if i < shape.modes else rate
        places = (layout.forcing + i, layout.euler + i, layout.total + i)
        before = Sums(*map(rows.row, places))
        following, after = next_stage(stage, weights, state, forcing, before)
        rows.write(STATES + i, following)
        for place, old, new in zip(places, before, after, strict=True):
            if new is not old:
                rows.write(place, new)


def body(steps: Steps, shape: Shape) -> Any:
    """The body of a function `(table, rows, numbers, stage)` for `vectors.call`."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        table, rows, numbers = (_Memory(builder, array) for array in arguments[:3])
        results, rates = _rates(steps, shape, table, rows, numbers)
        for stage in range(STAGES + 1):
            with builder.if_then(builder.icmp_signed("==", arguments[3], INDEX(stage))):
                # LLVM leaves out of each stage what it does not write.
                for row in _WRITTEN[stage]:
                    rows.write(row, results[row - THETA])
                if stage < STAGES:
                    _advance(shape, rows, rates, stage)

    @intrinsic
    def apply(typing: Any, table: Any, rows: Any, numbers: Any, stage: Any) -> Any:
        return types.void(table, rows, numbers, stage), build

    return apply

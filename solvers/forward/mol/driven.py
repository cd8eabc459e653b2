"""The compiled loop of a forward solve: the plant under a known input. It is loaded by `specialise`."""

from typing import NamedTuple

import numpy as np

from solvers.forward.curve import piece_at, value_at
from solvers.parameters import Array
from solvers.runtime.codegen import by_reference, inner, kernel
from solvers.runtime.vectors import WIDTH, Lanes, read, spread, write
from solvers.spectral import field, radau, tableau
from solvers.spectral.tables import TIME, Tables

_MOST_STEPS = 100_000
"""Between two outputs or breaks."""
_PIECE, _NEXT, _STEPS = range(3)


class Driven(NamedTuple):
    """The plant, its inputs, and the unknowns that are `wanted` at `times`, which go into the columns of `out`.

    Attributes:
        omega, breaks, table: the inputs as `Curve`s with the same breaks; `table` has the shape
            (inputs, pieces, harmonics, terms).
        has_front: whether the output is a length, so that the run ends when it reaches zero.
        largest: an unknown has blown up once it passes this many of its unit.
        inputs, phasor: work space: rows of lanes for each input, and for the two parts of e^{iωt}.
        counters: the current piece of the inputs, the next output time, and the steps since the last.
    """

    plant: Tables
    omega: float
    breaks: Array
    table: Array
    has_front: bool
    largest: float
    times: Array
    wanted: Array
    out: Array
    inputs: Array
    phasor: Array
    counters: Array


@inner
def _chebyshev_sum(table: Array, i: int, piece: int, k: int, y: Lanes) -> tuple[Lanes, Lanes]:
    """The real and imaginary part of harmonic k of input i, by Clenshaw's recurrence."""
    real = imaginary = real_before = imaginary_before = spread(0.0)
    for j in range(table.shape[3] - 1, 0, -1):
        real_next = 2.0 * y * real + (table[i, piece, k, j].real - real_before)
        imaginary_next = 2.0 * y * imaginary + (table[i, piece, k, j].imag - imaginary_before)
        real_before = real
        imaginary_before = imaginary
        real = real_next
        imaginary = imaginary_next
    first = table[i, piece, k, 0]
    return y * real + (first.real - real_before), y * imaginary + (first.imag - imaginary_before)


@inner
def _prepare(driven: Driven, s: radau.Stepper, start: float, times: Lanes) -> None:
    """The inputs at all stages at once; lane by lane, `curve.value_at` would take a tenth of the step."""
    field.prepare(driven.plant, times)
    table = driven.table
    piece = driven.counters[_PIECE]
    if table.shape[2] > 1:
        for lane in range(WIDTH):
            phase = driven.omega * driven.plant.terms[TIME, lane]
            driven.phasor[0, lane] = np.cos(phase)
            driven.phasor[1, lane] = np.sin(phase)
    cosine = read(driven.phasor, 0)
    sine = read(driven.phasor, 1)
    y = (times - driven.breaks[piece]) * (2 / (driven.breaks[piece + 1] - driven.breaks[piece])) - 1.0
    for i in range(len(table)):
        real = imaginary = spread(0.0)
        for k in range(table.shape[2] - 1, -1, -1):
            own_real, own_imaginary = _chebyshev_sum(table, i, piece, k, y)
            # Horner's rule in e^{iωt}.
            real_next = real * cosine - imaginary * sine + own_real
            imaginary = real * sine + imaginary * cosine + own_imaginary
            real = real_next
        write(driven.inputs, i, real)


@inner
def _evaluate(driven: Driven, stages: Array, rates: Array, residual: Array) -> None:
    field.evaluate(driven.plant, stages, rates, residual)
    for i in range(len(driven.table)):
        row = driven.plant.input + i
        write(residual, row, read(stages, row) - read(driven.inputs, i))


@inner
def _linearise(driven: Driven, s: radau.Stepper, h: float) -> None:
    field.linearise(driven.plant, s.matrix.entries, len(s.y), h)


@inner
def _record(driven: Driven, s: radau.Stepper, t: float, h: float) -> bool:
    """Fill in the output times that a step has passed. False if the run must end."""
    times = driven.times
    counters = driven.counters
    for i in range(driven.plant.input):
        is_bounded = abs(s.y[i] + s.change[i, radau.LAST]) < driven.largest * s.accuracy.unit[i]
        if s.accuracy.indices[i] == 1 and not is_bounded:
            return False
    output = driven.plant.output
    if driven.has_front and s.y[output] + s.change[output, radau.LAST] <= 0:
        return False
    first = last = counters[_NEXT]
    while last < len(times) and times[last] <= (t + h) * (1 + 1e-15):
        last += 1
    for column, unknown in enumerate(driven.wanted):
        write(s.scratch, 0, tableau.polynomial(s.change, unknown))
        for k in range(first, last):
            driven.out[k, column] = s.y[unknown] + tableau.rise(s.scratch, 0, (times[k] - t) * (1 / h))
        if first == 0:
            # The first step is of negligible length, and makes the start fit the conditions.
            driven.out[0, column] = s.y[unknown] + s.change[unknown, radau.LAST]
    counters[_NEXT] = last
    counters[_STEPS] = 0 if last > first else counters[_STEPS] + 1
    return bool(counters[_STEPS] < _MOST_STEPS)


_advance = radau.integrator(_prepare, _evaluate, _linearise, _record)


@inner
def _jumps(driven: Driven, s: radau.Stepper, piece: int, t: float) -> bool:
    """Whether an input jumps at the start of a piece."""
    for i in range(len(driven.table)):
        before = value_at(driven.omega, driven.breaks, driven.table[i], piece - 1, t)
        after = value_at(driven.omega, driven.breaks, driven.table[i], piece, t)
        if abs(after - before) > 0.1 * s.accuracy.tolerance * s.accuracy.unit[driven.plant.input + i]:
            return True
    return False


@kernel(on_lanes=True)
def run(driven: Driven, s: radau.Stepper, h: float, split: float) -> None:
    """Fill `out`, starting from the fields and states in `s.y`, until the end or a blow-up.

    A step ends at the fraction `split` of each piece of the input, as well as at its end.
    """
    driven = by_reference(driven)
    s = by_reference(s)
    pieces = driven.table.shape[1]
    horizon = driven.times[-1]
    t = 0.0
    for piece in range(piece_at(driven.breaks, 0.0), pieces):
        if t >= horizon:
            return
        end = min(driven.breaks[piece + 1], horizon) if piece + 1 < pieces else horizon
        jump = t == 0 or _jumps(driven, s, piece, t)
        driven.counters[_PIECE] = piece
        driven.counters[_STEPS] = 0
        for stop in (end - (1 - split) * (end - t), end):
            outcome, t, h = _advance(driven, s, t, stop, h, jump)
            if outcome != radau.REACHED:
                return
            jump = False

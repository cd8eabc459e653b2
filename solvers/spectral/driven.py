"""The compiled loop of a forward solve: the plant under a known input. It is loaded by `specialise`."""

from typing import NamedTuple

from solvers.forward.curve import piece_at, value_at
from solvers.forward.scheme import BLOW_UP
from solvers.parameters import Array
from solvers.runtime.codegen import kernel
from solvers.runtime.vectors import WIDTH
from solvers.spectral import field, radau
from solvers.spectral.lanes import Lanes, load, store
from solvers.spectral.routines import inner

_INPUT, GIVEN = field.GIVEN, field.GIVEN + 1
_MOST_STEPS = 100_000
"""Between two outputs or breaks."""
_PIECE, _NEXT, _STEPS = range(3)


class Driven(NamedTuple):
    """The plant, its input as a `Curve`, and the last columns of the unknowns up to Θ, wanted at `times`."""

    plant: field.Field
    omega: float
    breaks: Array
    table: Array
    times: Array
    out: Array
    counters: Array


@inner
def _prepare(system: Driven, times: Lanes, given: Array) -> None:
    field.prepare(system.plant, times, given)
    for lane in range(WIDTH):
        t = given[field.TIME, lane]
        given[_INPUT, lane] = value_at(system.omega, system.breaks, system.table, system.counters[_PIECE], t)


@inner
def _rates(system: Driven, given: Array, y: Array, out: Array) -> None:
    field.rates(system.plant, given, load(given, _INPUT), y, out)


@inner
def _record(system: Driven, s: radau.Stepper, t: float, h: float) -> bool:
    output, times, out = len(system.plant.grid.points), system.times, system.out
    for i in range(output + 1):
        if not abs(s.y[i] + s.change[i, WIDTH - 1]) < BLOW_UP:
            return False
    if system.plant.front and s.y[output] + s.change[output, WIDTH - 1] <= 0:
        return False
    first = last = system.counters[_NEXT]
    while last < len(times) and times[last] <= (t + h) * (1 + 1e-15):
        last += 1
    for column in range(out.shape[1]):
        unknown = output + 1 - out.shape[1] + column
        store(s.scratch, 0, radau.polynomial(s.change, unknown))
        for k in range(first, last):
            out[k, column] = s.y[unknown] + radau.rise(s.scratch, 0, (times[k] - t) * (1 / h))
    system.counters[_NEXT] = last
    system.counters[_STEPS] = 0 if last > first else system.counters[_STEPS] + 1
    return bool(system.counters[_STEPS] < _MOST_STEPS)


_advance = radau.integrator(_prepare, _rates, _record)


@kernel
def run(system: Driven, s: radau.Stepper, h: float, tolerance: float, split: float) -> None:
    """Fill `out`, starting from the field and the length in `s.y`, until the end or a blow-up.

    A step ends at the fraction `split` of each piece of the input, as well as at its end.
    """
    _, omega, breaks, table, times, _, counters = system
    field.start(system.plant, 0.0, s.given, s.y)
    t, outcome, jump = 0.0, radau.REACHED, True
    for piece in range(piece_at(breaks, 0.0), len(table)):
        end = min(breaks[piece + 1], times[-1]) if piece + 1 < len(table) else times[-1]
        if outcome != radau.REACHED or t >= times[-1]:
            return
        if not jump:
            before, after = value_at(omega, breaks, table, piece - 1, t), value_at(omega, breaks, table, piece, t)
            jump = abs(after - before) > 0.1 * tolerance
        counters[_PIECE], counters[_STEPS] = piece, 0
        for stop in (end - (1 - split) * (end - t), end):
            if outcome == radau.REACHED:
                outcome, t, h = _advance(system, s, t, stop, h, tolerance, jump)
                jump = False

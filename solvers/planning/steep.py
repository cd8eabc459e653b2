"""The classical march for a steep dither: one member, with adaptive steps in x and samples at complex times."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.integrate import DOP853

from solvers.parameters import Array, Values, size
from solvers.planning.contour import Strip
from solvers.planning.problem import Sideways
from solvers.planning.solved import solved

if TYPE_CHECKING:
    from jaxtyping import Complex, Float


class _Level(NamedTuple):
    """The tolerance of a step, and the limit on the harmonics. Both differ, so that two levels show both errors."""

    tolerance: float
    most_harmonics: int


_LEVELS = (_Level(1e-12, 896), _Level(1e-13, 1024))
_ROOMS = (16, 24, 32, 48, 64, 96, 128, 192, 256, 320, 384, 512, 640, 768, 896, 1024)
"""Numbers of harmonics for which the FFT is fast."""
_MOST_STEPS = 1500
_FIRST_STEP = 1e-3


@np.errstate(all="ignore")
def steep_field(
    problem: Sideways, values: Values, level: int, stations: Float[Array, " stations"]
) -> Complex[Array, "members stations 2 harmonics"]:
    """The problem's `Field` at level 0 or 1. It is NaN from where a member's strip closes."""
    form = solved(problem)
    table = problem.table(values)
    lengths = problem.plant.system.evaluate(problem.length, values)
    field = np.zeros((size(values), len(stations), 2, _ROOMS[-1]), complex)
    for member, start in enumerate(form.start(table)):
        strip = Strip(form, table[member], float(lengths[member]), level)
        _march(strip, start, strip.length * stations, _LEVELS[level], field[member, :, : problem.order])
    is_used = np.nan_to_num(field).any(axis=(0, 1, 2))
    return field[..., : max(np.flatnonzero(is_used).max(initial=0) + 1, 2)]


def _march(strip: Strip, state: Array, places: Array, level: _Level, field: Complex[Array, "places order _"]) -> None:
    """Fill `field` at the `places`, from the `state` at x = 0."""
    x = 0.0
    step = _FIRST_STEP * strip.length
    steps_left = _MOST_STEPS + len(places)
    state = _with_room(state, 32)
    for station, place in enumerate(places):
        while x < place:
            strip.measure(x, state)
            steps_left -= 1
            if strip.is_closing or not steps_left or not np.isfinite(state).all():
                field[station:] = np.nan
                return
            state = _with_room(state, min(strip.harmonics, level.most_harmonics))
            x, state, step = _step(strip, x, state, place, step, level.tolerance)
        field[station, :, : state.shape[1]] = state


def _with_room(state: Array, harmonics: float) -> Array:
    """The state, padded with zeros to at least so many harmonics."""
    room = _ROOMS[np.searchsorted(_ROOMS, harmonics)]
    return np.pad(state, ((0, 0), (0, room - state.shape[1]))) if room > state.shape[1] else state


def _step(
    strip: Strip, x: float, state: Array, end: float, step: float, tolerance: float
) -> tuple[float, Array, float]:
    """One step of Dormand and Prince's method of order 8 towards `end`: the new x and state, and the next step's size.

    The unknowns are the harmonics as they are on the line, so that the error control sees the high ones. At first
    order in x they are also taken in a frame that moves with the wave (an integrating factor), where they vary slowly.
    """
    order, count = state.shape
    k = np.arange(count)
    weights = np.exp(k * strip.shift) * strip.length ** np.arange(order)[:, None]
    wavenumbers = 1j * k * strip.omega * (strip.slowness if order == 1 else 0.0)

    def frame(place: float) -> Array:
        return weights * np.exp(-wavenumbers * (place - x)) if order == 1 else weights

    def slope(place: float, unknowns: Array) -> Array:
        factors = frame(place)
        harmonics = unknowns.reshape(order, count) / factors
        derivatives = np.vstack([harmonics[1:], strip.highest(place, harmonics)])
        return np.ravel((derivatives - wavenumbers * harmonics) * factors)

    unknowns = state * weights
    swing = np.abs(unknowns[:, 1:]).max()
    first_step = min(step, end - x)
    solver = DOP853(slope, x, unknowns.ravel(), end, rtol=tolerance, atol=tolerance * swing / 10, first_step=first_step)
    solver.step()
    if solver.status == "failed":
        return x, state * np.nan, step
    return solver.t, solver.y.reshape(order, count) / frame(solver.t), solver.h_abs

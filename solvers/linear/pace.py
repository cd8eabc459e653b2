"""How fast a dither and a loop can be, from the plant's response."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from solvers.linear.realisation import natural_time
from solvers.linear.response import Response, Route, alike, deciding, of_unit_length
from solvers.linear.survey import InnerLoop, slowest_pole, survey
from solvers.parameters import Array, Values, distinct, size, take
from solvers.plant.description import Plant
from solvers.runtime.hardware import one_blas_thread

_RADIANS_PER_LAG = 4.0
_LEAST_PASSED = 1 / 3
_OCTAVES, _BISECTIONS = 30, 10


class Pace(NamedTuple):
    """For each member, the dither's frequency, and the time that the plant takes to follow the law."""

    omega: Array
    lag: Array


@one_blas_thread()
def pace(plant: Plant, values: Values, way: Array, inner: InnerLoop | None = None) -> Pace:
    """The highest ω up to 4/τ of which a third gets through, at every operating point of `way` (members, points).

    A faster dither would allow a faster loop, but it would have to be large, and a small error in the model would
    shift its phase. A member that no loop can run on gets the plant's natural time, and is refused later.
    """
    system, count = plant.system, size(values)
    inner = inner or InnerLoop.unasked(count)
    way = way[:, :1] if system.linear else way
    values, slowness = of_unit_length(system, values)
    asked = {**values, "r": way[:, 0], "end": way[:, -1] * (not system.linear), "on": inner.stabilise}
    asked["k"] = np.nan_to_num(inner.feedback, nan=np.inf)
    first, kinds = distinct(asked, (*deciding(system), "end", "on", "k"))
    plants = {key: values[key][first] for key in system.keys} | {"r": way[first, 0]}
    verdicts, at_start = survey(plant, plants, inner.of(first), way[first])

    natural = natural_time(system, plants)
    omega, lag = np.full(len(first), np.inf), np.zeros(len(first))
    usable = np.flatnonzero(~verdicts.refused)
    for r in way[first[usable]].T if len(usable) else ():
        batch = {**take(plants, usable), "r": r}
        with np.errstate(all="ignore"):
            response = Response.of(plant, batch, at_start.feedback[usable], at_start.points[usable])
            found = pace_of(response, natural[usable])
        omega[usable], lag[usable] = np.fmin(omega[usable], found.omega), np.fmax(lag[usable], found.lag)
    known = np.isfinite(omega) & (omega > 0)
    omega = np.where(known, omega, 1 / natural)
    lag = np.where(known, lag, natural)
    return Pace(omega[kinds] / slowness, lag[kinds] * slowness)


def pace_of(response: Response, natural: Array) -> Pace:
    """The pace of a response, whose plant has the time scale `natural`."""
    lag = np.abs(response.lag)
    omega = np.empty(len(lag))
    for group in alike(response.system, response.points):
        # A zero, or a wave's phase, can cancel the mean lag, but the plant is no faster for that.
        first = _first_mode(response[group], natural[group])
        misleads = (np.abs(first.imag) > np.abs(first.real)) | (lag[group] * np.abs(first) < 1 / 20)
        lag[group] = np.where(misleads, np.maximum(lag[group], 1 / np.abs(first)), lag[group])
        omega[group] = _highest_passed(response[group], _RADIANS_PER_LAG / lag[group])
    # A plant that rings within reach of the loop's harmonics has not followed until the ringing has died down.
    pole = slowest_pole(response, 3 * omega)
    rings = pole.imag > -pole.real
    return Pace(omega, np.where(rings, np.maximum(lag, -1 / pole.real), lag))


def _first_mode(response: Response, natural: Array) -> Array:
    """The pole nearest to 0. The natural rate stands in on a route without modes."""
    if response.route is not Route.MODES:
        return -1 / natural + 0j
    poles = response.pencil().poles()
    nearest = np.take_along_axis(poles, np.abs(poles).argmin(axis=1)[:, None], 1)[:, 0]
    return np.where(np.isinf(nearest), -1 / np.where(response.delay > 0, response.delay, natural), nearest)


def _highest_passed(response: Response, highest: Array) -> Array:
    """Halve the frequency until enough of a sine gets through, and then bisect that octave."""
    roll_off = response.roll_off()
    low, high = highest.copy(), highest.copy()
    for _ in range(_OCTAVES):
        blocked = roll_off(low) < _LEAST_PASSED
        if not blocked.any():
            break
        low, high = np.where(blocked, low / 2, low), np.where(blocked, low, high)
    if not (high > low).any():
        return low
    for _ in range(_BISECTIONS):
        middle = np.sqrt(low * high)
        blocked = roll_off(middle) < _LEAST_PASSED
        low, high = np.where(blocked, low, middle), np.where(blocked, middle, high)
    return low

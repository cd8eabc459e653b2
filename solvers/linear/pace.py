"""How fast a dither and a loop can be, from the plant's response."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solvers.linear.realisation import natural_time
from solvers.linear.response import Response, alike, deciding, of_unit_length
from solvers.linear.routes import Route
from solvers.linear.survey import InnerLoop, slowest_pole, survey
from solvers.parameters import Array, Values, distinct, size, take
from solvers.plant.description import Plant
from solvers.runtime.hardware import one_blas_thread

if TYPE_CHECKING:
    from jaxtyping import Float

_RADIANS_PER_LAG = 4.0
_LEAST_PASSED = 1 / 3
_OCTAVES = 30
_BISECTIONS = 10


class Pace(NamedTuple):
    """The dither's frequency, and the time that the plant takes to follow the law. Several inputs add a last axis."""

    omega: Float[Array, "*members"]
    lag: Float[Array, "*members"]


@one_blas_thread()
def pace(plant: Plant, values: Values, way: Array, inner: InnerLoop | None = None) -> Pace:
    """The highest ω up to 4/τ of which a third gets through, at every operating point of `way` (members, points).

    A faster dither would allow a faster loop, but it would have to be large, and a small error in the model would
    shift its phase. A member that no loop can run on gets the plant's natural time, and is refused later.
    """
    system = plant.system
    inner = inner or InnerLoop.unasked(size(values))
    way = way[:, :1] if system.linear else way
    values, slowness = of_unit_length(system, values)
    # Members that agree in all of these are examined once. A NaN would differ from itself.
    asked = {
        **values,
        "r": way[:, 0],
        "way to": way[:, -1] * (not system.linear),
        "stabilise": inner.stabilise,
        "feedback": np.nan_to_num(inner.feedback, nan=np.inf),
    }
    first, kinds = distinct(asked, (*deciding(system), "way to", "stabilise", "feedback"))
    plants = {key: values[key][first] for key in system.keys} | {"r": way[first, 0]}
    verdicts, at_start = survey(plant, plants, inner.of(first), way[first], for_loops=False)

    natural = natural_time(system, plants)
    # The slowest operating point sets the pace.
    omega = np.full(len(first), np.inf)
    lag = np.zeros(len(first))
    usable = np.flatnonzero(~verdicts.refused)
    for r in way[first[usable]].T if len(usable) else ():
        batch = {**take(plants, usable), "r": r}
        with np.errstate(all="ignore"):
            response = Response.of(plant, batch, at_start.feedback[usable], at_start.points[usable])
            here = pace_of(response, natural[usable])
        omega[usable] = np.fmin(omega[usable], here.omega)
        lag[usable] = np.fmax(lag[usable], here.lag)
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
        first_mode = _first_mode(response[group], natural[group])
        rate = np.abs(first_mode)
        oscillates = np.abs(first_mode.imag) > np.abs(first_mode.real)
        is_cancelled = lag[group] * rate < 1 / 20
        lag[group] = np.where(oscillates | is_cancelled, np.maximum(lag[group], 1 / rate), lag[group])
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
    time_without_poles = np.where(response.delay > 0, response.delay, natural)
    return np.where(np.isinf(nearest), -1 / time_without_poles, nearest)


def _highest_passed(response: Response, highest: Array) -> Array:
    """Halve the frequency until enough of a sine gets through, and then bisect that octave."""
    roll_off = response.roll_off()
    low = highest.copy()
    high = highest.copy()
    for _ in range(_OCTAVES):
        blocked = roll_off(low) < _LEAST_PASSED
        if not blocked.any():
            break
        high = np.where(blocked, low, high)
        low = np.where(blocked, low / 2, low)
    if not (high > low).any():
        return low
    for _ in range(_BISECTIONS):
        middle = np.sqrt(low * high)
        blocked = roll_off(middle) < _LEAST_PASSED
        low = np.where(blocked, low, middle)
        high = np.where(blocked, middle, high)
    return low

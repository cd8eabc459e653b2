"""What a start from rest adds to Θ: the free decay of the difference between the rest and the periodic motion."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from solvers import collocation
from solvers.linear.pencil import Pencil, propagator
from solvers.linear.response import POINTS, Response
from solvers.linear.routes import Route
from solvers.parameters import Array
from solvers.plant.notation import sigma
from solvers.refinement import refine_one

_NEGLIGIBLE = 1e-15
"""A transient has ended once it is this small beside the dither's amplitude."""


def switched_on(
    response: Response, amplitudes: Array, rates: Array, omega: float, ticks: int, periods: int, a: float
) -> Array:
    """What Θ lacks of its steady response to the inputs Re Σ amplitude·exp(rate·t), if these start at t = 0.

    It is for a batch of one, with `amplitudes` of shape (inputs, rates). The result has `ticks` equal steps in a
    period, for whole periods: until it is negligible beside `a`, or past `periods`.
    """
    if response.route is Route.MODES:
        return _decay_of_modes(response, amplitudes, rates, omega, ticks, periods, a)
    step = 2 * np.pi / omega / ticks
    count = ticks * min(int(response.delay[0] / step / ticks) + 1, periods + 1)
    return _not_yet_arrived(response, amplitudes[0], rates, step * np.arange(count))


class _Free(NamedTuple):
    """A discretised plant, and its y at t = 0 less the periodic motion's."""

    pencil: Pencil
    state: Array

    @property
    def output(self) -> float:
        return float(self.state[self.pencil.outputs.start])


def _decay_of_modes(
    response: Response, switched: Array, rates: Array, omega: float, ticks: int, periods: int, a: float
) -> Array:
    """Find the periodic motion on a grid that resolves it, and let its opposite decay freely."""

    def on_grid(points: int) -> _Free:
        pencil = response.pencil(points)
        periodic = sum(pencil.states(np.array([s]))[0] @ c for s, c in zip(rates, switched.T, strict=True))
        return _Free(pencil, -np.asarray(periodic).real)

    def settled(coarse: _Free, fine: _Free) -> bool:
        """The dither may be huge at the input and cancel on its way, which the grid must resolve too."""
        return bool(abs(coarse.output - fine.output) < 1e-7 * a)

    free = refine_one((points for points in POINTS if points >= response.points[0]), on_grid, settled)
    assert free is not None
    pencil, state = free
    step = 2 * np.pi / omega / ticks
    arrival = [
        pencil.states(np.array([s]))[0, pencil.outputs.start] @ c for s, c in zip(rates, switched.T, strict=True)
    ]

    def before_the_start(times: Array) -> Array:
        """Until the input has crossed a delay line, the output lacks all of the periodic motion."""
        return np.asarray(-(np.exp(np.outer(times, rates)) @ arrival).real)

    delay = float(response.delay[0])
    most = ticks * (periods + 1)
    if response.is_spread:
        taps = response.taps(np.array([step]))[:, 0]
        early = before_the_start(step * np.arange(-len(taps), 1))
        late = np.pad(_free_output(free, step, ticks, periods, a), (0, len(taps)))
        # The taps are a rule of integration, so a jump at the start counts by half.
        late[0] = (early[-1] + late[0]) / 2
        excess = np.convolve(np.concatenate([early[1:-1], late]), taps, "valid")[:most]
    elif delay:
        waiting = int(np.ceil(delay / step))
        # The state is advanced to the first tick after the delay.
        lead = np.array([max(waiting * step - delay, 1e-6 * step)])
        state = propagator(pencil.stiffness, pencil.mass, lead)[0] @ state
        early = before_the_start(step * np.arange(min(waiting, most)) - delay)
        excess = np.concatenate([early, _free_output(_Free(pencil, state), step, ticks, periods, a)])[:most]
    else:
        excess = _free_output(free, step, ticks, periods, a)
    return np.pad(excess, (0, -len(excess) % ticks))


def _free_output(free: _Free, step: float, ticks: int, periods: int, a: float) -> Array:
    """The output of the free decay at each step, for whole periods, until it has died away."""
    pencil, state = free
    one_step = propagator(pencil.stiffness, pencil.mass, np.array([step]))[0]
    readings = np.empty((ticks, len(state)))
    readings[0] = np.eye(len(state))[pencil.outputs.start]
    for tick in range(1, ticks):
        readings[tick] = readings[tick - 1] @ one_step
    one_period = np.linalg.matrix_power(one_step, ticks)
    pieces: list[Array] = []
    while len(pieces) <= periods and np.abs(state).max() > _NEGLIGIBLE * a:
        pieces.append(readings @ state)
        state = one_period @ state
    return np.concatenate([np.zeros(0), *pieces])


def _not_yet_arrived(response: Response, switched: Array, rates: Array, times: Array) -> Array:
    """Behind a delay line, Θ at time t lacks what the periodic input would have sent before t = 0."""
    system = response.system
    delay = response.delay[0]
    if system.line is None or system.line.density is None:
        missing = np.outer(times < delay, response.gain * np.exp(-rates * delay))
    else:
        # The kernel's tail beyond each time, by Gauss quadrature on the cells between the times.
        edges = np.minimum(np.append(times, np.linspace(times[-1], delay, 64)), delay)
        points, weights = collocation.gauss(4)
        delays = edges[:-1, None] + np.diff(edges)[:, None] * points
        density = system.evaluate(system.line.density, response.values, **{sigma.name: delays[None]})[0]
        masses = np.diff(edges)[:, None] * weights * density
        cells = np.einsum("cp,cpk->ck", masses / masses.sum(), np.exp(-delays[..., None] * rates))
        missing = np.cumsum(cells[::-1], axis=0)[::-1][: len(times)]
    return np.asarray(-(missing * switched * np.exp(np.outer(times, rates))).sum(axis=1).real)

"""The delay lines that stand in series with a plant's modes. A loop applies them exactly, by taps on past samples.

They are a model's delay, and those stages of a linear cascade that are a delay, a distributed delay or a damped
string. The last is a sum of echoes: P(s) = (1 + ρ) Σₖ (−ρ)ᵏ e^{−(2k + 1)sD}.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solvers.cascades.stages import Stage, linear_stages
from solvers.linear.delays import kernel_lag, kernel_weights, reflection, whole_lags
from solvers.linear.pencil import linearised
from solvers.linear.routes import Route, route_of
from solvers.models.system import ModelSystem
from solvers.parameters import Array, Values, chunks, distinct, size, take
from solvers.planning.kernels import kernel_rule
from solvers.system.normal_form import System

if TYPE_CHECKING:
    from jaxtyping import Float

_POINTS = 45
"""On so many points the gain and the lag of a pipe are found."""

_FAINTEST_ECHO = 1e-13
_STENCIL = 6


class LineResponse(NamedTuple):
    """At rest, Θ = gain·θ + offset. `lag` is the mean delay, and `span` the longest."""

    gain: Float[Array, " members"]
    offset: Float[Array, " members"]
    lag: Float[Array, " members"]
    span: Float[Array, " members"]


def is_line(stage: Stage) -> bool:
    """Whether a stage has no modes, so that taps give it exactly."""
    return route_of(stage.system) is not Route.MODES


def line_of(stage: Stage, values: Values) -> LineResponse:
    """A stage that `is_line`, at its own `values`."""
    system = stage.system
    count = size(values)
    if not system.line and system.damper is None:
        # A pipe that is stated by its equation may scale its input, and add to it.
        first, kinds = distinct(values, values)
        found = [linearised(system, take(values, first[own]), _POINTS).moments() for own in chunks(len(first), 256)]
        gain = np.concatenate([moments.gain for moments in found])[kinds]
        offset = np.concatenate([moments.offset for moments in found])[kinds]
        lag = np.concatenate([moments.lag for moments in found])[kinds]
        return LineResponse(gain, offset, lag, lag)
    lag = span = system.evaluate(system.length, values)
    if route_of(system) is Route.KERNEL:
        lag = kernel_lag(stage.plant, values)
    elif system.damper is not None:
        lag = span * system.evaluate(system.damper, values)
        span = span * (2 * _echoes(reflection(system, values)) + 1)
    return LineResponse(np.ones(count), np.zeros(count), lag, span)


def _echoes(rho: Array) -> Array:
    """How many echoes are heard; infinitely many without damping."""
    with np.errstate(divide="ignore"):
        return np.ceil(np.log(1 / _FAINTEST_ECHO) / np.log(1 / np.abs(rho)))


def _leaves(system: System, values: Values) -> Iterator[tuple[Stage, Values]]:
    """The stages that are no cascades themselves, each with its own values."""
    for stage in linear_stages(system):
        own = stage.values(values)
        yield from _leaves(stage.system, own) if linear_stages(stage.system) else [(stage, own)]


def is_spread(system: System) -> bool:
    """Whether the lines are more than one delay."""
    return any(
        route_of(stage.system) in (Route.KERNEL, Route.STRING) or is_spread(stage.system)
        for stage in linear_stages(system)
    )


class Delays(NamedTuple):
    """The mean and the longest delay of all of a plant's lines together."""

    lag: Array
    span: Array


def delays(system: System, values: Values) -> Delays:
    """Both are zero for a plant that is no model and no cascade."""
    lag = span = system.delay(values) if isinstance(system, ModelSystem) else np.broadcast_to(0.0, size(values))
    for stage, own in _leaves(system, values):
        found = line_of(stage, own) if is_line(stage) else delays(stage.system, own)
        lag = lag + found.lag
        span = span + found.span
    return Delays(lag, span)


def with_plain_delays(system: System, values: Values) -> dict[str, Array]:
    """The batch with one value for each delay that no `Pencil` depends on, so that members share their modes."""
    shared = dict(values)
    for key in delay_keys(system):
        is_delayed = values[key] > 0
        shared[key] = np.where(is_delayed, values[key].min(where=is_delayed, initial=np.inf), 0.0)
    return shared


def delay_keys(system: System) -> list[str]:
    """The parameters that are nothing but a sharp delay beside the modes."""
    keys = [system.delay_key] if isinstance(system, ModelSystem) and system.delay_key else []
    stages = linear_stages(system)
    if all(map(is_line, stages)):
        return keys  # Without modes, the delays set the natural time.
    for stage in stages:
        is_plain = stage.system.line and route_of(stage.system) is Route.DELAY
        keys += [stage.keys[key] for key in (stage.system.keys if is_plain else delay_keys(stage.system))]
    return keys


def passed(system: System, values: Values, omega: Array) -> Array:
    """The share of a sine's amplitude that gets through the lines."""
    share = np.ones(size(values))
    for stage, own in _leaves(system, values):
        if route_of(stage.system) is Route.KERNEL:
            phase = omega * stage.system.evaluate(stage.system.length, own)
            share = share * np.abs(kernel_rule(stage.plant, {**own, "omega": omega}).gain(phase))
        elif route_of(stage.system) is Route.STRING:
            rho = reflection(stage.system, own)
            round_trip = np.exp(-2j * omega * stage.system.evaluate(stage.system.length, own))
            share = share * np.abs((1 + rho) / (1 + rho * round_trip))
    return share


def line_weights(system: System, values: Values, step: Float[Array, "#members"]) -> Float[Array, "lags members"]:
    """A cascade's lines as weights on samples `step` apart. Each column sums to 1."""
    columns = [_weights(system, take(values, [member]), step[[member]]) for member in range(size(values))]
    weights = np.zeros((max(map(len, columns)), len(columns)))
    for member, column in enumerate(columns):
        weights[: len(column), member] = column
    return weights


def _weights(system: System, member: Values, step: Array) -> Array:
    """The convolution of each kernel's weights with those of all sharp delays and echoes."""
    kernels = []
    # The impulse response of the sharp delays and echoes so far is Σ mass·δ(t − time).
    times = np.zeros(1)
    masses = np.ones(1)
    for stage, own in _leaves(system, member):
        route = route_of(stage.system)
        if route is Route.KERNEL:
            kernels.append(kernel_weights(stage.plant, own, step)[:, 0])
        elif route is Route.STRING:
            rho = reflection(stage.system, own)
            trips = np.arange(_echoes(rho)[0] + 1)
            arrivals = (2 * trips + 1) * stage.system.evaluate(stage.system.length, own)
            amplitudes = (1 + rho) * (-rho) ** trips
            times = np.add.outer(times, arrivals).ravel()
            masses = np.outer(masses, amplitudes).ravel()
        else:
            times = times + (line_of(stage, own) if is_line(stage) else delays(stage.system, own)).lag
    sharp = whole_lags(times / step, masses, _STENCIL, length=0)
    return reduce(np.convolve, kernels, sharp)

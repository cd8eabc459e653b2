"""What a loop must know of a plant before it closes: whether it can be steered, its inner loop, and its response."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.linear.grids import ACCEPTED, HOPELESS, LEAST_BAND, bandwidth, resolve
from solvers.linear.lines import delay_keys, delays, with_plain_delays
from solvers.linear.pencil import Pencil
from solvers.linear.realisation import faults, natural_time, realised
from solvers.linear.response import Response, alike, deciding, of_unit_length
from solvers.linear.routes import Route, route_of
from solvers.linear.screening import prepare, screen, screen_poles
from solvers.linear.stability import Spectrum, best_feedback, stability_limit
from solvers.parameters import Array, Values, chunks, distinct, size, take
from solvers.plant.description import Plant
from solvers.runtime.hardware import one_blas_thread
from solvers.runtime.progress import report
from solvers.status import Status, Verdicts
from solvers.system.normal_form import System

_EXTREME = 1e100
_MOST_EXPLAINED = 32
"""Finding a limit takes some fifty eigenvalue problems, so only this many distinct plants of a batch get one."""


class InnerLoop(NamedTuple):
    """What the user asks of θ = v − kΘ: whether to find the best k, or else k itself (NaN if open)."""

    stabilise: Array
    feedback: Array

    @classmethod
    def unasked(cls, count: int) -> InnerLoop:
        return cls(np.broadcast_to(0.0, count), np.broadcast_to(np.nan, count))

    def of(self, members: Array) -> InnerLoop:
        return InnerLoop(self.stabilise[members], self.feedback[members])


def takes_inner_loop(system: System) -> bool:
    """Whether the plant has poles that a gain on its one output can move."""
    return route_of(system) is Route.MODES and len(system.inputs) == 1


@one_blas_thread()
def survey(
    plant: Plant, values: Values, inner: InnerLoop | None = None, way: Array | None = None, for_loops: bool = True
) -> tuple[Verdicts, Response]:
    """Each member's verdict and response. A plant that integrates gets the inner loop unasked.

    Args:
        values: the plant's parameters and, if they are known, the dither's frequencies `omega`.
        way: for a nonlinear plant, operating points of shape (members, points). It must be stable at all of them,
            and the response is at the first.
        for_loops: whether a model's modes are checked against its matrices too. That refuses no member.
    """
    system = plant.system
    count = size(values)
    inner = inner or InnerLoop.unasked(count)
    way = np.broadcast_to(0.0, (count, 1)) if way is None or system.linear else way
    at_start = {**values, "r": way[:, 0]}
    if system.line or system.damper is not None or system.front:
        none = np.broadcast_to(0.0, count)
        response = Response.of(plant, at_start, feedback=none, points=none)
        verdicts = Verdicts.passing(count)
        names = plant.changeable
        verdicts.refuse(~np.isfinite(response.lag), f"the plant's gain or lag is not finite; change {names}")
        return verdicts, response

    shared, slowness = of_unit_length(system, at_start)
    shared = with_plain_delays(system, shared)
    with np.errstate(all="ignore"):
        prepare(system, shared)
    # Members that agree in all of these are examined once. A NaN would differ from itself.
    asked = {
        **{key: shared[key] for key in deciding(system)},
        "way to": way[:, -1],
        "stabilise": inner.stabilise,
        "feedback": np.nan_to_num(inner.feedback, nan=np.inf) if inner.feedback.strides[0] else inner.feedback,
        "band": bandwidth(system, shared, slowness),
    }
    first, kinds = distinct(asked, asked)
    verdicts = Verdicts.passing(len(first))
    feedback, points = np.zeros((2, len(first)))
    explained: list[int] = []
    for members in chunks(len(first), 256 // way.shape[1]):
        chosen = first[members]
        with np.errstate(all="ignore"):
            found = _examine(plant, take(asked, chosen), inner.of(chosen), way[chosen], explained)
        verdicts[members], feedback[members], points[members] = found
        if len(first) > 256:
            report("examining plants", members.stop, len(first))
    with np.errstate(all="ignore"):
        if for_loops:
            screen(system, take(asked, first), feedback, points, verdicts)
        else:
            screen_poles(system, take(asked, first), verdicts)
        response = Response.of(plant, take(asked, first), feedback, points)[kinds]
    # Give each member back its own length and delays.
    own = {key: at_start[key] for key in deciding(system)}
    lag = response.lag * slowness
    if any(shared[key] is not at_start[key] for key in system.keys):
        lag = lag + (delays(system, at_start).lag - delays(system, shared).lag)
    return verdicts[kinds], replace(response, values=own, lag=lag)


def _examine(
    plant: Plant, values: Values, inner: InnerLoop, way: Array, explained: list[int]
) -> tuple[Verdicts, Array, Array]:
    """The verdict, the inner loop's gain and the collocation points of distinct plants."""
    system = plant.system
    count, stops = way.shape
    names = plant.changeable
    # Each plant is examined at each of its operating points, as if that were a member of its own.
    along = {**take(values, np.repeat(np.arange(count), stops)), "r": way.ravel()}

    at = partial(_operating_point, system, along)

    verdicts = faults(system, along)
    time = natural_time(system, along)
    verdicts.refuse(
        ~((time > 1 / _EXTREME) & (time < _EXTREME)),
        lambda i: f"the plant's own time scale, {time[i]:.3g}, is past the range of floating point; change {names}",
    )
    points, error, samples = resolve(system, along)
    verdicts.refuse(
        np.isnan(samples.output).any(axis=1),
        lambda i: (
            f"the plant's coefficients or ends are singular; change {names}"
            if system.linear
            else f"no state of rest was found{at(i)}; move Theta_0 or Theta_star, or change {names}"
        ),
    )
    verdicts.refuse(
        samples.is_deaf(),
        lambda i: f"the input never reaches the output{at(i)}; move the sensor or the input, or change {names}",
    )

    def unresolved(i: int) -> str:
        return f"no grid resolves the plant better than {error[i]:.1e}; smooth it, lower omega, or change {names}"

    # The poles of a grid that does not resolve the plant say nothing of its stability.
    verdicts.refuse(~(error < HOPELESS) & system.linear, unresolved)
    points = points.reshape(count, stops).max(axis=1)
    feedback = np.zeros(count)
    for group in alike(system, points):
        stations = (group[:, None] * stops + np.arange(stops)).ravel()
        found = verdicts[stations]
        peak = np.abs(samples.output[stations]).max(axis=1)
        if route_of(system) is not Route.DELAY:
            steering = _Steering(plant, take(along, stations), int(points[group[0]]), inner.of(group), explained)
            feedback[group] = steering.judge(peak, found)
        verdicts[stations] = found
    verdicts.fail(~(error < ACCEPTED) & system.time_invariant, Status.INACCURATE, unresolved)
    first_failure = np.arange(count) * stops + verdicts.ok.reshape(count, stops).argmin(axis=1)
    return verdicts[first_failure], feedback, points


def _operating_point(system: System, values: Values, i: int) -> str:
    """The words that tell a message's reader where a nonlinear plant was examined."""
    return "" if system.linear else f" at the operating point {values['r'][i]:g}"


class _Steering:
    """Plants on one grid, and whether a loop can hold them. Each member's operating points follow one another.

    Attributes:
        stops: how many operating points a member has.
        explained: the plants of the whole batch whose limit of stability has been found.
    """

    def __init__(self, plant: Plant, values: Values, points: int, inner: InnerLoop, explained: list[int]) -> None:
        self.plant = plant
        self.system = plant.system
        self.values = values
        self.points = points
        self.inner = inner
        self.explained = explained
        self.stops = size(values) // len(inner.feedback)
        self.pencil = realised(self.system, values, points)
        self.open_loop = confirmed_spectrum(self.system, values, points, self.pencil, np.zeros(size(values)))
        self.delay = delays(self.system, values).span
        growth = np.nan_to_num(self.open_loop.pole.real).reshape(-1, self.stops)
        self.least_stable = np.arange(len(growth)) * self.stops + growth.argmax(axis=1)

    def judge(self, peak: Array, verdicts: Verdicts) -> Array:
        """Refuse the plants that cannot be held, and give each member's inner gain. `peak` is the largest |P| seen."""
        verdicts.refuse(self.open_loop.undamped, self._rings)
        verdicts.refuse(
            np.isinf(self.delay), "a string of the cascade rings for ever, since it is undamped; raise c0 above 0"
        )
        feedback = self._feedback(verdicts)
        applied = feedback.repeat(self.stops)
        self._check_stability(applied, verdicts)

        static = self.pencil.closed(applied).states(np.zeros(len(applied)))[:, self.pencil.outputs.start]
        closed_peak = peak / (1 + np.abs(applied) * peak)
        verdicts.refuse(
            np.abs(static).max(axis=1) < 1e-9 * closed_peak,
            "the plant's DC gain is zero: no constant input moves the output, so it cannot be held at the optimum; "
            "measure something that a constant input moves",
        )
        return feedback

    def _feedback(self, verdicts: Verdicts) -> Array:
        """The gain that was given, or the best at the least stable operating point if one is asked for or needed."""
        is_wanted = (self.inner.stabilise == 1) | self.open_loop.integrating[self.least_stable]
        to_choose = np.isnan(self.inner.feedback) & is_wanted
        feedback = np.nan_to_num(self.inner.feedback)
        has_loop = (to_choose | (feedback != 0)).repeat(self.stops)
        verdicts.refuse((self.delay > 0) & has_loop, self._delayed)
        to_choose &= verdicts.ok[self.least_stable] & takes_inner_loop(self.system)
        if to_choose.any():
            feedback[to_choose] = best_feedback(self.pencil[self.least_stable[to_choose]])
        return feedback

    def _check_stability(self, applied: Array, verdicts: Verdicts) -> None:
        is_worst = np.isin(np.arange(len(applied)), self.least_stable)
        verdicts.refuse(self.open_loop.unstable & is_worst & (applied == 0), self._unstable)
        is_stable = self.open_loop.stable
        if applied.any():
            closed_loop = confirmed_spectrum(self.system, self.values, self.points, self.pencil, applied)
            is_stable = closed_loop.stable & ~self.pencil.is_overdriven(applied)
        verdicts.refuse(~is_stable & ((applied != 0) | is_worst), self._not_stabilised)

    # The reasons, each for one operating point.

    def _rings(self, i: int) -> str:
        return (
            f"the plant rings for ever at {abs(self.open_loop.pole[i].imag):.4g} rad/s: its poles are undamped, so the "
            "output never settles; add damping to an equation or to a boundary condition"
        )

    def _delayed(self, i: int) -> str:
        if self.open_loop.integrating[i]:
            return "the plant drifts under a constant input, and no inner loop acts through a delay; remove the delay"
        return "the inner loop cannot act through a delay; remove the delay, or set neither stabilise nor feedback"

    def _unstable(self, i: int) -> str:
        system = self.system
        named = [key for key in system.keys if key not in delay_keys(system)]
        if not system.linear:
            named.append("r")
        text = "the plant is unstable in open loop"
        if named:
            text += " at " + ", ".join(f"{key.removeprefix('plant.')}={self.values[key][i]:g}" for key in named)
        may_stabilise = takes_inner_loop(system) and not self.delay[i] > 0
        if len(self.explained) >= _MOST_EXPLAINED:
            return f"{text}; run this member alone for the limit" + (", or try stabilise=1" if may_stabilise else "")
        self.explained.append(i)
        limit = stability_limit(self.plant, take(self.values, [i]), self.points)
        pole = self.open_loop.pole[i]
        text += f": it needs {limit}" if limit else f": it has a pole at {pole:.4g}; change its equation"
        if not may_stabilise:
            return text
        alone = self.pencil[np.array([i])]
        helps = Spectrum.of(alone.closed(best_feedback(alone))).stable[0]
        return text + (", or set stabilise=1" if helps else ", and no gain of the inner loop will stabilise it")

    def _not_stabilised(self, i: int) -> str:
        at = _operating_point(self.system, self.values, i)
        given = self.inner.feedback[i // self.stops]
        if not np.isnan(given):
            return f"the plant is not stable{at} with feedback={given:g}; set stabilise=1 instead, for the best gain"
        if self.open_loop.integrating[i]:
            return (
                f"the plant drifts under a constant input{at}, and no gain of the inner loop stops that; measure the "
                "quantity that drifts, or state the plant in its rate, such as a speed in place of an angle"
            )
        names = self.plant.changeable
        return f"the plant is not stable{at}, and no gain of the inner loop will stabilise it; change {names}"


def confirmed_spectrum(system: System, values: Values, points: int, pencil: Pencil, feedback: Array) -> Spectrum:
    """A grid can have poles of its own on the right, so a finer one must confirm any that is not stable."""
    closed = pencil.closed(feedback)
    spectrum = Spectrum.of(closed)
    doubtful = np.flatnonzero(~spectrum.stable & ~np.isnan(spectrum.pole))
    if len(doubtful):
        finer = realised(system, take(values, doubtful), points * 3 // 2).closed(feedback[doubtful])
        spectrum.pole[doubtful] = Spectrum.of(closed[doubtful], finer).pole
    return spectrum


def slowest_pole(response: Response, within: Array | None = None) -> Array:
    """Each member's rightmost pole under its inner loop, with Im ≥ 0. NaN where there is none that two grids share.

    Only poles `within` a distance of 0 count: by default the band that the grid resolves.
    """
    poles = np.full(len(response.gain), np.nan, complex)
    if response.route is Route.STRING:
        # The roots of 1 + ρ e^{−2sD}, where ρ is the reflection.
        reflection = response.reflection
        with np.errstate(all="ignore"):
            poles = (np.log(np.abs(reflection)) + 1j * np.pi * (reflection > 0)) / (2 * response.lag)
    elif response.route is Route.MODES:
        for group in alike(response.system, response.points):
            points = int(response.points[group[0]])
            with np.errstate(all="ignore"):
                pencil = response[group].pencil()
                finer = response[group].pencil(points * 3 // 2)
                reach = LEAST_BAND / pencil.time if within is None else within[group]
                poles[group] = Spectrum.of(pencil, finer, reach).pole
    upper = np.where(poles.imag < 0, poles.conj(), poles)
    return np.where(np.isfinite(poles), upper, np.nan)

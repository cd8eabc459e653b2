"""What the controller knows of the plant before a run, and the plant's initial and steady states."""

from __future__ import annotations

import numpy as np

from es.settings import model_values, period_count
from solvers import collocation
from solvers.linear.stability import best_feedback, refuse_unstable, stability
from solvers.linear.statespace import gain_and_lag, state_space
from solvers.parameters import Array, Values, distinct, size, take
from solvers.planning.numerical import periodic_field, steady_state
from solvers.planning.validity import obstacles
from solvers.plant.description import Plant
from solvers.plant.parts import FreeBoundary
from solvers.status import Verdicts

_PROFILE_NODES = 49
_WAY = np.linspace(0, 1, 5)
"""Where stability is checked, from the start to the optimum."""


def believed(plant: Plant, values: Values, target: Array, certain: bool) -> tuple[Verdicts, dict[str, Array]]:
    """Check each member's way to `target`, and derive its model at the start.

    The model is the inner loop's `feedback`; under that loop, the mean lag `tau` and the DC `gain`; and the `bias`
    by which the steady input at the start exceeds Theta_0/gain. `primed` is settled here too.
    """
    count, start = size(values), values["Theta_0"]
    verdicts, beyond = _obstacles(plant, values, start, "Theta_0"), _obstacles(plant, values, target, "Theta_star")
    if certain:
        verdicts.absorb(beyond)
    model = {name: np.full(count, np.nan) for name in ("feedback", "tau", "gain", "bias")}
    # Switching the dither on is a jump, which an equation of first order would carry to the output unsmoothed.
    model["primed"] = np.where(np.isnan(values["primed"]), plant.order == 1, values["primed"])
    if not (valid := verdicts.ok).any():
        return verdicts, model
    batch = {**take(values, valid), "r": start[valid], "way to": np.where(beyond.ok, target, start)[valid]}
    feedback = np.zeros(size(batch))
    if not isinstance(plant.part, FreeBoundary):
        deciding = (*plant.keys, "D_error", "stabilise", "feedback", *(() if plant.linear else ("r", "way to")))
        first, kinds = distinct(batch, (name for name in deciding if name in batch))
        for piece in np.array_split(np.arange(len(first)), len(first) // 256 + 1):
            members = np.flatnonzero(np.isin(kinds, piece))
            found, gains = _inner_loop(plant, take(batch, first[piece]))
            feedback[members] = gains[kinds[members] - piece[0]]
            verdicts.absorb(found[kinds[members] - piece[0]], np.flatnonzero(valid)[members])
    assumed = model_values(batch)
    gain, lag = gain_and_lag(plant, assumed, feedback)
    with np.errstate(all="ignore"):
        bias = _steady_input(plant, assumed, 1.0) + (feedback - 1 / gain) * batch["r"]
    asked = batch.get("tau", lag)
    tau = np.where(np.isnan(asked), np.abs(lag), asked)
    for name, column in {"feedback": feedback, "tau": tau, "gain": gain, "bias": bias}.items():
        model[name][valid] = column
    return verdicts, model


def _obstacles(plant: Plant, values: Values, point: Array, name: str) -> Verdicts:
    batch = {**values, "r": point}
    first, kinds = distinct(batch, (parameter.key for parameter in plant.dither_parameters))
    verdicts = obstacles(plant, take(batch, first))[kinds]
    for i in np.flatnonzero(~verdicts.ok):
        verdicts.reason[i] = at_point(name, point[i]) + verdicts.reason[i]
    return verdicts


def at_point(name: str, value: float) -> str:
    """Opens a reason that speaks of the operating point r, which is no setting of a loop."""
    return f"with the operating point r at {name}={value:g}, "


def _inner_loop(plant: Plant, values: Values) -> tuple[Verdicts, Array]:
    """The gain of θ = v − kΘ: the user's, or the best for the least stable point of the way, or 0 if none is due."""
    count, way = size(values), _WAY[:1] if plant.linear else _WAY
    points = values["r"][:, None] * (1 - way) + values["way to"][:, None] * way
    along = {**take(values, np.repeat(np.arange(count), len(way))), "r": points.ravel()}
    system, offered = state_space(plant, along), "stabilise" in values
    worst = np.arange(count) * len(way) + np.nan_to_num(system.growth(), nan=-np.inf).reshape(count, -1).argmax(axis=1)
    least_stable, open_loop = take(along, worst), stability(system)[worst]
    feedback = np.array(values["feedback"]) if offered else np.full(count, np.nan)
    chosen = np.isnan(feedback) & ((open_loop == 0) | (values.get("stabilise", 0) == 1))
    if chosen.any():
        feedback[chosen] = best_feedback(state_space(plant, model_values(take(least_stable, chosen))))
    feedback = np.nan_to_num(feedback)
    verdicts = refuse_unstable(plant, least_stable, (open_loop < 0) & (feedback == 0), inner_loop=offered)
    if feedback.any():
        closed = stability(system.closed(np.repeat(feedback, len(way)))).reshape(count, -1)
        verdicts.refuse(
            (closed <= 0).any(axis=1) & (feedback != 0),
            lambda i: (
                ("no gain of the inner loop will" if chosen[i] else f"feedback={feedback[i]:g} does not")
                + " stabilise the plant"
                + ("" if plant.linear else f" at the operating point {points[i, closed[i].argmin()]:g}")
                + f"; change {' or '.join(plant.names if chosen[i] else ('feedback', *plant.names))}"
            ),
        )
    return verdicts, feedback


def _length(plant: Plant, values: Values, time: Array | float) -> Array:
    assert plant.system.length is not None
    return plant.evaluate(plant.system.length, values, t=time)


def initial_field(plant: Plant, values: Values) -> tuple[Array, Array]:
    """The domain's length and the field on Chebyshev nodes at t = 0, when the output is `Theta_0`."""
    batch, front = {**values, "r": values["Theta_0"]}, isinstance(plant.part, FreeBoundary)
    fields = np.zeros((size(values), _PROFILE_NODES)) if front else _profile(plant, batch)[..., 0]
    if (primed := values["primed"] == 1).any():
        batch = take(batch, primed)
        first, kinds = distinct(batch, (parameter.key for parameter in plant.dither_parameters))
        moving = periodic_field(plant, take(batch, first), collocation.chebyshev_points(_PROFILE_NODES))[
            :, :, 0
        ].real.sum(axis=2)
        fields[primed] = moving[kinds, ::-1] if front else moving[kinds]
    return values["Theta_0"] if front else _length(plant, values, 0.0), fields


def _profile(plant: Plant, values: Values) -> Array:
    return steady_state(plant, values, collocation.chebyshev_points(_PROFILE_NODES))


def _steady_input(plant: Plant, values: Values, fraction: Array | float) -> Array:
    """The input that holds the output at r, once the domain has shrunk to a fraction of its first length."""
    if isinstance(plant.part, FreeBoundary):
        return np.zeros(size(values))
    weights = collocation.chebyshev_interpolation(np.broadcast_to(fraction, size(values)), _PROFILE_NODES)
    value, slope = np.einsum("mn,mnd->dm", weights, _profile(plant, values))
    return plant.evaluate(plant.right.expression, values, u=value, u_x=slope)


def final_input(plant: Plant, values: Values, output: Array) -> Array:
    """The constant input that would hold the output at `output` at the end of the run."""
    end = period_count(values) * 2 * np.pi / values["omega"]
    fraction = _length(plant, values, end) / _length(plant, values, 0.0) if plant.system.moving else 1.0
    return _steady_input(plant, {**values, "r": output}, fraction)

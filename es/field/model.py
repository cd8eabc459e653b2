"""What the controller knows of the plant before a run, and the plant's initial and steady states."""

from __future__ import annotations

import numpy as np

from es.model import model_of
from es.settings import period_count
from solvers import collocation
from solvers.parameters import Array, Values, distinct, size, take
from solvers.planning.numerical import periodic_field, steady_state
from solvers.planning.validity import obstacles
from solvers.plant.description import Plant
from solvers.plant.parts import FreeBoundary
from solvers.status import Verdicts

_PROFILE_NODES = 49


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
    model["primed"] = np.where(
        np.isnan(values["primed"]), all(f.order <= 1 for f in plant.system.fields), values["primed"]
    )
    if not (valid := verdicts.ok).any():
        return verdicts, model
    found, known = model_of(plant, take(values, valid), np.where(beyond.ok, target, start)[valid])
    verdicts.absorb(found, valid)
    response = known.believed
    columns = {"feedback": response.feedback, "tau": known.tau, "gain": response.gain, "bias": response.bias[:, 0]}
    for name, column in columns.items():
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

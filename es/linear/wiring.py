"""How controller, dither and plant are joined: the model's gain and lag, and the dither's periodic response.

    Θ = P Z/model_gain + arrival(t),    θ = Z/model_gain − k (Θ − arrival(t)) + applied(t)

Here P is the plant under its inner loop of gain k, taken from ground truth whatever method made the dither. So each
harmonic of the dither that is given, and its mean, arrives as the real plant would carry it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from es.law import Law
from es.settings import distorted, model_values
from solvers.linear.statespace import gain_and_lag
from solvers.linear.survey import survey
from solvers.parameters import Array, Values, distinct, size, take
from solvers.planning.batch import plan, planning_values
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Options, Plan
from solvers.planning.truth import inverse_response
from solvers.plant.description import Plant
from solvers.plant.parts import BoundaryDamper
from solvers.status import InputError, Status, Verdicts


@dataclass
class Wiring:
    """A batch of loops that are ready to run, apart from those whose status is `invalid`.

    Attributes:
        values: the settings, with `tau` and `feedback` chosen; and `gain`, `lag` and `degree` from `survey`,
            `model_gain`, the start `Z_0`, and on the wave the `drift` that a mean in the dither's slope causes.
        plan, dither_of: as in `Loops`.
        arrival, applied: harmonics of shape (members, harmonics), as in `Dither`. The mean of `arrival` is the
            static error of the output.
    """

    values: dict[str, Array]
    verdicts: Verdicts
    plan: Plan | None
    dither_of: Array
    arrival: Array
    applied: Array


def usable(verdicts: Verdicts) -> Array:
    """The members that go on. An inaccurate one does, so that its loop shows what the error costs."""
    return np.asarray(verdicts.status != Status.INVALID.value)


def wire(plant: Plant, values: Values, law: Law, dither: Dither | Method, options: Options) -> Wiring:
    """Join the loops of members whose values are inside their domains."""
    count, model = size(values), model_values(values)
    verdicts, known = survey(plant, values)
    gain, lag = known["gain"], known["lag"]
    if model["plant.D"] is not values["plant.D"]:
        wrong = values["D_error"] != 0
        believed = gain_and_lag(plant, model, known["feedback"])
        gain, lag = np.where(wrong, believed[0], gain), np.where(wrong, believed[1], lag)
    values = {**values, **known, "model_gain": gain * (1 + values["gain_error"]), "Z_0": values["Theta_0"]}
    if "tau" in values:
        values["tau"] = np.where(np.isnan(values["tau"]), lag, values["tau"])
    wiring = Wiring(values, verdicts, None, np.full(count, -1), *np.broadcast_to(np.nan + 0j, (2, count, 2)))
    members = np.flatnonzero(usable(verdicts))
    if not len(members):
        return wiring
    every = members if len(members) < count else slice(None)
    wiring.plan, index = _dithers(plant, take(model, every), law, dither, members, options)
    wiring.dither_of[every] = index
    planned = wiring.plan.verdicts[index]
    verdicts[members[~usable(planned)]] = planned[~usable(planned)]
    verdicts.absorb(planned, members)
    used = wiring.plan.dither.resized(1, max(wiring.plan.dither.harmonics.shape[2], 2))
    with np.errstate(all="ignore"):
        signal = distorted(used.harmonics[wiring.dither_of, 0], values)
        if isinstance(plant.part, BoundaryDamper):
            assert used.slope is not None
            _through_string(wiring, signal, distorted(used.slope[wiring.dither_of, 0], values))
        else:
            _through_plant(wiring, plant, law, signal)
    broken = usable(verdicts) & ~np.isfinite(wiring.arrival).all(axis=1)
    verdicts.status[broken] = Status.INVALID.value
    verdicts.reason[broken] = "the dither or the plant's response to it is not finite; change the dither or omega"
    return wiring


def _dithers(
    plant: Plant, model: Values, law: Law, source: Dither | Method, members: Array, options: Options
) -> tuple[Plan, Array]:
    """The distinct dithers for the controller's model of the plant, and each member's index into them."""
    sloped = isinstance(plant.part, BoundaryDamper)
    if isinstance(source, Dither):
        if source.schedule or (source.slope is None and sloped):
            fault = f"depends on {source.schedule}" if source.schedule else "has no slope"
            raise InputError(f"this dither {fault}, so it was not planned for {plant.name}; plan one for it")
        given, index = source, members if len(source) > 1 else np.zeros_like(members)
    elif law.planned:
        asked = planning_values(plant, model, source)
        first, index = distinct(asked, asked)
        return plan(plant, take(asked, first), source, options), index
    else:
        first, index = distinct(model, ("omega", "a"))
        sine = np.outer(model["a"][first], [0, -1j])[:, None]
        given = Dither(model["omega"][first], sine, 0 * sine if sloped else None)
    return Plan(given, np.full(len(given), np.nan), Verdicts.passing(len(given))), index


def _through_plant(wiring: Wiring, plant: Plant, law: Law, signal: Array) -> None:
    """The inner loop's dither is S + k a sin ωt, since 1/P grows by k."""
    values, feedback = wiring.values, wiring.values["feedback"]
    signal[:, 0] = signal[:, 0].real + values["input_offset"]
    if law.planned:
        signal[:, 1] -= 1j * feedback * values["a"]
    arrival = np.zeros_like(signal)
    arrival[:, 0] = signal[:, 0] * values["gain"]
    for k in range(1, signal.shape[1]):
        members = np.flatnonzero(usable(wiring.verdicts) & (signal[:, k] != 0))
        if len(members):
            batch = take({name: values[name] for name in (*plant.keys, "omega")}, members)
            first, kinds = distinct(batch, batch)
            inverse = inverse_response(plant, take(batch, first), k * batch["omega"][first])[kinds]
            # Where 1/P overflows, or is infinite at a zero of a kernel, a higher harmonic does not arrive at all.
            blocked = ~np.isfinite(inverse) & (k > 1)
            arrival[members, k] = np.where(blocked, 0, signal[members, k] / (inverse + feedback[members]))
    wiring.arrival, wiring.applied = arrival, signal - feedback[:, None] * arrival


def _through_string(wiring: Wiring, signal: Array, slope: Array) -> None:
    """The damped string obeys (1 + c₀) Θ(t + D) + (1 − c₀) Θ(t − D) = 2 (Z + F), with F = S + c₀ ∫S_x dt.

    It starts from rest, so Z starts at Θ₀ − F(0). Only S′ reaches the string, and the mean of S does not.
    """
    values = wiring.values
    damper, rates = values["plant.c0"][:, None], np.outer(values["omega"], np.arange(1, signal.shape[1]))
    forcing = signal[:, 1:] + damper * slope[:, 1:] / (1j * rates)
    phase = rates * values["plant.D"][:, None]
    periodic = forcing / (np.cos(phase) + 1j * damper * np.sin(phase))
    kick = forcing.real.sum(axis=1)
    values |= {"Z_0": values["Theta_0"] - kick, "drift": values["plant.c0"] * slope[:, 0].real}
    mean = (values["input_offset"] + kick * (1 / values["model_gain"] - 1))[:, None]
    wiring.arrival, wiring.applied = np.hstack([mean, periodic]), np.hstack([mean, periodic * np.cos(phase)])

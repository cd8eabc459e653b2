"""The settings of a loop with several inputs, where the user leaves them out.

They follow the rules for one input. With T the longest lag plus π/ω, and the Hessian scaled to a diagonal of 1:

    Kᵢ = 1/(T |Hᵢᵢ| λ),  λ the largest eigenvalue;    horizon = 60 T + 8 |Θ* − Θ₀|/(aω)

A gradient law closes in at the pace of the least eigenvalue, so the horizon is at least 16 of those time constants.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from es.laws import Law
from es.laws.algebra import evaluate
from es.model import inner_loop_asked
from es.objective import Objective
from es.settings import model_values
from es.several.law import SplitLaw, split
from es.several.maps import QuadraticMap, in_own_units, map_of
from es.several.settings import check_plant, of_channel, own_settings
from solvers.parameters import Array, Parameter, Values, size, take
from solvers.plant.description import Plant
from solvers.settings import is_open, with_choices
from solvers.several.settings import by_input, for_each_input, per_input
from solvers.several.tuning import frequencies, paces

_LONGEST = 2e4
"""In units of T, the longest horizon that is chosen."""


def tuned(
    plant: Plant, parameters: Sequence[Parameter], values: Values, stated: Law, given: Objective, valid: Array
) -> dict[str, Array]:
    """The batch with what is open filled in for the `valid` members. That stays NaN where the map has no optimum."""
    check_plant(plant)
    law = split(stated, plant.input_count)
    objective = map_of(given, plant.input_count)
    keys = ["omega", "horizon", *for_each_input(("f", "a", "band"), law.count), *(s.name for s in own_settings(law))]
    if law.shares_amplitude:
        keys.append("a")
    if "maximise" in values:
        keys.append("maximise")
    choices = {key: np.full(len(valid), np.nan) for key in keys if is_open(values[key])}
    if choices and valid.any():
        with np.errstate(all="ignore"):
            found = _choose(plant, take(values, valid), law, objective)
        for key, column in choices.items():
            column[valid] = found[key]
    return with_choices(parameters, values, choices)


def _choose(plant: Plant, values: Values, law: SplitLaw, objective: QuadraticMap) -> Values:
    count = law.count
    if "maximise" in values:
        values = with_choices((), values, {"maximise": objective.sense(values) > 0})
    values = _with_amplitudes(values, law, objective)
    if law.multiples:
        values = with_choices((), values, by_input("f", np.tile(law.multiples, (size(values), 1))))
    inner = [inner_loop_asked(of_channel(plant, values, i)) for i in range(len(plant.channels))]
    pace = paces(plant, model_values(plant, values), inner)
    values = with_choices((), values, frequencies(values, pace.omega))

    start = per_input(values, "Theta_0", count)
    omega = values["omega"]
    place, _, hessian = objective.optimum(values, start)
    given_tau = per_input(values, "tau", count)
    tau = np.where(np.isnan(given_tau), pace.lag, given_tau)
    diagonal, eigenvalues = in_own_units(hessian)
    largest = np.abs(eigenvalues).max(axis=1)
    least = np.abs(eigenvalues).min(axis=1)
    known = named_for_law(law, values, tau=tau, curvature=diagonal * largest[:, None])
    known["curvature"] = np.linalg.norm(np.nan_to_num(hessian), 2, axis=(1, 2))
    known["largest_tau"] = tau.max(axis=1)
    known["condition"] = largest / least
    for setting in own_settings(law):
        values = with_choices((), values, {setting.name: evaluate(setting.default, known)})
        known[setting.symbol.name] = values[setting.name]

    # A gain of the user's own may be slower than the one that would be chosen, up to ten times.
    lag = known["largest_tau"] + np.pi / omega
    times = 1 / closing_rates(values, hessian, lag)
    quickest = np.clip(times[:, -1], lag, 10 * lag)
    slowest = np.minimum(times[:, 0], 10 * lag * known["condition"])
    settling = np.minimum(np.maximum(60 * quickest, 16 * slowest), _LONGEST * lag)
    journey = np.linalg.norm((place - start) / per_input(values, "a", count), axis=1) / omega
    return with_choices((), values, {"horizon": settling + 8 * journey})


def _with_amplitudes(values: Values, law: SplitLaw, objective: QuadraticMap) -> Values:
    """The batch with each a and band. A law that reads one a for all gets the least that is given, or else suited."""
    given = per_input(values, "a", law.count)
    if np.isnan(given).any():
        suited = objective.amplitudes(values)
        if law.shares_amplitude:
            least_given = np.fmin.reduce(given, axis=1)
            suited[:] = np.where(np.isnan(least_given), suited.min(axis=1), least_given)[:, None]
        values = with_choices((), values, by_input("a", suited))
    a = per_input(values, "a", law.count)
    shared = {"a": a[:, 0]} if law.shares_amplitude else {}
    return with_choices((), values, by_input("band", a / 2) | shared)


def named_for_law(law: SplitLaw, values: Values, **tables: Array) -> dict[str, Array]:
    """The batch under the names of the law's symbols too, with further `tables` of shape (members, inputs)."""
    tables = {name: per_input(values, name, law.count) for name in ("a", "Theta_0")} | tables
    known = {law.own(name, i).name: column for name, table in tables.items() for i, column in enumerate(table.T)}
    return {**values, **known, **{setting.symbol.name: values[setting.name] for setting in law.equations.settings}}


def closing_rates(values: Values, hessian: Array, lag: Array) -> Array:
    """The rates at which the averaged loop closes in, from the least: those of K|H|, or k; for another law, 1/`lag`."""
    count = hessian.shape[1]
    if all(key in values for key in for_each_input(["K"], count)):
        roots = np.sqrt(np.abs(per_input(values, "K", count)))
    elif "K" in values:
        roots = np.sqrt(np.abs(values["K"]))[:, None]
    else:
        return np.repeat(np.abs(values.get("k", 1 / lag))[:, None], count, axis=1)
    return np.sort(np.abs(np.linalg.eigvalsh(np.nan_to_num(roots[:, None] * hessian * roots[..., None]))), axis=1)

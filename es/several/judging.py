"""The verdict on loops with several inputs: each output must pass as the one output of a loop would.

To the judge, output i of member m is member m·inputs + i.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from es.judging.case import Case, lifetime_of
from es.judging.verdict import judge_case, last_means, pinned_of
from es.metrics import Record, supremum
from es.settings import period_count
from es.several.optimum import Optimum
from es.several.settings import by_output
from es.several.simulation import Batch, Run, Simulator
from es.several.tuning import closing_rates
from es.several.wiring import Wiring
from solvers.parameters import Array, Values, distinct, size, take
from solvers.several.planning import of_input
from solvers.several.settings import by_input, for_each_input, indexed, pairs, per_input
from solvers.status import Status, Verdicts


def judged(simulator: Simulator, batch: Batch, steps: int, run: Run) -> tuple[Verdicts, dict[str, Array]]:
    """The verdicts and the figures."""
    values = batch.wiring.values
    count = simulator.law.count
    means, Theta = _in_moving_frame(simulator, values, run)
    theta = simulator.received(batch.wiring, run, steps)
    optimum = _optimum(simulator, values, last_means(means, values))
    way = simulator.each(run, "Theta") - Theta
    tables = _suprema(batch.wiring, Theta, theta, way, optimum)  # Each has the shape (members, inputs).
    tables["mean_Theta"] = last_means(run.means, values)

    outputs = size(values) * count
    of_outputs = Verdicts.passing(outputs)
    case = _case(simulator, batch, steps, optimum, theta)
    is_called = simulator.objective.expression is None
    columns = judge_case(case, means.reshape(outputs, -1), tables["sup_Theta"].ravel(), is_called, of_outputs)
    tables |= {name: column.reshape(-1, count) for name, column in columns.items()}

    figures = {"settling_time": tables.pop("settling_time").max(axis=1)}
    figures["sup_y"] = supremum(simulator.signal(run, "y"), optimum.value)
    for name, table in tables.items():
        figures |= by_input(name, table)
    for i, j in pairs(count):
        estimate = simulator.signal(run, f"Hhat[{i + 1},{j + 1}]")
        figures[indexed("H_hat", i, j)] = np.trapezoid(estimate, dx=1 / steps)
    return _of_members(of_outputs, case, count), figures | simulator.objective.chosen(values, optimum)


def _in_moving_frame(simulator: Simulator, values: Values, run: Run) -> tuple[Array, Array]:
    """The period means and the last period of Θ, less how far the optimum has drifted since t = 0."""
    Theta = simulator.each(run, "Theta")
    if not simulator.law.drifts:
        return run.means, Theta
    per_period = (per_input(values, "drift", simulator.law.count) * 2 * np.pi / values["omega"][:, None])[..., None]
    last = period_count(values)[:, None, None] - 1 + np.linspace(0, 1, Theta.shape[2])
    return run.means - per_period * (np.arange(run.means.shape[2]) + 0.5), Theta - per_period * last


def _optimum(simulator: Simulator, values: Values, final: Array) -> Optimum:
    """The optimum that draws each loop where it ends. One that has strayed is measured against that of its start."""
    start = per_input(values, "Theta_0", simulator.law.count)
    is_finite = np.isfinite(final).all(axis=1, keepdims=True)
    optimum = simulator.objective.optimum(values, np.where(is_finite, final, start))
    lost = np.flatnonzero(np.isnan(optimum.value))
    if len(lost):
        from_start = simulator.objective.optimum(take(values, lost), start[lost])
        for column, entries in zip(optimum, from_start, strict=True):
            column[lost] = entries
    return optimum


def _suprema(wiring: Wiring, Theta: Array, theta: Array, way: Array, optimum: Optimum) -> dict[str, Array]:
    """The largest errors of the last period, by (members, inputs). Θ is less the `way` that the optimum has come."""
    count = wiring.count
    a = per_input(wiring.values, "a", count)
    multiples = per_input(wiring.values, "f", count)[0]
    phases = np.linspace(0, 1, Theta.shape[2])
    sines = a[..., None] * np.sin(np.outer(multiples, 2 * np.pi * phases))
    held = wiring.steady_input(optimum.place)
    # The steady input follows a drifting optimum, along a straight line over the last period.
    first = wiring.steady_input(optimum.place + way[..., 0])
    last = wiring.steady_input(optimum.place + way[..., -1])
    rise = (first - held)[..., None] + (last - first)[..., None] * phases
    errors = {
        "sup_vartheta": (Theta - sines, optimum.place),
        "sup_Theta": (Theta, optimum.place),
        "sup_theta": (theta - rise, held),
    }
    return {
        name: supremum(signal.reshape(a.size, -1), centre.ravel()).reshape(a.shape)
        for name, (signal, centre) in errors.items()
    }


def _case(simulator: Simulator, batch: Batch, steps: int, optimum: Optimum, theta: Array) -> Case:
    """Each output as a loop of its own. It follows the slowest plant, and closes in as the slowest direction does."""
    wiring = batch.wiring
    law = simulator.law
    count = simulator.law.count
    values = wiring.values
    a = per_input(values, "a", count)
    multiples = per_input(values, "f", count).astype(int)
    omega = values["omega"]
    each = by_output(values, count)
    errors = (values.get(indexed("D_error", i), values.get("D_error", 0 * omega)) for i in range(count))
    each["D_error"] = np.nan_to_num(np.stack(list(errors), axis=1)).ravel()
    # The noise changes more often than the judge assumes, which weakens it by the root of that.
    each["noise"] = values["noise"].repeat(count) / np.sqrt(multiples.max())
    # One output's sensor shakes the others too.
    each["sensor_noise"] = per_input(values, "sensor_noise", count).max(axis=1).repeat(count)
    # The judge turns a dither by ω times a sensor's delay, but each input has its own multiple of ω.
    each |= {name: each[name] * multiples.ravel() for name in ("y_delay", "sensor_delay")}

    arrived = 1j * np.take_along_axis(wiring.arrival, multiples[..., None], 2)[..., 0] / a
    rates = closing_rates(values, optimum.hessian, np.full(size(values), np.nan))
    top_speed = a * (omega * values["rate_limit"])[:, None] if law.limits_rate else np.full(a.shape, np.inf)
    return Case(
        each,
        law,
        timed=False,
        rerun=partial(_rerun, simulator, batch, steps),
        optimum=optimum.place.ravel(),
        curvature=np.abs(np.diagonal(optimum.hessian, axis1=1, axis2=2)).ravel(),
        lag=wiring.lag.max(axis=1).repeat(count),
        arrived=arrived.ravel() if law.planned and not law.fading else np.ones(a.size),
        rate=rates[:, 0].repeat(count),
        corner=values.get("c", omega).repeat(count),
        top_speed=top_speed.ravel(),
        pinned=pinned_of(each, theta.reshape(a.size, -1)),
        lifetime=lifetime_of(-wiring.exponents.real.T, len(omega)).repeat(count),
    )


def _rerun(simulator: Simulator, batch: Batch, steps: int, outputs: Array, changes: Values) -> Record:
    """The judge's `Rerun`. Outputs that ask for the same run of their loop share it."""
    values = batch.wiring.values
    count = simulator.law.count
    owner, output = np.divmod(outputs, count)
    starts = per_input(values, "Theta_0", count)[owner]
    if "Theta_0" in changes:
        starts[np.arange(len(owner)), output] = changes["Theta_0"]
    asked = {"horizon": changes.get("horizon", values["horizon"][owner]), **by_input("Theta_0", starts)}
    # The judge either keeps the noise or switches it off.
    is_noisy = np.logical_or(changes.get("noise", 1), changes.get("sensor_noise", 1))
    asked |= {key: is_noisy * values[key][owner] for key in ("noise", *for_each_input(["sensor_noise"], count))}
    first, kinds = distinct({"owner": owner, **asked}, ("owner", *asked))
    again = simulator.rerun(batch.of(owner[first]), steps, take(asked, first))
    seen = _in_moving_frame(simulator, {**take(values, owner[first]), **take(asked, first)}, again)
    means, Theta = (table[kinds, output] for table in seen)
    unread = np.broadcast_to(np.nan, Theta.shape)
    return Record(means, Theta, unread, unread, unread)


def _of_members(of_outputs: Verdicts, case: Case, count: int) -> Verdicts:
    """A member fails as one of its outputs does.

    That is one that has diverged, or else one at its limit, or else the one whose dither or drift is the worst.
    """
    has_diverged = of_outputs.status == Status.DIVERGED.value
    arrived = case.arrived * np.exp(-1j * case.values["omega"] * case.values["y_delay"])
    faults = np.abs(arrived - 1) + np.abs(case.values["drift"]) / (case.values["a"] * case.values["omega"])
    # Each weight outdoes all those after it. Rounding lets the first of several equal faults take the blame.
    blame = 8 * has_diverged + 4 * ~of_outputs.ok + 2 * np.abs(case.pinned) + np.tanh(np.nan_to_num(faults)).round(3)
    blamed = blame.reshape(-1, count).argmax(axis=1)
    verdicts = of_outputs[np.arange(len(blamed)) * count + blamed]
    for i in range(count):
        verdicts[blamed == i] = of_input(verdicts[blamed == i], i)
    return verdicts

"""A batch of closed loops: set up, run across threads, rerun where the dither's range was too short, and judged."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial

import numpy as np

from es.batched.choice import batched
from es.batched.deferred import DeferredPlan, Postponed
from es.field import endings, setup
from es.field.history import SAMPLES
from es.field.member import Member, Simulation
from es.field.records import SAMPLE
from es.field.screening import screened
from es.field.starting import final_input
from es.field.supply import Supply, supplier
from es.judging.case import Rerun
from es.judging.verdict import Actuator, judge
from es.laws import Law
from es.laws.structure import Structure, structure_of
from es.loops import Loops, Trajectory, check_kept, share_of
from es.metrics import Record
from es.model import Model
from es.objective import Objective
from es.settings import period_count
from solvers.parameters import Array, Values, chunks, size, take
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Options, Plan
from solvers.planning.schedule import interpolation_error
from solvers.planning.truth import truth
from solvers.plant.description import Plant
from solvers.runtime import progress
from solvers.runtime.hardware import across_threads, thread_count
from solvers.status import Status, Verdicts
from solvers.system.smoothness import carries_jumps

_MEMBERS_PER_THREAD = 32
"""So many are set up and judged together."""


def run(
    plant: Plant, values: Values, law: Law, objective: Objective, dither: Dither | Method, options: Options
) -> Loops:
    """Close the loop for each member, from `Theta_0`."""
    if options.keep:
        check_kept(size(values), period_count(values).max() * SAMPLES)
    optimum = objective.optimum(values, values["Theta_0"])["Theta_star"]
    target = np.where(np.isnan(optimum), values["Theta_0"], optimum)
    certain = objective.expression is not None
    values = _with_start(plant, values)

    verdicts, modelled, model = screened(plant, values, law, target, certain)
    loops = Loops.blank(verdicts)
    chosen: dict[str, Array] = {name: np.full(size(values), np.nan) for name in ("tau", "feedback") if name in values}
    loops.enter(np.arange(size(values)), None, {**chosen, "primed": values["primed"]})
    if model is None:
        return loops.finish(options.keep)
    derived = {"tau": model.tau, "feedback": model.true.feedback}
    loops.enter(modelled, None, {name: derived[name] for name in chosen})
    valid = np.flatnonzero(verdicts.ok)
    if not len(valid):
        return loops.finish(options.keep)

    model = model[verdicts.ok[modelled]]
    deferred = _run_batched(
        plant, take(values, valid), model, target[valid], law, objective, dither, options, loops, valid
    )
    first_own = sum(part.count for part in deferred)
    left = loops.dither_of[valid] < 0
    valid, model = valid[left], model[left]
    if len(valid):
        supply_of = supplier(plant, take(values, valid), law, share_of(dither, valid), options, target[valid], certain)
    plans: dict[int, tuple[int, Plan]] = {}
    for chunk in chunks(len(valid), _MEMBERS_PER_THREAD * thread_count()):
        progress.report("loops", chunk.start, len(valid))
        indices = valid[chunk]
        batch = take(values, indices)
        members = setup.members(plant, batch, model[chunk], target[indices], law, objective, options.keep)
        supplies = [supply_of(i) for i in range(chunk.start, chunk.stop)]
        runs = _close(members, supplies, law)
        rerun = partial(_rerun, plant, batch, model[chunk], target[indices], law, objective, supplies)
        loops.enter(indices, *_judge(plant, batch, model[chunk], law, objective, supplies, runs, rerun))
        for index, supply, found in zip(indices, supplies, runs, strict=True):
            if found:
                loops.dither_of[index] = first_own + plans.setdefault(id(supply.plan), (len(plans), supply.plan))[0]
            if found and options.keep:
                loops.enter(np.array([index]), None, {}, _trajectory(found, values["omega"][index]))
    progress.report("loops", len(valid), len(valid))
    if deferred:
        own = [found for _, found in plans.values()]
        loops.plan = DeferredPlan([*deferred, Postponed(len(own), own.__getitem__)])
    elif plans:
        loops.plan = Plan.gather(len(plans), [(np.array([number]), found) for number, found in plans.values()])
    return loops.finish(options.keep)


def _run_batched(
    plant: Plant,
    values: Values,
    model: Model,
    target: Array,
    law: Law,
    objective: Objective,
    dither: Dither | Method,
    options: Options,
    loops: Loops,
    indices: Array,
) -> list[Postponed]:
    """Enter in `loops` the members that `es.batched` takes and resolves. Gives what would plan their dithers."""
    taken = batched(plant, values, model, structure_of(law), objective, dither, options)
    if not len(taken):
        return []
    from es.batched import running

    def rerun(chosen: Array, changes: Values) -> Record:
        own = taken[chosen]
        return _unjudged(plant, {**take(values, own), **changes}, model[own], target[own], law, objective, truth(plant))

    group = running.group_of(plant, take(values, taken), model[taken], law, objective)
    group = running.placed(group, options.device)
    return running.run(group, law, model[taken], target[taken], rerun, loops, indices[taken])


def records(
    plant: Plant, values: Values, law: Law, objective: Objective, dither: Method
) -> Iterator[tuple[Array, Record]]:
    """The members that can run, with their runs, which are not judged."""
    target = objective.optimum(values, values["Theta_0"])["Theta_star"]
    values = _with_start(plant, values)
    verdicts, modelled, model = screened(plant, values, law, target, certain=True)
    valid = np.flatnonzero(verdicts.ok)
    if model is not None and len(valid):
        model = model[verdicts.ok[modelled]]
        yield valid, _unjudged(plant, take(values, valid), model, target[valid], law, objective, dither)


def _unjudged(
    plant: Plant, values: Values, model: Model, target: Array, law: Law, objective: Objective, dither: Method
) -> Record:
    supply_of = supplier(plant, values, law, dither, Options(), target, objective.expression is not None)
    members = setup.members(plant, values, model, target, law, objective, keep=False)
    return _record(values, _close(members, [supply_of(i) for i in range(len(members))], law))


def _with_start(plant: Plant, values: Values) -> Values:
    """The batch with `primed` chosen where it is open."""
    return {**values, "primed": np.where(np.isnan(values["primed"]), carries_jumps(plant.system), values["primed"])}


def _close(members: Sequence[Member], supplies: Sequence[Supply], law: Law) -> list[Simulation | None]:
    """Run the members that have a dither, and run again those whose dither had to grow."""
    runs: list[Simulation | None] = [None] * len(members)

    def work_on(indices: Sequence[int]) -> Callable[[int, int], None]:
        def work(start: int, stop: int) -> None:
            for i in indices[start:stop]:
                runs[i] = members[i].refined(supplies[i].plan.dither)

        return work

    pending = list(range(len(members)))
    while pending := [i for i in pending if not supplies[i].failure]:
        across_threads(work_on(pending), len(pending))
        outside = {i: run for i in pending if (run := runs[i]) and run.ending in (endings.TOO_LOW, endings.TOO_HIGH)}
        for i, found in outside.items():
            supplies[i].extend(int(found.ending == endings.TOO_HIGH), found.time, structure_of(law).gain_name)
        pending = list(outside)
    return runs


def _rerun(
    plant: Plant,
    values: Values,
    model: Model,
    target: Array,
    law: Law,
    objective: Objective,
    supplies: Sequence[Supply],
    chosen: Array,
    changes: Values,
) -> Record:
    """Some members again, with other settings. Their dithers may grow on the way, so they get copies."""
    batch = {**take(values, chosen), **changes}
    members = setup.members(plant, batch, model[chosen], target[chosen], law, objective, keep=False)
    return _record(batch, _close(members, [copy(supplies[i]) for i in chosen], law))


def _record(values: Values, runs: Sequence[Simulation | None]) -> Record:
    means = np.full((len(runs), int(period_count(values).max())), np.nan)
    last = np.full((len(runs), SAMPLES + 1), np.nan, SAMPLE)
    for i, found in enumerate(runs):
        if found is not None:
            means[i, : len(found.means)] = found.means
            last[i] = found.last_period
    return Record(means, last["Theta"], last["y"], last["theta"], last["H_hat"])


def _arrived(values: Values, law: Structure, record: Record) -> Array:
    """The dither at the output over a sin ωt. One that is planned arrives with the errors that were put on it."""
    if law.share != 1 and not law.planned:
        return np.full(size(values), np.nan)
    if law.planned and (law.share != 1 or not ("D_error" in values and values["D_error"].any())):
        return np.asarray((1 + values["amplitude_error"]) * np.exp(1j * values["phase_error"]))
    phases = np.linspace(0, 2 * np.pi, SAMPLES + 1)
    without_drift = record.Theta - np.outer(record.Theta[:, -1] - record.Theta[:, 0], phases / (2 * np.pi))
    return np.asarray(2j * (without_drift * np.exp(-1j * phases))[:, 1:].mean(axis=1) / values["a"])


def _judge(
    plant: Plant,
    values: Values,
    model: Model,
    law: Law,
    objective: Objective,
    supplies: Sequence[Supply],
    runs: Sequence[Simulation | None],
    rerun: Rerun,
) -> tuple[Verdicts, dict[str, Array]]:
    """What stopped a run comes first, then how the loop behaved, then the accuracy of the run and of its dither."""
    count = len(runs)
    structure = structure_of(law)
    verdicts = _stops(plant, structure, supplies, runs)
    planning = Verdicts.passing(count)
    resolved = np.zeros(count, bool)
    error, transient, points, interpolation = np.full((4, count), np.nan)
    interpolation_of: dict[int, float] = {}
    for i, (supply, found) in enumerate(zip(supplies, runs, strict=True)):
        if found is None:
            continue
        error[i] = found.error
        transient[i] = found.transient_error
        points[i] = found.points
        resolved[i] = found.resolved
        planning[[i]] = supply.plan.verdicts
        dither = supply.plan.dither
        if id(dither) not in interpolation_of:
            interpolation_of[id(dither)] = interpolation_error(dither)[0] if dither.schedule else np.nan
        interpolation[i] = interpolation_of[id(dither)]

    record = _record(values, runs)
    steady_input = partial(final_input, plant.system, values, model.true.points)
    actuator = Actuator(
        steady_input, model.true.lag, _arrived(values, structure, record), setup.law_constants(structure, values, model)
    )
    figures = judge(values, structure, objective, actuator, record, rerun, verdicts)
    verdicts.fail(
        ~resolved,
        Status.INACCURATE,
        lambda i: (
            f"the field is not resolved: on {points[i]:.0f} points Theta still changes by {error[i]:.1e} at the end "
            f"and {transient[i]:.1e} on the way; raise loop_tolerance, set primed=1, or lower omega, a or "
            f"{structure.gain_name}"
        ),
    )
    verdicts.absorb(planning)
    accuracy = {"loop_error": error, "transient_error": transient, "schedule_error": interpolation}
    return verdicts, {**figures, **accuracy, "grid_points": points}


def _stops(plant: Plant, law: Structure, supplies: Sequence[Supply], runs: Sequence[Simulation | None]) -> Verdicts:
    """Fail the members that had no dither, or whose run broke off for a reason of its own."""
    verdicts = Verdicts.passing(len(runs))
    names = " or ".join(plant.names) or "its position"
    for i, (supply, found) in enumerate(zip(supplies, runs, strict=True)):
        if supply.failure:
            verdicts.fail(np.arange(len(runs)) == i, *supply.failure)
        elif found and found.ending in endings.FAILURES:
            status, reason = endings.FAILURES[found.ending]
            verdicts.fail(
                np.arange(len(runs)) == i, status, reason.format(t=found.time, names=names, gain=law.gain_name)
            )
    return verdicts


def _trajectory(found: Simulation, omega: float) -> Trajectory:
    signals = {name: found.samples[name][None] for name in SAMPLE.names or ()}
    times = np.arange(len(found.samples)) * (2 * np.pi / (omega * SAMPLES))
    return Trajectory(t=np.where(np.isnan(signals["Theta"]), np.nan, times), **signals)

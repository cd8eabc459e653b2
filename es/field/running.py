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
from es.field.setup import FieldLoops
from es.field.starting import final_input
from es.field.supply import Supply, supplier
from es.judging.verdict import Actuator, judge
from es.laws import Law
from es.laws.structure import Structure, structure_of
from es.loops import Loops, Trajectory, check_kept, share_of
from es.metrics import Record
from es.objective import Objective
from es.settings import period_count
from solvers.parameters import Array, Values, chunks, size, take
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Options, Plan
from solvers.planning.schedule import interpolation_error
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
    values = _with_start(plant, values)

    verdicts, modelled, model = screened(plant, values, law, target, _is_certain(objective))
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

    # The fast engine goes first. The stiff solver gets the members that it does not take, or does not resolve.
    batch = FieldLoops(plant, take(values, valid), model[verdicts.ok[modelled]], target[valid], law, objective)
    postponed = _run_batched(batch, dither, options, loops, valid)
    left = np.flatnonzero(loops.dither_of[valid] < 0)
    plans = _run_stiffly(batch[left], dither, options, loops, valid[left], sum(part.count for part in postponed))
    if postponed:
        loops.plan = DeferredPlan([*postponed, Postponed(len(plans), plans.__getitem__)])
    elif plans:
        loops.plan = Plan.gather(len(plans), [(np.array([number]), plan) for number, plan in enumerate(plans)])
    return loops.finish(options.keep)


def _run_batched(
    batch: FieldLoops, dither: Dither | Method, options: Options, loops: Loops, indices: Array
) -> list[Postponed]:
    """Enter in `loops` the members that `es.batched` takes and resolves. Gives what would plan their dithers."""
    taken = batched(batch.plant, batch.values, batch.model, batch.law, batch.objective, dither, options)
    if not len(taken):
        return []
    from es.batched import running

    own = batch[taken]

    def rerun(chosen: Array, changes: Values) -> Record:
        return _unjudged(own[chosen].changed(changes), dither)

    group = running.group_of(own.plant, own.values, own.model, own.law, own.objective, dither)
    group = running.placed(group, options.device)
    return running.run(group, own.law, own.model, own.target, rerun, loops, indices[taken])


def _run_stiffly(
    batch: FieldLoops, dither: Dither | Method, options: Options, loops: Loops, indices: Array, earlier_plans: int
) -> list[Plan]:
    """Enter the members in `loops`, where they have these `indices`, and give their distinct dithers.

    In `dither_of`, these dithers follow so many `earlier_plans`.
    """
    if not len(batch):
        progress.report("loops", 0, 0)
        return []
    supply_of = _supplier(batch, share_of(dither, indices), options)
    plans: list[Plan] = []
    number_of: dict[int, int] = {}  # Members with the same dither share one `Plan` object, so this is by its id.
    for chunk in chunks(len(batch), _MEMBERS_PER_THREAD * thread_count()):
        progress.report("loops", chunk.start, len(batch))
        part = batch[chunk]
        members = setup.members(part, options.keep)
        supplies = [supply_of(i) for i in range(chunk.start, chunk.stop)]
        runs = _close(members, supplies, part.law)
        loops.enter(indices[chunk], *_judge(part, supplies, runs))
        for index, omega, supply, simulation in zip(indices[chunk], part.values["omega"], supplies, runs, strict=True):
            if simulation is None:
                continue
            if id(supply.plan) not in number_of:
                number_of[id(supply.plan)] = earlier_plans + len(plans)
                plans.append(supply.plan)
            loops.dither_of[index] = number_of[id(supply.plan)]
            if options.keep:
                loops.enter(np.array([index]), None, {}, _trajectory(simulation, omega))
    progress.report("loops", len(batch), len(batch))
    return plans


def records(
    plant: Plant, values: Values, law: Law, objective: Objective, dither: Method
) -> Iterator[tuple[Array, Record]]:
    """The members that can run, with their runs, which are not judged."""
    target = objective.optimum(values, values["Theta_0"])["Theta_star"]
    values = _with_start(plant, values)
    verdicts, modelled, model = screened(plant, values, law, target, certain=True)
    valid = np.flatnonzero(verdicts.ok)
    if model is not None and len(valid):
        batch = FieldLoops(plant, take(values, valid), model[verdicts.ok[modelled]], target[valid], law, objective)
        yield valid, _unjudged(batch, dither)


def _unjudged(batch: FieldLoops, dither: Dither | Method) -> Record:
    supply_of = _supplier(batch, dither, Options())
    supplies = [supply_of(i) for i in range(len(batch))]
    return _record(batch.values, _close(setup.members(batch), supplies, batch.law))


def _supplier(batch: FieldLoops, dither: Dither | Method, options: Options) -> Callable[[int], Supply]:
    return supplier(batch.plant, batch.values, batch.law, dither, options, batch.target, _is_certain(batch.objective))


def _is_certain(objective: Objective) -> bool:
    """Whether a loop can only end at the expected optimum. A user's map may have others."""
    return objective.expression is not None


def _with_start(plant: Plant, values: Values) -> Values:
    """The batch with `primed` chosen where it is open."""
    return {**values, "primed": np.where(np.isnan(values["primed"]), carries_jumps(plant.system), values["primed"])}


def _close(members: Sequence[Member], supplies: Sequence[Supply], law: Law) -> list[Simulation | None]:
    """Run the members that have a dither, and run again those whose dither had to grow."""
    runs: list[Simulation | None] = [None] * len(members)

    def work(indices: Sequence[int], start: int, stop: int) -> None:
        for i in indices[start:stop]:
            runs[i] = members[i].refined(supplies[i].plan.dither)

    pending = [i for i, supply in enumerate(supplies) if not supply.failure]
    while pending:
        across_threads(partial(work, pending), len(pending))
        extended = []
        for i in pending:
            simulation = runs[i]
            if simulation and simulation.ending in (endings.TOO_LOW, endings.TOO_HIGH):
                side = int(simulation.ending == endings.TOO_HIGH)
                supplies[i].extend(side, simulation.time, structure_of(law).gain_name)
                extended.append(i)
        pending = [i for i in extended if not supplies[i].failure]
    return runs


def _rerun(batch: FieldLoops, supplies: Sequence[Supply], chosen: Array, changes: Values) -> Record:
    """Some members again, with other settings. Their dithers may grow on the way, so they get copies."""
    again = batch[chosen].changed(changes)
    copies = [copy(supplies[i]) for i in chosen]
    return _record(again.values, _close(setup.members(again), copies, again.law))


def _record(values: Values, runs: Sequence[Simulation | None]) -> Record:
    means = np.full((len(runs), int(period_count(values).max())), np.nan)
    last = np.full((len(runs), SAMPLES + 1), np.nan, SAMPLE)
    for i, simulation in enumerate(runs):
        if simulation is not None:
            means[i, : len(simulation.means)] = simulation.means
            last[i] = simulation.last_period
    return Record(means, last["Theta"], last["y"], last["theta"], last["H_hat"])


def _arrived(values: Values, law: Structure, record: Record) -> Array:
    """The first harmonic of the dither at the output, over that of a sin ωt; NaN where it cannot be told."""
    is_plain_sine = law.share == 1
    if not is_plain_sine and not law.planned:
        return np.full(size(values), np.nan)
    has_wrong_length = "D_error" in values and values["D_error"].any()
    if law.planned and not (is_plain_sine and has_wrong_length):
        # A planned dither arrives with just the errors that were put on it.
        return np.asarray((1 + values["amplitude_error"]) * np.exp(1j * values["phase_error"]))
    phases = np.linspace(0, 2 * np.pi, SAMPLES + 1)
    drift = np.outer(record.Theta[:, -1] - record.Theta[:, 0], phases / (2 * np.pi))
    demodulated = (record.Theta - drift) * np.exp(-1j * phases)
    return np.asarray(2j * demodulated[:, 1:].mean(axis=1) / values["a"])


def _judge(
    batch: FieldLoops, supplies: Sequence[Supply], runs: Sequence[Simulation | None]
) -> tuple[Verdicts, dict[str, Array]]:
    """What stopped a run comes first, then how the loop behaved, then the accuracy of the run and of its dither."""
    count = len(runs)
    values = batch.values
    structure = structure_of(batch.law)
    verdicts = _stops(batch.plant, structure, supplies, runs)
    planning = Verdicts.passing(count)
    resolved = np.zeros(count, bool)
    error, transient, points, interpolation = np.full((4, count), np.nan)
    interpolation_of: dict[int, float] = {}
    for i, (supply, simulation) in enumerate(zip(supplies, runs, strict=True)):
        if simulation is None:
            continue
        error[i] = simulation.error
        transient[i] = simulation.transient_error
        points[i] = simulation.points
        resolved[i] = simulation.resolved
        planning[[i]] = supply.plan.verdicts
        dither = supply.plan.dither
        if id(dither) not in interpolation_of:
            interpolation_of[id(dither)] = interpolation_error(dither)[0] if dither.schedule else np.nan
        interpolation[i] = interpolation_of[id(dither)]

    record = _record(values, runs)
    actuator = Actuator(
        steady_input=partial(final_input, batch.plant.system, values, batch.model.true.points),
        lag=batch.model.true.lag,
        arrived=_arrived(values, structure, record),
        constants=setup.law_constants(structure, values, batch.model),
    )
    figures = judge(values, structure, batch.objective, actuator, record, partial(_rerun, batch, supplies), verdicts)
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
    for i, (supply, simulation) in enumerate(zip(supplies, runs, strict=True)):
        is_this_one = np.arange(len(runs)) == i
        if supply.failure:
            verdicts.fail(is_this_one, supply.failure.status, supply.failure.reason)
        elif simulation and simulation.ending in endings.FAILURES:
            status, reason = endings.FAILURES[simulation.ending]
            verdicts.fail(is_this_one, status, reason.format(t=simulation.time, names=names, gain=law.gain_name))
    return verdicts


def _trajectory(simulation: Simulation, omega: float) -> Trajectory:
    signals = {name: simulation.samples[name][None] for name in SAMPLE.names or ()}
    times = np.arange(len(simulation.samples)) * (2 * np.pi / (omega * SAMPLES))
    return Trajectory(t=np.where(np.isnan(signals["Theta"]), np.nan, times), **signals)

"""A batch of closed loops: set up, run across threads, rerun where the dither's range was too short, and judged."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from es.field import endings, setup
from es.field.member import Member, Simulation
from es.field.model import believed, final_input
from es.field.records import SAMPLE, SAMPLES
from es.field.supply import Supply, supplier
from es.law import Law
from es.loops import Loops, Trajectory, check_kept, share_of
from es.metrics import Record, score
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

_MOST_PERIODS = 1e6


def run(
    plant: Plant, values: Values, law: Law, objective: Objective, dither: Dither | Method, options: Options
) -> Loops:
    """Close the loop for each member, from rest at `Theta_0`."""
    count, periods = size(values), period_count(values)
    if options.keep:
        check_kept(count, periods.max() * SAMPLES)
    target = objective.optimum(values, values["Theta_0"])["Theta_star"]
    target, certain = np.where(np.isnan(target), values["Theta_0"], target), objective.expression is not None
    verdicts, model = believed(plant, values, target, certain)
    verdicts.refuse(
        periods > _MOST_PERIODS,
        lambda i: f"{periods[i]:.3g} dither periods are past the limit of {_MOST_PERIODS:g}; lower horizon or omega",
    )
    loops = Loops.blank(verdicts)
    loops.enter(np.arange(count), None, {name: model[name] for name in ("tau", "feedback", "primed") if name in values})
    valid = np.flatnonzero(verdicts.ok)
    if not len(valid):
        return loops.finish(options.keep)
    supply_of = supplier(plant, take(values, valid), law, share_of(dither, valid), options, target[valid], certain)
    y_level = np.zeros(count)
    if law.washout and "y_star" in values:
        # The washout removes y* exactly. Left in, its round-off would drown a map that changes by little.
        y_level = values["y_star"]
        values = {**values, "y_star": np.zeros(count)}
    plans: dict[int, tuple[int, Plan]] = {}
    for chunk in chunks(len(valid), 32 * thread_count()):
        progress.report("loops", chunk.start, len(valid))
        indices = valid[chunk]
        batch = take(values, indices)
        members = setup.members(plant, batch, take(model, indices), target[indices], law, objective, options.keep)
        supplies = [supply_of(i) for i in range(chunk.start, chunk.stop)]
        runs = _close(members, supplies)
        loops.enter(indices, *_judge(plant, batch, law, objective, supplies, runs))
        for index, supply, found in zip(indices, supplies, runs, strict=True):
            if found:
                loops.dither_of[index] = plans.setdefault(id(supply.plan), (len(plans), supply.plan))[0]
            if found and options.keep:
                loops.enter(np.array([index]), None, {}, _trajectory(found, values["omega"][index], y_level[index]))
    progress.report("loops", len(valid), len(valid))
    if plans:
        loops.plan = Plan.gather(len(plans), [(np.array([number]), found) for number, found in plans.values()])
    return loops.finish(options.keep)


def _close(members: Sequence[Member], supplies: Sequence[Supply]) -> list[Simulation | None]:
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
            supplies[i].extend(int(found.ending == endings.TOO_HIGH), found.time)
        pending = list(outside)
    return runs


def _judge(
    plant: Plant,
    values: Values,
    law: Law,
    objective: Objective,
    supplies: Sequence[Supply],
    runs: Sequence[Simulation | None],
) -> tuple[Verdicts, dict[str, Array]]:
    """What stopped a run comes first, then how the loop behaved, then the accuracy of the run and of its dither."""
    count = len(runs)
    verdicts, planning = Verdicts.passing(count), Verdicts.passing(count)
    resolved = np.zeros(count, bool)
    means, last = (
        np.full((count, int(period_count(values).max())), np.nan),
        np.full((count, SAMPLES + 1), np.nan, SAMPLE),
    )
    error, transient, points, interpolation = np.full((4, count), np.nan)
    for i, (supply, found) in enumerate(zip(supplies, runs, strict=True)):
        if supply.failure:
            verdicts.fail(np.arange(count) == i, *supply.failure)
        if found is None:
            continue
        if found.ending in endings.FAILURES:
            status, reason = endings.FAILURES[found.ending]
            verdicts.fail(
                np.arange(count) == i,
                status,
                reason.format(t=found.time, names=" or ".join(plant.names) or "its position"),
            )
        means[i, : len(found.means)], last[i] = found.means, found.last_period
        error[i], transient[i], points[i] = found.error, found.transient_error, found.points
        planning[[i]], resolved[i] = supply.plan.verdicts, found.resolved
        if supply.plan.dither.schedule:
            interpolation[i] = interpolation_error(supply.plan.dither)[0]
    record = Record(means, last["Theta"], last["y"], last["theta"], last["H_hat"])
    behaviour, figures = score(values, law, objective, record, lambda optimum: final_input(plant, values, optimum))
    verdicts.absorb(behaviour)
    verdicts.fail(
        ~resolved,
        Status.INACCURATE,
        lambda i: (
            f"the field is not resolved: on {points[i]:.0f} points Theta still changes by {error[i]:.1e} at the end "
            f"and {transient[i]:.1e} on the way; raise loop_tolerance, set primed=1, or lower omega, a or K"
        ),
    )
    verdicts.absorb(planning)
    accuracy = {"loop_error": error, "transient_error": transient, "schedule_error": interpolation}
    return verdicts, {**figures, **accuracy, "grid_points": points}


def _trajectory(found: Simulation, omega: float, y_level: float) -> Trajectory:
    signals = {name: found.samples[name][None] for name in SAMPLE.names or ()}
    signals["y"] = signals["y"] + y_level
    times = np.arange(len(found.samples)) * (2 * np.pi / (omega * SAMPLES))
    return Trajectory(t=np.where(np.isnan(signals["Theta"]), np.nan, times), **signals)

"""A batch of closed loops: set up, run across threads, rerun where the dither's range was too short, and judged."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from es.field import endings
from es.field.closed import SAMPLES
from es.field.controller import controller
from es.field.member import Member, Simulation
from es.field.model import believed, final_input, initial_field
from es.field.supply import Supply, supplier
from es.law import Law
from es.loops import Loops, Trajectory, check_kept, share_of
from es.metrics import Record, score
from es.objective import Objective
from es.settings import period_count
from solvers.parameters import Array, Values, size, take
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
    values, control = {**values, **model, "sense": objective.sense(values)}, controller(law, objective)
    plans: dict[int, tuple[int, Plan]] = {}
    chunk = 32 * thread_count()
    for first in range(0, len(valid), chunk):
        progress.report("loops", first, len(valid))
        indices = valid[first : first + chunk]
        batch = take(values, indices)
        lengths, fields = initial_field(plant, batch)
        members = [
            Member(plant, control, take(batch, [i]), lengths[i], fields[i], options.keep) for i in range(len(indices))
        ]
        supplies = [supply_of(first + i) for i in range(len(indices))]
        runs = _close(members, supplies)
        loops.enter(indices, *_judge(plant, batch, law, objective, supplies, runs))
        for index, supply, found in zip(indices, supplies, runs, strict=True):
            if found:
                loops.dither_of[index] = plans.setdefault(id(supply.plan), (len(plans), supply.plan))[0]
            if found and options.keep:
                loops.enter(np.array([index]), None, {}, _trajectory(found, values["omega"][index]))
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
    means, last = np.full((count, int(period_count(values).max())), np.nan), np.full((count, SAMPLES + 1, 7), np.nan)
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
        means[i, : len(found.means)], last[i] = found.means, found.samples[-SAMPLES - 1 :]
        error[i], transient[i], points[i] = found.error, found.transient_error, found.points
        planning[[i]], resolved[i] = supply.plan.verdicts, found.resolved
        if supply.plan.dither.schedule:
            interpolation[i] = interpolation_error(supply.plan.dither)[0]
    theta, Theta, y, _, H_hat, *_ = np.moveaxis(last, 2, 0)
    record = Record(means, Theta, y, theta, H_hat)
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


def _trajectory(found: Simulation, omega: float) -> Trajectory:
    times = np.arange(len(found.samples)) * (2 * np.pi / (omega * SAMPLES))
    return Trajectory(np.where(np.isnan(found.samples[:, 1]), np.nan, times)[None], *found.samples.T[:, None])

"""Close and judge the loops of a batch that resolve, and leave the others as they are."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial

import numpy as np

from es import devices
from es.batched.chunked import in_chunks
from es.batched.deferred import Postponed, reaching
from es.batched.form import explicit_form
from es.batched.group import Group
from es.batched.grouping import close, close_again
from es.batched.inputs import applied_input
from es.batched.refining import Runs
from es.field.setup import law_constants
from es.field.starting import final_input
from es.field.supply import supplier
from es.judging.case import Rerun
from es.judging.verdict import Actuator, judge
from es.laws import Law
from es.laws.structure import structure_of
from es.loops import Loops
from es.metrics import Record
from es.model import Model
from es.objective import Objective
from es.settings import period_count
from solvers.parameters import Array, Values, chunks, distinct, take
from solvers.planning.batch import planning_values
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Options, Plan
from solvers.planning.truth import truth
from solvers.plant.description import Plant
from solvers.runtime import progress
from solvers.runtime.hardware import one_blas_thread
from solvers.status import Verdicts

_MOST_MEMBERS = 2**15
_MOST_MEANS = 2**23
"""That are run together. Each such part of a batch is planned anew."""

_SECONDS_A_PERIOD = 2.5e-6
"""What one thread takes to step a period of one loop at the first two resolutions, which are two programs for a GPU."""


def group_of(
    plant: Plant, values: Values, model: Model, law: Law, objective: Objective, dither: Dither | Method | None = None
) -> Group:
    """Members that `es.batched.choice` has taken."""
    form = explicit_form(plant.system)
    assert form is not None
    known = law_constants(structure_of(law), values, model) | {"sense": objective.sense(values)}
    return Group(plant, form, law, objective, known, model.true.points, dither if isinstance(dither, Dither) else None)


def placed(group: Group, device: str | None) -> Group:
    """The group with the GPU that it is to run on, if any. A map that is a Python function keeps it on the CPU."""
    if group.objective.expression is None:
        return group
    seconds = period_count(group.values).sum() * _SECONDS_A_PERIOD
    gpu = devices.gpu_for(device, devices.repays_a_gpu(len(group), seconds, programs=2))
    return replace(group, offload=devices.Offload.of(gpu, len(group))) if gpu else group


@one_blas_thread()
def run(
    group: Group, law: Law, model: Model, target: Array, rerun_stiffly: Rerun, loops: Loops, indices: Array
) -> list[Postponed]:
    """Enter the members that resolve in `loops`, where they have these `indices`.

    Returns their distinct dithers, in the order of `dither_of`.
    """
    postponed: list[Postponed] = []
    most = min(_MOST_MEMBERS, max(int(_MOST_MEANS // period_count(group.values).max()), 1))
    parts = -(-len(group) // most)
    for chunk in chunks(len(group), -(-len(group) // parts)):
        progress.report("loops", chunk.start, len(group))
        members = np.arange(chunk.start, chunk.stop)
        runs = close(group[members], target[members])
        if not len(resolved := np.flatnonzero(runs.resolved)):
            continue
        members = members[resolved]
        runs = runs[resolved]
        theta, schedule_error = applied_input(group[members], runs.Z, runs.deviation)
        done = np.flatnonzero(~np.isnan(schedule_error))
        if not len(done):
            continue
        members = members[done]
        runs = runs[done]
        own_group = group[members]
        values = own_group.values
        points = own_group.rest_points

        steady_input = partial(final_input, group.plant.system, values, points)
        actuator = Actuator(steady_input, model.true.lag[members], np.ones(len(done), complex), values)
        record = _record(own_group, runs, theta if len(done) == len(theta) else theta[done])
        rerun = partial(_rerun, group, runs.span, rerun_stiffly, members)
        verdicts = Verdicts.passing(len(done))
        figures = judge(values, structure_of(law), group.objective, actuator, record, rerun, verdicts)
        figures |= {
            "loop_error": runs.error,
            "transient_error": runs.transient_error,
            "schedule_error": schedule_error[done],
            "grid_points": runs.points,
        }
        loops.enter(indices[members], verdicts, figures)
        dithers, kinds = _dithers(own_group, law, target[members], runs.reach)
        loops.dither_of[indices[members]] = sum(part.count for part in postponed) + kinds
        postponed.append(dithers)
    if group.offload and group.offload.is_used:
        loops.device = "gpu"
    return postponed


def _record(group: Group, runs: Runs, theta: Array) -> Record:
    Theta = runs.Theta
    H_hat = np.broadcast_to(runs.H_hat[:, None], Theta.shape)  # Only its mean is read.
    y = np.empty_like(Theta)

    def work(own: slice) -> None:
        y[own] = group.objective.at(take(group.values, own), Theta[own])

    in_chunks(work, len(y))
    return Record(runs.means, Theta, y, theta, H_hat)


def _rerun(group: Group, span: Array, rerun_stiffly: Rerun, judged: Array, chosen: Array, changes: Values) -> Record:
    """Some of the `judged` members again, with other settings. The judge reads neither θ nor Ĥ from such a run."""
    members = judged[chosen]
    again = group[members]
    again = replace(again, values={**again.values, **changes})
    runs = close_again(again, span[chosen])
    record = _record(again, runs, np.full(runs.Theta.shape, np.nan))
    if len(left := np.flatnonzero(~runs.resolved)):
        stiff = rerun_stiffly(members[left], take(changes, left))
        record.means[left, : stiff.means.shape[1]] = stiff.means
        record.Theta[left] = stiff.Theta
        record.y[left] = stiff.y
    return record


def _dithers(group: Group, law: Law, target: Array, reach: Array) -> tuple[Postponed, Array]:
    """The distinct dithers, and each member's index among them."""
    plant = group.plant
    values = group.values
    if group.given is not None:
        as_given = supplier(plant, values, law, group.given, Options(), target, certain=True)
        return Postponed(1, lambda _: as_given(0).plan), np.zeros(len(group), np.intp)
    method = truth(plant)
    deciding = planning_values(plant, values, method)
    if not plant.system.linear:
        deciding |= {"Theta_0": values["Theta_0"], "target": target, "loop_tolerance": values["loop_tolerance"]}
    first, kinds = distinct(deciding, deciding)
    certain = group.objective.expression is not None
    supply_of = cache(lambda: supplier(plant, take(values, first), law, method, Options(), target[first], certain))

    @cache
    def planned(kind: int) -> Plan:
        own = reach[kinds == kind]
        return reaching(supply_of()(kind), own.min(), own.max())

    return Postponed(len(first), planned), kinds

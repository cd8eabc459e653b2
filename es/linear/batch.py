"""Run a batch of linear loops: sort the members into shapes, cut those into chunks, and score each as it ends."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from es import metrics
from es.law import Law
from es.linear.cpu import numba_engine
from es.linear.job import Engine, make_job
from es.linear.resolution import choose_steps, reduced
from es.linear.step import OBSERVED, Line, Shape
from es.linear.wiring import Wiring, usable, wire
from es.loops import Loops, Trajectory, check_kept
from es.objective import Objective
from es.settings import NOISE_HOLDS, period_count
from solvers.linear.reduction import Modes
from solvers.linear.survey import has_poles, rescaled
from solvers.parameters import Array, Values, distinct, groups, take
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Options
from solvers.plant.description import Plant
from solvers.runtime.hardware import gpu_plugin_installed, thread_count
from solvers.runtime.progress import report
from solvers.runtime.vectors import WIDTH
from solvers.status import InputError, Verdicts

MOST_STEPS_IN_ALL = 2e12


@np.errstate(all="ignore")
def run(
    plant: Plant,
    values: Values,
    law: Law,
    objective: Objective,
    dither: Dither | Method,
    options: Options,
    engine: Engine | None = None,
) -> Loops:
    """The loops of members whose values are inside their domains."""
    wiring = wire(plant, values, law, dither, options)
    choose_steps(plant, wiring, law, objective)
    wired, members = wiring.values, np.flatnonzero(usable(wiring.verdicts))
    wired |= {"sense": objective.sense(wired), "noisy": wired["noise"] > 0}
    loops = Loops.blank(wiring.verdicts)
    loops.plan, loops.dither_of = wiring.plan, wiring.dither_of
    loops.figures |= {name: wired[name] for name in ("tau", "feedback", "steps_per_period") if name in values}
    samples = (period_count(wired) * wired["steps_per_period"])[members]
    if samples.sum() > MOST_STEPS_IN_ALL:
        raise InputError(
            f"these loops take {samples.sum():.3g} steps, past the limit of {MOST_STEPS_IN_ALL:.3g} for one call; "
            "shorten horizon, or spread them with espinn sweep"
        )
    if options.keep and len(members):
        check_kept(len(wired["a"]), samples.max())
    engine = engine or _choose_engine(options.device, objective, samples)
    # A user's map is compiled here, before the threads could race to do it.
    loops.device, done, _ = engine.device, 0, objective.address

    def work(chunk: tuple[Shape, Array, Modes]) -> tuple[Array, Verdicts, dict[str, Array], Trajectory | None]:
        with np.errstate(all="ignore"):
            return _run_chunk(plant, wiring, objective, engine, options.keep, *chunk)

    for chunks in _slabs(plant, wired, members, law, objective, engine):
        with ThreadPoolExecutor(engine.threads) as pool:
            for found in (pool.map if engine.threads > 1 < len(chunks) else map)(work, chunks):
                loops.enter(*found)
                done += len(found[0])
                report("closing loops", done, len(members))
    return loops.finish(options.keep)


def _choose_engine(device: str | None, objective: Objective, samples: Array) -> Engine:
    """A GPU takes as long for one loop as for thousands, so unasked it gets only batches that keep a CPU busy."""
    if objective.expression is None and device == "gpu":
        raise InputError(f"the objective {objective.name} is a Python function, which runs on the cpu only")
    small = len(samples) < 2048 * thread_count() or objective.expression is None
    if device == "cpu" or (device is None and (small or not gpu_plugin_installed())):
        return numba_engine()
    from es.linear.xla import jax_engine

    engine = jax_engine(device)
    return engine if engine.device == "gpu" else numba_engine()


def _slabs(
    plant: Plant, values: Values, members: Array, law: Law, objective: Objective, engine: Engine
) -> Iterator[list[tuple[Shape, Array, Modes]]]:
    """The chunks of one slab of members after another. A slab bounds the memory that the plants' modes take."""
    few_plants = not has_poles(plant) or len(distinct(rescaled(plant, values)[0], (*plant.keys, "feedback"))[0]) <= 512
    length = max(2**15, 4 * engine.threads * engine.most_members) if few_plants else 512
    for slab in (members[start : start + length] for start in range(0, len(members), length)):
        chunks, batch = [], take(values, slab)
        for part, modes in reduced(plant, batch, law):
            alike = take(batch, part)
            periods, steps = period_count(alike), alike["steps_per_period"]
            held = 40 * steps + periods * (1 + NOISE_HOLDS * alike["noisy"])
            held += np.where(alike["line"] > 0, alike["lag"] * alike["omega"] * steps, 0)
            for group in groups(alike, ("steps_per_period", "line", "noisy")):
                # Neighbouring lanes run to the longest horizon among them.
                group = group[np.argsort(-periods[group], kind="stable")]
                line, noisy = Line(alike["line"][group[0]]), bool(alike["noisy"][group[0]])
                shape = Shape(law, objective.expression, modes.poles.shape[1] // 2, line, noisy)
                most = min(
                    engine.most_members, engine.most_numbers // held[group].max(), -(-len(group) // engine.threads)
                )
                most = int(most + -most % WIDTH) or WIDTH
                pieces = np.split(group, range(most, len(group), most))
                chunks += [(shape, slab[part[piece]], modes[piece]) for piece in pieces]
        yield chunks


def _run_chunk(
    plant: Plant,
    wiring: Wiring,
    objective: Objective,
    engine: Engine,
    keep: bool,
    shape: Shape,
    members: Array,
    modes: Modes,
) -> tuple[Array, Verdicts, dict[str, Array], Trajectory | None]:
    count = len(members)
    filled = np.minimum(np.arange(engine.padded(count)), count - 1)
    index = members[filled]
    values = {name: column[index] for name, column in wiring.values.items()}
    job = make_job(plant, shape, values, modes[filled], wiring.arrival[index], wiring.applied[index])
    means, last, kept = engine.simulate(shape, job, objective.address, keep)
    values = {name: column[:count] for name, column in values.items()}
    steady = 1 / values["gain"] - values["feedback"]
    record = metrics.Record(means[:count], *last[:, :count])
    verdicts, figures = metrics.score(values, shape.law, objective, record, lambda output: output * steady)
    if has_poles(plant):
        figures["plant_modes"] = np.full(count, 2.0 * shape.pairs)
    if not keep:
        return members, verdicts, figures, None
    ticks, steps = np.arange(kept.shape[2]), len(job.feed) - 1
    t = np.where(
        ticks <= job.periods[:count, None] * steps, np.outer(2 * np.pi / steps / values["omega"], ticks), np.nan
    )
    return members, verdicts, figures, Trajectory(t, **dict(zip(OBSERVED, kept[:, :count], strict=True)))

"""Run a batch of linear loops: sort the members into shapes, cut those into chunks, and score each as it ends."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from es import metrics
from es.law import Law
from es.linear.cpu import numba_engine
from es.linear.job import Engine, make_job
from es.linear.resolution import Reduced, Stepping, choose_steps, distinct_plants, reduced
from es.linear.step import OBSERVED, Line, Shape
from es.linear.wiring import Wiring, usable, wire
from es.loops import Loops, Trajectory, check_kept
from es.objective import Objective
from es.settings import NOISE_HOLDS, period_count
from solvers.linear.response import Route
from solvers.parameters import Array, Values, chunks, groups, size
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Options
from solvers.plant.description import Plant
from solvers.runtime.hardware import gpu_plugin_installed, one_blas_thread, thread_count
from solvers.runtime.progress import report
from solvers.runtime.vectors import WIDTH
from solvers.status import InputError, Status, Verdicts

MOST_STEPS_IN_ALL = 2e12
_WORST_TRUNCATION = 0.05
"""As a share of a, and at the worst frequency, of which the command holds little."""


class _Chunk(NamedTuple):
    """Members that one call of an engine runs."""

    shape: Shape
    steps: int
    reduced: Reduced


@np.errstate(all="ignore")
@one_blas_thread()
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
    wired = wire(plant, values, law, dither, options)
    wiring = wired.wiring
    stepping = choose_steps(wiring, law, objective, wired.verdicts)
    members = np.flatnonzero(usable(wired.verdicts))
    loops = Loops.blank(wired.verdicts)
    loops.plan, loops.dither_of = wired.plan, wired.dither_of
    chosen = {
        "tau": wiring.model.tau,
        "feedback": wiring.response.feedback,
        "steps_per_period": stepping.steps,
        "primed": wiring.primed.astype(float),
    }
    loops.figures |= {name: column for name, column in chosen.items() if name in values}
    samples = (period_count(values) * stepping.steps)[members]
    if samples.sum() > MOST_STEPS_IN_ALL:
        raise InputError(
            f"these loops take {samples.sum():.3g} steps, past the limit of {MOST_STEPS_IN_ALL:.3g} for one call; "
            "shorten horizon, or spread them with espinn sweep"
        )
    if options.keep and len(members):
        check_kept(size(values), samples.max())
    engine = engine or _choose_engine(options.device, objective, samples)
    # A user's map is compiled here, before the threads could race to do it.
    loops.device, done, _ = engine.device, 0, objective.address

    def work(chunk: _Chunk) -> tuple[Array, Verdicts, dict[str, Array], Trajectory | None]:
        with np.errstate(all="ignore"):
            return _run_chunk(wiring, objective, engine, options.keep, chunk)

    for slab in _slabs(wiring, stepping, members, law, objective, engine):
        with ThreadPoolExecutor(engine.threads) as pool:
            for found in (pool.map if engine.threads > 1 < len(slab) else map)(work, slab):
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
    wiring: Wiring, stepping: Stepping, members: Array, law: Law, objective: Objective, engine: Engine
) -> Iterator[list[_Chunk]]:
    """The chunks of one slab of members after another. A slab bounds the memory that the plants' modes take."""
    response = wiring.response
    few_plants = response.route is not Route.MODES or len(distinct_plants(response)[0].gain) <= 512
    length = max(2**15, 4 * engine.threads * engine.most_members) if few_plants else 512
    periods, noisy = period_count(wiring.values), wiring.values["noise"] > 0
    delay_samples = response.delay * wiring.values["omega"] * stepping.steps
    tabulated = np.where(wiring.primed, 40, 40 + 2 * periods) * stepping.steps
    numbers_held = tabulated + periods * (1 + NOISE_HOLDS * noisy) + delay_samples

    for part in chunks(len(members), length):
        slab, found = members[part], []
        for piece in reduced(wiring[slab], stepping.line[slab], law):
            own = slab[piece.members]
            kinds = {"steps": stepping.steps[own], "line": stepping.line[own], "noisy": noisy[own]}
            for group in groups(kinds, kinds):
                # Neighbouring lanes run to the longest horizon among them.
                group = group[np.argsort(-periods[own[group]], kind="stable")]
                first, pairs = own[group[0]], piece.modes.poles.shape[1] // 2
                shape = Shape(law, objective.expression, pairs, Line(stepping.line[first]), bool(noisy[first]))
                fitting = engine.most_numbers // numbers_held[own[group]].max()
                most = int(min(engine.most_members, fitting, -(-len(group) // engine.threads)))
                for lanes in (group[chunk] for chunk in chunks(len(group), most + -most % WIDTH or WIDTH)):
                    chosen = Reduced(own[lanes], piece.modes[lanes], piece.error[lanes])
                    found.append(_Chunk(shape, int(stepping.steps[first]), chosen))
        yield found


def _run_chunk(
    wiring: Wiring, objective: Objective, engine: Engine, keep: bool, chunk: _Chunk
) -> tuple[Array, Verdicts, dict[str, Array], Trajectory | None]:
    shape, steps, (members, modes, truncation) = chunk
    count = len(members)
    filled = np.minimum(np.arange(engine.padded(count)), count - 1)
    padded = wiring[members[filled]]
    job = make_job(shape, padded, modes[filled], steps, objective.sense(padded.values))
    means, last, kept = engine.simulate(shape, job, objective.address, keep)

    values = {name: column[:count] for name, column in padded.values.items()}
    response = padded.response[:count]
    record = metrics.Record(means[:count], *last[:4, :count])
    verdicts, figures = metrics.score(values, shape.law, objective, record, response.steady_input)
    if response.route is Route.MODES:
        figures["plant_modes"] = np.full(count, 2.0 * shape.pairs)
        verdicts.fail(
            truncation > _WORST_TRUNCATION,
            Status.INACCURATE,
            lambda i: (
                f"{2 * shape.pairs} modes carry the law's command only to {truncation[i]:.1e} of a; "
                "lower omega or c, or leave plant_modes open"
            ),
        )
    if not keep:
        return members, verdicts, figures, None
    ticks = np.arange(kept.shape[2])
    times = np.outer(2 * np.pi / steps / values["omega"], ticks)
    times[ticks > job.periods[:count, None] * steps] = np.nan
    return members, verdicts, figures, Trajectory(times, **dict(zip(OBSERVED, kept[:, :count], strict=True)))

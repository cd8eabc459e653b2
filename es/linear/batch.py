"""Run a batch of linear loops: sort the members into shapes, cut those into chunks, and judge each as it ends."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from math import ceil
from typing import NamedTuple

import numpy as np

from es import devices
from es.judging.case import Rough
from es.judging.verdict import Actuator, judge
from es.laws import Law
from es.laws.algebra import evaluate
from es.laws.conditions import Conditions
from es.laws.structure import Structure, structure_of
from es.linear.accuracy import Errors, error_at_half_the_steps, estimate, resolved
from es.linear.cpu import numba_engine, repays_a_gpu, whole_lanes
from es.linear.job import Engine
from es.linear.parts import in_parts
from es.linear.resolution import LEAN_STEPS, Stepping, choose_steps
from es.linear.shape import Line, Shape
from es.linear.simulation import Run, Scheme, Simulator
from es.linear.truncation import Reduced, distinct_plants, reduced
from es.linear.wiring import Wiring, usable, wire
from es.loops import Judged, Loops, check_kept, check_work
from es.metrics import Record
from es.objective import Objective
from es.settings import NOISE_HOLDS, is_noisy, period_count
from solvers.linear.routes import Route
from solvers.parameters import Array, Values, chunks, groups, size, take
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Options
from solvers.planning.truth import truth
from solvers.plant.description import Plant
from solvers.plant.notation import a
from solvers.runtime.hardware import one_blas_thread
from solvers.runtime.progress import report
from solvers.status import InputError, Status, Verdicts

MOST_STEPS_IN_ALL = 2e12

_FEW_PLANTS = 512
"""The distinct plants whose modes are held at one time."""

_WORST_ROUND_OFF = 0.01
"""What the round-off of the input may do to the output, as a share of a."""

_FEW_IN_DOUBT = 1 / 8
"""The share of a chunk up to which it pays to run its doubtful members again, among those of other chunks."""


class _Chunk(NamedTuple):
    """Members that one call of an engine runs."""

    shape: Shape
    steps: int
    reduced: Reduced

    def scheme(self, batch: Wiring) -> Scheme:
        members, modes, truncation = self.reduced
        is_all = np.array_equal(members, np.arange(size(batch.values)))
        return Scheme(batch if is_all else batch[members], self.shape, self.steps, modes.of_each(), truncation)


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
    if engine is None and (gpu := _gpu_for_parts(plant, values, objective, dither, options)):
        return in_parts(lambda part, own: run(plant, part, law, objective, dither, options, own), values, gpu)
    wired = wire(plant, values, law, dither, options)
    wiring = wired.wiring
    stepping = choose_steps(wiring, law, objective, wired.verdicts)
    waiting = usable(wired.verdicts)
    members = np.flatnonzero(waiting)
    loops = Loops.blank(wired.verdicts)
    loops.plan = wired.plan
    loops.dither_of = wired.dither_of
    chosen = {
        "tau": wiring.model.tau,
        "feedback": wiring.response.feedback,
        "steps_per_period": stepping.steps,
        "primed": wiring.primed.astype(float),
    }
    loops.figures |= {name: column for name, column in chosen.items() if name in values}
    samples = (period_count(values) * stepping.steps)[members]
    check_work(samples.sum(), MOST_STEPS_IN_ALL)
    if options.keep and len(members):
        check_kept(size(values), samples.max())
    engine = engine or _choose_engine(options.device, objective, samples)
    # A user's map is compiled here, before the threads could race to do it.
    _ = objective.address
    done = 0

    def close(simulator: Simulator, may_put_off: bool) -> None:
        """Run and enter the members that are still `waiting`."""
        nonlocal done
        threads = simulator.engine.threads
        for slab in _slabs(wiring, stepping, np.flatnonzero(waiting), law, objective, simulator.engine):
            has_many_chunks = len(slab) > threads
            work = partial(_run_chunk, wiring, simulator, options.keep, may_put_off and has_many_chunks)
            with ThreadPoolExecutor(threads) as pool:
                mapped = pool.map if threads > 1 and len(slab) > 1 else map
                for found in chain.from_iterable(mapped(work, slab)):
                    loops.enter(*found)
                    waiting[found.members] = False
                    done += len(found.members)
                    report("closing loops", done, len(members))

    # A check against a finer run has a fixed cost, so the few members of each chunk that need one share it at the end.
    simulator = Simulator(engine, objective)
    close(simulator, may_put_off=not options.keep)
    if waiting.any():
        close(simulator, may_put_off=False)
    loops.device = engine.device_used
    return loops.finish(options.keep)


def records(
    plant: Plant, values: Values, law: Law, objective: Objective, dither: Method
) -> Iterator[tuple[Array, Record]]:
    """Groups of members with their runs, which are neither refined nor judged."""
    wired = wire(plant, values, law, dither, Options())
    stepping = choose_steps(wired.wiring, law, objective, wired.verdicts)
    engine = numba_engine()

    def work(chunk: _Chunk) -> tuple[Array, Record]:
        return chunk.reduced.members, Simulator(engine, objective).run(chunk.scheme(wired.wiring)).record

    for slab in _slabs(wired.wiring, stepping, np.flatnonzero(usable(wired.verdicts)), law, objective, engine):
        with ThreadPoolExecutor(engine.threads) as pool:
            yield from pool.map(work, slab)


def _choose_engine(device: str | None, objective: Objective, samples: Array) -> Engine:
    """Unasked, a GPU gets only the batches that repay it."""
    if objective.expression is None and device == "gpu":
        raise InputError(f"the objective {objective.name} is a Python function, which runs on the cpu only")
    gpu = devices.gpu_for(device, objective.expression is not None and repays_a_gpu(samples))
    if gpu is None:
        return numba_engine()
    from es.linear.xla import gpu_engine

    return gpu_engine(gpu, len(samples))


def _gpu_for_parts(
    plant: Plant, values: Values, objective: Objective, dither: Dither | Method, options: Options
) -> Engine | None:
    """The engine, if the batch is for a GPU even at the fewest steps, and its parts can each plan their own dithers."""
    if size(values) <= devices.MOST_MEMBERS or dither is not truth(plant) or options.keep:
        return None
    samples = period_count(values) * LEAN_STEPS
    engine = _choose_engine(options.device, objective, samples)
    if engine.device != "gpu":
        return None
    check_work(samples.sum(), MOST_STEPS_IN_ALL)
    return engine


def _slabs(
    wiring: Wiring, stepping: Stepping, members: Array, law: Law, objective: Objective, engine: Engine
) -> Iterator[list[_Chunk]]:
    """The chunks of one slab of members after another. A slab bounds the memory that the plants' modes take."""
    response = wiring.response
    few_plants = response.route is not Route.MODES or len(distinct_plants(response)[0].gain) <= _FEW_PLANTS
    length = max(2**15, 4 * engine.threads * engine.most_members) if few_plants else _FEW_PLANTS
    periods = period_count(wiring.values)
    conditions = Conditions.codes(wiring.values)
    numbers_held = _numbers_held(wiring, stepping, law)

    def chunks_of(piece: Reduced, own: Array) -> Iterator[_Chunk]:
        """Those of members with equally many modes, whose places in the batch are `own`."""
        kinds = {"steps": stepping.steps[own], "line": stepping.line[own], "conditions": conditions[own]}
        for group in groups(kinds, kinds):
            # Neighbouring lanes run to the longest horizon among them, and read their delays faster if those are alike.
            group = group[np.lexsort((stepping.samples[own[group]], -periods[own[group]]))]
            first = own[group[0]]
            in_force = Conditions.of(conditions[first])
            line = Line(stepping.line[first])
            shape = Shape(law, in_force, objective.expression, objective.timed, piece.modes.pairs, line)
            for chunk in chunks(len(group), _chunk_size(engine, numbers_held[own[group]])):
                lanes = group[chunk]
                chosen = Reduced(own[lanes], piece.modes[lanes], piece.error[lanes])
                yield _Chunk(shape, int(stepping.steps[first]), chosen)

    for part in chunks(len(members), length):
        slab = members[part]
        pieces = reduced(wiring[slab], stepping.line[slab], law, stepping.steps[slab])
        yield [chunk for piece in pieces for chunk in chunks_of(piece, slab[piece.members])]


def _numbers_held(wiring: Wiring, stepping: Stepping, law: Law) -> Array:
    """About how many numbers each member needs while it runs."""
    periods = period_count(wiring.values)
    # Some 40 signals over one period, and after a start from rest the ripple on every half-step.
    tables = np.where(wiring.primed, 40, 40 + 2 * periods) * stepping.steps
    draws_numbers = is_noisy(wiring.values) | structure_of(law).is_random
    means_and_noise = periods * (1 + NOISE_HOLDS * draws_numbers)
    return np.asarray(tables + means_and_noise + stepping.samples)


def _chunk_size(engine: Engine, numbers_held: Array) -> int:
    """The members in each chunk of a group, whose members hold so many numbers."""
    fitting = engine.most_numbers // numbers_held.max()
    # Threads share out a group, but a GPU is the faster the larger its chunks are.
    parts = 1 if engine.offload else engine.threads
    most = min(engine.most_members, fitting, ceil(len(numbers_held) / parts))
    return whole_lanes(max(int(most), 1))


@np.errstate(all="ignore")
def _run_chunk(wiring: Wiring, simulator: Simulator, keep: bool, may_put_off: bool, chunk: _Chunk) -> list[Judged]:
    """The members in groups, less the doubtful ones if those are few and may be put off."""
    members = chunk.reduced.members
    first = simulator.run(chunk.scheme(wiring), keep)
    estimated = estimate(simulator, first)
    if may_put_off and 0 < estimated.doubtful.mean() <= _FEW_IN_DOUBT:
        verdicts, figures = _judge(simulator, first, estimated.errors, put_off=estimated.doubtful)
        sure = ~estimated.doubtful
        return [Judged(members[sure], verdicts[sure], take(figures, sure), None)]
    return [
        Judged(members[group], *_judge(simulator, found, errors), found.trajectory if keep else None)
        for group, found, errors in resolved(simulator, first, estimated, keep)
    ]


def _judge(
    simulator: Simulator, found: Run, errors: Errors, put_off: Array | None = None
) -> tuple[Verdicts, dict[str, Array]]:
    """An input that cannot be applied comes first, then how the loop behaved, and then the accuracy of the run."""
    scheme = found.scheme
    wiring = scheme.wiring
    law = scheme.shape.structure
    count = size(wiring.values)
    verdicts = Verdicts.passing(count)
    if put_off is not None:
        # These are judged later. A member that has failed is spared its trials.
        verdicts.fail(put_off, Status.INACCURATE, "put off")
    _fail_round_off(wiring, verdicts)
    rerun = partial(simulator.rerun, scheme)
    rough = Rough(partial(simulator.rerun, scheme.halved()), error_at_half_the_steps(simulator, scheme, errors))
    actuator = _actuator(wiring, law)
    figures = judge(wiring.values, law, simulator.objective, actuator, found.record, rerun, verdicts, rough)
    verdicts.fail(~errors.resolved, Status.INACCURATE, partial(_unresolved, scheme, errors))

    figures["steps_per_period"] = np.full(count, float(scheme.steps))
    figures["loop_error"] = errors.last
    figures["transient_error"] = errors.transient
    if wiring.response.route is Route.MODES and not scheme.shape.sampled:
        figures["plant_modes"] = np.full(count, 2.0 * scheme.shape.pairs)
    return verdicts, figures


def _fail_round_off(wiring: Wiring, verdicts: Verdicts) -> None:
    """Round-off has every frequency in it, so it gets through the plant even where the dither hardly does."""
    peak = np.abs(wiring.sent[:, :, 1:]).sum(axis=(1, 2)) + np.abs(wiring.tones.sent).sum(axis=(1, 2))
    round_off = np.finfo(float).eps * peak * np.abs(wiring.response.gain) / wiring.values["a"]
    verdicts.fail(
        round_off > _WORST_ROUND_OFF,
        Status.INACCURATE,
        lambda i: (
            f"the input swings by {peak[i]:.1e}, so its round-off alone moves the output by {round_off[i]:.1e} "
            "times a; lower omega"
        ),
    )


def _actuator(wiring: Wiring, law: Structure) -> Actuator:
    """What the judge needs of the plant, with the dither that arrives over the one that the law asked for."""
    constants = wiring.constants(law)
    asked = evaluate(sum((tone.amplitude for tone in law.tones), law.share * a), constants)
    arrived = 1j * (wiring.arrival[:, 1] + wiring.tones.arrival.sum(axis=1)) / asked
    return Actuator(wiring.response.steady_input, wiring.response.lag, arrived, constants)


def _unresolved(scheme: Scheme, errors: Errors, i: int) -> str:
    """The reason for a member whose errors are too large."""
    values = scheme.wiring.values
    asked = [name for name in ("steps_per_period", "plant_modes") if name in values and values[name][i] > 0]
    lower_gain = scheme.shape.structure.lower_gain
    remedy = f"leave {' and '.join(asked)} open" if asked else f"raise loop_tolerance, or {lower_gain}"
    return (
        f"the run is not resolved: at {scheme.steps} steps a period Theta is off by {errors.last[i]:.1e} at the end "
        f"and {errors.transient[i]:.1e} on the way; {remedy}"
    )

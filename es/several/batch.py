"""Run a batch of loops with several inputs: each at two resolutions or more, until they agree, and then judged."""

from __future__ import annotations

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple

import numpy as np

from es.judging.course import Course
from es.judging.tolerance import Shaking, allowance, course_from_start, is_wild
from es.laws.algebra import evaluate
from es.laws.conditions import Conditions
from es.linear.holding import MOST_WEIGHTS
from es.linear.resolution import refuse_past
from es.linear.wiring import usable
from es.loops import Judged, Loops, check_kept, check_work
from es.screening import screen_delays
from es.settings import NOISE_HOLDS, period_count
from es.several.bounds import screen_start
from es.several.holding import hold_errors, samples_in_period, with_holds
from es.several.judging import judged
from es.several.law import SplitLaw, under
from es.several.maps import QuadraticMap
from es.several.settings import MOST_STEPS, by_output, condition_codes, is_noisy
from es.several.simulation import Batch, Run, Simulator
from es.several.tuning import closing_rates, named_for_law
from es.several.wiring import Wiring, wire
from solvers.algebra import applied
from solvers.parameters import Array, Values, chunks, groups, size, take
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Options
from solvers.plant.description import Plant
from solvers.refinement import Comparison, refine
from solvers.runtime.hardware import one_blas_thread, thread_count
from solvers.runtime.progress import report
from solvers.runtime.vectors import WIDTH
from solvers.several.settings import by_input, for_each_input, per_input
from solvers.status import InputError, Status, Verdicts

BASE_STEPS = 16
"""In a period of the fastest input. The run that checks it has half as many."""

MOST_WORK = 2e8
"""Steps of one loop, where 50 weights of a hold count as one."""

MOST_STEPS_IN_ALL = 2e11
MOST_SAMPLES = 2**19
"""Periods of one loop, and samples in one of its delays."""

_MOST_DOUBLINGS = 5
_CHUNK_NUMBERS = 4e6


class _Errors(NamedTuple):
    """By (members, outputs): the error in the last period and in any mean, and the larger over what is allowed."""

    last: Array
    transient: Array
    excess: Array


@np.errstate(all="ignore")
@one_blas_thread()
def run(
    plant: Plant, values: Values, law: SplitLaw, objective: QuadraticMap, dither: Dither | Method, options: Options
) -> Loops:
    """The loops of members whose values are inside their domains."""
    if options.device == "gpu":
        raise InputError("loops with several inputs run on the cpu only; leave the device out")
    wired = wire(plant, values, law, dither, options)
    verdicts = wired.verdicts
    wiring = with_holds(wired.wiring, usable(verdicts))
    screen_start(wiring, verdicts)
    steps = _choose_steps(wiring, law, objective, verdicts)
    members = np.flatnonzero(usable(verdicts))
    loops = Loops.blank(verdicts, law.count)
    loops.plan = wired.plan
    loops.dither_of = wired.dither_of
    chosen = by_input("tau", wiring.tau) | by_input("feedback", wiring.feedback) | {"steps_per_period": steps}
    loops.figures |= {name: column for name, column in chosen.items() if name in values}

    samples = (period_count(values) * steps)[members]
    check_work(samples.sum(), MOST_STEPS_IN_ALL)
    if options.keep and len(members):
        check_kept(size(values), samples.max(), law.count)
    codes = condition_codes(values, law.count)
    pieces = []
    for chunk in _chunks(values, codes, members, steps):
        conditions = tuple(Conditions.of(code) for code in codes[chunk[0]])
        simulator = Simulator(under(law, conditions, is_coupled=not plant.channels), objective)
        # Asking for an address compiles the routine. That is done here, before the threads could race to do it.
        _ = simulator.stage.address, objective.address
        pieces.append((simulator, chunk))

    @np.errstate(all="ignore")
    def work(piece: tuple[Simulator, Array]) -> list[Judged]:
        simulator, chunk = piece
        return list(_close(simulator, Batch.reduced(wiring[chunk]), chunk, int(steps[chunk[0]]), options.keep))

    done = 0
    with ThreadPoolExecutor(thread_count()) as pool:
        mapped = pool.map if min(len(pieces), thread_count()) > 1 else map
        for group in chain.from_iterable(mapped(work, pieces)):
            loops.enter(*group)
            done += len(group.members)
            report("closing loops", done, len(members))
    return loops.finish(options.keep)


def _choose_steps(wiring: Wiring, law: SplitLaw, objective: QuadraticMap, verdicts: Verdicts) -> Array:
    """Each member's steps in a period of ω, to begin with. Those that would be unstable or too long are refused."""
    values = wiring.values
    count = law.count
    omega = values["omega"]
    known = named_for_law(law, values, tau=wiring.tau, g0=wiring.g0) | {"sense": objective.sense(values)}

    # The quickest motion is that of a filter, or the oscillation that a high gain makes with the command's low-pass.
    hessian = objective.optimum(values, per_input(values, "Theta_0", count)).hessian
    gain = closing_rates(values, hessian, wiring.tau.max(axis=1) + np.pi / omega)[:, -1]
    corner = np.max([omega, *(np.abs(evaluate(corner, known)) for corner in law.corners)], axis=0)
    radians = 2 * np.pi * np.maximum(corner, np.sqrt(corner * gain)) / omega

    # The steps are a power of two times a unit. With noise, no step of the run or of its check may cross a change.
    fastest = per_input(values, "f", count).max(axis=1)
    noisy = is_noisy(values, count)
    # A late y is read from between its samples, and has twice the frequencies of the inputs.
    without_noise = np.where(values["y_delay"] > 0, 2 * BASE_STEPS, BASE_STEPS)
    unit = np.where(noisy, 2 * NOISE_HOLDS, without_noise) * fastest
    # The run that checks this one has half the steps, and Runge–Kutta is stable up to 2.8 radians a step.
    needed = unit * 2 ** np.ceil(np.log2(np.maximum(2 * radians / unit, 1)))
    fewest = np.maximum(np.ceil(radians), 8 * fastest)

    asked = values["steps_per_period"]
    granted = np.where(noisy, unit * np.ceil(asked / unit), asked)
    samples = samples_in_period(values, count)
    steps = np.select([samples > 0, np.isnan(asked)], [samples, needed], granted)
    verdicts.refuse(
        (asked < fewest) & (samples == 0),
        lambda i: f"steps_per_period={asked[i]:g} cannot follow this loop; set at least {fewest[i]:g}",
    )
    delays = [evaluate(delay.lag, known) for delay in law.equations.delays.values()]
    screen_delays(delays, verdicts)
    _screen_size(wiring, steps, delays, verdicts)
    return steps


def _screen_size(wiring: Wiring, steps: Array, law_delays: list[Array], verdicts: Verdicts) -> None:
    """Refuse the members whose run would take too much time or memory."""
    values = wiring.values
    omega = values["omega"]
    periods = period_count(values)
    sensor_delays = [values["y_delay"], *per_input(values, "sensor_delay", wiring.count).T]
    round_trips = [2 * response.delay for response in wiring.responses]
    longest = np.max([*law_delays, *sensor_delays, *round_trips], axis=0)
    weights = [[hold.weights for hold in holds.values()] if holds else [] for holds in wiring.holds]
    memory = np.array([max(map(len, own), default=0) for own in weights])
    weights_in_use = np.array([sum(map(np.count_nonzero, own)) for own in weights])
    work = periods * steps * (1 + weights_in_use / 50)
    for amount, limit, what, remedy in (
        (steps, MOST_STEPS, "steps in a period", "raise omega, or lower c or the gains"),
        (memory, MOST_WEIGHTS // 2, "samples for the plant to settle", "lower samples_per_period or omega"),
        (periods, MOST_SAMPLES, "periods", "shorten horizon or lower omega"),
        (longest * omega / (2 * np.pi) * steps, MOST_SAMPLES, "samples of its delay", "lower the delay, omega or c"),
        (work, MOST_WORK, "steps", "shorten horizon, or lower omega, c or samples_per_period"),
    ):
        refuse_past(verdicts, amount, limit, what, remedy)


def _chunks(values: Values, codes: Array, members: Array, steps: Array) -> Iterator[Array]:
    """Members with the same steps, conditions and multiples of ω; few enough to bound memory and feed each thread."""
    count = codes.shape[1]
    multiples = {key: values[key] for key in for_each_input(["f"], count)}
    kinds = take({"steps": steps, **multiples, **by_input("conditions", codes)}, members)
    periods = period_count(values)
    for group in (members[own] for own in groups(kinds, kinds)):
        # Neighbouring lanes run to the longest horizon among them.
        group = group[np.argsort(-periods[group], kind="stable")]
        held = (count + 3) ** 2 * steps[group[0]] + count * periods[group[0]]
        most = int(min(_CHUNK_NUMBERS / held, 2048, math.ceil(len(group) / thread_count())))
        blocks = max(math.ceil(most / WIDTH), 1)
        yield from (group[chunk] for chunk in chunks(len(group), blocks * WIDTH))


def _close(simulator: Simulator, batch: Batch, members: Array, steps: int, keep: bool) -> Iterator[Judged]:
    """Run the members, and judge each on its final run."""
    count = simulator.law.count
    final_runs = _as_sampled if simulator.law.is_sampled else _refined
    for own, found, errors in final_runs(simulator, batch, steps):
        level = found.steps
        chosen = batch if len(own) == len(members) else batch.of(own)
        verdicts, figures = judged(simulator, chosen, level, found)
        _fail_unresolved(verdicts, chosen.wiring.values, level, errors)
        figures |= {"steps_per_period": np.full(len(own), float(level))}
        figures |= by_input("loop_error", errors.last) | by_input("transient_error", errors.transient)
        if keep:
            check_kept(len(own), level * period_count(chosen.wiring.values).max(), count)
        yield Judged(members[own], verdicts, figures, simulator.trajectory(chosen, level) if keep else None)


def _as_sampled(simulator: Simulator, batch: Batch, samples: int) -> Iterator[tuple[Array, Run, _Errors]]:
    """A sampled loop has no steps to refine. The error of its holds acts on the dither, and on the commands' way."""
    values = batch.wiring.values
    found = simulator.run(batch, samples)
    spans = np.nan_to_num(_course(values, found).span).reshape(batch.truncation.shape)
    transient = batch.truncation + applied(hold_errors(batch.wiring), spans)
    yield np.arange(size(values)), found, _assessed(values, found, batch.truncation, transient)[0]


def _refined(simulator: Simulator, batch: Batch, steps: int) -> Iterator[tuple[Array, Run, _Errors]]:
    """Double the steps of each member until two runs agree. Give groups of members, their finer run and its errors."""
    values = batch.wiring.values
    count = simulator.law.count
    levels = [steps // 2 << k for k in range(_MOST_DOUBLINGS + 2)]
    errors: dict[int, _Errors] = {}

    def solve(level: int, own: Array) -> Run:
        return simulator.run(batch if len(own) == size(values) else batch.of(own), level)

    def compare(level: int, own: Array, coarser: Run, finer: Run) -> Comparison:
        chosen = take(values, own)
        found, wild = _compared(simulator, chosen, batch.truncation[own], coarser, finer)
        errors[level] = _Errors(*np.full((3, size(values), count), np.nan))
        for table, entries in zip(errors[level], found, strict=True):
            table[own] = entries
        affordable = (2 * level <= MOST_STEPS) & (2 * level * period_count(chosen) <= MOST_WORK)
        excess = found.excess.max(axis=1)
        is_fixed = ~np.isnan(chosen["steps_per_period"])
        return Comparison(excess, (excess <= 1) | wild | ~affordable | is_fixed)

    # A member may stand in several pieces, and its last is the one that counts.
    is_done = np.zeros(size(values), bool)
    for own, found in reversed(refine(size(values), levels, solve, compare, patience=2).pieces):
        fresh = ~is_done[own]
        is_done[own] = True
        if fresh.any():
            tables = errors.get(found.steps, errors[steps])
            yield own[fresh], found[fresh], _Errors(*(table[own[fresh]] for table in tables))


def _compared(
    simulator: Simulator, values: Values, truncation: Array, coarser: Run, finer: Run
) -> tuple[_Errors, Array]:
    """The finer run, `_assessed`.

    A kink in a signal, as from the rate limit, lowers the order of the steps to two. Halving the step then leaves a
    quarter of the error, so that of the finer run is at most a third of the difference.
    """
    width = finer.means.shape[2]
    changes = np.abs(finer.means - coarser.means[..., :width])
    is_run = np.arange(width) < period_count(values)[:, None, None]
    transient = changes.max(axis=2, where=is_run, initial=0.0) / 3
    at_coarser_steps = simulator.each(finer, "Theta")[..., ::2]
    last = np.abs(at_coarser_steps - simulator.each(coarser, "Theta")).max(axis=2) / 3
    return _assessed(values, finer, last, transient + truncation)


def _course(values: Values, found: Run) -> Course:
    """That of each output, as a loop of its own."""
    return course_from_start(by_output(values, found.means.shape[1]), found.means.reshape(-1, found.means.shape[2]))


def _assessed(values: Values, found: Run, last: Array, transient: Array) -> tuple[_Errors, Array]:
    """A run's errors beside those allowed, and whether each member is too wild for any run to pin it down."""
    count = last.shape[1]
    each = by_output(values, count)
    course = _course(values, found)
    noisy = Shaking(is_noisy(values, count).repeat(count))
    allowed_last, allowed_transient = (own.reshape(-1, count) for own in allowance(each, course, noisy))
    excess = np.nan_to_num(np.maximum(last / allowed_last, transient / allowed_transient), nan=np.inf, posinf=np.inf)
    return _Errors(last, transient, excess), np.asarray(is_wild(each, course, noisy).reshape(-1, count).any(axis=1))


def _fail_unresolved(verdicts: Verdicts, values: Values, steps: int, errors: _Errors) -> None:
    def reason(member: int) -> str:
        i = int(errors.excess[member].argmax())
        is_asked = values["steps_per_period"][member] > 0
        remedy = "leave steps_per_period open" if is_asked else "raise loop_tolerance, or lower the gains"
        if samples_in_period(values, errors.last.shape[1])[member]:
            remedy = "the jumps of a held input are too sharp for this plant's modes, so raise loop_tolerance"
        return (
            f"the run is not resolved: at {steps} steps a period Theta_{i + 1} is off by "
            f"{errors.last[member, i]:.1e} at the end and {errors.transient[member, i]:.1e} on the way; {remedy}"
        )

    verdicts.fail(~(errors.excess.max(axis=1) <= 1), Status.INACCURATE, reason)

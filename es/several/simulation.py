"""Run loops that share their multiples of ω and their number of steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from es.laws.algebra import evaluate
from es.loops import Trajectory
from es.settings import NOISE_HOLDS, period_count, unit_noise
from es.several import march, records
from es.several.bounds import room_constants
from es.several.holding import hold_errors
from es.several.law import SplitLaw
from es.several.maps import QuadraticMap
from es.several.paths import (
    Filter,
    Path,
    bare_delay,
    buffered,
    filters_of_line,
    on_samples,
    oscillation,
    reduced_channel,
    reduced_entries,
    sampled,
    spread_line,
)
from es.several.records import SeveralInputsJob, Space
from es.several.settings import is_noisy
from es.several.stage import Stage, stage_of
from es.several.tuning import named_for_law
from es.several.wiring import Wiring, tabulated
from solvers.algebra import applied, solve_each
from solvers.linear.routes import Route
from solvers.parameters import Array, chunks, size, take
from solvers.runtime import stack, vectors
from solvers.runtime.clock import compiling
from solvers.runtime.codegen import specialise
from solvers.runtime.vectors import WIDTH, zero_rows
from solvers.several.response import Coupling
from solvers.several.settings import per_input

_MOST_NUMBERS = 4e6
"""That the tables of one call of the kernel hold."""


@dataclass(frozen=True)
class Run:
    """What loops leave behind.

    Attributes:
        means: of each output in each period, of shape (members, inputs, periods); NaN past a member's horizon.
        samples: the `Simulator`'s watched signals, of shape (members, signals, times), with both ends included.
    """

    means: Array
    samples: Array

    def __getitem__(self, members: Array) -> Run:
        return Run(self.means[members], self.samples[members])

    @property
    def steps(self) -> int:
        """In a period, if only the last one was sampled."""
        return int(self.samples.shape[2]) - 1


class Batch(NamedTuple):
    """Loops, with the paths of those plants that have modes and a bound on what these leave out of each output."""

    wiring: Wiring
    paths: list[Path]
    truncation: Array

    def of(self, members: Array) -> Batch:
        return Batch(self.wiring[members], [path.of(members) for path in self.paths], self.truncation[members])

    @classmethod
    def reduced(cls, wiring: Wiring) -> Batch:
        """Keep the fewest modes whose error in Θ, which is in proportion to Z″, lies below `loop_tolerance`."""
        values = wiring.values
        count = wiring.count
        a = per_input(values, "a", count)
        omega = values["omega"]
        if wiring.holds[0]:
            # A sampled controller is exact as it is, and only the weights of its holds have an error.
            swing = np.abs(wiring.steady @ solve_each(wiring.mixing, wiring.sent[..., 1:])).sum(axis=2)
            return cls(wiring, [], applied(hold_errors(wiring), swing))
        # The rate of Z is at most about aω, and changes as fast as the command's low-pass lets it.
        corner = np.maximum(omega, np.minimum(values.get("c", omega), 10 * omega))
        acceleration = a * (omega * corner)[:, None]
        allowed = values["loop_tolerance"][:, None, None] / count * a[..., None] / acceleration[:, None]
        first = wiring.responses[0]
        if isinstance(first, Coupling):
            entries = reduced_entries(first, wiring.mixing, allowed)
        else:
            entries = {
                (i, i): reduced_channel(own, 1 / wiring.g0[:, i], allowed[:, i, i])
                for i, own in enumerate(wiring.responses)
                if own.route is Route.MODES
            }
        truncation = np.zeros_like(a)
        paths = []
        for (i, j), (modes, error) in entries.items():
            truncation[:, i] += error * acceleration[:, j]
            paths.append(Path(source=j, target=i, modes=modes, delay=np.array(wiring.response_of(i).delay)))
        return cls(wiring, paths, truncation)


@dataclass(frozen=True)
class Simulator:
    """A law and a map. It watches y, then each Θ, each command, and what the law reports."""

    law: SplitLaw
    objective: QuadraticMap

    @property
    def stage(self) -> Stage:
        return stage_of(self.law, self.objective.expression)

    def _watched(self, keep: bool) -> dict[str, int]:
        """The row of each watched signal. Names that stand for one signal share it."""
        stage = self.stage
        every = range(self.law.count)
        rows = {"y": stage.rows.height}
        rows |= {self.law.own("Theta", i).name: stage.rows.targets + i for i in every}
        rows |= {self.law.own("command", i).name: stage.rows.sources + i for i in every}
        reported = (name for name in self.law.equations.reported if keep or name.startswith("Hhat"))
        return rows | {name: stage.row_of(name) for name in reported}

    def signal(self, run: Run, name: str, keep: bool = False) -> Array:
        """A watched signal of shape (members, times). One that the law does not have is NaN."""
        watched = self._watched(keep)
        if name not in watched:
            return np.broadcast_to(np.nan, run.samples[:, 0].shape)
        return run.samples[:, list(dict.fromkeys(watched.values())).index(watched[name])]

    def each(self, run: Run, name: str, keep: bool = False) -> Array:
        """A signal that each input has, of shape (members, inputs, times)."""
        return np.stack([self.signal(run, self.law.own(name, i).name, keep) for i in range(self.law.count)], axis=1)

    def received(self, wiring: Wiring, run: Run, steps: int, keep: bool = False) -> Array:
        """θ, of shape (members, inputs, times)."""
        sent = tabulated(wiring.sent, steps)[..., np.arange(run.samples.shape[2]) % steps]
        if wiring.exponents.size:
            times = np.outer(2 * np.pi / steps / wiring.values["omega"], np.arange(run.samples.shape[2]))
            if not keep:  # The samples are of the last period.
                times += ((period_count(wiring.values) - 1) * 2 * np.pi / wiring.values["omega"])[:, None]
            sent = sent + (wiring.fading_sent @ np.exp(wiring.exponents[..., None] * times[:, None])).real
        steered = wiring.mixing @ self.each(run, "command")
        return np.asarray(steered + sent - wiring.feedback[..., None] * self.each(run, "Theta"))

    def trajectory(self, batch: Batch, steps: int) -> Trajectory:
        """The whole run, with the inputs along the last axes."""
        run = self.run(batch, steps, keep=True)
        values = batch.wiring.values
        every = range(1, self.law.count + 1)
        ticks = np.arange(run.samples.shape[2])
        times = np.outer(2 * np.pi / steps / values["omega"], ticks)
        times[ticks > period_count(values)[:, None] * steps] = np.nan
        each = {name: self.each(run, name, keep=True).mT for name in ("Theta", "Z", "b", "U")}
        hessian = np.array([[self.signal(run, f"Hhat[{i},{j}]", keep=True) for j in every] for i in every])
        theta = self.received(batch.wiring, run, steps, keep=True).mT
        return Trajectory(times, theta, y=self.signal(run, "y"), H_hat=hessian.transpose(2, 3, 0, 1), **each)

    def run(self, batch: Batch, steps: int, keep: bool = False) -> Run:
        """The last period of each member, or with `keep` all of them."""
        values = batch.wiring.values
        periods = period_count(values).astype(np.int64)
        watched = np.array(list(dict.fromkeys(self._watched(keep).values())))
        times = steps * (periods.max() if keep else 1) + 1
        whole = Run(
            means=np.empty((len(periods), self.law.count, periods.max())),
            samples=np.empty((len(periods), len(watched), times)),
        )
        # Roughly, the numbers that one member takes: its ripple and results, its noise, and the weights of its holds.
        held = 4 * steps * self.law.count + whole.samples[0].size + whole.means[0].size
        held += NOISE_HOLDS * periods.max() * len(self.stage.draws) * per_input(values, "f", self.law.count).max()
        held += 4 * sum(len(hold.weights) for hold in (batch.wiring.holds[0] or {}).values())
        blocks = max(int(_MOST_NUMBERS / held / WIDTH), 1)
        # Neighbouring lanes run to the longest horizon among them.
        order = np.argsort(-periods, kind="stable")
        for chunk in chunks(len(order), blocks * WIDTH):
            members = order[chunk]
            spare = -len(members) % WIDTH
            lanes = np.append(members, np.repeat(members[-1], spare))
            means = np.full((len(lanes), *whole.means.shape[1:]), np.nan)
            samples = np.full((len(lanes), *whole.samples.shape[1:]), np.nan)
            job = self._job(batch.of(lanes), steps, watched, keep)
            _kernel()(job, _space_for(job, self.law.count), means, samples)
            whole.means[members] = means[: len(members)]
            whole.samples[members] = samples[: len(members)]
        return whole

    def constants(self, wiring: Wiring) -> dict[str, Array]:
        """The numbers that the law and the map read, by the names of their symbols."""
        known = named_for_law(self.law, wiring.values, tau=wiring.tau, g0=wiring.g0)
        known["sense"] = self.objective.sense(wiring.values)
        return known | (room_constants(wiring) if self.law.is_limited else {})

    def _job(self, batch: Batch, steps: int, watched: Array, keep: bool) -> SeveralInputsJob:
        wiring = batch.wiring
        stage = self.stage
        count = self.law.count
        values = wiring.values
        rows = stage.rows
        multiples = per_input(take(values, [0]), "f", count)[0]
        step = 2 * np.pi / values["omega"] / steps
        known = self.constants(wiring) | {"h": step}

        # The paths carry only the change of the commands, so their start joins the periodic motion.
        arrival = wiring.arrival.copy()
        commands = np.stack([evaluate(command, known) for command in self.law.first_commands], axis=1)
        arrival[..., 0] += applied(wiring.steady, commands)
        ripple = tabulated(arrival, 2 * steps)  # (members, outputs, half steps)
        Theta = ripple[..., 0] + wiring.fading_arrival.real.sum(axis=2)
        known |= {self.law.own("Theta", i).name: Theta[:, i] for i in range(count)}
        known["y"] = self.objective.at(values, Theta)
        before = stage.before_run(known)
        # A delayed signal is a target too. Its periodic part is its constant value before t = 0.
        ripple = np.concatenate([ripple, np.repeat(before.delayed.T[..., None], 2 * steps + 1, axis=2)], axis=1)

        initial = np.zeros((rows.constants + len(before.constants) + count + 1, size(values)))
        for row in (0, rows.total, rows.start):
            initial[row : row + len(before.states)] = before.states
        initial[rows.past : rows.targets] = before.integrands
        initial[rows.targets : rows.time] = [*Theta.T, *before.delayed]
        initial[rows.height] = known["y"]
        initial[rows.constants :] = [*before.constants, *per_input(values, "drift", count).T, step]

        paths, weights, lags = _laid_out(self._filters(batch, known, step))
        periods = period_count(values).astype(np.int64)
        draws = list(stage.draws.values()) if is_noisy(values, count).any() else []
        noise, stream = _noise(values["seed"], draws, periods.max() + 1, int(multiples.max()))
        return SeveralInputsJob(
            stage=stage.address,
            objective=self.objective.address,
            rows=rows,
            stages=len(stage.method.nodes),
            numbers=stage.numbers(tuple(multiples), steps),
            initial=_in_blocks(initial),
            ripple=_in_blocks(ripple.transpose(2, 1, 0).reshape(-1, size(values))),
            paths=paths,
            weights=_in_blocks(weights),
            lags=_in_blocks(lags),
            noise=noise,
            stream=stream.reshape(-1, WIDTH),
            periods=periods.reshape(-1, WIDTH),
            watched=watched,
            keeping=keep,
        )

    def _filters(self, batch: Batch, known: dict[str, Array], step: Array) -> list[Filter]:
        wiring = batch.wiring
        count = self.law.count
        delays = self.law.equations.delays
        # The sources are the stage's own, then the impulse, then what each target gets.
        impulse = count + len(delays)
        spare_target = count + len(delays)
        filters = []
        for path in batch.paths:
            response = wiring.response_of(path.target)
            if response.is_spread:  # Modes and a distributed delay are two filters, joined through a spare target.
                filters.append(sampled(path._replace(target=spare_target, delay=np.zeros(len(step))), step))
                filters.append(spread_line(impulse + 1 + spare_target, path.target, response.taps(step).T))
                spare_target += 1
            else:
                filters.append(sampled(path, step))
        for i, j in wiring.holds[0] or ():
            filters.append(on_samples(j, i, [holds[i, j].weights for holds in wiring.holds]))
        for i, response in enumerate(wiring.responses):
            if response.route is not Route.MODES and not self.law.is_sampled:
                filters += filters_of_line(response, i, impulse + 1 + i, 1 / wiring.g0[:, i], step)
        for i, tone in np.ndindex(wiring.fading_arrival.shape[1:]):
            factor = wiring.fading_arrival[:, i, tone]
            if factor.any():
                filters.append(oscillation(impulse, i, factor, wiring.exponents[:, tone], step))
        for index, delay in enumerate(delays.values(), count):
            path = bare_delay(index, index, np.ones(len(step)), evaluate(delay.lag, known))
            filters.append(buffered(index, path.delay / step) if self.law.is_sampled else sampled(path, step))
        return filters

    def rerun(self, batch: Batch, steps: int, changes: dict[str, Array]) -> Run:
        """The loops with other values of `Theta_0_i`, `horizon` or the noises."""
        wiring = replace(batch.wiring, values={**batch.wiring.values, **changes})
        return self.run(batch._replace(wiring=wiring), steps)


@cache
@compiling()
def _kernel() -> Callable[[SeveralInputsJob, Space, Array, Array], None]:
    return specialise(march, "", (records, stack, vectors)).march  # type: ignore[no-any-return]


def _space_for(job: SeveralInputsJob, inputs: int) -> Space:
    def rows(*shape: int) -> Array:
        return zero_rows(math.prod(shape)).reshape(*shape, WIDTH)

    targets = job.rows.time - job.rows.targets
    sources, fed, taps, pairs, _ = job.paths.T
    return Space(
        work=rows(job.initial.shape[1]),
        memory=rows(len(job.numbers) * (job.rows.sources - job.rows.integrands)),
        seen=rows(len(job.watched), len(job.numbers) // job.stages + 1),
        origins=rows(targets),
        rings=rows(max(sources.max() + 1, targets), 1 << int(job.lags.max()).bit_length()),
        places=rows(inputs),
        sums=rows(inputs),
        windows=rows(len(job.paths), 1 << int(taps.max() - 1).bit_length()),
        modes=rows(2 * pairs.sum()),
        ahead=rows(2 * max(fed.max() + 1, targets)),
    )


def _laid_out(filters: Sequence[Filter]) -> tuple[Array, Array, Array]:
    """The filters as the kernel reads them: a line for each, and their weights and lags of shape (rows, members)."""
    paths = [(own.source, own.target, own.taps.shape[1], own.pairs.shape[1], own.lag.any()) for own in filters]
    weights = [table.reshape(len(table), table[0].size).T for own in filters for table in (own.taps, own.pairs)]
    return np.array(paths, np.int64), np.concatenate(weights), np.array([own.lag for own in filters], np.int64)


def _in_blocks(table: Array) -> Array:
    """From (rows, members) to (blocks, rows, `WIDTH`), with each row on a cache line."""
    blocks = table.reshape(len(table), -1, WIDTH).transpose(1, 0, 2)
    laid_out = zero_rows(table.size // WIDTH).view(table.dtype).reshape(blocks.shape)
    laid_out[:] = blocks
    return laid_out


def _noise(seeds: Array, draws: list[int], periods: int, fastest: int) -> tuple[Array, Array]:
    """The `SeveralInputsJob`'s noise for these streams, which changes as often as for the fastest input alone."""
    if not draws:
        return np.zeros((1, 0, 1, 0)), np.zeros(len(seeds), np.int64)
    seeds, index = np.unique(seeds, return_inverse=True)
    noise = [[unit_noise(seed, periods * fastest, draw) for draw in draws] for seed in seeds]
    return np.reshape(noise, (len(seeds), len(draws), periods, -1)), index

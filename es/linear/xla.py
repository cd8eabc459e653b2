"""Run a job with JAX: the same step, on arrays with one entry per member, in plain XLA for a GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from threading import Semaphore
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from es.devices import MOST_MEMBERS, Offload, power_of_two
from es.linear.job import Engine, LinearJob, Results
from es.linear.march import cubic_weights
from es.linear.shape import LAST_KEPT, OBSERVED, WINDOW, Line, Shape
from es.linear.step import step_of
from es.resident import Resident
from solvers.parameters import Array
from solvers.runtime.accelerator import call_compiled, devices
from solvers.runtime.hardware import thread_count

if TYPE_CHECKING:
    from jaxtyping import Float, Int

_LONGEST_BLOCK = {"gpu": 8, "cpu": 1}
"""The steps that are compiled as one piece. A GPU would otherwise spend its time launching kernels."""

_MOST_THREADS = 16
"""That prepare and judge chunks for one GPU. Each holds a chunk in the host's memory."""

_RUNS_AT_ONCE = 2
"""One is stepped while the other's job is sent. More would only take the GPU's memory."""

_TABLES_HELD = 8
"""One thread's results may fill one in so many parts of its share of the memory, since reruns are held beside them."""


class Layout(NamedTuple):
    """The sizes that a program is compiled for, besides those of the job's arrays.

    Attributes:
        ring, law_ring: the samples that are held of the plant's delay line, and of each delay in the law.
        periods: the most that a member may run.
        block: the steps between two visits to the rings.
    """

    ring: int
    law_ring: int
    periods: int
    block: int
    keep: bool

    @classmethod
    def of(cls, shape: Shape, job: LinearJob, keep: bool, platform: str) -> Layout:
        steps = len(job.feed) - 1
        block = _LONGEST_BLOCK[platform]
        while steps % block or block > max(_steps_known_ahead(shape, job), 1):
            block //= 2
        periods = power_of_two(int(job.periods.max()))
        return cls(job.ring_length(shape.line), job.law_ring_length(), periods, block, keep)


_Rows = tuple[jax.Array, ...]


class _Rings(NamedTuple):
    """Past samples, by their index modulo the length: of Q on half-steps, and of the law's delayed signals."""

    line: Float[jax.Array, "slots members"]
    law: _Rows


class _Block(NamedTuple):
    """What the steps of a block read. For a whole period, each has the blocks on a further first axis.

    Attributes:
        ticks: the steps' numbers in the period.
        phases, ripples: from the tables of the `LinearJob`.
        memory: the integrands of the period means, as they were a period ago.
    """

    ticks: Int[jax.Array, "*blocks steps"]
    phases: Float[jax.Array, "*blocks steps phases"]
    ripples: Float[jax.Array, "*blocks steps 2 members"]
    memory: Float[jax.Array, "*blocks steps integrands members"]


class _Carried(NamedTuple):
    """What one block hands to the next. `total` sums Θ over the period so far."""

    state: _Rows
    rings: _Rings
    total: Float[jax.Array, " members"]


class _Progress(NamedTuple):
    """What one period hands to the next: the `memory` of a `_Block`, and the results so far."""

    state: _Rows
    rings: _Rings
    memory: Float[jax.Array, "blocks steps integrands members"]
    means: Float[jax.Array, "periods members"]
    last: Float[jax.Array, "samples signals members"]
    kept: Float[jax.Array, "times observed members"]


def _steps_known_ahead(shape: Shape, job: LinearJob) -> float:
    """How many steps in a row read only what was in the rings before the first of them."""
    if shape.line == Line.KERNEL:
        return 1
    ahead = job.law_lags.min() + 1 if job.law_lags.size else np.inf
    if shape.conditions.delay_swing:
        shortest = (job.swing[0] - np.abs(job.swing[1])).min()
        return min(ahead, (shortest - 2) // 2)
    if shape.line:
        return min(ahead, job.lags[: shape.line].min() // 2)
    return ahead


def jax_engine(kind: str | None = None) -> Engine:
    """The engine on JAX's first device of a kind. Sizes are powers of two, so that few programs are compiled."""
    device = devices(kind)[0]
    return Engine(
        device=device.platform,
        simulate=partial(_simulate, device, 0.0),
        padded=power_of_two,
        most_members=MOST_MEMBERS,
        most_numbers=2e8,
        threads=min(thread_count(), _MOST_THREADS),
        apply=partial(_apply, device),
    )


def gpu_engine(gpu: jax.Device, members: int) -> Engine:
    """For a batch of so many members. Each thread joins and judges its own chunk, and waits for its turn to step it."""
    engine = jax_engine(gpu.platform)
    turns = Semaphore(_RUNS_AT_ONCE)
    memory = (gpu.memory_stats() or {}).get("bytes_limit", np.inf)
    room = memory / (engine.threads * _TABLES_HELD)

    def simulate(shape: Shape, job: LinearJob, address: int, keep: bool) -> Results:
        with turns:
            return _simulate(gpu, 0.0 if keep else room, shape, job, address, keep)

    return replace(engine, device="gpu", simulate=simulate, offload=Offload.of(gpu, members, threads=1))


def _apply(device: jax.Device, function: Callable[..., Array], *arguments: Any) -> Array:
    """As `job.Apply`. The result stays on the device."""
    return call_compiled(_in_jax(function), *jax.device_put(arguments, device))  # type: ignore[no-any-return]


@cache
def _in_jax(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *arguments: function(*arguments, jnp)


def _window(ring: Float[jax.Array, "slots members"], newest: jax.Array, length: int) -> jax.Array:
    """Each member's samples from its `newest` index backwards."""
    slots = (newest - jnp.arange(length)[:, None]) & (len(ring) - 1)
    return jnp.take_along_axis(ring, slots, axis=0)


def _taps(shape: Shape, job: LinearJob, ring: jax.Array, now: jax.Array) -> _Rows:
    """The taps that `advance` takes, one and two half-steps after `now`."""
    if shape.line == Line.KERNEL:
        slots = now - 2 * jnp.arange(len(job.weights))
        return tuple((job.weights * ring[(slots - back) & (len(ring) - 1)]).sum(axis=0) for back in (1, 0))
    taps: list[Any] = []
    if shape.conditions.delay_swing:
        mean, amplitude, turn = job.swing
        for half in (1, 2):
            back = mean + amplitude * jnp.sin(turn * (now + half)) - half
            window = _window(ring, now + 1 - back.astype(int), 4)
            taps.append(sum(weight * sample for weight, sample in zip(cubic_weights(back % 1), window, strict=True)))
        return tuple(taps)
    for line in range(shape.line):
        window = _window(ring, now + 2 - job.lags[line], 5)
        taps += [sum(job.weights[4 * line + i] * window[back + i] for i in range(4)) for back in (1, 0)]
    return tuple(taps)


def _recalled(job: LinearJob, rings: _Rows, step: jax.Array) -> _Rows:
    """Each of the law's delayed signals at the middle and at the end of a step."""
    all_weights = job.law_weights.reshape(-1, 2, WINDOW, len(job.periods))
    readings: list[jax.Array] = []
    for ring, lags, weights in zip(rings, job.law_lags, all_weights, strict=True):
        readings.extend((weights * _window(ring, step - lags, WINDOW)).sum(axis=1))
    return tuple(readings)


def _written(ring: jax.Array, samples: list[jax.Array], first: jax.Array) -> jax.Array:
    """The ring with `samples` from the index `first` on."""
    if not samples:
        return ring
    places = (first + jnp.arange(len(samples))) & (len(ring) - 1)
    return ring.at[places].set(jnp.stack(samples), unique_indices=True, mode="promise_in_bounds")


class _Run:
    """The loops of a job, while their program is traced. A state's first entry is Θ."""

    def __init__(self, shape: Shape, layout: Layout, job: LinearJob) -> None:
        self.shape = shape
        self.layout = layout
        self.job = job
        self.functions = step_of(shape).functions(jnp)
        self.constants = tuple(job.constants)
        self.steps = len(job.feed) - 1
        self.count = len(job.periods)
        self.ticks = jnp.arange(self.steps).reshape(-1, layout.block)
        # At the start, the middle and the end of each step.
        self.phases = job.phases[2 * self.ticks[..., None] + jnp.arange(3)].reshape(*self.ticks.shape, -1)
        self.ripples = job.ripple[1:].reshape(-1, *self.ticks.shape, 2, self.count)

    def whole(self) -> _Progress:
        """No member needs its samples before the shortest run's last period, unless all are kept."""
        progress = self._start()
        unwatched = 0 if self.layout.keep else self.job.periods.min() - 1
        if not self.layout.keep:
            progress = lax.fori_loop(0, unwatched, partial(self._period, False), progress)
        end: _Progress = lax.fori_loop(unwatched, self.job.periods.max(), partial(self._period, True), progress)
        return end

    def _start(self) -> _Progress:
        layout = self.layout
        history = self.job.history
        state, integrands, sources = self.functions["start"](self.constants, 0)
        # Slot k of the ring stands for the half-step k − ring, and slot 0 for t = 0.
        half_steps_ago = -jnp.arange(layout.ring) % layout.ring
        rings = _Rings(
            line=jnp.broadcast_to(history[-half_steps_ago % len(history)], (layout.ring, self.count)),
            law=tuple(jnp.broadcast_to(source, (layout.law_ring, self.count)) for source in sources),
        )
        kept_times = layout.keep * (layout.periods * self.steps + 1)
        return _Progress(
            state,
            rings,
            memory=jnp.broadcast_to(self._stacked(integrands), (*self.ticks.shape, len(integrands), self.count)),
            means=jnp.zeros((layout.periods, self.count)),
            last=jnp.zeros((self.steps + 1, LAST_KEPT, self.count)),
            kept=jnp.zeros((kept_times, len(OBSERVED), self.count)),
        )

    def _period(self, watching: bool, period: jax.Array, before: _Progress) -> _Progress:
        """One period. If `watching`, its samples are taken as well."""
        ripples = self.ripples[jnp.minimum(period, len(self.ripples) - 1)]
        blocks = _Block(self.ticks, self.phases, ripples, before.memory)
        start = _Carried(before.state, before.rings, total=before.state[0] / 2)
        end, recorded = lax.scan(partial(self._block, watching, period), start, blocks)
        memory, samples = recorded
        mean = (end.total - end.state[0] / 2) / self.steps  # By trapezoids.
        after = before._replace(
            state=end.state, rings=end.rings, memory=memory, means=before.means.at[period].set(mean)
        )
        if not watching:
            return after

        opening = self._observed(before.state, 0)
        samples = jnp.concatenate([opening[None], samples.reshape(self.steps, *opening.shape)])
        is_last = self.job.periods == period + 1
        after = after._replace(last=jnp.where(is_last, samples[:, :LAST_KEPT], before.last))
        if self.layout.keep:
            after = after._replace(kept=lax.dynamic_update_slice_in_dim(before.kept, samples, period * self.steps, 0))
        return after

    def _block(
        self, watching: bool, period: jax.Array, before: _Carried, block: _Block
    ) -> tuple[_Carried, tuple[jax.Array, jax.Array]]:
        """A few steps, with the integrands that each stores and, if `watching`, what is observed after each."""
        job = self.job
        state, rings, total = before
        first = period * self.steps + block.ticks[0]
        taps = [_taps(self.shape, job, rings.line, 2 * (first + i)) for i in range(self.layout.block)]
        recalled = [_recalled(job, rings.law, first + i) for i in range(self.layout.block)]
        # With all reads done before the one write, XLA updates a ring in place, and does not copy it.
        taps, recalled, rings = lax.optimization_barrier((taps, recalled, rings))

        sent: list[jax.Array] = []
        sources = []
        stored = []
        watched = []
        for i, tick in enumerate(block.ticks):
            hold = tick * job.noise.shape[3] // self.steps
            draws = tuple(job.noise[job.stream, :, period, hold].T)
            given = (tuple(block.phases[i]), tuple(block.ripples[i]), taps[i], tuple(block.memory[i]))
            state, integrands, samples, delayed = self.functions["advance"](
                state, self.constants, *given, draws, recalled[i], 0
            )
            total = total + state[0]
            sent += samples
            sources.append(delayed)
            stored.append(self._stacked(integrands))
            if watching:
                watched.append(self._observed(state, tick + 1))

        line = _written(rings.line, sent, 2 * first + 1)
        law = tuple(_written(ring, [row[k] for row in sources], first + 1) for k, ring in enumerate(rings.law))
        return _Carried(state, _Rings(line, law), total), (jnp.stack(stored), self._stacked(watched))

    def _observed(self, state: _Rows, tick: jax.Array | int) -> jax.Array:
        """Those of `OBSERVED` that are wanted, after so many steps of a period."""
        given = (*self.job.phases[2 * tick], self.job.feed[tick])
        signals = self.functions["observe"](state, self.constants, given)
        return jnp.stack(signals if self.layout.keep else signals[:LAST_KEPT])

    def _stacked(self, rows: Sequence[jax.Array]) -> jax.Array:
        return jnp.stack(rows) if rows else jnp.zeros((0, self.count))


@cache
def program_for(shape: Shape, layout: Layout) -> Callable[[LinearJob], _Rows]:
    """The function from a job to its period means, all its samples if kept, and each signal's last period."""

    def program(job: LinearJob) -> _Rows:
        end = _Run(shape, layout, job).whole()
        return end.means.T, end.kept.transpose(1, 2, 0), *end.last.transpose(1, 2, 0)

    return program


def _simulate(device: jax.Device, room: float, shape: Shape, job: LinearJob, address: int, keep: bool) -> Results:
    """Results that fit in `room` bytes stay on the device, where the judge reduces them. Others are fetched."""
    program = program_for(shape, Layout.of(shape, job, keep, device.platform))
    means, samples, *last = call_compiled(program, jax.device_put(job, device))
    last_samples = job.periods * (len(job.feed) - 1)
    kept = np.asarray(samples)[..., : last_samples.max() + 1]
    kept = np.where(np.arange(kept.shape[2]) <= last_samples[:, None], kept, np.nan)
    stays = sum(array.nbytes for array in (means, *last)) <= room
    table = Resident.whole if stays else np.asarray
    return Results(table(means), [table(signal) for signal in last], kept)

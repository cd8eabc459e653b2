"""Run a job with JAX: the same step, on arrays with one entry per member, in plain XLA for a GPU."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from operator import itemgetter
from threading import Semaphore
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from es.devices import MOST_MEMBERS, Offload, power_of_two
from es.linear.job import Engine, Job
from es.linear.march import cubic_weights
from es.linear.shape import LAST_KEPT, OBSERVED, WINDOW, Line, Shape
from es.linear.step import step_of
from solvers.parameters import Array
from solvers.runtime.accelerator import call_compiled, devices
from solvers.runtime.hardware import thread_count

_LONGEST_BLOCK = {"gpu": 8, "cpu": 1}
"""The steps that are compiled as one piece. A GPU would otherwise spend its time launching kernels."""

_MOST_THREADS = 16
"""That prepare and judge chunks for one GPU. Each holds a chunk in the host's memory."""

_RUNS_AT_ONCE = 2
"""One is stepped while the other's results are fetched. More would only take the GPU's memory."""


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
    def of(cls, shape: Shape, job: Job, keep: bool, platform: str) -> Layout:
        steps = len(job.feed) - 1
        block = _LONGEST_BLOCK[platform]
        while steps % block or block > max(_steps_known_ahead(shape, job), 1):
            block //= 2
        periods = power_of_two(int(job.periods.max()))
        return cls(job.ring_length(shape.line), job.law_ring_length(), periods, block, keep)


class _Rings(NamedTuple):
    """Past samples, by their index modulo the length: of Q on half-steps, and of the law's delayed signals."""

    line: jax.Array
    law: tuple[jax.Array, ...]


class _Progress(NamedTuple):
    """What one period hands to the next. `memory` has the integrands of the period means, by block and step."""

    state: tuple[jax.Array, ...]
    rings: _Rings
    memory: jax.Array
    means: jax.Array
    last: jax.Array
    kept: jax.Array


def _steps_known_ahead(shape: Shape, job: Job) -> float:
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
        simulate=partial(_simulate, device),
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

    def simulate(shape: Shape, job: Job, address: int, keep: bool) -> tuple[Array, Array, Array]:
        with turns:
            return engine.simulate(shape, job, address, keep)

    return replace(engine, device="gpu", simulate=simulate, offload=Offload.of(gpu, members, threads=1))


def _apply(device: jax.Device, function: Callable[..., Array], *arguments: Any) -> Array:
    """As `job.Apply`. The result stays on the device."""
    return call_compiled(_in_jax(function), *jax.device_put(arguments, device))  # type: ignore[no-any-return]


@cache
def _in_jax(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *arguments: function(*arguments, jnp)


def _taps(shape: Shape, job: Job, ring: Any, now: Any) -> tuple[Any, ...]:
    """The taps that `advance` takes, one and two half-steps after `now`."""
    mask = len(ring) - 1
    if shape.line == Line.KERNEL:
        slots = now - 2 * jnp.arange(len(job.weights))
        return tuple((job.weights * ring[(slots - back) & mask]).sum(axis=0) for back in (1, 0))
    taps = []
    if shape.conditions.delay_swing:
        for half in (1, 2):
            back = job.swing[0] + job.swing[1] * jnp.sin(job.swing[2] * (now + half)) - half
            window = jnp.take_along_axis(ring, (now + 1 - back.astype(int) - jnp.arange(4)[:, None]) & mask, axis=0)
            taps.append(sum(weight * sample for weight, sample in zip(cubic_weights(back % 1), window, strict=True)))
        return tuple(taps)
    for line in range(shape.line):
        window = jnp.take_along_axis(ring, (now + 2 - job.lags[line] - jnp.arange(5)[:, None]) & mask, axis=0)
        taps += [sum(job.weights[4 * line + i] * window[back + i] for i in range(4)) for back in (1, 0)]
    return tuple(taps)


def _recalled(job: Job, rings: tuple[Any, ...], step: Any) -> tuple[Any, ...]:
    """Each of the law's delayed signals at the middle and at the end of a step."""
    readings = []
    for ring, lags, weights in zip(
        rings, job.law_lags, job.law_weights.reshape(-1, 2, WINDOW, len(job.periods)), strict=True
    ):
        window = jnp.take_along_axis(ring, (step - lags - jnp.arange(WINDOW)[:, None]) & (len(ring) - 1), axis=0)
        readings += list((weights * window).sum(axis=1))
    return tuple(readings)


def _written(ring: Any, samples: list[Any], first: Any) -> Any:
    """The ring with `samples` from the index `first` on."""
    if not samples:
        return ring
    places = (first + jnp.arange(len(samples))) & (len(ring) - 1)
    return ring.at[places].set(jnp.stack(samples), unique_indices=True, mode="promise_in_bounds")


@cache
def program_for(shape: Shape, layout: Layout) -> Callable[[Job], Any]:
    """The function from a job to its period means, its last period and, if kept, all its samples."""
    start, advance, observe = itemgetter("start", "advance", "observe")(step_of(shape).functions(jnp))
    signals = len(OBSERVED) if layout.keep else LAST_KEPT

    def program(job: Job) -> tuple[Any, Any, Any]:
        steps = len(job.feed) - 1
        blocks = steps // layout.block
        count = len(job.periods)
        p = tuple(job.constants)
        ticks = jnp.arange(steps).reshape(blocks, layout.block)
        phases = job.phases[2 * ticks[..., None] + jnp.arange(3)].reshape(*ticks.shape, -1)
        ripples = job.ripple[1:].reshape(-1, *ticks.shape, 2, count)

        def seen(state: Any, tick: Any) -> Any:
            return jnp.stack(observe(state, p, (*job.phases[2 * tick], job.feed[tick]))[:signals])

        def stacked(rows: Any) -> Any:
            return jnp.stack(rows) if rows else jnp.zeros((0, count))

        def one_block(period: Any, watching: bool, carry: Any, tables: Any) -> tuple[Any, Any]:
            state, rings, total = carry
            ticks, phases, ripples, memory = tables
            first = period * steps + ticks[0]
            taps = [_taps(shape, job, rings.line, 2 * (first + i)) for i in range(layout.block)]
            recalled = [_recalled(job, rings.law, first + i) for i in range(layout.block)]
            # With all reads done before the one write, XLA updates a ring in place, and does not copy it.
            taps, recalled, rings = lax.optimization_barrier((taps, recalled, rings))

            sent, sources, stored, watched = [], [], [], []
            for i, tick in enumerate(ticks):
                draws = tuple(job.noise[job.stream, :, period, tick * job.noise.shape[3] // steps].T)
                given = (tuple(phases[i]), tuple(ripples[i]), taps[i], tuple(memory[i]), draws, recalled[i])
                state, integrands, samples, delayed = advance(state, p, *given, 0)
                total = total + state[0]
                sent += samples
                sources.append(delayed)
                stored.append(stacked(integrands))
                if watching:
                    watched.append(seen(state, tick + 1))

            line = _written(rings.line, sent, 2 * first + 1)
            law = tuple(_written(ring, [row[k] for row in sources], first + 1) for k, ring in enumerate(rings.law))
            return (state, _Rings(line, law), total), (jnp.stack(stored), stacked(watched))

        def one_period(watching: bool, period: Any, before: _Progress) -> _Progress:
            tables = (ticks, phases, ripples[jnp.minimum(period, len(ripples) - 1)], before.memory)
            carry = (before.state, before.rings, before.state[0] / 2)
            (state, rings, total), (memory, samples) = lax.scan(partial(one_block, period, watching), carry, tables)
            mean = (total - state[0] / 2) / steps  # By trapezoids.
            after = before._replace(state=state, rings=rings, memory=memory, means=before.means.at[period].set(mean))
            if not watching:
                return after
            samples = jnp.concatenate([seen(before.state, 0)[None], samples.reshape(steps, signals, count)])
            last = jnp.where(job.periods == period + 1, samples[:, :LAST_KEPT], before.last)
            kept = before.kept
            if layout.keep:
                kept = lax.dynamic_update_slice_in_dim(kept, samples, period * steps, 0)
            return after._replace(last=last, kept=kept)

        state, integrands, sources = start(p, 0)
        history = job.history[-(-jnp.arange(layout.ring) % layout.ring) % len(job.history)]
        rings = _Rings(
            line=jnp.broadcast_to(history, (layout.ring, count)),
            law=tuple(jnp.broadcast_to(source, (layout.law_ring, count)) for source in sources),
        )
        progress = _Progress(
            state,
            rings,
            memory=jnp.broadcast_to(stacked(integrands), (*ticks.shape, len(integrands), count)),
            means=jnp.zeros((layout.periods, count)),
            last=jnp.zeros((steps + 1, LAST_KEPT, count)),
            kept=jnp.zeros((layout.keep * (layout.periods * steps + 1), len(OBSERVED), count)),
        )
        # No member needs its samples before the shortest run's last period.
        unwatched = 0 if layout.keep else job.periods.min() - 1
        if not layout.keep:
            progress = lax.fori_loop(0, unwatched, partial(one_period, False), progress)
        end = lax.fori_loop(unwatched, job.periods.max(), partial(one_period, True), progress)
        return end.means.T, end.last.transpose(1, 2, 0), end.kept.transpose(1, 2, 0)

    return program


def _simulate(device: Any, shape: Shape, job: Job, address: int, keep: bool) -> tuple[Array, Array, Array]:
    program = program_for(shape, Layout.of(shape, job, keep, device.platform))
    means, last, kept = map(np.asarray, call_compiled(program, jax.device_put(job, device)))
    last_samples = job.periods * (len(job.feed) - 1)
    kept = kept[..., : last_samples.max() + 1]
    return means, last, np.where(np.arange(kept.shape[2]) <= last_samples[:, None], kept, np.nan)

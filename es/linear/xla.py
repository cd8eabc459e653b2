"""Run a job with JAX: the same step, on arrays with one entry per member, in plain XLA for a GPU."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from es.linear.job import Engine, Job
from es.linear.step import LAST_KEPT, OBSERVED, Line, Shape, step_of
from solvers.parameters import Array
from solvers.runtime.accelerator import call_compiled, devices

_UNROLL = {"gpu": 8, "cpu": 1}
"""Steps fused into one kernel. A GPU would otherwise spend its time launching them."""


def jax_engine(kind: str | None = None) -> Engine:
    """The engine on JAX's first device of a kind. Sizes are powers of two, so that few programs are compiled."""
    device = devices(kind)[0]
    return Engine(device.platform, partial(_simulate, device), _power_of_two, 2**17, 4e8, 1)


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _taps(shape: Shape, job: Job, ring: Any, now: Any) -> tuple[Any, ...]:
    """The taps that `advance` takes, one and two half-steps after `now`."""
    mask = len(ring) - 1
    if shape.line == Line.KERNEL:
        slots = now - 2 * jnp.arange(len(job.weights))
        return tuple((job.weights * ring[(slots - back) & mask]).sum(axis=0) for back in (1, 0))
    taps = []
    for line in range(shape.line):
        window = jnp.take_along_axis(ring, (now + 2 - job.lags[line] - jnp.arange(5)[:, None]) & mask, axis=0)
        taps += [sum(job.weights[4 * line + i] * window[back + i] for i in range(4)) for back in (1, 0)]
    return tuple(taps)


@cache
def _program(shape: Shape, ring_length: int, most_periods: int, keep: bool, unroll: int) -> Callable[[Job], Any]:
    start, advance, observe = itemgetter("start", "advance", "observe")(step_of(shape).functions(jnp))
    signals = len(OBSERVED) if keep else LAST_KEPT

    def program(job: Job) -> tuple[Any, Any, Any]:
        steps, count, p = len(job.feed) - 1, len(job.periods), tuple(job.constants)

        def seen(state: Any, i: Any) -> Any:
            return jnp.stack(observe(state, p, (*job.phases[2 * i], job.feed[i]))[:signals])

        def one_step(period: Any, watching: bool, carry: Any, given: Any) -> tuple[Any, Any]:
            (state, ring, total), (i, phases, ripples, past) = carry, given
            now, noise = 2 * (period * steps + i), job.noise[job.stream, period, i * job.noise.shape[2] // steps]
            taps = _taps(shape, job, ring, now)
            state, past, samples = advance(state, p, tuple(phases), tuple(ripples), taps, past, (noise,), 0)
            for half, sample in enumerate(samples, 1):
                ring = lax.dynamic_update_index_in_dim(ring, sample, (now + half) & (ring_length - 1), 0)
            return (state, ring, total + state[0]), (past, seen(state, i + 1) if watching else None)

        ticks = jnp.arange(steps)
        phases = job.phases[2 * ticks[:, None] + jnp.arange(3)].reshape(steps, 6)
        ripples = job.ripple[1:].reshape(-1, steps, 2, count)

        def one_period(watching: bool, period: Any, carry: Any) -> Any:
            first, ring, memory, means, last, kept = carry
            tables = (ticks, phases, ripples[jnp.minimum(period, len(ripples) - 1)])
            (state, ring, total), (memory, samples) = lax.scan(
                partial(one_step, period, watching), (first, ring, first[0] / 2), (*tables, memory), unroll=unroll
            )
            means = means.at[period].set((total - state[0] / 2) / steps)
            if watching:
                samples = jnp.concatenate([seen(first, 0)[None], samples])
                last = jnp.where(job.periods == period + 1, samples[:, :LAST_KEPT], last)
                kept = lax.dynamic_update_slice_in_dim(kept, samples, period * steps, 0) if keep else kept
            return state, ring, memory, means, last, kept

        state, past = start(p, 0)
        ring = jnp.broadcast_to(
            job.history[-(-jnp.arange(ring_length) % ring_length) % len(job.history)], (ring_length, count)
        )
        memory = tuple(jnp.broadcast_to(entry, (steps, count)) for entry in past)
        outputs = (
            (most_periods, count),
            (steps + 1, LAST_KEPT, count),
            (keep * (most_periods * steps + 1), len(OBSERVED), count),
        )
        carry = (state, ring, memory, *map(jnp.zeros, outputs))
        # No member needs its samples before the shortest run's last period.
        unwatched = 0 if keep else job.periods.min() - 1
        if not keep:
            carry = lax.fori_loop(0, unwatched, partial(one_period, False), carry)
        *_, means, last, kept = lax.fori_loop(unwatched, job.periods.max(), partial(one_period, True), carry)
        return means.T, last.transpose(1, 2, 0), kept.transpose(1, 2, 0)

    return program


def _simulate(device: Any, shape: Shape, job: Job, address: int, keep: bool) -> tuple[Array, Array, Array]:
    periods, steps = int(job.periods.max()), len(job.feed) - 1
    program = _program(shape, job.ring_length(shape.line), _power_of_two(periods), keep, _UNROLL[device.platform])
    means, last, kept = map(np.asarray, call_compiled(program, jax.device_put(job, device)))
    kept = kept[..., : periods * steps + 1]
    return means, last, np.where(np.arange(kept.shape[2]) <= job.periods[:, None] * steps, kept, np.nan)

"""Run a job with Numba."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from es import devices
from es.linear import march
from es.linear.job import Engine, LinearJob, Results
from es.linear.shape import LAST_KEPT, OBSERVED, Line, Shape
from es.linear.step import step_of
from solvers.parameters import Array
from solvers.runtime import stack, tracing, vectors
from solvers.runtime.clock import compiling
from solvers.runtime.codegen import specialise
from solvers.runtime.hardware import thread_count
from solvers.runtime.vectors import WIDTH, zero_rows

_SECONDS_A_STEP = 8e-9
"""What one thread takes for a step of one loop under the default law."""

_GPU_WORTH = 32
"""In threads. A GPU steps far faster than that, but the host still joins and judges each loop."""


def repays_a_gpu(steps: Array) -> bool:
    """Whether loops of so many steps each end sooner on a GPU."""
    return devices.repays_a_gpu(len(steps), steps.sum() * _SECONDS_A_STEP, worth=_GPU_WORTH)


def numba_engine() -> Engine:
    """Vector lanes and threads, on chunks that stay in the cache."""
    return Engine("cpu", _simulate, whole_lanes, most_members=2048, most_numbers=8e6, threads=thread_count())


def whole_lanes(count: int) -> int:
    """The next multiple of `WIDTH`."""
    return count + -count % WIDTH


@cache
@compiling()
def _compiled(shape: Shape) -> Callable[..., None]:
    """The kernel for a shape."""
    step = step_of(shape)
    switches = {
        "CONSTANTS": step.length,
        "REMEMBERED": step.remembered,
        "DELAYED": shape.line in (Line.DELAY, Line.ECHO) and not shape.conditions.delay_swing,
        "CONVOLVED": shape.line == Line.KERNEL,
        "ECHOING": shape.line == Line.ECHO,
        "SWINGING": shape.conditions.delay_swing,
        "DRAWS": len(step.draws),
        "DELAYS": step.delays,
        "RECALLED": 2 * step.delays,
    }
    definitions = (
        "from solvers.runtime import tracing as numpy\nfrom solvers.runtime.tracing import call_each, choose\n\n"
    )
    definitions += "".join(f"{name} = {value}\n" for name, value in switches.items()) + step.source
    row = "".join(f"table[row, {column}], " for column in range(len(step.harmonics)))
    definitions += f"\n@inner\ndef phases_at(table, row):\n    return ({row})\n"
    kernel: Callable[..., None] = specialise(march, definitions, (stack, tracing, vectors)).march
    return kernel


def _simulate(shape: Shape, job: LinearJob, address: int, keep: bool) -> Results:
    """The members must fill whole lanes."""
    steps = len(job.feed) - 1
    count = len(job.periods)
    periods = int(job.periods.max())
    assert count % WIDTH == 0
    step = step_of(shape)
    # In the order in which `march` names them. Each row holds one number of every lane.
    scratch_rows = {
        "own_ripple": 2 * steps + 1,
        "own_weights": len(job.weights),
        "ring": job.ring_length(shape.line),
        "memory": steps * step.remembered,
        "seen": (steps + 1) * len(OBSERVED),
        "spare": 2,
        "draws": len(step.draws) + 1,
        "recalled": 2 * step.delays + 1,
    }
    scratch = tuple(map(zero_rows, scratch_rows.values()))
    length = job.law_ring_length()
    law_rings = zero_rows(step.delays * length).reshape(step.delays, length, WIDTH)
    means = np.empty((count, periods))
    last = np.empty((LAST_KEPT, count, steps + 1))
    kept = np.full((len(OBSERVED), count, periods * steps + 1 if keep else 0), np.nan)
    _compiled(shape)(*job, address, scratch, law_rings, means, last, kept)
    return Results(means, list(last), kept)

"""Run a job with Numba."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from es.linear import march
from es.linear.job import Engine, Job
from es.linear.step import LAST_KEPT, OBSERVED, Line, Shape, step_of
from solvers.parameters import Array
from solvers.runtime import stack, tracing, vectors
from solvers.runtime.clock import compiling
from solvers.runtime.codegen import specialise
from solvers.runtime.hardware import thread_count
from solvers.runtime.vectors import WIDTH, zero_rows


def numba_engine() -> Engine:
    """Vector lanes and threads, on chunks that stay in the cache."""
    return Engine("cpu", _simulate, lambda count: count + -count % WIDTH, 2048, 8e6, thread_count())


@cache
@compiling()
def _compiled(shape: Shape) -> Any:
    """The kernel for a shape."""
    step = step_of(shape)
    switches = {
        "CONSTANTS": step.length,
        "REMEMBERED": step.remembered,
        "DELAYED": shape.line in (Line.DELAY, Line.ECHO),
        "CONVOLVED": shape.line == Line.KERNEL,
        "ECHOING": shape.line == Line.ECHO,
        "NOISY": shape.noisy,
    }
    definitions = (
        "from solvers.runtime import tracing as numpy\nfrom solvers.runtime.tracing import call_each, choose\n\n"
    )
    definitions += "".join(f"{name} = {value}\n" for name, value in switches.items()) + step.source
    return specialise(march, definitions, (stack, tracing, vectors)).march


def _simulate(shape: Shape, job: Job, address: int, keep: bool) -> tuple[Array, Array, Array]:
    """The period means, the last period, and with `keep` all of `OBSERVED`. The members must fill whole lanes."""
    steps, count, periods = len(job.feed) - 1, len(job.periods), int(job.periods.max())
    assert count % WIDTH == 0
    rows = (
        2 * steps + 1,
        len(job.weights),
        job.ring_length(shape.line),
        steps * step_of(shape).remembered,
        (steps + 1) * len(OBSERVED),
        1,
    )
    means, last = np.empty((count, periods)), np.empty((LAST_KEPT, count, steps + 1))
    kept = np.full((len(OBSERVED), count, keep * (periods * steps + 1)), np.nan)
    _compiled(shape)(*job, address, tuple(map(zero_rows, rows)), means, last, kept)
    return means, last, kept

"""A large batch for a GPU, in parts that threads take from their settings to their verdicts.

Joining a loop takes the host about as long as a GPU takes to step it. Done for the whole batch at once, it would keep
one core busy and the GPU idle.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from es.linear.job import Engine
from es.loops import Loops
from solvers.parameters import Array, Values, chunks, size, take
from solvers.planning.method import Plan
from solvers.runtime.progress import report
from solvers.status import Verdicts


def in_parts(run: Callable[[Values, Engine], Loops], values: Values, engine: Engine) -> Loops:
    """`run` each part with one of the engine's threads. A dither of several parts is in the plan once for each."""
    count = size(values)
    parts = list(chunks(count, engine.most_members))
    on_one_thread = replace(engine, threads=1)
    loops = Loops.blank(Verdicts.passing(count))
    plans: list[tuple[Array, Plan]] = []
    planned = 0

    pool = ThreadPoolExecutor(engine.threads)
    try:
        finished = pool.map(lambda part: run(take(values, part), on_one_thread), parts)
        for part, found in zip(parts, finished, strict=True):
            loops.enter(np.arange(part.start, part.stop), found.verdicts, found.figures)
            if found.plan is not None:
                dithers = len(found.plan.dither)
                loops.dither_of[part] = np.where(found.dither_of < 0, -1, planned + found.dither_of)
                plans.append((planned + np.arange(dithers), found.plan))
                planned += dithers
            report("closing loops", part.stop, count)
    finally:
        pool.shutdown(cancel_futures=True)

    loops.plan = Plan.gather(planned, plans) if plans else None
    loops.device = engine.device_used
    return loops

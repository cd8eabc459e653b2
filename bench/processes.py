"""Spread an experiment's independent jobs over processes. It is for experiments that time nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import TypeVar

from solvers.runtime.hardware import thread_count

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")


def across_processes(work: Callable[[Job], Outcome], jobs: Sequence[Job]) -> list[Outcome]:
    """`work` on each job, in the jobs' order. It must be a function that can be imported by its name.

    Threads would not do: jobs with many different laws spend much of their time compiling, which holds Python's lock.
    """
    processes = min(thread_count(), len(jobs))
    if processes <= 1:
        return [work(job) for job in jobs]
    # A fork would inherit the locks of JAX's threads, but not the threads.
    with ProcessPoolExecutor(processes, mp_context=get_context("spawn")) as pool:
        return list(pool.map(work, jobs))

"""The cores and GPUs at hand, found without starting Numba or JAX, and work spread over the cores."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from threading import Lock
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController


def gpu_plugin_installed() -> bool:
    """Whether JAX could find a GPU at all. Its GPU back ends are plugins; asking JAX itself takes a second."""
    return find_spec("jax_plugins") is not None


def thread_count() -> int:
    """The threads that a batch may use: `$ESPINN_THREADS`, else the cores open to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, int(os.environ.get("ESPINN_THREADS") or cores or 1))


_libraries = cache(ThreadpoolController)

_blas_lock = Lock()
_blas_limits: list[Any] = []
"""One for each open `one_blas_thread`, in any thread. The first remembers the user's own number of threads."""


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep NumPy's linear algebra on the calling thread. On a busy node, its own threads slow small matrices."""
    with _blas_lock:
        _blas_limits.append(_libraries().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        # The limit is the whole process's, so threads undo it in reverse order, whichever of them leaves first.
        with _blas_lock:
            _blas_limits.pop().restore_original_limits()


def across_threads(work: Callable[[int, int], object], count: int, grain: int = 1) -> None:
    """Call `work(start, stop)` on pieces of `range(count)` in threads; pieces are multiples of `grain` long.

    Each runs under the caller's `numpy.errstate`, which a thread would not inherit.
    """
    threads = thread_count()
    if threads == 1 or count <= grain:
        work(0, count)
        return
    piece = grain * -(-count // (8 * threads * grain))
    on_errors = np.geterr()

    def run(start: int) -> None:
        with np.errstate(**on_errors):
            work(start, min(start + piece, count))

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(run, range(0, count, piece)))

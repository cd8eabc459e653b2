"""Wall time, with compilation kept apart from work."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class _Account(threading.local):
    seconds = 0.0


_compilation = _Account()


@contextmanager
def compiling() -> Iterator[None]:
    """Book the enclosed time as compilation: symbolic work, tracing, compiling or loading compiled code."""
    booked, start = _compilation.seconds, time.perf_counter()
    try:
        yield
    finally:
        _compilation.seconds = booked + time.perf_counter() - start


class Stopwatch:
    """Times a `with` block: `compile_seconds` under `compiling()`, and `seconds` for all the rest."""

    seconds = 0.0
    compile_seconds = 0.0

    def __enter__(self) -> Stopwatch:
        self._booked, self._start = _compilation.seconds, time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self.compile_seconds = _compilation.seconds - self._booked
        self.seconds = time.perf_counter() - self._start - self.compile_seconds

"""Wall time, with compilation kept apart from work."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class _Account:
    """The wall time during which any thread was compiling."""

    def __init__(self) -> None:
        self._lock, self._depth, self._since, self._seconds = threading.Lock(), 0, 0.0, 0.0

    def advance(self, depth: int = 0) -> float:
        """Bring the account up to now, enter (+1) or leave (−1) a compilation, and return the total."""
        with self._lock:
            now = time.perf_counter()
            self._seconds += now - self._since if self._depth else 0.0
            self._depth, self._since = self._depth + depth, now
            return self._seconds


COMPILATION = _Account()


@contextmanager
def compiling() -> Iterator[None]:
    """Book the enclosed time as compilation: symbolic work, tracing, compiling or loading compiled code."""
    COMPILATION.advance(+1)
    try:
        yield
    finally:
        COMPILATION.advance(-1)


class Stopwatch:
    """Times a `with` block: `compile_seconds` under `compiling()` or in Numba, and `seconds` for all the rest."""

    seconds = 0.0
    compile_seconds = 0.0

    def __enter__(self) -> Stopwatch:
        self._start, self._booked = time.perf_counter(), COMPILATION.advance()
        return self

    def __exit__(self, *_: object) -> None:
        self.compile_seconds = COMPILATION.advance() - self._booked
        self.seconds = time.perf_counter() - self._start - self.compile_seconds

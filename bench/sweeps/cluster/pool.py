"""The workers that a sweep starts for itself, kept at full number while there is work."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Generic, TypeVar

from solvers import InputError

Process = TypeVar("Process")


class WorkerPool(ABC, Generic[Process]):
    """Up to `size` processes or jobs, each in a numbered slot. One that ends is replaced."""

    def __init__(self, size: int, remedy: str) -> None:
        self.size = size
        self.processes: dict[int, Process] = {}
        self._remedy = remedy
        self._losses = 0

    @abstractmethod
    def start(self, slot: int) -> Process | None:
        """Start one worker, without waiting for it. None says that none can be had just now."""

    @abstractmethod
    def ended(self, connected: int) -> Iterable[int]:
        """The slots whose processes are gone, given the number of workers that the scheduler has."""

    @abstractmethod
    def close(self) -> None:
        """End all processes."""

    def replenish(self, batches: int, connected: int) -> None:
        """Start workers for the remaining `batches`, but give up on a cluster whose workers only ever die."""
        for slot in list(self.ended(connected)):
            del self.processes[slot]
            self._losses += 1
        if self._losses > 3 * self.size + 1:
            raise InputError(f"{self._losses} workers ended without finishing a batch; {self._remedy}")
        while len(self.processes) < min(self.size, batches):
            slot = min(set(range(self.size)) - self.processes.keys())
            process = self.start(slot)
            if process is None:
                return
            self.processes[slot] = process

    def made_progress(self) -> None:
        """Note that a batch has come back."""
        self._losses = 0

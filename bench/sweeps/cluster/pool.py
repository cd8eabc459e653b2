"""The workers that a sweep starts for itself, kept at full number while there is work."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Generic, TypeVar

from solvers import InputError

Member = TypeVar("Member")


class WorkerPool(ABC, Generic[Member]):
    """Up to `size` processes or jobs, each in a numbered slot. One that ends is replaced."""

    def __init__(self, size: int, remedy: str) -> None:
        self.size = size
        self.members: dict[int, Member] = {}
        self._remedy = remedy
        self._losses = 0

    @abstractmethod
    def start(self, slot: int) -> Member | None:
        """Start one worker, without waiting for it. None says that none can be had just now."""

    @abstractmethod
    def ended(self, connected: int) -> Iterable[int]:
        """The slots whose members are gone, given the number of workers that the scheduler has."""

    @abstractmethod
    def close(self) -> None:
        """End all members."""

    def replenish(self, batches: int, connected: int) -> None:
        """Start workers for the remaining `batches`, but give up on a cluster whose workers only ever die."""
        for slot in list(self.ended(connected)):
            del self.members[slot]
            self._losses += 1
        if self._losses > 3 * self.size + 1:
            raise InputError(f"{self._losses} workers ended without finishing a batch; {self._remedy}")
        while len(self.members) < min(self.size, batches):
            slot = min(set(range(self.size)) - self.members.keys())
            member = self.start(slot)
            if member is None:
                return
            self.members[slot] = member

    def made_progress(self) -> None:
        """Note that a batch has come back."""
        self._losses = 0

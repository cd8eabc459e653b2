"""Failure as a value: every member of a batch ends with a status and a reason."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray


class InputError(ValueError):
    """Input that cannot be used. The message is one line: the value, the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(str(message).splitlines()))


class Status(StrEnum):
    """How a member ended: "ok", "inaccurate", "not-converged", "diverged" or "invalid"."""

    OK = "ok"
    INACCURATE = "inaccurate"
    NOT_CONVERGED = "not-converged"
    DIVERGED = "diverged"
    INVALID = "invalid"


Index = slice | Sequence[int] | NDArray[np.integer] | NDArray[np.bool_]
"""What picks members out of a batch: a slice, their numbers, or a mask."""

Reason = str | Callable[[int], str]
"""A reason shared by all failing members, or a function that words it for the member at an index."""


@dataclass
class Verdicts:
    """The status and reason of each member. A member keeps the first failure that it meets.

    `refused` marks members whose input is at fault: asked for alone, such a member is an `InputError`.
    """

    status: NDArray[np.object_]
    reason: NDArray[np.object_]
    refused: NDArray[np.bool_]

    @classmethod
    def passing(cls, count: int) -> Verdicts:
        """Verdicts for `count` members, all ok."""
        status = np.array([Status.OK.value], object).repeat(count)
        reason = np.array([""], object).repeat(count)
        return cls(status, reason, np.zeros(count, bool))

    @property
    def ok(self) -> NDArray[np.bool_]:
        """A mask of the members that have not failed."""
        return np.asarray(self.status == Status.OK.value)

    def fail(self, where: ArrayLike, status: Status, reason: Reason) -> None:
        """Fail those members under the mask `where` that are still ok."""
        members = np.flatnonzero(np.broadcast_to(where, self.status.shape))
        members = members[self.status[members] == Status.OK.value]
        self.status[members] = status.value
        self.reason[members] = reason if isinstance(reason, str) else [reason(i) for i in members.tolist()]

    def remark(self, where: ArrayLike, reason: Reason) -> None:
        """Add to the reason of the members under the mask, without failing any: something their user should know."""
        for i in np.flatnonzero(np.broadcast_to(where, self.status.shape)).tolist():
            words = reason if isinstance(reason, str) else reason(i)
            self.reason[i] = f"{self.reason[i]}. Also, {words}" if self.reason[i] else words

    def refuse(self, where: ArrayLike, reason: Reason) -> None:
        """Fail members as `invalid` because of what was asked for."""
        if np.count_nonzero(where):
            self.refused |= np.asarray(where) & self.ok
            self.fail(where, Status.INVALID, reason)

    def absorb(self, other: Verdicts, members: Index = slice(None)) -> None:
        """Take over the failures and remarks of `other`, which judged the members at the index `members`."""
        failed = np.flatnonzero(other.reason != "")
        targets = np.arange(len(self.status))[members][failed]
        fresh = self.status[targets] == Status.OK.value
        self[targets[fresh]] = other[failed[fresh]]

    def __getitem__(self, members: Index) -> Verdicts:
        return Verdicts(self.status[members], self.reason[members], self.refused[members])

    def __setitem__(self, members: Index, other: Verdicts) -> None:
        self.status[members] = other.status
        self.reason[members] = other.reason
        self.refused[members] = other.refused

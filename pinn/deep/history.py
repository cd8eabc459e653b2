"""When members are examined during training, the log that this leaves, and the reasons for which they stop."""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from solvers.parameters import Array

Log = dict[str, Array]
"""A table by its columns, with a line for each examination of a member."""


class Stop(IntEnum):
    """Why a member's training ended."""

    RUNNING = 0
    STEPS_USED = 1
    TOLERANCE_MET = 2
    STALLED = 3
    NOT_FINITE = 4

    @property
    def text(self) -> str:
        """As the rows have it, such as "steps used"."""
        return self.name.lower().replace("_", " ")


def extended(log: Log, lines: Log) -> Log:
    """A log, which may be empty, with further lines."""
    if not log:
        return lines
    return {name: np.concatenate([log[name], column]) for name, column in lines.items()}


def next_examination(step: int) -> int:
    """The first step after this one at which members are examined: every tenth, and later a quarter more each time."""
    examination = 10
    while examination <= step:
        examination += max(10, examination // 4)
    return examination


def has_levelled_off(loss: Array | float, loss_before: Array | float) -> Array:
    """Whether the loss has failed to halve from one examination to the next."""
    return np.greater(loss, loss_before / 2)

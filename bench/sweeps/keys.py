"""A cell's key: 128 bits that cover its choices, its parameters, the users' files and the numerical code.

key = h(task) + Σⱼ hⱼ(valueⱼ), in two lanes of 64 bits, with a differently salted mixing function for each task,
parameter and lane. The sum does not depend on the order of parameters, and a constant column costs one term.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np

from bench.sweeps.user_files import UserFiles
from bench.tasks.task import Task
from solvers import Array, Values
from solvers.parameters import size

KEY = np.dtype("S16")

_ROOT = Path(__file__).parents[2]
_NUMERICAL = ("solvers/**/*.py", "pinn/**/*.py", "es/**/*.py", "bench/tasks/*.py", "bench/scoring.py")
_DROPPED_BITS = 10
"""Values that agree to about 13 digits count as equal, so that 3 * 0.1 and 0.3 are one cell."""


def _digest(parts: Iterable[str | bytes]) -> bytes:
    hashed = (hashlib.sha256(part.encode() if isinstance(part, str) else part).digest() for part in parts)
    return hashlib.sha256(b"".join(hashed)).digest()


@cache
def code_version() -> str:
    """A digest of the installed numerical code, the same on every system."""
    paths = sorted(path.relative_to(_ROOT).as_posix() for pattern in _NUMERICAL for path in _ROOT.glob(pattern))
    sources = (path for path in paths if "/." not in path)
    return _digest(path + (_ROOT / path).read_text(encoding="utf-8") for path in sources).hex()[:12]


def source_version(task: Task, files: UserFiles | None) -> str:
    """A digest of the task's plant, of the user's files that it reads, and of its choices that have no column."""
    return _digest([*task.sources(), *(files.versions() if files else ())]).hex()[:12]


def cell_keys(task: Task, source: str, values: Values) -> Array:
    """The key of each member of a full batch, given the task's `source_version`."""
    labels = sorted(task.labels().items())
    stem = _digest([code_version(), task.name, task.plant.name, repr(labels), source])
    lanes = np.zeros((2, size(values)), "<u8")
    shared = np.frombuffer(stem[:16], "<u8").reshape(2, 1).copy()
    for name, column in values.items():
        constant = column.strides == (0,)
        numbers = column[:1] if constant else column
        # All NaNs get the same bits, and adding 0.0 turns −0.0 into 0.0.
        bits = np.where(np.isnan(numbers), np.nan, numbers + 0.0).view(np.uint64)
        half = 1 << (_DROPPED_BITS - 1)
        rounded = (bits + half) >> _DROPPED_BITS
        first_salt, second_salt = np.frombuffer(_digest([stem, name]), "<u8").reshape(2, 2, 1)
        total = shared if constant else lanes
        total += _mix(_mix(rounded ^ first_salt) + second_salt)
    lanes += shared
    return np.ascontiguousarray(lanes.T).view(KEY)[:, 0]


def _mix(bits: Array) -> Array:
    """A bijection in which each output bit depends on every input bit.

    It is the finaliser of SplitMix64 (Steele, Lea and Flood, OOPSLA 2014).
    """
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)

"""The answers that SymPy has given, kept in the cache. Losing them only costs time."""

from __future__ import annotations

import atexit
import marshal
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from solvers.runtime.storage import chosen_cache_folder, discard, read_checked, write_checked

_MOST_KEPT = 100_000
"""Answers in a file, which is read whole. A warm command needs about 2,000, of which plants share most."""


class _File:
    """Answers by the keys of their questions, newest first. Each is packed on its own, since most are never wanted."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.additions: dict[bytes, Any] = {}

    @property
    def _path(self) -> Path:
        return chosen_cache_folder() / "sympy" / f"{self._name}-{marshal.version}"

    def _read(self) -> dict[bytes, bytes]:
        content = read_checked(self._path)
        return marshal.loads(content) if content else {}

    @cached_property
    def packed(self) -> dict[bytes, bytes]:
        return self._read()

    def save(self) -> None:
        """Put the additions before what the file holds by now, which other processes may have added to."""
        if self.additions:
            added = {key: marshal.dumps(answer) for key, answer in self.additions.items()}
            newest_first = {**added, **self._read(), **added}
            write_checked(self._path, marshal.dumps(dict(islice(newest_first.items(), _MOST_KEPT))))

    def remove(self) -> None:
        discard(self._path)


class Answers:
    """Plain data by the key of its question.

    Most questions are asked once, while code is generated. Those that a second process asks move to a file of their
    own, where the others cannot crowd them out, and which is all that a warm command reads.
    """

    def __init__(self) -> None:
        self._known: dict[bytes, object] = {}
        self._once = _File("asked-once")
        self._again = _File("asked-again")

    def __contains__(self, key: bytes) -> bool:
        return key in self._known or key in self._again.packed or key in self._once.packed

    def __getitem__(self, key: bytes) -> object:
        if key not in self._known:
            if key in self._again.packed:
                self._known[key] = marshal.loads(self._again.packed[key])
            else:
                self._known[key] = self._again.additions[key] = marshal.loads(self._once.packed[key])
        return self._known[key]

    def __setitem__(self, key: bytes, answer: object) -> None:
        self._known[key] = self._once.additions[key] = answer

    def save(self) -> None:
        self._once.save()
        self._again.save()

    def forget(self) -> None:
        """Remove the files, and leave none behind when the process ends."""
        atexit.unregister(self.save)
        self._once.remove()
        self._again.remove()


ANSWERS = Answers()
atexit.register(ANSWERS.save)

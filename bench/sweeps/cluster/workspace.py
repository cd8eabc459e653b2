"""Where a worker runs the user's files: in their own folder if it sees them as the client did, and else in a copy."""

from __future__ import annotations

import pickle
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.sweeps.isolation import Isolation
from bench.sweeps.user_files import UserFiles, digest_of
from bench.tasks.task import Task
from solvers import InputError


class FilesNeededError(Exception):
    """The worker cannot see the user's files, or they have changed since the sweep began. It needs their contents."""


class Workspace:
    """A task that was loaded from the user's files, kept for all its batches.

    Attributes:
        further_reads: the name and digest of each file that the task has read beyond those in its key, as when a
            map opens a file only once it is called. They add up, because the task may keep what it has read.
    """

    def __init__(self, files: UserFiles, pickled_task: bytes, scratch: str) -> None:
        self.files = files
        self.further_reads: set[tuple[str, str]] = set()
        self._began = time.time()
        self._changed: Path | None = None
        self._copy: tempfile.TemporaryDirectory[str] | None = None
        if any(digest_of(path) != digest for path, digest in files.digests.items()) or not files.folder.is_dir():
            self._make_copy(scratch)
        self._folder = self._here(files.folder)
        self._in_key = files.digests | {self._here(path): digest for path, digest in files.digests.items()}
        self._isolation = Isolation(self._folder, files.programs, [self._here(path) for path in files.search])
        with self._isolation.active():
            self._task: Task = pickle.loads(pickled_task)
        self._note_reads()

    @contextmanager
    def running(self) -> Iterator[Task]:
        """Give the task, to be used within the block."""
        try:
            with self._isolation.active():
                yield self._task
        finally:
            absent = self._note_reads()
            if self._changed:
                raise InputError(f"{self._name(self._changed)} has changed since the sweep began; run it again")
            if absent and self._copy:  # A map's errors become NaN, so the rows would look like results.
                raise InputError(
                    f"{self._name(absent[0])} is opened only during the computation, so it did not travel to the "
                    "worker; read it at the top of your file"
                )

    def close(self) -> None:
        if self._copy:
            self._copy.cleanup()

    def _make_copy(self, scratch: str) -> None:
        if not self.files.contents:
            raise FilesNeededError
        self._copy = tempfile.TemporaryDirectory(dir=scratch)
        self._here(self.files.folder).mkdir(parents=True, exist_ok=True)
        for path, content in self.files.contents.items():
            self._here(path).parent.mkdir(parents=True, exist_ok=True)
            self._here(path).write_bytes(content)

    def _here(self, path: Path) -> Path:
        """Where the worker has a path of the client's. A copy mirrors whole paths, so that `../data` works in it."""
        return Path(self._copy.name).resolve() / path.relative_to(path.anchor) if self._copy else path

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self._folder) if path.is_relative_to(self._folder) else path)

    def _note_reads(self) -> list[Path]:
        """Compare what was read with the key, and give the files that were looked for in vain."""
        absent = []
        for path in self._isolation.take_reads():
            digest = digest_of(path)
            if digest is None:
                absent.append(path)
            elif path not in self._in_key:
                # A file that was edited meanwhile may have been read before the edit, so no digest stands for it.
                edited = path.stat().st_mtime > self._began
                self.further_reads.add((self._name(path), "unknown" if edited else digest))
            elif digest != self._in_key[path]:
                self._changed = path
        return absent

"""The user's files on which a task depends: those that the spec names, and the modules and data that these read."""

from __future__ import annotations

import ast
import contextlib
import hashlib
import sys
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bench.sweeps.isolation import Isolation, absolute
from bench.tasks import make_task
from bench.tasks.task import Task
from solvers import Plant
from solvers.plant.loading import is_python_file

_OPENED_OUTSIDE_PYTHON = (".h5", ".hdf5", ".nc", ".mat", ".parquet", ".feather", ".arrow", ".onnx", ".sqlite", ".db")
"""Formats whose libraries open files without Python's noticing. Such a file counts if the code names it in quotes."""


@dataclass(frozen=True)
class UserFiles:
    """The files as they were when the sweep began.

    Attributes:
        folder: the spec's folder, which is the current one while they run.
        programs: the Python files that the spec names, as it names them.
        search: the folders from which these import the user's modules.
        digests, contents: of all the files. The contents go only to a worker that asks for them.
        token: tells this sweep from an earlier one with the same files, whose state a worker may still hold.
    """

    folder: Path
    programs: tuple[str, ...]
    search: tuple[Path, ...]
    digests: dict[Path, str]
    contents: dict[Path, bytes] = field(repr=False)
    token: uuid.UUID = field(default_factory=uuid.uuid4)

    def versions(self) -> list[str]:
        """Text that changes whenever a file does, but not when their folder is moved."""
        return [f"{path.name} {digest}" for path, digest in self.digests.items()]

    def without_contents(self) -> UserFiles:
        return replace(self, contents={})


def load_task(name: str, plant: Plant | str, choices: Mapping[str, Any], folder: Path) -> tuple[Task, UserFiles | None]:
    """A task whose paths are relative to `folder`, with the files that it read, if it runs any of the user's code."""
    programs = tuple(str(given) for given in (plant, *choices.values()) if is_python_file(given))
    if not programs:
        with contextlib.chdir(folder):
            return make_task(name, plant, **choices), None
    paths = {absolute(folder, program) for program in programs}
    beside = [absolute(folder, program).parent for program in programs]
    isolation = Isolation(folder, programs, beside)
    with isolation.active():
        task = make_task(name, plant, **choices)
    paths.update(isolation.take_reads())
    sources = [path for path in paths if is_python_file(path) and path.is_file()]
    paths.update(named for source in sources for named in _named_in(source, folder))
    contents = {path: path.read_bytes() for path in sorted(paths) if path.is_file()}
    digests = {path: hashlib.sha256(content).hexdigest() for path, content in contents.items()}
    entries = (absolute(folder, entry) for entry in sys.path)
    used = [entry for entry in entries if any(source.is_relative_to(entry) for source in sources)]
    return task, UserFiles(folder, programs, (*beside, *used), digests, contents)


def _named_in(source: Path, folder: Path) -> Iterator[Path]:
    for node in ast.walk(ast.parse(source.read_bytes())):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            text = node.value
            if text.endswith(_OPENED_OUTSIDE_PYTHON) and "\n" not in text:
                yield absolute(folder, text)
                yield absolute(source.parent, text.lstrip("/"))  # As in os.path.dirname(__file__) + "/table.h5".


def digest_of(path: Path) -> str | None:
    """The digest of a file as it is now, or None if there is none to read."""
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
    except PermissionError:
        return None

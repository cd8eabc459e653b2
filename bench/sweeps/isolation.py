"""Running a task's Python files apart from those of other tasks, while noting the data and modules that they read.

Python's audit hook (PEP 578) reports each file that is opened and each module that is run. One counts if the user's
code asked for it, and if it is no part of an installed library.
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from solvers.plant.loading import forget_user_files
from solvers.runtime.storage import cache_folder

_ROOT = Path(__file__).parents[2]
_PACKAGES = ("solvers", "pinn", "es", "bench")
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC

_active: Isolation | None = None


class Isolation:
    """The current folder, the search path and the imported modules of one task's files.

    Args:
        folder: the current folder while they run.
        programs: the files that the spec names, such as a plant's and a map's.
        search: further folders from which they import.
    """

    def __init__(self, folder: Path, programs: Sequence[str], search: Sequence[Path]) -> None:
        self._folder = folder
        self._search = [str(path) for path in search]
        self._libraries = _library_folders()
        # A spec may lie inside such a folder, and its data are the user's all the same.
        self._library_data = tuple(prefix for prefix in self._libraries if not _prefix(folder).startswith(prefix))
        self._code = {*programs, *(str(absolute(folder, name)) for name in programs)}
        self._modules: dict[str, ModuleType] = {}
        self._read: set[str] = set()
        self._written: set[str] = set()
        _install_hook()
        forget_user_files()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Run the task's files in this block. Modules that the caller has imported are hidden, as they may be stale."""
        global _active
        callers_modules = self._take_users_modules()
        callers_path = sys.path[:]
        callers_choice = sys.dont_write_bytecode
        sys.modules.update(self._modules)
        # The user's folders follow the libraries, so that a file named signal.py or es.py hides nothing.
        libraries = [entry for entry in sys.path if self._is_library(entry) or Path(entry) == _ROOT]
        sys.path[:] = dict.fromkeys([*libraries, *self._search, *callers_path])
        sys.dont_write_bytecode = True  # Bytecode misses an edit that keeps a file's length, within the same second.
        importlib.invalidate_caches()
        _active = self
        try:
            with contextlib.chdir(self._folder):
                yield
        finally:
            _active = None
            self._modules = self._take_users_modules()
            sys.modules.update(callers_modules)
            sys.path[:] = callers_path
            sys.dont_write_bytecode = callers_choice

    def take_reads(self) -> list[Path]:
        """The files that were read, or looked for, since the last call. Those that the code wrote are no input."""
        paths = sorted(self._read - self._written)
        self._read.clear()
        return [Path(path) for path in paths]

    def note(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Take in an audit event: "exec" with a code object, or "open" with a file, a mode and flags."""
        if event == "exec":
            name = getattr(arguments[0], "co_filename", "")
            if not self._is_library(name) and os.path.isfile(name) and self._asked_by_user(through_imports=True):  # noqa: PTH113
                self._code.add(name)
                self._read.add(_normal(name))
            return
        file, _, flags = arguments
        if isinstance(file, int) or not self._asked_by_user(through_imports=False):
            return
        path = _normal(file)
        if not path.startswith(self._library_data):
            (self._written if flags & _WRITING else self._read).add(path)

    def _asked_by_user(self, through_imports: bool) -> bool:
        """Whether the user's code is among the callers. What a library opens as it is imported is its own affair."""
        frame: FrameType | None = inspect.currentframe()
        while frame is not None:
            name = frame.f_code.co_filename
            if name in self._code:
                return True
            if name.startswith("<frozen importlib") and not through_imports:
                return False
            frame = frame.f_back
        return False

    def _is_library(self, path: str) -> bool:
        return _prefix(path).startswith(self._libraries)

    def _take_users_modules(self) -> dict[str, ModuleType]:
        """Remove the user's modules from `sys.modules`. Packages with compiled code cannot be imported twice."""
        names = []
        staying = {"__main__", "__mp_main__"}
        for name, module in sys.modules.copy().items():
            spec = inspect.getattr_static(module, "__spec__", None)
            if spec is None:
                continue
            # A namespace package has folders in place of a file.
            places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
            if places and not self._is_library(places[0]):
                names.append(name)
                if isinstance(spec.loader, ExtensionFileLoader):
                    staying.add(name.partition(".")[0])
        return {name: sys.modules.pop(name) for name in names if name.partition(".")[0] not in staying}


def absolute(folder: Path, name: str) -> Path:
    """Where a name leads from `folder`."""
    return Path(_normal(folder / Path(name).expanduser()))


def _normal(path: str | bytes | Path) -> str:
    """An absolute path without `..`. Links are not followed, so that a copy can have the files under their names."""
    return os.path.abspath(os.fsdecode(path))  # noqa: PTH100


def _prefix(folder: str | Path) -> str:
    return _normal(folder) + os.sep


def _library_folders() -> tuple[str, ...]:
    """Where Python, installed packages, espinn and the system keep their files."""
    python = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    installed = [entry for entry in sys.path if entry.endswith("-packages") or any(Path(entry).glob("*.dist-info"))]
    ours = [str(cache_folder()), *(str(_ROOT / package) for package in _PACKAGES)]
    return tuple(_prefix(folder) for folder in (*python, *installed, *ours, "/proc", "/sys"))


@cache
def _install_hook() -> None:
    """An audit hook cannot be removed, so one serves all."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        isolation = _active
        if isolation is not None and event in ("open", "exec"):
            isolation.note(event, arguments)

    sys.addaudithook(hook)

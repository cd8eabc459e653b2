"""Checkpoints of long training, in files named by their job."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import jax
import numpy as np

from pinn import files
from pinn.deep.history import Log
from solvers.runtime.clock import compiling
from solvers.status import InputError

if TYPE_CHECKING:
    from jaxtyping import PyTree

INTERVAL = 30.0
"""Seconds of training between saves."""

_KIND = "checkpoint"
_IN_LOG = "log."
"""Starts the names of the log's columns in a file. The other arrays are numbered."""

Tree = TypeVar("Tree")


@cache
def _code() -> bytes:
    """The training code: another version of it must not take over a state."""
    return b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


class Checkpoints:
    """The checkpoints of one call, which may train several jobs. Without a folder it does nothing."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = None if folder is None else Path(folder)
        self.started = time.monotonic()
        self.saved = self.started
        self.paths: list[Path] = []

    def job(self, identity: Callable[[], PyTree]) -> Checkpoint:
        """The checkpoint of the job that `identity()` describes: arrays, and other leaves that their `repr` names."""
        return Checkpoint(self, identity)

    def remove(self) -> None:
        """Delete the files of the jobs that were named here."""
        for path in self.paths:
            path.unlink(missing_ok=True)


@dataclass
class Checkpoint:
    """One job's file. Its name takes time to find, which a short job that has nothing to resume is spared."""

    store: Checkpoints
    identity: Callable[[], PyTree]

    @cached_property
    @compiling()
    def path(self) -> Path:
        assert self.store.folder is not None
        leaves, structure = jax.tree.flatten(self.identity())
        digest = hashlib.sha256(_code() + str(structure).encode())
        for leaf in leaves:
            digest.update(leaf.tobytes() if isinstance(leaf, np.ndarray) else repr(leaf).encode())
        path = self.store.folder / f"{digest.hexdigest()[:24]}.npz"
        self.store.paths.append(path)
        return path

    def resume(self, fresh: Tree) -> tuple[Tree, Log]:
        """The saved progress of this job and its log. Without a file, `fresh` and an empty log."""
        folder = self.store.folder
        if folder is None or not any(folder.glob("*.npz")) or not self.path.exists():
            return fresh, {}
        leaves, structure = jax.tree.flatten(fresh)
        try:
            _, arrays = files.read(self.path, _KIND, {"job": self.path.stem})
            numbered = {name: array for name, array in arrays.items() if not name.startswith(_IN_LOG)}
            files.check_shapes(numbered, {str(i): leaf.shape for i, leaf in enumerate(leaves)})
        except InputError as error:
            raise InputError(f"cannot resume; delete {self.path} to train from the start: {error}") from None
        progress = jax.tree.unflatten(structure, [numbered[str(i)] for i in range(len(leaves))])
        log = {name.removeprefix(_IN_LOG): array for name, array in arrays.items() if name not in numbered}
        return progress, log

    def save_if_due(self, progress: PyTree, log: Log, finished: bool) -> None:
        """Save every `INTERVAL`. Once a run has lasted that long, each of its jobs is also saved when `finished`."""
        store = self.store
        since = store.started if finished else store.saved
        if store.folder is None or time.monotonic() - since < INTERVAL:
            return
        arrays = {str(i): leaf for i, leaf in enumerate(jax.tree.leaves(progress))}
        arrays |= {_IN_LOG + name: column for name, column in log.items()}
        files.write(self.path, _KIND, {"job": self.path.stem}, arrays)
        store.saved = time.monotonic()

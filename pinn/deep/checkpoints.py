"""Checkpoints of long training, in files named by their job."""

from __future__ import annotations

import hashlib
import time
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pinn import files
from solvers.status import InputError

INTERVAL = 30.0
"""Seconds of training between saves."""

_KIND = "checkpoint"


@cache
def _code() -> bytes:
    """The training code: another version of it must not take over a state."""
    package = Path(__file__).parents[1]
    return b"".join(path.read_bytes() for part in ("deep", "methods") for path in sorted(package.glob(f"{part}/*.py")))


class Checkpoints:
    """Saves records, which are pytrees of arrays with a growing table under "log". Without a folder it does nothing."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._started = self._saved = time.monotonic()
        self._keys: list[str] = []

    def key(self, job: Any) -> str:
        """A name for a pytree of arrays, and of other leaves that their `repr` identifies."""
        if self.folder is None:
            return ""
        leaves, structure = jax.tree.flatten(job)
        digest = hashlib.sha256(_code() + str(structure).encode())
        for leaf in leaves:
            digest.update(leaf.tobytes() if isinstance(leaf, np.ndarray) else repr(leaf).encode())
        self._keys.append(digest.hexdigest()[:24])
        return self._keys[-1]

    def resume(self, key: str, fresh: dict[str, Any]) -> dict[str, Any]:
        """The saved record of this job, or `fresh` if there is none."""
        if not key or not (path := self._path(key)).exists():
            return fresh
        leaves, structure = jax.tree.flatten(fresh)
        try:
            _, arrays = files.read(path, _KIND, {"job": key})
            log = {name.removeprefix("log."): arrays.pop(name) for name in list(arrays) if name.startswith("log.")}
            files.check_shapes(arrays, {str(i): leaf.shape for i, leaf in enumerate(leaves)})
        except InputError as error:
            raise InputError(f"cannot resume; delete {path} to train from the start: {error}") from None
        return {**jax.tree.unflatten(structure, [arrays[str(i)] for i in range(len(leaves))]), "log": log}

    def save_if_due(self, key: str, record: dict[str, Any], finished: bool) -> None:
        """Save every `INTERVAL`. Once a job has run that long, each part of it is also saved when it is `finished`."""
        if key and time.monotonic() - (self._started if finished else self._saved) >= INTERVAL:
            arrays = {str(i): leaf for i, leaf in enumerate(jax.tree.leaves({**record, "log": {}}))}
            arrays |= {f"log.{name}": column for name, column in record["log"].items()}
            files.write(self._path(key), _KIND, {"job": key}, arrays)
            self._saved = time.monotonic()

    def remove(self) -> None:
        """Delete the files of the jobs that were named here."""
        for key in self._keys:
            self._path(key).unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        assert self.folder is not None
        return Path(self.folder) / f"{key}.npz"

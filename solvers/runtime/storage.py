"""Where compiled code is kept, and how files are written so that none is ever half there."""

from __future__ import annotations

import atexit
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs


def chosen_cache_folder() -> Path:
    """`$ESPINN_CACHE`, else the user's cache folder."""
    return Path(os.environ.get("ESPINN_CACHE") or platformdirs.user_cache_dir("espinn")).absolute()


@cache
def cache_folder() -> Path:
    """The chosen folder, or a temporary one when that cannot be written."""
    folder = chosen_cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        folder = Path(tempfile.mkdtemp(prefix="espinn-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a hidden name to write to, with the same suffix, and move it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    finally:
        discard(draft)


def discard(path: Path) -> None:
    """Remove a file, if there is one and it can be removed."""
    with suppress(OSError):
        path.unlink()


def write_checked(path: Path, content: bytes) -> None:
    """Keep bytes in the cache behind their checksum. A disk that is full or read-only is no error."""
    with suppress(OSError), replacing(path) as draft:
        draft.write_bytes(_checksum(content) + b"\n" + content)


def read_checked(path: Path) -> bytes | None:
    """What `write_checked` has kept, or None if the file is lost or damaged."""
    try:
        checksum, _, content = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    return content if checksum == _checksum(content) else None


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def remembered(name: str, make: Callable[[], list[Any]]) -> list[Any]:
    """What `make` returns, kept as JSON under this name in the cache. A lost or damaged file is made anew."""
    path = cache_folder() / name
    if content := read_checked(path):
        return list(json.loads(content))
    made = make()
    write_checked(path, json.dumps(made).encode())
    return made

"""Where compiled code is kept, and how files are written so that none is ever half there."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import platformdirs


@cache
def cache_folder() -> Path:
    """`$ESPINN_CACHE`, else the user's cache folder; a temporary one when that cannot be written."""
    folder = Path(os.environ.get("ESPINN_CACHE") or platformdirs.user_cache_dir("espinn")).absolute()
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
        draft.unlink(missing_ok=True)

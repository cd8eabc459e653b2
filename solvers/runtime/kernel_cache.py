"""Numba's disk cache, keyed by content, and made so that damage or a full disk only costs time."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import types
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from solvers.runtime.storage import cache_folder, discard

Signature = tuple[types.Type, ...]


class HealingCache(FunctionCache):
    """An entry that cannot be read is compiled and written again, and one that cannot be written is left out."""

    def __init__(self, function: Callable[..., Any], fingerprint: str) -> None:
        super().__init__(function)
        # Entries hold for as long as this stays the same. Numba's own choice is the date of the function's file.
        self._cache_file._source_stamp = fingerprint

    def load_overload(self, signature: Signature, context: BaseContext) -> CompileResult | None:
        # Numba's own method first imports all that its compiler could need, which takes a quarter of a short command.
        # Compiled code needs only the runtime that allocates arrays.
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except Exception:  # Unpickling damaged bytes can raise anything.
            return None

    def save_overload(self, signature: Signature, compiled: CompileResult) -> None:
        for _attempt in range(2):
            try:
                super().save_overload(signature, compiled)
                return
            except Exception:
                # Either the index is damaged, or it now names a file that was not written and may hold older code.
                discard(Path(self._cache_file._index_path))

    def object_file(self, signature: Signature, context: BaseContext) -> bytes | None:
        """The machine code in an entry, if that can be read."""
        try:
            library, *_ = self._cache_file.load(self._index_key(signature, context.codegen()))
            _name, _format, (object_file, _bitcode) = library
        except Exception:
            return None
        return bytes(object_file)


def disk_cache(function: Callable[..., Any], fingerprint: str | None) -> FunctionCache | NullCache:
    """The cache of a function's compiled code, under our own folder. Without a fingerprint there is none."""
    if fingerprint is None:
        return NullCache()
    config: Any = numba.config
    before = config.CACHE_DIR
    config.CACHE_DIR = str(cache_folder() / "numba")
    try:
        return HealingCache(function, fingerprint)
    except (RuntimeError, OSError):  # Numba has nowhere to write.
        return NullCache()
    finally:
        config.CACHE_DIR = before

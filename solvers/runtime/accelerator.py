"""JAX as this project needs it. Importing this module turns on float64 and the disk cache.

Only code that runs JAX imports it, so that ground truth and CPU loops start without JAX.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np

from solvers.parameters import unknown_name
from solvers.runtime.clock import compiling
from solvers.runtime.programs import program_for
from solvers.runtime.storage import cache_folder, discard
from solvers.status import InputError

jax.config.update("jax_enable_x64", True)
if jax.config.jax_default_matmul_precision is None:  # type: ignore[attr-defined]
    jax.config.update("jax_default_matmul_precision", "highest")


def _keep_compiled_code(folder: Path) -> None:
    """Turn on JAX's disk cache, so that an entry that cannot be read or written is removed.

    JAX never overwrites an entry, so by itself it would warn of a damaged one on every run.
    """

    def healing(access: Callable[..., Any], missed: object) -> Callable[..., Any]:
        def guarded(key: str, *arguments: Any, **options: Any) -> Any:
            try:
                return access(key, *arguments, **options)
            except Exception:  # From the disk, the decompressor or XLA.
                discard(folder / f"{key}-cache")
                return missed

        return guarded

    try:
        folder.mkdir(exist_ok=True)
    except OSError:
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    # JAX has no public hook for this. A release without these two functions still caches, but does not heal.
    for name, missed in (("get_executable_and_time", (None, None)), ("put_executable_and_time", None)):
        with suppress(KeyError, AttributeError):
            entries = sys.modules["jax._src.compilation_cache"]
            setattr(entries, name, healing(getattr(entries, name), missed))


if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
    _keep_compiled_code(cache_folder() / "jax")


def devices(kind: str | None = None) -> list[Any]:
    """The devices of a kind, "cpu" or "gpu"; by default the GPUs, when there are any."""
    if kind not in (None, "cpu", "gpu"):
        raise unknown_name("device", str(kind), ("cpu", "gpu"))
    try:
        with compiling():
            return list(jax.local_devices(backend=kind))
    except RuntimeError:
        raise InputError(f"device {kind!r} is not available to JAX; install espinn[cuda] or use the cpu") from None


_executables: dict[Hashable, jax.stages.Compiled] = {}
_one_at_a_time = threading.RLock()


def compiled(function: Callable[..., Any], *arguments: Any, placement: Hashable = None) -> jax.stages.Compiled:
    """`jax.jit(function)` for these pytrees of arrays, with the compilation booked apart.

    `function` is the key to its compiled code, so make it once, in a cached factory. Threads that need the same
    code wait for one compilation. It runs where its arguments were put. For NumPy arguments, `placement` gives a
    sharding for each, which costs a tenth of `jax.device_put`.
    """
    leaves, structure = jax.tree.flatten(arguments)
    kinds = (
        (x.shape, x.dtype) if isinstance(x, np.ndarray) else (jax.typeof(x), getattr(x, "sharding", 0)) for x in leaves
    )
    key = (function, placement, structure, *kinds)
    if key not in _executables:
        with compiling(), _one_at_a_time:
            if key not in _executables:
                _executables[key] = program_for(function, arguments, placement)
    return _executables[key]


def call_compiled(function: Callable[..., Any], *arguments: Any, placement: Hashable = None) -> Any:
    """Run what `compiled` gives, and wait for it."""
    return jax.block_until_ready(compiled(function, *arguments, placement=placement)(*arguments))


def bytes_needed(program: jax.stages.Compiled) -> int:
    """The memory that a program takes on each device while it runs, by the compiler's account."""
    use: Any = program.memory_analysis()
    return int(use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes)

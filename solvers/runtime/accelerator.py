"""JAX as this project needs it. Importing this module turns on float64 and the disk cache.

Only code that runs JAX imports it, so that ground truth and CPU loops start without JAX.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np

from solvers.parameters import unknown_name
from solvers.runtime.clock import compiling
from solvers.runtime.storage import cache_folder
from solvers.status import InputError

jax.config.update("jax_enable_x64", True)
if jax.config.jax_default_matmul_precision is None:  # type: ignore[attr-defined]
    jax.config.update("jax_default_matmul_precision", "highest")
if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
    jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def devices(kind: str | None = None) -> list[Any]:
    """The devices of a kind, "cpu" or "gpu"; by default the GPUs, when there are any."""
    if kind not in (None, "cpu", "gpu"):
        raise unknown_name("device", str(kind), ("cpu", "gpu"))
    try:
        with compiling():
            return list(jax.local_devices(backend=kind))
    except RuntimeError:
        raise InputError(f"device {kind!r} is not available to JAX; install espinn[cuda] or use the cpu") from None


_executables: dict[Hashable, Any] = {}
_one_at_a_time = threading.RLock()


def call_compiled(function: Callable[..., Any], *arguments: Any, placement: Hashable = None) -> Any:
    """Run `jax.jit(function)` on pytrees of arrays and wait for it, booking compilation apart.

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
                _executables[key] = jax.jit(function, in_shardings=placement).lower(*arguments).compile()
    return jax.block_until_ready(_executables[key](*arguments))

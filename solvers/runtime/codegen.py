"""Numba kernels, and generated source in files named by their content, compiled once and kept on disk.

Numba's cache watches only the file that holds a function. So a static kernel calls only kernels of its own
file, and generated source names the modules whose kernels it calls (`uses`), which enter its hash.
"""

from __future__ import annotations

import hashlib
import importlib.util
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterable
from functools import cache, partial
from types import ModuleType
from typing import Any

import numba
from numba.core import event
from numba.extending import register_jitable

from solvers.runtime import printing
from solvers.runtime.clock import COMPILATION, compiling
from solvers.runtime.storage import cache_folder, replacing

HEADER = "import numpy\nimport numpy as np\n\nfrom solvers.runtime.codegen import callback, choose, kernel\n\n"

_loading = threading.RLock()


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`numba.njit` with the disk cache, no GIL, and infinities and NaNs in place of exceptions."""
    if function is None:
        return partial(kernel, **options)
    return _on_disk(numba.njit(**{"cache": True, "nogil": True, "error_model": "numpy", **options}), function)


def callback(signature: str) -> Callable[[Callable[..., Any]], Any]:
    """`numba.cfunc` likewise. A kernel that takes the equation as such a function is compiled once for all plants."""
    return partial(_on_disk, numba.cfunc(signature, cache=True, error_model="numpy"))


@register_jitable
def choose(condition: bool, first: float, second: float) -> float:
    """`numpy.where` for the scalars of generated kernels."""
    return first if condition else second


def _on_disk(decorator: Callable[..., Any], function: Callable[..., Any]) -> Any:
    config: Any = numba.config
    before, config.CACHE_DIR = config.CACHE_DIR, str(cache_folder() / "numba")
    try:
        return decorator(function)
    finally:
        config.CACHE_DIR = before


class _BookCompilation(event.Listener):
    """Numba holds its compiler's lock whenever it compiles a kernel or loads one from disk."""

    def on_start(self, _: Any) -> None:
        COMPILATION.advance(+1)

    def on_end(self, _: Any) -> None:
        COMPILATION.advance(-1)


event.register("numba:compiler_lock", _BookCompilation())


def source_digest(text: str, modules: Iterable[ModuleType]) -> str:
    """A name for what is generated from `text`. It changes with the source of `modules`, and of the generators."""
    material = "".join([text, *map(inspect.getsource, (*modules, printing, sys.modules[__name__]))])
    return hashlib.sha256(material.encode()).hexdigest()[:24]


@cache
def load_source(source: str, uses: tuple[ModuleType, ...] = ()) -> ModuleType:
    """Import generated source, which may use `np`, `numpy`, `@kernel` and `@callback`, from a hash-named file."""
    with _loading, compiling():
        text = source if source.startswith('"""') else HEADER + source
        name = f"espinn_{source_digest(text, uses)}"
        if name in sys.modules:
            return sys.modules[name]
        path = cache_folder() / "generated" / f"{name}.py"
        if not path.exists():
            with replacing(path) as draft:
                draft.write_text(text, encoding="utf-8")
                os.utime(draft, (1e9, 1e9))  # Numba's cache compares dates, and two processes may both write.
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        return module


def specialise(template: ModuleType, definitions: str, uses: tuple[ModuleType, ...] = ()) -> ModuleType:
    """A copy of the module `template` with `definitions` appended, so that its kernels can call them.

    The template opens with a docstring and declares the names that it expects (`rate: Any = None`). The loops of a
    method thus stay ordinary Python, and only the equation is generated.
    """
    return load_source(f"{_source_of(template)}\n\n{HEADER}{definitions}", uses)


_source_of = cache(inspect.getsource)

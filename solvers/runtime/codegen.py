"""Numba kernels, and generated source in files named by their content, compiled once and kept on disk.

A kernel's code is kept under a hash of the file that holds it. So a static kernel calls only kernels of its own
file, and generated source names the modules whose kernels it calls (`uses`), which enter its hash.
Nothing here imports Numba before there is something to compile.
"""

from __future__ import annotations

import hashlib
import importlib.util
import inspect
import linecache
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from solvers.runtime.clock import compiling
from solvers.runtime.deferred import Deferred, compiler
from solvers.runtime.kernels import Callback, Kernel, source_of_generators
from solvers.runtime.storage import cache_folder, discard, replacing

HEADER = "import numpy\nimport numpy as np\n\nfrom solvers.runtime.codegen import callback, choose, inner, kernel\n\n"

_loading = threading.RLock()


def kernel(
    function: Callable[..., Any] | None = None, *, cache: bool = True, on_lanes: bool = False, **options: Any
) -> Any:
    """`numba.njit` with the disk cache, no GIL, and infinities and NaNs in place of exceptions.

    A kernel that works `on_lanes` has its vectors already, so it is optimised lightly. It cannot allocate arrays.
    """
    if function is None:
        return partial(kernel, cache=cache, on_lanes=on_lanes, **options)
    return Kernel(function, {"nogil": True, "error_model": "numpy", "_nrt": not on_lanes, **options}, cache, on_lanes)


def inner(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """A kernel that only kernels call. It skips the reference counts of its arrays, and needs `_nrt=True` to allocate.

    It is always inlined, because a call would copy every field of every record that it takes. It has no cache of its
    own: its caller stands in the same file, or is loaded by `specialise` and names its module in `uses`.
    """
    if function is None:
        return partial(inner, **options)
    options = {"error_model": "numpy", "_nrt": False, "forceinline": True, **options}
    return Deferred(lambda: compiler.InnerKernel(function, **options))


def callback(signature: str) -> Callable[[Callable[..., Any]], Callback]:
    """`numba.cfunc` likewise. A kernel that takes the equation by such an address is compiled once for all plants."""
    return partial(Callback, signature=signature)


by_reference = Deferred(lambda: compiler.by_reference)
"""In a kernel, `record = by_reference(record)` makes a large named tuple cheap to compile. See `references`."""


def _choose(condition: bool, first: float, second: float) -> float:
    return first if condition else second


choose = Deferred(lambda: compiler.extending.register_jitable(_choose))
"""`numpy.where` for the scalars of generated kernels."""


def source_digest(text: str, modules: Iterable[ModuleType]) -> str:
    """A name for what is generated from `text`. It changes with the source of `modules`, and of the generators."""
    material = "".join([text, *map(_source_of, modules), source_of_generators()])
    return hashlib.sha256(material.encode()).hexdigest()[:24]


@cache
def load_source(source: str, uses: tuple[ModuleType, ...] = ()) -> ModuleType:
    """Import generated source, which may use `np`, `numpy`, `@kernel`, `@inner` and `@callback`, from its own file."""
    with _loading, compiling():
        text = source if source.startswith('"""') else HEADER + source
        name = f"espinn_{source_digest(text, uses)}"
        if name in sys.modules:
            return sys.modules[name]
        path = cache_folder() / "generated" / f"{name}.py"
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            exec(code_in_file(path, text), vars(module))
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


def code_in_file(path: Path, text: str) -> CodeType:
    """The bytecode of `text`, which is kept at `path` if possible, because the cache keeps only what is in a file."""
    if _holds(path, text):
        with suppress(EOFError, ValueError, TypeError, ImportError, OSError):  # Python's own .pyc may be damaged.
            if code := SourceFileLoader(path.stem, str(path)).get_code(path.stem):
                return code
    discard(Path(importlib.util.cache_from_source(str(path))))
    try:
        with replacing(path) as draft:
            draft.write_bytes(text.encode())
    except OSError:
        linecache.cache[str(path)] = (len(text), None, text.splitlines(keepends=True), str(path))
    return compile(text, str(path), "exec", dont_inherit=True)


def _holds(path: Path, text: str) -> bool:
    try:
        return path.read_bytes() == text.encode()
    except OSError:
        return False

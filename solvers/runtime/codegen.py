"""From SymPy to Numba: straight-line source in files named by their content, compiled once and kept on disk.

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
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from types import ModuleType
from typing import Any

import numba
import sympy as sp
from numba.core import event
from sympy.printing.numpy import NumPyPrinter

from solvers.runtime.clock import COMPILATION, compiling
from solvers.runtime.storage import cache_folder, replacing

HEADER = "import numpy\nimport numpy as np\n\nfrom solvers.runtime.codegen import callback, kernel\n\n"

_loading = threading.RLock()


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`numba.njit` with the disk cache, no GIL, and infinities and NaNs in place of exceptions."""
    if function is None:
        return partial(kernel, **options)
    return _on_disk(numba.njit(**{"cache": True, "nogil": True, "error_model": "numpy", **options}), function)


def callback(signature: str) -> Callable[[Callable[..., Any]], Any]:
    """`numba.cfunc` likewise. A kernel that takes the equation as such a function is compiled once for all plants."""
    return partial(_on_disk, numba.cfunc(signature, cache=True, error_model="numpy"))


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


def thread_count() -> int:
    """The threads that a batch may use: `$ESPINN_THREADS`, else the cores open to this process."""
    return max(1, int(os.environ.get("ESPINN_THREADS") or numba.config.NUMBA_DEFAULT_NUM_THREADS))  # type: ignore[attr-defined]


def across_threads(work: Callable[[int, int], object], count: int, grain: int = 1) -> None:
    """Call `work(start, stop)` on pieces of `range(count)` in threads; pieces are multiples of `grain` long."""
    threads = thread_count()
    if threads == 1 or count <= grain:
        work(0, count)
        return
    piece = grain * -(-count // (8 * threads * grain))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda start: work(start, min(start + piece, count)), range(0, count, piece)))


class _Printer(NumPyPrinter):
    """Prints through the name `numpy` only what works alike on scalars in Numba and on arrays in JAX."""

    def _fold(self, name: str, arguments: Sequence[sp.Expr]) -> str:
        first = self._print(arguments[0])
        return f"numpy.{name}({first}, {self._fold(name, arguments[1:])})" if arguments[1:] else first

    def _print_Max(self, expr: sp.Expr) -> str:
        return self._fold("maximum", expr.args)

    def _print_Min(self, expr: sp.Expr) -> str:
        return self._fold("minimum", expr.args)

    def _print_Float(self, expr: sp.Float) -> str:
        return repr(float(expr))

    def _print_Heaviside(self, expr: sp.Expr) -> str:
        return f"(0.5 + 0.5*numpy.sign({self._print(expr.args[0])}))"


def straight_line(assignments: Iterable[tuple[str, sp.Expr]], prefix: str = "_s") -> list[str]:
    """Lines that give each target its expression, with common parts computed once. Functions go through `numpy`."""
    targets, expressions = zip(*assignments, strict=True)
    shared, reduced = sp.cse(list(map(sp.sympify, expressions)), sp.numbered_symbols(prefix))
    show = _Printer().doprint
    return [f"{target} = {show(value)}" for target, value in (*shared, *zip(targets, reduced, strict=True))]


def function_source(name: str, arguments: Sequence[sp.Symbol], result: sp.Expr | Sequence[sp.Expr]) -> str:
    """The source of a function that returns one expression, or a tuple of them, always as floats.

    Arguments are renamed by position, so users' names never reach generated code.
    """
    many = isinstance(result, Sequence)
    renamed = {symbol: sp.Symbol(f"_a{i}", real=True) for i, symbol in enumerate(arguments)}
    expressions = [sp.sympify(e).xreplace(renamed) for e in (result if many else [result])]
    outputs = {f"_r{i}": sp.Float(e.evalf(20), 20) if e.is_number else e for i, e in enumerate(expressions)}
    body = [*straight_line(outputs.items()), f"return {', '.join(outputs)}{',' if many else ''}"]
    return f"def {name}({', '.join(map(str, renamed.values()))}):\n" + "".join(f"    {x}\n" for x in body)


def array_function(
    arguments: Sequence[sp.Symbol], result: sp.Expr | Sequence[sp.Expr], library: ModuleType
) -> Callable[..., Any]:
    """The same function for arrays of `library`, NumPy or `jax.numpy`. A constant result stays a scalar."""
    namespace: dict[str, Any] = {"numpy": library}
    with compiling():
        exec(function_source("function", arguments, result), namespace)
    return namespace["function"]  # type: ignore[no-any-return]


def source_digest(text: str, modules: Iterable[ModuleType]) -> str:
    """A name for what is generated from `text`. It changes with the source of `modules`, and of this one."""
    material = "".join([text, *map(inspect.getsource, (*modules, sys.modules[__name__]))])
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

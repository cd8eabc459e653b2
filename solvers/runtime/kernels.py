"""Kernels as Python calls them, and C functions as kernels do: from stored machine code, where there is some."""

from __future__ import annotations

import hashlib
import numbers
import sys
import threading
from collections.abc import Callable, Hashable, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from solvers.runtime import machine_code
from solvers.runtime.clock import compiling
from solvers.runtime.deferred import Deferred, compiler

_loading = threading.Lock()
_LARGEST_INTEGER = 2**63 - 1
_PYTHON_NUMBERS: dict[type, str] = {float: "float64", complex: "complex128", int: np.dtype(np.intp).name}
"""Numba takes each as NumPy's type of this name."""
_GENERATORS = (
    "codegen",
    "compiler",
    "inlining",
    "machine_code",
    "printer",
    "references",
    "stack",
    "tracing",
    "vectors",
)


@cache
def source_of_generators() -> str:
    """The text of the modules in this folder that shape all compiled code."""
    return "".join(Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8") for name in _GENERATORS)


class Source:
    """What a function is compiled from: its file as it was at the definition, and its module's constants."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        try:
            self._text: bytes | None = Path(function.__code__.co_filename).read_bytes()
        except OSError:
            self._text = None

    @cached_property
    def fingerprint(self) -> str | None:
        """A hash of both, or None without a file. Constants are compiled in, and may come from other files."""
        if self._text is None:
            return None
        digest = hashlib.sha256(self._text + source_of_generators().encode())
        for name, value in sorted(self._function.__globals__.items()):
            if not name.startswith("__"):
                digest.update(_constant_bytes(value))
        return digest.hexdigest()

    def key(self, kinds: Hashable) -> str | None:
        """The name of the code for arguments of these kinds. A closure has none, as its variables are compiled in."""
        if self.fingerprint is None or self._function.__closure__:
            return None
        return repr((self.fingerprint, self._function.__qualname__, self._function.__code__.co_firstlineno, kinds))


def _constant_bytes(value: object) -> bytes:
    """The content of a number, an array of numbers or a tuple of them. Anything else has none."""
    if isinstance(value, tuple):
        return b"(%b)" % b"".join(map(_constant_bytes, value))
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return repr((value.dtype, value.shape)).encode() + value.tobytes()
    return f"{value!r},".encode() if isinstance(value, numbers.Number) else b""


class Kernel(Deferred):
    """A compiled function. It stands in for Numba's dispatcher, which is `made`.

    Once something has imported Numba, calls go through that dispatcher, which tells types apart more quickly.
    """

    def __init__(
        self, function: Callable[..., Any], options: Mapping[str, object], cached: bool, on_lanes: bool
    ) -> None:
        super().__init__(lambda: compiler.dispatcher(function, options, self._fingerprint, on_lanes))
        self._function = function
        self._source = Source(function) if cached else None
        self._loaded: dict[Hashable, Callable[..., Any] | None] = {}
        self._versions_stored = 0

    @property
    def _fingerprint(self) -> str | None:
        return self._source.fingerprint if self._source else None

    def __call__(self, *arguments: object, **keywords: object) -> Any:
        if "numba" not in sys.modules and not keywords and (loaded := self._load(arguments)):
            return loaded(*arguments)
        dispatcher = self.made
        result = dispatcher(*arguments, **keywords)
        if len(dispatcher.overloads) != self._versions_stored:
            self._versions_stored = len(dispatcher.overloads)
            self._store(arguments)
        return result

    def _key(self, kinds: Hashable) -> str | None:
        return self._source.key(kinds) if self._source and kinds is not None else None

    def _load(self, arguments: tuple[object, ...]) -> Callable[..., Any] | None:
        kinds = _kinds(arguments)
        if kinds not in self._loaded:
            with _loading, compiling():
                key = self._key(kinds)
                if kinds not in self._loaded:
                    self._loaded[kinds] = machine_code.load_kernel(key) if key else None
        return self._loaded[kinds]

    @compiling()
    def _store(self, arguments: tuple[object, ...]) -> None:
        key = self._key(_kinds(arguments))
        if key and not machine_code.is_stored(key) and (code := compiler.machine_code(self.made, arguments)):
            machine_code.store(key, code)


class Callback:
    """A C function with the signature that this text gives in Numba's notation. Kernels call it by its address."""

    def __init__(self, function: Callable[..., Any], signature: str) -> None:
        self._function = function
        self._signature = signature
        self._source = Source(function)

    @cached_property
    def address(self) -> int:
        return c_address(
            self._source.key(self._signature),
            lambda: compiler.c_function(self._function, self._signature, self._source.fingerprint),
        )


@compiling()
def c_address(key: str | None, compile_: Callable[[], compiler.CFunction]) -> int:
    """The address of the C function that is stored under `key`. Failing that, it is compiled and stored."""
    with _loading:
        if key and (address := machine_code.load_address(key)):
            return address
    compiled = compile_()
    if key and compiled.code:
        machine_code.store(key, compiled.code)
    return compiled.address


def _kinds(arguments: tuple[object, ...]) -> Hashable:
    """All that decides the types of the arguments in Numba, or None if one of them is not plain data."""
    try:
        return _kind(arguments)
    except TypeError:
        return None


def _kind(value: object) -> Hashable:
    if type(value) is np.ndarray and value.dtype.kind in "biufcV" and not value.dtype.hasobject:
        flags = value.flags
        order = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "any"
        return value.dtype, value.ndim, order, flags.writeable, flags.aligned
    if isinstance(value, tuple):
        return type(value), getattr(value, "_fields", None), tuple(map(_kind, value))
    if isinstance(value, np.number | np.bool_) or type(value) in (bool, float, complex, type(None)):
        return _PYTHON_NUMBERS.get(type(value)) or type(value).__name__
    if type(value) is int and abs(value) <= _LARGEST_INTEGER:
        return _PYTHON_NUMBERS[int]
    raise TypeError

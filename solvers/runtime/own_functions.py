"""A user's Python function behind a C pointer, compiled once for as long as all that it reads stays the same.

Numba freezes the global variables of a function into its code. So the code is stored under a hash of the bytecode and
of every value that it names. A function that names anything whose content cannot be read is compiled in each process.
"""

from __future__ import annotations

import hashlib
import sys
import warnings
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from solvers.runtime import machine_code
from solvers.runtime.clock import compiling
from solvers.runtime.codegen import source_digest
from solvers.runtime.deferred import compiler
from solvers.runtime.kernels import c_address

_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes)
_LIBRARIES = ("builtins", "cmath", "math", "numpy", "operator", "random")
"""Their functions are known by name, because the versions of Python and NumPy are part of every key."""


@compiling()
def own_address(function: Callable[..., Any], wrapper: str, signature: str) -> int | None:
    """The address of the C function `routine` that the text `wrapper` defines, or None if Numba cannot compile it.

    The text may call the user's `function`, and use `np` and the decorator `jitted`.
    """
    content = _Content(function)
    key = f"{source_digest(wrapper + signature, [sys.modules[__name__]])} {content.digest}"
    # A program that has imported Numba may have taught it more.
    if "numba" not in sys.modules and machine_code.is_refused(key):
        return None

    def compile_() -> compiler.CFunction:
        scope: dict[str, Any] = {"function": _jitted(function), "np": np, "jitted": _jitted}
        exec(wrapper, scope)
        return compiler.c_function(scope["routine"], signature, None)

    try:
        with warnings.catch_warnings(action="ignore"):
            return c_address(key if content.is_complete else None, compile_)
    except (MemoryError, OSError):  # These may pass.
        return None
    except Exception:
        machine_code.refuse(key)
        return None


def _jitted(function: Callable[..., Any]) -> Callable[..., Any]:
    """A Python function under Numba, together with the functions of its own file that it calls."""
    if not isinstance(function, FunctionType):
        return function
    scope = dict(function.__globals__)
    for name in function.__code__.co_names:
        if getattr(scope.get(name), "__globals__", None) is function.__globals__:
            scope[name] = _jitted(scope[name])
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, function.__closure__)
    return compiler.dispatcher(copy, {"error_model": "numpy", "boundscheck": True}, None)


class _Content:
    """A hash of a function and of all that it names. Unless `is_complete`, something has entered by its type alone."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.is_complete = True
        self._own_globals = getattr(function, "__globals__", None)
        self._open: list[object] = []
        self.digest = hashlib.sha256(repr(self._of(function, ())).encode()).hexdigest()

    def _of(self, value: Any, names: tuple[str, ...]) -> object:
        """Nested lists of plain values. `names` are those that the code at hand may look up in a module."""
        if type(value) in _PLAIN:
            return value
        if (type(value) is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
            return [type(value), value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()]
        if isinstance(value, tuple):
            return ["tuple", getattr(value, "_fields", None), [self._of(entry, names) for entry in value]]
        if isinstance(value, CodeType):
            counts = [value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_flags]
            variables = [value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars]
            return [value.co_code, value.co_exceptiontable, counts, variables, self._of(value.co_consts, names)]
        for depth, around in enumerate(self._open):
            if value is around:
                return ["again", depth]
        self._open.append(value)
        try:
            return self._of_named(value, names)
        finally:
            self._open.pop()

    def _of_named(self, value: Any, names: tuple[str, ...]) -> object:
        if isinstance(value, ModuleType):
            if value.__name__.partition(".")[0] in _LIBRARIES:
                return ["library", value.__name__]
            self.is_complete = False  # Other functions may be handed the module, and read more of it.
            return ["module", self._entries(vars(value), names)]
        if isinstance(value, FunctionType) and value.__globals__ is self._own_globals:
            names = tuple(sorted(set(_names(value.__code__))))
            enclosed = tuple(map(_in_cell, value.__closure__ or ()))
            parts = (value.__code__, value.__defaults__, tuple((value.__kwdefaults__ or {}).items()), enclosed)
            return ["function", self._of(parts, names), self._entries(value.__globals__, names)]
        name = getattr(value, "__name__", None)
        name = name if isinstance(name, str) else ""
        for library in _LIBRARIES:
            if library in sys.modules and vars(sys.modules[library]).get(name) is value:
                return ["from", library, name]
        self.is_complete = False
        return ["unread", type(value).__module__, type(value).__qualname__, name]

    def _entries(self, namespace: dict[str, Any], names: tuple[str, ...]) -> object:
        return [[name, self._of(namespace[name], names)] for name in names if name in namespace]


def _names(code: CodeType) -> Iterator[str]:
    """The global variables and attributes that the code reads, or the functions defined in it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _in_cell(cell: Any) -> object:
    """A variable of a closure. One that has no value yet stays a cell."""
    try:
        return cell.cell_contents
    except ValueError:
        return cell

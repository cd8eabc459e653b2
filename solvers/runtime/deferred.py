"""Stand-ins for Numba's objects, so that a module can define its kernels without importing Numba."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

_making = threading.RLock()


class Deferred:
    """What `make` returns, made when it is first called, asked for an attribute, or met by the compiler."""

    def __init__(self, make: Callable[[], object]) -> None:
        self._make = make
        self._made: object = None

    @property
    def made(self) -> Any:
        if self._made is None:
            with _making:
                if self._made is None:
                    self._made = self._make()
        return self._made

    @cached_property
    def _numba_type_(self) -> object:
        """Numba asks any object that it does not know for this."""
        return compiler.type_of(self.made)

    def __call__(self, *arguments: object, **keywords: object) -> Any:
        return self.made(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        # Tools such as `inspect` probe for private names. `made` comes here only if making it has failed.
        if name.startswith("_") or name == "made":
            raise AttributeError(name)
        return getattr(self.made, name)


def deferred_import(name: str) -> Any:
    """The module of this name, imported when one of its public names is first read."""
    return Deferred(partial(importlib.import_module, name))


if TYPE_CHECKING:
    from solvers.runtime import compiler as compiler
else:
    compiler = deferred_import("solvers.runtime.compiler")

"""The training methods. Each file defines `METHOD`, which takes its name from the file."""

from __future__ import annotations

import gc
import importlib
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from solvers.parameters import unknown_name
from solvers.runtime.clock import compiling

if TYPE_CHECKING:
    from solvers import Method


@cache
def method_names() -> tuple[str, ...]:
    """The names of all methods. Listing them does not start JAX."""
    return tuple(module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__))


def load_method(name: str) -> Method:
    """The method of this name, for `solvers.plan`."""
    if name not in method_names():
        raise unknown_name("method", name, method_names())
    with compiling(), _collector_paused():
        return importlib.import_module(f"{__name__}.{name.replace('-', '_')}").METHOD  # type: ignore[no-any-return]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """JAX's import makes no garbage, and looking for some again and again takes a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

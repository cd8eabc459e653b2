"""The training methods. Each file defines `METHOD`, which takes its name from the file.

Any other name is that of a deep method's parts, joined by "+" in any order, as in "pirate+soap+ntk+adaptive": at most
one network, one optimiser and one sampler, and any weightings. `pinn/deep/parts.py` describes them.
"""

from __future__ import annotations

import gc
import importlib
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import ModuleType

from solvers.parameters import unknown_name
from solvers.planning.method import Method, method_from_source
from solvers.plant.loading import is_python_file, read_source
from solvers.runtime.clock import compiling
from solvers.status import InputError

ROLES = ("network", "optimiser", "weighting", "sampler")


@cache
def method_names() -> tuple[str, ...]:
    """The names of the methods that have a file here. Listing them does not start JAX."""
    return _file_names("methods")


@cache
def part_names(role: str) -> tuple[str, ...]:
    """The names of our parts for a role: "network", "optimiser", "weighting" or "sampler"."""
    if role not in ROLES:
        raise unknown_name("role", role, ROLES)
    return _file_names(f"{role}s")


def all_part_names() -> tuple[str, ...]:
    return tuple(name for role in ROLES for name in part_names(role))


def is_method_name(name: str) -> bool:
    """Whether it names one of our methods, or parts of one."""
    return name in method_names() or set(name.split("+")) <= set(all_part_names())


def split_name(name: str) -> dict[str, list[str]]:
    """The parts in a name, by role."""
    words = name.split("+")
    for word in words:
        if word not in all_part_names():
            raise unknown_name("part of a method", word, all_part_names())
        if words.count(word) > 1:
            raise InputError(f"the method {name} names {word} twice; keep one")
    named = {role: [word for word in words if word in part_names(role)] for role in ROLES}
    for role, found in named.items():
        if len(found) > 1 and role != "weighting":
            raise InputError(f"the method {name} has more than one {role}; keep one of {', '.join(found)}")
    return named


def load_method(name: str | Path) -> Method:
    """The method of this name, the `method` that a `.py` file defines, or that of a parametric network's `.npz`."""
    name = str(name)
    if name.endswith(".npz"):
        return _trained(name)
    return method_from_source(name, read_source(Path(name))) if is_python_file(name) else _ours(name)


def _trained(path: str) -> Method:
    from pinn.files import load_network

    network = load_network(Path(path).expanduser())
    if not hasattr(network, "as_method"):
        raise InputError(f"{path} holds a network for one set of parameters; only one of parametric can be a method")
    return replace(network.as_method(), name=path)  # type: ignore[no-any-return]


@cache
def _ours(name: str) -> Method:
    if "+" not in name and not is_method_name(name):
        raise unknown_name("method", name, dict.fromkeys((*method_names(), *all_part_names())))
    if name not in method_names():
        split_name(name)  # A wrong name is refused before JAX starts.
    with compiling(), _collector_paused():
        if name in method_names():
            return importlib.import_module(f"{__name__}.{name.replace('-', '_')}").METHOD  # type: ignore[no-any-return]
        from pinn.deep.method import by_name

        return by_name(name)


@cache
def imported(module: str) -> ModuleType:
    """A module that a method needs only for some plants. Its import counts as compilation."""
    with compiling(), _collector_paused():
        return importlib.import_module(module)


def _file_names(folder: str) -> tuple[str, ...]:
    modules = pkgutil.iter_modules([str(Path(__file__).parents[1] / folder)])
    return tuple(module.name.replace("_", "-") for module in modules)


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

"""JAX's compiled programs on disk, under a description of the function, so that a later process need not trace it.

JAX's own cache is keyed by the traced program, and tracing a training step takes longer than training a dither.
Here an `_Entry`, found by the description, names the executable. That is found by the traced program, so an edit of
the source that leaves the program as it was costs one tracing and no compiling.
"""

from __future__ import annotations

import hashlib
import os
import pickle
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import jax
import jaxlib
from jax.experimental import serialize_executable
from jax.stages import Compiled

from solvers.runtime.machine_code import platform
from solvers.runtime.storage import cache_folder, read_checked, write_checked

_Function = TypeVar("_Function", bound=Callable[..., Any])
_descriptions: WeakKeyDictionary[Callable[..., Any], str] = WeakKeyDictionary()


def described(function: _Function, *facts: str | int) -> _Function:
    """Promise that a function is decided by these facts, and by the source of its own package and of `solvers`."""
    packages = sorted({function.__module__.partition(".")[0], "solvers"})
    _descriptions[function] = repr((function.__module__, function.__qualname__, facts, *map(_digest, packages)))
    return function


def described_like(wrapper: _Function, function: Callable[..., Any]) -> _Function:
    """The same promise for a wrapper that depends on nothing but `function`, if that has made one."""
    return described(wrapper, _descriptions[function]) if function in _descriptions else wrapper


@cache
def _digest(package: str) -> str:
    digest = hashlib.sha256()
    for path in sorted((Path(__file__).parents[2] / package).rglob("[!.]*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


class _Entry(NamedTuple):
    """The file of an executable, and its results with zeros for their arrays.

    The sample stands for their structure, which does not survive pickling if it holds an Equinox module.
    """

    executable: str
    sample: object


def program_for(function: Callable[..., Any], arguments: tuple[Any, ...], placement: Hashable) -> Compiled:
    """`jax.jit(function)` compiled for these arguments. It is kept if it is `described` and JAX sees only one CPU."""
    if function not in _descriptions or [device.platform for device in jax.devices()] != ["cpu"]:
        return jax.jit(function, in_shardings=placement).lower(*arguments).compile()
    leaves, structure = jax.tree.flatten(arguments)
    entry_path = _path(_descriptions[function], structure, list(map(jax.typeof, leaves)), placement)
    with suppress(Exception):  # The sample may hold a library's class that has changed since.
        if (content := read_checked(entry_path)) and (program := _loaded(pickle.loads(content), arguments)):
            return program

    def kept(*given: Any) -> Any:
        return function(*given)

    # From JAX's own cache the program would come unfit to be written. Under this name it is new there if it is here.
    kept.__name__ = f"kept_{_path().name}"
    lowered = jax.jit(kept, in_shardings=placement).lower(*arguments)
    text = lowered.as_text()
    if "custom_call" in text:  # It is the lowering that loads LAPACK, so such a program would crash without one.
        return lowered.compile()
    entry = _Entry(_path(text, structure).name, jax.tree.map(lambda _: 0, lowered.out_info))
    program = _loaded(entry, arguments)
    if program is None:
        program = lowered.compile()
        _keep(program, entry, arguments)
    write_checked(entry_path, pickle.dumps(entry))
    return program


def _keep(program: Compiled, entry: _Entry, arguments: tuple[Any, ...]) -> None:
    """Write the executable if a copy of it runs. JAX writes one that it has read from disk without its machine code."""
    with suppress(Exception):  # Nor can JAX serialise every program.
        executable, _, _ = serialize_executable.serialize(program)
        jax.block_until_ready(_restored(executable, entry, arguments)(*arguments))
        write_checked(_folder() / entry.executable, executable)


def _loaded(entry: _Entry, arguments: tuple[Any, ...]) -> Compiled | None:
    if executable := read_checked(_folder() / entry.executable):
        with suppress(Exception):  # Whatever XLA refuses is compiled anew.
            return _restored(executable, entry, arguments)
    return None


def _restored(executable: bytes, entry: _Entry, arguments: tuple[Any, ...]) -> Compiled:
    inputs = jax.tree.structure((arguments, {}))
    return serialize_executable.deserialize_and_load(executable, inputs, jax.tree.structure(entry.sample))


def _path(*key: object) -> Path:
    setup = (jax.__version__, jaxlib.__version__, jax.config.values, os.environ.get("XLA_FLAGS"), platform())
    return _folder() / hashlib.sha256(repr((key, setup)).encode()).hexdigest()[:32]


def _folder() -> Path:
    return cache_folder() / "programs"

"""A compiled kernel or C function in a file, which runs without Numba's compiler.

Importing Numba takes a sixth of a short command. The code that it has compiled needs only LLVM's linker and three
small C libraries in Numba's package, and already holds the wrapper that converts Python's arguments and results.
Where anything is amiss, nothing is loaded, and the caller turns to Numba.
"""

from __future__ import annotations

import ctypes
import hashlib
import importlib.util
import os
import pickle
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import llvmlite
import numpy as np
from llvmlite import binding as llvm

from solvers.runtime.storage import cache_folder, read_checked, write_checked

_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
"""How an object file of Linux begins. Those of other systems are left to Numba."""
_ELF_SYMBOL = struct.Struct("<IBBHQQ")
"""The offset of the name, kind, visibility, section, value and size. Section 0 means defined elsewhere."""

_in_use: list[object] = []
"""What holds the linked code, whose address may be called for as long as the process lives."""


class MachineCode(NamedTuple):
    """An object file, with the names in it of the wrapper that Python or C calls and of a pointer to its constants.

    The only constants that can be stored are the `dtypes` of the arrays that a kernel returns.
    """

    object_file: bytes
    wrapper: str
    environment: str
    dtypes: tuple[str, ...] = ()


def is_stored(key: str) -> bool:
    """Whether there is a sound file under this key."""
    return read_checked(_path(key)) is not None


def store(key: str, code: MachineCode) -> None:
    """Keep the code for other processes. `key` must change with the kernel's source and with its arguments' types."""
    if code.object_file.startswith(_ELF_64_LITTLE_ENDIAN) and code.wrapper in _symbols(code.object_file).defined:
        names = "\t".join([code.wrapper, code.environment, *code.dtypes])
        write_checked(_path(key), names.encode() + b"\n" + code.object_file)


def refuse(key: str) -> None:
    """Note that Numba cannot compile what has this key, so that other processes need not try."""
    write_checked(_path(f"refused {key}"), b"")


def is_refused(key: str) -> bool:
    return is_stored(f"refused {key}")


def load_kernel(key: str) -> Callable[..., Any] | None:
    """The kernel that was stored under this key. It does not check the types of its arguments."""
    linked = _linked(key)
    if linked is None:
        return None
    with suppress(AttributeError, TypeError):  # Another release of Numba may make its functions otherwise.
        return _start_runtime().make_function(sys.modules[__name__], "kernel", "", *linked, None)  # type: ignore[no-any-return]
    return None


def load_address(key: str) -> int | None:
    """The address of the C function that was stored under this key."""
    linked = _linked(key)
    return linked.address if linked else None


def _path(key: str) -> Path:
    return cache_folder() / "kernels" / hashlib.sha256(f"{key} {_numba_setup()} {platform()}".encode()).hexdigest()[:32]


@cache
def platform() -> str:
    """Python, NumPy and the processor. A cluster's nodes may share the cache, and differ in their processors."""
    features = ""
    with suppress(RuntimeError):  # LLVM cannot read them on every system.
        features = llvm.get_host_cpu_features().flatten()
    return repr((sys.version, np.__version__, llvm.get_process_triple(), llvm.get_host_cpu_name(), features))


@cache
def _numba_setup() -> str:
    """Its version, which is read without importing it, and its settings."""
    version = (_numba_folder() / "_version.py").read_bytes()
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    return repr((version, llvmlite.__version__, settings))


def _numba_folder() -> Path:
    spec = importlib.util.find_spec("numba")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


class _Symbols(NamedTuple):
    defined: set[str]
    needed: set[str]


def _symbols(object_file: bytes) -> _Symbols:
    """The names that an ELF file defines, and those that it expects from the process."""
    parsed = llvm.ObjectFileRef.from_data(object_file)
    tables = {part.name(): part.data() for part in parsed.sections() if part.name() in (b".symtab", b".strtab")}
    names = tables[b".strtab"]
    found = _Symbols(set(), set())
    for offset, _, _, section, _, _ in _ELF_SYMBOL.iter_unpack(tables[b".symtab"]):
        if name := names[offset : names.index(0, offset)].decode():
            (found.defined if section else found.needed).add(name)
    return found


class _Linked(NamedTuple):
    address: int
    environment: object


def _linked(key: str) -> _Linked | None:
    content = read_checked(_path(key))
    if content is None:
        return None
    names, _, object_file = content.partition(b"\n")
    wrapper, environment_name, *dtypes = names.decode().split("\t")
    try:
        environment = _start_runtime().Environment({})
        environment.consts.extend(map(np.dtype, dtypes))
    except (ImportError, AttributeError, TypeError):  # Another release of Numba may have other libraries.
        return None
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
    linker = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    # LLVM would end the process over a missing symbol. The linker makes the table of offsets itself.
    if not all(map(llvm.address_of_symbol, _symbols(object_file).needed - {"_GLOBAL_OFFSET_TABLE_"})):
        return None
    linker.add_object_file(llvm.ObjectFileRef.from_data(object_file))
    linker.finalize_object()
    if pointer := linker.get_global_value_address(environment_name):
        ctypes.c_void_p.from_address(pointer).value = id(environment)
    _in_use.append((linker, environment))
    return _Linked(linker.get_function_address(wrapper), environment)


@cache
def _start_runtime() -> ModuleType:
    """Tell LLVM of the C functions that compiled code calls, by Numba's names. Return its maker of functions."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    functions = _c_library("numba._dynfunc")
    helpers = _c_library("numba._helperlib")
    allocator = _c_library("numba.core.runtime._nrt_python")
    allocator.memsys_use_cpython_allocator()
    for name, address in (helpers.c_helpers | functions.c_helpers).items():
        llvm.add_symbol(f"numba_{name}", address)
    for name, address in allocator.c_helpers.items():
        llvm.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)
    if "numba" not in sys.modules:  # Its own function of this name would import all of it.
        llvm.add_symbol("numba_unpickle", ctypes.cast(_unpickled, ctypes.c_void_p).value)
    return functions


@ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
@cache
def _unpickled(start: int, length: int, _checksum: int) -> object:
    """An object that compiled code holds as bytes: the class of an array that it returns, or an exception."""
    return pickle.loads(ctypes.string_at(start, length))


def _c_library(name: str) -> ModuleType:
    """One of Numba's extension modules, without the packages around it. Numba may still be imported later."""
    if "numba" in sys.modules:
        return importlib.import_module(name)
    folder = _numba_folder().joinpath(*name.split(".")[1:-1])
    spec = PathFinder.find_spec(name, [str(folder)])
    if spec is None or spec.loader is None:
        raise ImportError(name)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules.pop(name, None)
    return module

"""Numba as this project sets it up. Others reach this module through `deferred.compiler`, and only to compile."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, event, types
from numba.core.ccallback import CFunc
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.datamodel import DataModelManager
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.sigutils import normalize_signature

from solvers.runtime.clock import COMPILATION
from solvers.runtime.inlining import InnerKernel, OnLanes
from solvers.runtime.kernel_cache import HealingCache, disk_cache
from solvers.runtime.machine_code import MachineCode
from solvers.runtime.references import by_reference
from solvers.runtime.vectors import VECTOR, arithmetic, widen

__all__ = ["InnerKernel", "by_reference", "cgutils", "cpu_target", "extending", "types"]


def dispatcher(
    function: Callable[..., Any], options: Mapping[str, object], fingerprint: str | None, on_lanes: bool = False
) -> CPUDispatcher:
    """`numba.njit`. Its code is kept on disk for as long as the function has this fingerprint, if it has one."""
    made = numba.njit(no_cfunc_wrapper=True, pipeline_class=OnLanes if on_lanes else Compiler, **options)(function)
    made._cache = disk_cache(function, fingerprint)
    return made


class CFunction(NamedTuple):
    """A compiled C function, with its code if that can be stored."""

    address: int
    code: MachineCode | None


def c_function(function: Callable[..., Any], signature: str, fingerprint: str | None) -> CFunction:
    """`numba.cfunc` likewise."""
    arguments, result = normalize_signature(signature)
    made = CFunc(function, (arguments, result), locals={}, options={"error_model": "numpy"})
    cache = disk_cache(function, fingerprint)
    context = cpu_target.target_context
    with global_compiler_lock:
        compiled = cache.load_overload(arguments, context)
        if compiled is None:
            compiled = made._compile_uncached()
            cache.save_overload(arguments, compiled)
        wrapper = compiled.fndesc.llvm_cfunc_wrapper_name
        address = compiled.library.get_pointer_to_function(wrapper)
    return CFunction(address, _machine_code(compiled, wrapper, cache))


def type_of(function: object) -> types.Type:
    """The type under which a kernel calls this kernel or intrinsic, which may have been made just now."""
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(function)


def machine_code(kernel: Any, arguments: tuple[object, ...]) -> MachineCode | None:
    """The code that a dispatcher has run for these arguments, if it can be stored."""
    compiled = kernel.overloads.get(tuple(map(kernel.typeof_pyval, arguments)))
    return _machine_code(compiled, compiled.fndesc.llvm_cpython_wrapper_name, kernel._cache) if compiled else None


def _machine_code(compiled: Any, wrapper: str, cache: object) -> MachineCode | None:
    """None if the code needs objects that only Numba can supply, or holds addresses of this process."""
    constants = compiled.environment.consts
    dtypes = tuple(value.str for value in constants if isinstance(value, np.dtype) and value.kind in "biufc")
    if len(dtypes) < len(constants) or compiled.library.has_dynamic_globals:
        return None
    object_file = compiled.library._compiled_object  # Numba drops it from code that it has read from its cache.
    if object_file is None and isinstance(cache, HealingCache):
        object_file = cache.object_file(compiled.signature.args, cpu_target.target_context)
    return MachineCode(object_file, wrapper, compiled.fndesc.env_name, dtypes) if object_file else None


# The type of `solvers.runtime.vectors`, and arithmetic between lanes or with a number.


class LanesType(types.Type):
    pass


LANES = LanesType("Lanes")


@extending.register_model(LanesType)
class _LanesModel(extending.models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: types.Type) -> None:
        super().__init__(manager, kind, VECTOR)


def _define(function: Callable[..., Any], instruction: str) -> None:
    @extending.type_callable(function)
    def _(context: Any) -> Any:
        return lambda left, right: LANES if LANES in (left, right) else None

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return arithmetic(builder, instruction, *map(partial(widen, builder), signature.args, arguments))

    for kinds in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
        extending.lower_builtin(function, *kinds)(build)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _instruction)
    _define(getattr(operator, f"i{_name}"), _instruction)


class _BookCompilation(event.Listener):
    """Numba holds its compiler's lock whenever it compiles a kernel or loads one from disk."""

    def on_start(self, _: event.Event) -> None:
        COMPILATION.advance(+1)

    def on_end(self, _: event.Event) -> None:
        COMPILATION.advance(-1)


event.register("numba:compiler_lock", _BookCompilation())

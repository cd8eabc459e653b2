"""A Numba compiler for kernels that only other kernels call.

Numba optimises each kernel together with all that it calls, and makes machine code of it. A kernel five calls deep
thus goes through LLVM six times, and only the last result ever runs. This compiler stops at LLVM's intermediate
code, which the outermost kernel links and optimises once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.registry import CPUDispatcher


class _IntermediateCode(JITCodeLibrary):
    """A library that can be linked into others, and cannot be run."""

    def _optimize_final_module(self) -> None:
        """The caller does this."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Compiler(Compiler):
    def compile_extra(self, func: Callable[..., Any]) -> CompileResult:
        context = self.state.targetctx
        self.state.library = _IntermediateCode(context.codegen(), func.__qualname__)
        self.state.flags.no_compile = True
        compiled = super().compile_extra(func)

        # Callers look a kernel up by its entry point, so each needs one of its own.
        def entry_point(*_: object) -> None:
            raise TypeError(f"only a kernel can call {func.__qualname__}")

        context.insert_user_function(entry_point, compiled.fndesc, [compiled.library])
        return compiled._replace(entry_point=entry_point)


class InnerKernel(CPUDispatcher):
    """What `numba.njit` would return for these options, without the parts that serve a call from Python."""

    def __init__(self, function: Callable[..., Any], **options: object) -> None:
        unwrapped = {"nopython": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        super().__init__(function, targetoptions=unwrapped | options, pipeline_class=_Compiler)

    def add_overload(self, compiled: CompileResult) -> None:
        self.overloads[tuple(compiled.signature.args)] = compiled  # type: ignore[attr-defined]

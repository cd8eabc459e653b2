"""Numba compilers that leave out work which does not make a kernel faster.

Numba optimises each kernel together with all that it calls, and makes machine code of it. A kernel five calls deep
thus goes through LLVM six times, and only the last result ever runs. The compiler of inner kernels stops
at LLVM's intermediate code, which the outermost kernel links and optimises once.

LLVM also vectorises and unrolls every loop, which takes most of its time. A kernel that is written on lanes gains
nothing by that, and has a compiler that only tidies.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.registry import CPUDispatcher


class _TidiedCode(JITCodeLibrary):
    """A library that gets LLVM's first level of optimisation, with its loops left as they were written."""

    def _optimize_final_module(self) -> None:
        tuning = llvm.create_pipeline_tuning_options(speed_level=1)
        tuning.loop_vectorization = tuning.loop_interleaving = tuning.loop_unrolling = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class OnLanes(Compiler):
    """The compiler of kernels that are written on lanes."""

    def compile_extra(self, func: Callable[..., Any]) -> CompileResult:
        self.state.library = _TidiedCode(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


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

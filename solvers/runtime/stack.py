"""Keep a kernel's spilled vectors on cache lines of their own."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from solvers.runtime.deferred import compiler
from solvers.runtime.vectors import intrinsic

_CACHE_LINE = 64


@intrinsic
def align_stack(typing: Any) -> Any:
    """Align the calling kernel's frame to a cache line.

    LLVM does so only for a local variable that asks for it, and not for the registers that it spills. Three times
    in four, by the luck of the process, each spilled vector would then straddle two lines and be far slower to reach.
    """

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        byte = ir.IntType(8)
        variable = compiler.cgutils.alloca_once(builder, byte)
        variable.align = _CACHE_LINE
        # An empty instruction that takes the address keeps the variable from being optimised away.
        builder.asm(ir.FunctionType(ir.VoidType(), [variable.type]), "", "r", [variable], side_effect=True)

    return compiler.types.void(), build

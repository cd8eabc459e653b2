"""From SymPy to straight-line source that Numba, NumPy and JAX all run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

from solvers.runtime.clock import compiling
from solvers.runtime.symbolic import sp, stand_in_module

if TYPE_CHECKING:
    from solvers.runtime import printer
else:
    printer = stand_in_module("solvers.runtime.printer")

straight_line = printer.straight_line
function_source = printer.function_source

Signals = Iterable[tuple[sp.Symbol, sp.Expr]]
"""Named values, each of which may hold the earlier ones."""


def array_function(
    arguments: Sequence[sp.Symbol], result: sp.Expr | Sequence[sp.Expr], library: ModuleType, signals: Signals = ()
) -> Callable[..., Any]:
    """`function_source`, run on arrays of `library`: NumPy or `jax.numpy`. A constant result stays a scalar."""
    namespace: dict[str, Any] = {"numpy": library, "choose": library.where}
    with compiling():
        exec(function_source("function", arguments, result, signals), namespace)
    return namespace["function"]  # type: ignore[no-any-return]

"""Expressions compiled to small functions that the stepper calls by address.

The stepper is thus compiled once for all plants, laws and objectives, and a new one costs a fraction of a second.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sympy as sp

from solvers.runtime.clock import compiling
from solvers.runtime.codegen import kernel, load_source
from solvers.runtime.printing import function_source


def inner(function: Any) -> Any:
    """A kernel that only kernels call. It allocates nothing, so it skips the reference counts of its arrays.

    It has no cache of its own: its caller, loaded by `specialise`, names its module in `uses`.
    """
    return kernel(function, cache=False, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def routine(variables: Sequence[sp.Symbol], numbers: Sequence[sp.Symbol], results: Sequence[sp.Expr]) -> int:
    """The address of `f(inputs, outputs, numbers, count)`, for `lanes.call`.

    `inputs` holds `count` values of each variable in turn, and `outputs` gets as many of each result.
    """
    with compiling():
        loaded = "".join(f"    p{i} = numbers[{i}]\n" for i in range(len(numbers)))
        arguments = [f"inputs[{i} * count + i]" for i in range(len(variables))]
        arguments += [f"p{i}" for i in range(len(numbers))]
        targets = "".join(f"outputs[{i} * count + i], " for i in range(len(results)))
        source = f"""
@kernel(inline="always")
{function_source("point", (*variables, *numbers), tuple(results))}
@callback("void(CPointer(float64), CPointer(float64), CPointer(float64), intp)")
def routine(inputs, outputs, numbers, count):
{loaded}    for i in range(count):
        {targets}= point({", ".join(arguments)})
"""
        return int(load_source(source).routine.address)

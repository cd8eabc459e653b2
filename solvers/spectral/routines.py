"""Expressions compiled to small functions that the stepper calls by address.

The stepper is thus compiled once for all plants, laws and objectives, and a new one costs a fraction of a second.
"""

from __future__ import annotations

from collections.abc import Sequence

from solvers.runtime import tracing, vectors
from solvers.runtime.clock import compiling
from solvers.runtime.codegen import load_source
from solvers.runtime.printing import function_source
from solvers.runtime.symbolic import sp


def routine(
    variables: Sequence[sp.Symbol],
    numbers: Sequence[sp.Symbol],
    results: Sequence[sp.Expr],
    varying: Sequence[sp.Symbol] = (),
) -> int:
    """The address of a function for `vectors.call`, which gives `results` on lanes at each of some points.

    Its inputs are one row for each of `variables`, then a row for each point for each of `varying`.
    """
    with compiling():
        source = f"""
from solvers.runtime import tracing as numpy
from solvers.runtime.tracing import choose, pointwise

{function_source("point", (*variables, *varying, *numbers), tuple(results))}
apply = pointwise(point, {len(variables)}, {len(varying)}, {len(numbers)})

@callback("void(CPointer(float64), CPointer(float64), CPointer(float64), intp)")
def routine(inputs, outputs, numbers, count):
    apply(inputs, outputs, numbers, count)
"""
        return int(load_source(source, (tracing, vectors)).routine.address)

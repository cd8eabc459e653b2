"""`solvers.runtime.tracing`, with an exponential that stays in the vector registers.

The C library's takes one lane at a time, and costs as much as all the rest of a stage.
"""

from __future__ import annotations

import math
from typing import Any

from llvmlite import ir

from solvers.runtime import tracing
from solvers.runtime.tracing import Operand, Traced, choose
from solvers.runtime.vectors import INDEX, VECTOR, WIDTH

_LN2_HIGH = 0.693145751953125
_LN2_LOW = 1.4286068203094173e-06
"""ln 2 in two parts. The first is so short that its multiples are exact."""

_ROUNDING = 1.5 * 2**52 + 1023
"""Adding this rounds a number to a whole n, and leaves the biased exponent of 2ⁿ in the last bits."""

_LARGEST = 708.0

where = choose


def exp(x: Operand) -> Operand:
    """2ⁿ times the Taylor series of what is left, to round-off. Past exp(±708) it is infinite or zero."""
    if not isinstance(x, Traced):
        return tracing.exp(x)
    shifted = x * math.log2(math.e) + _ROUNDING
    n = shifted - _ROUNDING
    rest = x - n * _LN2_HIGH - n * _LN2_LOW
    series: Operand = 1 / math.factorial(13)
    for k in range(12, -1, -1):
        series = series * rest + 1 / math.factorial(k)
    builder, integers = x.builder, ir.VectorType(INDEX, WIDTH)
    bits = builder.shl(builder.bitcast(shifted.value, integers), integers([52] * WIDTH))
    power = Traced(builder, builder.bitcast(bits, VECTOR))
    return choose(x > _LARGEST, math.inf, choose(x < -_LARGEST, 0.0, series * power))


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(tracing, name)

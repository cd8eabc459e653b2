"""`WIDTH` floats as one Numba value, and the instructions from which intrinsics on it are built.

Numba unrolls a loop of eight into scalar code, which is about four times slower. LLVM splits this type into
whatever vectors the processor has. Generated source that calls such intrinsics names this module in `uses`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import types
from numba.core.registry import cpu_target
from numba.extending import models, register_model

intrinsic: Any = extending.intrinsic
"""Kernels call an intrinsic without its first argument, the typing context."""

WIDTH = 8
VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
INDEX = ir.IntType(64)


class LanesType(types.Type):
    pass


LANES = LanesType("Lanes")


@register_model(LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, VECTOR)


def by_lane(builder: Any, entry: Callable[[int], Any]) -> Any:
    """The vector that holds `entry(lane)` in each lane."""
    vector = VECTOR(ir.Undefined)
    for lane in range(WIDTH):
        vector = builder.insert_element(vector, entry(lane), INDEX(lane))
    return vector


def pick(builder: Any, first: Any, second: Any, indices: Sequence[int]) -> Any:
    """The lanes at `indices` of two vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(indices))(list(indices)))


def widen(builder: Any, kind: Any, value: Any) -> Any:
    """Lanes as they are, or a number in every lane. `kind` is the value's Numba type."""
    if kind == LANES:
        return value
    number = cpu_target.target_context.cast(builder, value, kind, types.float64)
    one = builder.insert_element(VECTOR(ir.Undefined), number, INDEX(0))
    return pick(builder, one, one, [0] * WIDTH)


def read_row(builder: Any, start: Any) -> Any:
    """The `WIDTH` floats from the pointer `start` on, without a bounds check."""
    return builder.load(builder.bitcast(start, VECTOR.as_pointer()), align=8, typ=VECTOR)


def write_row(builder: Any, start: Any, vector: Any) -> None:
    """Put a vector there."""
    builder.store(vector, builder.bitcast(start, VECTOR.as_pointer()), align=8)


def call_at(builder: Any, address: Any, result: Any, arguments: Sequence[Any]) -> Any:
    """Call the C function at an integer `address`, which returns the LLVM type `result`."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


def call_by_lane(builder: Any, address: Any, vector: Any) -> Any:
    """Apply the C function of one float64 at `address` to each lane."""
    return by_lane(
        builder, lambda lane: call_at(builder, address, ir.DoubleType(), [builder.extract_element(vector, INDEX(lane))])
    )

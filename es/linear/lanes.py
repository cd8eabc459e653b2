"""A Numba type that holds one float64 for each of `WIDTH` loops, and compiles to the processor's vector registers.

A kernel written for one loop thus runs `WIDTH` of them, whatever LLVM's vectoriser would make of its buffers.
Each lane's arithmetic is its own, so a loop's result does not depend on its neighbours. Memory is read and written
as rows of C-contiguous 2-D arrays, `WIDTH` columns at a time, without bounds checks.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INDEX = ir.IntType(64)


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


LANES = Lanes()


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _by_lane(builder: Any, entry: Callable[[int], Any]) -> Any:
    vector = _VECTOR(ir.Undefined)
    for lane in range(WIDTH):
        vector = builder.insert_element(vector, entry(lane), _INDEX(lane))
    return vector


def _widened(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == LANES:
        return value
    number = context.cast(builder, value, kind, types.float64)
    return _by_lane(builder, lambda _: number)


def _define(function: Any, build: Callable[[Any, Any, Any], Any]) -> None:
    """Give a function of two numbers its meaning on lanes."""

    @type_callable(function)
    def typing(context: Any) -> Any:
        return lambda left, right: LANES if LANES in (left, right) else None

    @lower_builtin(function, Lanes, Lanes)
    @lower_builtin(function, Lanes, types.Number)
    @lower_builtin(function, types.Number, Lanes)
    def lowering(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return build(builder, *(_widened(context, builder, *x) for x in zip(arguments, signature.args, strict=True)))


def _power(builder: Any, base: Any, exponent: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR, _VECTOR])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.pow.v{WIDTH}f64"), [base, exponent])


def minimum(bound: Any, value: Any) -> Any:
    """The smaller of the two; a NaN in `value` passes."""
    return bound if bound < value else value


def maximum(bound: Any, value: Any) -> Any:
    """The larger of the two; a NaN in `value` passes."""
    return bound if bound > value else value


_define(operator.add, lambda builder, x, y: builder.fadd(x, y, flags=("contract",)))
_define(operator.sub, lambda builder, x, y: builder.fsub(x, y, flags=("contract",)))
_define(operator.mul, lambda builder, x, y: builder.fmul(x, y, flags=("contract",)))
_define(operator.pow, _power)
_define(minimum, lambda builder, x, y: builder.select(builder.fcmp_ordered("<", x, y), x, y))
_define(maximum, lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y))
type_callable(operator.neg)(lambda context: lambda value: LANES if value == LANES else None)
lower_builtin(operator.neg, Lanes)(lambda context, builder, signature, arguments: builder.fneg(arguments[0]))


def _pointer(context: Any, builder: Any, kind: Any, array: Any, row: Any, column: Any) -> Any:
    fields = context.make_array(kind)(context, builder, array)
    return builder.gep(fields.data, [builder.add(builder.mul(row, builder.extract_value(fields.shape, 1)), column)])


def _row(context: Any, builder: Any, signature: Any, arguments: Any, further: int = 0) -> Any:
    row = builder.add(arguments[1], _INDEX(further))
    pointer = _pointer(context, builder, signature.args[0], arguments[0], row, arguments[2])
    return builder.bitcast(pointer, _VECTOR.as_pointer())


@intrinsic
def load(context: Any, array: Any, row: Any, column: Any) -> Any:
    """`array[row, column : column + WIDTH]`."""
    return LANES(array, types.intp, types.intp), lambda c, builder, *rest: builder.load(
        _row(c, builder, *rest), align=8
    )


@intrinsic(prefer_literal=True)
def load_rows(context: Any, array: Any, row: Any, column: Any, count: Any) -> Any:
    """A tuple of `load` from `count` rows, where `count` is a constant."""
    result = types.Tuple([LANES] * count.literal_value)

    def generate(context: Any, builder: Any, *rest: Any) -> Any:
        rows = [builder.load(_row(context, builder, *rest, i), align=8) for i in range(len(result))]
        return context.make_tuple(builder, result, rows)

    return result(array, types.intp, types.intp, count), generate


@intrinsic
def store(context: Any, array: Any, row: Any, column: Any, rows: Any) -> Any:
    """Write a tuple of lanes to the rows from `row` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for i, kind in enumerate(rows):
            value = _widened(context, builder, builder.extract_value(arguments[3], i), kind)
            builder.store(value, _row(context, builder, signature, arguments, i), align=8)

    return types.void(array, types.intp, types.intp, rows), generate


@intrinsic
def gather(context: Any, ring: Any, now: Any, lags: Any, row: Any, column: Any) -> Any:
    """In each lane, `ring[now − lags[row, column + lane], lane]`, around a ring whose length is a power of two."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = _pointer(context, builder, lags, *arguments[2:])
        length = builder.extract_value(context.make_array(ring)(context, builder, arguments[0]).shape, 0)
        mask = builder.sub(length, _INDEX(1))

        def entry(lane: int) -> Any:
            slot = builder.and_(builder.sub(arguments[1], builder.load(builder.gep(first, [_INDEX(lane)]))), mask)
            data = _pointer(context, builder, ring, arguments[0], _INDEX(0), _INDEX(lane))
            return builder.load(builder.gep(data, [builder.mul(slot, _INDEX(WIDTH))]))

        return _by_lane(builder, entry)

    return LANES(ring, types.intp, lags, types.intp, types.intp), generate


@intrinsic
def call_each(context: Any, address: Any, values: Any) -> Any:
    """Apply the C function of one float64 at `address` to each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = builder.inttoptr(arguments[0], ir.FunctionType(ir.DoubleType(), [ir.DoubleType()]).as_pointer())
        return _by_lane(builder, lambda i: builder.call(function, [builder.extract_element(arguments[1], _INDEX(i))]))

    return LANES(types.int64, LANES), generate

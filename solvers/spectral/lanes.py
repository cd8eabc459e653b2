"""Arithmetic on lanes inside kernels, so that the eight stages of a step are computed by vector instructions.

The same value also serves as four complex numbers, real parts first.
Arrays are C-contiguous with a last axis of `WIDTH`, and a row is an index into all their other axes, flattened.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from solvers.runtime.vectors import (
    LANES,
    VECTOR,
    WIDTH,
    LanesType,
    call_at,
    call_by_lane,
    intrinsic,
    pick,
    read_row,
    widen,
    write_row,
)

Lanes = Any

_FLAGS = ("contract", "reassoc")


def _define(function: Any, instruction: str) -> None:
    @type_callable(function)
    def _(context: Any) -> Any:
        return lambda left, right: LANES if LANES in (left, right) else None

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = (widen(builder, *pair) for pair in zip(signature.args, arguments, strict=True))
        return getattr(builder, instruction)(left, right, flags=_FLAGS)

    for kinds in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
        lower_builtin(function, *kinds)(build)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _instruction)
    _define(getattr(operator, f"i{_name}"), _instruction)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, VECTOR.as_pointer()), [arguments[1]])


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    """One row of an array."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return read_row(builder, _address(context, builder, signature, arguments))

    return LANES(array, types.intp), build


@intrinsic
def store(typing: Any, array: Any, row: Any, value: Any) -> Any:
    """Fill one row of an array with lanes, or with one number."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        write_row(builder, _address(context, builder, signature, arguments), widen(builder, value, arguments[2]))
        return context.get_dummy_value()

    return types.none(array, types.intp, value), build


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    """A number in every lane."""
    return LANES(number), lambda context, builder, _, arguments: widen(builder, number, *arguments)


def _halves(builder: Any, value: Any) -> tuple[Any, Any]:
    return pick(builder, value, value, range(WIDTH // 2)), pick(builder, value, value, range(WIDTH // 2, WIDTH))


@intrinsic
def times(typing: Any, left: Any, right: Any) -> Any:
    """The product of complex lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (a, b), (c, d) = (_halves(builder, value) for value in arguments)
        ac, bd, ad, bc = (builder.fmul(*pair, flags=_FLAGS) for pair in ((a, c), (b, d), (a, d), (b, c)))
        return pick(builder, builder.fsub(ac, bd, flags=_FLAGS), builder.fadd(ad, bc, flags=_FLAGS), range(WIDTH))

    return LANES(LANES, LANES), build


@intrinsic
def inverse(typing: Any, value: Any) -> Any:
    """The reciprocal of complex lanes; NaN, not zero, where the square of the modulus overflows."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = _halves(builder, arguments[0])
        square = builder.fadd(builder.fmul(a, a), builder.fmul(b, b))
        square = builder.fadd(square, builder.fsub(square, square))
        return pick(builder, builder.fdiv(a, square), builder.fdiv(builder.fneg(b), square), range(WIDTH))

    return LANES(LANES), build


@intrinsic
def call(typing: Any, address: Any, inputs: Any, outputs: Any, numbers: Any, count: Any) -> Any:
    """Run the `solvers.spectral.routines.routine` at `address` on `count` points."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = [
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(signature.args[1:4], arguments[1:4], strict=True)
        ]
        call_at(builder, arguments[0], ir.VoidType(), [*pointers, arguments[4]])
        return context.get_dummy_value()

    return types.none(types.intp, inputs, outputs, numbers, types.intp), build


@intrinsic
def call_each(typing: Any, address: Any, value: Any) -> Any:
    """The C function of one float64 at `address`, on each lane."""
    return LANES(types.intp, LANES), lambda context, builder, _, arguments: call_by_lane(builder, *arguments)

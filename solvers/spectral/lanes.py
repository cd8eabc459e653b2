"""Eight floats as one Numba value, so that the eight stages of a step are computed by vector instructions.

Numba unrolls a loop of eight into scalar code, which is about four times slower. LLVM splits this type into
whatever vectors the processor has. The same value also serves as four complex numbers, real parts first.
Arrays are C-contiguous with a last axis of `WIDTH`, and a row is an index into all their other axes, flattened.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Any = extending.intrinsic
"""Kernels call an intrinsic without its first argument, the typing context."""

WIDTH = 8
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_FLAGS = ("contract", "reassoc")


class _LanesType(types.Type):
    pass


_LANES = _LanesType("Lanes")
Lanes = Any


@register_model(_LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _pick(builder: Any, first: Any, second: Any, indices: Any) -> Any:
    mask = list(indices)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(mask)), mask))


def _widen(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == _LANES:
        return value
    number = context.cast(builder, value, kind, types.float64)
    one = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), number, ir.IntType(32)(0))
    return _pick(builder, one, one, [0] * WIDTH)


def _define(function: Any, instruction: str) -> None:
    @type_callable(function)
    def _(context: Any) -> Any:
        return lambda left, right: _LANES if _LANES in (left, right) else None

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = (_widen(context, builder, *pair) for pair in zip(signature.args, arguments, strict=True))
        return getattr(builder, instruction)(left, right, flags=_FLAGS)

    for kinds in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
        lower_builtin(function, *kinds)(build)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _instruction)
    _define(getattr(operator, f"i{_name}"), _instruction)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [arguments[1]])


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    """One row of an array."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8, typ=_VECTOR)

    return _LANES(array, types.intp), build


@intrinsic
def store(typing: Any, array: Any, row: Any, value: Any) -> Any:
    """Fill one row of an array with lanes, or with one number."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = _widen(context, builder, value, arguments[2])
        builder.store(lanes, _address(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, value), build


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    """A number in every lane."""
    return _LANES(number), lambda context, builder, _, arguments: _widen(context, builder, number, *arguments)


def _halves(builder: Any, value: Any) -> tuple[Any, Any]:
    return _pick(builder, value, value, range(WIDTH // 2)), _pick(builder, value, value, range(WIDTH // 2, WIDTH))


@intrinsic
def times(typing: Any, left: Any, right: Any) -> Any:
    """The product of complex lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (a, b), (c, d) = (_halves(builder, value) for value in arguments)
        ac, bd, ad, bc = (builder.fmul(*pair, flags=_FLAGS) for pair in ((a, c), (b, d), (a, d), (b, c)))
        return _pick(builder, builder.fsub(ac, bd, flags=_FLAGS), builder.fadd(ad, bc, flags=_FLAGS), range(WIDTH))

    return _LANES(_LANES, _LANES), build


@intrinsic
def inverse(typing: Any, value: Any) -> Any:
    """The reciprocal of complex lanes; NaN, not zero, where the square of the modulus overflows."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = _halves(builder, arguments[0])
        square = builder.fadd(builder.fmul(a, a), builder.fmul(b, b))
        square = builder.fadd(square, builder.fsub(square, square))
        return _pick(builder, builder.fdiv(a, square), builder.fdiv(builder.fneg(b), square), range(WIDTH))

    return _LANES(_LANES), build


@intrinsic
def call(typing: Any, address: Any, inputs: Any, outputs: Any, numbers: Any, count: Any) -> Any:
    """Run the `solvers.spectral.routines.routine` at `address` on `count` points."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = [
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(signature.args[1:4], arguments[1:4], strict=True)
        ]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in (*pointers, arguments[4])])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [*pointers, arguments[4]])
        return context.get_dummy_value()

    return types.none(types.intp, inputs, outputs, numbers, types.intp), build

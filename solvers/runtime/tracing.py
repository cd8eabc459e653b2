"""Straight-line formulas on the lanes of `solvers.runtime.vectors`, traced as JAX would trace them.

Tracing takes a fraction of the time that Numba needs to infer types. Source from `solvers.runtime.printing` runs on
lanes once this module stands in for `numpy`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, partialmethod
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir

from solvers.runtime.deferred import compiler, deferred_import
from solvers.runtime.vectors import (
    INDEX,
    VECTOR,
    WIDTH,
    arithmetic,
    call_by_lane,
    intrinsic,
    read_at,
    widen,
    write_at,
)

if TYPE_CHECKING:
    from numba.core import types
else:
    types = deferred_import("numba.core.types")

pi = math.pi
e = math.e


@dataclass(frozen=True, eq=False)
class Traced:
    """Lanes, or a comparison of lanes, during code generation: arithmetic on them writes instructions."""

    builder: ir.IRBuilder
    value: ir.Value

    def _combined(self, instruction: str, other: Operand) -> Traced:
        return Traced(self.builder, arithmetic(self.builder, instruction, self.value, _vector(other)))

    def _reflected(self, instruction: str, other: Operand) -> Traced:
        return Traced(self.builder, arithmetic(self.builder, instruction, _vector(other), self.value))

    def _compared(self, comparison: str, other: Operand) -> Traced:
        return Traced(self.builder, self.builder.fcmp_ordered(comparison, self.value, _vector(other)))

    __add__ = __radd__ = partialmethod(_combined, "fadd")
    __mul__ = __rmul__ = partialmethod(_combined, "fmul")
    __sub__ = partialmethod(_combined, "fsub")
    __rsub__ = partialmethod(_reflected, "fsub")
    __truediv__ = partialmethod(_combined, "fdiv")
    __rtruediv__ = partialmethod(_reflected, "fdiv")
    __lt__ = partialmethod(_compared, "<")
    __le__ = partialmethod(_compared, "<=")
    __gt__ = partialmethod(_compared, ">")
    __ge__ = partialmethod(_compared, ">=")
    __eq__ = partialmethod(_compared, "==")  # type: ignore[assignment]
    __ne__ = partialmethod(_compared, "!=")  # type: ignore[assignment]

    def __and__(self, other: Traced) -> Traced:
        return Traced(self.builder, self.builder.and_(self.value, other.value))

    def __or__(self, other: Traced) -> Traced:
        return Traced(self.builder, self.builder.or_(self.value, other.value))

    def __neg__(self) -> Traced:
        return Traced(self.builder, arithmetic(self.builder, "fneg", self.value))

    def __abs__(self) -> Traced:
        return _on_vector("fabs", self)

    def __pow__(self, exponent: Operand) -> Operand:
        if isinstance(exponent, Traced) or exponent % 1 or not exponent:
            return _from_libm("pow", operator.pow, self, exponent)
        if exponent < 0:
            return 1.0 / self**-exponent
        if exponent == 1:
            return self
        half = self ** (exponent // 2)
        return half * half * self if exponent % 2 else half * half

    def __rpow__(self, base: float) -> Operand:
        return _from_libm("pow", operator.pow, base, self)


Operand = Traced | float


def _vector(x: Operand) -> ir.Value:
    return x.value if isinstance(x, Traced) else VECTOR([float(x)] * WIDTH)


def _on_vector(name: str, x: Traced) -> Traced:
    """A function for which processors have a vector instruction."""
    kind = ir.FunctionType(VECTOR, [VECTOR])
    function = compiler.cgutils.get_or_insert_function(x.builder.module, kind, f"llvm.{name}.v{WIDTH}f64")
    return Traced(x.builder, x.builder.call(function, [x.value]))


def _from_libm(name: str, on_numbers: Callable[..., float], *operands: Operand) -> Operand:
    """A function of the C library, lane by lane. LLVM takes a call out of a loop in which it does not change."""
    builder = next((x.builder for x in operands if isinstance(x, Traced)), None)
    if builder is None:
        return float(on_numbers(*operands))
    kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * len(operands))
    function = compiler.cgutils.insert_pure_function(builder.module, kind, name)
    return Traced(builder, call_by_lane(builder, function, *map(_vector, operands)))


exp = partial(_from_libm, "exp", np.exp)
log = partial(_from_libm, "log", np.log)
sin = partial(_from_libm, "sin", np.sin)
cos = partial(_from_libm, "cos", np.cos)
tan = partial(_from_libm, "tan", np.tan)
sinh = partial(_from_libm, "sinh", np.sinh)
cosh = partial(_from_libm, "cosh", np.cosh)
tanh = partial(_from_libm, "tanh", np.tanh)
arctan = partial(_from_libm, "atan", np.arctan)
arctan2 = partial(_from_libm, "atan2", np.arctan2)


def sqrt(x: Operand) -> Operand:
    return _on_vector("sqrt", x) if isinstance(x, Traced) else float(np.sqrt(x))


def choose(condition: Traced | bool, first: Operand, second: Operand) -> Operand:
    """`numpy.where`."""
    if not isinstance(condition, Traced):
        return first if condition else second
    return Traced(condition.builder, condition.builder.select(condition.value, _vector(first), _vector(second)))


def minimum(bound: Operand, x: Operand) -> Operand:
    """As in NumPy, except that only a NaN in the second argument passes."""
    return choose(bound < x, bound, x)


def maximum(bound: Operand, x: Operand) -> Operand:
    """Likewise."""
    return choose(bound > x, bound, x)


def sign(x: Operand) -> Operand:
    return choose(x > 0.0, 1.0, choose(x < 0.0, -1.0, x))


def call_each(address: ir.Value, x: Traced, *others: Traced) -> Traced:
    """Apply the C function of float64s at `address` to each lane."""
    return Traced(x.builder, call_by_lane(x.builder, address, x.value, *(other.value for other in others)))


def _unpacked(builder: ir.IRBuilder, kind: types.Type, value: ir.Value) -> Any:
    """Numba's value as nested tuples of `Traced`. A float goes to all lanes, and an integer stays as it is."""
    if isinstance(kind, (types.Tuple, types.UniTuple)):
        return tuple(_unpacked(builder, entry, builder.extract_value(value, i)) for i, entry in enumerate(kind.types))
    if isinstance(kind, types.Integer):
        return value
    return Traced(builder, widen(builder, kind, value))


def _type_of(result: Any) -> types.Type:
    return types.Tuple([*map(_type_of, result)]) if isinstance(result, tuple) else compiler.LANES


def _packed(context: Any, builder: ir.IRBuilder, result: Any) -> ir.Value:
    if isinstance(result, tuple):
        return context.make_tuple(builder, _type_of(result), [_packed(context, builder, entry) for entry in result])
    return _vector(result)


def traced(function: Callable[..., Any]) -> Any:
    """Make straight-line arithmetic on lanes, and tuples of them, callable from a kernel and inlined there."""

    def trace(builder: ir.IRBuilder, kinds: types.Type, arguments: ir.Value) -> Any:
        return function(*_unpacked(builder, kinds, arguments))

    @intrinsic
    def call(typing: Any, *kinds: types.Type) -> Any:
        together = types.StarArgTuple.from_types(kinds)
        # Only a trace shows the shape of the result, so a first one goes into a function that is thrown away.
        shape = ir.FunctionType(ir.VoidType(), [compiler.cpu_target.target_context.get_value_type(together)])
        draft = ir.Function(ir.Module(), shape, "draft")
        result = _type_of(trace(ir.IRBuilder(draft.append_basic_block()), together, draft.args[0]))

        def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
            return _packed(context, builder, trace(builder, together, arguments[0]))

        return result(together), build

    return call


def pointwise(function: Callable[..., tuple[Operand, ...]], shared: int, varying: int, constants: int) -> Any:
    """The body of a C function `(inputs, outputs, numbers, count)` that applies `function` at `count` points.

    `function` takes `shared` variables, then `varying` ones, then `constants` numbers. `inputs` has one row of lanes
    for each shared variable, then `count` rows for each varying one, and `outputs` gets as many for each result.
    """

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        inputs, outputs, numbers, count = arguments

        def offset(first: int, block: int, point: ir.Value) -> ir.Value:
            row = builder.add(builder.add(INDEX(first), builder.mul(INDEX(block), count)), point)
            return builder.mul(row, INDEX(WIDTH))

        before = [read_at(builder, inputs, INDEX(row * WIDTH)) for row in range(shared)]
        loaded = [builder.load(builder.gep(numbers, [INDEX(i)])) for i in range(constants)]
        after = [widen(builder, types.float64, number) for number in loaded]
        with compiler.cgutils.for_range(builder, count) as loop:
            here = [read_at(builder, inputs, offset(shared, block, loop.index)) for block in range(varying)]
            results = function(*(Traced(builder, vector) for vector in (*before, *here, *after)))
            for block, result in enumerate(results):
                write_at(builder, outputs, offset(0, block, loop.index), _vector(result))

    @intrinsic
    def apply(typing: Any, inputs: Any, outputs: Any, numbers: Any, count: Any) -> Any:
        return types.void(inputs, outputs, numbers, count), build

    return apply

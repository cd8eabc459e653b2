"""Traced arithmetic and memory access on lanes, which here hold one float64 for each of `WIDTH` loops.

A kernel written for one loop thus runs `WIDTH` of them, whatever LLVM's vectoriser would make of its buffers.
Each lane's arithmetic is its own, so a loop's result does not depend on its neighbours. Memory is read and written
as rows of C-contiguous 2-D arrays, `WIDTH` columns at a time, without bounds checks.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.core.registry import cpu_target

from solvers.runtime.vectors import (
    INDEX,
    LANES,
    VECTOR,
    WIDTH,
    by_lane,
    call_by_lane,
    intrinsic,
    read_row,
    widen,
    write_row,
)


@dataclass(frozen=True)
class Traced:
    """Lanes during code generation: arithmetic on them writes instructions. Products and sums may fuse."""

    builder: Any
    value: Any

    def _emit(self, name: str, *operands: Any) -> Traced:
        values = (x.value if isinstance(x, Traced) else VECTOR([float(x)] * WIDTH) for x in operands)
        return Traced(self.builder, getattr(self.builder, name)(*values, flags=("contract",)))

    def __add__(self, other: Any) -> Traced:
        return self._emit("fadd", self, other)

    def __sub__(self, other: Any) -> Traced:
        return self._emit("fsub", self, other)

    def __mul__(self, other: Any) -> Traced:
        return self._emit("fmul", self, other)

    def __neg__(self) -> Traced:
        return self._emit("fneg", self)

    def __pow__(self, exponent: int) -> Traced:
        return reduce(operator.mul, [self] * exponent)

    __radd__, __rmul__ = __add__, __mul__


def _bounded(comparison: str, bound: Traced, x: Traced) -> Traced:
    past = x.builder.fcmp_ordered(comparison, bound.value, x.value)
    return Traced(x.builder, x.builder.select(past, bound.value, x.value))


minimum, maximum = partial(_bounded, "<"), partial(_bounded, ">")
"""As in NumPy, except that only a NaN in the second argument passes."""


def call_each(address: Any, x: Traced) -> Traced:
    """Apply the C function of one float64 at `address` to each lane."""
    return Traced(x.builder, call_by_lane(x.builder, address, x.value))


def _unpacked(builder: Any, kind: Any, value: Any) -> Any:
    """Numba's value as nested tuples of `Traced`. A float goes to all lanes, and an integer stays as it is."""
    if isinstance(kind, (types.Tuple, types.UniTuple)):
        return tuple(_unpacked(builder, entry, builder.extract_value(value, i)) for i, entry in enumerate(kind.types))
    if isinstance(kind, types.Integer):
        return value
    return Traced(builder, widen(builder, kind, value))


def _type_of(result: Any) -> Any:
    return types.Tuple([*map(_type_of, result)]) if isinstance(result, tuple) else LANES


def _packed(context: Any, builder: Any, result: Any) -> Any:
    if isinstance(result, tuple):
        return context.make_tuple(builder, _type_of(result), [_packed(context, builder, entry) for entry in result])
    return result.value


def traced(function: Callable[..., Any]) -> Any:
    """Make straight-line arithmetic on lanes, and tuples of them, callable from a kernel and inlined there.

    It is traced as JAX would trace it, which takes a fraction of the time that Numba needs to infer its types.
    """

    def trace(builder: Any, kinds: Any, arguments: Any) -> Any:
        return function(*_unpacked(builder, kinds, arguments))

    @intrinsic
    def call(context: Any, *kinds: Any) -> Any:
        together = types.StarArgTuple.from_types(kinds)
        shape = ir.FunctionType(ir.VoidType(), [cpu_target.target_context.get_value_type(together)])
        draft = ir.Function(ir.Module(), shape, "draft")
        result = _type_of(trace(ir.IRBuilder(draft.append_basic_block()), together, draft.args[0]))
        return result(together), lambda c, builder, _, values: _packed(c, builder, trace(builder, together, values[0]))

    return call


def _pointer(context: Any, builder: Any, kind: Any, array: Any, row: Any, column: Any) -> Any:
    fields = context.make_array(kind)(context, builder, array)
    return builder.gep(fields.data, [builder.add(builder.mul(row, builder.extract_value(fields.shape, 1)), column)])


def _row(context: Any, builder: Any, signature: Any, arguments: Any, further: int = 0) -> Any:
    row = builder.add(arguments[1], INDEX(further))
    return _pointer(context, builder, signature.args[0], arguments[0], row, arguments[2])


@intrinsic
def load(context: Any, array: Any, row: Any, column: Any) -> Any:
    """`array[row, column : column + WIDTH]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return read_row(builder, _row(context, builder, signature, arguments))

    return LANES(array, types.intp, types.intp), generate


@intrinsic(prefer_literal=True)
def load_rows(context: Any, array: Any, row: Any, column: Any, count: Any) -> Any:
    """A tuple of `load` from `count` rows, where `count` is a constant."""
    result = types.Tuple([LANES] * count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = [read_row(builder, _row(context, builder, signature, arguments, i)) for i in range(len(result))]
        return context.make_tuple(builder, result, rows)

    return result(array, types.intp, types.intp, count), generate


@intrinsic
def store(context: Any, array: Any, row: Any, column: Any, rows: Any) -> Any:
    """Write a tuple of lanes to the rows from `row` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for i, entry in enumerate(_unpacked(builder, rows, arguments[3])):
            write_row(builder, _row(context, builder, signature, arguments, i), entry.value)

    return types.void(array, types.intp, types.intp, rows), generate


@intrinsic(prefer_literal=True)
def gather(context: Any, ring: Any, now: Any, lags: Any, row: Any, column: Any, count: Any) -> Any:
    """In each lane, `count` samples back from `ring[now − lags[row, column + lane], lane]`.

    The ring's length is a power of two, and `count` is a constant.
    """
    result = types.UniTuple(LANES, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = _pointer(context, builder, lags, *arguments[2:5])
        fields = context.make_array(ring)(context, builder, arguments[0])
        mask = builder.sub(builder.extract_value(fields.shape, 0), INDEX(1))

        def entry(back: int, lane: int) -> Any:
            lag = builder.add(builder.load(builder.gep(first, [INDEX(lane)])), INDEX(back))
            slot = builder.and_(builder.sub(arguments[1], lag), mask)
            return builder.load(builder.gep(fields.data, [builder.add(builder.mul(slot, INDEX(WIDTH)), INDEX(lane))]))

        return context.make_tuple(builder, result, [by_lane(builder, partial(entry, i)) for i in range(len(result))])

    return result(ring, types.intp, lags, types.intp, types.intp, count), generate

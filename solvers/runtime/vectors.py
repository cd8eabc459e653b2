"""Lanes: `WIDTH` floats as one Numba value, with arithmetic, memory access and calls by address.

Numba unrolls a loop of eight into scalar code, which is about four times slower. LLVM splits this type into
whatever vectors the processor has. The lanes hold eight loops, or the eight stages of a step, or four complex
numbers with the real parts first. Each lane's arithmetic is its own, and products and sums may fuse.

Arrays are C-contiguous, and are read and written without bounds checks. `solvers.runtime.tracing` runs generated
formulas on lanes. Generated source that calls either module names it in `uses`.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir

from solvers.parameters import Array
from solvers.runtime.deferred import Deferred, compiler, deferred_import

if TYPE_CHECKING:
    from numba.core import types
else:
    types = deferred_import("numba.core.types")

Lanes = Any
"""The annotation of such a value, which exists only inside kernels."""

WIDTH = 8
VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
INDEX = ir.IntType(64)
_REAL_LANES = list(range(WIDTH // 2))
_IMAGINARY_LANES = list(range(WIDTH // 2, WIDTH))


def intrinsic(definition: Callable[..., Any] | None = None, *, prefer_literal: bool = False) -> Any:
    """Numba's decorator. Kernels call an intrinsic without its first argument, the typing context."""
    if definition is None:
        return partial(intrinsic, prefer_literal=prefer_literal)
    return Deferred(lambda: compiler.extending.intrinsic(prefer_literal=prefer_literal)(definition))


def zero_rows(count: int) -> Array:
    """Zeros of shape (count, `WIDTH`) whose rows do not straddle cache lines."""
    space = np.zeros(count * WIDTH + 8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(space.data)) % 64 // 8  # Far quicker than `space.ctypes`.
    return space[start : start + count * WIDTH].reshape(count, WIDTH)


def zero_blocks(*counts: int) -> list[Array]:
    """`zero_rows` of each count, from one allocation."""
    space = zero_rows(sum(counts))
    blocks = []
    start = 0
    for count in counts:
        blocks.append(space[start : start + count])
        start += count
    return blocks


# Instructions, from which the intrinsics are built.


def arithmetic(builder: ir.IRBuilder, instruction: str, *vectors: ir.Value) -> ir.Value:
    """fadd, fsub, fmul, fdiv or fneg. A divisor that stays the same in a loop may be inverted before it."""
    return getattr(builder, instruction)(*vectors, flags=("contract", "arcp"))


def by_lane(builder: ir.IRBuilder, entry: Callable[[int], ir.Value]) -> ir.Value:
    """The vector that holds `entry(lane)` in each lane."""
    vector = VECTOR(ir.Undefined)
    for lane in range(WIDTH):
        vector = builder.insert_element(vector, entry(lane), INDEX(lane))
    return vector


def _pick(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, indices: list[int]) -> ir.Value:
    """The lanes at `indices` of two vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), WIDTH)(indices))


def widen(builder: ir.IRBuilder, kind: types.Type, value: ir.Value) -> ir.Value:
    """Lanes as they are, or a number in every lane. `kind` is the value's Numba type."""
    if kind == compiler.LANES:
        return value
    number = compiler.cpu_target.target_context.cast(builder, value, kind, types.float64)
    one = builder.insert_element(VECTOR(ir.Undefined), number, INDEX(0))
    return _pick(builder, one, one, [0] * WIDTH)


def read_at(builder: ir.IRBuilder, data: ir.Value, offset: ir.Value) -> ir.Value:
    """The `WIDTH` floats from `data[offset]` on."""
    return builder.load(builder.bitcast(builder.gep(data, [offset]), VECTOR.as_pointer()), align=8, typ=VECTOR)


def write_at(builder: ir.IRBuilder, data: ir.Value, offset: ir.Value, vector: ir.Value) -> None:
    """Put a vector there."""
    builder.store(vector, builder.bitcast(builder.gep(data, [offset]), VECTOR.as_pointer()), align=8)


def _at_address(builder: ir.IRBuilder, address: ir.Value, result: ir.Type, arguments: Sequence[ir.Type]) -> ir.Value:
    return builder.inttoptr(address, ir.FunctionType(result, arguments).as_pointer())


def call_by_lane(builder: ir.IRBuilder, function: ir.Value, *vectors: ir.Value) -> ir.Value:
    """Apply a C function of floats to each lane. `function` may also be the address of one."""
    if function.type == INDEX:
        function = _at_address(builder, function, ir.DoubleType(), [ir.DoubleType()] * len(vectors))

    def entry(lane: int) -> ir.Value:
        return builder.call(function, [builder.extract_element(vector, INDEX(lane)) for vector in vectors])

    return by_lane(builder, entry)


def _data(builder: ir.IRBuilder, kind: types.Type, array: ir.Value) -> ir.Value:
    context = compiler.cpu_target.target_context
    return context.make_array(kind)(context, builder, array).data


def _cell(builder: ir.IRBuilder, kind: types.Type, array: ir.Value, row: ir.Value, column: ir.Value) -> ir.Value:
    """The offset of `array[row, column]`."""
    context = compiler.cpu_target.target_context
    width = builder.extract_value(context.make_array(kind)(context, builder, array).shape, 1)
    return builder.add(builder.mul(row, width), column)


# Lanes from a number, and complex lanes. `solvers.runtime.compiler` defines +, −, × and ÷.


@intrinsic
def spread(typing: Any, number: types.Type) -> Any:
    """A number in every lane."""
    return compiler.LANES(number), lambda _, builder, __, arguments: widen(builder, number, *arguments)


@intrinsic
def real_parts(typing: Any, value: types.Type) -> Any:
    """The real parts of complex lanes, in both halves. So a·b = a·real_parts(b) + times_i(a)·imaginary_parts(b)."""
    return _from_lanes(lambda builder, lanes: _pick(builder, lanes, lanes, 2 * _REAL_LANES))


@intrinsic
def imaginary_parts(typing: Any, value: types.Type) -> Any:
    """Their imaginary parts likewise."""
    return _from_lanes(lambda builder, lanes: _pick(builder, lanes, lanes, 2 * _IMAGINARY_LANES))


@intrinsic
def times_i(typing: Any, value: types.Type) -> Any:
    """Complex lanes times i."""
    order = _IMAGINARY_LANES + [WIDTH + lane for lane in _REAL_LANES]
    return _from_lanes(lambda builder, lanes: _pick(builder, builder.fneg(lanes), lanes, order))


def _from_lanes(instructions: Callable[[ir.IRBuilder, ir.Value], ir.Value]) -> Any:
    """The signature and the body of an intrinsic that takes lanes and gives lanes."""
    return compiler.LANES(compiler.LANES), lambda _, builder, __, arguments: instructions(builder, *arguments)


# Arrays that are `WIDTH` wide. A row is an index into all their other axes, flattened.


@intrinsic
def read(typing: Any, array: types.Type, row: types.Type) -> Any:
    """One row of an array."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return read_at(builder, _data(builder, array, arguments[0]), builder.mul(arguments[1], INDEX(WIDTH)))

    return compiler.LANES(array, types.intp), build


@intrinsic
def write(typing: Any, array: types.Type, row: types.Type, value: types.Type) -> Any:
    """Fill one row of an array with lanes, or with one number."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        offset = builder.mul(arguments[1], INDEX(WIDTH))
        write_at(builder, _data(builder, array, arguments[0]), offset, widen(builder, value, arguments[2]))

    return types.void(array, types.intp, value), build


# C functions, such as those of `codegen.callback`, by their addresses.


@intrinsic
def call(typing: Any, address: types.Type, *kinds: types.Type) -> Any:
    """Run a C function that returns nothing. It gets arrays as pointers to their data, and numbers as they are."""
    return _c_call(types.void, kinds)


@intrinsic
def returned_by(typing: Any, address: types.Type, *kinds: types.Type) -> Any:
    """Likewise for one that returns a float."""
    return _c_call(types.float64, kinds)


def _c_call(result: types.Type, kinds: Sequence[types.Type]) -> Any:
    """The signature and the body of those intrinsics."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value | None:
        address, together = arguments
        passed = []
        for i, kind in enumerate(kinds):
            value = builder.extract_value(together, i)
            passed.append(_data(builder, kind, value) if isinstance(kind, types.Array) else value)
        returned = ir.VoidType() if result == types.void else ir.DoubleType()
        answer = builder.call(_at_address(builder, address, returned, [value.type for value in passed]), passed)
        return None if result == types.void else answer

    return result(types.intp, types.StarArgTuple.from_types(kinds)), build


# Wider arrays of two axes, `WIDTH` columns at a time.


@intrinsic
def load(typing: Any, array: types.Type, row: types.Type, column: types.Type) -> Any:
    """`array[row, column : column + WIDTH]`."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return read_at(builder, _data(builder, array, arguments[0]), _cell(builder, array, *arguments))

    return compiler.LANES(array, types.intp, types.intp), build


@intrinsic(prefer_literal=True)
def load_rows(typing: Any, array: types.Type, row: types.Type, column: types.Type, count: Any) -> Any:
    """A tuple of `load` from `count` rows, where `count` is a constant."""
    result = types.Tuple([compiler.LANES] * count.literal_value)

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        source, first, start, _ = arguments
        cells = [_cell(builder, array, source, builder.add(first, INDEX(i)), start) for i in range(len(result))]
        data = _data(builder, array, source)
        return context.make_tuple(builder, result, [read_at(builder, data, cell) for cell in cells])

    return result(array, types.intp, types.intp, count), build


@intrinsic
def store(typing: Any, array: types.Type, row: types.Type, column: types.Type, rows: Any) -> Any:
    """Write a tuple of lanes or numbers to the rows from `row` on."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        target, first, start, values = arguments
        for i, kind in enumerate(rows.types):
            cell = _cell(builder, array, target, builder.add(first, INDEX(i)), start)
            vector = widen(builder, kind, builder.extract_value(values, i))
            write_at(builder, _data(builder, array, target), cell, vector)

    return types.void(array, types.intp, types.intp, rows), build


@intrinsic(prefer_literal=True)
def gather(typing: Any, ring: Any, now: Any, lags: Any, row: Any, column: Any, count: Any) -> Any:
    """In each lane, `count` samples back from `ring[now − lags[row, column + lane], lane]`.

    The ring's length is a power of two, and `count` is a constant.
    """
    result = types.UniTuple(compiler.LANES, count.literal_value)

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        first_lag = builder.gep(_data(builder, lags, arguments[2]), [_cell(builder, lags, *arguments[2:5])])
        samples = context.make_array(ring)(context, builder, arguments[0])
        mask = builder.sub(builder.extract_value(samples.shape, 0), INDEX(1))

        def entry(back: int, lane: int) -> ir.Value:
            lag = builder.add(builder.load(builder.gep(first_lag, [INDEX(lane)])), INDEX(back))
            slot = builder.and_(builder.sub(arguments[1], lag), mask)
            return builder.load(builder.gep(samples.data, [builder.add(builder.mul(slot, INDEX(WIDTH)), INDEX(lane))]))

        return context.make_tuple(builder, result, [by_lane(builder, partial(entry, i)) for i in range(len(result))])

    return result(ring, types.intp, lags, types.intp, types.intp, count), build

"""Named tuples that kernels hand to each other as one pointer.

Numba passes a tuple as all its entries, and an array as seven numbers or more. A record of fifty arrays thus costs
hundreds of instructions at each call and each read of a field. LLVM removes them again, which takes it seconds.
"""

from __future__ import annotations

import hashlib
from functools import cache
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.core.datamodel import DataModelManager
from numba.core.imputils import impl_ret_borrowed
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate

_WORD = ir.IntType(64)
_RECORDS = (types.NamedTuple, types.NamedUniTuple)


class Reference(types.Type):
    """The address of a named tuple's fields, which lie one after another in whole words. Only fields can be read."""

    def __init__(self, record: Any) -> None:
        self.record = record
        self.fields: dict[str, types.Type] = dict(zip(record.fields, record.types, strict=True))
        # Names of types go into the names of functions, so this one is short.
        super().__init__(record.instance_class.__name__ + hashlib.sha256(repr(self.fields).encode()).hexdigest()[:16])

    @property
    def key(self) -> types.Type:
        return self.record


@extending.register_model(Reference)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: types.Type) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@cache
def _words(kind: types.Type) -> int:
    if isinstance(kind, _RECORDS):
        return sum(_words(part) for part in kind.types)
    context = cpu_target.target_context
    return -(-context.get_abi_sizeof(context.get_value_type(kind)) // 8)


def _place(builder: ir.IRBuilder, record: Any, start: ir.Value, position: int) -> ir.Value:
    """The address of one field."""
    return builder.gep(start, [_WORD(sum(map(_words, record.types[:position])))], inbounds=True)


def _store(builder: ir.IRBuilder, kind: types.Type, value: ir.Value, place: ir.Value) -> None:
    if isinstance(kind, _RECORDS):
        for i, part in enumerate(kind.types):
            _store(builder, part, builder.extract_value(value, i), _place(builder, kind, place, i))
    else:
        builder.store(value, builder.bitcast(place, value.type.as_pointer()), align=8)


@extending.intrinsic
def by_reference(typing: Any, record: Any) -> Any:
    """A reference to a copy of a kernel's argument, which holds until that kernel returns."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        space = cgutils.alloca_once(builder, ir.ArrayType(_WORD, _words(record)))
        start = builder.bitcast(space, _WORD.as_pointer())
        _store(builder, record, arguments[0], start)
        return start

    return Reference(record)(record), build


@extending.infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> types.Type | None:  # type: ignore[override]
        kind = reference.fields.get(name)
        return Reference(kind) if isinstance(kind, _RECORDS) else kind


@extending.lower_getattr_generic(Reference)
def _field(context: Any, builder: ir.IRBuilder, reference: Reference, start: ir.Value, name: str) -> ir.Value:
    kind = reference.fields[name]
    place = _place(builder, reference.record, start, reference.record.fields.index(name))
    if isinstance(kind, _RECORDS):
        return place
    value_type = context.get_value_type(kind)
    value = builder.load(builder.bitcast(place, value_type.as_pointer()), align=8, typ=value_type)
    return impl_ret_borrowed(context, builder, kind, value)

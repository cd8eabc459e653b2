"""pydantic types for the values of a spec. An error is one line: the key, what it holds and what it should hold."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    Strict,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from solvers import InputError
from solvers.parameters import unknown_name

MOST_CELLS = 100_000_000

_Value = TypeVar("_Value")

Number = Annotated[float, Strict()]
"""A real number. `true` and "1" are none."""

_NUMBER = TypeAdapter(Number)

Whole = Annotated[int, BeforeValidator(_NUMBER.validate_python)]
"""A whole number, which may be written 1e3."""


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | range | np.ndarray) else [given]


OneOrMore = Annotated[list[_Value], Field(min_length=1), BeforeValidator(_as_list)]
"""A list that is not empty; one item may stand for it."""


def instance_of(*classes: type) -> PlainValidator:
    """Takes such an object as it is. pydantic's own `InstanceOf` would evaluate a dataclass's annotations."""

    def validate(given: object) -> object:
        if not isinstance(given, classes):
            raise ValueError("it is of another class")
        return given

    return PlainValidator(validate)


def must_be(expected: str) -> WrapValidator:
    """Report any fault of the annotated type, however deep, as "... must be `expected`"."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise PydanticCustomError("must_be", "{expected}", {"expected": expected}) from None

    return WrapValidator(validate)


def between(least: int, most: int) -> PlainValidator:
    """The bounds of a `Whole`."""
    bounded = TypeAdapter(
        Annotated[Whole, Field(ge=least, le=most), must_be(f"a whole number from {least} to {most:,}")]
    )
    return PlainValidator(lambda value: bounded.validate_python(value))


def matching(pattern: str) -> StringConstraints:
    """Text that is of this form from its first character to its last."""
    return StringConstraints(strict=True, pattern=re.compile(rf"\A(?:{pattern})\Z", re.ASCII))


def dotted(table: Any) -> Any:
    """A table with names such as "plant.c", which TOML reads as the key c of a table plant unless they are quoted."""
    if not isinstance(table, Mapping):
        return table
    flat: dict[Any, Any] = {}
    for name, value in table.items():
        nested = isinstance(value, Mapping) and len(value) > 0
        entries = {f"{name}.{inner}": item for inner, item in value.items()} if nested else {name: value}
        for twice in entries.keys() & flat.keys():
            raise InputError(f"{twice} is set twice, with and without quotes; keep one")
        flat |= entries
    return flat


class TomlTable(BaseModel):
    """A TOML table with fixed keys. A subclass gives its name as `title`."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        """This comes first, so that a misspelt key is not reported as a missing one."""
        for name in given if isinstance(given, Mapping) else ():
            if name not in cls.model_fields:
                raise unknown_name(f"key in [{cls.model_config['title']}]:", str(name), cls.model_fields)
        return given


def check(kind: TypeAdapter[_Value], value: Any, key: str = "") -> _Value:
    """The value as `kind` converts it, or an `InputError` for its first fault. `key` is the value's name."""
    try:
        return kind.validate_python(value)
    except ValidationError as error:
        raise InputError(_worded(error.errors()[0], key)) from None


def _worded(fault: ErrorDetails, key: str) -> str:
    if fault["type"] == "value_error":
        return str(fault["ctx"]["error"])
    path = [str(part) for part in (key, *fault["loc"]) if part != ""]
    place = f"a name in {'.'.join(path[:-2])}" if path[-1] == "[key]" else ".".join(path)
    value = fault["input"]
    if isinstance(value, list) and not value:
        return f"{place} is an empty list; give it a value or remove it"
    if fault["type"] in ("dict_type", "model_type"):
        return f"{place} is {reprlib.repr(value)}, but it must be a table, written [{place}]"
    expected = fault["msg"].removeprefix("Input should be ")
    return f"{place} is {reprlib.repr(value)}, but it must be {expected}"

"""Checks on the values of a spec. Each error names the key, what it holds and what it should hold."""

from __future__ import annotations

import numbers
import re
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bench.settings import parse_values
from solvers import Array, InputError
from solvers.parameters import unknown_name

MOST_CELLS = 100_000_000


def wrong(key: str, value: Any, expected: str) -> InputError:
    """The error for a value of the wrong kind."""
    return InputError(f"{key} is {reprlib.repr(value)}, but it must be {expected}")


def table(key: str, value: Any, valid: Iterable[str] | None = None) -> Mapping[str, Any]:
    """A table, with no keys but the `valid` ones if those are given."""
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise wrong(key, value, f"a table, written [{key}]")
    if valid is not None:
        for name in sorted(value.keys() - set(valid)):
            raise unknown_name(f"key in [{key}]:", name, valid)
    return value


def listed(key: str, value: Any) -> list[Any]:
    """A list that is not empty; one item may stand for it."""
    items = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
    if not items:
        raise InputError(f"{key} is an empty list, which leaves no cells; give it a value or remove it")
    return items


def is_number(value: Any) -> bool:
    """Whether the value is a real number that a float can hold. `true` is none."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and not abs(value) > 1e308  # type: ignore[operator]


def number_list(key: str, value: Any) -> Array:
    """The numbers of a list, of one number, or of text such as "0.05:0.4:8:log"."""
    if not isinstance(value, str):
        for item in listed(key, value):
            if not is_number(item):
                raise wrong(key, value, 'a finite number, a list of them, or a range such as "1:10:4"')
    return parse_values(key, value, MOST_CELLS)


def count(key: str, value: Any, least: int, most: int) -> int:
    """A whole number from `least` to `most`."""
    if not (is_number(value) and least <= value <= most and value % 1 == 0):
        raise wrong(key, value, f"a whole number from {least} to {most:,}")
    return int(value)


def text(key: str, value: Any, pattern: str, expected: str) -> str:
    """Text of the form `pattern`."""
    if not (isinstance(value, str) and re.fullmatch(pattern, value, re.ASCII)):
        raise wrong(key, value, expected)
    return value

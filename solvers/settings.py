"""From the names that users type to a full batch, and from a batch's keys back to the columns of the rows.

Every setting has a scope, as in `plant.c` or `law.c`. The bare name serves wherever only one scope has it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeVar
from unicodedata import normalize

import numpy as np
from numpy.typing import ArrayLike

from solvers.parameters import Array, Parameter, Values, unknown_name
from solvers.status import InputError

Value = TypeVar("Value")

AUTO = "auto"
"""The value that asks for a setting to be chosen from the plant. In a batch it is NaN."""

PAPER_SETTINGS: Mapping[str, float] = {
    "omega": 10,
    "a": 0.2,
    "K": 0.2,
    "c": 10,
    "law.k": 0.4,
    "law.ki": 0.05,
    "law.lam": 0.05,
    "horizon": 120,
    "solver.horizon": 10,
    "solver.tolerance": 1e-6,
    "scaled": 0,
}
"""The defaults of the built-in plants. Any other plant has these chosen for it."""


def resolve(parameters: Collection[Parameter], name: str) -> Parameter:
    """The parameter that a bare or scoped name stands for."""
    found = {p.key: p for p in parameters if name in (p.name, p.scoped_name)}
    if not found:  # Python itself turns the micro sign of a keyword into Greek mu.
        typed = normalize("NFKC", str(name))
        found = {p.key: p for p in parameters if typed in (normalize("NFKC", p.name), normalize("NFKC", p.scoped_name))}
    if not found:
        raise unknown_name("parameter", name, column_names(parameters).values())
    if len(found) > 1:
        choices = " or ".join(f"{p.scoped_name} ({p.meaning})" for p in found.values())
        raise InputError(f"{name} is the name of more than one setting; write {choices}")
    return found.popitem()[1]


def column_names(parameters: Iterable[Parameter], taken: Collection[str] = ()) -> dict[str, str]:
    """The name under which each key is shown: bare, unless two settings share it or a result has `taken` it."""
    by_key = {parameter.key: parameter for parameter in parameters}
    uses = Counter(parameter.name for parameter in by_key.values())
    return {
        key: parameter.scoped_name if uses[parameter.name] > 1 or parameter.name in taken else parameter.name
        for key, parameter in by_key.items()
    }


def complete(
    parameters: Iterable[Parameter], given: Mapping[str, ArrayLike], defaults: Mapping[str, float]
) -> dict[str, Array]:
    """Make a batch from numbers and equally long lists, filling in a plant's `defaults` and then each one's own.

    A batch can be given again: beside `plant.c`, the bare `c` can only be the other setting of that name.
    """
    listed = tuple(parameters)
    by_key = {parameter.key: parameter for parameter in reversed(listed)}
    arrays: dict[str, Array] = {}
    for name, value in given.items():
        is_key = name in by_key and (f"plant.{name}" in given or f"plant.{name}" not in by_key)
        parameter = by_key[name] if is_key else resolve(listed, name)
        if parameter.key in arrays:
            raise InputError(f"{parameter.scoped_name} is set twice, with and without its scope; keep one")
        arrays[parameter.key] = _numbers(parameter, name, value)
    shape = _common_shape(arrays)

    values: dict[str, Array] = {}
    for key in dict.fromkeys(parameter.key for parameter in listed):
        parameter = by_key[key]
        default = parameter.default
        if not parameter.firm:
            default = defaults.get(parameter.scoped_name, defaults.get(key, default))
        stated = arrays.get(key, arrays.get(parameter.follows, default))
        chosen = _derived(stated, values) if callable(stated) else stated
        column = np.asarray(chosen, float)
        values[key] = column.reshape(1).copy() if shape == (1,) else np.broadcast_to(column, shape)
    return values


def with_choices(parameters: Iterable[Parameter], values: Values, choices: Mapping[str, Array]) -> dict[str, Array]:
    """The batch with `choices` in place of NaN, and then the defaults that follow from other settings."""
    filled = dict(values)
    for key, choice in choices.items():
        filled[key] = np.where(np.isnan(filled[key]), choice, filled[key])
    for parameter in parameters:
        if callable(parameter.default) and is_open(filled[parameter.key]):
            column = filled[parameter.key]
            filled[parameter.key] = np.where(np.isnan(column), _derived(parameter.default, filled), column)
    return filled


def by_scoped_name(parameters: Iterable[Parameter], given: Mapping[str, Value]) -> dict[str, Value]:
    """Some of a batch's columns under names that `complete` cannot mistake."""
    names = {parameter.key: parameter.scoped_name for parameter in parameters}
    return {names[key]: value for key, value in given.items()}


def by_bare_name(values: Values) -> dict[str, Array]:
    """A batch as the functions in a plant's file read it. A parameter named like a setting keeps its scope there."""
    return {**{key.removeprefix("plant."): column for key, column in values.items()}, **values}


def is_open(column: Array) -> bool:
    """Whether any member has left this setting to be chosen."""
    is_uniform = len(column) == 1 or (len(column) > 0 and column.strides == (0,))
    return math.isnan(column[0]) if is_uniform else bool(np.isnan(column).any())


def _derived(default: Callable[[Values], ArrayLike], values: Values) -> ArrayLike:
    with np.errstate(all="ignore"):
        return default(by_bare_name(values))


def _numbers(parameter: Parameter, name: str, value: ArrayLike) -> Array:
    if isinstance(value, str) and value == AUTO:
        if not parameter.automatic:
            raise InputError(f"{name} cannot be {AUTO!r}, because nothing chooses it; give a number")
        return np.full(1, np.nan)
    try:
        return np.atleast_1d(np.asarray(value, float))
    except (TypeError, ValueError):
        raise InputError(f"{name}={value!r} is not a number or a list of numbers") from None


def _common_shape(arrays: Values) -> tuple[int, ...]:
    shapes = {array.shape for array in arrays.values()} - {(1,)}
    if len(shapes) > 1 or any(len(shape) > 1 or shape == (0,) for shape in shapes):
        found = ", ".join(f"{key.removeprefix('plant.')} has shape {array.shape}" for key, array in arrays.items())
        raise InputError(f"each parameter needs one value, or one per member, but {found}")
    return shapes.pop() if shapes else (1,)

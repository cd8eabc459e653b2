"""Named numbers, and batches of them: one float64 array per name, one entry per member."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from solvers.status import Index, InputError, Verdicts

Array = NDArray[Any]
"""A NumPy array of any type. In a batch, its first axis is the member."""
Values = Mapping[str, Array]
"""A batch: arrays of one length, by `Parameter.key`. They may be read-only views."""


@dataclass(frozen=True)
class Domain:
    """The numbers that a parameter may take; `text` completes the sentence "it must be ..."."""

    text: str
    holds: Callable[[Array], Array]
    whole: bool = False


def between(low: float, high: float) -> Domain:
    """Real numbers from `low` to `high`."""
    return Domain(f"between {low:g} and {high:g}", lambda v: (v >= low) & (v <= high))


def whole(low: int, high: int) -> Domain:
    """Whole numbers from `low` to `high`."""
    return Domain(f"a whole number from {low} to {high}", lambda v: (v >= low) & (v <= high) & (v % 1 == 0), whole=True)


REAL = Domain("finite", np.isfinite)
POSITIVE = Domain("positive", lambda v: v > 0)
"""The `domain` of a `Parameter` that must be above zero."""
NON_NEGATIVE = Domain("zero or positive", lambda v: v >= 0)
"""The `domain` of a `Parameter` that must not be below zero."""
NON_ZERO = Domain("other than zero", lambda v: v != 0)
SWITCH = Domain("0 (off) or 1 (on)", lambda v: (v == 0) | (v == 1), whole=True)


@dataclass(frozen=True)
class Parameter:
    """A number that the user can set.

    `default` is a number, or a function of the parameters listed before this one. NaN means that the code
    that uses the parameter chooses the value. A `static` parameter changes array shapes or compiled code, so
    members that differ in it run in separate batches. `scope` tells apart settings that share a name: it is
    "plant", "dither", "map", "law", "method", "loop" or "solver". One that `follows` the key of another takes what
    the user gives for that, unless it is given itself. A `firm` default stands even where the plant has one.
    """

    name: str
    default: float | Callable[[Values], ArrayLike]
    meaning: str = ""
    domain: Domain = REAL
    static: bool = False
    scope: str = "loop"
    follows: str = ""
    firm: bool = False

    @cached_property
    def scoped_name(self) -> str:
        """Such as `plant.c`: the name to use where two scopes share the bare one."""
        return f"{self.scope}.{self.name}"

    @cached_property
    def key(self) -> str:
        """Its name in a batch. A plant's parameters keep their scope there, so they can have any name."""
        return self.scoped_name if self.scope == "plant" else self.name

    @property
    def automatic(self) -> bool:
        """Whether it can be left as NaN, to be chosen."""
        return callable(self.default) or bool(np.isnan(self.default))

    def at(self, default: float | Callable[[Values], ArrayLike]) -> Parameter:
        """The same parameter with another default."""
        return replace(self, default=default)


def in_scope(scope: str, parameters: Iterable[Parameter]) -> tuple[Parameter, ...]:
    """The same parameters under another scope."""
    return tuple(replace(parameter, scope=scope) for parameter in parameters)


OMEGA = Parameter("omega", np.nan, "dither frequency in rad/s", POSITIVE, scope="dither")
AMPLITUDE = Parameter("a", np.nan, "amplitude of the sine that must arrive at the output", POSITIVE, scope="dither")
OPERATING_POINT = Parameter("r", 0.0, "operating point: the mean of the output", scope="dither")
SEED = Parameter("seed", 0, "random seed", whole(0, 2**32 - 1))


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """The error for a name that is not among the valid ones: it gives the nearest, and lists them all."""
    names = list(valid)
    nearest = [v for v in names if v.lower() == name.lower()] or difflib.get_close_matches(name, names, 1)
    hint = f" (did you mean {nearest[0]!r}?)" if nearest else ""
    return InputError(f"unknown {kind} {name!r}{hint}; choose from {', '.join(names)}")


@np.errstate(invalid="ignore")
def check_domains(parameters: Iterable[Parameter], values: Values) -> Verdicts:
    """Refuse the members that have a value outside its parameter's domain."""
    verdicts = Verdicts.passing(size(values))
    for parameter in parameters:
        column = values[parameter.key]
        sample = column[:1] if _is_repeated(column) else column
        good = parameter.domain.holds(sample) & np.isfinite(sample)
        if parameter.automatic:
            good |= np.isnan(sample)
        if good.all():
            continue

        def reason(i: int, parameter: Parameter = parameter) -> str:
            name = parameter.name
            if np.isnan(values[parameter.key][i]):
                return f"nothing chooses {name}, so it cannot be auto or NaN; give a number"
            return f"{name}={values[parameter.key][i]:g} is out of range: {name} must be {parameter.domain.text}"

        verdicts.refuse(~good, reason)
    return verdicts


def size(values: Values) -> int:
    """The number of members in a batch."""
    return len(next(iter(values.values())))


def take(values: Values, members: Index) -> dict[str, Array]:
    """The members at an index array, mask or slice. A column that repeats one value still takes no memory."""
    count = len(np.empty(size(values), bool)[members])
    return {
        key: _repeated(column, count) if _is_repeated(column) else column[members] for key, column in values.items()
    }


def _is_repeated(column: Array) -> bool:
    """Whether the column is one value broadcast to all members."""
    return column.strides == (0,)


def _repeated(column: Array, count: int) -> Array:
    """Slicing is ten times as fast as broadcasting anew."""
    return column[:count] if count <= len(column) else np.broadcast_to(column[:1], count)


def distinct(values: Values, names: Iterable[str]) -> tuple[Array, Array]:
    """Find the members that differ in `names`: (one index per kind, each member's position in that index)."""
    count = size(values)
    first = np.zeros(min(count, 1), np.intp)
    kinds = np.zeros(count, np.intp)
    for name in names:
        column = values[name]
        if len(first) < count and not _is_repeated(column) and (column != column[0]).any():
            # Each kind so far is split by this column's values.
            levels, codes = np.unique(column, return_inverse=True)
            _, first, kinds = np.unique(kinds * len(levels) + codes, return_index=True, return_inverse=True)
    return first, kinds


def groups(values: Values, names: Iterable[str]) -> Iterator[Array]:
    """The indices of each set of members that agree in `names`."""
    _, kinds = distinct(values, names)
    if len(kinds):
        order = np.argsort(kinds, kind="stable")
        yield from np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1)


def chunks(count: int, most: int) -> Iterator[slice]:
    """Cut `count` members into consecutive chunks of at most `most`, which bounds the memory of the work on each."""
    return (slice(start, min(start + most, count)) for start in range(0, count, most))

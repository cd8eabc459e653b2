"""The settings of a plant with several inputs, whose dither gives the outputs Θᵢ = rᵢ + aᵢ sin fᵢωt.

Input i, counted from 1, has the settings `f_i`, `a_i` and `r_i`. Each fᵢ is a whole number, so the dither has the
period 2π/ω, and is a `Dither` with one table of harmonics for each input. A planner must reach `wanted_outputs`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from solvers.parameters import AMPLITUDE, OMEGA, OPERATING_POINT, Array, Parameter, Values, size, whole
from solvers.status import InputError

MOST_INPUTS = 8

MOST_MULTIPLE = 256

_MULTIPLE = Parameter(
    "f", np.nan, "frequency as a multiple of omega", whole(1, MOST_MULTIPLE), static=True, scope="dither"
)


def check_input_count(count: int) -> None:
    if count > MOST_INPUTS:
        raise InputError(f"{count} inputs are past the limit of {MOST_INPUTS}; hold some of them constant")


def indexed(name: str, *inputs: int) -> str:
    """The name of a setting or a figure for the inputs at these indices: ("H", 0, 1) gives "H_12"."""
    return f"{name}_{''.join(str(i + 1) for i in inputs)}"


def for_each_input(names: Sequence[str], count: int) -> tuple[str, ...]:
    """The names of figures that each input has for itself."""
    return tuple(names) if count == 1 else tuple(indexed(name, i) for name in names for i in range(count))


def for_input(parameter: Parameter, i: int) -> Parameter:
    """A parameter as that of the input at index i."""
    return replace(parameter, name=indexed(parameter.name, i), meaning=f"input {i + 1}: {parameter.meaning}")


def shared_and_each(parameter: Parameter, count: int) -> tuple[Parameter, ...]:
    """A parameter that sets all inputs at once and is otherwise left open, then that of each input."""
    return with_shared(parameter, [for_input(parameter, i) for i in range(count)])


def with_shared(parameter: Parameter, each: Sequence[Parameter]) -> tuple[Parameter, ...]:
    """The same, for inputs that have their own defaults."""
    shared = replace(parameter, default=np.nan, meaning=f"sets {', '.join(own.name for own in each)} at once")
    return (shared, *(replace(own, default=partial(_shared_or, shared.key, own), follows=shared.key) for own in each))


def _shared_or(key: str, own: Parameter, values: Values) -> Array:
    default = own.default(values) if callable(own.default) else own.default
    return np.where(np.isnan(values[key]), default, values[key])


@cache
def dither_settings(count: int) -> tuple[Parameter, ...]:
    """ω, the amplitudes, the operating points and, for several inputs, the multiples of ω."""
    if count == 1:
        return OMEGA, AMPLITUDE, OPERATING_POINT
    return (
        replace(OMEGA, meaning="base frequency in rad/s, of which each input's is a multiple"),
        *(for_input(_MULTIPLE, i) for i in range(count)),
        *shared_and_each(AMPLITUDE, count),
        *shared_and_each(OPERATING_POINT, count),
    )


def per_input(values: Values, name: str, count: int) -> Array:
    """A setting of each input, of shape (members, inputs). With one input it has its plain name, and f is 1."""
    if count == 1:
        return np.ones((size(values), 1)) if name == "f" else values[name][:, None]
    return np.stack([values[indexed(name, i)] for i in range(count)], axis=1)


def by_input(name: str, table: Array) -> dict[str, Array]:
    """The columns of a table of shape (members, inputs), under their names. It undoes `per_input`."""
    return {indexed(name, i): column for i, column in enumerate(table.T)}


def fastest_frequency(values: Values) -> Array:
    """The highest fᵢω of each member; with one input, ω."""
    multiples = [values[key] for key in (indexed("f", i) for i in range(MOST_INPUTS)) if key in values]
    return values["omega"] * np.max(multiples, axis=0) if multiples else values["omega"]


def wanted_outputs(values: Values, count: int, harmonics: int = 0) -> Array:
    """The harmonics of rᵢ + aᵢ sin fᵢωt, of shape (members, outputs, harmonics): as many as they need, or as asked."""
    multiples = per_input(values, "f", count).astype(int)
    wanted = np.zeros((*multiples.shape, max(harmonics, multiples.max() + 1)), complex)
    wanted[..., 0] = per_input(values, "r", count)
    np.put_along_axis(wanted, multiples[..., None], -1j * per_input(values, "a", count)[..., None], axis=2)
    return wanted


def spread_out(settings: Mapping[str, object], count: int) -> dict[str, object]:
    """A plant's own defaults, with a list as one setting for each input, and a symmetric matrix as its upper half."""
    found: dict[str, object] = {}
    for name, value in settings.items():
        if count == 1 or not isinstance(value, list | tuple | np.ndarray):
            found[name] = value
            continue
        table = np.array(value, object)
        if table.shape == (count,):
            found |= {indexed(name, i): entry for i, entry in enumerate(table)}
        elif table.shape == (count, count) and (table == table.T).all():
            found |= {indexed(name, i, j): table[i, j] for i, j in pairs(count)}
        else:
            raise InputError(
                f"the default of {name!r} must be a number, a list with one for each of the {count} inputs, "
                f"or a symmetric {count} by {count} matrix"
            )
    return found


def pairs(count: int) -> list[tuple[int, int]]:
    """The indices of the upper half of a matrix, row by row."""
    return [(i, j) for i in range(count) for j in range(i, count)]

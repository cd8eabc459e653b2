"""From what users type to a batch: `10`, `5,10,20` or `LOW:HIGH:COUNT[:log]` for each name, crossed into a grid."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from solvers import Array, InputError, Parameter
from solvers.settings import AUTO

MOST_MEMBERS = 5_000_000
"""The largest batch that one process holds. Larger grids are for `espinn sweep`."""

_FORMS = "write 10, or 5,10,20, or LOW:HIGH:COUNT, or LOW:HIGH:COUNT:log"
_ONE_NUMBER_WITH_A_COMMA = re.compile(r"\d,0\d|^\s*[-−]0,\d")
"""Nobody writes a list as 1,000 or 0,05 or -0,5."""


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Split each `NAME=VALUES` of the command line."""
    settings: dict[str, str] = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not (name and equals):
            raise InputError(f"--set {assignment!r} is not NAME=VALUES; write, for example, --set omega=10")
        if name in settings:
            raise InputError(f"{name} is set twice; give all its values at once, as in {name}={settings[name]},{text}")
        settings[name] = text
    return settings


def parse_values(name: str, given: Any, most: int = MOST_MEMBERS) -> Array:
    """The finite numbers that `given` stands for: a number, a list of them, or text in one of the forms above.

    `auto` gives NaN, which leaves the setting to be chosen.
    """
    if isinstance(given, str) and ":" in given:
        return _parse_range(name, given, most)
    automatic: Array = np.zeros(1, bool)
    items = given
    if isinstance(given, str):
        if _ONE_NUMBER_WITH_A_COMMA.search(given):
            raise _comma_error(name, given)
        items = [item.strip() for item in given.replace("−", "-").split(",")]
    if isinstance(items, list | tuple) and any(isinstance(item, str) for item in items):
        automatic = np.array([isinstance(item, str) and item == AUTO for item in items])
        items = [0 if is_auto else item for item, is_auto in zip(items, automatic, strict=True)]
    try:
        numbers = np.atleast_1d(items)
        # NumPy would drop an imaginary part, and read a date as a count of days.
        numbers = numbers.astype(float, casting="same_kind" if numbers.dtype.kind in "cmM" else "unsafe", copy=False)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name}={given!r:.200} is not a number or a list of numbers; {_FORMS}") from None
    if numbers.ndim != 1 or not len(numbers):
        raise InputError(f"{name} needs one number or a flat list of them, but it has shape {numbers.shape}")
    if not np.isfinite(numbers).all():
        raise InputError(f"{name}={numbers[~np.isfinite(numbers)][0]} is not finite; give a finite number")
    return np.where(automatic, np.nan, numbers) if automatic.any() else numbers


def check_decimal_comma(parameter: Parameter, name: str, given: object) -> None:
    """Refuse `0,5` where 0 is out of range: it is then far more likely a half than a list."""
    reads_as_decimal = isinstance(given, str) and re.fullmatch(r"0,\d+([eE][-+]?\d+)?", given.strip())
    if reads_as_decimal and not parameter.domain.whole and not parameter.domain.holds(np.zeros(1))[0]:
        raise _comma_error(name, str(given))


def _comma_error(name: str, text: str) -> InputError:
    return InputError(
        f"{name}={text!r:.200}: a comma separates the values of a list; write decimals with a point, as in 0.5, "
        "and thousands without a mark, as in 1000"
    )


def _parse_range(name: str, text: str, most: int) -> Array:
    def malformed(cause: str) -> InputError:
        return InputError(f"{name}={text!r} is a malformed range: {cause}; {_FORMS}")

    if "," in text:
        raise malformed("it takes no comma, so write decimals with a point")
    parts = [part.strip() for part in text.replace("−", "-").split(":")]
    if len(parts) < 3 or parts[3:] not in ([], ["log"]):
        raise malformed("it needs three numbers, and only 'log' may follow them")
    try:
        low, high, count = map(float, parts[:3])
    except ValueError:
        raise malformed("LOW, HIGH and COUNT must be numbers") from None
    if not math.isfinite(high - low):
        raise malformed("its ends must be finite")
    if not (count.is_integer() and count >= 1 + (low != high)):
        raise malformed("COUNT must be a whole number, and at least 2 to hold both ends")
    is_logarithmic = parts[3:] == ["log"]
    if is_logarithmic and not np.sign(low) * np.sign(high) > 0:
        raise malformed("a log range may not touch or cross zero")
    _check_count(int(count), most)
    with np.errstate(all="ignore"):
        if is_logarithmic:
            numbers = np.geomspace(low, high, int(count))
            return _without_round_off(numbers, np.abs(numbers))
        return _without_round_off(np.linspace(low, high, int(count)), max(abs(low), abs(high)))


def _without_round_off(numbers: Array, size: Array | float) -> Array:
    """So that 0.1:0.5:5 gives the very numbers of 0.1,0.2,0.3,0.4,0.5, and 16:256:5:log whole ones.

    A number is rounded to 12 digits of `size` only where the next three digits show it to be that short.
    """
    scale = 10.0 ** np.floor(12 - np.log10(size))
    short = np.round(numbers * scale) / scale + 0.0  # Adding zero turns −0 into 0.
    return np.where(np.abs(short - numbers) * scale < 1e-3, short, numbers)


def _check_count(count: int, most: int) -> None:
    if count > most:
        remedy = "use a smaller grid"
        if most == MOST_MEMBERS:
            remedy += ", or `espinn sweep`, which stores rows as it goes"
        raise InputError(f"a grid of {count:,} members is past the limit of {most:,}; {remedy}")


def grid(settings: Mapping[str, Any], cases: Any = None) -> dict[str, Array]:
    """Every combination of the settings' values; the last setting varies fastest.

    `cases`, a DataFrame or a mapping of equally long lists, holds values that go together, such as a Sobol sample.
    """
    axes = [{name: parse_values(name, given)} for name, given in settings.items()]
    if cases is not None:
        if not hasattr(cases, "keys"):
            raise InputError("cases must be a DataFrame or a mapping of lists, as in {'D': [1, 2], 'omega': [7, 3]}")
        paired = {name: parse_values(name, cases[name]) for name in cases}
        if twice := sorted(paired.keys() & settings.keys()):
            raise InputError(f"{twice[0]} is set twice, in cases and by itself; keep one")
        if len({len(column) for column in paired.values()}) != 1:
            raise InputError("cases needs at least one column, and all columns of one length")
        axes.insert(0, paired)
    shape = [len(next(iter(axis.values()))) for axis in axes]
    _check_count(math.prod(shape), MOST_MEMBERS)
    crossed = {}
    for i, axis in enumerate(axes):
        slower = math.prod(shape[:i])
        faster = math.prod(shape[i + 1 :])
        for name, column in axis.items():
            # A single value is left to broadcast.
            crossed[name] = column if len(column) == 1 else np.tile(column.repeat(faster), slower)
    return crossed

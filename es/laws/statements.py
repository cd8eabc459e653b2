"""A law's text, cut into statements. Their expressions are read by `es.laws.expressions`."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from es.laws.library import TEXTS
from solvers.parameters import unknown_name
from solvers.plant.notation import cleaned
from solvers.status import InputError

LONGEST = 20_000
"""Characters in a law."""

_HEAD = re.compile(r"([^\W\d]\w*) ?(?:\[([\w, ]+)\])? ?(')? ?=(?!=)(.*)")
"""Matches a statement. Its groups are the name, the indices, the prime and the right side."""

_FORMS = "write x = f, x' = f from x0, param k = 0.4 or use LAW"


class Place(NamedTuple):
    """Where a statement stands: its line's number and text, and the built-in law that it comes from, if any."""

    number: int
    line: str
    law: str = ""

    def __str__(self) -> str:
        law = f"the law {self.law}" if self.law else "the law"
        return f"line {self.number} of {law}"


class LawError(InputError):
    """A mistake in a law, on the line at `place`."""

    def __init__(self, message: str, place: Place | None = None) -> None:
        self.place = place
        super().__init__(f"{place}, {place.line!r:.120}: {message}" if place else message)


class Kind(Enum):
    """What a statement defines: `param k = 0.4`, `x = f` or `x' = f`."""

    SETTING = auto()
    SIGNAL = auto()
    STATE = auto()


class Statement(NamedTuple):
    """`name[indices] = value`. A state's `value` is its rate; a setting's is its default, and its comment `meaning`."""

    kind: Kind
    name: str
    indices: tuple[str, ...]
    value: ast.expr
    place: Place
    start: ast.expr | None = None
    meaning: str = ""


@lru_cache(maxsize=256)
def statements_of(text: str, law: str = "") -> dict[str, Statement]:
    """The statements by name, after those of the laws that the text uses. `law` is its name if it is built in."""
    if len(text) > LONGEST:
        raise InputError(f"the law is past the limit of {LONGEST:,} characters")
    inherited: dict[str, Statement] = {}
    own: dict[str, Statement] = {}
    for number, line in enumerate(text.lstrip().splitlines(), 1):
        code, _, comment = line.partition("#")
        place = Place(number, code.strip(), law)
        for piece in _pieces(code):
            if used := re.fullmatch(r"use ([^ =]+)", piece):
                parent = used[1]
                if parent not in TEXTS:
                    raise LawError(str(unknown_name("law", parent, TEXTS)), place)
                inherited |= statements_of(TEXTS[parent], parent)
                continue
            for statement in _read(piece, place, comment.strip()):
                if statement.name in own:
                    raise LawError(f"line {own[statement.name].place.number} defines {statement.name} already", place)
                own[statement.name] = statement
    return inherited | own


def _pieces(code: str) -> list[str]:
    """What stands between the semicolons of a line, with typographic primes made plain."""
    plain = cleaned(re.sub("[′’]", "'", code))
    return [piece.strip() for piece in plain.split(";") if piece.strip()]


def _read(piece: str, place: Place, comment: str) -> Iterator[Statement]:
    """One equation, or each of the settings after a `param`."""
    if not piece.startswith("param "):
        yield _equation(piece, place)
        return
    # A comma starts the next setting only where a name and "=" follow.
    for part in re.split(r", ?(?=\w+ ?(?:\[\w+\])? ?=(?!=))", piece.removeprefix("param ")):
        setting = _equation(part, place)
        if setting.kind is Kind.STATE or len(setting.indices) > 1:
            raise LawError("a setting is written param k = 0.4, or param k[i] = 0.4 for one per input", place)
        yield setting._replace(kind=Kind.SETTING, meaning=comment)


def _equation(piece: str, place: Place) -> Statement:
    head = _HEAD.fullmatch(piece)
    if not head:
        raise LawError(f"this is no statement; {_FORMS}", place)
    name, subscript, prime, right = head.groups()
    indices = tuple(index.strip() for index in subscript.split(",")) if subscript else ()
    if len(indices) > 2 or len(set(indices)) < len(indices) or not all(map(str.isidentifier, indices)):
        raise LawError(f"on the left, indices are one or two letters, as in {name}[i] or {name}[i,j]", place)
    value, *starts = re.split(r"\bfrom\b", right)
    most_starts = 1 if prime else 0
    if len(starts) > most_starts:
        raise LawError(f"only a state has a start, and only one: {name}' = f from x0", place)
    start = _tree(starts[0], place) if starts else None
    kind = Kind.STATE if prime else Kind.SIGNAL
    return Statement(kind, name, indices, _tree(value, place), place, start)


def _tree(text: str, place: Place) -> ast.expr:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of `1or 2`, which is refused later.
            return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        hint = "check the brackets, write products with *, and use no keyword of Python as a name"
        raise LawError(f"it cannot be read: {hint}", place) from None

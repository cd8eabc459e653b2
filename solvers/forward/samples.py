"""Sampled inputs, initial states and maps, and the CSV files that hold them."""

from __future__ import annotations

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from solvers.status import InputError

_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_COMMENT = re.compile(r"#(?![A-Z][A-Z/0]+[!?]?$)")  # Not a spreadsheet's error, such as #N/A or #DIV/0!.
_SCALED_UNIT = re.compile(
    r"[(\[/_ ]\s*([mµμun]s(?:ecs?)?|(?:milli|micro|nano)seconds?|"
    r"min(?:ute)?s?|h|hrs?|hours?|d|days?|[kcmµμun]m)\s*[)\]]?$",
    re.IGNORECASE,
)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

Rows = dict[int, list[str]]
"""The cells of a file, by line number."""


class Columns(NamedTuple):
    """What the two columns of a kind of file hold.

    Attributes:
        points, values: the headings by which each is known, in lower case.
        first, naming: for messages, what the first column is, and the headings to use.
        signal: whether the points are times or positions, which must increase and be in the plant's units.
    """

    points: tuple[str, ...]
    values: tuple[str, ...]
    first: str
    naming: str
    signal: bool


SIGNAL = Columns(
    ("t", "time", "x", "position"), ("theta", "θ", "input", "u"), "the time", "t and theta (or x and u)", signal=True
)
MAP_TABLE = Columns(("theta", "θ"), ("y",), "Theta", "Theta and y", signal=False)


@dataclass(frozen=True, eq=False)
class Samples:
    """Values at increasing points (times, or positions), joined by straight lines. `name` is used in errors."""

    points: NDArray[np.float64]
    values: NDArray[np.float64]
    name: str = "the samples"

    @classmethod
    def of(
        cls, points: ArrayLike, values: ArrayLike, name: str, lines: list[int] | None = None, ordered: bool = True
    ) -> Samples:
        """Checked samples. `lines` are their line numbers, if they come from a file.

        Unless they must be `ordered`, they are sorted, and repeated measurements at a point are averaged.
        """

        def place(i: int) -> str:
            return f"{name}, line {lines[i]}" if lines else f"{name}, entry {i}"

        try:
            at = np.array(points, float)
            found = np.array(values, float)
        except (TypeError, ValueError):
            raise InputError(f"{name} must be two lists of numbers: the points, then the values") from None
        if at.ndim != 1 or at.shape != found.shape or len(at) < 2:
            raise InputError(
                f"{name} needs at least two points and a value for each, but has {at.size} and {found.size}"
            )
        is_gap = ~np.isfinite(at + found)
        if is_gap.any():
            first = int(is_gap.argmax())
            raise InputError(f"{place(first)}: there is a gap in the values; fill it in, or remove that sample")
        if not ordered:
            at, which, repeats = np.unique(at, return_inverse=True, return_counts=True)
            found = np.bincount(which, found) / repeats
        steps_back = np.diff(at) <= 0
        if steps_back.any():
            i = int(steps_back.argmax()) + 1
            raise InputError(
                f"{place(i)}: {at[i]:g} follows {at[i - 1]:g}, so the samples are unsorted or repeated; "
                "sort them so that the first column increases"
            )
        return cls(at, found, name)


def read_samples(path: str | Path, columns: Columns = SIGNAL) -> Samples:
    """Two columns of a CSV file, with or without a header: the points, then the values."""
    try:
        text = Path(path).expanduser().read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if "\0" in text:
        raise InputError(f"cannot read {path}: it is not UTF-8 text; save it as CSV in UTF-8")
    try:
        tables = [_rows(text, delimiter) for delimiter in "\t;, "]
    except csv.Error as error:
        raise InputError(f"cannot read {path} as CSV: {error}") from None
    # The delimiter is the first under which some row has two numbers.
    table = next((table for table in tables if any(_numbers(cells) > 1 for cells in table.values())), None)
    if table is None:
        raise InputError(
            f"{path} has no row of two numbers; give {columns.first} in one column and the value in the next"
        )
    rows = _data(path, table, columns)
    _check_cells(path, rows, columns)
    numbers = np.array([[cell.replace(",", ".") for cell in cells] for cells in rows.values()], float)
    return Samples.of(numbers[:, 0], numbers[:, 1], str(path), list(rows), columns.signal)


def _rows(text: str, delimiter: str) -> Rows:
    """The text cut at this delimiter, without blank rows and comments."""
    reader = csv.reader(io.StringIO(text.replace("−", "-")), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return {line: cells for line, cells in rows if any(cells) and not _COMMENT.match(cells[0])}


def _numbers(cells: list[str]) -> int:
    """How many of the cells are numbers."""
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _data(path: str | Path, table: Rows, columns: Columns) -> Rows:
    """The rows under the titles and the header, in the columns that the header names, else in all that are used."""
    first = next(line for line, cells in table.items() if _numbers(cells) > 1)
    header_line = max((line for line, cells in table.items() if line < first and not _numbers(cells)), default=0)
    header = table.get(header_line, [])
    rows = {line: cells for line, cells in table.items() if line > header_line}

    filled = sorted({i for cells in rows.values() for i, cell in enumerate(cells) if cell})
    # A heading is known by its first word, so "time (s)" is "time".
    names = {i: re.split(r"[^\w]", heading.lower())[0] for i, heading in enumerate(header)}
    points = [i for i in filled if names.get(i) in columns.points]
    values = [i for i in filled if names.get(i) in columns.values] or [i for i in filled if i not in points]
    if columns.signal:
        for i in points or filled[:1]:
            _check_unit(path, header_line, header[i] if i < len(header) else "")
    for line, cells in rows.items():
        if header and any(cells[max(len(header), 2) :]):
            raise InputError(
                f"{path}, line {line} has more cells than the header; with decimal commas, separate them by semicolons"
            )
    chosen = points + values if len(points) == len(values) == 1 else filled
    return {line: [cells[i] if i < len(cells) else "" for i in chosen] for line, cells in rows.items()}


def _check_unit(path: str | Path, line: int, heading: str) -> None:
    """Refuse times or positions that say they are in a multiple of the base unit, since nothing converts them."""
    if unit := _SCALED_UNIT.search(heading):
        raise InputError(
            f"{path}, line {line}: the column {heading!r} is in {unit[1]}, but numbers are read as they stand, in "
            "the plant's units; convert them, or remove the unit from the header if the plant has the same"
        )


def _check_cells(path: str | Path, rows: Rows, columns: Columns) -> None:
    """Refuse rows that are not two numbers, and numbers whose point or comma could be read in two ways."""
    marked: dict[str, list[tuple[int, str]]] = {".": [], ",": []}
    for line, cells in rows.items():
        if any(cells[2:]):
            raise InputError(
                f"{path}, line {line} has more than two columns; name the two to use {columns.naming}, "
                "and with decimal commas separate the columns by semicolons"
            )
        for cell in cells[:2]:
            if not _NUMBER.fullmatch(cell):
                cause = f"{cell!r} is not a number" if cell else "a cell is empty"
                raise InputError(f"{path}, line {line}: {cause}, which leaves a gap; fill it in, or remove the row")
            if cell.count(".") + cell.count(",") > 1:
                raise InputError(f"{path}, line {line}: {cell!r} has a thousands separator; save numbers without one")
            for mark, found in marked.items():
                if mark in cell:
                    found.append((line, cell))
    if all(marked.values()):
        (line, cell) = marked["."][0]
        (other_line, other) = marked[","][0]
        raise InputError(
            f"{path} mixes decimal points ({cell!r}, line {line}) and commas ({other!r}, line {other_line}); "
            "use one decimal mark and no thousands separator"
        )
    if marked[","] and all(_GROUPED.fullmatch(cell) for _, cell in marked[","]):
        line, cell = marked[","][0]
        raise InputError(
            f"{path}, line {line}: the comma in {cell!r} could mark decimals or thousands; use decimal points "
            "and no thousands separator"
        )

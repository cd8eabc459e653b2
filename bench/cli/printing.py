"""Rows for people and for programs."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    import pandas as pd

MOST_LISTED = 30
_MOST_REASONS = 10
_ROWS_AT_ONCE = 10_000
"""So many rows at a time become Python objects, which bounds the memory that JSON takes."""

_STYLES = {"ok": "green", "inaccurate": "yellow", "not-converged": "yellow", "diverged": "red", "invalid": "red"}


def print_json(rows: pd.DataFrame) -> None:
    """Print the rows as a JSON list, one to a line, with null for what is not finite."""

    def plain(value: object) -> object:
        if isinstance(value, list):
            return [plain(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    separator = "\n"
    sys.stdout.write("[")
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = rows.iloc[start : start + _ROWS_AT_ONCE]
        columns = [column.tolist() for _, column in part.items()]
        for cells in zip(*columns, strict=True):
            record = dict(zip(rows.columns, map(plain, cells), strict=True))
            sys.stdout.write(separator + json.dumps(record))
            separator = ",\n"
    sys.stdout.write("\n]\n")


def print_table(
    header: Sequence[str], lines: Iterable[Sequence[object]], title: str = "", spaced: bool = False
) -> None:
    """Print a table. No cell is read as markup, and no number is cut to fit the terminal."""
    table = Table(box=box.SIMPLE_HEAD, leading=spaced)
    for name in header:
        table.add_column(Text(name), overflow="fold", max_width=72)
    for line in lines:
        table.add_row(*(Text(_cell(value), _STYLES.get(str(value), "")) for value in line))
    console = Console()
    needed = console.measure(table, options=console.options.update_width(10_000))
    console.width = max(console.width, needed.minimum if console.is_terminal else needed.maximum)
    if title:
        console.print(Text(title, "bold"), soft_wrap=True)
    console.print(table)


def print_frame(frame: pd.DataFrame, title: str = "", header: Sequence[str] | None = None) -> None:
    """Print a frame as a table, under its own column names unless there is a `header`."""
    print_table(header or frame.columns, frame.itertuples(index=False), title)


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(f"[{_cell(item)}]" if isinstance(item, list) else f"{item:.12g}" for item in value)
    if isinstance(value, float):
        if math.isnan(value):
            return "–"
        return f"{value:.2e}" if 0 < abs(value) < 1e-3 else f"{value:.7g}"
    return "–" if value is None else str(value)


def show(rows: pd.DataFrame, as_json: bool, fields: Sequence[str]) -> None:
    """Print a task's rows: as JSON, or for people as one member's figures, or the main `fields` of several."""
    from bench import rows as schema
    from bench.summary import by_law, spread

    if as_json:
        print_json(rows)
        return
    first = rows.iloc[0]
    shared = [name for name in schema.LABELS[2:] if name in rows and rows[name].nunique() == 1]
    choices = ", ".join(f"{name} {first[name]}" for name in shared)
    title = f"{first['task']} {first['plant']} ({choices})"
    shown = schema.essentials(rows).drop(columns="plant")
    shown = shown.assign(**{name: shown[name].map("{:.3g}".format) for name in ("seconds", "compile_seconds")})
    if len(rows) == 1:
        print_table(("figure", "value"), shown.iloc[0].items(), title)
        return
    if len(rows) <= MOST_LISTED:
        others = set(schema.figures(rows)) - {*fields, "S", "floquet"}
        listed = shown.drop(columns=[*others, "reason"], errors="ignore")
        print_frame(listed, title)
        title = ""
    if schema.has_several_laws(rows):
        if len(rows) > rows["law"].nunique():
            print_frame(by_law(rows), title)
    elif len(rows) > 4:
        figures = [name for name in (*fields, "floquet") if name in rows]
        print_frame(spread(rows, figures), title)
    _print_totals(rows)


def _print_totals(rows: pd.DataFrame) -> None:
    """How many members ended in each status, how long they took, and the reasons."""
    from bench.summary import failures

    counts = ", ".join(f"{count:,} {status}" for status, count in rows["status"].value_counts().items())
    # Each law is one call, and all the rows of a call repeat its time of compiling.
    calls = rows.drop_duplicates("law") if "law" in rows else rows[:1]
    print(
        f"{len(rows):,} members: {counts}. "
        f"{rows['seconds'].mean():.3g} s each, after {calls['compile_seconds'].sum():.3g} s of compiling."
    )
    reasons = failures(rows, remarks=True)
    if len(reasons):
        print_frame(reasons.head(_MOST_REASONS), header=("members", "status", "reason, as for the first of them"))


def say_saved(folder: Path | None) -> None:
    """Tell where the files are, on standard error."""
    if folder:
        print(f"Saved in {folder}", file=sys.stderr)

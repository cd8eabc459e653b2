"""The cells of tables, and tables as Markdown. Text in a cell stays text."""

from __future__ import annotations

import numbers
import re

import numpy as np
import pandas as pd


def cell(value: object) -> str:
    """A value as it stands in a table: three significant digits for what is measured, and a dash for nothing."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if value is None or (pd.api.types.is_scalar(value) and pd.isna(value)):
        return "–"
    if not isinstance(value, numbers.Real):
        return str(value)
    number = float(value)
    if abs(number) < 1e9 and (number.is_integer() or abs(number) >= 100):
        return f"{number:,.0f}"
    return f"{number:.3g}" if 1e-3 <= abs(number) < 1e9 else f"{number:.1e}"


def markdown_text(text: str) -> str:
    """Text with all that Markdown or HTML would act on escaped. Plain `code` spans are kept."""
    pieces = re.split(r"(`[^`|<\\]+`)", " ".join(text.split()))
    special = r"[\\`*|<\[\]$~&]|(?<!\w)_|_(?!\w)"
    return "".join(piece if i % 2 else re.sub(special, r"\\\g<0>", piece) for i, piece in enumerate(pieces))


def with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """The table with its index as columns, if that has a name."""
    return frame.reset_index() if any(name is not None for name in frame.index.names) else frame


def cells(frame: pd.DataFrame) -> tuple[list[list[str]], list[bool]]:
    """The header and the lines as text, and which columns are numbers."""
    frame = with_index(frame)
    lines = [list(frame.columns), *frame.itertuples(index=False)]
    return [[cell(value) for value in line] for line in lines], [kind.kind in "fiu" for kind in frame.dtypes]


def markdown(frame: pd.DataFrame) -> str:
    """A Markdown table."""
    (header, *lines), numeric = cells(frame)
    rule = ["---:" if number else "---" for number in numeric]
    escaped = [[markdown_text(text) for text in line] for line in (header, *lines)]
    return "".join(f"| {' | '.join(line)} |\n" for line in (escaped[0], rule, *escaped[1:]))

"""Tables as Markdown and as LaTeX. Text in a cell stays text in both."""

from __future__ import annotations

import numbers
import re
from typing import Any

import numpy as np
import pandas as pd
from pylatexenc.latexencode import RULE_DICT, RULE_REGEX, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

_ENCODER = UnicodeToLatexEncoder(
    conversion_rules=[
        UnicodeToLatexConversionRule(
            RULE_REGEX,
            [(re.compile("θ̂"), r"$\\hat\\theta$"), (re.compile("Θ̂"), r"$\\hat\\Theta$")],
        ),
        UnicodeToLatexConversionRule(
            RULE_DICT,
            {ord(digit): f"$_{i}$" for i, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")}
            | {ord("|"): "$|$", ord("‖"): r"$\|$", ord("`"): "", ord("["): "{[}", ord("*"): "{*}"},
        ),
        "defaults",
    ],
    unknown_char_policy="keep",
    unknown_char_warning=False,
)


def cell(value: Any) -> str:
    """A value as it stands in a table: three significant digits for what is measured, and a dash for nothing."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if value is None or (np.ndim(value) == 0 and pd.isna(value)):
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


def _cells(frame: pd.DataFrame) -> tuple[list[list[str]], list[bool]]:
    """The header and the lines as text, and which columns are numbers. A named index counts as columns."""
    frame = frame.reset_index() if any(name is not None for name in frame.index.names) else frame
    lines = [list(frame.columns), *frame.itertuples(index=False)]
    return [[cell(value) for value in line] for line in lines], [kind.kind in "fiu" for kind in frame.dtypes]


def markdown(frame: pd.DataFrame) -> str:
    """A Markdown table."""
    (header, *lines), numeric = _cells(frame)
    rule = ["---:" if number else "---" for number in numeric]
    escaped = [[markdown_text(text) for text in line] for line in (header, *lines)]
    return "".join(f"| {' | '.join(line)} |\n" for line in (escaped[0], rule, *escaped[1:]))


def latex(frame: pd.DataFrame, caption: str, label: str) -> str:
    """A LaTeX table that needs the booktabs and graphicx packages. One that is wider than the page is shrunk."""
    cells, numeric = _cells(frame)
    header, *lines = (" & ".join(map(_ENCODER.unicode_to_latex, line)) + r" \\" for line in cells)
    columns = "".join("r" if number else "l" for number in numeric)
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_ENCODER.unicode_to_latex(caption)}}}",
            rf"\label{{tab:{label}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", header, r"\midrule", *lines, r"\bottomrule"),
            r"\end{tabular}}",
            "\\end{table}\n",
        ]
    )

"""Exhibits as files, and as the sections of a page that shows them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from bench.experiment import Exhibit, Plot, Table
from bench.report.latex import latex
from bench.report.style import save_figure
from bench.report.tables import markdown, markdown_text
from solvers.runtime.storage import replacing

_LONGEST_SHOWN = 50


def write_text(path: Path, text: str) -> None:
    """Replace a text file."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def slug(text: str) -> str:
    """Text as a file name."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")


def figure_path(plot: Plot, folder: Path) -> Path:
    """Where a plot goes as PNG. Its PDF lies beside that."""
    return folder / "figures" / f"{slug(plot.name)}.png"


def write_exhibits(exhibits: Iterable[Exhibit], folder: Path, page: Path, note: str = "") -> tuple[str, list[Path]]:
    """Write tables and plots under `folder`. Returns their Markdown for the file `page`, and the files written.

    `note` is added to every caption.
    """
    parts = []
    written = []

    def link(path: Path) -> str:
        written.append(path)
        return path.relative_to(page.parent).as_posix()

    for exhibit in exhibits:
        if not isinstance(exhibit, Table | Plot):
            continue
        name = slug(exhibit.name)
        caption = f"{exhibit.caption} {note}".strip()
        if isinstance(exhibit, Plot):
            path = figure_path(exhibit, folder)
            save_figure(exhibit.figure, path, path.with_suffix(".pdf"))
            written.append(path.with_suffix(".pdf"))
            parts.append(f"![{name}]({link(path)})\n\n{markdown_text(caption)}\n")
        else:
            path = folder / "tables" / f"{name}.md"
            table = markdown(exhibit.frame)
            write_text(path, f"{markdown_text(caption)}\n\n{table}")
            write_text(path.with_suffix(".tex"), latex(exhibit.frame, caption, name))
            links = f"[Markdown]({link(path)}), [LaTeX]({link(path.with_suffix('.tex'))})"
            shown = f"\n{table}" if len(exhibit.frame) <= _LONGEST_SHOWN else ""
            parts.append(f"{markdown_text(caption)} ({links})\n{shown}")
    return "\n".join(parts), written


def remove_stale(folder: Path, written: Iterable[Path]) -> None:
    """Delete the tables and figures that an earlier report left and this one has not written."""
    patterns = ("tables/*.md", "tables/*.tex", "figures/*.png", "figures/*.pdf")
    found = {path for pattern in patterns for path in folder.glob(pattern)}
    for path in found - set(written):
        path.unlink()

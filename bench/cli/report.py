"""`espinn report`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

_RESULTS = Path("results")


def command(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Benchmark results, or a sweep's folder.")] = _RESULTS,
) -> None:
    """Rebuild tables and figures from stored rows."""
    from bench.report.folders import write_report

    page = write_report(folder)
    print(page)
    print(f"To filter and plot: {page.with_name('index.html')}", file=sys.stderr)

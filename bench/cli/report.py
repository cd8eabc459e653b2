"""`espinn report`"""

from pathlib import Path
from typing import Annotated

import typer


def command(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Benchmark results, or a sweep's folder.")] = Path(
        "results"
    ),
) -> None:
    """Rebuild tables and figures from stored rows."""
    from bench.report.folders import write_report

    print(write_report(folder))

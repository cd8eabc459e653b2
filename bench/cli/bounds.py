"""`espinn bounds`"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated

import typer

from bench.cli import common

if TYPE_CHECKING:
    import pandas as pd

_PLANT = "A name from `espinn plants`, or path/to/file.py. By default, every built-in linear plant."


def command(
    plant: Annotated[str | None, typer.Argument(metavar="[PLANT]", help=_PLANT, show_default=False)] = None,
    law: common.LawOption = None,
    dither: common.DitherOption = None,
    assignments: common.SetOption = None,
    out: common.OutOption = common.RUNS,
    as_json: common.JsonOption = False,
) -> None:
    """Check the bounds of Theorem 1, by slopes against omega, a and K."""
    from bench.cli import printing
    from bench.settings import parse_assignments
    from bench.theorem.running import check_bounds

    with common.progress_display(f"bounds {plant or ''}"):
        settings = parse_assignments(assignments or ())
        result = check_bounds(plant, dither, settings, out, common.one_law(law))
    if as_json:
        printing.print_json(result.rows)
    else:
        _print_checks(result.rows)
    if result.left_out:
        typer.echo(f"Left out, because the stored dither does not cover them: {', '.join(result.left_out)}", err=True)
    printing.say_saved(result.folder)
    raise typer.Exit(0 if result.passed else 1)


def _print_checks(rows: pd.DataFrame) -> None:
    """A table for each plant, and then the reasons of the checks that failed."""
    from bench.cli import printing

    header = ("check", "paper", "law", "measured", "expected", "bound", "status")
    for plant, checks in rows.groupby("plant", sort=False, observed=True):
        lines = []
        for row in checks.itertuples():
            measured = _measured(row.slope, row.slope_high, row.value)
            expected = "–" if math.isnan(row.expected) else f"{row.expected:.3g} ± {row.within:.2g}"
            lines.append((row.check, row.where, row.law, measured, expected, row.verdict, row.status))
        printing.print_table(header, lines, f"bounds {plant} (dither {checks['dither'].iloc[0]})")
    failed = rows.loc[rows["status"] != "ok", ["plant", "check", "reason"]]
    if len(failed):
        printing.print_frame(failed)
    print(f"{len(rows) - len(failed)} of {len(rows)} checks found what they expected.")


def _measured(slope: float, high: float, value: float) -> str:
    """A slope with the distance to the top of its interval; or, for a check that fits no slope, its value."""
    if not math.isnan(slope):
        rounded = round(slope, 3) + 0.0  # Adding zero turns -0.0 into 0.0.
        return f"{rounded:.3f} ± {high - slope:.3f}"
    if math.isnan(value):
        return "–"
    return f"{value:.7g}" if abs(value) >= 1e-3 else f"{value:.1e}"

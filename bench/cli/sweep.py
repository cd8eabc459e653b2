"""`espinn sweep`"""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from bench.cli import common

_MOST_LINES = 12


def command(
    spec: Annotated[Path, typer.Argument(metavar="SPEC.toml", help="What to sweep; docs/sweeps.md gives the keys.")],
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Run here with N workers, even if the spec has a [slurm] table.")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on an existing Dask cluster.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show cells, batches and what is done, and stop.")] = False,
    device: common.DeviceOption = None,
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="Rows are stored in DIR/rows.")] = common.RUNS,
    as_json: common.JsonOption = False,
) -> None:
    """Run a sweep on a Dask cluster. Run it again to finish or extend it."""
    import pandas as pd

    from bench.cli import printing
    from bench.sweeps.running import sweep

    try:
        with _stopping_as_on_ctrl_c(), common.progress_display(f"sweep {spec.name}"):
            summary = sweep(spec, out, workers=workers, scheduler=scheduler, device=device, dry_run=dry_run)
    except KeyboardInterrupt:
        print(f"Stopped. Finished batches are in {out / 'rows'}; the same command does the rest.", file=sys.stderr)
        raise typer.Exit(130) from None
    if as_json:
        tables = {name: getattr(summary, name).to_dict("records") for name in ("failures", "missing_batches")}
        printing.print_json(pd.DataFrame([summary.counts() | tables]))
    else:
        printing.print_frame(summary.families)
        work = f"{summary.missing:,} to compute" if dry_run else f"{summary.computed:,} computed"
        batches = f"{summary.batches:,} batch{'' if summary.batches == 1 else 'es'}"
        print(f"{summary.cells:,} cells: {work} in {batches}, {summary.reused:,} reused, {summary.failed:,} failed.")
        if summary.failed:
            header = ("cells", "status", "reason, as for one of them")
            printing.print_frame(summary.failures.head(_MOST_LINES), header=header)
    if dry_run:
        return
    if summary.missing:
        print(f"{summary.missing:,} cells have no row; the same command tries them again:", file=sys.stderr)
        for batch in summary.missing_batches.head(_MOST_LINES).itertuples():
            print(f"  {batch.cells:,} of {batch.which}: {batch.reason}", file=sys.stderr)
        if len(summary.missing_batches) > _MOST_LINES:
            print("  and more, which --json lists.", file=sys.stderr)
    printing.say_saved(out / "rows")
    raise typer.Exit(1 if summary.missing or summary.failed == summary.cells else 0)


@contextmanager
def _stopping_as_on_ctrl_c() -> Iterator[None]:
    """Stop in good order when a batch system or a closed terminal asks. Under `nohup`, SIGHUP stays ignored."""
    with ExitStack() as stack:
        for number in signal.Signals:
            if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield

"""The options that commands share, and the way they report."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from rich.progress import TaskID

    from bench.api import Result
    from bench.tasks.task import Task

RUNS = Path("runs")
_SECONDS_BETWEEN_LINES = 5
METHODS = (
    "marching, gauss-newton, adam, parametric, numerical or exact; a FILE.py that defines `method`; "
    "the FILE.npz of a parametric network; or parts joined by +, as in pirate+soap+ntk. "
    "Networks: fourier, matched-mlp, mlp, modified-mlp, pirate. Optimisers: adam, gauss-newton, lbfgs, muon, soap. "
    "Weightings: causal, grad-norm, ntk, rba. Samplers: adaptive, grid, uniform"
)
"""Written out, so that the help loads no numerical code. A test compares it with the files."""
LAWS = (
    "default, newton, phase, phase-newton, unbiased, track, y-only, predictor, stochastic, paper, washout, "
    "uncompensated, classical; for several inputs multi, multi-newton, multi-phase, multi-phase-newton or multi-track"
)

PlantArgument = Annotated[
    str, typer.Argument(metavar="PLANT", help="A name from `espinn plants`, or path/to/file.py for your own.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUES",
        help="Set a parameter to 10, to 5,10,20 or to LOW:HIGH:COUNT[:log]. Repeat it; several lists form a grid. "
        "`espinn plants PLANT` lists the names.",
    ),
]
OutOption = Annotated[Path, typer.Option("--out", metavar="DIR", help="Files go in a new folder under this one.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only a JSON list of rows.")]
DeviceOption = Annotated[str | None, typer.Option("--device", metavar="cpu|gpu", help="Override the choice of device.")]
MethodOption = Annotated[str, typer.Option("--method", metavar="METHOD", help=f"How to find the dither: {METHODS}.")]
_LAW = f"The control law: {LAWS}, or a FILE.py that defines your own."
LawOption = Annotated[list[str] | None, typer.Option("--law", metavar="LAW", help=_LAW)]
LawsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--law", metavar="LAW", help=f"{_LAW} Repeat it to compare laws, with one figure of their transients."
    ),
]
DitherOption = Annotated[
    str | None,
    typer.Option(
        "--dither", metavar="METHOD|FILE", help=f"A saved dither.npz, or a method: {METHODS}. By default, ground truth."
    ),
]
ObjectiveOption = Annotated[
    Path | None,
    typer.Option("--objective", metavar="FILE", help="Your own map: a .py function, or a .csv table of Theta and y."),
]


def one_law(laws: list[str] | None) -> str:
    """The law of a command that cannot compare several."""
    if laws and len(laws) > 1:
        raise typer.BadParameter("this command takes one law; seek and run compare several.", param_hint="--law")
    return laws[0] if laws else "default"


def for_laws(task: str, plant: str, laws: list[str] | None, **choices: Any) -> Task | list[Task]:
    """The task under the law that was named, or one for each if there are several."""
    from bench.comparison import tasks_for

    tasks = tasks_for(task, plant, laws or ["default"], **choices)
    return tasks if len(tasks) > 1 else tasks[0]


def perform(work: Task | list[Task], assignments: list[str] | None, out: Path, as_json: bool, **options: Any) -> None:
    """Run a task, or one for each law, print the rows, and exit with 0 if any member is ok, else 1."""
    from bench.api import execute
    from bench.cli import printing
    from bench.comparison import compare
    from bench.settings import parse_assignments

    task = work[0] if isinstance(work, list) else work
    settings = parse_assignments(assignments or ())
    with progress_display(f"{task.name} {task.plant.name}"):
        if isinstance(work, list):
            result: Result = compare(work, settings, out=out, **options)
        else:
            result = execute(task, settings, out=out, **options)
    printing.show(result.rows, as_json, task.shown)
    printing.say_saved(result.folder)
    raise typer.Exit(0 if (result.rows["status"] == "ok").any() else 1)


@contextmanager
def progress_display(title: str) -> Iterator[None]:
    """Show progress reports on standard error: bars on a terminal, and elsewhere a line every few seconds.

    What users' functions print goes there too, so that standard output holds only the rows.
    """
    import time

    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

    from solvers.runtime.progress import listening

    console = Console(stderr=True)
    label = TextColumn("{task.description}", markup=False)
    columns = (SpinnerColumn(), label, BarColumn(), TimeElapsedColumn(), TimeRemainingColumn())
    bars = Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        refresh_per_second=4,
        speed_estimate_period=86_400,
    )
    bars.add_task(title, total=None)
    stages: dict[str, TaskID] = {}
    last_line = time.monotonic()

    def listener(stage: str, done: float, total: float) -> None:
        nonlocal last_line
        if stage not in stages:
            stages[stage] = bars.add_task(stage)
        bars.update(stages[stage], completed=done, total=total)
        is_due = time.monotonic() - last_line > _SECONDS_BETWEEN_LINES
        if is_due and done < total and not console.is_terminal:
            last_line = time.monotonic()
            line = f"{stage}: {done / total:.0%}"
            if seconds_left := bars.tasks[stages[stage]].time_remaining:
                line += f", about {timedelta(seconds=round(seconds_left))} left"
            console.out(line, highlight=False)

    if console.is_terminal:
        bars.start()
    try:
        with listening(listener), redirect_stdout(sys.stderr):
            yield
    finally:
        if console.is_terminal:
            bars.stop()

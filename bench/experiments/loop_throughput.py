"""Closed loops per second: on every plant, and a million at once."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

import es
from bench.cases import has_slow_loops, sobol
from bench.experiment import Exhibit, Experiment, Headline, Scale, Table, timed
from solvers import load_plant, plant_names
from solvers.runtime.clock import Stopwatch

_HORIZON = 30
_RADIANS = 300
"""The horizon on a plant that keeps its own ω: the same, at the paper's."""

_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
"""A child's peak memory starts from its parent's, so the command is launched from this small process."""

Row = dict[str, object]


def _counts(name: str, scale: Scale) -> tuple[int, ...]:
    """The sizes of the batches on a plant."""
    plant = load_plant(name)
    if has_slow_loops(name):
        return scale.pick((), (), (1,))
    if not plant.system.fields:  # On a rectangle each ω needs a factorisation of its own.
        return (1, scale.pick(2, 16, 100))
    if not plant.system.time_invariant:
        return (1, scale.pick(2, 32, 1000))
    if plant.exact is None:
        return (1, scale.pick(64, 1000, 1000))
    return scale.pick((1, 64), (1, 1000, 2**13), (1, 1000, 100_000))


def _plant_rows(name: str, scale: Scale) -> Iterator[Row]:
    plant = load_plant(name)
    for count in _counts(name, scale):
        u = sobol(count, 4)
        if plant.system.time_invariant:
            given = {"horizon": _HORIZON, "K": 0.15 + 0.1 * u[1], "omega": 7 + 5 * u[0]}
        else:
            given = {"horizon": _RADIANS / plant.settings["omega"], "K": plant.settings["K"] * (0.75 + 0.5 * u[1])}
        call = partial(es.seek, plant, given)
        if count == 1 or (plant.system.time_invariant and count <= 1000):
            loops, timing = timed(call, budget=0.1)
            seconds = timing.seconds
        else:
            # The smaller batches have warmed it up, and the stopwatch leaves out any further compiling.
            with Stopwatch() as watch:
                loops = call()
            seconds = watch.seconds
        row = {"loops": count, "seconds": seconds, "converged": loops.verdicts.ok.mean(), "device": loops.device}
        yield {"part": "plants", "plant": name, **row}


def _command(frequencies: int, gains: int) -> Row:
    """The time and peak memory of `espinn seek` as a process of its own."""
    grid = (f"omega=7:12:{frequencies}", f"K=0.15:0.25:{gains}", f"horizon={_HORIZON}")
    command = [str(Path(sys.executable).with_name("espinn")), "seek", "diffusion", *(f"--set={item}" for item in grid)]
    command.append("--device=cpu")
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        launch = [sys.executable, "-c", _PEAK, *command]
        peak = subprocess.run(launch, cwd=folder, capture_output=True, check=True).stdout.split()[-1]
        seconds = time.perf_counter() - start
    memory = int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e9
    return {"part": "command", "loops": frequencies * gains, "seconds": seconds, "gigabytes": memory, "device": "cpu"}


def measure(scale: Scale) -> pd.DataFrame:
    rows: list[Row] = []
    for name in scale.pick(("diffusion",), plant_names(), plant_names()):
        rows += _plant_rows(name, scale)
    grids = [(2, 2), (20, 10), (200, 10)] if scale == Scale.SMOKE else [(2, 2), (100, 1000), (1000, 1000)]
    rows += [_command(*grid) for grid in grids]
    return pd.DataFrame(rows)


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    rows = rows.assign(rate=rows["loops"] / rows["seconds"])
    plants = rows[rows["part"] == "plants"]
    yield Table(
        "loop_plants",
        "The default law at the default resolution, as a warm call of `es.seek`, dithers and scoring included. Linear "
        f"time-invariant plants run for {_HORIZON} s, with K scattered from 0.15 to 0.25 and ω from 7 to 12. The "
        f"others run for {_RADIANS} radians of their own ω, with K within a quarter of their own, and in smaller "
        "numbers. Large batches on them have a table of their own.",
        plants[["plant", "loops", "seconds", "rate", "converged"]]
        .astype({"loops": int})
        .rename(columns={"rate": "loops per second", "converged": "share converged"}),
    )
    empty, tenth, whole = rows[rows["part"] == "command"].sort_values("loops").to_dict("records")
    growth = (whole["seconds"] - empty["seconds"]) / (tenth["seconds"] - empty["seconds"])
    method = (
        f"`espinn seek diffusion` on a grid of ω and K with horizon={_HORIZON}, as a new process that saves its rows."
    )
    what = f"{whole['loops']:,.0f} default-law loops"
    measured = f"{whole['gigabytes']:.2f} GB, in {whole['seconds']:.0f} s"
    yield Headline(f"Memory for {what}", measured, "under 2 GB", whole["gigabytes"] < 2, method)
    yield Headline(
        f"Time for {what}, over that for a tenth of them",
        f"{growth:.1f}×",
        "linear: at most 12×",
        growth <= 12,
        "The same command, less its start-up.",
    )


EXPERIMENT = Experiment("Closed loops per second", 40, measure, present, edition=2)

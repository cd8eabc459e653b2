"""The time that users wait: each command on each plant, as a new process and as a warm Python call."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import bench
from bench.cases import argument, case_names, dither_defaults, has_slow_loops, load_case
from bench.experiment import Exhibit, Experiment, Headline, Scale, Table, timed
from solvers import plant_names

Row = dict[str, object]

_COMMANDS = ("dither", "solve", "seek", "run")
_ONE_OF_EACH_KIND = ("diffusion", "transport", "burgers", "kdv", "plate", "plate-with-hole")
"""At standard scale these run every command in Python."""
_SLOWEST = ("ginzburg-landau", "channel", "cavity")
"""The main job took longest on these when all plants were timed, so standard scale runs it on them too."""

_COLD = "empty cache"
_PROCESS = "new process"
_CALL = "warm call"
_BATCH = "warm batch, each"
_MODES = (_COLD, _PROCESS, _CALL, _BATCH)
_OURS = "beside the release"
_RELEASED = "the release"

_SHOWN = {
    "seconds": "seconds",
    "settling_time": "settling time",
    "sup_vartheta": "sup|ϑ|",
    "H_error": "relative error of Ĥ",
}

_ROOT = Path(bench.__file__).parents[1]
_RELEASE = "f9d3c57755dd679ff451d9c0e7736014c25d3353"
_SHARE_OF_RELEASE = 0.75
_LAUNCHER = "import sys; from bench.cli import main; sys.exit(main())"
"""What the installed `espinn` runs. Written out, it can start either version of the source."""


class _Finished(NamedTuple):
    seconds: float
    output: str


def _process(*arguments: str, cache: Path | None = None, source: Path = _ROOT) -> _Finished:
    """The wall time and output of a command, run from the packages in the folder `source`."""
    environment = os.environ | {"PYTHONPATH": str(source)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    if cache:
        environment["ESPINN_CACHE"] = str(cache)
    command = [sys.executable, "-c", _LAUNCHER, *arguments]
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True)
        return _Finished(time.perf_counter() - start, done.stdout)


def _main_job(name: str, mode: str, cache: Path | None = None) -> Row:
    finished = _process("run", argument(name), "--json", cache=cache)
    (loop,) = json.loads(finished.output)
    return {
        "plant": name,
        "command": "run",
        "mode": mode,
        "seconds": finished.seconds,
        "settling_time": loop["settling_time"],
        "sup_vartheta": loop["sup_vartheta"],
        "H_error": abs(loop["H_hat"] / loop["H"] - 1),
    }


def _python_rows(name: str, command: str, scale: Scale) -> Iterator[Row]:
    """A command as a warm call, alone and in a scattered batch."""
    plant = load_case(name)
    call = partial(getattr(bench, command), plant)
    labels = {"plant": name, "command": command}
    _, timing = timed(call, budget=0.05)
    yield {**labels, "mode": _CALL, "seconds": timing.seconds}

    # On a nonlinear plant each loop needs its own table of dithers, and without fields each member its own matrices.
    is_costly = (command in ("seek", "run") and not plant.system.linear) or not plant.system.fields
    count = scale.pick(2, 2, 16) if is_costly else scale.pick(4, 64 if plant.system.linear else 16, 1024)
    defaults = dither_defaults(plant)
    random = np.random.default_rng(15972)
    cases = {key: defaults[key] * random.uniform(0.7, 1.1, count) for key in (*plant.keys, "omega", "a")}
    # A small batch takes milliseconds, which one timing cannot resolve.
    repeats = 1 if is_costly else scale.pick(1, 5, 1)
    batches = [call(cases=cases, keep=False).rows for _ in range(repeats)]
    seconds = min(rows["seconds"].mean() for rows in batches)
    failed = (batches[0]["status"] != "ok").sum()
    yield {**labels, "mode": _BATCH, "seconds": seconds, "members": count, "failed": failed}


def _plant_rows(name: str, scale: Scale) -> Iterator[Row]:
    is_paper = scale == Scale.PAPER
    if is_paper or name in _ONE_OF_EACH_KIND:
        for command in _COMMANDS:
            yield from _python_rows(name, command, scale)
    else:
        # This only puts the compiled code on disk. A slow loop has little, and would take as long again.
        (bench.dither if has_slow_loops(name) else bench.run)(load_case(name))
    yield _main_job(name, _PROCESS)

    if is_paper or (scale == Scale.STANDARD and name == "diffusion"):
        for command in ("dither", "solve", "seek"):
            seconds = _process(command, argument(name)).seconds
            yield {"plant": name, "command": command, "mode": _PROCESS, "seconds": seconds}
        with tempfile.TemporaryDirectory() as cache:
            yield _main_job(name, _COLD, Path(cache))


def _check_out_release(folder: Path) -> bool:
    """Make `folder` a checkout of the release, if the git history here has it. Both versions then ask git alike."""
    clone = ["git", "clone", "--shared", "--no-checkout", str(_ROOT), str(folder)]
    try:
        subprocess.run(clone, capture_output=True, check=True)
        subprocess.run(["git", "checkout", "--detach", _RELEASE], cwd=folder, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return False
    return True


def _release_rows(repeats: int) -> Iterator[Row]:
    """Two warm commands of this source and of the release. They take turns, so that both meet the same load."""
    with tempfile.TemporaryDirectory() as folder:
        released = Path(folder)
        if not _check_out_release(released):
            return
        launchers = {
            _OURS: partial(_process, source=_ROOT),
            _RELEASED: partial(_process, source=released, cache=released / "cache"),
        }
        for command in ("run", "seek"):
            launchers[_RELEASED](command, "diffusion")  # It fills the cache.
            for _ in range(repeats):
                for mode, launch in launchers.items():
                    seconds = launch(command, "diffusion").seconds
                    yield {"plant": "diffusion", "command": command, "mode": mode, "seconds": seconds}


def measure(scale: Scale) -> pd.DataFrame:
    usual = [name for name in case_names() if name in (*_ONE_OF_EACH_KIND, *_SLOWEST)]
    rows = [row for name in scale.pick(["diffusion"], usual, list(case_names())) for row in _plant_rows(name, scale)]
    for command in ("--help", "plants"):
        seconds = min(_process(command).seconds for _ in range(2))
        rows.append({"plant": "none", "command": command, "mode": _PROCESS, "seconds": seconds})
    if scale != Scale.SMOKE:
        rows += _release_rows(repeats=3 if scale == Scale.STANDARD else 10)
    return pd.DataFrame(rows)


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    own = rows[rows["mode"].isin(_MODES)]
    table = own.pivot_table("seconds", ["command", "plant"], "mode").reindex(columns=_MODES)
    batches = own[own["mode"] == _BATCH].set_index(["command", "plant"])[["members", "failed"]]
    yield Table(
        "commands",
        "Seconds for each command at the plant's defaults: as a process with an empty cache; as a process with "
        "compiled code on disk, files and figure included; and as a warm Python call. The batch has every plant "
        "parameter, ω and a scattered from 0.7 to 1.1 times their defaults, and its time leaves out scoring. "
        "Below paper scale it is the best of five, except for loops on a nonlinear plant and for plants with "
        "more than one dimension. Paper scale has every plant; standard scale has one of each kind, and the main "
        "job on the three where it takes longest.",
        table.join(batches).reset_index(),
    )
    runs = own[(own["command"] == "run") & (own["mode"] == _PROCESS)].set_index("plant")
    yield Table(
        "main_job",
        "`espinn run PLANT` at its defaults, as a new process: where the loop on the learned dither ends.",
        runs[list(_SHOWN)].rename(columns=_SHOWN),
    )
    yield from _time_limits(own, runs["seconds"])
    yield from _against_the_release(rows)


def _time_limits(rows: pd.DataFrame, main_jobs: pd.Series) -> Iterator[Headline]:
    # An installed package has no examples to load, and none of them is slow.
    slow = [name for name in main_jobs.index if name in plant_names() and has_slow_loops(name)]
    others = main_jobs.drop(slow)
    slowest = others.idxmax()
    limits = [
        ("`espinn run diffusion`, first time", "run", "diffusion", _COLD, 60),
        ("`espinn run diffusion`, after that", "run", "diffusion", _PROCESS, 10),
        *((f"`espinn run {name}`", "run", name, _PROCESS, 60) for name in slow),
        (f"`espinn run`, slowest of {len(others)} other plants ({slowest})", "run", slowest, _PROCESS, 10),
        ("`espinn --help`", "--help", "none", _PROCESS, 0.5),
    ]
    measured = rows.set_index(["command", "plant", "mode"])["seconds"]
    for what, command, plant, mode, limit in limits:
        seconds = measured.get((command, plant, mode))
        if seconds is not None:
            method = "Wall time of the whole process" + (", with an empty cache." if mode == _COLD else ".")
            yield Headline(what, f"{seconds:.2g} s", f"under {limit} s", bool(seconds < limit), method)


def _against_the_release(rows: pd.DataFrame) -> Iterator[Headline]:
    for command, turns in rows[rows["mode"].isin([_OURS, _RELEASED])].groupby("command"):
        best = turns.groupby("mode")["seconds"].min()
        share = best[_OURS] / best[_RELEASED]
        yield Headline(
            f"Warm `espinn {command} diffusion` against the release",
            f"{share:.0%} of its time ({best[_OURS]:.2f} s against {best[_RELEASED]:.2f} s)",
            f"at most {_SHARE_OF_RELEASE:.0%}",
            bool(share <= _SHARE_OF_RELEASE),
            f"Wall time of the whole process with compiled code on disk, best of {len(turns) // 2}. This source and "
            f"commit {_RELEASE[:7]} take turns, on the same libraries.",
        )


EXPERIMENT = Experiment("Commands, cold and warm", 5, measure, present, later_columns=("settling_time",))

"""What a sweep costs beyond its batches: time over one process, time to resume, and the client's memory."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.experiment import Exhibit, Experiment, Headline, Scale, Table, UnavailableError
from solvers.runtime.hardware import thread_count

_STATUS = Path("/proc/self/status")
_ALONE = "one process"
_SWEEP = "sweep"
_RESUME = "sweep again"
_LARGE = "large sweep"

_LOOPS = """task = "seek"
plant = "diffusion"
[grid]
omega = "5:8:{side}"
a = "0.1:0.4:{side}"
K = "0.3:0.6:{side}"
horizon = {horizon}
"""
_DITHERS = """task = "dither"
plant = "diffusion"
method = "exact"
[grid]
omega = "1:50:{length}"
a = "0.05:0.4:100"
D = "0.5:2:100"
"""


def in_one_process(spec: str, out: str) -> dict[str, int]:
    """The sweep's own batches, one after another on all cores. No key is made and no row is stored."""
    from bench.sweeps.cells import expand
    from bench.sweeps.ledger import batch_size, split
    from bench.sweeps.spec import read_spec
    from bench.tasks.task import perform
    from solvers import Options

    (family,) = expand(read_spec(spec))
    counts: Counter[str] = Counter()
    for batch in split(family, np.ones(family.size, bool), batch_size(family, family.size, gpu=False)):
        rows, outcome = perform(family.task, family.values(batch.cells), Options("cpu"))
        counts.update(cells=len(rows), computed=len(rows), failed=int((~outcome.verdicts.ok).sum()), batches=1)
    return counts


def as_a_sweep(spec: str, out: str) -> dict[str, int]:
    """The same on a local cluster with the default number of workers."""
    from bench.sweeps.running import sweep

    return sweep(spec, out, device="cpu").counts()


def _process(call: Callable[[str, str], dict[str, int]], spec: str, folder: Path) -> dict[str, Any]:
    """The counts, wall time and peak memory of a new process that makes this call."""
    (folder / "spec.toml").write_text(spec)
    command = [sys.executable, "-m", __name__, call.__name__, str(folder / "spec.toml"), str(folder / "out")]
    start = time.perf_counter()
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return {**json.loads(output), "seconds": time.perf_counter() - start}


def measure(scale: Scale) -> pd.DataFrame:
    if not _STATUS.exists():
        raise UnavailableError("peak memory is read from /proc, which this system lacks")
    horizon = scale.pick(36, 36, 120)
    loops = _LOOPS.format(side=scale.pick(10, 100, 100), horizon=horizon)
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        if scale != Scale.SMOKE:
            _process(in_one_process, _LOOPS.format(side=7, horizon=horizon), Path(first))  # Fills the disk cache.
        runs = {
            _ALONE: _process(in_one_process, loops, Path(first)),
            _SWEEP: _process(as_a_sweep, loops, Path(first)),
            _RESUME: _process(as_a_sweep, loops, Path(first)),
            _LARGE: _process(as_a_sweep, _DITHERS.format(length=scale.pick(2, 1000, 1000)), Path(second)),
        }
    work = [runs[name]["computed"] / runs[name]["cells"] for name in runs]
    if work != [1, 1, 0, 1] or any(runs[_ALONE][count] != runs[_SWEEP][count] for count in ("failed", "batches")):
        raise RuntimeError(f"the runs did not do the work that is to be compared: {runs}")
    rows = pd.DataFrame([{"run": name, **run} for name, run in runs.items()]).drop(columns=["reused", "missing"])
    return rows.assign(horizon=horizon, cores=thread_count())


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    alone, sweep, resume, large = (rows.set_index("run").loc[name] for name in (_ALONE, _SWEEP, _RESUME, _LARGE))
    loops = f"{sweep['cells']:,} ES loops of {sweep['horizon']:g} s on diffusion"
    overhead = sweep["seconds"] / alone["seconds"] - 1
    yield Headline(
        "A sweep's time beyond the same batches in one process",
        f"{overhead:+.0%} at {sweep['cells']:,} cells",
        "at most +15% at a million cells",
        bool(overhead <= 0.15 and sweep["cells"] >= 10**6),
        f"{loops}, as whole processes on {sweep['cores']} cores; only the sweep starts a cluster and stores rows.",
    )
    yield Headline(
        "Running a finished sweep again",
        f"{resume['seconds']:.1f} s at {resume['cells']:,} cells",
        "under 10 s at a million cells",
        bool(resume["seconds"] < 10 and resume["cells"] >= 10**6),
        f"The whole process for the same {loops}, which verifies every stored file.",
    )
    yield Headline(
        "A sweep's client memory",
        f"{large['peak_MB']:.0f} MB at {large['cells']:,} cells",
        "under 1 GB at ten million cells",
        bool(large["peak_MB"] < 1000 and large["cells"] >= 10**7),
        f"Peak resident memory, scheduler included, while {large['cells']:,} exact dithers are computed and stored.",
    )
    yield Table(
        "sweep-overhead",
        f"One run each, as a new process with compiled code on disk. The first three are {loops}; the large sweep is "
        "of exact dithers. A sweep's memory is that of its client.",
        rows[["run", "cells", "batches", "computed", "failed", "seconds", "peak_MB"]],
    )


EXPERIMENT = Experiment("Sweeps on Dask", 80, measure, present)

if __name__ == "__main__":
    found = globals()[sys.argv[1]](*sys.argv[2:])
    kibibytes = int(_STATUS.read_text().partition("VmHWM:")[2].split()[0])
    print(json.dumps({**found, "peak_MB": kibibytes * 1024 / 1e6}))

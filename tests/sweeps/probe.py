"""A user's plant that records each batch it sees, and holds or breaks batches when a test says so."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pandas as pd
import psutil

CELLS, BATCH = 24, 4

PLANT = """
import json, os, pathlib, signal, time

import numpy as np
import threadpoolctl

from solvers import Dither, Plant
from solvers.runtime.hardware import thread_count

NOTES = pathlib.Path({notes!r})


def among(p, name):
    return any((NOTES / f"{{name}}-{{omega:g}}").exists() for omega in p["omega"])


def exact(p):
    pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    names = ("SLURM_JOB_ID", "CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS", "PJRT_NPROC", "NOTE")
    names += ("XLA_PYTHON_CLIENT_PREALLOCATE",)
    seen = dict(zip(names, map(os.getenv, names)), pid=os.getpid(), threads=max(thread_count(), *pools))
    with open(NOTES / "log", "a") as log:
        log.write(json.dumps(seen | dict(omega=p["omega"].tolist())) + "\\n")
    while p["omega"].max() > 8 and (NOTES / "hold").exists():
        time.sleep(0.05)
    if among(p, "raise"):
        raise RuntimeError("told to fail")
    if among(p, "die"):
        os.kill(os.getpid(), signal.SIGKILL)
    return Dither.through(lambda s: np.cosh(p["D"] * np.sqrt(s)), p)


plant = Plant("u_t = u_xx", left="u_x = 0", right="u = theta", exact=exact)
"""

SPEC = f"""task = "dither"
plant = "probe.py"
method = "exact"
batch = {BATCH}
[grid]
omega = "1:{CELLS}:{CELLS}"
"""


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def running(processes):
    """Those of the processes that have not ended."""

    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(alive, processes))


@contextmanager
def inherited(number, handler):
    """Processes started inside ignore this signal only if `handler` does. A `preexec_fn` would fork JAX's threads."""
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


class Probe:
    """A spec of ω = 1..24 in six batches. While the file `hold` exists, only the first two can finish."""

    def __init__(self, folder, out="out"):
        self.folder, self.spec, self.out = folder, folder / "spec.toml", folder / out
        self.started = []
        (folder / "probe.py").write_text(PLANT.format(notes=str(folder)))
        self.spec.write_text(SPEC)

    def tell(self, name):
        """Give an order: `hold`, or `raise-2` or `die-2` for the batch with ω = 2."""
        (self.folder / name).touch()

    def forget(self, *names):
        for name in names:
            (self.folder / name).unlink()

    def log(self):
        path = self.folder / "log"
        return [json.loads(line) for line in (path.read_text() if path.exists() else "").split("\n")[:-1]]

    def computed(self):
        return sorted({omega for entry in self.log() for omega in entry["omega"]})

    def held(self):
        """The last entry of each process that has met a batch that can be held."""
        return list({entry["pid"]: entry for entry in self.log() if max(entry["omega"]) > 8}.values())

    def parts(self):
        return sorted((self.out / "rows").glob("part-*.parquet"))

    def stored(self):
        return sorted(pd.read_parquet(self.out / "rows")["omega"]) if self.parts() else []

    def complete(self):
        """Whether the store has exactly one valid row for each cell, and nothing half written."""
        rows = pd.read_parquet(self.out / "rows")
        clean = (rows["status"] == "ok").all() and rows["key"].is_unique and not list(self.out.glob("rows/.*"))
        return bool(clean) and self.stored() == list(range(1, CELLS + 1))

    def start(self, *options, **popen):
        """Start the command, with the spec's files in another folder than the current one."""
        call = "import sys; from bench.cli import main; sys.exit(main())"
        command = [sys.executable, "-c", call, "sweep", self.spec, "--out", self.out, "--json", *options]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.started.append(subprocess.Popen(command, cwd=self.folder.parent, **pipes, **popen))
        return self.started[-1]

    def start_held(self, *options, workers, **popen):
        """Start the command, and return it when some rows are stored and all its workers are held."""
        self.tell("hold")
        client = self.start(*options, **popen)
        wait_for(lambda: client.poll() is not None or (self.parts() and len(self.held()) >= workers))
        assert client.poll() is None, client.communicate()
        return client

    def close(self):
        (self.folder / "hold").unlink(missing_ok=True)
        for process in self.started:
            process.kill()
            process.communicate()


def summary_of(client):
    out, errors = client.communicate(timeout=120)
    assert client.returncode == 0, errors
    (summary,) = json.loads(out)
    return summary

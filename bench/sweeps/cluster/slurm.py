"""Workers as Slurm jobs, through dask-jobqueue.

Dask's adaptive scaling misses a job that ends before its worker connects, so the queue itself is watched.
"""

from __future__ import annotations

import re
import shlex
import shutil
import subprocess
import time
import uuid
from collections.abc import Iterable
from pathlib import Path

import dask
from dask_jobqueue.slurm import SLURMJob
from distributed import Client

from bench.sweeps import checks
from bench.sweeps.cluster.crew import Crew
from bench.sweeps.cluster.placement import PYTHON, worker_environment
from bench.sweeps.cluster.slurm_table import SlurmTable
from solvers import InputError

_LONGEST_PAUSE = 60.0


def make_job(table: SlurmTable, address: str, name: str, logs: Path) -> SLURMJob:
    """One job with one worker. Dask's own configuration for Slurm supplies what the table leaves open."""
    folder = checks.text("the --out folder", str(logs), r'[^\x00-\x1f"\\]*', "free of quotes and backslashes on Slurm")
    options = {
        "output": f'"{folder.replace("%", "%%")}/%j.log"',
        "gres": table.gpu and ("gpu:1" if table.gpu is True else f"gpu:{table.gpu}:1"),
        "qos": table.qos,
        "reservation": table.reservation,
        "constraint": table.constraint,
    }
    variables = worker_environment(table.cores, bool(table.gpu)) | table.environment
    return SLURMJob(
        address,
        name=name,
        job_name="espinn",
        cores=table.cores,
        processes=1,
        memory=re.sub(r" ?([MGT]).*", r"\1iB", table.memory),
        walltime=table.walltime,
        queue=table.partition,
        account=table.account,
        interface=table.interface,
        python=shlex.join([table.python or PYTHON[0], *PYTHON[1:]]),
        # Slurm enforces the memory limit; Dask would pause a worker for good at 80 % of it.
        worker_extra_args=["--memory-limit", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        job_extra_directives=[
            *(dask.config.get("jobqueue.slurm.job-extra-directives") or ()),
            *(f"--{option}={value}" for option, value in options.items() if value),
        ],
        job_script_prologue=[
            *(dask.config.get("jobqueue.slurm.job-script-prologue") or ()),
            *(shlex.join(["module", "load", module]) for module in table.modules),
            *(f"export {variable}={shlex.quote(value)}" for variable, value in variables.items()),
        ],
    )


class SlurmCrew(Crew[str]):
    """Jobs, by their ids."""

    def __init__(self, client: Client, table: SlurmTable, logs: Path, batches: int) -> None:
        if not shutil.which("sbatch"):
            raise InputError("the spec has a [slurm] table, but sbatch is not here; add --workers N to run it locally")
        remedy = f"see the logs in {logs}, a folder that the nodes must reach, or raise the walltime or memory"
        super().__init__(min(table.jobs, batches), remedy)
        self._client, self._table, self._logs = client, table, logs
        self._asked, self._pause = time.monotonic(), 1.0
        logs.mkdir(exist_ok=True)

    def start(self, slot: int) -> str:
        job = make_job(self._table, self._client.scheduler.address, f"espinn-{uuid.uuid4().hex[:8]}", self._logs)
        try:
            self._client.sync(job.start)
        except RuntimeError as error:
            cause = str(error).rpartition("stderr:")[2].strip()
            raise InputError(f"Slurm refused a job: {cause}; correct the [slurm] table") from None
        return str(job.job_id)

    def ended(self, connected: int) -> Iterable[int]:
        """Ask Slurm only while workers are lacking, and ever less often as jobs wait in the queue."""
        if connected >= len(self.members):
            self._pause = 1.0
        elif time.monotonic() - self._asked > self._pause:
            self._asked, self._pause = time.monotonic(), min(1.3 * self._pause, _LONGEST_PAUSE)
            listing = ["squeue", "--me", "--all", "--noheader", "--name=espinn", "--format=%i"]
            queue = subprocess.run(listing, capture_output=True, text=True)
            if queue.returncode == 0:
                return [slot for slot, job in self.members.items() if job not in queue.stdout.split()]
        return []

    def close(self) -> None:
        if self.members:
            subprocess.run(["scancel", "--quiet", *self.members.values()], capture_output=True)

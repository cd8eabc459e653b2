"""Workers as Slurm jobs. dask-jobqueue writes the job's script.

Dask's adaptive scaling misses a job that ends before its worker connects, so the queue itself is watched.
"""

from __future__ import annotations

import logging
import re
import shlex
import shutil
import time
import uuid
from collections.abc import Iterable
from pathlib import Path

import dask
from dask_jobqueue.slurm import SLURMJob

from bench.sweeps.cluster import slurm_commands
from bench.sweeps.cluster.environment import PYTHON, worker_environment
from bench.sweeps.cluster.nodes import PrivateWorker
from bench.sweeps.cluster.pool import WorkerPool
from bench.sweeps.cluster.private import PrivateFolder, credentials_in
from bench.sweeps.cluster.slurm_commands import JobState, NoAnswerError, SlurmError, SlurmJob
from bench.sweeps.cluster.slurm_table import SlurmTable
from solvers import InputError

_LONGEST_PAUSE = 60.0
_MOST_REFUSALS = 5
"""With no job left, a sweep that once had some stops after this many refusals in a row."""

_NEVER_STARTS = re.compile(
    r"Partition(TimeLimit|Config|MinNodes|MaxNodes)|BadConstraints|InvalidQOS|(QOS|Account)NotAllowed"
    r"|(QOS|Assoc)Max\w*Per(Job|Node)(Limit)?|QOSMin\w*|MaxMemPerLimit|DependencyNeverSatisfied"
    r"|JobHoldMaxRequeue|launch.failed.requeued.held"
)
"""The reasons for a pending job that no waiting mends, unlike those that count the jobs of a user or a group."""

_log = logging.getLogger(__name__)


def job_script(table: SlurmTable, address: str, logs: Path, private: Path) -> str:
    """One job with one worker. Dask's own configuration for Slurm supplies what the table leaves open."""
    if re.search(r'[\x00-\x1f"\\]', str(logs)):
        raise InputError(f"the --out folder is {str(logs.parent)!r}, but on Slurm it must have no quote or backslash")
    directives = {
        "output": f'"{str(logs).replace("%", "%%")}/%j.log"',
        "gres": table.gpu and ("gpu:1" if table.gpu is True else f"gpu:{table.gpu}:1"),
        "qos": table.qos,
        "reservation": table.reservation,
        "constraint": table.constraint,
    }
    credentials = credentials_in(private).get_tls_config_for_role("worker")
    worker_options = {
        "memory-limit": "0",  # Slurm enforces the limit; Dask would pause a worker for good at 80 % of it.
        "worker-class": f"{PrivateWorker.__module__}.{PrivateWorker.__name__}",
        "tls-ca-file": credentials["ca_file"],
        "tls-cert": credentials["cert"],
        "tls-key": credentials["key"],
    }
    variables = worker_environment(table.cores, bool(table.gpu), private) | table.environment
    job = SLURMJob(
        address,
        name=f"espinn-{uuid.uuid4().hex[:8]}",
        job_name="espinn",
        cores=table.cores,
        processes=1,
        memory=re.sub(r" ?([MGT]).*", r"\1iB", table.memory),
        walltime=table.walltime,
        queue=table.partition,
        account=table.account,
        interface=table.interface,
        protocol="tls",
        python=shlex.join([table.python or PYTHON[0], *PYTHON[1:]]),
        worker_extra_args=[
            "--no-dashboard",
            *(shlex.join([f"--{option}", value]) for option, value in worker_options.items()),
        ],
        job_extra_directives=[
            *(dask.config.get("jobqueue.slurm.job-extra-directives") or ()),
            *(f"--{option}={value}" for option, value in directives.items() if value),
        ],
        job_script_prologue=[
            *(dask.config.get("jobqueue.slurm.job-script-prologue") or ()),
            *(shlex.join(["module", "load", module]) for module in table.modules),
            *(f"export {variable}={shlex.quote(value)}" for variable, value in variables.items()),
        ],
    )
    return str(job.job_script())


class _Backoff:
    """Times at which to ask Slurm, ever further apart, because its controller serves the whole site."""

    def __init__(self, growth: float) -> None:
        self._growth = growth
        self.reset()

    def reset(self) -> None:
        self._pause = 1.0
        self._next = 0.0

    def due(self) -> bool:
        return time.monotonic() >= self._next

    def postpone(self) -> None:
        self._next = time.monotonic() + self._pause
        self._pause = min(self._growth * self._pause, _LONGEST_PAUSE)


class SlurmPool(WorkerPool[SlurmJob]):
    """Jobs. One keeps its slot until Slurm says that it has ended, so there are never more than the table allows."""

    def __init__(self, address: str, table: SlurmTable, logs: Path, private: PrivateFolder, batches: int) -> None:
        if not shutil.which("sbatch"):
            raise InputError("the spec has a [slurm] table, but sbatch is not here; add --workers N to run it locally")
        remedy = f"see the logs in {logs}, a folder that the nodes must reach, or raise the walltime or memory"
        super().__init__(min(table.jobs, batches), remedy)
        self._address = address
        self._table = table
        self._logs = logs
        self._private = private
        self._asking = _Backoff(1.3)
        self._submitting = _Backoff(4.0)
        self._refusals_left = 1
        self._said: set[str] = set()
        logs.mkdir(exist_ok=True)

    def start(self, slot: int) -> SlurmJob | None:
        if not self._submitting.due():
            return None
        script = job_script(self._table, self._address, self._logs, self._private.path)
        try:
            job = slurm_commands.submit(script, self._private.path, self._private.lifeline)
        except SlurmError as error:
            self._note_refusal(error)
            return None
        self._refusals_left = _MOST_REFUSALS
        return job

    def _note_refusal(self, error: SlurmError) -> None:
        """Go on with the jobs that there are, as under a limit on a user's jobs, and try again later."""
        self._submitting.postpone()
        if isinstance(error, NoAnswerError):
            self.size -= 1  # The job may exist, so it takes a place.
            problem = f"sbatch gave no job id: {error}"
            remedy = "see with squeue whether there is a job, and run the sweep again"
        else:
            problem = f"Slurm refused a job: {error}"
            remedy = "correct the [slurm] table"
        if not self.processes:
            self._refusals_left -= 1
        if self._refusals_left == 0 or self.size == 0:
            raise InputError(f"{problem}; {remedy}")
        self._say(f"{problem}. The sweep goes on with {len(self.processes)}.")

    def ended(self, connected: int) -> Iterable[int]:
        """Slurm is asked only while workers are lacking."""
        if connected >= len(self.processes):
            self._asking.reset()
            return []
        if not self._asking.due():
            return []
        self._asking.postpone()
        try:
            states = slurm_commands.states(self.processes.values())
        except SlurmError as error:
            self._say(f"squeue fails, and will be asked again: {error}")
            return []
        self._check_pending(list(states.values()))
        slots = [slot for slot, job in self.processes.items() if job not in states]
        for slot in slots:
            self.processes[slot].receipt.unlink()
            self._submitting.reset()
        return slots

    def _check_pending(self, states: list[JobState]) -> None:
        """Tell why jobs wait, and stop if none will ever start."""
        reasons = [job.reason for job in states if job.state == "PENDING" and job.reason != "None"]
        hopeless = [reason for reason in reasons if _NEVER_STARTS.fullmatch(reason)]
        if hopeless and len(hopeless) == len(states):
            raise InputError(
                f"Slurm will not start the jobs, for the reason {hopeless[0]}; in [slurm], lower the walltime, cores "
                "or memory, or choose another partition, qos or account"
            )
        for reason in reasons:
            self._say(f"A job waits in Slurm's queue: {reason}.")

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            _log.warning("%s", message)

    def close(self) -> None:
        self._private.close()

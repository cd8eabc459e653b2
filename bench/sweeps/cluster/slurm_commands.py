"""`sbatch`, `squeue` and `scancel`. A job is known only by its id, since sites and users rename jobs."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

_RECEIPT = ".sbatch"
_PARSABLE = re.compile(r"^(\d+)(?:;(\S+))?$", re.MULTILINE)
"""What `sbatch --parsable` prints: the id, and the cluster where a site has several. Other lines are banners."""

_UNWANTED = re.compile(r"SQUEUE_.*|SCANCEL_.*|SBATCH_WAIT|SBATCH_ARRAY_INX")
"""Users' variables that would hide jobs from us, make a command wait, or turn one job into many."""

_ENDED = re.compile(r"COMPLETED|CANCELLED|FAILED|TIMEOUT|NODE_FAIL|PREEMPTED|BOOT_FAIL|DEADLINE|OUT_OF_MEMORY")
_CANCEL_TRIES = 3


class SlurmError(Exception):
    """A command failed. The text is Slurm's."""


class NoAnswerError(SlurmError):
    """`sbatch` gave neither an id nor a refusal, so there may be a job that we cannot follow."""


@dataclass(frozen=True)
class SlurmJob:
    """A submitted job. `receipt` is the file with what `sbatch` printed."""

    id: str
    cluster: str
    receipt: Path


@dataclass(frozen=True)
class JobState:
    """A state such as PENDING or RUNNING, and Slurm's reason for it."""

    state: str
    reason: str


def submit(script: str, folder: Path, lifeline: IO[bytes]) -> SlurmJob:
    """Submit a script, and leave the receipt in `folder`.

    `sbatch` writes the receipt itself, holds `lifeline` open meanwhile and is never interrupted. So whoever waits at
    the other end of that pipe finds the job, at whatever moment this process dies.
    """
    receipt = folder / f"{uuid.uuid4().hex}{_RECEIPT}"
    script_file = receipt.with_suffix(".sh")
    script_file.write_text(script, encoding="utf-8")
    with receipt.open("wb") as output, tempfile.TemporaryFile("w+", errors="replace") as errors:
        status = subprocess.Popen(
            ["sbatch", "--parsable", script_file],
            env=_environment(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            pass_fds=[lifeline.fileno()],
            start_new_session=True,
        ).wait()
        errors.seek(0)
        complaint = errors.read().strip()
    script_file.unlink()
    if status == 0 and (job := _job_in(receipt)):
        return job
    message = complaint or _text_of(receipt).strip()
    receipt.unlink()
    if status == 0 or "timed out" in message:
        raise NoAnswerError(message)
    raise SlurmError(message)


def submitted_from(folder: Path) -> list[SlurmJob]:
    """The jobs whose receipts are in `folder`."""
    return [job for receipt in folder.glob(f"*{_RECEIPT}") if (job := _job_in(receipt))]


def states(jobs: Iterable[SlurmJob]) -> dict[SlurmJob, JobState]:
    """The state of each of these jobs that has not ended."""
    found = {}
    for options, by_id in _by_cluster(jobs):
        command = ["squeue", *options, "--noheader", "--states=all", "--format=%i|%T|%r", f"--jobs={','.join(by_id)}"]
        try:
            listing = _run(command)
        except SlurmError as error:
            if "Invalid job id" not in str(error):  # Slurm's answer for a job that it has forgotten.
                raise
            continue
        for job_id, state, reason in re.findall(r"^ *(\d+)\|(\w+)\|(.*)$", listing, re.MULTILINE):
            if job_id in by_id and not _ENDED.fullmatch(state):
                found[by_id[job_id]] = JobState(state, reason.strip())
    return found


def cancel(jobs: Iterable[SlurmJob]) -> None:
    """Cancel these jobs, if they have not ended. A busy controller is asked again."""
    for options, by_id in _by_cluster(jobs):
        for attempt in range(1, _CANCEL_TRIES + 1):
            try:
                _run(["scancel", *options, "--quiet", *by_id])
                break
            except SlurmError:
                if attempt == _CANCEL_TRIES:
                    raise
                time.sleep(attempt)


def _job_in(receipt: Path) -> SlurmJob | None:
    answers = _PARSABLE.findall(_text_of(receipt))
    if not answers:
        return None
    job_id, cluster = answers[-1]
    return SlurmJob(job_id, cluster, receipt)


def _text_of(receipt: Path) -> str:
    return receipt.read_text(errors="replace")


def _by_cluster(jobs: Iterable[SlurmJob]) -> Iterator[tuple[list[str], dict[str, SlurmJob]]]:
    """For each cluster, the options that select it and its jobs by id."""
    clusters: dict[str, dict[str, SlurmJob]] = {}
    for job in jobs:
        clusters.setdefault(job.cluster, {})[job.id] = job
    for cluster, by_id in clusters.items():
        yield [f"--clusters={cluster}"] if cluster else [], by_id


def _run(command: list[str]) -> str:
    done = subprocess.run(
        command, env=_environment(), stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise SlurmError(done.stderr.strip())
    return done.stdout


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _UNWANTED.fullmatch(name)}

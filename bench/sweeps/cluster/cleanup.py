"""The program that cleans up after a cluster: it cancels the Slurm jobs and removes the private folder.

It waits for the end of its standard input, a pipe from the client. The system closes that pipe however the client
ends, so one path serves a finished sweep, every signal and a crash.
"""

from __future__ import annotations

import shutil
import signal
import sys
from pathlib import Path

from bench.sweeps.cluster import slurm_commands

_IGNORED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")
"""A logout, or the end of the job in which the client runs, signals all its processes at once."""


def main(folder: Path) -> None:
    for number in signal.Signals:
        if number.name in _IGNORED:
            signal.signal(number, signal.SIG_IGN)
    sys.stdin.buffer.read()
    jobs = slurm_commands.submitted_from(folder)
    try:
        slurm_commands.cancel(jobs)
    except slurm_commands.SlurmError as error:
        ids = " ".join(job.id for job in jobs)
        sys.exit(f"espinn: Slurm did not cancel the sweep's jobs: {error}; run scancel {ids}")
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""The Python, the variables and the Dask settings with which a sweep starts its processes."""

from __future__ import annotations

import os
import sys
from pathlib import Path

PYTHON = (sys.executable, "-P")
"""This Python, without the current folder on its path."""


def inherited() -> dict[str, str]:
    """The environment in which a new process imports what this one does."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}


def dask_settings(private: Path) -> dict[str, object]:
    """Dask's settings for a cluster of our own, whose private folder is given."""
    return {
        # By default Dask watches itself for a dashboard, at some percent of a core.
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "500ms",
        "distributed.admin.system-monitor.interval": "5s",
        # No other run uses this scratch space, so it needs no locks, which some shared file systems lack.
        "temporary-directory": str(private),
        "distributed.worker.use-file-locking": False,
    }


def worker_environment(threads: int, gpu: bool, private: Path) -> dict[str, str]:
    """The variables that keep a worker to its share of the cores, and off the GPUs unless it has one."""
    pools = ("ESPINN_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PJRT_NPROC")
    settings = dask_settings(private).items()
    return {
        **dict.fromkeys(pools, str(threads)),
        "JAX_PLATFORMS": "" if gpu else "cpu",
        **{f"DASK_{name.upper().replace('.', '__').replace('-', '_')}": str(value) for name, value in settings},
    }

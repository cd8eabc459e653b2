"""Where a sweep runs. This is settled, and checked, before any work and without importing Dask."""

from __future__ import annotations

import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bench.sweeps import checks
from bench.sweeps.cluster.slurm_table import SlurmTable
from bench.sweeps.spec import Spec
from solvers import InputError

MOST_WORKERS = 1024

_COUNT_GPUS = "from solvers.runtime.accelerator import devices; print(sum(d.platform == 'gpu' for d in devices()))"


@dataclass(frozen=True)
class Placement:
    """An existing scheduler, else Slurm, else this machine. `deep` says that a GPU is wanted if there is one."""

    scheduler: str | None
    slurm: SlurmTable | None
    workers: int | None
    device: str | None
    deep: bool

    @classmethod
    def choose(
        cls, spec: Spec, workers: int | None, scheduler: str | None, device: str | None, deep: bool
    ) -> Placement:
        """The caller's options override the spec."""
        if workers is not None and scheduler is not None:
            raise InputError("--workers starts a cluster and --scheduler joins one; give only one of them")
        if workers is not None:
            workers = checks.count("--workers", workers, 1, MOST_WORKERS)
        if scheduler is not None:
            checks.text("--scheduler", scheduler, r"(\w+://)?[^\s/]+:\d{1,5}/?", "an address such as tcp://host:8786")
        device = spec.device if device is None else checks.text("--device", device, "cpu|gpu", "cpu or gpu")
        slurm = spec.slurm if workers is None and scheduler is None else None
        if slurm and device == "gpu" and not slurm.gpu:
            raise InputError('device is "gpu", but the jobs ask for none; add gpu = true to [slurm]')
        return cls(scheduler, slurm, workers, device or ("gpu" if slurm and slurm.gpu else None), deep)

    @property
    def on_gpu(self) -> bool:
        return self.device == "gpu" or (self.scheduler is None and self.slurm is None and bool(self.local_gpus))

    @cached_property
    def local_gpus(self) -> list[str]:
        """The GPUs for a local cluster, one to a worker. Another process counts them, so this one holds none."""
        if self.device == "cpu" or (self.device is None and not self.deep):
            return []
        counted = subprocess.run([*PYTHON, "-c", _COUNT_GPUS], env=inherited(), capture_output=True, text=True)
        count = int(counted.stdout or 0)
        if count < (self.workers or 1):
            if self.device is None:
                return []
            remedy = f"use --workers {count}" if count else "install espinn[cuda] or use --device cpu"
            raise InputError(f"each worker needs a GPU of its own, but JAX finds {count} here; {remedy}")
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return (visible.split(",") if visible else list(map(str, range(count))))[: self.workers or count]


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

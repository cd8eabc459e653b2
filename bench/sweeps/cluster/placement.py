"""Where a sweep runs. This is settled, and checked, before any work and without importing Dask."""

from __future__ import annotations

import os
import subprocess
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from pydantic import TypeAdapter

from bench.sweeps.cluster.environment import PYTHON, inherited
from bench.sweeps.cluster.slurm_table import SlurmTable
from bench.sweeps.spec import Device, Spec
from bench.sweeps.validation import Whole, between, check, matching, must_be
from solvers import InputError

_WORKERS = TypeAdapter[int](Annotated[Whole, between(1, 1024)])
_DEVICE = TypeAdapter[str](Device)
_ADDRESS = TypeAdapter[str](
    Annotated[str, matching(r"(\w+://)?[^\s/]+:\d{1,5}/?"), must_be("an address such as tcp://host:8786")]
)

_COUNT_GPUS = "from solvers.runtime.accelerator import devices; print(sum(d.platform == 'gpu' for d in devices()))"


@dataclass(frozen=True)
class ClusterPlacement:
    """An existing scheduler, else Slurm, else this machine. `deep` says that a GPU is wanted if there is one."""

    scheduler: str | None
    slurm: SlurmTable | None
    workers: int | None
    device: str | None
    deep: bool

    @classmethod
    def choose(
        cls, spec: Spec, workers: int | None, scheduler: str | None, device: str | None, deep: bool
    ) -> ClusterPlacement:
        """The caller's options override the spec."""
        if workers is not None and scheduler is not None:
            raise InputError("--workers starts a cluster and --scheduler joins one; give only one of them")
        if workers is not None:
            workers = check(_WORKERS, workers, "--workers")
        if scheduler is not None:
            check(_ADDRESS, scheduler, "--scheduler")
        device = spec.device if device is None else check(_DEVICE, device, "--device")
        slurm = spec.slurm if workers is None and scheduler is None else None
        if slurm and device == "gpu" and not slurm.gpu:
            raise InputError('device is "gpu", but the jobs ask for none; add gpu = true to [slurm]')
        if device is None and slurm and slurm.gpu:
            device = "gpu"
        return cls(scheduler, slurm, workers, device, deep)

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
        gpus = visible.split(",") if visible else [str(number) for number in range(count)]
        return gpus[: self.workers or count]

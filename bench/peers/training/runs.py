"""The peer PINN libraries' set-ups, and the launch of a run."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version

import pandas as pd

from bench.peers.training.harness import ROW, Setup

NATURAL_GRADIENT = Setup("jinns", "natural gradient", width=12, depth=2, points=160, stride=5, gain=3.5, ridge=1e-12)
"""The fastest way found for jinns to reach 1e-6. The ridge matters most: the default, 1e-5, never gets there."""
SSBROYDEN = Setup("jinns", "SSBroyden", width=12, depth=3, points=600, stride=100, sine=False, limit=60)
"""jinns's quasi-Newton optimiser on a tanh network, which needs no tuning."""
LBFGS = Setup("deepxde", "L-BFGS", width=16, depth=2, points=160, stride=50, gain=3, limit=20)

_NEEDS = {"jinns": ("jinns",), "deepxde": ("deepxde", "torch")}


def timed_process(*arguments: str, environment: Mapping[str, str]) -> tuple[str, float]:
    """The output and the wall time of a new Python process."""
    start = time.perf_counter()
    command = [sys.executable, *arguments]
    done = subprocess.run(command, env={**os.environ, **environment}, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout, time.perf_counter() - start


def run_peer(setup: Setup, cache: str | None = None) -> pd.DataFrame:
    """A row for each look at the error, or one `skipped` row with the reason. JAX keeps compiled code in `cache`."""
    label = {"tool": f"{setup.library} {setup.optimiser}", "peer": True}
    try:
        versions = ", ".join(f"{name} {version(name)}" for name in _NEEDS[setup.library])
    except PackageNotFoundError as missing:
        reason = f"{missing.name} is not installed; install espinn[peers]"
        return pd.DataFrame([{**label, "status": "skipped", "reason": reason}])
    # Threaded LAPACK only slows matrices of this size.
    environment = {"MPLBACKEND": "Agg", "OPENBLAS_NUM_THREADS": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    if cache:
        environment |= {"JAX_COMPILATION_CACHE_DIR": cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    module = f"bench.peers.training.{setup.library}_training"
    output, seconds = timed_process("-m", module, setup.text(), environment=environment)
    rows = pd.DataFrame(json.loads(line.removeprefix(ROW)) for line in output.splitlines() if line.startswith(ROW))
    return rows.assign(**label, status="ok", reason="", process_seconds=seconds, peer_version=versions)

"""The peer PINN libraries' set-ups, and a run under the eyes of the judge that scores our own networks."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bench.peers.training.harness import GO_ON, OMEGA, ROW, Setup
from bench.scoring import Scores, compare
from solvers import Array, Dither, load_plant, plan
from solvers.planning.dither import analyse
from solvers.planning.problem import error_floor

if TYPE_CHECKING:
    from jaxtyping import Float

_SMALL = Setup(
    "jinns",
    "natural gradient",
    width=10,
    depth=2,
    points=99,
    stride=5,
    rows=9,
    gain=2.5,
    time_gain=0.3,
    ridge=1e-12,
    limit=0.3,
)
NATURAL_GRADIENT = {
    "diffusion": _SMALL,
    "rad": replace(_SMALL, plant="rad", width=9, time_gain=0.6, ridge=2e-13),
    "burgers": replace(
        _SMALL, plant="burgers", width=12, depth=3, points=336, rows=12, gain=3.5, time_gain=2, growth=2.2, limit=1.5
    ),
}
"""The fastest ways found for jinns to reach a raw 1e-6, in a search over the network's size and neurons, the grid, the
gains, the growth and the ridge. The ridge matters most: the default, 1e-5, never gets there."""
SSBROYDEN = Setup("jinns", "SSBroyden", width=12, depth=3, points=600, rows=20, stride=100, sine=False, limit=20)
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


def dithers_of(plant: str, samples: Float[Array, "members times"]) -> tuple[Dither, Dither]:
    """A peer's S at the times `PROBE`, as dithers: cut to the harmonics that ours keep, and raw."""
    from pinn.deep.reading import kept_harmonics

    omega = np.full(len(samples), OMEGA)
    with np.errstate(all="ignore"):
        spectrum = analyse(samples, samples.shape[1])[:, None]
    return Dither(omega, spectrum[..., : kept_harmonics(load_plant(plant).system)]), Dither(omega, spectrum)


def judge_of(plant: str) -> Callable[[Array], Scores]:
    """Scores a peer's samples of S."""
    true = plan(plant).dither
    floor = error_floor(load_plant(plant), load_plant(plant).values({}))
    return lambda samples: compare(*dithers_of(plant, samples), true, floor)


def run_peer(setup: Setup, cache: str | None = None) -> pd.DataFrame:
    """A row for each look at the error, or one `skipped` row with the reason. JAX keeps compiled code in `cache`.

    `error` and `raw_error` are those of the median member, and `S` holds the samples of all.
    """
    label = {"tool": f"{setup.library} {setup.optimiser}", "plant": setup.plant, "peer": True}
    try:
        versions = ", ".join(f"{name} {version(name)}" for name in _NEEDS[setup.library])
    except PackageNotFoundError as missing:
        reason = f"{missing.name} is not installed; install espinn[peers]"
        return pd.DataFrame([{**label, "status": "skipped", "reason": reason}])
    # Threaded LAPACK only slows matrices of this size.
    environment = {"MPLBACKEND": "Agg", "OPENBLAS_NUM_THREADS": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    if cache:
        environment |= {"JAX_COMPILATION_CACHE_DIR": cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    judge = judge_of(setup.plant)
    start = time.perf_counter()
    looks = list(_looks(setup, judge, environment))
    seconds = time.perf_counter() - start
    return pd.DataFrame(looks).assign(**label, status="ok", reason="", process_seconds=seconds, peer_version=versions)


def _looks(setup: Setup, judge: Callable[[Array], Scores], environment: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """Run the peer's process, score what it hands in, and let it go on until it is at its goal or out of time."""
    command = [sys.executable, "-m", f"bench.peers.training.{setup.library}_training", setup.text()]
    with tempfile.TemporaryFile("w+") as complaints:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": complaints}
        with subprocess.Popen(command, env={**os.environ, **environment}, text=True, **pipes) as peer:
            assert peer.stdout is not None
            for line in peer.stdout:
                if line.startswith(ROW):
                    row = json.loads(line.removeprefix(ROW))
                    scores = judge(np.array(row["S"]))
                    for name in ("error", "raw_error"):
                        row[name] = np.median(np.nan_to_num(getattr(scores, name), nan=np.inf))
                    goes_on = row["raw_error"] > setup.goal and row["seconds"] < setup.limit
                    print(GO_ON if goes_on else "stop\n", end="", file=peer.stdin, flush=True)
                    yield row
        if peer.returncode:
            complaints.seek(0)
            raise RuntimeError(f"{' '.join(command)} failed:\n{complaints.read()}")

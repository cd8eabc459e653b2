"""How soon training with gradients alone brings a network's own dither of diffusion to 1e-4."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import bench
from bench.experiment import Exhibit, Experiment, Headline, Scale, Table

METHOD = "soap+grid"
SETTINGS = {"width": 24, "points": 300, "learning_rate": 5e-3}
_GOAL = 1e-4
_LIMIT = 60.0


def measure(scale: Scale) -> pd.DataFrame:
    """One seed at a time, so that each row's time is that of a whole call."""
    settings: dict[str, Any] = {**SETTINGS, "steps": scale.pick(20, 20_000, 20_000)}
    runs = [bench.dither("diffusion", method=METHOD, seed=seed, **settings) for seed in range(scale.pick(1, 3, 16))]
    rows = pd.concat([run.rows for run in runs], ignore_index=True)
    return rows[["seed", "steps", "status", "raw_error", "error", "seconds", "compile_seconds", "device"]]


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    stated = ", ".join(f"{name} = {value}" for name, value in SETTINGS.items())
    method = f"{METHOD} on diffusion with {stated} and {rows['steps'].iloc[0]:,} steps, one seed at a time."
    columns = {"seed": "seed", "raw_error": "raw error", "error": "projected", "seconds": "seconds"}
    yield Table("first_order", method, rows[list(columns)].rename(columns=columns), {"method": METHOD})
    worst = rows["raw_error"].fillna(np.inf).max()
    seconds = rows["seconds"].max() + rows["compile_seconds"].max()
    yield Headline(
        "Raw error of a first-order method on diffusion",
        f"{worst:.1e} ({rows['error'].max():.1e} projected) in {seconds:.0f} s",
        f"{_GOAL:.0e} in {_LIMIT:.0f} s",
        bool(worst <= _GOAL and seconds <= _LIMIT),
        f"{method} The worst error and the longest time of {len(rows)} seeds, with this run's compiling added.",
    )


EXPERIMENT = Experiment("A first-order method to 1e-4", 24, measure, present)

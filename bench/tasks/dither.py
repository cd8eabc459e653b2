"""Find the dither by one method, and score it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bench import rows
from bench.scoring import compare, floor_of, score, true_plan
from bench.settings import parse_values
from bench.tasks.task import Outcome, Task, by_name_if_ours, method_label, method_sources
from solvers import Array, Dither, InputError, Method, Options, Parameter, Plan, Plant, Values, Verdicts, plan
from solvers.parameters import take
from solvers.planning.batch import named_parameters
from solvers.planning.files import export_dither, save_dither
from solvers.planning.problem import Floor, periodic_problem
from solvers.planning.sources import find_method
from solvers.planning.truth import truth
from solvers.runtime.clock import Stopwatch

if TYPE_CHECKING:
    from jaxtyping import Inexact

_LATEST = 1e100
MOST_EXPORTED = 256
"""Larger batches are saved as dither.npz alone, without the CSV table and the networks."""


@dataclass(frozen=True)
class DitherTask(Task):
    """`espinn dither`. The rows give the dither S at the times in `at`."""

    name = "dither"
    fields = ("error", "raw_error", "abs_error", "error_estimate")

    method: Method | str = "marching"
    at: tuple[float, ...] = ()

    def parameters(self) -> tuple[Parameter, ...]:
        return (*self.plant.dither_parameters, *find_method(self.method, self.plant).parameters)

    def labels(self) -> dict[str, str]:
        return {"method": method_label(self.method)}

    def sources(self) -> tuple[str | bytes, ...]:
        return (*super().sources(), repr(self.at), *method_sources(self.method))

    def compute(self, values: Values, options: Options) -> Outcome:
        found = plan(self.plant, values, self.method, options)
        with Stopwatch() as judging:
            scores = score(self.plant, values, found, method_label(self.method))
            figures = {**scores._asdict(), "error_estimate": found.error_estimate}
            if self.at:
                samples = signal(self.plant, values, found.dither, np.array(self.at))
                if np.iscomplexobj(samples):
                    samples = np.stack([samples.real, samples.imag], axis=-1)
                figures["S"] = np.fromiter(samples.tolist(), object, len(samples))
        remark_on_no_network(self.plant, self.method, found.verdicts)
        return Outcome(
            verdicts=found.verdicts,
            figures=figures | found.figures,
            dtype=found.dtype,
            device=found.device,
            unbilled=judging.seconds,
            dither=found.dither,
            save=partial(save_plan, self.plant, values, found),
            networks=found.networks,
            history=partial(scored_history, self.plant, values, found),
        )


def make(plant: Plant, method: Method | str = "marching", at: str | Sequence[float] | None = None) -> DitherTask:
    """The task, for a method and the times at which rows should give S."""
    periodic_problem(plant)
    method = by_name_if_ours(method, plant)
    times = () if at is None else tuple(parse_values("at", at, most=100_000).tolist())
    if np.isnan(times).any():
        raise InputError("at cannot be auto; give the times, as in 0,0.5,1")
    if not all(abs(time) <= _LATEST for time in times):
        raise InputError(f"at takes times up to {_LATEST:g}; give a number in that range")
    if plant.system.moving and min(times, default=0) < 0:
        raise InputError(f"at={min(times):g} is before the boundary starts to move; give times from 0 on")
    return DitherTask(plant, method, times)


def remark_on_no_network(plant: Plant, method: Method | str, verdicts: Verdicts) -> None:
    """Say why nothing was learned, where ground truth has stood in for the default method."""
    if not plant.has_network and method == truth(plant).name:
        verdicts.remark(verdicts.ok, "a linear model has no equation for a network, so the dither is ground truth")


def signal(plant: Plant, values: Values, dither: Dither, times: Array) -> Inexact[Array, "members ..."]:
    """S of each member at `times`, which is complex if the input is. A prescribed boundary is followed."""
    if not dither.schedule:
        return dither(times)
    if dither.schedule == "r":
        return dither(times, values["r"][:, None])
    boundary = plant.system.evaluate(plant.system.length, values, t=np.atleast_2d(times))
    return dither(times, boundary)


def save_plan(plant: Plant, values: Values, found: Plan, folder: Path, members: Array) -> None:
    """Write the dithers, and the networks and training histories that were kept. `members` numbers their rows."""
    save_dither(folder / "dither.npz", found.dither, named_parameters(plant, values), plant.name)
    if len(members) > MOST_EXPORTED:
        return
    export_dither(folder / "dither.csv", found.dither, members=members)
    networks = () if found.networks is None else found.networks
    for member, network in zip(members, networks, strict=False):
        if network is not None:
            network.save(folder / "networks" / f"{member}.npz")
    if (history := scored_history(plant, values, found, members)) is not None:
        rows.write_csv(history, folder / "history.csv")


def scored_history(plant: Plant, values: Values, found: Plan, numbers: Array | None = None) -> pd.DataFrame | None:
    """Each member's training: the columns `member`, `step`, `seconds`, `loss`, `error` and `raw_error`.

    `numbers` are the members' rows. There is no history unless one was kept, nor for a dither over a range of r.
    """
    if found.history is None or found.dither.schedule == "r":
        return None
    members = np.flatnonzero([snapshots is not None for snapshots in found.history])
    trained = take(values, members)
    true = true_plan(plant, trained, found.dither[members]).dither
    floor = floor_of(plant, trained, true)
    parts = []
    for i, member in enumerate(members):
        snapshots = found.history[member]
        scores = compare(snapshots.dithers, snapshots.raw, true[i], Floor(floor.signal[i], floor.slope[i]))
        progress = {"step": snapshots.steps, "seconds": snapshots.seconds, "loss": snapshots.loss}
        errors = {"error": scores.error, "raw_error": scores.raw_error}
        row = member if numbers is None else numbers[member]
        parts.append(pd.DataFrame({"member": row, **progress, **errors}))
    return pd.concat(parts, ignore_index=True)

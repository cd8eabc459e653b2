"""Close the ES loop on a dither: ground truth, a method's, or one from a file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

import es
from bench import rows
from bench.scoring import find_method, method_names
from bench.tasks.task import Outcome, Task
from es.tuning import tuned
from solvers import Array, Dither, InputError, Method, Options, Parameter, Plant, Values
from solvers.parameters import check_domains, size, unknown_name, whole
from solvers.planning.files import read_archive
from solvers.planning.truth import truth
from solvers.runtime.storage import replacing
from solvers.settings import column_names, is_open, with_choices

_MEMBER = "dither_member"


@dataclass(frozen=True)
class StoredDither:
    """Dithers that the user supplies, and the parameters that they were planned for."""

    dither: Dither
    planned_for: Values

    def parameter(self) -> Parameter:
        meaning = "which of the given dithers to use; by default the first that was planned for this member"
        return Parameter(_MEMBER, self._best_match, meaning, whole(0, len(self.dither) - 1))

    def _best_match(self, values: Values) -> Array:
        """The first dither that agrees with a member in all parameters or, failing that, in ω."""
        stored = pd.DataFrame({**self.planned_for, "omega": self.dither.omega})
        choice = np.zeros(size(values))
        for names in (["omega"], [name for name in stored if name in values and not is_open(values[name])]):
            if not names:
                continue
            candidates = stored[names].drop_duplicates().reset_index(names=_MEMBER)
            found = pd.DataFrame({name: values[name] for name in names}).merge(candidates, "left", names)[_MEMBER]
            choice = np.where(found.isna(), choice, found)
        return choice


@dataclass(frozen=True)
class SeekTask(Task):
    name = "seek"
    fields: ClassVar[tuple[str, ...]] = es.FIGURES

    law: str
    dither: str
    objective: es.Objective
    floquet: bool = False
    stored: StoredDither | None = None

    def parameters(self) -> tuple[Parameter, ...]:
        loop = es.parameters(self.plant, self.law, self.objective)
        return (*loop, self.stored.parameter()) if self.stored else (*loop, *self._method().parameters)

    def labels(self) -> dict[str, str]:
        dither = self.dither if es.LAWS[self.law].planned else "sine"
        return {"law": self.law, "dither": dither, "objective": self.objective.name}

    def sources(self) -> tuple[str | bytes, ...]:
        given = self.stored.dither if self.stored else None
        arrays = (getattr(given, name, None) for name in ("omega", "harmonics", "slope", "span"))
        return (
            *super().sources(),
            self.objective.source,
            "floquet" * self.floquet,
            *(array.tobytes() for array in arrays if array is not None),
        )

    def chosen(self, values: Values) -> Values:
        valid = check_domains(self.parameters(), values).ok
        if self.stored:
            own = {**self.stored.planned_for, "omega": self.stored.dither.omega}
            member = np.where(valid, values[_MEMBER], 0).astype(int)
            values = with_choices((), values, {key: own[key][member] for key in ("omega", "a") if key in own})
        return tuned(self.plant, self.parameters(), values, self.objective, valid)

    def _method(self) -> Method:
        return find_method(self.dither, self.plant)

    def source(self, values: Values) -> Dither | Method:
        """The dither as `es.seek` takes it for these members."""
        if self.stored is None:
            return self._method()
        chosen = values[_MEMBER].astype(int)
        return self.stored.dither[chosen[:1] if (chosen == chosen[0]).all() else chosen]

    def call(self, analysis: Callable[..., Any], values: Values, options: Options) -> Any:
        """Call `es.seek`, or another function with its arguments, for these members."""
        given = {name: column for name, column in values.items() if name != _MEMBER}
        choices = {"dither": self.source(values), "law": self.law, "objective": self.objective}
        return analysis(self.plant, given, options=options, **choices)

    def compute(self, values: Values, options: Options) -> Outcome:
        extra: dict[str, Array] = {}
        if self.floquet:
            extra["floquet"] = self.call(es.orbits, values, replace(options, keep=False)).figures["floquet"]
        loops = self.call(es.seek, values, options)
        save = None if loops.trajectory is None else partial(save_trajectory, loops.trajectory)
        return Outcome(loops.verdicts, loops.figures | extra, "float64", loops.device, 0, None, loops.trajectory, save)


def make(
    plant: Plant,
    law: str = "default",
    dither: str | Path | Dither | None = None,
    objective: str | Path | Callable[[float], float] | None = None,
    floquet: bool = False,
) -> SeekTask:
    """The task. `dither` is a method's name, a file or a `Dither`, and ground truth by default."""
    es.load_law(law)
    stored = None
    if isinstance(dither, Dither):
        stored, dither = StoredDither(dither, {}), "given"
    elif dither is None:
        dither = truth(plant).name
    elif str(dither) in method_names():
        find_method(str(dither), plant)
    elif Path(dither).suffix or Path(dither).exists():
        path = Path(dither).expanduser()
        given, planned_for = read_archive(path / "dither.npz" if path.is_dir() else path)
        keys = {name: key for key, name in column_names(plant.dither_parameters).items()}
        stored = StoredDither(given, {keys[name]: column for name, column in planned_for.items() if name in keys})
    else:
        raise unknown_name("dither", str(dither), (*method_names(), "path/to/dither.npz"))
    if not isinstance(floquet, bool):
        raise InputError(f"floquet={floquet!r} must be true or false")
    return SeekTask(plant, law, str(dither), es.load_objective(objective), floquet, stored)


def save_trajectory(trajectory: es.Trajectory, folder: Path, members: Array) -> None:
    """Write one line per member and time: trajectory.csv or, past a spreadsheet's size, trajectory.parquet."""
    sampled = ~np.isnan(trajectory.t)
    columns = {name: signal[sampled] for name, signal in vars(trajectory).items()}
    table = pd.DataFrame({"member": members.repeat(sampled.sum(axis=1)), **columns})
    if len(table) <= 200_000:
        rows.write_csv(table, folder / "trajectory.csv")
    else:
        with replacing(folder / "trajectory.parquet") as draft:
            table.to_parquet(draft, index=False)

"""Close the ES loop on a dither: ground truth, a method's, or one from a file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, TypeVar

import numpy as np
import pandas as pd

import es
from bench.tasks.stored import MEMBER, StoredDither
from bench.tasks.task import Outcome, Task, by_name_if_ours, method_label, method_sources
from es.laws.law import LawLike
from es.loops import figure_names
from es.objective import MapLike
from es.seeking import is_planned, law_on
from es.tuning import tuned
from solvers import Array, Dither, InputError, Method, Options, Parameter, Plant, Values
from solvers.parameters import check_domains
from solvers.planning.sources import DitherLike, find_dither, find_method
from solvers.runtime.storage import replacing
from solvers.settings import with_choices
from solvers.several.settings import indexed

_MOST_CSV_LINES = 200_000
_Analysis = TypeVar("_Analysis")


@dataclass(frozen=True)
class SeekTask(Task):
    """`espinn seek`.

    Attributes:
        dither: the method that plans it, or only a label if the dithers are `stored`.
        floquet: whether the rows also give the largest Floquet multiplier.
        stored: the dithers that the user supplied, if any.
    """

    name = "seek"
    fields: ClassVar[tuple[str, ...]] = es.FIGURES

    law: es.Law
    dither: Method | str
    objective: es.Objective
    floquet: bool = False
    stored: StoredDither | None = None

    @property
    def shown(self) -> tuple[str, ...]:
        return (*(name for name in self.fields if name not in es.FIGURES), *figure_names(self.plant.input_count))

    def parameters(self) -> tuple[Parameter, ...]:
        loop = es.parameters(self.plant, self.law, self.objective)
        return (*loop, self.stored.parameter()) if self.stored else self._method().beside(loop)

    def labels(self) -> dict[str, str]:
        dither = method_label(self.dither) if is_planned(self.plant, self.law) else "sine"
        return {"law": law_label(self.law), "dither": dither, "objective": self.objective.name}

    def sources(self) -> tuple[str | bytes, ...]:
        return (
            *super().sources(),
            self.objective.source,
            "floquet" * self.floquet,
            *([] if self.law.is_built_in else [self.law.text]),
            *method_sources(self.dither),
            *(self.stored.sources() if self.stored else ()),
        )

    def chosen(self, values: Values) -> Values:
        valid = check_domains(self.parameters(), values).ok
        if self.stored:
            own = self.stored.dither.own_settings()
            member = np.where(valid, values[MEMBER], 0).astype(int)
            values = with_choices((), values, {key: column[member] for key, column in own.items()})
        return tuned(self.plant, self.parameters(), values, self.law, self.objective, valid)

    def _method(self) -> Method:
        return find_method(self.dither, self.plant)

    def source(self, values: Values) -> Dither | Method:
        """The dither as `es.seek` takes it for these members."""
        if self.stored is None:
            return self._method()
        chosen = values[MEMBER].astype(int)
        is_shared = (chosen == chosen[0]).all()
        return self.stored.dither[chosen[:1] if is_shared else chosen]

    def call(self, analysis: Callable[..., _Analysis], values: Values, options: Options) -> _Analysis:
        """Call `es.seek`, or another function with its arguments, for these members."""
        given = {name: column for name, column in values.items() if name != MEMBER}
        choices = {"dither": self.source(values), "law": self.law, "objective": self.objective}
        return analysis(self.plant, given, options=options, **choices)

    def compute(self, values: Values, options: Options) -> Outcome:
        extra: dict[str, Array] = {}
        if self.floquet:
            extra["floquet"] = self.call(es.orbits, values, replace(options, keep=False)).figures["floquet"]
        loops = self.call(es.seek, values, options)
        save = None if loops.trajectory is None else partial(save_trajectory, loops.trajectory)
        figures = loops.figures | extra
        return Outcome(loops.verdicts, figures, device=loops.device, trajectory=loops.trajectory, save=save)


def make(
    plant: Plant,
    law: LawLike = "default",
    dither: DitherLike = None,
    objective: MapLike = None,
    floquet: bool = False,
) -> SeekTask:
    """The task. `dither` is a method, a file or a `Dither`, and ground truth by default."""
    law = law_on(plant, law)
    found = find_dither(dither, plant)
    if not isinstance(floquet, bool):
        raise InputError(f"floquet={floquet!r} must be true or false")
    if isinstance(found, Method):
        return SeekTask(plant, law, by_name_if_ours(found, plant), es.load_objective(objective), floquet)
    label = "given" if isinstance(dither, Dither) else str(dither)
    return SeekTask(plant, law, label, es.load_objective(objective), floquet, StoredDither.of(found, plant))


def law_label(law: es.Law) -> str:
    """The law in the rows. A user's own never passes for one of ours."""
    return f"{law.name} (own)" if law.name in es.LAWS and not law.is_built_in else law.name


def save_trajectory(trajectory: es.Trajectory, folder: Path, members: Array) -> None:
    """Write one line per member and time: trajectory.csv or, past a spreadsheet's size, trajectory.parquet."""
    sampled = ~np.isnan(trajectory.t)
    columns = {}
    for name, signal in vars(trajectory).items():
        # Of several inputs each has a column, and so has each entry in the upper half of Ĥ.
        for index in np.ndindex(signal.shape[2:]):
            if index == tuple(sorted(index)):
                label = indexed(name, *index) if index else name
                columns[label] = signal[(sampled, *index)]
    columns = {"member": members.repeat(sampled.sum(axis=1)), **columns}
    if sampled.sum() <= _MOST_CSV_LINES:
        _write_numbers(columns, folder / "trajectory.csv")
    else:
        with replacing(folder / "trajectory.parquet") as draft:
            pd.DataFrame(columns).to_parquet(draft, index=False)


def _write_numbers(columns: Mapping[str, Array], path: Path) -> None:
    """A CSV file with every digit, and NaN as an empty cell. pandas would take ten times as long over it."""
    import pyarrow as pa
    from pyarrow import csv

    table = pa.table({name: pa.array(column, from_pandas=True) for name, column in columns.items()})
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(f"{','.join(columns)}\n".encode())  # Arrow's own header would be in quotes.
        csv.write_csv(table, file, csv.WriteOptions(include_header=False))

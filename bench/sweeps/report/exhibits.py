"""Tables and heat maps of any sweep's folder. It holds one file, or a few columns of one set of rows, at a time."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from bench import rows as schema
from bench.experiment import Exhibit, Plot, Table
from bench.sweeps.report.maps import Bins, heat_maps, profiles
from bench.sweeps.store import VERSIONS, Store, notes_of
from bench.sweeps.summary import failures_in, merged
from solvers import Array, InputError, Status

MOST_DETAILED = 24
MOST_MAPPED_AXES = 4

_MAPPED = ("error", "dither_error", "settling_time", "sup_vartheta", "floquet", "error_estimate")
"""The figures for maps, of which less is better. The first three that a set has are shown."""


@dataclass
class RowSet:
    """The files whose rows share their labels and their versions of code and sources."""

    labels: dict[str, str]
    versions: dict[str, str]
    files: list[Path] = field(default_factory=list)
    columns: dict[str, pa.Field] = field(default_factory=dict)
    stated: set[str] = field(default_factory=set)
    statuses: Counter[str] = field(default_factory=Counter)
    tallies: list[pd.DataFrame] = field(default_factory=list)
    written: str = ""

    def add(self, path: Path, table: pa.Table, created: str) -> None:
        self.files.append(path)
        self.columns |= dict(zip(table.column_names, table.schema, strict=True))
        self.stated.update(notes_of(table).get("stated", ()))
        self.statuses.update(dict(map(dict.values, table["status"].value_counts().to_pylist())))  # type: ignore[arg-type]
        self.tallies += failures_in(table)
        self.written = max(self.written, created)

    def column(self, name: str) -> Array:
        """A numeric column of all these rows; for "status", whether each is ok."""
        files = ds.dataset(self.files, pa.schema([self.columns[name]]))
        wanted = pc.field(name) == Status.OK.value if name == "status" else pc.field(name)
        return np.asarray(files.to_table(columns={name: wanted})[name])


def report_sweep(folder: str | Path) -> list[Exhibit]:
    """The exhibits for the rows under `folder`. Rows of different code or sources are never mixed."""
    sets = _row_sets(Store(Path(folder)))
    if not sets:
        raise InputError(f"{folder} holds no rows that can be read; run the sweep again")
    caption = (
        "Each set of rows shares its choices, code and source (the user's files, and options such as floquet). "
        f"A set is older if the same choices were run later in another version. The first {MOST_DETAILED} are detailed."
    )
    exhibits: list[Exhibit] = [Table("sets", caption, _overview(sets))]
    failed = [merged(rows.tallies).assign(set=number) for number, rows in enumerate(sets, 1) if rows.tallies]
    if failed:
        caption = "Failures by reason. Reasons that differ only in their numbers are counted as one."
        exhibits.append(Table("failures", caption, pd.concat(failed)[["set", "cells", "status", "reason"]]))
    for number, rows in enumerate(sets[:MOST_DETAILED], 1):
        exhibits += _details(number, rows)
    return exhibits


def _row_sets(store: Store) -> list[RowSet]:
    """The latest set for each choice of labels, then the older ones."""
    sets: dict[str, RowSet] = {}
    for path, table in store.scan():
        first = table.slice(0, 1).to_pylist()[0]
        labels, versions = ({n: first[n] for n in names if first.get(n)} for names in (schema.LABELS, VERSIONS))
        sets.setdefault(repr((labels, versions)), RowSet(labels, versions)).add(path, table, first["created"])
    found = sorted(sets.values(), key=lambda rows: rows.written, reverse=True)
    return sorted(found, key=lambda rows: (_is_older(rows, found), *rows.labels.values()))


def _is_older(rows: RowSet, sets: list[RowSet]) -> bool:
    return any(other.labels == rows.labels and other.written > rows.written for other in sets)


def _overview(sets: list[RowSet]) -> pd.DataFrame:
    labels = pd.DataFrame([{"set": number, **rows.labels} for number, rows in enumerate(sets, 1)]).fillna("")
    seen = [status.value for status in Status if status == Status.OK or any(rows.statuses[status] for rows in sets)]
    rest = [
        {
            **rows.versions,
            "version": "older" if _is_older(rows, sets) else "latest",
            "last row": rows.written,
            "cells": rows.statuses.total(),
            **{status: rows.statuses[status] for status in seen},
        }
        for rows in sets
    ]
    return labels.join(pd.DataFrame(rest))


def _details(number: int, rows: RowSet) -> Iterator[Exhibit]:
    """The spread of each figure, the best cells, the effect of each parameter, and maps."""
    title = f"Set {number} ({', '.join(f'{name} {text}' for name, text in (rows.labels | rows.versions).items())})"
    ok, shown, spread = rows.column("status"), {}, []
    for name in schema.figures(pd.DataFrame(columns=list(rows.columns))):
        if pa.types.is_floating(rows.columns[name].type):
            column = rows.column(name)
            if len(reached := column[~np.isnan(column)]):
                spread.append((name, reached.min(), np.median(reached), reached.max(), len(column) - len(reached)))
                if name in _MAPPED:
                    shown[name] = column
    shown = {name: shown[name] for name in [name for name in _MAPPED if name in shown][:3]}
    frame = pd.DataFrame(spread, columns=["figure", "least", "median", "largest", "missing"])
    yield Table(f"set-{number}-figures", f"{title}: each figure over all {len(ok):,} cells, failed ones too.", frame)

    best = np.lexsort((next(iter(shown.values()), ~ok), ~ok))[:5]
    axes, leaders = {}, {}
    for name in (name for name in rows.columns if name in rows.stated):
        column = rows.column(name)
        if len(bins := Bins.of(name, column)) > 1:
            axes[name], leaders[name] = (
                bins,
                [f"{value:.6g}" if value % 1 else f"{value:.0f}" for value in column[best]],
            )
    if not axes:
        return
    if shown:
        frame = pd.DataFrame({**leaders, "ok": ok[best], **{name: column[best] for name, column in shown.items()}})
        yield Table(f"set-{number}-best", f"{title}: the cells with the least {next(iter(shown))}, ok first.", frame)
    measures = {"share ok": ok, **{f"median {name}": column for name, column in shown.items()}}
    effects = pd.concat([_effect(bins, measures) for bins in axes.values()], ignore_index=True)
    yield Table(f"set-{number}-effects", f"{title}: by each parameter, over all values of the others.", effects)
    if len(axes) == 1:
        (bins,) = axes.values()
        yield Plot(f"set-{number}-{bins.name}", f"{title}, by {bins.name}.", profiles(bins, effects[list(measures)]))
    finest = sorted(axes, key=lambda name: (name == "seed", -len(axes[name])))[:MOST_MAPPED_AXES]
    for across, up in itertools.combinations((bins for name, bins in axes.items() if name in finest), 2):
        grids = {name: _by_bin(column, up, across) for name, column in measures.items()}
        others = ", over all values of the other parameters" * (len(axes) > 2)
        caption = f"{title}: by {across.name} and {up.name}{others}. Grey marks a place without a value."
        yield Plot(f"set-{number}-{across.name}-{up.name}", caption, heat_maps(across, up, grids))


def _effect(bins: Bins, measures: dict[str, Array]) -> pd.DataFrame:
    lines: dict[str, Any] = {"parameter": bins.name, "value": bins.spans, "cells": np.bincount(bins.codes)}
    return pd.DataFrame(lines | {name: _by_bin(column, bins) for name, column in measures.items()})


def _by_bin(column: Array, *axes: Bins) -> Array:
    """The median of a figure, or the mean of a mask, with one dimension for each axis."""
    shape = tuple(map(len, axes))
    places = np.ravel_multi_index(tuple(bins.codes for bins in axes), shape).astype(np.int16)
    counts = np.bincount(places, minlength=np.prod(shape))
    parts = np.split(column[places.argsort(kind="stable")], counts.cumsum()[:-1])
    summarise = np.mean if column.dtype == bool else np.median
    reached = (part[~np.isnan(part)] for part in parts)
    return np.reshape([summarise(part) if len(part) else np.nan for part in reached], shape)

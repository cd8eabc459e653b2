"""A sweep's rows, divided into sets that may be compared. Only a few columns of one set are held at a time."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from bench import rows as schema
from bench.sweeps.store import VERSIONS, Store, notes_of
from bench.sweeps.summary import failures_in
from solvers import Array, Status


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
        for entry in table["status"].value_counts().to_pylist():
            self.statuses[entry["values"]] += entry["counts"]
        self.tallies += failures_in(table)
        self.written = max(self.written, created)

    def column(self, name: str) -> Array:
        """A column of all these rows; for "status", whether each is ok."""
        files = ds.dataset(self.files, pa.schema([self.columns[name]]))
        wanted = pc.field(name) == Status.OK.value if name == "status" else pc.field(name)
        return np.asarray(files.to_table(columns={name: wanted})[name])

    def lists(self, name: str, cells: Array) -> list[list[float] | None]:
        """Some cells' entries in a column of lists."""
        return list(ds.dataset(self.files, pa.schema([self.columns[name]])).take(cells)[name].to_pylist())


def row_sets(store: Store) -> list[RowSet]:
    """The latest set for each choice of labels, then the older ones."""
    sets: dict[str, RowSet] = {}
    for path, table in store.scan():
        first = table.slice(0, 1).to_pylist()[0]
        labels = {name: first[name] for name in schema.LABELS if first.get(name)}
        versions = {name: first[name] for name in VERSIONS if first.get(name)}
        rows = sets.setdefault(repr((labels, versions)), RowSet(labels, versions))
        rows.add(path, table, first["created"])
    found = sorted(sets.values(), key=lambda rows: rows.written, reverse=True)
    return sorted(found, key=lambda rows: (is_older(rows, found), *rows.labels.values()))


def is_older(rows: RowSet, sets: list[RowSet]) -> bool:
    """Whether the same choices were run later, in another version."""
    return any(other.labels == rows.labels and other.written > rows.written for other in sets)


def overview(sets: list[RowSet]) -> pd.DataFrame:
    """A line for each set: its choices, its versions, and how its cells ended."""
    labels = pd.DataFrame([{"set": number, **rows.labels} for number, rows in enumerate(sets, 1)]).fillna("")
    seen = [status.value for status in Status if status == Status.OK or any(rows.statuses[status] for rows in sets)]
    rest = [
        {
            **rows.versions,
            "version": "older" if is_older(rows, sets) else "latest",
            "last row": rows.written,
            "cells": rows.statuses.total(),
            **{status: rows.statuses[status] for status in seen},
        }
        for rows in sets
    ]
    return labels.join(pd.DataFrame(rest))

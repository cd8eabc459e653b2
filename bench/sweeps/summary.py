"""What a sweep did, or would do."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bench.summary import failures
from bench.sweeps.cells import CellFamily
from bench.sweeps.keeping import curves_of
from bench.sweeps.ledger import Ledger
from bench.sweeps.store import Store

NOT_STORED = "not stored"
"""The status, in a summary, of the cells of a batch that raised an error or killed its worker."""


def failures_in(table: pa.Table) -> list[pd.DataFrame]:
    """The failures among stored rows, by kind; an empty list if there are none."""
    failed = table.select(["status", "reason"]).filter(pc.field("status") != "ok")
    return [failures(failed.to_pandas())] if failed.num_rows else []


def merged(tallies: list[pd.DataFrame]) -> pd.DataFrame:
    """One tally from those of many files: `cells`, `status` and a `reason` that stands for its kind."""
    if not tallies:
        return pd.DataFrame({"cells": pd.Series(dtype=int), "status": [], "reason": []})
    return failures(pd.concat(tallies, ignore_index=True)).rename(columns={"members": "cells"}).reset_index(drop=True)


def _without_collisions(tables: list[pa.Table], names: Mapping[str, Collection[str]]) -> list[pa.Table]:
    """Give a plant's parameter its scope in all tables if its name is a setting or a figure in any of them.

    One method reports a `loss`, say, and another does not. `names` has the parameters of each plant.
    """

    def bare_parameters(table: pa.Table) -> set[str]:
        before_status = table.column_names[: table.schema.get_field_index("status")]
        own = names[table["plant"][0].as_py()]
        return {name for name in own if name in before_status and f"plant.{name}" not in before_status}

    bare = list(map(bare_parameters, tables))
    others = (set(table.column_names) - own for table, own in zip(tables, bare, strict=True))
    taken = {name.removeprefix("plant.") for columns in others for name in columns}
    return [
        table.rename_columns({name: f"plant.{name}" for name in own & taken})
        for table, own in zip(tables, bare, strict=True)
    ]


@dataclass(frozen=True)
class Summary:
    """The outcome of a sweep, in which `cells` = `computed` + `reused` + `missing`.

    Attributes:
        failed: the cells that are not `ok`, computed or reused, and those whose batch was lost.
        missing: the cells without a row, which the next run computes.
        batches: the batches that this run had to compute.
        families: one line for each plant and set of choices, with its `cells`, `reused` and `batches`.
        failures: the failed cells by status and reason.
        missing_batches: for each batch that gave no rows, its number of `cells`, `which` they are, and the `reason`.
    """

    cells: int
    computed: int
    reused: int
    failed: int
    missing: int
    batches: int
    folder: Path
    families: pd.DataFrame = field(repr=False)
    failures: pd.DataFrame = field(repr=False)
    missing_batches: pd.DataFrame = field(repr=False)
    _cells: list[CellFamily] = field(repr=False)

    def counts(self) -> dict[str, int]:
        """The numbers above, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, int)}

    def rows(self) -> pd.DataFrame:
        """The stored rows of this spec's cells, without those of other specs or of older code."""
        tables = self._tables()
        return pa.concat_tables(tables, promote_options="default").to_pandas() if tables else pd.DataFrame()

    def curves(self) -> pd.DataFrame:
        """The kept training curves: each cell's settings, with `step`, `seconds`, `loss`, `error` and `raw_error`."""
        return curves_of(self._tables())

    def _tables(self) -> list[pa.Table]:
        tables = list(Ledger(self._cells).tick_off(Store(self.folder)))
        names: dict[str, set[str]] = {}
        for family in self._cells:
            names.setdefault(family.task.plant.name, set()).update(family.task.plant.names)
        return _without_collisions(tables, names)

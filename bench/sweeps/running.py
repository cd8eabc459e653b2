"""A sweep from start to end."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from bench.sweeps.cells import CellFamily, expand
from bench.sweeps.cluster.placement import ClusterPlacement
from bench.sweeps.ledger import CellBatch, Ledger, batch_size, split, trains_deep_networks
from bench.sweeps.spec import Spec, read_spec
from bench.sweeps.store import Store, notes_of
from bench.sweeps.summary import NOT_STORED, Summary, failures_in, merged
from bench.sweeps.user_files import digest_of
from solvers.runtime import progress


class _Stocktaking(NamedTuple):
    """What the store holds of a spec.

    Attributes:
        families: a line for each, as in `Summary`.
        batches: those of the missing cells.
        tallies: of the failures among the stored rows.
    """

    families: pd.DataFrame
    batches: list[CellBatch]
    tallies: list[pd.DataFrame]


class _MissingBatch(NamedTuple):
    """A batch that gave no rows: a line of `Summary.missing_batches`."""

    cells: int
    which: str
    reason: str


def sweep(
    spec: str | PathLike[str] | Mapping[str, Any],
    out: str | PathLike[str] = "runs",
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str | None = None,
    dry_run: bool = False,
) -> Summary:
    """Compute those cells of a spec that `out` does not hold yet, and store their rows in `out`/rows.

    Args:
        spec: a TOML file, or a dictionary of the same form.
        workers: run on this machine, with this many processes, even if the spec has a [slurm] table.
        scheduler: run on the Dask cluster at this address.
        device: "cpu" or "gpu", in place of the spec's.
        dry_run: only count cells and batches; nothing is started or written.
    """
    read = read_spec(spec)
    families = expand(read)
    deep = any(trains_deep_networks(family.task) for family in families)
    place = ClusterPlacement.choose(read, workers, scheduler, device, deep)
    store = Store(Path(out).expanduser().absolute())
    with contextlib.nullcontext() if dry_run else store.writing():
        stock = _take_stock(families, store, read, place.on_gpu)
        tallies = list(stock.tallies)
        lost: list[_MissingBatch] = []
        if stock.batches and not dry_run:
            new_tallies, lost = _compute(stock.batches, place, store)
            tallies += new_tallies
    missing_batches = pd.DataFrame(lost, columns=_MissingBatch._fields)
    if lost:
        tallies.append(missing_batches.rename(columns={"cells": "members"}).assign(status=NOT_STORED))
    failures = merged(tallies)
    cells = int(stock.families["cells"].sum())
    reused = int(stock.families["reused"].sum())
    missing = cells - reused if dry_run else int(missing_batches["cells"].sum())
    return Summary(
        cells=cells,
        computed=cells - reused - missing,
        reused=reused,
        failed=int(failures["cells"].sum()),
        missing=missing,
        batches=len(stock.batches),
        folder=store.folder,
        families=stock.families,
        failures=failures,
        missing_batches=missing_batches,
        _cells=families,
    )


def _take_stock(families: list[CellFamily], store: Store, spec: Spec, gpu: bool) -> _Stocktaking:
    digest_now = cache(digest_of)

    def outdated(table: pa.Table) -> bool:
        """Whether a file has changed that these rows read only while they were computed, so that no key covers it."""
        return any(digest_now(spec.folder / name) != digest for name, digest in notes_of(table).get("reads", ()))

    ledger = Ledger(families)
    counts = [int(missing.sum()) for missing in ledger.missing]
    tallies = [tally for table in ledger.tick_off(store, outdated) for tally in failures_in(table)]
    lines = []
    batches = []
    for family, count, missing in zip(families, counts, ledger.missing, strict=True):
        own = list(split(family, missing, spec.batch or batch_size(family, sum(counts), gpu)))
        batches += own
        lines.append({"cells": count, "reused": count - int(missing.sum()), "batches": len(own)})
    labels = pd.DataFrame([family.labels for family in families]).fillna("")
    return _Stocktaking(labels.join(pd.DataFrame(lines)), batches, tallies)


def _compute(
    batches: list[CellBatch], place: ClusterPlacement, store: Store
) -> tuple[list[pd.DataFrame], list[_MissingBatch]]:
    """Store each batch as it arrives. Gives the tallies of their failures, and the batches that gave no rows."""
    from bench.sweeps.cluster.dispatch import Lost, connect

    total = sum(len(batch.cells) for batch in batches)
    done = 0
    tallies = []
    lost = []
    progress.report("cells", 0, total)
    with connect(place, store.folder, len(batches)) as cluster:
        for batch, result in cluster.compute(batches):
            if isinstance(result, Lost):
                lost.append(_MissingBatch(len(batch.cells), batch.describe(), result.reason))
            else:
                store.add(result.name, result.content, result.files)
                tallies += result.failures
            done += len(batch.cells)
            progress.report("cells", done, total)
    return tallies, lost

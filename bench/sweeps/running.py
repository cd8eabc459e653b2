"""A sweep from start to end."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from bench.sweeps.cells import Family, expand
from bench.sweeps.cluster.placement import Placement
from bench.sweeps.ledger import Batch, Ledger, batch_size, split, trains_deep_networks
from bench.sweeps.spec import read_spec
from bench.sweeps.store import Store
from bench.sweeps.summary import NOT_STORED, Summary, failures_in, merged
from solvers.runtime import progress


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
    place = Placement.choose(read, workers, scheduler, device, deep)
    store = Store(Path(out).expanduser().absolute())
    with contextlib.nullcontext() if dry_run else store.writing():
        lines, batches, tallies = _survey(families, store, read.batch, place.on_gpu)
        cells, reused = int(lines["cells"].sum()), int(lines["reused"].sum())
        computed = _compute(batches, place, store, tallies) if batches and not dry_run else 0
    failures = merged(tallies)
    counts = (cells, computed, reused, int(failures["cells"].sum()), cells - computed - reused, len(batches))
    return Summary(*counts, store.folder, lines, failures, families)


def _survey(
    families: list[Family], store: Store, size: int | None, gpu: bool
) -> tuple[pd.DataFrame, list[Batch], list[pd.DataFrame]]:
    """A line for each family, the batches of the missing cells, and the failures among the stored ones."""
    ledger = Ledger(families)
    counts = [int(missing.sum()) for missing in ledger.missing]
    tallies = [tally for table in ledger.tick_off(store) for tally in failures_in(table)]
    labels, lines, batches = [], [], []
    for family, count, missing in zip(families, counts, ledger.missing, strict=True):
        own = list(split(family, missing, size or batch_size(family, sum(counts), gpu)))
        batches += own
        labels.append({"task": family.task.name, "plant": family.task.plant.name, **family.task.labels()})
        lines.append({"cells": count, "reused": count - int(missing.sum()), "batches": len(own)})
    return pd.DataFrame(labels).fillna("").join(pd.DataFrame(lines)), batches, tallies


def _compute(batches: list[Batch], place: Placement, store: Store, tallies: list[pd.DataFrame]) -> int:
    """Store each batch as it arrives and add its failures to `tallies`. Returns the number of rows stored."""
    from bench.sweeps.cluster.dispatch import Lost, connect

    total, done, stored = sum(len(batch.cells) for batch in batches), 0, 0
    progress.report("cells", 0, total)
    with connect(place, store.folder, len(batches)) as cluster:
        for batch, result in cluster.compute(batches):
            count = len(batch.cells)
            if isinstance(result, Lost):
                tallies.append(pd.DataFrame({"members": [count], "status": NOT_STORED, "reason": result.reason}))
            else:
                store.add(result.name, result.content)
                tallies += result.failures
                stored += count
            done += count
            progress.report("cells", done, total)
    return stored

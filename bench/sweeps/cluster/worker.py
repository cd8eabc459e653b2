"""What a worker does with a batch. Everything that it needs arrives with the batch, and the rows go back as bytes."""

from __future__ import annotations

import os
import pickle
import threading
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import pandas as pd
from distributed import get_worker
from threadpoolctl import threadpool_limits

from bench.summary import failures
from bench.sweeps.keys import cell_keys, code_version, source_version
from bench.sweeps.ledger import Batch
from bench.sweeps.store import encode
from bench.tasks.task import perform
from solvers import InputError, Options
from solvers.runtime.hardware import thread_count

_one_at_a_time = threading.Lock()


class OtherCodeError(InputError):
    """A worker's numerical code is not the client's."""


@dataclass(frozen=True)
class Part:
    """A computed batch: a Parquet file, its name, and the failures among its rows."""

    name: str
    content: bytes
    failures: list[pd.DataFrame]


def pack(batch: Batch, device: str | None, checkpoints: Path | None) -> bytes:
    """A batch for the journey. It is opened only by `compute`, so a scheduler never runs a user's file."""
    values = batch.family.values(batch.cells)
    given = {name: column[:1] if column.strides == (0,) else column for name, column in values.items()}
    options = Options(device, checkpoints=checkpoints)
    return bytes(cloudpickle.dumps((batch.family.task, given, batch.family.stated, options)))


def compute(code: str, packed: bytes) -> Part:
    """Compute a packed batch, which has all of this worker's threads to itself."""
    worker = get_worker()
    if code != code_version():
        raise OtherCodeError(
            f"the worker at {worker.address} has numerical code {code_version()}, but this process has {code}; "
            "install the same espinn for both, and start both again"
        )
    with _one_at_a_time:
        os.environ.setdefault("PJRT_NPROC", os.environ.setdefault("ESPINN_THREADS", str(worker.state.nthreads)))
        task, given, stated, options = pickle.loads(packed)
        values = task.values(given)
        with threadpool_limits(thread_count()):
            rows, outcome = perform(task, values, options)
    keys = cell_keys(task, values)
    versions = {"code": code, "source": source_version(task)}
    content = encode(rows, keys, versions, {"stated": stated})
    return Part(keys[:1].tobytes().hex(), content, [] if outcome.verdicts.ok.all() else [failures(rows)])

"""What a worker does with a batch. Everything that it needs arrives with the batch, and the rows go back as bytes."""

from __future__ import annotations

import os
import pickle
import threading
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import cloudpickle
import pandas as pd
from distributed import get_worker
from threadpoolctl import threadpool_limits

from bench.summary import failures
from bench.sweeps import keeping
from bench.sweeps.cluster.workspace import Workspace
from bench.sweeps.keys import cell_keys, code_version
from bench.sweeps.store import OWN_COLUMNS, encode
from bench.sweeps.user_files import UserFiles
from bench.tasks.task import perform
from solvers import Array, InputError, Options
from solvers.runtime.hardware import thread_count

if TYPE_CHECKING:
    from bench.sweeps.ledger import CellBatch

_one_at_a_time = threading.Lock()
_workspace: Workspace | None = None


class OtherCodeError(InputError):
    """A worker's numerical code is not the client's."""


@dataclass(frozen=True)
class ComputedBatch:
    """A computed batch: a Parquet file, its name, the failures among its rows, and the files that these name."""

    name: str
    content: bytes
    failures: list[pd.DataFrame]
    files: dict[str, bytes]


@dataclass(frozen=True)
class _PackedBatch:
    """A batch on its way. The task is pickled apart, since loading it runs the user's files."""

    pickled_task: bytes
    files: UserFiles | None
    source: str
    given: dict[str, Array]
    stated: list[str]
    options: Options
    keep: frozenset[str]


def pack(batch: CellBatch, options: Options, with_contents: bool) -> bytes:
    """A batch for the journey. It is opened only by `compute`, so a scheduler never runs a user's file."""
    family = batch.family
    values = family.values(batch.cells)
    # A constant column travels as one number.
    given = {name: column[:1] if column.strides == (0,) else column for name, column in values.items()}
    files = family.files
    if files and not with_contents:
        files = files.without_contents()
    options = replace(options, keep=bool(family.keep))
    task = cloudpickle.dumps(family.task)
    return pickle.dumps(_PackedBatch(task, files, family.source, given, family.stated, options, family.keep))


def compute(code: str, packed: bytes) -> ComputedBatch:
    """Compute a packed batch, which has all of this worker's threads to itself."""
    worker = get_worker()
    if code != code_version():
        raise OtherCodeError(
            f"the worker at {worker.address} has numerical code {code_version()}, but this process has {code}; "
            "install the same espinn for both, and start both again"
        )
    sent: _PackedBatch = pickle.loads(packed)
    with _one_at_a_time:
        threads = os.environ.setdefault("ESPINN_THREADS", str(worker.state.nthreads))
        os.environ.setdefault("PJRT_NPROC", threads)  # JAX's threads.
        workspace = _workspace_for(sent, worker.local_directory)
        with workspace.running() if workspace else nullcontext(pickle.loads(sent.pickled_task)) as task:
            values = task.values(sent.given)
            with threadpool_limits(thread_count()):
                rows, outcome = perform(task, values, sent.options)
                # A plant's parameter that is named like a column of the store keeps its scope.
                taken = (*OWN_COLUMNS, *keeping.COLUMNS)
                rows.columns = pd.Index([f"plant.{name}" if name in taken else name for name in rows])
                keys = cell_keys(task, sent.source, values)
                rows, files = keeping.with_kept(rows, outcome, keys, sent.keep)
        reads = sorted(workspace.further_reads) if workspace else []
    # The columns of the settings that the spec states. A column has no scope unless two collide.
    stated = [name if name in rows else name.partition(".")[2] for name in sent.stated]
    notes = {"stated": stated, "reads": reads, "keep": sorted(sent.keep)}
    content = encode(rows, keys, {"code": code, "source": sent.source}, notes)
    tallies = [] if outcome.verdicts.ok.all() else [failures(rows)]
    return ComputedBatch(name=keys[:1].tobytes().hex(), content=content, failures=tallies, files=files)


def _workspace_for(sent: _PackedBatch, scratch: str) -> Workspace | None:
    """Batches come task by task, so only the last task's workspace is kept."""
    global _workspace
    if sent.files is None:
        return None
    if _workspace and _workspace.files.token != sent.files.token:
        _workspace.close()
        _workspace = None
    if _workspace is None:
        _workspace = Workspace(sent.files, sent.pickled_task, scratch)
    return _workspace

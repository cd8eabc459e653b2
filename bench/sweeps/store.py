"""The store: DIR/rows, with one Parquet file for each batch. See docs/sweeps.md for the layout.

Readers take a folder's columns from its first file, so an empty one that sorts first lists those of all the others.
"""

from __future__ import annotations

import itertools
import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from bench import rows as schema
from bench.sweeps.keys import KEY
from solvers import Array, InputError
from solvers.runtime.storage import replacing

COLUMNS = "columns.parquet"
VERSIONS = ("code", "source")
OWN_COLUMNS = (*VERSIONS, "key")

_TEXT = pa.dictionary(pa.int32(), pa.string())
_log = logging.getLogger(__name__)


def encode(rows: pd.DataFrame, keys: Array, versions: Mapping[str, str], notes: Mapping[str, Any]) -> bytes:
    """A batch as a Parquet file. A column's type does not depend on how the members of this batch ended."""
    columns = {}
    for name, series in rows.items():
        column = pa.array(series)
        if pa.types.is_list(column.type):
            is_complex = pa.types.is_list(column.type.value_type)
            columns[name] = column.cast(pa.list_(pa.list_(pa.float64()) if is_complex else pa.float64()))
        elif pd.api.types.is_numeric_dtype(series):
            columns[name] = column.cast(pa.int64() if name in schema.PROVENANCE else pa.float64())
        elif not pa.types.is_null(column.type):
            columns[name] = column.cast(pa.string()) if name in ("status", "reason") else column.cast(_TEXT)
    own = {name: pa.repeat(pa.scalar(text, _TEXT), len(rows)) for name, text in versions.items()}
    hexadecimal = np.frombuffer(keys.tobytes().hex().encode(), "S32")
    own["key"] = pa.array(hexadecimal).cast(pa.string())
    # Parquet's dictionaries pay only for columns whose values repeat.
    varied = (*schema.figures(rows), "key")
    repeated = [name for name in columns | own if name not in varied or name.endswith("seconds")]
    table = pa.table(columns | own, metadata={"espinn": json.dumps(notes)})
    return _parquet(table, use_dictionary=repeated)


def _parquet(table: pa.Table, **options: Any) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, write_page_checksum=True, **options)
    return bytes(sink.getvalue())


def notes_of(table: pa.Table) -> dict[str, Any]:
    """What `encode` was told about a batch."""
    return dict(json.loads((table.schema.metadata or {}).get(b"espinn", "{}")))


def keys_of(table: pa.Table) -> Array:
    """The keys of stored rows, as `cell_keys` gives them."""
    return np.frombuffer(bytes.fromhex("".join(table["key"].to_numpy())), KEY)


def _read(path: Path) -> pa.Table | None:
    """A whole file, or None if it is damaged. An error of the disk is no damage, and is raised."""
    content = pa.BufferReader(path.read_bytes())
    try:
        return pq.ParquetFile(content, page_checksum_verification=True).read(use_threads=False)
    except (pa.ArrowInvalid, OSError):
        return None


def _free_name(path: Path) -> Path:
    """This path or, so that nothing is overwritten, the same with a number."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([path], numbered) if not name.exists())


class _Section(IntEnum):
    """The parts of a row, in their order."""

    LABELS = 0
    SETTINGS = 1
    RESULTS = 2
    PROVENANCE = 3


class _Column(NamedTuple):
    section: _Section
    field: pa.Field


def _section_of(name: str, columns: pa.Schema) -> _Section:
    if name in (*schema.PROVENANCE, *OWN_COLUMNS):
        return _Section.PROVENANCE
    if columns.get_field_index(name) >= columns.get_field_index("status"):
        return _Section.RESULTS
    return _Section.LABELS if name in schema.LABELS else _Section.SETTINGS


class Store:
    """The rows under a folder. Anyone may read; one sweep at a time writes, inside `writing()`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rows = folder / "rows"
        self._writing = False
        self._fields: dict[str, _Column] = {}

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the folder's lock, which ends with the process, however that ends."""
        lock = filelock.FileLock(self.folder / ".lock")
        with self._explaining():
            self.rows.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            _log.warning("Another sweep holds %s; waiting for it to end.", lock.lock_file)
            lock.acquire(poll_interval=0.25)
        except OSError as error:
            raise InputError(
                f"cannot lock {self.folder} against a second sweep: {error.strerror}; "
                "choose a folder with --out that you can write to, on a file system with locks"
            ) from None
        try:
            for draft in self.rows.glob(".*.parquet"):
                draft.unlink()
            self._writing = True
            yield
        finally:
            self._writing = False
            lock.release()

    def scan(self) -> Iterator[tuple[Path, pa.Table]]:
        """Each sound file, one at a time. A writer also sets damaged files aside, and mends the list of columns."""
        for path in sorted(self.rows.glob("[!._]*.parquet")):
            if path.name == COLUMNS:
                continue
            table = _read(path)
            if table is None:
                self.set_aside(path, "damaged")
            elif table.num_rows:
                if not {"key", "format", "status"} <= set(table.column_names):
                    raise InputError(f"{path} is not a sweep's file; move it away, or choose another folder")
                schema.check_format(table.select(["format"]).to_pandas(), path)
                self._learn(table.schema)
                yield path, table
        if self._writing and self._fields:
            listed = _read(self.rows / COLUMNS) if (self.rows / COLUMNS).exists() else None
            if listed is None or set(listed.column_names) != self._fields.keys():
                self._write_columns()

    def add(self, name: str, content: bytes, files: Mapping[str, bytes] | None = None) -> None:
        """Store an encoded batch: all of it, or nothing. The `files` that its rows name come first."""
        for path, kept in (files or {}).items():
            self._write(self.folder / path, kept)
        if self._learn(pq.read_schema(pa.BufferReader(content))):
            self._write_columns()
        self._write(_free_name(self.rows / f"part-{name}.parquet"), content)

    def set_aside(self, path: Path, fault: str) -> None:
        """Move a file that is "damaged" or "outdated" to the folder of that name. A reader only tells of it."""
        if not self._writing:
            _log.warning("%s is %s, and is left out; run the sweep again to replace it.", path, fault)
            return
        self._move(path, fault)
        _log.warning("%s was %s, and is now in %s. Its cells count as not done.", path, fault, self.folder / fault)

    def withdraw(self, path: Path, table: pa.Table, chosen: Array) -> None:
        """Take some rows out of a file, since they are about to be computed again. A reader changes nothing."""
        if self._writing and chosen.any():
            self._move(path, "outdated")
            if not chosen.all():
                self._write(path, _parquet(table.filter(~chosen)))

    def _move(self, path: Path, folder: str) -> None:
        with self._explaining():
            (self.folder / folder).mkdir(exist_ok=True)
            path.replace(_free_name(self.folder / folder / path.name))

    def _learn(self, columns: pa.Schema) -> bool:
        """Note a file's columns, each with its section of the row, and say whether any was new."""
        before = len(self._fields)
        for field in columns:
            if field.name not in self._fields:
                self._fields[field.name] = _Column(_section_of(field.name, columns), field)
            known = self._fields[field.name].field
            if known.type != field.type:
                raise InputError(
                    f"the column {field.name!r} holds {known.type} in {self.rows}, but {field.type} in other rows; "
                    "rename the plant's parameter, or choose another folder with --out"
                )
        return len(self._fields) > before

    def _write_columns(self) -> None:
        fields = [column.field for column in sorted(self._fields.values(), key=lambda column: column.section)]
        self._write(self.rows / COLUMNS, _parquet(pa.schema(fields).empty_table()))

    def _write(self, path: Path, content: bytes) -> None:
        with self._explaining(), replacing(path) as draft, draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"cannot write to {self.folder}: {error.strerror}; mend that and run the sweep again, "
                "which keeps what is stored, or choose another folder with --out"
            ) from None

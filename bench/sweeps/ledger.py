"""Which cells of a spec the store has, and the batches that make up the rest."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bench.sweeps.cells import CellFamily, dither_method, is_learned
from bench.sweeps.keeping import lacking
from bench.sweeps.keys import KEY, cell_keys
from bench.sweeps.spec import MOST_BATCH
from bench.sweeps.store import Store, keys_of, notes_of
from bench.tasks.task import Task
from solvers import Array
from solvers.parameters import groups
from solvers.settings import AUTO, column_names, resolve

_CHUNK = 2**15
"""The cells whose keys are made at once."""
_BATCHES_WANTED = 64
_MOST_LISTED = 8


@dataclass(frozen=True, eq=False)
class CellBatch:
    """Cells of one family that share compiled code, by their numbers in the family."""

    family: CellFamily
    cells: Array

    def describe(self) -> str:
        """Which cells these are, as in "task seek, plant rad, ...; K = 0.1, 0.2; omega = 5 to 8"."""
        parts = [", ".join(f"{name} {label}" for name, label in self.family.labels.items())]
        values = self.family.values(self.cells)
        parameters = self.family.task.parameters()
        names = column_names(parameters)
        for stated in self.family.stated:
            key = resolve(parameters, stated).key
            distinct = [AUTO if np.isnan(value) else f"{value:g}" for value in np.unique(values[key])]
            text = ", ".join(distinct) if len(distinct) <= _MOST_LISTED else f"{distinct[0]} to {distinct[-1]}"
            parts.append(f"{names[key]} = {text}")
        return "; ".join(parts)


class Ledger:
    """The sorted keys of all cells, at about 21 bytes a cell. A cell that a spec lists twice counts once.

    Attributes:
        missing: for each family, a mask of the cells that have not been ticked off.
    """

    def __init__(self, families: list[CellFamily]) -> None:
        starts = np.cumsum([0, *(family.size for family in families)])
        keys = np.empty(starts[-1], KEY)
        for family, start in zip(families, starts, strict=False):
            for first in range(0, family.size, _CHUNK):
                cells = np.arange(first, min(first + _CHUNK, family.size))
                keys[start + first : start + first + len(cells)] = cell_keys(
                    family.task, family.source, family.values(cells)
                )
        order = keys.argsort()
        for half in keys.view(np.uint64).reshape(-1, 2).T:  # Sorted in place, to spare a second copy.
            half[:] = half[order]
        self._keys = keys
        self._cell_of = order.astype(np.uint32)
        del order
        self._missing = np.ones(len(keys), bool)
        is_repeat = keys[1:] == keys[:-1]
        self._missing[self._cell_of[1:][is_repeat]] = False
        self.missing = np.split(self._missing, starts[1:-1])  # These are views, and so stay up to date.
        self._starts = starts
        self._keep = [family.keep for family in families]

    def tick_off(self, store: Store, outdated: Callable[[pa.Table], bool] | None = None) -> Iterator[pa.Table]:
        """Go through the store, and give the rows of this spec's cells, one file at a time.

        A file that has such rows but is `outdated` counts for nothing, and makes way for the new one. So, when a
        sweep asks in this way, do rows without the curves or networks that it is to keep.
        """
        for path, table in store.scan():
            keys = keys_of(table)
            places = self._places_of(keys)
            cells = self._cell_of[places]
            wanted = (self._keys[places] == keys) & self._missing[cells]
            if not wanted.any():
                continue
            if outdated and outdated(table):
                store.set_aside(path, "outdated")
                continue
            family = self._starts.searchsorted(cells[wanted][0], "right") - 1  # A file holds rows of only one.
            keep = self._keep[family]
            if outdated and keep:
                incomplete = wanted & lacking(table, notes_of(table).get("keep", ()), keep, store.folder)
                store.withdraw(path, table, incomplete)
                wanted &= ~incomplete
            self._missing[cells[wanted]] = False
            yield table if wanted.all() else table.filter(wanted)

    def _places_of(self, keys: Array) -> Array:
        """Where these keys are among the sorted ones, if they are there. Searching in order is kinder to the cache."""
        order = keys.argsort()
        places = np.empty_like(order)
        places[order] = np.minimum(self._keys.searchsorted(keys[order]), len(self._keys) - 1)
        return places


def trains_deep_networks(task: Task) -> bool:
    """Whether a cell costs thousands of optimiser steps, and so gains from a GPU."""
    method = dither_method(task)
    return method is not None and any(parameter.name == "steps" for parameter in method.parameters)


def _batches_field_loops(task: Task) -> bool:
    """Whether its loops on a nonlinear plant share their planning, so that a large batch costs little more."""
    if task.name != "seek" or task.plant.system.time_invariant or task.plant.input_count > 1:
        return False
    from bench.tasks.seek import SeekTask
    from es.batched.choice import can_batch
    from es.laws.structure import structure_of

    assert isinstance(task, SeekTask)
    return can_batch(task.plant, structure_of(task.law), task.objective, dither_method(task))


def batch_size(family: CellFamily, total: int, gpu: bool) -> int:
    """A 64th of the sweep's `total`, held between a size that fills the vector lanes and one that is cheap to lose."""
    task = family.task
    if trains_deep_networks(task):
        least = 4
        most = 16
    elif _batches_field_loops(task):
        least = 128
        most = 4096
    elif is_learned(task) or task.name == "solve" or not task.plant.system.time_invariant:
        least = 16
        most = 512
    else:
        least = 256
        most = 2**15
    scale = 8 if gpu else 1
    return int(np.clip(math.ceil(total / _BATCHES_WANTED), least * scale, most * scale))


def split(family: CellFamily, missing: Array, size: int) -> Iterator[CellBatch]:
    """The missing cells as batches of nearly equal length, none longer than `size`."""
    static = [parameter.key for parameter in family.task.parameters() if parameter.static]
    cells = np.flatnonzero(missing).astype(np.uint32)
    # The values of one window at a time are held in memory.
    for window in _even_parts(cells, MOST_BATCH // size * size):
        sharing_code = groups(family.values(window), static) if static else [slice(None)]
        for members in sharing_code:
            yield from (CellBatch(family, part) for part in _even_parts(window[members], size))


def _even_parts(cells: Array, most: int) -> list[Array]:
    return np.array_split(cells, math.ceil(len(cells) / most)) if len(cells) else []

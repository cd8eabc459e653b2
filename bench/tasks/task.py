"""What a task is, and how its outcome becomes rows."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bench import rows
from solvers import Array, Dither, Method, ModelPlant, Options, Parameter, Plant, Values, Verdicts
from solvers.parameters import check_domains, size, take
from solvers.planning.sources import find_method, is_ours
from solvers.runtime.clock import Stopwatch
from solvers.settings import column_names, complete
from solvers.tuning import with_dither_chosen


@dataclass
class Outcome:
    """What a task found, with one entry per member.

    Attributes:
        figures: the columns of the rows. One named like a parameter gives the value that was chosen for it.
        unbilled: seconds spent on scoring, which are not the method's.
        dither, trajectory: the arrays behind the rows, where they were asked for (`Options.keep`).
        save: writes the task's files, other than the rows, given a folder and each member's row number.
        networks: each member's, where they were asked for.
        history: gives the table of their training, if there is one, from each member's row number.
        members: those row numbers, filled in by `perform`. Members with a value out of range have no arrays.
    """

    verdicts: Verdicts
    figures: dict[str, Array] = field(default_factory=dict)
    dtype: Array | str = "float64"
    device: str = "cpu"
    unbilled: float = 0.0
    dither: Dither | None = None
    trajectory: Any = None
    save: Callable[[Path, Array], None] | None = None
    networks: Array | None = None
    history: Callable[[Array], pd.DataFrame | None] | None = None
    members: Array = field(default_factory=lambda: np.empty(0, int))


@dataclass(frozen=True)
class Task(ABC):
    """A job without its numbers: the plant and choices such as the method. It pickles, files and all."""

    name: ClassVar[str]
    fields: ClassVar[tuple[str, ...]]
    """The figures that every row of this task has, also a failed one. People see these."""

    most_kept: ClassVar[int] = 256
    """Unless told otherwise, networks and trajectories are kept for batches of up to this many members."""

    plant: Plant

    @property
    def shown(self) -> tuple[str, ...]:
        """`fields` as this plant's rows have them: with several inputs, some come once for each."""
        return self.fields

    @abstractmethod
    def parameters(self) -> tuple[Parameter, ...]:
        """All that can be set."""

    @abstractmethod
    def labels(self) -> dict[str, str]:
        """The choices, as columns of the rows."""

    @abstractmethod
    def compute(self, values: Values, options: Options) -> Outcome:
        """Do the work for at least one member, each with all its values inside their domains."""

    def sources(self) -> tuple[str | bytes, ...]:
        """The contents of the users' files and objects on which the result depends."""
        return _plant_sources(self.plant)

    def values(self, given: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """A full batch from numbers and equally long lists."""
        return complete(self.parameters(), given, self.plant.settings)

    def chosen(self, values: Values) -> Values:
        """The batch with the settings that were left open chosen from the plant."""
        return with_dither_chosen(self.plant, self.parameters(), values)


def _plant_sources(plant: Plant) -> tuple[str | bytes, ...]:
    """A plant's file, or else all that it was made from."""
    if plant.source:
        return (plant.source,)
    stated = (plant.statement, plant.length_key, plant.part, plant.settings, plant.names)
    described = repr((stated, [parameter.domain.text for parameter in plant.parameters]))
    if pieces := (*plant.made_of, *plant.channels):
        return (described, *(source for piece in pieces for source in _plant_sources(piece)))
    return (described, fingerprint(plant.model if isinstance(plant, ModelPlant) else plant.exact))


def fingerprint(function: object) -> bytes:
    """Bytes that change with a user's function. An importable one pickles by its name, so its file's text is added."""
    import cloudpickle

    path = Path(getattr(inspect.getmodule(function), "__file__", None) or "")
    text = path.read_bytes() if path.suffix == ".py" and path.is_file() else b""
    return bytes(cloudpickle.dumps(function)) + text


def by_name_if_ours(method: Method | str | None, plant: Plant) -> Method | str:
    """One of our methods as its name, which travels without starting JAX, and a user's own as itself."""
    found = find_method(method, plant)
    return found.name if is_ours(found.name) and find_method(found.name, plant) is found else found


def method_label(method: Method | str) -> str:
    """The method in the rows. A user's own never passes for one of ours, which might be the ground truth."""
    if isinstance(method, str):
        return method
    return f"{method.name} (own)" if is_ours(method.name) else method.name


def method_sources(method: Method | str) -> tuple[bytes, ...]:
    """What `Task.sources` needs of a user's own method."""
    return () if isinstance(method, str) else (method.source.encode() or fingerprint(method.solve),)


def perform(task: Task, values: Values, options: Options) -> tuple[pd.DataFrame, Outcome]:
    """One row per member, whatever becomes of it."""
    count = size(values)
    verdicts = check_domains(task.parameters(), values)
    valid = verdicts.ok
    with Stopwatch() as watch, np.errstate(all="ignore"):
        values = task.chosen(values)
        outcome = task.compute(take(values, valid), options) if valid.any() else Outcome(verdicts[valid])
    verdicts.absorb(outcome.verdicts, valid)
    outcome.verdicts = verdicts
    outcome.members = np.flatnonzero(valid)

    def for_all(column: Array, rest: Array | float = np.nan) -> Array:
        """A column of the valid members, with `rest` filled in for the others."""
        if valid.all():
            return column
        whole = np.array(np.broadcast_to(rest, count), float if column.dtype.kind in "fiub" else object)
        whole[valid] = column
        return whole

    figures = {name: for_all(column, values.get(name, np.nan)) for name, column in outcome.figures.items()}
    # A figure that is named like a setting is the value that was chosen for it, and takes its column.
    settings = {name: figures.pop(name, column) for name, column in values.items()}
    names = column_names(task.parameters(), {*rows.FIXED_COLUMNS, *task.shown, *figures})
    billed_seconds = max(watch.seconds - outcome.unbilled, 0.0)
    frame = rows.assemble(
        {"task": task.name, "plant": task.plant.name, **task.labels()},
        {names[key]: column for key, column in settings.items()},
        verdicts,
        {
            **dict.fromkeys(task.shown, np.nan),
            **figures,
            "seconds": billed_seconds / max(valid.sum(), 1),
            "compile_seconds": watch.compile_seconds,
            "dtype": outcome.dtype if isinstance(outcome.dtype, str) else for_all(outcome.dtype),
        },
        outcome.device,
    )
    return frame, outcome

"""The commands as Python calls. Settings are keyword arguments, with the values that `--set` takes, or lists."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bench import rows
from bench.settings import check_decimal_comma, grid
from bench.tasks import make_task
from bench.tasks.task import Outcome, Task, perform
from solvers import Array, Dither, InputError, Method, Options, Plant, Values, load_plant
from solvers.parameters import size, unknown_name
from solvers.settings import resolve

if TYPE_CHECKING:
    from es.laws.law import LawLike
    from es.objective import MapLike
    from solvers.planning.sources import DitherLike


@dataclass(frozen=True)
class Result:
    """What a call found.

    Attributes:
        rows: one row per member, as `--json` prints them.
        dither, trajectory, networks: what is behind the rows, if kept, with an entry for each row number in `members`.
        members: all row numbers but those refused for a value out of range.
        folder: where the files are, if `out` was given.
    """

    rows: pd.DataFrame
    dither: Dither | None
    trajectory: Any
    members: Array
    folder: Path | None
    networks: Array | None = None
    _history: Callable[[Array], pd.DataFrame | None] | None = None

    @cached_property
    def history(self) -> pd.DataFrame | None:
        """A deep method's training, if kept: `member`, `step`, `seconds`, `loss`, `error` and `raw_error`."""
        return self._history(self.members) if self._history else None

    def __repr__(self) -> str:
        return repr(rows.essentials(self.rows))

    def _repr_html_(self) -> str:
        return str(rows.essentials(self.rows)._repr_html_())


def execute(
    task: Task,
    settings: Mapping[str, Any],
    *,
    cases: Any = None,
    out: str | Path | None = None,
    device: str | None = None,
    keep: bool | None = None,
) -> Result:
    """Run a task on the grid of `settings`, and save its files in a new folder under `out`."""
    values = values_of(task, settings, cases)
    check_device(device)
    with new_folder(out, f"{task.name}-{Path(task.plant.name).stem}") as folder:
        result, outcome = found_by(task, values, folder, device, keep)
        if len(result.rows) == 1 and outcome.verdicts.refused[0]:
            raise InputError(outcome.verdicts.reason[0])
        if folder:
            rows.save(result.rows, folder)
            if outcome.save:
                outcome.save(folder, outcome.members)
    return result


def values_of(task: Task, settings: Mapping[str, Any], cases: Any) -> Values:
    """The task's full batch on the grid of `settings` and `cases`."""
    given = grid(settings, cases)
    for name in given:
        check_decimal_comma(resolve(task.parameters(), name), name, settings.get(name))
    return task.values(given)


def found_by(
    task: Task, values: Values, folder: Path | None, device: str | None, keep: bool | None
) -> tuple[Result, Outcome]:
    """Perform the task for a call whose files will go in `folder`."""
    keep = size(values) <= task.most_kept if keep is None else keep
    checkpoints = None if folder is None else folder.parent / "checkpoints"
    frame, outcome = perform(task, values, Options(device, keep, checkpoints))
    # A batch is all floats, but the rows show counts and seeds as whole numbers.
    for parameter in {parameter.key: parameter for parameter in task.parameters()}.values():
        name = parameter.scoped_name if parameter.scoped_name in frame else parameter.name
        if parameter.domain.whole and parameter.domain.holds(frame[name].to_numpy()).all():
            frame[name] = frame[name].astype(int)
    result = Result(
        frame, outcome.dither, outcome.trajectory, outcome.members, folder, outcome.networks, outcome.history
    )
    return result, outcome


def call(
    task: str, plant: str | Path | Plant, choices: Mapping[str, Any], settings: Mapping[str, Any], **options: Any
) -> Result:
    """`execute` for a Python call, whose keywords may also be the names of the plant's parameters."""
    plant = load_plant(plant)
    for name, given in {**choices, **options}.items():
        is_numeric = isinstance(given, Real | list | range | np.ndarray) and not isinstance(given, bool)
        if is_numeric and name in plant.names and f"plant.{name}" not in settings:
            raise InputError(
                f"{name} is both an argument of bench.{task} and a parameter of the plant; set the parameter as "
                f"**{{'plant.{name}': ...}}, and {name}= then means the argument"
            )
    if isinstance(choices.get("law"), list | tuple):
        from bench.comparison import compare, tasks_for

        return compare(tasks_for(task, plant, **choices), settings, **options)
    return execute(make_task(task, plant, **choices), settings, **options)


def check_device(device: str | None) -> None:
    """Refuse a device that is unknown or absent."""
    if device not in (None, "cpu", "gpu"):
        raise unknown_name("device", str(device), ("cpu", "gpu"))
    if device == "gpu":
        from solvers.runtime.accelerator import devices

        devices(device)


@contextmanager
def new_folder(out: str | Path | None, stem: str) -> Iterator[Path | None]:
    """A fresh folder under `out`, so that no run overwrites another. It is made first, and removed if left empty."""
    if out is None:
        yield None
        return
    parent = Path(out).expanduser()
    folder = parent / f"{stem}-{datetime.now():%Y%m%d-%H%M%S}"
    try:
        parent.mkdir(parents=True, exist_ok=True)
        try:
            folder.mkdir()
        except FileExistsError:
            folder = Path(tempfile.mkdtemp(prefix=f"{folder.name}-", dir=parent))
    except OSError as error:
        raise InputError(f"cannot write under {out}: {error.strerror}; choose another folder with --out") from None
    try:
        yield folder
    finally:
        with suppress(OSError):
            folder.rmdir()


def dither(
    plant: str | Path | Plant,
    *,
    method: Method | str = "marching",
    at: str | Sequence[float] | None = None,
    cases: Any = None,
    out: str | Path | None = None,
    device: str | None = None,
    keep: bool | None = None,
    **settings: Any,
) -> Result:
    """Find the dither of each member by `method`, and score it. With `at`, rows give S at those times."""
    choices = {"method": method, "at": at}
    return call("dither", plant, choices, settings, cases=cases, out=out, device=device, keep=keep)


def seek(
    plant: str | Path | Plant,
    *,
    law: LawLike | Sequence[LawLike] = "default",
    dither: DitherLike = None,
    objective: MapLike = None,
    floquet: bool = False,
    cases: Any = None,
    out: str | Path | None = None,
    device: str | None = None,
    keep: bool = False,
    **settings: Any,
) -> Result:
    """Close the ES loop for each member. `dither` is a method, a file or a `Dither`; by default, ground truth.

    `objective` is the user's own map: a function, a pair (Θ, y) or a file. `keep` asks for the trajectories.
    A list of laws gives a `Comparison`, with the rows of each and one figure of their transients.
    """
    choices = {"law": law, "dither": dither, "objective": objective, "floquet": floquet}
    return call("seek", plant, choices, settings, cases=cases, out=out, device=device, keep=keep)


def run(
    plant: str | Path | Plant,
    *,
    method: Method | str = "marching",
    law: LawLike | Sequence[LawLike] = "default",
    objective: MapLike = None,
    cases: Any = None,
    out: str | Path | None = None,
    device: str | None = None,
    keep: bool | None = None,
    **settings: Any,
) -> Result:
    """The main job: train the dither, score it and close the loop on it. With `out`, save it all and a figure."""
    choices = {"method": method, "law": law, "objective": objective}
    return call("run", plant, choices, settings, cases=cases, out=out, device=device, keep=keep)

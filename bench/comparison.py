"""Several laws in one call: their rows as one table, and their transients as one figure."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import es
from bench import rows
from bench.api import Result, check_device, found_by, new_folder, values_of
from bench.settings import grid
from bench.tasks import make_task
from bench.tasks.task import Task, perform
from solvers import InputError, Options, Parameter, Plant, Values, load_plant
from solvers.parameters import take
from solvers.settings import resolve

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from es.laws.law import LawLike


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """What a call with a list of laws found. The rows are those of each law in turn.

    Attributes:
        by_law: each law's own `Result`, by its name in the rows. The dithers and networks of `run` are there.
    """

    by_law: Mapping[str, Result] = field(default_factory=dict)
    _draw: Callable[[], Figure] | None = None

    @cached_property
    def figure(self) -> Figure:
        """The transient of each law's first row."""
        assert self._draw is not None
        return self._draw()


def tasks_for(task: str, plant: str | Path | Plant, law: Sequence[LawLike], **choices: Any) -> list[Task]:
    """One task for each of a list of laws."""
    if not law:
        raise InputError("the list of laws is empty; name at least one")
    plant = load_plant(plant)
    tasks = [make_task(task, plant, law=each, **choices) for each in law]
    names = [each.labels()["law"] for each in tasks]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"two of the laws are called {twice[0]}; give each once, and name your own with Law(text, name)"
        )
    return tasks


def compare(
    tasks: Sequence[Task],
    settings: Mapping[str, Any],
    *,
    cases: Any = None,
    out: str | Path | None = None,
    device: str | None = None,
    keep: bool | None = None,
) -> Comparison:
    """`execute` for tasks that differ in their law. A setting applies to the laws that have it."""
    every = [parameter for task in tasks for parameter in task.parameters()]
    named = {name: resolve(every, name) for name in grid(settings, cases)}
    batches = [_batch(task, named, settings, cases) for task in tasks]
    check_device(device)
    with new_folder(out, f"{tasks[0].name}-{Path(tasks[0].plant.name).stem}") as folder:
        results = {}
        members = []
        count = 0
        for number, (task, values) in enumerate(zip(tasks, batches, strict=True), 1):
            result, outcome = found_by(task, values, folder, device, keep)
            members.append(count + result.members)
            count += len(result.rows)
            if folder and outcome.save:
                own_folder = folder / f"law-{number}"
                own_folder.mkdir()
                outcome.save(own_folder, members[-1])
                result = replace(result, folder=own_folder)
            results[task.labels()["law"]] = result
        found = Comparison(
            rows.joined([result.rows for result in results.values()]),
            dither=None,
            trajectory=_joined_trajectory(results.values()),
            members=np.concatenate(members),
            folder=folder,
            by_law=results,
            _draw=partial(_figure, tasks, batches, list(results.values()), device),
        )
        if folder:
            from bench.report.style import save_figure

            rows.save(found.rows, folder)
            save_figure(found.figure, folder / "transients.png")
    return found


def _batch(task: Task, named: Mapping[str, Parameter], settings: Mapping[str, Any], cases: Any) -> Values:
    """A task's batch, from those of the `named` settings that its law has."""
    keys = {parameter.key for parameter in task.parameters()}
    own = [name for name, parameter in named.items() if parameter.key in keys]
    paired = {name: cases[name] for name in own if name not in settings}
    return values_of(task, {name: settings[name] for name in own if name in settings}, paired or None)


def _figure(tasks: Sequence[Any], batches: Sequence[Values], results: Sequence[Result], device: str | None) -> Figure:
    from bench.report.transients import draw_transients

    firsts = [_with_first_trajectory(*each, device) for each in zip(tasks, batches, results, strict=True)]
    return draw_transients(firsts, tasks[0].objective)


def _with_first_trajectory(task: Task, values: Values, result: Result, device: str | None) -> Result:
    """The result, or that of its first member alone if trajectories were not kept."""
    if result.trajectory is not None or 0 not in result.members:
        return result
    frame, outcome = perform(task, take(values, [0]), Options(device, keep=True))
    return Result(frame, outcome.dither, outcome.trajectory, outcome.members, None)


def _joined_trajectory(results: Collection[Result]) -> es.Trajectory | None:
    ends = np.cumsum([len(result.members) for result in results])
    pieces = [
        (np.arange(end - len(result.members), end), result.trajectory)
        for end, result in zip(ends, results, strict=True)
        if result.trajectory is not None
    ]
    return es.Trajectory.gather(ends[-1], pieces) if pieces else None

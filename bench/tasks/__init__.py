"""The jobs that users ask for. A task turns a batch of numbers into rows, and is the only judge of methods.

The file of each task defines `make(plant, **choices)`.
"""

from __future__ import annotations

import importlib
import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any

from solvers import Plant, load_plant
from solvers.parameters import unknown_name

if TYPE_CHECKING:
    from bench.tasks.task import Task

TASKS = ("dither", "solve", "seek", "run")


def choice_names(task: str) -> tuple[str, ...]:
    """The choices that a task takes besides its plant, such as `method` or `law`."""
    return tuple(inspect.signature(_maker(task)).parameters)[1:]


def make_task(task: str, plant: str | Path | Plant, **choices: Any) -> Task:
    """The task of this name on a plant, with the users' files read."""
    for name in choices.keys() - set(choice_names(task)):
        raise unknown_name(f"choice for {task}", name, choice_names(task))
    return _maker(task)(load_plant(plant), **choices)  # type: ignore[no-any-return]


def _maker(task: str) -> Any:
    if task not in TASKS:
        raise unknown_name("task", task, TASKS)
    return importlib.import_module(f"{__name__}.{task}").make

"""The jobs that users ask for. A task turns a batch of numbers into rows, and is the only judge of methods.

The file of each task defines `make(plant, **choices)`.
"""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from solvers import PAPER_SETTINGS, InputError, Parameter, Plant, load_plant, plant_names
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
    plant = load_plant(plant)
    if plant.name not in plant_names():
        _check_settings(plant)
    return _maker(task)(plant, **choices)


def _check_settings(plant: Plant) -> None:
    """Refuse a default in a user's plant that nothing takes. The methods are asked last, since they start JAX."""
    import es
    import pinn

    def groups() -> Iterator[Iterable[Parameter]]:
        yield plant.dither_parameters
        yield es.parameters(plant)
        yield es.parameters(plant, objective=abs)
        yield es.parameters(plant, "newton")
        from solvers.forward import families

        yield families.parameters(plant, "fd")
        yield from (pinn.load_method(name).parameters for name in pinn.method_names())

    known = dict.fromkeys(PAPER_SETTINGS)
    for group in groups():
        known |= dict.fromkeys(name for parameter in group for name in (parameter.key, parameter.scoped_name))
        if plant.settings.keys() <= known.keys():
            return
    unknown = min(plant.settings.keys() - known.keys())
    raise InputError(f"{plant.name}: {unknown_name('setting', unknown, known)}")


def _maker(task: str) -> Callable[..., Task]:
    """The task's `make`. Its file is imported only now, so that a command loads no other task."""
    if task not in TASKS:
        raise unknown_name("task", task, TASKS)
    make: Callable[..., Task] = importlib.import_module(f"{__name__}.{task}").make
    return make

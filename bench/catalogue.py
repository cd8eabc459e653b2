"""What there is to run and to set."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from solvers import PAPER_SETTINGS, Parameter, Plant, Values, load_plant, plant_names
from solvers.settings import column_names
from solvers.several.settings import indexed

if TYPE_CHECKING:
    import pandas as pd

    from bench.tasks.task import Task


def plants() -> pd.DataFrame:
    """The built-in plants: equation, boundary conditions, structure, parameters and own default settings."""
    import pandas as pd

    return pd.DataFrame(descriptions())


def descriptions() -> list[dict[str, Any]]:
    """The same as plain records. Importing pandas would take longer than making them."""
    return [_describe(load_plant(name)) for name in plant_names()]


def _describe(plant: Plant) -> dict[str, Any]:
    defaults = plant.values({})
    return {
        "plant": plant.name,
        "summary": plant.summary,
        **plant.statement,
        "structure": plant.part.describe(),
        "linear": plant.system.linear,
        "closed_form": plant.exact is not None,
        "parameters": {p.name: float(defaults[p.key][0]) for p in plant.parameters},
        "settings": {name: value for name, value in plant.settings.items() if PAPER_SETTINGS.get(name) != value},
    }


class _Line(NamedTuple):
    """A line of the table of `parameters`. `use` is its column "for"."""

    name: str
    default: float
    use: str
    meaning: str
    scope: str = ""
    chosen: bool = False


def parameters(plant: str | Path | Plant) -> pd.DataFrame:
    """Every name that can be set for a plant, with its default, its meaning and what it applies to.

    A default that is `chosen` follows from the plant, and is shown for the plant's other defaults; where it is NaN,
    only the rows give the choice. The first lines, which are for "the plant", are its gain, lag and slowest pole.
    """
    import pandas as pd

    plant = load_plant(plant)
    tasks = _tasks(plant)
    lines = []
    if loop := tasks.get(_LOOPS):
        describe = _response if plant.input_count == 1 else _response_of_several
        lines += describe(plant, loop.chosen(loop.values({})))

    # Every task has the dither's parameters, which are listed once.
    general = set(plant.dither_parameters) if _ALL in tasks else set()
    names = column_names(parameter for task in tasks.values() for parameter in task.parameters())
    for use, task in tasks.items():
        defaults = task.chosen(task.values({}))
        for parameter in task.parameters():
            if (parameter in general) != (use == _ALL):
                continue
            line = _Line(
                name=names[parameter.key],
                default=float(defaults[parameter.key][0]),
                use="dither, solve" if "r" in (parameter.key, parameter.follows) else use,
                meaning=parameter.meaning,
                scope=parameter.scope,
                chosen=_is_chosen(parameter, plant, task),
            )
            lines.append(line)
    return pd.DataFrame(lines, columns=_Line._fields).rename(columns={"use": "for"})


_ALL = "all"
_LOOPS = "seek, run"


def _tasks(plant: Plant) -> dict[str, Task]:
    """All that can be done with a plant, by the name of its use."""
    import pinn
    from bench.tasks import make_task

    tasks = {}
    # An equation that depends on t has no dither and no loop.
    if plant.system.at_start.autonomous:
        tasks[_ALL] = make_task("dither", plant, method="numerical")
        if plant.input_count == 1 or plant.system.linear:
            tasks[_LOOPS] = make_task("seek", plant)
        for name in pinn.method_names() if plant.has_network else ():
            tasks[f"method {name}"] = make_task("dither", plant, method=name)
    if not plant.channels:
        tasks["solve"] = make_task("solve", plant)
    return tasks


def _is_chosen(parameter: Parameter, plant: Plant, task: Task) -> bool:
    """Whether a default is worked out from the plant. NaN stands for a value that is yet to be chosen."""
    if any(other.follows == parameter.key for other in task.parameters()):
        return False
    stated = plant.setting(parameter.scoped_name) if parameter.scope != "plant" else None
    if stated is not None:
        return bool(np.isnan(stated))
    if parameter.follows:
        return bool(np.isnan(task.values({})[parameter.key][0]))
    return parameter.automatic


def _figure(name: str, value: float, meaning: str) -> _Line:
    """A line for what follows from the plant, and cannot be set."""
    return _Line(name, float(value), "the plant", meaning)


def _response(plant: Plant, values: Values) -> list[_Line]:
    """The response of the plant where its search starts, or why no loop can run on it."""
    from es.model import model_of
    from solvers.linear.survey import slowest_pole

    verdicts, model = model_of(plant, values, values["Theta_star"])
    if verdicts.refused[0]:
        return [_figure("gain", np.nan, f"no loop can run: {verdicts.reason[0]}")]
    response = model.true
    pole = slowest_pole(response)[0]
    where = "" if plant.system.linear else ", at Theta_0"
    if response.feedback[0]:
        where += f", under the inner loop with feedback={response.feedback[0]:.4g}"
    return [
        _figure("gain", response.gain[0], f"steady change of the output for a unit of input{where}"),
        _figure("lag", response.lag[0], f"mean time by which the output follows the input{where}"),
        _figure("pole", pole.real, f"real part of the slowest pole, if there is one{where}"),
        _figure("pole_frequency", pole.imag if np.isfinite(pole) else np.nan, f"its imaginary part{where}"),
    ]


def _response_of_several(plant: Plant, values: Values) -> list[_Line]:
    """The DC gains and the lags of a plant with several inputs, or why no loop can run on it."""
    from es.several.wiring import surveyed

    verdicts, wiring, _ = surveyed(plant, values)
    if verdicts.refused[0]:
        return [_figure("gain", np.nan, f"no loop can run: {verdicts.reason[0]}")]
    lines = []
    for (i, j), gain in np.ndenumerate(wiring.gains[0]):
        # Plants side by side have no gain from one to another.
        if i == j or not plant.channels:
            meaning = f"steady change of output {i + 1} for a unit of input {j + 1}"
            lines.append(_figure(indexed("gain", i, j), gain, meaning))
    for i, lag in enumerate(wiring.lag[0]):
        lines.append(_figure(indexed("lag", i), lag, f"mean time by which output {i + 1} follows the law"))
    return lines

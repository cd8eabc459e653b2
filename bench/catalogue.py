"""What there is to run and to set."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pandas as pd

from solvers import Plant, load_plant, plant_names


def plants() -> pd.DataFrame:
    """The built-in plants: equation, boundary conditions, structure, parameters and own default settings."""
    return pd.DataFrame([_describe(load_plant(name)) for name in plant_names()])


def _describe(plant: Plant) -> dict[str, Any]:
    defaults = plant.values({})
    return {
        "plant": plant.name,
        "summary": plant.summary,
        **{name: text or "" for name, text in plant.statement.items()},
        "structure": plant.part.describe(),
        "linear": plant.system.linear,
        "closed_form": plant.exact is not None,
        "parameters": {p.name: float(defaults[p.key][0]) for p in plant.parameters},
        "settings": plant.settings,
    }


def parameters(plant: str | Path | Plant) -> pd.DataFrame:
    """Every name that can be set for a plant, with its default, its meaning and what it applies to.

    A default of NaN is chosen for each member, and the rows give the choice.
    """
    import pinn
    from bench.tasks import make_task

    plant = load_plant(plant)
    tasks = {
        "all": make_task("dither", plant, method="numerical"),
        "seek, run": make_task("seek", plant),
        "solve": make_task("solve", plant),
        **{f"method {name}": make_task("dither", plant, method=name) for name in pinn.method_names()},
    }
    lines, general = [], set(plant.dither_parameters)
    for use, task in tasks.items():
        defaults = task.values({})
        for parameter in task.parameters():
            if (parameter in general) == (use == "all"):
                default = float(defaults[parameter.key][0])
                applies = "dither, solve" if parameter.key == "r" else use
                lines.append((parameter.name, default, applies, parameter.meaning))
    return pd.DataFrame(lines, columns=["name", "default", "for", "meaning"])

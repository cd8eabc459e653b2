"""The plants of the paper's figures 5–9 and 12–16, on which its methods and ours are both run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from es import Trajectory

ESCAPED = 1e3
"""A loop has blown up once its estimate of Θ* is this large."""


@dataclass(frozen=True)
class Case:
    """A plant as the paper has it. Figures 5–9 have no dither for plain diffusion. `moves` is said of the boundary."""

    dither_figure: int | None
    loop_figure: int
    words: str
    seconds_drawn: float = 25
    parameters: dict[str, float] = field(default_factory=dict)
    horizon: float | None = None
    moves: bool = False


CASES = {
    "diffusion": Case(None, 12, "diffusion"),
    "uniform-delay": Case(5, 12, "a delay spread uniformly over 1 s"),
    "rad": Case(6, 13, "reaction, advection and diffusion with ε = b = 1 and λ = 0.2"),
    "wave": Case(7, 14, "a wave with a delay of 10 s, damped at the driven end", 120, {"D": 10.0}, horizon=400),
    "transport": Case(8, 15, "transport with a delay of 3 s", 40),
    "stefan-prescribed": Case(9, 16, "diffusion behind a boundary at exp(−0.05 t)", moves=True),
}


def loop_settings(plant: str, law: str) -> dict[str, Any]:
    """Keywords for `bench.seek` or `bench.run`, which keep the trajectory."""
    case = CASES[plant]
    settings = {**case.parameters, "law": law, "keep": True}
    if case.horizon:
        settings["horizon"] = case.horizon
    # A linear loop that diverges is not refined, and at its usual steps the time of its escape can be a tenth off.
    # Behind a moving boundary the stiff solver chooses its own steps.
    if law == "paper" and not case.moves:
        settings["steps_per_period"] = 1024
    return settings


def loop_figures() -> dict[int, list[str]]:
    """The plants of each of figures 12 to 16."""
    numbers = dict.fromkeys(case.loop_figure for case in CASES.values())
    return {number: [plant for plant, case in CASES.items() if case.loop_figure == number] for number in numbers}


def escape_time(trajectory: Trajectory) -> float:
    """When the first member's estimate blows up, or NaN if it never does."""
    escaped = ~(np.abs(trajectory.Z[0]) < ESCAPED)
    return float(trajectory.t[0][escaped.argmax()]) if escaped.any() else np.nan

"""The plants that the experiments measure: the built-in ones, and examples of the other ways to state one."""

from __future__ import annotations

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

from solvers import Array, Plant, load_plant, plant_names
from solvers.plane.system import PlaneSystem
from solvers.tuning import with_dither_chosen

if TYPE_CHECKING:
    from jaxtyping import Float

_EXAMPLES = Path(__file__).parents[1] / "examples"

_NEEDS = {"channel": "numpy", "cascade": "numpy", "plate-with-hole": "skfem"}
"""Each example, with the package that it needs."""


def case_names() -> tuple[str, ...]:
    """An example is left out where its file or its package is missing."""
    usable = (
        name for name, needs in _NEEDS.items() if Path(argument(name)).exists() and importlib.util.find_spec(needs)
    )
    return (*plant_names(), *usable)


def argument(case: str) -> str:
    """What names the case on the command line."""
    return str(_EXAMPLES / f"{case.replace('-', '_')}.py") if case in _NEEDS else case


def load_case(case: str) -> Plant:
    return load_plant(argument(case))


def is_on_rectangle(case: str) -> bool:
    return isinstance(load_case(case).system, PlaneSystem)


def has_slow_loops(case: str) -> bool:
    """Whether a loop steps a whole field on a rectangle, which takes many seconds."""
    return is_on_rectangle(case) and not load_case(case).system.linear


def sobol(count: int, dimensions: int, seed: int = 15972) -> Float[Array, "dimensions count"]:
    """Points of the unit cube. Fewer points are the first of more."""
    from scipy.stats import qmc

    # Sobol's points are balanced in powers of two, and SciPy warns of any other number.
    power = (count - 1).bit_length()
    return qmc.Sobol(dimensions, rng=seed).random_base2(power)[:count].T


def dither_defaults(plant: Plant) -> dict[str, Array]:
    """The plant's parameters, ω, a and r, with those chosen that the plant leaves open."""
    return with_dither_chosen(plant, (), plant.values({}))

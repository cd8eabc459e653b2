"""What a user asks of a forward solve, read and checked. Nothing is solved here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from solvers.forward import posing, several, starts
from solvers.forward.families import parameters, usual_horizon
from solvers.forward.posing import Given, Loaded
from solvers.forward.problem import Start
from solvers.forward.starts import State
from solvers.linear.lines import is_spread
from solvers.models.system import FieldlessSystem
from solvers.parameters import Array, Values, size
from solvers.plane import starts as plane_starts
from solvers.plane.system import PlaneSystem
from solvers.planning.dither import Dither
from solvers.planning.files import load_dither
from solvers.plant.description import Plant
from solvers.plant.notation import t
from solvers.settings import complete, with_choices
from solvers.status import InputError
from solvers.tuning import with_dither_chosen

_USUAL_INTERVALS = 1000
"""Between the output times, over the usual horizon or a shorter one. A longer one has more in proportion."""

_MOST_INTERVALS = 100_000

Input = Loaded | tuple[Loaded, ...] | Dither | None
"""θ(t), one for each of several inputs, a dither, or None for the true dither."""


@dataclass(frozen=True)
class Request:
    """All of a solve but its numbers, with the user's files read.

    Attributes:
        initial, velocity: by name; None where the argument was left out. A ready `Start` stands for both.
    """

    plant: Plant
    method: str
    input: Input
    initial: Mapping[str, Loaded] | Start | None
    velocity: Mapping[str, Loaded] | None
    times: Array | None
    keep_field: bool

    @classmethod
    def of(
        cls,
        plant: Plant,
        method: str = "mol",
        input: Given | Dither | None = None,
        initial: State | Start | None = None,
        velocity: State | None = None,
        times: ArrayLike | None = None,
        keep_field: bool = False,
    ) -> Request:
        """From the arguments of `solve`. An `input` that ends in .npz is a saved dither."""
        _check_plant(plant, method, keep_field)
        return cls(
            plant=plant,
            method=method,
            input=_read_input(input, plant),
            initial=initial if isinstance(initial, Start) else _read_state("the initial state", initial, plant, 0),
            velocity=_read_state("the initial velocity", velocity, plant, 1),
            times=None if times is None else posing.checked_times(times),
            keep_field=keep_field,
        )

    @property
    def periodic(self) -> bool:
        """Whether the members start on the solution whose output is r + a sin ωt."""
        dithered = self.input is None or isinstance(self.input, Dither)
        return dithered and self.initial is None and self.velocity is None

    @property
    def needs_planning(self) -> bool:
        """Whether ground truth must supply the input, the initial state or both."""
        return self.input is None or self.periodic

    @property
    def defaults(self) -> dict[str, float]:
        """The plant's own. Its bare `horizon` is meant for its closed loop, and is left out."""
        return {name: value for name, value in self.plant.settings.items() if name != "horizon"}

    def values(self, given: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """A full batch, with omega and a chosen from the plant where they are open."""
        defaults = self.defaults
        if self.times is not None:
            for name in ("horizon", "outputs"):
                if name in given or f"solver.{name}" in given:
                    raise InputError(f"times already fixes {name}; give one or the other")
            defaults["solver.horizon"] = self.times[-1]
        listed = parameters(self.plant, self.method)
        values = complete(listed, given, defaults)
        if isinstance(self.input, Dither) and len(self.input) in (1, size(values)):
            values = with_choices((), values, self.input.own_settings())
        return with_dither_chosen(self.plant, listed, values)

    def check_batch(self, count: int) -> None:
        """Refuse a dither that does not fit a batch of `count` members."""
        if isinstance(self.input, Dither) and len(self.input) not in (1, count):
            raise InputError(f"the dither has {len(self.input)} members and the batch {count}; give 1 or {count}")

    def counts(self, values: Values) -> Array:
        """The number of output times of each member."""
        if self.times is not None:
            return np.full(size(values), len(self.times))
        intervals = np.rint(values["horizon"] * (_USUAL_INTERVALS / usual_horizon(self.plant, values)))
        intervals = np.fmin(np.fmax(intervals, _USUAL_INTERVALS), _MOST_INTERVALS)
        return np.where(np.isnan(values["outputs"]), intervals + 1, values["outputs"])

    def times_from_zero(self, horizon: float, count: int) -> Array:
        """A member's `count` output times. Schemes start at 0, so that comes first even if it was not asked for."""
        if self.times is None:
            return np.arange(0.0, count) * horizon / (count - 1)
        return self.times if self.times[0] == 0 else np.append(0.0, self.times)


def _check_plant(plant: Plant, method: str, keep_field: bool) -> None:
    """Refuse an unknown method, and what this kind of plant cannot do."""
    parameters(plant, method)
    if plant.channels:
        raise InputError(f"the plants of {plant.name} do not act on each other, so solve each by itself")
    if isinstance(plant.system, PlaneSystem) or not isinstance(plant.system, FieldlessSystem):
        return
    model = f"{plant.name} is a linear model, which"
    if method == "fd":
        raise InputError(f"{model} has no equations to difference; use method 'mol'")
    if keep_field:
        raise InputError(f"{model} has no field to keep; leave that out")
    if is_spread(plant.system):
        raise InputError(f"{model} is solved forward only behind sharp delays; solve its stages one by one")


def _read_input(given: Given | Dither | None, plant: Plant) -> Input:
    if given is None or isinstance(given, Dither):
        return given
    if isinstance(given, str | Path) and str(given).endswith(".npz"):
        return load_dither(given)
    if plant.input_count > 1:
        return several.loaded_inputs(given, plant.system)
    return posing.loaded("the input", given, plant.system, t)


def _read_state(role: str, given: State | None, plant: Plant, in_t: int) -> dict[str, Loaded] | None:
    """The initial values (`in_t` = 0) or rates (1), by the name of their field or state."""
    if given is None:
        return None
    if isinstance(plant.system, PlaneSystem):
        return plane_starts.loaded_state(role, given, plant, in_t)
    return starts.loaded_state(role, given, plant, in_t)

"""The ranges of ω, a, r and the plant's parameters over which one network is trained."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pinn.deep.scaling import periodic_scaling
from solvers.parameters import Array, Parameter, Values, size
from solvers.planning.problem import periodic_problem
from solvers.plant.description import Plant
from solvers.runtime.clock import compiling
from solvers.settings import column_names
from solvers.status import Verdicts
from solvers.tuning import with_dither_chosen

if TYPE_CHECKING:
    from jaxtyping import Float

_FREQUENCIES = (0.5, 2.0)
_LENGTHS = (0.5, 1.5)
"""The widest default ranges, as factors on the plant's defaults."""
_WIDEST_UP_TO = 3.5
"""For a field that turns through more radians than this, they narrow in proportion."""
_NONLINEAR_NARROWING = 1 / 3
_OPERATING_RANGE = 10
"""The default range of r on a nonlinear plant, in amplitudes."""
_SLACK = 1e-9


class ParameterRange(NamedTuple):
    """The values of the parameter `key` from `low` to `high`. With equal ends it is fixed, and no input."""

    key: str
    low: float
    high: float

    @property
    def ends(self) -> tuple[float, float]:
        return self.low, self.high

    def holds(self, value: Array) -> Array:
        slack = _SLACK * max(abs(self.low), abs(self.high))
        return (value >= self.low - slack) & (value <= self.high + slack)

    def to_input(self, value: Array) -> Array:
        """The network's input, from −1 to 1. That of a positive range follows the logarithm."""
        if self.low > 0:
            return np.asarray(2 * np.log(value / self.low) / np.log(self.high / self.low) - 1)
        return 2 * (value - self.low) / (self.high - self.low) - 1

    def from_input(self, place: Array) -> Array:
        """The reverse of `to_input`."""
        share = (place + 1) / 2
        if self.low > 0:
            return self.low * (self.high / self.low) ** share
        return self.low + share * (self.high - self.low)


@dataclass(frozen=True)
class Box:
    """The ranges of one network. A parameter that scales out of the problem, so that any value will do, has none."""

    ranges: tuple[ParameterRange, ...]

    @property
    def varying(self) -> tuple[ParameterRange, ...]:
        return tuple(each for each in self.ranges if each.low < each.high)

    def inputs(self, values: Values) -> Float[Array, "members varying"]:
        """The further inputs of each member."""
        return np.array([each.to_input(values[each.key]) for each in self.varying]).reshape(-1, size(values)).T

    def values(self, plant: Plant, inputs: Float[Array, "members varying"]) -> dict[str, Array]:
        """The batch that has these `inputs`."""
        numbers = {**_defaults(plant), **{each.key: each.low for each in self.ranges}}
        fixed = {key: np.full(len(inputs), number) for key, number in numbers.items()}
        return fixed | {each.key: each.from_input(column) for each, column in zip(self.varying, inputs.T, strict=True)}

    def check(self, plant: Plant, values: Values) -> Verdicts:
        """A network knows nothing outside its ranges."""
        verdicts = Verdicts.passing(size(values))
        names = column_names(plant.dither_parameters)
        for each in self.ranges:
            span = f"{each.low:g} to {each.high:g}" if each.low < each.high else f"{each.low:g} only"
            column = values[each.key]
            verdicts.refuse(
                ~each.holds(column),
                lambda i, name=names[each.key], column=column, span=span: (  # type: ignore[misc]
                    f"{name}={column[i]:g} is outside the network's range, {span}; change it, or train on a wider range"
                ),
            )
        return verdicts

    def ends(self, plant: Plant, count: int) -> dict[str, Array]:
        """The columns that record the ranges in `count` rows."""
        known = {each.key: each.ends for each in self.ranges}
        return {
            setting.name: np.full(count, end)
            for key, settings in range_settings(plant).items()
            for setting, end in zip(settings, known.get(key, (np.nan, np.nan)), strict=True)
        }


@cache
def range_settings(plant: Plant) -> dict[str, tuple[Parameter, Parameter]]:
    """NAME_min and NAME_max, by the key of each parameter that can have a range."""
    names = column_names(plant.dither_parameters)

    def setting(parameter: Parameter, end: str, word: str) -> Parameter:
        name = names[parameter.key].removeprefix("dither.")
        meaning = f"the {word} {name} that the network is trained on"
        return Parameter(f"{name.replace('.', '_')}_{end}", np.nan, meaning, parameter.domain)

    rangeable = (parameter for parameter in plant.dither_parameters if not parameter.domain.whole)
    return {p.key: (setting(p, "min", "least"), setting(p, "max", "largest")) for p in rangeable}


def box_of(plant: Plant, member: Mapping[str, float]) -> Box | str:
    """The ranges of the network that serves a member, or why there is none. Other members play no part in it."""
    ranges = {}
    for parameter in plant.dither_parameters:
        key = parameter.key
        ranges[key] = _default_range(plant, key, member)
        if settings := range_settings(plant).get(key):
            low, high = (member.get(setting.name, np.nan) for setting in settings)
            if low <= high:
                ranges[key] = ParameterRange(key, low, high)
            elif not np.isnan([low, high]).all():
                return f"a range needs both {settings[0].name} and {settings[1].name}, the first no larger; set them so"
    system = plant.system
    is_proportional = system.linear and system.homogeneous and ranges["r"].ends == (0, 0)
    if is_proportional and np.isnan(member.get("a_min", np.nan)):
        del ranges["a"]  # The field is proportional to a, and so is the factor on the network's output.
    return Box(tuple(ranges.values()))


def _default_range(plant: Plant, key: str, member: Mapping[str, float]) -> ParameterRange:
    """Ranges of one width tile the axis, from the plant's default on. A member takes the one that holds it."""
    value = member[key]
    centre = _defaults(plant)[key]
    linear = plant.system.linear
    if key == "omega" or (key == plant.length_key and linear):
        low, high = np.array(_FREQUENCIES if key == "omega" else _LENGTHS) ** _narrowing(plant)
        position = np.log(value / (centre * low)) / np.log(high / low)
        shift = (high / low) ** _tile(position)
        return ParameterRange(key, float(centre * low * shift), float(centre * high * shift))
    if key == "r" and not linear:
        width = _OPERATING_RANGE * member["a"]
        start = centre + width * (_tile((value - centre) / width + 0.5) - 0.5)
        end = start + width
        if plant.system.front:  # A front must stay clear of the wall.
            start = max(start, min(value, 2 * member["a"]))
        return ParameterRange(key, start, end)
    return ParameterRange(key, value, value)


def _tile(position: float) -> float:
    """The number of the tile that holds a position. Tile 0 runs from 0 to 1, and has both its ends."""
    return float(np.floor(position + _SLACK) if position < 0.5 else np.ceil(position - _SLACK) - 1)


@cache
@compiling()
def _defaults(plant: Plant) -> dict[str, float]:
    return {key: float(column[0]) for key, column in with_dither_chosen(plant, (), plant.values({})).items()}


@cache
@compiling()
def _narrowing(plant: Plant) -> float:
    """The power to which the factors of the default ranges are raised."""
    values = {key: np.array([number]) for key, number in _defaults(plant).items()}
    radians = float(np.nan_to_num(periodic_scaling(periodic_problem(plant).system, values).radians[0]))
    return _WIDEST_UP_TO / max(radians, _WIDEST_UP_TO) * (1 if plant.system.linear else _NONLINEAR_NARROWING)

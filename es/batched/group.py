"""Loops that run together, and the resolutions at which they do."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from es.batched.form import ExplicitForm
from es.devices import Offload
from es.laws import Law
from es.laws.conditions import Conditions
from es.laws.structure import Structure, structure_of
from es.objective import Objective
from solvers.parameters import Array, Values, take
from solvers.planning.dither import Dither
from solvers.planning.truth import truth
from solvers.plant.description import Plant

Span = tuple[float, float]
"""A range of the operating point r."""


class Level(NamedTuple):
    """A resolution.

    Attributes:
        points, steps: of the grid, and in a period.
        nodes, terms: on which p is planned in each parameter that varies, and in r.
        planning: the resolution of that plan.
    """

    points: int
    steps: int
    nodes: int
    terms: int
    planning: int


@dataclass(frozen=True)
class Group:
    """Loops of one plant, law and map.

    Attributes:
        values: their settings, and the constants of the law by the names of their symbols.
        rest_points: the points that resolve each one's state of rest.
        given: the one dither that drives them all, unless each has its true one.
        offload: the GPU that takes their large runs, if any.
    """

    plant: Plant
    form: ExplicitForm
    law: Law
    objective: Objective
    values: Values
    rest_points: Array
    given: Dither | None = None
    offload: Offload | None = None

    def __getitem__(self, members: Array | slice) -> Group:
        return replace(self, values=take(self.values, members), rest_points=self.rest_points[members])

    def __len__(self) -> int:
        return len(self.rest_points)

    @property
    def dither_keys(self) -> tuple[str, ...]:
        return (*self.plant.system.keys, "omega", "a")

    @property
    def method_keys(self) -> tuple[str, ...]:
        """The settings of ground truth. With a given dither there are none, and p is planned at their defaults."""
        return tuple(setting.key for setting in truth(self.plant).parameters if setting.key in self.values)

    @property
    def shared_columns(self) -> dict[str, Array]:
        """Members can run together only if they agree in these, which decide the matrices and the generated code."""
        return {key: self.values[key] for key in self.form.shaping_keys} | {"conditions": Conditions.codes(self.values)}

    @property
    def conditions(self) -> Conditions:
        """Of members that run together."""
        return Conditions.of(int(Conditions.codes(take(self.values, [0]))[0]))

    @property
    def structure(self) -> Structure:
        """The law under those conditions."""
        return structure_of(self.law, self.conditions)

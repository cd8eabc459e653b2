"""The plant at t = 0, when its output is `Theta_0`."""

from __future__ import annotations

import numpy as np

from es.field.model import initial_field
from solvers import collocation
from solvers.parameters import Array, Values
from solvers.plant.description import Plant
from solvers.system.discretisation import Discretisation


class Starts:
    """The starts of a batch, on any grid."""

    def __init__(self, plant: Plant, values: Values, primed: Array) -> None:
        self._outputs = values["Theta_0"]
        self._fields = initial_field(plant, {**values, "primed": primed})[1]

    def of(self, member: int, grid: Discretisation) -> Array:
        """One member's y."""
        places = [place for place, _ in grid.data(0)]
        y = np.full(grid.size, self._outputs[member])
        y[grid.blocks[0]] = collocation.chebyshev_interpolation(places, self._fields.shape[1]) @ self._fields[member]
        return y

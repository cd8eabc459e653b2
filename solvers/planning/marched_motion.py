"""The periodic solution behind a dither, for a plant that has the fast path."""

from __future__ import annotations

import numpy as np

from solvers.parameters import Array, Values, size
from solvers.planning.extrapolation import Extrapolated
from solvers.planning.ladder import converge
from solvers.planning.numerical import TOLERANCE
from solvers.planning.problem import Sideways, periodic_problem


class MarchedMotion:
    """What a start needs of a `Motion`, at a fraction of its cost. It marches anew for each set of places."""

    def __init__(self, problem: Sideways, values: Values) -> None:
        values = {**values, "tolerance": np.full(size(values), TOLERANCE)}
        self._scheme = Extrapolated(problem, values)
        self._front = problem.plant.system.front
        plan, self._levels = converge(periodic_problem(problem.plant), values, self._scheme)
        self.error_estimate = plan.error_estimate
        # The only state that such a plant can have is a front, which is its output.
        self.lumped = np.stack([values["r"], -1j * values["a"]], axis=1)[:, None]

    def field(self, field: int, places: Array) -> Array:
        """As `Motion.field`, for the plant's one field and increasing places that all members share."""
        if self._front:  # The march runs from the front to the wall.
            return self._scheme.field(self._levels, 1 - places[::-1])[:, ::-1, 0]
        return self._scheme.field(self._levels, places)[:, :, 0]

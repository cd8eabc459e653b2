"""The plant from Z to Θ: at the dither's harmonics for the orbit, and step by step for the period map."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from es.periodic.sampled import Sampled, reach, reflection, sample_delay, sample_system
from solvers.linear.statespace import StateSpace, state_space
from solvers.linear.survey import has_poles
from solvers.parameters import Array, Values, distinct, take
from solvers.planning.truth import inverse_response
from solvers.plant.description import Plant
from solvers.plant.parts import BoundaryDamper


class Responses:
    """For a batch whose `values` are those of a `Wiring`.

    Members that share the plant and ω share the work.
    """

    def __init__(self, plant: Plant, values: Values) -> None:
        self.plant, self.values = plant, values
        self.delayed = not has_poles(plant)
        self._alike = _first_alike(values, (*plant.keys, "feedback"))
        self._twins = _first_alike(values, (*plant.keys, "feedback", "omega"))
        self._sampled = lru_cache(maxsize=64)(self._sample)
        self._system = lru_cache(maxsize=64)(self._collocate)

    def transfer(self, members: Array, count: int) -> Array:
        """Θ/Z at the harmonics 0 to `count` − 1, of shape (members, count)."""
        first, kinds = np.unique(self._twins[members], return_inverse=True)
        batch = take(self.values, first.repeat(count - 1))
        omega = batch["omega"] * np.tile(np.arange(1, count), len(first))
        if isinstance(self.plant.part, BoundaryDamper):
            rho, trip = reflection(self.plant, batch), np.exp(1j * omega * batch["plant.D"])
            inverse = (trip + rho / trip) / (1 + rho)
        else:
            inverse = inverse_response(self.plant, batch, omega) + batch["feedback"]
        passed = np.where(np.isfinite(inverse), 1 / inverse, 0).reshape(len(first), -1)[kinds]
        return np.hstack([self.values["gain"][members, None], passed]) / self.values["model_gain"][members, None]

    def input(self, members: Array, count: int) -> Array:
        """θ/Z likewise. The end of a string is the mean of its output D earlier and D later."""
        known, transfer = take(self.values, members), self.transfer(members, count)
        if isinstance(self.plant.part, BoundaryDamper):
            return transfer * np.cos(np.outer(known["omega"] * known["plant.D"], np.arange(count)))
        return 1 / known["model_gain"][:, None] - known["feedback"][:, None] * transfer

    def sampler(self, member: int) -> tuple[Callable[[int, int], Sampled], float]:
        """One member's plant as `largest_exponent` takes it: its samplings, and how far back it reads."""
        trips = 1 + (reflection(self.plant, self.values)[member] != 0)
        return partial(self._scaled, member), float(reach(self.plant, self.values)[member] * trips * self.delayed)

    def _scaled(self, member: int, steps: int, level: int) -> Sampled:
        sampled = self._sampled(int(self._twins[member]), steps, level)
        matrix = sampled.matrix.copy()
        matrix[:, :3] /= self.values["model_gain"][member]
        return Sampled(matrix, sampled.lags, sampled.window)

    def _sample(self, member: int, steps: int, level: int) -> Sampled:
        one = take(self.values, [member])
        step = 2 * np.pi / one["omega"][0] / steps
        if self.delayed:
            return sample_delay(self.plant, one, step)
        degree = int(one["degree"][0] * min(1.25 ** (level - 1), 2))
        return sample_system(self._system(int(self._alike[member]), degree), step)

    def _collocate(self, member: int, degree: int) -> StateSpace:
        one = take(self.values, [member])
        return state_space(self.plant, one, degree).closed(one["feedback"])


def _first_alike(values: Values, names: tuple[str, ...]) -> Array:
    first, kinds = distinct(values, names)
    return first[kinds]

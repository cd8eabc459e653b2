"""The plant from Z to Θ: at the dither's harmonics for the orbit, and step by step for the period map."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from es.linear.wiring import Wiring
from es.periodic.sampled import Sampled, sample_delay, sample_pencil
from solvers.linear.pencil import Pencil
from solvers.linear.response import Route
from solvers.parameters import Array, Values, distinct


class Responses:
    """For a batch of wired loops. Members that share the plant and ω share the work."""

    def __init__(self, wiring: Wiring) -> None:
        self.wiring = wiring
        self.response = response = wiring.response
        plants = {**response.values, "k": response.feedback, "points": response.points}
        self._same_plant = _first_alike(plants)
        self._same_period = _first_alike({**plants, "omega": wiring.values["omega"]})
        self._sampled = lru_cache(maxsize=64)(self._sample)
        self._pencil = lru_cache(maxsize=64)(self._discretise)

    def transfer(self, members: Array, count: int) -> Array:
        """Θ/Z at the harmonics 0 to `count` − 1, of shape (members, count)."""
        each = members.repeat(count - 1)
        omega = self.wiring.values["omega"][each] * np.tile(np.arange(1, count), len(members))
        response = self.response[each]
        passed = (response.transfer(omega) * response.direction).sum(axis=1).reshape(len(members), -1)
        return np.hstack([self.response.gain[members, None], passed]) / self.wiring.model_gain[members, None]

    def input(self, members: Array, count: int) -> Array:
        """θ/Z likewise. The end of a string is the mean of its output D earlier and D later."""
        response, transfer = self.response[members], self.transfer(members, count)
        if response.route is Route.STRING:
            phase = self.wiring.values["omega"][members] * response.delay
            return transfer * np.cos(np.outer(phase, np.arange(count)))
        direct = response.direction[:, 0] / self.wiring.model_gain[members]
        return direct[:, None] - response.feedback[:, None] * transfer

    def sampler(self, member: int) -> tuple[Callable[[int, int], Sampled], float]:
        """One member's plant as `largest_exponent` takes it: its samplings, and how far back it reads."""
        response = self.response[member : member + 1]
        trips = 2 if response.reflection[0] else 1
        return partial(self._scaled, member), float(response.delay[0] * trips)

    def _scaled(self, member: int, steps: int, level: int) -> Sampled:
        sampled = self._sampled(int(self._same_period[member]), steps, level)
        matrix = sampled.matrix.copy()
        matrix[:, :3] *= self.response.gain[member] / self.wiring.model_gain[member]
        return Sampled(matrix, sampled.lags, sampled.window)

    def _sample(self, member: int, steps: int, level: int) -> Sampled:
        response = self.response[member : member + 1]
        step = 2 * np.pi / self.wiring.values["omega"][member] / steps
        if response.route is not Route.MODES:
            return sample_delay(response, step)
        points = int(response.points[0] * min(1.25 ** (level - 1), 2))
        pencil = self._pencil(int(self._same_plant[member]), points)
        return sample_pencil(pencil, response.direction[0] / response.gain[0], step)

    def _discretise(self, member: int, points: int) -> Pencil:
        return self.response[member : member + 1].pencil(points)


def _first_alike(values: Values) -> Array:
    first, kinds = distinct(values, values)
    return first[kinds]

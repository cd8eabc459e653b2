"""The plant from Z to Θ: at the dither's harmonics for the orbit, and step by step for the period map."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from es.linear.wiring import Wiring
from es.periodic.multipliers import PlantOnGrids
from es.periodic.sampled import STAGES, Sampled, behind, sample_delay, sample_modes
from solvers.linear.reduction import Balanced, Modes
from solvers.linear.response import Response, alike
from solvers.linear.routes import Route
from solvers.linear.survey import slowest_pole
from solvers.parameters import Array, Values, distinct

_MOST_MODES = 64
_HARMONICS_REACHED = 4
"""At the first level, the modes above this multiple of ω are damped."""


class _Plant(NamedTuple):
    """One member's plant in balanced coordinates, and its rightmost pole."""

    balanced: Balanced
    slowest_pole: complex


class Responses:
    """For a batch of wired loops. Members that share the plant and ω share the work."""

    def __init__(self, wiring: Wiring) -> None:
        self.wiring = wiring
        response = wiring.response
        self.response = response
        plants = {**response.values, "k": response.feedback, "points": response.points}
        self._same_plant = _first_alike(plants)
        self._same_period = _first_alike({**plants, "omega": wiring.values["omega"]})
        self._sampled = lru_cache(maxsize=64)(self._sample)
        self._reduced = lru_cache(maxsize=64)(self._modes)
        self._plants: dict[int, _Plant] = {}
        if response.route is Route.MODES:
            self._plants = _analysed(response, np.unique(self._same_plant))

    def transfer(self, members: Array, count: int) -> Array:
        """Θ/Z at the harmonics 0 to `count` − 1, of shape (members, count)."""
        each = members.repeat(count - 1)
        omega = self.wiring.values["omega"][each] * np.tile(np.arange(1, count), len(members))
        response = self.response[each]
        passed = (response.transfer(omega) * response.direction).sum(axis=1).reshape(len(members), -1)
        return np.hstack([self.response.gain[members, None], passed]) / self.wiring.model_gain[members, None]

    def input(self, members: Array, count: int) -> Array:
        """θ/Z likewise. The end of a string is the mean of its output D earlier and D later."""
        response = self.response[members]
        transfer = self.transfer(members, count)
        if response.route is Route.STRING:
            phase = self.wiring.values["omega"][members] * response.delay
            return transfer * np.cos(np.outer(phase, np.arange(count)))
        direct = response.direction[:, 0] / self.wiring.model_gain[members]
        return direct[:, None] - response.feedback[:, None] * transfer

    def on_grids(self, member: int) -> PlantOnGrids:
        response = self.response[member : member + 1]
        trips = 2 if response.reflection[0] else 1  # An echo goes there and back.
        return PlantOnGrids(partial(self._scaled, member), float(response.delay[0] * trips), self._unmoved(member))

    def _unmoved(self, member: int) -> float:
        """ln |μ| of the slowest of the plant's own modes that the loop leaves where it is; −∞ if there is none.

        That is a mode that the input does not excite or the sensor does not see, or one far above the dither.
        """
        if self.response.route is not Route.MODES:
            return -np.inf
        omega = self.wiring.values["omega"][member]
        pole = self._plants[self._same_plant[member]].slowest_pole
        modes = self._reduced(int(self._same_period[member]), 0)
        is_kept = np.abs(modes.poles[0] - pole).min() < 1e-3 * abs(pole.real)
        return -np.inf if is_kept or np.isnan(pole) else float(pole.real * 2 * np.pi / omega)

    def _scaled(self, member: int, steps: int, level: int) -> Sampled:
        """The plant from Z, and not from θ. The members that share a sampling may differ in the model's gain."""
        sampled = self._sampled(int(self._same_period[member]), steps, level)
        matrix = sampled.matrix.copy()
        matrix[:, : len(STAGES)] /= self.wiring.model_gain[member]
        return Sampled(matrix, sampled.lags, sampled.window)

    def _sample(self, member: int, steps: int, level: int) -> Sampled:
        step = 2 * np.pi / self.wiring.values["omega"][member] / steps
        response = self.response[member : member + 1]
        if response.is_spread:
            return behind(sample_modes(self._reduced(member, level), step), response.taps(np.array([step]))[:, 0])
        if response.route is Route.MODES:
            return sample_modes(self._reduced(member, level), step, float(response.delay[0]))
        return sample_delay(response, step)

    def _modes(self, member: int, level: int) -> Modes:
        """More modes at each level. Those far above the dither are damped, since a grid's own ring for ever."""
        balanced = self._plants[self._same_plant[member]].balanced
        hankel = balanced.hankel[0]
        significant = np.count_nonzero(hankel > 1e-10 * 0.1**level * hankel[0])
        count = int(np.clip(significant, 2, len(hankel) - 2))
        count += count % 2  # Modes come in pairs.
        highest = _HARMONICS_REACHED * 1.25**level * self.wiring.values["omega"][member]
        return balanced.truncated(np.zeros(1, int), count, highest)


def _analysed(response: Response, members: Array) -> dict[int, _Plant]:
    """The plants of these members, worked on together. Their grids are a quarter finer than a loop's."""
    plants = {}
    for group in alike(response.system, response.points[members]):
        own = response[members[group]]
        balanced = Balanced.of(own.pencil(int(own.points[0]) * 5 // 4)).leading(_MOST_MODES + 1)
        poles = slowest_pole(own)
        for i, member in enumerate(members[group].tolist()):
            plants[member] = _Plant(balanced[i : i + 1], poles[i])
    return plants


def _first_alike(values: Values) -> Array:
    """For each member, the index of the first one that has the same values."""
    first, kinds = distinct(values, values)
    return first[kinds]

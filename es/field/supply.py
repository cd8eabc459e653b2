"""Where each loop gets its dither, and what happens when Z leaves the dither's range."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from es.field.screening import at_point
from es.laws import Law
from es.laws.structure import structure_of
from es.settings import model_values
from solvers.parameters import Array, Values, distinct, size, take
from solvers.planning.batch import plan, planning_values
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Options, Plan
from solvers.planning.schedule import Scheduler, interpolation_error, padded, usable
from solvers.plant.description import Plant
from solvers.status import InputError, Status, Verdicts

_MOST_EXTENSIONS = 4
"""How often the range of one loop's dither may grow."""


class Failure(NamedTuple):
    """Why a loop cannot run, or cannot go on."""

    status: Status
    reason: str

    @classmethod
    def of(cls, plan: Plan, prefix: str = "") -> Failure:
        """That of a failed plan for one member."""
        return cls(Status(plan.verdicts.status[0]), prefix + plan.verdicts.reason[0])


class Supply:
    """A dither that stays as it is. `failure` says why no loop can run on it, if none can."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        # An inaccurate dither runs, so that the loop shows what its error costs.
        runs = plan.verdicts.status[0] != Status.INVALID.value and np.isfinite(plan.dither.harmonics).all()
        self.failure = None if runs else Failure.of(plan)

    def extend(self, side: int, time: float, gain: str) -> None:
        """The loop has left the range at its low (0) or high (1) end: make it longer, or set `failure`.

        `gain` names the law's in a remedy.
        """
        dither = self.plan.dither
        if dither.span is None:
            self.failure = Failure(Status.DIVERGED, f"diverged by t={time:.3g}; lower {gain}")
            return
        if dither.schedule == "s":
            what = "the boundary"
            remedy = "keep it between 0 and where it starts, and use a dither planned for it"
        else:
            what = "Z"
            remedy = "use a method in place of the given dither, so that the range can grow"
        low, high = dither.span[0]
        reason = f"{what} leaves the dither's range, {low:g} to {high:g}, at t={time:.3g}; {remedy}"
        self.failure = Failure(Status.INVALID, reason)


class Growing(Supply):
    """A dither over operating points from the start to the expected optimum, and as much further as the loop goes.

    Unless the optimum is `certain`, the loop may go elsewhere, and so it runs even if that point has no dither.
    """

    def __init__(
        self, scheduler: Scheduler, start: float, target: float, certain: bool, a: float, error: float
    ) -> None:
        self._scheduler = scheduler
        self._error = error
        self._extensions = 0
        needed = sorted((start, target))
        wanted = padded(needed[0], needed[1], a)
        scheduler.anticipate(*wanted)
        self._ends = list(needed)
        for side in (0, 1):
            # The `wall` is the failed plan that keeps the range from going further, if one does.
            end, wall = scheduler.reach(needed[side], wanted[side], accurate=True)
            is_stuck_at_target = end == needed[side] != start
            if is_stuck_at_target and not certain:
                end, wall = scheduler.reach(start, wanted[side], accurate=True)
            if wall and end in needed:
                name = "Theta_0" if end == start else "Theta_star"
                self.plan = wall
                self.failure = Failure.of(wall, at_point(name, end))
                return
            self._ends[side] = end
        self._tabulate()

    def _tabulate(self) -> None:
        self.plan = self._scheduler.over(self._ends[0], self._ends[1], self._error)
        self.failure = None if usable(self.plan)[0] else Failure.of(self.plan)

    def extend(self, side: int, time: float, gain: str) -> None:
        end = self._ends[side]
        # A first overshoot is usually small. A loop that overshoots again may be running away, so the range triples.
        growth = (self._ends[1] - self._ends[0]) * (2 if self._extensions else 0.5)
        further = end
        wall = None
        if self._extensions < _MOST_EXTENSIONS:
            outwards = 1 if side else -1
            further, wall = self._scheduler.reach(end, end + outwards * growth, accurate=False)
        self._extensions += 1
        has_hardly_grown = abs(further - end) < abs(growth) / 64
        if wall and (has_hardly_grown or self._extensions >= _MOST_EXTENSIONS):
            prefix = f"the loop drives Z past {end:.3g} at t={time:.3g} (lower {gain} to prevent that), and beyond it "
            status, reason = Failure.of(wall, prefix)
            self.failure = Failure(status if status == Status.INVALID else Status.DIVERGED, reason)
            return

        earlier = self.plan
        # A new list, because a copy of this supply shares the old one.
        self._ends = [self._ends[0], further] if side else [further, self._ends[1]]
        self._tabulate()
        if further == end or (not self.failure and self._is_coarse()):
            self.plan = earlier
            self.failure = Failure(Status.DIVERGED, f"diverged: Z runs past {end:.3g} at t={time:.3g}; lower {gain}")

    def _is_coarse(self) -> bool:
        """Whether the range has become too wide to interpolate the dither over it."""
        tolerated = 100 * max(self._error, *self.plan.error_estimate)
        return bool(interpolation_error(self.plan.dither)[0] > tolerated)


def _taken_as_given(dither: Dither) -> Plan:
    verdicts = Verdicts.passing(len(dither))
    verdicts.refuse(~np.isfinite(dither.inputs).all(axis=(0, 2, 3)), "the given dither is not finite; plan it again")
    if dither.span is not None:
        verdicts.refuse(~(dither.span[:, 0] < dither.span[:, 1]), "the given dither's range is empty; plan it again")
    return Plan(dither, np.full(len(dither), np.nan), verdicts)


def supplier(
    plant: Plant, values: Values, law: Law, source: Dither | Method, options: Options, target: Array, certain: bool
) -> Callable[[int], Supply]:
    """A function from a member to its supply. Members with the same dither get the same `Plan` object."""
    model = model_values(plant, values)
    if not structure_of(law).planned:
        first, kinds = distinct(values, ("omega", "a", *(plant.keys if plant.system.front else ())))
        plans = _taken_as_given(_plain_sine(plant, _at_zero(values, first)))
    elif isinstance(source, Dither):
        _check_given(plant, source)
        plans = _taken_as_given(source)
        kinds = np.arange(size(values)) % len(source)
    else:
        planned = planning_values(plant, model, source)
        first, kinds = distinct(planned, planned)
        if not plant.system.linear:  # The dither then depends on the operating point, and must follow Z.
            scheduler = cache(lambda kind: Scheduler(plant, take(planned, first[[kind]]), source, options))
            start = values["Theta_0"]
            a = values["a"]
            tolerance = values["loop_tolerance"]
            return lambda i: Growing(scheduler(kinds[i]), start[i], target[i], certain, a[i], tolerance[i] / 4)
        plans = plan(plant, _at_zero(planned, first), source, options)
    plan_of = cache(lambda kind: plans[np.array([kind])])
    return lambda i: Supply(plan_of(kinds[i]))


def _plain_sine(plant: Plant, values: Values) -> Dither:
    """a sin ωt on the real part of the input; for a front, the flux that would melt that much."""
    system = plant.system
    if system.front:
        latent = system.evaluate(system.front.latent, values)
        return Dither.through(lambda s: latent * s, values)
    sine = Dither.through(np.ones_like, values)
    return sine if len(system.inputs) == 1 else replace(sine, imaginary=np.zeros_like(sine.harmonics))


def _at_zero(values: Values, members: Array) -> dict[str, Array]:
    return {**take(values, members), "r": np.zeros(len(members))}


def _check_given(plant: Plant, dither: Dither) -> None:
    if len(dither.inputs) != len(plant.system.inputs):
        kind = "real" if dither.imaginary is None else "complex"
        raise InputError(f"this dither is {kind}, so it was not planned for {plant.name}; plan one for it")
    if dither.schedule != plant.system.schedule:
        needed = "boundary positions" if plant.system.moving else "operating points"
        raise InputError(
            f"a loop on {plant.name} needs a dither over a range of {needed}, and the given one has none; "
            "give a method, or the dither.npz that `espinn run` saves for this plant"
        )

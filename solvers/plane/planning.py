"""Dithers on a rectangle, by ground truth's polynomials or by a network's features.

Each member is refined until two grids agree. Their distance gives the estimate of the error.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from solvers.parameters import Array, Values, size, take
from solvers.plane.grid import Galerkin
from solvers.plane.levels import Family, grids, polynomials
from solvers.plane.operating_point import operating_point
from solvers.plane.periodic import CONVERGED, Motion, linear_motion, nonlinear_motion
from solvers.plane.rectangle import TRUTH_MARGIN, Rectangle
from solvers.planning.dither import Dither
from solvers.planning.ladder import TWINS
from solvers.planning.method import Network, Plan
from solvers.refinement import refine_one
from solvers.runtime import progress
from solvers.runtime.hardware import one_blas_thread
from solvers.runtime.symbolic import sp
from solvers.several.settings import wanted_outputs
from solvers.status import InputError, Status, Verdicts

_HARMONICS = (5, 8, 12, 18, 27, 40)
_ROUND_OFF = 2e-13
"""The relative error that no iteration gets below."""

_MOST_WORK = 250_000
"""Unknowns times harmonics."""


@dataclass
class Attempt:
    """A member's motion on one grid.

    Attributes:
        tail: the relative size of the input's last harmonics.
        change: the relative distance of its dither from that on the grid before.
    """

    motion: Motion
    dither: Dither
    tail: float
    change: float = np.inf
    estimate: float = np.inf

    @property
    def shared_error(self) -> float:
        """What a finer grid would get wrong alike."""
        return max(self.tail, 100 * self.motion.error, _ROUND_OFF)


class Ladder:
    """The refinement of one member, down to the relative error `aim`. `values` is a batch of one."""

    def __init__(self, plant: Rectangle, values: Values, aim: float) -> None:
        self._plant = plant
        self._values = values
        self._aim = aim
        self._tolerance = max(aim / 1e3, _ROUND_OFF / 100)
        self.numbers: Mapping[sp.Symbol, float] = plant.numbers(values)
        point = operating_point(plant, self.numbers, float(values["r"][0]))
        self._floor = values["a"] * point.input_unit if len(plant.inputs) == 1 else np.zeros(1)
        self._latest = point.rest
        self._best: Attempt | None = None
        self._setbacks = 0

    def climb(self, family: Family = polynomials, first: int = 0) -> Attempt:
        """The attempt with the least estimate, on the grids from the level `first` on."""
        last = refine_one(grids(self._plant, self.numbers, family, first), self.attempt, self._settled)
        assert last is not None
        if self._best is None or self._best is last:
            return last
        # Two grids may have agreed by luck, which a later one shows.
        self._best.estimate = float(np.fmax(self._best.estimate, TWINS.two * self._distance(self._best, last)))
        if self._best.estimate > 1:  # No digit is right, so nothing bounds the error.
            self._best.estimate = np.inf
        return self._best

    def attempt(self, grid: Galerkin) -> Attempt:
        """The motion on this grid, found from that on the last."""
        values = self._values
        omega = float(values["omega"][0])
        if self._plant.linear:
            wanted = wanted_outputs(values, len(self._plant.inputs))[0]
            return self._read(linear_motion(grid, omega, wanted, _ROUND_OFF / 100))
        a = float(values["a"][0])
        r = float(values["r"][0])
        # Harmonics are added until the last are negligible, starting from as many as the grid before needed.
        for count in [count for count in _HARMONICS if count >= self._latest.orders[-1]]:
            start = self._latest.on(grid, np.arange(count + 1))
            found = self._read(nonlinear_motion(start, omega, a, r, self._tolerance))
            if found.motion.error > CONVERGED:
                break
            self._latest = found.motion
            if found.tail < self._aim / 3 or count * np.prod(grid.shape) > _MOST_WORK / 1.5:
                break
        return found

    def _read(self, motion: Motion) -> Attempt:
        """The attempt that a motion is, before any comparison."""
        harmonics = np.zeros((1, motion.inputs.shape[1], motion.orders[-1] + 1), complex)
        harmonics[0, :, motion.orders] = motion.inputs if motion.error < np.inf else np.nan
        dither = Dither.of_inputs(self._values["omega"], harmonics)
        if self._plant.linear:
            return Attempt(motion, dither, 0.0)
        # A symmetric plant has only odd harmonics, so the last two count.
        last_harmonics = np.abs(motion.inputs[-2:]).max()
        return Attempt(motion, dither, last_harmonics / max(dither.peak()[0], self._floor[0]))

    def _distance(self, first: Attempt, second: Attempt) -> float:
        return float(first.dither.distance(second.dither, self._floor)[0][0])

    def _settled(self, coarser: Attempt, finer: Attempt) -> bool:
        finer.change = float(np.nan_to_num(self._distance(coarser, finer), nan=np.inf))
        error = min(TWINS.one * finer.change, TWINS.two * max(finer.change, coarser.change))
        finer.estimate = max(error, finer.shared_error)
        least = self._best.estimate if self._best else np.inf
        self._setbacks = 0 if finer.estimate < least / 2 else self._setbacks + 1
        if finer.estimate < least:
            self._best = finer
        # The grids of a linear plant are cheap, and a thin layer shows progress only once a window fits it.
        gives_up = not self._plant.linear and (self._setbacks >= 2 or finer.motion.field.size > _MOST_WORK)
        is_reached = error <= max(self._aim, finer.shared_error) < np.inf
        return is_reached or gives_up


def truth(plant: Rectangle, values: Values) -> Attempt:
    """The periodic motion of a batch of one.

    The coarsest grids are too rough for it, except beside a wall that is not clamped: there the round-off of an
    equation of fourth order grows so fast with the grid that they may be the best.
    """
    is_clamped = all(set(wall.conditions) == {0, 1} for wall in plant.walls)
    first = {2: 1, 4: 2 if is_clamped else 0}[plant.order]
    return Ladder(plant, values, float(values["tolerance"][0]) / TRUTH_MARGIN).climb(first=first)


@one_blas_thread()
def true_motion(plant: Rectangle, values: Values) -> Attempt:
    """The same for a batch that has no method's settings."""
    return truth(plant, {**values, "tolerance": np.array([plant.usual_tolerance])})


def motion_on(grid: Galerkin, true: Motion, values: Values) -> Motion:
    """The grid's own version of a true motion. As a start it causes far less of a transient than a projection."""
    omega = float(values["omega"][0])
    if grid.plant.linear:
        found = linear_motion(grid, omega, wanted_outputs(values, len(grid.plant.inputs))[0], _ROUND_OFF)
    else:
        found = nonlinear_motion(true.on(grid), omega, float(values["a"][0]), float(values["r"][0]), 1e-10)
    return found if found.error < CONVERGED else true.on(grid)


@one_blas_thread()
def plan_members(
    plant: Rectangle,
    values: Values,
    find: Callable[[Rectangle, Values], Attempt] = truth,
    network_of: Callable[[Motion, float], Network] | None = None,
) -> Plan:
    """The plan in which `find` gives each member's best attempt. `network_of` takes a motion and its ω."""
    count = size(values)
    pieces = []
    for i in range(count):
        progress.report("dithers", i, count)
        member = take(values, slice(i, i + 1))
        verdicts = Verdicts.passing(1)
        try:
            found = find(plant, member)
        except InputError as error:
            verdicts.refuse(True, str(error))
            blank = Dither.of_inputs(member["omega"], np.full((1, len(plant.inputs), 2), np.nan, complex))
            pieces.append((np.array([i]), Plan(blank, np.full(1, np.nan), verdicts)))
            continue
        tolerance = float(member["tolerance"][0])
        verdicts.fail(not found.estimate <= tolerance, Status.INACCURATE, cause(plant, found, tolerance))
        networks: Array | None = None
        if network_of and found.dither.finite()[0]:
            networks = np.empty(1, object)
            networks[0] = network_of(found.motion, float(member["omega"][0]))
        pieces.append((np.array([i]), Plan(found.dither, np.array([found.estimate]), verdicts, networks=networks)))
    progress.report("dithers", count, count)
    return Plan.gather(count, pieces)


def cause(plant: Rectangle, found: Attempt, tolerance: float) -> str:
    """Why the estimate is above the tolerance."""
    above = f"estimate {found.estimate:.1e}, tolerance {tolerance:g}"
    grid = "{} by {} functions".format(*found.motion.grid.shape)
    is_shared = found.estimate <= found.shared_error
    if plant.linear and is_shared:
        return (
            f"too little of the input reaches the output to hide round-off, or the plant resonates ({above}); "
            "lower omega, move the sensor, or raise tolerance"
        )
    if plant.linear:
        return (
            f"{grid} do not resolve the field ({above}), as at a sharp coefficient, a thin boundary layer or a "
            "sensor that hears little; smooth the plant, lower omega, or raise tolerance"
        )
    if found.motion.error > CONVERGED:
        return "the plant is driven too hard: no periodic motion with this output was found; lower a or omega"
    if is_shared and found.tail == found.shared_error:
        return f"the plant is driven too hard: the dither's harmonics do not converge ({above}); lower a or omega"
    if is_shared:
        return f"round-off allows no better ({above}); raise tolerance"
    return (
        f"{grid} do not resolve the field ({above}): the plant is driven too hard, or is not smooth; "
        "lower a or omega, move r, or raise tolerance"
    )

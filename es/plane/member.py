"""One closed loop on a rectangle, refined through the grids of `solvers.plane.levels` until two runs agree."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from es.field.actuation import Actuation
from es.field.controller import Controller
from es.field.member import Discretised, Level, Member, Simulation
from es.plane.coupling import Coupling
from es.settings import MOTION
from solvers.parameters import Array, Values, size
from solvers.plane.grid import Galerkin
from solvers.plane.levels import grids, grids_for
from solvers.plane.operating_point import operating_point
from solvers.plane.periodic import Motion, rest
from solvers.plane.planning import motion_on, true_motion
from solvers.plane.stepping import Stepper
from solvers.plane.system import PlaneSystem
from solvers.runtime.hardware import one_blas_thread
from solvers.spectral.radau import Accuracy
from solvers.status import InputError

_MOST_UNKNOWNS = 10_000
"""No finer grid is tried once two runs have been made."""


@dataclass(frozen=True)
class PlaneMember(Member):
    """A `Member` whose plant starts from its state of rest or its periodic motion on each grid."""

    system: PlaneSystem

    @cached_property
    def _at_start(self) -> Values:
        return {**self.values, "r": self.values["Theta_0"]}

    @cached_property
    def _first_motion(self) -> Motion:
        plant = self.system.rectangle
        if self.primed:
            return true_motion(plant, self._at_start).motion
        return operating_point(plant, plant.numbers(self.values), self.setting("Theta_0")).rest

    @cached_property
    def _grids(self) -> dict[int, Galerkin]:
        """Those that `_levels` has reached, by their number of points."""
        return {}

    def _levels(self) -> Iterator[Level]:
        plant = self.system.rectangle
        tolerance = self.setting("loop_tolerance") / 10
        suited = grids_for(plant, plant.numbers(self.values), self.setting("loop_tolerance"))
        for number, grid in enumerate(suited):
            if number > 1 and np.prod(grid.shape) > _MOST_UNKNOWNS:
                return
            self._grids[max(grid.shape)] = grid
            yield Level(max(grid.shape), tolerance)
            tolerance = max(tolerance / 3, 1e-11)

    def _stepper_on(self, grid: Galerkin) -> Stepper:
        motion = self._first_motion
        omega = self.setting("omega")
        if self.primed:
            motion = motion_on(grid, motion, self._at_start)
        else:
            motion = rest(grid, self.setting("Theta_0"), 1e-11, motion) or motion.on(grid)
        derivatives, inputs = motion.state(omega, np.zeros(1))
        field, rate = derivatives[:2]
        return Stepper(grid, field[0], rate[0], inputs[0], 2 * np.pi / omega)

    @one_blas_thread()
    def _simulate(self, rule: Actuation, control: Controller, level: Level) -> Simulation:
        stepper = self._stepper_on(self._grids[level.points])
        coupling = Coupling(stepper, level.tolerance)
        # The compiled loop has two unknowns of the plant: Θ, whose error counts, and θ.
        accuracy = Accuracy(
            unit=MOTION * self.setting("a") * np.array([1.0, self.natural.unknowns[0, 0]]),
            emphasis=np.array([1.0, 0.0]),
            indices=np.ones(2, np.intp),
            time=1 / self.setting("omega"),
            tolerance=level.tolerance,
        )
        simulation = self._run(rule, control, Discretised(level.points, coupling.tables, accuracy, stepper.outputs))
        if coupling.interruption:
            raise coupling.interruption
        return simulation


def steady_inputs(system: PlaneSystem, values: Values, outputs: Array) -> Array:
    """The constant θ that holds each member's output at its entry of `outputs`; NaN where none is found."""
    plant = system.rectangle
    inputs = np.full(size(values), np.nan)
    for i in np.flatnonzero(np.isfinite(outputs)).tolist():
        numbers = plant.numbers(values, i)
        try:
            coarse = operating_point(plant, numbers, outputs[i]).rest
        except InputError:
            continue
        finer_grid = next(grids(plant, numbers, first=2))
        steady = rest(finer_grid, outputs[i], 1e-10, coarse)
        if steady:
            inputs[i] = steady.inputs[0, 0].real
    return inputs

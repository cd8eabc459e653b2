"""One closed loop, refined in space and time until two resolutions agree."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from types import ModuleType

import numpy as np

import es.law
import es.settings
import solvers.plant.parts
from es.field import closed, controller, endings
from es.field.actuation import actuation
from es.field.controller import Controller
from es.settings import NOISE_HOLDS, period_count, unit_noise
from solvers import collocation
from solvers.parameters import Array, Values
from solvers.planning.dither import Dither
from solvers.plant.description import Plant
from solvers.plant.parts import FreeBoundary
from solvers.runtime import vectors
from solvers.runtime.codegen import specialise
from solvers.runtime.vectors import WIDTH
from solvers.spectral import field, grid, lanes, radau, routines

_MOST_POINTS = 80
_MOST_STEPS = 2048
"""In one period."""


@cache
def _compiled() -> ModuleType:
    stated = (es.law, es.settings, solvers.plant.parts)
    return specialise(closed, "", (controller, endings, field, grid, lanes, radau, routines, vectors, *stated))


@dataclass
class Simulation:
    """One run: how and when it ended, and the `means` and `samples` of `closed.Loop`.

    Attributes:
        error, transient_error: how far Θ is from a coarser run, in the last period and in the mean of any period.
    """

    ending: int
    time: float
    means: Array
    samples: Array
    points: int
    error: float = np.nan
    transient_error: float = np.nan
    resolved: bool = False

    def compare(self, coarser: Simulation, tolerance: float, band: float) -> bool:
        """Estimate the errors of a finished run, and say whether a finer one is worth its cost.

        The figures are read from the last period. Only the settling time depends on the way there, which may
        hold a travelling jump that no grid resolves quickly.
        """
        mine, theirs = (run.samples[-closed.SAMPLES - 1 :, 1] for run in (self, coarser))
        self.error, self.transient_error = np.abs(mine - theirs).max(), np.abs(self.means - coarser.means).max()
        tolerance *= max(np.abs(mine).max(), 1.0)
        self.resolved = self.error <= tolerance and self.transient_error <= max(10 * tolerance, band / 100)
        improving = self.transient_error > 10 * tolerance and not self.transient_error > coarser.transient_error / 3
        return improving or not self.resolved


@dataclass(frozen=True)
class Member:
    """A loop's set-up, apart from its dither.

    Attributes:
        values: a batch of one, with the model's `tau`, `gain`, `feedback` and `sense`.
        length: of the domain at t = 0.
        initial: the field at t = 0, on Chebyshev nodes.
        keep: whether to sample every period, or only the last.
    """

    plant: Plant
    control: Controller
    values: Values
    length: float
    initial: Array
    keep: bool

    def numbers(self, *names: str) -> Array:
        return np.array([self.values[name][0] for name in names], float)

    def refined(self, dither: Dither) -> Simulation:
        """The finer of the first two runs that agree. A run that breaks off is confirmed in the same way."""
        omega, tolerance, band = self.numbers("omega", "loop_tolerance", "band")
        count = int(min(2 - 0.5 * np.log10(tolerance) + self.length * np.sqrt(omega), _MOST_POINTS / 2))
        step_tolerance = tolerance / 10
        found = self.simulate(dither, count, step_tolerance)
        while (count := count + max(3, count // 3)) <= _MOST_POINTS:
            step_tolerance = max(step_tolerance / 3, 1e-12)
            previous, found = found, self.simulate(dither, count, step_tolerance)
            if found.ending == previous.ending == endings.FINISHED:
                if not found.compare(previous, tolerance, band):
                    break
            elif found.ending == previous.ending != endings.STALLED and abs(found.time - previous.time) * omega < 2:
                break
        return found

    def simulate(self, dither: Dither, count: int, tolerance: float) -> Simulation:
        """One run on `count` collocation points, with steps that keep to `tolerance`."""
        omega, a, noise, seed, feedback, start = self.numbers("omega", "a", "noise", "seed", "feedback", "Theta_0")
        control, compiled, periods = self.control, _compiled(), int(period_count(self.values)[0])
        rule, Z = actuation(dither, self.values, isinstance(self.plant.part, FreeBoundary))
        plant = field.on_grid(self.plant, self.numbers(*self.plant.keys), count, feedback)
        points = plant.grid.points
        mass, emphasis = (np.append(part, np.ones(control.states)) for part in field.layout(plant))
        unit = np.ones(len(mass))
        unit[len(unit) - control.integrals :] = min(a, 1.0)
        stepper = radau.Stepper.of(mass, unit, emphasis, closed.given_rows(control.integrals, rule.table))
        stepper.y[: len(points)] = collocation.chebyshev_interpolation(points, len(self.initial)) @ self.initial
        stepper.y[len(points)], stepper.y[-control.states] = start, Z
        means = np.full(periods, np.nan)
        samples = np.full(((periods if self.keep else 1) * closed.SAMPLES + 1, 7), np.nan)
        loop = compiled.Loop(
            plant,
            control.law,
            self.numbers(*control.constants),
            control.objective,
            control.own_map,
            self.numbers(*control.shape),
            omega,
            a,
            noise * unit_noise(seed, periods) if noise else np.zeros(0),
            control.integrals,
            *rule,
            np.empty((2, _MOST_STEPS, 2)),
            np.empty((4 * _MOST_STEPS * control.integrals, WIDTH)),
            means,
            samples,
            *np.zeros((2, len(es.law.SIGNALS) + 2 * control.states, WIDTH)),
            np.zeros((2 * rule.table.shape[1], WIDTH)),
            np.zeros(6, np.intp),
        )
        ending, time = compiled.run(loop, stepper, NOISE_HOLDS if noise else 1, tolerance)
        size = max(np.abs(self.initial).max(), abs(start), a, 1.0)
        if ending == endings.STALLED and np.abs(stepper.y[: len(unit) - control.states + 2]).max() > 1e3 * size:
            ending = endings.ESCAPED
        return Simulation(ending, time, means, samples, count)

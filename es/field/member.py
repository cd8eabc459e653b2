"""One closed loop, refined in space and time until two resolutions agree."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import NamedTuple

import numpy as np

import es.laws.conditions
import es.settings
from es.field import actuation, closed, controller, endings, history, memory, records, rows
from es.field.actuation import Actuation, Belief
from es.field.controller import CompiledLaw, Controller
from es.field.history import SAMPLES, History, pieces_for
from es.field.memory import Memory
from es.field.records import PROGRESS, SAMPLE, Limits, Loop, Work
from es.field.starting import Start
from es.laws.algebra import evaluate
from es.laws.conditions import DRAWS
from es.objective import Objective
from es.screening import is_limited
from es.settings import MOTION, NOISE_HOLDS, allowed_errors, period_count, unit_noise
from solvers.parameters import Array, Values
from solvers.planning.dither import Dither
from solvers.plant.notation import t
from solvers.refinement import refine_one
from solvers.runtime import tracing, vectors
from solvers.runtime.codegen import specialise
from solvers.spectral import elimination, field, radau, routines, tableau, tables
from solvers.system import special
from solvers.system.discretisation import discretise
from solvers.system.normal_form import System
from solvers.system.scales import Scales
from solvers.system.smoothness import can_steepen

_MOST_POINTS = 80

_RUNAWAY = 1e3
"""A run that stalls has blown up, if an unknown has moved this many times as far as the search should take it."""

_ROUGH = (endings.FINISHED, endings.STALLED, endings.ESCAPED)
"""The ways in which a run with a shock in it can end."""


@cache
def _compiled() -> ModuleType:
    own = (actuation, controller, endings, history, memory, records, rows, es.laws.conditions, es.settings)
    return specialise(closed, "", (*own, elimination, field, radau, tableau, tables, special, tracing, vectors))


@cache
def _boundary(system: System) -> int:
    return routines.routine([t], system.symbols, [system.length]) if system.moving else 0


class Level(NamedTuple):
    """A number of collocation points, and the tolerance of the steps."""

    points: int
    tolerance: float


class Discretised(NamedTuple):
    """A plant on so many `points`, with its unknowns at t = 0 and, as in `Limits`, those that are `liquid`."""

    points: int
    plant: tables.Tables
    accuracy: radau.Accuracy
    start: Array
    liquid: int = 0


@dataclass
class Simulation:
    """One run: how and when it ended, and the `means` and `samples` of its `Loop`.

    Attributes:
        error, transient_error: how far Θ is from a coarser run, in the last period and in the mean of any period.
        setbacks: how many refinements in a row, up to this one, have not halved `error`.
    """

    ending: int
    time: float
    means: Array
    samples: Array
    points: int
    error: float = np.nan
    transient_error: float = np.nan
    resolved: bool = False
    setbacks: int = 0

    @property
    def last_period(self) -> Array:
        return self.samples[-SAMPLES - 1 :]

    def compare(self, coarser: Simulation, allowed: float, allowed_on_the_way: float) -> bool:
        """Estimate the errors of a finished run, and say whether a finer one is worth its cost.

        The figures are read from the last period. Only the settling time depends on the way there, which may
        hold a travelling jump that no grid resolves quickly.
        """
        self.error = np.abs(self.last_period["Theta"] - coarser.last_period["Theta"]).max()
        self.transient_error = np.abs(self.means - coarser.means).max()
        self.setbacks = coarser.setbacks + 1 if self.error > coarser.error / 2 else 0
        self.resolved = self.error <= allowed and self.transient_error <= allowed_on_the_way
        # The first comparison has NaN as the coarser run's error, and counts as an improvement.
        has_stagnated = self.transient_error > coarser.transient_error / 3
        is_improving = self.transient_error > 10 * allowed and not has_stagnated
        return is_improving or not self.resolved


@dataclass(frozen=True)
class Member:
    """A loop's set-up, apart from its dither.

    Attributes:
        values, natural: a batch of one, and its scales at `Theta_0`.
        constants: the numbers that the law and the map read, as a batch of one.
        law_units: the size of each of the law's states.
        start: None on a rectangle, where the plant keeps its own state.
        keep: whether to sample every period, or only the last.
    """

    system: System
    values: Values
    natural: Scales
    belief: Belief
    law: CompiledLaw
    objective: Objective
    constants: Values
    law_units: Array
    limits: Limits
    primed: bool
    start: Start | None
    keep: bool

    def setting(self, name: str) -> float:
        return float(self.values[name][0])

    def rule(self, dither: Dither) -> tuple[Actuation, dict[str, float]]:
        """How the command becomes the input under this dither, and all the numbers that the law reads."""
        input_unit = self.natural.unknowns[0, self.system.first_input]
        tolerated = self.setting("loop_tolerance") * self.setting("a") * input_unit
        rule = actuation.actuation(dither, self.values, self.belief, tolerated)
        numbers = {name: float(column[0]) for name, column in self.constants.items()}
        if rule.latent and not self.primed:  # A free front integrates its input, so a wrong first energy would stay.
            numbers["Theta_0"] = rule.matching_start(numbers["omega"], numbers["Theta_0"])
        if is_limited(self.values)[0]:
            numbers["Z_low"], numbers["Z_high"] = rule.bounds(self.values)
        return rule, numbers

    def refined(self, dither: Dither) -> Simulation:
        """The finer of the first two runs that agree. A run that breaks off is confirmed in the same way."""
        rule, numbers = self.rule(dither)
        if np.isnan(numbers.get("Z_low", 0.0)):
            nothing = np.full(SAMPLES + 1, np.nan, SAMPLE)
            return Simulation(endings.OUTSIDE, time=0.0, means=np.zeros(0), samples=nothing, points=0)
        control = self.law.controller(self.objective, numbers)
        finest = refine_one(self._levels(), lambda level: self._simulate(rule, control, level), self._settled)
        assert finest is not None
        if can_steepen(self.system) and finest.ending in _ROUGH and not finest.resolved:
            finest.ending = endings.SHOCKED
        return finest

    def _levels(self) -> Iterator[Level]:
        """The first grid suits the tolerance, and the number of the dither's wavelengths that the domain holds."""
        system = self.system
        frequency = self.setting("omega") * self.natural.time[0]
        # An equation of order m in t and n in x has waves with k ~ ω^(m/n).
        orders = zip(system.fields, system.time_orders, strict=False)
        powers = [in_t / field.order for field, in_t in orders if field.order]
        wavenumber = max(frequency**power for power in powers)
        tolerance = self.setting("loop_tolerance")
        # The slack keeps a change of units from tipping a whole number.
        points = int(min(2 - 0.5 * np.log10(tolerance) + wavenumber + 1e-9, _MOST_POINTS / 2))
        step_tolerance = tolerance / 10
        while points <= _MOST_POINTS:
            yield Level(points, step_tolerance)
            points += max(3, points // 3)
            step_tolerance = max(step_tolerance / 3, 1e-12)

    def _settled(self, coarser: Simulation, finer: Simulation) -> bool:
        """Whether refining can stop here. It also enters the errors in `finer`."""
        if finer.ending != coarser.ending or finer.ending == endings.STALLED:
            return False
        if finer.ending != endings.FINISHED:  # Both broke off, and must agree on when to 2 radians of the dither.
            return abs(finer.time - coarser.time) * self.setting("omega") < 2
        travelled = np.abs(finer.last_period["Theta"] - self.setting("Theta_0")).max()
        allowed, allowed_on_the_way = (float(error[0]) for error in allowed_errors(self.values, travelled))
        worth_refining = finer.compare(coarser, allowed, allowed_on_the_way)
        # No polynomial resolves a shock, and the finest grids are by far the dearest.
        hopeless = finer.error > self.setting("a") or (finer.setbacks >= 2 and finer.error > 1e3 * allowed)
        return not worth_refining or (hopeless and can_steepen(self.system))

    def _discretised(self, level: Level) -> Discretised:
        assert self.start is not None
        grid = discretise(self.system, level.points)
        motion = MOTION * self.setting("a")
        time = 1 / self.setting("omega")
        accuracy = tables.accuracy(grid, self.natural, motion, time, level.tolerance)
        liquid = grid.blocks[0].stop if self.limits.has_front else 0
        return Discretised(level.points, tables.tabulate(grid, self.values), accuracy, self.start(grid), liquid)

    def _stepper(self, plant: radau.Accuracy, start: Array) -> radau.Stepper:
        """The solver for the plant's unknowns followed by the law's states, which `closed.run` starts."""
        states = len(self.law_units)
        accuracy = plant._replace(
            unit=np.concatenate([plant.unit, self.law_units]),
            emphasis=np.concatenate([plant.emphasis, np.ones(states)]),
            indices=np.concatenate([plant.indices, np.ones(states, np.intp)]),
        )
        y = np.zeros(len(accuracy.unit))
        y[: len(start)] = start
        return radau.Stepper.of(y, accuracy)

    def _history(self) -> tuple[History, int]:
        """The law's buffers, and the pieces into which each period is cut."""
        lags = np.array([evaluate(lag, self.constants)[0] for lag in self.law.lags], float)
        if self.samples_per_period:
            return History.of(lags, self.samples_per_period), self.samples_per_period
        lags *= self.setting("omega") / (2 * np.pi)
        pieces = pieces_for(lags.min(initial=np.inf))
        ticks = max(SAMPLES, 8 * pieces)
        if self.law.draws:  # A step must not cross a change of the noise.
            pieces = max(pieces, NOISE_HOLDS)
        return History.of(lags * ticks, ticks), pieces

    @property
    def samples_per_period(self) -> int:
        return int(self.setting("samples_per_period")) if "samples_per_period" in self.values else 0

    def _simulate(self, rule: Actuation, control: Controller, level: Level) -> Simulation:
        return self._run(rule, control, self._discretised(level))

    def _run(self, rule: Actuation, control: Controller, discretised: Discretised) -> Simulation:
        plant = discretised.plant
        periods = int(period_count(self.values)[0])
        noise = np.zeros((len(DRAWS) if self.law.draws else 0, periods * NOISE_HOLDS))
        for draw in self.law.draws:
            noise[draw] = unit_noise(self.setting("seed"), periods, draw)
        buffers, pieces = self._history()
        progress = np.zeros(1, PROGRESS)
        if not self.keep and (self.samples_per_period or not control.buffers):
            # Nothing reads the earlier ticks, so sampling starts with the last period.
            progress["tick"] = (periods - 1) * SAMPLES
        sample_count = (periods if self.keep else 1) * SAMPLES + 1
        stepper = self._stepper(discretised.accuracy, discretised.start)
        loop = Loop(
            plant=plant,
            controller=control,
            actuation=rule,
            limits=self.limits._replace(liquid=discretised.liquid),
            boundary=_boundary(self.system),
            omega=self.setting("omega"),
            noise=noise,
            sampled=bool(self.samples_per_period),
            jumps=bool(self.law.jumps),
            history=buffers,
            memory=Memory.of(len(stepper.y), control.integrals, 2 * np.pi / self.setting("omega")),
            work=Work.of(plant, control, rule),
            means=np.full(periods, np.nan),
            samples=np.full(sample_count, np.nan, SAMPLE),
            progress=progress,
        )
        ending, time = _compiled().run(loop, stepper, pieces)
        if ending == endings.STALLED and _has_run_away(stepper, plant.size + 2):
            ending = endings.ESCAPED
        return Simulation(ending, time, loop.means, loop.samples, discretised.points)


def _has_run_away(stepper: radau.Stepper, count: int) -> bool:
    """Whether one of the first unknowns has left its start far behind."""
    moved = np.abs(stepper.y - stepper.origin) / stepper.accuracy.unit
    return bool(moved[:count].max(where=stepper.accuracy.indices[:count] == 1, initial=0.0) > _RUNAWAY)

"""`solve`: pose each member, refine it on its own thread, and judge the result."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from solvers.forward import posing
from solvers.forward.curve import Curve
from solvers.forward.families import parameters, scheme_for
from solvers.forward.posing import Given
from solvers.forward.refinement import Attempt, force, refine
from solvers.forward.scheme import Problem, ends, evaluator
from solvers.forward.solution import Solution
from solvers.parameters import Array, Values, check_domains, complete, size, take
from solvers.planning.batch import plan
from solvers.planning.dither import Dither
from solvers.plant.description import Plant
from solvers.plant.loading import load_plant
from solvers.plant.notation import t
from solvers.plant.parts import BoundaryDamper, DelayLine, FreeBoundary
from solvers.runtime import progress
from solvers.runtime.clock import Stopwatch
from solvers.runtime.codegen import across_threads
from solvers.status import InputError, Status, Verdicts

STATIONS = 101
"""A kept field is given at this many equally spaced points of the domain."""

MOST_NUMBERS = 2.5e8
"""The largest solution that one call returns: 2 GB."""

_FIT = 1e-5
"""Inputs and initial states are represented to this fraction of the tolerance."""


def solve(
    plant: Plant | str,
    given: Mapping[str, ArrayLike] | None = None,
    *,
    input: Given | Dither | None = None,
    initial: Given | None = None,
    velocity: Given | None = None,
    method: str = "mol",
    times: ArrayLike | None = None,
    keep_field: bool = False,
) -> Solution:
    """Drive each member with an input, and return Θ(t) with an estimate of its largest error.

    Args:
        given: numbers or equally long lists for the plant's parameters, `omega`, `a`, `r` and the settings
            `horizon`, `tolerance`, `outputs`, `resolution`, `step`, `order` (for fd) and `front` (a free boundary).
        input: θ(t), or a `Dither` with one member or one for each. By default, the true dither.
        initial: u(x) at t = 0. By default the periodic solution under a dither, and otherwise rest (u = 0).
        velocity: u_t(x) at t = 0, for a string; zero by default.
        method: "mol" (spectral in space, or exact for delays and strings) or "fd" (finite differences).
        times: the output times, in place of `horizon` and `outputs`.
    """
    plant = load_plant(plant)
    values = settings(plant, method, given or {})
    verdicts = check_domains(parameters(plant, method), values)
    job = Job.of(plant, method, input, initial, velocity, times, keep_field)
    return job.solve(values, verdicts)


def settings(plant: Plant, method: str, given: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """A full batch. A plant's own `horizon` is meant for its closed loop, and is left out."""
    defaults = {name: value for name, value in plant.settings.items() if name != "horizon"}
    return complete(parameters(plant, method), given, defaults)


@dataclass(frozen=True)
class Job:
    """All of a solve but its numbers, with the user's files read."""

    plant: Plant
    method: str
    input: Any
    initial: Any
    velocity: Any
    times: Array | None
    keep_field: bool

    @classmethod
    def of(
        cls, plant: Plant, method: str, input: Any, initial: Any, velocity: Any, times: Any, keep_field: bool
    ) -> Job:
        """The job for the arguments of `solve`."""
        parameters(plant, method)
        if velocity is not None and not isinstance(plant.part, BoundaryDamper):
            raise InputError(f"{plant.name} is of first order in t, so it takes no initial velocity; leave it out")
        return cls(
            plant,
            method,
            posing.loaded("the input", input),
            posing.loaded("the initial state", initial),
            posing.loaded("the initial velocity", velocity),
            None if times is None else posing.checked_times(times),
            keep_field,
        )

    @property
    def periodic(self) -> bool:
        """Whether the members start on the solution whose output is r + a sin ωt."""
        dithered = self.input is None or isinstance(self.input, Dither)
        return dithered and self.initial is None and self.velocity is None

    def counts(self, values: Values) -> Array:
        """The number of output times of each member."""
        if self.times is not None:
            return np.full(size(values), len(self.times))
        usual = np.minimum(np.maximum(np.rint(100 * values["horizon"]), 1000), 100_000) + 1
        return np.where(np.isnan(values["outputs"]), usual, values["outputs"])

    def solve(self, values: Values, verdicts: Verdicts) -> Solution:
        """Solve the members that `verdicts` has not failed."""
        count, counts = size(values), self.counts(values)
        if isinstance(self.input, Dither) and len(self.input) not in (1, count):
            raise InputError(f"the dither has {len(self.input)} members and the batch {count}; give 1 or {count}")
        longest, stations = int(counts.max(where=verdicts.ok, initial=1)), STATIONS * self.keep_field
        if count * longest * (3 + stations) > MOST_NUMBERS:
            raise InputError(
                f"{count:,} members with {longest:,} output times are past the limit of {MOST_NUMBERS:.1e} numbers; "
                "lower outputs, solve fewer members at once, or leave the field out"
            )
        solution = Solution.blank(longest, stations, verdicts)
        with Stopwatch() as watch:
            planned = self._plan(values, verdicts)
        solution.planning_seconds = watch.seconds
        members = np.flatnonzero(verdicts.ok).tolist()

        def work(batch: list[int]) -> None:
            for i in batch:
                member = {name: float(column[i]) for name, column in values.items()}
                try:
                    self._solve_member(member, int(counts[i]), i, planned.get(i), solution)
                except InputError as error:
                    verdicts.status[i], verdicts.reason[i], verdicts.refused[i] = Status.INVALID.value, str(error), True

        with np.errstate(all="ignore"):
            work(members[:1])  # Alone, so that compilation happens once, and on the thread that is timed.
        for start in range(1, len(members), 256):
            progress.report("solving", start, len(members))
            chunk = members[start : start + 256]
            across_threads(np.errstate(all="ignore")(lambda i, j, chunk=chunk: work(chunk[i:j])), len(chunk))
        return solution

    def _plan(self, values: Values, verdicts: Verdicts) -> dict[int, _Planned]:
        """Ground truth for the members, where the input or the initial state is to come from it."""
        members = np.flatnonzero(verdicts.ok) if self.input is None or self.periodic else ()
        if not len(members):
            return {}
        batch = take({p.name: values[p.name] for p in self.plant.dither_parameters}, members)
        found = plan(self.plant, batch)
        # The planner's own tolerance is far stricter than a solve needs; its error enters the estimate instead.
        errors = found.error_estimate * np.maximum(found.dither.peak(), batch["a"])
        enough = (found.verdicts.status == Status.INACCURATE) & (errors < values["tolerance"][members] / 10)
        found.verdicts[enough] = Verdicts.passing(int(enough.sum()))
        verdicts.absorb(found.verdicts, members)
        good = np.flatnonzero(found.verdicts.ok)
        states: list[Any] = [None] * len(good)
        if self.periodic and len(good):
            states = posing.periodic_states(self.plant, take(batch, good), found.dither[good])
        return {int(members[j]): _Planned(found.dither, j, errors[j], s) for j, s in zip(good, states, strict=True)}

    def _pose(self, member: dict[str, float], outputs: int, i: int, planned: _Planned | None) -> Problem:
        plant, aim = self.plant, _FIT * member["tolerance"]
        p = np.array([member[name] for name in plant.names])
        if self.times is None:
            times = np.arange(outputs) * member["horizon"] / (outputs - 1)
        else:
            times = self.times if self.times[0] == 0 else np.append(0.0, self.times)
        end = float(times[-1])
        length = self._length(member, p, times)
        if isinstance(self.input, Dither):
            signal = posing.dither_signal(plant, p, self.input, i % len(self.input), member["r"], end, aim)
        elif self.input is None and planned:
            signal = posing.dither_signal(plant, p, planned.dither, planned.index, member["r"], end, aim)
        else:
            signal = posing.as_curve("the input", self.input, plant, p, end, aim, t)
        if planned and planned.state:
            initial, velocity = planned.state
        else:
            initial = posing.as_state("the initial state", self.initial, plant, p, length, aim)
            velocity = posing.as_state("the initial velocity", self.velocity, plant, p, length, aim)
        return Problem(plant, p, length, signal, initial, velocity, times, _stations(self.keep_field), member["tolerance"])

    def _length(self, member: dict[str, float], p: Array, times: Array) -> float:
        part = self.plant.part
        if isinstance(part, FreeBoundary):
            if self.periodic and member["front"] != member["r"]:
                raise InputError(f"front={member['front']:g} is off the periodic solution; give the initial state too")
            return member["front"]
        if not part.schedule:
            return member["D"]
        lengths = np.atleast_1d(evaluator(self.plant, (part.length,))(0.0, times, *p)[0])
        if not (lengths > 0).all():
            raise InputError(f"the domain has vanished by t={times[(lengths > 0).argmin()]:g}; shorten the horizon")
        return float(lengths[0])

    def _solve_member(self, member: dict[str, float], outputs: int, i: int, planned: Any, solution: Solution) -> None:
        problem = self._pose(member, outputs, i, planned)
        scheme = scheme_for(self.plant, self.method, member.get("order"))
        signal = problem.signal
        round_off = 2e-16 * (signal.size + problem.initial.size) * (32 + signal.omega * problem.times[-1])
        floor = 10 * _FIT * problem.tolerance + round_off + (planned.error if planned else 0.0)
        forced = not (math.isnan(member["resolution"]) and math.isnan(member["step"]))
        if forced:
            found = force(scheme, problem, floor, member["resolution"], member["step"])
        else:
            found = refine(scheme, problem, floor)
        _set_start(problem, found)
        solution.record(i, problem, found, outputs)
        if failure := _judge(problem, found, floor, forced):
            solution.verdicts.status[i], solution.verdicts.reason[i] = failure[0].value, failure[1]


@dataclass(frozen=True)
class _Planned:
    """A member's ground truth: its place in the dither, that dither's absolute error, and its periodic state."""

    dither: Dither
    index: int
    error: float
    state: tuple[Curve, Curve] | None


@cache
def _stations(keep_field: bool) -> Array:
    return np.linspace(0, 1, STATIONS * keep_field)


def _set_start(problem: Problem, found: Attempt) -> None:
    """Θ and the field at t = 0 come from the initial state itself, which a scheme may have had to smooth."""
    part, initial = problem.plant.part, problem.initial
    if len(problem.stations):
        found.field[0] = initial.at(problem.stations)
    if isinstance(part, FreeBoundary):
        found.Theta[0] = problem.length
    elif not (isinstance(part, DelayLine) and part.density is not None):
        value, slope, constant = problem.evaluate(ends(problem.plant))[6:]
        found.Theta[0] = value * initial.at(0.0) + constant
        if slope:
            series = initial.table[0, 0].real
            derivative = np.polynomial.chebyshev.chebval(-1.0, np.polynomial.chebyshev.chebder(series))
            found.Theta[0] += slope * derivative * 2 / (initial.breaks[1] * problem.length)


def _judge(problem: Problem, found: Attempt, floor: float, forced: bool) -> tuple[Status, str] | None:
    """The member's failure, if any."""
    times, plant = problem.times, problem.plant
    if isinstance(plant.part, FreeBoundary):
        fronts = found.Theta[: found.reached]
        if fronts.min() <= 0 or (not found.finite and len(fronts) > 1 and fronts[-1] < 0.05 * fronts.max()):
            when = times[min(int(np.append(fronts <= 0, True).argmax()), len(times) - 1)]
            return Status.INVALID, f"the front reaches zero by t={when:.4g}; draw less heat, or shorten the horizon"
    if not found.finite:
        culprits = "step, resolution" if forced else ", ".join(plant.names) or "the initial state"
        return Status.DIVERGED, (
            f"the solution blows up between t={times[found.reached - 1]:.4g} and t={times[found.reached]:.4g}; "
            f"shorten the horizon, or change {culprits} or the input"
        )
    if found.estimate <= problem.tolerance:
        return None
    peak = np.abs(found.Theta).max()
    if forced:
        remedy = "raise resolution or lower step, or leave them to the solver"
    elif floor > problem.tolerance / 2 or found.estimate < 1e-9 * peak:
        remedy = f"round-off on values up to {max(peak, problem.signal.size):.1e} allows no better, so raise tolerance"
    else:
        remedy = "refining further is too much work; raise tolerance, smooth the input or start, or change method"
    return Status.INACCURATE, f"the error estimate {found.estimate:.1e} is above tolerance={problem.tolerance:g}: {remedy}"

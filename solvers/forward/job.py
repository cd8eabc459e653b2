"""A batch of forward solves: each member is posed, refined and judged by itself, on any thread."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from solvers.forward import posing
from solvers.forward.curve import Curve
from solvers.forward.families import parameters, scheme_for
from solvers.forward.judging import Floor, aim, judge, with_amplified_fit
from solvers.forward.refinement import Attempt, force, refine
from solvers.forward.scheme import Problem, ends, evaluator
from solvers.forward.solution import Solution
from solvers.parameters import Array, Values, size, take
from solvers.planning.batch import plan
from solvers.planning.dither import Dither
from solvers.plant.description import Plant
from solvers.plant.notation import t, x
from solvers.plant.parts import BoundaryDamper, FreeBoundary
from solvers.runtime import progress
from solvers.runtime.clock import Stopwatch
from solvers.runtime.hardware import across_threads
from solvers.settings import complete
from solvers.status import InputError, Status, Verdicts
from solvers.system.posedness import ill_posed
from solvers.tuning import with_dither_chosen

STATIONS = 101
"""A kept field is given at this many equally spaced points of the domain."""

MOST_NUMBERS = 2.5e8
"""The largest solution that one call returns: 2 GB."""

_CHUNK = 256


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
        cls,
        plant: Plant,
        method: str = "mol",
        input: Any = None,
        initial: Any = None,
        velocity: Any = None,
        times: Any = None,
        keep_field: bool = False,
    ) -> Job:
        """The job for the arguments of `solve`."""
        parameters(plant, method)
        if velocity is not None and not isinstance(plant.part, BoundaryDamper):
            raise InputError(f"{plant.name} is of first order in t, so it takes no initial velocity; leave it out")
        return cls(
            plant,
            method,
            posing.loaded("the input", input, plant, t),
            posing.loaded("the initial state", initial, plant, x),
            posing.loaded("the initial velocity", velocity, plant, x),
            None if times is None else posing.checked_times(times),
            keep_field,
        )

    @property
    def periodic(self) -> bool:
        """Whether the members start on the solution whose output is r + a sin ωt."""
        dithered = self.input is None or isinstance(self.input, Dither)
        return dithered and self.initial is None and self.velocity is None

    def values(self, given: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """A full batch. A plant's own `horizon` is meant for its closed loop, and is left out."""
        defaults = {name: value for name, value in self.plant.settings.items() if name != "horizon"}
        if self.times is not None:
            for name in given.keys() & {"horizon", "outputs"}:
                raise InputError(f"times already fixes {name}; give one or the other")
            defaults["solver.horizon"] = self.times[-1]
        listed = parameters(self.plant, self.method)
        return with_dither_chosen(self.plant, listed, complete(listed, given, defaults))

    def check_batch(self, count: int) -> None:
        """Refuse a dither that does not fit a batch of `count` members."""
        if isinstance(self.input, Dither) and len(self.input) not in (1, count):
            raise InputError(f"the dither has {len(self.input)} members and the batch {count}; give 1 or {count}")

    def counts(self, values: Values) -> Array:
        """The number of output times of each member."""
        if self.times is not None:
            return np.full(size(values), len(self.times))
        usual = np.minimum(np.maximum(np.rint(100 * values["horizon"]), 1000), 100_000) + 1
        return np.where(np.isnan(values["outputs"]), usual, values["outputs"])

    def solve(self, values: Values, verdicts: Verdicts) -> Solution:
        """Solve the members that `verdicts` has not failed."""
        count, counts = size(values), self.counts(values)
        self.check_batch(count)
        longest, stations = int(counts.max(where=verdicts.ok, initial=1)), STATIONS * self.keep_field
        if count * longest * (3 + stations) > MOST_NUMBERS:
            raise InputError(
                f"{count:,} members with {longest:,} output times are past the limit of {MOST_NUMBERS:.1e} numbers; "
                "lower outputs, solve fewer members at once, or leave the field out"
            )
        if self.plant.system.time_invariant and verdicts.ok.any():
            verdicts.absorb(ill_posed(self.plant.system, take(values, verdicts.ok)), verdicts.ok)
        solution = Solution.blank(longest, stations, verdicts)
        with Stopwatch() as watch:
            planned = self._plan(values, verdicts)
        solution.planning_seconds = watch.seconds
        members = np.flatnonzero(verdicts.ok).tolist()

        @np.errstate(all="ignore")
        def work(chunk: list[int], start: int, stop: int) -> None:
            for i in chunk[start:stop]:
                member = {name: float(column[i]) for name, column in values.items()}
                try:
                    self._solve_member(member, int(counts[i]), i, planned.get(i), solution)
                except InputError as error:
                    verdicts.status[i], verdicts.reason[i], verdicts.refused[i] = Status.INVALID.value, str(error), True

        work(members[:1], 0, 1)  # Alone, so that compilation happens once.
        for start in range(1, len(members), _CHUNK):
            progress.report("solving", start, len(members))
            chunk = members[start : start + _CHUNK]
            across_threads(partial(work, chunk), len(chunk))
        return solution

    def problem(self, given: Mapping[str, float]) -> Problem:
        """One member as a scheme gets it, for code that wants to solve the very same problem."""
        values, verdicts = self.values(given), Verdicts.passing(1)
        planned = self._plan(values, verdicts)
        if not verdicts.ok[0]:
            raise InputError(verdicts.reason[0])
        member = {name: float(column[0]) for name, column in values.items()}
        return self._pose(member, int(self.counts(values)[0]), 0, planned.get(0))

    def _plan(self, values: Values, verdicts: Verdicts) -> dict[int, _Planned]:
        """Ground truth for the members, where the input or the initial state is to come from it."""
        members = np.flatnonzero(verdicts.ok) if self.input is None or self.periodic else ()
        if not len(members):
            return {}
        batch = take({p.key: values[p.key] for p in self.plant.dither_parameters}, members)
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
        return {
            int(members[j]): _Planned(found.dither, j, errors[j], s) for j, s in zip(good.tolist(), states, strict=True)
        }

    def _pose(self, member: dict[str, float], outputs: int, i: int, planned: _Planned | None) -> Problem:
        plant, within = self.plant, aim(member["tolerance"])
        p = np.array([member[name] for name in plant.keys])
        if self.times is None:
            times = np.arange(outputs) * member["horizon"] / (outputs - 1)
        else:
            times = self.times if self.times[0] == 0 else np.append(0.0, self.times)
        end = float(times[-1])
        length = self._length(member, p, times)
        if isinstance(self.input, Dither):
            signal = posing.dither_signal(plant, p, self.input, i % len(self.input), member["r"], end, within)
            if self.periodic and signal.omega != member["omega"]:
                raise InputError(
                    f"the dither is for omega={signal.omega:g}, not {member['omega']:g}; set omega to match"
                )
        elif self.input is None and planned:
            signal = posing.dither_signal(plant, p, planned.dither, planned.index, member["r"], end, within)
        else:
            signal = posing.as_curve("the input", self.input, plant, p, end, within, t)
        if planned and planned.state:
            initial, velocity = planned.state
        else:
            initial = posing.as_state("the initial state", self.initial, plant, p, length, within)
            velocity = posing.as_state("the initial velocity", self.velocity, plant, p, length, within)
        return Problem(
            plant, p, length, signal, initial, velocity, times, _stations(self.keep_field), member["tolerance"]
        )

    def _length(self, member: dict[str, float], p: Array, times: Array) -> float:
        part = self.plant.part
        if isinstance(part, FreeBoundary):
            if self.periodic and member["front"] != member["r"]:
                raise InputError(f"front={member['front']:g} is off the periodic solution; give the initial state too")
            return member["front"]
        if not self.plant.system.moving:
            return member[str(self.plant.length_key)]
        lengths = np.atleast_1d(evaluator(self.plant, (self.plant.system.length,))(0.0, times, *p)[0])
        if not (lengths > 0).all():
            raise InputError(f"the domain has vanished by t={times[(lengths > 0).argmin()]:g}; shorten the horizon")
        return float(lengths[0])

    def _solve_member(self, member: dict[str, float], outputs: int, i: int, planned: Any, solution: Solution) -> None:
        problem = self._pose(member, outputs, i, planned)
        scheme = scheme_for(self.plant, self.method, member.get("order"))
        floor = Floor.of(scheme, problem, planned.error if planned else 0.0)
        forced = not (math.isnan(member["resolution"]) and math.isnan(member["step"]))
        if forced:
            found = force(scheme, problem, sum(floor), member["resolution"], member["step"])
        else:
            found = refine(scheme, problem, sum(floor))
        _set_start(problem, found)
        found = with_amplified_fit(problem, found)
        solution.record(i, problem, found, outputs)
        if failure := judge(problem, found, floor, forced):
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
    elif not (problem.plant.system.line and problem.plant.system.line.density is not None):
        value, slope, constant = problem.evaluate(ends(problem.plant))[6:]
        found.Theta[0] = value * initial.at(0.0) + constant
        if slope:
            series = initial.table[0, 0].real
            derivative = np.polynomial.chebyshev.chebval(-1.0, np.polynomial.chebyshev.chebder(series))
            found.Theta[0] += slope * derivative * 2 / (initial.breaks[1] * problem.length)

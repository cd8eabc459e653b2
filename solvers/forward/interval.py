"""A batch of forward solves on an interval, or of a linear model. Each member is solved by itself, on any thread."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from solvers.forward import several
from solvers.forward.character import natural_scales, travels
from solvers.forward.families import scheme_for
from solvers.forward.judging import Floor, amplified_fit, judge
from solvers.forward.members import SolveMember, pose
from solvers.forward.planning import Planned, plan_members
from solvers.forward.problem import Problem
from solvers.forward.refinement import force, refine
from solvers.forward.request import Request
from solvers.forward.solution import STATIONS, Solution, check_size
from solvers.forward.starts import named_unknowns
from solvers.linear.realisation import faults
from solvers.parameters import Values, chunks, size, take
from solvers.runtime import progress
from solvers.runtime.clock import Stopwatch
from solvers.runtime.hardware import across_threads
from solvers.several.outputs import with_output_first
from solvers.status import InputError, Status, Verdicts
from solvers.system.normal_form import System
from solvers.system.scales import Scales

_CHUNK = 256
"""Members between two reports of progress."""


def solve_batch(request: Request, values: Values, verdicts: Verdicts) -> Solution:
    """Solve the members that `verdicts` has not failed. With several inputs, that is done once for each output."""
    inputs = request.plant.input_count
    if inputs == 1:
        return _solve_first_output(request, values, verdicts)
    solutions = []
    for i in range(inputs):
        rotated = replace(request, plant=with_output_first(request.plant, i), keep_field=request.keep_field and i == 0)
        own_verdicts = verdicts[np.arange(size(values))]  # A copy.
        solutions.append(_solve_first_output(rotated, several.rotated_values(values, inputs, i), own_verdicts))
    return several.joined(solutions, verdicts)


def problem_of(request: Request, given: Mapping[str, float]) -> Problem:
    """One member as a scheme gets it, for code that wants to solve the very same problem."""
    values = request.values(given)
    verdicts = Verdicts.passing(1)
    natural = natural_scales(request.plant, values)
    planned = plan_members(request.plant, values, natural, verdicts, request.periodic) if request.needs_planning else {}
    if not verdicts.ok[0]:
        raise InputError(verdicts.reason[0])
    return pose(request, SolveMember.of(values, request.counts(values), 0), natural, planned.get(0))


def _solve_first_output(request: Request, values: Values, verdicts: Verdicts) -> Solution:
    system = request.plant.system
    request.check_batch(size(values))
    counts = request.counts(values)
    longest = int(counts.max(where=verdicts.ok, initial=1))
    kept = STATIONS * len(named_unknowns(system)) * system.parts if request.keep_field else 0
    check_size(size(values), longest, 3 + kept)
    _refuse_ill_posed(system, values, verdicts)

    solution = Solution.blank(longest, verdicts, system if request.keep_field else None)
    natural = natural_scales(request.plant, values)
    planned: dict[int, Planned] = {}
    if request.needs_planning:
        with Stopwatch() as watch:
            planned = plan_members(request.plant, values, natural, verdicts, request.periodic)
        solution.planning_seconds = watch.seconds

    def solve_some(numbers: Sequence[int], start: int, stop: int) -> None:
        # Each thread writes only its own members' entries.
        for i in numbers[start:stop]:
            try:
                with np.errstate(all="ignore"):
                    _solve_member(request, SolveMember.of(values, counts, i), natural, planned.get(i), solution)
            except InputError as error:
                verdicts.status[i] = Status.INVALID.value
                verdicts.reason[i] = str(error)
                verdicts.refused[i] = True

    numbers = verdicts.ok.nonzero()[0].tolist()
    solve_some(numbers, 0, 1)  # Alone, so that compilation happens once.
    others = numbers[1:]
    for chunk in chunks(len(others), _CHUNK):
        progress.report("solving", 1 + chunk.start, len(numbers))
        across_threads(partial(solve_some, others[chunk]), len(others[chunk]))
    return solution


def _refuse_ill_posed(system: System, values: Values, verdicts: Verdicts) -> None:
    """A nonlinear plant is judged at r, so unless it has layers to check, that is left to its dither."""
    valid = verdicts.ok
    if travels(system) or not (system.linear or system.requirements) or not valid.any():
        return
    posed = faults(system, values if valid.all() else take(values, valid))
    if posed.refused.any():
        verdicts.absorb(posed, valid)


def _solve_member(
    request: Request, member: SolveMember, natural: Scales, planned: Planned | None, solution: Solution
) -> None:
    """Pose, refine and judge one member, and enter it in the `solution`."""
    problem = pose(request, member, natural, planned)
    scheme = scheme_for(request.plant, request.method, member.settings.get("order"))
    floor = Floor.of(scheme, problem, planned.error if planned else 0.0)
    if member.is_forced:
        found = force(scheme, problem, floor.total, member.settings["resolution"], member.settings["step"])
    else:
        found = refine(scheme, problem, floor.total)
    found.estimate += amplified_fit(problem, found)
    solution.record(member.number, problem, found, member.outputs)
    if failure := judge(problem, found, floor, member.is_forced):
        solution.verdicts.status[member.number] = failure.status.value
        solution.verdicts.reason[member.number] = failure.reason

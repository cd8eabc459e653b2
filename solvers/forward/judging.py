"""The errors that refinement cannot see, and the verdict on a member."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from solvers.forward.character import hyperbolic_fields, round_off_level, travels
from solvers.forward.fitting import aim
from solvers.forward.problem import Problem
from solvers.forward.refinement import Attempt
from solvers.forward.scheme import Scheme
from solvers.forward.starts import at_start
from solvers.runtime.symbolic import sp
from solvers.status import Status
from solvers.system.features import GIVE_IT_A_LAYER
from solvers.system.normal_form import System
from solvers.system.posedness import ill_posed
from solvers.system.smoothness import can_steepen

_NARROW = 16
"""A feature that needs more cells than this is the likeliest cause of a failure."""


def growth(problem: Problem, found: Attempt) -> float:
    """By how much Θ outgrows the input and the initial state, and so any error in them."""
    return float(np.abs(found.Theta - found.Theta[0]).max() / problem.size) if found.finite else 0.0


def amplified_fit(problem: Problem, found: Attempt) -> float:
    """What an unstable plant makes of the error with which functions were fitted."""
    # Sines and straight pieces were not fitted.
    if all(curve.table.shape[2] <= 2 for curve in (problem.signal, *problem.start.values)):
        return 0.0
    return aim(problem.tolerance) * growth(problem, found)


class Floor(NamedTuple):
    """What all levels get wrong alike: the data, through round-off and their fit, and a jump that reaches Θ."""

    data: float
    jump: float

    @classmethod
    def of(cls, scheme: Scheme, problem: Problem, planning_error: float) -> Floor:
        """`planning_error` is that of the true dither, in the unit of Θ."""
        # The phase ωt is itself rounded, so a long run has a larger error.
        round_off = 2e-16 * problem.size * (32 + problem.signal.omega * problem.times[-1])
        jump = 0.0 if scheme.exact else _jump(problem)
        return cls(10 * aim(problem.tolerance) + round_off + planning_error, jump)

    @property
    def total(self) -> float:
        return self.data + self.jump


class _Path(NamedTuple):
    """What can pass a jump on to the output: some unknowns, and by their rows the conditions on their values."""

    unknowns: set[int]
    conditions: dict[int, sp.Expr]


@cache
def _path_of_jumps(system: System) -> _Path:
    """Back from the output, through the hyperbolic fields that conditions or derivatives in the equations couple."""
    hyperbolic = hyperbolic_fields(system)
    carriers = hyperbolic | set(range(system.first_input, system.unknown_count))
    coupled: list[set[int]] = [set() for _ in system.rows]  # The carriers that each row links.
    for row, term, _ in system.partials:
        is_condition = row >= len(system.equations)
        if term.unknown in carriers and (is_condition or term.in_x or term.in_t):
            coupled[row].add(term.unknown)
    reached = coupled[-len(system.outputs)] & hyperbolic
    for _ in system.fields:
        reached = reached.union(*(linked for linked in coupled if linked & reached & hyperbolic))
    # A start that misses a condition on a derivative makes only a kink.
    derivatives = [name for name, term in system.terms.items() if term.in_x or term.in_t]
    conditions = {
        row: condition
        for row, condition in enumerate(system.conditions, len(system.equations))
        if coupled[row] & reached and not condition.has(*derivatives)
    }
    return _Path(reached, conditions)


def _jump(problem: Problem) -> float:
    """The largest jump that reaches Θ: in the input, in the start, or between the start and a condition."""
    system = problem.system
    if not system.fields:
        return 0.0
    start = problem.start
    path = _path_of_jumps(system)
    if not path.unknowns:
        return 0.0
    curves = (*start.values, *problem.inputs)
    jumps = [curves[i].jump / problem.units.unknowns[i] for i in path.unknowns if not curves[i].smooth]
    if system.damper is not None:
        momentum = problem.length * start.rates[0].antiderivative().at(1.0)
        (gain,) = problem.evaluate((system.damper,))
        misfit = start.values[0].at(1.0) + gain * momentum - problem.signal.at(0.0)
        jumps.append(abs(misfit))
    elif not start.periodic:
        jumps += [abs(at_start(problem, held)) / problem.units.rows[row] for row, held in path.conditions.items()]
    # A free end doubles a wave.
    return float(np.fmax.reduce([0.0, *jumps])) * max(system.time_orders)


class Failure(NamedTuple):
    status: Status
    reason: str


def judge(problem: Problem, found: Attempt, floor: Floor, forced: bool) -> Failure | None:
    """The member's failure, if any. `forced` says that the user chose its resolution or step."""
    if not found.finite:
        return _cause_of_an_early_end(problem, found, forced)
    if found.estimate <= problem.tolerance:
        return None
    above = f"the error estimate {found.estimate:.1e} is above tolerance={problem.tolerance:g}"
    return Failure(Status.INACCURATE, f"{above}: {_remedy(problem, found, floor, forced)}")


def _cause_of_an_early_end(problem: Problem, found: Attempt, forced: bool) -> Failure:
    system = problem.system
    last_reached = problem.times[found.reached - 1]
    first_missed = problem.times[found.reached]
    if system.front:
        last = found.Theta[found.reached - 1]
        retreat = found.Theta[max(found.reached - 2, 0)] - last
        if last < max(0.05 * problem.length, 3 * retreat):
            reason = f"the front reaches zero by t={first_missed:.4g}; draw less heat, or shorten the horizon"
            return Failure(Status.INVALID, reason)
    if not system.linear and np.isfinite(found.Theta[0]):
        # Only now is a nonlinear plant's operating point known, which may decide where its conditions belong.
        posed = ill_posed(system, problem.as_batch(r=found.Theta[0]))
        if posed.refused[0]:
            return Failure(Status.INVALID, posed.reason[0])
    culprits = "step, resolution" if forced else ", ".join(problem.plant.names) or "the initial state"
    event = "forms a shock or blows up" if hyperbolic_fields(system) and not system.linear else "blows up"
    return Failure(
        Status.DIVERGED,
        f"the solution {event} between t={last_reached:.4g} and t={first_missed:.4g}; "
        f"shorten the horizon, or change {culprits} or the input",
    )


def _remedy(problem: Problem, found: Attempt, floor: Floor, forced: bool) -> str:
    """The likeliest cause of an estimate above the tolerance, and what to do about it."""
    system = problem.system
    peak = np.abs(found.Theta).max()
    round_off = round_off_level(system) * peak
    if floor.jump > problem.tolerance / 2:
        way = "use method 'mol'" if travels(system) else "smooth the input"
        return f"a jump travels to the output, which no grid can follow; {way}, or make the start fit the input"
    if forced:
        return "raise resolution or lower step, or leave them to the solver"
    if can_steepen(system) and found.estimate > round_off:
        return "the field steepens into a shock, which no grid resolves; make the input smaller or slower"
    if problem.narrow.cells > _NARROW:
        width = 1 / problem.narrow.cells
        return f"a feature of the equations is only {width:.1e} of the domain wide; {GIVE_IT_A_LAYER}"
    if growth(problem, found) > 1e3:
        return f"the solution grows to {peak:.1e}, and every error with it; shorten the horizon or raise tolerance"
    if floor.data > problem.tolerance / 2 or found.estimate < round_off:
        return f"round-off on values up to {max(peak, problem.size):.1e} allows no better, so raise tolerance"
    return "refining further is too much work; raise tolerance, smooth the input or start, or change method"

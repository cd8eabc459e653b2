"""The errors that refinement cannot see, and the verdict on a member."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from solvers.forward.refinement import Attempt
from solvers.forward.scheme import Problem, Scheme, ends
from solvers.plant.parts import BoundaryDamper, DelayLine, FreeBoundary
from solvers.status import Status


def aim(tolerance: float) -> float:
    """How closely functions and dithers are represented."""
    return 1e-5 * min(tolerance, 1e-2)


def growth(problem: Problem, found: Attempt) -> float:
    """By how much Θ outgrows the input and the initial state, and so any error in them."""
    data = problem.signal.size + problem.initial.size + problem.length * problem.velocity.size
    return float(np.abs(found.Theta - found.Theta[0]).max() / data) if data and found.finite else 0.0


def with_amplified_fit(problem: Problem, found: Attempt) -> Attempt:
    """Add to the estimate what an unstable plant makes of the error with which functions were fitted."""
    if max(problem.signal.table.shape[2], problem.initial.table.shape[2]) <= 2:
        return found
    return replace(found, estimate=found.estimate + aim(problem.tolerance) * growth(problem, found))


class Floor(NamedTuple):
    """What all levels get wrong alike: the data, through round-off and their fit, and a jump that reaches Θ."""

    data: float
    jump: float

    @classmethod
    def of(cls, scheme: Scheme, problem: Problem, planning_error: float) -> Floor:
        signal = problem.signal
        round_off = 2e-16 * (signal.size + problem.initial.size) * (32 + signal.omega * problem.times[-1])
        return cls(10 * aim(problem.tolerance) + round_off + planning_error, 0.0 if scheme.exact else _jump(problem))


def _jump(problem: Problem) -> float:
    """The largest jump that the plant carries to its output: in the input, in the state, or between the two."""
    plant, initial = problem.plant, problem.initial
    string = isinstance(plant.part, BoundaryDamper)
    if (plant.order == 2 and not string) or getattr(plant.system.line, "density", None) is not None:
        return 0.0
    value, _, constant = problem.evaluate(ends(plant))[3:6]
    fitting = value * initial.at(1.0) + constant
    if string:
        fitting += problem.value("c0") * problem.length * problem.velocity.antiderivative().at(1.0)
    return float(max(abs(problem.signal.at(0.0) - fitting), problem.signal.jump, initial.jump)) * (1 + string)


def judge(problem: Problem, found: Attempt, floor: Floor, forced: bool) -> tuple[Status, str] | None:
    """The member's failure, if any."""
    times, plant = problem.times, problem.plant
    if isinstance(plant.part, FreeBoundary) and not found.finite:
        last, before = found.Theta[found.reached - 1], found.Theta[max(found.reached - 2, 0)]
        if last < max(0.05 * problem.length, 3 * (before - last)):
            when = times[found.reached]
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
    if floor.jump > problem.tolerance / 2:
        way = "use method 'mol'" if isinstance(plant.part, DelayLine | BoundaryDamper) else "smooth the input"
        remedy = f"a jump travels to the output, which no grid can follow; {way}, or make the start fit the input"
    elif forced:
        remedy = "raise resolution or lower step, or leave them to the solver"
    elif growth(problem, found) > 1e3:
        remedy = f"the solution grows to {peak:.1e}, and every error with it; shorten the horizon or raise tolerance"
    elif floor.data > problem.tolerance / 2 or found.estimate < 1e-9 * peak:
        remedy = f"round-off on values up to {max(peak, problem.signal.size):.1e} allows no better, so raise tolerance"
    else:
        remedy = "refining further is too much work; raise tolerance, smooth the input or start, or change method"
    return (
        Status.INACCURATE,
        f"the error estimate {found.estimate:.1e} is above tolerance={problem.tolerance:g}: {remedy}",
    )

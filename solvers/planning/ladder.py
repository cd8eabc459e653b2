"""How `numerical` and `marching` reach their error estimates.

A `Scheme` solves a batch at a ladder of ever finer *levels*. Two neighbouring levels are *twins*: they differ in every
choice that can cause an error, so the difference of their dithers bounds the error of the finer.
"""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from solvers.parameters import Array, Values, size
from solvers.planning.method import Plan
from solvers.planning.problem import PeriodicProblem
from solvers.planning.resolution import has_kinks
from solvers.refinement import Comparison, refine
from solvers.runtime.symbolic import sp
from solvers.status import Status
from solvers.system.features import GIVE_IT_A_LAYER, narrowest
from solvers.system.normal_form import xi
from solvers.system.smoothness import can_steepen

if TYPE_CHECKING:
    from jaxtyping import Bool

ROUND_OFF = 1e-9
"""Below this, an estimate that no longer falls has met round-off."""
_NARROW = 1e-3
"""A feature below this share of the domain is the likeliest cause of a failure."""
_CROWDED = 143
_CROWDED_ESTIMATE = 1e-12
"""A dither that uses this harmonic, and has an estimate above this, is taken to need more than any level has."""
_NO_DIGIT = 0.3
NOT_FOUND = "no dither was found"
"""How the reason begins if a nonlinear plant is driven too hard."""


class Safety(NamedTuple):
    """The estimate is `one` times the last difference, or `two` times the larger of the last two, if that is less.

    Two levels can agree by chance, so a difference near the tolerance needs a third.
    """

    one: float
    two: float


TWINS = Safety(10.0, 2.0)


def gate(level: int) -> float:
    """The relative size below which a harmonic is round-off. It alternates, so that twins show its effect."""
    return 1e-15 if level % 2 else 3e-15


class Scheme(Protocol):
    """A way to solve one batch at ever finer levels.

    Attributes:
        patience: levels that may pass without halving the estimate.
        last_level: for each member, at least 1. An attempt may change it.
        too_fast: the members whose field varies too fast in x for `most_windows`.
    """

    safety: Safety
    patience: float
    last_level: Array
    too_fast: Bool[Array, " members"]
    most_windows: int

    def attempt(self, level: int, members: Array) -> Plan:
        """The members at an index. `error_estimate` is only the error that levels share, such as round-off."""


def converge(problem: PeriodicProblem, values: Values, scheme: Scheme, aim: float = np.inf) -> tuple[Plan, Array]:
    """Each member's best plan, judged against `values["tolerance"]`, and the level that gave it.

    Refinement goes on past the tolerance, down to `aim`, while that helps.
    """
    count = size(values)
    floor = problem.floor(values)
    tolerance = values["tolerance"]
    last_change = np.full(count, np.inf)
    least_error = np.full(count, np.inf)

    def compare(level: int, members: Array, coarser: Plan, finer: Plan) -> Comparison:
        change, _ = coarser.dither.distance(finer.dither, floor.signal[members], floor.slope[members])
        change[np.isnan(change)] = np.inf
        larger_of_two = np.maximum(change, last_change[members])
        error = np.minimum(scheme.safety.one * change, scheme.safety.two * larger_of_two)
        # Refining cannot remove an error that both levels have.
        shared = np.fmax(finer.error_estimate, np.where(scheme.too_fast[members], np.inf, 0.0))
        reached = error <= np.maximum(np.minimum(tolerance[members], aim), shared)
        least = least_error[members]
        stalled = (error > least / 2) & (least < np.minimum(tolerance[members], ROUND_OFF))
        last_change[members] = change
        least_error[members] = np.minimum(least, error)
        return Comparison(np.maximum(error, shared), reached | stalled | (level >= scheme.last_level[members]))

    with np.errstate(all="ignore"):
        refined = refine(count, itertools.count(), scheme.attempt, compare, scheme.patience)
    plan = Plan.gather(count, refined.pieces) if len(refined.pieces) > 1 else refined.pieces[0][1]
    plan.error_estimate = refined.error
    if not (refined.error <= tolerance).all():
        _fail(problem, values, scheme, plan)
    return plan, refined.level


def _fail(problem: PeriodicProblem, values: Values, scheme: Scheme, plan: Plan) -> None:
    """Fail the members whose estimate is above the tolerance, each with its likeliest cause."""
    estimate = plan.error_estimate
    finite = plan.dither.finite()
    names = problem.plant.names
    others = f", or change {' or '.join(names)}" if names else ""
    is_kinked = has_kinks(sp.Tuple(*problem.system.rows), (xi, *problem.system.terms))
    widths = narrowest(problem.system, values)

    def reason(i: int) -> str:
        above = f"estimate {estimate[i]:.1e}, tolerance {values['tolerance'][i]:g}"
        if widths[i] < _NARROW:
            return f"a feature of the equations is only {widths[i]:.1e} of the domain wide ({above}); {GIVE_IT_A_LAYER}"
        if scheme.too_fast[i]:
            return f"the field varies too fast in x for {scheme.most_windows:,} windows; lower omega{others}"
        if not finite[i] and problem.linear:
            return f"the field is not finite somewhere in the domain; lower omega{others}"
        if is_kinked:
            return f"two resolutions disagree ({above}); smooth the plant's abs, min, max or where, or raise tolerance"
        is_crowded = plan.dither.harmonics[i, :, _CROWDED:].any() and estimate[i] > _CROWDED_ESTIMATE
        if not problem.linear and (is_crowded or not estimate[i] < ROUND_OFF):
            cause = ", as the wave is close to a shock" if can_steepen(problem.system) else ""
            return f"{NOT_FOUND}: the harmonics do not converge ({above}){cause}; lower a or omega"
        if problem.has_kernel:
            return f"the kernel passes too little of this frequency to hide round-off ({above}); change omega or D"
        lower = "omega" if problem.linear else "a or omega"
        cause = "round-off" if problem.uniform else "round-off or a sharp coefficient"
        return f"two resolutions disagree, from {cause} ({above}); raise tolerance, lower {lower}{others}"

    # With constant coefficients, a dither that is not finite has overflowed: `plan` calls that invalid.
    overflowed = ~finite & ~scheme.too_fast & problem.uniform
    failed = ~(estimate <= values["tolerance"]) & ~overflowed
    plan.verdicts.fail(failed, Status.INACCURATE, reason)
    if not problem.linear:
        # Harmonics that have not a digit right are what is left of a blow-up, and must not pass for a rough dither.
        for table in plan.dither.inputs:
            table[failed & ~(estimate < _NO_DIGIT)] = np.nan

"""For a member that is driven too hard, find a smaller amplitude that has a dither."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from solvers.parameters import Array, Values, size, take
from solvers.planning import windows
from solvers.planning.ladder import NOT_FOUND
from solvers.planning.method import Plan
from solvers.planning.problem import PeriodicProblem
from solvers.planning.validity import SHOCK, SUPERCOOLS
from solvers.status import Verdicts

_SHARES = (1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32, 1e-2, 1e-3, 1e-4, 1e-6)
"""The amplitudes that are tried in turn, as shares of the member's own."""
_MODEST_HARMONICS = 300
_NEGLIGIBLE = 1e-13
"""Past `_MODEST_HARMONICS` a dither must be this small, for `marching` to reach it as well as ground truth."""
_PROMISING_TAIL = 1e-3


def name_lower_amplitudes(
    problem: PeriodicProblem, values: Values, verdicts: Verdicts, true_plan: Callable[[Values], Plan]
) -> None:
    """Add to the reason of each such member the largest amplitude at which `true_plan` is ok."""
    if problem.linear or not problem.system.fields or problem.system.input_count > 1:
        return
    is_too_hard = [reason.startswith((NOT_FOUND, SUPERCOOLS)) or SHOCK in reason for reason in verdicts.reason]
    members = np.flatnonzero(is_too_hard)
    if not len(members):
        return
    batch = {parameter.key: values[parameter.key][members] for parameter in problem.plant.dither_parameters}
    for member, a, lower in zip(members, batch["a"], _search(problem, batch, true_plan), strict=True):
        if np.isnan(lower):
            verdicts.reason[member] += f". No dither was found down to a={_SHARES[-1] * a:.2g} either"
        else:
            verdicts.reason[member] += f". A dither was found at a={lower:g}"


def _search(problem: PeriodicProblem, values: Values, true_plan: Callable[[Values], Plan]) -> Array:
    """Each member's amplitude, or NaN. It has two digits, so that the one in the reason is the one that was tried."""
    found = np.full(size(values), np.nan)
    for share in _SHARES:
        members = np.flatnonzero(np.isnan(found))
        if not len(members):
            break
        trial = {**take(values, members), "a": np.array([float(f"{share * a:.2g}") for a in values["a"][members]])}
        if (promising := _is_promising(problem, trial)).any():
            trial = take(trial, promising)
            found[members[promising]] = np.where(_is_modest(true_plan(trial)), trial["a"], np.nan)
    return found


@np.errstate(all="ignore")
def _is_promising(problem: PeriodicProblem, values: Values) -> Array:
    """A march fails quickly. Newton's method on joined windows does not, so its coarsest grid is asked first."""
    if problem.sideways:
        return np.ones(size(values), bool)
    coarse = windows.Windowed(problem, values).attempt(0, np.arange(size(values)))
    return coarse.dither.tail() < _PROMISING_TAIL


def _is_modest(plan: Plan) -> Array:
    highest = np.abs(plan.dither.harmonics[:, 0, _MODEST_HARMONICS:]).max(axis=1, initial=0)
    return np.asarray(plan.verdicts.ok & (highest <= _NEGLIGIBLE * plan.dither.peak()))

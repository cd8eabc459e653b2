"""Which loops are batched. All others, and those that the batch cannot resolve, go to the stiff solver."""

from __future__ import annotations

from functools import cache

import numpy as np

from es.batched.form import explicit_form
from es.field.controller import speed_of
from es.laws import Law
from es.laws.conditions import Conditions
from es.laws.equations import Theta_0, random
from es.laws.structure import Structure, structure_of
from es.model import Model
from es.objective import Objective
from es.screening import is_limited
from es.settings import period_count
from solvers.parameters import Array, Values, size
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Options
from solvers.planning.truth import truth
from solvers.plant.description import Plant
from solvers.plant.notation import t

FEWEST = 32
"""A smaller batch does not repay the code that is compiled for it."""

_OFF_THE_PLAN = ("D_error", "amplitude_error", "phase_error")
"""These keep the plant away from its periodic motion by a signal that a rough p does not give."""


def can_batch(plant: Plant, law: Structure, objective: Objective, dither: Dither | Method | None) -> bool:
    """Whether loops of this kind are batched, as far as that does not depend on their settings."""
    has_dither = _serves_all(plant, dither) if isinstance(dither, Dither) else dither is truth(plant)
    return has_dither and explicit_form(plant.system) is not None and not objective.timed and _suits(law)


def _serves_all(plant: Plant, dither: Dither) -> bool:
    """Whether a given dither is one sound table over r, on a fixed domain. The stiff solver names its faults."""
    system = plant.system
    if system.front or system.moving or len(dither) > 1 or dither.schedule != "r" or dither.span is None:
        return False
    low, high = dither.span[0]
    return bool(len(dither.inputs) == len(system.inputs) and low < high and dither.finite().all())


def batched(
    plant: Plant,
    values: Values,
    model: Model,
    law: Law,
    objective: Objective,
    dither: Dither | Method,
    options: Options,
) -> Array:
    """The indices of the members that are tried as a batch."""
    if size(values) < FEWEST or options.keep or not can_batch(plant, structure_of(law), objective, dither):
        return np.zeros(0, np.intp)
    # The first period starts with a jump, and cannot also be the last, which is interpolated between steps.
    taken = (model.true.feedback == 0) & (period_count(values) > 1)
    for name in _OFF_THE_PLAN:
        taken &= values.get(name, 0) == 0
    if isinstance(dither, Dither):  # The bounds on Z are found for the true dither only.
        taken &= ~is_limited(values)
    codes = Conditions.codes(values)
    for code, count in zip(*np.unique(codes[taken], return_counts=True), strict=True):
        if count < FEWEST or not _can_meet(plant, law, Conditions.of(int(code))):
            taken &= codes != code
    return np.flatnonzero(taken)


def _can_meet(plant: Plant, law: Law, conditions: Conditions) -> bool:
    """Noise and limits on θ are batched. The other conditions need a memory of the past, or hold θ in steps."""
    others = conditions._replace(noise=False, sensor_noise=False, limited=False)
    if any(others) or (conditions.limited and plant.system.moving):
        return False
    return _suits(structure_of(law, conditions))


@cache
def _suits(law: Structure) -> bool:
    """Whether θ is the steady planned dither about a smooth command from `Theta_0`, with no delay and no chance."""
    equations = law.equations
    is_steady = law.planned and law.share == 1 and not law.tones
    speed = speed_of(law)
    if not is_steady or equations.delays or speed is None:
        return False
    measured = equations.changing - {t, *equations.states}
    starts = {name: state.start for name, state in equations.states.items()}
    offset = equations.reported.get("b", Theta_0)
    is_random = any(formula.has(random) for formula in equations.definitions.values())
    # Between steps a signal is interpolated, so it must not jump with the noise.
    jumps = any(formula.has(*equations.draws) for formula in (speed, *equations.reported.values()))
    # p is read before the plant's output is, so the rate of the command cannot wait for that.
    is_early = not any(formula.has(*measured) for formula in (speed, offset))
    return is_early and not is_random and not jumps and bool(law.command.xreplace(starts).subs(t, 0) == Theta_0)

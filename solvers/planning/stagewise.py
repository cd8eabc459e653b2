"""Ground truth of a linear cascade: each stage's dither is the output that is wanted of the stage before it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from solvers.cascades.stages import Stage
from solvers.models.system import FieldlessSystem
from solvers.parameters import Array, Values, size
from solvers.planning import windows
from solvers.planning.batch import plan
from solvers.planning.dither import Dither
from solvers.planning.method import Plan
from solvers.planning.problem import periodic_problem
from solvers.planning.truth import inverse_response, truth
from solvers.status import Status, Verdicts

if TYPE_CHECKING:
    from jaxtyping import Complex


def plan_in_stages(stages: Sequence[Stage], values: Values) -> Plan:
    """The dithers. A member fails with the reason of the last stage that has none."""
    count = size(values)
    omega = values["omega"]
    mean = values["r"]
    tone = -1j * values["a"]
    estimate = np.zeros(count)
    verdicts = Verdicts.passing(count)
    for number, stage in reversed(list(enumerate(stages, 1))):
        # The mean and the tone are planned apart, so that the error of each is relative to its own size.
        asked = {**stage.values(values), "omega": omega, "a": np.ones(count)}
        if "tolerance" in values and truth(stage.plant).parameters:
            asked["tolerance"] = values["tolerance"]
        swinging = plan(stage.plant, asked)
        steady = plan(stage.plant, {**asked, "r": np.nan_to_num(mean)}) if mean.any() else swinging
        mean = steady.dither.harmonics[:, 0, 0].real
        tone = tone * 1j * _tone(stage, asked, swinging.dither)
        estimate += np.maximum(swinging.error_estimate, steady.error_estimate)
        failed = swinging.verdicts
        failed.reason[~failed.ok] = f"in stage {number}, " + failed.reason[~failed.ok]
        verdicts.absorb(failed)
    verdicts.fail(
        ~(estimate <= values.get("tolerance", np.inf)),
        Status.INACCURATE,
        lambda i: f"the errors of the stages add up to {estimate[i]:.1e}; lower omega, or raise tolerance",
    )
    return Plan(Dither(omega, np.stack([mean, tone], axis=-1)[:, None]), estimate, verdicts)


def inverse_in_stages(stages: Sequence[Stage], values: Values, omega: Array) -> Complex[Array, "members 1 1"]:
    """1/P(iω), the product of those of the stages."""
    omega = np.broadcast_to(omega, size(values))
    inverse = np.ones(size(values), complex)
    with np.errstate(all="ignore"):
        for stage in stages:
            own = stage.values(values)
            if stage.system.damper is None and omega.all():
                inverse *= inverse_response(stage.plant, own, omega)
            else:
                inverse *= _from_its_system(stage, own, omega)
    return inverse[:, None, None]


def _from_its_system(stage: Stage, values: Values, omega: Array) -> Array:
    """1/P(iω) where a dither does not give it: at ω = 0, and through a boundary damper."""
    if isinstance(stage.system, FieldlessSystem):
        return stage.system.inverse(values, omega).matrix[:, 0, 0]
    return windows.inverse_matrix(periodic_problem(stage.plant), values, omega)[0][:, 0, 0]


def _tone(stage: Stage, values: Values, dither: Dither) -> Array:
    """The first harmonic of the stage's input. Behind a boundary damper, that input is S + c₀ ∫S_x dt."""
    tone = dither.harmonics[:, 0, 1]
    if dither.slope is None:
        return tone
    damper = stage.system.evaluate(stage.system.damper, values)
    return np.asarray(tone + damper * dither.slope[:, 0, 1] / (1j * values["omega"]))

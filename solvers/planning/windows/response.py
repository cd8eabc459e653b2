"""The frequency response of a time-invariant plant, which is its planning problem for a unit sine."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from solvers.parameters import Array, Values, size
from solvers.planning.ladder import converge
from solvers.planning.numerical import TOLERANCE
from solvers.planning.problem import PeriodicProblem
from solvers.planning.windows.grid import Drive
from solvers.planning.windows.scheme import Windowed

if TYPE_CHECKING:
    from jaxtyping import Bool, Complex


class _UnitOutputs(Windowed):
    """Harmonic j + 1 asks for e^{iωt} at output j alone, without the sources."""

    def fastest(self, values: Values) -> Array:
        return np.ones(size(values))

    def drive(self, values: Values, harmonics: int) -> Drive:
        outputs = len(self.problem.system.outputs)
        targets = np.broadcast_to(np.eye(outputs, outputs + 1, k=1), (size(values), outputs, outputs + 1))
        return Drive(np.outer(1j * values["omega"], np.ones(outputs + 1)), targets, has_mean=False)


def inverse_matrix(
    problem: PeriodicProblem, values: Values, omega: Array
) -> tuple[Complex[Array, "members inputs outputs"], Bool[Array, " members"]]:
    """P(iω)⁻¹ by the windowed solver, and whether each member has one.

    Where the gain is zero, round-off alone decides the result, so that two levels share no digit of it. A field
    too fast for the windows is NaN, although it may have one.
    """
    ones = np.ones(size(values))
    unit = {**{key: values[key] for key in problem.system.keys}, "omega": omega * ones, "a": ones, "r": 0 * ones}
    unit["tolerance"] = TOLERANCE * ones
    scheme = _UnitOutputs(problem, unit)
    plan, _ = converge(problem, unit, scheme)
    found = plan.error_estimate < 0.1
    inverse = np.concatenate(plan.dither.inputs, axis=1)[..., 1:]
    return np.where(found[:, None, None], inverse, np.nan), found | scheme.too_fast

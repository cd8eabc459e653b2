"""Checks on a plant that a user gave as matrices. Nothing is known of those, so its reduction is not taken on trust."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from solvers.cascades.stages import linear_stages
from solvers.linear.realisation import realised
from solvers.linear.reduction import Balanced
from solvers.linear.stability import Spectrum
from solvers.models.instance import Instance
from solvers.models.system import ModelSystem
from solvers.parameters import Array, Values, size, take
from solvers.status import Status, Verdicts
from solvers.system.normal_form import System

_PROBE = 2.0
"""The frequency, in natural time, at which the modes are compared with the model itself."""

_MOST_MODES = 48
_ACCEPTED = 1e-6


def screen(system: System, values: Values, feedback: Array, points: Array, verdicts: Verdicts) -> None:
    """Fail the members that have a fast unstable pole, or whose modes miss the response of their matrices."""
    for stage in linear_stages(system):
        screen(stage.system, stage.values(values), feedback * np.nan, points, verdicts)
    if not (isinstance(system, ModelSystem) and system.is_foreign):
        return
    poles = np.full(size(values), np.nan, complex)
    errors = np.zeros(size(values))
    for member, instance in _passing(system, values, verdicts):
        poles[member] = instance.fast_unstable_pole
        if len(system.inputs) == 1:
            errors[member] = _miss(system, take(values, [member]), instance, feedback[member], int(points[member]))
    verdicts.refuse(
        ~np.isnan(poles),
        lambda i: f"the model is unstable: it has a pole at {poles[i]:.4g}; check the signs in A and E",
    )
    verdicts.fail(
        ~(errors < _ACCEPTED),
        Status.INACCURATE,
        lambda i: (
            f"no {_MOST_MODES} modes follow the model better than {errors[i]:.1e}: it is too lightly damped, or its "
            "output follows the second derivative of its input; add damping or a lag"
        ),
    )


def _passing(system: ModelSystem, values: Values, verdicts: Verdicts) -> Iterator[tuple[int, Instance]]:
    ok = verdicts.ok
    for members, instance in system.instances(values):
        yield from ((member, instance) for member in members[ok[members]].tolist())


def _miss(system: ModelSystem, member: Values, instance: Instance, feedback: float, points: int) -> float:
    """The relative error of the modes under the inner loop. A stage, which has none of its own, may be unstable."""
    pencil = realised(system, member, points).closed(np.nan_to_num([feedback]))
    if np.isnan(feedback) and not Spectrum.of(pencil).stable[0]:
        return 0.0
    s = 1j * _PROBE / instance.time
    exact = instance.transfer(np.array([s.imag])).matrix[0, 0, 0]
    exact /= 1 + np.nan_to_num(feedback) * exact
    balanced = Balanced.of(pencil)
    count = min(_MOST_MODES, balanced.hankel.shape[1])
    A = balanced.A[0, :count, :count]
    B = balanced.B[0, :count]
    C = balanced.C[0, :count]
    states = np.linalg.solve(s * np.eye(count) - A, B)
    reduced = balanced.gain[0] + s * balanced.slope[0] + s**2 * C @ states
    return float(abs(reduced - exact) / max(abs(exact), abs(balanced.gain[0])))

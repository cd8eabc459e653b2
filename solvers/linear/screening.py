"""Checks on a plant that a user gave as matrices. Nothing is known of those, so its reduction is not taken on trust."""

from __future__ import annotations

import numpy as np

from solvers.algebra import solve_each
from solvers.cascades.stages import linear_stages
from solvers.linear.realisation import realised
from solvers.linear.reduction import Balanced
from solvers.linear.response import alike
from solvers.linear.stability import Spectrum
from solvers.models.system import ModelSystem
from solvers.parameters import Array, Values, size, take
from solvers.status import Status, Verdicts
from solvers.system.normal_form import System

_PROBE = 2.0
"""The frequency, in natural time, at which the modes are compared with the model itself."""

_MOST_MODES = 48
_ACCEPTED = 1e-6


def prepare(system: System, values: Values) -> None:
    """Visit each large model once, before a survey goes through the whole batch step by step."""
    for stage in linear_stages(system):
        prepare(stage.system, stage.values(values))
    if isinstance(system, ModelSystem):
        for _, instance in system.instances(values):
            instance.prepare()


def screen(system: System, values: Values, feedback: Array, points: Array, verdicts: Verdicts) -> None:
    """Fail the members that have a fast unstable pole, or whose modes miss the response of their matrices."""
    screen_poles(system, values, verdicts)
    _screen_modes(system, values, feedback, points, verdicts)


def screen_poles(system: System, values: Values, verdicts: Verdicts) -> None:
    """The first half of `screen`, which alone can refuse a member."""
    for stage in linear_stages(system):
        screen_poles(stage.system, stage.values(values), verdicts)
    if not (isinstance(system, ModelSystem) and system.is_foreign):
        return
    poles = np.full(size(values), np.nan, complex)
    ok = verdicts.ok
    for members, instance in system.instances(values):
        if ok[members].any():
            poles[members[ok[members]]] = instance.fast_unstable_pole
    verdicts.refuse(
        ~np.isnan(poles),
        lambda i: f"the model is unstable: it has a pole at {poles[i]:.4g}; check the signs in A and E",
    )


def _screen_modes(system: System, values: Values, feedback: Array, points: Array, verdicts: Verdicts) -> None:
    for stage in linear_stages(system):
        _screen_modes(stage.system, stage.values(values), feedback * np.nan, points, verdicts)
    if not (isinstance(system, ModelSystem) and system.is_foreign and len(system.inputs) == 1):
        return
    errors = np.zeros(size(values))
    passing = np.flatnonzero(verdicts.ok)
    for group in alike(system, points[passing]):
        members = passing[group]
        errors[members] = _miss(system, take(values, members), feedback[members], int(points[members[0]]))
    verdicts.fail(
        ~(errors < _ACCEPTED),
        Status.INACCURATE,
        lambda i: (
            f"no {_MOST_MODES} modes follow the model better than {errors[i]:.1e}: it is too lightly damped, or its "
            "output follows the second derivative of its input; add damping or a lag"
        ),
    )


def _miss(system: ModelSystem, values: Values, feedback: Array, points: int) -> Array:
    """The relative error of the modes under the inner loop. A stage, which has none of its own, may be unstable."""
    gain = np.nan_to_num(feedback)
    pencil = realised(system, values, points).closed(gain)
    errors = np.zeros(size(values))
    is_stage = np.isnan(feedback).any()
    stable = np.flatnonzero(Spectrum.of(pencil).stable) if is_stage else np.arange(size(values))
    if not len(stable):
        return errors
    s = 1j * _PROBE / pencil.time[stable]
    exact = np.empty(len(stable), complex)
    for members, instance in system.instances(take(values, stable)):
        exact[members] = instance.transfer(s[members[:1]].imag).matrix[0, 0, 0]
    exact /= 1 + gain[stable] * exact

    balanced = Balanced.of(pencil[stable])
    count = min(_MOST_MODES, balanced.hankel.shape[1])
    A = balanced.A[:, :count, :count]
    B = balanced.B[:, :count, None]
    C = balanced.C[:, None, :count]
    W = (C @ solve_each(s[:, None, None] * np.eye(count) - A, B))[:, 0, 0]
    reduced = balanced.gain + s * balanced.slope + s**2 * W
    errors[stable] = np.abs(reduced - exact) / np.maximum(np.abs(exact), np.abs(balanced.gain))
    return errors

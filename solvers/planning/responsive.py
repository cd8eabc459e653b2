"""Ground truth of a linear plant from its response alone: S = bias + P(0)⁻¹r + Σⱼ aⱼ Im[P(iωⱼ)⁻¹ e^{iωⱼt}]."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from solvers.algebra import applied
from solvers.models.system import FieldlessSystem, ModelSystem
from solvers.parameters import Array, Values, size
from solvers.planning.dither import Dither
from solvers.planning.method import Plan
from solvers.several.settings import per_input
from solvers.status import Status, Verdicts

if TYPE_CHECKING:
    from jaxtyping import Float

UNREACHED = (
    "the input theta does not reach the output, so no dither exists; measure elsewhere, or change the parameters "
    "that cut the two apart"
)
NO_DC_GAIN = (
    "the plant's DC gain is zero: no constant theta moves the output, so none can hold it at an optimum; "
    "measure something that a constant theta changes"
)
_DEPENDENT = (
    "the plant's matrix of DC gains is singular: constant inputs cannot set each output by itself; "
    "move a sensor or an input"
)


def input_unit(system: FieldlessSystem, values: Values) -> Array:
    """About the input that moves the one output by 1."""
    steady = np.abs(system.inverse(values, np.zeros(1)).matrix[:, 0, 0])
    if (steady > 0).all():
        return steady
    return np.where(steady > 0, steady, np.abs(system.inverse(values, values["omega"]).matrix[:, 0, 0]))


def input_units(system: FieldlessSystem, values: Values) -> Float[Array, "members inputs"]:
    """What moves the first output by 1, and any other in proportion to its amplitude."""
    if system.input_count == 1:
        return input_unit(system, values)[:, None]
    a = per_input(values, "a", system.input_count)
    return applied(np.abs(system.inverse(values, np.zeros(1)).matrix), a / a[:, :1])


def plan_by_response(system: ModelSystem, values: Values) -> Plan:
    """The dithers, with the error that round-off leaves in them. That of a model itself is its maker's."""
    count = size(values)
    inputs = system.input_count
    omega = values["omega"]
    tolerance = values["tolerance"]
    a, r, multiples = (per_input(values, name, inputs) for name in ("a", "r", "f"))
    steady = system.inverse(values, np.zeros(1))
    harmonics = np.zeros((count, inputs, int(multiples.max()) + 1), complex)
    blocked = np.zeros(count, bool)
    with np.errstate(all="ignore"):
        harmonics[..., 0] = (steady.matrix.real @ r[..., None])[..., 0] + system.bias(values)
        absolute = np.abs(harmonics[..., 0]) * steady.error[:, None]
        for j in range(inputs):
            moving = system.inverse(values, omega * multiples[:, j])
            tone = -1j * a[:, j, None] * moving.matrix[:, :, j]
            harmonics[np.arange(count), :, multiples[:, j].astype(int)] += tone
            absolute += np.abs(tone) * moving.error[:, None]
            blocked |= moving.lost
        dither = Dither.of_inputs(omega, harmonics)
        floor = a * input_unit(system, values)[:, None] if inputs == 1 else 0.0
        estimate = 2 * (absolute / np.maximum(dither.peaks(), floor)).max(axis=1) + np.finfo(float).eps

    verdicts = Verdicts.passing(count)
    verdicts.refuse(steady.lost & (inputs > 1), _DEPENDENT)
    verdicts.refuse(steady.lost & blocked, UNREACHED)
    verdicts.refuse(steady.lost, NO_DC_GAIN)
    verdicts.refuse(
        blocked, lambda i: f"no dither exists at omega={omega[i]:g}: the plant passes nothing there; change omega"
    )
    verdicts.fail(
        ~(estimate <= tolerance),
        Status.INACCURATE,
        lambda i: (
            f"round-off hides the plant's response (estimate {estimate[i]:.1e}, tolerance {tolerance[i]:g}); "
            "lower omega, or raise tolerance"
        ),
    )
    return Plan(dither, estimate, verdicts)

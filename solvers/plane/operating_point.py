"""A first look at a member on a coarse grid: whether it is well posed, has a state of rest, and hears its inputs."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from solvers.plane.inverse import Preconditioner
from solvers.plane.levels import grids
from solvers.plane.linearisation import Linearisation
from solvers.plane.periodic import Motion, rest
from solvers.plane.rectangle import Jet, Rectangle, formulas
from solvers.planning.responsive import NO_DC_GAIN, UNREACHED
from solvers.runtime.symbolic import sp
from solvers.status import InputError

ALMOST_STEADY = 1e-9
"""In natural rates, the shift that stands for s = 0, at which a plant that integrates is singular."""

_INAUDIBLE = 1e-13
"""An output that is a smaller trace of the field is lost in round-off."""


class OperatingPoint(NamedTuple):
    """A member's rest, which for a linear plant is zero.

    Attributes:
        rate: its natural rate there.
        input_unit: about the first input that moves the first output by 1.
    """

    rest: Motion
    rate: float
    input_unit: float


def operating_point(plant: Rectangle, numbers: Mapping[sp.Symbol, float], r: float) -> OperatingPoint:
    """The member with its output at r. One that cannot be steered there is an `InputError`."""
    found = _cached(plant, tuple(numbers.values()), 0.0 if plant.linear else r)
    if isinstance(found, InputError):
        raise found.with_traceback(None)
    return found


@lru_cache(maxsize=256)
@np.errstate(all="ignore")
def _cached(plant: Rectangle, parameters: tuple[float, ...], r: float) -> OperatingPoint | InputError:
    """The error is returned, not raised, so that it is cached too."""
    try:
        motion = _rest(plant, dict(zip(plant.symbols, parameters, strict=True)), r)
        jacobian = motion.linearised()
        check_posed(motion, jacobian)
        return OperatingPoint(motion, jacobian.natural_rate, _input_unit(jacobian))
    except InputError as error:
        return error


def _rest(plant: Rectangle, numbers: Mapping[sp.Symbol, float], r: float) -> Motion:
    for grid in islice(grids(plant, numbers), 0, 3, 2):  # The coarsest, and failing that the third.
        found = Motion.uniform(grid) if plant.linear else rest(grid, r, 1e-8)
        if found:
            return found
    raise InputError(
        f"the steady state with the output at r={r:g} was not found: the plant would have to be driven too hard, "
        "or theta does not reach the output there; move r, or change the plant's parameters"
    )


def check_posed(motion: Motion, jacobian: Linearisation) -> None:
    """Refuse an equation that is not finite, or under which the roughest fields grow."""
    grid = motion.grid
    plant = grid.plant
    if not (np.isfinite(jacobian.diagonals).all() and np.isfinite(jacobian.drive).all()):
        raise InputError("the equation or a condition is not finite somewhere; change the plant's parameters")
    state, inputs = motion.state(0.0, np.zeros(1))
    highest = formulas(*(plant.residual.diff(Jet.along(i, plant.order).symbol) for i in (0, 1)))
    area, _ = grid.integrals[0]
    stiffness = np.stack(np.broadcast_arrays(*area.at(highest, grid.jets(state), grid.signals(inputs, 0.0))))
    # The factors of 1, s and s² in the roughest mode. Its roots are stable only if they have one sign.
    roughest = jacobian.diagonals[:, grid.axes[0].free - 1, grid.axes[1].free - 1]
    is_elliptic = stiffness.min() * stiffness.max() >= 0 and all(own.any() for own in stiffness)
    if not (is_elliptic and (np.sign(roughest[0]) * roughest >= 0).all() and roughest[1:].any()):
        raise InputError(
            "the equation is ill posed: it must smooth the field in both x and y, but a coefficient of its highest "
            "derivatives is zero or has the wrong sign; check their signs"
        )


def _input_unit(jacobian: Linearisation) -> float:
    """From the gain at two very low frequencies and a moderate one, which also show a zero or a pole at s = 0."""
    shifts = np.array([ALMOST_STEADY, 1e3 * ALMOST_STEADY, 0.1j]) * jacobian.natural_rate
    fields, gains = Preconditioner(jacobian, shifts).responses(1e-14)
    # The most that the sensors could read of such fields, of shape (shifts, outputs, inputs).
    traces = np.linalg.norm(jacobian.sensor, axis=(1, 2))[:, None] * np.linalg.norm(fields, axis=(2, 3))[:, None]
    if not (np.abs(gains) > _INAUDIBLE * traces).any(axis=(0, 1)).all():
        raise InputError(UNREACHED)
    steady, slow, moving = np.abs(np.linalg.det(gains))
    if not steady > max(slow / 30, 1e-9 * moving):
        raise InputError(NO_DC_GAIN)
    integrates = steady > 30 * slow
    return float(1 / np.abs(gains[2 if integrates else 0, 0]).max())

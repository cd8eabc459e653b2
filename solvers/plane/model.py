"""A member as a sparse `LinearModel`, from which `solvers.linear` takes its gain, lag, poles and modes.

A nonlinear plant gives its linearisation at a state of rest.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from solvers.models.model import LinearModel
from solvers.parameters import Array
from solvers.plane.grid import Galerkin
from solvers.plane.inverse import Preconditioner
from solvers.plane.levels import grids
from solvers.plane.operating_point import ALMOST_STEADY, operating_point
from solvers.plane.periodic import Motion, rest
from solvers.plane.rectangle import Rectangle
from solvers.plane.sparse import matrices
from solvers.refinement import refine_one
from solvers.runtime.hardware import one_blas_thread
from solvers.runtime.symbolic import sp
from solvers.status import InputError

_AIM = 1e-8
_ACCEPTED = 1e-6
"""For the change of a linear plant's response from one grid to the next."""

_AIM_OF_LINEARISATION = 3e-3
_ACCEPTED_OF_LINEARISATION = 3e-2
"""A nonlinear plant's model only chooses settings and tells stability. Its loops run on the plant itself."""

_MOST_DENSE = 2700
_AMPLE_SPARSE = 5_000
_MOST_SPARSE = 40_000
"""Unknowns. Past the ample number, a finer grid is taken only where the coarser is not accepted."""

_PROBES = np.array([1e3 * ALMOST_STEADY, 0.3 + 1j])
"""In natural rates, where the response is compared."""


@dataclass
class _Sample:
    """The state of rest on one grid, the transfer matrices about it, and how far they are from the next grid's."""

    rest: Motion
    gains: Array
    error: float = np.inf


@one_blas_thread()
@np.errstate(all="ignore")
def linear_model(plant: Rectangle, numbers: Mapping[sp.Symbol, float], r: float) -> LinearModel:
    """The model on the coarsest grid that resolves it. A member that has none is an `InputError`."""
    point = operating_point(plant, numbers, r)
    aim = _AIM if plant.linear else _AIM_OF_LINEARISATION
    accepted = _ACCEPTED if plant.linear else _ACCEPTED_OF_LINEARISATION
    samples: list[_Sample] = []

    def sample(grid: Galerkin) -> _Sample:
        found = None if plant.linear else rest(grid, r, 1e-8, point.rest)
        motion = found or Motion.uniform(grid)
        _, gains = Preconditioner(motion.linearised(), _PROBES * point.rate, motion.thorough).responses(aim / 1e3)
        samples.append(_Sample(motion, gains if found or plant.linear else np.nan * gains))
        return samples[-1]

    def settled(coarser: _Sample, finer: _Sample) -> bool:
        # Beside the pole of a plant that integrates, round-off is large, and the inverse shows how little it matters.
        first, second = np.linalg.pinv(np.nan_to_num([coarser.gains, finer.gains]))
        change = np.abs(first - second) * np.abs(finer.gains).min(axis=0).T
        coarser.error = float(np.nan_to_num(change.max(), nan=np.inf))
        unknowns = finer.rest.field.size
        if plant.order == 4:
            return coarser.error <= aim or unknowns > _MOST_DENSE
        return coarser.error <= (aim if unknowns <= _AMPLE_SPARSE else accepted) or unknowns > _MOST_SPARSE

    refine_one(grids(plant, numbers), sample, settled)
    best = min(samples, key=lambda found: found.error)
    if not best.error <= accepted:
        cause = "smooth the plant" if plant.linear else "it is driven too hard there, or is not smooth"
        where = "" if plant.linear else f" at the operating point {r:g}"
        raise InputError(f"no grid resolves the plant's response{where} better than {best.error:.1e}; {cause}")
    return _assembled(best.rest)


def _assembled(motion: Motion) -> LinearModel:
    """E z′ = A z + B θ + source. z holds the field and, for second order in t, its rate."""
    grid = motion.grid
    if grid.plant.order == 2:
        grid = grid.nodal()
        motion = motion.on(grid)
    jacobian = motion.linearised()
    if grid.plant.order == 2:
        stiffness, *masses = matrices(jacobian)
    else:
        stiffness, *masses = map(sparse.csc_array, jacobian.block(max(grid.shape)).matrices)
    drive = jacobian.drive.reshape(len(jacobian.drive), -1).T
    sensor = jacobian.sensor.reshape(len(jacobian.sensor), -1)

    field = motion.field[0].real.ravel()
    inputs = motion.inputs[0].real
    rows, outputs = grid.residual(*motion.state(0.0, np.zeros(1)))
    source = stiffness @ field + drive @ inputs - rows.ravel()
    offset = outputs[0] - sensor @ field - jacobian.direct @ inputs
    if len(masses) == 1:
        return LinearModel(-stiffness, -drive, sensor, jacobian.direct, E=masses[0], source=source, offset=offset)

    # The second half of z is the rate in natural time, so that both halves have one unit.
    rate = jacobian.natural_rate
    identity = sparse.eye_array(len(field))
    return LinearModel(
        sparse.block_diag([-stiffness, rate * identity]),
        np.vstack([-drive, 0 * drive]),
        np.hstack([sensor, 0 * sensor]),
        jacobian.direct,
        E=sparse.block_array([[masses[0], rate * masses[1]], [identity, None]]),
        source=np.append(source, 0 * source),
        offset=offset,
    )

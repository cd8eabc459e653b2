"""How many points and neurons a member's field needs, for the parts that choose their own sizes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pinn.deep.parts import TrainingBatch
from solvers.parameters import Array

SLOW_RADIANS = 4
"""A field is called slow if its first harmonic turns through fewer radians than this across the domain."""

_LEVEL_RADIANS = (SLOW_RADIANS, 12, 24, 36, 60)
"""The radians at which each level of difficulty after the first begins."""

# The sizes below are empirical. Each gives the points in x, the points in t, and the width.
_LINEAR_SIZES = np.array([(11, 15, 12), (24, 20, 20), (36, 20, 24), (48, 20, 24), (64, 20, 32), (96, 20, 40)])
"""By level."""
_NONLINEAR_SIZE = (14, 48, 32)
"""The least for a nonlinear plant."""
_FINE_SIZE = (11, 15, 14)
"""The least where training aims at a raw error below `_FINE_AIM`."""
_FINE_AIM = 5e-7
_TIGHT_TOLERANCE = 1e-7


class Sizes(NamedTuple):
    """For each member: points in x and in t, neurons to a layer, and whether these are sines."""

    rows: Array
    phases: Array
    width: Array
    sine: Array


def needed_sizes(batch: TrainingBatch) -> Sizes:
    """Sizes grow with the radians that the first harmonic turns through, and with the number of harmonics.

    Sine neurons follow a field through many radians, where tanh fails. Tanh is better at many harmonics.
    """
    linear = batch.problem.plant.system.linear
    level = np.digitize(batch.scaling.radians, _LEVEL_RADIANS)
    if linear:
        tolerance = batch.values["tolerance"]
        # The first level suffices only for a single field, and only at an ordinary tolerance.
        least_level = (tolerance < _TIGHT_TOLERANCE) | (not batch.problem.data)
        level = np.maximum(level, least_level)
        is_fine = tolerance * batch.values.get("margin", 1) < _FINE_AIM
        least = np.outer(is_fine, _FINE_SIZE)
    else:
        least = np.array(_NONLINEAR_SIZE)
    rows, phases, width = np.maximum(_LINEAR_SIZES[level], least).T
    return Sizes(rows, phases, width, np.full(len(level), linear))

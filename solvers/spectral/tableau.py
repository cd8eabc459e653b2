"""The coefficients of Radau IIA collocation with one stage in each lane, and the polynomial of a step.

They act on an unknown's `change`: its values at the stages, less its value at the start of the step. See Hairer and
Wanner, Solving Ordinary Differential Equations II, sections IV.5 and IV.8. Matrices are stored by columns, for `mix`.
"""

import numpy as np

from solvers import collocation
from solvers.parameters import Array
from solvers.runtime.codegen import inner
from solvers.runtime.vectors import WIDTH, Lanes, read

ORDER = WIDTH + 1
"""Of the solution between the ends of a step, which is what the steps are chosen for."""

STAGES = collocation.radau_points(WIDTH)
"""As fractions of the step. The last is its end."""

_POINTS = np.append(0.0, STAGES)
_DERIVATIVE = collocation.differentiation(_POINTS)[1:, 1:]
_EIGENVALUES, _MODES = np.linalg.eig(_DERIVATIVE)
_UPPER = _EIGENVALUES.imag > 0  # The other four modes are the conjugates of these.
_INTO = np.linalg.inv(_MODES)[_UPPER]
_BACK = 2 * _MODES[:, _UPPER]

SLOPES = _DERIVATIVE.T.copy()
"""From a change to h·y′ at the stages."""

POLES = np.append(_EIGENVALUES[_UPPER].real, _EIGENVALUES[_UPPER].imag)
"""The eigenvalues λ of `SLOPES`, as complex lanes."""

INTO_MODES = np.vstack([_INTO.real, _INTO.imag]).T.copy()
FROM_MODES = np.hstack([_BACK.real, -_BACK.imag]).T.copy()

_WEIGHTS = np.linalg.inv(_DERIVATIVE)[-1].copy()
_TOP = np.linalg.inv(collocation.chebyshev_basis(_POINTS, ORDER))[-1, 1:].copy()
_TO_POWERS = np.linalg.inv(STAGES[:, None] * np.vander(2 * STAGES - 1, increasing=True)).T.copy()


@inner
def mix(matrix: Array, array: Array, row: int) -> Lanes:
    """A matrix, stored by columns, times one row of an array."""
    total = array[row, 0] * read(matrix, 0)
    for lane in range(1, WIDTH):
        total += array[row, lane] * read(matrix, lane)
    return total


@inner
def _weighted(weights: Array, change: Array, unknown: int) -> float:
    total = 0.0
    for lane in range(WIDTH):
        total += weights[lane] * change[unknown, lane]
    return total


@inner
def mean_rise(change: Array, unknown: int) -> float:
    """The mean over the step of how much an unknown has grown."""
    return float(_weighted(_WEIGHTS, change, unknown))


@inner
def top_coefficient(change: Array, unknown: int) -> float:
    """The last Chebyshev coefficient of an unknown over the step, which estimates its error there."""
    return float(_weighted(_TOP, change, unknown))


@inner
def polynomial(change: Array, unknown: int) -> Lanes:
    """The coefficients with which `rise` gives one unknown inside the step."""
    return mix(_TO_POWERS, change, unknown)


@inner
def rise(coefficients: Array, row: int, fraction: Lanes) -> Lanes:
    """How much an unknown has grown after a fraction of the step, from its `polynomial` stored in a row.

    `fraction` is lanes or a number, and so is the result.
    """
    centred = 2.0 * fraction - 1.0
    total = centred * coefficients[row, WIDTH - 1] + coefficients[row, WIDTH - 2]
    for power in range(WIDTH - 3, -1, -1):
        total = total * centred + coefficients[row, power]
    return total * fraction

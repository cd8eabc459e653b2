"""Steps in time on a `Grid`, by the Radau IIA collocation of `solvers.spectral.tableau`.

The stepper of an interval eliminates dense matrices, which are too large here. This one corrects the stages with an
approximate inverse of the Jacobian, and accelerates that.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from typing import NamedTuple

import numpy as np

from solvers import collocation
from solvers.parameters import Array
from solvers.plane.anderson import anderson
from solvers.plane.grid import Galerkin, Grid
from solvers.plane.inverse import Preconditioner
from solvers.plane.linearisation import Linearisation
from solvers.spectral.tableau import FROM_MODES, INTO_MODES, POLES, SLOPES, STAGES

_HALF = len(STAGES) // 2
_TO_SERIES = np.linalg.inv(collocation.chebyshev_basis(np.append(0.0, STAGES), len(STAGES) + 1))

_STALE = 0.25
"""The Jacobian is renewed when the field has changed by this share of its size."""

_ROUND_OFF = 1e-13

_NEARLY = 30
"""An iteration that stalls within this factor of its aim has succeeded."""


class Roughness(NamedTuple):
    """The last Chebyshev coefficient over a step, which estimates its error: each output's, and the field's norm."""

    outputs: Array
    field: float


class Step(NamedTuple):
    """A step of length `length` from the time `start`.

    Attributes:
        fields, outputs: at the start and then at each stage.
        rate: the field's derivative in t at the end.
    """

    start: float
    length: float
    fields: Array
    outputs: Array
    rate: Array

    def weights(self, times: Array) -> Array:
        """The matrix that takes `fields` or `outputs` to their values at times inside the step."""
        return collocation.chebyshev_basis((times - self.start) / self.length, len(_TO_SERIES)) @ _TO_SERIES

    def roughness(self) -> Roughness:
        last_term = _TO_SERIES[-1]
        of_field = np.tensordot(last_term, self.fields, 1)
        return Roughness(np.abs(last_term @ self.outputs), float(np.linalg.norm(of_field)))


class Stepper:
    """A field on its way through time. `attempt` a step as often as needed, then `accept` one.

    If it is driven with about one `period`, each step starts from what happened a period ago. Its iterations
    measure their errors against the largest change of the field in a step, or against `motion` if that is larger.

    Attributes:
        field, rate, outputs: at the end of the last accepted step. The rate is read only for second order in t.
    """

    def __init__(
        self, grid: Grid, field: Array, rate: Array, inputs: Array, period: float = np.inf, motion: float = 0.0
    ) -> None:
        self.grid = grid
        self._period = period
        self._past: deque[Step] = deque()
        self.field = field
        self.rate = rate
        self.outputs = grid.outputs(field[None], inputs[None], 0.0)[0]
        self._thorough = False
        self._largest_change = motion
        self._jacobian: Linearisation | None = None
        self._linearised_at = field
        self._inverses: dict[int, Preconditioner] = {}

    def attempt(
        self,
        start: float,
        length: float,
        inputs: Array,
        tolerance: float,
        guess: Array | None = None,
        reduction: float = 0.0,
    ) -> Step | None:
        """The step under `inputs` at its stages; None if the iteration fails.

        The `tolerance` is relative to the change of the field, and a `guess` is of that change at the stages.
        A caller that repeats the step anyway may be content with a `reduction` of the guess's error.
        """
        times = start + length * STAGES
        size = float(np.linalg.norm(self.field))
        is_linear = self.grid.plant.time_invariant
        is_stale = not is_linear and np.linalg.norm(self.field - self._linearised_at) > _STALE * size
        is_fresh = self._jacobian is None or is_stale
        if is_fresh:
            self._linearise(inputs[:1], start)

        def state(change: Array) -> list[Array]:
            """The `State` at the stages, from the field's change there."""
            found = [self.field + change, np.tensordot(SLOPES.T / length, change, 1)]
            if self.grid.plant.time_order == 2:
                found.append(np.tensordot(SLOPES.T / length, found[1] - self.rate, 1))
            return found

        def correction(change: Array) -> Array:
            # In the modes of the tableau, Newton's equations split into one complex system for each pole.
            modes = np.tensordot(INTO_MODES.T, self.grid.residual(state(change), inputs, times).rows, 1)
            solved = self._inverse(length)(modes[:_HALF] + 1j * modes[_HALF:])
            return np.tensordot(FROM_MODES.T, np.concatenate([solved.real, solved.imag]), 1)

        first = self._guess(start, times) if guess is None else guess
        floor = max(size * _ROUND_OFF / tolerance, size * 1e-3, self._largest_change)
        root = anderson(correction, first, tolerance, floor, reduction)
        # A shorter step helps a nonlinear plant, but a linear one whose iteration stalls needs a better inverse.
        can_improve = not self._thorough if is_linear else not is_fresh
        if can_improve and not root.error <= _NEARLY * root.aim:
            self._thorough = is_linear
            self._linearise(inputs[:1], start)
            root = anderson(correction, first, tolerance, floor, reduction)
        if not root.error <= _NEARLY * root.aim:
            return None
        stages = state(root.value)
        outputs = np.vstack([self.outputs, self.grid.outputs(stages[0], inputs, times)])
        return Step(start, length, np.concatenate([self.field[None], stages[0]]), outputs, stages[1][-1])

    def accept(self, step: Step) -> None:
        self.field = step.fields[-1]
        self.rate = step.rate
        self.outputs = step.outputs[-1]
        self._largest_change = max(self._largest_change, float(np.linalg.norm(step.fields[-1] - step.fields[0])))
        if self._period < np.inf:
            self._past.append(step)
            while self._past[0].start + self._past[0].length < step.start - self._period:
                self._past.popleft()

    def _guess(self, start: float, times: Array) -> Array:
        """The change of the field at the stages: as it was a period ago, and none before that is known."""
        then = np.append(start, times) - self._period
        if not self._past or then[0] < self._past[0].start or then[-1] > start:
            return np.zeros((len(STAGES), *self.grid.shape))
        starts = [step.start for step in self._past]
        fields = np.empty((len(then), *self.grid.shape))
        for i, time in enumerate(then):
            step = self._past[bisect_right(starts, time) - 1]
            fields[i] = np.tensordot(step.weights(time), step.fields, 1)
        return np.asarray(fields[1:] - fields[0])

    def restore(self, time: float, instant: float, inputs: Array) -> None:
        """Make the field fit its conditions after a jump, by a step of the negligible length `instant`."""
        if step := self.attempt(time, instant, np.tile(inputs, (len(STAGES), 1)), 1e-9):
            self.field = step.fields[-1]
            self.outputs = step.outputs[-1]

    def _linearise(self, inputs: Array, time: float) -> None:
        self._jacobian = Linearisation(self.grid, self.grid.at_rest(self.field), inputs, time)
        self._linearised_at = self.field
        self._inverses.clear()

    def _inverse(self, length: float) -> Preconditioner:
        """Steps of about one length share an inverse. Only the last few are kept, since they may be large."""
        assert self._jacobian is not None
        per_octave = 4 if isinstance(self.grid, Galerkin) and not self._thorough else 1
        rounded = round(np.log2(length) * per_octave)
        if rounded not in self._inverses:
            if len(self._inverses) > 2 * per_octave:
                del self._inverses[next(iter(self._inverses))]
            shifts = (POLES[:_HALF] + 1j * POLES[_HALF:]) / 2.0 ** (rounded / per_octave)
            self._inverses[rounded] = Preconditioner(self._jacobian, shifts, self._thorough)
        return self._inverses[rounded]

"""Steps in time on a `Grid`, by the Radau IIA collocation of `solvers.spectral.tableau`.

The stepper of an interval eliminates dense matrices, which are too large here. This one corrects the stages with an
approximate inverse of the Jacobian, and accelerates that.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np

from solvers import collocation
from solvers.parameters import Array
from solvers.plane.anderson import Mixer, anderson
from solvers.plane.arrays import combined, norm
from solvers.plane.grid import Galerkin, Grid
from solvers.plane.inverse import Preconditioner
from solvers.plane.linearisation import Linearisation
from solvers.plane.periodic import Motion
from solvers.spectral.tableau import FROM_MODES, INTO_MODES, POLES, SLOPES, STAGES

_HALF = len(STAGES) // 2
_TO_SERIES = np.linalg.inv(collocation.chebyshev_basis(np.append(0.0, STAGES), len(STAGES) + 1))

_DEGREES = np.arange(len(_TO_SERIES))
_INTO_POLES = (INTO_MODES[:, :_HALF] + 1j * INTO_MODES[:, _HALF:]).T
_FROM_POLES = (FROM_MODES[:_HALF] - 1j * FROM_MODES[_HALF:]).T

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
        angles = np.arccos(np.minimum(np.maximum(2 * (times - self.start) / self.length - 1, -1.0), 1.0))
        return np.asarray(np.cos(angles[:, None] * _DEGREES) @ _TO_SERIES)

    def roughness(self) -> Roughness:
        last_term = _TO_SERIES[-1]
        return Roughness(np.abs(last_term @ self.outputs), norm(combined(last_term, self.fields)))


class Stepper:
    """A field on its way through time. `attempt` a step as often as needed, then `accept` one.

    If it is driven with about one `period`, each step starts from what happened a period ago. Its iterations
    measure their errors against the largest change of the field in a step, or against `motion` if that is larger.

    Attributes:
        field, rate, outputs: at the end of the last accepted step. The rate is read only for second order in t.
        expected: a motion of that period that the field is near, if one is known. It stands in for the missing past.
    """

    def __init__(
        self, grid: Grid, field: Array, rate: Array, inputs: Array, period: float = np.inf, motion: float = 0.0
    ) -> None:
        self.grid = grid
        self.period = period
        self.expected: Motion | None = None
        self._past: deque[Step] = deque()
        self.field = field
        self.rate = rate
        self.outputs = grid.outputs(field[None], inputs[None], 0.0)[0]
        self._thorough = False
        self._largest_change = motion
        self._jacobian: Linearisation | None = None
        self._linearised_at = field
        self._inverses: dict[int, Preconditioner] = {}
        self._mixer = Mixer()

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

        The `tolerance` is relative to the change of the field. A `guess` of that change at the stages comes from
        the last attempt, which was at the same step. A caller that repeats the step anyway may be content with a
        `reduction` of the guess's error.
        """
        times = start + length * STAGES
        slopes = SLOPES.T / length
        size = norm(self.field)
        is_linear = self.grid.plant.time_invariant
        is_stale = not is_linear and norm(self.field - self._linearised_at) > _STALE * size
        is_fresh = self._jacobian is None or is_stale
        if is_fresh:
            self._linearise(inputs[:1], start)

        def state(change: Array) -> list[Array]:
            """The `State` at the stages, from the field's change there."""
            found = [self.field + change, combined(slopes, change)]
            if self.grid.plant.time_order == 2:
                found.append(combined(slopes, found[1] - self.rate))
            return found

        def correction(change: Array) -> Array:
            # In the modes of the tableau, Newton's equations split into one complex system for each pole.
            modes = combined(_INTO_POLES, self.grid.rows(state(change), inputs, times))
            return combined(_FROM_POLES, self._inverse(length)(modes)).real

        floor = max(size * _ROUND_OFF / tolerance, size * 1e-3, self._largest_change)
        first = self._guess(start, times, _NEARLY * tolerance * floor) if guess is None else guess
        if guess is None:
            self._mixer = Mixer()
        root = anderson(correction, first, tolerance, floor, reduction, self._mixer)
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
        self._largest_change = max(self._largest_change, norm(step.fields[-1] - step.fields[0]))
        if self.period < np.inf:
            self._past.append(step)
            while self._past[0].start + self._past[0].length < step.start - self.period:
                self._past.popleft()

    def _guess(self, start: float, times: Array, negligible: float) -> Array:
        """The change of the field at the stages: as it was a period ago, or else as `expected`, or else none."""
        then = np.append(start, times) - self.period
        if self._past and self._past[0].start <= then[0] and then[-1] <= start:
            fields = self._recalled(then)
            # Once the field repeats itself, what it has gained in a period is only the iteration's own error. To
            # carry that along would let it pile up.
            has_settled = norm(self.field - fields[0]) < negligible
            return np.asarray(fields[1:] - (self.field if has_settled else fields[0]))
        if self.expected:
            omega = 2 * np.pi / self.period
            (fields, *_), _ = self.expected.state(omega, omega * then)
            return np.asarray(fields[1:] - fields[0])
        return np.zeros((len(STAGES), *self.grid.shape))

    def _recalled(self, times: Array) -> Array:
        """The field at some increasing times of the last period."""
        owners = np.searchsorted([step.start for step in self._past], times, "right") - 1
        fields = np.empty((len(times), *self.grid.shape))
        for owner in range(owners[0], owners[-1] + 1):
            step = self._past[owner]
            own = owners == owner
            fields[own] = combined(step.weights(times[own]), step.fields)
        return fields

    def restore(self, time: float, instant: float, inputs: Array) -> None:
        """Make the field fit its conditions after a jump, by a step of the negligible length `instant`."""
        if step := self.attempt(time, instant, np.tile(inputs, (len(STAGES), 1)), 1e-9):
            self.field = step.fields[-1]
            self.outputs = step.outputs[-1]

    def _linearise(self, inputs: Array, time: float) -> None:
        self._jacobian = Linearisation(self.grid, self.grid.at_rest(self.field), inputs, time)
        self._linearised_at = self.field
        self._inverses.clear()
        self._mixer = Mixer()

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

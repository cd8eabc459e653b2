"""A plant on a rectangle as one row of the compiled loop.

That loop eliminates dense matrices, and a rectangle has too many unknowns for it. So it sees only Θ and θ. Whenever
it evaluates a step, it calls back with the times and the inputs at the stages, and gets the outputs there. Both sides
use the same Radau collocation, so together they solve the same equations as one stepper would.
"""

from __future__ import annotations

import ctypes

import numpy as np

from solvers.parameters import Array
from solvers.plane.stepping import Step, Stepper
from solvers.runtime.vectors import zero_rows
from solvers.spectral.tableau import STAGES
from solvers.spectral.tables import PARTIAL, READING, TIME, Rows, Tables

_ROUTINE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_ssize_t)
_INPUT = TIME + 1
"""The row of `Tables.terms` that holds θ."""

_REDUCTION = 0.02
"""Each call shrinks the error of the field only this much, since the next brings better inputs. The loop goes on
calling until Θ stops changing, and by then what is left is this share of a change that was too small to matter."""


@_ROUTINE  # type: ignore[untyped-decorator]
def _nothing(*arguments: int) -> None:
    """The routine of the field equations, of which the loop sees none."""


class Coupling:
    """One run of a `stepper` inside the loop. `tolerance` is that of its iteration in each step.

    Attributes:
        tables: the plant, for as long as this object lives.
        interruption: what was raised in a callback, such as Ctrl-C. It cannot pass through compiled code.
    """

    def __init__(self, stepper: Stepper, tolerance: float) -> None:
        self._stepper = stepper
        self._tolerance = tolerance
        self._times = np.zeros(0)
        self._step: Step | None = None
        self._routine = _ROUTINE(self._evaluate)
        self.interruption: BaseException | None = None

        def rows(address: ctypes.c_void_p, count: int) -> Rows:
            return Rows(address.value or 0, count, np.zeros(count, np.intp), np.zeros(0, PARTIAL), zero_rows(1))

        self.tables = Tables(
            numbers=np.zeros(0),
            readings=np.array([(_INPUT, 1, 1, 0, 0, 0, 0)], READING),  # A copy of the second unknown.
            weights=np.zeros(0),
            equations=rows(ctypes.cast(_nothing, ctypes.c_void_p), 0),
            scalars=rows(ctypes.cast(self._routine, ctypes.c_void_p), 1),
            velocities=np.zeros((0, 2), np.intp),
            output=0,
            input=1,
            size=2,
            terms=zero_rows(_INPUT + 1),
            differences=zero_rows(1),
        )

    def _evaluate(self, *arguments: int) -> None:
        """The arguments point to the arrays of `tables`. NaN makes the loop try a shorter step, or give up."""
        outputs = self.tables.scalars.results[0]
        try:
            outputs[:] = np.nan
            if self.interruption is not None:
                return
            times, inputs = self.tables.terms.copy()
            step = self._attempt(times, inputs)
            if step:
                outputs[:] = step.outputs[1:, 0]
        except BaseException as error:
            self.interruption = error

    @np.errstate(all="ignore")
    def _attempt(self, times: Array, inputs: Array) -> Step | None:
        """The loop repeats a step with better inputs, or tries a shorter one, or has accepted it and goes on."""
        # The last stage is at the end of the step.
        length = (times[-1] - times[0]) / (1 - STAGES[0])
        start = times[-1] - length
        last = self._step
        guess = None
        if last and np.array_equal(times, self._times):
            guess = last.fields[1:] - last.fields[0]
        elif last and start > last.start + last.length / 2:
            self._stepper.accept(last)
        self._times = times
        self._step = None
        if np.isfinite(inputs).all():
            self._step = self._stepper.attempt(start, length, inputs[:, None], self._tolerance, guess, _REDUCTION)
        return self._step

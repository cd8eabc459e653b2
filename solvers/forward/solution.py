"""What a forward solve returns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from solvers.forward.refinement import Attempt
from solvers.forward.scheme import Problem
from solvers.parameters import Array
from solvers.plant.parts import FreeBoundary
from solvers.status import Verdicts


@dataclass
class Solution:
    """A batch of solutions, with members on the first axis. NaN stands for what a member did not reach.

    Attributes:
        t, Theta: the output times and Θ, of shape (members, times).
        error_estimate: of the largest error of Θ at those times.
        resolution, step: the polynomial degree or number of cells, and the longest step, where a scheme has them.
        field, length: kept on request. u, of shape (members, times, stations), is at equally spaced points
            from 0 to the domain's length at each time.
        field_estimate: the field's own error estimate. Only Θ is held to the tolerance.
        planning_seconds: time spent on the true dither and the periodic state, before the solve.
    """

    t: Array
    Theta: Array
    error_estimate: Array
    resolution: Array
    step: Array
    verdicts: Verdicts
    field: Array | None = None
    length: Array | None = None
    field_estimate: Array | None = None
    planning_seconds: float = 0.0

    @classmethod
    def blank(cls, times: int, stations: int, verdicts: Verdicts) -> Solution:
        """A solution that no member has filled in yet."""
        count = len(verdicts.status)
        (t, Theta), (estimate, resolution, step) = np.full((2, count, times), np.nan), np.full((3, count), np.nan)
        solution = cls(t, Theta, estimate, resolution, step, verdicts)
        if stations:
            solution.field = np.full((count, times, stations), np.nan)
            solution.length, solution.field_estimate = t.copy(), step.copy()
        return solution

    def record(self, i: int, problem: Problem, found: Attempt, outputs: int) -> None:
        """Fill in member `i` from the last `outputs` of the problem's times."""
        found.Theta[found.reached :] = found.field[found.reached :] = np.nan
        self.t[i, :outputs], self.Theta[i, :outputs] = problem.times[-outputs:], found.Theta[-outputs:]
        self.error_estimate[i], self.step[i] = found.estimate, found.level.step
        self.resolution[i] = found.level.resolution or np.nan
        if self.field is not None and self.length is not None and self.field_estimate is not None:
            part = problem.plant.part
            self.field[i, :outputs], self.field_estimate[i] = found.field[-outputs:], found.field_estimate
            if isinstance(part, FreeBoundary):
                self.length[i] = self.Theta[i]
            else:
                self.length[i, :outputs] = problem.evaluate((problem.plant.system.length,), t=self.t[i, :outputs])[0]

    @property
    def x(self) -> Array | None:
        """The positions of a kept field's values, of the same shape."""
        if self.field is None or self.length is None:
            return None
        return self.length[..., None] * np.linspace(0, 1, self.field.shape[2])

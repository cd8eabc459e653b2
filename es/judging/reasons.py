"""Why a loop failed, and what to change. The first remedy of a reason is the surest."""

from __future__ import annotations

import numpy as np

from es.judging.attraction import Finding, Trial
from es.judging.case import Case
from es.judging.course import SETTLED_BY, Course

_WORST_PHASE = 0.7
"""In radians. Past π/4 the estimate of the Hessian changes its sign, and past π/2 that of the gradient."""


class Reasons:
    """The wording for members of a batch, from their runs without noise."""

    def __init__(self, case: Case, course: Course) -> None:
        self.case = case
        self.law = case.law
        self.raise_gain = f"raise {case.law.gain_name}"
        self.course = course
        self.duration = case.duration
        self.near = case.near
        self.time_constants = case.rate * self.duration
        self.response_times = self.duration / case.response_time
        self.restless = course.restless
        self.arrived = case.dither_as_read
        self.lateness = case.lateness

    def diverged(self, i: int) -> str:
        time = self.course.escaped[i] * 2 * np.pi / self.case.values["omega"][i]
        return f"diverged by t={time:.3g}; {self._calming(i)}"

    def swinging(self, i: int, swing: float) -> str:
        state = f"swings {swing / self.case.values['a'][i]:.3g} times a from the optimum"
        return f"{state}; {self._wrong_dither(i) or self._calming(i)}"

    def unsettled(self, i: int) -> str:
        course = self.course
        values = self.case.values
        error = abs(course.final[i] - self.case.optimum[i])
        if error > self.near[i]:
            state = f"ends {error:.3g} from the optimum"
        else:
            state = f"is still {course.late_error[i]:.3g} from the optimum late in the run"
        distance = abs(values["Theta_0"][i] - self.case.optimum[i])
        is_leaving = error > 2 * distance and course.fourth_span[i] > course.third_span[i] / 2
        unstable = f"{state}, and is moving away from it: the loop is unstable"
        if self.case.pinned[i]:
            limit, remedy = ("theta_max", "raise") if self.case.pinned[i] > 0 else ("theta_min", "lower")
            return f"{state}, held back by {limit}={values[limit][i]:g}; {remedy} it, or lower a"
        if fault := self._wrong_dither(i):
            return f"{unstable if is_leaving else state}; {fault}"

        reach = self.case.top_speed[i] * SETTLED_BY * self.duration[i]
        if distance > reach:
            return f"{state}, as the rate limit lets it move only {reach:.3g} in time; raise horizon or a"
        if abs(values["drift"][i]) >= self.case.top_speed[i]:
            return f"{state}, which drifts faster than the rate limit lets it follow; lower drift, or raise a or omega"
        if self.law.fading and course.fourth_span[i] < error / 30:
            return f"{state}, where its dither has faded; lower {self.law.fading}"
        if self.case.timed or (values["drift"][i] and not self.restless[i]):
            return f"{state}, which moves; {self.raise_gain}, use the law track, or slow the optimum down"
        if self.time_constants[i] < 0.3 and not self.restless[i]:
            return f"{state}, and hardly moves; {self.raise_gain}"
        is_at_rest = course.fourth_span[i] < min(error / 30, course.third_span[i] / 2 + 1e-6 * error)
        if is_at_rest and self.response_times[i] > 8 and error > self.near[i]:
            return f"{state}, and rests there; {self._unbiasing(i)}"
        if self.restless[i] and self.response_times[i] > 8:
            return f"{state}, and keeps oscillating; {self._calming(i)}"
        if is_leaving and error > 2 * self.near[i] and self.response_times[i] > 8:
            return f"{unstable}; {self._calming(i)}"
        return f"{state}; raise horizon"

    def tried(self, i: int, trial: Trial) -> str:
        """For a member that is near the optimum, but whose trial does not bear that out."""
        fault = self._wrong_dither(i)
        if trial.finding[i] == Finding.UNMOVED:
            state = f"is not drawn to the optimum: {trial.gap[i]:.0%} of a nudge is left at t={trial.duration[i]:.3g}"
            return f"{state}; {fault or self.raise_gain}"
        if trial.finding[i] == Finding.UNSTABLE:
            state = f"is on an unstable orbit: a nudge has not died away by t={trial.duration[i]:.3g}"
            return f"{state}; {fault or self._calming(i)}"
        if trial.finding[i] == Finding.LUCKY:
            return f"comes to rest only by luck: a nudge of its start changes its whole course; {self._calming(i)}"
        if self.case.may_be_left_behind[i]:
            return f"loses the drifting optimum as its dither fades; keep some dither, or set {self.law.fading} to 0"
        state = f"is only passing the optimum, and has left it by t={trial.duration[i]:.3g}"
        return f"{state}; {fault or 'raise horizon, to see where it goes'}"

    def _wrong_dither(self, i: int) -> str:
        """The fault and its remedy, if the dither does not reach the output as the law expects it to."""
        values = self.case.values
        arrived = self.arrived[i]
        lateness = self.lateness[i]
        if not 1 / 3 < abs(arrived) < 2 and np.isfinite(arrived):
            fault = f"the dither arrives at {abs(arrived):.2g} times its amplitude"
        elif abs(np.angle(arrived)) > _WORST_PHASE:
            fault = f"the dither arrives {abs(np.angle(arrived)):.2g} rad out of phase"
        else:
            return ""
        if not self.law.planned and not lateness:
            return f"{fault}, so use the default law, which plans it"
        causes = (
            ("y_delay", "sensor_delay")
            if self.law.measures_dither and lateness
            else ("amplitude_error", "phase_error", "D_error", "y_delay")
        )
        errors = [name for name in causes if name in values and values[name][i]]
        return f"{fault}, so " + (f"bring {' and '.join(errors)} nearer to 0" if errors else "plan it for this plant")

    def _calming(self, i: int) -> str:
        if fault := self._wrong_dither(i):
            return fault
        return self.law.lower_gain if self.law.limits_rate else f"use the default law, or {self.law.lower_gain}"

    def _unbiasing(self, i: int) -> str:
        if self.law.removes_offsets:
            return "lower a, over which the map is lopsided"
        return "use the default law, which removes static errors"

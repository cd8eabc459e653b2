"""How exact a run must be, given the course that it takes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from es.judging.course import Course, course_of
from es.resident import Table
from es.settings import allowed_errors, period_count
from solvers.parameters import Array, Values

_WIDE_UNDER_NOISE = 40.0
"""In bands, a span of the means that no loop reaches whose noise leaves it ok."""

_UNDER_A_RANDOM_DITHER = 1 / 2000
"""In amplitudes a, the most error in the last period that the motion of a random dither can hide."""


class Shaking(NamedTuple):
    """What keeps loops in motion for ever: each member's noise, and a law whose dither is random."""

    by_noise: Array
    by_dither: bool = False

    @property
    def at_all(self) -> Array:
        return np.asarray(self.by_noise | self.by_dither)


def course_from_start(values: Values, means: Table) -> Course:
    """The course of period means about `Theta_0`, which needs no optimum."""
    return course_of(means, period_count(values), values["Theta_0"], values["band"], 1e12 * values["a"])


def allowance(values: Values, course: Course, shaking: Shaking, slack: float = 1.0) -> tuple[Array, Array]:
    """The errors that count as ok: of Θ in the last period, and, with some `slack`, of any period's mean."""
    last, transient = allowed_errors(values, np.abs(course.final - values["Theta_0"]))
    # Noise keeps the loop moving, so the error of the transient never dies away. It need only be small beside that.
    unseen = shaking.at_all * course.late_span / 100
    # A random dither moves a loop very little, so wide late motion is what is left of the journey, and no excuse.
    unseen_at_last = np.where(shaking.by_noise, unseen, np.minimum(unseen, _UNDER_A_RANDOM_DITHER * values["a"]))
    return np.maximum(last, unseen_at_last), np.maximum(slack * transient, unseen)


def is_wild(values: Values, course: Course, shaking: Shaking) -> Array:
    """No resolution pins down a loop that has run away, or that swings widely to and fro."""
    widely = np.where(shaking.at_all, _WIDE_UNDER_NOISE, 2) * values["band"]
    return np.asarray((course.escaped > 0) | (course.restless & (course.fourth_span > widely)))

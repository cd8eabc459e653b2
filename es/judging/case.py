"""All that the judge knows of a batch of loops besides their runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from es.judging.course import Course, course_of
from es.metrics import Record
from es.resident import Table
from es.settings import MOTION, period_count
from solvers.parameters import Array, Values, take

Rerun = Callable[[Array, Values], Record]
"""Run the members at an index again, with these columns in place of their own settings."""

WIDEST_SWING = 2.0
"""In amplitudes a, how far Θ may swing beyond the band."""

_RUNAWAY = 1e3
"""Without the rate limit, a loop has diverged once its error is this many times the initial one (or 5a)."""

FADED = 16
"""In lifetimes, when a fading dither has no more hold on the loop."""


def lifetime_of(decays: Iterable[Array], count: int) -> Array:
    """Each member's longest, from the rate at which each of its plans decays."""
    lifetimes = [np.divide(1, decay, out=np.zeros(count), where=decay > 0) for decay in decays]
    return np.asarray(np.max([np.zeros(count), *lifetimes], axis=0))


class Rough(NamedTuple):
    """A cheaper way to run loops again, and about the most that it puts each member's period means off by."""

    rerun: Rerun
    error: Array


def _among(rerun: Rerun, members: Array) -> Rerun:
    """The `Rerun` for a batch of only the members at an index."""
    return lambda chosen, changes: rerun(members[chosen], changes)


class Traits(Protocol):
    """What the judge reads of a law. `es.laws.structure.Structure` explains each."""

    @property
    def limits_rate(self) -> bool: ...
    @property
    def is_random(self) -> bool: ...
    @property
    def planned(self) -> bool: ...
    @property
    def measures_dither(self) -> bool: ...
    @property
    def removes_offsets(self) -> bool: ...
    @property
    def fading(self) -> str: ...
    @property
    def gain_name(self) -> str: ...
    @property
    def lower_gain(self) -> str: ...


@dataclass(frozen=True)
class Case:
    """A batch of loops. Each array has the shape (members,).

    Attributes:
        optimum, curvature: each member's Θ*, and |H| there.
        lag: the real plant's mean lag.
        arrived: the dither's first harmonic at the output, over the one that the law asks for.
        rate: at which the averaged loop closes in, such as K|H|. NaN if the law has no gain.
        corner, top_speed: of the command's low-pass, and the limit on its rate; infinite without one.
        pinned: +1 if the input ends at `theta_max`, −1 at `theta_min`, and else 0.
        lifetime: the time in which the dither fades by a factor e; 0 if it does not.
        timed: whether the map takes t.
    """

    values: Values
    law: Traits
    timed: bool
    rerun: Rerun
    optimum: Array
    curvature: Array
    lag: Array
    arrived: Array
    rate: Array
    corner: Array
    top_speed: Array
    pinned: Array
    lifetime: Array
    rough: Rough | None = None

    def __getitem__(self, members: Array) -> Case:
        columns = {name: column[members] for name, column in vars(self).items() if isinstance(column, np.ndarray)}
        rough = self.rough and Rough(_among(self.rough.rerun, members), self.rough.error[members])
        rerun = _among(self.rerun, members)
        return Case(take(self.values, members), self.law, self.timed, rerun, rough=rough, **columns)

    @property
    def never_rests(self) -> bool:
        """Whether the law or the map keeps even a loop without noise in motion."""
        return self.timed or self.law.is_random

    @property
    def may_be_left_behind(self) -> Array:
        """Whether the optimum drifts on while the dither fades. Only a much longer run shows what comes of that."""
        return np.asarray((self.lifetime > 0) & (self.values["drift"] != 0))

    @property
    def lateness(self) -> Array:
        """How much later the law reads y than the dither against which it demodulates that."""
        return np.asarray(self.values["y_delay"] - self.law.measures_dither * self.values["sensor_delay"])

    @property
    def dither_as_read(self) -> Array:
        """`arrived`, as the demodulation meets it. A law that measures the dither is misled only by its sensors."""
        is_measured = self.law.measures_dither & ~(np.abs(self.arrived) < 1 / 8)
        arrived = np.where(is_measured, 1.0, self.arrived)
        return np.asarray(arrived * np.exp(-1j * self.values["omega"] * self.lateness))

    @property
    def period(self) -> Array:
        return 2 * np.pi / self.values["omega"]

    @property
    def periods(self) -> Array:
        return period_count(self.values)

    @property
    def duration(self) -> Array:
        return self.periods * self.period

    @property
    def response_time(self) -> Array:
        """How long a command takes to show in the period means."""
        return np.asarray(np.abs(self.lag) + self.values["y_delay"] + self.period + 1 / self.corner)

    @property
    def near(self) -> Array:
        """How close a loop must end. Farther than a/2 it has not found the optimum, however wide its band."""
        return np.asarray(np.minimum(self.values["band"], self.values["a"] / 2))

    @property
    def widest(self) -> Array:
        """The largest |Θ − Θ*| that counts as staying near the optimum."""
        return np.asarray(WIDEST_SWING * self.values["a"] + self.near)

    @property
    def resolution(self) -> Array:
        """Motion of the means below this may be the error of the run, or round-off."""
        share = np.maximum(self.values["loop_tolerance"], 1e-6)
        return np.asarray(share * self.values["a"] + 1e-13 * np.abs(self.optimum))

    def course(self, means: Table, periods: Array, band: Array | None = None) -> Course:
        """The course of one run of each member."""
        start = np.maximum(np.abs(self.values["Theta_0"] - self.optimum), MOTION * self.values["a"])
        escape = start * (1e100 if self.law.limits_rate else _RUNAWAY)
        return course_of(means, periods, self.optimum, self.values["band"] if band is None else band, escape)

"""What the compiled run of a batch is given, and what it leaves behind."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from es.batched.scheme import STAGES
from es.batched.shape import Layout
from solvers.parameters import Array
from solvers.runtime.vectors import WIDTH, zero_rows

SIGNALS = 4
OUTPUT, COMMAND, ESTIMATE, INPUT = range(SIGNALS)
"""Of a stage's results, the first are kept over the last period: Θ, Z, Ĥ and the deviation of θ."""


class NonlinearJob(NamedTuple):
    """What the members share.

    Attributes:
        stage, numbers, layout: the address of the compiled stage, its numbers, and where it has its rows.
        integrals: how many of the last states are running integrals.
        streams: how many sensors are noisy.
        pairs, decay: as in `Modes`, with a last decay of 0 for all other states.
        clock: for the ends and the middle of each step of the first period: the share of it, sin ωt and cos ωt.
        holds: for each of those instants, how often the noise has changed in its period.
        regular: which of those instants are the ends and middles of the steps of later periods.
        half_steps: for each step of the first period, its start's place in `regular`, or −1.
        tables: p, of shape (instants, nodes, entries × Chebyshev coefficients in r).
    """

    stage: int
    numbers: Array
    layout: Layout
    integrals: int
    streams: int
    pairs: int
    decay: Array
    clock: Array
    holds: Array
    regular: Array
    half_steps: Array
    tables: Array


class Members(NamedTuple):
    """Each array has the members on its last axis.

    Attributes:
        start, constants: the states at t = 0, and the constants of the formulas.
        draws: for each value that the noise takes in turn, a row for each stream.
        blend: the weights on the nodes of the lattice.
        period, periods: the length of one, in a single row, and how many are run.
        targets: the places in the `Results`.
    """

    start: Array
    constants: Array
    draws: Array
    blend: Array
    period: Array
    periods: Array
    targets: Array


class Results(NamedTuple):
    """The runs.

    Attributes:
        means: of Θ, of shape (members, periods).
        last: the `SIGNALS` at the steps of each member's last period.
        extremes: the least and the greatest Z, and the least room to the plant's limits.
        course: Θ at every step of every period, unless it has no columns.
    """

    means: Array
    last: Array
    extremes: Array
    course: Array

    @classmethod
    def blank(cls, count: int, periods: int, steps: int, keep: bool) -> Results:
        course = np.full((count, keep * (periods * steps + 1)), np.nan)
        return cls(np.zeros((count, periods)), np.zeros((SIGNALS, count, steps + 1)), np.zeros((3, count)), course)

    @property
    def steps(self) -> int:
        return int(self.last.shape[2]) - 1

    def of(self, members: Array) -> Results:
        return Results(self.means[members], self.last[:, members], self.extremes[:, members], self.course[members])


class Work(NamedTuple):
    """Rows of lanes, for one thread.

    Attributes:
        rows: what the stage reads and writes.
        tables: the members' own p, at each half step.
        frozen: the stiffness for which the weights of a step were found.
        history, marks: the law's integrals at each stage of the last period, and at each half step of the first.
        mean, samples, extremes: as in `Results`, so far.
    """

    rows: Array
    blend: Array
    tables: Array
    frozen: Array
    history: Array
    marks: Array
    mean: Array
    samples: Array
    extremes: Array

    @classmethod
    def of(cls, job: NonlinearJob) -> Work:
        steps = len(job.regular) // 2
        _, nodes, entries = job.tables.shape
        return cls(
            rows=zero_rows(job.layout.end),
            blend=zero_rows(nodes),
            tables=zero_rows(len(job.regular) * entries).reshape(-1, entries, WIDTH),
            frozen=zero_rows(1),
            history=zero_rows(STAGES * steps * job.integrals),
            marks=zero_rows(len(job.regular) * job.integrals),
            mean=zero_rows(1),
            samples=zero_rows((steps + 1) * SIGNALS).reshape(-1, SIGNALS, WIDTH),
            extremes=zero_rows(3),
        )

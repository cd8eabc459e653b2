"""What the kernel in `es.several.march` is given. The last axis of a table holds `WIDTH` members."""

from __future__ import annotations

from typing import NamedTuple

from solvers.parameters import Array

# The columns of `SeveralInputsJob.paths`, which has a line for each filter of `es.several.paths`.
SOURCE = 0
TARGET = 1
TAPS = 2
PAIRS = 3
HAS_LAG = 4


class Rows(NamedTuple):
    """Where each block of a stage's rows starts. `trial` is at 0, and a stage writes all rows before `start`.

    Attributes:
        integrands, past: what the means remember of this stage, and what they did one period ago.
        sources: the commands, then the sources of the law's delays.
        height: y without its noise. A stage reads it if the map is called, and else writes it.
        reported: those of the law's reported signals that are no states.
        targets: the outputs Θ, then the values of the law's delays.
        draws: the unit noise of each noisy sensor.
    """

    total: int
    integrands: int
    sources: int
    height: int
    reported: int
    start: int
    past: int
    targets: int
    time: int
    draws: int
    constants: int


class SeveralInputsJob(NamedTuple):
    """Loops of one law, with the same multiples of ω and as many steps. Tables have blocks of members first.

    Attributes:
        stage, objective: the addresses of the stage and of a map that is called; else 0.
        stages: in a step. A sampled controller has one, and Runge–Kutta four.
        numbers: what each stage of a period reads alike in all lanes.
        initial: the stage's rows at t = 0, then each output's drift and the time step.
        ripple: the periodic part of each target, at each half-step of a period.
        paths: for each filter, its source, its target, how many taps and pairs of modes it has, and whether it lags.
        weights, lags: of those filters.
        noise, stream: unit noise of shape (seeds, draws, periods, holds), and each member's index into the seeds.
        watched: the rows whose samples are wanted.
        keeping: whether they are wanted in all periods, and not only in the last.
    """

    stage: int
    objective: int
    rows: Rows
    stages: int
    numbers: Array
    initial: Array
    ripple: Array
    paths: Array
    weights: Array
    lags: Array
    noise: Array
    stream: Array
    periods: Array
    watched: Array
    keeping: bool


class Space(NamedTuple):
    """Work space for one block of members.

    Attributes:
        work: the stage's rows.
        memory: the integrands of each stage of the last period.
        seen: the watched rows over one period.
        origins, rings: each source at t = 0, and its changes since. Rings have a power of two for their length.
        places: where a called map is read: each output, less how far the map has drifted.
        sums: of the outputs over the period so far.
        windows, modes: each filter's samples after its lag, and the states of all their modes.
        ahead: what the filters add to each target half a step ahead, and then a whole step ahead. Targets past the
            stage's own only feed further filters.
    """

    work: Array
    memory: Array
    seen: Array
    origins: Array
    rings: Array
    places: Array
    sums: Array
    windows: Array
    modes: Array
    ahead: Array

"""What the compiled loop is given, and what it leaves behind.

Its unknowns are the plant's, then the plant's inputs, then the law's states.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from es.field.actuation import Actuation
from es.field.controller import RATES, SIGNALS, Controller
from es.field.history import History
from es.field.memory import Memory
from es.laws.conditions import DRAWS
from solvers.parameters import Array
from solvers.runtime.vectors import zero_blocks
from solvers.spectral.tables import Tables

SAMPLE = np.dtype([(name, float) for name in ("theta", "Theta", "y", "Z", "H_hat", "b", "U")])
"""The signals of `es.loops.Trajectory` at one instant."""

PROGRESS = np.dtype([(name, np.intp) for name in ("period", "piece", "hold", "tick", "holding", "ending")])
"""The current period and piece of it, the current value of the noise, the next tick at which to sample the run, whether
a sampled controller is between its samples, and why the run has stopped."""

TIME = 0
SINE = 1
COSINE = 2
DRAWN = 3
LENGTH = DRAWN + len(DRAWS)
PAST = LENGTH + 1
"""The rows of `Work.given`: t, sin ωt, cos ωt, the `DRAWS`, the position of a prescribed boundary, and from `PAST` on
each running integral one period ago and each delayed signal. The Chebyshev coefficients of the actuation follow."""


class Limits(NamedTuple):
    """Where a run stops.

    Attributes:
        farthest: how far Θ may get from its start.
        shortest: the least length of a domain that moves.
        has_front: whether that length is Θ.
        liquid: how many of the first unknowns are temperatures behind a front.
        melting, degree: as in `Front`.
    """

    farthest: float
    shortest: float
    has_front: bool = False
    liquid: int = 0
    melting: float = 0.0
    degree: float = 1.0


class Work(NamedTuple):
    """Work space. Each array has the shape (rows, `WIDTH`), with one stage or one probed instant in each lane.

    Attributes:
        given: what depends on t alone, at the stages of the current step.
        commands: the plant's inputs and then the rates of the law's states, at those stages.
        probe_given, probe_unknowns, probe_commands: the same at other points, for differences and for samples.
        law_inputs, law_outputs, map_input, map_output: of the last call of each routine.
        waves: the real and the imaginary part of each of the dither's harmonics in turn.
        scheduled: Z at the stages of the current step.
        held: a sampled law's results before `RATES`, and then the inputs, from its last sample.
    """

    given: Array
    commands: Array
    probe_given: Array
    probe_unknowns: Array
    probe_commands: Array
    law_inputs: Array
    law_outputs: Array
    map_input: Array
    map_output: Array
    waves: Array
    scheduled: Array
    held: Array

    @classmethod
    def of(cls, plant: Tables, controller: Controller, actuation: Actuation) -> Work:
        series, terms, harmonics = actuation.table.shape
        given = PAST + controller.integrals + controller.buffers + series * terms
        commands = plant.size - plant.input + controller.states
        counts = {
            "given": given,
            "commands": commands,
            "probe_given": given,
            "probe_unknowns": plant.size + controller.states,
            "probe_commands": commands,
            "law_inputs": len(SIGNALS) + controller.states + controller.integrals + controller.buffers,
            "law_outputs": RATES + 2 * (controller.states + controller.buffers),
            "map_input": 1,
            "map_output": 1,
            "waves": 2 * harmonics,
            "scheduled": 1,
            "held": RATES + plant.size - plant.input,
        }
        return cls(**dict(zip(counts, zero_blocks(*counts.values()), strict=True)))


class Loop(NamedTuple):
    """One member.

    Attributes:
        boundary: the address of a routine that gives the position of a prescribed boundary from t, or 0.
        noise: of shape (`DRAWS`, values that it holds in turn), with no rows if the law reads none.
        sampled, jumps: whether the controller is, and whether its command jumps between the pieces of a period.
        means: of Θ in each period, of shape (periods,).
        samples: the last `SAMPLE`s of the run.
        progress: one `PROGRESS`.
    """

    plant: Tables
    controller: Controller
    actuation: Actuation
    limits: Limits
    boundary: int
    omega: float
    noise: Array
    sampled: bool
    jumps: bool
    history: History
    memory: Memory
    work: Work
    means: Array
    samples: Array
    progress: Array

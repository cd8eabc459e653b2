"""`Controller`: a sampled controller that a Python program on a rig steps."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from es.export.c_code import c_source
from es.export.program import Program
from solvers.parameters import Array
from solvers.runtime.printing import array_function
from solvers.status import InputError


class Controller:
    """Call `step` every `interval` seconds, and hold the input that it returns until the next call.

    Attributes:
        interval: the seconds between samples.
        estimates: the law's `Z`, `Hhat` and the like at the last sample, by name.
        description: what the controller is, and how it did in simulation.
    """

    def __init__(self, program: Program, description: Sequence[str]) -> None:
        self.interval = program.interval
        self.description = tuple(description)
        self._program = program
        self._needed = [list(program.readings).index(reading) for reading in program.needed]
        given = (*program.constants, *program.readings)
        self._start = array_function(given, program.starts, np)
        self._update = array_function(
            (*given, *program.states, *program.buffers), program.results, np, program.signals.items()
        )
        self.reset()

    def reset(self) -> None:
        """Forget the past, so that the next sample is the first."""
        self.estimates: dict[str, float] = {}
        self._readings = list(self._program.readings.values())
        self._states: Sequence[float] = ()
        self._buffers: list[deque[float]] = []
        self._started = False

    def step(self, y: float, Theta: float | Sequence[float] | None = None) -> float | Array:
        """The input θ for these readings; with several inputs, `Theta` and θ are arrays.

        A reading that is not finite is replaced by the last one that was. The law starts at the first sample that has
        all the readings that it needs, so one that reads only y can do without `Theta`.
        """
        program = self._program
        outputs = len(self._readings) - 1
        fresh = np.append(y, [math.nan] * outputs if Theta is None else Theta).astype(float)
        if len(fresh) != len(self._readings):
            raise InputError(f"step takes y and {outputs} values of Theta, not {len(fresh) - 1}")
        is_finite = np.isfinite(fresh)
        self._readings = np.where(is_finite, fresh, self._readings).tolist()
        given = (*program.constants.values(), *self._readings)
        if not self._started:
            self._begin(self._start(*given))
            self._started = bool(is_finite[self._needed].all())

        oldest = (buffer[0] for buffer in self._buffers)
        results = map(float, self._update(*given, *self._states, *oldest))
        theta = [next(results) for _ in program.theta]
        self.estimates = {name: next(results) for name in program.reported}
        self._states = [next(results) for _ in program.states]
        for buffer in self._buffers:
            buffer.append(next(results))
        return theta[0] if len(theta) == 1 else np.array(theta)

    def _begin(self, starts: Sequence[float]) -> None:
        program = self._program
        self._states = starts[: len(program.states)]
        lengths = (int(buffer.lag) for buffer in program.buffers.values())
        firsts = starts[len(program.states) :]
        self._buffers = [deque([first] * length, length) for first, length in zip(firsts, lengths, strict=True)]

    def c_source(self) -> str:
        """The same controller as one file of C99, which needs only math.h."""
        return c_source(self._program, self.description)

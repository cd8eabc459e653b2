"""Plants that are matrices: their reduced model in exponential steps, behind their delay.

A model has no fields to give a start. It starts on its periodic motion, or at its rest without input.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from solvers.algebra import solve_each
from solvers.forward.curve import Curve
from solvers.forward.mol.elimination import POWERS
from solvers.forward.mol.exponential import SOURCES, START, integrate, longest_step
from solvers.forward.problem import Problem
from solvers.forward.scheme import Level, Scheme
from solvers.linear.lines import delays
from solvers.linear.pencil import Pencil
from solvers.linear.realisation import realised
from solvers.parameters import Array

_ORDERS = (8, 12, 20, 30, 45, 68, 100, 150)


def _levels(problem: Problem) -> Iterator[Level]:
    first = int(np.clip(problem.digits / 2 - 3, 0, 2))
    return (Level(number, order, longest_step(problem)) for number, order in enumerate(_ORDERS[first:]))


def _run(problem: Problem, level: Level) -> Array:
    values = problem.as_batch()
    pencil = realised(problem.system, values, level.resolution)
    delay = float(delays(problem.system, values).span[0])
    periodic = problem.start.periodic
    signals = tuple(_delayed(signal, delay, periodic) for signal in problem.inputs)
    start = _periodic_state(pencil, signals, problem.start.mean_output) if periodic else _state_of_rest(pencil)
    return integrate(table_of(pencil, start), len(start), signals, problem, level)


def table_of(pencil: Pencil, start: Array) -> Array:
    """What `eliminate` takes, for one member that starts from the state `start` and whose reading is Θ."""
    size = len(start)
    table = np.zeros((size + 1, POWERS, size + pencil.drive.shape[2] + 2))
    table[:size, 0, :size] = pencil.stiffness[0]
    table[:size, 1, :size] = pencil.mass[0]
    table[:size, 0, size:SOURCES] = -pencil.drive[0]
    table[:size, 0, SOURCES] = -pencil.source[0]
    table[:size, 0, START] = -pencil.mass[0] @ start
    table[size, 0, pencil.outputs.start] = 1
    return table


def _delayed(signal: Curve, delay: float, periodic: bool) -> Curve:
    """θ(t − delay). Before t = 0 the input was periodic too, or else zero."""
    if not delay:
        return signal
    late = signal.moved(delay, 1.0)
    if periodic:
        return late._replace(breaks=signal.breaks)
    return Curve(late.omega, np.append(0.0, late.breaks), np.concatenate([0 * late.table[:1], late.table]))


def _state_of_rest(pencil: Pencil) -> Array:
    """An integrator, which may have none, starts from zero."""
    if not pencil.source.any() or np.abs(pencil.poles()).min() * pencil.time[0] < 1e-8:
        return np.zeros(pencil.source.shape[1])
    return solve_each(pencil.stiffness, pencil.source[..., None])[0, :, 0]


def _periodic_state(pencil: Pencil, signals: tuple[Curve, ...], mean_output: float) -> Array:
    """The state at t = 0 under a dither. Its mean follows from the output's, since an integrator's input has none."""
    size = pencil.source.shape[1]
    harmonics = np.array([signal.table[0, :, 0] for signal in signals]).T
    if len(signals) == 1:
        # The mean input is one more unknown, and the mean output one more row.
        output_row = np.eye(1, size + 1, pencil.outputs.start)
        bordered = np.block([[pencil.stiffness[0], -pencil.drive[0]], [output_row]])
        state = np.linalg.solve(bordered, np.append(pencil.source[0], mean_output))[:size]
    else:
        state = np.linalg.solve(pencil.stiffness[0], pencil.source[0] + pencil.drive[0] @ harmonics[0].real)
    for k in np.flatnonzero(harmonics[1:].any(axis=1)) + 1:
        state += (pencil.states(np.array([1j * k * signals[0].omega]))[0] @ harmonics[k]).real
    return state


REDUCED_MODEL = Scheme("a reduced model with exponential steps", math.inf, _levels, _run, resolutions=(2, _ORDERS[-1]))

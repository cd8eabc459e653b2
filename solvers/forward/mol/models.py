"""Plants that are matrices: their reduced model in exponential steps, behind their delay.

A model has no fields to give a start. It starts on its periodic motion, or at its rest without input.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache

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
from solvers.system.normal_form import System

_ORDERS = (8, 12, 20, 30, 45, 68, 100, 150)


def _levels(problem: Problem) -> Iterator[Level]:
    first = int(np.clip(problem.digits / 2 - 3, 0, 2))
    return (Level(number, order, longest_step(problem)) for number, order in enumerate(_ORDERS[first:]))


@lru_cache(maxsize=32)
def _reduced(system: System, p: tuple[float, ...], order: int) -> tuple[Pencil, float]:
    """The model of this order, and its delay. Members that differ only in their inputs share them."""
    values = dict(zip(system.keys, np.array(p)[:, None], strict=True), r=np.zeros(1))
    return realised(system, values, order), float(delays(system, values).span[0])


def _run(problem: Problem, level: Level) -> Array:
    pencil, delay = _reduced(problem.system, tuple(problem.p.tolist()), level.resolution)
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
        bordered = np.zeros((size + 1, size + 1))
        bordered[:size, :size] = pencil.stiffness[0]
        bordered[:size, size:] = -pencil.drive[0]
        bordered[size, pencil.outputs.start] = 1
        state = np.linalg.solve(bordered, np.append(pencil.source[0], mean_output))[:size]
    else:
        state = np.linalg.solve(pencil.stiffness[0], pencil.source[0] + pencil.drive[0] @ harmonics[0].real)
    for k in np.flatnonzero(harmonics[1:].any(axis=1)) + 1:
        at_frequency = pencil.stiffness + 1j * k * signals[0].omega * pencil.mass
        state += solve_each(at_frequency, pencil.drive @ harmonics[k, :, None])[0, :, 0].real
    return state


REDUCED_MODEL = Scheme("a reduced model with exponential steps", math.inf, _levels, _run, resolutions=(2, _ORDERS[-1]))

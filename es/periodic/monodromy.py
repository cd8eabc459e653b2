"""The period map of the loop linearised about its orbit, and Arnoldi's process on it.

A perturbation is one vector: the law's states, the integrands of its period means over the last period, the past of
what it delays, the plant's past inputs, and the plant's state. The means are rebuilt from their integrands at the start
of each map; carried along instead, each would add a false multiplier at 1.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from es.periodic.sampled import Sampled
from solvers.parameters import Array
from solvers.runtime.codegen import kernel

_WEIGHTS = (1 / 6, 1 / 3, 1 / 3, 1 / 6)
_NEXT_STAGE = (0.5, 0.5, 1.0, 0.0)
"""The classical Runge–Kutta method: each stage's weight, and how far along its rate the next stage lies."""

_ECHO = 3
_READINGS = 4
"""A plant's step first gives Θ at the start, the middle and the end of the step, and the echo. Its state follows."""


class Tangent(NamedTuple):
    """The linearised law on a grid of equal steps.

    Its Jacobian takes (states, means, delayed signals, Θ) to (the states' rates times the step, the integrands, the
    delays' sources, the command).

    Attributes:
        table: `table[i, e]` is entry (`rows[e]`, `columns[e]`) of the Jacobian at half step i.
        rate_entries: how many of the entries, the first, belong to the rates and the integrands.
        newest, weights: each delay at the start, middle and end of a step is `weights[:, delay, stage]` times its
            source from `newest[delay, stage]` steps ago backwards.
        depth: the steps of each source that are kept.
    """

    states: int
    means: int
    rows: Array
    columns: Array
    table: Array
    rate_entries: int
    newest: Array
    weights: Array
    depth: int


class SteppedPlant(NamedTuple):
    """The arrays of a `Sampled`, in a form that a kernel takes, and the number of past inputs that they read."""

    matrix: Array
    lags: Array
    window: Array
    depth: int

    @classmethod
    def of(cls, plant: Sampled) -> SteppedPlant:
        depth = max(int(plant.lags.max()) + 1, len(plant.window))
        return cls(plant.matrix, plant.lags, plant.window, depth)


def perturbation_size(law: Tangent, plant: SteppedPlant) -> int:
    """The length of the vectors on which the period map acts."""
    steps = len(law.table) // 2
    integrands = 4 * steps * law.means
    delayed = len(law.newest) * law.depth
    # With a window, the plant's one state follows from its past inputs.
    plant_states = 0 if len(plant.window) else plant.matrix.shape[1] - _READINGS
    return law.states + integrands + delayed + plant.depth + plant_states


@kernel(fastmath={"contract", "reassoc"})
def advance(vector: Array, periods: int, law: Tangent, plant: SteppedPlant, inputs: Array) -> None:
    """Carry the perturbation `vector` through so many `periods`, in place.

    `inputs` is work space for the plant's input at each step, with room for `plant.depth` earlier ones.
    """
    states = law.states
    means = law.means
    delays = len(law.newest)
    steps = len(law.table) // 2
    size = states + means
    modes = plant.matrix.shape[1] - _READINGS

    # The parts of the vector, as views. The integrands are those of each stage of each step.
    first_delayed = states + 4 * steps * means
    first_input = first_delayed + delays * law.depth
    integrands = vector[states:first_delayed]
    past_sources = vector[first_delayed:first_input]
    past_inputs = vector[first_input : first_input + plant.depth]
    plant_state = vector[first_input + plant.depth :]

    # The law's states and then its means, each of which is the quadrature of its integrands.
    x = np.zeros(size)
    for i in range(states):
        x[i] = vector[i]
    for stage in range(4 * steps):
        for i in range(means):
            x[states + i] += _WEIGHTS[stage % 4] * integrands[stage * means + i] / steps

    # What the law delays and what the plant receives, oldest first, with room for the steps to come.
    sources = np.zeros((delays, law.depth + periods * steps))
    for delay in range(delays):
        for j in range(law.depth):
            sources[delay, j] = past_sources[delay * law.depth + j]
    last_source = law.depth - 1
    for j in range(plant.depth):
        inputs[j] = past_inputs[j]
    last_input = plant.depth - 1

    # A step of the plant is `after` = `before` @ matrix, where `before` is its state and then its lagged inputs.
    before = np.zeros(len(plant.matrix))
    after = np.zeros(_READINGS + modes)
    for j in range(len(plant.window)):
        before[0] += plant.window[j] * inputs[last_input - j]
    for i in range(len(plant_state)):
        before[i] = plant_state[i]

    trial = np.zeros(size + delays + 1)  # What the Jacobian acts on: x at a stage, the delayed signals, and Θ.
    rate = np.zeros(size)  # Times the step.
    next_x = np.zeros(size)
    sent = np.zeros(delays + 1)  # The source of each delay, and the command.
    for _ in range(periods):
        for step in range(steps):
            # The plant goes first. It reads only inputs that it has already received.
            for j in range(len(plant.lags)):
                before[modes + j] = inputs[last_input - plant.lags[j]]
            for i in range(_READINGS + modes):
                after[i] = 0.0
            for j in range(len(before)):
                entry = before[j]
                for i in range(_READINGS + modes):
                    after[i] += entry * plant.matrix[j, i]
            for i in range(modes):
                before[i] = after[_READINGS + i]

            for i in range(size):
                trial[i] = x[i]
                next_x[i] = x[i]
            for stage in range(4):
                half_step = (stage + 1) // 2
                trial[size + delays] = after[half_step]
                for delay in range(delays):
                    newest = last_source - law.newest[delay, half_step]
                    trial[size + delay] = 0.0
                    for j in range(len(law.weights)):
                        trial[size + delay] += law.weights[j, delay, half_step] * sources[delay, newest - j]
                for i in range(size):
                    rate[i] = 0.0
                for e in range(law.rate_entries):
                    rate[law.rows[e]] += law.table[2 * step + half_step, e] * trial[law.columns[e]]
                # A mean gains its present integrand, and loses that of one period ago.
                for i in range(means):
                    slot = (4 * step + stage) * means + i
                    integrand = rate[states + i]
                    rate[states + i] = (integrand - integrands[slot]) / steps
                    integrands[slot] = integrand
                for i in range(size):
                    next_x[i] += _WEIGHTS[stage] * rate[i]
                    trial[i] = x[i] + _NEXT_STAGE[stage] * rate[i]
            x, next_x = next_x, x

            # At the end of the step, the law sends its command and feeds its delays.
            for i in range(delays + 1):
                sent[i] = 0.0
            for e in range(law.rate_entries, len(law.rows)):
                column = law.columns[e]
                value = x[column] if column < size else trial[column]
                sent[law.rows[e] - size] += law.table[2 * step + 2, e] * value
            last_input += 1
            inputs[last_input] = sent[delays] + after[_ECHO]
            last_source += 1
            for delay in range(delays):
                sources[delay, last_source] = sent[delay]

    for i in range(states):
        vector[i] = x[i]
    for delay in range(delays):
        for j in range(law.depth):
            past_sources[delay * law.depth + j] = sources[delay, last_source - law.depth + 1 + j]
    for j in range(plant.depth):
        past_inputs[j] = inputs[last_input - plant.depth + 1 + j]
    for i in range(len(plant_state)):
        plant_state[i] = before[i]


@kernel(fastmath={"contract", "reassoc"})
def arnoldi(
    basis: Array, hessenberg: Array, first: int, last: int, periods: int, law: Tangent, plant: SteppedPlant
) -> None:
    """Add the Krylov vectors `first` + 1 to `last` of the map over so many `periods`.

    `basis` has the shape (vectors + 1, `perturbation_size`), and `hessenberg` (vectors + 1, vectors).
    """
    steps = len(law.table) // 2
    inputs = np.zeros(plant.depth + periods * steps)
    length = basis.shape[1]
    for k in range(first, last):
        vector = basis[k + 1]
        for i in range(length):
            vector[i] = basis[k, i]
        advance(vector, periods, law, plant, inputs)
        # Modified Gram–Schmidt, done twice because once loses orthogonality as the Ritz values converge.
        for _ in range(2):
            for j in range(k + 1):
                overlap = 0.0
                for i in range(length):
                    overlap += basis[j, i] * vector[i]
                for i in range(length):
                    vector[i] -= overlap * basis[j, i]
                hessenberg[j, k] += overlap
        square = 0.0
        for i in range(length):
            square += vector[i] ** 2
        norm = np.sqrt(square)
        hessenberg[k + 1, k] = norm
        scale = 1 / norm if square > 0 else 0.0
        for i in range(length):
            vector[i] *= scale

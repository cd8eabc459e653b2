"""Loops with several inputs whose controller is sampled. Each path is then a `Hold`, as one input's plant is."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from es.laws.sampling import hold_correction
from es.linear.holding import Hold, hold_of
from es.several.wiring import Wiring
from solvers.algebra import applied, solve_each
from solvers.linear.pencil import Pencil
from solvers.linear.response import Response
from solvers.parameters import Array, Values, distinct
from solvers.several.response import Coupling
from solvers.several.settings import per_input


def samples_in_period(values: Values, count: int) -> Array:
    """The samples in a period of ω, or 0. `samples_per_period` counts those in a period of the fastest input."""
    return np.asarray(values.get("samples_per_period", 0) * per_input(values, "f", count).max(axis=1))


@dataclass(frozen=True)
class _Entry(Response):
    """A coupled plant from one command, which moves the inputs in `direction`, to the output at an index."""

    output: int

    def pencil(self, points: int | None = None) -> Pencil:
        whole = super().pencil(points)
        row = whole.outputs.start + self.output
        return replace(whole, outputs=slice(row, row + 1))


def _holds_of(wiring: Wiring, samples: int) -> dict[tuple[int, int], Hold]:
    """For a batch of one, from each command to each output that it reaches, by (output, command)."""
    omega = float(wiring.values["omega"][0])
    first = wiring.responses[0]
    if not isinstance(first, Coupling):
        holds = [hold_of(response, omega, samples) for response in wiring.responses]
        return {(i, i): hold._replace(weights=hold.weights / wiring.g0[0, i]) for i, hold in enumerate(holds)}
    of_commands = [vars(replace(first, direction=column)) for column in wiring.mixing.transpose(2, 0, 1)]
    return {
        (i, j): hold_of(_Entry(**of_commands[j], output=i), omega, samples)
        for i, j in np.ndindex(wiring.count, wiring.count)
    }


def with_holds(wiring: Wiring, going: Array) -> Wiring:
    """The sampled members among those `going` get their holds, and send their dithers through them."""
    values = wiring.values
    count = wiring.count
    samples = samples_in_period(values, count)
    omega = values["omega"]
    members = np.flatnonzero(going & (samples > 0))
    if not len(members):
        return wiring
    # Members with the same plants and timing share their holds.
    tables = np.column_stack([omega, samples, wiring.feedback, wiring.mixing.reshape(len(omega), -1)])
    deciding = {str(k): column for k, column in enumerate(tables.T)}
    deciding |= {f"{i}.{key}": v for i, own in enumerate(wiring.responses) for key, v in own.values.items()}
    kinds = distinct(deciding, deciding)[1]

    # The harmonics and the fading plans are treated alike, as waves exp(st).
    harmonics = wiring.sent.shape[2]
    rates = wiring.rates
    sent = np.dstack([wiring.sent, wiring.fading_sent])
    arrival = np.dstack([wiring.arrival, wiring.fading_arrival])
    holds = np.full(len(omega), None)
    of_kind: dict[int, dict[tuple[int, int], Hold]] = {}
    for member in members:
        if kinds[member] not in of_kind:
            of_kind[kinds[member]] = _holds_of(wiring[np.array([member])], int(samples[member]))
        holds[member] = of_kind[kinds[member]]
        waves = 1 + np.flatnonzero(sent[member, :, 1:].any(axis=0))
        turns = rates[member, waves] * 2 * np.pi / (omega[member] * samples[member])  # s times the interval
        # A harmonic past half the sampling rate cannot be sent.
        sent[member][:, waves] *= np.where(np.abs(turns.imag) < np.pi, hold_correction(turns, 1.0), 0)
        passed = np.zeros((len(waves), count, count), complex)
        for (i, j), hold in holds[member].items():
            passed[:, i, j] = hold.transfer(turns)
        as_commands = solve_each(wiring.mixing[[member]], sent[member][None, :, waves])[0]
        arrival[member][:, waves] = applied(passed, as_commands.T).T
    return replace(
        wiring,
        sent=sent[..., :harmonics],
        arrival=arrival[..., :harmonics],
        fading_sent=sent[..., harmonics:],
        fading_arrival=arrival[..., harmonics:],
        holds=holds,
    )


def hold_errors(wiring: Wiring) -> Array:
    """For sampled members, the error of each output for a unit of each command, by (members, outputs, commands)."""
    errors = np.zeros((len(wiring.holds), wiring.count, wiring.count))
    for table, holds in zip(errors, wiring.holds, strict=True):
        for entry, hold in holds.items():
            table[entry] = hold.error
    return errors

"""The periodic orbit by harmonic balance: Newton's method on one period of Z, with the plant's exact P(ikω).

It needs no stability, so it finds the orbits that no run reaches too.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from es.law import Law
from es.objective import Objective
from es.periodic.cascade import Signals, cascade, filtered, map_and_slope
from es.periodic.responses import Responses
from solvers.algebra import solve_each
from solvers.parameters import Array, Values, chunks, take
from solvers.planning.dither import analyse, synthesise
from solvers.status import Status, Verdicts

SAMPLES = (27, 45, 81, 135, 243, 405)
"""Samples of a period at each resolution. An odd number has no harmonic that is known only in part."""

_AIM, _ACCEPTED = 1e-10, 1e-6
_LOST = "no periodic orbit was found near the optimum; lower K, raise omega or a, or check the dither and the model"
_ROUGH = f"the orbit needs more than {SAMPLES[-1] // 2} harmonics; lower K, raise a, or smooth the objective"
_ITERATIONS, _SETBACKS = 16, 2
_RAMP = np.geomspace(1 / 64, 1, 10)
_RAMPED = SAMPLES[0], SAMPLES[2]


@dataclass(frozen=True)
class Balance:
    """A batch of loops at one resolution: Θ is Z filtered by `transfer`, plus the signal with harmonics `drive`.

    `values` holds the law's constants and the map's parameters.
    """

    law: Law
    objective: Objective
    values: Values
    transfer: Array
    drive: Array

    def __getitem__(self, members: Array | slice) -> Balance:
        values = take(self.values, members)
        return replace(self, values=values, transfer=self.transfer[members], drive=self.drive[members])

    def signals(self, Z: Array, tangents: Signals | None = None) -> Signals:
        """All signals of the loop while Z repeats these samples."""
        phase = np.linspace(0, 2 * np.pi, Z.shape[1], endpoint=False)
        found = {name: column[:, None] for name, column in self.values.items()}
        found |= {"Z": Z, "sine": np.sin(phase), "cosine2": np.cos(2 * phase)}
        found["Theta"] = filtered(Z, self.transfer) + synthesise(self.drive, Z.shape[1])
        found["Theta_hat"] = found["Theta"] - found["a"] * found["sine"]
        found["y"], found["y_slope"] = map_and_slope(self.objective)(found)
        cascade(self.law).sweep(found, tangents)
        return found

    def solve(self, guess: Array) -> Array:
        """Z on the orbit next to `guess`, or NaN.

        A saturated command has no slope, so the search starts without the rate limit. Where it fails, the orbit
        is followed from a small gain, at which it lies next to the optimum.
        """
        free = replace(self, law=replace(self.law, clip=False))
        Z = free._newton(guess)
        lost = np.flatnonzero(np.isnan(Z[:, 0]))
        if len(lost) and guess.shape[1] in _RAMPED:
            rest, Z[lost] = free[lost], guess[lost].mean(axis=1, keepdims=True)
            for share in _RAMP:
                Z[lost] = replace(rest, values={**rest.values, "K": share * rest.values["K"]})._newton(Z[lost])
        return self._newton(Z) if self.law.clip else Z

    def _newton(self, guess: Array) -> Array:
        Z, samples = guess.copy(), guess.shape[1]
        unit = np.eye(samples)[None]
        derivative = filtered(unit, 1j * np.arange(samples // 2 + 1))
        active = np.flatnonzero(np.isfinite(Z).all(axis=1))
        smallest, setbacks = np.full(len(Z), np.inf), np.zeros(len(Z), int)
        for _ in range(_ITERATIONS):
            if not len(active):
                break
            part = self if len(active) == len(Z) else self[active]
            tangents = {"Z": unit, "Theta_hat": filtered(unit, part.transfer[:, None])}
            signals = part.signals(Z[active], tangents)
            omega = signals["omega"]
            residual = signals["U"] - omega * ((Z[active] - Z[active, :1]) @ derivative[0])
            jacobian = (omega[:, None] * derivative - tangents["U"]).transpose(0, 2, 1)
            change = solve_each(jacobian, residual[..., None])[..., 0]
            Z[active] += change
            step = np.abs(change).max(axis=1)
            setbacks[active] += step > smallest[active]
            smallest[active] = np.minimum(smallest[active], step)
            active = active[step > 1e-8 * part.values["a"] + 100 * _round_off(signals)]
            Z[active[setbacks[active] > _SETBACKS]] = np.nan
            active = active[setbacks[active] <= _SETBACKS]
        Z[active] = np.nan
        return Z


def resolve(
    law: Law, objective: Objective, values: Values, responses: Responses, verdicts: Verdicts
) -> Iterator[tuple[Array, Signals]]:
    """(members, their signals), each member at the first resolution that holds its orbit. The rest fail."""
    wiring, active = responses.wiring, np.flatnonzero(verdicts.ok)
    arrival = wiring.arrival
    at_rest = ((values["Theta_star"] - arrival[:, 0].real) * wiring.model_gain / wiring.response.gain)[:, None]
    guess, lost = at_rest[active], np.zeros(len(arrival), bool)
    for samples in SAMPLES:
        if not len(active):
            return
        count = samples // 2 + 1
        transfer, drive = responses.transfer(active, count), padded(arrival[active], count)
        balance = Balance(law, objective, take(values, active), transfer, drive)
        start = synthesise(padded(guess, count), samples)
        pieces = chunks(len(active), 2**19 // samples**2)
        signals = balance.signals(np.concatenate([balance[piece].solve(start[piece]) for piece in pieces]))
        dropped = np.abs(arrival[active, count:]).sum(axis=1) / balance.values["a"]
        done = np.maximum(_truncation(signals), dropped) <= (_ACCEPTED if samples == SAMPLES[-1] else _AIM)
        if done.any():
            yield active[done], {name: f[done] if f.ndim == 2 else f for name, f in signals.items()}
        lost[active] = np.isnan(signals["Z"][:, 0])
        guess = np.where(lost[active, None], padded(at_rest[active], count), analyse(signals["Z"], count))[~done]
        active = active[~done]
    verdicts.fail(lost, Status.NOT_CONVERGED, _LOST)
    verdicts.fail(np.isin(np.arange(len(lost)), active), Status.INACCURATE, _ROUGH)


def padded(harmonics: Array, count: int) -> Array:
    """The first `count` harmonics, with zeros for those that are missing."""
    whole = np.zeros((len(harmonics), count), complex)
    whole[:, : harmonics.shape[1]] = harmonics[:, :count]
    return whole


def _round_off(signals: Signals) -> Array:
    """How far rounding errors in Z and y move the orbit."""
    Z, y = signals["Z"], signals["y"]
    return 1e-15 * (np.abs(Z).max(axis=1) + np.abs(y).max(axis=1) * signals["a"][:, 0] / np.ptp(y, axis=1))


def _truncation(signals: Signals) -> Array:
    """The size of the highest harmonics of Z and y, above round-off and relative to the signals' swing."""
    Z, y = signals["Z"], signals["y"]
    top_Z, top_y = (np.abs(analyse(f, Z.shape[1] // 2 + 1)[:, -4:]).max(axis=1) for f in (Z, y))
    return np.maximum(
        (top_Z - _round_off(signals)) / (signals["a"][:, 0] + np.ptp(Z, axis=1)),
        (top_y - 1e-15 * np.abs(y).max(axis=1)) / np.ptp(y, axis=1),
    )

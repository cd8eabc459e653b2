"""The periodic orbit by harmonic balance: Newton's method on one period of Z, with the plant's exact P(ikω).

It needs no stability, so it finds the orbits that no run reaches too.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from es.laws.structure import Structure
from es.linear.wiring import Wiring
from es.objective import Objective
from es.periodic.cascade import Signals, cascade, filtered, map_and_slope, spectrum
from es.periodic.periodicity import PHASE_TIME
from es.periodic.responses import Responses
from solvers.algebra import solve_each
from solvers.parameters import Array, Values, chunks, take
from solvers.planning.dither import synthesise
from solvers.status import Status, Verdicts

SAMPLES = (27, 45, 81, 135, 243, 405)
"""Samples of a period at each resolution. An odd number has no harmonic that is known only in part."""

_AIM = 1e-10
"""The size of the highest harmonics, relative to the signal's swing, at which an orbit is resolved."""

_ACCEPTED = 1e-6
"""The same at the finest resolution."""

_MOST_ITERATIONS = 16
_MOST_SETBACKS = 2
"""Newton's method gives up once more of its steps than this were longer than an earlier one."""

_GAIN_SHARES = np.geomspace(1 / 64, 1, 10)
_CONTINUED_AT = (SAMPLES[0], SAMPLES[2])
"""A lost orbit is followed along these shares of the gain. That is dear, so it is tried at two resolutions only."""

_MOST_ENTRIES = 2**19
"""Of the Jacobians that are held at once."""

_LOST = "no periodic orbit was found near the optimum; {}, raise omega or a, or check the dither and the model"
_ROUGH = f"the orbit needs more than {SAMPLES[-1] // 2} harmonics; {{}}, raise a, or smooth the objective"


@dataclass(frozen=True)
class Balance:
    """A batch of loops at one resolution: Θ is Z filtered by `transfer`, plus the signal with harmonics `drive`.

    `values` holds the law's constants and the map's parameters. An orbit is the samples of the cascade's unknowns,
    of shape (members, unknowns, samples). An `unlimited` loop lacks the law's rate limit.
    """

    law: Structure
    objective: Objective
    values: Values
    transfer: Array
    drive: Array
    unlimited: bool = False

    def __getitem__(self, members: Array | slice) -> Balance:
        values = take(self.values, members)
        return replace(self, values=values, transfer=self.transfer[members], drive=self.drive[members])

    def signals(self, orbit: Array, tangents: Signals | None = None) -> Signals:
        """All signals of the loop while the unknowns repeat these samples."""
        steady = cascade(self.law, self.unlimited)
        samples = orbit.shape[2]
        found = {name: column[:, None] for name, column in self.values.items()}
        found |= dict(zip(steady.unknowns, orbit.transpose(1, 0, 2), strict=True))
        found[PHASE_TIME.name] = np.linspace(0, 2 * np.pi, samples, endpoint=False) / found["omega"]
        found["Theta"] = filtered(found["Z"], self.transfer) + synthesise(self.drive, samples)
        found["y"], found["y_slope"] = map_and_slope(self.objective)(found)
        steady.sweep(found, tangents)
        return found

    def solve(self, guess: Array) -> Array:
        """The orbit next to `guess`, or NaN.

        A saturated command has no slope, so the search starts without the rate limit. Where it fails, the orbit
        is followed from a small gain, at which it lies next to the optimum.
        """
        free = replace(self, unlimited=self.law.limits_rate)
        orbit = free._newton(guess)
        lost = np.flatnonzero(np.isnan(orbit[:, 0, 0]))
        if len(lost) and guess.shape[2] in _CONTINUED_AT and self.law.gain:
            orbit[lost] = free[lost]._continued(guess[lost])
        return self._newton(orbit) if free.unlimited else orbit

    def _continued(self, guess: Array) -> Array:
        """The orbit by continuation in the gain, from the constant at the mean of `guess`."""
        gain = f"law.{self.law.gain}"
        orbit = np.repeat(guess.mean(axis=2, keepdims=True), guess.shape[2], axis=2)
        for share in _GAIN_SHARES:
            weakened = replace(self, values={**self.values, gain: share * self.values[gain]})
            orbit = weakened._newton(orbit)
        return orbit

    def _newton(self, guess: Array) -> Array:
        """The orbit to which Newton's method leads from `guess`; NaN for the members on which it fails."""
        orbit = guess.copy()
        count, unknowns, samples = guess.shape
        steady = cascade(self.law, self.unlimited)
        # Changing each sample of each unknown in turn gives the columns of the Jacobian.
        identity = np.eye(unknowns * samples)[None]
        unit_changes = dict(zip(steady.unknowns, np.split(identity, unknowns, axis=2), strict=True))
        active = np.flatnonzero(np.isfinite(orbit).all(axis=(1, 2)))
        shortest_step = np.full(count, np.inf)
        setbacks = np.zeros(count, int)
        for _ in range(_MOST_ITERATIONS):
            if not len(active):
                break
            part = self if len(active) == count else self[active]
            tangents = {**unit_changes, "Theta": filtered(unit_changes["Z"], part.transfer[:, None])}
            signals = part.signals(orbit[active], tangents)
            imbalances = [steady.imbalance(name, signals, tangents) for name in steady.unknowns]
            residual = np.hstack([own for own, _ in imbalances])
            jacobian = np.concatenate([changes for _, changes in imbalances], axis=2).transpose(0, 2, 1)
            correction = solve_each(jacobian, residual[..., None]).reshape(-1, unknowns, samples)
            orbit[active] -= correction

            # The length of the step, as the change of Z that would be as large.
            units = np.stack(list(steady.units(signals).values()), axis=1)
            step = np.abs(correction / units).max(axis=(1, 2)) * part.values["a"]
            setbacks[active] += step > shortest_step[active]
            shortest_step[active] = np.minimum(shortest_step[active], step)
            active = active[step > 1e-8 * part.values["a"] + 100 * _round_off(signals)]
            is_hopeless = setbacks[active] > _MOST_SETBACKS
            orbit[active[is_hopeless]] = np.nan
            active = active[~is_hopeless]
        orbit[active] = np.nan
        return orbit


def resolve(
    law: Structure, objective: Objective, values: Values, responses: Responses, verdicts: Verdicts
) -> Iterator[tuple[Array, Signals]]:
    """(members, their signals), each member at the first resolution that holds its orbit. The rest fail."""
    arrival = responses.wiring.arrival
    unknowns = cascade(law).unknowns
    at_rest = _at_rest(law, values, responses.wiring)
    active = np.flatnonzero(verdicts.ok)
    guess = at_rest[active]  # As harmonics, so that it carries over to the next resolution.
    lost = np.zeros(len(arrival), bool)
    for samples in SAMPLES:
        if not len(active):
            return
        count = samples // 2 + 1
        transfer = responses.transfer(active, count)
        balance = Balance(law, objective, take(values, active), transfer, drive=padded(arrival[active], count))
        start = synthesise(padded(guess, count), samples)
        together = max(_MOST_ENTRIES // (samples * len(unknowns)) ** 2, 1)
        orbit = np.concatenate([balance[piece].solve(start[piece]) for piece in chunks(len(active), together)])
        signals = balance.signals(orbit)

        dither_left_out = np.abs(arrival[active, count:]).sum(axis=1) / balance.values["a"]
        error = np.maximum(_truncation(signals), dither_left_out)
        done = error <= (_ACCEPTED if samples == SAMPLES[-1] else _AIM)
        if done.any():
            yield active[done], {name: f[done] if f.ndim == 2 else f for name, f in signals.items()}
        lost[active] = np.isnan(signals["Z"][:, 0])
        harmonics = np.stack([spectrum(signals[name]) for name in unknowns], axis=1)
        guess = np.where(lost[active, None, None], padded(at_rest[active], count), harmonics)[~done]
        active = active[~done]
    verdicts.fail(lost, Status.NOT_CONVERGED, _LOST.format(law.lower_gain))
    verdicts.fail(np.isin(np.arange(len(lost)), active), Status.INACCURATE, _ROUGH.format(law.lower_gain))


def _at_rest(law: Structure, values: Values, wiring: Wiring) -> Array:
    """The unknowns of a loop whose mean output is at the optimum, of shape (members, unknowns, 1)."""
    dither_mean = wiring.arrival[:, 0].real
    Z = ((values["Theta_star"] - dither_mean) * wiring.model_gain / wiring.response.gain)[:, None]
    signals = {name: column[:, None] for name, column in values.items()}
    signals |= {"Z": Z, "Theta_0": Z, "Theta": signals["Theta_star"], "y": signals["y_star"]}
    return np.stack([Z, *(start(signals) for start in cascade(law).starts)], axis=1)


def padded(harmonics: Array, count: int) -> Array:
    """The first `count` harmonics, with zeros for those that are missing."""
    whole = np.zeros((*harmonics.shape[:-1], count), complex)
    whole[..., : harmonics.shape[-1]] = harmonics[..., :count]
    return whole


def _round_off(signals: Signals) -> Array:
    """How far rounding errors in Z and y move the orbit."""
    Z = signals["Z"]
    y = signals["y"]
    return 1e-15 * (np.abs(Z).max(axis=1) + np.abs(y).max(axis=1) * signals["a"][:, 0] / np.ptp(y, axis=1))


def _truncation(signals: Signals) -> Array:
    """The size of the highest harmonics of Z and y, above round-off and relative to the signals' swing."""
    Z = signals["Z"]
    y = signals["y"]
    top_Z, top_y = (np.abs(spectrum(signal)[:, -4:]).max(axis=1) for signal in (Z, y))
    of_Z = (top_Z - _round_off(signals)) / (signals["a"][:, 0] + np.ptp(Z, axis=1))
    of_y = (top_y - 1e-15 * np.abs(y).max(axis=1)) / np.ptp(y, axis=1)
    return np.asarray(np.maximum(of_Z, of_y))

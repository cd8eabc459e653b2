"""Simulate loops of one shape, and run some of them again: with other settings, or more finely."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from es.linear.cpu import numba_engine
from es.linear.job import Engine, make_job
from es.linear.shape import LAST_KEPT, OBSERVED, Shape
from es.linear.tables import arrival_times
from es.linear.truncation import reduced
from es.linear.wiring import Wiring
from es.loops import Trajectory
from es.metrics import Record
from es.objective import Objective
from es.resident import Table
from es.settings import NOISES, period_count
from solvers.linear.reduction import Modes
from solvers.parameters import Array, Values, chunks, size, take
from solvers.runtime.vectors import WIDTH

if TYPE_CHECKING:
    from jaxtyping import Float


class Scheme(NamedTuple):
    """Loops that one call of an engine can run. `truncation` is what their `modes` leave out, as a share of a."""

    wiring: Wiring
    shape: Shape
    steps: int
    modes: Modes
    truncation: Float[Array, " members"]

    def of(self, members: Array) -> Scheme:
        return Scheme(self.wiring[members], self.shape, self.steps, self.modes[members], self.truncation[members])

    def halved(self) -> Scheme:
        return self._replace(steps=self.steps // 2)

    def finer(self, modes_too: bool) -> Iterator[tuple[Array, Scheme]]:
        """The members in groups, each with its scheme of twice the steps and of the modes that go with those."""
        values = self.wiring.values
        count = size(values)
        steps = np.full(count, 2.0 * self.steps)
        changes = {"steps_per_period": steps}
        if modes_too:
            changes["plant_modes"] = np.full(count, np.nan)
        doubled = replace(self.wiring, values={**values, **changes})
        for members, modes, truncation in reduced(doubled, np.full(count, self.shape.line), self.shape.law, steps):
            shape = replace(self.shape, pairs=modes.pairs)
            yield members, Scheme(self.wiring[members], shape, 2 * self.steps, modes.of_each(), truncation)


class Run(NamedTuple):
    """What a scheme gave: the period means, the last period of the first `OBSERVED`, and all of them if kept."""

    scheme: Scheme
    means: Table
    last: Sequence[Table]
    kept: Float[Array, "_ members times"]

    def of(self, members: Array) -> Run:
        last = [signal[members] for signal in self.last]
        return Run(self.scheme.of(members), self.means[members], last, self.kept[:, members])

    def signal(self, name: str) -> Table:
        """The last period, with both of its ends."""
        return self.last[OBSERVED.index(name)]

    @property
    def record(self) -> Record:
        return Record(self.means, *map(self.signal, ("Theta", "y", "theta", "H_hat")))

    @property
    def trajectory(self) -> Trajectory:
        values = self.scheme.wiring.values
        steps = self.scheme.steps
        ticks = np.arange(self.kept.shape[2])
        times = np.outer(2 * np.pi / steps / values["omega"], ticks)
        times[ticks > period_count(values)[:, None] * steps] = np.nan
        signals = {name: signal for name, signal in zip(OBSERVED, self.kept, strict=True) if name != "defect"}
        if self.scheme.shape.conditions.delay_swing:
            signals["theta"] = signals["theta"] + _warping(self.scheme.wiring, times)
        return Trajectory(times, **signals)


def _warping(wiring: Wiring, times: Array) -> Array:
    """What the plan for a varying delay adds to θ: it sends each value of the dither in time for its arrival."""
    delay = wiring.response.delay
    waves = wiring.waves
    warped = arrival_times(wiring.values, delay, times) - delay[:, None]
    added = np.zeros_like(times)
    for rate, amplitude in zip(waves.rates.T[1:, :, None], waves.applied.T[1:, :, None], strict=True):
        added += (amplitude * (np.exp(rate * warped) - np.exp(rate * times))).real
    return added


@dataclass(frozen=True)
class Simulator:
    """An engine and a map."""

    engine: Engine
    objective: Objective

    def run(self, scheme: Scheme, keep: bool = False) -> Run:
        """One call of the engine. Lanes that would stay empty repeat the last member."""
        wiring = scheme.wiring
        modes = scheme.modes
        count = size(wiring.values)
        engine = self.engine
        if engine.offload and not engine.offload.take(count):
            engine = numba_engine()
        if engine.padded(count) > count:
            filled = np.minimum(np.arange(engine.padded(count)), count - 1)
            wiring = wiring[filled]
            modes = modes[filled]
        sense = self.objective.sense(wiring.values)
        job = make_job(scheme.shape, wiring, modes, scheme.steps, sense, engine.apply)
        means, last, kept = engine.simulate(scheme.shape, job, self.objective.address, keep)
        return Run(scheme, means[:count], [signal[:count] for signal in last], kept[:, :count])

    def rerun(self, scheme: Scheme, members: Array, changes: Values) -> Record:
        """Some members again, with other values of `Theta_0`, `horizon` or the noise."""
        # Neighbouring lanes run to the longest horizon among them.
        timing = {name: changes.get(name, scheme.wiring.values[name][members]) for name in ("horizon", "omega")}
        periods = period_count(timing)
        order = np.argsort(-periods, kind="stable")
        ordered = _changed(scheme.of(members[order]), take(changes, order))

        # A start from rest is tabulated on half-steps.
        numbers_held = periods.max() * (1 if ordered.wiring.primed.all() else 2 * scheme.steps)
        most_members = max(int(self.engine.most_numbers // numbers_held), WIDTH)
        if len(members) <= most_members:
            return self.run(ordered).record[np.argsort(order)]
        means = np.full((len(members), int(periods.max())), np.nan)
        last = np.empty((LAST_KEPT, len(members), scheme.steps + 1))
        for chunk in chunks(len(order), most_members):
            found = self.run(ordered.of(np.arange(len(order))[chunk]))
            own_means = np.asarray(found.means)[:, : means.shape[1]]
            means[order[chunk], : own_means.shape[1]] = own_means
            last[:, order[chunk]] = list(map(np.asarray, found.last))
        return Run(ordered, means, list(last), kept=last[:, :, :0]).record


def _changed(scheme: Scheme, changes: Values) -> Scheme:
    """The loops with other values of `Theta_0`, `horizon` or the noise."""
    wiring = scheme.wiring
    values = {**wiring.values, **changes}
    start = wiring.start + (values["Theta_0"] - wiring.values["Theta_0"])
    noises = {name: bool(values[name].any()) for name in NOISES}
    shape = replace(scheme.shape, conditions=scheme.shape.conditions._replace(**noises))
    return scheme._replace(wiring=replace(wiring, values=values, start=start), shape=shape)

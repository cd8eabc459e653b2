"""The run of `es.batched.march` in plain XLA, for a GPU. Every array of the members has them on its last axis.

The formulas, the weights of a step and its stages are those of the CPU. What the CPU unrolls over the points of the
grid is a product of matrices here, so that a stage is a few kernels at any resolution.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from es.batched.formulas import Formulas
from es.batched.functions import chebyshev_basis
from es.batched.march import HEADROOM
from es.batched.records import SIGNALS, Job, Members, Results
from es.batched.scheme import QUADRATURE, STAGES, Sums, Weights, next_stage, step_weights
from es.batched.shape import MIDDLE, PLACES, SCALE, TIME, Shape, Steps, Variables, apply_formula
from es.devices import power_of_two
from es.settings import NOISE_HOLDS
from solvers.parameters import Array
from solvers.runtime.accelerator import call_compiled

_HALF_STEPS = np.array([0, 1, 1, 2])
"""How far into its step each stage is taken."""


class Shared(NamedTuple):
    """A `Job` as arrays.

    Attributes:
        middle, scale: of the range of r, and 2 over its width.
        places: ξ, of shape (places, 1).
        reading, gathering, quadrature: those of `Modes`.
        decay: of every state, of shape (states, 1). If any modes turn, it is complex, as in `_Run.paired`.
        clock, holds, tables: as in `Job`.
        opening, regular: the instant of each stage of the first period and of a later one, of shape (steps, stages).
        marks: the steps of the first period that start on a half step of a later one.
    """

    middle: Array
    scale: Array
    places: Array
    reading: Array
    gathering: Array
    quadrature: Array
    decay: Array
    clock: Array
    holds: Array
    tables: Array
    opening: Array
    regular: Array
    marks: Array

    @classmethod
    def of(cls, shape: Shape, job: Job) -> Shared:
        counts = shape.counts
        _, places, reading, gathering, quadrature = np.split(job.numbers, [PLACES, *shape.matrices])
        decay = np.pad(job.decay[: shape.modes], (0, counts.lumped + counts.law))
        if shape.pairs:
            of_pairs = decay[: 2 * shape.pairs].view(complex)
            decay = np.append(np.column_stack([of_pairs, of_pairs.conj()]), decay[2 * shape.pairs :])
        opening_starts = 2 * np.arange(len(job.half_steps) - 1)
        regular_starts = 2 * np.arange(len(job.regular) // 2)
        return cls(
            middle=job.numbers[[MIDDLE]],
            scale=job.numbers[[SCALE]],
            places=places[:, None],
            reading=reading.reshape(shape.read, -1),
            gathering=gathering.reshape(shape.modes, -1),
            quadrature=quadrature,
            decay=decay[:, None],
            clock=job.clock,
            holds=job.holds,
            tables=job.tables,
            opening=opening_starts[:, None] + _HALF_STEPS,
            regular=job.regular[regular_starts[:, None] + _HALF_STEPS],
            marks=np.flatnonzero(job.half_steps[:-1] >= 0),
        )


class _Seen(NamedTuple):
    """What a stage gives besides the rates: the `SIGNALS`, the stiffness, the room, and the law's integrals."""

    signals: jax.Array
    stiffness: jax.Array
    room: jax.Array
    integrals: jax.Array

    def at(self, index: Any) -> _Seen:
        """Some of those that a scan has stacked."""
        return _Seen(*(part[index] for part in self))


class _Progress(NamedTuple):
    """What one period hands to the next.

    Attributes:
        stiffness: at the end of the last step.
        history: the law's integrals at each stage, of shape (steps, stages, integrals, members).
        means, last, extremes: as in `Results`, with the members last.
    """

    states: jax.Array
    stiffness: jax.Array
    history: jax.Array
    means: jax.Array
    last: jax.Array
    extremes: jax.Array


class _Period(NamedTuple):
    """The end of a period; and the mean of Θ, what each step saw at its start, and each stage's integrals."""

    states: jax.Array
    stiffness: jax.Array
    mean: jax.Array
    at_starts: _Seen
    history: jax.Array


def _stacked(rows: Iterable[Any], shape: tuple[int, ...]) -> jax.Array:
    """A formula's results, of which some may be plain numbers."""
    return jnp.stack([jnp.broadcast_to(row, shape) for row in rows])


class _Run(NamedTuple):
    """The loops, while their program is traced."""

    steps: Steps
    shape: Shape
    shared: Shared
    members: Members

    def paired(self, rows: Any) -> Any:
        """The states or their rates, with each pair of modes x and y as x + iy and its twin y + ix."""
        if not self.shape.pairs:
            return rows
        numbers = np.arange(len(rows))
        return lax.complex(rows, rows[np.where(numbers < 2 * self.shape.pairs, numbers ^ 1, numbers)])

    def draws(self, period: Any, instant: Any) -> Any:
        """The noise of the step that starts at an instant of `Job.clock` in a period."""
        streams = self.shape.counts.draws
        hold = period * NOISE_HOLDS + self.shared.holds[instant]
        return [self.members.draws[hold * streams + stream] for stream in range(streams)]

    def with_deviation(self, known: Variables, of_modes: Any, data: Iterable[Any]) -> Variables:
        """Complete w with these `data` at the ends, and take its integrals."""
        steps, shape, shared, _ = self
        counts = shape.counts
        on_grid = (shape.places, of_modes.shape[1])
        read = of_modes + sum(shared.reading[:, shape.modes + i, None] * datum for i, datum in enumerate(data))
        known = known._replace(
            deviations=read[: counts.deviations],
            deviations_here=read[counts.deviations :].reshape(counts.deviations_here, *on_grid),
        )
        integrands = (jnp.broadcast_to(own, on_grid) for own in apply_formula(steps.integrands, known))
        return known._replace(integrals=[shared.quadrature @ own[: shape.points] for own in integrands])

    def rates(self, states: Any, pasts: Any, draws: Any, period: Any, instant: Any) -> tuple[jax.Array, _Seen]:
        """The rate of each state, at an instant of `Job.clock` in a period. The order is that of the CPU's stage."""
        steps, shape, shared, members = self
        counts = shape.counts
        count = states.shape[1]
        on_grid = (shape.places, count)
        phase, sine, cosine = shared.clock[instant]
        modes, lumped, law = jnp.split(states, [shape.modes, shape.modes + counts.lumped])
        known = Variables(*([0.0] * number for number in counts))._replace(
            clock=[(period + phase) * members.period[0], sine, cosine],
            lumped=lumped,
            law=law,
            pasts=pasts,
            draws=draws,
            constants=members.constants,
        )
        known = known._replace(command=apply_formula(steps.command, known))
        Z, U, _ = known.command

        bases = chebyshev_basis((Z - shared.middle) * shared.scale, U * shared.scale, shape.terms)
        series = (shared.tables[instant].T @ members.blend).reshape(-1, shape.terms, count)
        planned, moved = (
            sum((series[:, term] * basis[term] for term in range(1, shape.terms)), series[:, 0] * basis[0])
            for basis in bases
        )
        known = known._replace(
            planned=planned[: counts.planned],
            moved=moved[: counts.moved],
            place=[shared.places],
            planned_here=planned[counts.planned :].reshape(-1, *on_grid),
            moved_here=moved[counts.planned :].reshape(-1, *on_grid)[: counts.moved_here],
        )

        of_modes = shared.reading[:, : shape.modes] @ modes
        data: Iterable[Any] = ()
        for _ in range(shape.sweeps):
            data = apply_formula(steps.data, self.with_deviation(known, of_modes, data))
        known = self.with_deviation(known, of_modes, data)
        (Theta,) = apply_formula(steps.output, known)
        known = known._replace(measured=[Theta, 0.0])
        H_hat, deviation, *lumped_rates = apply_formula(steps.lumped, known)

        stiffness, room, *parts = (jnp.broadcast_to(result, on_grid) for result in apply_formula(steps.point, known))
        # At the ends only the fluxes count, and a source need not even be finite.
        is_inside = np.arange(shape.places)[:, None] < shape.points
        parts[: counts.moved_here] = [jnp.where(is_inside, source, 0.0) for source in parts[: counts.moved_here]]
        mode_rates = shared.gathering @ jnp.concatenate(parts)
        seen = _Seen(
            signals=_stacked([Theta, Z, H_hat, deviation], (count,)),
            stiffness=stiffness[: shape.points].max(axis=0, initial=0.0),
            room=room[: shape.points].min(axis=0),
            integrals=states[len(states) - counts.pasts :],
        )
        return jnp.concatenate([mode_rates, _stacked(lumped_rates, (count,))]), seen

    def step(self, states: Any, weights: Weights, pasts: Any, period: Any, instants: Any) -> tuple[jax.Array, _Seen]:
        """One step, and what each of its stages saw. They are a loop, so that a stage is compiled once."""

        def one_stage(carry: Any, given: Any) -> tuple[Any, _Seen]:
            states, sums = carry
            stage, own_pasts, instant = given
            rates, seen = self.rates(states.real, own_pasts, draws, period, instant)
            forcing = self.paired(rates) + weights.decay * states
            outcomes = [next_stage(number, weights, states, forcing, sums) for number in range(STAGES)]
            return jax.tree.map(partial(lax.select_n, stage), *outcomes), seen

        draws = self.draws(period, instants[0])
        states = self.paired(states)
        unset = Sums(states, states, states)
        (states, _), seen = lax.scan(one_stage, (states, unset), (jnp.arange(STAGES), pasts, instants))
        return states.real, seen

    def period(self, states: Any, stiffness: Any, pasts: Any, period: Any, instants: Any) -> _Period:
        """The steps whose stages are at `instants`, where the law reads `pasts` as its integrals of a period ago."""
        phases = self.shared.clock[instants, TIME]
        shares = phases[:, -1] - phases[:, 0]

        def one_step(carry: Any, given: Any) -> tuple[Any, Any]:
            states, frozen, stiffness, mean = carry
            share, own_pasts, own_instants = given
            frozen = jnp.where(stiffness > frozen, HEADROOM * stiffness, frozen)
            weights = step_weights(frozen * self.shared.decay, share * self.members.period, jnp)
            states, seen = self.step(states, weights, own_pasts, period, own_instants)
            mean += share * sum(weight * seen.signals[stage, 0] for stage, weight in enumerate(QUADRATURE))
            return (states, frozen, seen.stiffness[-1], mean), (seen.at(0), seen.integrals)

        zero = jnp.zeros_like(stiffness)
        carry, recorded = lax.scan(one_step, (states, zero, stiffness, zero), (shares, pasts, instants))
        states, _, stiffness, mean = carry
        return _Period(states, stiffness, mean, *recorded)

    def reported(self, before: _Progress, period: Any, run: _Period, samples: Any) -> _Progress:
        """Enter a period that has just ended, with the `samples` of its signals. Its last one is still to be taken."""
        _, closing = self.rates(run.states, before.history[0, 0], self.draws(period + 1, 0), period + 1, 0)
        commands = jnp.concatenate([run.at_starts.signals[:, 1], closing.signals[None, 1]])
        low, high, room = before.extremes
        extremes = [
            jnp.minimum(low, commands.min(axis=0)),
            jnp.maximum(high, commands.max(axis=0)),
            jnp.minimum(room, jnp.minimum(run.at_starts.room.min(axis=0), closing.room)),
        ]
        is_running = period < self.members.periods
        return before._replace(
            states=run.states,
            stiffness=run.stiffness,
            means=before.means.at[period].set(run.mean),
            last=jnp.where(is_running, jnp.concatenate([samples, closing.signals[None]]), before.last),
            extremes=jnp.where(is_running, jnp.stack(extremes), before.extremes),
        )

    def first_period(self, most_periods: int) -> _Progress:
        """It has finer steps of its own, since the start is a jump."""
        shared = self.shared
        start = jnp.asarray(self.members.start)
        count = start.shape[1]
        integrals = start[len(start) - self.shape.counts.pasts :]
        # Before t = 0 the integrals grew evenly from zero.
        pasts = shared.clock[shared.opening, TIME][..., None, None] * integrals
        _, at_rest = self.rates(start, pasts[0, 0], self.draws(0, 0), 0, 0)
        run = self.period(start, at_rest.stiffness, pasts, 0, shared.opening)

        marked = run.at_starts.at(shared.marks)
        at_half_steps = jnp.concatenate([marked.integrals, run.states[None, len(start) - len(integrals) :]])
        steps = len(shared.regular)
        blank = _Progress(
            states=start,
            stiffness=at_rest.stiffness,
            history=at_half_steps[2 * np.arange(steps)[:, None] + _HALF_STEPS],
            means=jnp.zeros((most_periods, count)),
            last=jnp.zeros((steps + 1, SIGNALS, count)),
            extremes=_stacked([jnp.inf, -jnp.inf, jnp.inf], (count,)),
        )
        return self.reported(blank, 0, run, marked.signals[::2])

    def later_period(self, period: Any, before: _Progress) -> _Progress:
        """The law reads its integrals at the same stage of the period before."""
        run = self.period(before.states, before.stiffness, before.history, period, self.shared.regular)
        handed_on = before._replace(history=run.history)
        return self.reported(handed_on, period, run, run.at_starts.signals)


@cache
def program_for(formulas: Formulas, shape: Shape, most_periods: int) -> Callable[[Shared, Members], Any]:
    """The function that runs the members, and gives the `means`, `last` and `extremes` of their `Results`."""
    namespace: dict[str, Any] = {"numpy": jnp, "choose": jnp.where}
    exec(formulas.source, namespace)
    steps = Steps(*(namespace[name] for name in Steps._fields))

    def program(shared: Shared, members: Members) -> tuple[jax.Array, jax.Array, jax.Array]:
        run = _Run(steps, shape, shared, members)
        end = lax.fori_loop(1, members.periods.max(), run.later_period, run.first_period(most_periods))
        return end.means.T, end.last.transpose(1, 2, 0), end.extremes

    return program


def march(gpu: jax.Device, formulas: Formulas, shape: Shape, job: Job, members: Members, results: Results) -> None:
    """Run the members, and enter them in `results`."""
    count = len(members.targets)
    periods = int(members.periods.max())
    filled = np.minimum(np.arange(power_of_two(count)), count - 1)
    arguments = (Shared.of(shape, job), Members(*(part[..., filled] for part in members)))
    program = program_for(formulas, shape, power_of_two(periods))
    means, last, extremes = map(np.asarray, call_compiled(program, *jax.device_put(arguments, gpu)))
    results.means[members.targets, :periods] = means[:count, :periods]
    results.last[:, members.targets] = last[:, :count]
    results.extremes[:, members.targets] = extremes[:, :count]

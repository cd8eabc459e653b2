"""The run of `es.batched.march` in plain XLA, for a GPU. Every array of the members has them on its last axis.

The formulas, their order, the weights of a step and its stages are those of the CPU.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from es.batched.formulas import Formulas
from es.batched.march import HEADROOM
from es.batched.records import SIGNALS, Members, NonlinearJob, Results
from es.batched.scheme import QUADRATURE, STAGES, Sums, Weights, next_stage, step_weights
from es.batched.shape import TIME, Shape, Steps
from es.batched.xla_stage import Grid, Seen, Stage, stacked
from es.devices import power_of_two
from es.settings import NOISE_HOLDS
from solvers.parameters import Array
from solvers.runtime.accelerator import call_compiled

if TYPE_CHECKING:
    from jaxtyping import Float, Inexact, Int

_HALF_STEPS = np.array([0, 1, 1, 2])
"""How far into its step each stage is taken."""

_UNROLLS_STAGES = {"gpu": True, "cpu": False}
"""Four stages in one piece take longer to compile, but are a third fewer kernels, which a GPU must launch."""

_Index = jax.Array | int


class Shared(NamedTuple):
    """A `NonlinearJob` as arrays.

    Attributes:
        decay: of every state. If any modes turn, it is complex, as in `_Run.paired`.
        clock, holds, tables: as in `NonlinearJob`.
        opening, regular: the instant of each stage of the first period, and of a later one.
        marks: the steps of the first period that start on a half step of a later one.
    """

    grid: Grid
    decay: Inexact[Array, "states 1"]
    clock: Float[Array, "instants 3"]
    holds: Int[Array, " instants"]
    tables: Float[Array, "instants nodes coefficients"]
    opening: Int[Array, "first_steps stages"]
    regular: Int[Array, "steps stages"]
    marks: Int[Array, " half_steps"]

    @classmethod
    def of(cls, shape: Shape, job: NonlinearJob) -> Shared:
        decay = np.pad(job.decay[: shape.modes], (0, shape.counts.lumped + shape.counts.law))
        if shape.pairs:
            of_pairs = decay[: 2 * shape.pairs].view(complex)
            decay = np.append(np.column_stack([of_pairs, of_pairs.conj()]), decay[2 * shape.pairs :])
        opening_starts = 2 * np.arange(len(job.half_steps) - 1)
        regular_starts = 2 * np.arange(len(job.regular) // 2)
        return cls(
            grid=Grid.of(shape, job),
            decay=decay[:, None],
            clock=job.clock,
            holds=job.holds,
            tables=job.tables,
            opening=opening_starts[:, None] + _HALF_STEPS,
            regular=job.regular[regular_starts[:, None] + _HALF_STEPS],
            marks=np.flatnonzero(job.half_steps[:-1] >= 0),
        )


class _Progress(NamedTuple):
    """What one period hands to the next.

    Attributes:
        stiffness: at the end of the last step.
        history: the law's integrals at each stage.
        means, last, extremes: as in `Results`.
    """

    states: Float[jax.Array, "states members"]
    stiffness: Float[jax.Array, " members"]
    history: Float[jax.Array, "steps stages integrals members"]
    means: Float[jax.Array, "periods members"]
    last: Float[jax.Array, "samples signals members"]
    extremes: Float[jax.Array, "3 members"]


class _Carried(NamedTuple):
    """What one step hands to the next.

    Attributes:
        frozen: the stiffness for which its weights were found.
        stiffness: at its end.
        mean: of Θ over the period, so far.
    """

    states: Float[jax.Array, "states members"]
    frozen: Float[jax.Array, " members"]
    stiffness: Float[jax.Array, " members"]
    mean: Float[jax.Array, " members"]


class _Period(NamedTuple):
    """The end of a period, what each of its steps saw at its start, and the integrals at each stage."""

    end: _Carried
    at_starts: Seen
    history: Float[jax.Array, "steps stages integrals members"]


class _Run(NamedTuple):
    """The loops, while their program is traced."""

    steps: Steps
    shape: Shape
    shared: Shared
    members: Members
    is_unrolled: bool

    def paired(self, rows: jax.Array) -> jax.Array:
        """The states or their rates, with each pair of modes x and y as x + iy and its twin y + ix."""
        if not self.shape.pairs:
            return rows
        numbers = np.arange(len(rows))
        return lax.complex(rows, rows[np.where(numbers < 2 * self.shape.pairs, numbers ^ 1, numbers)])

    def draws(self, period: _Index, instant: _Index) -> list[Array]:
        """The noise of the step that starts at an instant of `NonlinearJob.clock` in a period."""
        streams = self.shape.counts.draws
        hold = period * NOISE_HOLDS + self.shared.holds[instant]
        return [self.members.draws[hold * streams + stream] for stream in range(streams)]

    def rates(
        self, states: jax.Array, pasts: jax.Array, draws: list[Array], period: _Index, instant: _Index
    ) -> tuple[jax.Array, Seen]:
        """The rate of each state, at an instant of `NonlinearJob.clock` in a period."""
        steps, shape, shared, members, _ = self
        phase, sine, cosine = shared.clock[instant]
        clock = [(period + phase) * members.period[0], sine, cosine]
        return Stage(steps, shape, shared.grid, members, shared.tables[instant], states, clock, pasts, draws).rates()

    def step(
        self, states: jax.Array, weights: Weights, pasts: jax.Array, period: _Index, instants: jax.Array
    ) -> tuple[jax.Array, Seen]:
        """One step, and what each of its stages saw."""

        def one_stage(carry: tuple[jax.Array, Sums], given: tuple[Any, ...]) -> tuple[tuple[jax.Array, Sums], Seen]:
            states, sums = carry
            stage, own_pasts, instant = given
            rates, seen = self.rates(states.real, own_pasts, draws, period, instant)
            forcing = self.paired(rates) + weights.decay * states
            outcomes = [next_stage(number, weights, states, forcing, sums) for number in range(STAGES)]
            return jax.tree.map(partial(lax.select_n, stage), *outcomes), seen

        draws = self.draws(period, instants[0])
        states = self.paired(states)
        unset = Sums(states, states, states)
        (states, _), seen = lax.scan(
            one_stage, (states, unset), (jnp.arange(STAGES), pasts, instants), unroll=self.is_unrolled
        )
        return states.real, seen

    def period(
        self, states: jax.Array, stiffness: jax.Array, pasts: jax.Array, period: _Index, instants: Array
    ) -> _Period:
        """The steps whose stages are at `instants`, where the law reads `pasts` as its integrals of a period ago."""
        phases = self.shared.clock[instants, TIME]
        shares = phases[:, -1] - phases[:, 0]

        def one_step(before: _Carried, given: tuple[Any, ...]) -> tuple[_Carried, tuple[Seen, jax.Array]]:
            share, own_pasts, own_instants = given
            frozen = jnp.where(before.stiffness > before.frozen, HEADROOM * before.stiffness, before.frozen)
            weights = step_weights(frozen * self.shared.decay, share * self.members.period, jnp)
            states, seen = self.step(before.states, weights, own_pasts, period, own_instants)
            Theta = sum(weight * seen.signals[stage, 0] for stage, weight in enumerate(QUADRATURE))
            after = _Carried(states, frozen, seen.stiffness[-1], before.mean + share * Theta)
            return after, (seen.at(0), seen.integrals)

        zero = jnp.zeros_like(stiffness)
        start = _Carried(states, frozen=zero, stiffness=stiffness, mean=zero)
        end, recorded = lax.scan(one_step, start, (shares, pasts, instants))
        return _Period(end, *recorded)

    def reported(self, before: _Progress, period: _Index, run: _Period, samples: jax.Array) -> _Progress:
        """Enter a period that has just ended, with the `samples` of its signals. Its last one is still to be taken."""
        _, closing = self.rates(run.end.states, before.history[0, 0], self.draws(period + 1, 0), period + 1, 0)
        commands = jnp.concatenate([run.at_starts.signals[:, 1], closing.signals[None, 1]])
        low, high, room = before.extremes
        extremes = [
            jnp.minimum(low, commands.min(axis=0)),
            jnp.maximum(high, commands.max(axis=0)),
            jnp.minimum(room, jnp.minimum(run.at_starts.room.min(axis=0), closing.room)),
        ]
        is_running = period < self.members.periods
        return before._replace(
            states=run.end.states,
            stiffness=run.end.stiffness,
            means=before.means.at[period].set(run.end.mean),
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
        at_half_steps = jnp.concatenate([marked.integrals, run.end.states[None, len(start) - len(integrals) :]])
        steps = len(shared.regular)
        blank = _Progress(
            states=start,
            stiffness=at_rest.stiffness,
            history=at_half_steps[2 * np.arange(steps)[:, None] + _HALF_STEPS],
            means=jnp.zeros((most_periods, count)),
            last=jnp.zeros((steps + 1, SIGNALS, count)),
            extremes=stacked([jnp.inf, -jnp.inf, jnp.inf], count),
        )
        return self.reported(blank, 0, run, marked.signals[::2])

    def later_period(self, period: jax.Array, before: _Progress) -> _Progress:
        """The law reads its integrals at the same stage of the period before."""
        run = self.period(before.states, before.stiffness, before.history, period, self.shared.regular)
        handed_on = before._replace(history=run.history)
        return self.reported(handed_on, period, run, run.at_starts.signals)


@cache
def program_for(
    formulas: Formulas, shape: Shape, most_periods: int, is_unrolled: bool
) -> Callable[[Shared, Members], tuple[jax.Array, ...]]:
    """The function that runs the members, and gives the `means`, `last` and `extremes` of their `Results`."""
    namespace: dict[str, Any] = {"numpy": jnp, "choose": jnp.where}
    exec(formulas.source, namespace)
    steps = Steps(*(namespace[name] for name in Steps._fields))

    def program(shared: Shared, members: Members) -> tuple[jax.Array, jax.Array, jax.Array]:
        run = _Run(steps, shape, shared, members, is_unrolled)
        end = lax.fori_loop(1, members.periods.max(), run.later_period, run.first_period(most_periods))
        return end.means.T, end.last.transpose(1, 2, 0), end.extremes

    return program


def march(
    gpu: jax.Device, formulas: Formulas, shape: Shape, job: NonlinearJob, members: Members, results: Results
) -> None:
    """Run the members, and enter them in `results`."""
    count = len(members.targets)
    periods = int(members.periods.max())
    filled = np.minimum(np.arange(power_of_two(count)), count - 1)
    arguments = (Shared.of(shape, job), Members(*(part[..., filled] for part in members)))
    program = program_for(formulas, shape, power_of_two(periods), _UNROLLS_STAGES[gpu.platform])
    means, last, extremes = map(np.asarray, call_compiled(program, *jax.device_put(arguments, gpu)))
    results.means[members.targets, :periods] = means[:count, :periods]
    results.last[:, members.targets] = last[:, :count]
    results.extremes[:, members.targets] = extremes[:, :count]

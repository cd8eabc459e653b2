"""Diffrax on the ES loop, stepped by hand: equal steps of Tsit5, without any control of the error.

Diffrax has no solver for delays, so this is the only way in which it can run `transport` or the period means of the
default law: past steps are kept in a ring, and interpolated. It is also faster than `diffeqsolve` under `vmap`. Time
is the dither's phase, so the members of a chunk form one system and share their steps and their sines. Members lie
along the last axis of every array, which lets XLA use vector instructions.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from math import ceil
from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from bench.peers.diffrax_loop import Model, RealModes, in_chunks
from solvers import Array, Values

_STABLE_STEP = 3.45
"""The longest step, in time constants of the fastest mode. Tsit5 is stable on the negative axis up to 3.5."""

_NODES = np.array([-1.0, 0.0, 1.0])[:, None]
_POWERS = np.arange(5, -1, -1)
_HERMITE = np.linalg.inv(np.vstack([_NODES**_POWERS, _POWERS * _NODES ** np.maximum(_POWERS - 1, 0)]))
"""From the values and then the slopes at three steps in a row, to the coefficients of the quintic that has them."""

Recall = Callable[[jax.Array | float], jax.Array]
"""A delayed signal, as a function of how far into the present step the time lies."""


class _Loop(NamedTuple):
    """The settings of the members, under the names of `es.seek`. `tau` is the plant's mean lag."""

    omega: jax.Array
    a: jax.Array
    K: jax.Array
    c: jax.Array
    omega_h: jax.Array
    omega_l: jax.Array
    rate_limit: jax.Array
    tau: jax.Array
    H: jax.Array
    Theta_star: jax.Array
    Theta_0: jax.Array

    def y(self, Theta: jax.Array) -> jax.Array:
        """The map less y*, which the washout cancels."""
        return self.H / 2 * (Theta - self.Theta_star) ** 2


class _Signals(NamedTuple):
    """What a law reads: sin ωt, the plant's response to z = Z − Θ₀, y less its washout, and the period means."""

    sine: jax.Array
    response: jax.Array
    washed: jax.Array
    means: jax.Array


def _washout(loop: _Loop, state: jax.Array, signals: _Signals) -> list[jax.Array]:
    """The rates of z, U and the washout's η."""
    z, U, _ = state
    sine, response, washed, _ = signals
    gradient = 2 / loop.a * sine * washed
    hessian = -8 / loop.a**2 * (1 - 2 * sine**2) * washed
    command = loop.K * (gradient + hessian * (z - response))
    return [U, loop.c * (command - U), loop.omega_h * washed]


def _default(loop: _Loop, state: jax.Array, signals: _Signals) -> list[jax.Array]:
    """The rates of z, U, η, Ĥ, m₁, m₂ and b, and of the three integrals whose growth over a period gives the means."""
    z, U, _, hessian, m1, m2, b = state[:7]
    sine, response, washed, (gradient, raw_hessian, out) = signals
    T = loop.tau + np.pi / loop.omega
    g1 = 1 + (loop.omega_h / loop.omega) ** 2
    g2 = (3 + g1) / 4
    limit = loop.rate_limit * loop.a * loop.omega
    command = jnp.clip(loop.K * (g1 * gradient + hessian * (z - out - b)), -limit, limit)
    frequency = loop.omega / (2 * np.pi)
    return [
        U,
        loop.c * (command - U),
        loop.omega_h * washed,
        loop.omega_l * (g2 * raw_hessian - hessian),
        2 / T * (z - m1),
        2 / T * (m1 - m2),
        (m2 - out - b) / (2 * T),
        frequency * 2 / loop.a * sine * washed,
        frequency * -8 / loop.a**2 * (1 - 2 * sine**2) * washed,
        frequency * response,
    ]


class _Law(NamedTuple):
    """A law for a maximum. Its states start with z, U and η, and end with the integrals for its `means`."""

    rates: Callable[[_Loop, jax.Array, _Signals], list[jax.Array]]
    states: int
    means: int


_LAWS = {"washout": _Law(_washout, 3, 0), "default": _Law(_default, 10, 3)}


class _Carry(NamedTuple):
    """What a step hands on. A ring has the shape (past steps, value and slope, signals, members)."""

    state: jax.Array
    solver_state: tuple[bool | jax.Array | np.ndarray, jax.Array] | None
    commands: jax.Array
    integrals: jax.Array


def _recall(ring: jax.Array, step: jax.Array, lag: jax.Array) -> Recall:
    """The signals of a ring, `lag` steps earlier. The lag is one number, or one for each member."""
    whole = jnp.floor(lag).astype(int)
    places = [(step - whole + offset) % len(ring) for offset in (-1, 0, 1)]
    if lag.ndim:
        window = [
            jnp.take_along_axis(ring, place[None, None, None], 0, mode="promise_in_bounds")[0] for place in places
        ]
    else:
        window = [ring[place] for place in places]
    known = [entry[0] for entry in window] + [entry[1] for entry in window]
    coefficients = jnp.tensordot(_HERMITE, jnp.stack(known), 1)
    return lambda share: jnp.polyval(coefficients, share - (lag - whole), unroll=6)


def _march(
    law: _Law, plant: RealModes | None, ring: int, periods: int, samples: int, table: jax.Array, stride: jax.Array
) -> jax.Array:
    """Θ at `samples` phases of each period, which are `stride` steps apart, in the shape (members, times)."""
    loop = _Loop(*table.T)
    solver = diffrax.Tsit5()
    steps = samples * stride
    h = 2 * np.pi / steps
    integrals = slice(law.states - law.means, law.states)

    def response_at(step: jax.Array, carry: _Carry) -> Callable[[jax.Array, jax.Array | float], jax.Array]:
        if plant:
            return lambda state, _: plant.output(state[0], state[1], state[law.states :].T)
        delayed = _recall(carry.commands, step, loop.tau * loop.omega / h)
        return lambda _, share: delayed(share)[0]

    def term_at(step: jax.Array, carry: _Carry) -> diffrax.ODETerm:
        response_of = response_at(step, carry)
        a_period_ago = _recall(carry.integrals, step, steps)

        def rate(phase: jax.Array, state: jax.Array, _: None) -> jax.Array:
            share = phase / h - step
            sine = jnp.sin(phase)
            response = response_of(state, share)
            washed = loop.y(loop.Theta_0 + response + loop.a * sine) - state[2]
            signals = _Signals(sine, response, washed, state[integrals] - a_period_ago(share))
            rates = law.rates(loop, state[: law.states], signals)
            if plant:
                rates.extend(plant.rate(state[0], state[law.states :].T).T)
            return jnp.stack(rates) / loop.omega

        return diffrax.ODETerm(rate)  # type: ignore[arg-type]

    def advance(step: jax.Array, carry: _Carry) -> _Carry:
        state, _, stages, solver_state, _ = solver.step(
            term_at(step, carry), step * h, (step + 1) * h, carry.state, None, carry.solver_state, made_jump=False
        )
        # Tsit5's last stage is the slope at the end of the step.
        newest = jnp.stack([state, stages["k"][-1]])
        place = (step + 1) % ring
        commands = carry.commands if plant else carry.commands.at[place].set(newest[:, :1])
        return _Carry(state, solver_state, commands, carry.integrals.at[place].set(newest[:, integrals]))

    def sample(carry: _Carry, first: jax.Array) -> tuple[_Carry, jax.Array]:
        now = first + stride
        carry = jax.lax.fori_loop(first, now, advance, carry)
        return carry, loop.Theta_0 + response_at(now, carry)(carry.state, 0.0) + loop.a * jnp.sin(now * h)

    count = len(table)
    modes = len(plant.poles) if plant else 0
    start = jnp.zeros((law.states + modes, count)).at[2].set(loop.y(loop.Theta_0))
    carry = _Carry(start, None, jnp.zeros((ring, 2, 0 if plant else 1, count)), jnp.zeros((ring, 2, law.means, count)))
    carry = carry._replace(solver_state=solver.init(term_at(jnp.array(0), carry), 0.0, h, start, None))
    _, Theta = jax.lax.scan(sample, carry, stride * jnp.arange(periods * samples))
    return jnp.vstack([loop.Theta_0, Theta]).T


@cache
def _program(
    law: str, model: Model | None, modes: int, ring: int, periods: int, samples: int
) -> Callable[[jax.Array, jax.Array], jax.Array]:
    plant = RealModes.of(model(modes)) if model else None
    return partial(_march, _LAWS[law], plant, ring, periods, samples)


def stepped_loops(
    values: Values, law: str, model: Model | None, modes: int, stride: int, periods: int, samples: int, chunk: int
) -> Array:
    """Θ at `samples` phases of each period, with `stride` steps between them, or as many as the plant's modes need.

    With no `model` the plant is a delay of `tau`, which must be two steps or more.
    """
    omega = values["omega"]
    # The washout law lacks two of the settings, and does not read them.
    table = np.stack([values.get(name, np.full(len(omega), np.nan)) for name in _Loop._fields], axis=1)
    fastest = np.abs(model(modes).poles).max() if model else 0.0

    def stable_stride(rows: Array) -> np.int64:
        interval = 2 * np.pi / (samples * _Loop(*rows.T).omega.min())
        return np.int64(max(stride, ceil(interval * fastest / _STABLE_STEP)))

    periods_held = 1 if model else max(1, (values["tau"] * omega).max() / (2 * np.pi))
    ring = 1 << int(periods_held * samples * stable_stride(table) + 3).bit_length()
    program = _program(law, model, modes, ring, periods, samples)
    return in_chunks(program, table, values["horizon"], stable_stride, chunk)

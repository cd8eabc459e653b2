"""Diffrax on the ES loop of `burgers` under the washout law, which needs no period mean.

It gets all that our batched loops have but their time steps: the planned motion p, the deviation from it, and the modes
of a small grid. Its explicit steps are bound by the stiffest modes, so those may be slowed, which makes it faster
still. With steps so bound, Bosh3 needs fewer evaluations than Tsit5, and constant steps fewer than adaptive ones.

Time is the dither's phase. The solver is either called through `diffeqsolve` under `vmap`, or stepped by hand on a
chunk of members that form one system, along the last axis of every array.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from es.batched.group import Group, Span
from es.batched.lattice import lattices
from es.batched.modes import modes_of
from es.batched.reference import reference
from solvers import Array, collocation
from solvers.parameters import take
from solvers.runtime.accelerator import call_compiled, devices
from solvers.runtime.hardware import thread_count
from solvers.system.discretisation import discretise
from solvers.system.normal_form import Term

_TERMS = 4
_HARMONICS = 4
"""Of p, in r and in t."""

_CHUNK = 64

_OPENING = np.pi / 4
"""Up to this phase after the jump at the start, steps are short and no mode is slowed."""

_STABLE = 2.4
_FINE = 0.5
"""The step times the fastest decay, after the opening and in it. Bosh3 is stable below 2.51."""


class Members(NamedTuple):
    """With the members last. `waves` holds p and its slope by harmonic, term in r and point; `start` the states."""

    omega: Any
    a: Any
    K: Any
    c: Any
    omega_h: Any
    H: Any
    Theta_star: Any
    waves: Any
    start: Any


class Grid(NamedTuple):
    """What the members share: the range of r, the matrices and decays of `Modes`, and how far each mode is `slowed`."""

    span: Any
    reading: Any
    analysis: Any
    decay: Any
    slowed: Any


def problem(group: Group, span: Span, points: int, fastest: float) -> tuple[Members, Grid]:
    """The loops on so many `points`, with no mode decaying faster than `fastest`."""
    values = group.values
    grid = discretise(group.plant.system, points)
    read = [Term(0, place=group.plant.system.terms[group.form.outputs[0]].place), Term(0), Term(0, 1)]
    modes = modes_of(group.form, grid, {**take(values, [0]), "r": values["Theta_star"][:1]}, read)
    (lattice,) = lattices(values, group.dither_keys, 5)
    motion = reference(group.plant, lattice.nodes, span, _TERMS, 1, 17)
    on_nodes = np.concatenate([motion.harmonics(term, grid.points) for term in read[1:]], axis=2)
    p = np.tensordot(lattice.weights, on_nodes, 1)
    waves = np.concatenate([p.real[..., :_HARMONICS], -p.imag[..., 1:_HARMONICS]], axis=3)

    Theta_0 = values["Theta_0"]
    basis = collocation.chebyshev_basis((Theta_0 - span[0]) / (span[1] - span[0]), _TERMS)
    deviation = Theta_0 - np.einsum("mt,mtp->pm", basis, p.real.sum(axis=3)[:, :, :points])
    y = values["H"] / 2 * (Theta_0 - values["Theta_star"]) ** 2
    start = np.vstack([Theta_0, np.zeros(len(group)), y, modes.analysis @ deviation])
    settings = {name: values[name] for name in Members._fields[:-2]}
    members = Members(**settings, waves=waves.transpose(3, 1, 2, 0), start=start)
    slowed = np.minimum(1, fastest / modes.decay)
    return members, Grid(np.array(span), modes.reading[:, :points], modes.analysis, modes.decay, slowed)


def _combined(weights: Sequence[Any], rows: Any) -> Any:
    """XLA fuses this sum. As a product of matrices that differ between members, it would be far slower."""
    return sum(weight * row for weight, row in zip(weights, rows, strict=True))


def _term(own: Members, grid: Grid, is_slowed: bool) -> diffrax.ODETerm:
    """The rates of Z, U, the washout and the modes, for one member or for a chunk."""
    low, high = grid.span
    points = len(grid.decay)

    def rate(phase: Any, state: Any, _: Any) -> Any:
        Z, U, eta = state[:3]
        modes = state[3:]
        sine = jnp.sin(phase)
        cosine = jnp.cos(phase)
        double = 1 - 2 * sine**2
        turns = [1.0, cosine, double, cosine * (2 * double - 1), sine, 2 * sine * cosine, sine * (2 * double + 1)]
        x = (2 * Z - low - high) / (high - low)
        series = _combined(turns, own.waves)
        p, p_x = jnp.split(_combined([1.0, x, 2 * x**2 - 1, 4 * x**3 - 3 * x], series), 2)
        p_r = _combined([1.0, 4 * x, 12 * x**2 - 3], series[1:, :points]) * (2 / (high - low))
        (lag,), w, w_x = jnp.split(grid.reading @ modes, [1, 1 + points])
        by_mode = (points, *[1] * Z.ndim)
        field = grid.analysis @ (-(p + w) * w_x - w * p_x - U * p_r) - grid.decay.reshape(by_mode) * modes
        if is_slowed:
            field *= grid.slowed.reshape(by_mode)

        washed = own.H / 2 * (Z + lag + own.a * sine - own.Theta_star) ** 2 - eta
        command = own.K * washed * (2 / own.a * sine + 8 / own.a**2 * double * lag)
        return jnp.concatenate([jnp.stack([U, own.c * (command - U), own.omega_h * washed]), field]) / own.omega

    return diffrax.ODETerm(rate)


def _by_diffeqsolve(term: diffrax.ODETerm, state: Any, begin: float, step: Any, phases: Array) -> Any:
    """The states at `phases`."""
    saved = diffrax.SaveAt(ts=jnp.asarray(phases)) if len(phases) > 1 else diffrax.SaveAt(t1=True)
    options: dict[str, Any] = {"saveat": saved, "adjoint": diffrax.ForwardMode(), "max_steps": None, "throw": False}
    return diffrax.diffeqsolve(term, diffrax.Bosh3(), begin, phases[-1], step, state, **options).ys


def _by_hand(term: diffrax.ODETerm, state: Any, begin: float, step: Any, phases: Array) -> Any:
    """The same. A phase between two steps is reached by a short step aside."""
    solver = diffrax.Bosh3()

    def stepped(carry: Any, start: Any, end: Any) -> Any:
        state, _, _, solver_state, _ = solver.step(term, start, end, carry[0], None, carry[1], made_jump=False)
        return state, solver_state

    def advance(number: Any, carry: Any) -> Any:
        return stepped(carry, begin + number * step, begin + (number + 1) * step)

    def sample(progress: Any, phase: Any) -> tuple[Any, Any]:
        done, carry = progress
        due = jnp.floor((phase - begin) / step).astype(int)
        carry = jax.lax.fori_loop(done, due, advance, carry)
        return (due, carry), stepped(carry, begin + due * step, phase)[0]

    first = (state, solver.init(term, begin, begin + step, state, None))
    return jax.lax.scan(sample, (jnp.array(0), first), jnp.asarray(phases))[1]


def _outputs(solve: Callable[..., Any], periods: int, per_period: int, own: Members, grid: Grid) -> Any:
    """Θ, with the phases first."""
    last = 2 * np.pi * periods
    phases = np.linspace(0, last, periods * per_period + 1)[1:] if per_period else np.array([_OPENING, last])
    early, late = np.split(phases, [np.count_nonzero(phases < _OPENING + 1e-9)])
    slowest = jnp.min(own.omega)
    opening = solve(_term(own, grid, False), own.start, 0.0, _FINE * slowest / grid.decay.max(), early)
    step = _STABLE * slowest / (grid.slowed * grid.decay).max()
    states = jnp.concatenate([opening, solve(_term(own, grid, True), opening[-1], early[-1], step, late)])
    lag = jnp.tensordot(grid.reading[0], states[:, 3:], (0, 1))
    return states[:, 0] + lag + jnp.tensordot(np.sin(phases), own.a, 0)


@cache
def _program(by_hand: bool, periods: int, per_period: int) -> Any:
    if by_hand:
        return partial(_outputs, _by_hand, periods, per_period)
    mapped = jax.vmap(partial(_outputs, _by_diffeqsolve, periods, per_period), (0, None), 1)

    def with_members_first(own: Members, grid: Grid) -> Any:
        return mapped(Members(*(jnp.moveaxis(part, -1, 0) for part in own)), grid)

    return with_members_first


def washout_loops(members: Members, grid: Grid, by_hand: bool, periods: int, per_period: int = 0) -> Array:
    """Each member's Θ so many times `per_period` after t = 0, or else at the ends of the opening and of the run.

    A chunk takes the steps of its lowest ω, so members of like ω go together. The chunks share the threads.
    """
    device = devices()[0]
    order = np.argsort(members.omega)

    def solve(chunk: Array) -> Array:
        given = jax.device_put((Members(*(part[..., chunk] for part in members)), grid), device)
        return np.asarray(call_compiled(_program(by_hand, periods, per_period), *given)).T

    length = _CHUNK if device.platform == "cpu" else len(order)
    with ThreadPoolExecutor(thread_count()) as pool:
        found = np.concatenate(list(pool.map(solve, np.split(order, range(length, len(order), length)))))
    return found[np.argsort(order)]

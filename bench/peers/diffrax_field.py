"""Diffrax on the ES loop of `burgers` under the washout law, which needs no period mean, vmapped over members.

It gets all that our batched loops have but their time steps: the planned motion p, the deviation from it, and the modes
of a small grid. Its explicit steps are bound by the stiffest modes, so those may be slowed, which makes it faster
still. With steps so bound, Bosh3 needs fewer evaluations than Tsit5, and constant steps fewer than adaptive ones.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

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

_NAMES = ("omega", "a", "K", "c", "omega_h", "H", "Theta_star", "Theta_0", "horizon")
_TERMS, _HARMONICS = 4, 4
"""Of p, in r and in t."""

_CHUNK = 64

_OPENING = 1 / 8
"""For this share of a period after the jump at the start, steps are short and no mode is slowed."""

_STABLE = 2.4
"""Bosh3 is stable while the step times the fastest decay is below 2.51."""


def problem(group: Group, span: Span, points: int, fastest: float) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """What each member has, and what all share, with no mode decaying faster than `fastest`."""
    values = group.values
    grid = discretise(group.plant.system, points)
    read = [Term(0, place=group.plant.system.terms[group.form.outputs[0]].place), Term(0), Term(0, 1), Term(0, 2)]
    modes = modes_of(group.form, grid, {**take(values, [0]), "r": values["Theta_star"][:1]}, read)
    (lattice,) = lattices(values, group.dither_keys, 5)
    motion = reference(group.plant, lattice.nodes, span, _TERMS, 1, 17)
    on_nodes = np.concatenate([motion.harmonics(term, grid.points) for term in read[1:3]], axis=2)
    p = np.tensordot(lattice.weights, on_nodes, 1)

    at_start = collocation.chebyshev_basis((values["Theta_0"] - span[0]) / (span[1] - span[0]), _TERMS)
    start = values["Theta_0"][:, None] - np.einsum("mt,mtp->mp", at_start, p.real.sum(axis=3)[:, :, :points])
    waves = np.concatenate([p.real[..., :_HARMONICS], -p.imag[..., 1:_HARMONICS]], axis=3)
    own = np.stack([values[name] for name in _NAMES], axis=1), np.moveaxis(waves, 3, 1), start @ modes.analysis.T
    slowed = np.minimum(1, fastest / modes.decay)
    return own, (np.array(span), modes.reading[: 1 + 2 * points, :points], modes.analysis, modes.decay, slowed)


def _combined(weights: list[Any], rows: Any) -> Any:
    """XLA fuses this sum. As a product of matrices that differ between members, it would be far slower."""
    return sum(weight * row for weight, row in zip(weights, rows, strict=True))


@cache
def _program(periods: int, samples: int) -> Any:
    def one(own: Any, shared: Any) -> Any:
        (omega, a, K, c, omega_h, H, Theta_star, Theta_0, horizon), waves, start = own
        (low, high), reading, analysis, decay, slowed = shared
        points = len(decay)

        def rate(t: Any, state: Any, pace: Any) -> Any:
            (Z, U, eta), modes = state[:3], state[3:]
            sine, cosine = jnp.sin(omega * t), jnp.cos(omega * t)
            double = 1 - 2 * sine**2
            turns = [1.0, cosine, double, cosine * (2 * double - 1), sine, 2 * sine * cosine, sine * (2 * double + 1)]
            x = (2 * Z - low - high) / (high - low)
            series = _combined(turns, waves)
            p, p_x = jnp.split(_combined([1.0, x, 2 * x**2 - 1, 4 * x**3 - 3 * x], series), 2)
            p_r = _combined([1.0, 4 * x, 12 * x**2 - 3], series[1:, :points]) * (2 / (high - low))
            terms = reading @ modes
            lag, w, w_x = terms[0], terms[1 : 1 + points], terms[1 + points :]
            field = pace * (analysis @ (-(p + w) * w_x - w * p_x - U * p_r) - decay * modes)

            washed = H / 2 * (Z + lag + a * sine - Theta_star) ** 2 - eta
            command = K * washed * (2 / a * sine + 8 / a**2 * double * lag)
            return jnp.concatenate([jnp.stack([U, c * (command - U), omega_h * washed]), field])

        def solve(state: Any, begin: Any, end: Any, step: Any, pace: Any, count: int) -> Any:
            """The states at `count` equal steps after `begin`, or only at the `end`."""
            times = jnp.linspace(begin, end, count + 1)[1:]
            return diffrax.diffeqsolve(
                diffrax.ODETerm(rate),
                diffrax.Bosh3(),
                begin,
                end,
                step,
                state,
                args=pace,
                saveat=diffrax.SaveAt(ts=times) if count else diffrax.SaveAt(t1=True),
                adjoint=diffrax.ForwardMode(),
                max_steps=None,
                throw=False,
            ).ys

        at_rest = jnp.concatenate([jnp.stack([Theta_0, 0.0, H / 2 * (Theta_0 - Theta_star) ** 2]), start])
        handover = _OPENING * 2 * jnp.pi / omega
        in_opening = round(_OPENING * samples / periods)
        opening = solve(at_rest, 0.0, handover, 0.5 / decay.max(), 1.0, in_opening)
        later = solve(opening[-1], handover, horizon, _STABLE / (slowed * decay).max(), slowed, samples - in_opening)
        states = jnp.concatenate([opening, later]) if samples else later
        times = jnp.linspace(0, horizon, len(states) + 1)[1:]
        return states[:, 0] + states[:, 3:] @ reading[0] + a * jnp.sin(omega * times)

    return jax.vmap(one, (0, None))


def washout_loops(own: tuple[Array, ...], shared: tuple[Array, ...], periods: int, per_period: int = 0) -> Array:
    """Θ so many times `per_period` after t = 0, or only at the end, for a `problem` whose horizons are `periods` long.

    A vmapped batch waits for its slowest member, so members of like horizons go in chunks, which share the threads.
    """
    device, order = devices()[0], np.argsort(own[0][:, -1])

    def solve(members: Array) -> Array:
        given = jax.device_put((tuple(part[members] for part in own), shared), device)
        return np.asarray(call_compiled(_program(periods, periods * per_period), *given))

    chunk = _CHUNK if device.platform == "cpu" else len(order)
    with ThreadPoolExecutor(thread_count()) as pool:
        found = np.concatenate(list(pool.map(solve, np.split(order, range(chunk, len(order), chunk)))))
    return found[np.argsort(order)]

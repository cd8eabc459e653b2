"""Diffrax on a loop with several inputs: equal rods side by side under `WASHOUT`, vmapped over members.

Diffrax has no delays, so the law has no period mean. As in `diffrax_loop`, it simulates only the response to Z.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bench.peers.diffrax_loop import Model, RealModes, in_chunks, integrated
from solvers import Array, Values
from solvers.several.settings import indexed, per_input

_SHARED = ("omega", "c", "omega_h", "horizon")
_OF_EACH = ("f", "a", "K", "Theta_star", "Theta_0")


@cache
def _program(model: Model, count: int, inputs: int, samples: int) -> Callable[..., Any]:
    rod = RealModes.of(model(count))

    def one(p: Any, tolerance: Any) -> Any:
        omega, c, omega_h, horizon = p[: len(_SHARED)]
        table = p[len(_SHARED) :].reshape(-1, inputs)
        (f, a, K, Theta_star, Theta_0) = table[: len(_OF_EACH)]
        H = table[len(_OF_EACH) :]

        def height(Theta: Any) -> Any:
            return (Theta - Theta_star) @ H @ (Theta - Theta_star) / 2

        def rate(t: Any, state: Any, _: None) -> Any:
            z, U, eta, x = state
            sine = jnp.sin(f * omega * t)
            cosine = jnp.cos(f * omega * t)
            moved = rod.output(z, U, x)
            washed = height(Theta_0 + moved + a * sine) - eta
            # Ĥ times the lead, with the cosine of each sum written as products, which needs no matrix.
            lead = (z - moved) / a
            product = cosine * (cosine @ lead) - sine * (sine @ lead) + (cosine**2 - sine**2) * lead
            command = K * washed / a * (2 * sine - 4 * product)
            return U, c * (command - U), omega_h * washed, rod.rate(z, x)

        start = (jnp.zeros(inputs), jnp.zeros(inputs), height(Theta_0), jnp.zeros((inputs, count)))
        found = integrated(rate, start, horizon, 0.1 / omega / f.max(), samples, tolerance)
        z, U, _, x = found.ys
        return Theta_0 + rod.output(z, U, x) + a * jnp.sin(f * omega * found.ts[:, None])

    return jax.vmap(one, (0, None))


def washout_loops(
    values: Values, inputs: int, model: Model, modes: int, tolerance: float, samples: int = 0, chunk: int = 2**30
) -> Array:
    """Θ of shape (members, times, inputs), at `samples` equal steps over each horizon or only at its end."""
    every = range(inputs)
    hessian = [values[indexed("H", min(i, j), max(i, j))] for i in every for j in every]
    columns = [*(values[name] for name in _SHARED), *(per_input(values, name, inputs) for name in _OF_EACH), *hessian]
    program = _program(model, modes, inputs, samples)
    return in_chunks(program, np.column_stack(columns), values["horizon"], tolerance, chunk)

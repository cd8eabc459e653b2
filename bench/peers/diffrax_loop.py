"""Diffrax on the ES loop: a linear plant under the washout law, which needs no period mean, vmapped over members.

This is the usual way to use Diffrax; `diffrax_steps` has a faster one. It gets our split of the dither, so it too
simulates only the response to Z, and a diagonalised plant. Tsit5 takes little more than half the time of Dopri8 here.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from solvers import Array, Values, collocation, load_plant
from solvers.linear.pencil import Pencil, linearised
from solvers.linear.reduction import Balanced, Modes
from solvers.runtime.accelerator import call_compiled, devices
from solvers.runtime.hardware import thread_count


class Washout(NamedTuple):
    """One member's law and map. Its state is z = Z − Θ₀, U and the washout's η, and then the plant's modes."""

    omega: jax.Array
    a: jax.Array
    K: jax.Array
    c: jax.Array
    omega_h: jax.Array
    H: jax.Array
    Theta_star: jax.Array
    y_star: jax.Array
    Theta_0: jax.Array
    horizon: jax.Array

    @classmethod
    def table(cls, values: Values) -> Array:
        """Of shape (members, fields)."""
        return np.stack([values[name] for name in cls._fields], axis=1)

    def y(self, Theta: jax.Array) -> jax.Array:
        return self.y_star + self.H / 2 * (Theta - self.Theta_star) ** 2

    def start(self, modes: int) -> jax.Array:
        return jnp.zeros(3 + modes).at[2].set(self.y(self.Theta_0))

    def rates(self, sine: jax.Array, state: jax.Array, response: jax.Array) -> jax.Array:
        """Those of the law's states, where sin ωt is `sine` and the plant's response to z is `response`."""
        z, U, eta = state[:3]
        washed = self.y(self.Theta_0 + response + self.a * sine) - eta
        command = self.K * washed * (2 / self.a * sine - 8 / self.a**2 * (1 - 2 * sine**2) * (z - response))
        return jnp.stack([U, self.c * (command - U), self.omega_h * washed])


def even_chebyshev(count: int) -> Modes:
    """Diffusion on `count` points of a Chebyshev grid mirrored about x = 0: the least stiff standard choice."""
    first = collocation.differentiation(collocation.chebyshev_points(2 * count + 1)) / 2
    rows = (first @ first)[count:-1]
    folded = rows[:, count:] + np.pad(rows[:, count - 1 :: -1], ((0, 0), (1, 0)))
    poles, vectors = np.linalg.eig(folded[:, :-1])
    residues = vectors[0] * np.linalg.solve(vectors, folded[:, -1])
    return Modes(poles[None], residues[None], np.zeros(1), np.zeros(1))


def collocated(count: int, name: str) -> Modes:
    """A plant on `count` Gauss points, diagonalised, and divided by its gain."""
    pencil = _pencil(name, count)
    moments = pencil.moments()
    # P(s) = C (1 + sK)⁻¹ y₀ is a sum of terms share/(1 + s·lag). The boundary conditions have no lag.
    lags, vectors = np.linalg.eig(moments.memory[0])
    shares = vectors[pencil.outputs.start] * np.linalg.lstsq(vectors, moments.steady[0])[0] / moments.gain[0]
    moving = np.abs(lags) > 1e-6 * np.abs(lags).max()
    lags = lags[None, moving].astype(complex)
    shares = shares[None, moving]
    return Modes(-1 / lags, shares / lags, 1 - shares.sum(axis=1).real, np.zeros(1))


def balanced(count: int, name: str = "diffusion") -> Modes:
    """A plant as our own loop reduces it, which is far less stiff, divided by its gain. Diffrax cannot do that."""
    whole = Balanced.of(_pencil(name, 20))
    modes = whole.truncated(np.zeros(1, int), count)
    return Modes(modes.poles, modes.residues / whole.gain, modes.direct / whole.gain, modes.lead / whole.gain)


def _pencil(name: str, points: int) -> Pencil:
    plant = load_plant(name)
    return linearised(plant.system, plant.values({}), points)


Model = Callable[[int], Modes]


class RealModes(NamedTuple):
    """One plant. A conjugate pair is carried as the real and imaginary part of one mode, and only the first is read."""

    poles: Array
    side: Array
    drive: Array
    direct: float
    lead: float

    @classmethod
    def of(cls, modes: Modes) -> RealModes:
        poles = modes.poles[0]
        residues = modes.residues[0]
        side = np.sign(poles.imag).astype(int)
        drive = np.choose(side + 1, [-2 * residues.imag, residues.real, 2 * residues.real])
        return cls(poles, side, drive, modes.direct[0], modes.lead[0])

    def output(self, z: Any, U: Any, x: Any) -> Any:
        return self.direct * z + self.lead * U + (x * (self.side >= 0)).sum(axis=-1)

    def rate(self, z: Any, x: Any) -> Any:
        turning = self.poles.imag * x[..., np.arange(len(self.side)) + self.side] if self.side.any() else 0
        return self.poles.real * x - turning + self.drive * z[..., None]


def integrated(rate: Callable[..., Any], start: Any, horizon: Any, step: Any, samples: int, tolerance: Any) -> Any:
    """Diffrax's solution at `samples` equal steps over the horizon, or only at its end."""
    return diffrax.diffeqsolve(
        diffrax.ODETerm(rate),
        diffrax.Tsit5(),
        0.0,
        horizon,
        step,
        start,
        saveat=diffrax.SaveAt(ts=jnp.linspace(0, horizon, samples)) if samples else diffrax.SaveAt(t1=True),
        stepsize_controller=diffrax.PIDController(tolerance, tolerance),
        adjoint=diffrax.ForwardMode(),
        max_steps=None,
        throw=False,
    )


@cache
def _program(model: Model, count: int, samples: int) -> Callable[..., jax.Array]:
    plant = RealModes.of(model(count))

    def one(row: jax.Array, tolerance: jax.Array) -> jax.Array:
        loop = Washout(*row)

        def rate(t: jax.Array, state: jax.Array, _: None) -> jax.Array:
            law = loop.rates(jnp.sin(loop.omega * t), state, plant.output(state[0], state[1], state[3:]))
            return jnp.concatenate([law, plant.rate(state[0], state[3:])])

        found = integrated(rate, loop.start(count), loop.horizon, 0.1 / loop.omega, samples, tolerance)
        response = plant.output(found.ys[:, 0], found.ys[:, 1], found.ys[:, 3:])
        return loop.Theta_0 + response + loop.a * jnp.sin(loop.omega * found.ts)

    return jax.vmap(one, (0, None))


def washout_loops(
    values: Values, model: Model, modes: int, tolerance: float, samples: int = 0, chunk: int = 2**30
) -> Array:
    """Θ at `samples` equal steps over each horizon, or only at its end."""
    return in_chunks(_program(model, modes, samples), Washout.table(values), values["horizon"], tolerance, chunk)


def in_chunks(
    program: Callable[..., Any],
    table: Array,
    horizon: Array,
    setting: float | Callable[[Array], np.generic],
    chunk: int,
) -> Array:
    """Run a vmapped program on the lines of `table`. Its second argument is a `setting`, or is chosen for each chunk.

    A vmapped batch waits for its slowest member, so members are sorted by horizon and cut into chunks, which share
    the processor's threads.
    """
    device = devices()[0]
    order = np.argsort(horizon)
    table = table[order]

    def solve(piece: Array) -> Array:
        shared = setting(piece) if callable(setting) else np.float64(setting)
        return np.asarray(call_compiled(program, *jax.device_put((piece, shared), device)))

    with ThreadPoolExecutor(thread_count() if device.platform == "cpu" else 1) as pool:
        found = np.concatenate(list(pool.map(solve, np.split(table, range(chunk, len(table), chunk)))))
    return found[np.argsort(order)]

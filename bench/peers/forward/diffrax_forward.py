"""Diffrax on a forward problem: Tsit5 on a Chebyshev grid, which beats its implicit solvers at these sizes."""

from __future__ import annotations

from collections.abc import Callable

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from bench.peers.forward.lines import Lines, pointwise
from bench.peers.forward.systems import Ordinary, discretised, point_rates
from bench.peers.tuning import Run
from solvers import Array
from solvers.forward.problem import Problem
from solvers.runtime.accelerator import call_compiled, devices
from solvers.runtime.printing import array_function

Rate = Callable[[jax.Array, jax.Array, None], jax.Array]
"""y′ from t and y, as Diffrax calls it."""


def _scalar_rate(lines: Lines) -> Rate:
    problem = lines.problem
    plant = problem.plant
    point = array_function(*pointwise(plant), jnp)
    front = plant.system.front is not None
    count = len(lines.points)
    (harmonics, terms) = lines.harmonics.shape

    def rate(t: jax.Array, y: jax.Array, _: None) -> jax.Array:
        series = jnp.cos(np.arange(terms) * jnp.arccos(jnp.minimum(2 * t / problem.times[-1] - 1, 1)))
        factors = lines.harmonics[:, 0] if terms == 1 else lines.harmonics @ series
        phases = np.arange(harmonics) * problem.signal.omega * t
        theta = (factors.real * jnp.cos(phases) - factors.imag * jnp.sin(phases)).sum() * (y[-1] if front else 1)
        mapped = (lines.matrix[:, :-1] * y).sum(axis=1) + lines.matrix[:, -1] * theta
        if plant.system.time_invariant:
            return mapped
        rates = point(*mapped[: 3 * count].reshape(3, count), lines.points, t, y[-1], mapped[-1], *problem.p)
        return jnp.append(rates, -mapped[-1] / y[-1]) if front else rates

    return rate


def _system_rate(ordinary: Ordinary) -> Rate:
    problem = ordinary.problem
    points = ordinary.points
    point = array_function(*point_rates(problem.system), jnp) if len(points) else None

    def rate(t: jax.Array, y: jax.Array, _: None) -> jax.Array:
        phases = np.arange(ordinary.harmonics.shape[1]) * problem.signal.omega * t
        signals = (ordinary.harmonics.real * jnp.cos(phases) - ordinary.harmonics.imag * jnp.sin(phases)).sum(axis=1)
        mapped = (ordinary.matrix * jnp.append(y, signals)).sum(axis=1)
        return mapped if point is None else jnp.concatenate(point(*mapped.reshape(-1, len(points)), points, *problem.p))

    return rate


def chebyshev_tsit5(problem: Problem, degree: int) -> Run:
    """The whole solve as one compiled call, on the processor: a single small system gains nothing from a GPU."""
    lines = discretised(problem, degree)
    rate = _scalar_rate(lines) if isinstance(lines, Lines) else _system_rate(lines)

    def solve(tolerance: jax.Array) -> jax.Array:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(rate),  # type: ignore[arg-type]
            diffrax.Tsit5(),
            0.0,
            problem.times[-1],
            1e-4,
            jnp.asarray(lines.start),
            saveat=diffrax.SaveAt(ts=jnp.asarray(problem.times)),
            stepsize_controller=diffrax.PIDController(rtol=tolerance, atol=tolerance, pcoeff=0.3, icoeff=0.4),
            adjoint=diffrax.ForwardMode(),
            max_steps=200_000,
            throw=False,
        ).ys  # type: ignore[return-value]

    def run(tolerance: float) -> Array:
        return lines.output(np.asarray(call_compiled(solve, jax.device_put(tolerance, devices("cpu")[0]))))

    return run

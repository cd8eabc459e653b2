"""A network's dither, and its error: the residual carried through the linearised sideways problem.

Let û be the network's field, cut to the harmonics that are reported. To first order its error e = û − u solves

    Σ_f ∂R/∂f (û) · e_f = R(û),    with e = û − (the data) at x = 0,

where f runs over u and its derivatives. Marching that in x amplifies the residual exactly as the ill-posed problem
does, which the loss cannot know. The result only grades the dither; it is never used to correct it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import sympy as sp

from pinn.deep.formulation import Formulation
from pinn.deep.jets import MLP
from pinn.ensemble import Ensemble
from solvers import collocation
from solvers.parameters import Array, Values
from solvers.planning.dither import Dither
from solvers.planning.problem import Sideways, sideways
from solvers.plant.notation import FIELD, t, u, u_t, u_tt, u_x, x
from solvers.runtime.clock import compiling
from solvers.runtime.printing import array_function

_NODES = 6  # Gauss points to a panel: collocation of order 12.
_SWEEPS = 20  # Fixed-point iterations on a panel, each of which gains a factor of three or more.
_ROWS = 26  # Places at which the network is evaluated at once.
_SWING_SHARE = 0.1


def _resolution(problem: Sideways) -> tuple[int, int]:
    """(harmonics, phases). A linear plant can have only the mean and the first harmonic."""
    return (2, 20) if problem.linear else (32, 96)


def wavenumbers(problem: Sideways, values: Values, harmonic: int) -> Array:
    """The λ for which e^{λx + ikωt} solves the equation frozen at the middle, of shape (members, order)."""
    s = 1j * harmonic * values["omega"]
    top, slope, value, speed, acceleration = (problem.plant.evaluate(e, values) for e in _frozen(problem))
    with np.errstate(all="ignore"):
        constant = (value + s * speed + s**2 * acceleration) / top
        if problem.order == 1:
            return np.nan_to_num(-constant[:, None])
        centre = -slope / (2 * top)
        return np.nan_to_num(centre[:, None] + np.outer(np.sqrt(centre**2 - constant), [1, -1]))


@cache
def _frozen(problem: Sideways) -> list[sp.Expr]:
    with compiling():
        state = {**dict.fromkeys(FIELD, sp.S.Zero), u: problem.start[0], x: problem.length / 2}
        by = (FIELD[problem.order], u_x, u, u_t, u_tt)
        return [problem.residual.diff(f).subs(state).subs(t, 0) for f in by]


def panels(problem: Sideways, values: Values) -> Array:
    """Panels in x for each member, so that the fastest harmonic turns or grows by at most 3 across one."""
    fastest = np.abs(wavenumbers(problem, values, _resolution(problem)[0] - 1)).max(axis=1)
    needed = fastest * problem.plant.evaluate(problem.length, values) / 3
    least = np.where(needed < 4 / 3, 8, 16)  # The residual of a faster field's network has finer ripples.
    return 2 ** np.ceil(np.log2(np.clip(needed, least, 512))).astype(int)


def _integrals(fractions: Array, count: int) -> Array:
    """The weights that integrate values on the Gauss points of `count` panels, from 0 to each of `fractions`."""
    series = np.linalg.inv(collocation.chebyshev_basis(collocation.gauss(_NODES)[0], _NODES))
    primitives = np.polynomial.chebyshev.chebint(series, lbnd=-1, scl=0.5)
    within = np.clip(fractions[:, None] * count - np.arange(count), 0, 1)
    return (collocation.chebyshev_basis(within, _NODES + 1) @ primitives).reshape(len(fractions), -1) / count


@cache
def _field_and_error(stated: Formulation) -> Callable[..., Any]:
    """(mlp, numbers, stations, integrals) -> û and e, each of shape (stations, 2, cosines and sines)."""
    problem = sideways(stated.plant)
    order, (harmonics, phases) = problem.order, _resolution(problem)
    with compiling():
        jet, top = stated.jet(FIELD[: order + 1]), problem.residual.diff(FIELD[order])
        lower = (*FIELD[:order], u_t, u_tt)
        terms = [e / top for e in (problem.residual, *map(problem.residual.diff, lower))]
        linearise = array_function((*FIELD, x, t, *stated.symbols), terms, jnp)
        data = array_function((t, *stated.symbols), problem.start, jnp)
        extent = array_function(stated.symbols, (problem.length, stated.duration), jnp)
    moments = (np.arange(phases) + 0.5) / phases
    turns = np.exp(2j * np.pi * np.outer(np.arange(harmonics), moments))
    synthesis = np.stack([turns.real, -turns.imag], axis=1).reshape(-1, phases)
    analysis = synthesis.T * np.repeat([1] + [2] * (harmonics - 1), 2) / phases
    turning = np.kron(np.diag(2 * np.pi * np.arange(harmonics)), [[0, 1], [-1, 0]])
    gauss, quadrature = collocation.gauss(_NODES)

    def member(mlp: MLP, numbers: Any, stations: Any, integrals: Any) -> tuple[Any, Any]:
        mlp, count = jax.tree.map(lambda w: w.astype(float), mlp), integrals.shape[1] // _NODES
        length, period = extent(*numbers)
        times, nodes = period * moments, length * collocation.gauss(_NODES, count)[0]
        speed = turning / period @ synthesis
        acceleration = turning / period @ speed

        def row(place: Any) -> Any:
            return jet(mlp, jnp.stack(jnp.broadcast_arrays(place, times, 0.0)), numbers) @ analysis

        places = jnp.concatenate([jnp.zeros(1), nodes, length * stations])
        rows = jax.lax.map(row, jnp.pad(places, (0, -len(places) % _ROWS)), batch_size=_ROWS)[: len(places)]
        origin, inner, wanted = rows[0], rows[1 : 1 + len(nodes)], rows[1 + len(nodes) :]
        in_space = [inner[:, min(i, order)] @ synthesis for i in range(3)]
        linearised = linearise(
            *in_space, inner[:, 0] @ speed, inner[:, 0] @ acceleration, nodes[:, None], times, *numbers
        )
        by_panel = [jnp.broadcast_to(e, in_space[0].shape).reshape(count, _NODES, phases) for e in linearised]
        first = origin[:order] - jnp.stack(jnp.broadcast_arrays(times, *data(times, *numbers))[1:]) @ analysis
        within = length / count * _integrals(gauss, 1)

        def panel(left: Any, here: list[Any]) -> tuple[Any, Any]:
            def ladder(highest: Any) -> list[Any]:
                """e and its derivatives in x on the nodes, from the highest one."""
                steps = [highest]
                for i in reversed(range(order)):
                    steps.insert(0, left[i] + within @ steps[0])
                return steps

            def sweep(_: Any, highest: Any) -> Any:
                e = ladder(highest)
                parts = [*(step @ synthesis for step in e[:order]), e[0] @ speed, e[0] @ acceleration]
                used = zip(here[1:], parts, terms[1:], strict=True)
                return (here[0] - sum(c * part for c, part, term in used if term != sp.S.Zero)) @ analysis

            slopes = jnp.stack(ladder(jax.lax.fori_loop(0, _SWEEPS, sweep, here[0] @ analysis))[1:])
            return left + length / count * quadrature @ slopes, slopes

        slopes = jax.lax.scan(panel, first, by_panel)[1].swapaxes(0, 1).reshape(order, len(nodes), -1)
        error = (first[:, None] + length * integrals @ slopes).swapaxes(0, 1)
        return wanted[:, :2], error[:, np.array([0, order - 1])]

    return member


def read(stated: Formulation, ensemble: Ensemble, values: Values, mlps: MLP) -> tuple[Dither, Array]:
    """Each network's dither, and an estimate of its `Dither.distance` to the truth.

    A large mean would hide a wrong oscillation, so the estimate is at least a tenth of the oscillation's own error.
    """
    problem = sideways(stated.plant)
    errors = []

    def field(stations: Array) -> Array:
        shared = (stations, _integrals(stations, int(values["#panels"][0])))
        found, error = ensemble.map(_field_and_error(stated), mlps, stated.numbers(values), shared=shared)
        errors.append((found - error).view(complex))
        return found.view(complex)

    with np.errstate(all="ignore"):
        dither = problem.read(values, field)
        better = problem.read(values, lambda _: errors[0])
        whole = dither.distance(better, values["a"])[0]
        swing = _swing(dither).distance(_swing(better), values["a"])[0]
        estimate = np.maximum(whole, _SWING_SHARE * swing)
        if problem.linear:
            return dither, 1.05 * estimate
        beyond = np.abs(better.harmonics[..., -2:]).sum(axis=(1, 2)) / np.maximum(better.peak(), values["a"])
        return dither, 1.25 * estimate + 2 * beyond


def _swing(dither: Dither) -> Dither:
    return Dither(dither.omega, dither.harmonics * (np.arange(dither.harmonics.shape[2]) > 0))

"""A deep network with periodic inputs and hard boundary data, all weights trained by damped Gauss–Newton.

With r the weighted residuals and J their Jacobian, a step factors JᵀJ + λI once (or JJᵀ + λI, if smaller) and iterates

    d ← −(JᵀJ + λI)⁻¹ Jᵀ (r(w + d) − J d),    from d = 0.

The first iterate is the Levenberg–Marquardt step and the second adds geodesic acceleration. The later ones follow the
curved valley further, each for the price of one residual. The best is taken if it lowers the loss; else λ rises.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg  # noqa: F401  JAX factors with SciPy's LAPACK, whose threads can be capped only once it is loaded.
from jax.flatten_util import ravel_pytree

from pinn.deep import planner
from pinn.deep.formulation import Formulation, Region
from pinn.deep.jets import MLP
from pinn.deep.network import DeepNetwork
from pinn.deep.optimiser import DEPTH, POINTS, SINE, STEPS, WIDTH, Member, Optimiser, Settings, State, weight_count
from solvers import collocation
from solvers.parameters import SEED, Array, Parameter, Values, between, size
from solvers.planning.method import Method, tolerance
from solvers.status import Verdicts

_ITERATES = 8
_ATTEMPTS = 12
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-2, 1e-24, 1e16
_MOST_ENTRIES = 1e8
"""Of the Jacobian."""

_LINEAR_SIZES = np.array([(11, 15, 12), (24, 20, 20), (36, 20, 24), (48, 20, 24), (64, 20, 32), (96, 20, 40)])
_NONLINEAR_SIZE = (14, 48, 32)
"""Points in x, points in t, and width: by level for a linear plant, and the least for a nonlinear one."""


class GaussNewton(Optimiser):
    """Collocates the PDE, its only loss, on Gauss points in x times equal steps of the period, in staggered rows."""

    name = "gauss-newton"
    parameters = (
        SEED,
        tolerance(1e-6),
        Parameter("margin", 0.1, "training aims at an error estimate of this share of the tolerance", between(0, 1)),
        STEPS.at(300),
        WIDTH.at(np.nan),
        DEPTH.at(2),
        POINTS.at(np.nan),
        SINE.at(np.nan),
    )
    against_overflow = "lower omega or a"
    against_error = "raise width, points or steps, or use the method marching"

    def choose(self, values: Values, linear: bool, kind: str) -> dict[str, Array]:
        """Sizes grow with the radians that the first harmonic turns through, and with the number of harmonics.

        Sine neurons follow a field through many radians, where tanh fails; on a slow field tanh is cheaper.
        """
        level, ones = np.digitize(values["#radians"], [4, 12, 24, 36, 60]), np.ones(size(values))
        if linear:
            level = np.maximum(level, values["tolerance"] < 1e-7)
            rows, phases, width = _LINEAR_SIZES[level].T
        else:
            rows, phases, width = np.maximum(_LINEAR_SIZES[level], _NONLINEAR_SIZE).T
        stretch = np.sqrt(np.nan_to_num(values["points"] / (rows * phases), nan=1.0))
        phases = np.maximum(np.round(phases * stretch), 1).astype(int)
        rows = np.maximum(np.round(rows * stretch), 1).astype(int)
        return {
            "width": np.where(np.isnan(values["width"]), width, values["width"]),
            "sine": np.where(np.isnan(values["sine"]), linear & (level > 0), values["sine"]),
            "points": 1.0 * rows * phases,
            "#rows": rows,
            "#phases": phases,
            **dict.fromkeys(("periodic", "hard_boundary", "scaled"), ones),
            "precision": 64 * ones,
        }

    def excess(self, values: Values) -> Verdicts:
        verdicts, entries = Verdicts.passing(size(values)), values["points"] * weight_count(values)
        verdicts.refuse(
            entries > _MOST_ENTRIES,
            lambda i: f"the Jacobian has {entries[i]:.1e} entries, above {_MOST_ENTRIES:.0e}; lower width or points",
        )
        return verdicts

    def member_bytes(self, settings: Settings) -> float:
        return 8 * 6 * settings["points"] * weight_count(settings) + 8 * 12 * 3072 * settings["width"]

    def start(self, random: np.random.Generator, inputs: int, settings: Settings) -> State:
        """Glorot's weights, with the first layer as fast in x as the field, a small output, and random biases."""
        sine = bool(settings["sine"])
        first, *middle, last = MLP.glorot(random, inputs, int(settings["width"]), int(settings["depth"])).weights
        in_space, in_time = (2.0, 0.5) if sine else (1.0, 1.0)
        gains = [max(in_space, 0.4 * settings["#radians"]), *[in_time] * (inputs - 1)]
        biases = [random.normal(0, 1.0 if sine else 0.5, len(last)) for _ in (first, *middle)]
        mlp = MLP((first * np.array(gains)[:, None], *middle, 0.1 * last), (*biases, np.zeros(1)), sine)
        return State(mlp, np.array(_FIRST_DAMPING))

    def place(self, random: np.random.Generator, region: Region, settings: Settings) -> tuple[Array, Array, Array]:
        rows, phases = int(settings["#rows"]), int(settings["#phases"])
        places, shares = collocation.gauss(rows)
        times = (np.arange(phases) + np.arange(rows)[:, None] % 2 / 2) / phases
        return places.repeat(phases), times.ravel(), shares.repeat(phases) / phases

    def step(self, stated: Formulation, shape: Settings, state: State, member: Member, number: Any) -> State:
        weights, rebuild = ravel_pytree(state.mlp)
        (term,), (points,), scale = stated.terms, member.points, jnp.sqrt(member.shares[0])
        residual, jacobian = term.jet.jacobian(state.mlp, points, member.numbers)
        residual, jacobian = scale * residual, scale[:, None] * jacobian
        wide, loss = jacobian.shape[0] < jacobian.shape[1], residual @ residual
        gram = jacobian @ jacobian.T if wide else jacobian.T @ jacobian

        def attempt(carry: Any) -> Any:
            damping, _, _, attempts = carry
            factor = jax.lax.linalg.cholesky(gram + damping * jnp.eye(len(gram)), symmetrize_input=False)
            solve = partial(jax.scipy.linalg.cho_solve, (factor, True))

            def iterate(_: Any, carry: Any) -> Any:
                change, reached, best, least = carry
                target = jacobian @ change - reached
                change = solve(target) @ jacobian if wide else solve(target @ jacobian)
                reached = _residuals(stated, rebuild(weights + change), member)
                better = reached @ reached < least
                return change, reached, jnp.where(better, change, best), jnp.where(better, reached @ reached, least)

            still = jnp.zeros_like(weights)
            *_, best, least = jax.lax.fori_loop(0, _ITERATES, iterate, (still, residual, still, loss))
            damping = jnp.clip(damping * jnp.where(least < loss, 1 / 4, 4), _LEAST_DAMPING, _MOST_DAMPING)
            return damping, best, least, attempts + 1

        damping, change, *_ = jax.lax.while_loop(
            lambda carry: ~(carry[2] < loss) & (carry[3] < _ATTEMPTS),
            attempt,
            (state.memory, jnp.zeros_like(weights), loss, 0),
        )
        return State(rebuild(weights + change), damping)

    def loss(self, stated: Formulation, shape: Settings, mlp: MLP, member: Member) -> Any:
        return jnp.sum(_residuals(stated, mlp, member) ** 2)

    def stalled(self, state: State) -> Array:
        return np.asarray(state.memory >= _MOST_DAMPING)


def _residuals(stated: Formulation, mlp: MLP, member: Member) -> Any:
    return jnp.sqrt(member.shares[0]) * stated.terms[0](mlp, member.points[0], member.numbers)[0]


OPTIMISER = GaussNewton()
METHOD = Method(OPTIMISER.name, partial(planner.solve, OPTIMISER, {}), OPTIMISER.parameters)
restore = partial(DeepNetwork.restore, OPTIMISER.name)

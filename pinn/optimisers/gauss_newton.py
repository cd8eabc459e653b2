"""Damped Gauss–Newton on all of a network's weights.

With r the weighted residuals and J their Jacobian, a step factors JᵀJ + λI once (or JJᵀ + λI, if smaller) and iterates

    d ← −(JᵀJ + λI)⁻¹ Jᵀ (r(w + d) − J d),    from d = 0.

The first iterate is the Levenberg–Marquardt step, and the second adds geodesic acceleration (Transtrum and Sethna,
arXiv:1201.5885). The later ones follow the curved valley further, each for the price of one residual, and are sped up
by Anderson's mixing (J. ACM 12, 1965). The best is taken if it lowers the loss; else λ rises.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg  # noqa: F401  JAX factors with SciPy's LAPACK, whose threads can be capped only once it is loaded.
from jax.flatten_util import ravel_pytree

from pinn.deep.loss import Loss, Weights
from pinn.deep.mlp import Tensor
from pinn.deep.parts import FLOAT_BYTES, STEPS, Demand, Optimiser, Settings
from solvers.parameters import Array, Parameter, between
from solvers.planning.method import tolerance

_ITERATES = 10
"""The most for one damping."""
_ATTEMPTS = 12
"""The most dampings that one step tries."""
_FIRST_DAMPING = 1e-4
_LEAST_DAMPING = 1e-24
_MOST_DAMPING = 1e16
_AFTER_SUCCESS = 1 / 4
_AFTER_FAILURE = 4
"""The factors on the damping."""
_OUTPUT_UNIT = 3
_STRIP_ROWS = 200
_MOST_STRIPS = 4
_MOST_ENTRIES = 1e8
"""Of the Jacobian."""


class _Iterate(NamedTuple):
    """One pass of the iteration on d.

    Attributes:
        change, residuals: d, and r(w + d).
        proposal, move: what the iteration made of the d before, and how far that was from it.
        best, least: the best d so far, and its loss.
        improving: whether this d is better than the one before.
    """

    number: Tensor | int
    change: Tensor
    residuals: Tensor
    proposal: Tensor
    move: Tensor
    best: Tensor
    least: Tensor
    improving: Tensor | bool


class _DampingTrial(NamedTuple):
    """The best change at one damping with its loss, the damping to go on with, and the attempts made."""

    change: Tensor
    loss: Tensor
    damping: Tensor
    made: Tensor | int


class GaussNewton(Optimiser):
    """Its memory is the damping λ."""

    parameters = (
        tolerance(1e-6),
        Parameter("margin", 0.1, "training aims at a raw error of this share of the tolerance", between(0, 1)),
        STEPS.at(300),
    )
    network = "matched-mlp"
    sampler = "grid"
    against_overflow = "lower omega or a"
    against_error = "raise width, points or steps, or use the method marching"

    def excess(self, demand: Demand, settings: Settings) -> str:
        if (entries := demand.residuals * demand.weights) > _MOST_ENTRIES:
            return f"the Jacobian has {entries:.1e} entries, above {_MOST_ENTRIES:.0e}; lower width or points"
        return ""

    def member_bytes(self, demand: Demand, settings: Settings) -> float:
        return FLOAT_BYTES * 6 * demand.residuals * demand.weights  # The Jacobian, its copies and the Gram matrix.

    def start(self, weights: Weights, settings: Settings) -> Tensor:
        return jnp.array(_FIRST_DAMPING)

    def step(
        self, loss: Loss, weights: Weights, memory: Tensor, number: Tensor, settings: Settings
    ) -> tuple[Weights, Tensor]:
        flat, rebuild = ravel_pytree(weights)
        units = _units(weights)
        residuals, by_weights = loss.linearise(weights)
        jacobian = by_weights * units
        value = residuals @ residuals
        # (JᵀJ + λI)⁻¹Jᵀ = Jᵀ(JJᵀ + λI)⁻¹, so the smaller of the two matrices is factored.
        wide = jacobian.shape[0] < jacobian.shape[1]
        gram = _gram(jacobian if wide else jacobian.T)
        still = jnp.zeros_like(flat)

        def residuals_at(change: Tensor) -> Tensor:
            return loss.vector(rebuild(flat + units * change))

        def attempt(last: _DampingTrial) -> _DampingTrial:
            damped = jnp.eye(len(gram)) * last.damping + gram
            factor = jax.lax.linalg.cholesky(damped, symmetrize_input=False)
            solve = partial(jax.scipy.linalg.cho_solve, (factor, True))

            def proposal(change: Tensor, reached: Tensor) -> Tensor:
                target = jacobian @ change - reached
                return solve(target) @ jacobian if wide else solve(target @ jacobian)

            final = _follow_valley(proposal, residuals_at, residuals, still)
            damping = last.damping * jnp.where(final.least < value, _AFTER_SUCCESS, _AFTER_FAILURE)
            damping = jnp.clip(damping, _LEAST_DAMPING, _MOST_DAMPING)
            return _DampingTrial(final.best, final.least, damping, last.made + 1)

        def has_failed(last: _DampingTrial) -> Tensor:
            return ~(last.loss < value) & (last.made < _ATTEMPTS)

        taken = jax.lax.while_loop(has_failed, attempt, _DampingTrial(still, value, damping=memory, made=0))
        return rebuild(flat + units * taken.change), taken.damping

    def stalled(self, memory: Tensor) -> Array:
        return np.asarray(memory >= _MOST_DAMPING)


def _units(weights: Weights) -> Array:
    """The units in which d is measured. The last matrix is the output layer, which bends the valley least."""
    last = [name for name, array in weights.items() if array.ndim == 2][-1:]
    parts = [np.full(array.size, _OUTPUT_UNIT if name in last else 1, array.dtype) for name, array in weights.items()]
    return np.concatenate(parts)


def _follow_valley(
    propose: Callable[[Tensor, Tensor], Tensor], residuals_at: Callable[[Tensor], Tensor], first: Tensor, still: Tensor
) -> _Iterate:
    """Iterate from d = `still`, where the residuals are `first`, for as long as the loss falls."""

    def iterate(last: _Iterate) -> _Iterate:
        proposal = propose(last.change, last.residuals)
        move = proposal - last.change
        # Anderson's mixing takes the combination of the last two proposals whose move is the shortest.
        turn = move - last.move
        mixing = jnp.where((last.number > 0) & (turn @ turn > 0), (turn @ move) / (turn @ turn), 0)
        change = proposal - mixing * (proposal - last.proposal)
        reached = residuals_at(change)
        value = reached @ reached
        best = jnp.where(value < last.least, change, last.best)
        # The first iterate may well leave the valley, and the second is there to bring it back.
        improving = (value < last.residuals @ last.residuals) | (last.number == 0)
        least = jnp.fmin(value, last.least)
        return _Iterate(last.number + 1, change, reached, proposal, move, best, least, improving)

    start = _Iterate(
        number=0,
        change=still,
        residuals=first,
        proposal=still,
        move=still,
        best=still,
        least=first @ first,
        improving=True,
    )
    return jax.lax.while_loop(lambda last: last.improving & (last.number < _ITERATES), iterate, start)


def _gram(rows: Tensor) -> jax.Array:
    """The lower triangle of `rows @ rows.T`, which is all that Cholesky's method reads, by strips of its rows."""
    count = len(rows)
    strip_count = min(math.ceil(count / _STRIP_ROWS), _MOST_STRIPS)
    edges = np.linspace(0, count, strip_count + 1).astype(int)
    strips = []
    for low, high in pairwise(edges):
        up_to_diagonal = rows[low:high] @ rows[:high].T
        strips.append(jnp.pad(up_to_diagonal, ((0, 0), (0, count - high))))
    return jnp.concatenate(strips)


PART = GaussNewton()

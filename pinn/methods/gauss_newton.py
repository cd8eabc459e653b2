"""A deep network with periodic inputs, all of whose weights are trained by damped Gauss–Newton.

With r the weighted residuals and J their Jacobian, a step factors JᵀJ + λI once (or JJᵀ + λI, if smaller) and iterates

    d ← −(JᵀJ + λI)⁻¹ Jᵀ (r(w + d) − J d),    from d = 0.

The first iterate is the Levenberg–Marquardt step and the second adds geodesic acceleration. The later ones follow the
curved valley further, each for the price of one residual. The best is taken if it lowers the loss; else λ rises.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg  # noqa: F401  JAX factors with SciPy's LAPACK, whose threads can be capped only once it is loaded.
from jax.flatten_util import ravel_pytree

from pinn.deep import planner
from pinn.deep.formulation import Formulation, Region
from pinn.deep.mlp import MLP, Tensor
from pinn.deep.network import DeepNetwork
from pinn.deep.optimiser import DEPTH, POINTS, SINE, STEPS, WIDTH, Optimiser, Sample, State, TrainingSet
from pinn.deep.problems import Problem
from pinn.deep.scaling import Scaling
from solvers import collocation
from solvers.parameters import SEED, Array, Parameter, Values, between
from solvers.planning.method import Method, tolerance

_ITERATES = 8
_ATTEMPTS = 12
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-2, 1e-24, 1e16
_MOST_ENTRIES = 1e8
"""Of the Jacobian."""

_LINEAR_SIZES = np.array([(11, 15, 12), (24, 20, 20), (36, 20, 24), (48, 20, 24), (64, 20, 32), (96, 20, 40)])
_NONLINEAR_SIZE = (14, 48, 32)
"""Points in x, points in t, and width: by level for a linear plant, and the least for a nonlinear one."""

_LAYER_ROWS = 16
_LAYER_DEPTH = 14.0
"""A boundary layer gets rows of its own, until it has decayed by this many powers of e."""


class _Iterate(NamedTuple):
    """A change of the weights with its residuals, and the best change so far with its loss."""

    change: Tensor
    residuals: Tensor
    best: Tensor
    least: Tensor


class _Attempt(NamedTuple):
    """The best change at one damping with its loss, the damping to go on with, and the attempts made."""

    change: Tensor
    loss: Tensor
    damping: Tensor
    made: Tensor | int


@dataclass(frozen=True)
class GaussNewton(Optimiser):
    """Collocates on `rows` Gauss points in x, each at `phases` equal steps of the period, staggered from row to row."""

    rows: int
    phases: int

    name = "gauss-newton"
    parameters: ClassVar[tuple[Parameter, ...]] = (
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

    @classmethod
    def choose(cls, problem: Problem, values: Values, scaling: Scaling, device: str) -> tuple[Values, list[Self]]:
        """Sizes grow with the radians that the first harmonic turns through, and with the number of harmonics.

        Sine neurons follow a field through many radians, where tanh fails; on a slow field tanh is cheaper.
        """
        linear = problem.plant.system.linear
        level = np.digitize(scaling.radians, [4, 12, 24, 36, 60])
        if linear:
            level = np.maximum(level, (values["tolerance"] < 1e-7) | (not problem.data))
            rows, phases, width = _LINEAR_SIZES[level].T
        else:
            rows, phases, width = np.maximum(_LINEAR_SIZES[level], _NONLINEAR_SIZE).T
        rows = rows + _LAYER_ROWS * np.count_nonzero(scaling.boundary_layers, axis=1)
        stretch = np.sqrt(np.nan_to_num(values["points"] / (rows * phases), nan=1.0))
        phases = np.maximum(np.round(phases * stretch), 1).astype(int)
        rows = np.maximum(np.round(rows * stretch), 1).astype(int)
        chosen = {
            "width": np.where(np.isnan(values["width"]), width, values["width"]),
            "sine": np.where(np.isnan(values["sine"]), linear & (level > 0), values["sine"]),
            "points": 1.0 * rows * phases,
        }
        optimisers = [
            cls(
                width=int(chosen["width"][i]),
                depth=int(values["depth"][i]),
                sine=bool(chosen["sine"][i]),
                precision=64,
                points=int(chosen["points"][i]),
                rows=int(rows[i]),
                phases=int(phases[i]),
            )
            for i in range(len(rows))
        ]
        return chosen, optimisers

    def excess(self, stated: Formulation, settings: Mapping[str, float]) -> str:
        if (entries := self._entries(stated)) > _MOST_ENTRIES:
            return f"the Jacobian has {entries:.1e} entries, above {_MOST_ENTRIES:.0e}; lower width or points"
        return ""

    def member_bytes(self, stated: Formulation) -> float:
        return 8 * 6 * self._entries(stated) + 8 * 12 * 3072 * self.width

    def _entries(self, stated: Formulation) -> int:
        residuals = sum(
            term.jet.count * (self.points if term.region == "inside" else self.phases) for term in stated.terms
        )
        return residuals * self.weight_count(stated)

    def start(self, random: np.random.Generator, stated: Formulation, scaling: Scaling) -> State:
        """Glorot's weights, with the first layer as fast in x as the field, a small output, and random biases."""
        first, *middle, last = MLP.glorot(random, self.sizes(stated)).weights
        in_space, in_time = (2.0, 0.5) if self.sine else (1.0, 1.0)
        gains = np.array([max(in_space, 0.4 * scaling.radians[0]), *[in_time] * (len(first) - 1)])
        biases = [random.normal(0, 1.0 if self.sine else 0.5, self.width) for _ in range(self.depth)]
        weights = (first * gains[:, None], *middle, 0.1 * last)
        return State(MLP(weights, (*biases, np.zeros(last.shape[1])), self.sine), np.array(_FIRST_DAMPING))

    def sample(self, random: np.random.Generator, region: Region, scaling: Scaling) -> Sample:
        if region == "in time":
            times = np.arange(self.phases) / self.phases
            return Sample(np.zeros_like(times), times, np.full_like(times, 1 / self.phases))
        places, shares = _rule(self.rows, scaling.boundary_layers[0])
        times = (np.arange(self.phases) + np.arange(self.rows)[:, None] % 2 / 2) / self.phases
        return Sample(places.repeat(self.phases), times.ravel(), shares.repeat(self.phases) / self.phases)

    def step(self, stated: Formulation, state: State, fixed: TrainingSet, number: Tensor) -> State:
        weights, rebuild = ravel_pytree(state.mlp)
        residuals, jacobian = _linearise(stated, state.mlp, fixed)
        loss = residuals @ residuals
        wide = jacobian.shape[0] < jacobian.shape[1]
        gram = jacobian @ jacobian.T if wide else jacobian.T @ jacobian
        still = jnp.zeros_like(weights)

        def attempt(last: _Attempt) -> _Attempt:
            factor = jax.lax.linalg.cholesky(gram + last.damping * jnp.eye(len(gram)), symmetrize_input=False)
            solve = partial(jax.scipy.linalg.cho_solve, (factor, True))

            def iterate(_: Tensor, last: _Iterate) -> _Iterate:
                target = jacobian @ last.change - last.residuals
                change = solve(target) @ jacobian if wide else solve(target @ jacobian)
                reached = _residuals(stated, rebuild(weights + change), fixed)
                better = reached @ reached < last.least
                best = jnp.where(better, change, last.best)
                return _Iterate(change, reached, best, jnp.where(better, reached @ reached, last.least))

            found = jax.lax.fori_loop(0, _ITERATES, iterate, _Iterate(still, residuals, still, loss))
            damping = jnp.clip(last.damping * jnp.where(found.least < loss, 1 / 4, 4), _LEAST_DAMPING, _MOST_DAMPING)
            return _Attempt(found.best, found.least, damping, last.made + 1)

        def has_failed(last: _Attempt) -> Tensor:
            return ~(last.loss < loss) & (last.made < _ATTEMPTS)

        taken = jax.lax.while_loop(has_failed, attempt, _Attempt(still, loss, state.memory, 0))
        return State(rebuild(weights + taken.change), taken.damping)

    def loss(self, stated: Formulation, mlp: MLP, fixed: TrainingSet) -> Tensor:
        return jnp.sum(_residuals(stated, mlp, fixed) ** 2)

    def stalled(self, state: State) -> Array:
        return np.asarray(state.memory >= _MOST_DAMPING)


def _rule(rows: int, boundary_layers: Array) -> collocation.Rule:
    """A Gauss rule of `rows` points in ξ, with a panel of its own for each boundary layer."""
    first, last = (min(_LAYER_DEPTH / rate, 1 / 3) if rate else 0.0 for rate in boundary_layers)
    present = boundary_layers > 0
    left, right = present * min(_LAYER_ROWS, rows // (1 + int(present.sum())))
    points = []
    weights = []
    for start, stop, count in ((0, first, left), (first, 1 - last, rows - left - right), (1 - last, 1, right)):
        if count:
            panel = collocation.gauss(int(count))
            points.append(start + (stop - start) * panel.points)
            weights.append((stop - start) * panel.weights)
    return collocation.Rule(np.concatenate(points), np.concatenate(weights))


def _residuals(stated: Formulation, mlp: MLP, fixed: TrainingSet) -> Tensor:
    """The vector whose square is the loss."""
    terms = zip(stated.terms, fixed.points, fixed.shares, strict=True)
    return jnp.concatenate(
        [(jnp.sqrt(shares) * term(mlp, points, fixed.numbers)).ravel() for term, points, shares in terms]
    )


def _linearise(stated: Formulation, mlp: MLP, fixed: TrainingSet) -> tuple[Tensor, Tensor]:
    """`_residuals`, and their Jacobian by the weights."""
    residuals = []
    jacobians = []
    for term, points, shares in zip(stated.terms, fixed.points, fixed.shares, strict=True):
        values, by_weights = term.jet.jacobian(mlp, points, fixed.numbers)
        residuals.append((jnp.sqrt(shares) * values).ravel())
        jacobians.append((jnp.sqrt(shares)[:, None] * by_weights).reshape(values.size, -1))
    return jnp.concatenate(residuals), jnp.concatenate(jacobians)


METHOD = Method(GaussNewton.name, partial(planner.solve, GaussNewton, {}), GaussNewton.parameters)
restore = partial(DeepNetwork.restore, GaussNewton.name)

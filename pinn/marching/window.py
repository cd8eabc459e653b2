"""Fit the output layer of one member in one window, by block Gauss–Newton on the residual ∂ₓᵐu − g.

With g's partial derivatives averaged over time, the Jacobian splits into one small block per harmonic. The
blocks are inverted once, and the iteration runs on the full residual.

Weights have the shape (m + neurons, 2 × harmonics): the inherited C above the trained V, with `split` harmonics.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from pinn.marching.equation import Equation
from pinn.marching.network import NEURONS, SineLayer
from pinn.marching.phases import Phases, join, split
from solvers import collocation

_RULE = collocation.lobatto(20)
NODES = 0.5 + (1 - 2e-10) * (_RULE.points - 0.5)
"""The end nodes leave no room for a kink to hide in. They stand just inside, where coefficients are finite."""
_ROOT_WEIGHTS = np.sqrt(_RULE.weights)[:, None]
_MOST_STEPS = 30
_SETTLED = 1e-15
_NEARLY_SETTLED = 1e-12
"""Relative steps. Below the second, a step that is not half the one before is round-off."""
_LOST = 1e-14
"""A neuron that adds less than this to those before it is left out."""


class Basis(eqx.Module):
    """A hidden layer, recombined so that its m-th derivatives are orthonormal on the nodes.

    Attributes:
        whitening: takes weights in this basis to the neurons' own.
        tables: derivatives 0 to m of the inherited powers and of this basis, at the nodes and then at ξ = 1. Each has
            the shape (nodes + 1, m + neurons).
    """

    layer: SineLayer
    whitening: jax.Array
    tables: list[jax.Array]

    @classmethod
    def draw(cls, seed: jax.Array, level: jax.Array, order: int) -> Basis:
        layer = SineLayer.draw(seed, level, order)
        points = np.append(NODES, 1.0)
        neurons = jnp.stack(layer(points, order, jnp))
        mixing = whitening(neurons[order, :-1] * _ROOT_WEIGHTS)
        tables = [jnp.hstack([layer.inherited(points, n), mixed]) for n, mixed in enumerate(neurons @ mixing)]
        return cls(layer, mixing, tables)


def whitening(matrix: jax.Array) -> jax.Array:
    """W with orthonormal `matrix @ W`, by Gram–Schmidt twice over. A column lost in round-off becomes zero."""
    count = len(matrix)
    # Each row is a column of the matrix, followed by a record of how it has been combined with the others.
    rows = jnp.hstack([matrix.T, jnp.eye(NEURONS)])
    measured = np.arange(count + NEURONS) < count

    def orthonormalise(j: jax.Array, done: jax.Array) -> jax.Array:
        row = rows[j]
        for _ in range(2):
            row = row - (done @ (row * measured)) @ done
        norm = jnp.sqrt(row @ (row * measured))
        return done.at[j].set(jnp.where(norm > _LOST, row / norm, 0))

    orthonormal: jax.Array = jax.lax.fori_loop(0, NEURONS, orthonormalise, jnp.zeros_like(rows))
    return orthonormal[:, count:].T


def _inverse(blocks: jax.Array) -> jax.Array:
    """Gauss–Jordan on positive definite blocks of shape (n, n, harmonics), all harmonics at once."""
    index = np.arange(len(blocks))[:, None]

    def eliminate(j: jax.Array, matrix: jax.Array) -> jax.Array:
        is_pivot = index == j
        row = jnp.where(is_pivot, 1, matrix[j]) * (1 / matrix[j, j].real)
        other_rows = jnp.where(is_pivot, 0, matrix) - matrix[:, j, None] * row
        return jnp.where(is_pivot[:, None], row, other_rows)

    inverse: jax.Array = jax.lax.fori_loop(0, len(blocks), eliminate, blocks)
    return inverse


class _Iterate(NamedTuple):
    """The state of Gauss–Newton: its weights, the harmonics that are live, and the size of its last step."""

    weights: jax.Array
    live: jax.Array
    change: jax.Array | float
    steps: jax.Array | int
    going: jax.Array | bool


class Window:
    """The least-squares problem on `left` < x < `left` + `width`, for a member's `parameters`.

    It is posed in ξ, so its residual is hᵐ (∂ₓᵐu − g), and the inherited data are u and h u_x.
    """

    def __init__(
        self, equation: Equation, phases: Phases, basis: Basis, parameters: jax.Array, left: ArrayLike, width: jax.Array
    ) -> None:
        self.equation = equation
        self.phases = phases
        self.basis = basis
        self.width = width
        self.order = equation.order
        self.parameters = parameters
        self.rates = 1j * parameters[equation.form.omega_column] * np.arange(phases.harmonics)
        self.places = (left + width * NODES)[:, None]

    def _known(self, source: ArrayLike = 1.0) -> tuple[ArrayLike, ...]:
        """The arguments of g after its terms, with the source of a linear equation scaled by a factor."""
        return self.places, self.phases.times, source * self.phases.one, *self.parameters

    def _fields(self, weights: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        """hᵐ ∂ₓᵐu and the equation's terms, each of shape (nodes, phases)."""
        sampled = {0: self.phases.synthesise(weights)}
        for in_t in {in_t for _, in_t in self.equation.terms} - {0}:
            sampled[in_t] = self.phases.synthesise(split(join(weights) * self.rates**in_t))
        tables = [table[:-1] for table in self.basis.tables]
        terms = [_times(tables[in_x] / self.width**in_x, sampled[in_t]) for in_x, in_t in self.equation.terms]
        return _times(tables[self.order], sampled[0]), terms

    def _residual(self, weights: jax.Array, source: ArrayLike = 1.0) -> tuple[jax.Array, jax.Array]:
        """The residual's harmonics at the nodes, and the size of the terms that it is the sum of."""
        highest, terms = self._fields(weights)
        g = self.equation.highest(*terms, *self._known(source))
        partials = self.equation.partials(*terms, *self._known(source))
        size = jnp.abs(g) + sum(jnp.abs(term * partial) for term, partial in zip(terms, partials, strict=True))
        scale = self.width**self.order
        return self.phases.analyse(highest - scale * g), scale * size.max()

    def _jacobian(self, weights: jax.Array) -> dict[int, jax.Array]:
        """The matrices Jₙ, of shape (nodes, neurons), such that harmonic k has the Jacobian Σₙ (ikω)ⁿ Jₙ."""
        highest, terms = self._fields(weights)
        tables = [table[:-1, self.order :] * _ROOT_WEIGHTS for table in self.basis.tables]
        parts = {0: tables[self.order]}
        partials = self.equation.partials(*terms, *self._known())
        for (in_x, in_t), partial in zip(self.equation.terms, partials, strict=True):
            mean = jnp.broadcast_to(partial, highest.shape).mean(axis=1, keepdims=True).real
            parts[in_t] = parts.get(in_t, 0) - self.width ** (self.order - in_x) * mean * tables[in_x]
        return parts

    def _solver(self, weights: jax.Array) -> Callable[[jax.Array], jax.Array]:
        """The map from a residual to its Gauss–Newton step, linearised at `weights`."""
        parts = self._jacobian(weights)
        powers = [self.rates**n for n in parts]
        stacked = jnp.hstack(list(parts.values()))
        products = (stacked.T @ stacked).reshape(len(parts), NEURONS, len(parts), NEURONS, 1)
        gram = sum(products[i, :, j] * (p.conj() * q) for i, p in enumerate(powers) for j, q in enumerate(powers))
        is_lost = ~self.basis.whitening.any(axis=0)
        inverse = _inverse(gram + jnp.diag(is_lost)[..., None])

        def step(residual: jax.Array) -> jax.Array:
            projected = join((_ROOT_WEIGHTS * stacked).T @ residual).reshape(len(parts), NEURONS, -1)
            gradient = sum(power.conj() * part for power, part in zip(powers, projected, strict=True))
            return split((inverse * gradient).sum(axis=1))

        return step

    def fit_linear(self, inherited: ArrayLike, sources: ArrayLike) -> jax.Array:
        """The weights for several inherited C, each with its factor on the source."""
        untrained = jnp.pad(inherited, ((0, 0), (0, NEURONS), (0, 0)))
        solve = self._solver(untrained[0])

        def fit(weights: jax.Array, source: ArrayLike) -> jax.Array:
            residual, _ = self._residual(weights, source)
            return weights.at[self.order :].set(-solve(residual))

        return jax.vmap(fit)(untrained, sources)

    def fit(self, inherited: jax.Array, live: jax.Array, gates: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The weights, and which harmonics are live.

        Round-off in harmonic k would grow like exp(x√(kω/2)). So it stays exactly zero until its residual
        exceeds its gate times the size of the equation's terms, and is live from then on.
        """
        untrained = jnp.pad(inherited, ((0, NEURONS), (0, 0)))
        solve = self._solver(untrained)

        def largest(parts: jax.Array) -> jax.Array:
            """The size of each harmonic, as the samples hold it."""
            return jnp.abs(parts).reshape(-1, len(live)).max(axis=0) * self.phases.magnification

        def improve(last: _Iterate) -> _Iterate:
            residual, size = self._residual(last.weights)
            live = last.live | (largest(residual) > gates * size)
            step = jnp.where(jnp.tile(live, 2), solve(residual), 0)
            change = largest(step).max()
            is_stalled = (change <= _NEARLY_SETTLED * size) & (change >= last.change / 2)
            going = (change > _SETTLED * size) & ~is_stalled & (last.steps < _MOST_STEPS)
            return _Iterate(last.weights.at[self.order :].add(-step), live, change, last.steps + 1, going)

        end = jax.lax.while_loop(lambda last: last.going, improve, _Iterate(untrained, live, jnp.inf, 1, True))
        return end.weights, end.live

    def gain(self, weights: jax.Array) -> jax.Array:
        """What the window adds to the inherited data, for the next one."""
        ends = jnp.stack([table[-1] for table in self.basis.tables[: self.order]])
        return (ends - np.eye(self.order, self.order + NEURONS)) @ weights

    def of_the_neurons(self, weights: jax.Array) -> jax.Array:
        """The weights with V in terms of the neurons themselves, as a network stores it."""
        return weights.at[self.order :].set(self.basis.whitening @ weights[self.order :])


def _times(table: jax.Array, samples: jax.Array) -> jax.Array:
    """`table @ samples`. XLA would make a real table complex, and take twice as long."""
    return jax.lax.complex(table @ samples.real, table @ samples.imag) if jnp.iscomplexobj(samples) else table @ samples

"""Fit the output layer of one member in one window, by block Gauss–Newton on the residual ∂ₓᵐu − g.

With g's partial derivatives averaged over time, the Jacobian splits into one small block per harmonic. The
blocks are inverted once, and the iteration runs on the full residual. Harmonics are held as real numbers along
the last axis: all real parts, then all imaginary parts.
"""

from __future__ import annotations

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pinn.marching.equation import Equation
from pinn.marching.network import NEURONS, SineLayer
from solvers import collocation
from solvers.planning.solved import sampling

_RULE = collocation.lobatto(20)
NODES = 0.5 + (1 - 2e-10) * (_RULE.points - 0.5)
"""The end nodes leave no room for a kink to hide in. They stand just inside, where coefficients are finite."""
_ROOT_WEIGHTS = np.sqrt(_RULE.weights)[:, None]
_MOST_STEPS = 30


class Basis(eqx.Module):
    """A hidden layer, recombined so that its m-th derivatives are orthonormal on the nodes.

    Attributes:
        whitening: takes weights in this basis to the neurons' own.
        tables: derivatives 0 to m of the inherited powers and of this basis, at the nodes and then at ξ = 1.
    """

    layer: SineLayer
    whitening: Any
    tables: list[Any]

    @classmethod
    def draw(cls, seed: Any, level: Any, order: int) -> Basis:
        layer, points = SineLayer.draw(seed, level, order), np.append(NODES, 1.0)
        neurons = jnp.stack(layer(points, order, jnp))
        mixing = whitening(_ROOT_WEIGHTS * neurons[order, :-1])
        tables = [jnp.hstack([layer.inherited(points, n), f]) for n, f in enumerate(neurons @ mixing)]
        return cls(layer, mixing, tables)


def whitening(matrix: Any) -> Any:
    """W with orthonormal `matrix @ W`, by Gram–Schmidt twice over. A column lost in round-off becomes zero."""
    count = len(matrix)
    rows, measured = jnp.hstack([matrix.T, jnp.eye(NEURONS)]), np.arange(count + NEURONS) < count

    def orthonormalise(j: Any, done: Any) -> Any:
        row = rows[j]
        for _ in range(2):
            row = row - (done @ (row * measured)) @ done
        norm = jnp.sqrt(row @ (row * measured))
        return done.at[j].set(jnp.where(norm > 1e-14, row / norm, 0))

    return jax.lax.fori_loop(0, NEURONS, orthonormalise, jnp.zeros_like(rows))[:, count:].T


def _inverse(blocks: Any) -> Any:
    """Gauss–Jordan on positive definite blocks of shape (n, n, harmonics), all harmonics at once."""
    index = np.arange(len(blocks))[:, None]

    def eliminate(j: Any, matrix: Any) -> Any:
        pivot, row = index == j, matrix[j]
        row = jnp.where(pivot, 1, row) * (1 / row[j].real)
        return jnp.where(pivot[:, None], row, jnp.where(pivot, 0, matrix) - matrix[:, j, None] * row)

    return jax.lax.fori_loop(0, len(blocks), eliminate, blocks)


def split(harmonics: Any) -> Any:
    """Complex harmonics as real numbers."""
    return jnp.concatenate([harmonics.real, harmonics.imag], axis=-1)


def join(parts: Any) -> Any:
    """Undoes `split`."""
    return jax.lax.complex(*jnp.split(parts, 2, axis=-1))


class Window:
    """The least-squares problem on `left` < x < `left` + `width`, for a member's `parameters`.

    It is posed in ξ, so its residual is hᵐ (∂ₓᵐu − g), and the inherited data are u and h u_x.
    """

    def __init__(
        self, equation: Equation, harmonics: int, basis: Basis, parameters: Any, left: Any, width: Any
    ) -> None:
        self.equation = equation
        self.basis = basis
        self.width = width
        self.order = equation.order
        self.parameters = parameters
        self.synthesis, self.analysis, self.one = sampling(harmonics, equation.linear)
        omega = parameters[equation.omega_column]
        self.rates = 1j * omega * np.arange(harmonics)
        self.places = (left + width * NODES)[:, None]
        self.times = 2 * np.pi * np.arange(len(self.one)) / len(self.one) / omega

    def _known(self, source: Any = 1.0) -> tuple[Any, ...]:
        """The arguments of g after its terms, with the source of a linear equation scaled by a factor."""
        return self.places, self.times, source * self.one, *self.parameters

    def _fields(self, weights: Any) -> tuple[Any, list[Any]]:
        """hᵐ ∂ₓᵐu and the equation's terms, at the nodes and phases."""
        series = {}
        for in_t in {0, *(in_t for _, in_t in self.equation.terms)}:
            series[in_t] = (split(join(weights) * self.rates**in_t) if in_t else weights) @ self.synthesis
        tables = [table[:-1] for table in self.basis.tables]
        terms = [tables[in_x] / self.width**in_x @ series[in_t] for in_x, in_t in self.equation.terms]
        return tables[self.order] @ series[0], terms

    def _residual(self, weights: Any, source: Any = 1.0) -> tuple[Any, Any]:
        """The residual's harmonics at the nodes, and the size of the terms that it is the sum of."""
        top, terms = self._fields(weights)
        g, partials = (f(*terms, *self._known(source)) for f in (self.equation.highest, self.equation.partials))
        size = jnp.abs(g) + sum(jnp.abs(term * partial) for term, partial in zip(terms, partials, strict=True))
        return (top - self.width**self.order * g) @ self.analysis, self.width**self.order * size.max()

    def _solver(self, weights: Any) -> Any:
        """The map from a residual to its Gauss–Newton step, linearised at `weights`."""
        top, terms = self._fields(weights)
        tables = [_ROOT_WEIGHTS * table[:-1, self.order :] for table in self.basis.tables]
        parts = {0: tables[self.order]}  # The Jacobian of harmonic k is Σₙ (ikω)ⁿ parts[n].
        partials = self.equation.partials(*terms, *self._known())
        for (in_x, in_t), partial in zip(self.equation.terms, partials, strict=True):
            mean = jnp.broadcast_to(partial, top.shape).mean(axis=1, keepdims=True)
            parts[in_t] = parts.get(in_t, 0) - self.width ** (self.order - in_x) * mean * tables[in_x]
        powers, stacked = [self.rates**n for n in parts], jnp.hstack(list(parts.values()))
        products = (stacked.T @ stacked).reshape(len(parts), NEURONS, len(parts), NEURONS, 1)
        gram = sum(products[i, :, j] * (p.conj() * q) for i, p in enumerate(powers) for j, q in enumerate(powers))
        inverse = _inverse(gram + jnp.diag(~self.basis.whitening.any(axis=0))[..., None])

        def step(residual: Any) -> Any:
            projected = join((_ROOT_WEIGHTS * stacked).T @ residual).reshape(len(parts), NEURONS, -1)
            gradient = sum(p.conj() * part for p, part in zip(powers, projected, strict=True))
            return split((inverse * gradient).sum(axis=1))

        return step

    def fit_linear(self, inherited: Any, sources: Any) -> Any:
        """The weights, C above V, for several inherited C, each with its factor on the source."""
        untrained = jnp.pad(inherited, ((0, 0), (0, NEURONS), (0, 0)))
        solve = self._solver(untrained[0])

        def fit(weights: Any, source: Any) -> Any:
            return weights.at[self.order :].set(-solve(self._residual(weights, source)[0]))

        return jax.vmap(fit)(untrained, sources)

    def fit(self, inherited: Any, live: Any, gate: Any) -> tuple[Any, Any]:
        """The weights, C above V, and which harmonics are live.

        Round-off in harmonic k would grow like exp(x√(kω/2)). So it stays exactly zero until its residual
        exceeds its `gate` times the size of the equation's terms, and is live from then on.
        """
        untrained = jnp.pad(inherited, ((0, NEURONS), (0, 0)))
        solve = self._solver(untrained)

        def improve(state: tuple[Any, ...]) -> tuple[Any, ...]:
            weights, live, before, count, _ = state
            residual, size = self._residual(weights)
            live = live | (jnp.abs(residual).reshape(-1, len(live)).max(axis=0) > gate * size)
            step = jnp.where(jnp.tile(live, 2), solve(residual), 0)
            change = jnp.abs(step).max()
            going = (change > 1e-15 * size) & ((change > 1e-12 * size) | (change < before / 2))
            return weights.at[self.order :].add(-step), live, change, count + 1, going & (count < _MOST_STEPS)

        return jax.lax.while_loop(lambda state: state[-1], improve, (untrained, live, jnp.inf, 1, True))[:2]

    def gain(self, weights: Any) -> Any:
        """What the window adds to the inherited data, for the next one."""
        ends = jnp.stack([table[-1] for table in self.basis.tables[: self.order]])
        return (ends - np.eye(self.order, self.order + NEURONS)) @ weights

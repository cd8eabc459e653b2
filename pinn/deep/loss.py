"""The loss of one member at one step, as optimisers, weightings and samplers see it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp

from pinn.deep.formulation import LossTerm
from pinn.deep.mlp import Tensor

if TYPE_CHECKING:
    from jaxtyping import Float

Weights = OrderedDict[str, Tensor]
"""A module's real arrays by their paths in it, such as "layers.0.weight", and in its order."""

Multipliers = tuple[Tensor, ...]
"""For each loss term, a factor on each squared residual, of shape (expressions, points)."""

Total = TypeVar("Total")


class Collocated(NamedTuple):
    """A loss term at its points: Σ share · multiplier · residual².

    Attributes:
        points: the rows ξ, t and a given value.
        shares: each point's share of the mean, times the term's fixed weight.
        multipliers: those of the weightings, if any.
    """

    term: LossTerm
    points: Float[Tensor, "3 points"]
    shares: Float[Tensor, " points"]
    multipliers: Float[Tensor, "expressions points"] | None = None

    def factors(self, chosen: Tensor | slice = slice(None)) -> Tensor:
        """What multiplies the squared residuals of the chosen points."""
        if self.multipliers is None:
            return self.shares[chosen]
        return self.shares[chosen] * self.multipliers[:, chosen]


class Minibatch(NamedTuple):
    """Step `number` takes the next `size` points of each term, `block` at a time, with the tail masked.

    Attributes:
        one_block: whether one block holds any batch, so that no loop is needed.
    """

    size: Tensor | float
    number: Tensor | int
    block: int
    one_block: bool = False


@dataclass(frozen=True)
class Loss:
    """A function of the weights. Calling it, and its gradient, take the step's minibatch; the rest takes all points.

    Attributes:
        terms: the first is the PDE's.
        network: puts weights into the module.
        numbers: the values of the formulation's symbols.
        duration: the time that the points span.
        is_new: whether it may differ from the loss of the step before.
    """

    terms: tuple[Collocated, ...]
    network: Callable[[Weights], eqx.Module]
    numbers: Float[Tensor, " symbols"]
    duration: Float[Tensor, ""]
    minibatch: Minibatch
    is_new: Tensor | bool = True

    def __call__(self, weights: Weights) -> Tensor:
        """The loss. `jax.grad` of it is `gradient`."""

        @jax.custom_vjp
        def value(weights: Weights) -> Tensor:
            return self._sum_over_blocks(lambda part: part, weights)

        def backward(gradient: Weights, cotangent: Tensor) -> tuple[Weights]:
            return (jax.tree.map(lambda array: cotangent * array, gradient),)

        # A loop of unknown length cannot be run backwards, so each block is differentiated by itself.
        value.defvjp(self.value_and_gradient, backward)
        return value(weights)

    def gradient(self, weights: Weights) -> Weights:
        """The gradient by the weights, on the step's minibatch."""
        return self._sum_over_blocks(jax.grad, weights)

    def value_and_gradient(self, weights: Weights) -> tuple[Tensor, Weights]:
        """The loss and its gradient, from one pass."""
        return self._sum_over_blocks(jax.value_and_grad, weights)

    def only(self, index: int) -> Loss:
        """One of its terms."""
        return replace(self, terms=(self.terms[index],))

    def residuals(self, weights: Weights) -> tuple[Tensor, ...]:
        """What should vanish in each term, unweighted, of shape (expressions, points)."""
        network = self.network(weights)
        return tuple(each.term(network, each.points, self.numbers) for each in self.terms)

    def pde_residuals(
        self, weights: Weights, places: Float[Tensor, " points"], times: Float[Tensor, " points"]
    ) -> Float[Tensor, "expressions points"]:
        """The first of `residuals`, at other fractions of the length and of the duration."""
        return self.terms[0].term(self.network(weights), self.points_at(places, times), self.numbers)

    def points_at(self, places: Float[Tensor, " points"], times: Float[Tensor, " points"]) -> Float[Tensor, "3 points"]:
        """Points as `Collocated` holds them, from fractions of the length and of the duration."""
        return jnp.stack([places, times * self.duration, jnp.zeros_like(places)])

    def vector(self, weights: Weights) -> Float[Tensor, " residuals"]:
        """The weighted residuals in one vector, whose square is the loss."""
        pairs = zip(self.terms, self.residuals(weights), strict=True)
        return jnp.concatenate([(jnp.sqrt(each.factors()) * residuals).ravel() for each, residuals in pairs])

    def linearise(self, weights: Weights) -> tuple[Float[Tensor, " residuals"], Float[Tensor, "residuals weights"]]:
        """`vector`, and its Jacobian by the weights in the order of `ravel_pytree`."""
        vectors = []
        jacobians = []
        for each in self.terms:
            residuals, by_weights = each.term.jacobian(self.network(weights), each.points, self.numbers)
            roots = jnp.sqrt(each.factors())
            vectors.append((roots * residuals).ravel())
            jacobians.append((roots[..., None] * by_weights).reshape(residuals.size, -1))
        return jnp.concatenate(vectors), jnp.concatenate(jacobians)

    def _sum_over_blocks(
        self, transform: Callable[[Callable[[Weights], Tensor]], Callable[[Weights], Total]], weights: Weights
    ) -> Total:
        """The minibatch's loss, or whatever linear `transform` makes of it. A block stays in the CPU's cache."""
        minibatch = self.minibatch
        dtype = self.numbers.dtype

        def add_term(total: Total, each: Collocated) -> Total:
            pool = len(each.shares)
            block = min(minibatch.block, pool)
            batch = jnp.minimum(minibatch.size, pool).astype(int)

            def add_block(index: Tensor | int, total: Total) -> Total:
                offsets = index * block + jnp.arange(block)
                chosen = (minibatch.number * batch + offsets) % pool
                # The shares of the whole pool sum to 1, so those of a batch are raised to do so on average.
                raised = each.factors(chosen) * (pool / batch).astype(dtype)
                factors = jnp.where(offsets < batch, raised, 0)

                def part(weights: Weights) -> Tensor:
                    residuals = each.term(self.network(weights), each.points[:, chosen], self.numbers)
                    return jnp.sum(factors * residuals**2)

                return jax.tree.map(jnp.add, total, transform(part)(weights))

            if minibatch.one_block or block == pool:
                return add_block(0, total)
            return jax.lax.fori_loop(0, -(-batch // block), add_block, total)

        layout = jax.eval_shape(transform(lambda _: jnp.zeros((), dtype)), weights)
        total = jax.tree.map(jnp.zeros_like, layout)
        for each in self.terms:
            total = add_term(total, each)
        return total

"""A network with parameters among its inputs, and the ordinary networks that it becomes at fixed values of them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pinn.deep.formulation import Aids, Region, formulate
from pinn.deep.loss import Loss, Weights
from pinn.deep.method import combine
from pinn.deep.mlp import Tensor
from pinn.deep.parts import Sample, Settings
from pinn.deep.problems import periodic
from pinn.deep.recipe import Recipe, TrainingSet, traits_of
from pinn.deep.scaling import Scaling, periodic_scaling
from pinn.deep.training import NetworkBatch
from pinn.parametric.ranges import Box
from pinn.samplers.uniform import Uniform
from solvers.parameters import Values, size
from solvers.planning.problem import periodic_problem
from solvers.plant.description import Plant

if TYPE_CHECKING:
    from jaxtyping import Float

EDGE_POINTS_EACH = 2
POINTS_EACH = 6
"""Of each set of parameters that the network is trained on. Many sets with few points cover the box best."""

BY_PARAMETER = "by_parameter"
"""The first layer's weights on the further inputs, of shape (varying parameters, width). They come first."""
FIRST_BIAS = "biases.0"
_GOLDEN = (np.sqrt(5) - 1) / 2


class Stratified(Uniform):
    """A randomly shifted lattice, which crowds towards the ends of the domain as Chebyshev's points do."""

    def draw(self, random: np.random.Generator, region: Region, scaling: Scaling, settings: Settings) -> Sample:
        count = self.count(region, settings)
        shares = (random.random() + np.arange(count)) / count
        times = (random.random() + _GOLDEN * np.arange(count)) % 1
        return Sample((1 - np.cos(np.pi * shares)) / 2, times, np.full(count, 1 / count))


PARTS = combine("matched-mlp", "gauss-newton", (), Stratified())


class NetworkShape(NamedTuple):
    """What the network's arrays and inputs depend on, besides the plant and the box."""

    width: int
    depth: int
    sine: int
    left_layer: bool
    right_layer: bool

    def recipe(self, plant: Plant) -> Recipe:
        """That of the network at one set of parameters."""
        aids = Aids(
            scaled=True, periodic=True, hard_boundary=True, left_layer=self.left_layer, right_layer=self.right_layer
        )
        formulation = formulate(periodic(plant), aids, ())
        static = self.sizes() | {"points": POINTS_EACH, "edge_points": EDGE_POINTS_EACH}
        return Recipe(PARTS, formulation, tuple(static.items()), block=POINTS_EACH, one_block=True)

    def sizes(self) -> dict[str, int]:
        """The settings of its MLP."""
        return {"width": self.width, "depth": self.depth, "sine": self.sine}


class TrainingFigures(NamedTuple):
    """What the rows say of a network's training."""

    loss: float
    steps_taken: int
    stop: str


UNTRAINED = TrainingFigures(np.inf, 0, "")


def folded(weights: Weights, inputs: Tensor) -> Weights:
    """The weights of the MLP at one set of parameters."""
    own = Weights(weights)
    own[FIRST_BIAS] = own[FIRST_BIAS] + inputs @ own.pop(BY_PARAMETER)
    return own


@dataclass(frozen=True, eq=False)
class NetworkFamily:
    """A trained network, which stands for an ordinary one at each point of its box."""

    box: Box
    shape: NetworkShape
    weights: Weights
    figures: TrainingFigures = UNTRAINED

    def networks(self, plant: Plant, values: Values) -> NetworkBatch:
        """The members' MLPs. Each is folded alone, so that its bits do not depend on the batch."""
        recipe = self.shape.recipe(plant)
        count = size(values)
        sizes = {name: np.full(count, float(number)) for name, number in self.shape.sizes().items()}
        values = {"seed": np.zeros(count), **values, **sizes}
        numbers = recipe.formulation.numbers(values, periodic_scaling(periodic_problem(plant).system, values))
        unfolded = NetworkBatch(recipe, np.arange(count), values, numbers, traits_of((), values), Weights())
        return self.refold(unfolded)

    def refold(self, networks: NetworkBatch) -> NetworkBatch:
        """The same members, with the weights of this family."""
        each = [folded(self.weights, inputs) for inputs in self.box.inputs(networks.values)]
        return networks._replace(weights=jax.tree.map(lambda *arrays: np.stack(arrays), *each))

    def with_weights(self, weights: Weights) -> NetworkFamily:
        return replace(self, weights=jax.tree.map(np.asarray, weights))


@dataclass(frozen=True)
class MeanLoss:
    """The mean of the `Loss`es at many sets of parameters, as far as Gauss–Newton needs it.

    Attributes:
        fixed, inputs: each set's points and its further inputs, along the first axis.
    """

    recipe: Recipe
    fixed: TrainingSet
    inputs: Float[Tensor, "sets varying"]

    def vector(self, weights: Weights) -> Float[Tensor, " residuals"]:
        def at_one(fixed: TrainingSet, inputs: Tensor) -> Tensor:
            return self._loss(fixed).vector(folded(weights, inputs))

        return jax.vmap(at_one)(self.fixed, self.inputs).ravel()

    def linearise(self, weights: Weights) -> tuple[Float[Tensor, " residuals"], Float[Tensor, "residuals weights"]]:
        # The columns of the first bias, in the Jacobian of the folded MLP.
        names = [name for name in weights if name != BY_PARAMETER]
        start = sum(weights[name].size for name in names[: names.index(FIRST_BIAS)])
        first_bias = slice(start, start + weights[FIRST_BIAS].size)

        def at_one(fixed: TrainingSet, inputs: Tensor) -> tuple[Tensor, Tensor]:
            residuals, by_own = self._loss(fixed).linearise(folded(weights, inputs))
            # A weight on a parameter acts as the first bias does, times that parameter's input.
            by_further = inputs[:, None] * by_own[:, None, first_bias]
            return residuals, jnp.concatenate([by_further.reshape(len(residuals), -1), by_own], axis=1)

        residuals, jacobian = jax.vmap(at_one)(self.fixed, self.inputs)
        return residuals.ravel(), jacobian.reshape(residuals.size, -1)

    def _loss(self, fixed: TrainingSet) -> Loss:
        shares = tuple(each / len(self.inputs) for each in fixed.shares)
        return self.recipe.full_loss(fixed._replace(shares=shares))

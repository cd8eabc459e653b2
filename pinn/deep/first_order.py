"""The settings that all first-order optimisers share, and any Optax optimiser as a part."""

from __future__ import annotations

import inspect
from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

import jax.numpy as jnp
import numpy as np
import optax

from pinn.deep.keywords import keyword_parameters, settle_static
from pinn.deep.loss import Loss, Weights
from pinn.deep.mlp import Tensor
from pinn.deep.parts import FLOAT_BYTES, STEPS, Demand, Optimiser, Settings, TrainingBatch
from solvers.parameters import NON_NEGATIVE, POSITIVE, SWITCH, Domain, Parameter, Values, size, whole
from solvers.planning.method import tolerance
from solvers.status import InputError

if TYPE_CHECKING:
    from jaxtyping import PyTree

_MOST_WORK = 1e15
"""Steps times points times weights: sixty times the paper's recipe."""

_PRECISIONS = Domain("32 or 64", lambda v: (v == 32) | (v == 64), whole=True)
_SUPPLIED = ("learning_rate", "steps")

LEARNING_RATE = Parameter("learning_rate", 1e-2, "the first learning rate", POSITIVE)
RATE_DECAY = Parameter("rate_decay", 1e-3, "last learning rate over the first; the decay is exponential", POSITIVE)
SHARED = (
    tolerance(1e-2),
    STEPS,
    Parameter("batch_size", np.nan, "points of each loss in a step; all by default", whole(1, 1_000_000)),
    *(
        Parameter(f"{term}_weight", 1.0, f"weight of the {term} loss", NON_NEGATIVE)
        for term in ("pde", "boundary", "initial", "data")
    ),
    Parameter("periodic", 1, "feed the network (cos ωt, sin ωt) in place of t", SWITCH, static=True),
    Parameter("hard_boundary", 1, "build the data at x = 0 into the network", SWITCH, static=True),
    Parameter("precision", 64, "bits of the floating-point numbers in training", _PRECISIONS, static=True),
)


class FirstOrder(Optimiser):
    """An optimiser that is given gradients, of all points or of a minibatch."""

    parameters: tuple[Parameter, ...] = (*SHARED, LEARNING_RATE, RATE_DECAY)
    against_overflow = "lower learning_rate"
    against_error = "tune learning_rate and steps, or use soap or gauss-newton"

    def choose(self, batch: TrainingBatch) -> tuple[Values, list[Self]]:
        values = batch.values
        largest = np.maximum(values["points"], values.get("edge_points", 0))
        return {"batch_size": np.fmin(values["batch_size"], largest)}, [self] * size(values)

    def excess(self, demand: Demand, settings: Settings) -> str:
        work = settings["steps"] * min(settings["batch_size"], settings["points"]) * demand.weights
        if work > _MOST_WORK:
            return f"steps × batch_size × weights is {work:.1e}, above {_MOST_WORK:.0e}; lower steps or width"
        return ""

    def member_bytes(self, demand: Demand, settings: Settings) -> float:
        return FLOAT_BYTES * 8 * demand.weights  # The gradient, the moments, the update and their copies.


class FromOptax(FirstOrder):
    """An Optax optimiser. If it takes extra arguments it also gets the loss, for a line search."""

    @abstractmethod
    def transformation(self, rate: Tensor, settings: Settings) -> optax.GradientTransformation:
        """The optimiser at this step's learning rate."""

    def start(self, weights: Weights, settings: Settings) -> PyTree:
        return self.transformation(rate_at(0, settings), settings).init(weights)

    def step(
        self, loss: Loss, weights: Weights, memory: PyTree, number: Tensor, settings: Settings
    ) -> tuple[Weights, PyTree]:
        value, gradient = self.evaluate(loss, weights, memory)
        optimiser = optax.with_extra_args_support(self.transformation(rate_at(number, settings), settings))
        change, memory = optimiser.update(gradient, memory, weights, value=value, grad=gradient, value_fn=loss)
        return optax.apply_updates(weights, change), memory

    def evaluate(self, loss: Loss, weights: Weights, memory: PyTree) -> tuple[Tensor, Weights]:
        """The loss and its gradient."""
        return loss.value_and_gradient(weights)


class OwnOptimiser(FromOptax):
    """An Optax optimiser, or a function that makes one, whose keywords become settings.

    If the function has the argument `learning_rate`, it is given each step's. `steps` is the length of the training.
    """

    def __init__(self, given: optax.GradientTransformation | Callable[..., optax.GradientTransformation]) -> None:
        self.make = given if callable(given) else lambda: given
        self.arguments = inspect.signature(self.make).parameters
        rates: tuple[Parameter, ...] = ()
        if "learning_rate" in self.arguments:
            default = self.arguments["learning_rate"].default
            rates = (LEARNING_RATE.at(default) if isinstance(default, float) else LEARNING_RATE, RATE_DECAY)
        self.own = keyword_parameters(self.make, _SUPPLIED, "optimiser")
        self.parameters = (*SHARED, *rates, *settle_static(self.own, self._try))

    def transformation(self, rate: Tensor, settings: Settings) -> optax.GradientTransformation:
        supplied = {"learning_rate": rate, "steps": settings["steps"]}
        own = {parameter.name: settings[parameter.name] for parameter in self.own}
        return self.make(**own, **{name: value for name, value in supplied.items() if name in self.arguments})

    def _try(self, settings: Settings) -> None:
        """Take one step on a tiny problem, so that a wrong optimiser fails before any training."""
        weights = Weights(weight=jnp.ones((2, 2)))
        made = self.transformation(jnp.ones(()), {**settings, "steps": 100})
        if not isinstance(made, optax.GradientTransformation):
            raise InputError(f"the optimiser's maker returns {type(made).__name__}, not an Optax optimiser")
        optimiser = optax.with_extra_args_support(made)
        extra = {"value": jnp.ones(()), "grad": weights, "value_fn": lambda weights: weights["weight"].sum()}
        optimiser.update(weights, optimiser.init(weights), weights, **extra)


def rate_at(number: Tensor | int, settings: Settings) -> Tensor:
    """The learning rate at a step. An optimiser without these settings does not use it."""
    first = settings.get("learning_rate", 1.0)
    decay = settings.get("rate_decay", 1.0)
    rate: Tensor = first * decay ** (number / settings["steps"])
    return rate

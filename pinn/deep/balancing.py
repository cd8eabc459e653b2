"""What the weightings share that give each equation and condition the same say."""

from __future__ import annotations

from abc import abstractmethod

import jax.numpy as jnp

from pinn.deep.loss import Collocated, Loss, Multipliers, Weights
from pinn.deep.mlp import Tensor
from pinn.deep.parts import Settings, Weighting
from solvers.parameters import Parameter, between, whole


class Balancing(Weighting):
    """Gives expression i the multiplier Σⱼ sⱼ / sᵢ, for some size s, as a running mean.

    This is algorithm 1 of Wang, Sankaran, Wang and Perdikaris, "An expert's guide to training physics-informed neural
    networks", 2023. A loss with a single expression keeps the multiplier 1.
    """

    parameters = (
        Parameter("balance_period", 100, "steps between updates of the balance", whole(1, 10**7), static=True),
        Parameter("balance_decay", 0.9, "share of the last multipliers that an update keeps", between(0, 1)),
    )

    @abstractmethod
    def sizes(self, loss: Loss, weights: Weights) -> Tensor:
        """s for each expression of a loss that has one term."""

    def period(self, settings: Settings) -> int:
        return int(settings["balance_period"])

    def update(self, multipliers: Multipliers, loss: Loss, weights: Weights, settings: Settings) -> Multipliers:
        sizes = [self.sizes(loss.only(index), weights)[:, None] for index in range(len(loss.terms))]
        total = sum(size.sum() for size in sizes)
        decay = settings["balance_decay"]
        return tuple(
            jnp.where(size > 0, decay * last + (1 - decay) * total / size, last)
            for last, size in zip(multipliers, sizes, strict=True)
        )


def mean_over(term: Collocated, pointwise: Tensor) -> Tensor:
    """The mean along the last axis. It leaves out the term's fixed weight, which balancing would otherwise undo."""
    whole_share = term.shares.sum()
    return pointwise @ term.shares / jnp.where(whole_share > 0, whole_share, 1)

"""L-BFGS with a line search for the strong Wolfe conditions, from Optax.

Liu and Nocedal, "On the limited memory BFGS method for large scale optimization", Mathematical Programming 45, 1989.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import optax

from pinn.deep.first_order import SHARED, FromOptax
from pinn.deep.loss import Loss, Weights
from pinn.deep.mlp import Tensor
from pinn.deep.parts import FLOAT_BYTES, Demand, Settings
from solvers.parameters import Parameter, whole

if TYPE_CHECKING:
    from jaxtyping import PyTree


class LBFGS(FromOptax):
    parameters = (*SHARED, Parameter("memory", 50, "past steps that L-BFGS remembers", whole(1, 1000), static=True))
    against_overflow = "leave batch_size at all points, or lower omega or a"
    against_error = "raise steps or memory, or use soap or gauss-newton"

    def transformation(self, rate: Tensor, settings: Settings) -> optax.GradientTransformation:
        return optax.lbfgs(memory_size=settings["memory"])

    def evaluate(self, loss: Loss, weights: Weights, memory: PyTree) -> tuple[Tensor, Weights]:
        """The last line search has left both, unless the loss has changed since."""
        value, gradient = (optax.tree.get(memory, name) for name in ("value", "grad"))
        is_stale = loss.is_new | ~jnp.isfinite(value)
        return jax.lax.cond(is_stale, loss.value_and_gradient, lambda _: (value, gradient), weights)

    def member_bytes(self, demand: Demand, settings: Settings) -> float:
        return FLOAT_BYTES * (8 + 4 * settings["memory"]) * demand.weights


PART = LBFGS()

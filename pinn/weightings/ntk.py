"""Balances the rates at which the equations and conditions converge: the traces of their neural tangent kernels.

Wang, Yu and Perdikaris, "When and why PINNs fail to train: a neural tangent kernel perspective", Journal of
Computational Physics 449, 2022.
"""

import math

import jax
import jax.numpy as jnp

from pinn.deep.balancing import Balancing, mean_over
from pinn.deep.loss import Loss, Weights
from pinn.deep.mlp import Tensor

_AT_ONCE = 32
"""Points whose rows of the Jacobian are held together."""


class TangentKernel(Balancing):
    def sizes(self, loss: Loss, weights: Weights) -> Tensor:
        (collocated,) = loss.terms
        network = loss.network(weights)

        def diagonal(points: Tensor) -> Tensor:
            """The kernel of each residual with itself is the square of its gradient."""
            _, jacobian = collocated.term.jacobian(network, points, loss.numbers)
            return jnp.sum(jacobian**2, axis=2).T

        count = len(collocated.shares)
        # The last block is filled up with the first points, which are cut off again below.
        blocks = jnp.resize(jnp.arange(count), (math.ceil(count / _AT_ONCE), _AT_ONCE))
        entries = jax.lax.map(lambda block: diagonal(collocated.points[:, block]), blocks)
        return mean_over(collocated, entries.reshape(blocks.size, -1)[:count].T)


PART = TangentKernel()

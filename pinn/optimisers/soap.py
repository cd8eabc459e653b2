"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner.

For a matrix of weights with gradient G, L and R are running means of GGᵀ and GᵀG, and Q_L and Q_R hold their
eigenvectors. Adam's second moment is kept for Q_Lᵀ G Q_R, and its step is turned back. Any other array gets plain Adam.

Vyas et al., "SOAP: improving and stabilizing Shampoo using Adam", ICLR 2025, algorithms 3 and 4.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import scipy.linalg  # noqa: F401  JAX factors with SciPy's LAPACK, whose threads can be capped only once it is loaded.

from pinn.deep.first_order import FirstOrder, rate_at
from pinn.deep.loss import Loss, Weights
from pinn.deep.mlp import Tensor
from pinn.deep.parts import FLOAT_BYTES, Demand, Settings
from solvers.parameters import Domain, Parameter, whole

_EPSILON = 1e-12
_DECAY = Domain("from 0 to below 1", lambda v: (v >= 0) & (v < 1))


class SoapMoments(NamedTuple):
    """Of one array. A matrix has (L, R) for `covariances` and (Q_L, Q_R) for `bases`, and any other has none."""

    first: Tensor
    second: Tensor
    covariances: tuple[Tensor, ...]
    bases: tuple[Tensor, ...]


Memory = dict[str, SoapMoments]


class Soap(FirstOrder):
    parameters = (
        *FirstOrder.parameters,
        Parameter("beta1", 0.99, "decay of the gradient's running mean", _DECAY),
        Parameter("beta2", 0.99, "decay of the running means of its squares", _DECAY),
        Parameter("soap_period", 10, "steps between updates of the eigenvectors", whole(1, 10**6), static=True),
    )
    against_error = "tune learning_rate and steps, or use gauss-newton"

    def start(self, weights: Weights, settings: Settings) -> Memory:
        def moments(array: Tensor) -> SoapMoments:
            bases = tuple(jnp.eye(side, dtype=array.dtype) for side in array.shape) if array.ndim == 2 else ()
            return SoapMoments(jnp.zeros_like(array), jnp.zeros_like(array), tuple(map(jnp.zeros_like, bases)), bases)

        return {name: moments(array) for name, array in weights.items()}

    def step(
        self, loss: Loss, weights: Weights, memory: Memory, number: Tensor, settings: Settings
    ) -> tuple[Weights, Memory]:
        beta1 = settings["beta1"]
        beta2 = settings["beta2"]
        gradient = loss.gradient(weights)
        # Adam's correction for the moments' bias towards zero.
        # Step 0 only finds the first bases, so the moments count from step 1.
        rate = rate_at(number, settings) * jnp.sqrt(1 - beta2**number) / (1 - beta1 ** jnp.maximum(number, 1))
        stepped = Weights()
        remembered = {}
        for name, G in gradient.items():
            last = memory[name]
            first = jnp.where(number > 0, beta1 * last.first + (1 - beta1) * G, 0)
            second = jnp.where(number > 0, beta2 * last.second + (1 - beta2) * _turned(G, last.bases) ** 2, 0)
            direction = _turned(first, last.bases) / (jnp.sqrt(second) + _EPSILON)
            stepped[name] = weights[name] - rate * _turned(direction, tuple(Q.T for Q in last.bases))
            products = (G @ G.T, G.T @ G) if last.bases else ()
            means = (beta2 * old + (1 - beta2) * new for old, new in zip(last.covariances, products, strict=True))
            remembered[name] = SoapMoments(first, second, tuple(means), last.bases)

        def for_all(renew: Callable[[SoapMoments], SoapMoments]) -> Callable[[Memory], Memory]:
            return lambda memory: {name: renew(moments) for name, moments in memory.items()}

        # The bases are found at step 0, improved once in each period, and otherwise left as they are.
        renewals = [for_all(_diagonalise), for_all(_iterate), for_all(lambda moments: moments)]
        case = jnp.select([number == 0, number % settings["soap_period"] == 0], [0, 1], 2)
        return stepped, jax.lax.switch(case, renewals, remembered)

    def member_bytes(self, demand: Demand, settings: Settings) -> float:
        return FLOAT_BYTES * 20 * demand.weights


def _turned(array: Tensor, bases: tuple[Tensor, ...]) -> Tensor:
    """Q_Lᵀ · array · Q_R."""
    return bases[0].T @ array @ bases[1] if bases else array


def _diagonalise(moments: SoapMoments) -> SoapMoments:
    """The eigenvectors, largest first."""
    return moments._replace(bases=tuple(jnp.linalg.eigh(C).eigenvectors[:, ::-1] for C in moments.covariances))


def _iterate(moments: SoapMoments) -> SoapMoments:
    """One step of orthogonal iteration. That sorts the vectors by eigenvalue, so the moments are sorted alike."""
    second = moments.second
    bases = []
    for axis, (C, Q) in enumerate(zip(moments.covariances, moments.bases, strict=True)):
        image = C @ Q
        order = jnp.argsort(-jnp.sum(Q * image, axis=0))
        second = jnp.take(second, order, axis)
        bases.append(jnp.linalg.qr(image[:, order]).Q)
    return moments._replace(second=second, bases=tuple(bases))


PART = Soap()

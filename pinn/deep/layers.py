"""The layers that several architectures share."""

from __future__ import annotations

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pinn.deep.mlp import MLP, Tensor
from solvers.parameters import POSITIVE, Parameter

FOURIER_SCALE = Parameter("fourier_scale", 1.0, "standard deviation of the Fourier features' frequencies", POSITIVE)


class Dense(eqx.Module):
    """h ↦ h @ weight + bias."""

    weight: Tensor
    bias: Tensor

    @classmethod
    def glorot(cls, random: np.random.Generator, inputs: int, outputs: int) -> Dense:
        drawn = MLP.glorot(random, [inputs, outputs])
        return cls(drawn.weights[0], drawn.biases[0])

    def __call__(self, h: Tensor) -> Tensor:
        return h @ self.weight + self.bias


class FourierFeatures(eqx.Module):
    """z ↦ (cos zB, sin zB), cut to `count` entries. The frequencies B are normal, and are not trained."""

    frequencies: Tensor
    count: int = eqx.field(static=True)

    @classmethod
    def draw(cls, random: np.random.Generator, inputs: int, count: int, scale: Tensor | float) -> FourierFeatures:
        return cls(scale * random.normal(size=(inputs, math.ceil(count / 2))), count)

    def __call__(self, z: Tensor) -> Tensor:
        angles = z @ jax.lax.stop_gradient(self.frequencies)
        return jnp.concatenate([jnp.cos(angles), jnp.sin(angles)])[: self.count]

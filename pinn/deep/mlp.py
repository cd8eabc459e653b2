"""The network itself: fully connected layers of tanh or sine neurons."""

from __future__ import annotations

from functools import cache
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Polynomial

from pinn.deep.sines import sine_and_cosine
from solvers.parameters import Array
from solvers.runtime import accelerator  # noqa: F401  It turns on float64.

Tensor = jax.Array | Array
"""An array that JAX may be tracing."""


def is_weight(leaf: object) -> bool:
    """Whether a leaf of a module is trained."""
    return isinstance(leaf, jax.Array | np.ndarray) and jnp.issubdtype(leaf.dtype, jnp.floating)


class MLP(eqx.Module):
    """Hidden layers of one width, and linear outputs. A layer is applied as `h @ weight + bias`."""

    weights: tuple[Tensor, ...]
    biases: tuple[Tensor, ...]
    sine: bool = eqx.field(static=True, default=False)

    @classmethod
    def glorot(cls, random: np.random.Generator, sizes: list[int], sine: bool = False) -> MLP:
        """Normal weights of variance 2/(fan in + fan out), and no biases (Glorot and Bengio, AISTATS 2010).

        `sizes` counts the inputs, the neurons of each hidden layer, and the outputs.
        """
        shapes = list(pairwise(sizes))
        weights = tuple(random.normal(0, np.sqrt(2 / sum(shape)), shape) for shape in shapes)
        return cls(weights, tuple(np.zeros(shape[1]) for shape in shapes), sine)

    def __call__(self, inputs: Tensor) -> Tensor:
        """The outputs for inputs along the last axis. Where all arrays are NumPy's, nothing is compiled."""
        layer = inputs
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            z = layer @ weight + bias
            library = np if isinstance(z, np.ndarray) else jnp
            layer = library.sin(z) if self.sine else library.tanh(z)
        return layer @ self.weights[-1] + self.biases[-1]

    def activation(self, z: Tensor, order: int) -> list[Tensor]:
        """σ(z), σ′(z), … up to the derivative of this order."""
        if self.sine:
            sine, cosine = sine_and_cosine(jnp.asarray(z))
            return [(sine, cosine, -sine, -cosine)[k % 4] for k in range(order + 1)]
        value = jnp.tanh(z)
        slope = 1 - value**2
        derivatives: list[Tensor] = [value, slope]
        for k in range(2, order + 1):
            ratio = sum(coefficient * value**power for power, coefficient in _tanh_ratio(k))
            derivatives.append(ratio * slope)
        return derivatives


@cache
def _tanh_ratio(order: int) -> list[tuple[int, float]]:
    """A derivative of tanh over the first, as the (power, coefficient) pairs of a polynomial in tanh."""
    slope = Polynomial([1, 0, -1])
    ratio = Polynomial([1])
    for _ in range(order - 1):
        ratio = (ratio * slope).deriv()
    return [(power, float(c)) for power, c in enumerate(ratio.coef) if c]

"""The times at which a window's residual is sampled: real ones, or complex ones for a steep dither.

In compiled code, harmonics are held as real numbers along the last axis: all real parts, then all imaginary parts.
"""

from __future__ import annotations

from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from solvers.planning import contour
from solvers.planning.solved import sampling


def split(harmonics: jax.Array) -> jax.Array:
    """Complex harmonics as real numbers."""
    return jnp.concatenate([harmonics.real, harmonics.imag], axis=-1)


def join(parts: jax.Array) -> jax.Array:
    """Undoes `split`."""
    return jax.lax.complex(*jnp.split(parts, 2, axis=-1))


class Phases(Protocol):
    """One period's samples of a signal, along the last axis.

    Attributes:
        one: the samples of the constant 1.
        magnification: how much larger each harmonic is in the samples than in the signal.
    """

    harmonics: int
    times: ArrayLike
    one: ArrayLike
    magnification: ArrayLike

    def synthesise(self, parts: jax.Array) -> jax.Array:
        """The samples of `split` harmonics."""

    def analyse(self, samples: jax.Array) -> jax.Array:
        """Undoes `synthesise`."""


class RealPhases:
    """Real times. With few harmonics, a product with a matrix is faster than the FFT."""

    def __init__(self, harmonics: int, linear: bool, omega: jax.Array) -> None:
        self._sampling = sampling(harmonics, linear)
        count = len(self._sampling.one)
        self.harmonics = harmonics
        self.times: ArrayLike = 2 * np.pi * np.arange(count) / count / omega
        self.one: ArrayLike = self._sampling.one
        self.magnification: ArrayLike = np.ones(harmonics)

    def synthesise(self, parts: jax.Array) -> jax.Array:
        return parts @ self._sampling.synthesis

    def analyse(self, samples: jax.Array) -> jax.Array:
        return samples @ self._sampling.analysis


class ComplexPhases:
    """Times on the line Im ωt = −`shift`, for the reason that `solvers.planning.contour` gives."""

    def __init__(self, harmonics: int, shift: jax.Array, omega: jax.Array) -> None:
        self._shift = shift
        self.harmonics = harmonics
        self.times: ArrayLike = contour.times(harmonics, shift, omega)
        self.one: ArrayLike = 1.0
        self.magnification: ArrayLike = jnp.exp(shift * np.arange(harmonics))

    def synthesise(self, parts: jax.Array) -> jax.Array:
        return contour.synthesise(join(parts), self._shift, jnp)

    def analyse(self, samples: jax.Array) -> jax.Array:
        return split(contour.analyse(samples, self._shift, jnp))

"""The hidden layer, and the network that is marched sideways.

In a window of width h, with ξ from 0 to 1, for an equation of order m in x,

    u = Re Σₖ e^{ikωt} [Σ_{n<m} C_nk ξⁿ + ξᵐ Σⱼ V_jk sin(wⱼ(2ξ − 1) + bⱼ)].

The window inherits C, its value and slope, from the one before. All windows share the frozen w and b; only V is
trained. Evaluation is in NumPy, and arrays may have the members of a batch on leading axes.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from pinn import files
from pinn.trained import Origin, TrainedNetwork, is_traced
from solvers.parameters import Array
from solvers.planning.contour import AnyArray
from solvers.planning.dither import rotation
from solvers.planning.windows.basis import locate, power
from solvers.status import InputError

if TYPE_CHECKING:
    from jaxtyping import Complex, Float

NEURONS = 14
HIGHEST_FREQUENCY = 3.0
_BITS = 49
"""Of the largest number of tied windows."""


class SineLayer(eqx.Module):
    """The hidden layer, ξᵐ sin(wⱼ(2ξ − 1) + bⱼ). Its first neuron is constant: the bias of the output."""

    frequencies: AnyArray
    phases: AnyArray
    order: int = eqx.field(static=True)

    @classmethod
    def draw(cls, seed: jax.Array, level: jax.Array, order: int) -> SineLayer:
        """One frequency from each of equal slices of the range, and any phases."""
        within, turns = _uniform(seed, level, 2 * (NEURONS - 1)).reshape(2, -1)
        frequencies = (np.arange(NEURONS - 1) + within) * (HIGHEST_FREQUENCY / (NEURONS - 1))
        return cls(jnp.append(0.0, frequencies), jnp.append(np.pi / 2, 2 * np.pi * turns), order)

    def __call__(self, xi: AnyArray, derivatives: int, library: ModuleType = np) -> list[AnyArray]:
        """The neurons and their derivatives up to this order, each of shape (..., points, neurons)."""
        xi = xi[..., None]
        rate = 2 * self.frequencies[..., None, :]
        turn = library.exp(1j * (rate * (xi - 0.5) + self.phases[..., None, :]))
        waves = [(1j**n * turn).imag * rate**n for n in range(derivatives + 1)]
        # Leibniz's rule for the product of ξᵐ and a sine.
        return [
            sum(math.comb(n, i) * power(xi, self.order, i) * waves[n - i] for i in range(n + 1))
            for n in range(derivatives + 1)
        ]

    def inherited(self, xi: Array, derivative: int) -> Float[Array, "... order"]:
        """That derivative of 1, ξ, …, ξᵐ⁻¹, which carry the inherited data."""
        return np.stack([power(xi, n, derivative) for n in range(self.order)], axis=-1)


def _uniform(seed: jax.Array, level: jax.Array, count: int) -> jax.Array:
    """Numbers in [0, 1) by SplitMix64 (Steele, Lea and Flood, OOPSLA 2014).

    `jax.random` would take as long to compile as all the training.
    """
    word = np.uint64
    z = (seed.astype(word) << 32 | level.astype(word) << 16) + np.arange(1, count + 1, dtype=word)
    z = z * word(0x9E3779B97F4A7C15)
    z = (z ^ z >> 30) * word(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * word(0x94D049BB133111EB)
    return ((z ^ z >> 31) >> 11).astype(float) * 2.0**-53


def at_times(harmonics: Callable[[Array], Array], omega: Array, length: Array, x: ArrayLike, t: ArrayLike) -> Array:
    """A field at points that broadcast together, from its `harmonics` of shape (places, harmonics) at places in x."""
    x, t = np.broadcast_arrays(np.asarray(x, float), np.asarray(t, float))
    if not ((x >= 0) & (x <= length)).all():
        raise InputError(f"x leaves the network's domain, 0 to {length:g}")
    places, index = np.unique(x.ravel(), return_inverse=True)
    turn = rotation(omega, t.ravel())
    total = np.zeros_like(turn)
    for coefficient in harmonics(places).T[::-1]:
        total = total * turn + coefficient[index]
    return total.real.reshape(x.shape)


def in_windows(
    layer: SineLayer,
    weights: Callable[[jax.Array], jax.Array],
    windows: AnyArray,
    fraction: jax.Array,
    phase: AnyArray,
) -> jax.Array:
    """A field in JAX, at one `fraction` of its windows and one `phase` ωt. `weights` gives a window's C above its V."""
    window = jnp.clip(jnp.floor(fraction * windows), 0, windows - 1).astype(int)
    xi = fraction * windows - window
    powers = jnp.stack([xi**n for n in range(layer.order)])
    (neurons,) = layer(xi[None], 0, jnp)
    return at_phase(jnp.concatenate([powers, neurons[0]]) @ weights(window), phase)


def at_phase(harmonics: AnyArray, phase: AnyArray) -> jax.Array:
    """Re Σₖ cₖ e^{ikφ} in JAX."""
    return jnp.real(harmonics @ jnp.exp(1j * phase * np.arange(len(harmonics))))


class MarchingNetwork(TrainedNetwork):
    """A trained network on 0 ≤ x ≤ `length`, cut into `windows` equal parts."""

    layer: SineLayer
    omega: Array
    length: Array
    windows: Array

    @abstractmethod
    def weights(self, window: Array) -> Array:
        """C above V in the windows of shape (..., points): of shape (..., points, m + neurons, harmonics)."""

    def harmonics(self, fractions: Float[Array, " points"]) -> Complex[Array, "*members points 2 harmonics"]:
        """Those of u and u_x at `fractions` of the length."""
        window, xi = locate(fractions, self.windows[..., None])
        neurons, their_slopes = self.layer(xi, 1)
        values = np.concatenate([self.layer.inherited(xi, 0), neurons], axis=-1)
        slopes = np.concatenate([self.layer.inherited(xi, 1), their_slopes], axis=-1)
        slopes *= (self.windows / self.length)[..., None, None]
        return np.asarray(np.stack([values, slopes], axis=-2) @ self.weights(window))

    @abstractmethod
    def traced_weights(self, window: jax.Array) -> jax.Array:
        """`weights` of one member in one window, in JAX."""

    def unknown(self, number: int, x: jax.Array, t: jax.Array) -> jax.Array:
        return in_windows(self.layer, self.traced_weights, self.windows, x / self.length, self.omega * t)

    def __call__(self, x: ArrayLike, t: ArrayLike, name: str | None = None) -> Array:
        """u of one member at points that broadcast together. It is the only field, whatever its `name`."""
        if is_traced(self, x, t):
            return jnp.vectorize(partial(self.unknown, 0))(jnp.asarray(x, float), jnp.asarray(t, float))  # type: ignore[no-any-return]
        return at_times(lambda places: self.harmonics(places / self.length)[:, 0], self.omega, self.length, x, t)

    def save(self, path: Path | str) -> None:
        """Write one member's network; `pinn.load_network` reads it."""
        arrays = {**vars(self.layer), **vars(self)}
        del arrays["layer"], arrays["origin"]
        architecture = {
            "tied": isinstance(self, TiedNetwork),
            "source": "start" in arrays and len(arrays["start"]) > self.layer.order,
            "order": arrays.pop("order"),
            "neurons": len(self.layer.phases),
            "windows": int(arrays.pop("windows")),
            "harmonics": self.weights(np.zeros(1, int)).shape[-1],
            **(self.origin.header() if self.origin else {}),
        }
        files.write(path, "marching", architecture, arrays)


class UntiedNetwork(MarchingNetwork):
    """Each window has weights of its own: C above V."""

    stack: Complex[Array, "windows weights harmonics"]

    def weights(self, window: Array) -> Array:
        return self.stack[window]

    def traced_weights(self, window: jax.Array) -> jax.Array:
        return jnp.asarray(self.stack)[window]


class TiedNetwork(MarchingNetwork):
    """For a linear equation with constant coefficients, where V is the same linear map of C in every window.

    An equation with a source has one more C, which is 1 in the mean and never changes.

    Attributes:
        start: C of the first window.
        response: V for each unit C.
        gain: what each unit C adds to C across one window.
    """

    start: Complex[Array, "*members causes harmonics"]
    response: Complex[Array, "*members causes neurons harmonics"]
    gain: Complex[Array, "*members causes causes harmonics"]

    def weights(self, window: Array) -> Array:
        def applied(matrix: Array, vectors: Array) -> Array:
            first, *others = (matrix[..., None, n, :, :] * vectors[..., n, None, :] for n in range(vectors.shape[-2]))
            return np.asarray(sum(others, first))

        # (1 + gain)ⁿ by squaring. The 1 is kept apart, so that narrow windows lose no digits.
        gain = self.gain
        inherited = self.start[..., None, :, :] + np.zeros((*window.shape, 1, 1))
        for bit in range(int(window.max()).bit_length()):
            has_bit = window[..., None, None] >> bit & 1
            inherited = inherited + np.where(has_bit, applied(gain, inherited), 0)
            gain = 2 * gain + applied(gain, gain)
        return np.concatenate([inherited[..., : self.layer.order, :], applied(self.response, inherited)], axis=-2)

    def traced_weights(self, window: jax.Array) -> jax.Array:
        def square(last: tuple[jax.Array, jax.Array], bit: jax.Array) -> tuple[tuple[jax.Array, jax.Array], None]:
            gain, inherited = last
            inherited += jnp.where(window >> bit & 1, jnp.einsum("nmk,nk->mk", gain, inherited), 0)
            # Powers past the last window are not needed, and could overflow.
            gain = jnp.where(self.windows >> (bit + 1) > 0, gain, 0)
            return (2 * gain + jnp.einsum("nmk,lnk->lmk", gain, gain), inherited), None

        (_, inherited), _ = jax.lax.scan(square, (jnp.asarray(self.gain), jnp.asarray(self.start)), jnp.arange(_BITS))
        return jnp.concatenate([inherited[: self.layer.order], jnp.einsum("njk,nk->jk", self.response, inherited)])


def restore(architecture: Mapping[str, Any], arrays: Mapping[str, Array]) -> MarchingNetwork:
    """The network that `MarchingNetwork.save` took apart."""
    order = architecture["order"]
    neurons = architecture["neurons"]
    windows = architecture["windows"]
    harmonics = architecture["harmonics"]
    causes = order + architecture.get("source", False)
    shapes: files.Shapes = {"stack": (windows, order + neurons, harmonics)}
    if architecture["tied"]:
        shapes = {
            "start": (causes, harmonics),
            "response": (causes, neurons, harmonics),
            "gain": (causes, causes, harmonics),
        }
    files.check_shapes(arrays, {"frequencies": (neurons,), "phases": (neurons,), "omega": (), "length": (), **shapes})
    layer = SineLayer(arrays["frequencies"], arrays["phases"], order)
    shared = (layer, arrays["omega"], arrays["length"], np.asarray(windows))
    origin = Origin.read(architecture)
    if architecture["tied"]:
        return TiedNetwork(*shared, arrays["start"], arrays["response"], arrays["gain"], origin=origin)
    return UntiedNetwork(*shared, arrays["stack"], origin=origin)

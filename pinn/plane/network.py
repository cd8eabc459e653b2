"""The network on a rectangle: u = Re Σ V_kij fᵢ(x) hⱼ(y) e^{ikωt}, of which only V is trained.

In each window of x or of y the hidden layer has 2n neurons sin(wξ + b), with random, frozen w and b. A fixed linear
layer keeps their n principal components, and joins those of all windows into the fᵢ or the hⱼ. Sums of such sines
cancel to many digits, so each is expanded in Legendre polynomials first (Abramowitz and Stegun, 10.1.47).
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import spherical_jn

from pinn import files
from solvers.parameters import Array
from solvers.plane.axis import tabulate
from solvers.plane.periodic import Motion
from solvers.planning.dither import rotation
from solvers.status import InputError

if TYPE_CHECKING:
    from jaxtyping import Complex, Float, Int

_EXTRA_TERMS = 20
"""With so many more Legendre terms than features, the sines are exact to round-off."""


@dataclass(frozen=True)
class Features:
    """The hidden layers of one seed, as a `Family`."""

    seed: int

    def __call__(self, count: int, direction: int) -> Float[Array, "terms features"]:
        """The Legendre coefficients of a window's `count` features, along x (0) or y (1)."""
        generator = np.random.default_rng([self.seed, count, direction])
        # One frequency from each of equal slices of the range, on −1 < ξ < 1.
        frequencies = (np.arange(2 * count) + generator.random(2 * count)) * (_bandwidth(count) / (2 * count))
        phases = generator.uniform(0, 2 * np.pi, 2 * count)
        degrees = np.arange(count + _EXTRA_TERMS)[:, None]
        norms = np.sqrt(2 * degrees + 1)
        # Each column is one neuron in orthonormal Legendre polynomials.
        neurons = norms * spherical_jn(degrees, frequencies) * np.sin(phases + degrees * np.pi / 2)
        principal = np.linalg.svd(neurons, full_matrices=False).U[:, :count]
        return np.asarray(norms * principal)


def _bandwidth(count: int) -> float:
    """The highest frequency, at which the last principal component stands at about 1e-13 of the first.

    A higher one would leave out more of a smooth field, and at a lower one that component would be round-off.
    """
    return float(count * min(np.exp(0.4 - 31 / count), 0.75))


@dataclass(frozen=True)
class PlaneNetwork:
    """A trained network.

    Attributes:
        sides: the rectangle's length and width.
        cuts_x, series_x, cuts_y, series_y: the fᵢ and the hⱼ, as in `Axis`.
        orders, weights: each k, and V.
    """

    omega: Array
    sides: Float[Array, " 2"]
    cuts_x: Float[Array, " cuts_x"]
    series_x: Float[Array, "windows_x terms_x features_x"]
    cuts_y: Float[Array, " cuts_y"]
    series_y: Float[Array, "windows_y terms_y features_y"]
    orders: Int[Array, " orders"]
    weights: Complex[Array, "orders features_x features_y"]

    @classmethod
    def of(cls, motion: Motion, omega: float) -> PlaneNetwork:
        along_x, along_y = motion.grid.axes
        features = along_x.cuts, along_x.series, along_y.cuts, along_y.series
        return cls(np.array(omega), np.array(motion.grid.sides), *features, motion.orders, motion.field)

    def __call__(self, x: ArrayLike, y: ArrayLike, t: ArrayLike) -> Array:
        """u at points that broadcast together."""
        x, y, t = np.broadcast_arrays(*(np.asarray(given, float) for given in (x, y, t)))
        length, width = self.sides
        if not ((x >= 0) & (x <= length) & (y >= 0) & (y <= width)).all():
            raise InputError(f"a point leaves the network's rectangle, {length:g} by {width:g}")
        places, index = np.unique(np.stack([x.ravel(), y.ravel()]), axis=1, return_inverse=True)
        along_x = tabulate(self.cuts_x, self.series_x, places[0] / length)
        along_y = tabulate(self.cuts_y, self.series_y, places[1] / width)
        turn = rotation(self.omega, t.ravel())
        total = np.zeros(t.size)
        for order, weights in zip(self.orders, self.weights, strict=True):
            harmonic = ((along_x @ weights) * along_y).sum(axis=1)
            total += (harmonic[index.ravel()] * turn**order).real
        return total.reshape(x.shape)

    def save(self, path: Path | str) -> None:
        """Write the network; `pinn.load_network` reads it."""
        architecture = {"along_x": self.series_x.shape, "along_y": self.series_y.shape, "harmonics": len(self.orders)}
        files.write(path, "marching", architecture, vars(self))


def restore(architecture: Mapping[str, Any], arrays: Mapping[str, Array]) -> PlaneNetwork:
    """The network that `PlaneNetwork.save` took apart. Each direction has (windows, terms, features)."""
    along_x = tuple(architecture["along_x"])
    along_y = tuple(architecture["along_y"])
    count = architecture["harmonics"]
    shapes = {
        "omega": (),
        "sides": (2,),
        "cuts_x": (along_x[0] + 1,),
        "series_x": along_x,
        "cuts_y": (along_y[0] + 1,),
        "series_y": along_y,
        "orders": (count,),
        "weights": (count, along_x[-1], along_y[-1]),
    }
    files.check_shapes(arrays, shapes)
    return PlaneNetwork(**arrays)

"""The two collocation methods of three stages that step the differences."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from solvers import collocation
from solvers.parameters import Array


class Tableau(NamedTuple):
    """A method, by its inverse Butcher matrix `slopes`, which has one real eigenvalue and a complex pair.

    Attributes:
        to_real, to_pair: take the stages to their components along the real eigenvector and a complex one.
        from_real, from_pair: take those back; the real part of the second counts for the whole pair.
        to_start: extrapolates from the stages alone to the start of the step.
    """

    nodes: Array
    slopes: Array
    real_pole: float
    pair_pole: complex
    to_real: Array
    to_pair: Array
    from_real: Array
    from_pair: Array
    to_start: tuple[float, ...]

    @classmethod
    def on(cls, nodes: Array) -> Tableau:
        """Collocation at these fractions of a step."""
        slopes = collocation.differentiation(np.append(0.0, nodes))[1:, 1:].copy()
        poles, vectors = np.linalg.eig(slopes)
        components = np.linalg.inv(vectors)
        real = np.abs(poles.imag).argmin()
        pair = poles.imag.argmax()
        return cls(
            nodes=nodes,
            slopes=slopes,
            real_pole=float(poles[real].real),
            pair_pole=complex(poles[pair]),
            to_real=components[real].real.copy(),
            to_pair=components[pair].copy(),
            from_real=vectors[:, real].real.copy(),
            from_pair=2 * vectors[:, pair],
            to_start=tuple(collocation.interpolation(nodes, 0.0).tolist()),
        )


RADAU = Tableau.on(collocation.radau_points(3))
GAUSS = Tableau.on(collocation.gauss(3).points)

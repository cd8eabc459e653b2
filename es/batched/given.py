"""A dither that the user gives, such as a learned one. p stays the true motion, and their difference drives w."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from es.batched.lattice import between
from es.batched.reference import Reference
from solvers import collocation
from solvers.parameters import Array
from solvers.planning.dither import Dither

if TYPE_CHECKING:
    from jaxtyping import Complex


def span_of(dither: Dither) -> tuple[float, float]:
    assert dither.span is not None
    low, high = dither.span[0].tolist()
    return low, high


def with_given(motion: Reference, dither: Dither) -> Reference:
    """The motion with the dither's inputs, at its own resolution in r and in t."""
    low, high = span_of(dither)
    _, terms, _, harmonics = motion.lumped.shape
    fractions = (between(*motion.span, terms) - low) / (high - low)
    to_series = collocation.to_series(terms) @ collocation.chebyshev_interpolation(fractions, dither.harmonics.shape[1])
    given = np.zeros((terms, len(dither.inputs), harmonics), complex)
    for number, table in enumerate(dither.inputs):
        given[:, number, : table.shape[2]] = to_series @ table[0, :, :harmonics]
    return motion._replace(given=given)


def input_series(dither: Dither) -> Complex[Array, "2 terms harmonics"]:
    """The Chebyshev series of the first input's mean, and of the rest of it."""
    series = collocation.to_series(dither.harmonics.shape[1]) @ dither.harmonics[0]
    is_mean = np.arange(series.shape[1]) == 0
    return np.stack([series * is_mean, series * ~is_mean])

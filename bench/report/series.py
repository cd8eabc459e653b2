"""Many numbers in one cell of a stored row. Every row carries its provenance, so a row per sample would be large."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from solvers import Array


def pack(numbers: ArrayLike, digits: int = 4) -> str:
    """Numbers as text, in brackets and apart by spaces."""
    return "[" + " ".join(f"{number:.{digits}g}" for number in np.ravel(numbers)) + "]"


def unpack(text: str) -> Array:
    """The numbers that `pack` wrote."""
    return np.array(text.strip("[]").split(), float)

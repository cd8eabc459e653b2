"""Linear algebra on batches, in which one bad member spares the others."""

from __future__ import annotations

import numpy as np

from solvers.parameters import Array


def solve_each(matrices: Array, right: Array) -> Array:
    """`numpy.linalg.solve`, except that a singular or non-finite member gives NaN and spares the others."""
    with np.errstate(all="ignore"):
        try:
            return np.linalg.solve(matrices, right)
        except np.linalg.LinAlgError:
            is_regular = np.isfinite(np.linalg.slogdet(matrices).logabsdet)[:, None, None]
            harmless = np.where(is_regular, matrices, np.eye(matrices.shape[1]))
            return np.where(is_regular, np.linalg.solve(harmless, right), np.nan)


def invert_each(matrices: Array) -> Array:
    """Likewise the inverses of `matrices`, of shape (members, n, n)."""
    return solve_each(matrices, np.broadcast_to(np.eye(matrices.shape[1]), matrices.shape))


def applied(matrices: Array, vectors: Array) -> Array:
    """Each member's matrix times its vector."""
    return np.asarray((matrices @ vectors[..., None])[..., 0])

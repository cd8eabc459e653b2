"""Interpolation between the members of a batch, so that dithers are planned on a few nodes and not for each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solvers import collocation
from solvers.parameters import Array, Values, chunks, distinct, size, take

if TYPE_CHECKING:
    from jaxtyping import Float, Int

_MOST_NODES = 1000
_KINDS_AT_ONCE = 64


class Lattice(NamedTuple):
    """What some `members` of a batch have is `weights` times what the `nodes` have."""

    members: Int[Array, " members"]
    nodes: Values
    weights: Float[Array, "members nodes"]


def lattices(values: Values, keys: Sequence[str], count: int) -> Iterator[Lattice]:
    """The product of `count` Chebyshev points in each of `keys` that varies, or the members themselves if fewer."""
    values = {key: values[key] for key in keys}
    first, kinds = distinct(values, keys)
    axes = {key: _axis(column, count) for key, column in values.items()}
    if np.prod([float(len(axis)) for axis in axes.values()]) > min(len(first), _MOST_NODES):
        for chunk in chunks(len(first), _KINDS_AT_ONCE):
            members = np.flatnonzero((kinds >= chunk.start) & (kinds < chunk.stop))
            weights = np.eye(chunk.stop - chunk.start)[kinds[members] - chunk.start]
            yield Lattice(members, take(values, first[chunk]), weights)
        return
    weights = np.ones((size(values), 1))
    for key, axis in axes.items():
        weights = (weights[:, :, None] * _weights(axis, values[key])[:, None]).reshape(size(values), -1)
    nodes = np.meshgrid(*axes.values(), indexing="ij")
    yield Lattice(np.arange(size(values)), dict(zip(keys, map(np.ravel, nodes), strict=True)), weights)


def _axis(column: Array, count: int) -> Array:
    levels = np.unique(column[:1] if column.strides == (0,) else column)
    return levels if len(levels) <= count else between(levels[0], levels[-1], count)


def _weights(axis: Array, column: Array) -> Array:
    matches = column[:, None] == axis
    if matches.any(axis=1).all():
        return matches
    return collocation.chebyshev_interpolation((column - axis[0]) / (axis[-1] - axis[0]), len(axis))


def between(low: float, high: float, count: int) -> Array:
    """Chebyshev points, both ends included."""
    fractions = collocation.chebyshev_points(count)
    return low * (1 - fractions) + high * fractions


def at_operating_points(nodes: Values, points: Array) -> dict[str, Array]:
    """Each node with r at each of `points` in turn."""
    count = size(nodes)
    return {**take(nodes, np.repeat(np.arange(count), len(points))), "r": np.tile(points, count)}

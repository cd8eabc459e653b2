"""Finite differences on a rectangle: the independent check of the Galerkin solutions.

The equation holds as it was stated at the inner nodes, and each condition at the nodes of its wall. The nodes crowd
towards the walls. An equation of fourth order has a ghost node beyond each wall. The two sides of a jump have nodes
of their own, which the continuity of the field and its flux joins.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from solvers import collocation
from solvers.collocation import Rule
from solvers.parameters import Array
from solvers.plane.axis import INSIDE
from solvers.plane.grid import Grid, Tested
from solvers.plane.levels import jumps
from solvers.plane.rectangle import Jet, Rectangle, total_derivative
from solvers.plane.weak_form import weak_form
from solvers.runtime.clock import compiling
from solvers.runtime.symbolic import sp

INNER, START, END, BEFORE_JUMPS, AFTER_JUMPS = range(5)
"""The kinds of nodes."""

_CROWDING = 0.5
"""The cells at a wall are 1 − this times as wide as equal cells would be."""


def stencils(nodes: Array, targets: Array, derivative: int, order: int) -> Array:
    """The weights that take values at `nodes` to a derivative at `targets`, with an error of this order."""
    centred = 2 * ((max(derivative, 1) + order - 1) // 2) + 1
    table = np.zeros((len(targets), len(nodes)))
    for row, target in zip(table, targets, strict=True):
        nearest = int(np.abs(nodes - target).argmin())
        is_central = centred // 2 <= nearest < len(nodes) - centred // 2
        width = min(centred if is_central else max(centred, derivative + order), len(nodes))
        first = min(max(nearest - width // 2, 0), len(nodes) - width)
        offsets = nodes[first : first + width] - target
        scale = np.abs(offsets).max()
        # The weights differentiate every power below `width` exactly.
        moments = np.eye(width)[derivative] * math.factorial(derivative) / scale**derivative
        row[first : first + width] = np.linalg.solve(np.vander(offsets / scale, increasing=True).T, moments)
    return table


class Nodes:
    """The nodes of one coordinate on [0, 1], with `cells` cells between two of its `ends`, as `Functions`.

    Attributes:
        points: for each kind of node, its range among the points of `rule`.
    """

    def __init__(self, ends: Array, cells: int, ghosts: int, order: int) -> None:
        self._ends = ends
        self._ghosts = ghosts
        self._order = order
        equal = np.arange(-ghosts, cells + ghosts + 1) / cells
        crowded = equal - _CROWDING * np.sin(2 * np.pi * equal) / (2 * np.pi)
        self._nodes = ends[:-1, None] + np.outer(np.diff(ends), crowded)
        self.size = self._nodes.size
        index = np.arange(self.size).reshape(self._nodes.shape)[:, ghosts : cells + ghosts + 1]
        of_kind = {
            INNER: index[:, 1:-1].ravel(),
            START: index[:1, 0],
            END: index[-1:, -1],
            BEFORE_JUMPS: index[:-1, -1],
            AFTER_JUMPS: index[1:, 0],
        }
        self._kinds = list(of_kind.values())
        edges = np.cumsum([0, *map(len, self._kinds)])
        self.points = [slice(start, stop) for start, stop in pairwise(edges)]

        # Each point stays on its own side of a jump.
        inside = np.clip(self._nodes, ends[:-1, None] + INSIDE, ends[1:, None] - INSIDE)
        # The nodes' weights are those of a fine Gauss rule on the interpolant through them.
        gauss = collocation.gauss(order, cells)
        places = (ends[:-1, None] + np.outer(np.diff(ends), gauss.points)).ravel()
        weights = np.outer(np.diff(ends), gauss.weights).ravel() @ self.table(places) @ self.fit
        self.rule = Rule(inside.ravel()[np.concatenate(self._kinds)], weights)

    def table(self, points: Array, derivative: int = 0) -> Array:
        stretches = np.clip(np.searchsorted(self._ends, points) - 1, 0, len(self._nodes) - 1)
        table = np.zeros((len(points), *self._nodes.shape))
        for stretch, nodes in enumerate(self._nodes):
            own = stretches == stretch
            table[own, stretch] = stencils(nodes, points[own], derivative, self._order)
        return table.reshape(len(points), -1)

    @cached_property
    def fit(self) -> Array:
        """The matrix that takes values at the points of `rule` to all nodes, ghosts included."""
        real = slice(self._ghosts, self._nodes.shape[1] - self._ghosts)
        within = np.zeros((self._nodes.shape[1],) * 2)
        within[:, real] = stencils(self._nodes[0, real], self._nodes[0], 0, self._order)
        return np.kron(np.eye(len(self._nodes)), within)[:, np.concatenate(self._kinds)]

    def rows(self, kind: int, ghost: int) -> Array:
        """The matrix that puts a value for each node of a kind into that node's row, or its ghost's."""
        outward = -1 if kind in (START, AFTER_JUMPS) else 1
        return np.eye(self.size)[:, self._kinds[kind] + outward * ghost]


class Placement(NamedTuple):
    """An expression is read at the nodes of one kind, and goes into the rows of the same or of another kind."""

    read: int
    written: int
    ghost: int = 0


@cache
@compiling()
def _strong_form(plant: Rectangle, jumping: tuple[bool, ...]) -> list[tuple[sp.Expr, Placement, Placement]]:
    """Each expression with its placements in x and in y. The corners belong to the left and right walls."""
    half = plant.order // 2
    inner = Placement(INNER, INNER)
    conditions: list[list[tuple[sp.Expr, Placement]]] = [[], []]
    for wall in plant.walls:
        kind = END if wall.end else START
        conditions[wall.direction] += [(c, Placement(kind, kind, i)) for i, c in enumerate(wall.conditions.values())]
    # At a jump, each quantity that is continuous has a row: its value before, less its value after.
    for direction in np.flatnonzero(jumping).tolist():
        derivatives = [Jet.along(direction, order).symbol for order in range(plant.order)]
        continuous = derivatives if half == 2 else [derivatives[0], weak_form(plant).fluxes[direction]]
        for i, quantity in enumerate(continuous):
            row = (BEFORE_JUMPS, AFTER_JUMPS)[i // half], i % half
            conditions[direction] += [
                (quantity, Placement(BEFORE_JUMPS, *row)),
                (-quantity, Placement(AFTER_JUMPS, *row)),
            ]

    found = [(plant.residual, inner, inner), *((condition, inner, in_y) for condition, in_y in conditions[1])]
    for condition, in_x in conditions[0]:
        found.append((condition, in_x, inner))
        for kind in (START, END, BEFORE_JUMPS, AFTER_JUMPS)[: 4 if jumping[1] else 2]:
            found.append((condition, in_x, Placement(kind, kind)))
            if half == 2:
                found.append((total_derivative(condition, 1), in_x, Placement(kind, kind, 1)))
    return found


class Differences(Grid):
    """The statement on nodes, with so many `cells` between two jumps or walls, and differences of this `order`."""

    axes: Sequence[Nodes]

    def __init__(self, plant: Rectangle, numbers: Mapping[sp.Symbol, float], cells: int, order: int) -> None:
        ends = [jumps(plant, numbers, direction) for direction in (0, 1)]
        self._jumping = tuple(len(own) > 2 for own in ends)
        super().__init__(plant, numbers, [Nodes(own, cells, plant.order // 2 - 1, order) for own in ends])

    def _pieces(self) -> Iterator[tuple[sp.Expr, Tested, Tested]]:
        for expression, in_x, in_y in _strong_form(self.plant, self._jumping):
            yield expression, self._tested(0, in_x), self._tested(1, in_y)

    def _tested(self, direction: int, placement: Placement) -> Tested:
        nodes = self.axes[direction]
        slots = self.directions[direction].slots(placement, nodes.rows(placement.written, placement.ghost))
        return Tested(nodes.points[placement.read], slots)

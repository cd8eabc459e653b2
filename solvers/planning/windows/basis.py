"""The functions of one window, and a periodic solution written in them.

In a window of width h, with η from 0 to 1, each harmonic of a field of order m in x is

    u = Σ_{j<m} Cⱼ ηʲ + Σₙ Vₙ φₙ(η).

The φₙ vanish to order m at η = 0, so C is the field's Taylor data at the window's left edge and V is free.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike

from solvers import collocation
from solvers.algebra import solve_each
from solvers.parameters import Array

if TYPE_CHECKING:
    from jaxtyping import Complex, Float


class Basis(Protocol):
    """The φₙ of a batch. An axis of members has length 1 where all share them.

    Attributes:
        size: how many there are.
        rule: the points at which the residual is taken, and its weights there.
    """

    size: int
    rule: collocation.Rule

    def functions(
        self, order: int, in_x: int, places: Float[Array, "#members points"]
    ) -> Float[Array, "#members points size"]:
        """A derivative of the φₙ for this order."""

    def invert(self, blocks: Array) -> Array:
        """For each matrix from V to the residual, the matrix from a residual to the V that fits it best."""

    def __getitem__(self, member: int) -> Basis: ...


class Legendre:
    """Legendre polynomials, integrated m times, and collocated on as many Gauss points."""

    size = 12
    rule = collocation.gauss(size)

    def functions(self, order: int, in_x: int, places: Array) -> Array:
        series = _integrated_legendre(order, in_x)
        return legendre.legvander(2 * places - 1, len(series) - 1) @ series

    def invert(self, blocks: Array) -> Array:
        square = blocks.reshape(-1, *blocks.shape[-2:])
        return solve_each(square, np.eye(square.shape[1])).reshape(blocks.shape)

    def __getitem__(self, member: int) -> Legendre:
        return self


@cache
def _integrated_legendre(order: int, in_x: int) -> Array:
    if in_x > order:
        return legendre.legder(np.eye(Legendre.size), in_x - order, scl=2)
    return legendre.legint(np.eye(Legendre.size), order - in_x, lbnd=-1, scl=0.5)


def power(places: Array, exponent: int, derivative: int) -> Array:
    """A derivative of ηᵉ."""
    return math.perm(exponent, derivative) * places ** max(exponent - derivative, 0)


def table(
    basis: Basis, order: int, in_x: int, places: Float[Array, "#members points"]
) -> Float[Array, "#members points weights"]:
    """The factors that take a field's weights, C and then V, to a derivative in η."""
    free = basis.functions(order, in_x, places)
    whole = np.empty((*free.shape[:-1], order + basis.size))
    for exponent in range(order):
        whole[..., exponent] = power(places, exponent, in_x)
    whole[..., order:] = free
    return whole


def columns(orders: tuple[int, ...], size: int) -> list[slice]:
    """Where each field's C and V stand among a window's weights."""
    stops = np.cumsum([order + size for order in orders]).tolist()
    return [slice(stop - order - size, stop) for stop, order in zip(stops, orders, strict=True)]


def locate(places: Array, windows: Array | int) -> tuple[Array, Array]:
    """The window that holds each place of [0, 1], and the η there."""
    window = np.minimum(np.trunc(places * windows), windows - 1)
    return window.astype(int), places * windows - window


def stack_harmonics(tables: list[Array]) -> Array:
    """Stack tables of harmonics, with zeros for those that one lacks."""
    whole = np.zeros((len(tables), *tables[0].shape[:-1], max(table.shape[-1] for table in tables)), complex)
    for rows, own in zip(whole, tables, strict=True):
        rows[..., : own.shape[-1]] = own
    return whole


@dataclass(frozen=True)
class Expansion:
    """One member's periodic solution, in the user's units.

    Attributes:
        orders: of each field, in x.
        weights: in each window, the C and V of every field.
        lumped: the states and then the inputs.
    """

    basis: Basis
    orders: tuple[int, ...]
    weights: Complex[Array, "windows weights harmonics"]
    lumped: Complex[Array, "lumped harmonics"]

    def field(self, field: int, places: ArrayLike, in_x: int = 0) -> Complex[Array, "places harmonics"]:
        """The harmonics of a field's derivative in ξ."""
        windows = len(self.weights)
        window, within = locate(np.atleast_1d(np.asarray(places, float)), windows)
        reader = table(self.basis, self.orders[field], in_x, within[None])[0] * float(windows) ** in_x
        own = self.weights[window, columns(self.orders, self.basis.size)[field]]
        return (reader[:, None] @ own)[:, 0]

"""Inputs and initial states in one form that compiled code can read at any point."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike

from solvers import collocation
from solvers.parameters import Array, chunks
from solvers.runtime.codegen import inner, kernel


class Curve(NamedTuple):
    """f(t) = Re Σₖ cₖ(t) e^{ikωt}, where each cₖ is a Chebyshev series on each piece between `breaks`.

    A dither is one piece with one term, samples are straight pieces, and a function is fitted to round-off.
    f is smooth inside a piece and may kink or jump at a break, so steppers stop at each.

    Attributes:
        table: complex, of shape (pieces, harmonics, terms).
    """

    omega: float
    breaks: Array
    table: Array

    @classmethod
    def periodic(cls, omega: float, harmonics: ArrayLike, end: float) -> Curve:
        """Re Σₖ cₖ e^{ikωt} on 0 ≤ t ≤ end."""
        return cls(omega, np.array([0.0, end]), np.array(harmonics, complex).reshape(1, -1, 1))

    def at(self, points: ArrayLike) -> Array:
        """f at `points` of any shape. The end pieces reach past the ends."""
        wanted = np.array(points, float)
        return sample(*self, wanted.ravel()).reshape(wanted.shape)  # type: ignore[no-any-return]

    def moved(self, start: float, scale: float) -> Curve:
        """The same curve against the variable start + scale·t."""
        omega = self.omega / scale
        shift = np.exp(-1j * omega * start * np.arange(self.table.shape[1]))
        return Curve(omega, start + scale * self.breaks, self.table * shift[:, None])

    def cut(self, places: Array) -> Curve:
        """The same curve with further breaks, so that steppers stop at the `places` too."""
        slack = 1e-13 * (self.breaks[-1] - self.breaks[0])
        is_inside = (places > self.breaks[0] + slack) & (places < self.breaks[-1] - slack)
        breaks = np.union1d(self.breaks, places[is_inside])
        # Each new piece takes its series from the old piece that holds it, through its own Chebyshev points.
        piece = np.searchsorted(self.breaks, breaks[:-1], side="right") - 1
        terms = self.table.shape[2]
        nodes = breaks[:-1, None] + np.diff(breaks)[:, None] * collocation.chebyshev_points(terms)
        within = (nodes - self.breaks[piece, None]) / np.diff(self.breaks)[piece, None]
        to_part = collocation.to_series(terms) @ collocation.chebyshev_basis(within, terms)
        return Curve(self.omega, breaks, np.ascontiguousarray(self.table[piece] @ to_part.transpose(0, 2, 1)))

    def parts(self, count: int) -> tuple[Curve, ...]:
        """The curve itself and, if `count` is 2, its imaginary part. For a curve fitted to complex values."""
        return (self,) if count == 1 else (self, self._replace(table=-1j * self.table))

    def derivative(self, order: int = 1) -> Curve:
        """f′ or a higher derivative, inside each piece."""
        table = self.table
        for _ in range(order):
            table = _differentiated(self.omega, self.breaks, table)
        return Curve(self.omega, self.breaks, table)

    def antiderivative(self) -> Curve:
        """∫f from the first break, for a piecewise polynomial or a periodic curve of zero mean."""
        if self.table.shape[1] > 1:
            table = self.table.copy()
            table[0, 1:, 0] /= 1j * self.omega * np.arange(1, table.shape[1])
            table[0, 0, 0] = -table[0, 1:, 0].sum().real
            return self._replace(table=table)
        series = chebyshev.chebint(np.pad(self.table, ((0, 0), (0, 0), (0, 1))), lbnd=-1, axis=2)
        series *= np.diff(self.breaks)[:, None, None] / 2
        # Each piece starts where the one before it ends.
        series[1:, 0, 0] += series[:-1, 0].sum(axis=1).cumsum()
        return self._replace(table=np.ascontiguousarray(series))

    def quadrature(self, cuts: Array, count: int) -> tuple[Array, Array]:
        """Points and weights of `count`-point Gauss rules on the parts between this curve's breaks and `cuts`."""
        edges = np.union1d(self.breaks, cuts)
        points, weights = collocation.gauss(count)
        widths = np.diff(edges)[:, None]
        return (edges[:-1, None] + widths * points).ravel(), (widths * weights).ravel()

    def projected(self, nodes: Array) -> Array:
        """A state on the nodes of a Gauss, Radau or Lobatto rule. What they miss of a rough one is added by its
        moments, so that a jump or a narrow bump has its true effect on the smooth solution that follows."""
        values = self.at(nodes)
        if self.smooth:
            return values
        points, widths = self.quadrature(nodes, 20)
        to_series = np.linalg.inv(collocation.chebyshev_basis(nodes, len(nodes)))
        # The integrals of each node's cardinal polynomial, times what is missed and by itself.
        moments = np.zeros(len(nodes))
        weights = np.zeros(len(nodes))
        for part in chunks(len(points), 20_000):
            cardinals = collocation.chebyshev_basis(points[part], len(nodes)) @ to_series
            missed = self.at(points[part]) - cardinals @ values
            moments += (widths[part] * missed) @ cardinals
            weights += widths[part] @ cardinals
        return values + moments / weights

    @property
    def smooth(self) -> bool:
        """Whether there is only one piece."""
        return len(self.table) == 1

    @property
    def size(self) -> float:
        """A bound on |f|."""
        return float(_largest_sum(self.table))

    @property
    def jump(self) -> float:
        """The largest jump at a break."""
        # Tⱼ is 1 at the end of a piece, and (−1)ʲ at its start.
        before = self.table[:-1].sum(axis=2)
        after = self.table[1:] @ (-1.0) ** np.arange(self.table.shape[2])
        return float(np.abs(before - after).max(initial=0.0))

    @property
    def pace(self) -> float:
        """About the highest angular frequency in a typical piece."""
        _, harmonics, terms = self.table.shape
        turning = self.omega * (harmonics > 1)
        if terms == 1:
            return turning
        widths = self.breaks[1:] - self.breaks[:-1]
        typical = widths[0] if self.smooth else np.sqrt(widths @ widths**2 / widths.sum())
        return float(turning + (terms - 1) / 2 / typical)


@kernel
def _differentiated(omega: float, breaks: Array, table: Array) -> Array:
    out = np.empty_like(table)
    for piece in range(len(table)):
        stretch = 2 / (breaks[piece + 1] - breaks[piece])
        for k in range(table.shape[1]):
            # The recurrence d[j − 1] = d[j + 1] + 2j·c[j] for the Chebyshev series d of the slope; d[0] is halved.
            slope = above = 0j
            for j in range(table.shape[2] - 1, -1, -1):
                out[piece, k, j] = 1j * k * omega * table[piece, k, j] + slope * (stretch if j else stretch / 2)
                below = above + 2 * j * table[piece, k, j]
                above = slope
                slope = below
    return out


@kernel
def _largest_sum(table: Array) -> float:
    largest = 0.0
    for piece in range(len(table)):
        total = 0.0
        for coefficient in table[piece].flat:
            total += abs(coefficient)
        largest = max(largest, total)
    return largest


@inner(fastmath={"contract"})
def value_with_phasor(breaks: Array, table: Array, piece: int, t: float, phasor: complex) -> float:
    """f(t) by the series of `piece`, for a caller who knows the phasor e^{iωt}.

    It takes Horner's rule over the harmonics, and Clenshaw's recurrence for each Chebyshev series.
    """
    terms = table.shape[2]
    y = 2 * (t - breaks[piece]) / (breaks[piece + 1] - breaks[piece]) - 1 if terms > 1 else 0.0
    total = 0j
    for k in range(table.shape[1] - 1, -1, -1):
        newer = older = 0j
        for j in range(terms - 1, 0, -1):
            # Written by parts, since Numba would make y complex and spend twice the multiplications.
            newest = complex(2 * y * newer.real, 2 * y * newer.imag) + (table[piece, k, j] - older)
            older = newer
            newer = newest
        total = total * phasor + (table[piece, k, 0] + complex(y * newer.real, y * newer.imag) - older)
    return total.real


@kernel
def value_at(omega: float, breaks: Array, table: Array, piece: int, t: float) -> float:
    """f(t) by the series of `piece`."""
    phasor = complex(np.cos(omega * t), np.sin(omega * t)) if table.shape[1] > 1 else 0j
    return value_with_phasor(breaks, table, piece, t, phasor)  # type: ignore[no-any-return]


@kernel
def piece_at(breaks: Array, t: float) -> int:
    """The piece that holds t; at a break, the one that starts there."""
    low = 0
    high = len(breaks) - 1
    while high - low > 1:
        middle = (low + high) // 2
        if breaks[middle] <= t:
            low = middle
        else:
            high = middle
    return low


@kernel
def sample(omega: float, breaks: Array, table: Array, points: Array) -> Array:
    """f at each of `points`."""
    out = np.empty(len(points))
    for i in range(len(points)):
        out[i] = value_at(omega, breaks, table, piece_at(breaks, points[i]), points[i])
    return out

"""A stable plant as a few poles: P(s) ≈ direct + lead·s + Σ residue/(s − pole).

Write P = P(0) + P′(0)s + s²W(s). The loop's input is twice integrated, so W is what must be accurate. Balanced
truncation of W keeps the DC gain and the mean lag exact, keeps the plant stable, and bounds the error
(Moore, IEEE Trans. Automatic Control 26, 1981; Glover, Int. J. Control 39, 1984).
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

import numpy as np

from solvers.linear.pencil import Pencil
from solvers.parameters import Array

if TYPE_CHECKING:
    from jaxtyping import Float, Inexact

_FEWEST_DOUBLINGS = 10
_MOST_DOUBLINGS = 22
_SHIFT = 30.0
"""Of the Cayley transform, in units of the slowest motion: the series converges fastest for poles near it."""
_NEGLIGIBLE_TAIL = 1e-11
_ROUND_OFF = 1e-15


@dataclass(frozen=True)
class Modes:
    """A batch of reduced plants. Poles and residues come in real or conjugate pairs."""

    poles: Inexact[Array, "members modes"]
    residues: Inexact[Array, "members modes"]
    direct: Float[Array, " members"]
    lead: Float[Array, " members"]

    @classmethod
    def static(cls, gain: Array) -> Modes:
        """Plants that are a bare gain."""
        none = np.zeros((len(gain), 0), complex)
        return cls(poles=none, residues=none.copy(), direct=gain, lead=np.zeros(len(gain)))

    def slowed(self, factor: Array) -> Modes:
        """The plants with P(factor·s) in place of P(s)."""
        return Modes(self.poles / factor[:, None], self.residues / factor[:, None], self.direct, self.lead * factor)

    def __getitem__(self, members: Array | slice) -> Modes:
        return Modes(self.poles[members], self.residues[members], self.direct[members], self.lead[members])


@dataclass(frozen=True)
class Balanced:
    """W in balanced coordinates, the most important first.

    Attributes:
        gain, slope: P(0) and P′(0).
        hankel: the Hankel singular values of W/P(0).
    """

    A: Float[Array, "members modes modes"]
    B: Float[Array, "members modes"]
    C: Float[Array, "members modes"]
    gain: Float[Array, " members"]
    slope: Float[Array, " members"]
    hankel: Float[Array, "members modes"]

    @classmethod
    def of(cls, pencil: Pencil) -> Balanced:
        """Balance stable plants."""
        pieces = pencil.in_pieces(lambda own: _balanced(pencil[own]))
        return cls(*(np.concatenate([getattr(piece, field.name) for piece in pieces]) for field in fields(cls)))

    def __getitem__(self, members: Array | slice) -> Balanced:
        return Balanced(*(getattr(self, field.name)[members] for field in fields(self)))

    def leading(self, count: int) -> Balanced:
        """Only the first `count` coordinates, in memory of their own. `errors` then leaves the others out."""
        A = self.A[:, :count, :count].copy()
        return Balanced(A, self.B[:, :count], self.C[:, :count], self.gain, self.slope, self.hankel[:, :count])

    @property
    def errors(self) -> Float[Array, "members modes"]:
        """At index n, the bound on |W − Wₙ|/|P(0)| when n modes are kept."""
        return np.asarray(2 * np.cumsum(self.hankel[:, ::-1], axis=1)[:, ::-1])

    def truncated(self, members: Array, count: int, damped_above: float = np.inf) -> Modes:
        """The members at an index, each reduced to an even `count` of modes.

        A mode that oscillates faster than `damped_above` gets a damping ratio of at least a tenth.
        """
        poles, vectors = np.linalg.eig(self.A[members, :count, :count])
        inputs = np.linalg.solve(vectors, self.B[members, :count, None])[..., 0]
        residues = (self.C[members, None, :count] @ vectors)[:, 0] * inputs
        # LAPACK lists conjugates side by side, and a stable sort keeps them so.
        order = np.argsort(poles.imag != 0, axis=1, kind="stable")
        poles = np.take_along_axis(poles, order, 1).astype(complex)
        residues = np.take_along_axis(residues, order, 1).astype(complex)
        frequency = np.abs(poles.imag)
        least_decay = frequency / 10 * (frequency > damped_above)
        # Truncation keeps stability, so a pole on the right is a mode of pure round-off.
        poles.real = -np.maximum(np.abs(poles.real), least_decay)
        # From W back to P, by s²/(s − p) = s + p + p²/(s − p).
        direct = self.gain[members] + (residues * poles).sum(axis=1).real
        lead = self.slope[members] + residues.sum(axis=1).real
        return Modes(poles, residues * poles**2, direct, lead)


def _balanced(pencil: Pencil) -> Balanced:
    """The square-root method: the Gramians are never formed, so no digits are lost.

    With K = A⁻¹M and the steady state y₀, W(s) = C (s + K⁻¹)⁻¹ K y₀. K is singular, so we carry what the reachable
    states are K times, and the inverse is never needed.
    """
    moments = pencil.moments()
    output = pencil.outputs.start
    # Time is counted in the plant's slowest motion here, and the gain is 1.
    time = np.maximum(np.abs(moments.lag), pencil.time / 2)
    memory = moments.memory / time[:, None, None]
    steady = (moments.steady / moments.gain[:, None])[:, None]
    reachable, observable = _gramian_factors(memory, steady, output)

    left, hankel, right = np.linalg.svd(observable @ memory @ reachable.mT)
    scale = 1 / np.sqrt(np.maximum(hankel, 1e-30 * hankel[:, :1] + 1e-300))[..., None]
    project = scale * left.mT @ observable
    lift = (scale * right @ reachable).mT
    A = -project @ lift / time[:, None, None]
    B = (project @ memory @ steady.mT)[..., 0] * (moments.gain * time)[:, None]
    C = (memory[:, output, None] @ lift)[:, 0]
    # A small plant runs out of modes. What follows them is round-off, and is made idle.
    is_mode = hankel > _ROUND_OFF * hankel[:, :1]
    A = np.where(is_mode[:, :, None] & is_mode[:, None], A, -np.eye(A.shape[1]) / time[:, None, None])
    return Balanced(
        A=A,
        B=B * is_mode,
        C=C * is_mode,
        gain=moments.gain,
        slope=-moments.gain * moments.lag,
        hankel=hankel * time[:, None] ** 2,
    )


def _gramian_factors(
    memory: Float[Array, "members size size"], steady: Float[Array, "members 1 size"], output: int
) -> tuple[Float[Array, "members rows size"], Float[Array, "members rows size"]]:
    """R with RᵀR the Gramian, of reachability and of observability, by doubling the terms of its series at each step.

    The series is that of Smith, SIAM J. Appl. Math. 16, 1968.
    """
    count, size, _ = memory.shape
    identity = np.eye(size)
    resolvent = np.linalg.solve(identity + _SHIFT * memory, memory)
    power = 2 * _SHIFT * resolvent - identity
    reachable = np.sqrt(2 * _SHIFT) * steady @ resolvent.mT
    observable = np.sqrt(2 * _SHIFT) * resolvent[:, output, None]
    for doubling in range(1, _FEWEST_DOUBLINGS + 1):
        is_last = doubling == _FEWEST_DOUBLINGS
        reachable = _stacked(reachable, reachable @ power.mT, is_last)
        observable = _stacked(observable, observable @ power, is_last)
        power = power @ power

    # Lightly damped modes need more terms. What is still missing is the Hankel matrix one power on.
    factors = np.empty((2, *reachable.shape))
    going = np.arange(count)
    tail = np.full(count, np.inf)
    for doubling in range(_FEWEST_DOUBLINGS, _MOST_DOUBLINGS):
        states = memory @ reachable.mT
        later = observable @ power
        earlier_tail = tail
        tail = _largest(later @ states) / _largest(observable @ states)
        # Where that grows again, it is a mode of the grid's own, which the plant does not have.
        goes_on = (tail > _NEGLIGIBLE_TAIL) & (tail < 2 * earlier_tail) & (doubling + 1 < _MOST_DOUBLINGS)
        if not goes_on.all():
            factors[:, going[~goes_on]] = reachable[~goes_on], observable[~goes_on]
            if not goes_on.any():
                break
            arrays = (going, tail, memory, power, reachable, observable, later)
            going, tail, memory, power, reachable, observable, later = (array[goes_on] for array in arrays)
        reachable = _stacked(reachable, reachable @ power.mT, compress=True)
        observable = _stacked(observable, later, compress=True)
        power = power @ power
    return factors[0], factors[1]


def _stacked(factor: Array, further: Array, compress: bool) -> Array:
    """The factor with further rows. QR takes it back to a square one on demand, and once it is twice as tall."""
    rows = np.concatenate([factor, further], axis=1)
    is_tall = rows.shape[1] >= 2 * rows.shape[2]
    return np.asarray(np.linalg.qr(rows, mode="r")) if compress or is_tall else rows


def _largest(matrices: Array) -> Array:
    return np.asarray(np.abs(matrices).max(axis=(1, 2)))

"""A parabolic plant as a few poles: P(s) ≈ direct + lead·s + Σ residue/(s − pole).

Write P = P(0) + P′(0)s + s²W(s). The loop's input is twice integrated, so W is what must be accurate. Balanced
truncation of W keeps the DC gain and the mean lag exact, keeps the plant stable, and bounds the error.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from solvers.linear.stability import natural_rate
from solvers.linear.statespace import StateSpace
from solvers.parameters import Array


@dataclass(frozen=True)
class Modes:
    """A batch of reduced plants. Poles and residues, of shape (members, modes), come in real or conjugate pairs."""

    poles: Array
    residues: Array
    direct: Array
    lead: Array

    @classmethod
    def static(cls, gain: Array) -> Modes:
        """Plants that are a bare gain."""
        return cls(np.zeros((len(gain), 0), complex), np.zeros((len(gain), 0), complex), gain, np.zeros(len(gain)))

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
        errors: at index n, the bound on |W − Wₙ|/|P(0)| when n modes are kept.
    """

    A: Array
    B: Array
    C: Array
    gain: Array
    slope: Array
    errors: Array

    @classmethod
    def of(cls, system: StateSpace) -> Balanced:
        """Balance stable systems. Smith's doubling gives the Gramians' square roots, so no digits are lost."""
        A, identity = system.A, np.eye(system.A.shape[1])
        once = np.linalg.solve(A, system.B[..., None])
        B, C = np.linalg.solve(A, once), system.C[:, None]
        shift = 60 * natural_rate(system)[:, None, None]
        resolvent = np.linalg.inv(shift * identity - A)
        power = 2 * shift * resolvent - identity
        reach, sight = np.sqrt(2 * shift) * (resolvent @ B).mT, np.sqrt(2 * shift) * C @ resolvent
        for doubling in range(10):
            reach = np.concatenate([reach, reach @ power.mT], axis=1)
            sight = np.concatenate([sight, sight @ power], axis=1)
            power = power @ power
            if doubling in (7, 9):
                reach, sight = np.linalg.qr(reach, mode="r"), np.linalg.qr(sight, mode="r")
        left, hankel, right = np.linalg.svd(sight @ reach.mT)
        scale = 1 / np.sqrt(np.maximum(hankel, 1e-30 * hankel[:, :1]))[..., None]
        project, lift = scale * left.mT @ sight, (scale * right @ reach).mT
        gain = system.E - (C @ once)[:, 0, 0]
        errors = 2 * np.cumsum(hankel[:, ::-1], axis=1)[:, ::-1] / np.abs(gain)[:, None]
        return cls(project @ A @ lift, (project @ B)[..., 0], (C @ lift)[:, 0], gain, -(C @ B)[:, 0, 0], errors)

    def truncated(self, members: Array, count: int) -> Modes:
        """The members at an index, each reduced to an even `count` of modes."""
        poles, vectors = np.linalg.eig(self.A[members, :count, :count])
        inputs = np.linalg.solve(vectors, self.B[members, :count, None])[..., 0]
        residues = (self.C[members, None, :count] @ vectors)[:, 0] * inputs
        # LAPACK lists conjugates side by side, and a stable sort keeps them so.
        order = np.argsort(poles.imag != 0, axis=1, kind="stable")
        poles, residues = (np.take_along_axis(column, order, 1).astype(complex) for column in (poles, residues))
        # Truncation keeps stability, so a pole on the right is a mode of pure round-off.
        poles.real = -np.abs(poles.real)
        direct = self.gain[members] + (residues * poles).sum(axis=1).real
        return Modes(poles, residues * poles**2, direct, self.slope[members] + residues.sum(axis=1).real)

"""A small dense model that has the slow poles and the response of a large one.

About a shift σ, with K = (σE − A)⁻¹E and L = (σE − A)⁻¹B, the state is

    z = Lθ − (s − σ) q,    (1 + (s − σ)K) q = KLθ.

K is the same however the equations are scaled, and exists for a singular E. It is projected on a rational Krylov
space (Ruhe, Linear Algebra Appl. 58, 1984), so the small model matches the large one's derivatives at each shift of
that space. σ is 0 unless that is a pole, which keeps the DC gain and the mean lag exact. The spaces are nested, and
`solvers.linear.survey` raises the order until two agree.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from solvers.models.model import LinearModel
from solvers.models.transfer import Solver, factorised
from solvers.parameters import Array
from solvers.status import InputError

_SHIFTS = (7.39, 73.9)
"""The further shifts, in natural time: numbers that are unlikely to be poles."""

_SWEEPS = 12
"""Of the scaling in `equilibrated`."""

_DEPENDENT = 1e-13
"""A vector of which less than this is new adds nothing to a basis."""

_CONVERGED = 1e-4
"""The relative residual below which a pole of the small model is one of the large model's."""


class Dense(NamedTuple):
    """mass·z′ + stiffness·z = drive·θ + source, and Θ = sensor·z + direct·θ + offset."""

    stiffness: Array
    mass: Array
    drive: Array
    source: Array
    sensor: Array
    direct: Array
    offset: Array


class Centre(NamedTuple):
    """The shift σ with its solver, and the natural time: that of the slowest pole, other than 0, that θ moves."""

    shift: float
    solve: Solver
    time: float


def centre_of(model: LinearModel) -> Centre:
    """Where to expand a model. One whose equations leave a state undetermined is an `InputError`."""
    solve = factorised(model, 0.0)
    if solve and not _is_singular(model, solve):
        return Centre(0.0, solve, _slowest(model, solve, 0.0))
    largest_mass = abs(model.E).max()
    fastest = abs(model.A).max() / largest_mass if largest_mass else 0.0
    # Just beside the pole at 0, the other poles show however slow they are.
    shift = 1e-8 * (fastest or 1.0)
    if solve := factorised(model, shift):
        time = _slowest(model, solve, shift)
        shift = _SHIFTS[0] / 20 / time
        solve = factorised(model, shift)
    if solve is None or _is_singular(model, solve, shift):
        raise InputError(
            "sE - A is singular at every s, so the equations do not determine the state; look for an empty or "
            "repeated row, such as a node that belongs to no element"
        )
    return Centre(shift, solve, time)


def _is_singular(model: LinearModel, solve: Solver, shift: float = 0.0) -> bool:
    """Whether inverse iteration finds a vector on which every row of σE − A cancels to round-off."""
    matrix = shift * model.E - model.A
    vector = irregular(model.states)
    with np.errstate(all="ignore"):
        for _ in range(2):
            vector = solve(abs(matrix) @ np.abs(vector) * irregular(model.states)[::-1])
            vector /= np.abs(vector).max()
        terms = abs(matrix) @ np.abs(vector)
        matters = np.abs(vector) > 1e-8
        return not (np.abs(matrix @ vector) > 1e-13 * terms)[matters].any()


def irregular(size: int) -> Array:
    """A column that has a part along any mode, as a random one would."""
    return np.cos(np.arange(size) ** 2.0)[:, None]


def arnoldi(model: LinearModel, solve: Solver, start: Array, steps: int) -> tuple[Array, Array]:
    """The Ritz values of K after so many steps from the column `start`, and the norms of their residuals."""
    basis = _Basis(model.states, steps)
    images = [start]
    while basis.extend(images[-1]):
        images.append(solve(model.E @ basis.vectors[basis.count - 1, :, None]))
    vectors = basis.vectors[: basis.count]
    image = np.hstack(images)[:, 1:]
    projected = vectors @ image
    lags, modes = np.linalg.eig(projected)
    # Only the last image has a part outside the basis.
    outside = np.linalg.norm(image[:, -1:] - vectors.T @ projected[:, -1:])
    return lags, outside * np.abs(modes[-1:]).ravel()


def _slowest(model: LinearModel, solve: Solver, shift: float) -> float:
    """1/|pole| of the slowest pole other than 0. Without one, the delay or 1."""
    response = solve(model.B.sum(axis=1, keepdims=True))
    lags, _ = arnoldi(model, solve, solve(model.E @ response), 8)
    lags = lags[np.abs(lags) > 1e-13 * np.abs(lags).max(initial=0.0)]  # The others are algebraic rows.
    rates = np.abs(shift - 1 / lags)
    rates = rates[rates > 1e-2 * shift]
    return float(1 / rates.min()) if len(rates) else model.delay or 1.0


def equilibrated(model: LinearModel, time: float) -> LinearModel:
    """The same plant with states of comparable size, whatever their units, by Sinkhorn's scaling of |A| + |E|/time.

    A projection weighs all states alike, and would overlook positions in metres beside speeds in millimetres a second.
    """
    from scipy.sparse import diags_array

    sizes = abs(model.A) + abs(model.E) / time
    units = np.ones(model.states)
    for _ in range(_SWEEPS):
        rows = 1 / (sizes @ units)
        units = 1 / (sizes.T @ rows)
    # Powers of two change no digit.
    rows, units = 2 ** np.round(np.log2([rows, units]))
    A, E = (diags_array(rows) @ matrix @ diags_array(units) for matrix in (model.A, model.E))
    B = rows[:, None] * model.B
    source = rows * model.source
    return LinearModel(A, B, model.C * units, model.D, E=E, source=source, offset=model.offset, delay=model.delay)


class _Basis:
    """Orthonormal vectors, as the first `count` rows of `vectors`."""

    def __init__(self, states: int, most: int) -> None:
        self.vectors = np.empty((most, states))
        self.count = 0

    def extend(self, columns: Array) -> int:
        """Add what is new in each column while there is room, and return how many were added."""
        before = self.count
        for column in columns.T:
            known = self.vectors[: self.count]
            new = column - (known @ column) @ known
            new -= (known @ new) @ known  # Gram–Schmidt twice is orthogonal to round-off.
            length = np.linalg.norm(new)
            if self.count < len(self.vectors) and length > _DEPENDENT * np.linalg.norm(column):
                self.vectors[self.count] = new / length
                self.count += 1
        return self.count - before


@dataclass(frozen=True)
class Projection:
    """A model on an orthonormal basis V, of which any leading part serves too. The source counts as a last input.

    Attributes:
        K, start, sensor: VᵀKV, VᵀKL and CV.
        remainder: the Gram matrix of the part of KV that lies outside the basis.
        at_shift: the transfer matrix at σ.
        most: the order that was asked for. The basis is smaller if the inputs reach no further.
    """

    shift: float
    time: float
    K: Array
    remainder: Array
    start: Array
    sensor: Array
    at_shift: Array
    most: int

    @classmethod
    def of(cls, model: LinearModel, centre: Centre, order: int) -> Projection:
        shift, solve, time = centre
        at_shift = solve(np.column_stack([model.B, model.source]))
        start = solve(model.E @ at_shift)
        solvers = [*filter(None, (factorised(model, rate / time) for rate in _SHIFTS)), solve]

        basis = _Basis(model.states, order)
        # Without a pole at 0, a constant source only moves the state of rest.
        added = basis.extend(start if shift else start[:, :-1])
        while added:
            for solver in solvers:
                newest = basis.vectors[basis.count - added : basis.count].T
                added = basis.extend(solver(model.E @ newest))
        vectors = basis.vectors[: basis.count].T
        image = solve(model.E @ vectors)
        K = vectors.T @ image
        image -= vectors @ K
        direct = model.C @ at_shift + np.column_stack([model.D, model.offset])
        return cls(
            shift=shift,
            time=time,
            K=K,
            remainder=image.T @ image,
            start=vectors.T @ start,
            sensor=model.C @ vectors,
            at_shift=direct,
            most=order,
        )

    def dense(self, order: int) -> Dense:
        """The model of at most this order. Its states are −(s − σ)q, and then the inputs, whose rates drive those."""
        K = self._stabilised(order)
        order = len(K)
        start = self.start[:order].copy()
        if not self.shift:
            start[:, -1] = 0  # Without a pole at 0, a constant source only moves the state of rest.
        columns = start.shape[1]
        outputs = len(self.sensor)
        # In units of the output, so that no entry depends on the units of z.
        unit = np.linalg.norm(self.sensor) or 1.0
        mass = np.block([[K, start * unit], [np.zeros((columns, order + columns))]])
        identity = np.eye(order + columns)
        return Dense(
            stiffness=identity - self.shift * mass,
            mass=mass,
            drive=identity[:, order:-1],
            source=identity[:, -1],
            sensor=np.hstack([self.sensor[:, :order] / unit, self.at_shift]),
            direct=np.zeros((outputs, columns - 1)),
            offset=np.zeros(outputs),
        )

    def _stabilised(self, order: int) -> Array:
        """VᵀKV, with each unstable pole that the large model does not have mirrored into the left half-plane."""
        from scipy.linalg import schur

        K = self.K[:order, :order]
        order = len(K)
        lags, modes = np.linalg.eig(K)
        # A pole is σ − 1/lag.
        unstable = lags.real <= self.shift * np.abs(lags) ** 2
        # A true pole has a small residual, both along the later vectors of the basis and outside it.
        inside = np.linalg.norm(self.K[order:, :order] @ modes, axis=0)
        outside = np.abs(np.einsum("im,ij,jm->m", modes.conj(), self.remainder[:order, :order], modes))
        spurious = unstable & (inside**2 + outside > np.abs(_CONVERGED * lags) ** 2)
        if not spurious.any():
            return K
        triangle, rotation = schur(K)
        # The diagonal of the real Schur form holds the real parts of the eigenvalues.
        for i, real_part in enumerate(triangle.diagonal().copy()):
            nearest = np.abs(lags.real - real_part).argmin()
            if spurious[nearest]:
                triangle[i, i] = max(abs(real_part), 2 * self.shift * abs(lags[nearest]) ** 2)
        return np.asarray(rotation @ triangle @ rotation.T)


def as_dense(model: LinearModel) -> Dense:
    """A small model as it is."""
    return Dense(-model.A.toarray(), model.E.toarray(), model.B, model.source, model.C, model.D, model.offset)

"""A linear time-invariant plant as sparse matrices."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from solvers.parameters import Array
from solvers.status import InputError

if TYPE_CHECKING:
    from scipy.sparse import coo_array, csc_array, sparray, spmatrix

    Matrix: TypeAlias = ArrayLike | sparray | spmatrix

MOST_STATES = 2_000_000
MOST_SIGNALS = 64


@dataclass(frozen=True, init=False, eq=False)
class LinearModel:
    """E z′ = A z + B θ(t − delay) + source, and Θ = C z + D θ(t − delay) + offset.

    The matrices may be dense or sparse, and a vector serves as the one column of B or the one row of C. E is the
    identity unless given. It may be singular: a row of zeros makes an algebraic equation, such as a Dirichlet
    condition. Nothing is assumed of the units.
    """

    A: csc_array
    B: Array
    C: Array
    D: Array
    E: csc_array
    source: Array
    offset: Array
    delay: float

    def __init__(
        self,
        A: Matrix,
        B: Matrix,
        C: Matrix,
        D: Matrix = 0.0,
        *,
        E: Matrix | None = None,
        source: Matrix = 0.0,
        offset: Matrix = 0.0,
        delay: float = 0.0,
    ) -> None:
        from scipy import sparse

        dynamics = _square("A", A)
        states = dynamics.shape[0]
        mass = sparse.eye_array(states, format="csc") if E is None else _square("E", E)
        if mass.shape != dynamics.shape:
            raise InputError(f"E has shape {mass.shape}, but A has {dynamics.shape}; they must be alike")
        drive = _thin("B", B, states, along=0)
        sensor = _thin("C", C, states, along=1)
        outputs = len(sensor)
        inputs = drive.shape[1]
        checked = {
            "A": dynamics,
            "B": drive,
            "C": sensor,
            "D": _filled("D", D, (outputs, inputs)),
            "E": mass,
            "source": _filled("source", source, (states,)),
            "offset": _filled("offset", offset, (outputs,)),
            "delay": checked_delay(delay),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @classmethod
    def of(cls, system: object) -> LinearModel:
        """A model as it is, or the model of a state-space system or transfer function of python-control or SciPy."""
        if isinstance(system, LinearModel):
            return system
        if not is_control_system(system):
            raise InputError(
                f"a {type(system).__name__} is no linear model; give LinearModel(A, B, C, E=E), or a StateSpace or "
                "TransferFunction of python-control"
            )
        if step := getattr(system, "dt", None):
            raise InputError(
                f"the system is in discrete time (dt={step}), but a plant runs in continuous time; "
                "give the system from which it was sampled"
            )
        if not hasattr(system, "A"):
            return _joined([[_companion(*entry) for entry in row] for row in _fractions(system)])
        A, B, C, D = (np.asarray(getattr(system, name)) for name in "ABCD")
        if not A.size:  # A bare gain, as one algebraic state for each input.
            identity = np.eye(D.shape[1])
            return cls(-identity, identity, D, E=0 * identity)
        return cls(A, B, C, D)

    @property
    def states(self) -> int:
        """The length of z."""
        return int(self.A.shape[0])

    @property
    def inputs(self) -> int:
        """The number of columns of B."""
        return int(self.B.shape[1])

    @property
    def outputs(self) -> int:
        """The number of rows of C."""
        return len(self.C)


def checked_delay(delay: object) -> float:
    """A user's delay as a number."""
    if not (isinstance(delay, numbers.Real) and 0 <= float(delay) < np.inf):
        raise InputError(f"delay={delay!r:.40} must be a time, zero or positive")
    return float(delay)


def is_control_system(system: object) -> bool:
    """Whether it is a linear system of python-control or SciPy. Neither package is imported to find out."""
    return hasattr(system, "dt") and any(hasattr(system, name) for name in ("A", "num", "gain"))


def _fractions(system: Any) -> list[list[tuple[Array, Array]]]:
    """The numerator and denominator, highest power first, from each input (columns) to each output (rows)."""
    if hasattr(system, "gain"):  # SciPy's zeros, poles and gain.
        numerator = system.gain * np.atleast_1d(np.poly(system.zeros))
        return [[(numerator, np.atleast_1d(np.poly(system.poles)))]]
    if hasattr(system, "issiso"):  # python-control.
        return [list(zip(*row, strict=True)) for row in zip(system.num, system.den, strict=True)]
    return [[(numerator, system.den)] for numerator in np.atleast_2d(system.num)]


def _joined(entries: list[list[LinearModel]]) -> LinearModel:
    """The model whose transfer matrix has these entries."""
    from scipy import sparse

    inputs = np.eye(len(entries[0]))
    outputs = np.eye(len(entries))
    placed = [(i, j, entry) for i, row in enumerate(entries) for j, entry in enumerate(row)]
    return LinearModel(
        sparse.block_diag([entry.A for _, _, entry in placed]),
        np.vstack([entry.B * inputs[j] for _, j, entry in placed]),
        np.hstack([outputs[i, :, None] * entry.C for i, _, entry in placed]),
        E=sparse.block_diag([entry.E for _, _, entry in placed]),
    )


def _companion(numerator: Array, denominator: Array) -> LinearModel:
    """The states are w and its derivatives, with denominator·w = θ and Θ = numerator·w.

    SciPy's own conversion drops coefficients below 1e-14, which a slow plant in SI units has.
    """
    numerator, denominator = (np.trim_zeros(np.asarray(part), "f")[::-1] for part in (numerator, denominator))
    if len(numerator) > len(denominator):
        raise InputError("the transfer function has more zeros than poles, so no plant has it; add the missing lags")
    states = len(denominator)
    dynamics = np.vstack([np.eye(states - 1, states, 1), -denominator])
    mass = np.diag(np.arange(states) < states - 1)
    return LinearModel(dynamics, np.eye(states)[-1], np.pad(numerator, (0, states - len(numerator))), E=mass)


def _real(name: str, matrix: Matrix) -> Array | coo_array:
    """Finite real numbers, in an array of our own."""
    from scipy import sparse

    try:
        own = sparse.coo_array(matrix) if sparse.issparse(matrix) else np.asarray(matrix)
    except ValueError:
        raise InputError(f"the rows of {name} differ in length") from None
    if own.dtype.kind == "c":
        raise InputError(f"{name} is complex; give the real and the imaginary parts states of their own")
    if own.dtype.kind not in "fiub":
        raise InputError(f"{name} is {matrix!r:.40}, but it must be an array or a sparse matrix of numbers")
    if not np.isfinite(own.data if sparse.issparse(own) else own).all():
        raise InputError(f"{name} holds NaN or infinity; check how it was assembled")
    return own.astype(float)


def _square(name: str, matrix: Matrix) -> csc_array:
    from scipy import sparse

    own = _real(name, matrix)
    own = own.reshape(1, 1) if own.shape in ((), (1,)) else own
    if own.ndim != 2 or own.shape[0] != own.shape[1] or not own.shape[0]:
        raise InputError(f"{name} has shape {own.shape}, but it must be square, with a row for each state")
    if own.shape[0] > MOST_STATES:
        raise InputError(f"{name} has {own.shape[0]:,} states, past the limit of {MOST_STATES:,}; use a coarser mesh")
    return sparse.csc_array(own)


def _thin(name: str, matrix: Matrix, states: int, along: int) -> Array:
    """B or C as a dense matrix, whose axis `along` counts the states."""
    own = _real(name, matrix)
    shape = own.shape
    if own.ndim < 2:
        own = own.reshape((-1, 1) if along == 0 else (1, -1))
    if own.ndim != 2 or own.shape[along] != states or not own.shape[1 - along]:
        wanted = f"({states}, inputs)" if along == 0 else f"(outputs, {states})"
        raise InputError(f"{name} has shape {shape}, but with {states} states it needs the shape {wanted}")
    if own.shape[1 - along] > MOST_SIGNALS:
        raise InputError(f"{name} has shape {shape}, past the limit of {MOST_SIGNALS} inputs or outputs")
    return own if isinstance(own, np.ndarray) else own.toarray()


def _filled(name: str, matrix: Matrix, shape: tuple[int, ...]) -> Array:
    """An array of this shape. A single number fills a vector, and zero also fills a matrix."""
    own = _real(name, matrix)
    dense = own if isinstance(own, np.ndarray) else own.toarray()
    if dense.size == 1 and (len(shape) == 1 or not dense.any()):
        return np.full(shape, dense.item())
    if dense.squeeze().shape != np.empty(shape).squeeze().shape:
        raise InputError(f"{name} has shape {dense.shape}, but it needs the shape {shape}")
    return dense.reshape(shape)

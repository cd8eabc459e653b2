"""A discretised plant, linearised: M y′ + A y = B θ + source, with the outputs among the entries of y.

M is singular, since boundary conditions have no rate. Nothing here inverts it: poles come from (A + σM)⁻¹M, whose
large eigenvalues are the slow modes, so those keep their digits however stiff the plant is.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from solvers.algebra import solve_each
from solvers.parameters import Array, Values, chunks
from solvers.planning.steady import steady_state
from solvers.runtime.hardware import across_threads
from solvers.system.discretisation import discretise
from solvers.system.normal_form import System
from solvers.system.scales import scales

if TYPE_CHECKING:
    from jaxtyping import Complex, Float, Inexact

T = TypeVar("T")

_SHIFT = 0.7390851332
"""σ, in natural time: any number that is unlikely to be a pole."""

_FASTEST = 1e6
"""A pole beyond this, in natural time, is an algebraic row seen through round-off."""

_WORTH_A_THREAD = 4_000_000
"""The least sum of size³ over its members for which a piece of a batch gets a thread. That is about a millisecond."""
_IN_CACHE = 2**15
"""A piece whose matrices have so many entries in all stays in a core's cache while it is worked on."""
_WITHOUT_THE_GIL = 500
"""NumPy lets other threads run only while it computes more eigenvalues than this in one call."""

_PADE_NUMERATOR = np.polynomial.Polynomial([1, 2 / 5, 1 / 20])
_PADE_DENOMINATOR = np.polynomial.Polynomial([1, -3 / 5, 3 / 20, -1 / 60])
_SQUARINGS = 8


@dataclass(frozen=True)
class Moments:
    """The expansion y = (1 − sK + s²K² − …)·`steady`·θ about s = 0, for the input along `direction`.

    Attributes:
        gains: the steady Θ for a unit of each input.
        direction: the unit vector of inputs that moves Θ and no other output. For a real input it is 1.
        gain, lag: P(0) and −P′(0)/P(0) along it.
        offset: the steady Θ without input.
        bias: the constant inputs that hold the outputs at zero.
        memory: K = A⁻¹M.
    """

    gains: Float[Array, "members inputs"]
    direction: Float[Array, "members inputs"]
    gain: Float[Array, " members"]
    lag: Float[Array, " members"]
    offset: Float[Array, " members"]
    bias: Float[Array, "members inputs"]
    memory: Float[Array, "members size size"]
    steady: Float[Array, "members size"]


@dataclass(frozen=True)
class Pencil:
    """A batch, with the members first. Times, θ and the outputs are in the user's units.

    Attributes:
        stiffness, mass, drive: A, M and B.
        units: y times these is the discretisation's y. Each row has been divided by its largest entry.
        outputs: where the outputs stand in y.
        time: the plant's natural time.
    """

    stiffness: Float[Array, "members size size"]
    mass: Float[Array, "members size size"]
    drive: Float[Array, "members size inputs"]
    source: Float[Array, "members size"]
    units: Float[Array, "members size"]
    time: Float[Array, " members"]
    outputs: slice

    def __getitem__(self, members: Array | slice) -> Pencil:
        return Pencil(
            stiffness=self.stiffness[members],
            mass=self.mass[members],
            drive=self.drive[members],
            source=self.source[members],
            units=self.units[members],
            time=self.time[members],
            outputs=self.outputs,
        )

    def in_pieces(self, work: Callable[[slice], T]) -> list[T]:
        """What `work` gives for consecutive slices of the members, which are spread over the cores."""
        count, size = self.units.shape
        found: dict[int, T] = {}
        fewest = max(min(_WORTH_A_THREAD // size**3, _IN_CACHE // size**2), _WITHOUT_THE_GIL // size) + 1

        def run(start: int, stop: int) -> None:
            for first in range(start, max(stop, 1), fewest):
                found[first] = work(slice(first, min(first + fewest, stop)))

        across_threads(run, count, grain=fewest)
        return [found[start] for start in sorted(found)]

    def padded(self, size: int, time: Array) -> Pencil:
        """The plant with idle unknowns up to this `size`, and with another natural `time`."""
        count, used = self.units.shape
        size = max(size, used)
        stiffness = np.tile(np.eye(size), (count, 1, 1))
        stiffness[:, :used, :used] = self.stiffness
        mass = np.zeros((count, size, size))
        mass[:, :used, :used] = self.mass
        idle = np.zeros((count, size - used, self.drive.shape[2]))
        drive = np.hstack([self.drive, idle])
        source = np.hstack([self.source, idle[..., 0]])
        units = np.hstack([self.units, idle[..., 0] + 1])
        return Pencil(stiffness, mass, drive, source, units, time, self.outputs)

    def closed(self, feedback: Array) -> Pencil:
        """The plant from v to Θ under the inner loop θ = v − kΘ, for which 1/P grows by k."""
        if not feedback.any():
            return self
        stiffness = self.stiffness.copy()
        stiffness[:, :, self.outputs.start] += feedback[:, None] * self.drive[:, :, 0]
        return replace(self, stiffness=stiffness)

    def states(self, s: Inexact[Array, "#members"]) -> Inexact[Array, "members size inputs"]:
        """y for a unit e^{st} of each input, at one s for each member."""
        s = np.broadcast_to(s, self.time.shape)

        def solved(own: slice) -> Array:
            matrices = s[own, None, None] * self.mass[own]
            matrices += self.stiffness[own]
            return solve_each(matrices, self.drive[own].astype(s.dtype))

        return np.concatenate(self.in_pieces(solved))

    def transfer(self, s: Inexact[Array, "#members"]) -> Inexact[Array, " members"]:
        """P(s) from the first input to Θ, at one s for each member."""
        return self.states(s)[:, self.outputs.start, 0]

    def poles(self) -> Complex[Array, "members size"]:
        """They are padded with −∞. All are NaN for a member that is singular or not finite."""
        return np.concatenate(self.in_pieces(lambda own: self[own]._poles()))

    def _poles(self) -> Array:
        """By shift and invert: a pole s gives (A + σM)⁻¹M the eigenvalue 1/(σ − s)."""
        shift = _SHIFT / self.time[:, None]
        memory = solve_each(self.stiffness + shift[..., None] * self.mass, self.mass)
        finite = np.asarray(np.isfinite(memory).all(axis=(1, 2)))
        lags = np.linalg.eigvals(np.where(finite[:, None, None], memory, 0)).astype(complex)
        resolved = np.abs(lags) > self.time[:, None] / _FASTEST
        poles = np.where(resolved, shift - 1 / np.where(resolved, lags, 1), -np.inf)
        return np.where(finite[:, None], poles, np.nan)

    def is_overdriven(self, feedback: Array) -> Array:
        """Whether the inner loop has a growing mode that is too fast for the grid: 1 + kP(s) < 0 at a large real s."""
        return np.asarray(1 + feedback * self.transfer(1e3 / self.time) < 0)

    def growth(self) -> Array:
        """The largest real part of a pole: negative for a stable plant."""
        return np.asarray(self.poles().real.max(axis=1))

    def moments(self) -> Moments:
        """The steady response and the first correction to it. The plant must have no pole at 0."""
        inputs = self.drive.shape[2]
        Theta = self.outputs.start
        # One factorisation of A serves all three.
        right_sides = np.concatenate([self.drive, self.source[..., None], self.mass], axis=2)
        solved = solve_each(self.stiffness, right_sides)
        per_input, unforced, memory = np.split(solved, [inputs, inputs + 1], axis=2)

        gain_matrix = per_input[:, self.outputs]
        inverse = solve_each(gain_matrix, np.broadcast_to(np.eye(inputs), gain_matrix.shape))
        direction = inverse[..., 0] / np.linalg.norm(inverse[..., 0], axis=1, keepdims=True)
        direction = direction if inputs > 1 else np.ones_like(direction)
        steady = (per_input @ direction[..., None])[..., 0]
        gain = steady[:, Theta]
        return Moments(
            gains=gain_matrix[:, 0],
            direction=direction,
            gain=gain,
            lag=(memory[:, Theta] * steady).sum(axis=1) / gain,
            offset=unforced[:, Theta, 0],
            bias=-(inverse @ unforced[:, self.outputs])[..., 0],
            memory=memory,
            steady=steady,
        )


def linearised(system: System, values: Values, points: int) -> Pencil:
    """The plant at t = 0 on so many points. A nonlinear one is taken about its rest with the output at `r`."""
    system = system.at_start
    grid = discretise(system, points, integrated=True)
    natural = scales(system, values)
    if system.linear:
        F = grid.linearise(values)
        source = -F.residual
    else:
        rest = steady_state(grid, values)
        F = grid.linearise(values, rest.y, rest.inputs)
        # y and θ are whole values and not deviations, so the tangent has a constant part.
        tangent = F.by_state @ rest.y[..., None] + F.by_input @ rest.inputs[..., None]
        source = tangent[..., 0] - F.residual
    # Scale the columns to natural units, and then the rows, so that no pivot depends on the user's units.
    units = grid.units(natural)
    units[:, grid.outputs] = 1
    stiffness = F.by_state
    mass = F.by_rate
    row_sizes = np.empty(units.shape)
    for own in chunks(len(units), _IN_CACHE // grid.size**2 + 1):
        stiffness[own] *= units[own, None]
        mass[own] *= units[own, None]
        entries = np.maximum(np.abs(stiffness[own]), np.abs(mass[own]) / natural.time[own, None, None])
        row_sizes[own] = entries.max(axis=2)
        stiffness[own] /= row_sizes[own, :, None]
        mass[own] /= row_sizes[own, :, None]
    return Pencil(
        stiffness=stiffness,
        mass=mass,
        drive=-F.by_input / row_sizes[..., None],
        source=source / row_sizes,
        units=units,
        time=natural.time,
        outputs=grid.outputs,
    )


def in_series(first: Pencil, second: Pencil) -> Pencil:
    """The plant in which the one output of `first` drives `second`. The unknowns of `second` come first."""
    # All unknowns are sized for a unit of the last output, so those of `first` grow by the gain that follows them.
    passed = np.abs(second.transfer(_SHIFT * (1 + 1j) / second.time))
    gain = np.where(passed > 0, passed, 1.0)[:, None]
    own = second.units.shape[1]
    joined = second.padded(own + first.units.shape[1], np.maximum(first.time, second.time))
    joined.stiffness[:, own:, own:] = first.stiffness
    joined.stiffness[:, :own, own + first.outputs.start] = -second.drive[..., 0] / gain
    joined.mass[:, own:, own:] = first.mass
    joined.drive[:, :own] = 0
    joined.drive[:, own:] = first.drive * gain[..., None]
    joined.source[:, own:] = first.source * gain
    joined.units[:, own:] = first.units / gain
    return joined


@cache
def _partial_fractions() -> list[tuple[complex, complex]]:
    """The Padé approximant's real pole and one of its complex pair, whose residue is doubled to stand for both."""
    _, real, upper = sorted(map(complex, _PADE_DENOMINATOR.roots().tolist()), key=lambda pole: pole.imag)
    slope = _PADE_DENOMINATOR.deriv()
    return [(pole, share * _PADE_NUMERATOR(pole) / slope(pole)) for pole, share in ((real.real, 1), (upper, 2))]


def propagator(stiffness: Array, mass: Array, step: Array) -> Array:
    """The matrices that take y over one `step` under M y′ + A y = 0. They also restore the algebraic rows.

    This is scaling and squaring on the (2, 3) Padé approximant of the exponential, in partial fractions (Moler and
    Van Loan, SIAM Review 45, 2003). That approximant vanishes at infinity, as a singular M needs.
    """
    short = step[:, None, None] / 2**_SQUARINGS
    matrix = np.zeros_like(mass)
    for pole, residue in _partial_fractions():
        shifted = short * stiffness + pole * mass
        solved = solve_each(shifted, mass)
        # The states of a reduced model differ widely in size, which misleads the pivots. One refinement mends that.
        solved += solve_each(shifted, mass - shifted @ solved)
        matrix -= (residue * solved).real
    for _ in range(_SQUARINGS):
        matrix = matrix @ matrix
    return matrix

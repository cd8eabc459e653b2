"""The dither as a plain value: Fourier coefficients in time, so it is valid for all t."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from solvers import collocation
from solvers.parameters import Array, Values, take
from solvers.status import InputError

if TYPE_CHECKING:
    from jaxtyping import Bool, Complex, Float, Num

Index = Array | slice | list[int]
"""Some members of a batch: their numbers, a mask or a slice."""


@dataclass(frozen=True)
class Dither:
    """A batch of boundary inputs S(t) = Re Σₖ cₖ e^{ikωt}, mean included.

    Attributes:
        harmonics: cₖ for k = 0, 1, …
        slope: the same for the slope S_x, where the plant needs it.
        schedule: what else S depends on: nothing (""), the operating point ("r") or the boundary position ("s").
        span: that variable's range. The nodes are the range's Chebyshev–Lobatto points, and S is the polynomial
            through them. Without a schedule there is one node and no span.
        imaginary: for a complex input, the same for Im S. `harmonics` then gives Re S.
        further: for several inputs, the same for each input after the first.
        planned_for: the parameters of each member, named as in the rows, where they are known. A dither that is
            made from this one, other than by taking members, no longer has them.
    """

    omega: Num[Array, " #members"]
    harmonics: Num[Array, "members nodes harmonics"]
    slope: Num[Array, "members nodes _"] | None = None
    schedule: str = ""
    span: Num[Array, "#members 2"] | None = None
    imaginary: Num[Array, "members nodes harmonics"] | None = None
    further: tuple[Array, ...] = ()
    planned_for: Values = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def through(cls, inverse_transfer: Callable[[Array], Array], values: Values) -> Dither:
        """The dither of a linear plant, from 1/P(s): S = r/P(0) + a Im[e^{iωt}/P(iω)]."""
        omega = values["omega"]
        r = values["r"]
        mean = r * inverse_transfer(0j * omega) if r.any() else r
        first = -1j * values["a"] * inverse_transfer(1j * omega)
        return cls(omega, np.stack([mean, first], axis=-1)[:, None])

    @classmethod
    def through_complex(cls, inverse_transfer: Callable[[Array], Array], values: Values) -> Dither:
        """Likewise for a complex plant, whose complex output is to be the real r + a sin ωt."""

        def mirrored(s: Array) -> Array:
            return np.conj(inverse_transfer(np.conj(s)))

        real = cls.through(lambda s: (inverse_transfer(s) + mirrored(s)) / 2, values)
        imaginary = cls.through(lambda s: (inverse_transfer(s) - mirrored(s)) / 2j, values)
        return replace(real, imaginary=imaginary.harmonics)

    @classmethod
    def of_inputs(cls, omega: Array, harmonics: Num[Array, "members inputs harmonics"]) -> Dither:
        """The dither of one or several real inputs."""
        first, *further = (harmonics[:, i, None] for i in range(harmonics.shape[1]))
        return cls(omega, first, further=tuple(further))

    @classmethod
    def gather(cls, count: int, pieces: Sequence[tuple[Index, Dither]]) -> Dither:
        """One batch from (member indices, dither) pieces of any resolution. Members left out are NaN."""
        first = pieces[0][1]
        nodes, harmonics = np.max([piece.harmonics.shape[1:] for _, piece in pieces], axis=0)
        pieces = [(members, piece.resized(nodes, harmonics)) for members, piece in pieces]

        def stacked(tables: Sequence[Array]) -> Array:
            whole = np.full((count, *tables[0].shape[1:]), np.nan, tables[0].dtype)
            for (members, _), table in zip(pieces, tables, strict=True):
                whole[members] = table
            return whole

        dithers = [piece for _, piece in pieces]
        names = [n for n in ("omega", "harmonics", "slope", "span", "imaginary") if getattr(first, n) is not None]
        joined = {name: stacked([getattr(dither, name) for dither in dithers]) for name in names}
        by_input = zip(*(dither.further for dither in dithers), strict=True)
        further = tuple(stacked(tables) for tables in by_input)
        return cls(**joined, schedule=first.schedule, further=further)

    def labelled(self, planned_for: Values) -> Dither:
        """The same dither, with the parameters that it was planned for."""
        copy = replace(self)
        object.__setattr__(copy, "planned_for", planned_for)
        return copy

    def own_settings(self) -> dict[str, Array]:
        """Its ω and, if known, its a: what a loop or a solve takes where the user has left them open."""
        if self.further:
            own = {name.removeprefix("dither."): column for name, column in self.planned_for.items()}
            return {"omega": self.omega} | {name: own[name] for name in own if re.fullmatch(r"[af]_\d", name)}
        amplitude = self.planned_for.get("a", self.planned_for.get("dither.a"))
        return {"omega": self.omega} if amplitude is None else {"omega": self.omega, "a": amplitude}

    def resized(self, nodes: int, harmonics: int) -> Dither:
        """The dither interpolated to other nodes, and padded to at least as many harmonics as it has."""

        def grown(table: Array) -> Array:
            if nodes != table.shape[1]:
                table = collocation.chebyshev_interpolation(collocation.chebyshev_points(nodes), table.shape[1]) @ table
            missing = harmonics - table.shape[2]
            return np.pad(table, ((0, 0), (0, 0), (0, missing))) if missing else table

        return self.mapped(grown)

    def mapped(self, change: Callable[[Array], Array], **others: Any) -> Dither:
        """The dither with each of its tables of harmonics changed, and with `others` of its attributes replaced."""
        slope = None if self.slope is None else change(self.slope)
        imaginary = None if self.imaginary is None else change(self.imaginary)
        further = tuple(map(change, self.further))
        harmonics = change(self.harmonics)
        return replace(self, harmonics=harmonics, slope=slope, imaginary=imaginary, further=further, **others)

    @property
    def inputs(self) -> list[Array]:
        """The harmonics of each real input, in the order of `System.inputs`."""
        return [self.harmonics, *self.further] if self.imaginary is None else [self.harmonics, self.imaginary]

    def __len__(self) -> int:
        return len(self.omega)

    def __getitem__(self, members: Index | int | np.integer) -> Dither:
        """The members at an index; the result is always a batch."""
        index: Index = [int(members)] if isinstance(members, int | np.integer) else members
        span = None if self.span is None else self.span[index]
        taken = self.mapped(lambda table: table[index], omega=self.omega[index], span=span)
        return taken.labelled(take(self.planned_for, index)) if self.planned_for else taken

    def __call__(self, t: ArrayLike, at: ArrayLike | None = None, *, slope: bool = False) -> Array:
        """S, or its slope, of shape (members, times), at times `t` of shape (times,) or (members, times).

        A scheduled dither needs `at`, the value of its variable, which broadcasts against the result. The result
        is complex if the input is. Several inputs stand along a third axis.
        """
        if slope and self.slope is None:
            raise InputError("this dither has no slope: its plant needs none")
        turn = rotation(self.omega[:, None], np.atleast_1d(np.asarray(t, float)))

        def summed(table: Array) -> Array:
            coefficients = self._weights(at, turn.shape) @ table if self.schedule else table
            total = np.zeros(turn.shape, complex)
            with np.errstate(all="ignore"):  # Horner's rule in e^{iωt}.
                for k in reversed(range(table.shape[2])):
                    total = total * turn + coefficients[..., k]
            return total.real

        if slope and self.slope is not None:
            return summed(self.slope)
        if self.further:
            return np.stack([summed(table) for table in self.inputs], axis=-1)
        real = summed(self.harmonics)
        return real if self.imaginary is None else real + 1j * summed(self.imaginary)

    def _weights(self, at: ArrayLike | None, shape: tuple[int, ...]) -> Array:
        """The weights that interpolate between the nodes, along a last axis that is added to `shape`."""
        assert self.span is not None
        if at is None:
            raise InputError(f"this dither depends on {self.schedule}: give its value as `at`")
        low, high = self.span.T[:, :, None]
        fraction = np.broadcast_to((np.asarray(at) - low) / (high - low), shape)
        if (np.abs(fraction - 0.5) > 0.5 + 1e-12).any():
            raise InputError(f"{self.schedule} leaves the dither's range, {low.min():g} to {high.max():g}")
        return collocation.chebyshev_interpolation(fraction, self.harmonics.shape[1])

    def finite(self) -> Bool[Array, " members"]:
        """Whether each member has a dither at all."""
        return np.asarray(np.isfinite(self._stacked_inputs()).all(axis=(0, 2, 3)))

    def _stacked_inputs(self) -> Num[Array, "inputs members nodes harmonics"]:
        """The harmonics of each real input, along a new first axis."""
        return self.harmonics[None] if len(self.inputs) == 1 else np.stack(self.inputs)

    def peak(self) -> Float[Array, " members"]:
        """The largest |S| of each member, over time, the nodes and several inputs."""
        return self.peaks().max(axis=1) if self.further else _largest(self._stacked_inputs())

    def peaks(self) -> Float[Array, "members inputs"]:
        """The largest size of each real input."""
        return np.stack([_largest(table[None]) for table in self.inputs], axis=1)

    def tail(self) -> Float[Array, " members"]:
        """Each member's largest of the last four harmonics, over its largest of all but the mean."""
        sizes = np.abs(self._stacked_inputs()[..., 1:]).max(axis=(0, 2))
        with np.errstate(all="ignore"):
            return np.asarray(sizes[:, -4:].max(axis=1) / sizes.max(axis=1))

    def distance(
        self, other: Dither, floor: ArrayLike, slope_floor: ArrayLike | None = None, phases: int | None = None
    ) -> tuple[Array, Array]:
        """How far this dither is from `other`: (relative, absolute), each the worse of S and its slope.

        The absolute error is the largest over time and the nodes. The relative one divides it by the larger of
        the peak of `other` and a floor, so that it stays meaningful where S vanishes. The floors are in the units
        of S and of its slope, and `solvers.planning.problem.error_floor` gives a plant's. Several inputs may differ in
        their units, so each is measured against its own peak, and the worst counts. With `phases`, the two are
        compared only at that many equal steps of the period.
        """
        if len(self.further) != len(other.further):
            raise InputError("the two dithers are for different numbers of inputs; plan both for one plant")
        if (self.imaginary is None) != (other.imaginary is None):
            raise InputError("one dither is for a real input and the other for a complex one; plan both for one plant")
        mine = self
        theirs = other
        if self.harmonics.shape[1:] != other.harmonics.shape[1:]:
            nodes, harmonics = np.maximum(self.harmonics.shape[1:], other.harmonics.shape[1:])
            mine = self.resized(nodes, harmonics)
            theirs = other.resized(nodes, harmonics)
        with np.errstate(all="ignore"):
            difference = mine._stacked_inputs() - theirs._stacked_inputs()
            if self.further:
                by_input = np.stack([_largest(own[None], phases) for own in difference])
                scales = np.fmax(theirs.peaks().T, floor)
                return (by_input / scales).max(axis=0), by_input.max(axis=0)
            absolute = _largest(difference, phases)
            relative = absolute / np.maximum(theirs.peak(), floor)
            if mine.slope is None or theirs.slope is None:
                return relative, absolute
            in_slope = _largest((mine.slope - theirs.slope)[None], phases)
            scale = np.maximum(_largest(theirs.slope[None]), floor if slope_floor is None else slope_floor)
            return np.maximum(relative, in_slope / scale), np.maximum(absolute, in_slope)


def _largest(parts: Num[Array, "parts members nodes harmonics"], phases: int | None = None) -> Float[Array, " members"]:
    """The largest modulus of signals whose real part, and imaginary part if any, stand along the first axis."""
    harmonics = parts.shape[3]
    with np.errstate(all="ignore"):
        if harmonics <= 2 and len(parts) == 1:
            mean = np.abs(parts[0, ..., 0].real)
            amplitude = np.abs(parts[0, ..., 1:]).sum(axis=2)
            return np.asarray((mean + amplitude).max(axis=1))
        real, *imaginary = synthesise(parts, phases or max(512, 8 * harmonics))
        return (np.hypot(real, *imaginary) if imaginary else np.abs(real)).max(axis=(1, 2))


def synthesise(harmonics: Num[Array, "*signals harmonics"], phases: int) -> Float[Array, "*signals phases"]:
    """Re Σₖ cₖ e^{ikφ} at `phases` equal steps of φ from 0, along the last axis."""
    spectrum = harmonics * (phases / 2)
    spectrum[..., 0] *= 2
    return np.fft.irfft(spectrum, phases)


def analyse(samples: Num[Array, "*signals phases"], count: int) -> Complex[Array, "*signals harmonics"]:
    """The first `count` coefficients cₖ of one period of samples along the last axis; undoes `synthesise`."""
    harmonics = np.fft.rfft(samples)[..., :count] * (2 / samples.shape[-1])
    harmonics[..., 0] /= 2
    return harmonics


def rotation(omega: Array, t: Array) -> Array:
    """e^{iωt}. The product's rounding error is recovered, so the phase is as right late as early.

    Each factor is split into two halves, whose products are exact (Dekker, Numer. Math. 18, 1971).
    """

    def halves(value: Array) -> tuple[Array, Array]:
        scaled = value * (2.0**27 + 1)
        high = scaled - (scaled - value)
        return high, value - high

    with np.errstate(all="ignore"):
        omega_high, omega_low = halves(omega)
        t_high, t_low = halves(t)
        phase = omega * t
        lost = ((omega_high * t_high - phase) + omega_high * t_low + omega_low * t_high) + omega_low * t_low
        return np.exp(1j * phase) * np.exp(1j * lost)

"""Sampling at complex times, which keeps round-off out of the high harmonics of a steep dither.

A march along x magnifies an error in harmonic k by exp(x√(kω/2)). Samples at real times leave the same round-off in
every harmonic, however small that harmonic is, and on a hard-driven plant this error swamps the result. But the
solution is analytic in a strip |Im ωt| < δ, so its harmonics fall like e^{−kδ}. On the line Im ωt = −σ inside that
strip, harmonic k is larger by e^{kσ}, and its share of the round-off is smaller by that factor.

This is the choice of a radius in Cauchy's integral (Bornemann, Found. Comput. Math. 11, 2011). δ is read from the decay
of the harmonics (Sulem, Sulem and Frisch, J. Comput. Phys. 50, 1983). It shrinks along x. Where it reaches zero the
solution is singular at a real time, and no dither exists.
"""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from solvers.parameters import Array
from solvers.planning.solved import Solved

if TYPE_CHECKING:
    from jaxtyping import Complex

AnyArray = Any
"""A NumPy array on the host, or a JAX array in compiled code. No one type stands for both in arithmetic."""

_SHARES = (0.4, 0.33)
"""σ/δ at even and at odd levels."""
_SAMPLES_PER_HARMONIC = 3
_WIDEST = 5.0
"""The most that δ counts for. It is infinite at x = 0 if the equation is a polynomial."""
_NOISE = 1e-13
"""A harmonic below this share of the equation's terms says nothing about δ."""
_DECAY = 36.0
"""e^{−36} is round-off."""
_NARROW = 0.3
"""Below this width, the trend of δ is taken to last."""
_HOPELESS = 0.004
"""In a strip of this width, harmonic 1,000 is still about a fiftieth of the first."""


def times(harmonics: int, shift: float | AnyArray, omega: float | AnyArray) -> AnyArray:
    """The complex times at which `synthesise` samples a signal."""
    count = _SAMPLES_PER_HARMONIC * harmonics
    return np.arange(count) * (2 * np.pi / count) / omega - 1j * shift / omega


def synthesise(
    harmonics: Complex[AnyArray, "*signals harmonics"], shift: float | AnyArray, library: ModuleType = np
) -> Complex[AnyArray, "*signals samples"]:
    """The real signal Re Σₖ cₖ e^{ikωt}, continued to the line Im ωt = −`shift`."""
    count = harmonics.shape[-1]
    growth = library.exp(shift * np.arange(1, count))
    mean = harmonics[..., :1]
    positive = harmonics[..., 1:] * (growth / 2)
    negative = harmonics[..., 1:].conj() * (0.5 / growth)
    gap = library.zeros((*harmonics.shape[:-1], (_SAMPLES_PER_HARMONIC - 2) * count + 1))
    spectrum = library.concatenate([mean, positive, gap, negative[..., ::-1]], axis=-1)
    return library.fft.ifft(spectrum, norm="forward")


def analyse(
    samples: Complex[AnyArray, "*signals samples"], shift: float | AnyArray, library: ModuleType = np
) -> Complex[AnyArray, "*signals harmonics"]:
    """Undoes `synthesise`."""
    count = samples.shape[-1] // _SAMPLES_PER_HARMONIC
    spectrum = library.fft.fft(samples, norm="forward")
    mean = spectrum[..., :1].real
    positive = spectrum[..., 1:count] * (2 * library.exp(-shift * np.arange(1, count)))
    return library.concatenate([mean, positive], axis=-1)


class Strip:
    """Follows one member's strip along x, and keeps the line of sampling inside it.

    A `state` holds the harmonics of u and, for second order in x, of u_x.

    Attributes:
        width, shift: δ and σ, as last measured.
        slowness: the mean of ∂g/∂u_t there. For first order in x, it is 1 over the speed of the wave.
    """

    def __init__(self, form: Solved, parameters: Array, length: float, level: int) -> None:
        self.form = form
        self.parameters = parameters
        self.length = length
        self.omega = parameters[form.omega_column]
        self.width = _WIDEST
        self.shift = 0.0
        self.slowness = 0.0
        self._share = _SHARES[level % 2]
        self._history: list[tuple[float, float]] = []

    def highest(self, x: float, state: Complex[Array, "order harmonics"]) -> Complex[Array, " harmonics"]:
        """The harmonics of g, the highest derivative in x."""
        return analyse(self.form.highest(*self._arguments(x, state)), self.shift)

    def _arguments(self, x: float, state: Array) -> tuple[Array | float, ...]:
        count = state.shape[1]
        rates = 1j * self.omega * np.arange(count)
        fields = np.array([state[in_x] * rates**in_t if in_t else state[in_x] for in_x, in_t in self.form.terms])
        return *synthesise(fields, self.shift), x, times(count, self.shift, self.omega), 1.0, *self.parameters

    def measure(self, x: float, state: Complex[Array, "order harmonics"]) -> None:
        """Read δ at x from the harmonics of g, and move the line."""
        arguments = self._arguments(x, state)
        g, *partials = self.form.sampled(*arguments)
        terms = np.abs(g) + sum(np.abs(field * partial) for field, partial in zip(arguments, partials, strict=False))
        by_term = dict(zip(self.form.terms, partials, strict=True))
        self.slowness = np.mean(by_term.get((0, 1), 0.0)).real

        on_the_line = np.abs(analyse(g, 0.0))[1:]
        floor = max(_NOISE * terms.max(), on_the_line[-4:].max())
        above = np.flatnonzero(on_the_line > floor)
        # The harmonics fall from their largest to the floor, where the first one past all of `above` lies.
        decay = np.log(on_the_line.max() / floor) / (above[-1] + 1) if len(above) else 0.0
        is_constant = on_the_line.max() <= _NOISE * terms.max()
        self.width = _WIDEST if is_constant else min(self.shift + decay, _WIDEST)

        # A line that moved outwards again would magnify the round-off that the harmonics already hold.
        allowed = self._share * self.width
        self.shift = min(self.shift, allowed) if self._history else allowed
        self._history.append((x, self.width))

    @property
    def harmonics(self) -> float:
        """How many harmonics stand above round-off on the line."""
        return float(np.divide(_DECAY, self.width - self.shift))

    @property
    def is_closing(self) -> bool:
        """Whether δ, if it goes on shrinking by the same factor per length, ends far too narrow for any dither."""
        if not self.width > _HOPELESS:
            return True
        here = self._history[-1][0]
        if self.width >= _NARROW:
            return False
        for x, width in reversed(self._history):
            if 1.5 * self.width <= width <= 1:
                lengths_left = (self.length - here) / (here - x)
                return bool(self.width * (self.width / width) ** lengths_left < _HOPELESS)
        return False

"""A linear plant on a grid of equal time steps, as one matrix that acts on its state and its past inputs."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import factorial

import numpy as np
from scipy.linalg import expm

from solvers import collocation
from solvers.linear.delays import whole_lags
from solvers.linear.reduction import Modes
from solvers.linear.response import Response
from solvers.parameters import Array

STENCIL = 6
"""Past inputs are read through the polynomial that fits this many of them."""

STAGES = np.array([0.0, 0.5, 1.0])
"""The places in a step at which Runge–Kutta reads Θ."""


@dataclass(frozen=True)
class Sampled:
    """One step from tₙ: (Θ at the three `STAGES`, echo, zₙ₊₁) = (zₙ, Vₙ₋ⱼ for j in `lags`) @ `matrix`.

    V is the input plus the echo that returns to it. With `window`, z is no state of its own but the sum of the
    past V under these weights, which the recursion only keeps up to date.
    """

    matrix: Array
    lags: Array
    window: Array = field(default_factory=lambda: np.zeros(0))


def sample_modes(modes: Modes, step: float, delay: float = 0.0) -> Sampled:
    """The one member of `modes`, integrated exactly for the polynomial through its inputs of `delay` ago."""
    poles = modes.poles[0]
    residues = modes.residues[0]
    size = len(poles)
    # The polynomial's derivatives, per step, join the state: each is the rate of the one before.
    generator = np.zeros((size + STENCIL, size + STENCIL))
    generator[size:, size:] = np.eye(STENCIL, k=1)
    output = np.zeros(size + STENCIL)
    output[size : size + 2] = modes.direct[0], modes.lead[0] / step
    for i, (pole, residue) in enumerate(zip(poles * step, residues * step, strict=True)):
        generator[i, i] = pole.real
        if pole.imag >= 0:
            generator[i, size] = abs(pole)
            output[i] = residue.real / abs(pole) * (2 if pole.imag else 1)
        if pole.imag > 0:
            # A conjugate pair is the real and the imaginary part of its first mode.
            generator[i, i + 1] = -pole.imag
            generator[i + 1, i] = pole.imag
            output[i + 1] = -2 * residue.imag / abs(pole)
    # From (state, past inputs) to (state, derivatives), at the start of the step and then at its middle and end.
    start = np.eye(size + STENCIL)
    lags = max(int(delay / step) - STENCIL // 2, 0) + np.arange(STENCIL)
    powers = np.linalg.inv(np.vander(delay / step - lags, increasing=True))
    start[size:, size:] = np.array([factorial(k) for k in range(STENCIL)])[:, None] * powers
    half = expm(generator / 2)
    middle = half @ start
    end = half @ middle
    no_echo = np.zeros(size + STENCIL)
    columns = [output @ start, output @ middle, output @ end, no_echo, *end[:size]]
    return Sampled(np.column_stack(columns), lags)


def behind(modes: Sampled, taps: Array) -> Sampled:
    """Modes without a delay, put behind a line that has these weights on whole lags."""
    of_states, of_inputs = np.split(modes.matrix, [-STENCIL])
    spread = np.column_stack([np.convolve(taps, column) for column in of_inputs.T])
    lags = np.flatnonzero(spread.any(axis=1))
    return Sampled(np.vstack([of_states, spread[lags]]), lags)


def sample_delay(response: Response, step: float) -> Sampled:
    """A delay, a distributed delay or a damped string. `response` is a batch of one.

    The string is Θ(t) = (1 + ρ) V(t − D) with V(t) = θ(t) − ρ V(t − 2D), where ρ is its `reflection`.
    """
    system = response.system
    delay = float(response.delay[0]) / step
    if system.line and system.line.density is not None:
        taps = np.zeros((int(delay) + STENCIL, 4))
        points, weights = collocation.gauss(4)
        for column, stage in enumerate(STAGES):
            # Gauss's rule between each two samples, where the interpolated input is one polynomial.
            edges = np.unique(np.clip(np.arange(-1, delay + 2) + stage, 0, delay))
            sigma = (edges[:-1, None] + np.diff(edges)[:, None] * points).ravel()
            mass = np.outer(np.diff(edges), weights).ravel()
            mass *= system.evaluate(system.line.density, response.values, sigma=step * sigma[None])[0]
            taps[:, column] = whole_lags(sigma - stage, mass / mass.sum(), STENCIL, len(taps))
        return _recursive(taps)
    reflection = float(response.reflection[0])
    trips = 2 if reflection else 1
    length = int(delay * trips) + STENCIL

    def reading(lag: float, gain: float) -> Array:
        """The weights on whole lags that give gain·V, so many steps back. Without a gain, the lag may be too long."""
        return whole_lags(np.array([lag if gain else 0.0]), np.array([gain]), STENCIL, length)

    outputs = [reading(delay - stage, (1 + reflection) * response.gain[0]) for stage in STAGES]
    echo = reading(2 * delay - 1, -reflection)  # At the end of the step.
    taps = np.column_stack([*outputs, echo])
    lags = np.flatnonzero(taps.any(axis=1))
    return Sampled(taps[lags], lags)


def _recursive(taps: Array) -> Sampled:
    """Where the taps form a geometric series, one running sum stands for all but those at the ends."""
    length = len(taps)
    inside = 2 * STENCIL  # A lag that the interpolation at the near end does not reach.
    in_full = Sampled(taps, np.arange(length))
    if length <= 4 * inside:
        return in_full
    with np.errstate(all="ignore"):
        ratio = taps[inside + 1, 0] / taps[inside, 0]
        window = np.concatenate([[0.0], ratio ** np.arange(1, length)])
        share = taps[inside] / window[inside]
        # What the sum leaves of the taps. A further column updates the sum: it gains the newest V and loses the oldest.
        rest = np.column_stack([taps - np.outer(window, share), np.zeros(length)])
        rest[0, -1] = ratio
        rest[-1, -1] = -ratio * window[-1]
        is_negligible = np.abs(rest) <= 1e-10 * np.abs(taps).max()
    lags = np.flatnonzero(~is_negligible.all(axis=1))
    if len(lags) >= 2 * inside:
        return in_full
    return Sampled(np.vstack([[*share, ratio], rest[lags]]), lags, window)

"""Each way from a command to an output, as a filter on the command's samples at whole steps.

Over a step the command is taken to be the cubic through four samples: those around the delayed time, or else the four
newest, as in the method of Adams and Bashforth. Modes are advanced exactly under that cubic. So a delay is exact but
for that cubic, a mode may be as stiff as it likes, and the error is of fourth order.

    output(t + σh) = Σₖ tapₖ(σ)·z(t − (lag + k)h) + Σ Re[weight(σ)·ξ],    ξ(t + h) = e^{ph} ξ(t) + z(t − (lag + 3)h)
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from es.linear.exponential import exponential_moments
from es.linear.truncation import distinct_plants
from solvers.linear.delays import whole_lags
from solvers.linear.pencil import Pencil
from solvers.linear.reduction import Balanced, Modes
from solvers.linear.response import Response, alike
from solvers.linear.routes import Route
from solvers.parameters import Array, distinct, size
from solvers.several.response import Coupling

_POINTS = 4
_AHEAD = (0.5, 1.0)
_NODES = np.linspace(0, 1, _POINTS)
_TO_POWERS = np.linalg.inv(np.vander(_NODES, increasing=True))

_MOST_MODES = 48
_MOST_CANCELLED = 1e6
_FAINTEST_ECHO = 1e-12


class Path(NamedTuple):
    """Modes behind a pure delay, from the source at one index to the target at another, for a batch."""

    source: int
    target: int
    modes: Modes
    delay: Array

    def of(self, members: Array) -> Path:
        return self._replace(modes=self.modes[members], delay=self.delay[members])


class Filter(NamedTuple):
    """A path at some time step.

    Attributes:
        lag: of its newest sample, in steps.
        taps: of shape (members, taps, 2), for half a step and a whole step ahead.
        pairs: of shape (members, pairs of modes, 7). The weights of the two states for each of those times, the
            factors by which each keeps its value, and the one by which they turn into each other.
    """

    source: int
    target: int
    lag: Array
    taps: Array
    pairs: Array


def bare_delay(source: int, target: int, gain: Array, delay: Array) -> Path:
    return Path(source, target, Modes.static(gain), delay)


def sampled(path: Path, step: Array) -> Filter:
    """The path as a filter, at each member's time step."""
    modes = path.modes
    delay = path.delay / step
    lag = np.maximum(np.floor(delay) - _POINTS // 2, 0)
    # The cubic's powers of σ, of shape (members, samples, powers).
    at_nodes = _through_samples((delay - lag)[:, None] - _NODES)
    cubic = np.einsum("kmn,jn->mkj", at_nodes, _TO_POWERS)

    # For each time ahead: by how much each mode decays, and what each sample adds to it, as (members, samples, modes).
    rates = modes.poles * step[:, None]
    residues = modes.residues * step[:, None]
    decays = []
    forced = []
    for ahead in _AHEAD:
        decay, *moments = exponential_moments(rates * ahead)
        integrals = np.stack([moment * ahead ** (j + 1) for j, moment in enumerate(moments)], axis=1)
        decays.append(decay)
        forced.append(cubic @ (integrals * residues[:, None]))
    # What each of the last four samples has left in a mode. From then on, that only decays.
    left = np.zeros((len(step), _POINTS + 1, rates.shape[1]), complex)
    for k in range(_POINTS):
        left[:, k + 1] = decays[-1] * left[:, k] + forced[-1][:, k]

    # The taps hold all that the four samples do. The modes hold what earlier ones have left.
    taps = []
    weights = []
    powers = np.arange(_POINTS)
    for ahead, decay, drive in zip(_AHEAD, decays, forced, strict=True):
        value = cubic @ ahead**powers
        slope = cubic @ (powers * ahead ** (powers - 1.0)) / step[:, None]
        from_modes = (decay[:, None] * left[:, :-1] + drive).real.sum(axis=2)
        taps.append(modes.direct[:, None] * value + modes.lead[:, None] * slope + from_modes)
        weights.append(decay * left[:, -1])
    return Filter(path.source, path.target, lag, np.stack(taps, axis=2), _in_pairs(modes.poles, decays[-1], weights))


def _through_samples(back: Array) -> Array:
    """The weights of the four samples, along a new first axis, on the cubic at `back` steps before the newest."""
    others = [[k for k in range(_POINTS) if k != i] for i in range(_POINTS)]
    return np.array([np.prod([(back - k) / (i - k) for k in rest], axis=0) for i, rest in enumerate(others)])


def _in_pairs(poles: Array, decay: Array, weights: list[Array]) -> Array:
    """Two real modes are two states. A conjugate pair is the real and the imaginary part of (1 + i)ξ of its first."""
    is_real = poles[:, ::2].imag == 0
    columns = []
    for weight in weights:
        turned = 2 * weight[:, ::2] / (1 + 1j)
        columns += [np.where(is_real, weight[:, ::2].real, turned.real)]
        columns += [np.where(is_real, weight[:, 1::2].real, -turned.imag)]
    return np.stack([*columns, decay[:, ::2].real, decay[:, 1::2].real, decay[:, ::2].imag], axis=2)


def oscillation(impulse: int, target: int, factor: Array, s: Array, step: Array) -> Filter:
    """The filter that puts out Re[factor·exp(st)], when its source is 1 at t = 0 and 0 from then on."""
    course = factor[:, None, None] * np.exp((s * step)[:, None, None] * (np.arange(_POINTS + 1)[:, None] + _AHEAD))
    # As a conjugate pair of modes, each of which carries a half.
    poles = np.column_stack([s, s.conj()])
    weights = [np.column_stack([own, own.conj()]) / 2 for own in course[:, -1].T]
    pairs = _in_pairs(poles, np.exp(poles * step[:, None]), weights)
    return Filter(impulse, target, np.zeros(len(step)), course[:, :-1].real, pairs)


def spread_line(source: int, target: int, weights: Array) -> Filter:
    """A sum of past samples with `weights` (members, lags). It is known at whole steps, and extrapolated from there."""
    count, lags = weights.shape
    taps = np.zeros((count, lags + _POINTS - 1, 2))
    for k, shares in enumerate(_through_samples(-np.array(_AHEAD))):
        taps[:, k : k + lags] += weights[..., None] * shares
    return Filter(source, target, np.zeros(count), taps, np.zeros((count, 0, 7)))


def on_samples(source: int, target: int, weights: Sequence[Array]) -> Filter:
    """Under sampling: for each member, the sum of the samples 1, 2, ... before the output's with these weights."""
    lags = np.array([np.argmax(own != 0) for own in weights])
    taps = np.zeros((len(lags), max(len(own) - lag for own, lag in zip(weights, lags, strict=True)), 2))
    for row, own, lag in zip(taps, weights, lags, strict=True):
        row[: len(own) - lag, 1] = own[lag:]
    return Filter(source, target, lags, taps, np.zeros((len(lags), 0, 7)))


def buffered(index: int, samples: Array) -> Filter:
    """Under sampling: a delay of so many samples, rounded to whole ones and at least 1."""
    lag = np.maximum(np.floor(samples + 0.5), 1) - 1
    return Filter(index, index, lag, np.ones((len(lag), 1, 2)), np.zeros((len(lag), 0, 7)))


def filters_of_line(response: Response, i: int, echo: int, scale: Array, step: Array) -> list[Filter]:
    """The filters of a plant that has no modes, at index i. The source at index `echo` is its own output."""
    count = len(step)
    if response.route is Route.KERNEL:
        return [spread_line(i, i, response.taps(step).T * scale[:, None])]
    reflection = response.reflection
    gain = scale * response.gain * (1 + reflection)
    if response.route is not Route.STRING:
        return [sampled(bare_delay(i, i, gain, response.delay), step)]

    # A round trip that is too short to be read from past samples is summed up instead.
    is_short = response.delay < 2 * step
    found = [
        sampled(bare_delay(i, i, gain * ~is_short, response.delay), step),
        sampled(bare_delay(echo, i, -reflection * ~is_short, 2 * response.delay), step),
    ]
    if is_short.any():
        trips = np.arange(np.ceil(np.log(_FAINTEST_ECHO) / np.log(np.abs(reflection[is_short]).max())) + 1)
        delays = np.outer(response.delay / step * is_short, 2 * trips + 1)
        taps = np.zeros((count, int(delays.max()) + _POINTS + 1, 2))
        for member in np.flatnonzero(is_short):
            masses = gain[member] * (-reflection[member]) ** trips
            for half, ahead in enumerate(_AHEAD):
                taps[member, :, half] = whole_lags(delays[member] - ahead, masses, _POINTS, taps.shape[1])
        found.append(Filter(i, i, np.zeros(count), taps, np.zeros((count, 0, 7))))
    return found


class Reduced(NamedTuple):
    """Modes for each member, padded with idle ones, and a bound on what they leave out for a unit of Z″."""

    modes: Modes
    error: Array


def reduced_channel(response: Response, scale: Array, allowed: Array) -> Reduced:
    """The fewest modes of a plant with one input, times `scale`, that leave out no more than is `allowed`."""
    plants, kinds, slowness = distinct_plants(response)
    pieces = []
    for group in alike(plants.system, plants.points):
        members = np.flatnonzero(np.isin(kinds, group))
        own = np.searchsorted(group, kinds[members])
        unit = np.abs(scale * response.gain)[members] * slowness[members] ** 2
        balanced = Balanced.of(plants[group].pencil())
        pieces += _truncated(balanced, members, own, unit, allowed[members], np.abs(response.gain[members]))
    modes, error = _gathered(len(scale), pieces)
    modes = modes.slowed(slowness)
    return Reduced(Modes(modes.poles, modes.residues * scale[:, None], modes.direct * scale, modes.lead * scale), error)


def reduced_entries(response: Coupling, mixing: Array, allowed: Array) -> dict[tuple[int, int], Reduced]:
    """The same for each entry (output, command) of P(s)·`mixing`. `allowed` has the shape of that matrix."""
    count = size(response.values)
    inputs = mixing.shape[1]
    deciding = {**response.values, **{str(k): column for k, column in enumerate(mixing.reshape(count, -1).T)}}
    first, kinds = distinct(deciding, deciding)
    pieces: dict[tuple[int, int], list[tuple[Array, Reduced]]] = {entry: [] for entry in np.ndindex(inputs, inputs)}
    for group in alike(response.system, response.points[first]):
        members = np.flatnonzero(np.isin(kinds, group))
        own = np.searchsorted(group, kinds[members])
        pencil = response[first[group]].pencil()
        pencil = replace(pencil, drive=pencil.drive @ mixing[first[group]])
        sizes = np.max([np.abs(pencil.states(s / pencil.time)[:, pencil.outputs]) for s in (0j, 1j, 10j)], axis=0)
        for i, j in pieces:
            # Balancing divides by the gain, which is 0 off the diagonal. So a feedthrough is lent, and taken back.
            lent = np.where(sizes[:, i, j] > 0, 2 * sizes[:, i, j], 1.0)
            balanced = Balanced.of(_entry(pencil, i, j, lent))
            unit = np.abs(balanced.gain)[own]
            balanced = replace(balanced, gain=balanced.gain - lent)
            pieces[i, j] += _truncated(balanced, members, own, unit, allowed[members, i, j], unit)
    return {entry: _gathered(count, found) for entry, found in pieces.items()}


def _entry(pencil: Pencil, output: int, source: int, feedthrough: Array) -> Pencil:
    """The plant from one input to one output, with a feedthrough added."""
    row = pencil.outputs.start + output
    drive = pencil.drive[..., [source]]
    drive[:, row, 0] += feedthrough * pencil.stiffness[:, row, row]
    return replace(pencil, drive=drive, outputs=slice(row, row + 1))


def _truncated(
    balanced: Balanced, members: Array, own: Array, unit: Array, allowed: Array, size_of_gain: Array
) -> list[tuple[Array, Reduced]]:
    """The `members` in groups of equally many modes. `own` indexes `balanced`, whose errors count in `unit`."""
    options = np.arange(0, min(balanced.hankel.shape[1] - 1, _MOST_MODES + 1), 2)
    errors = np.nan_to_num(balanced.errors[:, options])[own] * unit[:, None]
    # Past the floor of round-off, further modes add nothing.
    choices = (errors[:, :-1] > np.maximum(allowed, 1e-13 * errors[:, 0])[:, None]).sum(axis=1)
    pieces = []
    for choice in range(choices.max(), -1, -1):
        same = np.flatnonzero(choices == choice)
        if not len(same):
            continue
        wanted, which = np.unique(own[same], return_inverse=True)
        modes = balanced.truncated(wanted, options[choice])[which]
        # Many modes of a plant that is nearly a delay cancel each other to round-off. Fewer then do better.
        cancels = ~(np.abs(modes.residues / modes.poles).sum(axis=1) <= _MOST_CANCELLED * size_of_gain[same])
        choices[same[cancels]] -= 1
        pieces.append((members[same[~cancels]], Reduced(modes[~cancels], errors[same[~cancels], choice])))
    return [(kept, piece) for kept, piece in pieces if len(kept)]


def _gathered(count: int, pieces: list[tuple[Array, Reduced]]) -> Reduced:
    most = max(piece.modes.poles.shape[1] for _, piece in pieces)
    # An idle mode has no residue, and any stable pole.
    whole = Modes(
        np.full((count, most), -1, complex), np.zeros((count, most), complex), np.zeros(count), np.zeros(count)
    )
    error = np.zeros(count)
    for members, (modes, own_error) in pieces:
        whole.poles[members, : modes.poles.shape[1]] = modes.poles
        whole.residues[members, : modes.poles.shape[1]] = modes.residues
        whole.direct[members] = modes.direct
        whole.lead[members] = modes.lead
        error[members] = own_error
    return Reduced(whole, error)

"""The numbers that a chunk of loops needs, laid out alike for the CPU and the GPU: members along the last axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from es.devices import Offload
from es.linear import tables
from es.linear.exponential import step_weights
from es.linear.shape import Line, Shape
from es.linear.step import step_of
from es.linear.wiring import Wiring
from es.resident import Table
from es.settings import NOISE_HOLDS, period_count, unit_noise
from solvers.linear.delays import lagrange
from solvers.linear.reduction import Modes
from solvers.linear.routes import Route
from solvers.parameters import Array, Values, size

if TYPE_CHECKING:
    from jaxtyping import Complex, Float, Int


class LinearJob(NamedTuple):
    """Loops of one shape and one number of steps. Tables over a period are on half-steps, and include both ends.

    Attributes:
        constants: the step's `p`.
        phases: a column for each of the step's `harmonics`.
        ripple: the periodic part of Θ − a sin ωt. After a start from rest it has the transient added, and runs on
            for more periods; the last one repeats.
        feed: the periodic part of θ, on whole steps.
        history: on a string, Q for t ≤ 0, as a table that repeats.
        lags, weights: the output's taps and the echo's: the lag of the newest in half-steps, and four weights
            each. Under `Line.KERNEL`, the number of taps and all their weights.
        swing: a varying delay's mean and amplitude in half-steps, and the angle by which it turns in one.
        law_lags, law_weights: for each delay in the law, the lag in whole steps of the newest sample that it reads,
            and `WINDOW` weights each for the middle and the end of the step.
        noise, stream: the step's draws, and each member's stream.
    """

    constants: Float[Array, "constants members"]
    phases: Float[Array, "half_steps waves"]
    ripple: Float[Array, "_ members"]
    feed: Float[Array, "steps members"]
    history: Float[Array, "_ _"]
    lags: Int[Array, "2 members"]
    weights: Float[Array, "taps members"]
    swing: Float[Array, "3 members"]
    law_lags: Int[Array, "delays members"]
    law_weights: Float[Array, "_ members"]
    noise: Float[Array, "streams draws periods holds"]
    stream: Int[Array, " members"]
    periods: Int[Array, " members"]

    def ring_length(self, line: Line) -> int:
        """The samples of Q that must be held, as a power of two."""
        return 1 << int(self.lags.max() * (2 if line == Line.KERNEL else 1) + 7).bit_length()

    def law_ring_length(self) -> int:
        """The same for the source of each delay in the law."""
        return 1 << int(self.law_lags.max(initial=0) + 7).bit_length()


class Results(NamedTuple):
    """What a job gives: the period means, the last period of the first `OBSERVED`, and all of them if kept."""

    means: Table
    last: Sequence[Table]
    kept: Float[Array, "_ members times"]


Apply = Callable[..., Array]
"""Gives `function(*arguments, library)` for `(function, *arguments)`, in the arrays of an engine and on its device."""


def in_numpy(function: Callable[..., Array], *arguments: Any) -> Array:
    return function(*arguments, np)


@dataclass(frozen=True)
class Engine:
    """Where jobs run.

    Attributes:
        padded: the size to which a chunk of so many members is filled up.
        most_members, most_numbers: the bounds on one chunk, in members and in the float64s that it holds.
        apply: computes the constants and the tables of a job, which are most of its numbers.
        offload: on a GPU, which runs are large enough for it. Numba takes the others.
    """

    device: str
    simulate: Callable[[Shape, LinearJob, int, bool], Results]
    padded: Callable[[int], int]
    most_members: int
    most_numbers: float
    threads: int
    apply: Apply = in_numpy
    offload: Offload | None = None

    @property
    def device_used(self) -> str:
        return "cpu" if self.offload and not self.offload.is_used else self.device


class _Line(NamedTuple):
    """A delay line: the fields so named in a `LinearJob`, and the step's weights on the two newest samples of Q."""

    lags: Int[Array, "2 members"]
    weights: Float[Array, "taps members"]
    swing: Float[Array, "3 members"]
    recent: Float[Array, "2 members"]


class _Periodic(NamedTuple):
    """What the dither causes: the fields so named in a `LinearJob`, and the step's constants that go with them."""

    ripple: Array
    feed: Array
    history: Array
    constants: dict[str, Array]


def make_job(shape: Shape, wiring: Wiring, modes: Modes, steps: int, sense: Array, apply: Apply) -> LinearJob:
    """Tabulate the loops, each of which takes `steps` in a period."""
    values = wiring.values
    h = 2 * np.pi / values["omega"] / steps
    line = _line(shape, wiring, modes, h)
    scale = 1 / wiring.model_gain
    if shape.line == Line.ECHO:
        periodic = _on_a_string(wiring, steps, int(line.lags.max()), apply)
        scale = scale * (1 + wiring.response.reflection)
    else:
        periodic = _through_a_plant(wiring, steps, apply)

    missing = np.broadcast_to(np.nan, size(values))
    known = wiring.constants(shape.structure, sense=sense, Z_0=wiring.start, h=h, missing=missing)
    known |= periodic.constants | _of_the_tones(wiring)
    known |= {f"recent_{i}": row for i, row in enumerate(line.recent)}
    delays = tables.law_delays(shape, known)
    known |= {f"newest{i}": row for i, row in enumerate(delays.newest)}

    step = step_of(shape)
    read = {name: known[name] for name in step.inputs if name in known}
    periods = period_count(values).astype(np.int64)
    noise, stream = _noise(values["seed"], step.draws, periods.max())
    return LinearJob(
        constants=apply(_constants_of(shape), read, vars(modes), scale, h),
        phases=tables.phases(step.harmonics, 2 * steps),
        ripple=periodic.ripple,
        feed=periodic.feed,
        history=periodic.history,
        lags=line.lags,
        weights=line.weights,
        swing=line.swing,
        law_lags=delays.lags,
        law_weights=delays.weights,
        noise=noise,
        stream=stream,
        periods=periods,
    )


def _line(shape: Shape, wiring: Wiring, modes: Modes, h: Array) -> _Line:
    """How the output reads past samples of Q. What a shape does not use is zero."""
    response = wiring.response
    count = len(h)
    lags = np.zeros((2, count), np.int64)
    weights = np.zeros((8, count))
    swing = np.zeros((3, count))
    recent = np.zeros((2, count))
    if shape.line == Line.KERNEL:
        kernel = tables.held_weights(wiring) if shape.sampled else response.taps(h)
        recent[0] = kernel[0]
        weights = kernel[1:]
        trailing_zeros = np.argmax(weights[::-1] != 0, axis=0)
        lags[0] = len(weights) - trailing_zeros
    elif shape.conditions.delay_swing:
        swing[0] = 2 * response.delay / h
        swing[1] = 2 * wiring.values["delay_swing"] / h
        swing[2] = wiring.values["delay_frequency"] * h / 2
        lags[0] = swing[0] + np.abs(swing[1])
    elif shape.line:
        lags[0], taps = _taps(2 * response.delay / h)
        if shape.pairs and response.route is Route.KERNEL:
            # The kernel's state, less what it has carried past the kernel's end.
            taps *= -np.exp(modes.poles[:, 0].real * response.delay)
            taps[0] += 1
        recent = taps[:2]
        weights[:4] = taps[2:]
    if shape.line == Line.ECHO:
        lags[1], weights[4:] = lagrange(4 * response.delay / h, 4)
    return _Line(lags, weights, swing, recent)


def _with_the_start(wiring: Wiring) -> tuple[Complex[Array, "members harmonics"], Complex[Array, "members harmonics"]]:
    """The harmonics of Θ and of θ. The step simulates the response to Z − Z(0), so Z(0) joins their means."""
    response = wiring.response
    held = wiring.start / wiring.model_gain
    arrival = wiring.arrival.copy()
    arrival[:, 0] += held * response.gain
    applied = wiring.applied.copy()
    applied[:, 0] += held * (response.direction[:, 0] - response.feedback * response.gain)
    return arrival, applied


def _without_the_sine(arrival: Array, a: Array) -> Array:
    """The harmonics of Θ − a sin ωt, from those of Θ."""
    rest = arrival.copy()
    rest[:, 1] += 1j * a
    return rest


def _through_a_plant(wiring: Wiring, steps: int, apply: Apply) -> _Periodic:
    response = wiring.response
    arrival, applied = _with_the_start(wiring)
    first = arrival.real.sum(axis=1)
    arrival = _without_the_sine(arrival, wiring.values["a"])
    ripple = apply(tables.tabulator(2 * steps), arrival)
    if not wiring.primed.all():
        ripple = tables.with_transients(np.asarray(ripple), wiring)
        first = ripple[0]
    # The step takes the inner loop's share of all of Θ − a sin ωt from θ, so the table must not lack it already.
    feed = apply(tables.tabulator(steps), applied + response.feedback[:, None] * arrival)
    constants = {"first": first, "input_0": response.direction[:, 0] / wiring.model_gain, "input_1": -response.feedback}
    return _Periodic(ripple, feed, np.zeros((1, 1)), constants)


def _on_a_string(wiring: Wiring, steps: int, reach: int, apply: Apply) -> _Periodic:
    """From rest, Θ is constant for |t| < D, and Q(t) is its excess over the periodic response at t + D."""
    values = wiring.values
    response = wiring.response
    arrival, applied = _with_the_start(wiring)
    resting = ~wiring.primed
    rest = values["Theta_0"] / wiring.model_gain + values["input_offset"]
    history = resting * (rest - tables.before_the_start(wiring, arrival, steps, reach))
    waves = np.hstack([arrival, wiring.tones.arrival])
    a_crossing_ago = (waves * np.exp(-wiring.waves.rates * response.delay[:, None])).real.sum(axis=1)
    constants = {
        "first": np.where(resting, rest - wiring.tones.arrival.real.sum(axis=1), arrival.real.sum(axis=1)),
        "Q_0": history[0],
        "echo_0": resting * (rest - a_crossing_ago),
        "reflection": -response.reflection,
        "ramp_rate": wiring.ramp_rate * (1 + response.reflection),
        "input_0": np.full(len(rest), 0.5),
    }
    ripple = apply(tables.tabulator(2 * steps), _without_the_sine(arrival, values["a"]))
    return _Periodic(ripple, apply(tables.tabulator(steps), applied), history, constants)


def _of_the_tones(wiring: Wiring) -> dict[str, Array]:
    """The complex amplitudes with which the law's further plans reach Θ and θ, by their names in the step."""
    tones = wiring.tones
    applied = tones.applied + wiring.response.feedback[:, None] * tones.arrival
    constants = {}
    for name, amplitudes in {"arrival": tones.arrival, "applied": applied}.items():
        for i, amplitude in enumerate(amplitudes.T):
            constants[f"{name}{i}.re"] = amplitude.real
            constants[f"{name}{i}.im"] = amplitude.imag
    return constants


def _noise(seeds: Array, draws: list[int], periods: int) -> tuple[Array, Array]:
    """`noise` and `stream` of a `LinearJob`. Members with one seed share a stream."""
    if not draws:
        return np.zeros((1, 1, 1, 1)), np.zeros(len(seeds), np.int64)
    distinct_seeds, stream = np.unique(seeds, return_inverse=True)
    noise = [[unit_noise(seed, periods, draw) for draw in draws] for seed in distinct_seeds]
    return np.reshape(noise, (len(distinct_seeds), len(draws), -1, NOISE_HOLDS)), stream


@cache
def _constants_of(shape: Shape) -> Callable[..., Array]:
    """The function that gives `LinearJob.constants`, for `Apply`."""
    step = step_of(shape)
    formula_in = cache(lambda library: step.functions(library)["constants"])

    def constants(known: Values, modes: Values, scale: Array, h: Array, library: ModuleType) -> Array:
        known = {**step_weights(Modes(**modes), scale, h, library), **known}
        rows = formula_in(library)(*(known[name] for name in step.inputs))
        columns = [row if np.shape(row) == h.shape else library.full_like(h, row) for row in rows]
        return library.array(columns, float)  # type: ignore[no-any-return]

    return constants


def _taps(delay: Array) -> tuple[Array, Array]:
    """A delay in half-steps as (lag, six weights): on the two newest samples, and on four from that lag on."""
    newest, shares = lagrange(delay, 4)
    taps = np.zeros((6, len(delay)))
    np.put_along_axis(taps, np.minimum(newest, 2) + np.arange(4)[:, None], shares, 0)
    return np.maximum(newest, 2), taps

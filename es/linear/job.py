"""The numbers that a chunk of loops needs, laid out alike for the CPU and the GPU: members along the last axis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import factorial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from es.devices import Offload
from es.linear import tables
from es.linear.shape import Line, Shape
from es.linear.step import step_of
from es.linear.wiring import Wiring
from es.settings import NOISE_HOLDS, period_count, unit_noise
from solvers.linear.delays import lagrange
from solvers.linear.reduction import Modes
from solvers.linear.response import Route
from solvers.parameters import Array, Values, size


class Job(NamedTuple):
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
        noise, stream: the step's draws, of shape (streams, draws, periods, holds), and each member's stream.
    """

    constants: Array
    phases: Array
    ripple: Array
    feed: Array
    history: Array
    lags: Array
    weights: Array
    swing: Array
    law_lags: Array
    law_weights: Array
    noise: Array
    stream: Array
    periods: Array

    def ring_length(self, line: Line) -> int:
        """The samples of Q that must be held, as a power of two."""
        return 1 << int(self.lags.max() * (2 if line == Line.KERNEL else 1) + 7).bit_length()

    def law_ring_length(self) -> int:
        """The same for the source of each delay in the law."""
        return 1 << int(self.law_lags.max(initial=0) + 7).bit_length()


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
    simulate: Callable[[Shape, Job, int, bool], tuple[Array, Array, Array]]
    padded: Callable[[int], int]
    most_members: int
    most_numbers: float
    threads: int
    apply: Apply = in_numpy
    offload: Offload | None = None

    @property
    def device_used(self) -> str:
        return "cpu" if self.offload and not self.offload.is_used else self.device


def make_job(shape: Shape, wiring: Wiring, modes: Modes, steps: int, sense: Array, apply: Apply) -> Job:
    """Tabulate the loops, each of which takes `steps` in a period."""
    values, response = wiring.values, wiring.response
    count, feedback = size(values), response.feedback
    h = 2 * np.pi / values["omega"] / steps
    scale = 1 / wiring.model_gain
    direct = response.direction[:, 0] * scale
    law = shape.structure
    known = wiring.constants(law, sense=sense, Z_0=wiring.start, h=h, missing=np.broadcast_to(np.nan, count))
    mode_scale = scale

    # The step simulates the response to Z − Z(0), so the rest of Z joins the periodic parts.
    arrival, applied = wiring.arrival.copy(), wiring.applied.copy()
    arrival[:, 0] += response.gain * wiring.start * scale
    applied[:, 0] += wiring.start * (direct - feedback * response.gain * scale)
    known["first"] = arrival.real.sum(axis=1)

    lags, weights, history = np.zeros((2, count), np.int64), np.zeros((8, count)), np.zeros((1, 1))
    swing = np.zeros((3, count))
    if shape.line == Line.KERNEL:
        weights = tables.held_weights(wiring) if shape.sampled else response.taps(h)
        known["recent_0"], known["recent_1"], weights = weights[0], np.zeros(count), weights[1:]
        lags[0] = len(weights) - np.argmax(weights[::-1] != 0, axis=0)
    elif shape.conditions.delay_swing:
        swing[:] = 2 * response.delay / h, 2 * values["delay_swing"] / h, values["delay_frequency"] * h / 2
        lags[0] = swing[0] + np.abs(swing[1])
        known["recent_0"] = known["recent_1"] = np.zeros(count)
    elif shape.line:
        lags[0], taps = _taps(2 * response.delay / h)
        if shape.pairs and response.route is Route.KERNEL:
            # The kernel's state, less what it has carried past the kernel's end.
            taps *= -np.exp(modes.poles[:, 0].real * response.delay)
            taps[0] += 1
        known["recent_0"], known["recent_1"], weights[:4] = taps[0], taps[1], taps[2:]
    if shape.line == Line.ECHO:
        lags[1], weights[4:] = lagrange(4 * response.delay / h, 4)
        # From rest, Θ is constant for |t| < D, and Q(t) is its excess over the periodic response at t + D.
        rest, resting = values["Theta_0"] * scale + values["input_offset"], ~wiring.primed
        history = resting * (rest - tables.before_the_start(wiring, arrival, steps, int(lags.max())))
        waves = np.hstack([arrival, wiring.tones.arrival])
        earlier = (waves * np.exp(-wiring.waves.rates * response.delay[:, None])).real.sum(axis=1)
        passing = 1 + response.reflection
        mode_scale = scale * passing
        known |= {
            "first": np.where(resting, rest - wiring.tones.arrival.real.sum(axis=1), known["first"]),
            "Q_0": history[0],
            "echo_0": resting * (rest - earlier),
            "reflection": -response.reflection,
            "ramp_rate": wiring.ramp_rate * passing,
            "input_0": np.full(count, 0.5),
        }
    arrival[:, 1] += 1j * values["a"]
    ripple = apply(tables.tabulator(2 * steps), arrival)
    if shape.line != Line.ECHO:
        known |= {"input_0": direct, "input_1": -feedback}
        applied += feedback[:, None] * arrival
        if not wiring.primed.all():
            ripple = tables.with_transients(np.asarray(ripple), wiring)
            known["first"] = ripple[0]

    tones = wiring.tones
    for name, amplitudes in (
        ("arrival", tones.arrival),
        ("applied", tones.applied + feedback[:, None] * tones.arrival),
    ):
        for i, amplitude in enumerate(amplitudes.T):
            known |= {f"{name}{i}.re": amplitude.real, f"{name}{i}.im": amplitude.imag}
    delays = tables.law_delays(shape, known)
    known |= {f"newest{i}": row for i, row in enumerate(delays.newest)}

    step, periods = step_of(shape), period_count(values).astype(np.int64)
    read = {name: known[name] for name in step.inputs if name in known}
    constants = apply(_constants_of(shape), read, vars(modes), mode_scale, h)
    noise, stream = np.zeros((1, 1, 1, 1)), np.zeros(count, np.int64)
    if step.draws:
        seeds, stream = np.unique(values["seed"], return_inverse=True)
        draws = [[unit_noise(seed, periods.max(), draw) for draw in step.draws] for seed in seeds]
        noise = np.reshape(draws, (len(seeds), len(step.draws), -1, NOISE_HOLDS))
    phases = tables.phases(step.harmonics, 2 * steps)
    feed = apply(tables.tabulator(steps), applied)
    return Job(
        constants,
        phases,
        ripple,
        feed,
        history,
        lags,
        weights,
        swing,
        delays.lags,
        delays.weights,
        noise,
        stream,
        periods,
    )


@cache
def _constants_of(shape: Shape) -> Callable[..., Array]:
    """The function that gives `Job.constants`, for `Apply`."""
    step = step_of(shape)
    formula_in = cache(lambda library: step.functions(library)["constants"])

    def constants(known: Values, modes: Values, scale: Array, h: Array, library: ModuleType) -> Array:
        known = {**_stepping(Modes(**modes), scale, h, library), **known}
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


def exponential_moments(x: Array, library: ModuleType = np) -> list[Array]:
    """eˣ, and ∫₀¹ e^{x(1 − σ)} σʲ dσ for j = 0 to 3."""
    near = abs(x) < 1
    small = library.where(near, x, 0)
    series = library.full_like(small, 1 / factorial(19))
    for term in range(18, 3, -1):
        series *= small
        series += 1 / factorial(term)
    phi = [series]
    for order in (3, 2, 1, 0):
        phi.insert(0, 1 / factorial(order) + small * phi[0])
    # The series runs the recurrence of φ downwards. Away from zero it runs upwards, from the exponential.
    large = library.where(near, 1, x)
    reciprocal = 1 / large
    upwards = library.exp(large)
    for order in range(5):
        if order:
            upwards = (upwards - 1 / factorial(order - 1)) * reciprocal
        phi[order] = library.where(near, phi[order], upwards)
    return [phi[0], *(factorial(j) * phi[j + 1] for j in range(4))]


def _stepping(modes: Modes, scale: Array, h: Array, library: ModuleType) -> dict[str, Array]:
    """The step's coefficients for X = `scale`·P z, where z = z₀ + Uhσ + U′h²σ²/2 + qσ³ on 0 < σ < 1.

    Each mode is stored less its share of the newest z, so that advancing it does not wait for q. A pair of modes is
    stored as its sum and its difference, the latter over i if they are conjugate. `jump` is what they
    store at rest, per unit of a z that has just jumped.
    """
    poles = modes.poles.T.copy()
    residues = modes.residues.T.copy() * (scale * h)
    direct, lead = modes.direct * scale, modes.lead * scale
    decay, *whole = exponential_moments(poles * h, library)
    half_decay, *half = exponential_moments(poles * (h / 2), library)
    share = residues * whole[3]
    drives = (
        residues * whole[0] + share * (decay - 1),
        (residues * whole[1] - share) * h,
        (residues * whole[2] - share) * (h * h / 2),
    )
    middle = [
        (residues * half[j]).real.sum(axis=0) / 2 ** (j + 1) + (direct + 2 * j * lead / h) / 2**j for j in range(4)
    ]
    # The predicted q is (U′ − the last U′) h²/6, and the true one is the change in z less hU + U′h²/2.
    jerk = middle[3] * h * h / 6
    rows = {
        "middle": [
            middle[0] + (share * half_decay).real.sum(axis=0),
            middle[1] * h,
            middle[2] * h * h / 2 + jerk,
            -jerk,
        ],
        "amend": [middle[3], -middle[3] * h, -4 * jerk, jerk],
        "jump": [],
        "end": [direct + share.real.sum(axis=0), lead],
    }
    for i in range(0, len(poles), 2):
        unit = library.where(poles[i].imag == 0, 1, 1j)
        mean, gap = (decay[i] + decay[i + 1]).real / 2, (decay[i] - decay[i + 1]) / 2
        rows[f"mode{i}"] = [*((d[i] + d[i + 1]).real for d in drives), mean, (gap * unit).real]
        rows[f"mode{i + 1}"] = [*(((d[i] - d[i + 1]) / unit).real for d in drives), (gap / unit).real, mean]
        rows["jump"] += [-(share[i] + share[i + 1]).real, -((share[i] - share[i + 1]) / unit).real]
        first, second = half_decay[i], half_decay[i + 1]
        rows["middle"] += [(first + second).real / 2, ((first - second) * unit).real / 2]
    return {f"{name}_{i}": entry for name, row in rows.items() for i, entry in enumerate(row)}

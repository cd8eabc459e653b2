"""One member driven by given inputs: adaptive steps on one grid."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from solvers.forward.curve import Curve
from solvers.parameters import Array
from solvers.plane.arrays import combined, norm
from solvers.plane.grid import Galerkin, Grid
from solvers.plane.periodic import Motion
from solvers.plane.rectangle import Rectangle
from solvers.plane.sines import Sines, oscillation, periodic_answer
from solvers.plane.stepping import Step, Stepper
from solvers.runtime.symbolic import sp
from solvers.spectral.tableau import ORDER, STAGES

STATIONS = np.linspace(0, 1, 33)
"""A kept field is given at these fractions of each side."""

_SHORTEST = 1e-12
"""A step below this share of the horizon is taken whatever its error."""

_MOST_OVERRULED = 20
"""So many such steps between two stops end the run."""

_WORTH_A_CHANGE = 1.3
"""Under a periodic input, a good step keeps its length unless it could be so many times as long."""

_ITERATION_SHARE = 0.02
"""Of the error that a step is allowed, what its iteration may leave."""

_FIELD_SLACK = 300.0
"""An error of the field inside a step does not outlive the step, so it may be this much larger than the output's."""


class Fields(NamedTuple):
    """The coefficients of the field and of its rate, each of shape `grid.shape`."""

    field: Array
    rate: Array


Start = Callable[[Grid], Fields]
"""The state at t = 0, on any grid."""


@dataclass(frozen=True)
class Drive:
    """A member's forward problem.

    Attributes:
        times: when the outputs are wanted: increasing, from 0.
        is_periodic: whether the start lies on the true periodic motion, and the inputs are a dither.
        motion: that motion, if they are its own dither.
        tolerance, amplitude: for each output, the error that is allowed and the least motion that it is held against.
        floor: for each output, the error that all grids share.
        background: the size of a field that will be added to this one, and beside which its errors count.
    """

    plant: Rectangle
    numbers: Mapping[sp.Symbol, float]
    inputs: Sequence[Curve]
    start: Start
    is_periodic: bool
    motion: Motion | None
    times: Array
    tolerance: Array
    amplitude: Array
    floor: Array
    keep_field: bool
    background: float = 0.0

    def inputs_at(self, times: Array) -> Array:
        """θ, of shape (times, inputs)."""
        return np.stack([curve.at(times) for curve in self.inputs], axis=1)

    @property
    def is_harmonic(self) -> bool:
        """Whether the inputs are sums of sines, as a dither is."""
        return all(curve.smooth and curve.table.shape[1] > 1 and curve.table.shape[2] == 1 for curve in self.inputs)

    def jumps_at(self, time: float) -> bool:
        before, after = self.inputs_at(time + _SHORTEST * self.times[-1] * np.array([-2, 1]))
        return bool((np.abs(after - before) > 1e-6 * np.array([curve.size for curve in self.inputs])).any())

    @property
    def stops(self) -> Array:
        """Where an input may jump or kink, and the end."""
        breaks = np.concatenate([curve.breaks for curve in self.inputs])
        end = self.times[-1]
        inner = np.unique(breaks[(breaks > _SHORTEST * end) & (breaks < (1 - _SHORTEST) * end)])
        # A jump in a fitted function lies among pieces of next to no length, of which the last will do.
        return np.append(inner[np.diff(inner, append=end) > _SHORTEST * end], end)


@dataclass
class Run:
    """The solution on one grid. What it did not reach is NaN.

    Attributes:
        outputs, field: of shape (times, outputs) and (times, stations, stations); the field only if it is kept.
        change, estimate: each output's distance from the run before, and the estimate of its error.
        unseen: the error that two runs with the same steps may share: inside a step, and from its iteration.
        sines: the part of the solution that took no steps, if any.
    """

    grid: Grid
    outputs: Array
    field: Array
    change: Array
    estimate: Array
    unseen: Array
    field_estimate: float = np.inf
    steps: int = 0
    longest_step: float = 0.0
    sines: Sines | None = None

    @classmethod
    def uniform(cls, drive: Drive, grid: Grid, share: float, value: float) -> Run:
        """A run to be filled in, which has this `value` everywhere, and may use this `share` of the tolerance."""
        stations = len(STATIONS) if drive.keep_field else 0
        outputs = len(drive.tolerance)
        return cls(
            grid=grid,
            outputs=np.full((len(drive.times), outputs), value),
            field=np.full((len(drive.times), stations, stations), value),
            change=np.full(outputs, np.inf),
            estimate=np.full(outputs, np.inf),
            unseen=5 * _ITERATION_SHARE * share * drive.tolerance,
        )

    @property
    def reached(self) -> int:
        """How many of the times it reached."""
        return int(np.isfinite(self.outputs).all(axis=1).sum())

    @property
    def is_whole(self) -> bool:
        return self.reached == len(self.outputs)

    def distance(self, other: Run) -> tuple[Array, float]:
        """The largest difference of each output, and of the field, after t = 0."""
        outputs = np.fmin(np.abs(self.outputs - other.outputs)[1:].max(axis=0), np.inf)  # NaN becomes infinite.
        return outputs, float(np.abs(self.field - other.field)[1:].max(initial=0.0))


@np.errstate(all="ignore")
def simulate(drive: Drive, grid: Grid, share: float, forced_step: float = np.nan, coarser: Sines | None = None) -> Run:
    """The run whose steps each keep within this `share` of the tolerance, or have the `forced_step`.

    The sines of a `coarser` run serve as a guess.
    """
    if drive.is_harmonic and drive.plant.time_invariant and isinstance(grid, Galerkin) and np.isnan(forced_step):
        return _superposed(drive, grid, share, coarser)
    times = drive.times
    run = Run.uniform(drive, grid, share, np.nan)
    period = 2 * np.pi / drive.inputs[0].omega if drive.is_harmonic else np.inf
    stepper = Stepper(grid, *drive.start(grid), drive.inputs_at(times[:1])[0], period, drive.background)
    run.outputs[0] = stepper.outputs
    if drive.keep_field:
        run.field[0] = grid.sampled(stepper.field, (STATIONS, STATIONS))

    if drive.motion and isinstance(grid, Galerkin):
        stepper.expected = drive.motion.on(grid)

    # The output may be a pure sine while the input's harmonics need shorter steps. Each run has its own such limit,
    # so that two runs do not share the error that it leaves.
    longest = period / (2 - np.log2(share))
    written = 1
    for step in _steps(drive, stepper, share * drive.tolerance, longest, forced_step):
        inside = slice(written, int(np.searchsorted(times, (step.start + step.length) * (1 + 1e-14), "right")))
        weights = step.weights(times[inside])
        run.outputs[inside] = weights @ step.outputs
        if drive.keep_field:
            run.field[inside] = combined(weights, grid.sampled(step.fields, (STATIONS, STATIONS)))
        if inside.stop > written:
            run.unseen = np.maximum(run.unseen, step.roughness().outputs)
        written = inside.stop
        run.steps += 1
        run.longest_step = max(run.longest_step, step.length)
    return run


def _superposed(drive: Drive, grid: Galerkin, share: float, coarser: Sines | None) -> Run:
    """A linear plant answers sines with sines. Only the rest, if there is any, is followed in time."""
    if drive.motion:
        sines = periodic_answer(grid, drive.inputs, drive.motion, _ITERATION_SHARE * share * drive.tolerance, coarser)
        run = Run.uniform(drive, grid, share, 0.0)
        run.longest_step = drive.times[-1]
    else:
        sines = oscillation(grid, drive.inputs)
        field, rate = drive.start(grid)
        remainder = Fields(field - sines.fields.sum(axis=0).real, rate - combined(sines.rates, sines.fields).real)
        means = [Curve.periodic(0.0, curve.table[0, 0], drive.times[-1]) for curve in drive.inputs]
        rest = replace(drive, inputs=means, start=lambda _: remainder, background=norm(sines.fields))
        run = simulate(rest, grid, share)
    run.sines = sines
    run.outputs += sines.superposed(sines.outputs, drive.times)
    if drive.keep_field:
        run.field += sines.superposed(grid.sampled(sines.fields, (STATIONS, STATIONS)), drive.times)
    return run


def _steps(drive: Drive, stepper: Stepper, allowed: Array, longest: float, forced: float) -> Iterator[Step]:
    """The accepted steps: within the errors `allowed`, or of the length `forced`. They end early if none will do."""
    end = drive.times[-1]
    shortest = _SHORTEST * end
    size = max(norm(stepper.field), drive.background)
    control = _Control(allowed, stepper.outputs, drive.amplitude, size)
    time = 0.0
    pace = max(curve.pace for curve in drive.inputs)
    proposed = 2 / max(pace, (2 if drive.is_periodic else 8) / end)
    # Equal steps that divide the period each repeat an earlier one, whose stages are then an all but exact guess.
    repeats = stepper.period < end and np.isnan(forced)
    for stop in drive.stops:
        if time == 0 or drive.jumps_at(time):
            stepper.restore(time, shortest, drive.inputs_at(np.array([time + shortest]))[0])
            time += shortest
            if not drive.is_periodic:
                proposed /= 256  # The jump starts a boundary layer.
        # The last stage stays before a jump at the stop.
        latest = stop - 2 * shortest if drive.jumps_at(stop) else stop
        overruled = 0
        rejected = 0
        while time < stop:
            proposed = min(max(proposed, shortest), longest) if np.isnan(forced) else forced
            if repeats:
                length = min(stepper.period / np.ceil(stepper.period / proposed * (1 - 1e-12)), stop - time)
            else:
                length = (stop - time) / np.ceil((stop - time) / proposed * (1 - 1e-12))
            inputs = drive.inputs_at(np.minimum(time + length * STAGES, latest))
            step = stepper.attempt(time, length, inputs, _ITERATION_SHARE * min(control.relative, 1e-3))
            error = control.error(step) if step else np.inf

            is_shortest = length <= 2 * shortest
            has_no_choice = is_shortest or np.isfinite(forced)
            if error > 1 and is_shortest:
                overruled += 1
            if has_no_choice and (not error < np.inf or overruled > _MOST_OVERRULED):
                return
            if step and (error <= 1 or has_no_choice):
                stepper.accept(step)
                control.follow(step)
                time = stop if length >= (stop - time) * (1 - 1e-12) else time + length
                yield step

            rejected = rejected + 1 if error > 1 else 0
            # A good step that a stop cut short says nothing against a longer one.
            was_cut_short = error <= 1 and length < proposed / 2
            stretch = _stretch(error, rejected)
            if repeats and error <= 1 and stretch < _WORTH_A_CHANGE:
                stretch = 1.0
            proposed = max(length * stretch, proposed if was_cut_short else 0.0)


def _stretch(error: float, rejected: int) -> float:
    """The next step over the last, after so many rejections in a row. The `error` is in errors allowed.

    The rule is the usual one (Hairer, Nørsett and Wanner, Solving Ordinary Differential Equations I, section II.4).
    """
    if rejected >= 2:
        return 0.1  # An error that a shorter step did not cure comes from a layer, which only a far shorter one fits.
    return float(np.clip(0.9 * np.float64(error) ** (-1 / (ORDER - 1)), 0.2, 6))


@dataclass
class _Control:
    """What the error of a step is held against.

    Attributes:
        allowed, origin, motion: for each output, the error allowed, its first value, and its largest distance from it.
        size: the field's largest so far.
    """

    allowed: Array
    origin: Array
    motion: Array
    size: float

    @property
    def relative(self) -> float:
        return float((self.allowed / self.motion).min())

    def error(self, step: Step) -> float:
        """In errors allowed."""
        of_outputs, of_field = step.roughness()
        size = max(self.size, norm(step.fields[-1]))
        in_field = of_field / (_FIELD_SLACK * self.relative * size) if of_field else 0.0
        return float(np.fmin(np.maximum((of_outputs / self.allowed).max(), in_field), np.inf))  # NaN becomes infinite.

    def follow(self, step: Step) -> None:
        self.motion = np.maximum(self.motion, np.abs(step.outputs[-1] - self.origin))
        self.size = max(self.size, norm(step.fields[-1]))

"""Forward solves on a rectangle: each member is posed as a `Drive`, simulated and judged."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from solvers.forward.families import AMPLITUDE_PER_TOLERANCE
from solvers.forward.fitting import aim
from solvers.forward.members import SolveMember, input_curves
from solvers.forward.planning import Planned
from solvers.forward.posing import Loaded
from solvers.forward.request import Request
from solvers.forward.solution import Solution, check_size
from solvers.parameters import Array, Values, size, take
from solvers.plane.differences import Differences
from solvers.plane.grid import Galerkin, Grid
from solvers.plane.levels import Level, grid_at, grids
from solvers.plane.operating_point import check_posed, operating_point
from solvers.plane.periodic import Motion
from solvers.plane.planning import Attempt, cause, motion_on, true_motion
from solvers.plane.rectangle import Rectangle
from solvers.plane.refinement import refined
from solvers.plane.simulation import STATIONS, Drive, Fields, Run, simulate
from solvers.plane.starts import coefficients, rectangle_of
from solvers.planning.problem import periodic_problem
from solvers.runtime import progress
from solvers.runtime.clock import Stopwatch
from solvers.runtime.hardware import one_blas_thread
from solvers.runtime.symbolic import sp
from solvers.several.settings import per_input
from solvers.status import InputError, Status, Verdicts

_MOST_STEPS = 200_000
_RESOLUTIONS = (10, 160)
_USELESS = 1e-3
"""A dither whose estimate is above this is not worth a solve."""


@dataclass
class PlaneSolution(Solution):
    """Solutions on a rectangle. A kept field has the shape (members, times, stations in x, stations in y).

    Attributes:
        width: as `length`.
    """

    width: Array | None = None

    @property
    def x(self) -> Array | None:
        """The stations in x, of shape (members, times, stations)."""
        return None if self.length is None else self.length[..., None] * STATIONS

    @property
    def y(self) -> Array | None:
        """Likewise in y."""
        return None if self.width is None else self.width[..., None] * STATIONS


@one_blas_thread()
def solve_batch(request: Request, values: Values, verdicts: Verdicts) -> Solution:
    """Solve the members that `verdicts` has not failed, one after another."""
    count = size(values)
    request.check_batch(count)
    if request.needs_planning:
        periodic_problem(request.plant)  # It refuses a plant that has no dither.
    counts = request.counts(values)
    solution = _blank(request, int(counts.max(where=verdicts.ok, initial=1)), verdicts)
    for i in np.flatnonzero(verdicts.ok).tolist():
        progress.report("solving", i, count)
        verdict = Verdicts.passing(1)
        try:
            _solve_member(request, SolveMember.of(values, counts, i), take(values, slice(i, i + 1)), solution, verdict)
        except InputError as error:
            verdict.refuse(True, str(error))
        verdicts.absorb(verdict, [i])
    if request.plant.input_count == 1:
        solution.Theta = solution.Theta[..., 0]
        solution.error_estimate = solution.error_estimate[:, 0]
    return solution


def _blank(request: Request, times: int, verdicts: Verdicts) -> PlaneSolution:
    count = len(verdicts.status)
    outputs = request.plant.input_count
    kept = len(STATIONS) ** 2 if request.keep_field else 0
    check_size(count, times, 2 + outputs + kept)

    def unknown(*shape: int) -> Array:
        return np.full((count, *shape), np.nan)

    solution = PlaneSolution(
        t=unknown(times),
        Theta=unknown(times, outputs),
        error_estimate=unknown(outputs),
        resolution=unknown(),
        step=unknown(),
        verdicts=verdicts,
    )
    if request.keep_field:
        name = rectangle_of(request.plant).field
        solution.fields[name] = unknown(times, len(STATIONS), len(STATIONS))
        solution.estimates[name] = unknown()
        solution.length = unknown(times)
        solution.width = unknown(times)
    return solution


def _solve_member(
    request: Request, member: SolveMember, values: Values, solution: PlaneSolution, verdict: Verdicts
) -> None:
    """Enter one member in the `solution`. `values` and `verdict` are its own, as a batch of one."""
    plant = rectangle_of(request.plant)
    truth = None
    if request.needs_planning:
        with Stopwatch() as planning:
            truth = true_motion(plant, values)
        solution.planning_seconds += planning.seconds
        if not truth.estimate < _USELESS:
            verdict.fail(True, Status.INACCURATE, cause(plant, truth, _USELESS))
            return
    drive = _pose(request, member, values, truth)
    order = member.settings["order"] if request.method == "fd" else np.inf
    resolution = member.settings["resolution"]
    run = _forced(drive, order, resolution, member.settings["step"]) if member.is_forced else refined(drive, order)

    i = member.number
    outputs = member.outputs
    solution.t[i, :outputs] = drive.times[-outputs:]
    solution.Theta[i, :outputs] = run.outputs[-outputs:]
    solution.error_estimate[i] = run.estimate
    solution.resolution[i] = resolution if np.isfinite(resolution) else max(run.grid.shape)
    solution.step[i] = run.longest_step
    if solution.length is not None and solution.width is not None:
        solution.length[i, :outputs], solution.width[i, :outputs] = run.grid.sides
        solution.fields[plant.field][i, :outputs] = run.field[-outputs:]
        solution.estimates[plant.field][i] = run.field_estimate
    _judge(drive, run, member.is_forced, verdict)


def _pose(request: Request, member: SolveMember, values: Values, truth: Attempt | None) -> Drive:
    plant = rectangle_of(request.plant)
    count = len(plant.inputs)
    numbers = plant.numbers(values)
    times = request.times_from_zero(member.settings["horizon"], member.outputs)
    horizon = times[-1]
    amplitude = per_input(values, "a", count)[0]
    tolerance = np.where(np.isnan(values["tolerance"]), amplitude / AMPLITUDE_PER_TOLERANCE, values["tolerance"])

    aims = np.full(count, aim(tolerance.min()) * _input_unit(plant, numbers, member.settings["r"]))
    planned = Planned(truth.dither, 0, truth.estimate, None) if truth else None
    inputs = input_curves(request, member, request.plant.system.table(values)[0], horizon, aims, planned)
    if max(curve.pace * horizon / 4 + len(curve.breaks) for curve in inputs) > _MOST_STEPS:
        raise InputError(f"this solve is past the limit of {_MOST_STEPS:,} steps; shorten the horizon")

    floor = 10 * aim(1.0) * tolerance
    if truth:
        floor += truth.estimate * np.maximum(amplitude, np.abs(per_input(values, "r", count)[0]))
    if truth and request.periodic:
        start = partial(_in_motion, truth.motion, values)
    else:
        assert isinstance(request.initial, Mapping | None)
        start = partial(_as_given, request.initial or {}, request.velocity or {})
        if plant.linear:
            zero = Motion.uniform(next(grids(plant, numbers)))
            check_posed(zero, zero.linearised())
    return Drive(
        plant=plant,
        numbers=numbers,
        inputs=inputs,
        start=start,
        is_periodic=request.periodic,
        motion=truth.motion if truth and request.periodic and request.input is None else None,
        times=times,
        tolerance=tolerance,
        amplitude=amplitude,
        floor=floor,
        keep_field=request.keep_field,
    )


def _input_unit(plant: Rectangle, numbers: Mapping[sp.Symbol, float], r: float) -> float:
    """About the input that moves Θ by 1. A plant that cannot be steered can still be driven, to round-off."""
    try:
        return operating_point(plant, numbers, r).input_unit
    except InputError:
        return 0.0


def _in_motion(true: Motion, values: Values, grid: Grid) -> Fields:
    """The periodic motion at t = 0. To find a grid's own version takes longer than a nonlinear plant's transient."""
    motion = motion_on(grid, true, values) if isinstance(grid, Galerkin) and grid.plant.linear else true
    (field, rate, *_), _ = motion.state(float(values["omega"][0]), np.zeros(1))
    return Fields(grid.taken_from(motion.grid, field[0]), grid.taken_from(motion.grid, rate[0]))


def _as_given(initial: Mapping[str, Loaded], velocity: Mapping[str, Loaded], grid: Grid) -> Fields:
    return Fields(
        coefficients("the initial state", initial, grid), coefficients("the initial velocity", velocity, grid)
    )


def _forced(drive: Drive, order: float, resolution: float, step: float) -> Run:
    """The run at the user's resolution or step (NaN for either leaves it open), judged against a refined one."""
    low, high = _RESOLUTIONS
    if resolution < low or resolution > high:
        raise InputError(f"resolution={resolution:g} is out of range: a rectangle takes {low} to {high}")
    if drive.times[-1] / step > _MOST_STEPS:
        raise InputError(f"step={step:g} is past the limit of {_MOST_STEPS:,} steps; raise step")
    reference = refined(drive, order)
    grid = reference.grid
    if np.isfinite(resolution) and np.isfinite(order):
        grid = Differences(drive.plant, drive.numbers, int(resolution), int(order))
    elif np.isfinite(resolution):
        grid = grid_at(drive.plant, drive.numbers, Level(int(resolution)))
    run = simulate(drive, grid, 0.25, step)
    change, field_change = run.distance(reference)
    run.estimate = change + reference.estimate
    run.field_estimate = field_change + reference.field_estimate
    return run


def _remedy(drive: Drive, run: Run) -> str:
    if isinstance(run.grid, Differences):
        return "use method 'mol'"
    if drive.plant.linear:
        return "smooth the plant, the input or the start"
    return "lower the input, which may drive the plant too hard"


def _judge(drive: Drive, run: Run, is_forced: bool, verdict: Verdicts) -> None:
    if not run.is_whole:
        culprits = "step, resolution" if is_forced else "its parameters"
        before, after = drive.times[max(run.reached, 1) - 1 :][:2]
        verdict.fail(
            True,
            Status.DIVERGED,
            f"the solution blows up between t={before:.4g} and t={after:.4g}: the plant is unstable or is driven too "
            f"hard; shorten the horizon, or change {culprits} or the input",
        )
        return
    worst = int((run.estimate / drive.tolerance).argmax())
    if is_forced:
        remedy = "raise resolution or lower step, or leave them to the solver"
    elif run.estimate[worst] <= 2 * drive.floor[worst]:
        remedy = "the true dither is known no better; raise tolerance, or lower a or omega"
    else:
        columns, rows = run.grid.shape
        remedy = f"{columns} by {rows} unknowns do not resolve the field; raise tolerance, or {_remedy(drive, run)}"
    verdict.fail(
        not run.estimate[worst] <= drive.tolerance[worst],
        Status.INACCURATE,
        f"the error estimate {run.estimate[worst]:.1e} is above tolerance={drive.tolerance[worst]:g}: {remedy}",
    )

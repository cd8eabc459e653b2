"""The twin check, and refinement until it passes.

Each level has a new hidden layer, more windows and another gate than the one before, which is its twin. The
difference of their dithers estimates the error; the finer one is returned.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import sympy as sp

from pinn.ensemble import device_kind
from pinn.marching.equation import Equation, equation_of
from pinn.marching.training import CAPACITIES, LEG, Trained, Trainer
from solvers.parameters import Array, Values, size, take
from solvers.planning.dither import Dither
from solvers.planning.method import Options, Plan
from solvers.planning.problem import Sideways, sideways
from solvers.plant.description import Plant
from solvers.runtime import progress
from solvers.runtime.hardware import thread_count
from solvers.status import Status, Verdicts

_LEVELS = 12
_GROWTH = 1.5
_PATIENCE = 3
"""Levels that may pass without halving the estimate."""
_ONE_TWIN, _TWO_TWINS = 10.0, 2.0
"""Safety factors. Two networks can agree by chance, so a difference near the tolerance needs a third network."""
_NUDGE = 2.0**-36


def solve(plant: Plant, values: Values, options: Options) -> Plan:
    """Train each member, in pieces that bound the memory and the time between reports of progress."""
    equation, count = equation_of(sideways(plant)), size(values)
    if equation.uniform and not _has_kernel(plant):
        piece = 4096
    else:
        piece = 256 if equation.linear or device_kind(options.device) == "gpu" else min(16 * thread_count(), 256)
    trainer, pieces = Trainer(equation, 2 * min(piece, count), options.device), []
    for start in range(0, count, piece):
        progress.report("marching", start, count)
        members = slice(start, start + piece)
        with np.errstate(all="ignore"):
            pieces.append((np.arange(count)[members], _refine(trainer, take(values, members), options.keep)))
    progress.report("marching", count, count)
    return Plan.gather(count, pieces) if len(pieces) > 1 else pieces[0][1]


def _has_kernel(plant: Plant) -> bool:
    return plant.system.line is not None and plant.system.line.density is not None


def _resolution(equation: Equation) -> tuple[float, int]:
    """(Windows per radian of the first harmonic at level 0, most windows). Tied windows cost next to nothing."""
    return (32.0, 2**48) if equation.uniform else (0.6, 2**13) if equation.linear else (1.2, 2**10)


def _finer(windows: Array) -> Array:
    return np.maximum(LEG * np.round(windows * _GROWTH / LEG), windows + LEG).astype(int)


def _refine(trainer: Trainer, values: Values, keep: bool) -> Plan:
    equation, count = trainer.equation, size(values)
    per_radian, most = _resolution(equation)
    wanted = per_radian * np.nan_to_num(equation.radians(values))
    # Windows that are far too wide damp the field to zero, on which twins would agree.
    beyond = wanted > most / 2
    coarse = LEG * np.ceil(np.where(beyond, 1, np.maximum(wanted, 1)) / LEG).astype(int)
    active, windows, best = np.arange(count), _finer(coarse), []
    estimate, before, waited = np.full(count, np.inf), np.full(count, np.inf), np.zeros(count, int)
    for level in range(1, _LEVELS):
        first, now = level == 1, len(active)  # The first call trains levels 1 and 0 at once.
        batch = take(values, np.tile(active, 1 + first))
        trained = trainer(batch, np.repeat([level, 0][: 1 + first], now), np.append(windows, coarse)[: size(batch)])
        dither, floor = _read(equation.problem, batch, trained)
        floor = np.where(beyond[active], np.inf, floor[:now])
        if first:
            dither, twin = dither[:now], dither[now:]
        change = twin.distance(dither, batch["a"][:now])[0]
        change[np.isnan(change)] = np.inf
        found = np.minimum(_ONE_TWIN * change, _TWO_TWINS * np.maximum(change, before[active]))
        settled, found = found <= np.maximum(batch["tolerance"][:now], floor), np.maximum(found, floor)

        figures = {"windows": windows, "harmonics": trained.harmonics[:now], "refinements": np.full(now, level - 1)}
        networks = np.fromiter((trained[i] for i in range(now)), object) if keep else None
        plan = Plan(dither, found, Verdicts.passing(now), figures, networks=networks, device=trainer.device)
        better = (found < estimate[active]) | first
        if better.any():
            best.append((active[better], plan if better.all() else plan[better]))
        waited[active] = np.where(found < estimate[active] / 2, 0, waited[active] + 1)
        estimate[active], before[active] = np.minimum(estimate[active], found), change
        going = ~settled & (waited[active] < _PATIENCE) & (_finer(windows) <= most)
        if not going.any():
            break
        active, twin, windows = active[going], dither[going], _finer(windows[going])
    plan = Plan.gather(count, best) if len(best) > 1 else best[0][1]
    _judge(equation, values, plan, beyond)
    return plan


def _read(problem: Sideways, values: Values, trained: Trained) -> tuple[Dither, Array]:
    """The dither, and what an error in the last digits of x does to it. Twins can share that, as near a zero gain."""
    if not problem.linear:
        return problem.read(values, trained.field), np.zeros(size(values))
    halves: list[Array] = []

    def field(stations: Array) -> Array:
        halves[:] = np.split(trained.field(np.append(stations, stations * (1 - _NUDGE))), 2, axis=1)
        return halves[0]

    dither, moved = problem.read(values, field), problem.read(values, lambda _: halves[1])
    return dither, np.nan_to_num(moved.distance(dither, values["a"])[0]) * (5 * np.finfo(float).eps / _NUDGE)


def _judge(equation: Equation, values: Values, plan: Plan, beyond: Array) -> None:
    """Fail the members whose estimate is above the tolerance, each with its likeliest cause."""
    plant, estimate = equation.problem.plant, plan.error_estimate
    finite: Any = np.isfinite(plan.dither.harmonics).all(axis=(1, 2))
    others = f", or change {' or '.join(plant.names)}" if plant.names else ""

    def reason(i: int) -> str:
        above = f"estimate {estimate[i]:.1e}, tolerance {values['tolerance'][i]:g}"
        if beyond[i]:
            return f"the field varies too fast in x for {_resolution(equation)[1]:,} windows; lower omega{others}"
        if not finite[i] and equation.linear:
            return f"the field is not finite somewhere in the domain; lower omega{others}"
        if plant.residual.has(sp.Abs, sp.Max, sp.Min, sp.sign, sp.Heaviside):
            return f"twin networks disagree ({above}); smooth the equation's abs, min or max, or raise tolerance"
        if not finite[i] or plan.figures["harmonics"][i] >= CAPACITIES[-1] - 16:
            return f"the dither's harmonics do not converge ({above}); lower a or omega"
        if _has_kernel(plant):
            return f"the kernel passes too little of this frequency to hide round-off ({above}); change omega or D"
        lower = "omega" if equation.linear else "a or omega"
        cause = "round-off" if equation.uniform else "round-off or a sharp coefficient"
        return f"twin networks disagree, from {cause} ({above}); raise tolerance, lower {lower}{others}"

    # With constant coefficients, a dither that is not finite has overflowed: `plan` calls that invalid.
    overflowed = ~finite & ~beyond & equation.uniform
    plan.verdicts.fail(~(estimate <= values["tolerance"]) & ~overflowed, Status.INACCURATE, reason)

"""The twin check, and refinement until it passes.

Each level has a new hidden layer, more windows and another gate than the one before, which is its twin. The
difference of their dithers estimates the error; the finer one is returned.
"""

from __future__ import annotations

import numpy as np

from pinn.marching.equation import Equation, equation_of
from pinn.marching.training import CAPACITIES, LEG, Trained, Trainer
from solvers.parameters import Array, Values, size, take
from solvers.planning.dither import Dither
from solvers.planning.method import Options, Plan
from solvers.planning.problem import sideways
from solvers.plant.description import Plant
from solvers.plant.parts import DelayLine
from solvers.runtime import progress
from solvers.status import Status, Verdicts

_LEVELS = 12
_GROWTH = 1.5
_NUDGE = 2.0**-36
_PATIENCE = 3
"""Levels that may pass without halving the estimate."""
_ONE_TWIN, _TWO_TWINS = 10.0, 2.0
"""Safety factors. Two networks can agree by chance, so a difference near the tolerance needs a third network."""


def solve(plant: Plant, values: Values, options: Options) -> Plan:
    """Train each member, in pieces that bound the memory."""
    equation, count = equation_of(sideways(plant)), size(values)
    piece = min(count, 4096 if equation.uniform and not _weighted(plant) else 512 if equation.linear else 128)
    trainer, pieces = Trainer(equation, 2 * piece, options.device), []
    for start in range(0, count, piece):
        members = np.arange(start, min(start + piece, count))
        progress.report("marching", start, count)
        with np.errstate(all="ignore"):
            pieces.append((members, _refine(trainer, take(values, members), options.keep)))
    progress.report("marching", count, count)
    return Plan.gather(count, pieces) if len(pieces) > 1 else pieces[0][1]


def _weighted(plant: Plant) -> bool:
    return isinstance(plant.part, DelayLine) and plant.part.density is not None


def _most_windows(equation: Equation) -> int:
    return 2**30 if equation.uniform else 2**13 if equation.linear else 2**9


def _first_windows(equation: Equation, values: Values) -> Array:
    """The windows of level 0, from the radians or e-foldings that the first harmonic passes through."""
    problem = equation.problem
    turns = equation.wavenumber(problem.table(values)) * problem.plant.evaluate(problem.length, values)
    # Tied windows cost nothing; harmonics above the first need narrower ones.
    per_radian = 32.0 if equation.uniform else 0.6 if equation.linear else 0.8
    windows = np.clip(per_radian * np.nan_to_num(turns), 1, _most_windows(equation) / 2)
    return LEG * np.ceil(windows / LEG).astype(int)


def _finer(windows: Array) -> Array:
    return np.maximum(LEG * np.round(windows * _GROWTH / LEG), windows + LEG).astype(int)


def _refine(trainer: Trainer, values: Values, keep: bool) -> Plan:
    equation, count = trainer.equation, size(values)
    coarse = _first_windows(equation, values)
    active, windows = np.arange(count), _finer(coarse)
    estimate, before, waited = np.full(count, np.inf), np.full(count, np.inf), np.zeros(count, int)
    figures = {name: np.zeros(count) for name in ("windows", "harmonics", "refinements")}
    networks, best = np.full(count, None, object), []
    for level in range(1, _LEVELS):
        # The first call trains two levels at once.
        twice = level == 1
        batch = take(values, np.tile(active, 1 + twice))
        levels = np.repeat([level, 0][: 1 + twice], len(active))
        trained = trainer(batch, levels, np.append(windows, coarse) if twice else windows)
        dither = equation.problem.read(batch, trained.field)
        floor = _round_off(equation, batch, trained, dither)[: len(active)]
        if twice:
            dither, twin = dither[:count], dither[count:]
        a, tolerance = values["a"][active], values["tolerance"][active]
        change = np.nan_to_num(twin.distance(dither, a)[0], nan=np.inf, posinf=np.inf)
        found = np.minimum(_ONE_TWIN * change, _TWO_TWINS * np.maximum(change, before[active]))
        settled = found <= np.maximum(tolerance, floor)
        found = np.fmax(found, floor)
        better = (found < estimate[active]) | twice
        waited[active] = np.where(found < estimate[active] / 2, 0, waited[active] + 1)
        before[active], improved = change, active[better]
        if len(improved):
            best.append((improved, dither[better]))
        estimate[improved] = found[better]
        for name, column in zip(figures, (windows, trained.harmonics, levels - 1), strict=True):
            figures[name][improved] = column[: len(active)][better]
        for row in np.flatnonzero(better & keep):
            networks[active[row]] = trained[row]
        going = ~settled & (waited[active] < _PATIENCE) & (_finer(windows) <= _most_windows(equation))
        if not going.any():
            break
        active, twin, windows = active[going], dither[going], _finer(windows[going])
    dither = Dither.gather(count, best) if len(best) > 1 else best[0][1]
    verdicts = _verdicts(equation, values, dither, estimate, figures)
    return Plan(dither, estimate, verdicts, figures, networks=networks if keep else None, device=trainer.device)


def _round_off(equation: Equation, values: Values, trained: Trained, dither: Dither) -> Array:
    """The effect of an error in the last digits of x. Twins can share it, as at a zero of the plant's gain."""
    if not equation.linear:
        return np.zeros(len(dither))
    moved = equation.problem.read(values, lambda stations: trained.field(stations * (1 - _NUDGE)))
    return np.nan_to_num(moved.distance(dither, values["a"])[0]) * (3 * np.finfo(float).eps / _NUDGE)


def _verdicts(equation: Equation, values: Values, dither: Dither, estimate: Array, figures: Values) -> Verdicts:
    plant = equation.problem.plant
    finite = np.isfinite(dither.harmonics).all(axis=(1, 2))
    others = f", or change {' or '.join(plant.names)}" if plant.names else ""

    def reason(i: int) -> str:
        above = f"estimate {estimate[i]:.1e}, tolerance {values['tolerance'][i]:g}"
        if not equation.linear and (not finite[i] or figures["harmonics"][i] >= CAPACITIES[-1] - 16):
            return f"the dither's harmonics do not converge ({above}); lower a or omega"
        if _weighted(plant):
            return f"the kernel passes so little of this frequency that round-off shows ({above}); change omega or D"
        return (
            f"twin networks disagree at {figures['windows'][i]:.0f} windows ({above}); "
            f"raise tolerance or lower omega{others}"
        )

    verdicts = Verdicts.passing(len(estimate))
    # A linear dither that overflows is left to `plan`, which calls it invalid.
    verdicts.fail(~(estimate <= values["tolerance"]) & (finite | (not equation.uniform)), Status.INACCURATE, reason)
    return verdicts

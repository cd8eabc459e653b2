"""One member's run on finer and finer grids, until two agree."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, pairwise

import numpy as np

from solvers.forward.refinement import remaining_error
from solvers.parameters import Array
from solvers.plane.differences import Differences
from solvers.plane.grid import Galerkin, Grid
from solvers.plane.levels import grids
from solvers.plane.periodic import Motion
from solvers.plane.simulation import Drive, Run, simulate
from solvers.plane.sines import Sines
from solvers.refinement import refine_one

_CELLS = (14, 21, 32, 48, 72, 108)
_MOST_NODES = 20_000

_MOST_WORK = 1e6
"""After a run of more steps times unknowns, no finer one is tried."""

_PHASES = np.linspace(0, 2 * np.pi, 5, endpoint=False)
_RUN_OVER_PROJECTION = 10
"""About how many times as wrong a run on a grid is as the true motion is when merely projected on it."""


def refined(drive: Drive, order: float) -> Run:
    """The first run whose estimate is within tolerance, else the best. `order` is infinite for Galerkin's method."""
    best: Run | None = None
    sines: Sines | None = None

    def run_on(level: tuple[int, Grid]) -> Run:
        nonlocal sines
        number, grid = level
        run = simulate(drive, grid, share=0.5 ** (number + 1), coarser=sines)
        sines = run.sines
        return run

    def worst_share(run: Run) -> float:
        return float((run.estimate / drive.tolerance).max())

    def settled(coarser: Run, finer: Run) -> bool:
        nonlocal best
        if not finer.is_whole:
            # A blow-up is real if both grids meet it at about the same time.
            return not coarser.is_whole and abs(finer.reached - coarser.reached) <= 1 + finer.reached // 50
        finer.change, finer.field_estimate = finer.distance(coarser)
        # Two runs are trusted only for a spectral scheme on a smooth solution.
        if np.isfinite(coarser.change).all() or (drive.is_periodic and np.isinf(order)):
            pairs = zip(finer.change, coarser.change, strict=True)
            remaining = [remaining_error(change, before, order, smooth=False) for change, before in pairs]
            finer.estimate = np.fmin(remaining, np.inf) + finer.unseen + drive.floor
        if best is None or worst_share(finer) <= worst_share(best):
            best = finer
        is_too_much_work = finer.steps * np.prod(finer.grid.shape) > _MOST_WORK
        return bool(is_too_much_work or (finer.estimate <= np.maximum(drive.tolerance, 2 * drive.floor)).all())

    last = refine_one(enumerate(_grids(drive, order)), run_on, settled)
    assert last is not None
    return best or last


def _galerkin_grids(drive: Drive) -> Iterator[Galerkin]:
    """A run along a known motion is dear, and is not tried on grids that cannot even hold that motion."""
    ladder = grids(drive.plant, drive.numbers)
    true = drive.motion
    if true is None or drive.plant.time_invariant:
        return ladder

    def outputs_of(motion: Motion) -> Array:
        (fields, *_), inputs = motion.state(1.0, _PHASES)
        return motion.grid.outputs(fields, inputs, 0.0)

    wanted = outputs_of(true)
    for coarser, finer in pairwise(ladder):
        lost = np.abs(outputs_of(true.on(coarser)) - wanted)
        if (_RUN_OVER_PROJECTION * lost <= drive.tolerance).all() or finer.shape >= true.grid.shape:
            break
    return chain([coarser, finer], ladder)


def _grids(drive: Drive, order: float) -> Iterator[Grid]:
    if np.isinf(order):
        yield from _galerkin_grids(drive)
        return
    for number, cells in enumerate(_CELLS[1:] if drive.plant.order == 4 else _CELLS):
        grid = Differences(drive.plant, drive.numbers, cells, int(order))
        if number > 2 and np.prod(grid.shape) > _MOST_NODES:
            return
        yield grid

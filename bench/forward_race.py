"""The rows of the experiment `work_precision`: our forward solvers and their peers, timed at equal errors."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from bench.cases import case_names, is_on_rectangle, load_case
from bench.experiment import Scale, timed
from bench.peers.forward import scipy_forward
from bench.peers.forward.lines import is_heat_like
from bench.peers.forward.rectangle import galerkin_odeint
from bench.peers.tuning import Run, Tuned, tune
from solvers import Array, Dither, Plant, plan, solve
from solvers.forward.character import only_travels, travels
from solvers.forward.interval import problem_of
from solvers.forward.problem import Problem
from solvers.forward.request import Request
from solvers.forward.solution import Solution
from solvers.plane.planning import true_motion
from solvers.plane.system import PlaneSystem
from solvers.runtime.clock import Stopwatch

TARGET = 1e-6
"""The error at which the headlines compare."""

HEAT = "diffusion"


class Ours(NamedTuple):
    """The arguments of `solvers.solve` that choose one of our solvers."""

    method: str
    settings: Mapping[str, float]


MOL = "mol"
FD4 = "fd, order 4"
FD2 = "fd, order 2"
OURS = {MOL: Ours("mol", {}), FD4: Ours("fd", {"order": 4}), FD2: Ours("fd", {"order": 2})}

ODEINT = "odeint, Chebyshev"
IVP = "solve_ivp, Chebyshev"
TSIT5 = "Diffrax, Chebyshev"
BANDED = "odeint, banded"
PYPDE = "py-pde, banded"
PEERS = (ODEINT, IVP, TSIT5, BANDED, PYPDE)
SOLVERS = (*OURS, *PEERS)

# How `mol` treats a plant, which the rows record as `scheme`.
FORMULA = "delay formula"
EXPONENTIAL = "exponential steps"
STIFF = "stiff steps"
RECTANGLE = "rectangle"

Row = dict[str, object]
Outcome = Tuned | str | None
"""A peer's best set-up, why it was skipped, or None if it does not reach the error."""


def measure(scale: Scale) -> pd.DataFrame:
    rows: list[Row] = []
    for name in scale.pick((HEAT, "uniform-delay", "kdv", "plate"), case_names(), case_names()):
        study = _on_rectangle if is_on_rectangle(name) else _on_interval
        labels = {"study": "precision", "plant": name, "scheme": _scheme(load_case(name))}
        rows += [labels | row for row in study(name, scale)]
    for name in scale.pick((HEAT,), (HEAT, "burgers"), case_names()):
        if not is_on_rectangle(name):
            rows += _growth(name, scale)
    return pd.DataFrame(rows)


def _scheme(plant: Plant) -> str:
    if isinstance(plant.system, PlaneSystem):
        return RECTANGLE
    if travels(plant.system):
        return FORMULA
    return EXPONENTIAL if plant.system.time_invariant else STIFF


def _on_interval(name: str, scale: Scale) -> Iterator[Row]:
    """Each solver at each error, for a plant on an interval or a linear model."""
    request = Request.of(load_case(name))
    values = request.values({})
    dither = plan(request.plant).dither
    degree = 4
    for target in scale.pick((TARGET,), (1e-2, 1e-4, TARGET, 1e-8), (1e-2, 1e-4, TARGET, 1e-8, 1e-10)):
        problem = problem_of(request, {"tolerance": target})
        exact = values["r"] + values["a"] * np.sin(values["omega"] * problem.times)
        for solver in _our_solvers(problem.plant, target, scale):
            call = _call(problem, dither, solver, {"tolerance": target})
            # At the error of the headlines, ours get as many repeats as `tune` gives a peer.
            found, timing = timed(call, budget=0.1 if target == TARGET else 0.02)
            yield {"target": target, "solver": solver, **_our_row(found, exact), **asdict(timing)}
        for peer, outcome in _peers(problem, exact, target, scale, degree).items():
            yield {"target": target, "solver": peer, **_peer_row(outcome)}
            if peer == ODEINT and isinstance(outcome, Tuned):
                degree = outcome.resolution  # A smaller error needs no coarser grid.


def _our_solvers(plant: Plant, target: float, scale: Scale) -> list[str]:
    """Below paper scale, differences are left out at the errors for which they need up to seconds."""
    if not plant.system.fields:
        return [MOL]
    least_errors = {
        MOL: 0.0,
        FD4: 0.0 if scale == Scale.PAPER or plant.name == HEAT else TARGET,
        FD2: TARGET if scale == Scale.PAPER else 1e-4,
    }
    return [solver for solver, least in least_errors.items() if target >= least]


def _call(problem: Problem, dither: Dither, solver: str, given: Mapping[str, Array | float]) -> Callable[[], Solution]:
    """Our solve of a problem whose input and initial state are ready, as they are for the peers."""
    method, settings = OURS[solver]
    return partial(solve, problem.plant, {**settings, **given}, method=method, input=dither, initial=problem.start)


def _our_row(found: Solution, exact: Array) -> Row:
    return {
        "status": found.verdicts.status[0],
        "error": np.abs(found.Theta[0] - exact).max(),
        "error_estimate": found.error_estimate[0],
        "resolution": found.resolution[0],
    }


def _peer_row(outcome: Outcome) -> Row:
    if not isinstance(outcome, Tuned):
        return {"status": outcome or "does not reach the error"}
    return {"status": "ok", "error": outcome.error, "resolution": outcome.resolution, **asdict(outcome.timing)}


def _contenders(plant: Plant, target: float, scale: Scale) -> set[str]:
    """The peers that run besides `odeint` on a Chebyshev grid, which is the fastest on most plants.

    Below paper scale, each runs only where it has a chance to win, and on the heat equation.
    """
    is_paper = scale == Scale.PAPER
    is_heat = plant.name == HEAT
    is_headline = target == TARGET
    is_banded = is_heat_like(plant) and target >= TARGET
    if scale == Scale.SMOKE:
        return {IVP, BANDED} if is_heat else set()
    runs = {
        IVP: is_paper or is_heat,
        # Explicit steps cannot compete on a stiff plant, and take minutes to tune on one of high order.
        TSIT5: is_paper or (is_headline and (is_heat or only_travels(plant.system))),
        BANDED: is_banded and (is_paper or is_heat or is_headline),
        PYPDE: is_banded and is_paper and is_headline,
    }
    return {peer for peer, is_run in runs.items() if is_run}


def _peers(problem: Problem, exact: Array, target: float, scale: Scale, degree: int) -> dict[str, Outcome]:
    """`odeint` is tuned from this `degree` up, and the other Chebyshev peers from the grid that it needed."""
    contenders = _contenders(problem.plant, target, scale)

    def best(prepare: Callable[[Problem, int], Run], resolutions: Sequence[int], grids: int = 1) -> Tuned | None:
        return tune(partial(prepare, problem), resolutions, exact, target, grids)

    def optional(package: str, module: str, name: str, resolutions: Sequence[int]) -> Outcome:
        if importlib.util.find_spec(package) is None:
            return f"skipped: {package} is not installed"
        return best(getattr(importlib.import_module(f"bench.peers.forward.{module}"), name), resolutions)

    odeint = best(scipy_forward.chebyshev_odeint, range(degree, degree + 40), grids=2 if target == TARGET else 1)
    found: dict[str, Outcome] = {ODEINT: odeint}
    degrees = range(odeint.resolution, odeint.resolution + 3) if odeint else range(0)
    if degrees and IVP in contenders:
        methods = ("LSODA", "DOP853") if only_travels(problem.system) else ("LSODA",)
        tried = [best(partial(scipy_forward.chebyshev_solve_ivp, method), degrees) for method in methods]
        found[IVP] = min(filter(None, tried), key=lambda tuned: tuned.timing.seconds, default=None)
    if degrees and TSIT5 in contenders:
        found[TSIT5] = optional("diffrax", "diffrax_forward", "chebyshev_tsit5", degrees)
    if BANDED in contenders:
        found[BANDED] = banded = best(scipy_forward.banded_lsoda, _cells(problem, exact, target))
        if banded and PYPDE in contenders:
            found[PYPDE] = optional("pde", "pypde_forward", "banded_pypde", _growing(1.1 * banded.resolution, 1.2))
    return found


def _cells(problem: Problem, exact: Array, target: float) -> list[int]:
    """Grids from about the one at which second-order differences reach `target`."""
    error = np.abs(scipy_forward.banded_lsoda(problem, 32)(1e-8) - exact).max()
    return _growing(32 * np.sqrt(error / target) * 1.05, 1.1)


def _growing(first: float, factor: float) -> list[int]:
    return [round(first * factor**k) for k in range(5)]


def _on_rectangle(name: str, scale: Scale) -> Iterator[Row]:
    """The same case. The true motion gives the start, and the time to find it is taken off ours."""
    plant = load_case(name)
    assert isinstance(plant.system, PlaneSystem)
    is_linear = plant.system.linear
    values = plant.values({})
    omega = float(values["omega"][0])
    motion = true_motion(plant.system.rectangle, values).motion
    times = np.linspace(0, 100 / omega, 1001)
    exact = values["r"] + values["a"] * np.sin(omega * times)
    has_all_targets = scale.pick(False, is_linear, True)
    for target in (1e-4, TARGET, 1e-8) if has_all_targets else (TARGET,):
        for solver in (MOL, FD4) if target > TARGET else (MOL,):
            method, settings = OURS[solver]
            call = partial(solve, plant, {**settings, "tolerance": target}, method=method, times=times)
            found, seconds = _without_planning(call, repeats=3 if is_linear and solver == MOL else 2)
            yield {"target": target, "solver": solver, **_our_row(found, exact), "seconds": seconds}
        # A nonlinear peer takes seconds on each grid. It tries just one that is too coarse for the cavity.
        degrees = range(6, 26, 2) if is_linear else range(scale.pick(26, 26, 22), 42, 2)
        tuned = tune(partial(galerkin_odeint, motion, omega, times), degrees, exact, target)
        yield {"target": target, "solver": ODEINT, **_peer_row(tuned)}


def _without_planning(call: Callable[[], Solution], repeats: int) -> tuple[Solution, float]:
    """A solve and its best time, less what that same call spent on the true motion and on compiling."""
    times = []
    for _ in range(repeats):
        with Stopwatch() as watch:
            found = call()
        times.append(watch.seconds - found.planning_seconds)
    return found, min(times)


def _growth(name: str, scale: Scale) -> Iterator[Row]:
    """The usual solve against one ten times as long, and a batch against one ten times as large."""
    problem = problem_of(Request.of(load_case(name)), {})
    dither = plan(problem.plant).dither
    members = scale.pick(2, 4, 64)
    for solver in (MOL, FD4):
        for size in (1, 10):
            studies: dict[str, dict[str, Array | float]] = {
                "horizon": {"horizon": 10 * size},
                "batch": {"tolerance": np.full(members * size, TARGET)},
            }
            # The small case is timed ten in a row, so that the best of several runs favours neither.
            calls = 10 // size
            for study, given in studies.items():
                call = _call(problem, dither, solver, given)
                _, timing = timed(partial(_repeat, call, calls), budget=scale.pick(0.05, 0.2, 2))
                yield {"study": study, "plant": name, "solver": solver, "size": size, "seconds": timing.seconds / calls}


def _repeat(call: Callable[[], Solution], count: int) -> None:
    for _ in range(count):
        call()

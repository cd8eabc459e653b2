"""Training over a box of parameters, by Gauss–Newton on the mean of the losses at quasi-random points in it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.stats import qmc
from threadpoolctl import threadpool_limits

from pinn.deep.checkpoints import Checkpoints
from pinn.deep.difficulty import SLOW_RADIANS
from pinn.deep.estimate import Estimator
from pinn.deep.history import Log, Stop, extended, has_levelled_off, next_examination
from pinn.deep.loss import Loss, Weights
from pinn.deep.mlp import Tensor
from pinn.deep.parts import Demand
from pinn.deep.planner import examine
from pinn.deep.recipe import Recipe, TrainingSet, prepare
from pinn.deep.scaling import periodic_scaling
from pinn.deep.training import pick
from pinn.ensemble import Ensemble
from pinn.parametric.family import (
    BY_PARAMETER,
    PARTS,
    POINTS_EACH,
    MeanLoss,
    NetworkFamily,
    NetworkShape,
    TrainingFigures,
)
from pinn.parametric.ranges import Box
from solvers.parameters import Array
from solvers.planning.problem import periodic_problem
from solvers.plant.description import Plant
from solvers.runtime import progress
from solvers.runtime.clock import Stopwatch

if TYPE_CHECKING:
    from jaxtyping import Float


class _DefaultSize(NamedTuple):
    """A default size: the width, and the points for each parameter that varies."""

    width: int
    points_each_way: int


_EASY = _DefaultSize(16, 1536)
"""On a slow, linear, scalar plant."""
_HARD = _DefaultSize(22, 2304)
_MOST_CORNERS = 16
_INNER_CHECKS = 4
_STRIDE = 5
"""Steps between reports of progress."""


class TrainingJob(NamedTuple):
    """All that decides a network."""

    plant: Plant
    box: Box
    shape: NetworkShape
    points: int
    seed: int
    steps: int
    tolerance: float
    margin: float

    def demand(self) -> Demand:
        each = self.shape.recipe(self.plant).demand()
        weights = each.weights + len(self.box.varying) * self.shape.width
        return Demand(weights, each.residuals * (self.points // POINTS_EACH), each.floats_per_point)


@dataclass(frozen=True)
class TrainingHistory:
    """A network at each of its examinations, and the seconds spent in steps until then. The last is the result."""

    stages: list[NetworkFamily]
    seconds: Array


class _DampedWeights(NamedTuple):
    """What a step of Gauss–Newton changes."""

    weights: Weights
    damping: Tensor


class _Saved(NamedTuple):
    """What a checkpoint holds besides the log. The state is a batch of one."""

    state: _DampedWeights
    step: Array
    seconds: Array


def job_of(plant: Plant, box: Box, member: Mapping[str, float]) -> TrainingJob:
    """The job for a member's settings, with the sizes that it leaves open chosen from the middle of the box."""
    radians, left, right = _survey(plant, box)
    easy = plant.system.linear and plant.system.scalar is not None and radians < SLOW_RADIANS
    width, points_each_way = _EASY if easy else _HARD
    chosen = {"width": width, "points": points_each_way * max(len(box.varying), 1), "sine": plant.system.linear}
    sizes = {name: int(default if np.isnan(member[name]) else member[name]) for name, default in chosen.items()}
    shape = NetworkShape(sizes["width"], int(member["depth"]), sizes["sine"], left, right)
    points = max(sizes["points"] // POINTS_EACH, 1) * POINTS_EACH
    return TrainingJob(
        plant,
        box,
        shape,
        points,
        seed=int(member["seed"]),
        steps=int(member["steps"]),
        tolerance=member["tolerance"],
        margin=member["margin"],
    )


@lru_cache(maxsize=256)
def _survey(plant: Plant, box: Box) -> tuple[float, bool, bool]:
    """In the middle of a box: the radians that the field turns through, and whether each end has a boundary layer."""
    middle = box.values(plant, np.zeros((1, len(box.varying))))
    scaling = periodic_scaling(periodic_problem(plant).system, middle)
    left, right = scaling.boundary_layers[0] > 0
    return float(scaling.radians[0]), bool(left), bool(right)


@lru_cache(maxsize=64)
def train(job: TrainingJob, device: str | None, folder: Path | None) -> TrainingHistory:
    """The trained network. It is remembered, because a loop or a sweep asks for its dithers a few at a time.

    Training stops by the error estimates at the box's corners and a few points inside, none of which it trains on.
    """
    recipe = job.shape.recipe(job.plant)
    weights, fixed, inputs = _draw(job, recipe)
    family = NetworkFamily(job.box, job.shape, weights)
    checked = job.box.values(job.plant, _checks(len(job.box.varying)))
    checks = family.networks(job.plant, checked | {"tolerance": np.full_like(checked["a"], job.tolerance)})
    readers = Ensemble(len(checks.members), recipe.member_bytes(), device)
    trainer = Ensemble(1, PARTS.optimiser.member_bytes(job.demand(), {}), device)
    estimator = Estimator()

    checkpoints = Checkpoints(folder)
    # A plant has no lasting `repr`, so its equations stand for it.
    identity = (job._replace(plant=None), repr(recipe.formulation.system.rows), weights, fixed)  # type: ignore[arg-type]
    checkpoint = checkpoints.job(lambda: identity)
    start = _DampedWeights(weights, PARTS.optimiser.start(weights, {}))
    as_batch = jax.tree.map(lambda array: np.asarray(array)[None], start)
    saved, log = checkpoint.resume(_Saved(as_batch, step=np.array(0), seconds=np.array(0.0)))
    with threadpool_limits(1):  # Then the bits do not depend on the number of cores.
        while (stop := _stop(job, saved, log)) is Stop.RUNNING:
            first = int(saved.step)
            examination = min(next_examination(first), job.steps)
            last = min(first + _STRIDE, examination)
            with Stopwatch() as watch:
                shared = (fixed, inputs, np.int64(last - first))
                state, loss = trainer.map(_advance(recipe), saved.state, shared=shared)
            saved = _Saved(state, np.array(last), saved.seconds + watch.seconds)
            if last == examination:
                now = family.with_weights(pick(state.weights, 0))
                graded = examine(estimator, now.refold(checks), readers)
                line = {name: graded[name].max(keepdims=True) for name in ("estimate", "raw estimate")}
                line |= {"step": np.array([last]), "seconds": np.atleast_1d(saved.seconds), "loss": loss}
                line["weights"] = np.concatenate([array.ravel() for array in now.weights.values()])[None]
                log = extended(log, line)
            checkpoint.save_if_due(saved, log, finished=False)
            progress.report("training", last, job.steps)
    checkpoints.remove()
    return _history(family, log, stop)


def _history(untrained: NetworkFamily, log: Log, stop: Stop) -> TrainingHistory:
    """The network at each line of its log."""
    _, rebuild = ravel_pytree(untrained.weights)
    stages = []
    for flat, step, loss in zip(log["weights"], log["step"], log["loss"], strict=True):
        figures = TrainingFigures(float(loss), int(step), stop.text)
        stages.append(replace(untrained.with_weights(rebuild(flat)), figures=figures))
    return TrainingHistory(stages, log["seconds"])


def _stop(job: TrainingJob, saved: _Saved, log: Log) -> Stop:
    """Whether training ends here, and why. It ends only at an examination."""
    if not log or log["step"][-1] != saved.step:
        return Stop.RUNNING
    *earlier, loss = log["loss"]
    estimate = log["estimate"][-1]
    if not np.isfinite(loss):
        return Stop.NOT_FINITE
    if estimate <= job.margin * job.tolerance and log["raw estimate"][-1] <= job.tolerance:
        return Stop.TOLERANCE_MET
    if earlier and has_levelled_off(loss, earlier[-1]) and estimate <= job.tolerance:
        return Stop.TOLERANCE_MET
    if np.all(PARTS.optimiser.stalled(saved.state.damping)):
        return Stop.STALLED
    return Stop.STEPS_USED if saved.step == job.steps else Stop.RUNNING


def _draw(job: TrainingJob, recipe: Recipe) -> tuple[Weights, TrainingSet, Array]:
    """The first weights, and the points and further inputs of each set of parameters."""
    random = np.random.default_rng(job.seed)
    varying = len(job.box.varying)
    count = job.points // POINTS_EACH
    sobol = qmc.Sobol(max(varying, 1), seed=random)
    shares = sobol.random_base2((count - 1).bit_length())[:count, :varying]
    # The sets crowd towards the faces of the box, where a fit has no neighbours on one side.
    inputs = -np.cos(np.pi * shares)
    values = job.box.values(job.plant, inputs) | {"seed": random.integers(2**32, size=count).astype(float)}
    values |= {name: np.ones(count) for name in ("tolerance", "margin", "steps")}  # The loss reads none of these.
    state, fixed = prepare(recipe, values, periodic_scaling(periodic_problem(job.plant).system, values), {})
    # Where the plant has no state of rest there are no scales, and nothing to learn.
    sound = np.isfinite(fixed.numbers).all(axis=1)
    chosen = np.resize(np.flatnonzero(sound), count) if sound.any() else np.arange(count)
    by_parameter = random.normal(0, 0.5, (varying, job.shape.width))
    weights = Weights([(BY_PARAMETER, by_parameter), *pick(state.weights, int(chosen[0])).items()])
    return weights, pick(fixed, chosen), inputs[chosen]


def _checks(varying: int) -> Float[Array, "checks varying"]:
    """The further inputs at which the error is estimated."""
    if not varying:
        return np.zeros((1, 0))
    random = np.random.default_rng(0)
    # Corners are drawn and not listed, since there are 2ⁿ of them.
    drawn = random.choice([-1.0, 1.0], (8 * _MOST_CORNERS, varying))
    _, first_drawn = np.unique(drawn, axis=0, return_index=True)
    corners = drawn[np.sort(first_drawn)[:_MOST_CORNERS]]
    inside = random.uniform(-1, 1, (_INNER_CHECKS, varying))
    return np.vstack([corners, inside])


@cache
def _advance(recipe: Recipe) -> Callable[[_DampedWeights, TrainingSet, Tensor, Tensor], tuple[_DampedWeights, Tensor]]:
    """The function that takes some steps, and gives the loss after them."""

    def advance(
        state: _DampedWeights, fixed: TrainingSet, inputs: Tensor, steps: Tensor
    ) -> tuple[_DampedWeights, Tensor]:
        loss = MeanLoss(recipe, fixed, inputs)

        def step(number: Tensor, last: _DampedWeights) -> _DampedWeights:
            return _DampedWeights(*PARTS.optimiser.step(cast(Loss, loss), last.weights, last.damping, number, {}))

        state = jax.lax.fori_loop(0, steps, step, state)
        residuals = loss.vector(state.weights)
        return state, residuals @ residuals

    return advance

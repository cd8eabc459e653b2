"""The training loop: members of one shape advance together, and each stops for its own reason.

Members are examined at fixed steps, whoever else is in the batch. In between, the steps are cut into calls of a few
seconds, for progress and checkpoints; where the cuts fall changes no result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from pinn.deep.checkpoints import Checkpoints
from pinn.deep.formulation import Formulation
from pinn.deep.history import Log, Stop, extended, has_levelled_off, next_examination
from pinn.deep.loss import Weights
from pinn.deep.mlp import Tensor
from pinn.deep.recipe import Known, Recipe, TrainingState, prepare, state_bytes, traits_of
from pinn.deep.scaling import Scaling
from pinn.deep.template import ModuleTraits
from pinn.ensemble import Ensemble
from solvers.parameters import Array, Values, chunks, size, take
from solvers.planning.method import Options
from solvers.runtime import progress
from solvers.runtime.clock import Stopwatch

if TYPE_CHECKING:
    from jaxtyping import Float, Int, PyTree

_CALL_SECONDS = 3.0
_WITHIN_REACH = 30
"""A member may be accurate once the root of its loss is below this many times the error that it aims at."""
_BATCH_BYTES = 2**30
"""What the host holds of the members that train together."""

Tree = TypeVar("Tree")


class NetworkBatch(NamedTuple):
    """Networks of one recipe. `members` are their places in the job, and `numbers` the values of its symbols."""

    recipe: Recipe
    members: Int[Array, " members"]
    values: Values
    numbers: Float[Array, "members symbols"]
    traits: ModuleTraits
    weights: Weights

    @property
    def formulation(self) -> Formulation:
        return self.recipe.formulation

    def subset(self, index: Array) -> NetworkBatch:
        arrays = pick((self.numbers, self.traits, self.weights), index)
        return NetworkBatch(self.recipe, self.members[index], take(self.values, index), *arrays)


Examiner = Callable[[NetworkBatch, Ensemble], Log]
"""Gives columns for a batch of networks. With `estimate` and `raw estimate`, members with a `margin` stop early."""


@dataclass
class TrainedBatch:
    """Members of one recipe, after training.

    Attributes:
        stop: the text of each member's `Stop`.
        log, last: all examinations, and each member's last: `member`, `step`, `seconds`, `loss`, and the examiner's.
    """

    networks: NetworkBatch
    stop: Array
    log: Log
    last: Log
    device: str

    @property
    def figures(self) -> dict[str, Array]:
        """The columns that training adds to the rows."""
        return {"loss": self.last["loss"], "steps_taken": self.last["step"], "stop": self.stop}


def pick(tree: Tree, members: Array | int) -> Tree:
    """The members at an index, from a pytree of batches."""
    return jax.tree.map(lambda array: array[members], tree)


def train(
    recipes: Sequence[Recipe],
    values: Values,
    scaling: Scaling,
    options: Options,
    examine: Examiner = lambda *_: {},
    known: Mapping[str, Known] | None = None,
) -> list[TrainedBatch]:
    """Train each member by its recipe."""
    checkpoints = Checkpoints(options.checkpoints)
    total = float(values["steps"].sum())
    done = 0.0
    batches = []
    # With one BLAS thread small factorisations are faster, and their bits do not depend on the number of cores.
    with _thread_pools(type(recipes[0].parts.optimiser)).limit(limits=1):
        for recipe, members in _split(recipes):
            batch = take(values, members)
            ensemble = Ensemble(len(members), recipe.member_bytes(), options.device)
            run = _TrainingLoop(
                recipe, ensemble, members, batch, scaling.subset(members), known or {}, examine, options.keep
            )
            job = checkpoints.job(run.identity)
            run.progress, run.log = job.resume(run.progress)
            while run.progress.running.any():
                run.advance()
                running = run.progress.running
                job.save_if_due(run.progress, run.log, finished=not running.any())
                reached = np.where(running, run.progress.step, batch["steps"])
                progress.report("training", done + reached.sum(), total)
            done += batch["steps"].sum()
            batches.append(run.result())
    checkpoints.remove()
    return batches


@cache
def _thread_pools(optimiser: type) -> ThreadpoolController:
    """Those of the libraries that are loaded along with this optimiser. Finding them takes milliseconds."""
    return ThreadpoolController()


def _split(recipes: Sequence[Recipe]) -> Iterator[tuple[Recipe, Array]]:
    """Members of one recipe, as many at a time as the host's memory holds."""
    by_recipe: dict[Recipe, list[int]] = {}
    for member, recipe in enumerate(recipes):
        by_recipe.setdefault(recipe, []).append(member)
    for recipe, members in by_recipe.items():
        at_once = max(_BATCH_BYTES // state_bytes(recipe), 1)
        for part in chunks(len(members), at_once):
            yield recipe, np.array(members[part])


@cache
def _traced(recipe: Recipe) -> tuple[Callable[..., TrainingState], Callable[..., Tensor]]:
    """Its steps and its loss, as functions that equal recipes share."""
    return recipe.advance, recipe.loss


class _TrainingProgress(NamedTuple):
    """How far the members of a batch have come. Its arrays are changed in place.

    Attributes:
        step: the number of steps that the running members have taken. It is the only entry that all members share.
        stop: each member's `Stop`.
        loss: at the last examination.
        seconds: spent in steps.
    """

    state: TrainingState
    step: Int[Array, ""]
    stop: Int[Array, " members"]
    loss: Float[Array, " members"]
    seconds: Float[Array, " members"]

    @property
    def running(self) -> Array:
        return np.asarray(self.stop == Stop.RUNNING)


class _TrainingLoop:
    """Trains members of one recipe. `progress` and `log` are all that changes, and so all that a checkpoint holds."""

    def __init__(
        self,
        recipe: Recipe,
        ensemble: Ensemble,
        members: Array,
        values: Values,
        scaling: Scaling,
        known: Mapping[str, Known],
        examine: Examiner,
        keep: bool,
    ) -> None:
        self.optimiser = recipe.parts.optimiser
        self.ensemble = ensemble
        self.values = values
        self.examine = examine
        self.keep = keep
        self.stops_early = "margin" in values
        self.steps_per_call = 10
        self.take_steps, self.loss = _traced(recipe)
        state, self.fixed = prepare(recipe, values, scaling, known)
        numbers = recipe.formulation.numbers(values, scaling)
        traits = traits_of(recipe.parts.parameters, values)
        self._untrained = NetworkBatch(recipe, members, values, numbers, traits, state.weights)
        self._first_weights = jax.tree.map(np.sum, state.weights)
        count = size(values)
        self.progress = _TrainingProgress(
            state,
            step=np.array(0),
            stop=np.full(count, Stop.RUNNING),
            loss=np.full(count, np.inf),
            seconds=np.zeros(count),
        )
        self.log: Log = {}

    @property
    def networks(self) -> NetworkBatch:
        return self._untrained._replace(weights=self.progress.state.weights)

    def identity(self) -> PyTree:
        """All that decides the result. The program of a step stands for the plant and the parts, a user's own too."""
        first_member = pick((self.progress.state, self.fixed), 0)
        program = jax.jit(self.take_steps).lower(*first_member, 0, 0).as_text()
        return program, self.keep, self.values, self.fixed, self._first_weights

    def advance(self) -> None:
        """Take one call's worth of steps, and examine the members that are due or at their end."""
        active = np.flatnonzero(self.progress.running)
        ends = self.values["steps"][active]
        first = int(self.progress.step)
        examination = next_examination(first)
        last = int(min(examination, first + self.steps_per_call, ends.min()))
        with Stopwatch() as watch:
            batch = pick((self.progress.state, self.fixed), active)
            state = self.ensemble.map(self.take_steps, *batch, shared=(np.int64(first), np.int64(last)))
        self.steps_per_call = max(1, int(_CALL_SECONDS * (last - first) / max(watch.seconds, 1e-6)))

        for of_all, of_active in zip(jax.tree.leaves(self.progress.state), jax.tree.leaves(state), strict=True):
            of_all[active] = of_active
        self.progress.step[...] = last
        # The members ran in several turns, and each is charged the time of one.
        turns = math.ceil(len(active) / self.ensemble.at_once)
        self.progress.seconds[active] += watch.seconds / turns

        due = (ends == last) | (last == examination)
        if due.any():
            self._examine(active[due], pick(state, due), last)

    def _forced_stops(self, members: Array, state: TrainingState, step: int) -> Array:
        """The `Stop` of those members that cannot go on, however accurate they are."""
        finite = np.ones(len(members), bool)
        for array in jax.tree.leaves(state.weights):
            finite &= np.isfinite(array).reshape(len(members), -1).all(axis=1)
        stalled = self.optimiser.stalled(state.memory)
        ended = self.values["steps"][members] == step
        return np.select([~finite, stalled, ended], [Stop.NOT_FINITE, Stop.STALLED, Stop.STEPS_USED], Stop.RUNNING)

    def _examine(self, members: Array, state: TrainingState, step: int) -> None:
        """Log the members and decide which stop. An error estimate costs several steps, so few are made."""
        stop = self._forced_stops(members, state, step)
        needs_loss = (stop != Stop.RUNNING) | self.keep | self.stops_early
        if not needs_loss.any():
            return
        members, stop = pick((members, stop), needs_loss)
        batch = pick((self.progress.state.weights, self.fixed), members)
        loss = self.ensemble.map(self.loss, *batch).astype(float)
        levelled = has_levelled_off(loss, self.progress.loss[members])
        self.progress.loss[members] = loss

        may_be_accurate = np.zeros(len(members), bool)
        if self.stops_early:
            # The rows of the loss are scaled, so the raw error is rarely far below its root.
            may_be_accurate = levelled | (loss <= (_WITHIN_REACH * self._aim(members)) ** 2)
        needs_estimate = (stop != Stop.RUNNING) | self.keep | may_be_accurate
        if not needs_estimate.any():
            return
        members, stop, loss, levelled, may_be_accurate = pick(
            (members, stop, loss, levelled, may_be_accurate), needs_estimate
        )
        lines = {"member": members, "step": np.full(len(members), step), "loss": loss}
        lines["seconds"] = self.progress.seconds[members]
        lines |= self.examine(self.networks.subset(members), self.ensemble)
        self.log = extended(self.log, lines)

        if self.stops_early:
            at_aim = lines["raw estimate"] <= self._aim(members)
            good_enough = levelled & (lines["estimate"] <= self.values["tolerance"][members])
            stop[may_be_accurate & (at_aim | good_enough)] = Stop.TOLERANCE_MET
        stop[(stop != Stop.RUNNING) & ~np.isfinite(loss)] = Stop.NOT_FINITE
        self.progress.stop[members] = stop

    def _aim(self, members: Array) -> Array:
        """The raw error at which these members stop."""
        return np.asarray(self.values["tolerance"][members] * self.values["margin"][members])

    def result(self) -> TrainedBatch:
        # A member's last line is its first in the reversed log.
        _, from_the_end = np.unique(self.log["member"][::-1], return_index=True)
        last = pick(self.log, len(self.log["member"]) - 1 - from_the_end)
        stop = np.array([Stop(number).text for number in self.progress.stop.tolist()], object)
        return TrainedBatch(self.networks, stop, self.log, last, self.ensemble.kind)

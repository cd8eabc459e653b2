"""The training loop: members of one shape advance together, and each stops for its own reason.

Members are examined at fixed marks, whoever else is in the batch. Between marks the steps are cut into calls of a few
seconds, for progress and checkpoints; where the cuts fall changes no result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from pinn.deep.checkpoints import Checkpoints
from pinn.deep.formulation import Formulation
from pinn.deep.jets import MLP
from pinn.deep.optimiser import Known, Member, Optimiser, State, prepare, settings_of, weight_count
from pinn.ensemble import Ensemble
from solvers.parameters import Array, Values, groups, size, take
from solvers.planning.method import Options
from solvers.runtime import progress
from solvers.runtime.clock import Stopwatch

STOPS = ("", "steps used", "tolerance met", "stalled", "not finite")
_RUNNING, _USED, _MET, _STALLED, _NOT_FINITE = range(len(STOPS))

_CALL_SECONDS = 3.0
_WAVE_BYTES = 2**30

Log = dict[str, Array]
"""A table with an entry per member and examination: `member`, `step`, `loss`, and the columns of the examiner."""

Examiner = Callable[[Formulation, Ensemble, Values, MLP], Log]
"""Gives columns for a batch of networks. With the column `estimate`, members that have a `margin` stop early."""


@dataclass
class Trained:
    """Members of one shape, after training. `members` are their places in the job, `last` their last log entries."""

    members: Array
    stated: Formulation
    values: Values
    mlps: MLP
    stop: Array
    log: Log
    last: Log
    device: str

    @property
    def figures(self) -> dict[str, Array]:
        """The columns that training adds to the rows."""
        return {"loss": self.last["loss"], "steps_taken": self.last["step"], "stop": self.stop}


def pick(tree: Any, members: Any) -> Any:
    """The members at an index, from a pytree of batches."""
    return jax.tree.map(lambda array: array[members], tree)


def train(
    optimiser: Optimiser,
    formulate: Callable[[Mapping[str, float]], Formulation],
    values: Values,
    options: Options,
    examine: Examiner = lambda *_: {},
    known: Mapping[str, Known] | None = None,
) -> list[Trained]:
    """Train all members, in groups that agree in the static settings and in the "#" columns that are whole numbers."""
    static = [p.name for p in optimiser.parameters if p.static and p.name in values]
    static += [name for name, column in values.items() if name.startswith("#") and column.dtype.kind == "i"]
    checkpoints = Checkpoints(options.checkpoints)
    total, done, results = float(values["steps"].sum()), 0.0, []
    # With one BLAS thread small factorisations are faster, and their bits do not depend on the number of cores.
    with _thread_pools(optimiser).limit(limits=1):
        for members in _waves(values, static):
            batch = take(values, members)
            settings = settings_of(batch, 0)
            stated = formulate(settings)
            ensemble = Ensemble(len(members), optimiser.member_bytes(settings), options.device)
            shape = tuple((name, settings[name]) for name in static)
            run = _Run(optimiser, stated, shape, ensemble, batch, known or {}, examine, options.keep)
            plant = (stated.plant.statement, repr(stated.plant.output), stated.plant.part.describe())
            key = checkpoints.key((optimiser.name, plant, options.keep, batch, run.member))
            run.record = checkpoints.resume(key, run.record)
            while (run.record["stop"] == _RUNNING).any():
                run.advance()
                running = run.record["stop"] == _RUNNING
                checkpoints.save_if_due(key, run.record, finished=not running.any())
                reached = np.where(running, run.record["step"], batch["steps"])
                progress.report("training", done + reached.sum(), total)
            done += batch["steps"].sum()
            results.append(run.result(members))
    checkpoints.remove()
    return results


@cache
def _thread_pools(optimiser: Optimiser) -> ThreadpoolController:
    """Those of the libraries that are loaded along with this optimiser. Finding them takes milliseconds."""
    return ThreadpoolController()


def _waves(values: Values, static: list[str]) -> Iterator[Array]:
    """Members of one shape, as many at a time as the host's memory holds."""
    for members in groups(values, static):
        each = 8 * (3 * weight_count(values)[members[0]] + 8 * values["points"][members[0]])
        yield from np.array_split(members, min(np.ceil(len(members) * each / _WAVE_BYTES), len(members)))


def _next_mark(step: int) -> int:
    mark = 10
    while mark <= step:
        mark += max(10, mark // 4)
    return mark


@cache
def _compiled(optimiser: Optimiser, stated: Formulation, shape: tuple) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def advance(state: State, member: Member, first: Any, last: Any) -> State:
        return jax.lax.fori_loop(first, last, lambda i, s: optimiser.step(stated, dict(shape), s, member, i), state)

    return advance, lambda mlp, member: optimiser.loss(stated, dict(shape), mlp, member)


class _Run:
    """One wave. `record` is all that changes, and so all that a checkpoint holds."""

    def __init__(
        self,
        optimiser: Optimiser,
        stated: Formulation,
        shape: tuple,
        ensemble: Ensemble,
        values: Values,
        known: Mapping[str, Known],
        examine: Examiner,
        keep: bool,
    ) -> None:
        self.optimiser, self.stated, self.ensemble, self.values = optimiser, stated, ensemble, values
        self.examine, self.keep, self.stride = examine, keep, 10
        self.take_steps, self.loss = _compiled(optimiser, stated, shape)
        state, self.member = prepare(optimiser, stated, values, known)
        count = size(values)
        self.record: dict[str, Any] = {
            "state": state,
            "step": np.array(0),
            "stop": np.full(count, _RUNNING),
            "loss": np.full(count, np.inf),
            "log": {},
        }

    def advance(self) -> None:
        """Take one call's worth of steps, and examine the members that have reached a mark or their end."""
        record, first = self.record, int(self.record["step"])
        active = np.flatnonzero(record["stop"] == _RUNNING)
        mark, ends = _next_mark(first), self.values["steps"][active]
        last = int(min(mark, first + self.stride, ends.min()))
        with Stopwatch() as watch:
            batch = pick((record["state"], self.member), active)
            state = self.ensemble.map(self.take_steps, *batch, shared=(np.int64(first), np.int64(last)))
        self.stride = max(1, int(_CALL_SECONDS * (last - first) / max(watch.seconds, 1e-6)))
        jax.tree.map(lambda whole, part: whole.__setitem__(active, part), record["state"], state)
        record["step"] = np.array(last)
        due = (ends == last) | (last == mark)
        if due.any():
            self._examine(active[due], pick(state, due), last)

    def _examine(self, members: Array, state: State, step: int) -> None:
        finite = np.all([np.isfinite(w).reshape(len(w), -1).all(axis=1) for w in jax.tree.leaves(state.mlp)], axis=0)
        ended = self.values["steps"][members] == step
        stop = np.select([~finite, self.optimiser.stalled(state), ended], [_NOT_FINITE, _STALLED, _USED], _RUNNING)
        wanted = (stop != _RUNNING) | self.keep | ("margin" in self.values)
        if not wanted.any():
            return
        members, stop, mlps = members[wanted], stop[wanted], pick(state.mlp, wanted)
        values, record = take(self.values, members), self.record
        loss = self.ensemble.map(self.loss, mlps, pick(self.member, members)).astype(float)
        entry = {"member": members, "step": np.full(len(members), step), "loss": loss}
        entry |= self.examine(self.stated, self.ensemble, values, mlps)
        if "margin" in values and "estimate" in entry:
            slow = loss > record["loss"][members] / 2
            stop[entry["estimate"] <= values["tolerance"] * np.where(slow, 1.0, values["margin"])] = _MET
        stop[(stop != _RUNNING) & ~np.isfinite(loss)] = _NOT_FINITE
        record["stop"][members], record["loss"][members] = stop, loss
        record["log"] = {name: np.concatenate([record["log"].get(name, new[:0]), new]) for name, new in entry.items()}

    def result(self, members: Array) -> Trained:
        log = self.record["log"]
        latest = len(log["member"]) - 1 - np.unique(log["member"][::-1], return_index=True)[1]
        stop = np.array(STOPS, object)[self.record["stop"]]
        mlps = self.record["state"].mlp
        return Trained(members, self.stated, self.values, mlps, stop, log, pick(log, latest), self.ensemble.kind)

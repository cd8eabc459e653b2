"""The paper's recipe: a tanh network on (x, t), trained by Adam on PDE, boundary, initial and data losses."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pinn.deep import planner
from pinn.deep.formulation import Formulation, LossTerm, Region
from pinn.deep.mlp import MLP, Tensor
from pinn.deep.network import DeepNetwork
from pinn.deep.optimiser import DEPTH, POINTS, SINE, STEPS, WIDTH, Known, Optimiser, Sample, State, TrainingSet
from pinn.deep.problems import Problem
from pinn.deep.scaling import Scaling
from solvers.parameters import NON_NEGATIVE, POSITIVE, SEED, SWITCH, Domain, Parameter, Values, groups, whole
from solvers.planning.method import Method, tolerance

_MOST_WORK = 1e15
"""Steps times points times weights: sixty times the paper's recipe."""

_SMALL_BLOCK, _LARGE_BLOCK = 128, 1000
_PRECISIONS = Domain("32 or 64", lambda v: (v == 32) | (v == 64), whole=True)

Total = TypeVar("Total")


@dataclass(frozen=True)
class Adam(Optimiser):
    """Each step takes the next `batch_size` of a fixed set of random points, in blocks whose tail is masked.

    The update is that of Kingma and Ba (ICLR 2015).

    Attributes:
        block: the points that are evaluated at once.
        one_block: whether one block holds every batch, so that no loop is needed.
    """

    edge_points: int
    block: int
    one_block: bool

    name = "adam"
    parameters: ClassVar[tuple[Parameter, ...]] = (
        SEED,
        tolerance(1e-2),
        STEPS,
        Parameter("learning_rate", 1e-3, "Adam's first learning rate", POSITIVE),
        Parameter("rate_decay", 1.0, "last learning rate over the first; the decay is exponential", POSITIVE),
        Parameter("batch_size", np.nan, "points of each loss in a step; all by default", whole(1, 1_000_000)),
        WIDTH,
        DEPTH,
        POINTS,
        Parameter("edge_points", 200, "points of each boundary, initial or data loss", whole(1, 100_000), static=True),
        *(
            Parameter(f"{term}_weight", 1.0, f"weight of the {term} loss", NON_NEGATIVE)
            for term in ("pde", "boundary", "initial", "data")
        ),
        Parameter("periodic", 0, "feed the network (cos ωt, sin ωt) in place of t", SWITCH, static=True),
        Parameter("hard_boundary", 0, "build the data at x = 0 into the network", SWITCH, static=True),
        Parameter("scaled", 1, "bring inputs, output and residuals to unit size", SWITCH, static=True),
        SINE,
        Parameter("precision", 64, "bits of the floating-point numbers in training", _PRECISIONS, static=True),
    )
    traced = ("learning_rate", "rate_decay", "steps", "batch_size")
    against_overflow = "lower learning_rate"
    against_error = "tune learning_rate and steps, switch on periodic, hard_boundary and scaled, or use gauss-newton"

    @classmethod
    def choose(cls, problem: Problem, values: Values, scaling: Scaling, device: str) -> tuple[Values, list[Self]]:
        batch = np.fmin(values["batch_size"], np.maximum(values["points"], values["edge_points"]))
        taken = np.minimum(batch, values["points"])
        # A CPU works through blocks that stay in its cache. A GPU takes the largest batch as one block.
        block = np.where(taken >= 4 * _LARGE_BLOCK, _LARGE_BLOCK, _SMALL_BLOCK)
        if device == "gpu":
            for members in groups(values, [p.name for p in cls.parameters if p.static and p.name in values]):
                block[members] = batch[members].max()
        optimisers = [
            cls(
                width=int(values["width"][i]),
                depth=int(values["depth"][i]),
                sine=bool(values["sine"][i]),
                precision=int(values["precision"][i]),
                points=int(values["points"][i]),
                edge_points=int(values["edge_points"][i]),
                block=int(block[i]),
                one_block=device == "gpu",
            )
            for i in range(len(batch))
        ]
        return {"batch_size": batch}, optimisers

    def excess(self, stated: Formulation, settings: Mapping[str, float]) -> str:
        work = settings["steps"] * min(settings["batch_size"], self.points) * self.weight_count(stated)
        if work > _MOST_WORK:
            return f"steps × batch_size × weights is {work:.1e}, above {_MOST_WORK:.0e}; lower steps or width"
        return ""

    def member_bytes(self, stated: Formulation) -> float:
        neurons = self.width * (self.depth + 2) * max(term.jet.channels for term in stated.terms)
        return 8 * (8 * self.weight_count(stated) + 4 * max(self.block, 1000) * neurons + 4 * self.points)

    def start(self, random: np.random.Generator, stated: Formulation, scaling: Scaling) -> State:
        mlp = MLP.glorot(random, self.sizes(stated), self.sine)
        zeros = jax.tree.map(np.zeros_like, mlp)
        return State(mlp, optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros))

    def sample(self, random: np.random.Generator, region: Region, scaling: Scaling) -> Sample:
        count = self.points if region == "inside" else self.edge_points
        return Sample(random.random(count), random.random(count), np.full(count, 1 / count))

    def step(self, stated: Formulation, state: State, fixed: TrainingSet, number: Tensor) -> State:
        settings = fixed.settings
        gradient = self._sum_over_points(jax.grad, stated, state.mlp, fixed, settings["batch_size"], number)
        direction, memory = optax.scale_by_adam().update(gradient, state.memory)
        rate = settings["learning_rate"] * settings["rate_decay"] ** (number / settings["steps"])
        return State(jax.tree.map(lambda w, d: w - rate.astype(w.dtype) * d, state.mlp, direction), memory)

    def loss(self, stated: Formulation, mlp: MLP, fixed: TrainingSet) -> Tensor:
        return replace(self, one_block=False)._sum_over_points(lambda f: f, stated, mlp, fixed, np.inf, 0)

    def _sum_over_points(
        self,
        transform: Callable[[Callable[[MLP], Tensor]], Callable[[MLP], Total]],
        stated: Formulation,
        mlp: MLP,
        fixed: TrainingSet,
        batch_size: Tensor | float,
        number: Tensor | int,
    ) -> Total:
        """The minibatch of step `number`: its loss, or whatever linear `transform` makes of it, block by block."""

        def add_term(total: Total, term: LossTerm, points: Tensor, shares: Tensor) -> Total:
            pool = len(shares)
            block = min(self.block, pool)
            batch = jnp.minimum(batch_size, pool).astype(int)

            def add_block(index: Tensor | int, total: Total) -> Total:
                offsets = index * block + jnp.arange(block)
                chosen = (number * batch + offsets) % pool
                share = jnp.where(offsets < batch, shares[chosen] * (pool / batch).astype(shares.dtype), 0)
                part = transform(lambda mlp: jnp.sum(share * term(mlp, points[:, chosen], fixed.numbers) ** 2))(mlp)
                return jax.tree.map(jnp.add, total, part)

            if self.one_block or block == pool:
                return add_block(0, total)
            return jax.lax.fori_loop(0, -(-batch // block), add_block, total)

        total = jax.tree.map(jnp.zeros_like, jax.eval_shape(transform(lambda mlp: mlp.biases[-1][0]), mlp))
        for term, points, shares in zip(stated.terms, fixed.points, fixed.shares, strict=True):
            total = add_term(total, term, points, shares)
        return total


def informed(**known: Known) -> Method:
    """`adam` with the solution given at t = 0 (`initial=`) or at scattered points (`data=`).

    This leaks the answer to the network, so it serves only experiments that say so.
    """
    return Method(Adam.name, partial(planner.solve, Adam, known), Adam.parameters)


METHOD = informed()
restore = partial(DeepNetwork.restore, Adam.name)

"""The paper's recipe: a tanh network on (x, t), trained by Adam on PDE, boundary, initial and data losses."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pinn.deep import planner
from pinn.deep.formulation import Formulation, Region, Term
from pinn.deep.jets import MLP
from pinn.deep.network import DeepNetwork
from pinn.deep.optimiser import (
    DEPTH,
    POINTS,
    SINE,
    STEPS,
    WIDTH,
    Known,
    Member,
    Optimiser,
    Settings,
    State,
    weight_count,
)
from solvers.parameters import (
    NON_NEGATIVE,
    POSITIVE,
    SEED,
    SWITCH,
    Array,
    Domain,
    Parameter,
    Values,
    groups,
    size,
    whole,
)
from solvers.planning.method import Method, tolerance
from solvers.status import Verdicts

_MOST_WORK = 1e15
"""Steps times points times weights: sixty times the paper's recipe."""

_SMALL_BLOCK, _LARGE_BLOCK = 128, 1000
_PRECISIONS = Domain("32 or 64", lambda v: (v == 32) | (v == 64), whole=True)


class Adam(Optimiser):
    """Each step takes the next `batch_size` of a fixed set of random points, in blocks whose tail is masked."""

    name = "adam"
    parameters = (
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
        Parameter("scaled", 0, "bring inputs, output and residuals to unit size", SWITCH, static=True),
        SINE,
        Parameter("precision", 64, "bits of the floating-point numbers in training", _PRECISIONS, static=True),
    )
    traced = ("learning_rate", "rate_decay", "steps", "batch_size")
    against_overflow = "lower learning_rate"
    against_error = "tune learning_rate and steps, switch on periodic, hard_boundary and scaled, or use gauss-newton"

    def choose(self, values: Values, linear: bool, kind: str) -> dict[str, Array]:
        batch = np.fmin(values["batch_size"], np.maximum(values["points"], values["edge_points"]))
        taken = np.minimum(batch, values["points"])
        # A CPU works through blocks that stay in its cache. A GPU takes the largest batch as one block.
        block = np.where(taken >= 4 * _LARGE_BLOCK, _LARGE_BLOCK, _SMALL_BLOCK)
        if kind == "gpu":
            for members in groups(values, [p.name for p in self.parameters if p.static]):
                block[members] = batch[members].max()
        return {"batch_size": batch, "#block": block, "#one block": np.full(size(values), int(kind == "gpu"))}

    def excess(self, values: Values) -> Verdicts:
        verdicts = Verdicts.passing(size(values))
        work = values["steps"] * np.minimum(values["batch_size"], values["points"]) * weight_count(values)
        verdicts.refuse(
            work > _MOST_WORK,
            lambda i: f"steps × batch_size × weights is {work[i]:.1e}, above {_MOST_WORK:.0e}; lower steps or width",
        )
        return verdicts

    def member_bytes(self, settings: Settings) -> float:
        neurons = settings["width"] * (settings["depth"] + 2)
        return 8 * (8 * weight_count(settings) + 12 * max(settings["#block"], 1000) * neurons + 4 * settings["points"])

    def start(self, random: np.random.Generator, inputs: int, settings: Settings) -> State:
        mlp = MLP.glorot(random, inputs, int(settings["width"]), int(settings["depth"]), bool(settings["sine"]))
        zeros = jax.tree.map(np.zeros_like, mlp)
        return State(mlp, optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros))

    def place(self, random: np.random.Generator, region: Region, settings: Settings) -> tuple[Array, Array, Array]:
        count = int(settings["points" if region == "inside" else "edge_points"])
        return random.random(count), random.random(count), np.full(count, 1 / count)

    def step(self, stated: Formulation, shape: Settings, state: State, member: Member, number: Any) -> State:
        settings = member.settings
        gradient = _sum_over_points(jax.grad, stated, shape, state.mlp, member, settings["batch_size"], number)
        direction, memory = optax.scale_by_adam().update(gradient, state.memory)
        rate = settings["learning_rate"] * settings["rate_decay"] ** (number / settings["steps"])
        return State(jax.tree.map(lambda w, d: w - rate.astype(w.dtype) * d, state.mlp, direction), memory)

    def loss(self, stated: Formulation, shape: Settings, mlp: MLP, member: Member) -> Any:
        return _sum_over_points(lambda f: f, stated, {**shape, "#one block": 0}, mlp, member, np.inf, 0)


def _sum_over_points(
    transform: Callable[..., Any],
    stated: Formulation,
    shape: Settings,
    mlp: MLP,
    member: Member,
    batch_size: Any,
    number: Any,
) -> Any:
    """The minibatch of step `number`: its loss, or whatever linear `transform` makes of it, block by block."""

    def add_term(total: Any, term: Term, points: Any, shares: Any) -> Any:
        pool = len(shares)
        block, batch = int(min(shape["#block"], pool)), jnp.minimum(batch_size, pool).astype(int)

        def add_block(index: Any, total: Any) -> Any:
            offsets = index * block + jnp.arange(block)
            chosen = (number * batch + offsets) % pool
            share = jnp.where(offsets < batch, shares[chosen] * (pool / batch).astype(shares.dtype), 0)
            part = transform(lambda mlp: jnp.sum(share * term(mlp, points[:, chosen], member.numbers) ** 2))(mlp)
            return jax.tree.map(jnp.add, total, part)

        if shape["#one block"] or block == pool:
            return add_block(0, total)
        return jax.lax.fori_loop(0, -(-batch // block), add_block, total)

    total = jax.tree.map(jnp.zeros_like, jax.eval_shape(transform(lambda mlp: mlp.biases[-1][0]), mlp))
    for term, points, shares in zip(stated.terms, member.points, member.shares, strict=True):
        total = add_term(total, term, points, shares)
    return total


OPTIMISER = Adam()


def informed(**known: Known) -> Method:
    """`adam` with the solution given at t = 0 (`initial=`) or at scattered points (`data=`).

    This leaks the answer to the network, so it serves only experiments that say so.
    """
    return Method(OPTIMISER.name, partial(planner.solve, OPTIMISER, known), OPTIMISER.parameters)


METHOD = informed()
restore = partial(DeepNetwork.restore, OPTIMISER.name)

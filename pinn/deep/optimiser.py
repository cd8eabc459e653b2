"""What the training loop needs from an optimiser, and the arrays that make up a member."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from pinn.deep.formulation import Formulation, Region
from pinn.deep.mlp import MLP, Tensor
from pinn.deep.problems import Problem
from pinn.deep.scaling import Scaling
from solvers.parameters import SWITCH, Array, Parameter, Values, size, whole

WIDTH = Parameter("width", 100, "neurons in each hidden layer", whole(1, 1024), static=True)
DEPTH = Parameter("depth", 5, "hidden layers", whole(1, 16), static=True)
POINTS = Parameter("points", 10_000, "collocation points inside the domain", whole(4, 1_000_000), static=True)
STEPS = Parameter("steps", 40_000, "most training steps", whole(1, 10_000_000))
SINE = Parameter("sine", 0, "sine neurons in place of tanh", SWITCH, static=True)

Known = Callable[[Values, Array, Array], Array]
"""(values, x, t) -> the first field there; x, t and the result are of shape (members, points)."""


class State(NamedTuple):
    """All that a step changes. `memory` is a pytree of the optimiser's own."""

    mlp: MLP
    memory: Any


class TrainingSet(NamedTuple):
    """All that stays fixed for a member. `points` (the rows ξ, t and a given value) and `shares` go by loss term."""

    numbers: Tensor
    points: tuple[Tensor, ...]
    shares: tuple[Tensor, ...]
    settings: dict[str, Tensor]


class Sample(NamedTuple):
    """Points as ξ and as fractions of the duration, and their shares of the mean, which sum to 1."""

    places: Array
    times: Array
    shares: Array


@dataclass(frozen=True)
class Optimiser(ABC):
    """A way to train one member. Its fields are all that shapes the arrays, so equal optimisers share compiled code.

    Only `step` and `loss` are traced.

    Attributes:
        precision: the bits of the floating-point numbers.
        traced: the settings that `step` and `loss` read from the `TrainingSet`.
        against_overflow, against_error: the remedies that a failed member is given.
    """

    width: int
    depth: int
    sine: bool
    precision: int
    points: int

    name: ClassVar[str]
    parameters: ClassVar[tuple[Parameter, ...]]
    traced: ClassVar[tuple[str, ...]] = ()
    against_overflow: ClassVar[str]
    against_error: ClassVar[str]

    @classmethod
    @abstractmethod
    def choose(cls, problem: Problem, values: Values, scaling: Scaling, device: str) -> tuple[Values, list[Self]]:
        """The settings that were left open, and each member's optimiser on a device of this kind."""

    @abstractmethod
    def excess(self, stated: Formulation, settings: Mapping[str, float]) -> str:
        """Why a member with these settings asks for too much work or memory, if it does."""

    @abstractmethod
    def member_bytes(self, stated: Formulation) -> float:
        """The working memory of a step."""

    @abstractmethod
    def start(self, random: np.random.Generator, stated: Formulation, scaling: Scaling) -> State:
        """The state before the first step, as NumPy arrays. `scaling` is that of the one member."""

    @abstractmethod
    def sample(self, random: np.random.Generator, region: Region, scaling: Scaling) -> Sample:
        """The points of a loss term."""

    @abstractmethod
    def step(self, stated: Formulation, state: State, fixed: TrainingSet, number: Tensor) -> State:
        """The state after the step of this `number`."""

    @abstractmethod
    def loss(self, stated: Formulation, mlp: MLP, fixed: TrainingSet) -> Tensor:
        """The weighted loss over all points."""

    def stalled(self, state: State) -> Array | bool:
        """Which members of a batch can take no further step."""
        return False

    def sizes(self, stated: Formulation) -> list[int]:
        """The inputs, the neurons of each hidden layer, and the outputs."""
        return [len(stated.inputs), *[self.width] * self.depth, len(stated.ansatz)]

    def weight_count(self, stated: Formulation) -> int:
        sizes = np.array(self.sizes(stated))
        return int((sizes[:-1] + 1) @ sizes[1:])


def settings_of(values: Values, member: int) -> dict[str, float]:
    """One member's values."""
    return {name: float(column[member]) for name, column in values.items()}


def prepare(
    optimiser: Optimiser, stated: Formulation, values: Values, scaling: Scaling, known: Mapping[str, Known]
) -> tuple[State, TrainingSet]:
    """The first state and the fixed arrays of members of one shape. Each draws from its own seed alone."""

    def draw(member: int) -> tuple[State, list[Sample]]:
        own = scaling.subset(np.array([member]))
        for_weights, *for_terms = np.random.default_rng(int(values["seed"][member])).spawn(1 + len(stated.terms))
        pairs = zip(for_terms, stated.terms, strict=True)
        return optimiser.start(for_weights, stated, own), [optimiser.sample(g, term.region, own) for g, term in pairs]

    state, samples = jax.tree.map(lambda *entries: np.stack(entries), *map(draw, range(size(values))))
    evaluate = stated.system.evaluate
    points = []
    shares = []
    for term, sample in zip(stated.terms, samples, strict=True):
        pinned = {"start": 0.0, "both ends of time": 1.0}.get(term.region)
        fractions = sample.times if pinned is None else np.full_like(sample.times, pinned)
        times = fractions * evaluate(stated.problem.duration, values)[:, None]
        given = np.zeros_like(times)
        if term.name in known:
            given = known[term.name](
                values, sample.places * evaluate(stated.problem.layers[0].width, values, t=times), times
            )
        points.append(np.stack([sample.places, times, given], axis=1))
        shares.append(sample.shares * np.reshape(values.get(f"{term.name}_weight", 1.0), (-1, 1)))
    traced: dict[str, Tensor] = {name: values[name] for name in optimiser.traced}
    fixed = TrainingSet(stated.numbers(values, scaling), tuple(points), tuple(shares), traced)
    dtype = f"float{optimiser.precision}"
    with np.errstate(over="ignore"):
        return jax.tree.map(lambda v: v.astype(dtype) if v.dtype.kind == "f" else v, (state, fixed))

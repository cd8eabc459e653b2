"""The four parts of a deep method: an architecture, an optimiser, weightings of the residuals, and a sampler.

`method.deep_method` makes a `solvers.Method` of them. Ours are the files of `pinn/networks`, `optimisers`, `weightings`
and `samplers`, and their names combine with "+", as in `pirate+soap+ntk`. One step of training is

    points      ← sampler.redraw(...)       every `period` steps
    multipliers ← weighting.update(...)     every `period` steps
    weights     ← optimiser.step(loss, ...)

A part is written for one member, and holds no state. It lists its `parameters`, and reads their values from
`settings`. A `static` parameter arrives as a Python number, and each of its values is compiled apart. Any other
arrives as a traced scalar in the methods that are marked as traced, so all its values share one compiled run.
"""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import equinox as eqx
import numpy as np

from pinn.deep.formulation import Region
from pinn.deep.loss import Loss, Multipliers, Weights
from pinn.deep.mlp import Tensor
from pinn.deep.problems import ResidualProblem
from pinn.deep.scaling import Scaling
from pinn.methods import part_names
from solvers.parameters import SWITCH, Array, Parameter, Values, size, unknown_name, whole
from solvers.status import InputError

if TYPE_CHECKING:
    from jaxtyping import PyTree

WIDTH = Parameter("width", 32, "neurons in each hidden layer", whole(1, 1024), static=True)
DEPTH = Parameter("depth", 3, "hidden layers", whole(1, 16), static=True)
SINE = Parameter("sine", 0, "sine neurons in place of tanh", SWITCH, static=True)
POINTS = Parameter("points", 512, "collocation points inside the domain", whole(4, 1_000_000), static=True)
EDGE_POINTS = Parameter("edge_points", 64, "points of each loss but the PDE's", whole(1, 100_000), static=True)
STEPS = Parameter("steps", 5000, "most training steps", whole(1, 10_000_000))

FLOAT_BYTES = 8

Settings = Mapping[str, Any]
"""One member's settings by name: Python numbers, or traced scalars."""


class TrainingBatch(NamedTuple):
    """The members that are about to be trained, for a part to choose its sizes from."""

    problem: ResidualProblem
    values: Values
    scaling: Scaling


class Blueprint(NamedTuple):
    """What a network is built from.

    Attributes:
        inputs, outputs: their numbers. The first input is the position.
        random, key: two sources of random numbers, NumPy's and JAX's, both from the member's seed. What is drawn
            from `random` must end up in the module's arrays.
        radians: the phase that the field gains across the domain.
    """

    inputs: int
    outputs: int
    random: np.random.Generator
    key: Tensor
    radians: float = 1.0


class Sample(NamedTuple):
    """Points as fractions of the length and of the duration, and their shares of the mean, which sum to 1.

    All three are of shape (points,).
    """

    places: Array
    times: Array
    shares: Array


class Demand(NamedTuple):
    """The size of one member's training.

    Attributes:
        weights: those of the network.
        residuals: the entries of the vector whose square is the loss.
        floats_per_point: the numbers that a pass through the network holds for one point, derivatives included.
    """

    weights: int
    residuals: int
    floats_per_point: int


class MethodPart:
    """What all four have in common. Members whose parts compare equal run through the same compiled code."""

    parameters: tuple[Parameter, ...] = ()

    def choose(self, batch: TrainingBatch) -> tuple[Values, list[Self]]:
        """The settings that were left open (NaN), and the part for each member."""
        return {}, [self] * size(batch.values)


class Architecture(MethodPart, ABC):
    """A kind of network."""

    def rescale(self, batch: TrainingBatch) -> Scaling:
        """The sizes that its outputs stand for."""
        return batch.scaling

    @abstractmethod
    def build(self, blueprint: Blueprint, settings: Settings) -> eqx.Module:
        """A module that maps one point's inputs to its outputs, both vectors. Its real arrays are the weights.

        It is also traced, to rebuild the module around later weights.
        """


class Optimiser(MethodPart, ABC):
    """A way to lower the loss. Its `parameters` include `steps` and `tolerance`.

    With `margin` among them, a member stops as soon as it is accurate. With `batch_size`, the loss is a minibatch's.

    Attributes:
        network, sampler: the names of the parts that it works with unless others are given.
        against_overflow, against_error: the remedies that a failed member is given.
    """

    network = "mlp"
    sampler = "uniform"
    against_overflow: str
    against_error: str

    @abstractmethod
    def start(self, weights: Weights, settings: Settings) -> PyTree:
        """Its memory before the first step. Traced."""

    @abstractmethod
    def step(
        self, loss: Loss, weights: Weights, memory: PyTree, number: Tensor, settings: Settings
    ) -> tuple[Weights, PyTree]:
        """The weights and the memory after the step of this `number`, counted from 0. Traced."""

    @abstractmethod
    def excess(self, demand: Demand, settings: Settings) -> str:
        """Why a member asks for too much work or memory, if it does."""

    @abstractmethod
    def member_bytes(self, demand: Demand, settings: Settings) -> float:
        """The working memory of a step, besides a pass through the network."""

    def stalled(self, memory: PyTree) -> Array | bool:
        """Which members of a batch can take no further step."""
        return False


class Weighting(MethodPart, ABC):
    """Factors on the squared residuals, which start at 1. Those of several weightings are multiplied."""

    def period(self, settings: Settings) -> int:
        """The steps from one update to the next. The first comes before step 0."""
        return 1

    @abstractmethod
    def update(self, multipliers: Multipliers, loss: Loss, weights: Weights, settings: Settings) -> Multipliers:
        """The next multipliers: anything that broadcasts to the last ones. `loss` is free of multipliers. Traced."""


class Sampler(MethodPart, ABC):
    """Where the residuals are taken. Its `parameters` include `points`."""

    parameters: tuple[Parameter, ...] = (POINTS, EDGE_POINTS)

    @abstractmethod
    def draw(self, random: np.random.Generator, region: Region, scaling: Scaling, settings: Settings) -> Sample:
        """The first points of a loss term. There are `count` of them."""

    def count(self, region: Region, settings: Settings) -> int:
        """How many points `draw` gives."""
        return int(settings["points" if region == "inside" else "edge_points"])

    def period(self, settings: Settings) -> int:
        """The steps from one `redraw` to the next; 0 for never."""
        return 0

    def redraw(self, key: Tensor, loss: Loss, weights: Weights, settings: Settings) -> tuple[Tensor, Tensor]:
        """New places and times for the points inside the domain, as many as before. They keep their shares. Traced."""
        raise NotImplementedError


Kind = TypeVar("Kind", bound=MethodPart)


def find_part(role: str, kind: type[Kind], given: object) -> Kind:
    """The part of this name, or of this class. A part is returned as it is."""
    if isinstance(given, str):
        if given not in part_names(role):
            raise unknown_name(role, given, part_names(role))
        given = importlib.import_module(f"pinn.{role}s.{given.replace('-', '_')}").PART
    if isinstance(given, type) and issubclass(given, kind):
        given = given()
    if not isinstance(given, kind):
        names = ", ".join(part_names(role))
        raise InputError(f"{role} is of type {type(given).__name__}; give a pinn.{kind.__name__} or one of {names}")
    return given

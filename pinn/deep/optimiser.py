"""What the training loop needs from an optimiser, and the arrays that make up a member."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from pinn.deep.formulation import Formulation, Region
from pinn.deep.jets import MLP
from solvers.parameters import SWITCH, Array, Parameter, Values, size, whole
from solvers.status import Verdicts

WIDTH = Parameter("width", 100, "neurons in each hidden layer", whole(1, 1024), static=True)
DEPTH = Parameter("depth", 5, "hidden layers", whole(1, 16), static=True)
POINTS = Parameter("points", 10_000, "collocation points inside the domain", whole(4, 1_000_000), static=True)
STEPS = Parameter("steps", 40_000, "most training steps", whole(1, 10_000_000))
SINE = Parameter("sine", 0, "sine neurons in place of tanh", SWITCH, static=True)

Settings = Mapping[str, float]
"""One member's values."""

Known = Callable[[Values, Array, Array], Array]
"""(values, x, t) -> the solution there; x, t and the result are of shape (members, points)."""


class State(NamedTuple):
    """All that a step changes."""

    mlp: MLP
    memory: Any


class Member(NamedTuple):
    """All that stays fixed. `points` (the rows x, t and a given value) and `shares` have one entry per term."""

    numbers: Any
    points: tuple[Any, ...]
    shares: tuple[Any, ...]
    settings: dict[str, Any]


class Optimiser(ABC):
    """A way to train one member. Only `step` and `loss` are traced.

    Attributes:
        traced: the settings that those two read from the `Member`.
        against_overflow, against_error: the remedies that a failed member is given.
    """

    name: ClassVar[str]
    parameters: ClassVar[tuple[Parameter, ...]]
    traced: ClassVar[tuple[str, ...]] = ()
    against_overflow: ClassVar[str]
    against_error: ClassVar[str]

    @abstractmethod
    def choose(self, values: Values, linear: bool, kind: str) -> dict[str, Array]:
        """The settings left open, and any "#" columns that shape the arrays, for a device of this kind."""

    @abstractmethod
    def excess(self, values: Values) -> Verdicts:
        """Refuse the members that ask for too much work or memory."""

    @abstractmethod
    def member_bytes(self, settings: Settings) -> float:
        """The working memory of a step."""

    @abstractmethod
    def start(self, random: np.random.Generator, inputs: int, settings: Settings) -> State:
        """The state before the first step, as NumPy arrays."""

    @abstractmethod
    def place(self, random: np.random.Generator, region: Region, settings: Settings) -> tuple[Array, Array, Array]:
        """Points as fractions of the length and the duration, and their shares of the mean, which sum to 1."""

    @abstractmethod
    def step(self, stated: Formulation, shape: Settings, state: State, member: Member, number: Any) -> State:
        """The state after the step of this `number`. `shape` holds the static settings."""

    @abstractmethod
    def loss(self, stated: Formulation, shape: Settings, mlp: MLP, member: Member) -> Any:
        """The weighted loss over all points."""

    def stalled(self, state: State) -> Array | bool:
        """Which members of a batch can take no further step."""
        return False


def weight_count(values: Any) -> Any:
    """About the number of weights of each network."""
    return values["width"] * (5 + (values["depth"] - 1) * (values["width"] + 1))


def settings_of(values: Values, member: int) -> dict[str, float]:
    """One member's values."""
    return {name: float(column[member]) for name, column in values.items()}


_PINNED: dict[Region, tuple[int, float]] = {
    "left": (0, 0.0),
    "right": (0, 1.0),
    "start": (1, 0.0),
    "both ends of time": (1, 1.0),
}


def prepare(
    optimiser: Optimiser, stated: Formulation, values: Values, known: Mapping[str, Known]
) -> tuple[State, Member]:
    """The first state and the fixed arrays of members of one shape. Each draws from its own seed alone."""

    def draw(member: int) -> tuple[State, list[Any]]:
        settings = settings_of(values, member)
        weights, *places = np.random.default_rng(int(settings["seed"])).spawn(1 + len(stated.terms))
        return optimiser.start(weights, len(stated.inputs), settings), [
            optimiser.place(random, term.region, settings) for random, term in zip(places, stated.terms, strict=True)
        ]

    state, placed = jax.tree.map(lambda *entries: np.stack(entries), *map(draw, range(size(values))))
    points, shares = [], []
    for term, (*fractions, share) in zip(stated.terms, placed, strict=True):
        if term.region in _PINNED:
            axis, fraction = _PINNED[term.region]
            fractions[axis] = np.full_like(share, fraction)
        t = fractions[1] * stated.plant.evaluate(stated.duration, values)[:, None]
        x = fractions[0] * stated.plant.evaluate(stated.length, values, t=t)
        given = known[term.name](values, x, t) if term.name in known else np.zeros_like(x)
        points.append(np.stack([x, t, given], axis=1))
        shares.append(share * np.reshape(values.get(f"{term.name}_weight", 1.0), (-1, 1)))
    traced = {name: values[name] for name in optimiser.traced}
    member = Member(stated.numbers(values), tuple(points), tuple(shares), traced)
    dtype = f"float{values['precision'][0]:.0f}"
    with np.errstate(over="ignore"):
        return jax.tree.map(lambda v: v.astype(dtype) if v.dtype.kind == "f" else v, (state, member))

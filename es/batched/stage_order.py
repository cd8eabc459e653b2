"""The order in which a stage applies its formulas, which is the same in vector lanes and on a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from es.batched.scheme import Number
from es.batched.shape import Shape, Steps, Variables, apply_formula


class Fields(NamedTuple):
    """p, U ∂p/∂r and w on the grid. Each holds one entry at all the places, and then the next entry."""

    planned: Sequence[Number]
    moved: Sequence[Number]
    deviations: Sequence[Number]


class AbstractStage(Protocol):
    """What an engine does in its own way: it stores the states, and multiplies by the matrices of the grid."""

    @property
    def steps(self) -> Steps: ...

    @property
    def shape(self) -> Shape: ...

    def stored(self) -> Variables:
        """The variables that the stage is given. The others are zero until they are found."""

    def with_motion(self, known: Variables) -> tuple[Variables, Fields]:
        """Sum the series of p, and of U ∂p/∂r, at r = Z."""

    def with_deviation(self, known: Variables, fields: Fields, data: Sequence[Number]) -> tuple[Variables, Fields]:
        """Read w and its integrals from the modes, with these `data` at the ends."""

    def called_map(self, Theta: Number) -> Number:
        """y, if it comes from a user's function."""

    def on_grid(self, known: Variables, fields: Fields) -> tuple[Number, Number, Sequence[Number]]:
        """The greatest stiffness, the least room, and the rates of the modes."""


def rates_of(stage: AbstractStage) -> tuple[list[Number], Sequence[Number], list[Number]]:
    """The results from `THETA` on, the rates of the modes, and those of the other states."""
    steps = stage.steps
    known = stage.stored()
    known = known._replace(command=apply_formula(steps.command, known))
    known, fields = stage.with_motion(known)

    data: Sequence[Number] = [0.0] * stage.shape.data
    for _ in range(stage.shape.sweeps):
        guessed, _ = stage.with_deviation(known, fields, data)
        data = apply_formula(steps.data, guessed)
    known, fields = stage.with_deviation(known, fields, data)

    (Theta,) = apply_formula(steps.output, known)
    y = stage.called_map(Theta) if stage.shape.calls_map else 0.0
    known = known._replace(measured=[Theta, y])
    H_hat, deviation, *lumped_rates = apply_formula(steps.lumped, known)
    stiffness, room, mode_rates = stage.on_grid(known, fields)
    return [Theta, known.command[0], H_hat, deviation, stiffness, room], mode_rates, lumped_rates

"""What decides a step's code, and what that code is."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from types import ModuleType
from typing import Any

from es.laws import Law
from es.laws.conditions import Conditions
from es.laws.structure import Structure, structure_of
from solvers.runtime.symbolic import sp

OBSERVED = ("Theta", "y", "theta", "H_hat", "defect", "Z", "b", "U")
"""What `observe` returns. The defect is the sum, over the steps so far, of |k₁ − k₂ − k₃ + k₄| for the rate of U: a
second difference that the stages give for free, and from which `es.linear.accuracy` estimates the error."""

LAST_KEPT = 5
"""So many of `OBSERVED` are kept of every loop's last period."""

WINDOW = 5
"""A law's delay is read through the polynomial that fits so many whole steps."""


class Line(IntEnum):
    """How past samples of Q reach the output."""

    NONE = 0
    DELAY = 1
    ECHO = 2
    KERNEL = 3


@dataclass(frozen=True)
class Shape:
    """All that decides the generated code.

    Attributes:
        objective: the map's expression, or None if it is called.
        timed: whether that call takes t as well.
        pairs: of the plant's modes.
    """

    law: Law
    conditions: Conditions
    objective: sp.Expr | None
    timed: bool
    pairs: int
    line: Line

    @property
    def structure(self) -> Structure:
        return structure_of(self.law, self.conditions)

    @property
    def sampled(self) -> bool:
        return self.conditions.samples_per_period


@dataclass(frozen=True)
class Step:
    """Generated code.

    Attributes:
        source: `start`, `advance` and `observe`. It expects `numpy`, `choose`, `call_each` and the decorator `traced`.
        setup, inputs: the source of `constants`, which gives their argument `p`, and the columns that it takes.
        length: of `p`.
        remembered: the number of integrands that a step stores for the period means.
        delays: the number of the law's delays.
        harmonics: for each column of the table of phases, k for sin kωt or −k for cos kωt.
        draws: the streams of random numbers that it takes, by their place in `DRAWS`.
    """

    source: str
    setup: str
    inputs: list[str]
    length: int
    remembered: int
    delays: int
    harmonics: list[int]
    draws: list[int]

    def functions(self, library: ModuleType) -> dict[str, Any]:
        """All four functions by name, for arrays of `library`."""
        namespace: dict[str, Any] = {"numpy": library, "choose": library.where, "traced": lambda function: function}
        exec(self.source + self.setup, namespace)
        return namespace

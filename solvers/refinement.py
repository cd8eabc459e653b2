"""Refinement until two resolutions agree. Their difference is the estimate of the error."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from solvers.parameters import Array


class Batch(Protocol):
    """Results with one entry per member, which a mask selects from."""

    def __getitem__(self, members: Array, /) -> Self: ...


Level = TypeVar("Level")
Result = TypeVar("Result")
Results = TypeVar("Results", bound=Batch)


class Comparison(NamedTuple):
    """For each member: the error that two levels imply for the finer one, and whether that ends its refinement."""

    error: Array
    settled: Array


@dataclass(frozen=True)
class Refined(Generic[Results]):
    """Each member's best level.

    Attributes:
        pieces: (members, results) pairs. A later piece overrides an earlier one, and the first has every member.
        error: infinite for a member on which no two levels could be compared.
        level: the position of the best level among all.
    """

    pieces: list[tuple[Array, Results]]
    error: Array
    level: Array


def refine(
    count: int,
    levels: Iterable[Level],
    solve: Callable[[Level, Array], Results],
    compare: Callable[[Level, Array, Results, Results], Comparison],
    patience: float = np.inf,
) -> Refined[Results]:
    """Take each of `count` members through `levels` until it settles, and keep its level of least error.

    Args:
        solve: `(level, members)` gives the results of the members at an index.
        compare: `(level, members, coarser, finer)` judges them against the level before.
        patience: a member also stops after this many levels in a row that do not halve its error.
    """
    error = np.full(count, np.inf)
    best_level = np.zeros(count, int)
    waited = np.zeros(count, int)
    members = np.arange(count)
    pieces: list[tuple[Array, Results]] = []
    coarser: Results | None = None
    for number, level in enumerate(levels):
        finer = solve(level, members)
        if coarser is None:
            pieces = [(members, finer)]
            coarser = finer
            continue
        found, settled = compare(level, members, coarser, finer)
        before = error[members]
        # Until a member has an estimate, its finest level is the best guess.
        better = (found < before) | np.isinf(before)
        if better.all():
            pieces = [*(pieces if len(members) < count else ()), (members, finer)]
        elif better.any():
            pieces.append((members[better], finer[better]))
        error[members] = np.fmin(before, found)
        best_level[members[better]] = number
        waited[members] = np.where(found < before / 2, 0, waited[members] + 1)
        going = ~settled & (waited[members] < patience)
        if not going.any():
            break
        members = members[going]
        coarser = finer[going]
    return Refined(pieces, error, best_level)


def refine_one(
    levels: Iterable[Level],
    solve: Callable[[Level], Result],
    settled: Callable[[Result, Result], bool] = lambda coarser, finer: False,
    sufficient: Callable[[Result], bool] = lambda result: False,
) -> Result | None:
    """For a single member: the first result for which `settled(coarser, finer)`, else the last; None without levels.

    A result that shows its own error, as a series does in its last terms, can be `sufficient` without a second.
    """
    coarser = None
    for level in levels:
        finer = solve(level)
        if sufficient(finer) or (coarser is not None and settled(coarser, finer)):
            return finer
        coarser = finer
    return coarser

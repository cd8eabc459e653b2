"""The configurations of a set of rows, ranked by their medians over the seeds."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bench.repeats import quartiles
from solvers import Array


def is_seed(column: str) -> bool:
    """Whether a column holds the seed of a method or a loop, with or without its scope."""
    scope, _, name = column.rpartition(".")
    return name == "seed" and scope != "plant"


class Configurations:
    """The cells, grouped by the values of the `varying` parameters, and ranked by the first of the `figures`.

    Attributes:
        of_cell: the number of each cell's configuration.
        ranking: those numbers, best first. Configurations with most of their seeds ok come before the others.
    """

    def __init__(self, varying: Mapping[str, Array], figures: Mapping[str, Array], ok: Array) -> None:
        self._varying = varying
        self._figures = figures
        self.of_cell = np.zeros(len(ok), int)
        for column in varying.values():  # Each parameter splits the configurations so far.
            codes, levels = pd.factorize(column, use_na_sentinel=False)
            self.of_cell = pd.factorize(self.of_cell * len(levels) + codes)[0]
        self._seeds = np.bincount(self.of_cell)
        self._failed = np.bincount(self.of_cell, ~ok).astype(int)
        main = next(iter(figures.values()), np.zeros(len(ok)))
        self._main = quartiles(main, self.of_cell, len(self))
        mostly_failed = 2 * self._failed >= self._seeds
        self.ranking = np.lexsort((self._failed, self._main.median, mostly_failed))  # The last key comes first.

    def __len__(self) -> int:
        return len(self._seeds)

    @property
    def repeated(self) -> bool:
        """Whether any configuration has several seeds."""
        return len(self) < len(self.of_cell)

    def table(self, most: int) -> pd.DataFrame:
        """The first of the ranking. Without repeats a line is one cell, and gives that cell's own figures."""
        chosen = self.ranking[:most]
        cells, places = self.cells_of(chosen)
        lines = pd.DataFrame(self._settings(chosen), index=range(len(chosen)))
        medians = {name: quartiles(column[cells], places, len(chosen)) for name, column in self._figures.items()}
        if not self.repeated:
            figures = {name: found.finite().median for name, found in medians.items()}
            return lines.assign(ok=self._failed[chosen] == 0, **figures)
        lines["seeds"] = self._seeds[chosen]
        lines["failed"] = self._failed[chosen]
        for position, (name, found) in enumerate(medians.items()):
            lower, median, upper = found.finite()
            lines[f"median {name}"] = median
            if position == 0:
                lines["lower quartile"] = lower
                lines["upper quartile"] = upper
        return lines

    def best(self) -> dict[str, object]:
        """The winner, as a line that has the same columns for any set."""
        winner = self.ranking[0]
        lower, median, upper = (part[winner] for part in self._main.finite())
        return {
            "configuration": self.describe(winner),
            "seeds": self._seeds[winner],
            "failed": self._failed[winner],
            "figure": next(iter(self._figures)),
            "median": median,
            "lower quartile": lower,
            "upper quartile": upper,
        }

    def describe(self, number: int) -> str:
        """A configuration in words, such as "width = 16, steps = 300"."""
        return ", ".join(f"{name} = {text}" for name, (text,) in self._settings(np.array([number])).items())

    def cells_of(self, chosen: Array) -> tuple[Array, Array]:
        """The cells of these configurations, and for each the place of its configuration among them."""
        place = np.full(len(self), -1)
        place[chosen] = np.arange(len(chosen))
        cells = np.flatnonzero(place[self.of_cell] >= 0)
        return cells, place[self.of_cell[cells]]

    def _settings(self, chosen: Array) -> dict[str, list[str]]:
        """As text, because a table would round them to three digits."""
        cells, places = self.cells_of(chosen)
        first = cells[np.unique(places, return_index=True)[1]]
        return {
            name: [f"{value:.6g}" if value % 1 else f"{value:.0f}" for value in column[first]]
            for name, column in self._varying.items()
        }

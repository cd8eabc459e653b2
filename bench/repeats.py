"""Seeds are repeats of one configuration, and a configuration is judged by their median.

Failures are counted and never dropped: a repeat without a figure ranks behind all that have one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from solvers import Array

if TYPE_CHECKING:
    from jaxtyping import Float, Int


class Quartiles(NamedTuple):
    """One entry for each group. A quartile that falls on a repeat without a figure is infinite."""

    lower: Float[Array, " *groups"]
    median: Float[Array, " *groups"]
    upper: Float[Array, " *groups"]

    def reshaped(self, shape: tuple[int, ...]) -> Quartiles:
        return Quartiles(*(part.reshape(shape) for part in self))

    def finite(self) -> Quartiles:
        """With NaN in place of infinity, which tables show as a dash and plots leave out."""
        return Quartiles(*(np.where(np.isfinite(part), part, np.nan) for part in self))


def quartiles(figure: Float[Array, " entries"], groups: Int[Array, " entries"], count: int) -> Quartiles:
    """The quartiles of a figure within each of `count` groups, interpolated as by `numpy.quantile`.

    `groups` numbers each entry's group from 0. An empty group gets NaN.
    """
    ranked = np.where(np.isnan(figure), np.inf, figure)
    ordered = np.append(ranked[np.lexsort((ranked, groups))], np.nan)
    sizes = np.bincount(groups, minlength=count)
    starts = sizes.cumsum() - sizes

    def quantile(share: float) -> Array:
        position = np.where(sizes > 0, starts + share * (sizes - 1), len(figure))
        below = ordered[np.floor(position).astype(int)]
        above = ordered[np.ceil(position).astype(int)]
        with np.errstate(invalid="ignore"):  # NumPy's own interpolation gives NaN beside an infinite entry.
            return np.where(below == above, below, below + position % 1 * (above - below))

    return Quartiles(quantile(0.25), quantile(0.5), quantile(0.75))


def over_seeds(rows: pd.DataFrame, by: list[str], column: str, label: str) -> pd.DataFrame:
    """A line for each configuration: its seeds, a column's median, quartiles and worst value, and the failures."""
    rows = rows.reset_index(drop=True)
    groups = rows.groupby(by, sort=False, dropna=False).ngroup().to_numpy()
    figure = rows[column].astype(float).fillna(np.inf)
    worst = figure.groupby(groups).idxmax().to_numpy()
    found = quartiles(figure.to_numpy(), groups, len(worst))
    lines = rows.loc[worst, by].reset_index(drop=True)
    lines["seeds"] = np.bincount(groups)
    lines[f"median {label}"] = found.median
    lines["lower quartile"] = found.lower
    lines["upper quartile"] = found.upper
    lines["worst"] = figure.to_numpy()[worst]
    lines["worst seed"] = rows["seed"].to_numpy(int)[worst]
    if "status" in rows:
        lines["failed"] = np.bincount(groups, rows["status"] != "ok").astype(int)
    return lines

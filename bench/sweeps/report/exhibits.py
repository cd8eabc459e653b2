"""Tables and heat maps of any sweep's folder. Cells that differ only in their seed are repeats of one configuration."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib.figure import Figure

from bench import rows as schema
from bench.experiment import Chart, Exhibit, Plot, Table
from bench.repeats import quartiles
from bench.report.curves import draw_curves
from bench.report.style import new_figure
from bench.sweeps.report.configurations import Configurations, is_seed
from bench.sweeps.report.maps import Binned, Bins, heat_maps, profiles
from bench.sweeps.report.sets import RowSet, is_older, overview, row_sets
from bench.sweeps.store import Store
from bench.sweeps.summary import merged
from solvers import Array, InputError

MOST_DETAILED = 24
MOST_MAPPED_AXES = 4
MOST_LISTED = 1000
MOST_CHARTED = 5000
_LEADERS = 5

_MAPPED = (
    "error",
    "dither_error",
    "raw_error",
    "raw_dither_error",
    "settling_time",
    "sup_vartheta",
    "floquet",
    "error_estimate",
)
"""The figures for maps, of which less is better. The first three that a set has are shown, and the first ranks."""

_WORST = "A cell without a figure counts as the worst."


def report_sweep(folder: str | Path) -> list[Exhibit]:
    """The exhibits for the rows under `folder`. Rows of different code or sources are never mixed."""
    sets = row_sets(Store(Path(folder)))
    if not sets:
        raise InputError(f"{folder} holds no rows that can be read; run the sweep again")
    caption = (
        "Each set of rows shares its choices, code and source (the user's files, and options such as floquet). "
        f"A set is older if the same choices were run later in another version. The first {MOST_DETAILED} are detailed."
    )
    exhibits: list[Exhibit] = [Table("sets", caption, overview(sets))]
    failed = [merged(rows.tallies).assign(set=number) for number, rows in enumerate(sets, 1) if rows.tallies]
    if failed:
        caption = "Failures by reason. Reasons that differ only in their numbers are counted as one."
        exhibits.append(Table("failures", caption, pd.concat(failed)[["set", "cells", "status", "reason"]]))
    details: list[Exhibit] = []
    winners = []
    samples = []
    for number, rows in enumerate(sets[:MOST_DETAILED], 1):
        report = _SetReport(number, rows)
        details += report.exhibits()
        if report.shown and not is_older(rows, sets):
            winners.append(report.winner())
            samples.append(report.sample(MOST_CHARTED // min(len(sets), MOST_DETAILED)))
    if len(winners) > 1:
        caption = f"The best configuration of each latest set, by its median over the seeds. {_WORST}"
        exhibits.append(Table("best", caption, _without_shared_labels(pd.DataFrame(winners))))
    if samples:
        exhibits.append(_chart(samples))
    return exhibits + details


def _chart(samples: list[pd.DataFrame]) -> Chart:
    cells = pd.concat(samples, ignore_index=True)
    across = next((name for name in cells if name not in (*schema.LABELS, *_MAPPED, "ok")), "plant")
    up = next(name for name in _MAPPED if name in cells)
    return Chart(f"The cells of the latest sets, or a random {MOST_CHARTED:,} of them.", cells, across, up)


def _without_shared_labels(lines: pd.DataFrame) -> pd.DataFrame:
    labels = [name for name in schema.LABELS if name in lines]
    varying = [name for name in labels if lines[name].nunique(dropna=False) > 1]
    return lines[["set", *varying, *lines.columns.drop(["set", *labels])]]


class _SetReport:
    """One set of rows.

    Attributes:
        shown: the columns of its main figures.
        axes: the parameters that vary, other than seeds.
    """

    def __init__(self, number: int, rows: RowSet) -> None:
        self.number = number
        self.rows = rows
        described = ", ".join(f"{name} {text}" for name, text in (rows.labels | rows.versions).items())
        self.title = f"Set {number} ({described})"
        self.ok = rows.column("status")
        self.spread, self.shown = _figures(rows)
        stated = {name: rows.column(name) for name in rows.columns if name in rows.stated and not is_seed(name)}
        binned = (Bins.of(name, column) for name, column in stated.items())
        self.axes = [bins for bins in binned if len(bins) > 1]
        varying = {bins.name: stated[bins.name] for bins in self.axes}
        self.configurations = Configurations(varying, self.shown, self.ok)

    def exhibits(self) -> Iterator[Exhibit]:
        caption = f"each figure over all {len(self.ok):,} cells, failed ones too."
        yield self._table("figures", caption, self.spread)
        if self.shown and (self.axes or self.configurations.repeated):
            yield from self._rankings()
        if "curve_step" in self.rows.columns:
            yield self._curves()
        if self.axes:
            yield from self._effects()

    def winner(self) -> dict[str, object]:
        """The set's line in the comparison of all sets."""
        return {"set": self.number, **self.rows.labels, **self.configurations.best()}

    def sample(self, most: int) -> pd.DataFrame:
        """Random cells, with their labels, the parameters that vary and the main figures."""
        count = len(self.ok)
        drawn = np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))
        settings = {bins.name: self.rows.column(bins.name)[drawn] for bins in self.axes}
        figures = {name: column[drawn] for name, column in self.shown.items()}
        return pd.DataFrame({**self.rows.labels, **settings, **figures, "ok": self.ok[drawn]})

    def _table(self, name: str, caption: str, frame: pd.DataFrame) -> Table:
        return Table(f"set-{self.number}-{name}", f"{self.title}: {caption}", frame, self.rows.labels)

    def _plot(self, name: str, caption: str, figure: Figure) -> Plot:
        return Plot(f"set-{self.number}-{name}", f"{self.title}: {caption}", figure, self.rows.labels)

    def _rankings(self) -> Iterator[Exhibit]:
        ranked = self.configurations
        figure = next(iter(self.shown))
        if not ranked.repeated:
            yield self._table("best", f"the cells with the least {figure}, ok first.", ranked.table(_LEADERS))
            return
        order = f"by the median {figure} over their seeds, those with most seeds ok first. {_WORST}"
        yield self._table("best", f"the best configurations, {order}", ranked.table(_LEADERS))
        if len(ranked) > _LEADERS:
            which = "all" if len(ranked) <= MOST_LISTED else f"the first {MOST_LISTED:,} of"
            caption = f"{which} {len(ranked):,} configurations, {order}"
            yield self._table("configurations", caption, ranked.table(MOST_LISTED))

    def _curves(self) -> Plot:
        leaders = self.configurations.ranking[:_LEADERS]
        cells, places = self.configurations.cells_of(leaders)
        steps = self.rows.lists("curve_step", cells)
        figure, axes = new_figure(1, 3, height=3.0)
        for panel, name in zip(axes.flat, ("loss", "raw_error", "error"), strict=True):
            entries = self.rows.lists(f"curve_{name}", cells)
            for place, leader in enumerate(leaders):
                own = [i for i in np.flatnonzero(places == place) if steps[i]]
                curves = [(np.array(steps[i]), np.array(entries[i], float)) for i in own]
                if curves:
                    draw_curves(panel, curves, self.configurations.describe(leader) or "all cells", place)
            panel.set(xlabel="step", ylabel=name)
        figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
        caption = (
            "the training of the best configurations: the median over the seeds, and a band between the quartiles."
        )
        return self._plot("curves", caption, figure)

    def _effects(self) -> Iterator[Exhibit]:
        binned = {bins.name: self._binned(bins) for bins in self.axes}
        effects = pd.concat([_effect(bins, binned[bins.name]) for bins in self.axes], ignore_index=True)
        yield self._table("effects", f"by each parameter, over all values of the others. {_WORST}", effects)
        if len(self.axes) == 1:
            (bins,) = self.axes
            caption = f"by {bins.name}. Bands span the quartiles. A cross marks where half of the cells or more failed."
            yield self._plot(bins.name, caption, profiles(bins, binned[bins.name]))
        finest = [bins.name for bins in sorted(self.axes, key=len, reverse=True)[:MOST_MAPPED_AXES]]
        for across, up in itertools.combinations((bins for bins in self.axes if bins.name in finest), 2):
            others = ", over all values of the other parameters" if len(self.axes) > 2 else ""
            caption = (
                f"by {across.name} and {up.name}{others}. Grey marks a place without a value, and a cross one where "
                "half of the cells or more failed."
            )
            yield self._plot(f"{across.name}-{up.name}", caption, heat_maps(across, up, self._binned(up, across)))

    def _binned(self, *axes: Bins) -> Binned:
        shape = tuple(map(len, axes))
        count = int(np.prod(shape))
        places = np.ravel_multi_index(tuple(bins.codes for bins in axes), shape).astype(np.int16)
        with np.errstate(invalid="ignore"):
            share = np.bincount(places, self.ok, count) / np.bincount(places, minlength=count)
        figures = {name: quartiles(column, places, count).reshaped(shape) for name, column in self.shown.items()}
        return Binned(share.reshape(shape), figures)


def _figures(rows: RowSet) -> tuple[pd.DataFrame, dict[str, Array]]:
    """The spread of each figure, and the columns of the main ones."""
    spread = []
    mapped = {}
    for name in schema.figures(pd.DataFrame(columns=list(rows.columns))):
        if not pa.types.is_floating(rows.columns[name].type):
            continue
        column = rows.column(name)
        reached = column[~np.isnan(column)]
        if not len(reached):
            continue
        spread.append((name, reached.min(), np.median(reached), reached.max(), len(column) - len(reached)))
        if name in _MAPPED:
            mapped[name] = column
    shown = sorted(mapped, key=_MAPPED.index)[:3]
    frame = pd.DataFrame(spread, columns=["figure", "least", "median", "largest", "missing"])
    return frame, {name: mapped[name] for name in shown}


def _effect(bins: Bins, binned: Binned) -> pd.DataFrame:
    lines = pd.DataFrame({"parameter": bins.name, "value": bins.spans, "cells": np.bincount(bins.codes)})
    lines["share ok"] = binned.share_ok
    for name, found in binned.figures.items():
        lines[f"median {name}"] = found.finite().median
    return lines

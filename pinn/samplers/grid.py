"""A quadrature rule: Gauss points in x, each at equal steps of the period. Gauss–Newton's default."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from pinn.deep.difficulty import needed_sizes
from pinn.deep.formulation import PINNED_TIMES, Region
from pinn.deep.parts import POINTS, Sample, Sampler, Settings, TrainingBatch
from pinn.deep.scaling import Scaling
from solvers import collocation
from solvers.parameters import Array, Parameter, Values, whole

_LAYER_ROWS = 16
_LAYER_DEPTH = 14.0
"""A boundary layer gets rows of its own, until it has decayed by this many powers of e."""


@dataclass(frozen=True)
class GaussGrid(Sampler):
    """`rows` points in x, each at `phases` times, which are staggered from row to row."""

    rows: int = 0
    phases: int = 0

    parameters = (
        POINTS.at(np.nan),
        Parameter("x_points", np.nan, "rows of the grid: its points in x", whole(1, 10_000), static=True),
    )

    def choose(self, batch: TrainingBatch) -> tuple[Values, list[Self]]:
        needed = needed_sizes(batch)
        rows = needed.rows + _LAYER_ROWS * np.count_nonzero(batch.scaling.boundary_layers, axis=1)
        points = batch.values["points"]  # Like `x_points`, it is NaN unless the user sets it.
        given_rows = batch.values["x_points"]
        # `points` alone stretches the grid alike in both directions. With `x_points`, the phases make up the rest.
        stretch = np.sqrt(np.nan_to_num(points / (rows * needed.phases), nan=1.0))
        filling = points / given_rows
        phases = np.where(np.isnan(filling), needed.phases * stretch, filling)
        phases = np.maximum(np.round(phases), 1)
        stretched_rows = np.maximum(np.round(rows * stretch), 1)
        rows = np.where(np.isnan(given_rows), stretched_rows, given_rows)
        grids = [replace(self, rows=int(in_x), phases=int(in_t)) for in_x, in_t in zip(rows, phases, strict=True)]
        return {"points": rows * phases, "x_points": rows}, grids

    def count(self, region: Region, settings: Settings) -> int:
        if region == "in time":
            return self.phases
        return self.rows * self.phases if region in ("inside", "scattered") else self.rows

    def draw(self, random: np.random.Generator, region: Region, scaling: Scaling, settings: Settings) -> Sample:
        if region == "in time":
            times = np.arange(self.phases) / self.phases
            return Sample(np.zeros_like(times), times, np.full_like(times, 1 / self.phases))
        places, shares = _rule(self.rows, scaling.boundary_layers[0])
        if region in PINNED_TIMES:
            return Sample(places, np.zeros_like(places), shares)
        stagger = np.arange(self.rows)[:, None] % 2 / 2
        times = (np.arange(self.phases) + stagger) / self.phases
        return Sample(places.repeat(self.phases), times.ravel(), shares.repeat(self.phases) / self.phases)


def _rule(rows: int, boundary_layers: Array) -> collocation.Rule:
    """A Gauss rule of `rows` points in ξ, with a panel of its own for each boundary layer."""
    left_width, right_width = (min(_LAYER_DEPTH / rate, 1 / 3) if rate else 0.0 for rate in boundary_layers)
    present = boundary_layers > 0
    panel_count = 1 + int(present.sum())
    left_rows, right_rows = present * min(_LAYER_ROWS, rows // panel_count)
    edges = (0, left_width, 1 - right_width, 1)
    counts = (left_rows, rows - left_rows - right_rows, right_rows)
    points = []
    weights = []
    for (start, stop), count in zip(pairwise(edges), counts, strict=True):
        if count:
            panel = collocation.gauss(int(count))
            points.append(start + (stop - start) * panel.points)
            weights.append((stop - start) * panel.weights)
    return collocation.Rule(np.concatenate(points), np.concatenate(weights))


PART = GaussGrid()

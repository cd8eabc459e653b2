"""Dithers of nonlinear plants, tabulated over the operating point."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from solvers import chebyshev
from solvers.parameters import Array, Values, size, take
from solvers.planning.batch import plan, planning_values
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Options, Plan
from solvers.plant.description import Plant


def tabulate(
    plant: Plant, values: Values, span: Array, nodes: int, method: Method, options: Options | None = None
) -> Plan:
    """Each member's dither on `nodes` operating points of its `span`, planned as one batch.

    A member takes the verdict, figures and network of its worst node.
    """
    count = size(values)
    points = span[:, :1] + np.outer(span[:, 1] - span[:, 0], chebyshev.nodes(nodes))
    spread = take(planning_values(plant, values, method), np.repeat(np.arange(count), nodes))
    found = plan(plant, {**spread, "r": points.ravel()}, method, options)
    badness = np.where(found.verdicts.ok, found.error_estimate, np.inf).reshape(count, nodes)
    table = found.dither.harmonics.reshape(count, nodes, -1)
    worst = found[nodes * np.arange(count) + badness.argmax(axis=1)]
    return replace(worst, dither=Dither(values["omega"], table, schedule="r", span=span))

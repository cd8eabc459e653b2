"""Dithers of nonlinear plants, tabulated over the operating point."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from solvers import collocation
from solvers.parameters import Array, Values, size, take
from solvers.plane.system import PlaneSystem
from solvers.planning.batch import add_advice, plan_without_advice, planning_values
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Options, Plan
from solvers.plant.description import Plant
from solvers.refinement import refine_one
from solvers.status import Status

if TYPE_CHECKING:
    from jaxtyping import Float, Num

_NODE_COUNTS = (9, 17, 33, 65, 129)
"""Each set of nodes holds the one before."""

_USELESS = 0.03
"""A dither whose error estimate is above this cannot drive a loop."""

_BISECTIONS = 6


def tabulate(
    plant: Plant, values: Values, span: Array, nodes: int, method: Method, options: Options | None = None
) -> Plan:
    """Each member's dither on `nodes` operating points of its `span`, planned as one batch.

    A member takes the verdict, figures and network of its worst node.
    """
    spread = take(planning_values(plant, values, method), np.repeat(np.arange(size(values)), nodes))
    at_nodes = plan_without_advice(plant, {**spread, "r": _points(span, nodes).ravel()}, method, options)
    return _scheduled(at_nodes, span)


def _points(span: Num[Array, "members 2"], nodes: int) -> Float[Array, "members nodes"]:
    fractions = collocation.chebyshev_points(nodes)
    return span[:, :1] * (1 - fractions) + span[:, 1:] * fractions


def _scheduled(found: Plan, span: Array) -> Plan:
    """One member for each span, from the plans at its nodes."""
    if_failed = np.where(usable(found), 1.0, np.inf)
    badness = np.where(found.verdicts.ok, found.error_estimate, if_failed)
    badness = badness.reshape(len(span), -1)
    count, nodes = badness.shape
    worst = found[nodes * np.arange(count) + badness.argmax(axis=1)]
    omega = worst.dither.omega

    def over_span(dither: Dither) -> Dither:
        return dither.mapped(lambda table: table.reshape(count, nodes, -1), omega=omega, schedule="r", span=span)

    raw = None if found.raw is None else over_span(found.raw)
    figures = {**worst.figures, "nodes": np.full(count, nodes)}
    return replace(worst, dither=over_span(found.dither), raw=raw, figures=figures)


def as_planned(found: Plan) -> Iterator[tuple[Array, Dither]]:
    """The members whose dither is finite, in groups, each with its dither on the nodes at which it was planned.

    A batch holds every schedule on the nodes of its finest. Only a member's own nodes show its method's error.
    """
    table = found.dither.harmonics
    planned = found.figures.get("nodes", np.array(table.shape[1]))
    nodes = np.where(found.dither.finite(), planned, 0).astype(int)
    for count in np.unique(nodes[nodes > 0]).tolist():
        members = np.flatnonzero(nodes == count)
        yield members, found.dither[members].resized(count, table.shape[2])


def usable(found: Plan) -> Array:
    """Whether each member has a dither that can drive a loop, even if it misses its tolerance."""
    merely_rough = (found.verdicts.status == Status.INACCURATE.value) & (found.error_estimate < _USELESS)
    return np.asarray(found.verdicts.ok | merely_rough)


def interpolation_error(dither: Dither) -> Array:
    """The last two Chebyshev coefficients over the schedule's variable, relative to the peak of the dither."""
    series = collocation.to_series(dither.harmonics.shape[1]) @ np.concatenate(dither.inputs, axis=2)
    return np.asarray(np.abs(series[:, -2:]).max(axis=(1, 2)) / dither.peak())


def padded(low: float, high: float, least: float) -> tuple[float, float]:
    """A range with at least `least` of room on both sides of (low, high).

    Its ends are round multiples of `least`, so that similar loops share it, in whatever units they are stated.
    """
    margin = max((high - low) / 8, least)
    unit = 5 * least * 2.0 ** np.round(np.log2(margin / (5 * least)))
    slack = 1e-9  # Round-off must not tip an end that is round already.
    lower = unit * np.floor((low - margin) / unit + slack)
    upper = unit * np.ceil((high + margin) / unit - slack)
    return float(lower), float(upper)


class Scheduler:
    """The dithers of one set of parameters over any range of the operating point. No point is planned twice."""

    def __init__(self, plant: Plant, values: Values, method: Method, options: Options) -> None:
        self._plant = plant
        self._values = planning_values(plant, values, method)
        self._method = method
        self._options = options
        self._advised: set[float] = set()
        self._in_batches = not isinstance(plant.system, PlaneSystem)
        self._known: dict[float, Plan] = {}
        self._tables: dict[tuple[float, float, float], Plan] = {}

    def at(self, *points: float) -> list[Plan]:
        """The plan at each point. The new ones are planned as one batch."""
        if new := [r for r in dict.fromkeys(points) if r not in self._known]:
            found = plan_without_advice(self._plant, {**self._values, "r": new}, self._method, self._options)
            self._known |= {r: found[np.array([i])] for i, r in enumerate(new)}
        return [self._known[r] for r in points]

    def anticipate(self, low: float, high: float) -> None:
        """Plan the ends of a likely range together with its first nodes. One batch costs less than two.

        On a rectangle it does not, and a range that fails should do so after two slow dithers and not nine.
        """
        if self._in_batches:
            self.at(*_points(np.array([[low, high]]), _NODE_COUNTS[0])[0])

    def reach(self, needed: float, wanted: float, accurate: bool) -> tuple[float, Plan | None]:
        """How far a range may go past `needed` towards `wanted`, and the failed plan that stops it, if one does.

        It goes only half way to such a point, because the dither may be singular there. If `accurate`, a point
        that misses the tolerance stops it too, unless `needed` misses it as well.
        """
        (wall,) = self.at(wanted)
        if wall.verdicts.ok[0]:
            return wanted, None
        (inside,) = self.at(needed)
        if not usable(inside)[0]:
            return needed, self._with_advice(needed)
        must_be_ok = accurate and inside.verdicts.ok[0]

        def is_good(found: Plan) -> bool:
            return bool(found.verdicts.ok[0] if must_be_ok else usable(found)[0])

        if is_good(wall):
            return wanted, None
        near = needed
        far = wanted
        for _ in range(_BISECTIONS):
            middle = (near + far) / 2
            (found,) = self.at(middle)
            if is_good(found):
                near = middle
            else:
                far = middle
                wall = found
        if near == needed and usable(wall)[0]:
            return far, None
        return (needed + near) / 2, wall

    def _with_advice(self, r: float) -> Plan:
        """The failed plan at a point that a loop cannot do without, with a lower amplitude named in its reason."""
        (found,) = self.at(r)
        if r not in self._advised:
            self._advised.add(r)
            add_advice(self._plant, {**self._values, "r": np.array([r])}, found.verdicts)
        return found

    def over(self, low: float, high: float, tolerance: float) -> Plan:
        """The dither on a range, with nodes enough for `interpolation_error` to be within `tolerance`.

        No more is asked of the interpolation than the method achieves at the nodes.
        """
        key = low, high, tolerance
        if key in self._tables:
            return self._tables[key]
        span = np.array([[low, high]])

        def on_nodes(nodes: int) -> Plan:
            pieces = [(np.array([i]), found) for i, found in enumerate(self.at(*_points(span, nodes)[0]))]
            return _scheduled(Plan.gather(nodes, pieces), span)

        def settled(table: Plan) -> bool:
            error = interpolation_error(table.dither)[0]
            return not usable(table)[0] or bool(error <= max(tolerance, table.error_estimate[0]))

        table = refine_one(_NODE_COUNTS, on_nodes, sufficient=settled)
        assert table is not None
        table.verdicts.fail(
            not settled(table),
            Status.INACCURATE,
            f"the dither varies too fast over operating points from {low:g} to {high:g} to be interpolated; "
            "start nearer to the optimum (Theta_0), or lower a or omega",
        )
        return self._tables.setdefault(key, table)

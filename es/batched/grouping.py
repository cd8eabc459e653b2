"""Cut a batch into groups that can share one plan, each over a range of operating points in which dithers exist."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from es.batched.choice import FEWEST
from es.batched.given import span_of
from es.batched.group import Group, Span
from es.batched.lattice import at_operating_points, between, lattices
from es.batched.refining import Runs, refine
from solvers.parameters import Array, groups
from solvers.planning.batch import plan
from solvers.planning.schedule import padded
from solvers.planning.truth import truth

if TYPE_CHECKING:
    from jaxtyping import Float

_SMALLEST_GROUP = 4
_WIDEST = 2.5
"""The greatest ratio of two frequencies, or of two amplitudes, in a group that is large enough to be cut."""

_CHECKED_POINTS = 7
_MARGINS = (1, 1 / 2, 1 / 4, 1 / 8)
_MOST_EXTENSIONS = 2


def close(whole: Group, target: Array) -> Runs:
    """Run the loops, which are expected to go from `Theta_0` to `target`. Those that go further get a longer range."""
    values = whole.values
    runs = Runs.blank(values)
    way = np.sort([values["Theta_0"], target], axis=0)
    shared = whole.shared_columns | {key: values[key] for key in whole.method_keys}
    waiting = [(members, 0) for members in groups(shared, shared)]
    while waiting:
        members, extensions = waiting.pop()
        if len(members) < _SMALLEST_GROUP:
            continue
        can_be_cut = len(members) >= FEWEST
        wide = [own for key in ("omega", "a") if (own := values[key][members]).max() > _WIDEST * own.min()]
        if wide and can_be_cut:
            waiting += [(half, extensions) for half in _halves(members, np.log(wide[0]))]
        elif span := _covered(
            whole, _span(whole[members], way[0, members].min(), way[1, members].max(), extensions > 0)
        ):
            strays = _refined(whole, members, span, runs)
            # Outside the span p was extrapolated, so a run shows only roughly how far its Z goes.
            width = span[1] - span[0]
            low, high = np.clip(runs.reach[strays].T, span[0] - width, span[1] + width)
            way[:, strays] = np.minimum(way[0, strays], low), np.maximum(way[1, strays], high)
            waiting += [(strays, extensions + 1)] * (extensions < _MOST_EXTENSIONS)
        elif can_be_cut:
            # Some members have no dither. Cut across whatever has been cut least, to find those that do.
            columns = [*(values[key] for key in whole.dither_keys), *way]
            shares = [np.ptp(column[members]) / (np.ptp(column) or 1.0) for column in columns]
            if max(shares) > 0:
                waiting += [(half, extensions) for half in _halves(members, columns[np.argmax(shares)][members])]
    return runs


def close_again(group: Group, span: Float[Array, "members 2"]) -> Runs:
    """Run loops whose dithers are known to exist over each one's `span`."""
    runs = Runs.blank(group.values)
    shared = group.shared_columns | {"low": span[:, 0], "high": span[:, 1]}
    for members in groups(shared, shared):
        _refined(group, members, tuple(span[members[0]]), runs)
    return runs


def _refined(whole: Group, members: Array, span: Span, runs: Runs) -> Array:
    try:
        return refine(whole, members, span, runs)
    except np.linalg.LinAlgError:  # The conditions do not fix the ends, or the highest derivatives have no modes.
        return members[:0]


def _halves(members: Array, column: Array) -> list[Array]:
    is_upper = column >= (column.min() + column.max()) / 2
    return [members[is_upper], members[~is_upper]] if not is_upper.all() else []


def _span(group: Group, low: float, high: float, is_extended: bool) -> Span | None:
    """The range from `low` to `high` with what margin the dithers allow, or None if some in it are not ok.

    An extended range needs its whole margin. How near a loop may stray to a point without a dither is for
    `es.field.supply` to say.
    """
    padding = padded(low, high, group.values["a"].max())
    if is_extended:
        return padding if _has_dithers(group, between(*padding, _CHECKED_POINTS + 2)) else None
    if not _has_dithers(group, between(low, high, _CHECKED_POINTS)):
        return None
    ends = []
    for needed, wanted in zip((low, high), padding, strict=True):
        tried = (needed + share * (wanted - needed) for share in _MARGINS)
        ends.append(float(next((end for end in tried if _has_dithers(group, np.array([end]))), needed)))
    return (ends[0], ends[1]) if ends[0] < ends[1] else None


def _covered(group: Group, span: Span | None) -> Span | None:
    """The part of the span that a given dither covers. The stiff solver reports a loop that leaves it."""
    if span is None or group.given is None:
        return span
    start, stop = span_of(group.given)
    low = max(span[0], start)
    high = min(span[1], stop)
    return (low, high) if low < high else None


def _has_dithers(group: Group, points: Array) -> bool:
    """Whether ground truth is ok at these operating points, in each corner of the box that holds the members."""
    method = truth(group.plant)
    keys = (*group.dither_keys, *group.method_keys)
    corners = (at_operating_points(lattice.nodes, points) for lattice in lattices(group.values, keys, 2))
    return all(plan(group.plant, given, method).verdicts.ok.all() for given in corners)

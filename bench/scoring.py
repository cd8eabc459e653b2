"""The judge: compares the dithers of methods with ground truth."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solvers import Array, Dither, Plan, Plant, Status, Values, plan
from solvers.parameters import take
from solvers.plane.rectangle import TRUTH_MARGIN
from solvers.plane.system import PlaneSystem
from solvers.planning.ladder import ROUND_OFF
from solvers.planning.method import RAW_PHASES
from solvers.planning.numerical import TOLERANCE
from solvers.planning.problem import Floor, error_floor
from solvers.planning.schedule import as_planned, tabulate
from solvers.planning.truth import truth

if TYPE_CHECKING:
    from jaxtyping import Float


class Scores(NamedTuple):
    """Each member's relative and absolute error: of its dither, and of its network's signal before projection.

    The two agree for a method that makes no projection, since it works in harmonics from the start.
    """

    error: Float[Array, " members"]
    abs_error: Float[Array, " members"]
    raw_error: Float[Array, " members"]
    raw_abs_error: Float[Array, " members"]


def true_plan(plant: Plant, values: Values, like: Dither) -> Plan:
    """Ground truth for these members, on the same operating points as `like`."""
    given = {p.key: values[p.key] for p in plant.dither_parameters if p.key in values}
    if like.schedule == "r" and like.span is not None:
        return tabulate(plant, given, like.span, like.harmonics.shape[1], truth(plant))
    return plan(plant, {"r": 0.0, **given})


def floor_of(plant: Plant, values: Values, dither: Dither) -> Floor:
    """The floor of these members' errors. A dither over a range of r has that of the range's middle."""
    middle = dither.span.mean(axis=1) if dither.schedule == "r" and dither.span is not None else None
    r = values.get("r", np.zeros(len(dither))) if middle is None else middle
    return error_floor(plant, {**values, "r": r})


def compare(dither: Dither, raw: Dither | None, true: Dither, floor: Floor) -> Scores:
    """The errors of dithers, and of the raw signals behind them, if there are any."""
    projected = dither.distance(true, *floor)
    if raw is None:
        return Scores(*projected, *projected)
    on_own_nodes = raw.resized(dither.harmonics.shape[1], raw.harmonics.shape[2])
    # Each of several inputs was sampled over its own period, so these are compared by their series.
    phases = None if raw.further else RAW_PHASES
    return Scores(*projected, *on_own_nodes.distance(true, floor.signal, floor.slope, phases))


def _exact_enough(plant: Plant, tolerance: Array | float) -> Array | float:
    """The estimate at which ground truth counts as exact. On a rectangle it stops well short of round-off."""
    if not isinstance(plant.system, PlaneSystem):
        return TOLERANCE
    return np.maximum(TOLERANCE, np.minimum(tolerance, plant.system.rectangle.usual_tolerance) / TRUTH_MARGIN)


def score(plant: Plant, values: Values, found: Plan, method: str) -> Scores:
    """Each member's errors. A member stays `ok` only if ground truth confirms it.

    The method that is itself the ground truth is given its own estimate. Where the truth is too rough to measure
    a member's error, that error is NaN.
    """
    if method == truth(plant).name:
        scale = np.maximum(found.dither.peak(), floor_of(plant, values, found.dither).signal)
        absolute = found.error_estimate * scale
        return Scores(found.error_estimate, absolute, found.error_estimate, absolute)
    count = len(found.dither)
    errors = np.full((len(Scores._fields), count), np.nan)
    true_estimate = np.full(count, np.nan)
    true_reason = np.full(count, "", object)
    for members, dither in as_planned(found):
        batch = take(values, members)
        true = true_plan(plant, batch, dither)
        raw = None if found.raw is None else found.raw[members]
        errors[:, members] = compare(dither, raw, true.dither, floor_of(plant, batch, dither))
        true_estimate[members] = true.error_estimate
        true_reason[members] = true.verdicts.reason

    relative = Scores(*errors).error
    tolerance = values.get("tolerance", np.inf)
    agrees = relative <= tolerance + 1e-13
    measurable = true_estimate <= np.maximum(_exact_enough(plant, tolerance), relative / 10)
    found.verdicts.fail(
        measurable & ~agrees,
        Status.INACCURATE,
        lambda i: (
            f"the error against ground truth, {relative[i]:.1e}, is above tolerance although the method's "
            "own estimate is not; raise tolerance or try another seed"
        ),
    )
    # Two methods can miss the same feature, so agreement counts only with a truth that has come down to round-off.
    found.verdicts.fail(
        ~measurable & ~(agrees & (true_estimate <= np.maximum(tolerance, ROUND_OFF))),
        Status.INACCURATE,
        lambda i: f"ground truth fails here, so nothing confirms this dither: {true_reason[i]}",
    )
    return Scores(*np.where(measurable, errors, np.nan))

"""Ground truth for the members of a forward solve whose input or initial state is left out."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from solvers.forward.problem import Start
from solvers.forward.starts import periodic_starts
from solvers.parameters import Array, Values, size, take
from solvers.planning.batch import plan
from solvers.planning.dither import Dither
from solvers.plant.description import Plant
from solvers.status import Status, Verdicts
from solvers.system.scales import Scales


class Planned(NamedTuple):
    """One member's ground truth.

    Attributes:
        dither, number: the true dithers of the batch, and this member's place among them.
        error: of the dither and the start, in the unit of Θ.
        start: the state of the periodic motion at t = 0, if that was asked for.
    """

    dither: Dither
    number: int
    error: float
    start: Start | None


def plan_members(
    plant: Plant, values: Values, natural: Scales, verdicts: Verdicts, with_starts: bool
) -> dict[int, Planned]:
    """By their place in the batch, the members that are still ok. Those without ground truth are failed."""
    members = np.flatnonzero(verdicts.ok)
    if not len(members):
        return {}
    batch = take({p.key: values[p.key] for p in plant.dither_parameters}, members)
    found = plan(plant, batch)
    input_units = natural.unknowns[members, plant.system.first_input :]
    peaks = np.maximum(_peaks(found.dither, input_units), batch["a"])
    errors = found.error_estimate * peaks

    # The planner's own tolerance is far stricter than a solve needs; its error enters the estimate instead.
    is_enough = (found.verdicts.status == Status.INACCURATE) & (errors < values["tolerance"][members] / 10)
    found.verdicts[is_enough] = Verdicts.passing(int(is_enough.sum()))
    verdicts.absorb(found.verdicts, members)

    good = np.flatnonzero(found.verdicts.ok)
    starts: list[Start] | list[None] = [None] * len(good)
    if with_starts and len(good):
        starts, relative_errors = periodic_starts(plant, take(batch, good), found.dither[good])
        errors[good] = np.maximum(errors[good], relative_errors * peaks[good])
        is_lost = np.zeros(size(values), bool)
        is_lost[members[good]] = ~np.isfinite(relative_errors)
        verdicts.fail(
            is_lost,
            Status.INVALID,
            "the periodic solution under this dither cannot be found; lower omega, or give the initial state",
        )
    return {
        int(members[number]): Planned(found.dither, number, errors[number], start)
        for number, start in zip(good.tolist(), starts, strict=True)
    }


def _peaks(dither: Dither, input_units: Array) -> Array:
    """Each member's largest input in the unit of Θ. `input_units` has the shape (members, inputs)."""
    if dither.further:
        return np.asarray((dither.peaks() / input_units).max(axis=1))
    return np.asarray(dither.peak() / input_units[:, 0])

"""Loops whose optimum moves are judged in a frame that moves with it, where the optimum stays at its first place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from es.metrics import Record
from es.objective import Objective
from es.settings import period_count
from solvers.parameters import Array, Values


def moves(values: Values, objective: Objective) -> bool:
    return objective.timed or bool(values["drift"].any())


def in_moving_frame(
    record: Record, values: Values, objective: Objective, steady_input: Callable[[Array], Array] | None = None
) -> Record:
    """The record less how far Θ*, y* and, given `steady_input`, θ* have moved since t = 0."""
    # Only the host can follow an optimum, so tables that are on a device are fetched.
    means, Theta, y = map(np.asarray, (record.means, record.Theta, record.y))
    period = 2 * np.pi / values["omega"][:, None]
    periods = period_count(values).astype(np.intp)
    drift = values["drift"][:, None]

    # The optimum is followed over the whole run at each half period, and over the last period at each sample.
    halves = period * np.arange(2 * means.shape[1] + 1) / 2
    first = objective.optimum(values, values["Theta_0"])["Theta_star"]
    places, heights = objective.followed(values, first, halves)
    last_times = period * (periods[:, None] - 1 + np.linspace(0, 1, Theta.shape[1]))
    before_last = places[np.arange(len(first)), 2 * periods - 2]
    last_places, last_heights = objective.followed(values, before_last, last_times)

    way = places - places[:, :1] + drift * halves
    last_way = last_places - places[:, :1] + drift * last_times
    mean_way = (way[:, :-1:2] + 4 * way[:, 1::2] + way[:, 2::2]) / 6  # By Simpson's rule.
    seen = replace(record, means=means - mean_way, Theta=Theta - last_way, y=y - (last_heights - heights[:, :1]))
    if steady_input is None:
        return seen

    # Over the last period, the steady input is a straight line in Θ* to a close approximation.
    whole_way = last_way[:, -1]
    at_start = steady_input(first)
    at_end = steady_input(first + whole_way)
    slope = (steady_input(first + (whole_way + values["a"])) - at_end) / values["a"]
    rise = (at_end - at_start)[:, None] + slope[:, None] * (last_way - whole_way[:, None])
    return replace(seen, theta=np.asarray(record.theta) - rise)

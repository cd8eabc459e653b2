"""The room that limits on the inputs leave to the commands, beside the dither."""

from __future__ import annotations

from functools import partial

import numpy as np

from es.screening import screen_limits
from es.several.settings import of_input_at
from es.several.wiring import Wiring, tabulated
from es.tones import UNBOUNDED
from solvers.algebra import applied, solve_each
from solvers.parameters import Array, Values
from solvers.several.planning import of_input
from solvers.several.settings import by_input, indexed, per_input
from solvers.status import Verdicts

_POINTS_PER_WAVE = 64


def limits_of(values: Values, count: int) -> tuple[Array, Array]:
    """`theta_min` and `theta_max`, of shape (members, inputs). They are NaN where an input has none."""
    none = np.full(len(values["omega"]), np.nan)
    low, high = ([values.get(indexed(end, i), none) for i in range(count)] for end in ("theta_min", "theta_max"))
    return np.stack(low, axis=1), np.stack(high, axis=1)


def _dither_range(wiring: Wiring) -> tuple[Array, Array]:
    """Bounds on what the dither adds to each input. Its waves seldom peak together, so it is tabulated."""
    points = _POINTS_PER_WAVE * int(per_input(wiring.values, "f", wiring.count).max())
    table = tabulated(wiring.sent, points)
    # Between two points, a wave exceeds the table by at most its amplitude times half the square of half a step.
    half_steps = np.pi / points * np.arange(wiring.sent.shape[2])
    unseen = np.abs(wiring.sent) @ half_steps**2 / 2 + np.abs(wiring.fading_sent).sum(axis=2)
    return table.min(axis=2) - unseen, table.max(axis=2) + unseen


def room_constants(wiring: Wiring) -> dict[str, Array]:
    """The constants of `es.several.limits`, by name."""
    low, high = limits_of(wiring.values, wiring.count)
    least, most = _dither_range(wiring)
    found = by_input("room_low", np.nan_to_num(low, nan=-UNBOUNDED) - least)
    found |= by_input("room_high", np.nan_to_num(high, nan=UNBOUNDED) - most)
    inverse = solve_each(wiring.mixing, np.broadcast_to(np.eye(wiring.count), wiring.mixing.shape))
    for i, j in np.ndindex(wiring.count, wiring.count):
        found |= {indexed("mixing", i, j): wiring.mixing[:, i, j], indexed("unmixing", i, j): inverse[:, i, j]}
    return found


def screen_start(wiring: Wiring, verdicts: Verdicts) -> None:
    """Refuse the members whose inputs cannot be kept within their limits from the start."""
    values = wiring.values
    count = wiring.count
    low, high = limits_of(values, count)
    if np.isnan(low).all() and np.isnan(high).all():
        return
    start = applied(wiring.mixing, per_input(values, "Theta_0", count))
    least, most = (start + end for end in _dither_range(wiring))
    for i in range(count):
        own = Verdicts.passing(len(start))
        screen_limits(of_input_at(values, i), wiring.feedback[:, i], own)
        _screen_swing(least[:, i], most[:, i], low[:, i], high[:, i], own)
        verdicts.absorb(of_input(own, i))


def _screen_swing(least: Array, most: Array, low: Array, high: Array, verdicts: Verdicts) -> None:
    """For one input, which swings from `least` to `most` at the start, and has the limits `low` and `high`."""

    def too_wide(i: int) -> str:
        return (
            f"the dither spans {most[i] - least[i]:.4g}, which does not fit within theta_min={low[i]:g} "
            f"and theta_max={high[i]:g}; widen the limits, or lower a or omega"
        )

    def past(name: str, limit: Array, i: int) -> str:
        return (
            f"at Theta_0 the input and its dither go from {least[i]:.4g} to {most[i]:.4g}, past "
            f"{name}={limit[i]:g}; move Theta_0, or lower a or omega"
        )

    verdicts.refuse(most - least >= high - low, too_wide)
    verdicts.refuse(least < low, partial(past, "theta_min", low))
    verdicts.refuse(most > high, partial(past, "theta_max", high))

"""The resolutions at which loops run in turn. Everything is refined at once, so that no error is common to two."""

from __future__ import annotations

import numpy as np

from es.batched.group import Group, Level
from es.laws.algebra import evaluate
from es.settings import NOISE_HOLDS

_LEVELS = (
    Level(points=5, steps=16, nodes=4, terms=5, planning=0),
    Level(points=7, steps=32, nodes=5, terms=8, planning=1),
    Level(points=9, steps=48, nodes=6, terms=11, planning=2),
    Level(points=12, steps=96, nodes=8, terms=14, planning=3),
    Level(points=16, steps=192, nodes=11, terms=20, planning=4),
)

_LEVELS_WITH_FLUXES = (
    Level(points=8, steps=24, nodes=4, terms=7, planning=0),
    Level(points=10, steps=40, nodes=5, terms=11, planning=1),
    *_LEVELS[3:],
)
"""A diffusivity that follows the field multiplies the deviation by p's steepest parts, which the first grids miss."""

_LEVELS_WITH_RIPPLE = (Level(points=6, steps=20, nodes=4, terms=5, planning=0), *_LEVELS[1:])
"""A law without period means leaves a ripple in Z, so the deviation never dies away."""

_STEPS_UNDER_NOISE = (NOISE_HOLDS, 2 * NOISE_HOLDS, 4 * NOISE_HOLDS)
"""The noise jumps only where a step ends."""

_FINER_PLANS = (*_LEVELS[2:], _LEVELS[-1]._replace(nodes=15, terms=26, planning=5))
"""The error of p does not fade where its input is read: for the limits on θ, or to compare a given dither with."""

_STABLE = 2.5
"""The law's filters are stepped explicitly, which is stable while the step times their corner is below 2.78."""

_MOST_STEPS = 768


def levels_of(group: Group) -> tuple[Level, ...]:
    """For members that run together. A law that is far faster than its dither gets fewer levels, or none."""
    levels: tuple[Level, ...]
    if group.form.has_fluxes:
        levels = _LEVELS_WITH_FLUXES
    else:
        levels = _LEVELS if group.structure.equations.means else _LEVELS_WITH_RIPPLE
    conditions = group.conditions
    if conditions.noise or conditions.sensor_noise:
        with_steps = zip(levels[-4:], _STEPS_UNDER_NOISE, strict=False)
        levels = tuple(level._replace(steps=steps) for level, steps in with_steps)
    if group.given is not None:  # Its errors keep w swinging, which the coarsest grid does not follow.
        levels = levels[-len(_FINER_PLANS) :]
    if conditions.limited or group.given is not None:
        with_plans = zip(levels, _FINER_PLANS, strict=False)
        levels = tuple(plan._replace(points=level.points, steps=level.steps) for level, plan in with_plans)
    factor = max(int(np.ceil(_fastest_filter(group) / (_STABLE * levels[0].steps))), 1)
    return tuple(level._replace(steps=factor * level.steps) for level in levels if factor * level.steps <= _MOST_STEPS)


def _fastest_filter(group: Group) -> float:
    """The highest corner of the law's filters, times a period. A tenth of the members may have a higher one."""
    period = 2 * np.pi / group.values["omega"]
    corners = [np.abs(evaluate(corner, group.values)) for corner in group.structure.corners.values()]
    return float(np.quantile(np.max([np.zeros(len(group)), *corners], axis=0) * period, 0.9))

"""Fields on a rectangle, as filled contours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from bench.report.style import COLOUR_MAP, COLOURS
from solvers import Array, InputError, Values
from solvers.plane.system import PlaneSystem

if TYPE_CHECKING:
    from jaxtyping import Float

_STATIONS = np.linspace(0, 1, 121)
_LONGEST = 4.0
"""A rectangle is drawn to scale up to this ratio of its sides."""


def draw_field(
    panel: Axes, x: Float[Array, " x"], y: Float[Array, " y"], field: Float[Array, "x y"], label: str
) -> None:
    """A field as filled contours. The contours of a stream function are its streamlines."""
    filled = panel.contourf(x, y, field.T, 14, cmap=COLOUR_MAP)
    if np.ptp(field):
        panel.contour(x, y, field.T, list(filled.levels)[1:-1], colors="white", linewidths=0.3, linestyles="solid")
    bar = panel.figure.colorbar(filled, cax=panel.inset_axes((1.04, 0, 0.05, 1)))
    bar.ax.tick_params(labelsize=8)
    panel.set(xlabel="x", ylabel="y", title=label)
    panel.set_box_aspect(float(np.clip(y[-1] / x[-1], 1 / _LONGEST, _LONGEST)))
    panel.grid(False)


def draw_motion(panels: Sequence[Axes], system: PlaneSystem, member: Values) -> None:
    """The mean and the swing of the periodic field whose output is r + a sin ωt, with the sensors."""
    from solvers.plane.planning import true_motion

    plant = system.rectangle
    try:
        motion = true_motion(plant, member).motion
    except InputError:  # The loop's own reason says why there is none.
        for panel in panels:
            panel.set_axis_off()
        return
    mean, first, *_ = motion.grid.sampled(motion.field, (_STATIONS, _STATIONS))
    x, y = (side * _STATIONS for side in motion.grid.sides)
    draw_field(panels[0], x, y, mean.real, f"mean of {plant.field} at Θ = {member['r'][0]:.4g}")
    draw_field(panels[1], x, y, np.abs(first), f"amplitude of {plant.field} at ω")
    for at_x, at_y in plant.sensors(motion.grid.numbers):
        if at_x is None and at_y is None:
            continue
        ends = [side[[0, -1]] if at is None else [at, at] for at, side in ((at_x, x), (at_y, y))]
        for panel in panels:
            panel.plot(*ends, "o-", color=COLOURS[1], markersize=4, clip_on=False, zorder=3)

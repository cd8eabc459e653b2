"""The figure of a forward solve."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.report import style
from bench.report.field_figure import draw_field
from solvers import Array, Status
from solvers.forward.solution import Solution

_DRAWABLE = 1e100


def drawable_members(solution: Solution) -> Array:
    """Those whose output is within Matplotlib's range at some time."""
    return np.flatnonzero((np.abs(solution.Theta) < _DRAWABLE).any(axis=1))


def draw_solution(solution: Solution, target: Array | None, members: Array) -> Figure:
    """The first members' outputs, their distance from a `target`, and the first one's fields if they were kept."""
    shown = drawable_members(solution)[: len(style.COLOURS)]
    on_rectangle = solution.y is not None
    panels = 1 + (target is not None)
    figure, axes = style.new_figure(panels + len(solution.estimates), sharex=not on_rectangle)
    figure.set_figwidth(8)
    for i in shown:
        status = solution.verdicts.status[i]
        label = f"member {members[i]}" + (f" ({status})" if status != Status.OK else "")
        axes[0, 0].plot(solution.t[i], solution.Theta[i].clip(-_DRAWABLE, _DRAWABLE), linewidth=1, label=label)
        if target is not None:
            miss = np.abs(solution.Theta[i] - target[i]).clip(1e-17 * np.nanmax(np.abs(target[i])), _DRAWABLE)
            axes[1, 0].semilogy(solution.t[i], miss, linewidth=0.7)
    axes[0, 0].set_ylabel("output Θ")
    if len(members) > 1 or not solution.verdicts.ok.all():
        figure.legend(loc="outside upper center", ncols=4, frameon=False)
    if target is not None:
        axes[1, 0].set_ylabel("|Θ − r − a sin ωt|")
    for panel, name in zip(axes[panels:, 0], solution.estimates, strict=True):
        _draw_kept(panel, solution, name, shown[0], members[shown[0]])
    axes[-1 - on_rectangle, 0].set_xlabel("time t (s)")
    return figure


def _draw_kept(panel: Axes, solution: Solution, name: str, i: int, member: int) -> None:
    """A lumped state as a line, or a field in colour. Of a complex one, the real part."""
    reached = np.flatnonzero(np.isfinite(solution.Theta[i]))
    if solution.x is not None and solution.y is not None:
        last = i, reached[-1]
        label = f"{name} of member {member} at t = {solution.t[last]:.4g}"
        draw_field(panel, solution.x[last], solution.y[last], solution.fields[name][last], label)
        return
    reached = reached[:: len(reached) // 2000 + 1]
    t = solution.t[i, reached]
    kept = {**solution.fields, **solution.states}[name][i, reached]
    label = f"{'Re ' * np.iscomplexobj(kept)}{name} of member {member}"
    if name in solution.states or solution.length is None:
        panel.plot(t, kept.real, linewidth=1)
        panel.set_ylabel(label)
        return
    x = np.outer(solution.length[i, reached], np.linspace(0, 1, kept.shape[1]))
    times = np.broadcast_to(t[:, None], kept.shape)
    mesh = panel.pcolormesh(times, x, kept.real, shading="gouraud", cmap=style.COLOUR_MAP, rasterized=True)
    panel.figure.colorbar(mesh, ax=panel, label=label, pad=0.01)
    panel.set_ylabel("position x")
    panel.grid(False)

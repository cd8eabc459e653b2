"""The state of rest with the output at r, by Newton's method on a discretisation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from solvers.algebra import solve_each
from solvers.parameters import Array, Values, size, take
from solvers.planning import windows
from solvers.several.settings import per_input
from solvers.system.discretisation import Discretisation
from solvers.system.scales import scales, uniform_state

if TYPE_CHECKING:
    from jaxtyping import Float

_WINDOWS = 8
_MOST_STEPS = 60
_SETTLED = 1e-7
"""Newton's method doubles its digits, so a relative step of this size is the last."""


@dataclass(frozen=True)
class Rest:
    """y and the constant inputs θ. They are NaN where no state of rest was found."""

    y: Float[Array, "*members entries"]
    inputs: Float[Array, "*members inputs"]


def steady_state(grid: Discretisation, values: Values) -> Rest:
    """Solve F(y, 0, θ) = 0 for y and θ, with the output at `values["r"]`."""
    system = grid.system
    guess = uniform_state(system, values)
    rest = _newton(grid, values, Rest(grid.uniform(guess), guess[:, system.first_input :]))
    lost = np.flatnonzero(np.isnan(rest.inputs[:, 0]))
    if len(lost) and not system.linear:
        found = _newton(grid, take(values, lost), _by_planning(grid, take(values, lost)))
        rest.y[lost] = found.y
        rest.inputs[lost] = found.inputs
    return rest


def _by_planning(grid: Discretisation, values: Values) -> Rest:
    """A start for the members on which a uniform one fails, from the planner's slower search."""
    system = grid.system
    with np.errstate(all="ignore"):
        states, found = windows.at_rest(system, {**values, "a": np.zeros(size(values))}, _WINDOWS)
    y = np.zeros((size(values), grid.size))
    inputs = np.full((size(values), len(system.inputs)), np.nan)
    for member in np.flatnonzero(found).tolist():
        state = states[member]
        lumped, inputs[member] = np.split(state.lumped[:, 0].real, [len(system.states)])
        fields = [
            state.field(i, place, in_x)[0, 0].real for i in range(len(system.fields)) for place, in_x in grid.data(i)
        ]
        y[member, : len(fields) + len(lumped)] = [*fields, *lumped]
    return Rest(y, inputs)


def _newton(grid: Discretisation, values: Values, start: Rest) -> Rest:
    """Newton's method in natural units, with each member damped by itself."""
    system = grid.system
    count = size(values)
    natural = scales(system, values)
    free = grid.outputs.start  # So many entries of y come before the outputs.
    y = start.y.copy()
    y[:, grid.outputs][:, : system.input_count] = per_input(values, "r", system.input_count)
    # The outputs are known, so the inputs take their place among the unknowns.
    unknowns = np.hstack([y[:, :free], start.inputs])
    units = np.hstack([grid.units(natural)[:, :free], natural.unknowns[:, system.first_input :]])

    last_step = np.zeros_like(unknowns)
    last_length = np.full(count, np.inf)
    active = np.arange(count)
    for _ in range(_MOST_STEPS):
        y[active, :free] = unknowns[active, :free]
        found = grid.linearise(take(values, active), y[active], unknowns[active, free:])
        with np.errstate(all="ignore"):
            jacobian = np.concatenate([found.by_state[..., :free], found.by_input], axis=2) * units[active, None]
            row_sizes = np.abs(jacobian).max(axis=2, keepdims=True)
            step = -solve_each(jacobian / row_sizes, found.residual[..., None] / row_sizes)[..., 0]
            length = np.abs(step).max(axis=1)
            is_settled = length <= _SETTLED * np.abs(unknowns[active] / units[active]).max(axis=1)
        # A step after which the next would be much longer has overshot, and is halved (Deuflhard's monotonicity test).
        overshot = ~(length < 2 * last_length[active])
        last_step[active] = np.where(overshot[:, None], last_step[active] / 2, step * units[active])
        unknowns[active] += np.where(overshot[:, None], -last_step[active], last_step[active])
        failed_at_once = overshot & np.isinf(last_length[active])
        last_length[active] = np.where(overshot, last_length[active], length)
        unknowns[active[failed_at_once]] = np.nan
        is_done = ~overshot & (is_settled | system.linear)
        active = active[~failed_at_once & ~is_done]
        if not len(active):
            break
    unknowns[active] = np.nan
    y[:, :free] = unknowns[:, :free]
    return Rest(y, unknowns[:, free:])

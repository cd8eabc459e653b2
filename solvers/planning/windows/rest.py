"""The state of rest with the output at r, from which Newton's method sets out for a nonlinear plant's dither."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from solvers.parameters import Array, Values, size, take
from solvers.planning.ladder import gate
from solvers.planning.windows.basis import Expansion, Legendre
from solvers.planning.windows.grid import Drive, Grid
from solvers.planning.windows.newton import is_regular, newton
from solvers.several.settings import per_input
from solvers.system.normal_form import System
from solvers.system.scales import uniform_state

if TYPE_CHECKING:
    from jaxtyping import Num

_MOST_STEPS = 200
"""Far up an exponential, each Newton step takes only one unit off the exponent."""
_TRIALS = np.outer([1, -1], 10.0 ** np.arange(-20, 21)).ravel()
"""Offsets from the first guess of the input. Its unit is unknown where the guess gives it no effect."""
_STAGES = 16


def at_rest(system: System, values: Values, windows: int) -> tuple[list[Expansion], Array]:
    """Each member's state of rest, and whether it was found and has a DC gain."""
    grid = _held(system, values, windows, _levels(system, values))
    root = newton(grid, grid.uniform(uniform_state(system, values)), gate(0), _MOST_STEPS)
    found = root.converged & is_regular(grid, root.unknowns)
    states = grid.expansions(root.unknowns)
    for member in np.flatnonzero(~found).tolist():
        own = take(values, [member])
        # The nearest trial may lie where the output has levelled off, so the first guess itself comes first.
        if state := _by_continuation(system, own, windows, np.zeros(1)) or _by_continuation(system, own, windows):
            states[member] = state
            found[member] = True
    return states, found


def _by_continuation(system: System, values: Values, windows: int, offsets: Array = _TRIALS) -> Expansion | None:
    """For one member: let the plant settle under trial inputs, and lead the nearest output to r in stages.

    A uniform state is no start where it gives the input no effect, as with a heater's current or a flow rate.
    """
    trials = take(values, np.zeros(len(offsets), int))
    levels = uniform_state(system, trials)
    levels[:, system.first_input] += offsets
    driven = _held(_with_given_inputs(system), trials, windows, levels[:, system.first_input :])
    settled = newton(driven, driven.uniform(levels), gate(0))
    states = driven.expansions(settled.unknowns)

    measured = _held(system, trials, windows, _levels(system, trials))
    unknowns = measured.fit_each(states)
    outputs = measured.outputs(unknowns)[..., 0].real
    usable = settled.converged & is_regular(measured, unknowns)
    distances = np.abs(outputs[:, 0] - _levels(system, values)[:, 0])
    nearest = np.where(usable, distances, np.inf).argmin()
    return _led(system, values, states[nearest], outputs[nearest]) if usable[nearest] else None


def _led(system: System, values: Values, state: Expansion, outputs: Array) -> Expansion | None:
    """The state after its `outputs` are led to their targets in equal stages, unless one of them fails."""
    for targets in np.linspace(outputs, _levels(system, values)[0], _STAGES + 1)[1:]:
        grid = _held(system, values, len(state.weights), targets[None])
        root = newton(grid, grid.fit_each([state]), gate(0))
        if not (root.converged & is_regular(grid, root.unknowns))[0]:
            return None
        (state,) = grid.expansions(root.unknowns)
    return state


def _held(system: System, values: Values, windows: int, outputs: Num[Array, "members outputs"]) -> Grid:
    """A grid that has only the mean, for constant outputs."""
    drive = Drive(rates=np.zeros((size(values), 1), complex), targets=outputs[..., None])
    return Grid(system, values, Legendre(), windows, drive)


def _levels(system: System, values: Values) -> Num[Array, "members outputs"]:
    """The outputs at rest. The one beside a complex input's is zero."""
    levels = per_input(values, "r", system.input_count)
    return np.pad(levels, ((0, 0), (0, len(system.outputs) - system.input_count)))


@cache
def _with_given_inputs(system: System) -> System:
    """The system whose outputs are its inputs: to plan for it is to ask how the plant responds."""
    return replace(system, outputs=system.inputs)

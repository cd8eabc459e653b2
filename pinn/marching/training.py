"""Train a batch of networks, each at its own resolution. The compiled functions are written for one member.

Neither the number of windows nor the size of the batch enters compiled code: a call marches one leg of a few
windows, and the host calls again for the members that have further to go.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pinn.ensemble import Ensemble
from pinn.marching.equation import Equation
from pinn.marching.network import MarchingNetwork, TiedNetwork, UntiedNetwork
from pinn.marching.window import Basis, Window, join, split
from solvers.parameters import Array, Values

LEG = 4
"""Windows to a call."""
CAPACITIES = (32, 96, 160)
"""Harmonics that a nonlinear member has room for. It moves up when its highest ones come alive."""
_STATIONS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Trained:
    """A batch of networks: one with the members on its leading axes if it is tied, else one for each member."""

    networks: TiedNetwork | list[UntiedNetwork]
    harmonics: Array

    def __getitem__(self, member: int) -> MarchingNetwork:
        if isinstance(self.networks, list):
            return self.networks[member]
        return jax.tree.map(lambda array: np.array(array[member]), self.networks)

    def field(self, stations: Array) -> Array:
        """The solution, as the `Field` that `Sideways.read` takes."""
        field = np.zeros((len(self.harmonics), len(stations), 2, self.harmonics.max()), complex)
        if isinstance(self.networks, list):
            for rows, network, count in zip(field, self.networks, self.harmonics, strict=True):
                rows[..., :count] = network.harmonics(stations)
        else:
            step = max(_STATIONS_AT_ONCE // len(field), 1)
            for i in range(0, len(stations), step):
                field[:, i : i + step] = self.networks.harmonics(stations[i : i + step])
        return field


@cache
def _tied(equation: Equation) -> Callable[..., Any]:
    def respond(seed: Any, level: Any, parameters: Any, width: Any) -> Any:
        basis = Basis.draw(seed, level, equation.order)
        window = Window(equation, 2, basis, parameters, 0.0, width)
        weights = window.fit_linear(np.eye(equation.order)[..., None] * [1.0, 1.0, 0.0, 0.0])
        return basis.layer, join(basis.whitening @ weights[:, equation.order :]), join(window.gain(weights))

    return respond


@cache
def _leg(equation: Equation) -> Callable[..., Any]:
    def march(seed: Any, level: Any, parameters: Any, width: Any, first: Any, inherited: Any, live: Any) -> Any:
        basis, order, room = Basis.draw(seed, level, equation.order), equation.order, len(live)
        # The gate and the last harmonic alternate, so that the difference of two levels shows their effect.
        last = room - 16 * (1 - level % 2) if room == CAPACITIES[-1] else room
        gate = jnp.where(np.arange(room) < last, 3e-15 - 2e-15 * (level % 2), np.inf)

        def advance(state: tuple[Any, Any], index: Any) -> Any:
            inherited, live = state
            window = Window(equation, room, basis, parameters, index * width, width)
            if equation.linear:
                weights = window.fit_linear(inherited[None])[0]
            else:
                weights, live = window.fit(inherited, live, gate)
            own = weights.at[order:].set(basis.whitening @ weights[order:])
            return (inherited + window.gain(weights), live), own

        (inherited, live), stack = jax.lax.scan(advance, (split(inherited), live), first + np.arange(LEG))
        return basis.layer, join(stack), join(inherited), live

    return march


class Trainer:
    """Trains up to `count` networks at a time for one equation, on `device`."""

    def __init__(self, equation: Equation, count: int, device: str | None) -> None:
        self.equation = equation
        self.rooms = (2,) if equation.linear else CAPACITIES
        lanes = 8 if equation.uniform else 4 if equation.linear else 1
        self.ensembles = {room: Ensemble(count, 4e4 * room, device, lanes) for room in self.rooms}
        self.device = self.ensembles[self.rooms[0]].kind

    def __call__(self, values: Values, level: Array, windows: Array) -> Trained:
        """One network for each member. Each `level` has a hidden layer of its own; `windows` is a multiple of `LEG`."""
        equation, problem = self.equation, self.equation.problem
        table, length = problem.table(values), problem.plant.evaluate(problem.length, values).astype(float)
        width = length / windows
        inputs = (values["seed"].astype(np.uint32), level.astype(np.int32), table, width)
        start = equation.start(table) * (width[:, None] ** np.arange(equation.order))[..., None]
        extent = (values["omega"], length, windows)
        if equation.uniform:
            layer, response, gain = self.ensembles[2].map(_tied(equation), *inputs)
            return Trained(TiedNetwork(layer, *extent, start[..., :2], response, gain), np.full(len(table), 2))
        networks = [
            UntiedNetwork(layer, *(np.array(column[i]) for column in extent), stack)
            for i, (layer, stack) in enumerate(self._march(inputs, start, windows))
        ]
        return Trained(networks, np.array([network.stack.shape[-1] for network in networks]))

    def _march(self, inputs: tuple[Array, ...], start: Array, windows: Array) -> list[tuple[Any, Array]]:
        """Each member's hidden layer and weights. It stops once they are not finite."""
        count, most = len(start), self.rooms[-1]
        inherited = np.pad(start[..., :most], ((0, 0), (0, 0), (0, max(most - 3, 0))))
        live = (inherited != 0).any(axis=1) | (np.arange(most) < 2)
        done, rooms = np.zeros(count, int), np.full(count, self.rooms[0])
        layers: list[Any] = [None] * count
        legs: list[list[Array]] = [[] for _ in range(count)]
        for room, larger in zip(self.rooms, (*self.rooms[1:], None), strict=True):
            while len(active := np.flatnonzero((rooms == room) & (done < windows))):
                layer, stack, after, alive = self.ensembles[room].map(
                    _leg(self.equation),
                    *(column[active] for column in (*inputs, done)),
                    inherited[active, :, :room],
                    live[active, :room],
                )
                kept = np.ones(len(active), bool)
                if larger:
                    kept = ~alive[:, -2:].any(axis=1)
                    rooms[active[~kept]] = larger
                members = active[kept]
                inherited[members, :, :room], live[members, :room] = after[kept], alive[kept]
                done[members] = np.where(np.isfinite(after[kept]).all((1, 2)), done[members] + LEG, windows[members])
                for row, member in zip(np.flatnonzero(kept), members, strict=True):
                    legs[member].append(stack[row])
                    layers[member] = layers[member] or type(layer)(
                        layer.frequencies[row], layer.phases[row], layer.order
                    )
        used = most - live[:, ::-1].argmax(axis=1)
        return [(layer, _stacked(*member)) for layer, *member in zip(layers, legs, windows, used, strict=True)]


def _stacked(legs: list[Array], windows: int, harmonics: int) -> Array:
    """The legs as one array of `harmonics`; NaN for a member that did not finish."""
    shape = (windows, legs[0].shape[1], harmonics)
    if LEG * len(legs) < windows:
        return np.broadcast_to(np.nan + 0j, shape)
    stack = np.zeros(shape, complex)
    for i, leg in enumerate(legs):
        stack[LEG * i : LEG * (i + 1), :, : leg.shape[-1]] = leg[..., :harmonics]
    return stack

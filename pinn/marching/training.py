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
from solvers.parameters import Array, Values, chunks
from solvers.planning.ladder import gate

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
        return _member(self.networks, member)

    def field(self, stations: Array) -> Array:
        """The solution, as the `Field` that `Sideways.read` takes."""
        field = np.zeros((len(self.harmonics), len(stations), 2, self.harmonics.max()), complex)
        if isinstance(self.networks, list):
            for rows, network, count in zip(field, self.networks, self.harmonics, strict=True):
                rows[..., :count] = network.harmonics(stations)
        else:
            for chunk in chunks(len(stations), max(_STATIONS_AT_ONCE // len(field), 1)):
                field[:, chunk] = self.networks.harmonics(stations[chunk])
        return field


@cache
def _tied(equation: Equation) -> Callable[..., Any]:
    def respond(seed: Any, level: Any, parameters: Any, width: Any) -> Any:
        basis = Basis.draw(seed, level, equation.order)
        window = Window(equation, 2, basis, parameters, 0.0, width)
        # A unit of each C in harmonics 0 and 1, and then the source alone.
        causes = np.eye(equation.order + equation.has_source, equation.order + 1)
        weights = window.fit_linear(causes[:, :-1, None] * [1.0, 1.0, 0.0, 0.0], causes[:, -1])
        gain = jnp.pad(window.gain(weights), ((0, 0), (0, int(equation.has_source)), (0, 0)))
        return basis.layer, join(basis.whitening @ weights[:, equation.order :]), join(gain)

    return respond


@cache
def _leg(equation: Equation) -> Callable[..., Any]:
    def march(seed: Any, level: Any, parameters: Any, width: Any, first: Any, inherited: Any, live: Any) -> Any:
        basis, order, room = Basis.draw(seed, level, equation.order), equation.order, len(live)
        # The gate and the last harmonic alternate, so that the difference of two levels shows their effect.
        last = room - 16 * (1 - level % 2) if room == CAPACITIES[-1] else room
        gates = jnp.where(np.arange(room) < last, gate(level), np.inf)

        def advance(state: tuple[Any, Any], index: Any) -> Any:
            inherited, live = state
            window = Window(equation, room, basis, parameters, index * width, width)
            if equation.linear:
                weights = window.fit_linear(inherited[None], np.ones(1))[0]
            else:
                weights, live = window.fit(inherited, live, gates)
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
        table = problem.table(values)
        length = problem.plant.system.evaluate(problem.length, values).astype(float)
        width = length / windows
        inputs = (values["seed"].astype(np.uint32), level.astype(np.int32), table, width)
        start = equation.start(table) * (width[:, None] ** np.arange(equation.order))[..., None]
        omega = values["omega"]
        if equation.uniform:
            layer, response, gain = self.ensembles[2].map(_tied(equation), *inputs)
            if equation.has_source:
                start = np.hstack([start, np.broadcast_to([1, 0, 0], (len(table), 1, 3))])
            tied = TiedNetwork(layer, omega, length, windows, start[..., :2], response, gain)
            return Trained(tied, np.full(len(table), 2))
        layer, legs, harmonics = self._march(inputs, start, windows)
        networks = [
            UntiedNetwork(_member(layer, i), omega[i], length[i], windows[i], _stacked(legs[i], windows[i], count))
            for i, count in enumerate(harmonics)
        ]
        return Trained(networks, harmonics)

    def _march(self, inputs: tuple[Array, ...], start: Array, windows: Array) -> tuple[Any, list[list[Array]], Array]:
        """The hidden layers, each member's weights leg by leg while they are finite, and its count of harmonics."""
        count, most = len(start), self.rooms[-1]
        inherited = np.pad(start[..., :most], ((0, 0), (0, 0), (0, max(most - 3, 0))))
        live = (inherited != 0).any(axis=1) | (np.arange(most) < 2)
        done, rooms, layers = np.zeros(count, int), np.full(count, self.rooms[0]), None
        legs: list[list[Array]] = [[] for _ in range(count)]
        for room, larger in zip(self.rooms, (*self.rooms[1:], 0), strict=True):
            while len(active := np.flatnonzero((rooms == room) & (done < windows))):
                arguments = (*inputs, done, inherited[..., :room], live[:, :room])
                layer, stack, after, alive = self.ensembles[room].map(_leg(self.equation), *_member(arguments, active))
                layers = layers or layer  # The first call has every member.
                crowded = alive[:, -2:].any(axis=1) & bool(larger)
                rooms[active[crowded]] = larger
                for row in np.flatnonzero(~crowded):
                    i = active[row]
                    legs[i].append(stack[row])
                    inherited[i, :, :room], live[i, :room] = after[row], alive[row]
                    done[i] = done[i] + LEG if np.isfinite(after[row]).all() else windows[i]
        return layers, legs, most - live[:, ::-1].argmax(axis=1)


def _member(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda array: np.array(array[index]), tree)


def _stacked(legs: list[Array], windows: int, harmonics: int) -> Array:
    """The legs as one array of `harmonics`; NaN for a member that did not finish."""
    shape = (windows, legs[0].shape[1], harmonics)
    if LEG * len(legs) < windows:
        return np.broadcast_to(np.nan + 0j, shape)
    stack = np.zeros(shape, complex)
    for i, leg in enumerate(legs):
        stack[LEG * i : LEG * (i + 1), :, : leg.shape[-1]] = leg[..., :harmonics]
    return stack

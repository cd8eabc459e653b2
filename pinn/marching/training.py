"""Train a batch of networks, each at its own resolution, by calling the compiled `legs`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

import jax
import numpy as np

from pinn.ensemble import Ensemble
from pinn.marching.equation import Equation
from pinn.marching.legs import Leg, Position, Setup, leg, tied_fit
from pinn.marching.network import MarchingNetwork, SineLayer, TiedNetwork, UntiedNetwork
from solvers.parameters import Array, Values, chunks
from solvers.planning.contour import Strip
from solvers.planning.ladder import gate

_REAL_ROOMS = (32, 96, 160)
_COMPLEX_ROOMS = (96, 512)
"""The numbers of harmonics for which code is compiled. A member moves up when its highest ones come alive."""
_MOST_REAL_HARMONICS = (144, _REAL_ROOMS[-1])
_MOST_COMPLEX_HARMONICS = (448, _COMPLEX_ROOMS[-1])
"""At even and at odd levels, so that the difference of two levels shows the effect of the limit."""
_BYTES_PER_HARMONIC = 4e4
_STATIONS_AT_ONCE = 2**15

Tree = TypeVar("Tree")


@dataclass(frozen=True)
class Trained:
    """A batch of networks: one with the members on its leading axes if it is tied, else one for each member.

    Attributes:
        crowded: the members that use every harmonic that they may.
        singular: those that were given up, because their solution runs into a singularity.
    """

    networks: TiedNetwork | list[UntiedNetwork]
    harmonics: Array
    crowded: Array
    singular: Array

    def __getitem__(self, member: int) -> MarchingNetwork:
        if isinstance(self.networks, list):
            return self.networks[member]
        return _taken(self.networks, member)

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


class Trainer:
    """Trains up to `count` networks at a time for one equation, on `device`."""

    def __init__(self, equation: Equation, count: int, device: str | None) -> None:
        self.equation = equation
        self._count = count
        self._choice = device
        self._ensembles: dict[int, Ensemble] = {}
        self._real_rooms = (2,) if equation.linear else _REAL_ROOMS
        self.device = self._ensemble(self._real_rooms[0]).kind

    def _ensemble(self, room: int) -> Ensemble:
        if room not in self._ensembles:
            # Nonlinear members take different numbers of steps, so on the CPU they do not share a call.
            lanes = 8 if self.equation.uniform else 4 if self.equation.linear else 1
            self._ensembles[room] = Ensemble(self._count, _BYTES_PER_HARMONIC * room, self._choice, lanes)
        return self._ensembles[room]

    def __call__(self, values: Values, level: Array, windows: Array, steep: bool = False) -> Trained:
        """One network for each member. Each `level` has a hidden layer of its own; `windows` is a multiple of `LEG`.

        If the dithers are `steep`, the residual is sampled at complex times.
        """
        equation = self.equation
        problem = equation.problem
        length = problem.plant.system.evaluate(problem.length, values).astype(float)
        setup = Setup(values["seed"].astype(np.uint32), level.astype(np.int32), problem.table(values), length / windows)
        in_window_units = setup.width[:, None, None] ** np.arange(equation.order)[:, None]
        start = equation.form.start(setup.parameters) * in_window_units
        if equation.uniform:
            return self._tied(setup, start, values["omega"], length, windows)

        rooms = _COMPLEX_ROOMS if steep else self._real_rooms
        march = _March(equation, setup, start, windows, rooms[-1], steep)
        for room in rooms:
            march.advance_in(room, self._ensemble(room))
        return march.trained(values["omega"], length)

    def _tied(self, setup: Setup[Array], start: Array, omega: Array, length: Array, windows: Array) -> Trained:
        count = len(start)
        fit = self._ensemble(2).map(tied_fit(self.equation), setup)
        if self.equation.form.has_source:
            start = np.hstack([start, np.broadcast_to([1, 0, 0], (count, 1, 3))])
        network = TiedNetwork(fit.layer, omega, length, windows, start[..., :2], fit.response, fit.gain)
        nobody = np.zeros(count, bool)
        return Trained(network, np.full(count, 2), crowded=nobody, singular=nobody)


class _March:
    """A batch of members on their way from x = 0 to the input, with room for `most` harmonics."""

    def __init__(
        self, equation: Equation, setup: Setup[Array], start: Array, windows: Array, most: int, steep: bool
    ) -> None:
        count = len(start)
        self.equation = equation
        self.setup = setup
        self.windows = windows
        self.most = most
        self.steep = steep
        self.done = np.zeros(count, int)
        self.inherited = np.zeros((count, equation.order, most), complex)
        self.inherited[..., :3] = start[..., :most]
        self.live = (self.inherited != 0).any(axis=1) | (np.arange(most) < 2)
        self.allowed = np.take(_MOST_COMPLEX_HARMONICS if steep else _MOST_REAL_HARMONICS, setup.level % 2)
        gates = np.array([gate(level) for level in setup.level])
        self.gates = np.where(np.arange(most) < self.allowed[:, None], gates[:, None], np.inf)
        self.shifts = np.zeros(count)
        self.singular = np.zeros(count, bool)
        self.going = np.ones(count, bool)
        self.layers: SineLayer | None = None
        self.legs: list[list[Array]] = [[] for _ in range(count)]
        self.strips: list[Strip] = []
        if steep:
            members = zip(setup.parameters, setup.width * windows, setup.level, strict=True)
            self.strips = [Strip(equation.form, *member) for member in members]
            for member in range(count):
                self._move_line(member, _COMPLEX_ROOMS[0])

    def advance_in(self, room: int, ensemble: Ensemble) -> None:
        """Take each member as far as it gets with so many harmonics."""
        fits = np.ones(len(self.going), bool)
        while len(active := np.flatnonzero(self.going & fits)):
            here = Position(self.done[active], self.inherited[active, :, :room], self.live[active, :room])
            arguments = _taken(self.setup, active), here, self.gates[active, :room], self.shifts[active]
            legs: Leg[Array] = ensemble.map(leg(self.equation, self.steep), *arguments)
            self.layers = self.layers or legs.layer  # The first call has every member.
            fits[active] = ~legs.end.live[:, -2:].any(axis=1) | (room == self.most)
            for row in np.flatnonzero(fits[active]):
                self._accept(active[row], legs.weights[row], Position(*(entry[row] for entry in legs.end)))

    def _accept(self, member: int, weights: Array, end: Position[Array]) -> None:
        room = len(end.live)
        self.legs[member].append(weights)
        self.done[member] = end.window
        self.inherited[member, :, :room] = end.inherited
        self.live[member, :room] = end.live
        self.going[member] = end.window < self.windows[member] and np.isfinite(end.inherited).all()
        if self.steep and self.going[member]:
            self._move_line(member, room)
            self.singular[member] = self.strips[member].is_closing
            self.going[member] = not self.singular[member]

    def _move_line(self, member: int, room: int) -> None:
        width = self.setup.width[member]
        state = self.inherited[member, :, :room] / width ** np.arange(self.equation.order)[:, None]
        self.strips[member].measure(self.done[member] * width, state)
        self.shifts[member] = self.strips[member].shift

    def trained(self, omega: Array, length: Array) -> Trained:
        assert self.layers is not None
        harmonics = self.most - self.live[:, ::-1].argmax(axis=1)
        networks = []
        for i, windows in enumerate(self.windows):
            stack = _stacked(self.legs[i], windows, harmonics[i])
            networks.append(UntiedNetwork(_taken(self.layers, i), omega[i], length[i], windows, stack))
        return Trained(networks, harmonics, crowded=harmonics >= self.allowed - 1, singular=self.singular)


def _taken(tree: Tree, members: int | Array) -> Tree:
    """A copy of the members at an index, from each array."""
    return jax.tree.map(lambda array: np.array(array[members]), tree)  # type: ignore[no-any-return]


def _stacked(legs: list[Array], windows: int, harmonics: int) -> Array:
    """The legs as one array of `harmonics`; NaN for a member that did not finish."""
    per_leg, weights, _ = legs[0].shape
    shape = (windows, weights, harmonics)
    if per_leg * len(legs) < windows:
        return np.broadcast_to(np.nan + 0j, shape)
    stack = np.zeros(shape, complex)
    for i, own in enumerate(legs):
        stack[per_leg * i : per_leg * (i + 1), :, : own.shape[-1]] = own[..., :harmonics]
    return stack

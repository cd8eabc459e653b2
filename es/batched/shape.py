"""What a stage reads and writes, how much there is of each, and where it stands in memory."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

from es.batched.scheme import Number, Weights

TIME, SINE, COSINE, THETA, COMMAND, H_HAT, INPUT, STIFFNESS, ROOM, STATES = range(10)
"""The first rows: t, sin ωt and cos ωt; and the results Θ, Z, Ĥ, the deviation of θ, the stiffness over that of the
modes, and the room to the plant's limits. The modes, the plant's states and the law's follow, and then a `Layout`."""

MAP, MIDDLE, SCALE, PLACES = range(4)
"""The first numbers that the members share: the address of a user's map, the middle of the range of r, and 2 over its
width. The places of the grid follow, and then the `Matrices`."""


class Variables(NamedTuple):
    """What each of the `Steps` takes: as symbols, as their counts, as lanes or as arrays.

    Attributes:
        clock: t, sin ωt and cos ωt.
        lumped: the deviations of the plant's states.
        law: the law's states, of which the running integrals come last. `pasts` are those a period ago.
        draws: the random number of each noisy sensor.
        command: Z, U and the term that takes an integrating plant's drift out.
        measured: Θ and y.
        planned, moved: entries of p that have one value, and U ∂/∂r of the first of those.
        deviations, integrals: the deviations of the fields at fixed places, and of the plant's integrals over ξ.
        place, planned_here, moved_here, deviations_here: ξ at one place of the grid, and the same as before there.
    """

    clock: Any
    lumped: Any
    law: Any
    pasts: Any
    draws: Any
    constants: Any
    command: Any
    measured: Any
    planned: Any
    moved: Any
    deviations: Any
    integrals: Any
    place: Any
    planned_here: Any
    moved_here: Any
    deviations_here: Any


def apply_formula(formula: Callable[..., tuple[Number, ...]], known: Variables) -> tuple[Number, ...]:
    return formula(*(value for part in known for value in part))


class Steps(NamedTuple):
    """The formulas, in the order in which they are needed: as expressions, or as functions of the `Variables`.

    Attributes:
        command: gives `Variables.command`.
        integrands, data: give the deviations of the integrands at one place, and of the data at the ends.
        output: gives Θ.
        lumped: gives Ĥ, the deviation of θ, and the rates of the plant's states and the law's.
        point: gives the stiffness, the room, the source of each field and then each flux, at one place.
    """

    command: Any
    integrands: Any
    data: Any
    output: Any
    lumped: Any
    point: Any


class Layout(NamedTuple):
    """Where the later rows start.

    Attributes:
        forcing, euler, total: the `Sums` of each state.
        weights: the `Weights` of each mode, and then those of all other states. Of a pair of modes, the first has
            the real parts and the second the imaginary ones.
    """

    pasts: int
    draws: int
    constants: int
    forcing: int
    euler: int
    total: int
    weights: int
    end: int


class Matrices(NamedTuple):
    """Where those of `Modes` start among the shared numbers. Each is stored row by row."""

    reading: int
    gathering: int
    quadrature: int


class Shape(NamedTuple):
    """The sizes for which a stage is generated.

    Attributes:
        counts: of the `Variables`.
        data: how many the ends have.
        points, places: of the grid, and where its fields are read.
        terms: of the Chebyshev series in r.
        calls_map: whether y comes from a user's function.
        fluxes: how many fields have one.
        pairs: of modes that turn into each other. They come first.
        sweeps: how often the data at the ends are found from the fields, which they in turn complete.
    """

    counts: Variables
    data: int
    points: int
    places: int
    terms: int
    calls_map: bool
    fluxes: int
    pairs: int
    sweeps: int

    @property
    def fields(self) -> int:
        return int(self.counts.moved_here)

    @property
    def modes(self) -> int:
        return self.fields * self.points

    @property
    def read(self) -> int:
        """How many values of w are read."""
        return int(self.counts.deviations + self.counts.deviations_here * self.places)

    @property
    def gathered(self) -> int:
        """How many values of the sources and the fluxes make up the rates of the modes."""
        return (self.fields + self.fluxes) * self.places

    @property
    def layout(self) -> Layout:
        counts = self.counts
        states = self.modes + counts.lumped + counts.law
        weights = (self.modes + 1) * len(Weights._fields)
        lengths = [STATES + states, counts.pasts, counts.draws, counts.constants, states, states, states, weights]
        return Layout(*accumulate(lengths))

    @property
    def matrices(self) -> Matrices:
        lengths = [PLACES + self.places, self.read * (self.modes + self.data), self.modes * self.gathered]
        return Matrices(*accumulate(lengths))

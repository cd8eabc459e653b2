"""One stage of a step in plain XLA, for a GPU. Every array of the members has them on its last axis.

What `es.batched.stage` unrolls over the points of the grid is a product of matrices here, so that a stage is a few
kernels at any resolution.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from es.batched.functions import chebyshev_basis
from es.batched.records import Members, NonlinearJob
from es.batched.scheme import Number
from es.batched.shape import MIDDLE, PLACES, SCALE, Shape, Steps, Variables, apply_formula
from es.batched.stage_order import Fields, rates_of
from solvers.parameters import Array

if TYPE_CHECKING:
    from jaxtyping import Float


class Grid(NamedTuple):
    """A job's `numbers` as arrays: the middle of the range of r, 2 over its width, ξ, and the matrices of `Modes`."""

    middle: Float[Array, " 1"]
    scale: Float[Array, " 1"]
    places: Float[Array, "places 1"]
    reading: Float[Array, "read modes_and_data"]
    gathering: Float[Array, "modes gathered"]
    quadrature: Float[Array, " points"]

    @classmethod
    def of(cls, shape: Shape, job: NonlinearJob) -> Grid:
        _, places, reading, gathering, quadrature = np.split(job.numbers, [PLACES, *shape.matrices])
        return cls(
            middle=job.numbers[[MIDDLE]],
            scale=job.numbers[[SCALE]],
            places=places[:, None],
            reading=reading.reshape(shape.read, -1),
            gathering=gathering.reshape(shape.modes, -1),
            quadrature=quadrature,
        )


class Seen(NamedTuple):
    """What a stage gives besides the rates: the `SIGNALS`, the stiffness, the room, and the law's integrals."""

    signals: Float[jax.Array, "*times signals members"]
    stiffness: Float[jax.Array, "*times members"]
    room: Float[jax.Array, "*times members"]
    integrals: Float[jax.Array, "*times integrals members"]

    def at(self, times: Array | int) -> Seen:
        """Some of those that a scan has stacked."""
        return Seen(*(part[times] for part in self))


def stacked(rows: Iterable[Number], count: int) -> Float[jax.Array, "rows members"]:
    """A formula's results, of which some may be plain numbers."""
    return jnp.stack([jnp.broadcast_to(row, (count,)) for row in rows])


class Stage(NamedTuple):
    """An `AbstractStage` on arrays, while it is traced.

    Attributes:
        table: `NonlinearJob.tables` at this instant.
        clock, pasts, draws: as in `Variables`.
    """

    steps: Steps
    shape: Shape
    grid: Grid
    members: Members
    table: Float[Array, "nodes coefficients"]
    states: Float[jax.Array, "states members"]
    clock: Sequence[Number]
    pasts: Float[jax.Array, "integrals members"]
    draws: Sequence[Number]

    def rates(self) -> tuple[Float[jax.Array, "states members"], Seen]:
        states = self.states
        count = states.shape[1]
        (*signals, stiffness, room), mode_rates, lumped_rates = rates_of(self)
        integrals = states[len(states) - self.shape.counts.pasts :]
        rates = jnp.concatenate([jnp.asarray(mode_rates), stacked(lumped_rates, count)])
        return rates, Seen(stacked(signals, count), stiffness, room, integrals)

    def stored(self) -> Variables:
        shape = self.shape
        _, lumped, law = jnp.split(self.states, [shape.modes, shape.modes + shape.counts.lumped])
        return Variables(*([0.0] * count for count in shape.counts))._replace(
            clock=self.clock,
            lumped=lumped,
            law=law,
            pasts=self.pasts,
            draws=self.draws,
            constants=self.members.constants,
        )

    def with_motion(self, known: Variables) -> tuple[Variables, Fields]:
        shape = self.shape
        counts = shape.counts
        Z, U, _ = known.command
        basis, basis_rate = chebyshev_basis((Z - self.grid.middle) * self.grid.scale, U * self.grid.scale, shape.terms)
        series = (self.table.T @ self.members.blend).reshape(-1, shape.terms, len(Z))

        def summed(polynomials: Sequence[Number]) -> Number:
            return sum(series[:, term] * polynomial for term, polynomial in enumerate(polynomials))

        planned = summed(basis)
        moved = summed(basis_rate)
        known = known._replace(planned=planned[: counts.planned], moved=moved[: counts.moved])
        moved_here = moved[counts.planned :][: counts.moved_here * shape.places]
        return known, Fields(planned[counts.planned :], moved_here, deviations=[])

    def with_deviation(self, known: Variables, fields: Fields, data: Sequence[Number]) -> tuple[Variables, Fields]:
        shape = self.shape
        reading = self.grid.reading
        # Each sweep has the same product with the modes, which XLA computes once.
        read: Number = reading[:, : shape.modes] @ self.states[: shape.modes]
        for i, datum in enumerate(data):
            read = read + reading[:, shape.modes + i, None] * datum
        known = known._replace(deviations=read[: shape.counts.deviations])
        fields = fields._replace(deviations=read[shape.counts.deviations :])
        integrands = self._at_all_places(self.steps.integrands, known, fields)
        return known._replace(integrals=[self.grid.quadrature @ own[: shape.points] for own in integrands]), fields

    def called_map(self, Theta: Number) -> Number:
        raise TypeError("a map that is a Python function runs on the cpu only")

    def on_grid(self, known: Variables, fields: Fields) -> tuple[Number, Number, Number]:
        shape = self.shape
        stiffness, room, *parts = self._at_all_places(self.steps.point, known, fields)
        # At the ends only the fluxes count, and a source need not even be finite.
        is_inside = np.arange(shape.places)[:, None] < shape.points
        sources = [jnp.where(is_inside, source, 0.0) for source in parts[: shape.fields]]
        mode_rates = self.grid.gathering @ jnp.concatenate([*sources, *parts[shape.fields :]])
        return stiffness[: shape.points].max(axis=0, initial=0.0), room[: shape.points].min(axis=0), mode_rates

    def _at_all_places(
        self, formula: Callable[..., tuple[Number, ...]], known: Variables, fields: Fields
    ) -> list[jax.Array]:
        """The results of a formula for one place, each with the places on its first axis."""
        on_grid = (self.shape.places, self.states.shape[1])
        planned, moved, deviations = (jnp.asarray(own).reshape(len(own) // on_grid[0], *on_grid) for own in fields)
        here = known._replace(
            place=[self.grid.places], planned_here=planned, moved_here=moved, deviations_here=deviations
        )
        return [jnp.broadcast_to(result, on_grid) for result in apply_formula(formula, here)]

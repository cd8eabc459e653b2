"""One run of a group of loops, at one resolution."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from es.batched import functions, march, records, stage
from es.batched.form import SWING, ExplicitForm
from es.batched.formulas import Formulas, diffusivity_key, formulas_of, stage_address
from es.batched.lattice import Lattice, lattices
from es.batched.modes import modes_of
from es.batched.records import Job, Members, Results, Work
from es.batched.reference import Reference, at_phases, reference
from es.batched.stage import Shape
from es.devices import Offload
from es.field.starting import at_rest
from es.laws.structure import Structure
from es.objective import Objective
from es.settings import period_count
from solvers.parameters import Array, Values, take
from solvers.plant.description import Plant
from solvers.runtime import tracing, vectors
from solvers.runtime.codegen import specialise
from solvers.runtime.hardware import across_threads
from solvers.runtime.vectors import WIDTH
from solvers.system.discretisation import Discretisation, discretise
from solvers.system.normal_form import Term

Span = tuple[float, float]

_CUTS = (np.array([0, 1, 2, 4, 8, 16, 24]) / 32, np.arange(3) / 3, np.arange(2) / 2, np.arange(2) / 2)
"""How the first half steps of a run are cut further. After the jump at the start, the field changes like √t."""


class Level(NamedTuple):
    """A resolution.

    Attributes:
        points, steps: of the grid, and in a period.
        nodes, terms: on which p is planned in each parameter that varies, and in r.
        planning: the resolution of that plan.
    """

    points: int
    steps: int
    nodes: int
    terms: int
    planning: int


@dataclass(frozen=True)
class Group:
    """Loops whose grids have the same matrices.

    Attributes:
        values: their settings, and the constants of the law by the names of their symbols.
        rest_points: the points that resolve each one's state of rest.
        offload: the GPU that takes their large runs, if any.
    """

    plant: Plant
    form: ExplicitForm
    law: Structure
    objective: Objective
    values: Values
    rest_points: Array
    offload: Offload | None = None

    def __getitem__(self, members: Array | slice) -> Group:
        return replace(self, values=take(self.values, members), rest_points=self.rest_points[members])

    def __len__(self) -> int:
        return len(self.rest_points)

    @property
    def dither_keys(self) -> tuple[str, ...]:
        return (*self.plant.system.keys, "omega", "a")


@cache
def _march() -> Callable[..., None]:
    return specialise(march, "", (functions, records, stage, tracing, vectors)).march  # type: ignore[no-any-return]


@np.errstate(all="ignore")
def simulate(group: Group, span: Span, level: Level, keep: bool = False) -> Results:
    """Run the loops, with p over a `span` of the operating point. `keep` asks for Θ at every step."""
    system = group.plant.system
    periods = period_count(group.values).astype(np.intp)
    results = Results.blank(len(group), int(periods.max()), level.steps, keep)
    for lattice in lattices(group.values, group.dither_keys, level.nodes):
        terms = 2 if system.linear else level.terms
        motion = reference(group.plant, lattice.nodes, span, terms, level.planning, 2 * level.points + 1)
        # Lanes wait for their longest run, so members of one length go together. The last fills the spare lanes.
        order = np.argsort(periods[lattice.members], kind="stable")
        order = np.pad(order, (0, -len(order) % WIDTH), mode="edge")
        members = lattice.members[order]
        _run(group[members], Lattice(members, lattice.nodes, lattice.weights[order]), motion, span, level, results)
    return results


def _run(group: Group, lattice: Lattice, motion: Reference, span: Span, level: Level, results: Results) -> None:
    values = group.values
    formulas = formulas_of(group.form, group.law, group.objective.expression)
    grid = discretise(group.plant.system, level.points)
    typical = {**take(values, [len(group) // 2]), "r": np.array([sum(span) / 2])}
    modes = modes_of(group.form, grid, typical, formulas.read)

    edges, half_steps = _opening(level.steps)
    phases = np.interp(np.arange(2 * len(edges) - 1) / 2, np.arange(len(edges)), edges)
    places = group.form.places(grid.points)
    shape = Shape(
        formulas.counts,
        len(group.form.data),
        level.points,
        len(places),
        motion.lumped.shape[1],
        group.objective.expression is None,
    )
    leading = [group.objective.address, sum(span) / 2, 2 / (span[1] - span[0])]
    gpu = group.offload.take(len(group)) if group.offload and not results.course.size else None
    job = Job(
        stage=0 if gpu else stage_address(formulas, shape),
        numbers=np.concatenate([leading, places, modes.reading.ravel(), modes.gathering.ravel()]),
        layout=shape.layout,
        integrals=formulas.counts.pasts,
        decay=np.append(modes.decay, 0.0),
        clock=np.column_stack([phases, np.sin(2 * np.pi * phases), np.cos(2 * np.pi * phases)]),
        regular=2 * np.flatnonzero(half_steps >= 0),
        half_steps=half_steps,
        tables=_tables(formulas, motion, places, typical, phases),
    )

    command, deviation = _start(group, grid, modes.on_points, lattice.weights, motion, span)
    fields = len(modes.on_points)
    known = {**values, "Theta_0": command, "Theta": values["Theta_0"]}
    known["y"] = group.objective.at(values, values["Theta_0"][:, None])[:, 0]
    known |= {diffusivity_key(field): own for field, own in enumerate(modes.diffusivity)}
    members = Members(
        start=np.vstack([modes.analysis @ deviation[:fields], deviation[fields:], formulas.starts(known)]).copy("C"),
        constants=formulas.constants(known),
        blend=np.ascontiguousarray(lattice.weights.T, float),
        period=(2 * np.pi / values["omega"])[None],
        periods=period_count(values).astype(np.intp),
        targets=lattice.members,
    )
    if gpu:
        from es.batched import xla

        xla.march(gpu, formulas, shape, job, members, results)
        return
    kernel = _march()
    across_threads(lambda i, j: kernel(job, members, Work.of(job), results, i, j), len(group), WIDTH)


@cache
def _opening(steps: int) -> tuple[Array, Array]:
    """The edges of the first period's steps as shares of it, and which half step of a later period each is, or −1."""
    pieces = [number + (_CUTS[number] if number < len(_CUTS) else np.zeros(1)) for number in range(2 * steps + 1)]
    edges = np.concatenate(pieces)
    return edges / (2 * steps), np.where(edges % 1 == 0, edges, -1).astype(np.intp)


def _tables(formulas: Formulas, motion: Reference, places: Array, typical: Values, phases: Array) -> Array:
    """`Job.tables`. The members agree with the `typical` one on the places at which fields are read."""
    system = motion.system
    rows = []
    for entry in formulas.planned:
        place = entry.place if isinstance(entry, Term) else None
        rows.append(motion.harmonics(entry, places if place is None else system.evaluate(place, typical)))
    harmonics = np.concatenate(rows, axis=2).swapaxes(1, 2)
    if system.linear:  # The dither then passes through on its own, and only its start matters.
        harmonics = harmonics[..., :1]
    signals = at_phases(harmonics, phases)
    return np.ascontiguousarray(np.moveaxis(signals, -1, 0)).reshape(len(phases), len(signals), -1)


def _start(
    group: Group, grid: Discretisation, on_points: Array, weights: Array, motion: Reference, span: Span
) -> tuple[Array, Array]:
    """Z at t = 0, and the deviation of the fields on the points and of the states, with the members last."""
    system, values = grid.system, group.values
    resting = np.flatnonzero(values["primed"] == 0)

    def at_start(harmonics: Array) -> Array:
        """Of shape (Chebyshev coefficients in r, rows, resting members)."""
        return np.asarray(np.tensordot(harmonics.real.sum(axis=-1), weights[resting], (0, 1)))

    def at(series: Array, r: Array) -> Array:
        return np.asarray(chebyshev.chebval(2 * (r - span[0]) / (span[1] - span[0]) - 1, series, tensor=False))

    command = np.array(values["Theta_0"])
    deviation = np.zeros((len(on_points) + len(system.states), len(group)))
    if not len(resting):
        return command, deviation
    own = take(values, resting)
    r = own["Theta_0"]
    if system.front:
        # As in `Actuation.matching_start`: the motion at Z has the energy of the front at rest.
        swing = at_start(motion.harmonics(SWING, grid.points))[:, 0] / system.evaluate(system.front.latent, own)
        slope = chebyshev.chebder(swing, scl=2 / (span[1] - span[0]))
        for _ in range(12):
            r = np.clip(r, *span)
            r = r - (r + at(swing, r) - own["Theta_0"]) / np.maximum(1 + at(slope, r), 0.1)
        command[resting] = r
    unknowns = np.concatenate([motion.harmonics(Term(i), grid.points) for i in range(system.first_input)], axis=2)
    places = np.append(on_points, [block.start for block in grid.blocks[len(system.fields) :]]).astype(np.intp)
    rest = at_rest(grid, own, group.rest_points[resting])
    deviation[:, resting] = rest[:, places].T - at(at_start(unknowns), r)
    if system.front:  # Its state is the energy, which has been matched.
        deviation[-1] = 0.0
    return command, deviation

"""One run of a group of loops, at one resolution."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from es.batched import functions, march, records, scheme, shape, stage
from es.batched.formulas import Formulas, formulas_of, stage_address
from es.batched.given import with_given
from es.batched.group import Group, Level, Span
from es.batched.lattice import Lattice, lattices
from es.batched.modes import modes_of
from es.batched.records import NonlinearJob, Results, Work
from es.batched.reference import Reference, at_phases, reference
from es.batched.shape import Shape
from es.batched.starting import members_of
from es.settings import NOISE_HOLDS, period_count
from solvers.parameters import Array, Values, chunks, take
from solvers.runtime import tracing, vectors
from solvers.runtime.codegen import specialise
from solvers.runtime.hardware import across_threads
from solvers.runtime.vectors import WIDTH
from solvers.system.discretisation import discretise
from solvers.system.normal_form import Term

_CUTS = (np.array([0, 1, 2, 4, 8, 16, 24]) / 32, np.arange(3) / 3, np.arange(2) / 2, np.arange(2) / 2)
"""How the first half steps of a run are cut further. After the jump at the start, the field changes like √t."""

_MOST_DRAWS = 2**23
"""Random numbers that are held at once."""


@cache
def _march() -> Callable[..., None]:
    uses = (functions, records, scheme, shape, stage, tracing, vectors)
    return specialise(march, "", uses).march  # type: ignore[no-any-return]


@np.errstate(all="ignore")
def simulate(group: Group, span: Span, level: Level, keep: bool = False) -> Results:
    """Run loops that agree in their `shared_columns`, with p over a `span` of r. `keep` asks for Θ at every step."""
    formulas = formulas_of(group.form, group.structure, group.objective.expression, group.given is not None)
    periods = period_count(group.values).astype(np.intp)
    results = Results.blank(len(group), int(periods.max()), level.steps, keep)
    terms = 2 if group.plant.system.linear else level.terms
    draws_each = len(formulas.streams) * NOISE_HOLDS * int(periods.max())
    at_once = max(_MOST_DRAWS // draws_each, WIDTH) if draws_each else len(group)
    for lattice in lattices(group.values, group.dither_keys, level.nodes):
        motion = reference(group.plant, lattice.nodes, span, terms, level.planning, 2 * level.points + 1)
        if group.given is not None:
            motion = with_given(motion, group.given)
        # Lanes wait for their longest run, so members of one length go together. The last fills the spare lanes.
        order = np.argsort(periods[lattice.members], kind="stable")
        for chunk in chunks(len(order), at_once):
            own = np.pad(order[chunk], (0, -len(order[chunk]) % WIDTH), mode="edge")
            part = Lattice(lattice.members[own], lattice.nodes, lattice.weights[own])
            _run(group[part.members], formulas, part, motion, level, results)
    return results


def _run(group: Group, formulas: Formulas, lattice: Lattice, motion: Reference, level: Level, results: Results) -> None:
    form = group.form
    low, high = motion.span
    grid = discretise(form.system, level.points)
    typical = {**take(group.values, [len(group) // 2]), "r": np.array([(low + high) / 2])}
    modes = modes_of(form, grid, typical, formulas.read)
    places = form.places(grid.points)
    sizes = Shape(
        counts=formulas.counts,
        data=len(form.data),
        points=level.points,
        places=len(places),
        terms=motion.lumped.shape[1],
        calls_map=group.objective.expression is None,
        fluxes=sum(flux != 0 for flux in form.fluxes),
        pairs=modes.pairs,
        # More at each level, so that their error shows between two.
        sweeps=(level.points + 1) // 2 if form.has_implicit_data else 1,
    )

    edges, half_steps = _opening(level.steps)
    phases = np.interp(np.arange(2 * len(edges) - 1) / 2, np.arange(len(edges)), edges)
    leading = [group.objective.address, (low + high) / 2, 2 / (high - low)]
    gpu = group.offload.take(len(group)) if group.offload and not results.course.size else None
    job = NonlinearJob(
        stage=0 if gpu else stage_address(formulas, sizes),
        numbers=np.concatenate([leading, places, modes.reading.ravel(), modes.gathering.ravel(), modes.quadrature]),
        layout=sizes.layout,
        integrals=formulas.counts.pasts,
        streams=len(formulas.streams),
        pairs=modes.pairs,
        decay=np.append(modes.decay, 0.0),
        clock=np.column_stack([phases, np.sin(2 * np.pi * phases), np.cos(2 * np.pi * phases)]),
        holds=np.floor(phases * NOISE_HOLDS + 1e-9).astype(np.intp),
        regular=2 * np.flatnonzero(half_steps >= 0),
        half_steps=half_steps,
        tables=_tables(formulas, motion, places, typical, phases),
    )
    members = members_of(group, formulas, grid, modes, lattice, motion)
    if gpu:
        from es.batched import xla

        xla.march(gpu, formulas, sizes, job, members, results)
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
    """`NonlinearJob.tables`. The members agree with the `typical` one on the places at which fields are read."""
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

"""What each member brings to a run: its states at t = 0, its constants and its noise."""

from __future__ import annotations

import numpy as np
from numpy.polynomial import chebyshev

from es.batched.chunked import in_chunks
from es.batched.form import SWING
from es.batched.formulas import Formulas, diffusivity_key
from es.batched.group import Group, Span
from es.batched.lattice import Lattice
from es.batched.modes import Modes
from es.batched.records import Members
from es.batched.reference import Reference
from es.field.actuation import PLACES_FOR_BOUNDS, bounds_within
from es.field.starting import at_rest
from es.laws.conditions import DRAWS
from es.settings import NOISE_HOLDS, period_count, unit_noise
from solvers import collocation
from solvers.parameters import Array, take
from solvers.system.discretisation import Discretisation

_NEWTON_STEPS = 12


def members_of(
    group: Group, formulas: Formulas, grid: Discretisation, modes: Modes, lattice: Lattice, motion: Reference
) -> Members:
    """The `group` holds the members of the `lattice`, in its order."""
    values = group.values
    periods = period_count(values).astype(np.intp)
    command, deviation = _start(group, grid, modes.on_points, lattice.weights, motion)
    draws = _draws(values["seed"], periods.max(), formulas.streams)

    known = dict(values)
    if group.conditions.limited:
        known["Z_low"], known["Z_high"] = _bounds(group, lattice.weights, motion)
        command[np.isnan(known["Z_low"])] = np.nan  # It starts outside its limits, which the stiff solver reports.
    known["Theta_0"] = command
    known["Theta"] = values["Theta_0"]
    known["y"] = group.objective.at(values, values["Theta_0"][:, None])[:, 0]
    known |= {diffusivity_key(field): own for field, own in enumerate(modes.diffusivity)}
    known |= {DRAWS[stream].name: draws[row] for row, stream in enumerate(formulas.streams)}
    of_fields, of_states = np.split(deviation, [len(modes.on_points)])
    return Members(
        start=np.vstack([modes.analysis @ of_fields, of_states, formulas.starts(known)]).copy("C"),
        constants=formulas.constants(known),
        draws=draws,
        blend=np.ascontiguousarray(lattice.weights.T, float),
        period=(2 * np.pi / values["omega"])[None],
        periods=periods,
        targets=lattice.members,
    )


def _draws(seeds: Array, periods: int, streams: tuple[int, ...]) -> Array:
    """`Members.draws`, with a further period for the instant at which the last one ends."""
    if not streams:
        return np.zeros((0, len(seeds)))
    distinct_seeds, kinds = np.unique(seeds, return_inverse=True)
    drawn = np.empty((len(distinct_seeds), (periods + 1) * NOISE_HOLDS, len(streams)))
    for kind, seed in enumerate(distinct_seeds):
        for column, stream in enumerate(streams):
            drawn[kind, :, column] = unit_noise(seed, periods + 1, stream)
    return np.ascontiguousarray(drawn.reshape(len(drawn), -1)[kinds].T)


def _bounds(group: Group, weights: Array, motion: Reference) -> Array:
    """The least and the greatest Z at which each member's θ stays within its limits, as in `Actuation.bounds`."""
    system = group.plant.system
    fractions = np.linspace(0, 1, PLACES_FOR_BOUNDS)
    low, high = motion.span
    series = motion.lumped[:, :, len(system.states)]
    harmonics = collocation.chebyshev_basis(fractions, series.shape[1]) @ series  # (nodes, fractions, harmonics)
    middles = np.ascontiguousarray(harmonics[..., 0].real)
    swings = np.abs(harmonics[..., 1:]).sum(axis=2)
    bounds = np.empty((2, len(group)))

    def work(own: slice) -> None:
        values = take(group.values, own)
        # On a front the mean flux is zero, and `gain_error` acts on the speed.
        middle = weights[own] @ middles / (1 + values["gain_error"][:, None]) + values["input_offset"][:, None]
        bounds[:, own] = bounds_within(values, low + fractions * (high - low), middle, weights[own] @ swings)

    in_chunks(work, len(group))
    return bounds


def _start(
    group: Group, grid: Discretisation, on_points: Array, weights: Array, motion: Reference
) -> tuple[Array, Array]:
    """Z at t = 0, and the deviation of the fields on the points and of the states, with the members last."""
    system = grid.system
    command = np.array(group.values["Theta_0"])
    deviation = np.zeros((len(on_points) + len(group.form.lumped), len(group)))
    resting = np.flatnonzero(group.values["primed"] == 0)
    if not len(resting):
        return command, deviation
    values = take(group.values, resting)

    def series_at_start(harmonics: Array) -> Array:
        """Of shape (Chebyshev coefficients in r, rows, resting members)."""
        return np.asarray(np.tensordot(harmonics.real.sum(axis=-1), weights[resting], (0, 1)))

    if system.front:
        latent = system.evaluate(system.front.latent, values)
        swing = series_at_start(motion.harmonics(SWING, grid.points))[:, 0] / latent
        command[resting] = _matching_start(swing, values["Theta_0"], motion.span)
    unknowns = np.concatenate([motion.harmonics(term, grid.points) for term in group.form.stepped], axis=2)
    planned = _summed(series_at_start(unknowns), command[resting], motion.span)
    of_states = [grid.reading(term, values).block.start for term in group.form.lumped]
    rest = at_rest(grid, values, group.rest_points[resting])
    deviation[:, resting] = rest[:, [*on_points, *of_states]].T - planned
    if system.front:  # Its state is the energy, which has been matched.
        deviation[-1] = 0.0
    return command, deviation


def _matching_start(swing: Array, position: Array, span: Span) -> Array:
    """As in `Actuation.matching_start`: the Z whose motion has the energy of a front at rest at `position`."""
    slope = chebyshev.chebder(swing, scl=2 / (span[1] - span[0]))
    r = position
    for _ in range(_NEWTON_STEPS):
        r = np.clip(r, *span)
        r = r - (r + _summed(swing, r, span) - position) / np.maximum(1 + _summed(slope, r, span), 0.1)
    return r


def _summed(series: Array, r: Array, span: Span) -> Array:
    """Each member's Chebyshev series at its own r."""
    low, high = span
    return np.asarray(chebyshev.chebval(2 * (r - low) / (high - low) - 1, series, tensor=False))

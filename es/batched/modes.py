"""A `Discretisation` in the eigenvectors of its highest derivatives, with the conditions at the ends solved."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from es.batched.form import Entry, ExplicitForm
from solvers import collocation
from solvers.parameters import Array, Values
from solvers.plant.notation import t
from solvers.system.discretisation import Discretisation
from solvers.system.normal_form import Term, xi
from solvers.system.scales import uniform_state

if TYPE_CHECKING:
    from jaxtyping import Float, Int


class Modes(NamedTuple):
    """The modes only decide what a step treats exactly, so those of one member serve others like it.

    Attributes:
        on_points: where the values on the points, of the fields and their velocities, stand in the grid's y.
        analysis: takes those values to the modes.
        gathering: takes each field's source and then each flux, at each place, to the rates of the modes.
        reading: takes the modes, and then the data at the ends, to each term that is read, at each place.
        quadrature: the weights of the points in an integral over ξ.
        decay: the rate at which each mode decays, with each field at its `diffusivity`.
        pairs: so many of the first modes come in twos, as the real and imaginary parts of one that turns. So do
            their rates of `decay`.
    """

    on_points: Int[Array, " modes"]
    analysis: Float[Array, "modes modes"]
    gathering: Float[Array, "modes gathered"]
    reading: Float[Array, "read modes_and_data"]
    quadrature: Float[Array, " points"]
    decay: Float[Array, " modes"]
    diffusivity: Float[Array, " fields"]
    pairs: int


def modes_of(form: ExplicitForm, grid: Discretisation, values: Values, read: Sequence[Entry]) -> Modes:
    """For a batch of one, about its uniform state at the operating point r. Raises `LinAlgError` if there are none."""
    system = form.system
    count = len(grid.points)
    fields = range(len(form.distributed))
    places = form.places(grid.points)
    on_points = np.concatenate([grid.reading(term, values).block.start + np.arange(count) for term in form.distributed])
    unknowns = np.union1d(np.arange(grid.blocks[form.fields[-1]].stop), on_points)

    def matrix(term: Term) -> Array:
        block, _, weights = grid.reading(term, values)
        if term.in_t:
            block = slice(block.start, block.start + count)
            weights = collocation.interpolation(grid.points, places)
        elif term.place is None:
            weights = grid.basis(term.unknown, places, term.in_x)
        whole = np.zeros((weights.shape[-2], grid.size))
        whole[:, block] = weights
        return whole[:, unknowns]

    conditions = [
        sum(system.evaluate(weight, values) * matrix(term) for term, weight in weights.items())
        for weights in form.weights
    ]
    # From the values on the points and the data at the ends, to all the fields' unknowns.
    completion = np.linalg.inv(np.vstack([np.eye(grid.size)[np.ix_(on_points, unknowns)], *conditions]))

    diffusivities = _diffusivities(form, grid, values)
    highest = [matrix(form.highest(field))[:count] for field in fields]
    principal = np.vstack([sum(own[field, :, None] * highest[field] for field in fields) for own in diffusivities])
    poles, vectors = np.linalg.eig(principal @ completion[:, : len(on_points)])
    decay, vectors, pairs = _in_real_terms(poles, vectors)
    completion[:, : len(on_points)] = completion[:, : len(on_points)] @ vectors

    own = diffusivities[fields, fields]
    strongest = own[fields, np.abs(own).argmax(axis=1)]
    gauss = collocation.gauss(count)
    quadrature = gauss.weights @ collocation.interpolation(grid.points, gauss.points)
    content = quadrature @ matrix(Term(0))[:count]
    reading = np.vstack([matrix(entry) if isinstance(entry, Term) else content for entry in read]) @ completion
    analysis = np.linalg.inv(vectors)
    by_field = analysis.T.reshape(len(fields), count, -1)
    of_sources = [np.eye(len(places), count) @ own for own in by_field]
    differentiation = collocation.differentiation(places)
    of_fluxes = [differentiation[:count].T @ own for own, flux in zip(by_field, form.fluxes, strict=True) if flux != 0]
    gathering = np.vstack(of_sources + of_fluxes).T
    return Modes(on_points, analysis, gathering, reading, quadrature, decay, strongest, pairs)


def _in_real_terms(poles: Array, vectors: Array) -> tuple[Array, Array, int]:
    """`Modes.decay`, the real vectors of the modes, and `Modes.pairs`.

    If a + ib belongs to the pole λ, the field x·a + y·b moves as (x + iy)′ = conj(λ)·(x + iy). A mode that would
    grow is taken to decay as fast, and the difference is left to the forcing.
    """
    turning = np.flatnonzero(poles.imag > 0)
    plain = np.flatnonzero(poles.imag == 0)
    decay = np.abs(poles.real)
    decay_of_pairs = np.column_stack([decay[turning], poles.imag[turning]]).ravel()
    vectors_of_pairs = np.stack([vectors.real[:, turning], vectors.imag[:, turning]], axis=2).reshape(len(vectors), -1)
    return np.append(decay_of_pairs, decay[plain]), np.hstack([vectors_of_pairs, vectors.real[:, plain]]), len(turning)


def _diffusivities(form: ExplicitForm, grid: Discretisation, values: Values) -> Float[Array, "fields fields points"]:
    """The coefficient in the rate of each field or velocity of the highest derivative of each."""
    system = form.system
    levels = uniform_state(system, values)
    variables = {xi.name: grid.points[None], t.name: np.zeros((1, 1))}
    for name, term in system.terms.items():
        variables[name.name] = levels[:, term.unknown, None] * (term.in_x == term.in_t == 0)
    count = len(form.distributed)
    expressions = [form.diffusivity(row, column) for row, column in product(range(count), repeat=2)]
    return np.reshape(system.evaluate_all(expressions, values, variables), (count, count, -1))

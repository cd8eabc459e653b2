"""Systems, high orders, cascades and models as ordinary differential equations, for general-purpose integrators.

With z = (y, signals), a linear plant is y′ = `matrix`·z. For a nonlinear one, `matrix`·z stacks each term of its
equations at the collocation points, and `point_rates` gives the fields' rates from those.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev
from scipy.linalg import cdf2rdf

from bench.peers.forward.lines import Lines, collocate, is_scalar
from solvers import Array, collocation
from solvers.forward.mol.elimination import eliminate
from solvers.forward.mol.models import table_of
from solvers.forward.problem import Problem, evaluator
from solvers.linear.lines import delays
from solvers.linear.realisation import realised
from solvers.runtime.symbolic import sp
from solvers.system.discretisation import discretise
from solvers.system.normal_form import System, Term, xi

_MOST_CANCELLED = 100.0
"""Modes this much larger than the signal cancel each other, and the values on the grid then serve better."""


@dataclass(frozen=True)
class Ordinary:
    """A plant under its dither. Θ = `readout`·z.

    Attributes:
        harmonics: of each signal, of shape (signals, harmonics).
        points: where a nonlinear plant is collocated; empty for a linear one.
    """

    problem: Problem
    matrix: Array
    start: Array
    readout: Array
    harmonics: Array
    points: Array

    def output(self, y: Array) -> Array:
        """Θ from y at the problem's times."""
        states = len(self.start)
        direct = self.readout[states:] @ self.harmonics
        turns = np.exp(1j * self.problem.signal.omega * self.problem.times)
        return np.asarray(y @ self.readout[:states] + np.polynomial.polynomial.polyval(turns, direct).real)


def discretised(problem: Problem, resolution: int) -> Lines | Ordinary:
    """The plant on so many points in each field, or a model reduced to that order."""
    if is_scalar(problem.plant):
        return collocate(problem, resolution)
    return _linear(problem, resolution) if problem.system.time_invariant else _nonlinear(problem, resolution)


def _input_harmonics(problem: Problem) -> Array:
    return np.array([curve.table[0, :, 0] for curve in problem.inputs])


def _linear(problem: Problem, resolution: int) -> Ordinary:
    """A peer gets every advantage: the conditions eliminated, a delay as a shift of phase, and the exact start."""
    system = problem.system
    omega = problem.signal.omega
    values = problem.as_batch()
    pencil = realised(system, values, resolution)
    size = pencil.source.shape[1]
    A, B, C, D = eliminate(table_of(pencil, np.zeros(size)), size)

    inputs = _input_harmonics(problem)
    inputs[:, 1] *= np.exp(-1j * omega * delays(system, values).span[0])
    # What drives the plant: the inputs, a constant for the sources, and no impulse.
    drives = np.vstack([inputs, [1, 0], [0, 0]])
    powers = np.array([0, 1j * omega]) ** np.arange(len(B))[:, None]
    forcing, direct = (np.einsum("pk,dk,pdi->ki", powers, drives, matrix) for matrix in (B, D))
    mean = direct[0, 0].real - C[0] @ np.linalg.solve(A, forcing[0].real)

    # In modes, each scaled to its share of the output, an integrator's tolerance means what it should.
    poles, vectors = np.linalg.eig(A)
    modal, basis = cdf2rdf(poles, vectors / np.abs(C[0] @ vectors))
    swing = np.linalg.solve(1j * omega * np.eye(len(A)) - A, forcing[1])
    if np.abs(np.linalg.solve(basis, swing)).max() > _MOST_CANCELLED * problem.signal.size / problem.units.unknowns[-1]:
        modal = A
        basis = np.eye(len(A))
    tone = np.linalg.solve(basis, forcing[1])
    start = np.linalg.solve(basis, swing).real
    matrix = np.column_stack([modal, 0 * start, tone.real, -tone.imag])
    readout = np.append(C[0] @ basis, [mean, direct[1, 0].real, -direct[1, 0].imag])
    one_cosine_sine = np.array([[1, 0], [0, 1], [0, -1j]])
    return Ordinary(problem, matrix, start, readout, one_cosine_sine, np.empty(0))


@cache
def point_terms(system: System) -> dict[sp.Symbol, Term]:
    """The terms from which the rates at a point follow."""
    return {
        name: term for name, term in system.terms.items() if not term.in_t and sp.Tuple(*system.equations).has(name)
    }


@cache
def point_rates(system: System) -> tuple[tuple[sp.Symbol, ...], list[sp.Expr]]:
    """The arguments, and each field's rate. The fields must be of first order in t."""
    names = {term: name for name, term in system.terms.items()}
    rates = [names[Term(field, in_t=1)] for field in range(len(system.fields))]
    solved = [-row.subs(rate, 0) / row.diff(rate) for row, rate in zip(system.equations, rates, strict=True)]
    return (*point_terms(system), xi, *system.symbols), solved


def _nonlinear(problem: Problem, count: int) -> Ordinary:
    """Rectangular collocation (Driscoll and Hale, IMA J. Numer. Anal. 36, 2016). The conditions must be linear."""
    system = problem.system
    points = discretise(system, count).points
    fields = len(system.fields)
    inputs = len(system.inputs)
    firsts = np.cumsum([0, *(count + field.order for field in system.fields)])
    width = firsts[-1] + inputs + 1

    def reading(term: Term) -> Array:
        """A term from all Chebyshev coefficients, followed by the inputs and a constant 1."""
        places = points if term.place is None else np.array([float(term.place)])
        matrix = np.zeros((len(places), width))
        if term.unknown >= fields:
            matrix[:, firsts[-1] + term.unknown - fields] = 1
        else:
            first, last = firsts[term.unknown : term.unknown + 2]
            derivative = chebyshev.chebder(np.eye(last - first), term.in_x, scl=2)
            matrix[:, first:last] = collocation.chebyshev_basis(places, len(derivative)) @ derivative
        return matrix

    def linear_form(row: sp.Expr) -> Array:
        held = [name for name in system.terms if row.has(name)]
        parts = (*(row.diff(name) for name in held), row.xreplace(dict.fromkeys(held, sp.S.Zero)))
        *factors, constant = evaluator(system, parts)(0.0, 0.0, *problem.p)
        form = sum(factor * reading(system.terms[name])[0] for factor, name in zip(factors, held, strict=True))
        return np.asarray(form + constant * np.eye(width)[-1])

    # z determines the coefficients, since the conditions hold.
    known = np.vstack([*(reading(Term(field)) for field in range(fields)), np.eye(width)[firsts[-1] :]])
    constraints = np.vstack([known, *map(linear_form, system.conditions)])
    lift = np.linalg.solve(constraints, np.eye(width, len(known)))
    matrix = np.vstack([reading(term) for term in point_terms(system).values()]) @ lift
    start = np.concatenate([curve.at(points) for curve in problem.start.values])
    harmonics = _input_harmonics(problem)
    harmonics = np.vstack([harmonics, np.eye(1, harmonics.shape[1])])
    return Ordinary(problem, matrix, start, linear_form(system.outputs[0]) @ lift, harmonics, points)

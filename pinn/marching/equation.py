"""All that the fast path is told of a plant: the equation, solved for ∂ₓᵐu = g, and the data at x = 0."""

from __future__ import annotations

from functools import cache

import jax.numpy as jnp

from solvers.planning.problem import Sideways, periodic_problem
from solvers.planning.solved import solved
from solvers.plant.notation import omega
from solvers.runtime.clock import compiling
from solvers.runtime.printing import array_function


class Equation:
    """Solving for the highest derivative scales each row of the residual, which Gauss–Newton needs.

    Attributes:
        terms, start, radians, read, has_source: those of `Solved`.
        highest, partials: g, and its derivatives by the terms, of `Solved.arguments`, for JAX.
        uniform: whether the equation is linear with constant coefficients.
    """

    def __init__(self, problem: Sideways) -> None:
        form = solved(problem)
        self.problem = problem
        self.order = problem.order
        self.linear = problem.linear
        self.uniform = periodic_problem(problem.plant).uniform
        self.terms = form.terms
        self.start = form.start
        self.radians = form.radians
        self.read = form.read
        self.has_source = form.has_source
        self.highest = array_function(form.arguments, form.g, jnp)
        self.partials = array_function(form.arguments, form.partials, jnp)
        self.omega_column = problem.symbols.index(omega)


@cache
@compiling()
def equation_of(problem: Sideways) -> Equation:
    """The problem's `Equation`, made once."""
    return Equation(problem)

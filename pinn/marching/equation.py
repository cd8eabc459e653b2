"""All that the fast path is told of a plant: the equation, solved for ∂ₓᵐu = g, and the data at x = 0."""

from __future__ import annotations

from functools import cache

import jax.numpy as jnp

from solvers.planning.problem import Sideways, periodic_problem
from solvers.planning.solved import solved
from solvers.runtime.clock import compiling
from solvers.runtime.printing import array_function
from solvers.runtime.symbolic import sp


class Equation:
    """The `Solved` form, for JAX. Solving for the highest derivative scales the residual, which Gauss–Newton needs.

    Attributes:
        terms: the orders in (x, t) of the derivatives that g takes.
        highest, partials: g, and its derivatives by the terms, as functions of `Solved.arguments`.
        uniform: whether the equation is linear with constant coefficients.
        description: all that decides the compiled training, which is kept on disk under it.
    """

    def __init__(self, problem: Sideways) -> None:
        self.problem = problem
        self.description = sp.srepr((problem.residual, problem.start, problem.symbols, problem.linear))
        self.form = solved(problem)
        self.order = problem.order
        self.linear = problem.linear
        self.uniform = periodic_problem(problem.plant).uniform
        self.terms = self.form.terms
        self.highest = array_function(self.form.arguments, self.form.g, jnp)
        self.partials = array_function(self.form.arguments, self.form.partials, jnp)


@cache
@compiling()
def equation_of(problem: Sideways) -> Equation:
    """The problem's `Equation`, made once."""
    return Equation(problem)

"""All that the network is told of a plant: the equation, solved for ∂ₓᵐu = g, and the data at x = 0."""

from __future__ import annotations

from functools import cache

import jax.numpy as jnp

from solvers.planning.problem import Sideways
from solvers.planning.solved import solved
from solvers.plant.notation import omega, x
from solvers.runtime.clock import compiling
from solvers.runtime.printing import array_function


class Equation:
    """Solving for the highest derivative scales each row of the residual, which Gauss–Newton needs.

    Attributes:
        terms, start, radians: those of `Solved`.
        highest, partials: g, and its derivatives by the terms, of (*terms, x, t, *parameters), for JAX.
        uniform: whether the equation is linear with constant coefficients.
    """

    def __init__(self, problem: Sideways) -> None:
        form = solved(problem)
        self.problem, self.order, self.linear = problem, problem.order, problem.linear
        self.terms, self.start, self.radians = form.terms, form.start, form.radians
        self.uniform = self.linear and not form.g.has(x)
        self.highest = array_function(form.arguments, form.g, jnp)
        self.partials = array_function(form.arguments, form.partials, jnp)
        self.omega_column = problem.symbols.index(omega)


@cache
@compiling()
def equation_of(problem: Sideways) -> Equation:
    """The problem's `Equation`, made once."""
    return Equation(problem)

"""Structure that lets a solver take a fast path. A `System` has each of these only where it applies."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from solvers.plant.notation import u, u_x
from solvers.runtime.symbolic import sp

COLDEST = -1.0
"""A melting front is stable only while the liquid's temperature, in units of `Front.degree`, stays above this."""


class EndForm(NamedTuple):
    """`value·u + slope·u_x + constant` at one end of the domain; the coefficients hold parameters only."""

    value: sp.Expr
    slope: sp.Expr
    constant: sp.Expr

    @property
    def expression(self) -> sp.Expr:
        return self.value * u + self.slope * u_x + self.constant


@dataclass(frozen=True)
class ScalarForm:
    """One real field of order 1 or 2 in x, with linear conditions, the input at the far end and the output at x = 0.

    The wanted output then completes the data at x = 0, so the dither can be marched from there to the input. Only
    a `Front` has its input on the left: there `left` equals θ, `right` equals 0, and `output` is not read.

    Attributes:
        residual: the equation, in `notation.FIELD`, the physical x, t and the parameters.
        rate: what it gives for its highest derivative in t.
        left, right, output: equal to 0, θ and Θ. An equation of first order has no `left`.
    """

    residual: sp.Expr
    rate: sp.Expr
    order: int
    time_order: int
    left: EndForm | None
    right: EndForm
    output: EndForm


class DelayKernel(NamedTuple):
    """Transport at unit speed. Θ is the mean of θ(t − σ) under the weight `density`, or θ(t − length) without one."""

    density: sp.Expr | None


class Front(NamedTuple):
    """The Stefan problem: u_t = diffusivity·u_xx, −conductivity·u_x(0) = θ, u(s) = melting, s′ = −mobility·u_x(s).

    With w = (u − melting)/`degree`, the energy `latent`·(s + ∫w dx) integrates θ.
    """

    diffusivity: sp.Expr
    conductivity: sp.Expr
    melting: sp.Expr
    mobility: sp.Expr

    @property
    def degree(self) -> sp.Expr:
        """The rise in temperature that holds as much heat as melting takes."""
        return self.diffusivity / self.mobility

    @property
    def latent(self) -> sp.Expr:
        """The heat that melts a unit of length."""
        return self.conductivity / self.mobility

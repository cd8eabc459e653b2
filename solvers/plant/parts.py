"""The differences of structure between plants. Numerical code may branch on a part, never on a plant."""

from __future__ import annotations

from typing import TYPE_CHECKING

import sympy as sp

from solvers.parameters import NON_NEGATIVE, POSITIVE, Parameter
from solvers.plant.notation import EndForm, parse, sigma, symbol, t, u, u_x, u_xx
from solvers.status import InputError

if TYPE_CHECKING:
    from solvers.plant.description import Plant

LENGTH = Parameter("D", 1.0, "length of the domain", POSITIVE)


class Part:
    """The plain structure: a fixed domain 0 < x < D, the input at x = D and the output at x = 0.

    Attributes:
        length: the domain's length, an expression in the parameters and t; None where it is a state.
        schedule: what the dither of a linear plant depends on besides time: "" or the boundary position "s".
    """

    parameters: tuple[Parameter, ...] = (LENGTH,)
    length: sp.Expr | None = symbol("D")
    input_side = "right"
    linear = True
    schedule = ""
    time_order = 1

    def attach(self, plant: Plant) -> None:
        """Read the part's own expressions, and refuse a plant that does not fit it."""
        if plant.time_order > self.time_order:
            raise InputError("u_tt is an unsupported order here: use u_t, or the plain wave with part=BoundaryDamper()")

    def describe(self) -> str:
        """The structure in a few words, for `espinn plants`."""
        return ""

    def _require(self, fits: bool, statement: str) -> None:
        if not fits:
            raise InputError(f"{type(self).__name__} is for the plant {statement}")


def _is(form: EndForm | None, expression: sp.Expr) -> bool:
    return form is not None and form.expression == expression


def _vanishes(form: EndForm | None, expression: sp.Expr) -> bool:
    return form is not None and not (form.expression / expression).has(u, u_x)


class DelayLine(Part):
    """Transport at unit speed: u(D − σ, t) = θ(t − σ).

    Without a `kernel`, Θ(t) = θ(t − D). With one, an expression in `sigma` and the parameters, Θ is the mean of
    θ(t − σ) over 0 < σ < D under that weight, which need not be normalised. It is parsed into `density`.
    """

    def __init__(self, kernel: str | None = None) -> None:
        self.kernel = kernel
        self.density: sp.Expr | None = None

    def attach(self, plant: Plant) -> None:
        fits = plant.time_order == 1 and plant.rate == u_x and _is(plant.right, u) and _is(plant.output, u)
        self._require(fits, "u_t = u_x with u = theta on the right")
        if self.kernel is not None:
            self.density = parse("the kernel", self.kernel, (sigma, *plant.symbols))

    def describe(self) -> str:
        return "delay line" + (f", weighted by {self.kernel}" if self.kernel else "")


class BoundaryDamper(Part):
    """A string whose driven end absorbs waves: θ′ = U + S′ − c₀ (u_x − S_x) at x = D.

    Each round trip multiplies free waves by (1 − c₀)/(1 + c₀). The dither needs the slope S_x as well as S.
    """

    parameters = (
        LENGTH,
        Parameter("c0", 1.0, "gain of the boundary damper; 1 reflects nothing", NON_NEGATIVE),
    )
    time_order = 2

    def attach(self, plant: Plant) -> None:
        fits = plant.time_order == 2 and plant.rate == u_xx and _vanishes(plant.left, u_x)
        fits = fits and _is(plant.right, u) and _is(plant.output, u)
        self._require(fits, "u_tt = u_xx with u_x = 0 on the left and u = theta on the right")

    def describe(self) -> str:
        return "boundary damper c0"


class PrescribedBoundary(Part):
    """A domain 0 < x < s(t) whose `position` s is a given function of t that never exceeds s(0)."""

    parameters = ()
    schedule = "s"

    def __init__(self, position: str) -> None:
        self.position = position

    def attach(self, plant: Plant) -> None:
        super().attach(plant)
        self._require(plant.linear and plant.order == 2, "with a linear equation of second order in x")
        self.length = parse("the boundary position", self.position, (t, *plant.symbols))

    def describe(self) -> str:
        return f"boundary at s = {self.position}"


class FreeBoundary(Part):
    """The one-phase Stefan problem: the front moves as s′ = −u_x(s, t), and Θ = s.

    The input is the heat flux at x = 0, so the energy s + ∫u dx integrates it. The front is stable only while
    the liquid is not supercooled below `COLDEST`.
    """

    COLDEST = -1.0
    parameters = ()
    length = None
    input_side = "left"
    linear = False

    def attach(self, plant: Plant) -> None:
        fits = plant.time_order == 1 and plant.rate == u_xx and _is(plant.left, -u_x) and _vanishes(plant.right, u)
        self._require(fits, "u_t = u_xx with -u_x = theta on the left and u = 0 on the right")

    def describe(self) -> str:
        return "free boundary s' = -u_x, output s"

"""The two families of schemes, their settings, and which scheme of a family serves a plant."""

from __future__ import annotations

import math
from functools import cache

from solvers.forward.scheme import Scheme, time_invariant
from solvers.parameters import POSITIVE, Domain, Parameter, in_scope, unknown_name, whole
from solvers.planning.method import tolerance
from solvers.plant.description import Plant
from solvers.plant.parts import BoundaryDamper, DelayLine, FreeBoundary
from solvers.runtime.clock import compiling

METHODS = ("mol", "fd")

_SETTINGS = (
    Parameter("horizon", 10.0, "length of the solve in seconds", POSITIVE),
    tolerance(1e-6),
    Parameter("outputs", math.nan, "equally spaced output times; by default 100 a second", whole(2, 10**7)),
    Parameter("resolution", math.nan, "forces the polynomial degree or the number of cells", whole(1, 10**6)),
    Parameter("step", math.nan, "forces the time step", POSITIVE),
)
_ORDER = Parameter("order", 4, "order of the differences", Domain("2 or 4", lambda v: (v == 2) | (v == 4), True))
_FRONT = Parameter("front", lambda values: values["r"], "position of the front at t = 0; by default r", POSITIVE)


@cache
def parameters(plant: Plant, method: str) -> tuple[Parameter, ...]:
    """All that can be set in a solve."""
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    extra = (_ORDER,) * (method == "fd") + (_FRONT,) * isinstance(plant.part, FreeBoundary)
    return (*plant.dither_parameters, *in_scope("solver", (*_SETTINGS, *extra)))


@cache
def scheme_for(plant: Plant, method: str, order: float | None = None) -> Scheme:
    """The scheme of a family for a plant. Only fd has an `order` to choose. A scheme is imported when first needed."""
    part = plant.part
    with compiling():
        if method == "fd":
            from solvers.forward.fd import advection, implicit

            return (advection if isinstance(part, DelayLine) else implicit).scheme(int(order or 4))
        if isinstance(part, DelayLine | BoundaryDamper):
            from solvers.forward.mol import characteristics as lines

            if isinstance(part, BoundaryDamper):
                return lines.STRING
            return lines.DELAY if plant.system.line and plant.system.line.density is None else lines.DISTRIBUTED_DELAY
        if time_invariant(plant):
            from solvers.forward.mol.exponential import EXPONENTIAL_LINES

            return EXPONENTIAL_LINES
        from solvers.spectral.scheme import STIFF_LINES

        return STIFF_LINES

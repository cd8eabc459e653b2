"""The two families of schemes, their settings, and which scheme of a family serves a plant."""

from __future__ import annotations

import math
from functools import cache

from solvers.forward.scheme import Scheme
from solvers.parameters import POSITIVE, Array, Domain, Parameter, Values, in_scope, unknown_name, whole
from solvers.plane.system import PlaneSystem
from solvers.planning.method import tolerance
from solvers.plant.description import Plant
from solvers.runtime.clock import compiling
from solvers.several.settings import fastest_frequency

METHODS = ("mol", "fd")

_RADIANS = 100.0
"""Of the dither, in a solve that is given no horizon."""

AMPLITUDE_PER_TOLERANCE = 2e5
"""The default tolerance is `a` over this, which is 1e-6 at the paper's amplitude."""

_AMPLITUDE_PER_CHECK = 2e3
"""Differences on a rectangle would need minutes for the usual tolerance."""

_HORIZON = Parameter(
    "horizon", lambda values: _RADIANS / values["omega"], "length of the solve; by default 100/omega", POSITIVE
)
_TOLERANCE = tolerance(math.nan).at(lambda values: values["a"] / AMPLITUDE_PER_TOLERANCE)
_OUTPUTS = Parameter(
    "outputs", math.nan, "equally spaced output times; by default 1,000 to the default horizon", whole(2, 10**7)
)
_RESOLUTION = Parameter("resolution", math.nan, "forces the number of points or cells in each layer", whole(1, 10**6))
_STEP = Parameter("step", math.nan, "forces the time step", POSITIVE)
_ORDER = Parameter("order", 4, "order of the differences", Domain("2 or 4", lambda v: (v == 2) | (v == 4), True))
_ORDER_ON_A_RECTANGLE = Parameter(
    "order", 8, _ORDER.meaning, Domain("2, 4, 6 or 8", lambda v: (v >= 2) & (v <= 8) & (v % 2 == 0), True)
)
_FRONT = Parameter("front", lambda values: values["r"], "position of the front at t = 0; by default r", POSITIVE)


@cache
def parameters(plant: Plant, method: str) -> tuple[Parameter, ...]:
    """All that can be set in a solve."""
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    horizon = _HORIZON
    allowed = _TOLERANCE
    extra = []
    if method == "fd" and isinstance(plant.system, PlaneSystem):
        allowed = allowed.at(lambda values: values["a"] / _AMPLITUDE_PER_CHECK)
        extra.append(_ORDER_ON_A_RECTANGLE)
    elif method == "fd":
        extra.append(_ORDER)
    if plant.system.front is not None:
        extra.append(_FRONT)
    if plant.input_count > 1:
        horizon = horizon.at(lambda values: _RADIANS / fastest_frequency(values))
        allowed = allowed.at(math.nan)  # Left open, it follows each output's own amplitude.
    return (*plant.dither_parameters, *in_scope("solver", (horizon, allowed, _OUTPUTS, _RESOLUTION, _STEP, *extra)))


def usual_horizon(plant: Plant, values: Values) -> Array | float:
    """The horizon of a solve that is given none."""
    own = plant.settings.get("solver.horizon", math.nan)
    omega = values["omega"] if plant.input_count == 1 else fastest_frequency(values)
    return _RADIANS / omega if math.isnan(own) else own


@cache
@compiling()
def scheme_for(plant: Plant, method: str, order: float | None = None) -> Scheme:
    """The scheme of a family for a plant. Only fd has an `order` to choose. A scheme is imported when first needed."""
    system = plant.system
    if not system.fields:
        from solvers.forward.mol.models import REDUCED_MODEL

        return REDUCED_MODEL
    if method == "fd":
        from solvers.forward.fd import advection, implicit

        return (advection if system.line else implicit).scheme(int(order or 4))
    if system.line or system.damper is not None:
        from solvers.forward.mol import characteristics

        if not system.line:
            return characteristics.STRING
        return characteristics.DELAY if system.line.density is None else characteristics.DISTRIBUTED_DELAY
    if system.time_invariant:
        from solvers.forward.mol.exponential import EXPONENTIAL_LINES

        return EXPONENTIAL_LINES
    from solvers.forward.mol.stiff import STIFF_LINES

    return STIFF_LINES

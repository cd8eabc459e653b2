"""What lies between a plant's input and its output: modes, or a structure that a loop can apply exactly."""

from __future__ import annotations

from enum import Enum, auto
from functools import cache

from solvers.system.normal_form import System


class Route(Enum):
    """What lies between the input and the output. All but `MODES` are exact, and have no poles to find."""

    MODES = auto()
    DELAY = auto()
    KERNEL = auto()
    STRING = auto()
    FRONT = auto()


@cache
def route_of(system: System) -> Route:
    """The plant's route. A linear field of first order that flows from the input to a sensor is a gain and a delay."""
    if system.front:
        return Route.FRONT
    if system.damper is not None:
        return Route.STRING
    if system.line and system.line.density is not None:
        return Route.KERNEL
    is_one_first_order_field = [field.order for field in system.fields] == [1] and not system.states
    if not system.linear or not is_one_first_order_field or system.input_count > 1:
        return Route.MODES
    # The terms of the three rows. The field is unknown 0, and the input is unknown 1.
    equation, condition, output = ([p.term for p in system.partials if p.row == row] for row in range(3))
    inflow = 0 if system.stated_at_ends[0] else 1
    flows = all(term.unknown == 0 and term.in_x + term.in_t <= 1 for term in equation)
    is_fed = all(term.unknown == 1 or (term.place == inflow and not term.in_t) for term in condition)
    is_read_once = len(output) == 1 and output[0].unknown == output[0].in_t == 0 and output[0].place != inflow
    return Route.DELAY if flows and is_fed and is_read_once else Route.MODES

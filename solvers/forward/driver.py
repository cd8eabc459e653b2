"""The forward solve as one call."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from numpy.typing import ArrayLike

from solvers.forward import interval
from solvers.forward.families import parameters
from solvers.forward.posing import Given
from solvers.forward.problem import Start
from solvers.forward.request import Request
from solvers.forward.solution import Solution
from solvers.forward.starts import State
from solvers.parameters import Values, check_domains
from solvers.plane.system import PlaneSystem
from solvers.planning.dither import Dither
from solvers.plant.description import Plant
from solvers.plant.loading import load_plant
from solvers.settings import complete
from solvers.status import Verdicts


def solve(
    plant: Plant | str,
    given: Mapping[str, ArrayLike] | None = None,
    *,
    input: Given | Dither | None = None,
    initial: State | Start | None = None,
    velocity: State | None = None,
    method: str = "mol",
    times: ArrayLike | None = None,
    keep_field: bool = False,
) -> Solution:
    """Drive each member with an input, and return Θ(t) with an estimate of its largest error.

    Args:
        given: numbers or equally long lists for the plant's parameters, `omega`, `a`, `r` and the settings
            `horizon`, `tolerance`, `outputs`, `resolution`, `step`, `order` (for fd) and `front` (a free boundary).
        input: θ(t), or a `Dither` with one member or one for each. By default, the true dither. Several
            inputs are a list with one θ(t) for each.
        initial: u(x) at t = 0, or a mapping from the names of fields and states to theirs. By default the
            periodic solution under a dither, and otherwise rest (u = 0).
        velocity: likewise u_t(x) at t = 0, for a plant of second order in t; zero by default.
        method: "mol" (spectral in space, or exact for delays and strings) or "fd" (finite differences).
        times: the output times, in place of `horizon` and `outputs`.
    """
    request = Request.of(load_plant(plant), method, input, initial, velocity, times, keep_field)
    given = given or {}
    values = request.values(given)
    sound = _sound_defaults(request.plant, method)
    listed = parameters(request.plant, method)
    doubtful = [p for p in listed if p.name in given or p.scoped_name in given or p.key not in sound]
    return solve_batch(request, values, check_domains(doubtful, values))


def solve_batch(request: Request, values: Values, verdicts: Verdicts) -> Solution:
    """Solve the members of a full batch that `verdicts` has not failed."""
    if isinstance(request.plant.system, PlaneSystem):
        from solvers.plane import forward as on_rectangle  # It is slow to import, and few plants need it.

        return on_rectangle.solve_batch(request, values, verdicts)
    return interval.solve_batch(request, values, verdicts)


@cache
def _sound_defaults(plant: Plant, method: str) -> set[str]:
    """The parameters whose fixed defaults are in range. Checking them each time would be a fifth of a solve."""
    listed = parameters(plant, method)
    values = complete(listed, {}, Request.of(plant, method).defaults)
    fixed = (p for p in listed if not callable(p.default) or p.scoped_name in plant.settings)
    return {p.key for p in fixed if check_domains([p], values).ok[0]}

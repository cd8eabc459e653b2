"""Whether the boundary conditions stand at the ends where the equations need them.

Freeze the coefficients and look for solutions e^{st + κx} at a large real s. Each root κ that decays to the right
needs a condition at x = 0, and each that decays to the left needs one at the far end. A large root that does neither
is a wave that grows the faster the shorter it is (Kreiss and Lorenz, Initial-Boundary Value Problems and the
Navier–Stokes Equations, 1989). The count is necessary, not sufficient.
"""

from __future__ import annotations

import math
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solvers import collocation
from solvers.parameters import Array, Values, chunks, distinct, size, take
from solvers.runtime.symbolic import sp
from solvers.status import Verdicts
from solvers.system.normal_form import System, xi
from solvers.system.scales import operating_keys, scales
from solvers.system.waves import spatial_roots

if TYPE_CHECKING:
    from jaxtyping import Int

_FAST = 1e8
"""s, in the plant's natural time."""

_LARGE = 30.0
"""At that s, every root that grows with s has passed this. One that stays bounded can have its condition anywhere."""


class _Count(NamedTuple):
    """The most large roots at any place that need a condition on the left, on the right, or fit neither end."""

    left: Int[Array, " members"]
    right: Int[Array, " members"]
    neither: Int[Array, " members"]


def ill_posed(system: System, values: Values) -> Verdicts:
    """Refuse the members that are not well posed. A nonlinear plant is judged at its operating point r."""
    keys = (*system.keys, *(() if system.linear else operating_keys(system)))
    first, kinds = distinct(values, keys)
    if len(first) == 1:
        return _judge_one(system, tuple((key, float(values[key][0])) for key in keys))[kinds]
    verdicts = Verdicts.passing(len(first))
    for members in chunks(len(first), 4096):
        verdicts[members] = _judge(system, take(values, first[members]))
    return verdicts[kinds]


@lru_cache(maxsize=256)
def _judge_one(system: System, numbers: tuple[tuple[str, float], ...]) -> Verdicts:
    """Every stage of a job asks again, and a whole solve takes no longer than the answer."""
    return _judge(system, {"r": np.zeros(1), **{key: np.array([value]) for key, value in numbers}})


def _judge(system: System, values: Values) -> Verdicts:
    verdicts = Verdicts.passing(size(values))
    for holds, reason in system.requirements:
        verdicts.refuse(system.evaluate(sp.Piecewise((0, holds), (1, True)), values) != 0, reason)

    count = _count_roots(system.at_start, values)
    given_left, given_right = system.stated_at_ends
    most_left, most_right = system.available_at_ends

    def at(i: int) -> str:
        levels = ", ".join(f"{values[key][i]:g}" for key in operating_keys(system) if key in values)
        return "" if system.linear else f" with the output at {levels}"

    def wrong_end(i: int) -> str:
        if count.left[i] > most_left:
            end = "x = 0 (left)"
            given = given_left
            missing = count.left[i] - most_left
        else:
            end = "the far end (right)"
            given = given_right
            missing = count.right[i] - most_right
        needed = given + math.ceil(missing / len(system.layers))
        return (
            f"a boundary condition is at the wrong end{at(i)}: the equations carry information in from {end}, and "
            f"need {math.ceil(needed / system.parts)} there, but it has {given // system.parts}; "
            "move a condition, or check the sign of the flow"
        )

    verdicts.refuse(
        count.neither > 0,
        lambda i: (
            f"the equation is ill posed{at(i)}: short waves grow without bound, as in diffusion run backwards; "
            "check the sign of the factor of its highest derivative in x"
        ),
    )
    verdicts.refuse((count.left > most_left) | (count.right > most_right), wrong_end)
    return verdicts


@cache
def _places(system: System) -> Array:
    varies = any(partial.expression.has(xi) for partial in system.partials)
    return collocation.gauss(16 if varies else 1).points


def _count_roots(system: System, values: Values) -> _Count:
    rates = _FAST / scales(system, values).time[:, None]
    with np.errstate(all="ignore"):
        roots = spatial_roots(system, values, rates, _places(system))[:, :, 0]
    large = np.abs(roots) > _LARGE
    # For a large root, this is the cosine of its angle.
    leaning = roots.real / np.maximum(np.abs(roots), _LARGE)

    def most(is_of_kind: Array) -> Array:
        return np.asarray((large & is_of_kind).sum(axis=2).max(axis=1))

    return _Count(left=most(leaning < -1e-9), right=most(leaning > 1e-9), neither=most(np.abs(leaning) <= 1e-9))

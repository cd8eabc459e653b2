"""Narrow features of an expression, such as a thin sink or a short pulse, found from its form.

Any grid can step over a feature, and two that do will agree. But an expression can be sharp only where the argument
of one of its functions, or that argument's slope, changes sign, and such a place shows on a coarse grid.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solvers.parameters import Array, Values, distinct, size, take
from solvers.plant.notation import t
from solvers.runtime.clock import compiling
from solvers.runtime.symbolic import sp
from solvers.system.normal_form import System, xi

if TYPE_CHECKING:
    from jaxtyping import Float

_SCAN = 4099
_ROUNDS = 6
_SECTIONS = 64
_MOST_LANDMARKS = 2000
_DISTANCES = 2.0 ** np.arange(-46, 0.1, 0.5)
"""From a landmark, as shares of the range."""

_JUMPS = (sp.Piecewise, sp.sign, sp.Heaviside)
_KINKS = (sp.Abs, sp.Min, sp.Max, *_JUMPS)

GIVE_IT_A_LAYER = "put it inside where(abs(x - centre) < 8*width, ..., 0), which gives it a grid of its own"
"""The remedy for a feature that is too narrow."""


class Feature(NamedTuple):
    """At `place`, a function does half of its changing within `width`. A jump has the width 0."""

    place: float
    width: float


def switches(expression: sp.Expr, variable: sp.Symbol) -> tuple[sp.Expr, ...]:
    """Parts of the expression, and their slopes. A pulse, however narrow, lies where one changes sign."""
    # Only what stands inside a function, a power or a comparison can be sharpened by it.
    inner = {part.lhs - part.rhs for part in expression.atoms(sp.Rel)}
    for part in expression.atoms(sp.Function, sp.Pow, sp.Min, sp.Max):
        if isinstance(part, sp.Min | sp.Max):
            inner.add(part.args[0] - part.args[1])
        elif not isinstance(part, sp.Piecewise | sp.sin | sp.cos):
            inner.add(part.args[0])
    real = [part for part in sorted(inner, key=str) if part.has(variable) and not part.has(sp.I)]
    smooth = (part for part in real if not any(kink.has(variable) for kink in part.atoms(*_KINKS)))
    slopes = [part.diff(variable) for part in smooth]
    return tuple(switch for switch in (*real, *slopes) if switch.has(variable))


@np.errstate(all="ignore")
def landmarks(functions: Iterable[Callable[[Array], Array]], start: float, end: float) -> Array:
    """Where any of the functions changes sign. Each round keeps the first of some equal sections in which it does."""
    found = [np.empty(0)]
    for function in functions:
        grid = np.linspace(start, end, _SCAN)
        positive = function(grid) > 0
        changes = np.flatnonzero(positive[1:] != positive[:-1])[:_MOST_LANDMARKS]
        low = grid[changes]
        width = grid[1] - grid[0]
        for _ in range(_ROUNDS if len(changes) else 0):
            width /= _SECTIONS
            ends = low[:, None] + width * np.arange(1, _SECTIONS + 1)
            changed = (function(ends.ravel()) > 0).reshape(ends.shape) != positive[changes, None]
            changed[:, -1] = True
            low = low + width * changed.argmax(axis=1)
        found.append(low)
    return np.concatenate(found)


@cache
@compiling()
def sharpenable(system: System, variable: sp.Symbol) -> dict[sp.Expr, tuple[sp.Expr, ...]]:
    """The functions of ξ or of t in a system's rows that may have a narrow feature, each with its `switches`."""
    # A delay's kernel has a quadrature of its own, and a prescribed boundary puts t into every coefficient.
    if system.line is not None or (system.moving and variable == t):
        return {}
    rows = sp.Tuple(*system.rows)
    parts = rows.atoms(sp.Function, sp.Pow, sp.Min, sp.Max)
    parts |= {sp.Piecewise((1, comparison), (0, True)) for comparison in rows.atoms(sp.Rel)}
    known = (part for part in parts if part.has(variable) and not part.has(*system.terms))
    found = {part: switches(part, variable) for part in sorted(known, key=str) if not part.is_polynomial(variable)}
    return {part: own for part, own in found.items() if own}


@np.errstate(all="ignore")
def features(system: System, member: Values, variable: sp.Symbol, end: float, other: float) -> list[Feature]:
    """One member's features along ξ or t, from 0 to `end`, with the other of the two held at `other`."""

    def evaluate(expression: sp.Expr, at: Array) -> Array:
        held = {xi.name: np.array([other]), t.name: np.array([other]), variable.name: at.reshape(1, -1)}
        return system.evaluate_all((expression,), member, held)[0].reshape(at.shape)

    found = []
    for part, own in sharpenable(system, variable).items():
        places = np.append(landmarks((partial(evaluate, switch) for switch in own), 0.0, end), [0.0, end])
        # How much the part changes at each distance from each place, on whichever side it changes more.
        beside = np.clip(places[:, None] + end * np.array([-_DISTANCES, _DISTANCES])[:, None], 0, end)
        there = evaluate(part, places)
        changes = np.abs(evaluate(part, beside) - there[:, None])
        changes = np.where(np.isfinite(changes), changes, 0.0).max(axis=0)
        whole = changes.max(axis=1)
        halfway = (changes >= whole[:, None] / 2).argmax(axis=1)
        is_jump = (halfway == 0) & part.has(*_JUMPS)
        widths = np.where(is_jump, 0.0, end * _DISTANCES[halfway])
        # An exponential has no unit, so one that is below round-off is the far tail of something.
        felt = whole > 1e-14 * np.maximum(np.abs(there), isinstance(part, sp.exp))
        found += [Feature(*pair) for pair in zip(places[felt].tolist(), widths[felt].tolist(), strict=True)]
    return found


def narrowest(system: System, values: Values) -> Float[Array, " members"]:
    """For each member, the width in ξ of the narrowest feature of the equations at t = 0, other than a jump."""
    if not sharpenable(system, xi):
        return np.ones(size(values))
    held = sp.Tuple(*sharpenable(system, xi)).free_symbols
    first, kinds = distinct(values, (parameter.name for parameter in system.symbols if parameter in held))
    widths = np.ones(len(first))
    for kind, member in enumerate(first):
        found = features(system, take(values, [member]), xi, 1.0, 0.0)
        widths[kind] = min((feature.width for feature in found if feature.width), default=1.0)
    return np.asarray(widths[kinds])

"""Small operations on a law's expressions."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from es.laws.equations import Equations, Max, Min
from solvers.parameters import Array, Values
from solvers.plant.notation import omega, t
from solvers.runtime.printing import array_function
from solvers.runtime.symbolic import sp


def linear_form(law: Equations, expression: sp.Expr) -> dict[sp.Expr, sp.Expr]:
    """The expression as a sum of changing parts, each with its constant coefficient.

    For example, 2·K·x + 3 gives {x: 2·K, 1: 3}.
    """
    form: dict[sp.Expr, sp.Expr] = {}
    for term in sp.Add.make_args(expression):
        coefficient, part = constant_factor(law, term)
        inner_form = linear_form(law, part) if part.is_Add else {part: sp.S.One}
        for inner, weight in inner_form.items():
            form[inner] = form.get(inner, sp.S.Zero) + coefficient * weight
    return form


def constant_factor(law: Equations, expression: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """The product of the expression's constant factors, and that of the others."""
    factors = sp.Mul.make_args(expression)
    constant = [factor for factor in factors if law.is_constant(factor)]
    changing = [factor for factor in factors if not law.is_constant(factor)]
    return sp.Mul(*constant), sp.Mul(*changing)


class LowPass(NamedTuple):
    """The filter x′ = `corner`·(`source` − x)."""

    source: sp.Expr
    corner: sp.Expr


def as_low_pass(law: Equations, name: sp.Expr) -> LowPass | None:
    """Its source and its corner, if `name` is a state that forgets at a constant rate."""
    if name not in law.states:
        return None
    parts = linear_form(law, law.states[name].rate)
    if name not in parts:
        return None
    corner = -parts.pop(name)
    source = sum(weight / corner * part for part, weight in parts.items())
    return LowPass(source, corner)


class Clipped(NamedTuple):
    """The arguments of `clip`."""

    value: sp.Expr
    low: sp.Expr
    high: sp.Expr


def unclipped(expression: sp.Expr) -> Clipped | None:
    """Its arguments, if the expression is a `clip`."""
    if isinstance(expression, Max) and len(expression.args) == 2:
        low, inner = expression.args
        if isinstance(inner, Min) and len(inner.args) == 2:
            high, value = inner.args
            return Clipped(value, low, high)
    return None


def harmonic_of(wave: sp.Expr) -> int | None:
    """k, if the expression is sin kωt or cos kωt."""
    if not isinstance(wave, sp.sin | sp.cos):
        return None
    multiple = wave.args[0] / (omega * t)
    return int(multiple) if multiple.is_Integer else None


def waves_of(*expressions: sp.Expr) -> list[sp.Expr]:
    """The sines and cosines of t in some expressions, in a fixed order."""
    waves = {wave for expression in expressions for wave in expression.atoms(sp.sin, sp.cos) if wave.has(t)}
    return sorted(waves, key=sp.default_sort_key)


def evaluate(expression: sp.Expr, known: Values) -> Array:
    """A constant for each member, from columns under the names of its symbols."""
    if expression.is_Symbol:
        return known[expression.name]
    if expression.is_number:
        return np.broadcast_to(float(expression), np.shape(known["omega"]))
    names, function = _compiled(expression)
    with np.errstate(all="ignore"):
        return np.asarray(function(*(known[name] for name in names)))


@lru_cache(maxsize=1024)
def _compiled(expression: sp.Expr) -> tuple[list[str], Callable[..., Array]]:
    symbols = sorted(expression.free_symbols, key=str)
    return [symbol.name for symbol in symbols], array_function(symbols, expression, np)

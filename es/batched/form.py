"""A `System` solved for its rates and for its data at the ends, where its statement allows that."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from solvers.parameters import Array
from solvers.plant.notation import symbol, t
from solvers.runtime.clock import compiling
from solvers.runtime.symbolic import sp
from solvers.system.normal_form import System, Term, xi

SWING = "swing"
"""The energy behind a free front, about its mean."""

CONTENT = "content"
"""The mean of the first field over ξ."""


class Mean(NamedTuple):
    """The mean of an input over a period: of a given dither, or else of p."""

    unknown: int


@dataclass(frozen=True)
class Misfit:
    """How far an input of a given dither is from that of p."""

    unknown: int


Entry = Term | Mean | Misfit | str
"""What a loop can read of the periodic motion p, or of the deviation w."""


@dataclass(frozen=True, eq=False)
class ExplicitForm:
    """Each field and state has a rate, and each other condition reads Σ weight·(a field's value at a place) = datum.

    One of second order in t is stepped together with its velocity. A field's velocity is held on the points alone,
    and needs no conditions, since nothing may read its slope.

    Attributes:
        system: the plant's, with a term for each velocity.
        rates: of all that is `stepped`. They hold no other derivative in t than a velocity, and nor do the `outputs`.
        weights: for each such condition, by the term that they multiply. They hold only parameters.
        data: for each such condition. They hold the states, the inputs, t and the integrals, and in a nonlinear
            condition the fields' lower derivatives at places.
        integrands: of each integral over ξ, by the term that stands for it.
    """

    system: System
    rates: tuple[sp.Expr, ...]
    weights: tuple[dict[Term, sp.Expr], ...]
    data: tuple[sp.Expr, ...]
    outputs: tuple[sp.Expr, ...]
    integrands: dict[Term, sp.Expr]

    @property
    def fields(self) -> range:
        """The fields that have rates. The system's others are integrals."""
        return range(len(self.system.fields) - len(self.integrands))

    @property
    def distributed(self) -> list[Term]:
        """What is stepped on the points: the `fields`, and then their velocities."""
        return _with_velocities(self.system, self.fields)

    @property
    def lumped(self) -> list[Term]:
        """The states, and then their velocities."""
        return _with_velocities(self.system, range(len(self.system.fields), self.system.first_input))

    @property
    def stepped(self) -> list[Term]:
        return [*self.distributed, *self.lumped]

    @property
    def has_implicit_data(self) -> bool:
        """Whether the data at the ends read values of the fields that depend on those data."""
        terms = self.system.terms
        at_places = [name for name, term in terms.items() if term.place is not None and term not in self.integrands]
        return any(datum.has(*at_places) for datum in self.data)

    @property
    def shaping_keys(self) -> list[str]:
        """The parameters on which the matrices of a grid depend: those of the weights and of places."""
        places = [term.place for term in self.system.terms.values() if term.place is not None]
        weights = [weight for condition in self.weights for weight in condition.values()]
        return sorted(symbol.name for symbol in sp.Tuple(*places, *weights).free_symbols)

    @cached_property
    def fluxes(self) -> tuple[sp.Expr, ...]:
        """The part of each `distributed` rate that is taken as ∂flux/∂ξ: where a diffusivity depends on the fields.

        Multiplied out, that part would hold p's second derivative, which a coarse grid aliases. A flux that is
        differentiated on the grid is conserved.
        """
        system = self.system
        names = {term: name for name, term in system.terms.items()}
        values = [names[Term(i)] for i in self.fields if Term(i) in names and Term(i, 1) in names]
        others = [name for name, term in system.terms.items() if name not in values and self._varies(term)]

        def flux(field: int) -> sp.Expr:
            coefficient = self.diffusivity(field, field)
            is_smooth = not coefficient.has(sp.Piecewise, sp.Heaviside, sp.sign, sp.Abs, sp.Min, sp.Max)
            is_plain = system.fields[field].order == 2 and Term(field, 1) in names and not coefficient.has(*others)
            return (
                coefficient * names[Term(field, 1)]
                if is_plain and is_smooth and coefficient.has(*values)
                else sp.S.Zero
            )

        return tuple(sp.S.Zero if term.in_t else flux(term.unknown) for term in self.distributed)

    @cached_property
    def sources(self) -> tuple[sp.Expr, ...]:
        """The `rates` less the derivatives of the `fluxes`."""
        names = {term: name for name, term in self.system.terms.items()}
        sources = list(self.rates)
        for row, flux in enumerate(self.fluxes):
            if flux != 0:
                held = [term for term, name in names.items() if self._varies(term) and flux.has(name)]
                by_chain_rule = (flux.diff(names[term]) * names[term._replace(in_x=term.in_x + 1)] for term in held)
                sources[row] = sp.expand_mul(sources[row] - flux.diff(xi) - sp.Add(*by_chain_rule))
        return tuple(sources)

    def _varies(self, term: Term) -> bool:
        return term.unknown < len(self.system.fields) and term.place is None

    @property
    def has_fluxes(self) -> bool:
        return any(flux != 0 for flux in self.fluxes)

    def places(self, points: Array) -> Array:
        """Where the fields are read: on a grid's points, and for any fluxes at the two ends as well."""
        return np.append(points, [0.0, 1.0]) if self.has_fluxes else points

    def highest(self, column: int) -> Term:
        """The highest derivative in ξ of one of the `distributed`. That of a velocity is the velocity itself."""
        term = self.distributed[column]
        return term if term.in_t else term._replace(in_x=self.system.fields[term.unknown].order)

    def diffusivity(self, row: int, column: int) -> sp.Expr:
        """The coefficient in one `distributed` rate of another's `highest` derivative. Zero if it has none."""
        highest = self.highest(column)
        names = [name for name, term in self.system.terms.items() if term == highest and (term.in_x or term.in_t)]
        return sp.Add(*(self.rates[row].diff(name) for name in names))


def _with_velocities(system: System, unknowns: range) -> list[Term]:
    velocities = [Term(unknown, in_t=1) for unknown in unknowns if system.time_orders[unknown] == 2]
    return [*map(Term, unknowns), *velocities]


@cache
@compiling()
def explicit_form(system: System) -> ExplicitForm | None:
    """None unless each field and state can be solved for a rate, and each condition gives its highest derivative."""
    if type(system) is not System or not system.fields or system.input_count > 1:
        return None
    integrands = _integrands(system)
    if integrands is None:
        return None
    field_count = len(system.fields) - len(integrands)
    states = range(len(system.fields), system.first_input)
    stepped = [*_with_velocities(system, range(field_count)), *_with_velocities(system, states)]
    derivatives = [term._replace(in_t=term.in_t + 1) for term in stepped]
    unnamed = [term for term in stepped if term.in_t and term not in system.terms.values()]
    if unnamed:
        system = replace(system, terms={**system.terms, **{symbol(f"velocity {i}"): v for i, v in enumerate(unnamed)}})
    by_term = {term: name for name, term in system.terms.items() if term.in_t}
    if not field_count or by_term.keys() != set(derivatives):
        return None
    rates = [by_term[term] for term in derivatives if term not in stepped]

    odes = [condition for condition in system.conditions if condition.has(*rates)]
    rows = sp.Matrix([*system.equations[:field_count], *odes])
    mass = rows.jacobian(rates)
    if len(odes) != len(system.states) or mass.has(*rates) or mass.det() == 0:
        return None
    solved = dict(zip(rates, mass.LUsolve(-rows.xreplace(dict.fromkeys(rates, sp.S.Zero))), strict=True))

    # The condition of an integral only starts it from zero.
    starts = [name for name, term in system.terms.items() if term._replace(place=sp.S.One) in integrands]
    stated = [condition for condition in system.conditions if condition not in odes and condition not in starts]
    ends = [end for condition in stated if (end := _end(system, condition, integrands))]
    if not ends or len(ends) < len(stated) or (system.moving and not _rests_when_uniform(system)):
        return None
    weights, data = zip(*ends, strict=True)
    outputs = tuple(output.xreplace(solved) for output in system.outputs)
    of_stepped = tuple(by_term[term].xreplace(solved) for term in derivatives)
    return ExplicitForm(system, of_stepped, weights, data, outputs, integrands)


def _integrands(system: System) -> dict[Term, sp.Expr] | None:
    """`ExplicitForm.integrands`. None if one holds a rate or another integral, or if a field follows it."""
    names = {term: name for name, term in system.terms.items()}
    integrals = [number for number, field in enumerate(system.fields) if not field.name]
    if integrals != list(range(len(system.fields) - len(integrals), len(system.fields))):
        return None
    unknown_here = [name for term, name in names.items() if term.in_t or term.unknown in integrals]
    integrands = {Term(i, place=sp.S.One): names[Term(i, 1)] - system.equations[i] for i in integrals}
    return None if any(integrand.has(*unknown_here) for integrand in integrands.values()) else integrands


def _end(
    system: System, condition: sp.Expr, integrands: dict[Term, sp.Expr]
) -> tuple[dict[Term, sp.Expr], sp.Expr] | None:
    """The weights and the datum of a condition, scaled so that its highest derivative has the weight 1.

    A datum is found by iteration. That converges if it reads only lower derivatives than the one that it sets.
    """
    terms = {name: term for name, term in system.terms.items() if condition.has(name)}
    held = {name: term for name, term in terms.items() if term.place is not None and term not in integrands}
    slopes = [name for name, term in system.terms.items() if term.in_x]
    if not held or any(integrands[term].has(*slopes) for term in terms.values() if term in integrands):
        return None
    highest = max(held, key=lambda name: held[name].in_x)
    leading = condition.diff(highest)
    if not condition.is_polynomial(highest) or leading.has(highest):
        return None
    if condition.is_polynomial(*held) and not leading.has(*held):
        weights = {term: sp.cancel(condition.diff(name) / leading) for name, term in held.items()}
        if not any(weight.has(t, *system.terms) for weight in weights.values()):
            return weights, -condition.xreplace(dict.fromkeys(held, sp.S.Zero)) / leading
    if any(term.in_x == held[highest].in_x for name, term in held.items() if name != highest):
        return None
    return {held[highest]: sp.S.One}, -condition.xreplace({highest: sp.S.Zero}) / leading


def _rests_when_uniform(system: System) -> bool:
    """Whether a uniform field stays at rest however the boundary moves, and so can serve as the motion p."""
    flat = {name: sp.S.Zero for name, term in system.terms.items() if term.in_x or term.in_t}
    in_field, at_ends = ([row.xreplace(flat) for row in rows] for rows in (system.equations, system.conditions))
    is_steady = all(row == 0 for row in in_field) and not any(row.has(t) for row in at_ends)
    return system.homogeneous and is_steady and sum(row != 0 for row in at_ends) == 1

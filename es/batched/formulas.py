"""The equations of the deviation w and of the law, as the formulas that `es.batched.stage` puts together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np

from es.batched import functions, scheme, shape, stage, stage_order
from es.batched.form import CONTENT, SWING, Entry, ExplicitForm, Mean, Misfit
from es.batched.shape import Shape, Steps, Variables
from es.field.controller import COMMAND, COSINE, DRIFT, H_HAT, RATES, SINE, SPEED, law_formulas
from es.laws.conditions import DRAWS
from es.laws.equations import Theta, y
from es.laws.structure import Structure
from es.linear.writer import Writer
from solvers.parameters import Array, Values, size
from solvers.plant.notation import a, symbol, t
from solvers.runtime import tracing, vectors
from solvers.runtime.clock import compiling
from solvers.runtime.codegen import load_source
from solvers.runtime.printing import array_function, function_source
from solvers.runtime.symbolic import sp
from solvers.system.normal_form import System, Term, xi
from solvers.system.special import COLDEST

_Z, _U, _DRIFT = map(symbol, ("command.Z", "command.U", "command.drift"))
_WALL = Term(0, place=sp.S.Zero)
_FRONT = Term(1)
_CLEARANCE = 0.03
"""A liquid this near its bound, in units of `Front.degree`, could pass it between two steps."""


@dataclass(frozen=True, eq=False)
class Formulas:
    """One plant, law and map.

    Attributes:
        source: defines a function for each of the `Steps`.
        counts: of the `Variables`.
        planned: the entries of p that are read, those with one value first. `read` is the same for w.
        streams: the noise that the law reads, by its place in `DRAWS`.
        constants, starts: take columns by name, and give the constants and the law's states at t = 0.
    """

    source: str
    counts: Variables
    planned: list[Entry]
    read: list[Entry]
    streams: tuple[int, ...]
    constants: Callable[[Values], Array]
    starts: Callable[[Values], Array]


def diffusivity_key(field: int) -> str:
    """The constant that holds the diffusivity for which a field's modes were found."""
    return f"modes.diffusivity{field}"


def _planned(entry: Entry) -> sp.Symbol:
    return symbol(f"p.{entry}")


def _moved(entry: Entry) -> sp.Symbol:
    return symbol(f"moved.{entry}")


def _deviation(term: Entry) -> sp.Symbol:
    return symbol(f"w.{term}")


def _input_deviation(system: System, unknown: int) -> sp.Expr:
    """How far an input is from the planned one, as `es.field.actuation` sets it."""
    share = 1 / (1 + symbol("gain_error"))
    offset = symbol("input_offset") if unknown == system.first_input else sp.S.Zero
    if system.front:
        return offset + _moved(SWING) + system.front.latent * (share * _U + _DRIFT)
    return offset + (share - 1) * _planned(Mean(unknown)) + _planned(Misfit(unknown))


def _actual(system: System, term: Term) -> sp.Expr:
    return _planned(term) + _change_of(system, term)


def _change_of(system: System, term: Term) -> sp.Expr:
    if term.unknown >= system.first_input:
        return _input_deviation(system, term.unknown)
    return _front_deviation(system) if system.front and term == _FRONT else _deviation(term)


def _front_deviation(system: System) -> sp.Expr:
    """The front's state is the deviation of the energy s·(1 + the liquid's mean warmth), which integrates θ.

    A front that integrated its own speed would gain or lose energy in each step, at the order 1.5.
    """
    front = system.front
    assert front is not None
    warmth = (_planned(CONTENT) + _deviation(CONTENT) - front.melting) / front.degree
    return (_deviation(_FRONT) - _planned(_FRONT) * _deviation(CONTENT) / front.degree) / (1 + warmth)


def _difference(system: System, expression: sp.Expr) -> sp.Expr:
    """f(p + w) − f(p). A linear part needs no p."""
    actual = {name: _actual(system, term) for name, term in system.terms.items()}
    planned = {name: _planned(term) for name, term in system.terms.items()}
    total = sp.S.Zero
    for part in sp.Add.make_args(sp.expand_mul(expression, deep=False)):
        factor, rest = part.as_independent(*system.terms, as_Add=False)
        is_linear = rest in system.terms
        change = _change_of(system, system.terms[rest]) if is_linear else rest.xreplace(actual) - rest.xreplace(planned)
        total += factor * change
    return total


def _room(system: System) -> sp.Expr:
    """Positive while the plant is well clear of the limits at which `es.field.closed` stops a run."""
    if front := system.front:
        coldest = sp.Min(*((_actual(system, term) - front.melting) / front.degree for term in (Term(0), _WALL)))
        return sp.Min(coldest - COLDEST - _CLEARANCE, Theta / a - 0.1)
    if system.moving:
        share = system.length / system.length.subs(t, 0)
        return sp.Min(share - 1e-20, 1 + 1e-13 - share)
    return sp.S.One


def _stiffness(form: ExplicitForm) -> sp.Expr:
    system = form.system
    actual = {name: _actual(system, term) for name, term in system.terms.items()}
    ratios = [form.diffusivity(i, i).xreplace(actual) / symbol(diffusivity_key(i)) for i in form.fields]
    ratios = [ratio for ratio in ratios if ratio != 0]
    return sp.Max(*ratios) if ratios else sp.S.One


def _on_columns(expressions: list[sp.Expr]) -> Callable[[Values], Array]:
    """A function from columns by name to the expressions, of shape (expressions, members)."""
    symbols = sorted(sp.Tuple(*expressions).free_symbols, key=str)
    function = array_function(symbols, expressions, np)

    @np.errstate(all="ignore")
    def evaluated(known: Values) -> Array:
        results = function(*(known[name.name] for name in symbols))
        return np.array([np.broadcast_to(result, size(known)) for result in results])

    return evaluated


@cache
@compiling()
def formulas_of(form: ExplicitForm, structure: Structure, objective: sp.Expr | None, is_given: bool) -> Formulas:
    """Without an expression for the `objective`, y is one of the variables. A dither that `is_given` has a `Misfit`."""
    system = form.system
    law = law_formulas(structure, is_sampled=False)
    fields = form.distributed
    states = form.lumped
    inputs = range(system.first_input, system.unknown_count)

    with_map = {} if objective is None else {y: objective}
    results = [result.xreplace(with_map) for result in law.results]
    rates = [_difference(system, rate) - _moved(term) for rate, term in zip(form.sources, fields + states, strict=True)]
    if system.front:
        rates[-1] = sp.expand_mul((_input_deviation(system, inputs[0]) - _moved(SWING)) / system.front.latent - _U)
    fluxes = [_difference(system, flux) for flux in form.fluxes if flux != 0]
    law_rates = results[RATES : RATES + len(law.states)]
    steps = Steps(
        command=[results[COMMAND], results[SPEED], results[DRIFT] if system.front else sp.S.Zero],
        integrands=[_difference(system, integrand) for integrand in form.integrands.values()],
        data=[_difference(system, datum) for datum in form.data],
        output=[_Z + a * SINE + _difference(system, form.outputs[0])],
        lumped=[results[H_HAT], _input_deviation(system, inputs[0]), *rates[len(fields) :], *law_rates],
        point=[_stiffness(form), _room(system), *rates[: len(fields)], *fluxes],
    )

    if not is_given:
        fitting = {_planned(Misfit(unknown)): sp.S.Zero for unknown in inputs}
        steps = Steps(*([formula.xreplace(fitting) for formula in own] for own in steps))

    used = sp.Tuple(*chain(*steps)).free_symbols
    terms = list(dict.fromkeys([*fields, *states, *system.terms.values(), _WALL]))
    on_points = [term for term in terms if term.unknown in form.fields and term.place is None]
    at_places: list[Entry] = [CONTENT, *(term for term in terms if term.place is not None)]
    moved: list[Entry] = [*states, *([SWING] if system.front else [])]
    others = [*at_places, *map(Term, inputs), *map(Mean, inputs), *map(Misfit, inputs)]
    planned_single = [*moved, *(entry for entry in others if _planned(entry) in used)]
    planned_varying = [term for term in on_points if term in fields or _planned(term) in used]
    read_single = [entry for entry in at_places if _deviation(entry) in used and entry not in form.integrands]
    read_varying = [term for term in on_points if _deviation(term) in used]

    streams = tuple(stream for stream, draw in enumerate(DRAWS) if draw in used)

    variables = Variables(
        clock=[t, SINE, COSINE],
        lumped=[*map(_deviation, states)],
        law=law.states,
        pasts=law.pasts,
        draws=[DRAWS[stream] for stream in streams],
        constants=[],
        command=[_Z, _U, _DRIFT],
        measured=[Theta, y],
        planned=[*map(_planned, planned_single)],
        moved=[*map(_moved, moved)],
        deviations=[*map(_deviation, read_single)],
        integrals=[*map(_deviation, form.integrands)],
        place=[xi],
        planned_here=[*map(_planned, planned_varying)],
        moved_here=[*map(_moved, fields)],
        deviations_here=[*map(_deviation, read_varying)],
    )
    writer = Writer(None)
    writer.variables.update(*variables)
    hoisted = [[result if result.is_number else writer.hoist(result) for result in own] for own in steps]
    variables = variables._replace(constants=[*writer.hoisted.values()])
    sources = [
        function_source(name, [*chain(*variables)], own) if own else f"def {name}(*_):\n    return ()\n"
        for name, own in zip(Steps._fields, hoisted, strict=True)
    ]
    return Formulas(
        "\n".join(sources),
        Variables(*map(len, variables)),
        [*planned_single, *planned_varying],
        [*read_single, *read_varying],
        streams,
        _on_columns([*writer.hoisted]),
        _on_columns(law.results[RATES + len(law.states) :]),
    )


@cache
@compiling()
def stage_address(formulas: Formulas, sizes: Shape) -> int:
    """The compiled stage, for `vectors.call`."""
    source = f"""
from es.batched.shape import Shape, Steps, Variables
from es.batched.stage import body
from es.batched import functions as numpy
from solvers.runtime.tracing import choose

{formulas.source}
apply = body(Steps({", ".join(Steps._fields)}), {sizes!r})

@callback("void(CPointer(float64), CPointer(float64), CPointer(float64), intp)")
def routine(table, rows, numbers, stage):
    apply(table, rows, numbers, stage)
"""
    return int(load_source(source, (functions, scheme, shape, stage, stage_order, tracing, vectors)).routine.address)

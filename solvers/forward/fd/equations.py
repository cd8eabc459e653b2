"""The equations that are differenced, and the compiled functions that evaluate them and their partials."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from solvers.forward.fd.stencils import Mesh
from solvers.plant.notation import symbol, t
from solvers.runtime.clock import compiling
from solvers.runtime.codegen import load_source
from solvers.runtime.printing import function_source
from solvers.runtime.symbolic import sp
from solvers.system.normal_form import System, Term, xi

_SIGNATURE = "void(intp, CPointer(f8), CPointer(f8), f8, CPointer(f8), CPointer(f8))"


@cache
@compiling()
def differenced(system: System) -> System:
    """The system with Θ as one more unknown, after the inputs, which its one output row defines."""
    output = symbol("the output")
    terms = {**system.terms, output: Term(system.unknown_count)}
    stated = replace(system, terms=terms, outputs=(system.outputs[0] - output,))
    return _in_conservation_form(stated) if system.front else stated


def _in_conservation_form(system: System) -> System:
    """Behind a front at s the field becomes w = s·u. The energy is then linear in w and s, so the steps conserve it.

    That needs the mean of (ξw)_ξ over each cell. One more parameter, `midpoint_defect`, makes up for the points.
    """
    defect = symbol("midpoint defect")
    names = {term: name for name, term in system.terms.items()}
    names.setdefault(Term(0), symbol("the heat"))
    front = names[Term(len(system.fields))]
    speed = names[Term(len(system.fields), in_t=1)]
    in_heat = {name: name / front for term, name in names.items() if term.unknown == 0}
    in_heat[names[Term(0, in_t=1)]] -= (names[Term(0)] + defect * names[Term(0, in_x=2)]) * speed / front**2
    return replace(
        system,
        symbols=(*system.symbols, defect),
        terms={name: term for term, name in names.items()},
        equations=tuple(equation.xreplace(in_heat) for equation in system.equations),
        conditions=tuple(condition.xreplace(in_heat) for condition in system.conditions),
    )


def midpoint_defect(mesh: Mesh) -> float:
    """Two Gauss points give that mean exactly. The middle of a cell misses h²/8 times w_ξξ."""
    return 1 / (8 * mesh.cells**2) if mesh.per_cell == 1 else 0.0


def _is_on_every_point(system: System, term: Term) -> bool:
    """Whether the term has a value at every point, as opposed to a single one."""
    return term.unknown < len(system.fields) and term.place is None


class Functions(NamedTuple):
    """The addresses of C functions of (points, terms, ξ, t, parameters, out).

    `terms` and `out` have a row for each term and each result, and a column for each point. A single value stands
    in the first column.
    """

    rows: int
    partials: int


@cache
@compiling()
def functions(system: System | None) -> Functions:
    """For a `differenced` system. Those for None do nothing, and serve all time-invariant plants."""
    if system is None:
        source = "".join(_header(name) + "    pass\n" for name in Functions._fields)
    else:
        partial_rows = [partial.row for partial in system.partials]
        source = _source("rows", system, system.rows, range(len(system.rows)))
        source += _source("partials", system, [partial.expression for partial in system.partials], partial_rows)
    module = load_source(source)
    return Functions(module.rows.address, module.partials.address)


def _header(name: str) -> str:
    return f"\n@callback({_SIGNATURE!r})\ndef {name}(n, terms, xi, t, p, out):\n"


def _source(name: str, system: System, results: Sequence[sp.Expr], rows: Sequence[int]) -> str:
    """One function. A result that belongs to the row of an equation is wanted at every point, and any other once."""
    variables = (*system.terms, xi, t, *system.symbols)
    spread = [_is_on_every_point(system, term) for term in system.terms.values()]
    arguments = [f"terms[{j} * n + i]" if is_many else f"term{j}" for j, is_many in enumerate(spread)]
    arguments += ["xi[i]", "t", *(f"p{j}" for j in range(len(system.symbols)))]
    helpers = ""
    body = "".join(f"    p{j} = p[{j}]\n" for j in range(len(system.symbols)))
    body += "".join(f"    term{j} = terms[{j} * n]\n" for j, is_many in enumerate(spread) if not is_many)
    for helper, everywhere in ((f"{name}_at_points", True), (f"{name}_once", False)):
        own = [j for j, row in enumerate(rows) if (row < len(system.equations)) == everywhere]
        helpers += f"\n@inner\n{function_source(helper, variables, [results[j] for j in own])}"
        targets = "".join(f"out[{j} * n + i], " for j in own)
        body += (
            f"    for i in range({'n' if everywhere else 1}):\n        {targets}= {helper}({', '.join(arguments)})\n"
        )
    return helpers + _header(name) + body

"""The natural units of a plant: a time, and a size for each unknown and each row, per unit of output.

They bring every coefficient of the linearised system as near to 1 as possible, in the least squares of the
logarithms (Curtis and Reid, J. Inst. Maths Applics 10, 1972). A change of units shifts those logarithms, and the
scales with them, so whatever is computed in these units does not depend on the user's.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solvers import collocation
from solvers.parameters import Array, Values, size
from solvers.plant.notation import symbol, t
from solvers.runtime.clock import compiling
from solvers.runtime.symbolic import sp
from solvers.several.settings import indexed
from solvers.system.normal_form import System, Term, xi

if TYPE_CHECKING:
    from jaxtyping import Float

_SAMPLES = 16
_PDE_WEIGHT = 100.0
"""A field's own equation sets the time. A small mass at one end should not."""


@dataclass(frozen=True)
class Scales:
    """For a batch. In a motion of the output by 1 over `time`, each unknown and each row's terms are about this large.

    Unknowns and rows are in the order of the `System`.
    """

    time: Float[Array, " members"]
    unknowns: Float[Array, "members unknowns"]
    rows: Float[Array, "members rows"]

    def __getitem__(self, members: Array | slice) -> Scales:
        return Scales(self.time[members], self.unknowns[members], self.rows[members])


def scales(system: System, values: Values) -> Scales:
    """The scales of each member. Those of a nonlinear plant are for the operating point `values["r"]`."""
    entries, owner = _entries(system)
    magnitudes = np.zeros((len(entries), size(values)))
    rule = collocation.gauss(_SAMPLES)
    for entry, coefficient in zip(owner, coefficients(system, values, rule.points), strict=True):
        mean = (np.abs(coefficient) * rule.weights).sum(axis=1)
        magnitudes[entry] = np.fmax(magnitudes[entry], mean)
    present = (magnitudes > 0) & (magnitudes < np.inf)
    logarithms = np.log(np.where(present, magnitudes, 1.0))

    # Members whose coefficients vanish in the same places share one fit.
    if (present == present[:, :1]).all():
        solution = _applied(_fit(system, present[:, 0].tobytes()), logarithms)
    else:
        solution = np.empty((1 + system.unknown_count + len(system.rows), size(values)))
        patterns, kinds = np.unique(present, axis=1, return_inverse=True)
        for kind, pattern in enumerate(patterns.T):
            solution[:, kinds == kind] = _applied(_fit(system, pattern.tobytes()), logarithms[:, kinds == kind])
    sizes = np.exp(solution.T)
    first_row = 1 + system.unknown_count
    return Scales(time=sizes[:, 0], unknowns=sizes[:, 1:first_row], rows=sizes[:, first_row:])


def _applied(matrix: Array, columns: Array) -> Array:
    """The matrix product, summed in one order, so that not even a member's last bit depends on its batch."""
    return np.asarray(sum(weights[:, None] * row for weights, row in zip(matrix.T, columns, strict=True)))


def coefficients(system: System, values: Values, places: Array) -> list[Array]:
    """Each of `system.partials` about the `uniform_state`, at t = 0, of shape (members, places in ξ)."""
    variables = {xi.name: places[None], t.name: np.zeros((1, 1))}
    if not system.linear:
        state = uniform_state(system, values)
        for name, term in system.terms.items():
            variables[name.name] = state[:, term.unknown, None] * (term.in_x == term.in_t == 0)
    return system.evaluate_all([partial.expression for partial in system.partials], values, variables)


class _Entry(NamedTuple):
    """The terms of a row that differ only in their derivative in ξ, and so share their unit."""

    row: int
    unknown: int
    in_t: int


@cache
def _entries(system: System) -> tuple[list[_Entry], list[int]]:
    """The distinct entries, and each partial's number among them."""
    keys = [_Entry(partial.row, partial.term.unknown, partial.term.in_t) for partial in system.partials]
    entries = list(dict.fromkeys(keys))
    return entries, [entries.index(key) for key in keys]


@lru_cache(maxsize=256)
def _fit(system: System, pattern: bytes) -> Array:
    """The matrix from the logarithms of the entries, of which those under `pattern` count, to those of the scales."""
    entries, _ = _entries(system)
    first_row = 1 + system.unknown_count
    design = np.zeros((len(entries), first_row + len(system.rows)))
    weights = np.frombuffer(pattern, bool).astype(float)
    for i, (row, unknown, in_t) in enumerate(entries):
        # coefficient · unknown / time^in_t = row
        design[i, 0] = in_t
        design[i, 1 + unknown] = -1
        design[i, first_row + row] = 1
        weights[i] *= _PDE_WEIGHT if row == unknown < len(system.fields) else 1.0
    design[:, first_row + len(system.equations) + len(system.conditions)] = 0  # The unit of Θ is 1.
    return np.linalg.pinv(weights[:, None] * design) * weights


def operating_keys(system: System) -> list[str]:
    """The settings that give the outputs' means."""
    return ["r"] if system.input_count == 1 else [indexed("r", i) for i in range(system.input_count)]


def uniform_state(system: System, values: Values) -> Float[Array, "members unknowns"]:
    """A constant for each unknown: a first guess at rest with the output at r."""
    levels = np.stack(system.evaluate_all(_levels(system), values, {}), axis=1)
    return np.where(np.isfinite(levels), levels, 0.0)


@cache
@compiling()
def _levels(system: System) -> tuple[sp.Expr, ...]:
    """With all derivatives at zero the rows are algebraic. Each in turn that has one unknown left fixes that one."""
    names = [field.name for field in system.fields] + [*system.states, *map(str, system.inputs)]
    constants = [sp.Symbol(f"level of {name}", real=True) for name in names]

    def flattened(term: Term) -> sp.Expr:
        return sp.S.Zero if term.in_x or term.in_t or not names[term.unknown] else constants[term.unknown]

    flat = {xi: sp.S.Half, t: sp.S.Zero, **{name: flattened(term) for name, term in system.terms.items()}}
    for name, term in system.terms.items():
        if not names[term.unknown] and term.place == 1:
            flat[name] = -system.equations[term.unknown].xreplace(flat)  # An integral is its integrand.
    levels = zip_longest(system.outputs, map(symbol, operating_keys(system)), fillvalue=sp.S.Zero)
    targets = [output - level for output, level in levels]
    stated = [equation for equation, field in zip(system.equations, system.fields, strict=True) if field.name]
    rows = [row.xreplace(flat) for row in (*targets, *system.conditions, *stated)]

    known: dict[sp.Symbol, sp.Expr] = {}
    for _ in constants:
        solved = (_root(row.xreplace(known), set(constants)) for row in rows)
        known |= next(filter(None, solved), {})
    return tuple(known.get(constant, sp.S.Zero) for constant in constants)


def _root(row: sp.Expr, unknowns: set[sp.Symbol]) -> dict[sp.Symbol, sp.Expr]:
    """The solution of c·zⁿ + d = 0, if the row has that form in one unknown z."""
    held = row.free_symbols & unknowns
    if len(held) != 1:
        return {}
    unknown = held.pop()
    if not row.is_polynomial(unknown):
        return {}
    leading, *rest = sp.Poly(row, unknown).all_coeffs()
    degree = len(rest)
    if degree == 0 or any(rest[:-1]) or (degree > 1 and rest[-1] == 0):
        return {}
    ratio = sp.cancel(-rest[-1] / leading)
    return {unknown: ratio if degree == 1 else sp.Abs(ratio) ** sp.Rational(1, degree)}

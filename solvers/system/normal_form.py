"""`System`: the one form in which every solver, method and loop reads a plant.

    equations   one for each field, on 0 < ξ < 1
    conditions  scalar equations in point values and lumped unknowns: Σ(orders in x) + (number of states) of them
    outputs     one for each input. Those of a complex input are Θ and one that a dither holds at zero

Everything is real, and may be nonlinear. A layer of the domain has fields of its own, each on the whole of [0, 1],
and the joints between layers are conditions. An integral is the end value of one more field. So no reader meets a
complex number, a jump in x or an integral.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from solvers.parameters import Array, Values, size
from solvers.plant.notation import symbol, t
from solvers.runtime.clock import compiling
from solvers.runtime.printing import array_function
from solvers.runtime.symbolic import rewritten, sp
from solvers.system.special import DelayKernel, Front, ScalarForm

if TYPE_CHECKING:
    from jaxtyping import Float

xi = symbol("xi")
"""The position in a layer, from 0 to 1. Derivatives "in x" of a `Term` are derivatives in ξ."""


class Layer(NamedTuple):
    """x = start + width·ξ. The width of a moving domain holds t, or the state that is its length."""

    start: sp.Expr
    width: sp.Expr


class Field(NamedTuple):
    """A real field in one layer. `name` is the user's, such as "T" or "re(psi)", and is empty for an integral."""

    name: str
    layer: int
    order: int


class Term(NamedTuple):
    """An unknown, differentiated in ξ and in t. Unknowns are counted through fields, then states, then inputs.

    `place` is None in a field's equation and for a lumped unknown. Otherwise it is the ξ at which the field is
    read: 0, 1, or an expression in the parameters. At a place, `in_x` is below the field's order, or is 0.
    """

    unknown: int
    in_x: int = 0
    in_t: int = 0
    place: sp.Expr | None = None


class Partial(NamedTuple):
    """The derivative of one row by one term. Rows are counted through equations, then conditions, then outputs."""

    row: int
    term: Term
    expression: sp.Expr


class Requirement(NamedTuple):
    """A condition on the parameters under which the layers and positions are as they were laid out."""

    holds: sp.Basic
    reason: str


class _Evaluator(NamedTuple):
    """Some expressions as one NumPy function, and the names of its arguments."""

    names: list[str]
    function: Callable[..., tuple[Array, ...]]


@dataclass(frozen=True, eq=False)
class System:
    """A plant in normal form. Its expressions hold the keys of `terms`, `xi`, t and `symbols`.

    Attributes:
        states: the names of the lumped unknowns that are not inputs.
        inputs: θ, or its real and imaginary parts, or θ₁, θ₂, …. They are never differentiated.
        equations: the i-th holds the highest derivative in x of the i-th field, linearly.
        symbols: the plant's parameters, each named by its key in a batch.
        stated_at_ends: how many real conditions the user gave at x = 0 and at the far end.
        parts: the real numbers that make up one value of the user's fields and inputs: 2 on a complex plant.
        scalar, line, damper, front: structure that fast paths can use; see `solvers.system.special`.
        frozen: for a prescribed boundary, the system with that boundary held where it starts.
    """

    fields: tuple[Field, ...]
    states: tuple[str, ...]
    inputs: tuple[sp.Symbol, ...]
    layers: tuple[Layer, ...]
    terms: Mapping[sp.Symbol, Term]
    equations: tuple[sp.Expr, ...]
    conditions: tuple[sp.Expr, ...]
    outputs: tuple[sp.Expr, ...]
    symbols: tuple[sp.Symbol, ...]
    stated_at_ends: tuple[int, int]
    requirements: tuple[Requirement, ...] = ()
    parts: int = 1
    scalar: ScalarForm | None = None
    line: DelayKernel | None = None
    damper: sp.Expr | None = None
    front: Front | None = None
    frozen: System | None = None
    _evaluators: dict[tuple[sp.Expr, ...], _Evaluator] = field(default_factory=dict, repr=False, init=False)

    @property
    def rows(self) -> tuple[sp.Expr, ...]:
        return (*self.equations, *self.conditions, *self.outputs)

    @property
    def unknown_count(self) -> int:
        return len(self.fields) + len(self.states) + len(self.inputs)

    @property
    def input_count(self) -> int:
        """How many inputs the user has stated."""
        return len(self.inputs) // self.parts

    @property
    def available_at_ends(self) -> tuple[int, int]:
        """How many waves may enter all layers together, from the left and from the right."""
        left, right = self.stated_at_ends
        return len(self.layers) * left, len(self.layers) * right

    @cached_property
    def first_input(self) -> int:
        """The number of the first input among the unknowns."""
        return len(self.fields) + len(self.states)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """The keys of the plant's parameters in a batch."""
        return tuple(parameter.name for parameter in self.symbols)

    @cached_property
    def length(self) -> sp.Expr:
        """The length of the whole domain."""
        return self.layers[-1].start + self.layers[-1].width

    @cached_property
    def time_orders(self) -> tuple[int, ...]:
        """The highest derivative in t of each unknown."""
        return tuple(
            max((term.in_t for term in self.terms.values() if term.unknown == unknown), default=0)
            for unknown in range(self.unknown_count)
        )

    @cached_property
    @compiling()
    def partials(self) -> tuple[Partial, ...]:
        """The Jacobian, without its zeros."""
        partials = []
        for number, row in enumerate(self.rows):
            for name, term in self.terms.items():
                if not row.has(name):
                    continue
                # A jump is differentiated on either side of it.
                derivative = rewritten(row.diff(name), sp.DiracDelta, lambda _: sp.S.Zero)
                if derivative != 0:
                    partials.append(Partial(number, term, derivative))
        return tuple(partials)

    @cached_property
    def linear(self) -> bool:
        """Whether the plant is linear, apart from sources and constants such as an ambient temperature."""
        has_jumps = any(jump.has(*self.terms) for row in self.rows for jump in row.atoms(sp.Rel))
        return not has_jumps and not any(partial.expression.has(*self.terms) for partial in self.partials)

    @cached_property
    def homogeneous(self) -> bool:
        """Whether it is linear and has no sources or constants, so that zero input gives zero output."""
        at_zero = dict.fromkeys(self.terms, sp.S.Zero)
        return self.linear and all(row.xreplace(at_zero) == 0 for row in self.rows)

    @cached_property
    def autonomous(self) -> bool:
        """Whether t appears nowhere, neither in the statement nor through a prescribed boundary."""
        return not any(row.has(t) for row in self.rows)

    @cached_property
    def moving(self) -> bool:
        """Whether the domain's length is a prescribed function of t."""
        return bool(self.length.has(t))

    @property
    def at_start(self) -> System:
        """The system whose gain, lag and poles describe this one at t = 0."""
        return self.frozen or self

    @property
    def time_invariant(self) -> bool:
        """Whether the plant has a transfer function."""
        return self.linear and self.autonomous

    @property
    def schedule(self) -> str:
        """What a loop's dither depends on besides t: the boundary "s", the operating point "r", or nothing."""
        if self.moving:
            return "s"
        return "" if self.linear else "r"

    def table(self, values: Values) -> Float[Array, "members symbols"]:
        """The values of `symbols`."""
        return np.array([values[key] for key in self.keys], float).reshape(len(self.keys), size(values)).T

    def evaluate(self, expression: sp.Expr, values: Values, **variables: ArrayLike) -> Array:
        """An expression for each member. `variables`, such as `xi`, have the members on their first axis."""
        return self.evaluate_all((expression,), values, variables)[0]

    def evaluate_all(
        self, expressions: Sequence[sp.Expr], values: Values, variables: Mapping[str, ArrayLike]
    ) -> list[Array]:
        """Several expressions likewise, with the variables by the names of their symbols."""
        expressions = tuple(expressions)
        if expressions not in self._evaluators:
            symbols = sorted(sp.Tuple(*expressions).free_symbols, key=str)
            function = array_function(symbols, expressions, np)
            self._evaluators[expressions] = _Evaluator([s.name for s in symbols], function)
        evaluator = self._evaluators[expressions]
        arrays = {name: np.asarray(value) for name, value in variables.items()}
        axes = max((array.ndim for array in arrays.values()), default=1)
        column = (size(values), *(1,) * (axes - 1))
        arguments = [arrays[name] if name in arrays else values[name].reshape(column) for name in evaluator.names]
        with np.errstate(all="ignore"):
            results = evaluator.function(*arguments)
        # An expression that lacks a variable, or is a constant, comes out smaller than the others.
        shape = np.broadcast_shapes(column, *{array.shape for array in arrays.values()})
        return [np.broadcast_to(result, shape) for result in results]

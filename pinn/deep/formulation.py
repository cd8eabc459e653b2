"""What a network is asked to do: its inputs, the unknowns that its outputs stand for, and the terms of its loss."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pinn.deep.jets import GIVEN, DerivativeOrder, Jet, differentiate
from pinn.deep.mlp import Tensor
from pinn.deep.problems import ResidualProblem, SizedRow
from pinn.deep.scaling import Scaling, placeholders
from solvers.parameters import Array, Values
from solvers.plant.notation import omega, symbol, t
from solvers.runtime.clock import compiling
from solvers.runtime.symbolic import sp
from solvers.system.normal_form import Term, xi

if TYPE_CHECKING:
    from jaxtyping import Float

Tree = TypeVar("Tree")

Region = Literal["inside", "in time", "start", "both ends of time", "scattered"]
"""Where a term's points lie. "In time" they are times alone. At "both ends of time" the term is the change from t = 0
to the end."""

PINNED_TIMES: Mapping[Region, float] = {"start": 0.0, "both ends of time": 1.0}
"""The regions whose points all lie at one fraction of the duration."""

LUMPED_PLACE = sp.S.One
"""A lumped unknown depends on t alone, because its output is always read at this ξ."""


class Aids(NamedTuple):
    """What is built into a network, so that it need not be learned.

    Attributes:
        scaled: inputs, outputs and residuals are of about unit size.
        periodic: it sees (cos ωt, sin ωt) in place of t.
        hard_boundary: the field meets the problem's data at x = 0 whatever the weights (Lagaris, Likas and Fotiadis,
            IEEE Transactions on Neural Networks 9, 1998).
        left_layer, right_layer: it also sees the exponential of a boundary layer at that end.
    """

    scaled: bool
    periodic: bool = False
    hard_boundary: bool = False
    left_layer: bool = False
    right_layer: bool = False


class Ansatz(NamedTuple):
    """An unknown is `base` + `factor`·(its output). The factor is free of t."""

    base: sp.Expr
    factor: sp.Expr


@dataclass(frozen=True)
class LossTerm:
    """The setting `name`_weight times the mean square of each of the jet's expressions over a region."""

    name: str
    region: Region
    jet: Jet

    def __call__(
        self, network: eqx.Module, points: Float[Tensor, "3 points"], numbers: Float[Tensor, " symbols"]
    ) -> Float[Tensor, "expressions points"]:
        """What should vanish."""
        return self._over_region(lambda points: self.jet(network, points, numbers), points)

    def jacobian(
        self, network: eqx.Module, points: Float[Tensor, "3 points"], numbers: Float[Tensor, " symbols"]
    ) -> tuple[Float[Tensor, "expressions points"], Float[Tensor, "expressions points weights"]]:
        """The same, and its derivatives by the weights."""
        return self._over_region(lambda points: self.jet.jacobian(network, points, numbers), points)

    def _over_region(self, evaluate: Callable[[Tensor], Tree], points: Tensor) -> Tree:
        if self.region == "both ends of time":
            at_end = evaluate(points)
            at_start = evaluate(jnp.asarray(points).at[1].set(0))
            return jax.tree.map(jnp.subtract, at_end, at_start)
        return evaluate(points)


class Formulation:
    """A problem for a network with one output for each unknown. Make it with `formulate`.

    Attributes:
        symbols: all that a member gives a number to: the plant's parameters, the problem's settings and the scales.
        inputs: what the network is fed, as formulas in ξ, t and `symbols`.
        ansatz: for each unknown, how it follows from the network's output.
        terms: those of the loss. The PDE's comes first.
    """

    def __init__(self, problem: ResidualProblem, aids: Aids, known: tuple[str, ...]) -> None:
        self.problem = problem
        self.aids = aids
        self.system = problem.plant.system
        self._scaling = placeholders(self.system)
        self.symbols = (*self.system.symbols, *problem.settings, *self._scaling.table()[0])
        self.inputs = self._inputs()
        self.ansatz = [self._ansatz(unknown) for unknown in range(problem.count)]
        self.terms = self._loss_terms(known)

    def numbers(self, values: Values, scaling: Scaling) -> Float[Array, "members symbols"]:
        """The values of `symbols`."""
        settings = [values[name.name] for name in self.problem.settings]
        return np.column_stack([self.system.table(values), *settings, scaling.table()])

    def is_lumped(self, unknown: int) -> bool:
        return unknown >= len(self.system.fields)

    def jet(self, expressions: Sequence[sp.Expr], terms: Mapping[sp.Symbol, Term]) -> Jet:
        """Evaluates expressions in `terms` of the unknowns, from the derivatives of the network's outputs."""
        of_network: dict[sp.Symbol, Term] = {}
        formulas = {}
        for name, term in terms.items():
            if not any(expression.has(name) for expression in expressions):
                continue
            base, factor = self.ansatz[term.unknown]
            place = LUMPED_PLACE if self.is_lumped(term.unknown) else term.place
            formula = differentiate(base, DerivativeOrder(term.in_x, term.in_t))
            for in_x in range(term.in_x + 1):  # Leibniz's rule.
                output = symbol(f"output {term.unknown} {in_x} {term.in_t} at {place}")
                of_network[output] = Term(term.unknown, in_x, term.in_t, place)
                formula += (
                    math.comb(term.in_x, in_x) * differentiate(factor, DerivativeOrder(term.in_x - in_x, 0)) * output
                )
            formulas[name] = formula if place is None else formula.xreplace({xi: place})
        return Jet([expression.xreplace(formulas) for expression in expressions], of_network, self.inputs, self.symbols)

    def _inputs(self) -> tuple[sp.Expr, ...]:
        aids = self.aids
        last = self.problem.layers[-1]
        length = last.start + last.width
        if aids.scaled:
            place = 2 * xi * length / length.subs(t, 0) - 1
            time = 2 * t / self.problem.duration - 1
        else:
            place = xi * length
            time = t
        inputs = [place]
        inputs += [sp.cos(omega * t), sp.sin(omega * t)] if aids.periodic else [time]
        left_rate, right_rate = self._scaling.boundary_layers[0]
        if aids.left_layer:
            inputs.append(sp.exp(-left_rate * xi))
        if aids.right_layer:
            inputs.append(sp.exp(right_rate * (xi - 1)))
        return tuple(inputs)

    def _size(self, unknown: int) -> sp.Expr:
        """The size of an unknown at ξ = 0, about its rest."""
        return self._scaling.swing[0, unknown] + self._scaling.drift[0, unknown]

    def _ansatz(self, unknown: int) -> Ansatz:
        problem = self.problem
        scaled = self.aids.scaled
        series: list[sp.Expr] = []  # The base, by powers of ξ.
        factor = sp.S.One
        if scaled:
            series = [problem.initial[unknown]] if problem.initial else list(self._scaling.rest[0, unknown])
            factor = self._size(unknown) * sp.exp(self._scaling.growth[0, unknown] * xi)
        if problem.data and self.aids.hard_boundary:
            # The data fix the first powers, and the output is made to vanish to that order at ξ = 0.
            order = len(problem.data)
            series[:order] = problem.data
            factor *= (xi if scaled else xi * problem.layers[0].width) ** order
        base = sp.Add(*(coefficient * xi**power for power, coefficient in enumerate(series)))
        return Ansatz(base, factor)

    def _loss_terms(self, known: tuple[str, ...]) -> list[LossTerm]:
        problem = self.problem
        terms = dict(problem.terms)

        def deviation(unknown: int, in_t: int, wanted: sp.Expr) -> SizedRow:
            """A derivative in t of an unknown, less its wanted value."""
            name = symbol(f"unknown {unknown} {in_t}")
            terms[name] = Term(unknown, 0, in_t)
            if problem.initial:
                return SizedRow(name - wanted, self._size(unknown) * omega**in_t)
            return SizedRow((name - wanted) / omega**in_t, self._size(unknown))

        def loss(name: str, region: Region, rows: Sequence[SizedRow]) -> list[LossTerm]:
            expressions = [row.expression / row.size if self.aids.scaled else row.expression for row in rows]
            return [LossTerm(name, region, self.jet(expressions, terms))] if rows else []

        # The state is each unknown with those of its derivatives in t that its equation leaves free.
        state = sorted(
            {(term.unknown, in_t) for term in terms.values() if term.place is None for in_t in range(term.in_t)}
        )
        losses = loss("pde", "inside", problem.equations)
        if not (problem.data and self.aids.hard_boundary):
            losses += loss("boundary", "in time", problem.conditions)
        if problem.initial:
            at_rest = [deviation(k, in_t, sp.S.Zero if in_t else problem.initial[k]) for k, in_t in state]
            losses += loss("initial", "start", at_rest)
        elif "initial" in known:
            losses += loss("initial", "start", [deviation(0, 0, GIVEN)])
        elif not self.aids.periodic:
            losses += loss("initial", "both ends of time", [deviation(k, in_t, sp.S.Zero) for k, in_t in state])
        if "data" in known:
            losses += loss("data", "scattered", [deviation(0, 0, GIVEN)])
        return losses


@cache
@compiling()
def formulate(problem: ResidualProblem, aids: Aids, known: tuple[str, ...] = ()) -> Formulation:
    """`known` names those of the terms "initial" and "data" that come with values of the first field."""
    return Formulation(problem, aids, known)

"""Derivatives carried forward through a network: only those that some expressions need.

A channel holds Lh for every neuron h, where L = Σ c_α ∂^α is an operator in ξ and t whose coefficients depend on the
point alone. L commutes with a linear layer, and passes an activation by Faà di Bruno's formula:

    L σ(z) = σ′(z) Lz + Σ_α c_α Σ_π σ^(|π|)(z) Π_{β ∈ π} ∂^β z,

where π runs over the ways to split the differentiations in α into two or more groups. Only derivatives below α appear
in that sum, so all others that enter an expression linearly share one channel: u_t − u_xx takes three (u, u_x and
itself). An `MLP` has these steps written out. For any other module, `chain_rule.py` derives them.

This is forward propagation of Taylor coefficients (Griewank and Walther, Evaluating Derivatives, 2008, chapter 13).
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from pinn.deep.chain_rule import Curvature, carry
from pinn.deep.mlp import MLP, Tensor, is_weight
from solvers.parameters import chunks
from solvers.plant.notation import symbol, t
from solvers.runtime.printing import array_function
from solvers.runtime.symbolic import sp
from solvers.system.normal_form import Term, xi

if TYPE_CHECKING:
    from jaxtyping import Float

GIVEN = symbol("given value")
"""A number that comes with each point, such as a measurement."""


class DerivativeOrder(NamedTuple):
    """A derivative: how often in ξ, and how often in t."""

    in_x: int
    in_t: int


VALUE = DerivativeOrder(0, 0)

Operator = dict[DerivativeOrder, sp.Expr]
"""The coefficient of each derivative."""

Channels = list[Tensor]
"""An array of shape (points, neurons) for each channel. The first is the value."""


class Jet:
    """Evaluates `expressions` in ξ, t, `GIVEN`, `symbols` and the keys of `terms`.

    A term's `unknown` numbers an output of the network at `inputs`. It is run once for each distinct `place`.
    """

    def __init__(
        self,
        expressions: Sequence[sp.Expr],
        terms: Mapping[sp.Symbol, Term],
        inputs: Sequence[sp.Expr],
        symbols: Sequence[sp.Symbol],
    ) -> None:
        point = (xi, t, GIVEN, *symbols)
        used = {name: term for name, term in terms.items() if any(e.has(name) for e in expressions)}
        self.count = len(expressions)
        self._passes: list[_Pass] = []
        reduced = list(expressions)
        for place in dict.fromkeys(term.place for term in used.values()):
            here = {name: term for name, term in used.items() if term.place == place}
            operators, readings, reduced = _collapse(reduced, here, used, f"sum@{place}")
            # A sum that was made for this place is one more unknown to the places that follow.
            sums = readings.keys() - used.keys()
            used = {**used, **dict.fromkeys(sums, Term(0))}
            self._passes.append(_Pass(operators, readings, inputs, place, point))
        read = [name for each in self._passes for name in each.readings]
        self._finish = array_function((*read, *point), reduced, jnp)

    @property
    def channels(self) -> int:
        """How many arrays of neurons are carried through each layer."""
        return sum(each.channels for each in self._passes)

    def __call__(
        self, network: eqx.Module, points: Float[Tensor, "3 points"], numbers: Float[Tensor, " symbols"]
    ) -> Float[Tensor, "expressions points"]:
        """The expressions at `points` with the rows ξ, t and `GIVEN`."""
        return self._evaluate(network, points, numbers, [None] * len(self._passes))[0]

    def jacobian(
        self, network: eqx.Module, points: Float[Tensor, "3 points"], numbers: Float[Tensor, " symbols"]
    ) -> tuple[Float[Tensor, "expressions points"], Float[Tensor, "expressions points weights"]]:
        """The expressions, and their derivatives by the weights, in the order of `ravel_pytree`."""
        if type(network) is MLP:
            return self._mlp_jacobian(network, points, numbers)
        weights, rest = eqx.partition(network, is_weight)

        def at_point(weights: eqx.Module, point: Tensor) -> tuple[Tensor, Tensor]:
            values = self(eqx.combine(weights, rest), point[:, None], numbers)[:, 0]
            return values, values

        slopes, values = jax.vmap(jax.jacrev(at_point, has_aux=True), in_axes=(None, 1), out_axes=1)(weights, points)
        by_array = [leaf.reshape(*values.shape, -1) for leaf in jax.tree.leaves(slopes)]
        return values, jnp.concatenate(by_array, axis=2)

    def _mlp_jacobian(self, mlp: MLP, points: Tensor, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """Points do not interact, so one backward pass for each expression gives every point its own sensitivity to
        every neuron. The derivative by a weight is that sensitivity times the weight's input.
        """
        count = points.shape[1]
        # A zero is added to what leaves each layer in each pass. The derivative by that zero is the sensitivity.
        nudges = [
            [jnp.zeros((each.channels, count, len(bias)), bias.dtype) for bias in mlp.biases] for each in self._passes
        ]
        values, backward, entering = jax.vjp(partial(self._evaluate, mlp, points, numbers), nudges, has_aux=True)

        def of_expression(selector: Tensor) -> Tensor:
            """The derivatives of the expression that a unit vector selects, of shape (points, weights)."""
            (sensitivities,) = backward(jnp.broadcast_to(selector[:, None], values.shape))
            by_weight = []
            by_bias = []
            for layer in range(len(mlp.weights)):
                products = [
                    h[:, :, None] * sensitivity[:, None, :]
                    for inputs, of_pass in zip(entering, sensitivities, strict=True)
                    for h, sensitivity in zip(inputs[layer], of_pass[layer], strict=True)
                ]
                by_weight.append(jnp.reshape(sum(products), (count, -1)))
                # A bias enters only the first channel, the value.
                by_bias.append(sum(of_pass[layer][0] for of_pass in sensitivities))
            return jnp.concatenate([*by_weight, *by_bias], axis=1)

        selectors = jnp.eye(self.count, dtype=values.dtype)
        if self.count == 1:
            return values, of_expression(selectors[0])[None]
        return values, jax.vmap(of_expression)(selectors)

    def _evaluate(
        self, network: eqx.Module, points: Tensor, numbers: Tensor, nudges: Sequence[Sequence[Tensor] | None]
    ) -> tuple[Tensor, list[list[Channels]]]:
        """The expressions, and what enters each layer in each pass."""
        read: list[Tensor] = []
        entering = []
        for each, nudge in zip(self._passes, nudges, strict=True):
            outputs, layers = each.run(network, points, numbers, nudge)
            read += [outputs[channel][:, output] for channel, output in each.readings.values()]
            entering.append(layers)
        expressions = self._finish(*read, *points, *numbers)
        return jnp.stack(_columns(expressions, points)), entering


class _ChannelOutput(NamedTuple):
    """Where a symbol's value is found after a pass through the network."""

    channel: int
    output: int


class _Collapsed(NamedTuple):
    """The operator of each channel at one place, where each symbol is read, and the expressions in those symbols."""

    operators: list[Operator]
    readings: dict[sp.Symbol, _ChannelOutput]
    expressions: list[sp.Expr]


def _collapse(
    expressions: Sequence[sp.Expr], here: Mapping[sp.Symbol, Term], unknowns: Mapping[sp.Symbol, Term], label: str
) -> _Collapsed:
    """The fewest channels for the terms `here`, which share a place."""
    orders = {name: DerivativeOrder(term.in_x, term.in_t) for name, term in here.items()}
    slopes = {(row, name): e.diff(name) for row, e in enumerate(expressions) for name in here if e.has(name)}

    # A derivative needs a channel of its own if Faà di Bruno's formula reads it, or if it enters nonlinearly.
    below = {lower for order in orders.values() for lower in _below(order)}
    in_branches = {name for e in expressions for branch in e.atoms(sp.Rel) for name in branch.free_symbols}
    nonlinear = {orders[name] for (_, name), slope in slopes.items() if slope.has(*unknowns) or name in in_branches}
    alone = {VALUE, *below, *nonlinear}

    # What is left is summed, for each expression and output. That pays only if it takes fewer channels.
    sums: dict[tuple[int, int], dict[sp.Symbol, sp.Expr]] = {}
    for (row, name), slope in slopes.items():
        if orders[name] not in alone:
            sums.setdefault((row, here[name].unknown), {})[name] = slope
    if len(sums) >= len(set(orders.values()) - alone):
        alone.update(orders.values())
        sums = {}

    plain = sorted(alone)
    operators: list[Operator] = [{order: sp.S.One} for order in plain]
    readings = {
        name: _ChannelOutput(plain.index(orders[name]), here[name].unknown) for name in here if orders[name] in alone
    }
    reduced = list(expressions)
    for (row, output), coefficients in sums.items():
        total = symbol(f"{label} {row} {output}")
        readings[total] = _ChannelOutput(len(operators), output)
        operators.append({orders[name]: slope for name, slope in coefficients.items()})
        reduced[row] = reduced[row].xreplace(dict.fromkeys(coefficients, sp.S.Zero)) + total
    return _Collapsed(operators, readings, reduced)


class _Pass:
    """One run through the network: at the points' own ξ, or at a fixed `place`."""

    def __init__(
        self,
        operators: Sequence[Operator],
        readings: Mapping[sp.Symbol, _ChannelOutput],
        inputs: Sequence[sp.Expr],
        place: sp.Expr | None,
        point: Sequence[sp.Symbol],
    ) -> None:
        self.readings = readings
        self.channels = len(operators)
        self._inputs = len(inputs)
        # The channel of each derivative that travels alone, and the channel and order of each of second order or more.
        self._channel_of = {order: i for i, L in enumerate(operators) for order in L if [*L.values()] == [1]}
        self._curved = [(i, order) for i, L in enumerate(operators) for order in L if sum(order) > 1]
        self._highest = max(sum(order) for L in operators for order in L)

        def derivative(expression: sp.Expr, order: DerivativeOrder) -> sp.Expr:
            anywhere = differentiate(expression, order)
            return anywhere if place is None else anywhere.xreplace({xi: place})

        # The channels start as each operator applied to each input.
        seeds = [sum(c * derivative(entry, order) for order, c in L.items()) for L in operators for entry in inputs]
        coefficients = [operators[channel][order] for channel, order in self._curved]
        self._coefficients_and_seeds = array_function(point, [*coefficients, *seeds], jnp)

    def run(
        self, network: eqx.Module, points: Tensor, numbers: Tensor, nudges: Sequence[Tensor] | None
    ) -> tuple[Channels, list[Channels]]:
        """The outputs, and what enters each layer. `nudges` are added to what leaves each layer."""
        columns = _columns(self._coefficients_and_seeds(*points, *numbers), points)
        coefficients = columns[: len(self._curved)]
        seeds = columns[len(self._curved) :]
        inputs: Channels = [jnp.stack(seeds[own], axis=1) for own in chunks(len(seeds), self._inputs)]
        entering: list[Channels] = [inputs]
        if type(network) is not MLP:
            return self._through_any(network, inputs, coefficients), entering
        mlp = network
        for layer, (weight, bias) in enumerate(zip(mlp.weights, mlp.biases, strict=True)):
            z = [h @ weight for h in entering[-1]]
            if nudges is not None:
                z = [channel + nudge for channel, nudge in zip(z, nudges[layer], strict=True)]
            z[0] += bias
            if layer < len(mlp.weights) - 1:
                entering.append(self._activate(mlp, z, coefficients))
        return z, entering

    def _through_any(self, network: eqx.Module, inputs: Channels, coefficients: Sequence[Tensor]) -> Channels:
        def at_point(inputs: Channels, coefficients: Sequence[Tensor]) -> Channels:
            curvatures = [
                Curvature(channel, ways * coefficient, tuple(self._channel_of[group] for group in groups))
                for (channel, order), coefficient in zip(self._curved, coefficients, strict=True)
                for groups, ways in _splits(order).items()
            ]
            return carry(lambda z: jnp.ravel(network(z)).astype(z.dtype), inputs, curvatures)  # type: ignore[operator]

        return jax.vmap(at_point)(inputs, coefficients)

    def _activate(self, mlp: MLP, z: Channels, coefficients: Sequence[Tensor]) -> Channels:
        """The formula at the top of this file. `sigma[k]` is the kth derivative of σ."""
        sigma = mlp.activation(z[0], self._highest)
        passed = [sigma[0], *(sigma[1] * channel for channel in z[1:])]
        for (channel, order), coefficient in zip(self._curved, coefficients, strict=True):
            for groups, ways in _splits(order).items():
                lower = math.prod(z[self._channel_of[group]] for group in groups)
                passed[channel] += (ways * coefficient)[:, None] * sigma[len(groups)] * lower
        return passed


def differentiate(expression: sp.Expr, order: DerivativeOrder) -> sp.Expr:
    """A derivative of an explicit expression in ξ and t."""
    for variable in (xi,) * order.in_x + (t,) * order.in_t:
        expression = expression.diff(variable)
    return expression


def _below(order: DerivativeOrder) -> list[DerivativeOrder]:
    """The derivatives on the way to this one."""
    lower = (DerivativeOrder(*pair) for pair in product(range(order.in_x + 1), range(order.in_t + 1)))
    return [each for each in lower if each != order]


@cache
def _splits(order: DerivativeOrder) -> Counter[tuple[DerivativeOrder, ...]]:
    """The ways to split a derivative's differentiations into two or more groups, and how often each occurs."""
    steps = "x" * order.in_x + "t" * order.in_t

    def order_of(group: list[int]) -> DerivativeOrder:
        in_x = sum(steps[i] == "x" for i in group)
        return DerivativeOrder(in_x, len(group) - in_x)

    splits = (split for split in sp.utilities.iterables.multiset_partitions(len(steps)) if len(split) > 1)
    return Counter(tuple(sorted(map(order_of, split))) for split in splits)


def _columns(entries: Sequence[Tensor], points: Tensor) -> list[Tensor]:
    """Constants among the entries become arrays too."""
    return [jnp.broadcast_to(entry, points.shape[1:]).astype(points.dtype) for entry in entries]

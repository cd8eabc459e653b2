"""Derivatives carried forward through an MLP: only those that an expression needs.

A channel holds Lh for every neuron h, where L = c_x ∂ₓ + c_t ∂ₜ + c_xx ∂ₓ² + c_tt ∂ₜ² has coefficients that depend
on the point alone. L commutes with a linear layer, and passes an activation as

    L σ(z) = σ′(z) Lz + σ″(z) (c_xx z_x² + c_tt z_t²).

So all derivatives that enter an expression linearly share one channel: u_t − u_xx takes three (u, u_x and itself).
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import sympy as sp

from solvers.plant.notation import FIELD, t, u, u_t, u_tt, u_x, u_xx, x
from solvers.runtime.printing import array_function

Operator = dict[sp.Symbol, sp.Expr]
"""The coefficient of each derivative."""

GIVEN = sp.Dummy("given", real=True)
"""A number that comes with each point, such as a measurement."""

_VARIABLES = {u_x: (x,), u_t: (t,), u_xx: (x, x), u_tt: (t, t)}
_FIRST = {u_xx: u_x, u_tt: u_t}


class MLP(eqx.Module):
    """Layers of tanh or sine neurons, and one linear output."""

    weights: tuple[Any, ...]
    biases: tuple[Any, ...]
    sine: bool = eqx.field(static=True, default=False)

    @classmethod
    def glorot(cls, random: np.random.Generator, inputs: int, width: int, depth: int, sine: bool = False) -> MLP:
        """Normal weights of variance 2/(fan in + fan out), and no biases."""
        shapes = list(pairwise([inputs, *[width] * depth, 1]))
        weights = tuple(random.normal(0, np.sqrt(2 / sum(shape)), shape) for shape in shapes)
        return cls(weights, tuple(np.zeros(shape[1]) for shape in shapes), sine)


def collapse(expressions: Sequence[sp.Expr]) -> tuple[dict[sp.Symbol, Operator], list[sp.Expr]]:
    """The channels that `expressions` need besides u, by symbol, and the expressions in those symbols."""
    present = [f for f in _VARIABLES if any(e.has(f) for e in expressions)]
    needed = {_FIRST[f] for f in present if f in _FIRST}
    linear: Operator = {}
    if len(expressions) == 1:
        factors = {f: expressions[0].diff(f) for f in present if f not in needed}
        linear = {f: factor for f, factor in factors.items() if not factor.has(*FIELD)}
    channels = {f: {f: sp.S.One} for f in _VARIABLES if f in needed or (f in present and f not in linear)}
    if not linear:
        return channels, list(expressions)
    combined = sp.Dummy("combined", real=True)
    return {**channels, combined: linear}, [expressions[0].xreplace(dict.fromkeys(linear, sp.S.Zero)) + combined]


class Jet:
    """Evaluates `expressions` in the derivatives of u = MLP(`inputs`), in x, t, `GIVEN` and `symbols`."""

    def __init__(self, expressions: Sequence[sp.Expr], inputs: Sequence[sp.Expr], symbols: Sequence[sp.Symbol]) -> None:
        channels, reduced = collapse(expressions)
        self.channels = 1 + len(channels)
        operators = list(channels.values())
        order = [u, *channels]
        seeds = [sum(c * e.diff(*_VARIABLES[f]) for f, c in L.items()) for L in operators for e in inputs]
        second = [(i, f, c) for i, L in enumerate(operators, 1) for f, c in L.items() if f in _FIRST]
        self._squares = [(i, order.index(_FIRST[f])) for i, f, _ in second]
        point = (x, t, GIVEN, *symbols)
        self._seeds = array_function(point, [*inputs, *seeds], jnp)
        self._factors = array_function(point, [sp.S.Zero, *(c for *_, c in second)], jnp)
        self._finish = array_function((*order, *point), reduced, jnp)

    def __call__(self, mlp: MLP, points: Any, numbers: Any) -> Any:
        """The expressions, of shape (expressions, points), at `points` with the rows x, t and `GIVEN`."""
        return self._propagate(mlp, points, numbers, [0.0] * len(mlp.weights))[0]

    def jacobian(self, mlp: MLP, points: Any, numbers: Any) -> tuple[Any, Any]:
        """A single expression, and its derivatives by the weights in the order of `ravel_pytree`.

        Points do not interact, so one backward pass gives each its own sensitivity to every neuron.
        """
        count = points.shape[1]
        nudges = [jnp.zeros((self.channels, count, len(bias)), bias.dtype) for bias in mlp.biases]
        values, backward, layers = jax.vjp(
            lambda nudges: self._propagate(mlp, points, numbers, nudges), nudges, has_aux=True
        )
        (pulls,) = backward(jnp.ones_like(values))
        by_weight = [
            jnp.reshape(sum(h[:, :, None] * p[:, None, :] for h, p in zip(layer, pull, strict=True)), (count, -1))
            for layer, pull in zip(layers, pulls, strict=True)
        ]
        return values[0], jnp.concatenate([*by_weight, *(pull[0] for pull in pulls)], axis=1)

    def _propagate(self, mlp: MLP, points: Any, numbers: Any, nudges: Any) -> tuple[Any, list[Any]]:
        """The expressions, and each layer's input. `nudges` are added to the layers' outputs."""

        def columns(entries: Sequence[Any]) -> list[Any]:
            return [jnp.broadcast_to(entry, points.shape[1:]).astype(points.dtype) for entry in entries]

        point = (*points, *numbers)
        seeds, factors = columns(self._seeds(*point)), columns(self._factors(*point))[1:]
        fan = len(mlp.weights[0])
        layers = [[jnp.stack(seeds[i : i + fan], axis=1) for i in range(0, len(seeds), fan)]]
        for weight, bias, nudge in zip(mlp.weights, mlp.biases, nudges, strict=True):
            z = [h @ weight for h in layers[-1]]
            if not isinstance(nudge, float):
                z = [a + b for a, b in zip(z, nudge, strict=True)]
            z[0] += bias
            if len(layers) < len(mlp.weights):
                layers.append(self._activate(z, factors, mlp.sine))
        return jnp.stack(columns(self._finish(*(channel[:, 0] for channel in z), *point))), layers

    def _activate(self, z: list[Any], factors: list[Any], sine: bool) -> list[Any]:
        value = jnp.sin(z[0]) if sine else jnp.tanh(z[0])
        slope = jnp.cos(z[0]) if sine else 1 - value**2
        bend = -value if sine else -2 * value * slope
        passed = [value, *(slope * entry for entry in z[1:])]
        for (channel, first), factor in zip(self._squares, factors, strict=True):
            passed[channel] += factor[:, None] * bend * z[first] ** 2
        return passed

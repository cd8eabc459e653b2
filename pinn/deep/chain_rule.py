"""The channels of `jets.py`, carried through any function that JAX can differentiate.

Faà di Bruno's formula holds for a whole network as for each operation in it. Applied to one operation at a time, it
passes every channel through a matrix product just once, as the steps that are written out for an `MLP` do.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxpr_as_fun

from pinn.deep.mlp import Tensor
from pinn.deep.sines import sine_and_cosine

_SINE_AND_COSINE = (jax.lax.sin_p, jax.lax.cos_p)

Arrays = dict[int, Tensor]
"""Some of an operation's arguments or results, by position."""


class Curvature(NamedTuple):
    """A term of Faà di Bruno's formula: `channel` gains `factor` times the derivative along each of `directions`."""

    channel: int
    factor: Tensor
    directions: tuple[int, ...]


def carry(
    function: Callable[[Tensor], Tensor], channels: Sequence[Tensor], curvatures: Sequence[Curvature]
) -> list[Tensor]:
    """The channels of the function's result, from those of its argument. The first is the value."""
    traced = jax.make_jaxpr(function)(channels[0])
    program = traced.jaxpr
    # What does not depend on the point, such as a weight, has only a value.
    known: dict[Var, list[Tensor]] = {
        name: [value] for name, value in zip(program.constvars, traced.consts, strict=True)
    }
    known[program.invars[-1]] = list(channels)

    def read(name: Var | Literal) -> list[Tensor]:
        return [name.val] if isinstance(name, Literal) else known[name]

    for equation in program.eqns:
        names = list(dict.fromkeys(name for name in equation.invars if not isinstance(name, Literal)))
        arguments = [read(name) for name in names]
        results = _through(_operation(program, equation, names), arguments, curvatures)
        known.update(zip(equation.outvars, results, strict=True))
    value, *derivatives = read(program.outvars[0])
    if not derivatives:  # The result does not depend on the point.
        derivatives = [jnp.zeros_like(value)] * (len(channels) - 1)
    return [value, *derivatives]


def _operation(program: Jaxpr, equation: JaxprEqn, arguments: list[Var]) -> Callable[..., list[Tensor]]:
    """One equation of a traced program as a function. Sines and cosines take the faster way that an `MLP` does."""
    if equation.primitive in _SINE_AND_COSINE and arguments:
        return lambda z: [sine_and_cosine(jnp.asarray(z))[_SINE_AND_COSINE.index(equation.primitive)]]
    alone = program.replace(constvars=[], invars=arguments, eqns=[equation], outvars=equation.outvars)
    return jaxpr_as_fun(ClosedJaxpr(alone, ()))  # type: ignore[no-any-return]


def _through(
    operation: Callable[..., list[Tensor]], arguments: Sequence[list[Tensor]], curvatures: Sequence[Curvature]
) -> list[list[Tensor]]:
    """The channels of each result of one operation. A result that is not real, such as a comparison, has its value."""
    values = [channels[0] for channels in arguments]
    varying = {i: channels for i, channels in enumerate(arguments) if len(channels) > 1}
    if not varying:
        return [[result] for result in operation(*values)]
    # The same arrays by channel: first the values of the varying arguments, then each of their derivatives.
    by_channel = zip(*varying.values(), strict=True)
    point, *directions = (dict(zip(varying, channel, strict=True)) for channel in by_channel)

    def evaluate(varied: Arrays) -> tuple[Arrays, list[Tensor]]:
        results = operation(*(varied.get(i, value) for i, value in enumerate(values)))
        smooth = {i: result for i, result in enumerate(results) if jnp.issubdtype(result.dtype, jnp.inexact)}
        return smooth, results

    def smooth_results(varied: Arrays) -> Arrays:
        return evaluate(varied)[0]

    # Every channel passes through the first derivative. Those of higher order then gain their curvatures.
    smooth, linear, results = jax.linearize(evaluate, point, has_aux=True)
    passed = [smooth, *map(linear, directions)]
    for channel, factor, along in curvatures:
        derivative: Callable[[Arrays], Arrays] = smooth_results
        for direction in along:
            derivative = _derivative(derivative, directions[direction - 1])
        for i, curvature in derivative(point).items():
            passed[channel][i] += (factor * curvature).astype(curvature.dtype)
    return [[channel[i] for channel in passed] if i in smooth else [result] for i, result in enumerate(results)]


def _derivative(function: Callable[[Arrays], Arrays], direction: Arrays) -> Callable[[Arrays], Arrays]:
    return lambda point: jax.jvp(function, (point,), (direction,))[1]

"""The residual and the loss terms of a trained network, from its fields alone and whatever method trained it."""

from __future__ import annotations

from collections import OrderedDict
from functools import cache
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from pinn.deep.formulation import PINNED_TIMES, Aids, Ansatz, Formulation, LossTerm, Region
from pinn.deep.jets import Jet
from pinn.deep.mlp import Tensor
from pinn.deep.problems import ResidualProblem, periodic, response_problems
from pinn.deep.scaling import forward_scaling, periodic_scaling
from pinn.trained import Origin, TrainedNetwork, is_traced
from solvers import collocation
from solvers.parameters import Array, unknown_name
from solvers.planning.problem import periodic_problem
from solvers.plant.notation import t
from solvers.runtime.printing import array_function
from solvers.runtime.symbolic import sp
from solvers.system.normal_form import xi

_IN_X = collocation.gauss(48)
_IN_T = collocation.gauss(96)


class _BareFormulation(Formulation):
    """For a function that takes (ξ, t) to the unknowns themselves."""

    def _inputs(self) -> tuple[sp.Expr, ...]:
        return xi, t

    def _ansatz(self, unknown: int) -> Ansatz:
        return Ansatz(sp.S.Zero, sp.S.One)

    @cache  # noqa: B019  Formulations are kept anyway.
    def equation(self, field: int) -> Jet:
        return self.jet([self.problem.equations[field].expression], self.problem.terms)


class PosedProblem(NamedTuple):
    """A network's problem, with the values of its symbols."""

    formulation: _BareFormulation
    numbers: Array

    def evaluate(self, formula: sp.Expr, times: Tensor | float = 0.0) -> Tensor:
        """A formula in t and the symbols. It is traced only if `times` are."""
        library = jnp if isinstance(times, jax.Array) else np
        return array_function((t, *self.formulation.symbols), formula, library)(times, *self.numbers)  # type: ignore[no-any-return]

    def layers_of(self, name: str | None) -> list[int]:
        """The unknowns that have this name, by default the first's. A field has one in each layer."""
        names = self.formulation.problem.names
        if name is not None and name not in names:
            raise unknown_name("unknown", name, dict.fromkeys(filter(None, names)))
        return [number for number, own in enumerate(names) if own == (name or names[0])]

    def extent(self, unknown: int, times: Tensor | float) -> tuple[Tensor, Tensor]:
        """The start and the width of an unknown's layer."""
        layer = 0 if self.formulation.is_lumped(unknown) else self.formulation.system.fields[unknown].layer
        start, width = self.formulation.problem.layers[layer]
        return self.evaluate(start, times), self.evaluate(width, times)


@cache
def _bare(problem: ResidualProblem) -> _BareFormulation:
    return _BareFormulation(problem, Aids(scaled=True), ())


def pose(origin: Origin) -> PosedProblem:
    """The problem that a network was trained on, without the aids that its training had."""
    plant, values = origin.problem()
    if origin.from_rest:
        (problem,) = response_problems(plant, values)
        scaling = forward_scaling(plant.system, values)
    else:
        problem = periodic(plant)
        scaling = periodic_scaling(periodic_problem(plant).system, values)
    return PosedProblem(_bare(problem), _bare(problem).numbers(values, scaling)[0])


def residual(network: TrainedNetwork, x: ArrayLike, t: ArrayLike, name: str | None) -> Array:
    """As in `TrainedNetwork.residual`."""
    found = _residual(network, jnp.asarray(x, float), jnp.asarray(t, float), name)
    return found if is_traced(found) else np.asarray(found)  # type: ignore[return-value]


def losses(network: TrainedNetwork) -> dict[str, float]:
    """As in `TrainedNetwork.losses`."""
    found = _losses(network)
    return {name: found[name] if is_traced(found) else float(found[name]) for name in found}  # type: ignore[misc]


@eqx.filter_jit
def _residual(network: TrainedNetwork, places: jax.Array, times: jax.Array, name: str | None) -> jax.Array:
    posed = pose(network.known_origin())
    places, times = jnp.broadcast_arrays(places, times)
    found = None
    for field in posed.layers_of(name):
        if posed.formulation.is_lumped(field):
            fields = (each.name for each in posed.formulation.system.fields)
            raise unknown_name("field", str(name), dict.fromkeys(filter(None, fields)))
        start, width = posed.extent(field, times)
        points = jnp.stack([(places - start) / width, times, jnp.zeros_like(times)]).reshape(3, -1)
        in_layer = posed.formulation.equation(field)(_unknowns(network, posed), points, posed.numbers).reshape(
            places.shape
        )
        found = in_layer if found is None else jnp.where(places >= start, in_layer, found)
    return jnp.asarray(found)


@eqx.filter_jit
def _losses(network: TrainedNetwork) -> OrderedDict[str, jax.Array]:
    posed = pose(network.known_origin())
    duration = posed.evaluate(posed.formulation.problem.duration)

    def mean_square(term: LossTerm) -> jax.Array:
        in_x, in_t = _rules(term.region)
        places, times = np.meshgrid(in_x.points, duration * in_t.points, indexing="ij")
        points = np.stack([places, times, np.zeros_like(times)]).reshape(3, -1)
        squares = term(_unknowns(network, posed), jnp.asarray(points), posed.numbers) ** 2
        return jnp.sum(squares @ np.outer(in_x.weights, in_t.weights).ravel())

    return OrderedDict((term.name, mean_square(term)) for term in posed.formulation.terms)


def _rules(region: Region) -> tuple[collocation.Rule, collocation.Rule]:
    """The quadratures in ξ and in the fraction of the duration."""

    def only(point: float) -> collocation.Rule:
        return collocation.Rule(np.array([point]), np.ones(1))

    if region == "in time":
        return only(0.0), _IN_T
    return _IN_X, only(PINNED_TIMES[region]) if region in PINNED_TIMES else _IN_T


def _unknowns(network: TrainedNetwork, posed: PosedProblem) -> eqx.Module:
    """The function that `_BareFormulation` takes."""

    def at_point(point: jax.Array) -> jax.Array:
        place, time = point
        extents = (posed.extent(number, time) for number in range(posed.formulation.problem.count))
        return jnp.stack([network.unknown(k, start + width * place, time) for k, (start, width) in enumerate(extents)])

    return eqx.nn.Lambda(at_point)

"""How one member is trained: its parts at their sizes, the arrays that make it up, and one step."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from pinn.deep.formulation import PINNED_TIMES, Formulation
from pinn.deep.loss import Collocated, Loss, Minibatch, Multipliers, Weights
from pinn.deep.mlp import Tensor
from pinn.deep.parts import (
    FLOAT_BYTES,
    Architecture,
    Demand,
    Kind,
    Optimiser,
    Sample,
    Sampler,
    Settings,
    TrainingBatch,
    Weighting,
)
from pinn.deep.scaling import Scaling
from pinn.deep.template import ModuleTraits, Static, Template, key_of
from solvers.parameters import Array, Parameter, Values, groups, size
from solvers.status import InputError

if TYPE_CHECKING:
    from jaxtyping import PyTree

Known = Callable[[Values, Array, Array], Array]
"""(values, x, t) -> the first field there; x, t and the result are of shape (members, points)."""

Tree = TypeVar("Tree")

_SMALL_BLOCK = 128
_LARGE_BLOCK = 1000
"""The points that a CPU takes through a network at once: in a minibatch of a few thousand, and in any larger one."""


class Parts(NamedTuple):
    """A deep method. `parameters` are those of all its parts, with the method's defaults."""

    architecture: Architecture
    optimiser: Optimiser
    weightings: tuple[Weighting, ...]
    sampler: Sampler
    parameters: tuple[Parameter, ...]


class TrainingState(NamedTuple):
    """All that a step changes.

    Attributes:
        memory: the optimiser's.
        multipliers: those of each weighting.
        inside: the PDE's points, if the sampler moves them.
    """

    weights: Weights
    memory: PyTree
    multipliers: tuple[Multipliers, ...]
    inside: Tensor | None


class TrainingSet(NamedTuple):
    """All that stays fixed for a member.

    Attributes:
        numbers: the values of the formulation's symbols.
        points, shares: for each loss term, as in `Collocated`.
    """

    numbers: Tensor
    duration: Tensor
    points: tuple[Tensor, ...]
    shares: tuple[Tensor, ...]
    traits: ModuleTraits


@dataclass(frozen=True)
class Recipe:
    """All that shapes a member's arrays, so members with equal recipes run through the same compiled code.

    Attributes:
        block, one_block: as in `Minibatch`.
    """

    parts: Parts
    formulation: Formulation
    static: Static
    block: int
    one_block: bool

    @property
    def template(self) -> Template:
        architecture = self.parts.architecture
        own = {parameter.name for parameter in architecture.parameters}
        static = tuple((name, value) for name, value in self.static if name in own)
        return Template(architecture, len(self.formulation.inputs), len(self.formulation.ansatz), static)

    @property
    def dtype(self) -> str:
        return f"float{dict(self.static).get('precision', 64)}"

    @cache  # noqa: B019  Recipes are kept anyway, as the keys of compiled code.
    def demand(self) -> Demand:
        shapes = self.template.shapes().values()
        terms = self.formulation.terms
        residuals = sum(term.jet.count * self.parts.sampler.count(term.region, dict(self.static)) for term in terms)
        neurons = sum(max(shape) for shape in shapes if len(shape) > 1)
        channels = max(term.jet.channels for term in terms)
        weights = sum(math.prod(shape) for shape in shapes)
        return Demand(weights, residuals, floats_per_point=max(neurons, 1) * channels)

    def excess(self, settings: Settings) -> str:
        """Why a member with these settings asks for too much work or memory, if it does."""
        return self.parts.optimiser.excess(self.demand(), settings)

    def member_bytes(self) -> float:
        """The working memory of a step. Weightings and samplers look at all points at once."""
        demand = self.demand()
        static = dict(self.static)
        sees_all = self.parts.weightings or self.parts.sampler.period(static)
        at_once = max(self.block, _LARGE_BLOCK, demand.residuals if sees_all else 0)
        forward = FLOAT_BYTES * (at_once * demand.floats_per_point + demand.residuals)
        passes = 4 * forward  # The backward pass holds several arrays for each of the forward pass.
        return passes + self.parts.optimiser.member_bytes(demand, static)

    def loss(self, weights: Weights, fixed: TrainingSet) -> Tensor:
        """The loss that is reported: over all of the first points and without multipliers, so that steps compare."""
        return self.full_loss(fixed)(weights)

    def full_loss(self, fixed: TrainingSet) -> Loss:
        terms = tuple(map(Collocated, self.formulation.terms, fixed.points, fixed.shares))
        network = self.template.assembler(fixed.traits)
        return Loss(terms, network, fixed.numbers, fixed.duration, Minibatch(np.inf, 0, self.block))

    def advance(self, state: TrainingState, fixed: TrainingSet, first: Tensor, last: Tensor) -> TrainingState:
        """The steps from one number to another."""
        settings = {**fixed.traits.settings, **dict(self.static)}
        # The optimiser starts here and not on the host, so that its start needs no compiled code of its own.
        fresh = self.parts.optimiser.start(state.weights, settings)
        state = state._replace(memory=jax.tree.map(partial(jnp.where, first == 0), fresh, state.memory))
        step = partial(self._step, self.full_loss(fixed), fixed.traits.key, settings)
        return jax.lax.fori_loop(first, last, step, state)

    def _step(self, loss: Loss, key: Tensor, settings: Settings, number: Tensor, state: TrainingState) -> TrainingState:
        """The three lines at the top of `parts.py`. `is_new` notes whether the loss differs from the last step's."""
        is_new = number == 0
        if period := self.parts.sampler.period(settings):
            due = (number % period == 0) & (number > 0)
            redraw = partial(self._redraw, loss, jax.random.fold_in(key, number), settings)
            state = jax.lax.cond(due, redraw, lambda same: same, state)
            loss = _moved(loss, state)
            is_new |= due

        multipliers = []
        for weighting, last in zip(self.parts.weightings, state.multipliers, strict=True):
            due = number % weighting.period(settings) == 0
            update = partial(_reweigh, weighting, loss, state.weights, settings)
            multipliers.append(jax.lax.cond(due, update, lambda same: same, last))
            is_new |= due
        if multipliers:
            products = (reduce(jnp.multiply, each) for each in zip(*multipliers, strict=True))
            terms = (each._replace(multipliers=product) for each, product in zip(loss.terms, products, strict=True))
            loss = replace(loss, terms=tuple(terms))

        batch_size = settings.get("batch_size", np.inf)
        is_new |= batch_size < max(len(each.shares) for each in loss.terms)
        loss = replace(loss, minibatch=Minibatch(batch_size, number, self.block, self.one_block), is_new=is_new)
        stepped = self.parts.optimiser.step(loss, state.weights, state.memory, number, settings)
        weights, memory = _like(stepped, (state.weights, state.memory))
        return TrainingState(weights, memory, tuple(multipliers), state.inside)

    def _redraw(self, loss: Loss, key: Tensor, settings: Settings, state: TrainingState) -> TrainingState:
        places, times = self.parts.sampler.redraw(key, _moved(loss, state), state.weights, settings)
        inside = loss.points_at(places, times)
        # What was learned about the old points does not hold for the new, except on average.
        multipliers = tuple((pde.mean(axis=1, keepdims=True), *others) for pde, *others in state.multipliers)
        return _like(state._replace(multipliers=multipliers, inside=inside), state)


def _moved(loss: Loss, state: TrainingState) -> Loss:
    """The loss with the PDE's points where the sampler last put them."""
    assert state.inside is not None
    return replace(loss, terms=(loss.terms[0]._replace(points=state.inside), *loss.terms[1:]))


def _reweigh(weighting: Weighting, loss: Loss, weights: Weights, settings: Settings, last: Multipliers) -> Multipliers:
    return _like(tuple(weighting.update(last, loss, weights, settings)), last)


def _like(new: Tree, old: Tree) -> Tree:
    """`new` with the shapes and types of `old`, which a compiled loop must keep."""
    return jax.tree.map(lambda array, like: jnp.broadcast_to(array, like.shape).astype(like.dtype), new, old)


def settings_of(values: Values, member: int) -> dict[str, float]:
    """One member's values."""
    return {name: float(column[member]) for name, column in values.items()}


def static_of(parameters: Iterable[Parameter], settings: Mapping[str, float]) -> Static:
    """The static ones among a member's settings, as integers where they count something."""
    chosen = (p for p in parameters if p.static and p.name in settings)
    return tuple((p.name, int(settings[p.name]) if p.domain.whole else settings[p.name]) for p in chosen)


def choose_recipes(
    parts: Parts, batch: TrainingBatch, formulate: Callable[[int], Formulation], device: str
) -> tuple[Values, list[Recipe]]:
    """The settings that were left open, and each member's recipe on a device of this kind."""
    chosen: dict[str, Array] = {}

    def choose(part: Kind) -> list[Kind]:
        """Each part sees what those before it have chosen."""
        columns, each = part.choose(batch._replace(values={**batch.values, **chosen}))
        chosen.update(columns)
        return each

    samplers = choose(parts.sampler)
    architectures = choose(parts.architecture)
    optimisers = choose(parts.optimiser)
    weightings = [choose(weighting) for weighting in parts.weightings]
    values = {**batch.values, **chosen}

    batch_size = values.get("batch_size", values["points"])
    # A CPU works through blocks that stay in its cache. A GPU takes the largest batch as one block.
    block = np.where(np.minimum(batch_size, values["points"]) >= 4 * _LARGE_BLOCK, _LARGE_BLOCK, _SMALL_BLOCK)
    if device == "gpu":
        for members in groups(values, [p.name for p in parts.parameters if p.static and p.name in values]):
            block[members] = batch_size[members].max()

    recipes = []
    for i in range(size(values)):
        own = Parts(architectures[i], optimisers[i], tuple(w[i] for w in weightings), samplers[i], parts.parameters)
        static = static_of(parts.parameters, settings_of(values, i))
        recipes.append(Recipe(own, formulate(i), static, int(block[i]), one_block=device == "gpu"))
    return chosen, recipes


def traits_of(parameters: Iterable[Parameter], values: Values) -> ModuleTraits:
    """Of a batch, in float64."""
    traced = (p.name for p in parameters if not p.static and p.name in values and p.name != "seed")
    return ModuleTraits(np.stack([key_of(seed) for seed in values["seed"]]), {name: values[name] for name in traced})


def prepare(
    recipe: Recipe, values: Values, scaling: Scaling, known: Mapping[str, Known]
) -> tuple[TrainingState, TrainingSet]:
    """The first state and the fixed arrays of members of one recipe. Each draws from its own seed alone."""
    formulation = recipe.formulation
    count = size(values)
    drawn = [_draw(recipe, values, scaling, member) for member in range(count)]
    weights, samples = jax.tree.map(lambda *of_members: np.stack(of_members), *drawn)
    duration = formulation.system.evaluate(formulation.problem.duration, values)

    points = []
    shares = []
    shapes = []  # Of each term's multipliers.
    for term, sample in zip(formulation.terms, samples, strict=True):
        fractions = sample.times
        if term.region in PINNED_TIMES:
            fractions = np.full_like(fractions, PINNED_TIMES[term.region])
        times = fractions * duration[:, None]
        given = np.zeros_like(times)
        if term.name in known:
            length = formulation.system.evaluate(formulation.problem.layers[0].width, values, t=times)
            given = known[term.name](values, sample.places * length, times)
        points.append(np.stack([sample.places, times, given], axis=1))
        weight = values.get(f"{term.name}_weight", 1.0)
        shares.append(sample.shares * np.reshape(weight, (-1, 1)))
        shapes.append((count, term.jet.count, times.shape[1]))

    traits = traits_of(recipe.parts.parameters, values)
    fixed = TrainingSet(formulation.numbers(values, scaling), duration, tuple(points), tuple(shares), traits)
    multipliers = tuple(tuple(map(np.ones, shapes)) for _ in recipe.parts.weightings)
    points_move = recipe.parts.sampler.period(dict(recipe.static)) > 0
    state = TrainingState(weights, None, multipliers, points[0] if points_move else None)
    with np.errstate(over="ignore"):
        state, fixed = jax.tree.map(partial(_in_precision, recipe.dtype), (state, fixed))
    memory = jax.tree.map(lambda like: np.zeros((count, *like.shape), like.dtype), _memory_layout(recipe))
    return state._replace(memory=memory), fixed


def _draw(recipe: Recipe, values: Values, scaling: Scaling, member: int) -> tuple[Weights, list[Sample]]:
    """A member's first weights, and its points for each loss term. Each has a random stream of its own."""
    terms = recipe.formulation.terms
    sampler = recipe.parts.sampler
    own_scaling = scaling.subset(np.array([member]))
    settings = {**settings_of(values, member), **dict(recipe.static)}
    for_weights, *for_terms = np.random.default_rng(int(settings["seed"])).spawn(1 + len(terms))
    samples = []
    for random, term in zip(for_terms, terms, strict=True):
        sample = sampler.draw(random, term.region, own_scaling, settings)
        count = sampler.count(term.region, settings)
        if any(np.shape(row) != (count,) for row in sample):
            raise InputError(f"the sampler must draw {count} places, times and shares for the {term.name} loss")
        samples.append(sample)
    return recipe.template.draw(for_weights, float(own_scaling.radians[0]), settings), samples


def _in_precision(dtype: str, array: Array) -> Array:
    return array.astype(dtype) if array.dtype.kind == "f" else array


@cache
def _memory_layout(recipe: Recipe) -> PyTree:
    """The shapes of the optimiser's memory. `Recipe.advance` fills it in."""
    like = partial(jax.ShapeDtypeStruct, dtype=recipe.dtype)
    weights = Weights((name, like(shape)) for name, shape in recipe.template.shapes().items())  # type: ignore[misc]
    traced = {parameter.name: like(()) for parameter in recipe.parts.parameters if not parameter.static}
    start = recipe.parts.optimiser.start
    return jax.eval_shape(lambda weights, traced: start(weights, {**traced, **dict(recipe.static)}), weights, traced)


def state_bytes(recipe: Recipe) -> int:
    """What the host holds of one member."""
    demand = recipe.demand()
    memory = sum(like.size for like in jax.tree.leaves(_memory_layout(recipe)))
    # A residual has its point and its share, with a copy of each in float64, and a multiplier for each weighting.
    per_residual = 8 + len(recipe.parts.weightings)
    return FLOAT_BYTES * (demand.weights + memory + per_residual * demand.residuals)

"""A module apart from its weights. Only the weights are stacked over members, trained and stored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np

from pinn.deep.loss import Weights
from pinn.deep.mlp import Tensor, is_weight
from pinn.deep.parts import Architecture, Blueprint, Settings
from solvers.parameters import Array
from solvers.status import InputError

Static = tuple[tuple[str, float], ...]
"""The values of static settings, by name."""


class ModuleTraits(NamedTuple):
    """What tells a member's module from the others of its template, besides the weights: its key and settings."""

    key: Tensor
    settings: dict[str, Tensor]


@dataclass(frozen=True)
class Template:
    """An architecture at one size."""

    architecture: Architecture
    inputs: int
    outputs: int
    static: Static

    def draw(self, random: np.random.Generator, radians: float, settings: Settings) -> Weights:
        """A member's first weights."""
        blueprint = Blueprint(self.inputs, self.outputs, random, key_of(settings["seed"]), radians)
        return weights_of(self.architecture.build(blueprint, settings))

    def assembler(self, traits: ModuleTraits) -> Callable[[Weights], eqx.Module]:
        """Puts weights into a member's module.

        The module is built anew, so that whatever it keeps outside its weights, even in a closure, is the member's own.
        """
        blueprint = Blueprint(self.inputs, self.outputs, np.random.default_rng(0), traits.key)
        skeleton = self.architecture.build(blueprint, {**traits.settings, **dict(self.static)})

        def assemble(weights: Weights) -> eqx.Module:
            return jax.tree.map_with_path(lambda path, leaf: weights.get(_name(path), leaf), skeleton)

        return assemble

    @cache  # noqa: B019  Templates are kept anyway, as the keys of compiled code.
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the weights, which only static settings can change."""
        defaults = {parameter.name: parameter.default for parameter in self.architecture.parameters}
        drawn = self.draw(np.random.default_rng(0), 1.0, {**defaults, "seed": 0, **dict(self.static)})
        if not drawn:
            raise InputError("the network has no weights: keep its arrays as fields of the module")
        return {name: array.shape for name, array in drawn.items()}


def weights_of(module: eqx.Module) -> Weights:
    """The real arrays of a module."""
    leaves = jax.tree.leaves_with_path(module)
    return Weights((_name(path), np.asarray(leaf)) for path, leaf in leaves if is_weight(leaf))


def key_of(seed: float) -> Array:
    """`jax.random.PRNGKey(seed)`, without a call to JAX."""
    return np.array([0, seed], np.uint32)


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")

"""Any Equinox module as an architecture."""

from __future__ import annotations

import inspect
from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from pinn.deep.keywords import keyword_parameters, settle_static
from pinn.deep.parts import Architecture, Blueprint, Settings
from pinn.deep.template import key_of
from solvers.status import InputError

_SUPPLIED = ("key", "inputs", "outputs")


class OwnNetwork(Architecture):
    """`make(key=, inputs=, outputs=)` gives the module. Its further keywords become settings."""

    def __init__(self, make: Callable[..., eqx.Module]) -> None:
        if isinstance(make, eqx.Module) or not inspect.signature(make).parameters.keys() >= set(_SUPPLIED):
            raise InputError(
                "network must be a class or function that takes key, inputs and outputs and makes the module, "
                "since each seed and each plant needs its own"
            )
        self.make = make
        self.parameters = keyword_parameters(make, _SUPPLIED, "network")
        self.parameters = settle_static(self.parameters, self._try)

    def build(self, blueprint: Blueprint, settings: Settings) -> eqx.Module:
        own = {parameter.name: settings[parameter.name] for parameter in self.parameters}
        return self.make(key=jnp.asarray(blueprint.key), inputs=blueprint.inputs, outputs=blueprint.outputs, **own)

    def _try(self, settings: Settings) -> None:
        """Build a module and call it once, so that a wrong one fails before any training."""
        module = self.build(Blueprint(3, 1, np.random.default_rng(0), key_of(0)), settings)
        if not callable(module):
            raise InputError(f"the network's maker returns {type(module).__name__}, not a module that can be called")
        if (found := jnp.size(module(jnp.zeros(3)))) != 1:
            raise InputError(f"the network gives {found} outputs when it is made with outputs=1")

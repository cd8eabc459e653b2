"""What every trained network offers: it is an Equinox module that knows its problem, and so its own residual."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import numpy as np
from numpy.typing import ArrayLike

from solvers.parameters import Array, Values
from solvers.plant.description import Plant
from solvers.plant.loading import load_plant, plant_names
from solvers.runtime import accelerator  # noqa: F401  It turns on float64.
from solvers.status import InputError


@dataclass(frozen=True, eq=False)
class Origin:
    """The problem that a network was trained on.

    Attributes:
        plant: the plant, or only its name if the network comes from a file.
        settings: the member's numbers. A plant's parameter keeps its scope only if it is named like another setting.
        from_rest: whether it is the response to an input, and not a dither's periodic motion.
    """

    plant: Plant | str
    settings: Mapping[str, float]
    from_rest: bool = False

    @classmethod
    def of_each(cls, plant: Plant, values: Values, from_rest: bool = False) -> Iterator[Origin]:
        """Those of a batch."""
        names = [key if key.removeprefix("plant.") in values else key.removeprefix("plant.") for key in values]
        for numbers in zip(*(column.tolist() for column in values.values()), strict=True):
            yield cls(plant, dict(zip(names, numbers, strict=True)), from_rest)

    @classmethod
    def read(cls, architecture: Mapping[str, Any]) -> Origin | None:
        """From a file's header. Before format 3, a marching network's has none."""
        if "plant" not in architecture:
            return None
        settings = {str(name): float(value) for name, value in dict(architecture["settings"]).items()}
        # Before format 3 there is no such entry, and a response is known by its lack of a tolerance.
        from_rest = bool(architecture.get("from_rest", "tolerance" not in settings))
        return cls(str(architecture["plant"]), settings, from_rest)

    @property
    def plant_name(self) -> str:
        return self.plant if isinstance(self.plant, str) else self.plant.name

    def header(self) -> dict[str, Any]:
        """Its entries in a file's architecture."""
        return {"plant": self.plant_name, "settings": dict(self.settings), "from_rest": self.from_rest}

    def problem(self) -> tuple[Plant, Values]:
        """The plant, and the member as a batch. A path in a file is never followed, since that would run code."""
        if isinstance(self.plant, str) and self.plant not in plant_names():
            raise InputError(f"this network is for the plant {self.plant}; give that as load_network(path, plant=...)")
        plant = load_plant(self.plant)
        settings = dict(self.settings)
        for parameter in plant.parameters:
            if parameter.key not in settings and parameter.name not in settings:
                raise InputError(f"this network is not for {plant.name}: it has no value of {parameter.name}")
            if parameter.key not in settings:
                settings[parameter.key] = settings.pop(parameter.name)
        return plant, {key: np.array([value]) for key, value in settings.items()}


class TrainedNetwork(eqx.Module):
    """One member's network. Calling it gives a field at (x, t).

    JAX can differentiate that by x, by t and by the weights, and likewise `residual` and `losses`. Outside JAX's
    transformations all three return NumPy values.
    """

    origin: Origin | None = eqx.field(static=True, default=None, kw_only=True, repr=False)

    @abstractmethod
    def unknown(self, number: int, x: jax.Array, t: jax.Array) -> jax.Array:
        """An unknown of the plant's `System` at one point of its layer, in JAX."""

    def residual(self, x: ArrayLike, t: ArrayLike, name: str | None = None) -> Array:
        """What is left of a field's equation, by default the first's, in the plant's units. The arguments broadcast."""
        from pinn.examination import residual

        return residual(self, x, t, name)

    def losses(self) -> dict[str, float]:
        """Each term of the loss: "pde", "boundary" and "initial", as unweighted mean squares of scaled residuals.

        They are taken by quadrature, and so not on the points of the training.
        """
        from pinn.examination import losses

        return losses(self)

    def known_origin(self) -> Origin:
        if self.origin is None:
            raise InputError("this network's file is of a format that does not name its plant; train and save it again")
        return self.origin


def is_traced(*trees: object) -> bool:
    """Whether one of JAX's transformations is at work on any of these."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))

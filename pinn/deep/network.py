"""One trained network, as a function of x and t that saves to a file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from pinn import files
from pinn.deep.jets import MLP
from pinn.deep.optimiser import settings_of
from pinn.deep.training import Trained, pick
from solvers.parameters import Array
from solvers.plant.notation import parse, t, u, x
from solvers.runtime.printing import array_function
from solvers.status import InputError


@dataclass(frozen=True)
class DeepNetwork:
    """The field `ansatz`, in x, t and u = mlp(`inputs`), with the `settings` of its member put in for other symbols."""

    method: str
    plant: str
    settings: Mapping[str, float]
    inputs: tuple[sp.Expr, ...]
    ansatz: sp.Expr
    mlp: MLP

    def __call__(self, places: ArrayLike, times: ArrayLike) -> Array:
        """The field, as the network gives it: not projected onto harmonics. The arguments broadcast."""
        point = np.broadcast_arrays(np.asarray(places, float), np.asarray(times, float))
        *inputs, ansatz = self._formulas()
        with np.errstate(all="ignore"):
            layer = np.stack(array_function((x, t), inputs, np)(*point), axis=-1)
            for weight, bias in zip(self.mlp.weights[:-1], self.mlp.biases, strict=False):
                layer = (np.sin if self.mlp.sine else np.tanh)(layer @ weight + bias)
            output = (layer @ self.mlp.weights[-1] + self.mlp.biases[-1])[..., 0]
            return np.asarray(array_function((x, t, u), ansatz, np)(*point, output))

    def _formulas(self) -> list[sp.Expr]:
        formulas = (*self.inputs, self.ansatz)
        others = set().union(*(formula.free_symbols for formula in formulas)) - {x, t, u}
        numbers = {symbol: sp.Float(self.settings[symbol.name], 17) for symbol in others}
        return [formula.xreplace(numbers) for formula in formulas]

    def save(self, path: Path) -> None:
        """Write the file that `pinn.load_network` reads."""
        *inputs, ansatz = (str(formula.evalf(17)) for formula in self._formulas())
        architecture = {
            "plant": self.plant,
            "width": len(self.mlp.biases[0]),
            "depth": len(self.mlp.biases) - 1,
            "activation": "sine" if self.mlp.sine else "tanh",
            "inputs": inputs,
            "field": ansatz,
            "settings": {name: value for name, value in self.settings.items() if not name.startswith("#")},
        }
        arrays = {f"weight{i}": weight for i, weight in enumerate(self.mlp.weights)}
        files.write(path, self.method, architecture, arrays | {f"bias{i}": b for i, b in enumerate(self.mlp.biases)})

    @classmethod
    def restore(cls, method: str, architecture: Mapping[str, Any], arrays: Mapping[str, Array]) -> DeepNetwork:
        """The network in a file's contents."""
        depth, activation = architecture["depth"], architecture["activation"]
        if activation not in ("sine", "tanh"):
            raise InputError(f"its activation is {activation!r}, not 'sine' or 'tanh'")
        if len(arrays) != 2 * (depth + 1):
            raise InputError(f"it has {len(arrays)} arrays, but depth={depth} calls for {2 * (depth + 1)}")
        inputs = tuple(parse("the input", text, (x, t)) for text in architecture["inputs"])
        shapes = list(pairwise([len(inputs), *[architecture["width"]] * depth, 1]))
        weights, biases = ([f"{kind}{i}" for i in range(depth + 1)] for kind in ("weight", "bias"))
        files.check_shapes(arrays, dict(zip(weights + biases, shapes + [s[1:] for s in shapes], strict=True)))
        mlp = MLP(tuple(map(arrays.get, weights)), tuple(map(arrays.get, biases)), activation == "sine")
        ansatz = parse("the field", architecture["field"], (x, t, u))
        return cls(method, architecture["plant"], architecture["settings"], inputs, ansatz, mlp)


def networks(method: str, trained: Trained) -> Array:
    """Each member's network, as an object array."""
    stated, found = trained.stated, np.empty(len(trained.members), object)
    for i in range(len(found)):
        settings = settings_of(trained.values, i)
        found[i] = DeepNetwork(method, stated.plant.name, settings, stated.inputs, stated.ansatz, pick(trained.mlps, i))
    return found

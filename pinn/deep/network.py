"""One trained network, as a function of x and t that saves to a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from pinn import files
from pinn.deep.formulation import LUMPED_PLACE, Formulation
from pinn.deep.loss import Weights
from pinn.deep.mlp import MLP, Tensor
from pinn.deep.parts import Architecture, find_part
from pinn.deep.recipe import static_of, traits_of
from pinn.deep.template import ModuleTraits, Template, weights_of
from pinn.deep.training import NetworkBatch, pick
from pinn.trained import Origin, TrainedNetwork, is_traced
from solvers.parameters import SEED, Array, check_domains, size, unknown_name
from solvers.planning.method import Method
from solvers.plant.notation import parse, t, u, x
from solvers.runtime.printing import array_function
from solvers.runtime.symbolic import sp
from solvers.status import InputError
from solvers.system.normal_form import xi

OWN = "own"


class Output(NamedTuple):
    """What one output u of the network stands for. Outputs of one `name` are its layers, each from its `start` in x.

    Attributes:
        inputs: what the network is fed for this output, in x and t.
        field: the unknown, in x, t and u.
    """

    name: str
    start: sp.Expr
    inputs: tuple[sp.Expr, ...]
    field: sp.Expr

    def written(self) -> dict[str, Any]:
        """Its entries in a file's header."""
        inputs = [_in_decimals(formula) for formula in self.inputs]
        return {"name": self.name, "start": float(self.start), "inputs": inputs, "field": _in_decimals(self.field)}

    @classmethod
    def read(cls, entries: Mapping[str, Any]) -> Output:
        """The reverse of `written`."""
        return cls(
            name=entries["name"],
            start=sp.Float(float(entries["start"]), 17),
            inputs=tuple(parse("the input", text, (x, t)) for text in entries["inputs"]),
            field=parse("the field", entries["field"], (x, t, u)),
        )


@dataclass(frozen=True, eq=False)
class Meaning:
    """What a module's outputs stand for. `numbers` are the values of the other symbols in the `formulas`."""

    formulas: tuple[Output, ...]
    numbers: Mapping[sp.Symbol, float]

    @cached_property
    def outputs(self) -> tuple[Output, ...]:
        """The formulas with the numbers put in, as fractions: SymPy would split exp(900.0·x − 900.0) and overflow."""
        known = {
            name: sp.Rational(repr(number)) if np.isfinite(number) else sp.nan for name, number in self.numbers.items()
        }
        outputs = []
        for name, start, inputs, field in self.formulas:
            known_inputs = tuple(entry.xreplace(known) for entry in inputs)
            outputs.append(Output(name, start.xreplace(known), known_inputs, field.xreplace(known)))
        return tuple(outputs)


class DeepNetwork(TrainedNetwork):
    """A trained `module`, with the formulas that lead from (x, t) to its inputs and from its outputs to the unknowns.

    Attributes:
        architecture: the name of our network that built the module, or "own".
    """

    module: eqx.Module
    method: str = eqx.field(static=True)
    architecture: str = eqx.field(static=True)
    meaning: Meaning = eqx.field(static=True, repr=False)

    @property
    def plant(self) -> str:
        """The name of the plant on which it was trained."""
        return self.known_origin().plant_name

    @property
    def settings(self) -> Mapping[str, float]:
        """Its member's parameters and settings."""
        return self.known_origin().settings

    @property
    def names(self) -> tuple[str, ...]:
        """The fields and lumped unknowns that it can be asked for."""
        return tuple(dict.fromkeys(output.name for output in self.meaning.formulas if output.name))

    def __call__(self, places: ArrayLike, times: ArrayLike, name: str | None = None) -> Array:
        """An unknown, by default the first field, as the network gives it: not projected onto harmonics.

        The arguments broadcast. A lumped unknown does not depend on `places`.
        """
        name = self.names[0] if name is None else name
        if name not in self.names:
            raise unknown_name("unknown", name, self.names)
        library = jnp if is_traced(self, places, times) else np
        point = library.broadcast_arrays(library.asarray(places, float), library.asarray(times, float))
        first, *later = (number for number, output in enumerate(self.meaning.outputs) if output.name == name)
        joined = self._evaluate(first, point, library)
        for number in later:  # Each further layer takes over from its start on.
            is_reached = point[0] >= float(self.meaning.outputs[number].start)
            joined = library.where(is_reached, self._evaluate(number, point, library), joined)
        return library.asarray(joined)  # type: ignore[no-any-return]

    def unknown(self, number: int, x: jax.Array, t: jax.Array) -> jax.Array:
        return jnp.asarray(self._evaluate(number, (x, t), jnp))

    @np.errstate(all="ignore")
    def _evaluate(self, number: int, point: Sequence[Tensor], library: ModuleType) -> Tensor:
        output = self.meaning.outputs[number]
        columns = array_function((x, t), output.inputs, library)(*point)
        *columns, _ = library.broadcast_arrays(*columns, point[0])  # An input may be constant.
        inputs = library.stack(columns, axis=-1)
        outputs = self.module(inputs) if isinstance(self.module, MLP) else _at_each_point(self.module, inputs)
        field = array_function((x, t, u), output.field, library)
        return field(*point, library.asarray(outputs)[..., number])  # type: ignore[no-any-return]

    def save(self, path: Path | str) -> None:
        """Write the file that `pinn.load_network` reads. It holds numbers and formulas, and no code."""
        files.write(path, self.method, *self.contents())

    def contents(self) -> tuple[dict[str, Any], Weights]:
        """The architecture and the arrays of its file."""
        first, *further = (output.written() for output in self.meaning.outputs)
        header = {**self.known_origin().header(), "module": self.architecture, **first, "further_outputs": further}
        header |= {size: int(self.settings[size]) for size in ("width", "depth") if size in self.settings}
        arrays = weights_of(self.module)
        if self.architecture == "mlp" and isinstance(mlp := self.module, MLP):
            header["activation"] = "sine" if mlp.sine else "tanh"
            arrays = Weights(zip(_mlp_names(len(mlp.biases) - 1), arrays.values(), strict=True))
        return header, arrays


@eqx.filter_jit
def _at_each_point(module: eqx.Module, inputs: Tensor) -> Tensor:
    outputs: Tensor = jax.vmap(module)(inputs.reshape(-1, inputs.shape[-1]))  # type: ignore[type-var, operator]
    return outputs.reshape(*inputs.shape[:-1], -1)


def restore(
    kind: str, architecture: Mapping[str, Any], arrays: Mapping[str, Array], method: Method | None = None
) -> DeepNetwork:
    """The network in a file's contents. A user's own module is built by the `method` that trained it."""
    # Format 1 has one output, without a name or a start.
    entries = [{"name": "u", "start": 0.0, **architecture}, *architecture.get("further_outputs", ())]
    outputs = tuple(map(Output.read, entries))
    if len({len(output.inputs) for output in outputs}) > 1:
        raise InputError("its outputs differ in their number of inputs")
    if (origin := Origin.read(architecture)) is None:
        raise InputError("it names no plant")
    name = architecture.get("module", "mlp")
    input_count = len(outputs[0].inputs)
    module: eqx.Module
    if name == "mlp":
        module = _restore_mlp(architecture, arrays, input_count, len(outputs))
    else:
        part = _own_architecture(kind, method) if name == OWN else find_part("network", Architecture, str(name))  # type: ignore[type-abstract]
        module = _restore_module(part, origin.settings, arrays, input_count, len(outputs))
    return DeepNetwork(module, kind, name, Meaning(outputs, {}), origin=origin)


def _own_architecture(kind: str, method: Method | None) -> Architecture:
    parts = getattr(method and method.solve, "parts", None)
    if parts is None:
        raise InputError(
            f"its module is a user's own, so give the deep method {kind} as load_network(path, method=...)"
        )
    return parts.architecture  # type: ignore[no-any-return]


def _restore_module(
    part: Architecture, settings: Mapping[str, float], arrays: Mapping[str, Array], inputs: int, outputs: int
) -> eqx.Module:
    """Build the module as training did, and put the stored weights into it."""
    parameters = (SEED, *part.parameters)
    values = {parameter.name: np.array([settings[parameter.name]]) for parameter in parameters}
    verdicts = check_domains(parameters, values)
    if not verdicts.ok[0]:
        raise InputError(verdicts.reason[0])
    template = Template(part, inputs, outputs, static_of(part.parameters, settings))
    files.check_shapes(arrays, template.shapes())
    return _module(template, pick(traits_of(part.parameters, values), 0), Weights(arrays))


def _mlp_names(depth: int) -> list[str]:
    """Those of an MLP's arrays in a file: all weights, and then all biases."""
    return [f"{kind}{i}" for kind in ("weight", "bias") for i in range(depth + 1)]


def _restore_mlp(architecture: Mapping[str, Any], arrays: Mapping[str, Array], inputs: int, outputs: int) -> MLP:
    depth = architecture["depth"]
    activation = architecture["activation"]
    if activation not in ("sine", "tanh"):
        raise InputError(f"its activation is {activation!r}, not 'sine' or 'tanh'")
    if len(arrays) != 2 * (depth + 1):
        raise InputError(f"it has {len(arrays)} arrays, but depth={depth} calls for {2 * (depth + 1)}")
    names = _mlp_names(depth)
    weight_shapes = list(pairwise([inputs, *[architecture["width"]] * depth, outputs]))
    bias_shapes = [shape[1:] for shape in weight_shapes]
    files.check_shapes(arrays, dict(zip(names, weight_shapes + bias_shapes, strict=True)))
    ordered = tuple(arrays[name] for name in names)
    return MLP(ordered[: depth + 1], ordered[depth + 1 :], activation == "sine")


def separate(method: str, networks: NetworkBatch) -> Array:
    """Each member's `DeepNetwork`, as an object array."""
    formulation = networks.formulation
    template = networks.recipe.template
    origins = Origin.of_each(formulation.problem.plant, networks.values, from_rest=bool(formulation.problem.initial))
    separated = np.empty(size(networks.values), object)
    for i, origin in enumerate(origins):
        numbers = dict(zip(formulation.symbols, networks.numbers[i].tolist(), strict=True))
        meaning = Meaning(_in_x(formulation), numbers)
        module = _module(template, pick(networks.traits, i), pick(networks.weights, i))
        separated[i] = DeepNetwork(module, method, _name_of(template.architecture, module), meaning, origin=origin)
    return separated


def _module(template: Template, traits: ModuleTraits, weights: Weights) -> eqx.Module:
    """A member's module, built from plain numbers as its first weights were."""
    plain = ModuleTraits(traits.key, {name: float(value) for name, value in traits.settings.items()})  # type: ignore[misc]
    return template.assembler(plain)(jax.tree.map(np.asarray, weights))


def _name_of(architecture: Architecture, module: eqx.Module) -> str:
    """The name under which `restore` finds the architecture again."""
    package, _, file = type(architecture).__module__.rpartition(".")
    if package != "pinn.networks":
        return OWN
    return "mlp" if type(module) is MLP else file.replace("_", "-")


@cache
def _in_x(formulation: Formulation) -> tuple[Output, ...]:
    """The formulation's outputs, with x in the place of each layer's ξ."""
    outputs = []
    for unknown, (base, factor) in enumerate(formulation.ansatz):
        start = sp.S.Zero
        place = LUMPED_PLACE
        if not formulation.is_lumped(unknown):
            start, width = formulation.problem.layers[formulation.system.fields[unknown].layer]
            place = (x - start) / width
        inputs = tuple(entry.xreplace({xi: place}) for entry in formulation.inputs)
        field = (base + factor * u).xreplace({xi: place})
        outputs.append(Output(formulation.problem.names[unknown], start, inputs, field))
    return tuple(outputs)


def _in_decimals(formula: sp.Expr) -> str:
    """The text of a formula, with each long number as the decimal of its nearest float."""
    long = (number for number in formula.atoms(sp.Rational) if number.q > 1 or abs(number) > 1000)
    # A symbol prints as its name, so SymPy cannot round the digits.
    decimals = {number: sp.sign(number) * sp.Symbol(repr(abs(float(number)))) for number in long}
    return str(formula.xreplace(decimals))

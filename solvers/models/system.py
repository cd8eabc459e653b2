"""`ModelSystem`: a `System` without fields, whose dynamics are a `LinearModel` for each member."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TypedDict

import numpy as np

from solvers.models.instance import Instance
from solvers.models.model import LinearModel
from solvers.models.transfer import Inverse, inverted
from solvers.parameters import Array, Parameter, Values, groups, size
from solvers.plant.notation import symbol
from solvers.runtime.symbolic import sp
from solvers.status import InputError, Verdicts
from solvers.system.normal_form import System, Term

Supplier = Callable[[Mapping[str, float]], LinearModel]
"""From one member's parameters, by their bare names, to its model. It may raise an `InputError` for that member."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldlessSystem(System, ABC):
    """A linear, time-invariant plant that has no equations on an interval. Only its response is known."""

    @property
    def moving(self) -> bool:
        return False

    @property
    def homogeneous(self) -> bool:
        return False

    @abstractmethod
    def inverse(self, values: Values, omega: Array) -> Inverse:
        """P(iω)⁻¹ of each member at its own frequency, delay included."""


class _Empty(TypedDict):
    fields: tuple[()]
    states: tuple[()]
    inputs: tuple[sp.Symbol, ...]
    layers: tuple[()]
    terms: dict[sp.Symbol, Term]
    equations: tuple[()]
    conditions: tuple[()]
    outputs: tuple[()]
    symbols: tuple[sp.Symbol, ...]
    stated_at_ends: tuple[int, int]


def without_fields(parameters: Iterable[Parameter], inputs: int) -> _Empty:
    """The arguments of a `FieldlessSystem`."""
    names = ["theta"] if inputs == 1 else [f"theta{i + 1}" for i in range(inputs)]
    return _Empty(
        fields=(),
        states=(),
        inputs=tuple(map(symbol, names)),
        layers=(),
        terms={},
        equations=(),
        conditions=(),
        outputs=(),
        symbols=tuple(symbol(parameter.key) for parameter in parameters),
        stated_at_ends=(0, 0),
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelSystem(FieldlessSystem):
    """The models of a plant.

    Attributes:
        supply: gives each member's model, with as many outputs as inputs.
        delay_key: a parameter that is a further input delay. The matrices do not depend on it.
        is_foreign: whether the matrices are a user's, in any units and with any faults.
    """

    supply: Supplier
    delay_key: str | None = None
    is_foreign: bool = False

    @classmethod
    def of(
        cls, parameters: Iterable[Parameter], supply: Supplier, inputs: int = 1, delay_key: str | None = None
    ) -> ModelSystem:
        """The system of a plant with these parameters, which must be in the scope "plant"."""
        return cls(**without_fields(parameters, inputs), supply=supply, delay_key=delay_key, is_foreign=True)

    @property
    def model_keys(self) -> tuple[str, ...]:
        """The keys on which the matrices depend."""
        return tuple(key for key in self.keys if key != self.delay_key)

    def instances(self, values: Values) -> Iterator[tuple[Array, Instance]]:
        """Each distinct model of a batch, with the members that have it."""
        keys = self.model_keys
        for members in groups(values, keys):
            yield members, _instance(self, tuple((key, float(values[key][members[0]])) for key in keys))

    def faults(self, values: Values) -> Verdicts:
        """Refuse the members that have no model."""
        verdicts = Verdicts.passing(size(values))
        for members, instance in self.instances(values):
            if instance.fault:
                verdicts.refuse(np.isin(np.arange(size(values)), members), instance.fault)
        return verdicts

    def delay(self, values: Values) -> Array:
        """Each member's input delay."""
        delay = self._each(values, lambda instance: instance.delay)
        return delay if self.delay_key is None else delay + values[self.delay_key]

    def time(self, values: Values) -> Array:
        """Each member's natural time."""
        return self._each(values, lambda instance: instance.time)

    def bias(self, values: Values) -> Array:
        """The constant inputs that hold the outputs at zero, of shape (members, inputs)."""
        bias = np.full((size(values), len(self.inputs)), np.nan)
        for members, instance in self.instances(values):
            if not instance.fault:
                bias[members] = instance.rest.bias
        return bias

    def _each(self, values: Values, read: Callable[[Instance], float]) -> Array:
        column = np.empty(size(values))
        for members, instance in self.instances(values):
            column[members] = read(instance)
        return column

    def inverse(self, values: Values, omega: Array) -> Inverse:
        count = size(values)
        inputs = len(self.inputs)
        omega = np.broadcast_to(omega, count)
        matrix = np.full((count, inputs, inputs), np.nan, complex)
        error = np.full(count, np.nan)
        for members, instance in self.instances(values):
            if instance.fault:
                continue
            steady = members[omega[members] == 0]
            moving = members[omega[members] != 0]
            if len(steady):
                matrix[steady], error[steady] = instance.rest.inverse
            if len(moving):
                frequencies, kinds = np.unique(omega[moving], return_inverse=True)
                found = inverted(instance.transfer(frequencies))
                matrix[moving] = found.matrix[kinds]
                error[moving] = found.error[kinds]
        phase = omega * self.delay(values)
        with np.errstate(invalid="ignore"):
            return Inverse(matrix * np.exp(1j * phase)[:, None, None], error + np.finfo(float).eps * phase)


Numbers = tuple[tuple[str, float], ...]


@lru_cache(maxsize=4096)
def _instance(system: ModelSystem, numbers: Numbers) -> Instance:
    return Instance(partial(_model, system, numbers), system.is_foreign)


def _model(system: ModelSystem, numbers: Numbers) -> LinearModel:
    model = system.supply({key.removeprefix("plant."): value for key, value in numbers})
    inputs = len(system.inputs)
    if (model.inputs, model.outputs) != (inputs, inputs):
        raise InputError(
            f"the model has {model.inputs} inputs (columns of B) and {model.outputs} outputs (rows of C), but this "
            f"plant needs {inputs} of each"
        )
    return model

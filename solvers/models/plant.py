"""A plant that is given as a linear model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from numpy.typing import ArrayLike

from solvers.models.model import LinearModel, checked_delay
from solvers.models.system import ModelSystem
from solvers.parameters import NON_NEGATIVE, Parameter
from solvers.plant.description import Plant
from solvers.plant.parts import Part
from solvers.settings import complete
from solvers.several.settings import check_input_count
from solvers.status import InputError

_DELAY = Parameter("delay", 0.0, "delay of the input", NON_NEGATIVE, scope="plant")


@dataclass(frozen=True)
class Matrices(Part):
    """The structure of a plant that has no domain."""

    has_fixed_length = False

    def describe(self) -> str:
        return "linear model: ground truth and loops, but no network"


class ModelPlant(Plant):
    """A linear plant from matrices. It has ground truth and closed loops, but no equation for a network to learn.

    Args:
        model: a `LinearModel`, or a continuous-time system of python-control or SciPy; or a function that makes
            either from a dictionary of one member's `parameters`.
        delay: a delay of the input, which becomes the parameter `delay`.
        parameters, settings, summary: as for a `Plant`.
    """

    system: ModelSystem
    has_network = False

    def __init__(
        self,
        model: LinearModel | Callable[[Mapping[str, float]], object] | object,
        *,
        delay: float | None = None,
        parameters: Mapping[str, float] | Iterable[Parameter] = (),
        settings: Mapping[str, ArrayLike] | None = None,
        summary: str = "",
    ) -> None:
        self._describe(parameters, settings, Matrices(), summary=summary)
        self.model = model if callable(model) and not hasattr(model, "dt") else LinearModel.of(model)
        if callable(self.model):
            supply = partial(_supplied, self.model)
        elif self.parameters:
            raise InputError("fixed matrices take no parameters; give a function of them that returns the model")
        else:
            supply = partial(_constant, self.model)
        defaults = complete(self.parameters, {}, {})
        first = supply({parameter.name: float(defaults[parameter.key][0]) for parameter in self.parameters})
        if first.inputs != first.outputs:
            raise InputError(
                f"the model has {first.inputs} inputs (columns of B) and {first.outputs} outputs (rows of C), but a "
                "plant needs as many of each; keep the inputs that are driven and the outputs that the map reads"
            )
        check_input_count(first.inputs)

        if delay is not None:
            if _DELAY.key in defaults:
                raise InputError("delay is given twice, as an argument and among the parameters; keep one")
            self.parameters = (*self.parameters, _DELAY.at(checked_delay(delay)))
        self.system = ModelSystem.of(self.parameters, supply, first.inputs, None if delay is None else _DELAY.key)
        self._adopt(settings)
        equation = f"E z' = A z + B theta, with {first.states:,} state{'s' * (first.states > 1)}"
        self.statement = {"equation": equation, "left": "", "right": "", "odes": "", "output": "C z + D theta"}


def _constant(model: LinearModel, parameters: Mapping[str, float]) -> LinearModel:
    return model


def _supplied(function: Callable[[Mapping[str, float]], object], parameters: Mapping[str, float]) -> LinearModel:
    """The model that a user's function returns. Whatever goes wrong in it fails only the members that asked."""
    try:
        found = function(dict(parameters))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"the function that makes the model fails with {type(error).__name__}: {error}") from None
    return LinearModel.of(found)

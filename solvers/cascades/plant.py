"""A plant that is other plants in series."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from numpy.typing import ArrayLike

from solvers.cascades.merging import kept_apart, merged
from solvers.cascades.stages import SeriesSystem, Stage, is_composable
from solvers.models.model import LinearModel, is_control_system
from solvers.models.plant import ModelPlant
from solvers.models.system import FieldlessSystem, without_fields
from solvers.parameters import Parameter, Values, unknown_name
from solvers.planning.dither import Dither
from solvers.plant.description import Plant, finite_number
from solvers.plant.loading import load_plant
from solvers.plant.notation import symbol
from solvers.plant.parts import DelayLine, Part
from solvers.status import InputError
from solvers.system.normal_form import System

MOST_STAGES = 16

_OF_THE_OUTPUT = ("r", "Theta_0", "Theta_star", "y_star", "H")
"""The settings that a cascade takes over from its last stage."""


@dataclass(frozen=True)
class InSeries(Part):
    """The structure of a cascade. Each stage has a length of its own."""

    has_fixed_length = False

    def describe(self) -> str:
        return "stages in series"


class Cascade(Plant):
    """Plants in series: θ drives the first, the output of each is the input of the next, and the last gives Θ.

    The stages' parameters keep their names, except that a name which two stages share gets the stage's number:
    `Cascade("transport", "rad")` has `D_1`, `D_2`, `eps`, `b` and `lam`.

    Args:
        stages: plants, their names or files, or linear models as a `ModelPlant` takes them.
        parameters: other defaults for some of the stages' parameters, by their names in the cascade.
        settings, summary: as for a `Plant`. Of the stages' settings only the last one's on Θ and the map are kept.
    """

    def __init__(
        self,
        *stages: Plant | str | Path | LinearModel | object,
        parameters: Mapping[str, float] | None = None,
        settings: Mapping[str, ArrayLike] | None = None,
        summary: str = "",
    ) -> None:
        if not 2 <= len(stages) <= MOST_STAGES:
            raise InputError(f"a cascade takes 2 to {MOST_STAGES} stages, as in Cascade('transport', 'diffusion')")
        plants = [_as_plant(stage) for stage in stages]
        _check_links(plants)
        self.made_of = tuple(plants)
        has_equations = not any(isinstance(plant.system, FieldlessSystem) for plant in plants)
        is_linear = all(is_composable(plant.system) for plant in plants)
        if not (has_equations or is_linear):
            # Neither the stages' equations nor their responses can be joined as they are.
            plants = [piece for number, plant in enumerate(plants, 1) for piece in _with_equations(plant, number)]

        names = kept_apart([plant.names for plant in plants])
        declared = [_renamed(p, names[i], i + 1) for i, plant in enumerate(plants) for p in plant.parameters]
        self._describe(_with_defaults(declared, parameters or {}), settings, InSeries(), summary=summary)
        linked = tuple(
            Stage(plant, {f"plant.{name}": f"plant.{shared}" for name, shared in own.items()})
            for plant, own in zip(plants, names, strict=True)
        )
        if has_equations or not is_linear:
            symbols = tuple(symbol(parameter.key) for parameter in self.parameters)
            self.system = merged(linked, symbols)
        else:
            self.system = SeriesSystem(**without_fields(self.parameters, 1), stages=linked)
            self.has_network = False
        if is_linear and all(plant.exact for plant in plants):
            self.exact = partial(_closed_form, linked)
        lengths = [stage.keys[stage.plant.length_key] for stage in linked if stage.plant.length_key]
        self.length_key = lengths[-1] if lengths else None
        self._adopt({**_inherited(self.made_of[-1], plants), **(settings or {})})
        self.statement = {"equation": _listed(self.made_of), "left": "", "right": "", "odes": "", "output": ""}


def _as_plant(stage: object) -> Plant:
    if isinstance(stage, LinearModel) or is_control_system(stage):
        return ModelPlant(stage)
    if not isinstance(stage, Plant | str | Path):
        raise InputError(f"a stage is a plant, its name or file, or a linear model, but not {stage!r:.40}")
    return load_plant(stage)


def _check_links(plants: Sequence[Plant]) -> None:
    for number, plant in enumerate(plants, 1):
        system = plant.system
        if isinstance(system, FieldlessSystem) and not system.time_invariant:
            raise InputError(f"stage {number} is nonlinear or varies in t on a rectangle, which a cascade cannot hold")
        if plant.channels:
            raise InputError(f"stage {number} is plants side by side; put a cascade on each side instead")
        if system.moving or system.front:
            raise InputError(f"stage {number} has a moving boundary, which a cascade cannot hold")
        if plant.input_count != plants[0].input_count:
            raise InputError(
                f"stage {number} has {plant.input_count} inputs and outputs, but stage 1 has {plants[0].input_count}; "
                "all stages need equally many"
            )
        if plant.input_count > 1 and isinstance(system, FieldlessSystem):
            raise InputError(f"stage {number} is a model with several inputs; join the stages in one model")


def _inherited(last: Plant, plants: Sequence[Plant]) -> dict[str, float]:
    """The `last` stage's settings on the output, and a tolerance in which the errors of all stages add up."""
    settings = {name: value for name, value in last.settings.items() if name.rpartition(".")[2] in _OF_THE_OUTPUT}
    tolerances = [plant.settings["method.tolerance"] for plant in plants if "method.tolerance" in plant.settings]
    if tolerances:
        settings["method.tolerance"] = sum(tolerances)
    return settings


def _listed(plants: Sequence[Plant]) -> str:
    """The statements, with a numbered line for each stage."""
    statements = ("; ".join(filter(None, plant.statement.values())) for plant in plants)
    return "\n".join(f"{number}: {statement}" for number, statement in enumerate(statements, 1))


class _Lumped(Plant):
    """A model at its defaults, as ODEs. It serves only as a stage."""

    def __init__(self, system: System) -> None:
        self._describe((), None, InSeries())
        self.system = system
        self._adopt(None)


def _with_equations(plant: Plant, number: int) -> list[Plant]:
    """A stage as plants that can be merged: a model becomes its delay, if it has one, and then ODEs."""
    if not isinstance(plant.system, FieldlessSystem):
        return [plant]
    from solvers.cascades.lumping import lumped

    try:
        system, delay = lumped(plant)
    except InputError as error:
        raise InputError(f"stage {number}: {error}") from None
    if not delay:
        return [_Lumped(system)]
    line = Plant("v_t = v_x", right="v = theta", length="delay", parameters={"delay": delay}, part=DelayLine())
    return [line, _Lumped(system)]


def _renamed(parameter: Parameter, names: Mapping[str, str], number: int) -> Parameter:
    """A stage's parameter under its name in the cascade. A default that follows from the others still does."""
    default = parameter.default
    if callable(default):
        default = partial(_from_own_names, default, names)
    return replace(
        parameter, name=names[parameter.name], default=default, meaning=f"stage {number}: {parameter.meaning}"
    )


def _from_own_names(default: Callable[[Values], ArrayLike], names: Mapping[str, str], values: Values) -> ArrayLike:
    return default({name: values[shared] for name, shared in names.items() if shared in values})


def _with_defaults(declared: Sequence[Parameter], defaults: Mapping[str, float]) -> list[Parameter]:
    names = [parameter.name for parameter in declared]
    if not isinstance(defaults, Mapping):
        raise InputError("parameters must give each name its default, as in {'D_1': 0.5}")
    for name in defaults:
        if name not in names:
            raise unknown_name("parameter of the cascade", name, names)
    return [p.at(finite_number(p.name, defaults[p.name])) if p.name in defaults else p for p in declared]


def _closed_form(stages: Sequence[Stage], values: Values) -> Dither:
    from solvers.planning.stagewise import plan_in_stages

    return plan_in_stages(stages, values).dither

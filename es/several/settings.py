"""The settings of a loop with several inputs. They are those of one input, most of them once for each."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import lru_cache

import numpy as np

from es.laws import Law
from es.laws.conditions import Conditions
from es.laws.equations import Setting
from es.loops import figure_names
from es.objective import Objective
from es.settings import COMMON
from es.several.law import SplitLaw, split
from es.several.maps import map_of
from solvers.linear.survey import takes_inner_loop
from solvers.parameters import Array, Domain, Parameter, Values
from solvers.plant.description import Plant
from solvers.several.settings import for_input, indexed, per_input, shared_and_each, with_shared
from solvers.several.side_by_side import channel_values
from solvers.status import InputError

MOST_STEPS = 2**17

_OF_EACH = ("Theta_0", "band", "tau", "input_offset", "gain_error", "amplitude_error", "phase_error")
_CONDITIONS = ("drift", "sensor_delay", "sensor_noise")
_LIMITS = ("theta_min", "theta_max")
_OF_THE_RUN = ("horizon", "noise", "y_delay", "seed", "loop_tolerance")
_OF_THE_INNER_LOOP = ("stabilise", "feedback")

_STEPS = Parameter(
    "steps_per_period",
    np.nan,
    "time steps in a period of omega",
    Domain(
        f"an even number from 16 to {MOST_STEPS}", lambda v: (v >= 16) & (v <= MOST_STEPS) & (v % 2 == 0), whole=True
    ),
)


def check_plant(plant: Plant) -> None:
    """Refuse a plant on which these loops cannot run."""
    for own in plant.channels or [plant]:
        if not own.system.time_invariant:
            raise InputError(
                f"{own.name} is nonlinear or changes with time, but a loop with several inputs needs linear plants "
                "that do not; linearise it about the optimum, or run it with one input"
            )


@lru_cache(maxsize=256)
def parameters(plant: Plant, law: Law, objective: Objective) -> tuple[Parameter, ...]:
    """All that can be set, apart from the settings of a dither's method."""
    count = plant.input_count
    names = (*_OF_EACH, *_CONDITIONS)
    each = [p for name in names for p in shared_and_each(COMMON[name].at(_fixed(COMMON[name])), count)]
    listed = (
        *(p for p in plant.dither_parameters if "r" not in (p.key, p.follows)),
        *_of_the_law(split(law, count)),
        *map_of(objective, count).parameters,
        *each,
        *_of_the_model(plant),
        *(COMMON[name] for name in _OF_THE_RUN),
        *_of_real_inputs(plant),
        _STEPS,
    )
    keys = Counter((*(parameter.key for parameter in listed), "r", *figure_names(count)))
    for name, uses in keys.items():
        if uses > 1:
            raise InputError(f"the law {law.name!r} has a setting {name}, and so has the loop; choose another name")
    return listed


def _fixed(parameter: Parameter) -> float:
    """A default that follows from other settings is left open here, for `tuned` to choose."""
    return np.nan if callable(parameter.default) else parameter.default


def _of_the_model(plant: Plant) -> list[Parameter]:
    if not plant.channels:
        return [COMMON["D_error"]] if plant.length_key else []
    with_length = [for_input(COMMON["D_error"], i) for i, own in enumerate(plant.channels) if own.length_key]
    steered = [i for i, own in enumerate(plant.channels) if takes_inner_loop(own.system)]
    inner = [for_input(COMMON[name], i) for name in _OF_THE_INNER_LOOP for i in steered]
    return [*(with_shared(COMMON["D_error"], with_length) if with_length else ()), *inner]


def _of_real_inputs(plant: Plant) -> list[Parameter]:
    """Limits are for inputs that are real, and a hold is for plants that have no other."""
    real = [i for i in range(plant.input_count) if not plant.channels or len(plant.channels[i].system.inputs) == 1]
    limits = [
        p for name in _LIMITS if real for p in with_shared(COMMON[name], [for_input(COMMON[name], i) for i in real])
    ]
    meaning = "samples that a digital controller takes in a period of the fastest input; 0 for a continuous one"
    samples = [replace(COMMON["samples_per_period"], meaning=meaning)] if len(real) == plant.input_count else []
    return [*limits, *samples]


def of_input_at(values: Values, i: int) -> dict[str, Array]:
    """The settings of the run and those of the input at index i, under the names that they have for one input."""
    shared = {name: values[name] for name in ("omega", "samples_per_period", *_OF_THE_RUN) if name in values}
    names = ("a", *_OF_EACH, *_CONDITIONS, *_LIMITS)
    return shared | {name: values[indexed(name, i)] for name in names if indexed(name, i) in values}


def by_output(values: Values, count: int) -> dict[str, Array]:
    """The batch in which output i of member m is a loop of one input, member m·inputs + i."""
    each = [of_input_at(values, i) for i in range(count)]
    none = np.full(len(values["omega"]), np.nan)
    names = dict.fromkeys(name for own in each for name in own)
    return {name: np.stack([own.get(name, none) for own in each], axis=1).ravel() for name in names}


def condition_codes(values: Values, count: int) -> Array:
    """The `Conditions.codes` of each input, of shape (members, inputs)."""
    return np.stack([Conditions.codes(of_input_at(values, i)) for i in range(count)], axis=1)


def is_noisy(values: Values, count: int) -> Array:
    """Whether any sensor of each member has noise."""
    return np.asarray((values["noise"] > 0) | (per_input(values, "sensor_noise", count) > 0).any(axis=1))


def own_settings(law: SplitLaw) -> list[Setting]:
    """The law's settings but for f, which is the dither's."""
    return [setting for setting in law.equations.settings if _stem(setting, law) != "f" or setting.name == "f"]


def _stem(setting: Setting, law: SplitLaw) -> str:
    """The name under which the law's text declares a setting."""
    return setting.name if setting.name in law.law.statements else setting.name.rpartition("_")[0]


def _of_the_law(law: SplitLaw) -> list[Parameter]:
    families: dict[str, list[Parameter]] = {}
    for setting in own_settings(law):
        default = float(setting.default) if setting.default.is_number else np.nan
        own = Parameter(setting.name, default, setting.meaning or "a setting of the law", setting.domain, scope="law")
        families.setdefault(_stem(setting, law), []).append(own)
    found: list[Parameter] = []
    for stem, family in families.items():
        shared = Parameter(stem, np.nan, domain=family[0].domain, scope="law")
        found += family if family[0].name == stem else with_shared(shared, family)
    return found


def of_channel(plant: Plant, values: Values, i: int) -> dict[str, Array]:
    """What a loop of one input would know of the plant at index i, under the names that it has there."""
    names = ("Theta_0", "tau", "D_error", *_OF_THE_INNER_LOOP)
    own = {name: values[indexed(name, i)] for name in names if indexed(name, i) in values}
    return channel_values(plant, values, i) | own

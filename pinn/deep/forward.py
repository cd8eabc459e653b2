"""Forward problems for the same networks: the field that a sinusoidal input raises from rest."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pinn.deep.formulation import Aids, Formulation, formulate
from pinn.deep.network import separate
from pinn.deep.parts import TrainingBatch
from pinn.deep.problems import response_problems
from pinn.deep.recipe import choose_recipes, settings_of
from pinn.deep.scaling import forward_scaling
from pinn.deep.training import train
from pinn.ensemble import device_kind
from pinn.methods.adam import METHOD, PARTS
from solvers.parameters import AMPLITUDE, OMEGA, POSITIVE, Array, Parameter, check_domains
from solvers.planning.method import Options
from solvers.plant.description import Plant
from solvers.plant.loading import load_plant
from solvers.settings import complete
from solvers.status import InputError

_INPUT = (OMEGA.at(5.0), AMPLITUDE.at(1.0), Parameter("horizon", 2.0, "last time", POSITIVE))
_FRONT = Parameter("front", 1.0, "position of the front at t = 0", POSITIVE)
_TRAINING = tuple(
    p for p in METHOD.parameters if p.name not in ("tolerance", "periodic", "hard_boundary", "data_weight")
)
_NAMES = {parameter.name for parameter in _TRAINING}


@dataclass(frozen=True)
class LearnedResponse:
    """Each member's `DeepNetwork`, and its `loss`, `steps_taken` and `stop`.

    There is no error estimate, and so no status: compare with `solvers.solve`.
    """

    networks: Array
    figures: dict[str, Array]
    device: str


def fit_response(
    plant: Plant | str, given: Mapping[str, ArrayLike] | None = None, options: Options | None = None
) -> LearnedResponse:
    """Learn the fields and states for 0 < t < `horizon`, from zero and under the input θ = a sin ωt.

    `given` holds numbers or equally long lists for the plant's parameters, `omega` (5), `a` (1), `horizon` (2) and the
    settings of the method `adam`. A melting front starts at `front` (1).
    """
    plant = load_plant(plant)
    system = plant.system
    options = options or Options()
    parameters = (*plant.parameters, *_INPUT, *_TRAINING, *([_FRONT] if system.front else []))
    for_training = {name: value for name, value in plant.settings.items() if name.removeprefix("method.") in _NAMES}
    values = complete(parameters, given or {}, for_training)
    verdicts = check_domains(parameters, values)
    if not verdicts.ok.all():
        raise InputError(verdicts.reason[~verdicts.ok][0])

    scaling = forward_scaling(system, values)
    problems = response_problems(plant, values)

    def formulation_of(member: int) -> Formulation:
        return formulate(problems[member], Aids(scaled=bool(values["scaled"][member])))

    batch = TrainingBatch(problems[0], values, scaling)
    chosen, recipes = choose_recipes(PARTS, batch, formulation_of, device_kind(options.device))
    values |= chosen
    for member, recipe in enumerate(recipes):
        if excess := recipe.excess(settings_of(values, member)):
            raise InputError(excess)

    batches = train(recipes, values, scaling, options)
    # Members come back grouped by recipe.
    order = np.argsort(np.concatenate([trained.networks.members for trained in batches]))
    figures = {}
    for name in batches[0].figures:
        figures[name] = np.concatenate([trained.figures[name] for trained in batches])[order]
    networks = np.concatenate([separate(METHOD.name, trained.networks) for trained in batches])
    return LearnedResponse(networks[order], figures, batches[0].device)

"""Forward problems for the same networks: the field that a sinusoidal input raises from rest."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pinn.deep.formulation import Formulation, forward
from pinn.deep.network import networks
from pinn.deep.optimiser import Settings
from pinn.deep.training import train
from pinn.ensemble import device_kind
from pinn.methods.adam import OPTIMISER
from solvers.parameters import AMPLITUDE, OMEGA, POSITIVE, Array, Parameter, check_domains
from solvers.planning.method import Options
from solvers.plant.description import Plant
from solvers.plant.loading import load_plant
from solvers.plant.parts import BoundaryDamper
from solvers.settings import complete
from solvers.status import InputError, Verdicts

_INPUT = (OMEGA.at(5.0), AMPLITUDE.at(1.0), Parameter("horizon", 2.0, "last time", POSITIVE))
_PLANNING_ONLY = ("tolerance", "periodic", "hard_boundary", "data_weight")


@dataclass(frozen=True)
class Response:
    """Each member's `DeepNetwork`, and its `loss`, `steps_taken` and `stop`.

    There is no error estimate, and so no status: compare with `solvers.solve`.
    """

    networks: Array
    figures: dict[str, Array]
    device: str


def fit_response(
    plant: Plant | str, given: Mapping[str, ArrayLike] | None = None, options: Options | None = None
) -> Response:
    """Learn u(x, t) for 0 < t < `horizon`, from u = 0 and under the input θ = a sin ωt.

    `given` holds numbers or equally long lists for the plant's parameters, `omega` (5), `a` (1), `horizon` (2) and the
    settings of the method `adam`.
    """
    stated, options = load_plant(plant), options or Options()
    parameters = (*stated.parameters, *_INPUT, *(p for p in OPTIMISER.parameters if p.name not in _PLANNING_ONLY))
    values = complete(parameters, given or {}, {})
    _insist(check_domains(parameters, values))
    values |= OPTIMISER.choose(values, stated.linear, device_kind(options.device))
    _insist(OPTIMISER.excess(values))
    if isinstance(stated.part, BoundaryDamper):
        values["#damped"] = (values["plant.c0"] > 0).astype(int)

    def formulate(settings: Settings) -> Formulation:
        return forward(stated, bool(settings["scaled"]), bool(settings.get("#damped")))

    waves = train(OPTIMISER, formulate, values, options)
    order = np.argsort(np.concatenate([wave.members for wave in waves]))
    figures = {name: np.concatenate([wave.figures[name] for wave in waves])[order] for name in waves[0].figures}
    return Response(np.concatenate([networks(OPTIMISER.name, wave) for wave in waves])[order], figures, waves[0].device)


def _insist(verdicts: Verdicts) -> None:
    if not verdicts.ok.all():
        raise InputError(verdicts.reason[~verdicts.ok][0])

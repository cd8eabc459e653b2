"""What the controller knows of the plant before a run."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from es.settings import model_values
from solvers.linear.response import Response
from solvers.linear.survey import InnerLoop, survey
from solvers.parameters import Array, Values, size
from solvers.plant.description import Plant
from solvers.settings import is_open
from solvers.status import Verdicts

_WAY = np.linspace(0, 1, 5)
"""Where the stability of a nonlinear plant is checked, from the start to the optimum."""


@dataclass(frozen=True)
class Model:
    """The plant at the start, as the controller believes it to be.

    Attributes:
        true: the real plant's response, whose inner loop the model shares.
        believed: the response with `D_error` put on. The law's input is `bias` + `direction`·Z/`gain` of this one.
        tau: the lag that the law uses.
    """

    true: Response
    believed: Response
    tau: Array

    def __getitem__(self, members: Array | slice) -> Model:
        true = self.true[members]
        believed = true if self.believed is self.true else self.believed[members]
        return Model(true, believed, self.tau[members])


def inner_loop_asked(values: Values) -> InnerLoop | None:
    """What the settings ask of the inner loop, on a plant that takes one."""
    return InnerLoop(values["stabilise"], values["feedback"]) if "stabilise" in values else None


def model_of(plant: Plant, values: Values, target: Array | None = None) -> tuple[Verdicts, Model]:
    """Each member's verdict and model. A nonlinear plant must be stable from `Theta_0` to `target`."""
    start = values["Theta_0"]
    way = None if target is None else np.outer(start, 1 - _WAY) + np.outer(target, _WAY)
    verdicts, true = survey(plant, values, inner_loop_asked(values), way)
    believed = true
    if "D_error" in values and values["D_error"].any():
        with np.errstate(all="ignore"):
            believed = Response.of(plant, {"r": start, **model_values(plant, values)}, true.feedback, true.points)
    tau = values.get("tau", np.broadcast_to(np.nan, size(values)))
    if is_open(tau):
        tau = np.where(np.isnan(tau), np.abs(believed.lag), tau)
    return verdicts, Model(true, believed, tau)

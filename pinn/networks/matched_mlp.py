"""A small MLP whose size, neurons and first weights are matched to the field. Gauss–Newton's default."""

from typing import Self

import numpy as np

from pinn.deep.difficulty import SLOW_RADIANS, needed_sizes
from pinn.deep.mlp import MLP
from pinn.deep.parts import DEPTH, SINE, WIDTH, Architecture, Blueprint, Settings, TrainingBatch
from pinn.deep.scaling import Scaling
from solvers.parameters import Values, size

# These are empirical.
_TYPICAL_PLACE = 0.7
"""A field whose growth is not divided out is scaled by its size at this ξ."""
_LEAST_GAIN_IN_X = 2.0
_GAIN_PER_RADIAN = 0.4
_GAIN_IN_TIME = 0.3


class Matched(Architecture):
    parameters = (WIDTH.at(np.nan), DEPTH.at(2), SINE.at(np.nan))

    def rescale(self, batch: TrainingBatch) -> Scaling:
        """Sine neurons learn a slow, linear field sooner as it is than with its exponential growth divided out."""
        scaling = batch.scaling
        if not (batch.problem.data and batch.problem.plant.system.linear):
            return scaling
        flat = (scaling.radians < SLOW_RADIANS) & (batch.values["sine"] != 0)
        dropped = scaling.growth * flat[:, None]
        typical = np.exp(_TYPICAL_PLACE * dropped[:, :1])
        return scaling._replace(
            growth=scaling.growth - dropped,
            swing=scaling.swing * typical,
            drift=scaling.drift * typical,
            rows=scaling.rows * typical,
        )

    def choose(self, batch: TrainingBatch) -> tuple[Values, list[Self]]:
        values = batch.values
        needed = needed_sizes(batch)
        chosen = {
            "width": np.where(np.isnan(values["width"]), needed.width, values["width"]),
            "sine": np.where(np.isnan(values["sine"]), needed.sine, values["sine"]),
        }
        return chosen, [self] * size(values)

    def build(self, blueprint: Blueprint, settings: Settings) -> MLP:
        """Glorot's weights and random biases. The first layer is as fast in x as the field, and slow in time."""
        random = blueprint.random
        sine = bool(settings["sine"])
        hidden = [settings["width"]] * settings["depth"]
        first, *others = MLP.glorot(random, [blueprint.inputs, *hidden, blueprint.outputs]).weights
        gains = np.full(blueprint.inputs, _GAIN_IN_TIME)
        gains[0] = max(_LEAST_GAIN_IN_X, _GAIN_PER_RADIAN * blueprint.radians)
        biases = [random.normal(0, 1.0 if sine else 0.5, (width,)) for width in hidden]
        return MLP((first * gains[:, None], *others), (*biases, np.zeros(blueprint.outputs)), sine)


PART = Matched()

"""The parametric network as a planning `Method`: trained on demand, or already trained."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import equinox as eqx
import numpy as np

from pinn import files
from pinn.deep import network as deep
from pinn.deep.estimate import Estimator
from pinn.deep.history import Log, extended
from pinn.deep.loss import Weights
from pinn.deep.network import DeepNetwork
from pinn.deep.parts import DEPTH, POINTS, SINE, STEPS, WIDTH
from pinn.deep.planner import examine, plan_of
from pinn.deep.recipe import settings_of
from pinn.deep.template import weights_of
from pinn.deep.training import TrainedBatch
from pinn.ensemble import Ensemble
from pinn.parametric.family import BY_PARAMETER, FIRST_BIAS, PARTS, NetworkFamily, NetworkShape, TrainingFigures
from pinn.parametric.ranges import Box, ParameterRange, box_of, range_settings
from pinn.parametric.training import TrainingHistory, TrainingJob, job_of, train
from solvers.parameters import SEED, Array, Parameter, Values, between, size, take
from solvers.planning.batch import blank_plan
from solvers.planning.method import Method, Options, Plan, tolerance
from solvers.plant.description import Plant
from solvers.plant.loading import plant_names
from solvers.status import InputError, Verdicts

NAME = "parametric"

_SETTINGS = (
    SEED,
    tolerance(1e-3),
    Parameter("margin", 0.1, "training aims at an error of this share of the tolerance", between(0, 1)),
    STEPS.at(150),
    WIDTH.at(np.nan),
    DEPTH,
    SINE.at(np.nan),
    POINTS.at(np.nan),
)


def solve(plant: Plant, values: Values, options: Options) -> Plan:
    """Members with the same ranges and settings share one network."""
    _check_plant(plant)
    count = size(values)
    by_job: dict[TrainingJob, list[int]] = {}
    refusals = np.full(count, "", object)
    for member in range(count):
        settings = settings_of(values, member)
        box = box_of(plant, settings)
        if isinstance(box, str):
            refusals[member] = box
            continue
        job = job_of(plant, box, settings)
        outside = box.check(plant, take(values, [member])).reason[0]
        refusals[member] = outside or PARTS.optimiser.excess(job.demand(), settings)
        if not refusals[member]:
            by_job.setdefault(job, []).append(member)

    pieces = []
    for job, members in by_job.items():
        chosen = {"width": job.shape.width, "sine": job.shape.sine, "points": job.points}
        sizes = {name: np.full(len(members), float(number)) for name, number in chosen.items()}
        training = train(job, options.device, options.checkpoints)
        found = _read(training, plant, take(values, members) | sizes, options)
        found.figures |= sizes | job.box.ends(plant, len(members))
        pieces.append((np.array(members), found))
    verdicts = Verdicts.passing(count)
    verdicts.refuse(refusals != "", refusals.__getitem__)
    return _gathered(plant, values, pieces, verdicts)


@dataclass(frozen=True)
class TrainedPlanner:
    """The `solve` of a network that has been trained, on the plant of this name."""

    family: NetworkFamily
    plant_name: str

    def __call__(self, plant: Plant, values: Values, options: Options) -> Plan:
        _check_plant(plant)
        if not self._fits(plant):
            raise InputError(f"this network was trained on {self.plant_name}, and does not fit {plant.name}")
        verdicts = self.family.box.check(plant, values)
        members = np.flatnonzero(verdicts.ok)
        training = TrainingHistory([self.family], np.zeros(1))
        pieces = [(members, _read(training, plant, take(values, members), options))] if len(members) else []
        return _gathered(plant, values, pieces, verdicts)

    def _fits(self, plant: Plant) -> bool:
        """A user's file may have moved or changed. If its equation has, the error estimate will tell."""
        if self.plant_name != plant.name and {self.plant_name, plant.name} & set(plant_names()):
            return False
        keys = {each.key for each in self.family.box.ranges} | {"a"}
        if keys != {parameter.key for parameter in plant.dither_parameters}:
            return False
        formulation = self.family.shape.recipe(plant).formulation
        first, *_, last = (array for name, array in self.family.weights.items() if name.startswith("weights"))
        return len(first) == len(formulation.inputs) and last.shape[1] == len(formulation.ansatz)


def _check_plant(plant: Plant) -> None:
    if not plant.system.fields or plant.input_count > 1:
        raise InputError(f"{NAME} needs equations on an interval and one input, unlike {plant.name}; use marching")


def _gathered(plant: Plant, values: Values, pieces: list[tuple[Array, Plan]], refused: Verdicts) -> Plan:
    if not pieces:
        return blank_plan(plant, values, refused)
    whole = Plan.gather(size(values), pieces)
    whole.verdicts.absorb(refused)
    for name in whole.figures.keys() & values.keys():  # A member that was refused keeps the settings that it came with.
        whole.figures[name] = np.where(refused.ok, whole.figures[name], values[name])
    return whole


def _read(training: TrainingHistory, plant: Plant, values: Values, options: Options) -> Plan:
    """The members' dithers, each graded by its own error estimate. With `keep`, so are those of the earlier stages."""
    count = size(values)
    family = training.stages[-1]
    networks = family.networks(plant, values)
    ensemble = Ensemble(count, networks.recipe.member_bytes(), options.device)
    estimator = Estimator()
    stages = list(zip(training.stages, training.seconds, strict=True))
    log: Log = {}
    for stage, seconds in stages if options.keep else stages[-1:]:
        progress = {"step": stage.figures.steps_taken, "loss": stage.figures.loss, "seconds": seconds}
        lines = {"member": networks.members}
        lines |= {name: np.full(count, number) for name, number in progress.items()}
        lines |= examine(estimator, stage.refold(networks), ensemble)
        log = extended(log, lines)
    stop = np.full(count, family.figures.stop, object)
    found = plan_of(NAME, TrainedBatch(networks, stop, log, lines, ensemble.kind), options.keep)
    if found.networks is not None:
        for member, network in enumerate(found.networks):
            found.networks[member] = ParametricNetwork.of(network, family)
    return found


class ParametricNetwork(DeepNetwork):
    """A member's network. It is called at that member's parameters, and carries the `family` that serves all others."""

    family: NetworkFamily = eqx.field(static=True, repr=False)

    @classmethod
    def of(cls, network: DeepNetwork, family: NetworkFamily) -> ParametricNetwork:
        return cls(**{entry.name: getattr(network, entry.name) for entry in fields(network)}, family=family)

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The least and the largest value of each parameter that is one of its inputs."""
        return {each.key.removeprefix("plant."): each.ends for each in self.family.box.varying}

    def as_method(self) -> Method:
        """The method that reads dithers from this network at any parameters in its ranges, without training."""
        return Method(NAME, TrainedPlanner(self.family, self.plant), (tolerance(self.settings["tolerance"]),))

    def contents(self) -> tuple[dict[str, Any], Weights]:
        header, arrays = super().contents()
        family = self.family
        layers = (family.shape.left_layer, family.shape.right_layer)
        header["family"] = {"ranges": family.box.ranges, "layers": layers, "figures": family.figures._asdict()}
        arrays |= {name: family.weights[key] for name, key in _FURTHER_ARRAYS.items()}
        return header, arrays


_FURTHER_ARRAYS = {BY_PARAMETER: BY_PARAMETER, "central_bias": FIRST_BIAS}
"""What a file holds besides the member's own MLP, and its names among a family's weights."""


def restore(architecture: Mapping[str, Any], arrays: Mapping[str, Array]) -> ParametricNetwork:
    """The network in a file's contents."""
    network = deep.restore(NAME, architecture, {name: a for name, a in arrays.items() if name not in _FURTHER_ARRAYS})
    stored = architecture["family"]
    box = Box(tuple(ParameterRange(str(key), float(low), float(high)) for key, low, high in stored["ranges"]))
    left, right = map(bool, stored["layers"])
    sine = int(architecture["activation"] == "sine")
    shape = NetworkShape(architecture["width"], architecture["depth"], sine, left, right)
    further = {name: arrays[name] for name in _FURTHER_ARRAYS}
    files.check_shapes(further, {BY_PARAMETER: (len(box.varying), shape.width), "central_bias": (shape.width,)})
    weights = Weights([(BY_PARAMETER, further[BY_PARAMETER]), *weights_of(network.module).items()])
    weights[FIRST_BIAS] = further["central_bias"]
    written = stored["figures"]
    figures = TrainingFigures(float(written["loss"]), int(written["steps_taken"]), str(written["stop"]))
    if "tolerance" not in network.settings:
        raise KeyError("tolerance")
    return ParametricNetwork.of(network, NetworkFamily(box, shape, weights, figures))


@cache
def _for_plant(plant: Plant) -> Method:
    ends = (setting for pair in range_settings(plant).values() for setting in pair)
    return Method(NAME, solve, (*_SETTINGS, *ends))


METHOD = Method(NAME, solve, _SETTINGS, for_plant=_for_plant)

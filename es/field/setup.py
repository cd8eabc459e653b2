"""From a batch to its `Member`s: each one's controller, its units and its limits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from es import tones
from es.field.actuation import Belief
from es.field.controller import compiled_law
from es.field.member import Member
from es.field.records import Limits
from es.field.starting import Start, starts
from es.laws import Law
from es.laws.algebra import evaluate
from es.laws.conditions import Conditions
from es.laws.structure import Structure, structure_of
from es.model import Model
from es.objective import Objective
from es.settings import MOTION
from solvers.parameters import Array, Values, size, take
from solvers.plane.system import PlaneSystem
from solvers.plant.description import Plant
from solvers.system.normal_form import System
from solvers.system.scales import scales

_FARTHEST = 1e12
"""In motions of Θ, how far it gets before a run counts as blown up."""

_SHORTEST = 1e-50
"""The share of its first length at which a prescribed boundary has reached zero."""

_THINNEST = 1e-3
"""In amplitudes a, the position at which a front has reached zero."""


@dataclass(frozen=True)
class FieldLoops:
    """A batch of loops that has passed its checks.

    Attributes:
        model: what each member's controller knows of the plant.
        target: the output at which each member is expected to end, of shape (members,).
    """

    plant: Plant
    values: Values
    model: Model
    target: Array
    law: Law
    objective: Objective

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, members: Array | slice) -> FieldLoops:
        return replace(self, values=take(self.values, members), model=self.model[members], target=self.target[members])

    def changed(self, changes: Values) -> FieldLoops:
        """The loops with these columns in place of their own settings."""
        return replace(self, values={**self.values, **changes})


def law_constants(law: Structure, values: Values, model: Model) -> dict[str, Array]:
    """The numbers that the law reads, by the names of their symbols, but for `sense` and the bounds on Z."""
    gain = model.believed.gain * (1 + values["gain_error"])
    known = law.constants(values, tau=model.tau, g0=gain, missing=np.broadcast_to(np.nan, len(gain)))
    return known | tones.inner_constants(law, model.believed, known)


def members(batch: FieldLoops, keep: bool = False) -> list[Member]:
    """Each loop of the batch, ready to run on a dither. With `keep`, it samples every period."""
    values = batch.values
    system = batch.plant.system
    at_start = {**values, "r": values["Theta_0"]}
    primed = values["primed"] == 1
    kind: type[Member] = Member
    initial: Sequence[Start | None]
    if isinstance(system, PlaneSystem):
        from es.plane.member import PlaneMember

        kind = PlaneMember
        natural = system.scales(at_start)
        initial = [None] * len(batch)
    else:
        natural = scales(system, at_start)
        initial = starts(batch.plant, values, primed, batch.model.true.points)

    structure = structure_of(batch.law)
    constants = law_constants(structure, values, batch.model) | {"sense": batch.objective.sense(values)}
    beliefs = _beliefs(batch, constants)
    # Limits, sampling and late sensors are written into the law's equations, so each member may have its own law.
    conditions = [Conditions.of(code) for code in Conditions.codes(values)]
    laws = [compiled_law(structure_of(batch.law, own), own.samples_per_period) for own in conditions]
    map_scale = _map_scale(structure, batch.objective, values, batch.target)
    limits = _limits(system, values)
    return [
        kind(
            system=system,
            values=take(values, slice(i, i + 1)),
            natural=natural[i : i + 1],
            belief=beliefs[i],
            law=laws[i],
            objective=batch.objective,
            constants=take(constants, slice(i, i + 1)),
            law_units=laws[i].units(values["a"][i], values["omega"][i], map_scale[i]),
            limits=limits[i],
            primed=primed[i],
            start=initial[i],
            keep=keep,
        )
        for i in range(len(batch))
    ]


def _beliefs(batch: FieldLoops, constants: Values) -> list[Belief]:
    system = batch.plant.system
    structure = structure_of(batch.law)
    believed = batch.model.believed
    latent = system.evaluate(system.front.latent, batch.values) if system.front else np.zeros(len(batch))
    per_output = believed.direction / believed.gain[:, None]
    share = evaluate(structure.share, constants)
    waves = np.zeros((len(batch), len(structure.tones), 2), complex)
    for number, tone in enumerate(structure.tones):
        waves[:, number, 0] = tones.relative_input(tone, believed, constants)
        waves[:, number, 1] = tones.exponent(tone, constants)
    return [
        Belief(
            feedback=float(believed.feedback[i]),
            per_output=per_output[i],
            bias=believed.bias[i],
            latent=float(latent[i]),
            planned=structure.planned,
            share=float(share[i]),
            tones=waves[i],
        )
        for i in range(len(batch))
    ]


@np.errstate(divide="ignore")
def _map_scale(law: Structure, objective: Objective, values: Values, target: Array) -> Array:
    """How much y changes over a motion of Θ from the optimum, or over a dither at the start, or by its noise."""
    start = values["Theta_0"]
    reach = MOTION * values["a"]
    levels = objective.at(values, np.stack([target, start], axis=1))
    beside = [np.stack([target + side * reach, start + side * values["a"]], axis=1) for side in (-1, 1)]
    changes = np.hstack([objective.at(values, places) - levels for places in beside])
    # Steps can be no more exact than the map's own round-off.
    round_off = 1e-13 * levels / values["loop_tolerance"][:, None]
    sizes = np.abs(np.column_stack([changes, round_off, values["noise"]]))
    largest = sizes.max(axis=1, where=np.isfinite(sizes), initial=0.0)
    # Where the map is flat at zero, the gain still says what change of y would matter.
    mattering = reach**2 * values["omega"] / law.closing_rate(values, np.ones(len(reach)))
    return np.where(largest > 0, largest, np.where(mattering < np.inf, mattering, 1.0))


def _limits(system: System, values: Values) -> list[Limits]:
    farthest = (_FARTHEST * MOTION * values["a"]).tolist()
    if system.front:
        thinnest = (_THINNEST * values["a"]).tolist()
        melting, degree = system.evaluate_all((system.front.melting, system.front.degree), values, {})
        return [
            Limits(farthest[i], thinnest[i], has_front=True, melting=float(melting[i]), degree=float(degree[i]))
            for i in range(size(values))
        ]
    lengths = system.evaluate(system.length, values, t=0.0) if system.moving else np.zeros(size(values))
    shortest = (_SHORTEST * lengths).tolist()
    return [Limits(farthest[i], shortest[i]) for i in range(size(values))]

"""A plant of any kind as the analysis of its response needs it: a `Pencil` beside its delay lines.

Equations on an interval are collocated, and a model is projected. A linear cascade is its stages in series.
`points` is the resolution of each.
"""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from solvers.algebra import solve_each
from solvers.cascades.stages import linear_stages
from solvers.linear.lines import LineResponse, is_line, line_of
from solvers.linear.pencil import Pencil, in_series, linearised
from solvers.models.projection import Dense
from solvers.models.system import ModelSystem
from solvers.parameters import Array, Values, size
from solvers.status import Verdicts
from solvers.system.normal_form import System
from solvers.system.posedness import ill_posed
from solvers.system.scales import scales

_LEAST_UNKNOWNS = 8

_PROBES = np.array([0.074 + 0.1j, 0.74 + 1j, 7.4 + 10j])
"""Values of s, in natural time, at which the size of a model's states is measured."""


def faults(system: System, values: Values) -> Verdicts:
    """Refuse the members that are not well posed, or have no model."""
    if isinstance(system, ModelSystem):
        return system.faults(values)
    if not (stages := linear_stages(system)):
        return ill_posed(system, values)
    verdicts = Verdicts.passing(size(values))
    for number, stage in enumerate(stages, 1):
        own = faults(stage.system, stage.values(values))
        verdicts.refuse(own.refused, partial(_in_stage, number, own))
    return verdicts


def _in_stage(number: int, verdicts: Verdicts, member: int) -> str:
    return f"in stage {number}, {verdicts.reason[member]}"


def natural_time(system: System, values: Values) -> Array:
    """The time scale of `realised`. That of a cascade is its slowest stage's, delays aside."""
    if isinstance(system, ModelSystem):
        return system.time(values)
    if stages := linear_stages(system):
        dynamic = [stage for stage in stages if not is_line(stage)] or stages
        return np.max([natural_time(stage.system, stage.values(values)) for stage in dynamic], axis=0)
    return scales(system.at_start, values).time


def unknowns_per_point(system: System) -> int:
    """About how many unknowns the pencil has for each of its `points`."""
    if isinstance(system, ModelSystem):
        return 4 * len(system.inputs)
    if stages := linear_stages(system):
        return sum(unknowns_per_point(stage.system) for stage in stages if not is_line(stage)) or 1
    return len(system.fields) * max(system.time_orders)


def realised(system: System, values: Values, points: int) -> Pencil:
    """The plant without its delay lines. A nonlinear one is taken about its rest with the output at `r`."""
    if isinstance(system, ModelSystem):
        return _of_models(system, values, points)
    if not (stages := linear_stages(system)):
        return linearised(system, values, points)
    time = natural_time(system, values)
    pencils = []
    for stage in stages:
        own = stage.values(values)
        pencils.append(_static(line_of(stage, own), time) if is_line(stage) else realised(stage.system, own, points))
    return reduce(in_series, pencils).padded(_LEAST_UNKNOWNS, time)


def _static(line: LineResponse, time: Array) -> Pencil:
    """What is left of a delay line without its delays."""
    one = np.ones((len(time), 1, 1))
    return Pencil(
        stiffness=one,
        mass=0 * one,
        drive=line.gain[:, None, None],
        source=line.offset[:, None],
        units=one[:, 0],
        time=time,
        outputs=slice(0, 1),
    )


def _of_models(system: ModelSystem, values: Values, points: int) -> Pencil:
    """Each member's projected model, padded to the size of the largest. A member without a model is NaN."""
    instances = [(members, instance) for members, instance in system.instances(values) if not instance.fault]
    models = [instance.dense(points) for _, instance in instances]
    inputs = len(system.inputs)
    unknowns = inputs + max((len(model.mass) for model in models), default=0)

    count = size(values)
    stiffness = np.full((count, unknowns, unknowns), np.nan)
    mass = np.zeros((count, unknowns, unknowns))
    driving = np.zeros((count, unknowns, inputs + 1))
    time = np.ones(count)
    for (members, instance), model in zip(instances, models, strict=True):
        stiffness[members], mass[members], driving[members] = _scaled(model, instance.time, unknowns)
        time[members] = instance.time
    units = np.ones((count, unknowns))
    pencil = Pencil(stiffness, mass, driving[..., :-1], driving[..., -1], units, time, slice(0, inputs))
    # Loops take their modes in a few fixed counts, so a small model needs room for the next count above its own.
    return pencil.padded(min(unknowns * 8 // 5 + 6, 50), time)


def _scaled(model: Dense, time: float, unknowns: int) -> tuple[Array, Array, Array]:
    """Stiffness, mass, and the drive beside the source, for the outputs followed by the states in natural units."""
    outputs = len(model.sensor)
    rates = _PROBES[:, None, None] / time
    responses = solve_each(model.stiffness + rates * model.mass, model.drive.astype(complex))
    reach = np.nan_to_num(np.abs(responses)).max(axis=(0, 2))
    seen = (np.abs(model.sensor) @ reach).max() + np.abs(model.direct).max()
    # A state counts in what it is while the output is 1. One that no input moves keeps the user's unit.
    units = np.where(reach > 0, reach / (seen or 1.0), 1.0)

    used = outputs + len(units)
    stiffness = np.eye(unknowns)
    mass = np.zeros((unknowns, unknowns))
    stiffness[:used, outputs:used] = np.vstack([-model.sensor, model.stiffness]) * units
    mass[outputs:used, outputs:used] = model.mass * units
    driving = np.zeros((unknowns, outputs + 1))
    driving[:used] = np.block([[model.direct, model.offset[:, None]], [model.drive, model.source[:, None]]])
    largest = np.maximum(np.abs(stiffness).max(axis=1), np.abs(mass).max(axis=1) / time)[:, None]
    return stiffness / largest, mass / largest, driving / largest

"""From a plant, a law and settings to the controller. It is the one that `es.seek` has just simulated."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from es.export.inputs import scheduled_input, sum_of_waves
from es.export.program import Program, program_of
from es.export.several import program_for
from es.export.stepping import Controller
from es.field import setup
from es.field.screening import screened
from es.laws import Law, load_law
from es.laws.conditions import Conditions
from es.laws.equations import clip, y
from es.laws.law import LawLike
from es.laws.sampling import INTERVAL
from es.laws.structure import Structure, structure_of
from es.linear.wiring import wire
from es.loops import Loops
from es.objective import MapLike, Objective, load_objective
from es.screening import is_limited
from es.seeking import law_on, seek
from es.settings import parameters
from solvers.parameters import Values, size
from solvers.planning.dither import Dither
from solvers.planning.method import Options
from solvers.planning.sources import DitherLike
from solvers.planning.truth import truth
from solvers.plant.description import Plant
from solvers.plant.loading import load_plant
from solvers.settings import resolve
from solvers.several.settings import for_each_input
from solvers.status import InputError

USUAL_SAMPLES = 64
_SAMPLES = "samples_per_period"


def controller(
    plant: Plant | str,
    given: Mapping[str, ArrayLike] | None = None,
    *,
    dither: DitherLike = None,
    law: LawLike = "default",
    objective: MapLike = None,
) -> Controller:
    """The sampled controller for one loop, with the arguments of `seek`. Its simulation must end `ok`.

    Settings that describe the world, such as `noise` or `input_offset`, act only on that simulation.
    """
    plant = load_plant(plant)
    law = load_law(law)
    objective = load_objective(objective)
    given = dict(given or {})
    if any(np.size(column) != 1 for column in given.values()):
        raise InputError("a controller has one value of each setting; give no lists")
    listed = parameters(plant, law, objective)
    if _SAMPLES not in (parameter.key for parameter in listed):
        raise InputError(f"{plant.name} has a complex input, but a sampled controller holds a real one")
    if not {_SAMPLES, resolve(listed, _SAMPLES).scoped_name} & {*given, *plant.settings}:
        given[_SAMPLES] = USUAL_SAMPLES

    loops = seek(plant, given, dither=dither, law=law, objective=objective)
    _check(loops)
    assert loops.plan is not None
    planned = loops.plan.dither[loops.dither_of]
    # The offset belongs to the simulated world, so the controller must not send it.
    values = {**loops.values, **dict.fromkeys(for_each_input(["input_offset"], plant.input_count), np.zeros(1))}
    if plant.input_count > 1:
        return Controller(program_for(plant, values, law, objective, planned), _description(plant, law, loops))
    values["primed"] = loops.figures["primed"]
    build = _linear if plant.system.time_invariant else _scheduled
    program, remarks = build(plant, values, law, objective, planned)
    return Controller(program, [*_description(plant, law, loops), *remarks])


def _check(loops: Loops) -> None:
    if size(loops.values) != 1:
        raise InputError("a controller has one dither, but several were given; give one")
    if loops.verdicts.refused[0]:
        raise InputError(loops.verdicts.reason[0])
    if not loops.values[_SAMPLES][0]:
        raise InputError(f"a controller takes samples; set {_SAMPLES} to 8 or more")
    if not loops.verdicts.ok[0]:
        status = loops.verdicts.status[0]
        reason = loops.verdicts.reason[0]
        raise InputError(f"no controller was made, since its simulated loop ends {status}: {reason}")
    if any(column[0] for name, column in loops.figures.items() if name.startswith("feedback")):
        raise InputError(
            "the inner loop is simulated as continuous, so it cannot be part of a sampled controller; "
            "state the plant with its own stabilising feedback, and leave stabilise at 0"
        )


class _Built(NamedTuple):
    """A program, and what its user must know beyond the usual description."""

    program: Program
    remarks: tuple[str, ...] = ()


def _linear(plant: Plant, values: Values, law: Law, objective: Objective, dither: Dither) -> _Built:
    """For a plant whose dither is the same at every Z."""
    structure = structure_of(law, Conditions(limited=bool(is_limited(values)[0])))
    wiring = wire(plant, values, law, dither if structure.planned else truth(plant), Options()).wiring
    numbers = _numbers(wiring.constants(structure, sense=objective.sense(values)))
    slope = wiring.response.direction[0, 0] / wiring.model_gain[0]
    theta = float(slope) * structure.command + sum_of_waves(wiring.waves.sent[0, 0], wiring.waves.rates[0])
    return _Built(program_of(structure.equations, [theta], numbers, [numbers["Theta_0"]]))


def _scheduled(plant: Plant, values: Values, law: Law, objective: Objective, dither: Dither) -> _Built:
    """For a plant whose dither depends on Z or on the position of its boundary."""
    model = screened(plant, values, law, values["Theta_0"], certain=False).model
    assert model is not None
    (member,) = setup.members(setup.FieldLoops(plant, values, model, values["Theta_0"], law, objective))
    rule, numbers = member.rule(dither)
    structure = structure_of(law, Conditions(limited=bool(is_limited(values)[0])))
    remarks = []
    if dither.schedule == "r":
        structure = _kept_between(structure, rule.low, rule.high)
        remarks.append(f"The search stays between Theta = {rule.low:.6g} and {rule.high:.6g}.")
    theta = scheduled_input(rule, structure, numbers["omega"], plant.system.length)
    return _Built(program_of(structure.equations, [theta], numbers, [numbers["Theta_0"]]), tuple(remarks))


def _kept_between(law: Structure, low: float, high: float) -> Structure:
    """In simulation the dither's range grows when Z reaches its end. On a rig it cannot, so Z stops there."""
    equations = law.equations
    command = law.command
    if command not in equations.states:
        return replace(law, equations=replace(equations, theta=(clip(command, low, high),)))
    state = equations.states[command]
    rate = clip(state.rate, (low - command) / INTERVAL, (high - command) / INTERVAL)
    return replace(law, equations=replace(equations, states=equations.states | {command: state._replace(rate=rate)}))


def _numbers(values: Values) -> dict[str, float]:
    return {name: float(column[0]) for name, column in values.items()}


def _description(plant: Plant, law: Law, loops: Loops) -> list[str]:
    law = law_on(plant, law)
    count = plant.input_count
    of_each = for_each_input(("f", "a", "Theta_0") if count > 1 else ("a", "Theta_0"), count)
    settings = ", ".join(f"{name} = {loops.values[name][0]:.6g}" for name in ("omega", *of_each, _SAMPLES))
    equations = law.equations(count)
    sources = equations.sources_of(*equations.theta)
    reads = [name for name, signals in (("y", [y]), ("Theta", equations.measured)) if not sources.isdisjoint(signals)]
    return [
        f"An extremum-seeking controller by espinn, for the plant {plant.name} under the law {law.name}.",
        f"It reads {' and '.join(reads)}, and has {settings}.",
        f"In simulation it settles in {loops.figures['settling_time'][0]:.3g} s.",
    ]

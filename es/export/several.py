"""The program of a controller for several inputs: θ = mixing·Z + dither, with the numbers of the simulated loop."""

from __future__ import annotations

import numpy as np

from es.export.inputs import sum_of_waves
from es.export.program import Program, program_of
from es.laws import Law
from es.laws.conditions import Conditions
from es.objective import Objective
from es.several.holding import samples_in_period, with_holds
from es.several.law import split, under
from es.several.maps import map_of
from es.several.settings import condition_codes
from es.several.simulation import Simulator
from es.several.wiring import wire
from solvers.parameters import Values
from solvers.planning.dither import Dither
from solvers.planning.method import Options
from solvers.plant.description import Plant
from solvers.runtime.symbolic import sp
from solvers.several.settings import per_input


def program_for(plant: Plant, values: Values, stated: Law, objective: Objective, dither: Dither) -> Program:
    """For a batch of one. Of the loop's conditions, only the limits are part of the controller."""
    count = plant.input_count
    law = split(stated, count)
    wiring = with_holds(wire(plant, values, law, dither, Options()).wiring, np.ones(1, bool))
    limits = tuple(Conditions(limited=Conditions.of(code).limited) for code in condition_codes(values, count)[0])
    law = under(law, limits, not plant.channels)

    known = Simulator(law, map_of(objective, count)).constants(wiring)
    known["samples_per_period"] = samples_in_period(values, count)
    waves = np.hstack([wiring.sent[0], wiring.fading_sent[0]])
    theta = []
    for weights, amplitudes in zip(wiring.mixing[0].tolist(), waves, strict=True):
        steered = sp.Add(*(weight * command for weight, command in zip(weights, law.equations.theta, strict=True)))
        theta.append(steered + sum_of_waves(amplitudes, wiring.rates[0]))
    numbers = {name: float(column[0]) for name, column in known.items()}
    return program_of(law.equations, theta, numbers, per_input(values, "Theta_0", count)[0].tolist())

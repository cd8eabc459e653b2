"""Forward solves of a plant with several inputs.

A scheme holds one output to a tolerance, and the outputs may differ in their units. So the plant is solved once for
each, with that output first.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from solvers.forward import posing
from solvers.forward.curve import Curve
from solvers.forward.families import AMPLITUDE_PER_TOLERANCE
from solvers.forward.solution import Solution
from solvers.parameters import Array, Values
from solvers.plant.notation import t
from solvers.several.settings import by_input, per_input
from solvers.status import InputError, Verdicts
from solvers.system.normal_form import System


def loaded_inputs(given: object, system: System) -> tuple[posing.Loaded, ...]:
    """What was given for each input: as a list, or as one text with semicolons between them."""
    listed = [part.strip() for part in given.split(";")] if isinstance(given, str) else given
    if not isinstance(listed, list | tuple) or len(listed) != system.input_count:
        raise InputError(
            f"this plant has {system.input_count} inputs; give one for each, as a list or with semicolons: 'sin(t); 0'"
        )
    return tuple(posing.loaded(f"input {i + 1}", own, system, t) for i, own in enumerate(listed))


def input_curves(
    given: Sequence[posing.Loaded], system: System, p: Array, end: float, aims: Array
) -> tuple[Curve, ...]:
    """The inputs with the same breaks and as many terms, as the schemes need them."""
    span = posing.Span(t, 0.0, end, end)
    curves = [posing.as_curves(f"input {i + 1}", own, system, p, span, aims[i])[0] for i, own in enumerate(given)]
    terms = max(curve.table.shape[2] for curve in curves)
    breaks = np.concatenate([curve.breaks for curve in curves])

    def padded(curve: Curve) -> Curve:
        missing = terms - curve.table.shape[2]
        return curve._replace(table=np.pad(curve.table, ((0, 0), (0, 0), (0, missing))))

    return tuple(padded(curve).cut(breaks) for curve in curves)


def rotated_values(values: Values, count: int, i: int) -> dict[str, Array]:
    """The batch of the plant that has output i first. Its plain `a`, `r` and `tolerance` are that output's."""
    rotated = dict(values)
    for name in ("f", "a", "r"):
        rotated |= by_input(name, np.roll(per_input(values, name, count), -i, axis=1))
    tolerance = np.where(np.isnan(values["tolerance"]), rotated["a_1"] / AMPLITUDE_PER_TOLERANCE, values["tolerance"])
    return rotated | {"a": rotated["a_1"], "r": rotated["r_1"], "tolerance": tolerance}


def joined(solutions: Sequence[Solution], verdicts: Verdicts) -> Solution:
    """One solution with the outputs along a last axis. Its fields and states are those of the first."""
    for solution in solutions:
        verdicts.absorb(solution.verdicts)
    return replace(
        solutions[0],
        Theta=np.stack([solution.Theta for solution in solutions], axis=-1),
        error_estimate=np.stack([solution.error_estimate for solution in solutions], axis=-1),
        verdicts=verdicts,
        planning_seconds=sum(solution.planning_seconds for solution in solutions),
    )

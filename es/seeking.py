"""Close the extremum-seeking loop on a batch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from es.laws import Law, load_law
from es.laws.law import LawLike
from es.laws.structure import structure_of
from es.loops import Loops, share_of
from es.metrics import Record
from es.objective import QUADRATIC, MapLike, Objective, load_objective
from es.screening import check_dither_count, screen_law, screen_match
from es.settings import parameters
from es.tuning import tuned
from solvers.parameters import Array, Values, check_domains, size, take
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Options
from solvers.planning.problem import periodic_problem
from solvers.planning.sources import DitherLike, find_dither
from solvers.planning.truth import truth
from solvers.plant.description import Plant
from solvers.plant.loading import load_plant
from solvers.settings import complete, is_open, with_choices
from solvers.status import InputError, Verdicts


def seek(
    plant: Plant | str,
    given: Mapping[str, ArrayLike] | None = None,
    *,
    dither: DitherLike = None,
    law: LawLike = "default",
    objective: MapLike = None,
    options: Options | None = None,
) -> Loops:
    """Run one closed loop per member.

    Args:
        given: numbers or equally long lists for `parameters(plant, law, objective)` and the method's settings.
        law: a name, a `.py` file that defines `law`, or a `Law`.
        dither: a method or its name, which runs once per distinct dither; or dithers or their file, one for all
            members or one each. By default, ground truth.
        objective: the map, if not the built-in one: a function of Θ, a pair of arrays (Θ, y), or a file of either.
    """
    plant = load_plant(plant)
    law = load_law(law)
    objective = load_objective(objective)
    options = options or Options()
    dither = find_dither(dither, plant)
    if plant.input_count > 1:
        from es.several import seeking as several

        return several.seek(plant, given or {}, dither, law, objective, options)
    values, verdicts = checked(plant, given, dither, law, objective)
    if plant.system.time_invariant:
        from es.linear.batch import run
    else:
        from es.field import run  # type: ignore[assignment]

    level, centred = without_level(values, law)
    valid = np.flatnonzero(verdicts.ok)
    if len(valid) == len(verdicts.status):  # The usual case is spared a copy of the batch.
        loops = run(plant, centred, law, objective, dither, options)
    else:
        loops = Loops.blank(verdicts)
        if len(valid):
            found = run(plant, take(centred, valid), law, objective, share_of(dither, valid), options)
            loops.enter(valid, found.verdicts, found.figures, found.trajectory)
            loops.plan = found.plan
            loops.dither_of[valid] = found.dither_of
            loops.device = found.device
        loops.finish(options.keep)
    loops.values = values
    _compare_optima(objective, loops)
    if loops.trajectory is not None:
        loops.trajectory.y[:] += level[:, None]
    return loops


def _compare_optima(objective: Objective, loops: Loops) -> None:
    """Enter where the best optimum of a user's map lies, for the loops that have one."""
    if "Theta_star" not in loops.figures:
        return
    scored = np.flatnonzero(np.isfinite(loops.figures["Theta_star"]))
    if len(scored):
        verdicts = loops.verdicts[scored]
        figures = objective.compare(take(loops.values, scored), loops.figures["Theta_star"][scored], verdicts)
        loops.enter(scored, None, figures)
        loops.verdicts[scored] = verdicts


def unjudged(plant: Plant, given: Mapping[str, ArrayLike], law: LawLike) -> Iterator[tuple[Array, Record]]:
    """Groups of valid members with their bare runs on ground truth's dither, for a judge other than ours."""
    law = load_law(law)
    dither = truth(plant)
    values, _ = checked(plant, given, dither, law, QUADRATIC)
    if plant.system.time_invariant:
        from es.linear.batch import records
    else:
        from es.field.running import records
    return records(plant, without_level(values, law).values, law, QUADRATIC, dither)


def law_on(plant: Plant, law: LawLike) -> Law:
    """The law that runs on this plant. With several inputs, that is the counterpart of `default` or `newton`."""
    if plant.input_count == 1:
        return load_law(law)
    from es.several.law import for_several

    return for_several(load_law(law))


def is_planned(plant: Plant, law: Law) -> bool:
    """Whether the law takes a dither that is planned for the plant."""
    return structure_of(law).planned if plant.input_count == 1 else bool(law.equations(plant.input_count).plans)


class Centred(NamedTuple):
    """The part of each member's y that the law cannot see, and the batch without it."""

    level: Array
    values: Values


def without_level(values: Values, law: Law) -> Centred:
    """Take y* out of the map, if the law cannot see it.

    A washout cancels y* exactly. Left in, its round-off would drown the dither's trace on a finely scaled output.
    """
    zero = np.broadcast_to(0.0, size(values))
    if structure_of(law).ignores_level and "y_star" in values:
        return Centred(values["y_star"], {**values, "y_star": zero})
    return Centred(zero, values)


def checked(
    plant: Plant, given: Mapping[str, ArrayLike] | None, dither: Dither | Method, law: Law, objective: Objective
) -> tuple[dict[str, Array], Verdicts]:
    """The full batch for what was given, with open settings chosen, and the members refused that cannot be used."""
    if plant.input_count > 1:
        raise InputError(f"{plant.name} has {plant.input_count} inputs, but this analysis is for one input; use seek")
    periodic_problem(plant)
    listed = parameters(plant, law, objective)
    if isinstance(dither, Method):
        listed = dither.beside(listed)
    values = complete(listed, given or {}, plant.settings)
    verdicts = check_domains(listed, values)
    objective.check_start(values, verdicts)
    if isinstance(dither, Dither):
        if not structure_of(law).planned:
            raise InputError(f"the law {law.name!r} uses a*sin(omega*t) and takes no dither; give none")
        check_dither_count(dither, len(verdicts.status))
        screen_match("omega", np.broadcast_to(dither.omega, len(verdicts.status)), values["omega"], verdicts)
        left_open = {key: column for key, column in dither.own_settings().items() if is_open(values[key])}
        values = with_choices((), values, left_open)
    values = tuned(plant, listed, values, law, objective, verdicts.ok)
    screen_law(structure_of(law), values, verdicts)
    return values, verdicts

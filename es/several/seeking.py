"""`es.seek` for a plant with several inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from es.laws import Law
from es.loops import Loops, share_of
from es.objective import Objective
from es.screening import check_dither_count, screen_match
from es.several.batch import run
from es.several.law import split
from es.several.maps import map_of
from es.several.settings import check_plant, parameters
from es.several.tuning import tuned
from solvers.parameters import Array, Parameter, Values, check_domains, groups, take
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Options
from solvers.plant.description import Plant
from solvers.settings import complete, with_choices
from solvers.several.settings import for_each_input, pairs, per_input
from solvers.status import Verdicts


def seek(
    plant: Plant,
    given: Mapping[str, ArrayLike],
    dither: Dither | Method,
    law: Law,
    objective: Objective,
    options: Options,
) -> Loops:
    """Run one closed loop per member."""
    check_plant(plant)
    count = plant.input_count
    listed = parameters(plant, law, objective)
    split_law = split(law, count)
    own_map = map_of(objective, count)
    if isinstance(dither, Method):
        listed = dither.beside(listed)
    values = complete(listed, given, plant.settings)
    verdicts = check_domains(listed, values)
    if isinstance(dither, Dither):
        values = _with_dither(values, dither, count, verdicts)
    values = _chosen(plant, listed, values, law, objective, verdicts)
    _check_frequencies(values, count, verdicts)

    # A washout cancels y* exactly. Left in, its round-off would drown the dither's trace on a finely scaled output.
    level = values["y_star"] if "y_star" in values and split_law.ignores_level else np.zeros(len(verdicts.status))
    centred = values | ({"y_star": values["y_star"] - level} if "y_star" in values else {})
    loops = Loops.blank(verdicts, count)
    valid = np.flatnonzero(verdicts.ok)
    if len(valid):
        found = run(plant, take(centred, valid), split_law, own_map, share_of(dither, valid), options)
        loops.enter(valid, found.verdicts, found.figures, found.trajectory)
        loops.plan = found.plan
        loops.dither_of[valid] = found.dither_of
    loops.finish(options.keep)
    loops.values = values
    _remark_on_resonances(values, count, loops.verdicts)
    if loops.trajectory is not None:
        loops.trajectory.y[:] += level[:, None]
    return loops


def _chosen(
    plant: Plant, listed: Sequence[Parameter], values: Values, law: Law, objective: Objective, verdicts: Verdicts
) -> dict[str, Array]:
    """The batch with its open settings chosen. Members whose map has no optimum to seek are refused."""
    count = plant.input_count
    split_law = split(law, count)
    own_map = map_of(objective, count)
    with np.errstate(all="ignore"):
        own_map.check(values, verdicts)
        values = tuned(plant, listed, values, law, objective, verdicts.ok)
        a = per_input(values, "a", count)
        lost = np.asarray(np.isnan(a).any(axis=1))
        valid = np.flatnonzero(verdicts.ok & ~lost)
        if len(valid):
            start = per_input(values, "Theta_0", count)
            lost[valid] = np.isnan(own_map.optimum(take(values, valid), start[valid]).value)
    verdicts.refuse(
        lost,
        f"no optimum of the objective {objective.name} was found from Theta_0, in which every output counts; "
        "start nearer to one, or change maximise",
    )
    verdicts.refuse(
        split_law.shares_amplitude & (a != values["a"][:, None]).any(axis=1),
        f"the law {law.name!r} reads one a for all inputs; set a alone, or write a[i] in the law",
    )
    return values


def _with_dither(values: Values, dither: Dither, count: int, verdicts: Verdicts) -> dict[str, Array]:
    """A given dither decides ω and the multiples, and the amplitudes where they are open."""
    members = len(verdicts.status)
    check_dither_count(dither, members)
    planned_for = {key: np.broadcast_to(own, members) for key, own in dither.own_settings().items() if key in values}
    values = with_choices((), values, planned_for)
    for key in ("omega", *for_each_input(["f"], count)):
        if key in planned_for:
            screen_match(key, planned_for[key], values[key], verdicts)
    return values


def _check_frequencies(values: Values, count: int, verdicts: Verdicts) -> None:
    multiples = per_input(values, "f", count)
    for i, j in combinations(range(count), 2):
        verdicts.refuse(
            multiples[:, i] == multiples[:, j],
            f"f_{i + 1} and f_{j + 1} are equal, so y cannot tell those inputs apart; change one, or leave both open",
        )


def _remark_on_resonances(values: Values, count: int, verdicts: Verdicts) -> None:
    """Say so where two terms of a quadratic map share a frequency at which the law listens."""
    keys = for_each_input(["f"], count)
    for members in groups(values, keys):
        clash = _first_clash([values[key][members[0]] for key in keys])
        if clash:
            where = np.isin(np.arange(len(verdicts.status)), members) & ~verdicts.refused
            verdicts.remark(where, f"{clash}, so the estimates of the gradient or of H are biased; leave f open")


def _first_clash(f: Sequence[float]) -> str:
    """An equation between these multiples of ω that spoils an estimate, or else nothing."""
    count = len(f)
    of_gradient = {f"f_{i + 1}": f[i] for i in range(count)}
    of_hessian = {f"f_{i + 1} + f_{j + 1}": f[i] + f[j] for i, j in pairs(count)}
    beats = {f"|f_{i + 1} - f_{j + 1}|": abs(f[i] - f[j]) for i, j in combinations(range(count), 2)}
    for (name, own), (other, theirs) in combinations((of_gradient | of_hessian | beats).items(), 2):
        if own == theirs and name not in beats:  # The law does not listen at the beats.
            return f"{name} = {other}"
    return ""

"""`bounds`: run every check that applies to a plant, and give one row for each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import es
from bench import rows as schema
from bench.api import new_folder
from bench.settings import parse_values
from bench.tasks import seek
from bench.tasks.task import method_label
from bench.theorem.catalogue import Catalogue
from bench.theorem.check import FEWEST_POINTS, FIELDS, Check, Finding, judge
from bench.theorem.sweep import SWEPT, SweptLoops, covers, measure
from es.laws.law import LawLike
from es.model import model_of
from es.periodic.periodicity import NOT_PERIODIC, check_periodic
from es.settings import NOISES
from solvers import Array, InputError, Plant, Status, Values, Verdicts, load_plant, plant_names
from solvers.linear.response import Response
from solvers.parameters import check_domains, size
from solvers.planning.sources import DitherLike
from solvers.runtime import progress
from solvers.runtime.clock import Stopwatch
from solvers.settings import by_scoped_name, column_names, resolve

MOST_POINTS = 64
SHOWN = ("check", "where", "law", "slope", "slope_low", "slope_high", "value", "expected", "verdict", "status")


@dataclass(frozen=True)
class Bounds:
    """What the checks found.

    Attributes:
        rows: one row per check, as `--json` prints them.
        points: the sweeps behind the slopes, in the columns `plant`, `check`, `x` and `y`.
        left_out: the checks for which a stored dither has no member.
        folder: where the files are, if `out` was given.
    """

    rows: pd.DataFrame
    points: pd.DataFrame
    left_out: tuple[str, ...]
    folder: Path | None

    @property
    def passed(self) -> bool:
        """Whether every check found what it expected."""
        return bool((self.rows["status"] == "ok").all())

    def __repr__(self) -> str:
        return repr(self.rows[["plant", *SHOWN]])

    def _repr_html_(self) -> str:
        return str(self.rows[["plant", *SHOWN]]._repr_html_())


class _PlannedCheck(NamedTuple):
    """A check, with the task and the nominal loop of its plant."""

    task: seek.SeekTask
    nominal: Values
    check: Check


def bounds(
    plant: str | Path | Plant | None = None,
    *,
    law: LawLike = "default",
    dither: DitherLike = None,
    out: str | Path | None = None,
    **settings: Any,
) -> Bounds:
    """Check Theorem 1 on a plant, or on all the built-in linear plants. `law` and `dither` are as for `seek`.

    A setting changes the nominal loop. A list for `omega`, `a` or `K` is the grid of the checks that sweep it. Under
    another law than the default, the checks are the orders in a and ω, and they expect no particular slope.
    """
    return check_bounds(plant, dither, settings, out, law)


def check_bounds(
    plant: str | Path | Plant | None,
    dither: DitherLike,
    settings: Mapping[str, Any],
    out: str | Path | None,
    law: LawLike = "default",
) -> Bounds:
    """`bounds`, with settings that may bear any name."""
    if plant is None:
        plants = [each for each in map(load_plant, plant_names()) if each.system.linear]
    else:
        plants = [load_plant(plant)]
    if plants[0].input_count > 1:
        raise InputError(f"{plants[0].name} has {plants[0].input_count} inputs, but the bounds are for one input")
    tasks = [seek.make(each, law, dither) for each in plants]
    check_periodic(tasks[0].law, tasks[0].objective)
    if plant is None and tasks[0].stored:
        raise InputError("a stored dither belongs to one plant; name that plant")
    known = [parameter for task in tasks for parameter in task.parameters()]
    numbers, grids = _split({resolve(known, name).key: given for name, given in settings.items()})
    nominals = [_nominal(task, numbers, grids) for task in tasks]
    planned = [
        _PlannedCheck(task, nominal, check)
        for task, nominal in zip(tasks, nominals, strict=True)
        for check in _checks(task, nominal, grids)
    ]
    left_out = tuple(check.name for task, nominal, check in planned if not covers(task, check.settings, nominal))
    planned = [entry for entry in planned if entry.check.name not in left_out]
    with new_folder(out, "bounds" if plant is None else f"bounds-{Path(plants[0].name).stem}") as folder:
        each_row, each_sweep = zip(*_run(planned, numbers), strict=True)
        rows = schema.joined(each_row)
        points = pd.concat(each_sweep, ignore_index=True)
        if folder:
            from bench.theorem.plot import save_plots

            schema.save(rows, folder)
            schema.write_csv(points, folder / "points.csv")
            save_plots(rows, points, folder)
    return Bounds(rows, points, left_out, folder)


def _checks(task: seek.SeekTask, nominal: Values, grids: Values) -> list[Check]:
    response = _response(task.plant, nominal)
    if task.law == es.LAWS["default"]:
        return list(Catalogue(task.plant, nominal, grids, response))
    # K and c shape only the checks that are left out here.
    every = Catalogue(task.plant, {**nominal, "K": np.ones(1), "c": nominal["omega"]}, grids, response)
    orders = (check for check in every if check.law == "default" and check.against not in ("", "K"))
    return [replace(check, law=task.law, expected=np.nan) for check in orders]


def _split(settings: Mapping[str, Any]) -> tuple[dict[str, Array], dict[str, Array]]:
    """The settings that have one value, and those that are grids."""
    parsed = {name: np.unique(parse_values(name, given)) for name, given in settings.items()}
    grids = {name: column for name, column in parsed.items() if len(column) > 1}
    for name, grid in grids.items():
        if name not in SWEPT:
            raise InputError(
                f"{name.removeprefix('plant.')} has {len(grid)} values, but only omega, a and K are swept; give it one"
            )
        if not FEWEST_POINTS <= len(grid) <= MOST_POINTS:
            raise InputError(f"{name} has {len(grid)} values; give one, or {FEWEST_POINTS} to {MOST_POINTS} to sweep")
    return {name: column for name, column in parsed.items() if name not in grids}, grids


def _nominal(task: seek.SeekTask, numbers: Values, grids: Values) -> Values:
    """The loop around which the checks sweep. What `seek` would refuse is refused here."""
    names = {parameter.key for parameter in task.parameters()}
    given = {name: column for name, column in numbers.items() if name in names}
    for extra in ({}, *({name: grid} for name, grid in grids.items())):
        verdicts = check_domains(task.parameters(), _batch(task, given | extra))
        if not verdicts.ok.all():
            raise InputError(verdicts.reason[~verdicts.ok][0])
    nominal = task.chosen(_batch(task, given))
    for name in (*NOISES, *NOT_PERIODIC):
        if name in nominal and nominal[name][0]:
            raise InputError(
                f"{name}={nominal[name][0]:g} leaves no periodic orbit to bound; study it with `espinn seek`"
            )
    if not covers(task, {}, nominal):
        assert task.stored is not None
        own = task.stored.dither.omega[0]
        raise InputError(f"the dither is for omega={own:.12g}, not {nominal['omega'][0]:.12g}; set omega to match it")
    return nominal


def _batch(task: seek.SeekTask, given: Values) -> Values:
    return task.values(by_scoped_name(task.parameters(), given))


def _response(plant: Plant, nominal: Values) -> Response:
    verdicts, model = model_of(plant, nominal, nominal["Theta_0"])
    if verdicts.refused[0] and plant.system.linear:
        raise InputError(verdicts.reason[0])
    return model.true


def _run(planned: list[_PlannedCheck], numbers: Values) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """The row and the points of each check. Checks that read the same sweep share it.

    The theorem is about a quadratic map, so `Q3` reaches only the check that asks for it.
    """
    sweeps: dict[str, SweptLoops] = {}
    for done, (task, nominal, check) in enumerate(planned):
        progress.report("checks", done, len(planned))
        grid = {name: np.asarray(value).tolist() for name, value in check.settings.items()}
        key = repr((task.plant.name, check.law, check.by_run, grid))
        with Stopwatch() as watch:
            if key not in sweeps:
                sweeps[key] = measure(task, check, {**numbers, "Q3": 0}, nominal)
            sweep = sweeps[key]
            if not check.against and sweep.verdicts.refused[0]:
                raise InputError(sweep.verdicts.reason[0])
            x = check.abscissa(sweep.values)
            y = sweep.figure(task.plant, check.quantity)
            finding = judge(check, x, y, sweep.floor(check), sweep.fault(check))
        points = pd.DataFrame({"plant": task.plant.name, "check": check.name, "x": x, "y": y})
        yield _row(task, check, sweep.values, finding, watch), points
    progress.report("checks", len(planned), len(planned))


def _row(task: seek.SeekTask, check: Check, loops: Values, finding: Finding, watch: Stopwatch) -> pd.DataFrame:
    verdicts = Verdicts.passing(1)
    verdicts.fail(True, Status(finding.status), finding.reason)
    law = seek.law_label(es.load_law(check.law))
    labels = {"task": "bounds", "plant": task.plant.name, "law": law, "dither": method_label(task.dither)}
    labels |= {"check": check.name, "where": check.where, "quantity": check.quantity, "against": check.against}
    names = column_names(task.parameters(), {*schema.FIXED_COLUMNS, *labels, *FIELDS, "loops"})
    settings = {}
    for key, column in loops.items():
        is_swept = (column != column[0]).any()
        settings[names.get(key, key)] = np.array([np.nan]) if is_swept else column[:1]
    figures = {name: getattr(finding, name) for name in FIELDS} | {"loops": size(loops)}
    figures |= {"seconds": watch.seconds, "compile_seconds": watch.compile_seconds, "dtype": "float64"}
    return schema.assemble(labels, settings, verdicts, figures, "cpu")

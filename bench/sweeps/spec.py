"""Reading a sweep's spec. Everything that can be refused without a plant is refused here."""

from __future__ import annotations

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bench.sweeps import checks
from bench.sweeps.cluster.slurm_table import SlurmTable
from bench.sweeps.sobol import Sobol
from bench.tasks import TASKS, choice_names
from solvers import Array, InputError
from solvers.parameters import unknown_name
from solvers.plant.loading import read_source

FORMAT = 1
MOST_BYTES = 4 * 2**20
MOST_BATCH = 2**20

_SECTIONS = ("grid", "cases", "sobol", "slurm", "device", "batch", "format")
_NOT_IN_ROWS = ("field",)


@dataclass(frozen=True)
class Cases:
    """The cases that make the same choices and set the same parameters, with one column for each parameter."""

    choices: dict[str, list[Any]]
    columns: dict[str, Array]


@dataclass(frozen=True)
class Spec:
    """A sweep: cases × choices × grid × Sobol sample. Paths in it are relative to `folder`."""

    folder: Path
    cases: list[Cases]
    grid: dict[str, Array]
    sobol: Sobol | None
    slurm: SlurmTable | None
    device: str | None
    batch: int | None


def read_spec(spec: str | PathLike[str] | Mapping[str, Any]) -> Spec:
    """The spec in a TOML file, or in a dictionary of the same form."""
    if isinstance(spec, Mapping):
        return _interpret(spec, Path.cwd())
    path = Path(spec).expanduser()
    if path.is_file() and path.stat().st_size > MOST_BYTES:
        raise InputError(f"{spec} is past the limit of {MOST_BYTES >> 20} MiB for a spec; use [grid] or [sobol]")
    source = read_source(path)
    try:
        return _interpret(tomllib.loads(source), path.absolute().parent.resolve())
    except tomllib.TOMLDecodeError as error:
        remedy = "; write paths with / in place of \\" if "\\" in source else ""
        raise InputError(f"{spec} is not valid TOML: {error}{remedy}") from None
    except InputError as error:
        raise InputError(f"{spec}: {error}") from None


def _interpret(spec: Mapping[str, Any], folder: Path) -> Spec:
    if checks.count("format", spec.get("format", FORMAT), 1, 1000) > FORMAT:
        raise InputError(f"format is {spec['format']}, but this version reads specs up to {FORMAT}; upgrade espinn")
    tasks = _alternatives("task", spec["task"]) if "task" in spec else TASKS
    cases = spec.get("cases", [{}])
    if not isinstance(cases, list | tuple) or not all(isinstance(case, Mapping) for case in cases):
        raise checks.wrong("cases", cases, "a list of tables, each written [[cases]]")
    tasks = [*tasks, *(task for case in cases if "task" in case for task in _alternatives("task", case["task"]))]
    names = dict.fromkeys(("task", "plant", *(name for task in dict.fromkeys(tasks) for name in choice_names(task))))
    choosable = [name for name in names if name not in _NOT_IN_ROWS]
    for name in spec:
        if name not in (*choosable, *_SECTIONS):
            raise InputError(f"{unknown_name('key', str(name), (*choosable, *_SECTIONS))}; numbers go under [grid]")
    if "task" not in spec:
        raise InputError(f'task is missing; write, for example, task = "seek" (the tasks are {", ".join(TASKS)})')
    choices = {name: _alternatives(name, spec[name]) for name in choosable if name in spec}
    grid = {}
    for name, given in checks.table("grid", spec.get("grid", {})).items():
        if name in (*choosable, *_SECTIONS):
            raise InputError(f"{name} is under [grid], which holds only parameters; move it to the top of the file")
        grid[name] = checks.number_list(f"grid.{name}", given)
        if sum(map(len, grid.values())) > checks.MOST_CELLS:
            raise too_many(math.prod(map(len, grid.values())))
    sobol = Sobol.read(spec["sobol"]) if "sobol" in spec else None
    for name in sorted(grid.keys() & (sobol.ranges if sobol else ())):
        raise InputError(f"{name} is both in [grid] and in [sobol.ranges]; keep one")
    return Spec(
        folder,
        _read_cases(cases, choices, choosable),
        grid,
        sobol,
        SlurmTable.read(spec["slurm"]) if "slurm" in spec else None,
        checks.text("device", spec["device"], "cpu|gpu", '"cpu" or "gpu"') if "device" in spec else None,
        checks.count("batch", spec["batch"], 1, MOST_BATCH) if "batch" in spec else None,
    )


def too_many(cells: int) -> InputError:
    """The error for a sweep past the size limit."""
    return InputError(f"{cells:,} cells are past the limit of {checks.MOST_CELLS:,}; shorten the lists, or use [sobol]")


def _alternatives(name: str, given: Any) -> list[Any]:
    """The values of a choice. For `at` and `times`, a list of numbers is one value."""
    if name in ("at", "times"):
        return [tuple(checks.number_list(name, given).tolist())]
    items = [str(item) if isinstance(item, PathLike) else item for item in checks.listed(name, given)]
    for item in items:
        if name == "floquet":
            if not isinstance(item, bool):
                raise checks.wrong(name, given, "true or false")
        elif not (isinstance(item, str) or (name in ("input", "initial", "velocity") and checks.is_number(item))):
            raise checks.wrong(name, given, "text in quotes, or a list of such (give your own code as a .py file)")
    return list(dict.fromkeys(items))


def _read_cases(given: Any, choices: dict[str, list[Any]], choosable: list[str]) -> list[Cases]:
    """Gather the cases into columns. What a case states overrides the rest of the spec."""
    kinds: dict[str, tuple[dict[str, list[Any]], list[dict[str, float]]]] = {}
    for position, case in enumerate(checks.listed("cases", given), 1):
        own = choices | {name: _alternatives(name, case[name]) for name in choosable if name in case}
        numbers = {name: value for name, value in case.items() if name not in choosable}
        if "plant" not in own:
            raise InputError('plant is missing; write, for example, plant = "diffusion"')
        for name, value in numbers.items():
            if not (checks.is_number(value) and math.isfinite(value)):
                if isinstance(value, str) and not value[:1].isdigit():
                    raise unknown_name(f"choice in case {position}:", str(name), choosable)
                raise checks.wrong(f"{name} in case {position}", value, "one finite number; lists go under [grid]")
        kinds.setdefault(repr((own, sorted(numbers))), (own, []))[1].append(numbers)
    return [
        Cases(own, {name: np.array([case[name] for case in cases], float) for name in cases[0]})
        for own, cases in kinds.values()
    ]

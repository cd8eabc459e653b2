"""Reading a sweep's spec. Everything that can be refused without a plant is refused here."""

from __future__ import annotations

import math
import tomllib
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    StrictBool,
    StrictInt,
    StrictStr,
    TypeAdapter,
)

from bench.settings import parse_values
from bench.sweeps.cluster.slurm_table import SlurmTable
from bench.sweeps.sobol import Sobol
from bench.sweeps.validation import MOST_CELLS, Number, OneOrMore, Whole, between, check, dotted, instance_of, must_be
from bench.tasks import TASKS, choice_names
from es import Law, Objective
from solvers import Array, Dither, InputError, Method, Plant
from solvers.forward.samples import Samples
from solvers.parameters import unknown_name
from solvers.plant.loading import read_source
from solvers.settings import AUTO

FORMAT = 1
MOST_BYTES = 4 * 2**20
MOST_BATCH = 2**20

Device = Annotated[Literal["cpu", "gpu"], must_be('"cpu" or "gpu"')]

_NOT_IN_ROWS = ("field",)
_NUMBERS = 'a finite number, a list of them, or a range such as "1:10:4"'
_TEXTS = "text in quotes, or a list of such"

_Auto = Literal["auto"]
_Text = Annotated[StrictStr, BeforeValidator(lambda given: str(given) if isinstance(given, PathLike) else given)]
_Finite = Annotated[Number, Field(allow_inf_nan=False)]
_Settings = Annotated[dict[StrictStr, Any], BeforeValidator(dotted)]
_Object = Annotated[object, instance_of(Plant, Law, Method, Dither, Objective)]
"""What a spec that is a dictionary may hold in place of a name, besides a function."""

_NAMES = TypeAdapter[list[Any]](Annotated[OneOrMore[_Text | _Object | Callable[..., Any]], must_be(_TEXTS)])
_Signal = _Text | StrictInt | Number | Annotated[object, instance_of(Dither, Samples)] | Callable[..., Any]
_SIGNALS = TypeAdapter[list[Any]](Annotated[OneOrMore[_Signal], must_be(_TEXTS)])
_SWITCHES = TypeAdapter[list[Any]](Annotated[OneOrMore[StrictBool], must_be("true or false")])
_CHOICES = {"floquet": _SWITCHES, "input": _SIGNALS, "initial": _SIGNALS, "velocity": _SIGNALS}
"""The choices that take other values than names."""

_TIMES = TypeAdapter[Any](Annotated[StrictStr | OneOrMore[Number], must_be(_NUMBERS)])
_AXIS = TypeAdapter[Any](Annotated[StrictStr | OneOrMore[Number | _Auto], must_be(_NUMBERS)])
_CASE_VALUE = TypeAdapter[Any](Annotated[_Finite | _Auto, must_be("one finite number; lists go under [grid]")])


def _not_newer(version: int) -> int:
    if version > FORMAT:
        raise InputError(f"format is {version}, but this version reads specs up to {FORMAT}; upgrade espinn")
    return version


class _Sections(BaseModel, extra="allow"):
    """The keys of every spec. The others are choices, and which of those exist depends on the tasks."""

    format: Annotated[Whole, between(1, 1000), AfterValidator(_not_newer)] = FORMAT
    grid: _Settings = {}
    cases: Annotated[list[_Settings], Field(min_length=1), must_be("a list of tables, each written [[cases]]")] = [{}]
    sobol: Sobol | None = None
    slurm: SlurmTable | None = None
    device: Device | None = None
    batch: Annotated[Whole, between(1, MOST_BATCH)] | None = None
    keep: Annotated[OneOrMore[Literal["curves", "networks"]], must_be('"curves", "networks" or a list of both')] = []


_SECTIONS = TypeAdapter(_Sections)


@dataclass(frozen=True)
class Cases:
    """The cases that make the same choices and set the same parameters, with one column for each parameter."""

    choices: dict[str, list[Any]]
    columns: dict[str, Array]


@dataclass(frozen=True)
class Spec:
    """A sweep: cases × choices × grid × Sobol sample. Paths in it are relative to `folder`, and "auto" is NaN."""

    folder: Path
    cases: list[Cases]
    grid: dict[str, Array]
    sobol: Sobol | None
    slurm: SlurmTable | None
    device: str | None
    batch: int | None
    keep: frozenset[str]
    typed: dict[str, Any]
    """The grid's values as they were written."""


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


def too_many(cells: int) -> InputError:
    """The error for a sweep past the size limit."""
    return InputError(f"{cells:,} cells are past the limit of {MOST_CELLS:,}; shorten the lists, or use [sobol]")


def _interpret(spec: Mapping[str, Any], folder: Path) -> Spec:
    sections = check(_SECTIONS, spec)
    given = sections.model_extra or {}
    choosable = _choosable(given, sections.cases)
    keys = [*choosable, *_Sections.model_fields]
    for name in given:
        if name not in choosable:
            raise InputError(f"{unknown_name('key', name, keys)}; numbers go under [grid]")
    if "task" not in given:
        raise InputError(f'task is missing; write, for example, task = "seek" (the tasks are {", ".join(TASKS)})')
    for name in sections.grid:
        if name in keys:
            raise InputError(
                f"{name} is under [grid], which holds only parameters; move it to the top of the file, or write "
                f"plant.{name} if it is the plant's"
            )
        if sections.sobol and name in sections.sobol.ranges:
            raise InputError(f"{name} is both in [grid] and in [sobol.ranges]; keep one")
    choices = {name: _alternatives(name, given[name]) for name in choosable if name in given}
    grid = _read_grid(sections.grid)
    cases = _read_cases(sections.cases, choices, choosable)
    return Spec(
        folder,
        cases,
        grid,
        sobol=sections.sobol,
        slurm=sections.slurm,
        device=sections.device,
        batch=sections.batch,
        keep=frozenset(sections.keep),
        typed=sections.grid,
    )


def _choosable(given: Mapping[str, Any], cases: list[dict[str, Any]]) -> list[str]:
    """The choices of the tasks that the spec names; if it names none, those of all tasks."""
    tasks = [] if "task" in given else list(TASKS)
    for table in (given, *cases):
        if "task" in table:
            tasks += _alternatives("task", table["task"])
    names = dict.fromkeys(name for task in dict.fromkeys(tasks) for name in choice_names(task))
    return ["task", "plant", *(name for name in names if name not in _NOT_IN_ROWS)]


def _alternatives(name: str, given: Any) -> list[Any]:
    """The values of a choice. For `at` and `times`, a list of numbers is one value."""
    if name in ("at", "times"):
        return [tuple(parse_values(name, check(_TIMES, given, name), MOST_CELLS).tolist())]
    return list({_identity(value): value for value in check(_CHOICES.get(name, _NAMES), given, name)}.values())


def _identity(choice: object) -> Hashable:
    """Names and numbers go by their value, and objects, which may print alike, by themselves."""
    return choice if isinstance(choice, str | int | float | tuple) else (type(choice), id(choice))


def _read_grid(table: dict[str, Any]) -> dict[str, Array]:
    grid = {}
    for name, given in table.items():
        key = f"grid.{name}"
        grid[name] = parse_values(key, check(_AXIS, given, key), MOST_CELLS)
        if sum(map(len, grid.values())) > MOST_CELLS:  # Stop before the axes alone fill the memory.
            raise too_many(math.prod(map(len, grid.values())))
    return grid


class _CasesAlike(NamedTuple):
    """Cases that make the same choices and set the same parameters, with the numbers of each case."""

    choices: dict[str, list[Any]]
    numbers: list[dict[str, float]]

    def as_columns(self) -> Cases:
        columns = {name: np.array([case[name] for case in self.numbers], float) for name in self.numbers[0]}
        return Cases(self.choices, columns)


def _read_cases(given: list[dict[str, Any]], choices: dict[str, list[Any]], choosable: list[str]) -> list[Cases]:
    """Gather the cases into columns. What a case states overrides the rest of the spec."""
    kinds: dict[str, _CasesAlike] = {}
    for position, case in enumerate(given, 1):
        own = choices | {name: _alternatives(name, case[name]) for name in choosable if name in case}
        if "plant" not in own:
            raise InputError('plant is missing; write, for example, plant = "diffusion"')
        numbers = {}
        for name, value in case.items():
            if name in choosable:
                continue
            if isinstance(value, str) and value != AUTO and not value[:1].isdigit():
                raise unknown_name(f"choice in case {position}:", name, choosable)
            number = check(_CASE_VALUE, value, f"{name} in case {position}")
            numbers[name] = math.nan if number == AUTO else number
        chosen = {name: list(map(_identity, alternatives)) for name, alternatives in own.items()}
        label = repr((chosen, sorted(numbers)))
        kinds.setdefault(label, _CasesAlike(own, [])).numbers.append(numbers)
    return [kind.as_columns() for kind in kinds.values()]

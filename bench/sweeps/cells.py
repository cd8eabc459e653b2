"""The cells of a spec, numbered so that any of them can be had without listing the others."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from bench.settings import check_decimal_comma
from bench.sweeps.keys import source_version
from bench.sweeps.sobol import Sobol
from bench.sweeps.spec import Cases, Spec, too_many
from bench.sweeps.user_files import UserFiles, load_task
from bench.sweeps.validation import MOST_CELLS
from bench.tasks import choice_names
from bench.tasks.task import Task
from solvers import EXACT, NUMERICAL, Array, InputError, Method, Parameter, Plant
from solvers.parameters import unknown_name
from solvers.planning.sources import find_method, is_ours
from solvers.plant.loading import named_apart
from solvers.settings import AUTO, column_names, resolve

MOST_FAMILIES = 1000


@dataclass(frozen=True)
class CellAxis:
    """Parameters that vary together. Each column, by scoped name, gives its values at positions along the axis."""

    length: int
    columns: dict[str, Callable[[Array], Array]]


@dataclass
class CellFamily:
    """The cells of one task: one block of crossed axes for each kind of case, numbered one block after another.

    `keep` says whether their "curves" and "networks" are stored.
    """

    task: Task
    files: UserFiles | None
    blocks: list[list[CellAxis]] = field(default_factory=list)
    keep: frozenset[str] = frozenset()

    @cached_property
    def source(self) -> str:
        return source_version(self.task, self.files)

    @property
    def labels(self) -> dict[str, str]:
        """The task's name, its plant and its choices."""
        return {"task": self.task.name, "plant": self.task.plant.name, **self.task.labels()}

    @property
    def sizes(self) -> list[int]:
        return [math.prod(axis.length for axis in block) for block in self.blocks]

    @property
    def size(self) -> int:
        return sum(self.sizes)

    @property
    def stated(self) -> list[str]:
        """The scoped names of the parameters that the spec sets."""
        return list(dict.fromkeys(name for block in self.blocks for axis in block for name in axis.columns))

    def values(self, cells: Array) -> dict[str, Array]:
        """The full batch of these cells, whose numbers ascend."""
        starts = np.cumsum([0, *self.sizes])
        pieces = np.split(cells, np.searchsorted(cells, starts[1:-1]))
        batches = [
            self._block_values(block, piece - start)
            for block, piece, start in zip(self.blocks, pieces, starts, strict=False)
            if len(piece)
        ]
        if len(batches) == 1:
            return batches[0]
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    def _block_values(self, block: list[CellAxis], cells: Array) -> dict[str, Array]:
        """A cell's number is read as digits, one for each axis, of which the last runs fastest."""
        given: dict[str, Array] = {}
        rest = cells
        for axis in reversed(block):
            positions = np.zeros(1, int)  # A constant column stays one number, which is then hashed only once.
            if axis.length > 1:
                rest, positions = np.divmod(rest, axis.length)
            given |= {name: column(positions) for name, column in axis.columns.items()}
        return {name: np.broadcast_to(column, len(cells)) for name, column in self.task.values(given).items()}


def dither_method(task: Task) -> Method | None:
    """The method that finds this task's dithers, if it names one."""
    labels = task.labels()
    own = getattr(task, "dither", getattr(task, "method", None))
    if isinstance(own, Method):
        return own
    name = labels.get("dither", labels.get("method", ""))
    return find_method(name, task.plant) if is_ours(name) else None


def is_learned(task: Task) -> bool:
    """Whether its dithers come from a method that trains networks."""
    method = dither_method(task)
    return method is not None and method not in (NUMERICAL, EXACT)


def expand(spec: Spec) -> list[CellFamily]:
    """The spec's families. A parameter or choice applies to the tasks that have it, and at least one must."""
    combinations = sum(math.prod(map(len, cases.choices.values())) for cases in spec.cases)
    if combinations > MOST_FAMILIES:
        raise InputError(
            f"{combinations:,} combinations of plants, choices and kinds of case are past the limit of "
            f"{MOST_FAMILIES:,}; split the spec"
        )
    apart = named_apart(plant for cases in spec.cases for plant in cases.choices["plant"])
    families: dict[object, CellFamily] = {}
    known: list[Parameter] = []
    for cases in spec.cases:
        chosen = list(_empty_families(cases, spec.folder, apart))
        parameters = [parameter for family in chosen for parameter in family.task.parameters()]
        _check_names(cases.columns, parameters)
        known += parameters
        for family in chosen:
            identity = (*family.labels.values(), family.source)
            families.setdefault(identity, family).blocks.append(_axes(spec, cases, family.task))
    _check_names(spec.grid | (spec.sobol.ranges if spec.sobol else {}), known)
    if (total := sum(family.size for family in families.values())) > MOST_CELLS:
        raise too_many(total)
    if spec.keep:
        _mark_kept(families.values(), spec.keep)
    return list(families.values())


def _mark_kept(families: Iterable[CellFamily], keep: frozenset[str]) -> None:
    training = [family for family in families if "method" in family.labels and is_learned(family.task)]
    if not training:
        raise InputError("keep needs the task dither or run, with a method that trains networks; remove it")
    for family in training:
        family.keep = keep


def _check_names(given: Iterable[str], parameters: list[Parameter]) -> None:
    known = _names(parameters)
    for name in given:
        if name not in known:
            raise unknown_name("parameter", name, column_names(parameters).values())


def _names(parameters: Iterable[Parameter]) -> set[str]:
    return {name for parameter in parameters for name in (parameter.name, parameter.scoped_name)}


def _empty_families(cases: Cases, folder: Path, apart: Mapping[Plant, Plant]) -> Iterator[CellFamily]:
    for task, plant in itertools.product(cases.choices["task"], cases.choices["plant"]):
        own = {name: cases.choices[name] for name in choice_names(task) if name in cases.choices}
        for chosen in itertools.product(*own.values()):
            yield CellFamily(*load_task(task, apart.get(plant, plant), dict(zip(own, chosen, strict=True)), folder))


def _axes(spec: Spec, cases: Cases, task: Task) -> list[CellAxis]:
    """The axes, slowest first, so that cells that share compiled code, and then a dither, are neighbours."""
    parameters = task.parameters()
    in_cases = _meanings(cases.columns, parameters)
    overridden = {parameter.key for parameter in in_cases.values()}
    crossed = _meanings([*spec.grid, *(spec.sobol.ranges if spec.sobol else ())], parameters)
    free = {name: parameter for name, parameter in crossed.items() if parameter.key not in overridden}

    for name, parameter in free.items():
        check_decimal_comma(parameter, name, spec.typed.get(name))
    axes = [_listed_axis(spec.grid, {name: free[name]}, task) for name in spec.grid if name in free]
    if in_cases:
        axes.append(_listed_axis(cases.columns, in_cases, task))
    if spec.sobol and (sampled := {name: free[name] for name in spec.sobol.ranges if name in free}):
        axes.append(_sobol_axis(spec.sobol, sampled))

    method = dither_method(task)
    planning = {p.key for p in (*task.plant.dither_parameters, *(method.parameters if method else ()))}
    # Static settings come first, then those of the dither, then the rest.
    rank = {p.scoped_name: (not p.static, p.key not in planning, i) for i, p in enumerate(parameters)}
    return sorted(axes, key=lambda axis: min(rank[name] for name in axis.columns))


def _meanings(names: Iterable[str], parameters: tuple[Parameter, ...]) -> dict[str, Parameter]:
    """The parameter that each name stands for. Names that only other tasks have are left out."""
    known = _names(parameters)
    found: dict[str, Parameter] = {}
    for name in filter(known.__contains__, names):
        parameter = resolve(parameters, name)
        if parameter in found.values():
            raise InputError(f"{parameter.scoped_name} is set twice, with and without its scope; keep one")
        found[name] = parameter
    return found


def _listed_axis(columns: dict[str, Array], meanings: dict[str, Parameter], task: Task) -> CellAxis:
    for name, parameter in meanings.items():
        if np.isnan(columns[name]).any():
            task.values({parameter.scoped_name: AUTO})  # The task refuses it if nothing chooses this setting.
    length = len(columns[next(iter(meanings))])
    return CellAxis(length, {parameter.scoped_name: columns[name].take for name, parameter in meanings.items()})


def _sobol_axis(sobol: Sobol, meanings: dict[str, Parameter]) -> CellAxis:
    columns: dict[str, Callable[[Array], Array]] = {}
    for name, parameter in meanings.items():
        span = sobol.ranges[name]
        if parameter.domain.whole and span.high < math.ceil(span.low):
            raise InputError(f"sobol.ranges.{name} holds no whole number, which {name} must be; widen it")
        columns[parameter.scoped_name] = partial(sobol.column, name, whole=parameter.domain.whole)
    return CellAxis(sobol.points, columns)

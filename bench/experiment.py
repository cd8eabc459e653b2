"""What an experiment is: a measurement that gives rows, and the exhibits that those rows alone can rebuild."""

from __future__ import annotations

import gc
import importlib
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Literal, TypeVar

import pandas as pd

from bench import experiments
from solvers.runtime.clock import Stopwatch

if TYPE_CHECKING:
    from matplotlib.figure import Figure

T = TypeVar("T")


class Scale(StrEnum):
    """The size of a benchmark run: `smoke` only proves that it runs, and most of `paper` needs a GPU."""

    SMOKE = "smoke"
    STANDARD = "standard"
    PAPER = "paper"

    def pick(self, smoke: T, standard: T, paper: T) -> T:
        """The value for this scale."""
        return {Scale.SMOKE: smoke, Scale.STANDARD: standard, Scale.PAPER: paper}[self]


@dataclass(frozen=True)
class Table:
    """A table, written as Markdown and LaTeX under the file name `name`. The caption gives the method.

    `labels` name the one plant, method or law that all of an exhibit is about, for the filters of the HTML page.
    """

    name: str
    caption: str
    frame: pd.DataFrame
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Plot:
    """A figure, made with `bench.report.style.new_figure`."""

    name: str
    caption: str
    figure: Figure
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Chart:
    """Rows that the reader of the HTML page plots as they like. It opens with the column `y` against `x`."""

    caption: str
    frame: pd.DataFrame
    x: str
    y: str
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Headline:
    """A measured figure beside the project's target for it, with the method in one sentence.

    `met` is None where the target is for other hardware.
    """

    what: str
    measured: str
    target: str
    met: bool | None
    method: str


Verdict = Literal["holds", "holds with room", "holds in part", "does not hold", "not tested at this scale"]


@dataclass(frozen=True)
class Claim:
    """One line of the paper's scorecard, judged by its own methods; `where` is its equation, figure or section."""

    where: str
    claimed: str
    measured: str
    verdict: Verdict


@dataclass(frozen=True)
class Counterpart:
    """What espinn's default methods reach on the task of the `Claim` with the same `where`. It stands beside it."""

    where: str
    measured: str


Exhibit = Table | Plot | Chart | Headline | Claim | Counterpart


class UnavailableError(Exception):
    """An experiment cannot run here, for instance because a peer is not installed. It is skipped with this reason."""


@dataclass(frozen=True)
class Experiment:
    """One part of `results/`.

    Attributes:
        order: its place in the report.
        measure: takes a `Scale`, and gives rows of numbers and short text. They are stored as CSV with the scale and
            provenance added, under the GPU's name if any row's `device` is "gpu".
        present: gives the exhibits from the stored rows, and computes nothing else.
        takes_methods: whether `measure` takes the user's own methods after the scale.
        later_columns: those that rows stored by an earlier release lack. They are blank there.
        edition: raised when the rows change their meaning. Rows of another edition are reported as they stand.
    """

    title: str
    order: int
    measure: Callable[..., pd.DataFrame]
    present: Callable[[pd.DataFrame], Iterable[Exhibit]]
    takes_methods: bool = False
    later_columns: tuple[str, ...] = ()
    edition: int = 1


def experiment_names() -> list[str]:
    """The names of all experiments."""
    return [module.name for module in pkgutil.iter_modules(experiments.__path__)]


def load_experiment(name: str) -> Experiment:
    """The experiment of this name."""
    return importlib.import_module(f"{experiments.__name__}.{name}").EXPERIMENT  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Timing:
    """The best warm wall time of a call, and what its first call spent compiling."""

    seconds: float
    compile_seconds: float


@contextmanager
def _without_collecting() -> Iterator[None]:
    """As in `timeit`. With JAX and SymPy loaded, one full collection of garbage takes half a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def timed(call: Callable[[], T], budget: float = 0.3, most: int = 50) -> tuple[T, Timing]:
    """Call once to warm up, then again until `budget` seconds or `most` calls are spent.

    Our methods and the peers are timed by this one rule. `call` must wait for its device.
    """
    with Stopwatch() as first:
        result = call()
    times: list[float] = []
    while not times or (sum(times) < budget and len(times) < most):
        with _without_collecting(), Stopwatch() as watch:
            result = call()
        times.append(watch.seconds + watch.compile_seconds)
    return result, Timing(min(times), first.compile_seconds)

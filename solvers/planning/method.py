"""What every planning method is: a plant and a batch in, dithers and verdicts out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from solvers.parameters import POSITIVE, Array, Parameter, Values, in_scope
from solvers.planning.dither import Dither
from solvers.plant.description import Plant
from solvers.plant.loading import cached_by_source, run_source
from solvers.status import InputError, Verdicts

RAW_PHASES = 255
"""The equal steps of a period, from t = 0, at which a network's own signal is scored. An odd number of samples has a
Fourier series that holds them all."""


class Network(Protocol):
    """One member's trained network."""

    def save(self, path: Path) -> None: ...


@dataclass(frozen=True)
class Snapshots:
    """One member's training history, for the judge to score: step, loss and dither at each of its entries.

    Attributes:
        raw: as in `Plan`.
        seconds: the wall time that the member has spent in steps, without compiling and examinations.
    """

    steps: Array
    loss: Array
    dithers: Dither
    raw: Dither | None = None
    seconds: Array | None = None


@dataclass
class Plan:
    """The outcome of a method, with one entry per member in every attribute.

    Attributes:
        error_estimate: the method's own estimate of `Dither.distance` to the truth, which it has not seen.
        figures: further columns for the rows, such as the final loss.
        history, networks: object arrays of `Snapshots` and `Network`s (None for a member without), if kept.
        dtype, device: what the arrays really had, and where they were: "cpu" or "gpu".
        raw: where `dither` is a projection onto the harmonics that can occur, the signal before it. It is the Fourier
            series through the samples at `RAW_PHASES`, and means nothing between them.
    """

    dither: Dither
    error_estimate: Array
    verdicts: Verdicts
    figures: dict[str, Array] = field(default_factory=dict)
    history: Array | None = None
    networks: Array | None = None
    dtype: Array | str = "float64"
    device: str = "cpu"
    raw: Dither | None = None

    def __getitem__(self, members: Array) -> Plan:
        return Plan(
            self.dither[members],
            self.error_estimate[members],
            self.verdicts[members],
            {name: column[members] for name, column in self.figures.items()},
            history=None if self.history is None else self.history[members],
            networks=None if self.networks is None else self.networks[members],
            dtype=self.dtype if isinstance(self.dtype, str) else self.dtype[members],
            device=self.device,
            raw=None if self.raw is None else self.raw[members],
        )

    @classmethod
    def gather(cls, count: int, pieces: Sequence[tuple[Array, Plan]]) -> Plan:
        """One plan from (member indices, plan) pieces; a later piece overrides an earlier one."""
        verdicts = Verdicts.passing(count)
        for members, piece in pieces:
            verdicts[members] = piece.verdicts
        figures = {}
        for name in dict.fromkeys(name for _, piece in pieces for name in piece.figures):
            figures[name] = _joined(
                count, [(own, piece.figures[name]) for own, piece in pieces if name in piece.figures]
            )
        histories = [(members, piece.history) for members, piece in pieces if piece.history is not None]
        networks = [(members, piece.networks) for members, piece in pieces if piece.networks is not None]
        raws = [(members, piece.raw) for members, piece in pieces if piece.raw is not None]
        first = pieces[0][1]
        shares_dtype = all(isinstance(piece.dtype, str) for _, piece in pieces)
        shares_dtype = shares_dtype and all(piece.dtype == first.dtype for _, piece in pieces)
        return cls(
            Dither.gather(count, [(members, piece.dither) for members, piece in pieces]),
            _joined(count, [(members, piece.error_estimate) for members, piece in pieces]),
            verdicts,
            figures,
            history=_joined(count, histories) if histories else None,
            networks=_joined(count, networks) if networks else None,
            dtype=first.dtype if shares_dtype else _joined(count, [(own, piece.dtype) for own, piece in pieces]),
            device=first.device,
            raw=Dither.gather(count, raws) if raws else None,
        )


def _joined(count: int, pieces: Sequence[tuple[Array, Array | str]]) -> Array:
    """One column from (member indices, entries) pieces. A member that none has is NaN, or None among objects."""
    is_numeric = np.asarray(pieces[0][1]).dtype.kind in "fiub"
    whole = np.full(count, np.nan) if is_numeric else np.full(count, None, object)
    for members, entries in pieces:
        whole[members] = entries
    return whole


@dataclass(frozen=True)
class Options:
    """How a method should work, as opposed to what it should find.

    Attributes:
        device: "cpu" or "gpu"; by default the method chooses.
        keep: whether to return networks and histories.
        checkpoints: a folder in which long training saves its state, and from which it resumes.
    """

    device: str | None = None
    keep: bool = False
    checkpoints: Path | None = None


@dataclass(frozen=True)
class Method:
    """A way to find dithers.

    `solve` gets at least one member, each with valid values for `plant.dither_parameters` and `parameters`. It
    groups and chunks them as it needs, and fails a member as `inaccurate` when its estimate is above `tolerance`.
    A method from a user's file has the file's path for its `name`, and its text as `source`. One whose settings
    depend on the plant has `for_plant`, which gives the method with those settings.
    """

    name: str
    solve: Callable[[Plant, Values, Options], Plan]
    parameters: tuple[Parameter, ...] = ()
    source: str = field(default="", repr=False)
    for_plant: Callable[[Plant], Method] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "parameters", in_scope("method", self.parameters))

    def beside(self, others: Sequence[Parameter]) -> tuple[Parameter, ...]:
        """Its parameters after those of a loop. They share the seed, and any other name would stand for both."""
        taken = {parameter.key: parameter.scope for parameter in others if parameter.key != "seed"}
        for name in (parameter.key for parameter in self.parameters):
            if name in taken:
                raise InputError(f"{name} is a setting of the {taken[name]} and of the method {self.name}; rename one")
        return (*others, *self.parameters)

    def __reduce__(self) -> tuple[Callable[..., Method], tuple]:
        if self.source:
            return method_from_source, (self.name, self.source)
        return Method, (self.name, self.solve, self.parameters)


@cached_by_source
def method_from_source(name: str, source: str) -> Method:
    """The `method` that a user's file defines. The pair (name, source) is how it travels to other processes."""
    found = run_source(name, source).get("method")
    if not isinstance(found, Method):
        raise InputError(f"{name} defines no method, but it needs one: method = pinn.deep_method(...)")
    return replace(found, name=name, source=source)


def tolerance(default: float) -> Parameter:
    """The `tolerance` setting, with a method's own default."""
    return Parameter("tolerance", default, "largest error estimate that counts as ok", POSITIVE)

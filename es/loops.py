"""The outcome of a batch of closed loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np

from solvers.parameters import Array, Values
from solvers.planning.dither import Dither
from solvers.planning.method import Method, Plan
from solvers.several.settings import for_each_input, indexed, pairs
from solvers.status import InputError, Verdicts

FIGURES = ("mean_Theta", "sup_vartheta", "sup_Theta", "sup_y", "sup_theta", "H_hat", "settling_time")
"""The figures that every loop has; they are NaN where it reached none."""

MOST_KEPT_SAMPLES = 2e7


def figure_names(inputs: int) -> tuple[str, ...]:
    """`FIGURES` for so many inputs: those of Θ and θ come once for each, and Ĥ as its upper half."""
    if inputs == 1:
        return FIGURES
    of_each = for_each_input(("mean_Theta", "sup_vartheta", "sup_Theta", "sup_theta"), inputs)
    return (*of_each, "sup_y", *(indexed("H_hat", i, j) for i, j in pairs(inputs)), "settling_time")


@dataclass(frozen=True)
class Trajectory:
    """Signals of shape (members, times), padded with NaN. θ is what the plant receives, and y has no noise.

    Several inputs stand along a third axis of all but t and y, and along a fourth of Ĥ too.
    """

    t: Array
    theta: Array
    Theta: Array
    y: Array
    Z: Array
    H_hat: Array
    b: Array
    U: Array

    @classmethod
    def gather(cls, count: int, pieces: Sequence[tuple[Array, Trajectory]]) -> Trajectory:
        """One batch from (member indices, trajectory) pieces of any length."""
        length = max((piece.t.shape[1] for _, piece in pieces), default=1)
        shapes = [signal.shape[2:] for signal in vars(pieces[0][1]).values()] if pieces else [()] * len(fields(cls))
        whole = [np.full((count, length, *shape), np.nan) for shape in shapes]
        for members, piece in pieces:
            for signal, name in zip(whole, vars(piece), strict=True):
                signal[members, : piece.t.shape[1]] = getattr(piece, name)
        return cls(*whole)


def share_of(dither: Dither | Method, members: Array) -> Dither | Method:
    """What some members of a batch get: their own dithers, or else the one dither or method that serves all."""
    return dither[members] if isinstance(dither, Dither) and len(dither) > 1 else dither


class Judged(NamedTuple):
    """Members of a batch, and what `Loops.enter` takes of them."""

    members: Array
    verdicts: Verdicts
    figures: dict[str, Array]
    trajectory: Trajectory | None


def check_work(steps: float, most: float) -> None:
    """Refuse a call whose loops take so many steps in all that it would seem to hang."""
    if steps > most:
        raise InputError(
            f"these loops take {steps:.3g} steps, past the limit of {most:.3g} for one call; "
            "shorten horizon, or spread them with espinn sweep"
        )


def check_kept(members: int, times: float, inputs: int = 1) -> None:
    """Refuse to keep trajectories that would take more than about 1.3 GB."""
    signals = 2 + 5 * inputs + inputs**2  # t and y, five for each input, and Ĥ. That is 8 for one input.
    most = MOST_KEPT_SAMPLES * 8 / signals
    if members * times > most:
        raise InputError(
            f"keeping {members:,} trajectories of {times:,.0f} samples is past the limit of "
            f"{most:,.0f} samples; run fewer loops, shorten the horizon, or keep none"
        )


@dataclass
class Loops:
    """Closed loops, with one entry per member.

    Attributes:
        figures: `FIGURES`, and under its own name the value chosen for each setting that was left open.
        values: every setting by its key, with the ω, a, K, c, band and horizon that were used.
        plan, dither_of: the distinct dithers that were used, and each member's index into them or −1.
        trajectory: the signals, if `Options.keep` asked for them.
    """

    verdicts: Verdicts
    figures: dict[str, Array]
    dither_of: Array
    plan: Plan | None = None
    device: str = "cpu"
    trajectory: Trajectory | None = None
    values: Values = field(default_factory=dict)
    _kept: list[tuple[Array, Trajectory]] = field(default_factory=list, repr=False)

    @classmethod
    def blank(cls, verdicts: Verdicts, inputs: int = 1) -> Loops:
        """Loops that have not run yet. Fill them with `enter`, then call `finish`."""
        count = len(verdicts.status)
        return cls(verdicts, {name: np.full(count, np.nan) for name in figure_names(inputs)}, np.full(count, -1))

    def enter(
        self,
        members: Array,
        verdicts: Verdicts | None,
        figures: dict[str, Array],
        trajectory: Trajectory | None = None,
    ) -> None:
        """Take over what was found for the members at an index."""
        if verdicts is not None:
            self.verdicts.absorb(verdicts, members)
        for name, column in figures.items():
            if name not in self.figures:
                self.figures[name] = np.full(len(self.dither_of), np.nan)
            self.figures[name][members] = column
        if trajectory is not None:
            self._kept.append((members, trajectory))

    def finish(self, keep: bool) -> Loops:
        """Join the trajectories that were entered."""
        if keep:
            self.trajectory = Trajectory.gather(len(self.dither_of), self._kept)
            self._kept = []
        return self

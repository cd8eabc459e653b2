"""The fast path: the network's windows are trained in order, from the data at x = 0 to the input."""

from __future__ import annotations

import numpy as np

from pinn.marching.equation import Equation
from pinn.marching.legs import LEG
from pinn.marching.training import Trained, Trainer
from solvers.parameters import Array, Values, size, take
from solvers.planning.dither import Dither
from solvers.planning.ladder import TWINS
from solvers.planning.method import Plan
from solvers.status import Verdicts

_LAST_LEVEL = 11
_GROWTH = 1.5
"""The windows of a level over those of the level before."""
_STEEP_GROWTH = 3.0
"""The same on turning to complex times. The first windows were counted for the first harmonic, and not for hundreds."""
_MOST_STEEP_WINDOWS = 400
"""A window at complex times is dear, so this bounds the time that a hopeless member takes."""
_LAST_REAL_LEVEL = 2
"""A member that needs more is held back by round-off, if its equation is of second order in x."""
_ROUND_OFF = 5 * np.finfo(float).eps


def _window_counts(equation: Equation) -> tuple[float, int]:
    """The windows to a radian at level 0, and the most at any level."""
    if equation.uniform:
        return 32.0, 2**48  # Tied windows cost next to nothing.
    if equation.linear:
        return 0.6, 2**13
    return 1.2, 2**10


class Marched:
    """The `Scheme` of `marching` on a plant with a sideways form.

    A nonlinear member that real times do not resolve is *steep*. Its later levels are trained at complex times.
    """

    safety = TWINS
    patience = 3.0

    def __init__(self, trainer: Trainer, values: Values, keep: bool) -> None:
        self.trainer = trainer
        self.form = trainer.equation.form
        self.values = values
        self.keep = keep
        per_radian, self.most_windows = _window_counts(trainer.equation)
        wanted = per_radian * self.form.radians(values)
        # Windows that are far too wide damp the field to zero, on which twins would agree.
        self.too_fast = wanted > self.most_windows / 2
        wanted = np.where(self.too_fast, 1, np.maximum(wanted, 1))
        self._windows = LEG * np.ceil(wanted / LEG).astype(int)
        self.last_level = np.minimum(np.log(self.most_windows / self._windows) // np.log(_GROWTH), _LAST_LEVEL)
        self._first_steep_level = np.full(size(values), np.inf)
        self._level_one: Plan | None = None

    def attempt(self, level: int, members: Array) -> Plan:
        if level == 0:
            return self._first_twins(members)
        if level == 1 and self._level_one:
            return self._level_one
        is_steep = level >= self._first_steep_level[members]
        pieces = []
        for steep in np.unique(is_steep).tolist():
            own = np.flatnonzero(is_steep == steep)
            pieces.append((own, self._train(level, members[own], steep)))
        return Plan.gather(len(members), pieces) if len(pieces) > 1 else pieces[0][1]

    def _first_twins(self, members: Array) -> Plan:
        """Level 0. Every member needs level 1 too, so one call trains both."""
        count = len(members)
        coarser = self._windows[members]
        finer = self._add_windows(1, members)
        batch = take(self.values, np.tile(members, 2))
        trained = self.trainer(batch, np.repeat([1, 0], count), np.append(finer, coarser))
        dither, round_off = self._read(batch, trained)
        self._level_one = self._plan(trained, dither[:count], round_off[:count], finer)
        self._look_ahead(1, members, trained, self._level_one.dither)
        return Plan(dither[count:], round_off[count:], self._level_one.verdicts)

    def _train(self, level: int, members: Array, steep: bool) -> Plan:
        windows = self._add_windows(level, members)
        batch = take(self.values, members)
        trained = self.trainer(batch, np.full(len(members), level), windows, steep)
        dither, round_off = self._read(batch, trained)
        self._look_ahead(level, members, trained, dither)
        return self._plan(trained, dither, round_off, windows)

    def _add_windows(self, level: int, members: Array) -> Array:
        coarser = self._windows[members]
        growth = np.where(level == self._first_steep_level[members], _STEEP_GROWTH, _GROWTH)
        self._windows[members] = np.maximum(LEG * np.round(coarser * growth / LEG), coarser + LEG)
        return np.asarray(self._windows[members])

    def _look_ahead(self, level: int, members: Array, trained: Trained, dither: Dither) -> None:
        """Decide which members turn to complex times at the next level, and which have nothing to gain from it."""
        if not self.form.analytic:
            return
        count = len(members)
        windows = self._windows[members]
        steep_levels = level + 1 - self._first_steep_level[members]
        lacks_harmonics = trained.crowded[:count] & ~(dither.tail() < self.values["tolerance"][members] / 100)
        meets_round_off = level >= _LAST_REAL_LEVEL and self.form.order == 2
        has_room = windows * _STEEP_GROWTH * _GROWTH <= _MOST_STEEP_WINDOWS
        turns = (steep_levels < 0) & has_room & (lacks_harmonics | ~dither.finite() | meets_round_off)
        self._first_steep_level[members[turns]] = level + 1

        is_exhausted = lacks_harmonics | (windows * _GROWTH > _MOST_STEEP_WINDOWS)
        is_last = trained.singular[:count] | ((steep_levels >= 2) & is_exhausted)
        self.last_level[members[is_last]] = level

    def _plan(self, trained: Trained, dither: Dither, round_off: Array, windows: Array) -> Plan:
        """The plan of the first members that were trained."""
        count = len(dither)
        figures = {"windows": windows, "harmonics": trained.harmonics[:count]}
        networks = np.fromiter((trained[i] for i in range(count)), object) if self.keep else None
        return Plan(dither, round_off, Verdicts.passing(count), figures, networks=networks, device=self.trainer.device)

    def _read(self, values: Values, trained: Trained) -> tuple[Dither, Array]:
        """The dither, and the round-off that twins share."""
        dither, condition = self.form.read(values, trained.field)
        return dither, _ROUND_OFF * condition

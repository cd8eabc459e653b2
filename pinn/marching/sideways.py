"""The fast path: the network's windows are trained in order, from the data at x = 0 to the input."""

from __future__ import annotations

import numpy as np

from pinn.marching.training import LEG, Trained, Trainer
from solvers.parameters import Array, Values, take
from solvers.planning.dither import Dither
from solvers.planning.ladder import TWINS
from solvers.planning.method import Plan
from solvers.status import Verdicts

_LAST_LEVEL = 11
_GROWTH = 1.5
_ROUND_OFF = 5 * np.finfo(float).eps


class Marched:
    """The `Scheme` of `marching` on a plant with a sideways form."""

    safety = TWINS
    patience = 3.0

    def __init__(self, trainer: Trainer, values: Values, keep: bool) -> None:
        equation = trainer.equation
        self.trainer = trainer
        self.values = values
        self.keep = keep
        # Tied windows cost next to nothing.
        per_radian, self.most_windows = (32.0, 2**48) if equation.uniform else (0.6, 2**13)
        if not equation.linear:
            per_radian, self.most_windows = 1.2, 2**10
        wanted = per_radian * equation.radians(values)
        # Windows that are far too wide damp the field to zero, on which twins would agree.
        self.too_fast = wanted > self.most_windows / 2
        self._windows = LEG * np.ceil(np.where(self.too_fast, 1, np.maximum(wanted, 1)) / LEG).astype(int)
        self.last_level = np.minimum(np.log(self.most_windows / self._windows) // np.log(_GROWTH), _LAST_LEVEL)
        self._second: Plan | None = None

    def attempt(self, level: int, members: Array) -> Plan:
        if level == 1 and self._second:
            return self._second
        count = len(members)
        coarser = self._windows[members]
        windows = np.maximum(LEG * np.round(coarser * _GROWTH / LEG), coarser + LEG).astype(int)
        self._windows[members] = windows
        if level > 0:
            batch = take(self.values, members)
            trained = self.trainer(batch, np.full(count, level), windows)
            return self._plan(trained, *self._read(batch, trained), windows)
        # Every member needs levels 1 and 0, so one call trains both.
        batch = take(self.values, np.tile(members, 2))
        trained = self.trainer(batch, np.repeat([1, 0], count), np.append(windows, coarser))
        dither, round_off = self._read(batch, trained)
        self._second = self._plan(trained, dither[:count], round_off[:count], windows)
        return Plan(dither[count:], round_off[count:], self._second.verdicts)

    def _plan(self, trained: Trained, dither: Dither, round_off: Array, windows: Array) -> Plan:
        """The plan of the first members that were trained."""
        count = len(dither)
        figures = {"windows": windows, "harmonics": trained.harmonics[:count]}
        networks = np.fromiter((trained[i] for i in range(count)), object) if self.keep else None
        return Plan(dither, round_off, Verdicts.passing(count), figures, networks=networks, device=self.trainer.device)

    def _read(self, values: Values, trained: Trained) -> tuple[Dither, Array]:
        """The dither, and the round-off that twins share."""
        dither, condition = self.trainer.equation.read(values, trained.field)
        return dither, _ROUND_OFF * condition

"""The error of a network's dither: how far Newton's method on the periodic problem moves it.

The planning problem can amplify a residual by many orders of magnitude, which the loss cannot know. Newton's
correction carries the residual through the linearised problem, and so amplifies it alike. It only grades the dither,
and is never added to it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pinn.deep.reading import harmonics, lumped_harmonics
from pinn.deep.training import NetworkBatch
from pinn.ensemble import Ensemble
from solvers.parameters import Array, size
from solvers.planning.dither import Dither
from solvers.planning.exponential import by_exponential
from solvers.planning.extrapolation import Extrapolated
from solvers.planning.ladder import Scheme, converge
from solvers.planning.method import RAW_PHASES, Plan
from solvers.planning.motion import corrected_motion
from solvers.planning.problem import periodic_problem
from solvers.planning.windows.scheme import Windowed
from solvers.status import Verdicts

_SAFETY = 1.05
"""The factor on the correction's distance, which keeps the estimate above the error."""
_SWING_SHARE = 0.1
_TOLERANCE_SHARE = 1e-3
"""A correction is refined to this share of the tolerance, and at least to `_LOOSEST`."""
_LOOSEST = 1e-9


class Estimator:
    """Grades the members of one job.

    Newton's method ends at the same place from any later weights, so a correction that converged is kept.
    """

    def __init__(self) -> None:
        self._kept: dict[int, Plan] = {}

    def __call__(self, networks: NetworkBatch, ensemble: Ensemble, dither: Dither, raw: Dither) -> tuple[Array, Array]:
        """Estimates of the `Dither.distance` to the truth: of each dither, and of the raw signal behind it.

        A large mean would hide a wrong oscillation, so they are at least a tenth of the oscillation's own error.
        """
        floor = periodic_problem(networks.formulation.problem.plant).floor(networks.values)
        corrected = self._corrected(networks, ensemble, dither)
        whole = dither.distance(corrected.dither, *floor)[0]
        swing = _swing(dither).distance(_swing(corrected.dither), *floor)[0]
        estimate = _SAFETY * np.maximum(whole, _SWING_SHARE * swing) + corrected.error_estimate
        estimate = np.where(np.isnan(estimate), np.inf, estimate)
        unprojected = raw.distance(corrected.dither, floor.signal, floor.slope, RAW_PHASES)[0]
        return estimate, np.fmax(estimate, unprojected + corrected.error_estimate)

    def _corrected(self, networks: NetworkBatch, ensemble: Ensemble, dither: Dither) -> Plan:
        members = networks.members.tolist()
        # Each piece holds places in this batch, and the corrections for them.
        pieces = [(np.array([i]), self._kept[member]) for i, member in enumerate(members) if member in self._kept]
        new = np.flatnonzero([member not in self._kept for member in members])
        if len(new):
            corrected = _correct(networks.subset(new), ensemble, dither[new])
            pieces.append((new, corrected))
            converged = corrected.error_estimate <= networks.values["tolerance"][new]
            for i in np.flatnonzero(converged):
                self._kept[members[new[i]]] = corrected[np.array([i])]
        return pieces[0][1] if len(pieces) == 1 else Plan.gather(len(members), pieces)


def _correct(networks: NetworkBatch, ensemble: Ensemble, dither: Dither) -> Plan:
    """The corrected dithers, with estimates of the error that is left in them."""
    problem = periodic_problem(networks.formulation.problem.plant)
    tolerance = np.minimum(_TOLERANCE_SHARE * networks.values["tolerance"], _LOOSEST)
    values = {**networks.values, "tolerance": tolerance}
    if problem.sideways and problem.uniform:
        return by_exponential(problem.sideways, values)
    scheme: Scheme
    if problem.linear:
        # One step is exact from anywhere, so the networks need not be run.
        scheme = Extrapolated(problem.sideways, values) if problem.sideways else Windowed(problem, values)
    else:
        scheme = _Correction(networks, ensemble, dither)
    return converge(problem, values, scheme)[0]


class _Correction(Windowed):
    """The periodic solver's ladder, with Newton's method started from the networks at each level."""

    def __init__(self, networks: NetworkBatch, ensemble: Ensemble, dither: Dither) -> None:
        super().__init__(periodic_problem(networks.formulation.problem.plant), networks.values)
        self.networks = networks
        self.ensemble = ensemble
        self.dither = dither

    def attempt(self, level: int, members: Array) -> Plan:
        networks = self.networks.subset(members)
        system = self.problem.system

        def sample(field: int, places: Array) -> Array:
            # A front's network counts from the front, and its system from the wall.
            return harmonics(networks, self.ensemble, 1 - places if system.front else places)[:, :, field]

        if system.front:
            lumped = _with_front(networks, self.dither[members])
        elif networks.formulation.problem.data:
            lumped = self.dither[members].harmonics
        else:
            lumped = lumped_harmonics(networks, self.ensemble)
        motion = corrected_motion(self.problem.plant, networks.values, sample, lumped, level=level)
        corrected = self.problem.dither(networks.values, motion.lumped)
        return Plan(corrected, motion.error_estimate, Verdicts.passing(len(members)))


def _with_front(networks: NetworkBatch, dither: Dither) -> Array:
    """The harmonics of a front at r + a sin ωt, and of the input."""
    front = np.zeros((size(networks.values), 1, dither.harmonics.shape[2]), complex)
    front[:, 0, 0] = networks.values["r"]
    front[:, 0, 1] = -1j * networks.values["a"]
    return np.concatenate([front, dither.harmonics], axis=1)


def _swing(dither: Dither) -> Dither:
    """The oscillation alone: the dither less its mean."""

    def centred(table: Array) -> Array:
        return table * (np.arange(table.shape[2]) > 0)

    imaginary = None if dither.imaginary is None else centred(dither.imaginary)
    return replace(dither, harmonics=centred(dither.harmonics), slope=None, imaginary=imaginary)

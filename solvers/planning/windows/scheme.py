"""The windowed solver at a ladder of resolutions. Each level has more windows, more harmonics and another gate."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from solvers.parameters import Array, Values, chunks, distinct, groups, size, take
from solvers.planning.ladder import TWINS, gate
from solvers.planning.method import Plan
from solvers.planning.problem import PeriodicProblem
from solvers.planning.resolution import hides_kink, roughness, wavenumber
from solvers.planning.windows.basis import Basis, Legendre
from solvers.planning.windows.grid import Drive, Grid
from solvers.planning.windows.newton import Root, newton
from solvers.planning.windows.rest import at_rest
from solvers.runtime.hardware import across_threads, one_blas_thread
from solvers.several.settings import per_input, wanted_outputs
from solvers.status import Verdicts
from solvers.system.normal_form import System
from solvers.system.scales import operating_keys

WINDOWS = np.array([2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 233, 377, 610, 987, 1597, 2584, 4181, 6765, 10946])
"""Neighbours have no common factor. So two levels share no edge, beside which a kink could hide from both."""
HARMONICS = (12, 18, 26, 38, 54, 80, 112, 160)
_MOST_NONLINEAR_WINDOWS = 987
_REST_LEVELS = (0, 3)
_CHUNK_ENTRIES = 2**20
_SHARED_ENTRIES = 2**22
_MOST_ENTRIES = 2**25
"""Entries of the windows' Jacobians: in a chunk of members, in one that a thread takes, and in one still refined."""


class Windowed:
    """A `Scheme` on Legendre polynomials. A network takes it over with a basis of its own.

    Args:
        keep: whether plans carry each member's `Expansion`, in the place of a network.
    """

    safety = TWINS
    patience = 3.0
    radians_per_window = 3.0
    device = "cpu"

    def __init__(self, problem: PeriodicProblem, values: Values, keep: bool = False) -> None:
        self.problem = problem
        self.values = values
        self.keep = keep
        multiples = self.fastest(values)
        self._multiple = int(multiples.max())
        at_fastest = {**values, "omega": values["omega"] * multiples}
        radians = np.maximum(wavenumber(problem.system, at_fastest), roughness(problem.system, values))
        wanted = radians / self.radians_per_window
        self.most_windows = int(WINDOWS[-1]) if problem.linear else _MOST_NONLINEAR_WINDOWS
        self.too_fast = wanted > 2 * self.most_windows
        # Each member's place in WINDOWS at level 0. One that is too fast fails anyway, and gets the cheapest grids.
        top = int(np.searchsorted(WINDOWS, self.most_windows))
        self._first = np.where(self.too_fast, 0, np.minimum(np.searchsorted(WINDOWS, wanted), top - 1))
        self.last_level = np.ones(size(values), int)
        for level in range(2, len(WINDOWS) if problem.linear else len(HARMONICS)):
            place = self._first + level
            entries = self._entries(WINDOWS[np.minimum(place, top)], self._harmonics(level))
            is_affordable = problem.uniform | (entries <= _MOST_ENTRIES)
            self.last_level += (place <= top) & ~self.too_fast & is_affordable
        self._latest = np.full(size(values), None, object)

    def basis(self, values: Values, level: int) -> Basis:
        """The functions of a window, for these members at this level."""
        return Legendre()

    def fastest(self, values: Values) -> Array:
        """The highest harmonic that is asked of any output."""
        return per_input(values, "f", self.problem.system.input_count).max(axis=1)

    def drive(self, values: Values, harmonics: int) -> Drive:
        """What is asked of the outputs."""
        return _sine_drive(self.problem.system, values, harmonics)

    def grids(self, level: int, members: Array) -> Iterator[tuple[Array, Grid]]:
        """The members in chunks that have one number of windows: each one's places in `members`, and its grid."""
        for own, windows in self._chunks(level, members, self._harmonics(level)):
            yield own, self._grid(level, members[own], windows)

    def _grid(self, level: int, members: Array, windows: int) -> Grid:
        values = take(self.values, members)
        drive = self.drive(values, self._harmonics(level))
        return Grid(self.problem.system, values, self.basis(values, level), windows, drive)

    def _harmonics(self, level: int) -> int:
        return self._multiple + 1 if self.problem.linear else self._multiple * HARMONICS[level]

    def _entries(self, windows: Array | int, harmonics: int) -> Array | int:
        """About how many entries a member's Jacobians have, at 20 points to a field."""
        return windows * harmonics * (20 * len(self.problem.system.fields)) ** 2

    def _chunks(self, level: int, members: Array, harmonics: int) -> Iterator[tuple[Array, int]]:
        counts = WINDOWS[np.minimum(self._first[members] + level, len(WINDOWS) - 1)]
        for group in groups({"windows": counts}, ["windows"]):
            windows = counts[group[0]]
            most = max(int(_CHUNK_ENTRIES // self._entries(windows, harmonics)), 1)
            for chunk in chunks(len(group), most):
                yield group[chunk], int(windows)

    @one_blas_thread()
    def attempt(self, level: int, members: Array) -> Plan:
        harmonics = self._harmonics(level)
        parts = list(self._chunks(level, members, harmonics))
        pieces = []

        def solve(start: int, stop: int) -> None:
            for own, windows in parts[start:stop]:
                grid = self._grid(level, members[own], windows)
                pieces.append((own, self._solved(grid, level, members[own])))

        # Threads would multiply the memory of the largest members, and a GPU takes one chunk at a time.
        largest = max(self._entries(windows, harmonics) for _, windows in parts)
        is_shared = self.device == "cpu" and largest <= _SHARED_ENTRIES
        across_threads(solve, len(parts), grain=1 if is_shared else len(parts))
        pieces.sort(key=lambda piece: piece[0][0])
        return Plan.gather(len(members), pieces) if len(pieces) > 1 else pieces[0][1]

    def _solved(self, grid: Grid, level: int, members: Array) -> Plan:
        start = grid.zeros() if self.problem.linear else self._start(grid, members)
        root = newton(grid, start, gate(level))
        plan = self.read(grid, root)
        if self.keep or not self.problem.linear:
            solutions = np.fromiter(grid.expansions(root.unknowns), object)
            self._latest[members] = np.where(root.converged, solutions, None)  # type: ignore[call-overload]
            plan.networks = solutions if self.keep else None
        if not self.problem.linear:
            # Where Newton's method fails there is no dither. A finer level may still have one.
            for table in plan.dither.inputs:
                table[~root.converged] = np.nan
            plan.error_estimate[~root.converged] = 0.0
        return plan

    def read(self, grid: Grid, root: Root) -> Plan:
        """The dither, with the error that a finer grid could share as the estimate."""
        problem = self.problem
        dither = problem.dither(grid.values, grid.lumped(root.unknowns))
        noise = root.noise[:, len(problem.system.states) :].sum(axis=2)
        if dither.further:
            relative = (noise / dither.peaks()).max(axis=1)
        else:
            relative = noise.sum(axis=1) / np.maximum(dither.peak(), problem.floor(grid.values).signal)
        gap = grid.basis.rule.points[0] / grid.windows
        relative[hides_kink(grid.system, grid.values, gap)] += gap
        figures = {"windows": np.full(grid.count, grid.windows), "harmonics": np.full(grid.count, grid.harmonics)}
        return Plan(dither, relative, Verdicts.passing(grid.count), figures, device=self.device)

    def has_rest(self) -> Array:
        """Whether each member can rest with the output at r, with a DC gain there. Steep states need finer levels."""
        # The dither matters only through the grid.
        deciding = {key: self.values[key] for key in (*self.problem.system.keys, *operating_keys(self.problem.system))}
        deciding |= {"grid": self._first, "too fast": self.too_fast}
        first, kinds = distinct(deciding, deciding)
        found = self.too_fast.copy()
        for level in _REST_LEVELS:
            members = first[~found[first]]
            for own, windows in self._chunks(level, members, 1) if len(members) else ():
                found[members[own]] = at_rest(self.problem.system, take(self.values, members[own]), windows)[1]
        return np.asarray(found[first][kinds])

    def _start(self, grid: Grid, members: Array) -> Array:
        """The solution of the level before. Without one, the state of rest, where a step is the linear dither."""
        known = self._latest[members]
        missing = np.array([solution is None for solution in known])
        if missing.any():
            known[missing] = at_rest(grid.system, take(grid.values, missing), grid.windows)[0]
        return grid.fit_each(known.tolist())


def _sine_drive(system: System, values: Values, harmonics: int) -> Drive:
    """The outputs rᵢ + aᵢ sin fᵢωt, and zero for the one beside a complex input's."""
    targets = np.zeros((size(values), len(system.outputs), harmonics), complex)
    targets[:, : system.input_count] = wanted_outputs(values, system.input_count, harmonics)
    return Drive(1j * np.outer(values["omega"], np.arange(harmonics)), targets)

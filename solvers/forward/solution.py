"""What a forward solve returns."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np

from solvers.forward.problem import Probe, Problem
from solvers.forward.refinement import Attempt
from solvers.forward.starts import layer_spans, named_unknowns, parts_of
from solvers.parameters import Array
from solvers.status import InputError, Verdicts
from solvers.system.normal_form import System

STATIONS = 101
"""A kept field is given at this many equally spaced points of the domain."""

_MOST_NUMBERS = 2.5e8
"""The largest solution that one call returns: 2 GB."""


def check_size(members: int, times: int, numbers_per_time: int) -> None:
    """Refuse a solution that would take too much memory."""
    if members * times * numbers_per_time > _MOST_NUMBERS:
        raise InputError(
            f"{members:,} members with {times:,} output times are past the limit of {_MOST_NUMBERS:.1e} numbers; "
            "lower outputs, solve fewer members at once, or leave the field out"
        )


def _stations(system: System, p: Array, length: float) -> list[Array]:
    """The stations that lie in each layer, as fractions of it."""
    stations = np.linspace(0, length, STATIONS)
    spans = layer_spans(system, p, length)
    owners = np.searchsorted([span.start for span in spans[1:]], stations)
    return [np.clip((stations[owners == i] - span.start) / span.width, 0, 1) for i, span in enumerate(spans)]


def probes(system: System, p: Array, length: float) -> tuple[Probe, ...]:
    """Every named unknown, in the order of `named_unknowns`."""
    places = _stations(system, p, length)
    return tuple(
        Probe(unknown, places[system.fields[unknown].layer] if unknown < len(system.fields) else np.zeros(1))
        for unknowns in named_unknowns(system).values()
        for unknown in unknowns
    )


@dataclass
class Solution:
    """A batch of solutions, with members on the first axis. NaN stands for what a member did not reach.

    Attributes:
        t, Theta: the output times and Θ, of shape (members, times).
        error_estimate: of the largest error of Θ at those times.
            With several inputs, Θ and this estimate have the outputs along one more axis.
        resolution, step: the number of points or cells in a layer, and the longest step, where a scheme has them.
        fields, length: kept on request. Each field, by its name, has the shape (members, times, stations). The
            stations are equally spaced from 0 to the domain's length at each time.
        states: kept with the fields: each lumped state by its name, of shape (members, times).
        estimates: the error estimate of each of those fields and states. Only Θ is held to the tolerance.
        planning_seconds: time spent on the true dither and the periodic state, before the solve.
    """

    t: Array
    Theta: Array
    error_estimate: Array
    resolution: Array
    step: Array
    verdicts: Verdicts
    fields: dict[str, Array] = dataclasses.field(default_factory=dict)
    states: dict[str, Array] = dataclasses.field(default_factory=dict)
    estimates: dict[str, Array] = dataclasses.field(default_factory=dict)
    length: Array | None = None
    planning_seconds: float = 0.0

    @classmethod
    def blank(cls, times: int, verdicts: Verdicts, kept: System | None = None) -> Solution:
        """A solution that no member has filled in yet, with room for the fields and states of `kept`."""
        count = len(verdicts.status)
        t = np.full((count, times), np.nan)
        estimate = np.full(count, np.nan)
        solution = cls(t, t.copy(), estimate, estimate.copy(), estimate.copy(), verdicts)
        if kept is None:
            return solution
        solution.length = t.copy()
        for name, unknowns in named_unknowns(kept).items():
            kind = float if parts_of(kept, unknowns[0]) == 1 else complex
            solution.estimates[name] = estimate.copy()
            if unknowns[0] < len(kept.fields):
                solution.fields[name] = np.full((count, times, STATIONS), np.nan, kind)
            else:
                solution.states[name] = np.full((count, times), np.nan, kind)
        return solution

    def record(self, i: int, problem: Problem, found: Attempt, outputs: int) -> None:
        """Fill in member `i` from the last `outputs` of the problem's times."""
        found.Theta[found.reached :] = np.nan
        self.t[i, :outputs] = problem.times[-outputs:]
        self.Theta[i, :outputs] = found.Theta[-outputs:]
        self.error_estimate[i] = found.estimate
        self.step[i] = found.level.step
        self.resolution[i] = found.level.resolution or np.nan
        if self.length is None:
            return
        if problem.system.front:
            self.length[i] = self.Theta[i]
        else:
            self.length[i, :outputs] = problem.evaluate((problem.system.length,), t=self.t[i, :outputs])[0]
        self._record_probes(i, problem, found, outputs)

    def _record_probes(self, i: int, problem: Problem, found: Attempt, outputs: int) -> None:
        system = problem.system
        found.probed[found.reached :] = np.nan
        changes = np.broadcast_to(found.probe_changes, found.probed.shape[1])
        edges = np.cumsum([0, *(len(probe.places) for probe in problem.probes)])
        columns = {}
        for (unknown, places), first, last in zip(problem.probes, edges, edges[1:], strict=False):
            columns[unknown] = np.arange(first, last)
            if system.time_orders[unknown]:
                # The start as it was given, which the scheme may have had to smooth.
                found.probed[0, first:last] = problem.start.values[unknown].at(places)

        for name, unknowns in named_unknowns(system).items():
            parts = parts_of(system, unknowns[0])
            # The columns of the real part, through all layers, and then those of any imaginary part.
            by_part = [np.concatenate([columns[unknown] for unknown in unknowns[part::parts]]) for part in range(parts)]
            values = found.probed[-outputs:, by_part[0]]
            if parts == 2:
                values = values + 1j * found.probed[-outputs:, by_part[1]]
            if name in self.fields:
                # A stage of a cascade fills only its own stretch of the domain.
                layers_before = _stations(system, problem.p, problem.length)[: system.fields[unknowns[0]].layer]
                first = sum(map(len, layers_before))
                self.fields[name][i, :outputs, first : first + values.shape[1]] = values
            else:
                self.states[name][i, :outputs] = values[:, 0]
            unseen = found.unseen * problem.units.unknowns[unknowns].max()
            self.estimates[name][i] = sum(changes[part].max() for part in by_part) + unseen

    @property
    def field(self) -> Array | None:
        """The first of `fields`, which on most plants is the only one."""
        return next(iter(self.fields.values()), None)

    @property
    def field_estimate(self) -> Array | None:
        """Its error estimate."""
        return next(iter(self.estimates.values()), None)

    @property
    def y(self) -> Array | None:
        """Only a field on a rectangle has positions in y."""
        return None

    @property
    def x(self) -> Array | None:
        """The positions of a kept field's values, of the same shape."""
        return None if self.length is None else self.length[..., None] * np.linspace(0, 1, STATIONS)

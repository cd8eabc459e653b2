"""Run loops at ever finer resolutions, each until two agree."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from es.batched.chunked import in_chunks
from es.batched.group import Group, Span
from es.batched.levels import levels_of
from es.batched.records import COMMAND, ESTIMATE, INPUT, OUTPUT, Results
from es.batched.simulation import simulate
from es.field.history import SAMPLES
from es.settings import allowed_errors, period_count
from solvers import collocation
from solvers.parameters import Array, Values, size

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

_SAFETY = 2.0
_FASTEST_FALL = 16.0
"""Two runs can agree by chance, above all after a kink in the law. So their difference counts `_SAFETY` times, and as
no less than that of the two runs before over this factor."""

_REMOVABLE = 5.0
"""Extrapolation leaves up to a quarter of the bias of Ĥ, so the bias may be so many times `loop_tolerance` of |Ĥ|."""

_STENCIL = 8
_SINE = np.sin(np.linspace(0, 2 * np.pi, SAMPLES + 1))


@dataclass
class Runs:
    """The runs of a batch. Only `reach` means anything for a member that is not `resolved`.

    Attributes:
        means: of Θ.
        Theta, Z, deviation: in the last period. The `deviation` is that of θ from the planned input.
        H_hat: its mean over that period.
        reach, span: the least and the greatest Z, and the range that was planned.
        error, transient_error: as in `es.field.member.Simulation`.
        points: of the run that is reported.
    """

    resolved: Bool[Array, " members"]
    means: Float[Array, "members periods"]
    Theta: Float[Array, "members samples"]
    Z: Float[Array, "members samples"]
    deviation: Float[Array, "members samples"]
    H_hat: Float[Array, " members"]
    reach: Float[Array, "members 2"]
    span: Float[Array, "members 2"]
    error: Float[Array, " members"]
    transient_error: Float[Array, " members"]
    points: Float[Array, " members"]

    @classmethod
    def blank(cls, values: Values) -> Runs:
        count = size(values)
        return cls(
            resolved=np.zeros(count, bool),
            means=np.zeros((count, int(period_count(values).max()))),
            Theta=np.zeros((count, SAMPLES + 1)),
            Z=np.zeros((count, SAMPLES + 1)),
            deviation=np.zeros((count, SAMPLES + 1)),
            H_hat=np.full(count, np.nan),
            reach=np.full((count, 2), np.nan),
            span=np.full((count, 2), np.nan),
            error=np.full(count, np.nan),
            transient_error=np.full(count, np.nan),
            points=np.full(count, np.nan),
        )

    def __getitem__(self, members: Array) -> Runs:
        if len(members) == len(self.resolved):
            return self
        return Runs(**{name: column[members] for name, column in vars(self).items()})


class _Change(NamedTuple):
    """How far each member's run is from its coarser one.

    Attributes:
        last, transient: in Θ over the last period, and in the mean of Θ in any period.
        travelled: how far Θ ends from its start.
        H_hat, H_hat_bias, H_hat_size: in the last period, the mean of Ĥ, the steps' share in that, and sup |Ĥ|.
    """

    last: Array
    transient: Array
    travelled: Array
    H_hat: Array
    H_hat_bias: Array
    H_hat_size: Array


@np.errstate(all="ignore")
def refine(whole: Group, members: Array, span: Span, runs: Runs) -> Array:
    """Enter the `members` that resolve in `runs`. Gives those whose Z leaves the `span`, and enters their `reach`."""
    strays = []
    earlier_change = np.zeros(len(members))
    levels = levels_of(whole[members])
    if len(levels) < 2:
        return members[:0]
    coarser = simulate(whole[members], span, levels[0])
    for level in levels[1:]:
        group = whole[members]
        finer = simulate(group, span, level)
        change = _compare(group.values, coarser, finer)
        error = np.maximum(_SAFETY * change.last, np.nan_to_num(earlier_change) / _FASTEST_FALL)
        allowed, allowed_on_the_way = allowed_errors(group.values, change.travelled)
        # A law need not estimate H, and its NaN then passes.
        is_biased = np.abs(change.H_hat_bias) > _REMOVABLE * group.values["loop_tolerance"] * change.H_hat_size
        agrees = (error <= allowed) & (change.transient <= allowed_on_the_way) & ~is_biased
        leaves = _leaves(finer, span)
        stray = leaves & (agrees | _leaves(coarser, span))
        blows_up = _has_blown_up(coarser) & _has_blown_up(finer)
        # Where most of a group misses, the others are as likely to have agreed by chance.
        if level != levels[-1] and 2 * np.count_nonzero(agrees) < np.count_nonzero(~stray & ~blows_up):
            agrees[:] = False

        _, _, room = finer.extremes
        good = np.flatnonzero(agrees & ~leaves & (room > 0))
        own = members[good]
        runs.resolved[own] = True
        _enter(runs, own, finer, good, group.values["a"])
        runs.H_hat[own] = change.H_hat[good] - change.H_hat_bias[good]
        runs.error[own] = error[good]
        runs.transient_error[own] = change.transient[good]
        runs.points[own] = level.points
        runs.span[own] = span
        runs.reach[members] = finer.extremes[:2].T
        strays.append(members[stray])

        # The first steps may be too long for a plant that later ones serve.
        is_hopeless = blows_up & (level != levels[1])
        pending = np.flatnonzero(~agrees & ~stray & ~is_hopeless)
        if not len(pending):
            break
        members = members[pending]
        coarser = finer.of(pending)
        earlier_change = change.last[pending]
    return np.concatenate(strays)


def _compare(values: Values, coarser: Results, finer: Results) -> _Change:
    periods = period_count(values)
    width = finer.means.shape[1]
    change = _Change(*np.empty((len(_Change._fields), len(periods))))

    def work(own: slice) -> None:
        Theta, rough = (_output(run.last[OUTPUT, own], values["a"][own]) for run in (finer, coarser))
        change.last[own] = np.abs(Theta - rough).max(axis=1)
        change.travelled[own] = np.abs(Theta - values["Theta_0"][own, None]).max(axis=1)
        has_run = np.arange(width) < periods[own, None]
        in_means = np.abs(finer.means[own] - coarser.means[own, :width])
        change.transient[own] = in_means.max(axis=1, where=has_run, initial=0.0)
        # The law's filters follow the dither's second harmonic for ever, so this error does not fade with w. It is of
        # order 4 in the step, and Richardson's extrapolation finds it.
        H_hat, rough = (run.last[ESTIMATE, own] @ _averaging(run.steps) for run in (finer, coarser))
        change.H_hat[own] = H_hat
        change.H_hat_bias[own] = (rough - H_hat) / ((finer.steps / coarser.steps) ** 4 - 1)
        change.H_hat_size[own] = np.abs(finer.last[ESTIMATE, own]).max(axis=1)

    in_chunks(work, len(periods))
    return change


def _enter(runs: Runs, targets: Array, run: Results, members: Array, a: Array) -> None:
    """Copy the signals of some `members` of a run to the `targets` in `runs`."""
    resampling = _resampling(run.steps)

    def work(chunk: slice) -> None:
        source = members[chunk]
        target = targets[chunk]
        runs.means[target, : run.means.shape[1]] = run.means[source]
        runs.Theta[target] = _output(run.last[OUTPUT, source], a[source])
        runs.Z[target] = run.last[COMMAND, source] @ resampling
        runs.deviation[target] = run.last[INPUT, source] @ resampling

    in_chunks(work, len(members))


def _has_blown_up(run: Results) -> Array:
    return np.asarray(~np.isfinite(run.last[OUTPUT, :, -1]))


def _leaves(run: Results, span: Span) -> Array:
    low, high, _ = run.extremes
    return np.asarray(((low < span[0]) | (high > span[1])) & np.isfinite(low + high))


def _output(at_steps: Array, a: Array) -> Array:
    """Θ at the `SAMPLES` of the last period. Its sine is known, so only the small rest is interpolated."""
    steps = at_steps.shape[1] - 1
    resampling = _resampling(steps)
    missed = _SINE - np.sin(np.linspace(0, 2 * np.pi, steps + 1)) @ resampling
    return np.asarray(at_steps @ resampling + a[:, None] * missed)


@cache
def _resampling(steps: int) -> Array:
    """The matrix from a period's steps to its samples, by the polynomial through the nearest steps."""
    matrix = np.zeros((steps + 1, SAMPLES + 1))
    places = np.linspace(0, steps, SAMPLES + 1)
    firsts = np.clip(places.astype(int) - _STENCIL // 2 + 1, 0, steps + 1 - _STENCIL)
    weights = collocation.interpolation(np.linspace(0, 1, _STENCIL), (places - firsts) / (_STENCIL - 1))
    matrix[firsts[:, None] + np.arange(_STENCIL), np.arange(SAMPLES + 1)[:, None]] = weights
    return matrix


@cache
def _averaging(steps: int) -> Float[Array, " steps"]:
    """The weights of a period's steps in the mean that the stiff solver's figures take, by trapezoids on the `SAMPLES`.

    The rules on all steps and on every other one are extrapolated to that spacing. Unlike a resampling, that is exact
    for a ripple at any harmonic below half the steps.
    """
    on_all = np.trapezoid(np.eye(steps + 1), dx=1 / steps, axis=0)
    on_every_other = np.trapezoid(np.eye(steps + 1)[::2], dx=2 / steps, axis=0)
    return np.asarray(on_all + (on_all - on_every_other) * (1 - (steps / SAMPLES) ** 2) / 3)

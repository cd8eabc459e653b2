"""The optimum of a user's map of several variables, and the scale of the search for it, in any units.

Every length is measured in a step for each input, which is first found by a scan along that input alone.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from solvers.algebra import applied
from solvers.parameters import Array
from solvers.several.settings import pairs
from solvers.several.tuning import least_of_those_with_a_level
from solvers.tuning import SEARCH_PER_AMPLITUDE, search_scale

Heights = Callable[[Array], Array]
"""The map at points of any shape, with the inputs along the last axis. It is NaN where the map fails."""

_LADDER = 2.0 ** np.arange(-50, 51)
"""The distances of a scan, in the user's units."""

_NOTICED = 1e-11
"""A change of y that is this large beside y is no round-off."""

_MOST_STEPS = 200
_ARRIVED = 1e-7

_SWING = 0.8
"""Central differences over this share of the amplitude average a corner about as the dither does."""

_SMALL_SHIFT = 0.2
_HALVINGS = 5
"""A chosen amplitude is halved, at most so often, until averaging moves a smooth map's optimum by this share of it."""


class Optimum(NamedTuple):
    """For each member Θ*, y* and the Hessian there, or NaN."""

    place: Array
    value: Array
    hessian: Array


@cache
def _stencil(count: int) -> Array:
    """The centre; a step up and down each input; and a step up and down the diagonal of each pair."""
    units = np.eye(count)
    steps = np.array([*units, *(units[i] + units[j] for i, j in pairs(count) if i < j)])
    return np.concatenate([np.zeros((1, count)), steps, -steps])


def _differences(heights: Heights, place: Array, step: Array) -> tuple[Array, Array]:
    """The gradient and the Hessian by central differences, with each input counted in its `step`."""
    count = place.shape[1]
    found = heights(place[:, None] + step[:, None] * _stencil(count))
    up, down = np.split(found[:, 1:] - found[:, :1], 2, axis=1)
    along, across = np.split(up + down, [count], axis=1)
    rows, columns = np.triu_indices(count, 1)
    hessian = along[..., None] * np.eye(count)
    hessian[:, rows, columns] = hessian[:, columns, rows] = (across - along[:, rows] - along[:, columns]) / 2
    return (up - down)[:, :count] / 2, hessian


def _climb(heights: Heights, start: Array, step: Array, sense: Array) -> Array:
    """Where the slope leads from `start`; NaN if it never ends.

    This is Newton's method with the Hessian's eigenvalues made positive, in a trust region (Nocedal and Wright,
    Numerical Optimization, 2006, sections 3.4 and 4.1). The region starts small, so as not to step over a near peak.
    """
    place = start.copy()
    radius = np.full(len(start), 0.25)
    last_move = np.zeros_like(start)
    going = np.flatnonzero(np.isfinite(start + step).all(axis=1))
    for _ in range(_MOST_STEPS):
        if not len(going):
            break
        gradient, hessian = _differences(heights, place[going], step[going])
        failed = np.asarray(~np.isfinite(hessian).all(axis=(1, 2)))
        rise = np.where(failed[:, None], 0, sense[going, None] * gradient)
        sizes, axes = np.linalg.eigh(np.where(failed[:, None, None], 0, hessian))
        # Adding this to the eigenvalues keeps the move within the radius.
        restraint = np.linalg.norm(rise, axis=1, keepdims=True) / radius[going, None]
        move = applied(axes, applied(axes.mT, rise) / (np.abs(sizes) + restraint + np.finfo(float).tiny))
        overshot = failed | (np.vecdot(rise, last_move[going]) < 0)
        radius[going] *= np.where(overshot, 0.5, 1.3)
        # Where the map has failed, go half of the last move back.
        last_move[going] = np.where(failed[:, None], last_move[going] / 2, move)
        place[going] += np.where(failed[:, None], -1, 1) * last_move[going] * step[going]
        has_arrived = np.abs(last_move[going]).max(axis=1) < _ARRIVED
        place[going[has_arrived & failed]] = np.nan
        going = going[~has_arrived]
    place[going] = np.nan
    return place


def reached(heights: Heights, near: Array, a: Array, sense: Array) -> Optimum:
    """The optimum to which a loop is drawn from `near`: a smooth map's own, and else that of the averaged map."""
    return _optimum_from(heights, _climb(heights, near, _SWING * a, sense), _SWING * a, sense)


def _optimum_from(heights: Heights, place: Array, step: Array, sense: Array) -> Optimum:
    """The optimum for the `place` at which differences over `step` vanish."""
    hessian = _differences(heights, place, step)[1]
    # The map is smooth if a much finer step finds much the same Hessian.
    closer = _climb(heights, place, step / 256, sense)
    exact = _differences(heights, closer, step / 256)[1] * 256**2
    is_smooth = np.abs(exact - hessian).max(axis=(1, 2)) < np.abs(hessian).max(axis=(1, 2)) / 2
    place = np.where(is_smooth[:, None], closer, place)
    hessian = np.where(is_smooth[:, None, None], exact, hessian)

    # A saddle, a ridge or a plateau is no optimum.
    value = heights(place)
    weakest = np.linalg.eigvalsh(np.nan_to_num(-sense[:, None, None] * hessian))[:, 0]
    missing = ~(weakest > 1e-14 * np.abs(value) + 1e-9 * np.abs(hessian).max(axis=(1, 2)))
    place[missing] = value[missing] = hessian[missing] = np.nan
    return Optimum(place, value, hessian / step[:, None] / step[..., None])


def _gains(heights: Heights, centre: Array, sense: Array) -> tuple[Array, Array]:
    """How much better the map is along each input, of shape (members, inputs, sides, ladder); and its round-off."""
    offsets = np.eye(centre.shape[1])[:, None, None] * np.outer([1, -1], _LADDER)[..., None]
    level = heights(centre)[:, None, None, None]
    gains = sense[:, None, None, None] * (heights(centre[:, None, None, None] + offsets) - level)
    return np.nan_to_num(gains, nan=-np.inf, neginf=-np.inf), _NOTICED * np.abs(level)


def _widths(gains: Array, noticed: Array, most_loss: Array) -> Array:
    """From an optimum, how far each input can go while the loss keeps growing in proportion and is at most so much."""
    loss = -gains.mean(axis=2)
    is_felt = loss > 1e3 * noticed[..., 0]
    levels_off = is_felt[..., :-1] & ~(loss[..., 1:] >= 1.9 * loss[..., :-1])
    exceeds = is_felt[..., 1:] & ~(loss[..., 1:] <= most_loss[:, None, None])
    last = (levels_off | exceeds).argmax(axis=2, keepdims=True)
    # Between two rungs of the ladder, the loss is taken to grow as a square.
    room = np.clip(np.sqrt(most_loss[:, None, None] / np.take_along_axis(loss, last, 2)), 1, 2)
    widths = _LADDER[last] * np.where(np.take_along_axis(levels_off, last, 2), 1, np.nan_to_num(room, nan=1))
    return np.where((levels_off | exceeds).any(axis=2), widths[..., 0], np.inf)


def _loss_at_rest(gains: Array, centre: Array) -> Array:
    """For a search that starts at its optimum, the loss that sets its scale, as in `quadratic_scales`."""
    rung = np.searchsorted(_LADDER, search_scale(centre, centre)).clip(max=len(_LADDER) - 1)
    loss = -np.take_along_axis(gains.max(axis=2), rung[..., None], 2)[..., 0]
    return least_of_those_with_a_level(np.where(loss > 0, loss, np.inf), centre)


def first_steps(heights: Heights, start: Array, sense: Array) -> Array:
    """A first amplitude for each input, from how far the map improves along it alone. NaN if that has no end."""
    gains, noticed = _gains(heights, start, sense)
    best_so_far = np.maximum.accumulate(np.maximum(gains, 0), axis=3)
    # Only the way up to the first turning point counts.
    has_turned = np.logical_or.accumulate(gains < best_so_far * (1 - _NOTICED) - noticed, axis=3)
    before = np.where(has_turned, 0, gains)
    improves = before.max(axis=3) > noticed[..., 0]
    to_best = np.where(has_turned[..., -1], _LADDER[before.argmax(axis=3)], np.nan)
    way = np.where(improves, to_best, 0).max(axis=2)
    loss = np.where(improves.any(axis=(1, 2)), before.max(axis=(1, 2, 3)), _loss_at_rest(gains, start))
    widths = _widths(gains, noticed, loss)
    widths = np.where(np.isfinite(widths), widths, search_scale(start, start))
    return np.asarray(np.maximum(way, widths) / SEARCH_PER_AMPLITUDE)


def amplitudes(heights: Heights, start: Array, sense: Array) -> Array:
    """A twentieth of each input's way to the nearest optimum, or of the map's width, as in `quadratic_scales`."""
    found = reached(heights, start, first_steps(heights, start, sense) / 4, sense)
    gains, noticed = _gains(heights, found.place, sense)
    loss = sense * (found.value - heights(start))
    loss = np.where(loss > 1e3 * noticed.ravel(), loss, _loss_at_rest(gains, start))
    widths = _widths(gains, noticed, loss)
    a = np.maximum(np.abs(found.place - start), np.where(np.isfinite(widths), widths, 0)) / SEARCH_PER_AMPLITUDE

    # In a curved valley, the loop would rest well away from the optimum.
    wide = np.arange(len(a))
    for _ in range(_HALVINGS):
        step = _SWING * a[wide]
        rest = _climb(heights, found.place[wide], step, sense[wide])
        shift = np.abs(_optimum_from(heights, rest, step, sense[wide]).place - rest)
        wide = wide[(shift > _SMALL_SHIFT * a[wide]).any(axis=1)]
        if not len(wide):
            break
        a[wide] /= 2
    return np.asarray(a)

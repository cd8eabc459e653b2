"""From a Python function to a `Curve`: pieces are halved until each is a polynomial, which also finds kinks.

A piece is resolved once its last Chebyshev coefficients are negligible (Trefethen, Approximation Theory and
Approximation Practice, 2013).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from solvers import collocation
from solvers.forward.curve import Curve
from solvers.forward.problem import Problem
from solvers.parameters import Array
from solvers.status import InputError

MOST_PIECES = 200_000
_NARROWEST = 2.0**-46
"""A jump is located to this fraction of the range."""
_APPROACH = np.outer([-1, 1], 4.0 ** -np.arange(6, 22)).ravel()
"""As fractions of the range, where the fit is checked on both sides of a landmark."""
_MOST_REFITS = 8

_nodes = cache(collocation.chebyshev_points)


def aim(tolerance: float) -> float:
    """How closely functions and dithers are represented, in the unit of Θ."""
    return 1e-5 * tolerance


def fit(
    role: str,
    function: Callable[[Array], Array],
    end: float,
    aim: float,
    terms: int = 17,
    checks: int = 4099,
    landmarks: Array | None = None,
) -> Curve:
    """`function` on [0, end], to within `aim` or round-off. `role` names it in errors.

    The fit is checked at `checks` points, and ever closer to any `landmarks`, so that it cannot step over a pulse.
    """
    probes = np.arange(checks) * end / (checks - 1)
    wanted = _finite(role, function, probes)
    if landmarks is not None and len(landmarks):
        near = np.clip(landmarks[:, None] + end * _APPROACH, 0, end).ravel()
        with np.errstate(all="ignore"):
            found = function(near)
        probes = np.append(probes, near[np.isfinite(found)])
        wanted = np.append(wanted, found[np.isfinite(found)])
    aim = min(aim, 1e-7 * np.abs(wanted).max())
    breaks = np.array([0.0, end])
    for _ in range(_MOST_REFITS):
        curve = fit_harmonics(role, lambda points: function(points)[:, None], 0.0, breaks, aim, terms)
        fitted = curve.at(probes)
        if np.iscomplexobj(wanted):
            fitted = fitted + 1j * curve.parts(2)[1].at(probes)
        missed = np.abs(fitted - wanted) > 30 * aim + 1e-11 * curve.size
        if missed.any():
            missed &= ~np.isin(probes, curve.breaks)  # At a jump, either side's value will do.
        if not missed.any():
            break
        breaks = np.union1d(breaks, probes[missed])
    return curve


def fit_harmonics(
    role: str, function: Callable[[Array], Array], omega: float, breaks: Array, aim: float, terms: int = 17
) -> Curve:
    """The curve whose cₖ(t) `function` gives, of shape (points, harmonics), starting from the pieces of `breaks`."""
    nodes = _nodes(terms)
    end = breaks[-1]
    # The pieces that are still to be fitted run from `low` to `high`.
    low = breaks[:-1]
    high = breaks[1:]
    starts: list[Array] = []
    tables: list[Array] = []
    scale = 0.0
    while len(low):
        width = high - low
        points = np.minimum(low[:, None] + width[:, None] * nodes, end)
        samples = _finite(role, function, points.ravel()).reshape(len(low), terms, -1)
        series = (collocation.to_series(terms) @ samples).transpose(0, 2, 1)  # (pieces, harmonics, terms)
        sizes = np.abs(series).max(axis=1)
        scale = max(scale, sizes.max())
        # A point is itself rounded, which shows in the function in proportion to its slope.
        noise = aim + 4e-15 * (scale + sizes[:, 1:].max(axis=1) * high / width)
        holds_a_jump = width < _NARROWEST * end
        done = holds_a_jump | (sizes[:, -4:].max(axis=1) <= noise)
        series[holds_a_jump, :, 1:] = 0
        is_significant = sizes[:, 1:] > noise[:, None] / 4
        series[..., 1:] *= is_significant[:, None]
        starts.append(low[done])
        tables.append(series[done])

        middle = (low + high)[~done] / 2
        low = np.concatenate([low[~done], middle])
        high = np.concatenate([middle, high[~done]])
        if len(low) + sum(map(len, starts)) > MOST_PIECES:
            raise InputError(
                f"{role} is not smooth on any of {MOST_PIECES:,} pieces; if it is noisy, give it as samples instead"
            )
    start = np.concatenate(starts)
    table = np.concatenate(tables)
    order = start.argsort()
    used_terms = np.flatnonzero(table.any(axis=(0, 1))).max(initial=0) + 1
    return Curve(omega, np.append(start[order], end), np.ascontiguousarray(table[order, :, :used_terms], complex))


def _finite(role: str, function: Callable[[Array], Array], points: Array) -> Array:
    with np.errstate(all="ignore"):
        samples = function(points)
    if not np.isfinite(samples).all():
        raise InputError(f"{role} is not finite everywhere on its range; change it so that it is")
    return samples


def on_arrays(role: str, function: Callable[..., ArrayLike], is_complex: bool = False) -> Callable[[Array], Array]:
    """A user's function of one number, which need not accept arrays, as a function of arrays."""

    def mapped(points: Array) -> Array:
        try:
            samples = np.asarray(function(points.copy()))
        except (TypeError, ValueError):
            samples = np.empty(0)
        if samples.shape != points.shape:
            samples = np.array([function(point) for point in points.tolist()])
        if samples.shape != points.shape or samples.dtype.kind not in ("biufc" if is_complex else "biuf"):
            kind = "number" if is_complex else "real number"
            raise InputError(f"{role} must return one {kind} for each number that it is given")
        return samples.astype(complex if is_complex else float)

    return mapped


@lru_cache(maxsize=16)
def density(problem: Problem) -> Curve:
    """The kernel of a distributed delay against σ, with unit mass."""
    assert problem.system.line is not None
    kernel = (problem.system.line.density,)

    def weight(sigma: Array) -> Array:
        return problem.evaluate(kernel, sigma)[0] + 0 * sigma

    curve = fit("the kernel", weight, problem.length, aim=0.0, terms=25, checks=515)
    # The mean of T₂ⱼ over a piece is 1/(1 − 4j²), and that of an odd polynomial is 0.
    even = curve.table[:, 0, ::2].real
    means = 1 / (1 - 4.0 * np.arange(even.shape[1]) ** 2)
    mass = (curve.breaks[1:] - curve.breaks[:-1]) @ even @ means
    if not abs(mass) > 1e-13 * curve.size * problem.length:
        raise InputError("the kernel's weight on 0 < sigma < D is zero; change it")
    return curve._replace(table=curve.table / mass)

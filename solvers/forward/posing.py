"""From what the user gives to each member's `Problem`: the input, the initial state and the output times."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from solvers import collocation
from solvers.forward.curve import Curve
from solvers.forward.fitting import fit, fit_harmonics, on_arrays
from solvers.forward.samples import Samples, read_samples
from solvers.forward.scheme import evaluator
from solvers.parameters import Array, Values, size
from solvers.planning.dither import Dither
from solvers.planning.numerical import periodic_field
from solvers.plant.description import Plant
from solvers.plant.notation import parse, t, x
from solvers.plant.parts import BoundaryDamper, DelayLine, FreeBoundary
from solvers.runtime.clock import compiling
from solvers.status import InputError

Given = float | str | Path | Callable[[Any], Any] | tuple[ArrayLike, ArrayLike] | Samples | Curve
"""An input θ(t) or a state u(x): a number, an expression, a CSV file, a function, or (points, values)."""

REST = Curve.periodic(0.0, [0.0], 1.0)


def loaded(role: str, given: Any, plant: Plant, variable: Any) -> Any:
    """What was given, with a file read, and samples or an expression in `variable` checked."""
    if isinstance(given, Path) or (isinstance(given, str) and _names_a_file(given)):
        return read_samples(given)
    if isinstance(given, str):
        _expression(role, given, plant, variable)
    if isinstance(given, tuple | list) and len(given) == 2 and np.ndim(given[0]) == 1:
        return Samples.of(given[0], given[1], f"the samples of {role}")
    if isinstance(given, Dither) and variable != t:
        raise InputError(f"{role} cannot be a dither; leave it out to start on the periodic solution")
    if given is None or callable(given) or isinstance(given, str | int | float | np.number | Samples | Curve):
        return given
    raise InputError(f"{role} must be a number, an expression, a CSV file, a function or a pair (points, values)")


def _names_a_file(text: str) -> bool:
    """Whether the text ends as a file's name does, which no expression can."""
    return bool(re.search(r"\.(?![eE][-+]?\d)[A-Za-z]\w*$", text))


def as_curve(role: str, given: Any, plant: Plant, p: Array, end: float, aim: float, variable: Any) -> Curve:
    """A `loaded` input on 0 ≤ t ≤ end, or a state on 0 ≤ x ≤ end, to within `aim`."""
    if isinstance(given, Curve):
        return given
    if isinstance(given, Samples):
        return _joined(given, end, variable.name)
    if isinstance(given, str):
        formula = _expression(role, given, plant, variable)
        given = lambda at: formula(at, at, *p)[0] + 0 * at  # noqa: E731
    if callable(given):
        return fit(role, on_arrays(role, given), end, aim, 17 if variable == t else 33)
    if not np.isfinite(given):
        raise InputError(f"{role} is {given}, but it must be finite")
    return Curve.periodic(0.0, [given], end)


def as_state(role: str, given: Any, plant: Plant, p: Array, length: float, aim: float) -> Curve:
    """A `loaded` state against x/length."""
    if given is None or isinstance(given, Curve):
        return given or REST
    return as_curve(role, given, plant, p, length, aim, x).moved(0.0, 1 / length)


@lru_cache(maxsize=64)
def _expression(role: str, text: str, plant: Plant, variable: Any) -> Callable[..., Any]:
    """A user's expression in one variable and the plant's parameters, as an `evaluator`. `rest` is zero."""
    with compiling():
        return evaluator(plant, (parse(role, "0" if text == "rest" else text, (variable, *plant.symbols)),))


def _joined(samples: Samples, end: float, variable: str) -> Curve:
    points, slack = samples.points, 1e-9 * end
    if points[0] > slack or points[-1] < end - slack:
        what = "the horizon" if variable == "t" else "the domain"
        remedy = f"set horizon={points[-1]:g}" if variable == "t" and points[0] <= slack < points[-1] else "shift them"
        raise InputError(
            f"{samples.name}: {variable} runs from {points[0]:g} to {points[-1]:g}, which is shorter than {what}, "
            f"0 to {end:g}; extend the samples, or {remedy}"
        )
    breaks = np.concatenate([[0.0], points[(points > 0) & (points < end)], [end]])
    values = np.interp(breaks, points, samples.values)
    table = np.stack([values[1:] + values[:-1], values[1:] - values[:-1]], axis=1) / 2
    return Curve(0.0, breaks, table[:, None].astype(complex))


def dither_signal(plant: Plant, p: Array, dither: Dither, i: int, r: float, end: float, aim: float) -> Curve:
    """Member `i` of a dither as an input: read along its schedule, with the slope folded in on a string."""
    omega, table = float(dither.omega[i]), dither.harmonics[i]
    if not np.isfinite(table).all():
        raise InputError("the dither that was given is not finite; plan it again")
    if isinstance(plant.part, BoundaryDamper) and dither.slope is not None:
        gain = p[plant.names.index("c0")] / (1j * omega * np.arange(1, table.shape[1]))
        table = table + dither.slope[i] * np.append(0, gain)
    if table.shape[1] > 2:
        tails = np.abs(table).max(axis=0)[::-1].cumsum()
        table = table[:, : max(2, np.count_nonzero(tails > aim))]
    if dither.span is None:
        return Curve.periodic(omega, table, end)
    low, high = dither.span[i]

    def read(at: Array) -> Array:
        fraction = (at - low) / (high - low)
        if not (np.abs(fraction - 0.5) <= 0.5 + 1e-12).all():
            raise InputError(f"{dither.schedule} leaves the dither's range, {low:g} to {high:g}; plan a wider one")
        return np.cos(np.outer(np.arccos(np.clip(2 * fraction - 1, -1, 1)), np.arange(len(series)))) @ series

    series = collocation.to_series(len(table)) @ table
    series = series[: np.flatnonzero(np.abs(series).max(axis=1) > aim / 4).max(initial=0) + 1]
    if dither.schedule == "r":
        return Curve.periodic(omega, read(np.array([r])), end)
    position = evaluator(plant, (plant.system.length,))
    along = lambda at: read(position(0.0, at, *p)[0] + 0 * at)  # noqa: E731
    return fit_harmonics("the dither along the boundary", along, omega, np.array([0.0, end]), aim, 33)


def periodic_states(plant: Plant, values: Values, true: Dither) -> list[tuple[Curve, Curve]]:
    """u and u_t at t = 0 of the solution whose output is r + a sin ωt, given its `true` dither."""
    part, members = plant.part, range(size(values))
    if isinstance(part, DelayLine | BoundaryDamper):
        phase, speed = values["omega"] * values["plant.D"], values["a"] * values["omega"]
        if isinstance(part, BoundaryDamper):
            level = values["r"]
            return [(Curve.periodic(0.0, [level[i]], 1), Curve.periodic(phase[i], [0, speed[i]], 1)) for i in members]
        history = true.harmonics[:, 0] * np.exp(-1j * np.outer(phase, np.arange(true.harmonics.shape[2])))
        return [(Curve.periodic(phase[i], history[i], 1), REST) for i in members]
    states: dict[int, Curve] = {}
    pending = np.array(members)
    for count in (33, 65, 129, 257, 513):
        batch = {parameter.key: values[parameter.key][pending] for parameter in plant.dither_parameters}
        field = periodic_field(plant, batch, collocation.chebyshev_points(count))[:, :, 0].sum(axis=2).real
        series = (field[:, ::-1] if isinstance(part, FreeBoundary) else field) @ collocation.to_series(count).T
        large = np.abs(series) > 2e-15 * np.abs(series).max(axis=1, keepdims=True)
        for i, row, needed in zip(pending.tolist(), series, large, strict=True):
            used = np.flatnonzero(needed).max(initial=0) + 1
            states[i] = Curve(0.0, np.array([0.0, 1.0]), row[None, None, :used].astype(complex))
        pending = pending[np.abs(series[:, -4:]).max(axis=1) > 1e-13 * np.abs(series).max(axis=1)]
        if not len(pending):
            break
    return [(states[i], REST) for i in members]


def checked_times(times: ArrayLike) -> Array:
    """The user's output times."""
    try:
        found = np.array(times, float)
    except (TypeError, ValueError):
        found = np.empty(0)
    if not (found.ndim == 1 and len(found) and found[0] >= 0 < found[-1] < np.inf and (found[1:] > found[:-1]).all()):
        raise InputError("times must be a list of finite times that increase from 0 or later")
    return found

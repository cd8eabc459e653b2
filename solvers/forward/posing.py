"""From what the user gives to curves: the input, a state along a layer, and the output times."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from solvers import collocation
from solvers.forward.curve import Curve
from solvers.forward.fitting import fit, fit_harmonics, on_arrays
from solvers.forward.formulas import formula
from solvers.forward.problem import evaluator
from solvers.forward.samples import Samples, read_samples
from solvers.parameters import Array
from solvers.planning.dither import Dither
from solvers.plant.notation import t
from solvers.runtime.symbolic import sp
from solvers.status import InputError
from solvers.system.normal_form import System
from solvers.system.watching import function_landmarks

Loaded = complex | str | Callable[..., ArrayLike] | Samples
Given = Loaded | Path | tuple[ArrayLike, ArrayLike]
"""An input θ(t) or a state u(x): a number, an expression, a CSV file, a function, or (points, values)."""


class Span(NamedTuple):
    """The times, or the positions in one layer, on which a curve is wanted. `total` ends the last layer."""

    variable: sp.Symbol
    start: float
    width: float
    total: float


def loaded(role: str, given: object, system: System, variable: sp.Symbol) -> Loaded:
    """What was given, with a file read, and samples or an expression in `variable` checked."""
    if isinstance(given, Path) or (isinstance(given, str) and _names_a_file(given)):
        return read_samples(given)
    if isinstance(given, str):
        formula(role, given, system, variable)
        return given
    if isinstance(given, tuple | list) and len(given) == 2 and np.ndim(given[0]) == 1:
        return Samples.of(given[0], given[1], f"the samples of {role}")
    if isinstance(given, Dither):
        raise InputError(f"{role} cannot be a dither; leave it out to start on the periodic solution")
    if isinstance(given, complex | np.complexfloating) and system.parts == 1:
        raise InputError(f"{role} is {given}, but this plant is real")
    if callable(given) or isinstance(given, int | float | complex | np.number | Samples):
        return given  # type: ignore[return-value]
    raise InputError(f"{role} must be a number, an expression, a CSV file, a function or a pair (points, values)")


def _names_a_file(text: str) -> bool:
    """Whether the text ends as a file's name does, which no expression can."""
    return bool(re.search(r"\.(?![eE][-+]?\d|j$)[A-Za-z]\w*$", text))


def as_curves(
    role: str, given: Loaded, system: System, p: Array, span: Span, aim: float, parts: int = 0
) -> tuple[Curve, ...]:
    """A `loaded` function against the distance from the start of `span`, to within `aim`.

    With two `parts`, which the input of a complex plant has, these are its real and imaginary parts.
    """
    parts = parts or system.parts
    terms = 17 if span.variable == t else 33
    end = span.start + span.width

    def fitted(function: Callable[[Array], Array], landmarks: Array) -> tuple[Curve, ...]:
        curve = fit(
            role, lambda at: function(span.start + at), span.width, aim, terms, landmarks=landmarks - span.start
        )
        return curve.parts(parts)

    if isinstance(given, Samples):
        return _joined(given, span).parts(parts)
    if isinstance(given, str):
        stated = formula(role, given, system, span.variable)
        return fitted(partial(stated, p=p), stated.landmarks(p, span.start, end))
    if callable(given):
        return fitted(on_arrays(role, given, parts == 2), function_landmarks(given, np.array([span.start, end])))
    if not np.isfinite(given):
        raise InputError(f"{role} is {given}, but it must be finite")
    return Curve.periodic(0.0, [given], span.width).parts(parts)


def _joined(samples: Samples, span: Span) -> Curve:
    """Straight lines through the samples."""
    points = samples.points
    slack = 1e-9 * span.total
    if points[0] > slack or points[-1] < span.total - slack:
        in_time = span.variable == t
        remedy = f"set horizon={points[-1]:g}" if in_time and points[0] <= slack < points[-1] else "shift them"
        raise InputError(
            f"{samples.name}: {span.variable} runs from {points[0]:g} to {points[-1]:g}, which is shorter than "
            f"{'the horizon' if in_time else 'the domain'}, 0 to {span.total:g}; extend the samples, or {remedy}"
        )
    points = points - span.start
    breaks = np.concatenate([[0.0], points[(points > 0) & (points < span.width)], [span.width]])
    values = np.interp(breaks, points, samples.values)
    # The two Chebyshev coefficients of a straight piece are its mean and half its rise.
    table = np.stack([values[1:] + values[:-1], values[1:] - values[:-1]], axis=1) / 2
    return Curve(0.0, breaks, table[:, None].astype(complex))


def dither_signals(
    system: System, p: Array, dither: Dither, i: int, r: float, end: float, aim: float
) -> tuple[Curve, ...]:
    """SolveMember `i` of a dither as the system's inputs, read along its schedule."""
    omega = float(dither.omega[i])
    tables = _harmonics(system, p, dither, i, aim)
    if dither.span is None:
        return tuple(Curve.periodic(omega, table, end) for table in tables)
    low, high = dither.span[i]
    series = collocation.to_series(tables.shape[1]) @ tables
    terms = np.flatnonzero(np.abs(series).max(axis=(0, 2)) > aim / 4).max(initial=0) + 1

    def read(at: Array) -> Array:
        """The harmonics at some values of the scheduling variable, of shape (inputs, values, harmonics)."""
        fraction = (at - low) / (high - low)
        if not (np.abs(fraction - 0.5) <= 0.5 + 1e-12).all():
            raise InputError(f"{dither.schedule} leaves the dither's range, {low:g} to {high:g}; plan a wider one")
        angles = np.arccos(np.clip(2 * fraction - 1, -1, 1))
        return np.cos(np.outer(angles, np.arange(terms))) @ series[:, :terms]

    def along_boundary(at: Array) -> Array:
        return read(evaluator(system, (system.length,))(0.0, at, *p)[0] + 0 * at)[0]

    if dither.schedule == "r":
        return tuple(Curve.periodic(omega, table, end) for table in read(np.array([r])))
    return (fit_harmonics("the dither along the boundary", along_boundary, omega, np.array([0.0, end]), aim, 33),)


def _harmonics(system: System, p: Array, dither: Dither, i: int, aim: float) -> Array:
    """Those that matter, of shape (inputs, nodes, harmonics). On a string, the input holds the slope's integral too."""
    tables = np.array([table[i] for table in dither.inputs])
    if not np.isfinite(tables).all():
        raise InputError("the dither that was given is not finite; plan it again")
    if len(dither.further) + 1 != system.input_count:
        raise InputError(f"the dither has {len(dither.further) + 1} inputs and the plant {system.input_count}")
    if len(tables) != len(system.inputs):
        kinds = ("real", "complex") if len(tables) == 1 else ("complex", "real")
        raise InputError(f"the dither is {kinds[0]}, but this plant's input is {kinds[1]}; plan one for this plant")
    if system.damper is not None and dither.slope is not None:
        gain = evaluator(system, (system.damper,))(0.0, 0.0, *p)[0]
        rates = 1j * dither.omega[i] * np.arange(1, tables.shape[2])
        tables[0, :, 1:] += gain * dither.slope[i, :, 1:] / rates
    if tables.shape[2] > 2:
        # Drop the highest harmonics while their sum stays within the aim.
        tails = np.abs(tables).max(axis=(0, 1))[::-1].cumsum()
        return tables[..., : max(2, np.count_nonzero(tails > aim))]
    return tables


def checked_times(times: ArrayLike) -> Array:
    """The user's output times."""
    try:
        found = np.array(times, float)
    except (TypeError, ValueError):
        found = np.empty(0)
    increases = found.ndim == 1 and len(found) > 0 and (found[1:] > found[:-1]).all()
    if not (increases and found[0] >= 0 and 0 < found[-1] < np.inf):
        raise InputError("times must be a list of finite times that increase from 0 or later")
    return found

"""How fine a first grid must be. Two levels that are far too coarse, or that step over one feature, would agree."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

import numpy as np

from solvers.parameters import Array, Values, chunks, distinct, size, take
from solvers.runtime.clock import compiling
from solvers.runtime.symbolic import sp
from solvers.system.features import narrowest
from solvers.system.normal_form import System, xi
from solvers.system.waves import spatial_roots

_PLACES = np.array([0.21, 0.53, 0.87])
_SAMPLES = 2**11
_ROUGHEST = 128
"""The most radians that a kink or a singular end counts for, which no number of them would resolve."""
_RADIANS_PER_SPIKE = 0.25
"""A spike need not be resolved by the first grid, only met by its points."""


def wavenumber(system: System, values: Values) -> Array:
    """The largest |κ| of the waves e^{κξ} in the mean and the first harmonic, with the coefficients frozen."""
    roots = spatial_roots(system, values, np.outer(values["omega"], [0, 1j]), _PLACES)
    # The middle value passes over a singular point, such as the centre of a sphere.
    return np.sort(np.abs(roots).max(axis=(2, 3)))[:, 1]


def roughness(system: System, values: Values) -> Array:
    """The radians of a wave that varies as fast as the sharpest function of x in the equations."""
    shapes = _shapes(system)
    if not shapes:
        return np.zeros(size(values))
    first, kinds = distinct(values, system.keys)
    values = take(values, first)
    radians = np.minimum(_SAMPLES * _bend(system, shapes, values) ** 0.25, _ROUGHEST)
    return np.maximum(radians, _RADIANS_PER_SPIKE / narrowest(system, values))[kinds]


def has_kinks(expression: sp.Basic, variables: Iterable[sp.Symbol]) -> bool:
    """Whether an abs, min, max, sign or where in the expression depends on any of the variables."""
    kinks = expression.atoms(sp.Abs, sp.Max, sp.Min, sp.sign, sp.Heaviside, sp.Piecewise)
    return sp.Tuple(*kinks).has(*variables)


def hides_kink(system: System, values: Values, gap: float) -> Array:
    """Whether a coefficient has a kink within `gap` of an end, where no grid's points lie on both sides of it."""
    if not _switches(system):
        return np.zeros(size(values), bool)
    places = np.array([[1e-6 * gap, gap, 1 - gap, 1 - 1e-6 * gap]])
    signs = np.sign(system.evaluate_all(_switches(system), values, {xi.name: places}))
    return np.asarray((signs[..., ::2] != signs[..., 1::2]).any(axis=(0, 2)))


@cache
def _switches(system: System) -> tuple[sp.Expr, ...]:
    """Functions of ξ and the parameters that change sign at the kinks."""
    shapes = sp.Tuple(*_shapes(system))
    switches = {kink.args[0] for kink in shapes.atoms(sp.Abs, sp.sign, sp.Heaviside)}
    switches |= {kink - option for kink in shapes.atoms(sp.Max, sp.Min) for option in kink.args}
    return tuple(sorted(switches, key=str))


def _bend(system: System, shapes: tuple[sp.Expr, ...], values: Values) -> Array:
    """The largest fourth difference of any shape, over that shape's largest value."""
    places = (np.arange(_SAMPLES)[None] + 0.5) / _SAMPLES
    bend = np.zeros(size(values))
    for chunk in chunks(size(values), 2**20 // _SAMPLES):
        samples = system.evaluate_all(shapes, take(values, chunk), {xi.name: places})
        for shape, sampled in zip(shapes, samples, strict=True):
            # An exponential has no unit, so one that is tiny throughout is the far tail of something.
            largest = np.maximum(np.abs(sampled).max(axis=1), 1e-8 * isinstance(shape, sp.exp))
            with np.errstate(all="ignore"):
                bend[chunk] = np.fmax(bend[chunk], np.abs(np.diff(sampled, 4)).max(axis=1) / largest)
    return bend


@cache
@compiling()
def _shapes(system: System) -> tuple[sp.Expr, ...]:
    """The functions of ξ and the parameters that the equations hold, other than polynomials and 1/ξⁿ."""
    shapes = set()
    pending = list(system.equations)
    while pending:
        part = pending.pop()
        if not part.has(xi):
            continue
        if part.has(*system.terms) or part.is_Add or not isinstance(part, sp.Expr):
            pending.extend(part.args)
        elif not sp.expand_mul(part * xi**4).is_polynomial(xi):
            shapes.add(part)
    return tuple(sorted(shapes, key=str))

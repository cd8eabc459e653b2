"""How large the unknowns and the rows of a problem are, so that a network sees only numbers near 1."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solvers.algebra import solve_each
from solvers.parameters import Array, Values, distinct, size, take
from solvers.planning.steady import Rest, steady_state
from solvers.plant.notation import symbol, t
from solvers.system.discretisation import Discretisation, discretise
from solvers.system.normal_form import System, xi
from solvers.system.scales import Scales, coefficients, scales, uniform_state
from solvers.system.waves import spatial_roots

if TYPE_CHECKING:
    from jaxtyping import Float, Inexact, Shaped

_REST_TERMS = 6
"""Of the polynomial that stands for the state of rest."""
_GRID_POINTS = 32
"""Of the coarse grid on which the state of rest and the linearised swing are solved for."""
_PLACES = np.linspace(0, 1, 33)
"""The ξ at which profiles are fitted."""
_POWERS = _PLACES ** np.arange(_REST_TERMS)[:, None]
_MIDDLE = np.array([0.5])
_MOST_GROWTH = 40.0
_LEAST_SHARE = 1e-3
"""Of its natural size: what is allowed for an unknown that the linearised input does not move."""

_THIN = 16.0
"""A wave is a boundary layer if it decays at least this fast in ξ, and four times as fast as it turns."""


class Scaling(NamedTuple):
    """The sizes of the unknowns and the rows of a `System`: numbers, or the symbols of `placeholders`.

    An unknown is about rest(ξ) + (swing + drift)·exp(growth·ξ)·(a number near 1).

    Attributes:
        rest: the coefficients of a polynomial in ξ near the state of rest.
        swing: the size at ξ = 0 of the motion that the input causes.
        drift: the size of what `rest` leaves of the mean.
        rows: the size at ξ = 0 of the swing's largest term in each row.
        radians: the phase that the swing gains across a layer.
        boundary_layers: the rates in ξ at which the boundary layers at ξ = 0 and ξ = 1 decay; 0 without one.
    """

    rest: Shaped[Array, "members unknowns powers"]
    swing: Shaped[Array, "members unknowns"]
    drift: Shaped[Array, "members unknowns"]
    growth: Shaped[Array, "members unknowns"]
    rows: Shaped[Array, "members rows"]
    radians: Shaped[Array, " members"]
    boundary_layers: Shaped[Array, "members 2"]

    def subset(self, members: Array) -> Scaling:
        return Scaling(*(array[members] for array in self))

    def table(self) -> Shaped[Array, "members numbers"]:
        """All numbers of each member in one row."""
        return np.hstack([array.reshape(len(array), -1) for array in self])


@cache
def placeholders(system: System) -> Scaling:
    """A `Scaling` of one member whose entries are symbols, for use in formulas."""
    count = system.unknown_count

    def named(name: str, *shape: int) -> Array:
        return np.array([symbol(f"{name} {index}") for index in np.ndindex(shape)], object).reshape(1, *shape)

    return Scaling(
        rest=named("rest", count, _REST_TERMS),
        swing=named("swing", count),
        drift=named("drift", count),
        growth=named("growth", count),
        rows=named("rows", len(system.rows)),
        radians=named("radians"),
        boundary_layers=named("boundary_layers", 2),
    )


def periodic_scaling(system: System, values: Values) -> Scaling:
    """For the motion with the output at r + a sin ωt."""
    return _one_by_one(_periodic, system, values)


def forward_scaling(system: System, values: Values) -> Scaling:
    """For the response to the input a sin ωt. Sources and constants, such as an ambient temperature, add a drift."""
    return _one_by_one(_forward, system, {**values, "r": values.get("front", np.zeros(size(values)))})


def _one_by_one(scale: Callable[[System, Values], Scaling], system: System, values: Values) -> Scaling:
    """Training amplifies the last bit of a scale, so that bit must not depend on who else is in the batch."""
    first, kinds = distinct(values, values.keys() & {*system.keys, "omega", "a", "r", "horizon"})
    with np.errstate(all="ignore"):
        each = [scale(system, take(values, [member])) for member in first]
    return Scaling(*(np.concatenate(arrays)[kinds] for arrays in zip(*each, strict=True)))


def _periodic(system: System, values: Values) -> Scaling:
    natural = scales(system, values)
    swing = values["a"][:, None] * natural.unknowns
    growth = np.zeros_like(swing)
    boundary_layers = np.zeros((size(values), 2))
    # The κ for which exp(κξ + iωt) solves the linearised equations, of shape (members, roots).
    roots = spatial_roots(system, values, 1j * values["omega"][:, None], _MIDDLE)[:, 0, 0]
    survey = _survey(system, values, natural)

    if system.scalar:
        # From the data at x = 0 the field turns with its slower root, and grows with the larger real part.
        integrals = sum(not field.name for field in system.fields)
        # Each integral, which is a field without a name, adds a root at zero.
        slowest = np.sort(np.abs(roots))[:, integrals : integrals + len(system.layers)]
        radians = slowest.sum(axis=1)
        growth[:, 0] = np.clip(roots.real.max(axis=1), 0, _MOST_GROWTH)
    else:
        thin = np.abs(roots.real) > np.maximum(_THIN, 4 * np.abs(roots.imag))
        radians = np.where(thin, 0, np.abs(roots)).max(axis=1)
        rates = np.where(thin, roots.real, 0)
        boundary_layers = np.stack([-rates, rates], axis=1).max(axis=2).clip(min=0)
        # The swing and its growth are the intercept and the slope of a line through the logarithm of the amplitude.
        line = np.log(np.fmax(survey.amplitudes, swing[..., None])) @ _fit(2)
        swing = np.exp(line[..., 0])
        growth = line[..., 1]

    rest = survey.at_rest @ _fit(_REST_TERMS)
    misfit = np.abs(survey.at_rest - rest @ _POWERS)
    drift = (misfit * np.exp(-growth[..., None] * _PLACES)).max(axis=2)
    rows = _row_sizes(system, values, swing, growth, radians)
    return Scaling(rest, swing, drift, growth, rows, radians, boundary_layers)


def _forward(system: System, values: Values) -> Scaling:
    natural = scales(system, values)
    swing = values["a"][:, None] * natural.unknowns / natural.unknowns[:, system.first_input, None]
    if not system.scalar:
        swing = np.fmax(_forced_swing(system, values, natural), _LEAST_SHARE * swing)
    # What is left of an equation or a condition when all unknowns are zero is its source.
    at_zero = {xi.name: _PLACES[None, 1:], **{name.name: np.zeros((1, 1)) for name in (t, *system.terms)}}
    left_over = system.evaluate_all(system.rows[: -len(system.outputs)], values, at_zero)
    sources = np.abs(left_over).mean(axis=2).T
    in_output_units = np.nan_to_num(sources / natural.rows[:, : sources.shape[1]], posinf=0).max(axis=1)
    drift = in_output_units[:, None] * natural.unknowns
    growth = np.zeros_like(swing)
    radians = np.ones(size(values))
    rows = _row_sizes(system, values, swing + drift, growth, radians)
    rest = np.zeros((*swing.shape, _REST_TERMS))
    return Scaling(rest, swing, drift, growth, rows, radians, np.zeros((size(values), 2)))


@cache
def _fit(terms: int) -> Array:
    """The matrix from values at `_PLACES` to the coefficients of their least-squares polynomial."""
    return np.linalg.pinv(_POWERS[:terms])


class _CoarseProfiles(NamedTuple):
    """The state of rest and the amplitude of the linearised swing, at `_PLACES`."""

    at_rest: Float[Array, "members unknowns places"]
    amplitudes: Float[Array, "members unknowns places"]


def _survey(system: System, values: Values, natural: Scales) -> _CoarseProfiles:
    """Solve on a coarse grid. A scalar plant needs no amplitudes, and where the grid fails they are NaN."""
    shape = (size(values), system.unknown_count, len(_PLACES))
    unknown = np.full(shape, np.nan)
    if system.scalar and system.homogeneous and not values["r"].any():
        return _CoarseProfiles(np.zeros(shape), unknown)
    grid = discretise(system, _GRID_POINTS)
    rest = steady_state(grid, values)
    at_rest = _profiles(grid, rest.y, rest.inputs)
    if not np.isfinite(at_rest).all():
        return _CoarseProfiles(np.broadcast_to(uniform_state(system, values)[..., None], shape), unknown)
    return _CoarseProfiles(at_rest, unknown if system.scalar else np.abs(_linear_swing(grid, values, natural, rest)))


def _linear_swing(grid: Discretisation, values: Values, natural: Scales, rest: Rest) -> Array:
    """The profiles that make the output a·exp(iωt). The outputs are known, so the inputs take their place."""
    known = grid.outputs.start
    linear = grid.linearise(values, rest.y, rest.inputs)
    units = np.hstack([grid.units(natural)[:, :known], natural.unknowns[:, grid.system.first_input :]])
    pencil = linear.by_state + 1j * values["omega"][:, None, None] * linear.by_rate
    matrix = np.concatenate([pencil[..., :known], linear.by_input], axis=2)
    response = _solve_in_units(matrix, -values["a"][:, None] * pencil[..., known], units)
    return _profiles(grid, response[:, :known], response[:, known:])


def _forced_swing(system: System, values: Values, natural: Scales) -> Array:
    """Each unknown's largest linear response to the input a·exp(st). With Re s = 1/horizon, resonances stay bounded."""
    grid = discretise(system, _GRID_POINTS)
    linear = grid.linearise(values)
    s = 1j * values["omega"] + 1 / values["horizon"]
    pencil = linear.by_state + s[:, None, None] * linear.by_rate
    response = _solve_in_units(pencil, -values["a"][:, None] * linear.by_input[..., 0], grid.units(natural))
    inputs = np.outer(values["a"], np.ones(len(system.inputs)))
    return np.abs(_profiles(grid, response, inputs)).max(axis=2)


def _solve_in_units(matrix: Array, right: Array, units: Array) -> Array:
    """Solve each member's system with its columns in natural units, and each row divided by its largest entry."""
    scaled = matrix * units[:, None]
    largest = np.abs(scaled).max(axis=2, keepdims=True)
    return solve_each(scaled / largest, right[..., None] / largest)[..., 0] * units


def _profiles(grid: Discretisation, y: Array, inputs: Array) -> Inexact[Array, "members unknowns places"]:
    """Each unknown at `_PLACES`."""
    count = len(grid.system.fields)
    along = [grid.basis(field, _PLACES) @ y[:, grid.blocks[field], None] for field in range(count)]
    lumped = np.hstack([*(y[:, block] for block in grid.blocks[count:]), inputs])
    fields = np.concatenate(along, axis=2).swapaxes(1, 2)
    constants = lumped[..., None].repeat(len(_PLACES), axis=2)
    return np.hstack([fields, constants])


def _row_sizes(system: System, values: Values, swing: Array, growth: Array, radians: Array) -> Array:
    """The largest term of each row, with its coefficient taken in the middle of the layer."""
    rows = np.zeros((size(values), len(system.rows)))
    for (row, term, _), coefficient in zip(system.partials, coefficients(system, values, _MIDDLE), strict=True):
        # An equation's envelope is divided out point by point. A point value is taken where it stands.
        place = 0.0 if term.place is None else system.evaluate(term.place, values)
        unknown = swing[:, term.unknown] * np.exp(growth[:, term.unknown] * place)
        derivatives = np.maximum(radians, 1) ** term.in_x * values["omega"] ** term.in_t
        rows[:, row] = np.fmax(rows[:, row], np.abs(coefficient[:, 0]) * unknown * derivatives)
    return np.where((rows > 0) & (rows < np.inf), rows, 1.0)

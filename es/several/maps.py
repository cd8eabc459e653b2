"""Maps of several variables: the built-in quadratic with its matrix H, and a user's function."""

from __future__ import annotations

import ctypes
import inspect
import math
import numbers
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from es.laws import equations
from es.objective import Objective, OwnObjective, TabulatedObjective, value_or_nan
from es.several import optimum as search
from es.several.optimum import Optimum
from solvers.algebra import applied
from solvers.parameters import NON_ZERO, REAL, Array, Parameter, Values, chunks, distinct
from solvers.plant.notation import symbol
from solvers.runtime.own_functions import own_address
from solvers.runtime.symbolic import sp
from solvers.runtime.vectors import WIDTH
from solvers.several.settings import by_input, indexed, pairs, per_input, shared_and_each
from solvers.several.tuning import quadratic_scales
from solvers.status import InputError, Verdicts
from solvers.tuning import SEARCH_PER_AMPLITUDE

_CHUNK = 256

_SIGNATURE = "void(CPointer(float64), CPointer(float64), CPointer(float64), intp)"
_ROUTINE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_ssize_t)
_ON_LANES = """
@jitted
def guarded(point):
    try:
        return float(function({arguments})) if np.isfinite(point.sum()) else np.nan
    except Exception:
        return np.nan

def routine(inputs, outputs, numbers, blocks):
    point = np.empty({count})
    for block in range(blocks):
        for lane in range({width}):
            for i in range({count}):
                point[i] = inputs[(block * {count} + i) * {width} + lane]
            outputs[block * {width} + lane] = guarded(point)
"""


class ScaledHessian(NamedTuple):
    """The size of a Hessian's diagonal, and the eigenvalues that it has where that is 1. No unit is left in those.

    Both have the shape (members, inputs), and the eigenvalues increase.
    """

    diagonal: Array
    eigenvalues: Array


def in_own_units(hessian: Array) -> ScaledHessian:
    diagonal = np.abs(np.diagonal(hessian, axis1=1, axis2=2))
    scaled = hessian / np.sqrt(diagonal[:, None]) / np.sqrt(diagonal[..., None])
    is_known = np.isfinite(scaled).all(axis=(1, 2), keepdims=True)
    eigenvalues = np.linalg.eigvalsh(np.where(is_known, scaled, 0))
    return ScaledHessian(diagonal, np.where(is_known[:, 0], eigenvalues, np.nan))


class QuadraticMap:
    """y = y* + eᵀHe/2 with e = Θ − Θ*.

    Attributes:
        expression: y in the symbols of the outputs and the parameters. A map without one is called at its `address`.
    """

    address = 0

    def __init__(self, count: int) -> None:
        self.count = count

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        curvature, place, level = (p for p in Objective.parameters if p.name in ("H", "Theta_star", "y_star"))
        entries = (
            Parameter(
                indexed("H", i, j),
                curvature.default if i == j else 0.0,
                f"entry ({i + 1}, {j + 1}) of the map's Hessian",
                NON_ZERO if i == j else REAL,
                scope="map",
            )
            for i, j in pairs(self.count)
        )
        return (*entries, *shared_and_each(place, self.count), level)

    @cached_property
    def expression(self) -> sp.Expr | None:
        every = range(self.count)
        error = [equations.indexed("Theta", [i + 1], self.count) - symbol(indexed("Theta_star", i)) for i in every]
        # Only the upper half of H is stated, so an entry off the diagonal counts twice.
        rows = (sum(symbol(indexed("H", i, j)) / (1 + (i == j)) * error[j] for j in every[i:]) for i in every)
        return symbol("y_star") + sum(own * row for own, row in zip(error, rows, strict=True))

    def at(self, values: Values, points: Array) -> Array:
        """y at one point for each member."""
        place, level, hessian = self.optimum(values, points)
        return np.asarray(level + np.vecdot(points - place, applied(hessian, points - place)) / 2)

    def sense(self, values: Values) -> Array:
        """+1 where a maximum is sought and −1 for a minimum."""
        return -np.sign(values[indexed("H", 0, 0)])

    def optimum(self, values: Values, near: Array) -> Optimum:
        """The optimum to which a loop is drawn from Θ = `near`, of shape (members, inputs)."""
        hessian = np.empty((len(near), self.count, self.count))
        for i, j in pairs(self.count):
            hessian[:, i, j] = hessian[:, j, i] = values[indexed("H", i, j)]
        return Optimum(per_input(values, "Theta_star", self.count), values["y_star"], hessian)

    def amplitudes(self, values: Values) -> Array:
        """The dither's amplitudes that suit the search from `Theta_0`."""
        start = per_input(values, "Theta_0", self.count)
        place, _, hessian = self.optimum(values, start)
        return quadratic_scales(start, place, hessian) / SEARCH_PER_AMPLITUDE

    def check(self, values: Values, verdicts: Verdicts) -> None:
        """Refuse the members whose map has no optimum to seek."""
        hessian = self.optimum(values, per_input(values, "Theta_0", self.count)).hessian
        weakest = in_own_units(-self.sense(values)[:, None, None] * hessian).eigenvalues[:, 0]
        verdicts.refuse(
            ~(weakest > 1e-12),
            "the map has a saddle or a ridge, and no optimum: H must be negative definite for a maximum, or positive "
            "definite for a minimum; make H_12 and the other entries off its diagonal smaller",
        )

    def chosen(self, values: Values, found: Optimum) -> dict[str, Array]:
        """What had to be found out about the map, as columns for the rows."""
        return {}


class OwnMap(QuadraticMap):
    """A Python function of an array of the outputs, or of each output in turn. Where it raises, y is NaN."""

    expression = None

    def __init__(self, objective: OwnObjective, count: int) -> None:
        super().__init__(count)
        self.name = objective.name
        # For one input, a function of two arguments would take the time, so this is the function as it was stated.
        self.function = objective.stated
        self.parameters = tuple(parameter for parameter in objective.parameters if parameter.name == "maximise")
        self.takes_each = _takes_each(self.function, self.name, count)

    def _call(self, point: Array) -> object:
        return self.function(*point.tolist()) if self.takes_each else self.function(point.copy())

    def _value(self, point: Array) -> float:
        return value_or_nan(self._call, point) if np.isfinite(point).all() else np.nan

    @cached_property
    def _routine(self) -> Any:
        """The function as `vectors.call` takes it.

        What Numba cannot compile, such as a call into SciPy, stays a Python call, which is far slower.
        """
        arguments = ", ".join(f"point[{i}]" for i in range(self.count)) if self.takes_each else "point"
        wrapper = _ON_LANES.format(arguments=arguments, count=self.count, width=WIDTH)
        return _ROUTINE(own_address(self.function, wrapper, _SIGNATURE) or self._in_python)

    def _in_python(self, inputs: int, outputs: int, _: int, blocks: int) -> None:
        rows = np.ctypeslib.as_array((ctypes.c_double * (blocks * self.count * WIDTH)).from_address(inputs))
        points = list(map(tuple, rows.reshape(blocks, self.count, WIDTH).mT.reshape(-1, self.count).tolist()))
        # The spare lanes of a small batch repeat its last member.
        found = {point: self._value(np.array(point)) for point in set(points)}
        (ctypes.c_double * len(points)).from_address(outputs)[:] = [found[point] for point in points]

    @property
    def address(self) -> int:  # type: ignore[override]
        return ctypes.cast(self._routine, ctypes.c_void_p).value or 0

    def at(self, values: Values, points: Array) -> Array:
        return self.heights(points)

    def heights(self, points: Array) -> Array:
        """y at points of any shape, with the outputs along the last axis."""
        flat = points.reshape(-1, self.count)
        blocks = math.ceil(len(flat) / WIDTH)
        lanes = np.resize(flat, (blocks, WIDTH, self.count))
        rows = np.ascontiguousarray(lanes.mT, float)
        found = np.empty(len(lanes) * WIDTH)
        self._routine(rows.ctypes.data, found.ctypes.data, 0, len(rows))
        return found[: len(flat)].reshape(points.shape[:-1])

    def _for_distinct(self, find: Callable[..., Sequence[Array]], *tables: Array) -> list[Array]:
        """The arrays that `find(heights, *tables)` returns, computed once for each distinct member."""
        columns = {str(number): column for number, column in enumerate(np.column_stack(tables).T)}
        first, kinds = distinct(columns, columns)
        with np.errstate(all="ignore"):
            pieces = [find(self.heights, *(t[first[own]] for t in tables)) for own in chunks(len(first), _CHUNK)]
        return [np.concatenate(parts)[kinds] for parts in zip(*pieces, strict=True)]

    def sense(self, values: Values) -> Array:
        sense = 2 * values["maximise"] - 1
        if np.isnan(sense).any():
            (natural,) = self._for_distinct(_natural_sense, per_input(values, "Theta_0", self.count))
            sense = np.where(np.isnan(sense), natural, sense)
        return sense

    def optimum(self, values: Values, near: Array) -> Optimum:
        a = per_input(values, "a", self.count)
        # Loops of one amplitude that are close together share a climb.
        rounded = np.round(32 * near / a) * a / 32
        return Optimum(*self._for_distinct(search.reached, rounded, a, self.sense(values)))

    def amplitudes(self, values: Values) -> Array:
        start = per_input(values, "Theta_0", self.count)
        return self._for_distinct(lambda *given: [search.amplitudes(*given)], start, self.sense(values))[0]

    def check(self, values: Values, verdicts: Verdicts) -> None:
        start = per_input(values, "Theta_0", self.count)
        failing = ~np.isfinite(self.heights(start))
        if failing.all():
            self._explain_failure(start[0])
        verdicts.refuse(failing, f"the objective {self.name} is not finite at Theta_0; start where it is")

    def _explain_failure(self, point: Array) -> None:
        try:
            with np.errstate(all="ignore"):
                result = self._call(point)
        except Exception as error:
            raise InputError(
                f"the objective {self.name} fails for the {self.count} outputs {point.tolist()}: "
                f"{type(error).__name__}: {error}"
            ) from None
        if not isinstance(result, numbers.Real):
            raise InputError(f"the objective {self.name} returns {result!r:.80}, but it must return one number")

    def chosen(self, values: Values, found: Optimum) -> dict[str, Array]:
        entries = {indexed("H", i, j): found.hessian[:, i, j] for i, j in pairs(self.count)}
        return {**by_input("Theta_star", found.place), "y_star": found.value, **entries}


def _natural_sense(heights: search.Heights, start: Array) -> list[Array]:
    """The kind of the nearer optimum. Without any, it is a maximum, and the member is refused later."""
    steps = []
    places = []
    for sense in (np.ones(len(start)), -np.ones(len(start))):
        steps.append(search.first_steps(heights, start, sense))
        places.append(search.reached(heights, start, steps[-1] / 4, sense).place)
    distances = np.linalg.norm((np.array(places) - start) / np.fmin(*steps), axis=2)
    to_peak, to_pit = np.nan_to_num(distances, nan=np.inf)
    return [np.where(to_pit < to_peak, -1.0, 1.0)]


def _takes_each(function: Callable[..., float], name: str, count: int) -> bool:
    """Whether the function has one argument for each output, and not one array of them."""
    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return False
    needed = [p.name for p in listed if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if len(needed) > 1 and (len(needed) != count or "t" in needed):
        raise InputError(
            f"the objective {name} takes ({', '.join(needed)}), but with {count} inputs a map takes one array of the "
            f"{count} outputs, or each of them, and no time"
        )
    return len(needed) > 1


@lru_cache(maxsize=64)
def map_of(objective: Objective, count: int) -> QuadraticMap:
    """A loaded objective as a map of so many variables."""
    if isinstance(objective, TabulatedObjective):
        raise InputError(
            f"the table {objective.name} is a map of one variable, but the plant has {count} inputs; "
            "give a function, which may interpolate your measurements"
        )
    return OwnMap(objective, count) if isinstance(objective, OwnObjective) else QuadraticMap(count)

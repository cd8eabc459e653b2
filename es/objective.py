"""The map y = Q(Θ) whose extremum the loop seeks: the built-in polynomial, or the user's function or table."""

from __future__ import annotations

import ctypes
import inspect
import math
import numbers
from collections.abc import Callable, Collection
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from es import optima
from es.averaged_map import Optimum
from es.extrema import Extent, Extrema
from solvers.forward.samples import MAP_TABLE, Samples, read_samples
from solvers.parameters import NON_ZERO, SWITCH, Array, Parameter, Values, in_scope
from solvers.plant.loading import cached_by_source, is_python_file, read_source, run_source
from solvers.plant.notation import symbol
from solvers.runtime.codegen import kernel
from solvers.runtime.own_functions import own_address
from solvers.runtime.symbolic import sp
from solvers.runtime.vectors import returned_by
from solvers.status import InputError, Status, Verdicts
from solvers.system.watching import function_landmarks
from solvers.tuning import SEARCH_PER_AMPLITUDE, USUAL_OPTIMUM, search_scale

Theta = symbol("Theta")
_error = Theta - symbol("Theta_star")

_Recipe = tuple[Callable[..., object], tuple[object, ...]]
"""How a map is rebuilt in another process, such as a sweep's worker: a function and its arguments."""


class Objective:
    """The built-in map, y = y* + H e²/2 + Q₃ e³/6 with e = Θ − Θ*.

    Attributes:
        expression: y in `Theta` and the parameters. A map without one is called through its `address`.
        timed: whether the function at that address takes t after Θ.
        has_corners: whether the map is known to have corners, as a table has at each of its points.
        source: text that changes whenever the map does.
    """

    name = "quadratic"
    source = ""
    address = 0
    timed = False
    has_corners = False
    expression: sp.Expr | None = symbol("y_star") + _error**2 * (symbol("H") / 2 + symbol("Q3") / 6 * _error)
    parameters: tuple[Parameter, ...] = in_scope(
        "map",
        (
            Parameter("H", -2.0, "curvature of the map: negative at a maximum, positive at a minimum", NON_ZERO),
            Parameter("Theta_star", USUAL_OPTIMUM, "where the map has its optimum"),
            Parameter("y_star", 5.0, "the map's value at its optimum"),
            Parameter("Q3", 0.0, "third derivative of the map"),
        ),
    )

    def at(self, values: Values, places: Array) -> Array:
        """y at values of Θ of shape (members, places)."""
        error = places - values["Theta_star"][:, None]
        return values["y_star"][:, None] + error**2 * (values["H"][:, None] / 2 + values["Q3"][:, None] / 6 * error)

    def sense(self, values: Values) -> Array:
        """+1 where a maximum is sought and −1 for a minimum: all that the controller knows of the map."""
        return -np.sign(values["H"])

    def optimum(self, values: Values, near: Array) -> dict[str, Array]:
        """`Theta_star`, `y_star` and `H` of the optimum to which a loop is drawn from Θ = `near`."""
        return {name: values[name] for name in ("Theta_star", "y_star", "H")}

    def amplitude(self, values: Values) -> Array:
        """The dither's amplitude that suits the search from `Theta_0`."""
        return search_scale(values["Theta_0"], values["Theta_star"]) / SEARCH_PER_AMPLITUDE

    def followed(self, values: Values, start: Array, times: Array) -> tuple[Array, Array]:
        """Θ* and y* at `times` of shape (members, times), for the optimum that is first at `start`. Without drift."""
        return np.broadcast_to(start[:, None], times.shape), np.zeros(times.shape)

    def check_start(self, values: Values, verdicts: Verdicts) -> None:
        """Refuse the members that start where the map is not known."""

    def compare(self, values: Values, end: Array, verdicts: Verdicts) -> dict[str, Array]:
        """Columns on the best optimum, for loops that came to `end`. One at a lesser optimum is told so."""
        return {}

    def chosen(self, values: Values, near: Array) -> dict[str, Array]:
        """What had to be found out about the map, as columns for the rows."""
        return {}


GUARDED = """
def routine({arguments}):
    try:
        return float(function({arguments}))
    except Exception:
        return np.nan
"""
"""A user's function as it is compiled."""


class OwnObjective(Objective):
    """A Python function of one number. Where it raises an exception, y is NaN."""

    expression = None
    _ends: Array = np.empty(0)
    parameters = (Parameter("maximise", np.nan, "1 seeks a maximum of the map and 0 a minimum", SWITCH, scope="map"),)

    def __init__(self, function: Callable[[float], float], name: str, text: str | None = None) -> None:
        """`text` is that of the file which defines the function, if it came from one."""
        self.function = function
        self.name = name
        self._text = text
        self.stated: Callable[..., float] = function
        self._survey = lru_cache(maxsize=8)(self._surveyed)

    @cached_property
    def source(self) -> str:  # type: ignore[override]
        if self._text is not None:
            return self._text
        # An importable function pickles by its name alone, so its module's text is needed too.
        path = Path(getattr(inspect.getmodule(self.stated), "__file__", None) or "")
        return self._pickled().hex() + (read_source(path) if path.suffix == ".py" and path.is_file() else "")

    def _pickled(self) -> bytes:
        import cloudpickle

        return bytes(cloudpickle.dumps(self.stated))

    def __reduce__(self) -> _Recipe:
        if self._text is not None:
            return _from_source, (self.name, self._text)
        return _from_pickle, (self.name, self._pickled())

    def _value(self, at: float) -> float:
        return value_or_nan(self.function, at)

    @cached_property
    def _compiled(self) -> int | None:
        return own_address(self.function, GUARDED.format(arguments="at"), "float64(float64)")

    @cached_property
    def _in_python(self) -> Any:
        return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(self._value)

    @property
    def address(self) -> int:  # type: ignore[override]
        """What Numba cannot compile, such as a call into SciPy, stays a Python call, which is far slower."""
        return self._compiled or ctypes.cast(self._in_python, ctypes.c_void_p).value or 0

    def _heights(self, places: Array) -> Array:
        flat = np.array(places, float).ravel()
        if self._compiled:
            _apply(self._compiled, flat)
            return flat.reshape(places.shape)
        return np.reshape([np.nan if math.isnan(at) else self._value(at) for at in flat.tolist()], places.shape)

    def _surveyed(self, extent: Extent) -> Extrema:
        points = extent.points()
        found = Extrema.of(self._heights, extent.with_landmarks(points, function_landmarks(self.function, points)))
        if len(found.tops):
            return found
        if np.isnan(found.heights).all():
            try:
                result = self.function(extent.centre)
            except Exception as error:
                raise InputError(f"the objective {self.name} fails: {type(error).__name__}: {error}") from None
            if not isinstance(result, numbers.Real):
                raise InputError(f"the objective {self.name} returns {result!r}, but it must return a number")
        raise InputError(
            f"the objective {self.name} has no maximum or minimum to seek within {extent.farthest:.3g} of "
            f"Theta_0={extent.centre:g}; if it has one, start nearer to it, with an amplitude a of its scale"
        )

    def _extrema(self, values: Values) -> Extrema:
        return self._survey(Extent.of(values["Theta_0"], values["a"]))

    def at(self, values: Values, places: Array) -> Array:
        return self._heights(places)

    @np.errstate(all="ignore")
    def sense(self, values: Values) -> Array:
        sense = 2 * values["maximise"] - 1
        if np.isnan(sense).any():
            sense = np.where(np.isnan(sense), self._extrema(values).natural_sense(values["Theta_0"]), sense)
        return sense

    @np.errstate(all="ignore")
    def _reached(self, values: Values, near: Array) -> Optimum:
        return optima.reached(self._extrema(values), near, values["a"], self.sense(values))

    def optimum(self, values: Values, near: Array) -> dict[str, Array]:
        found = self._reached(values, near)
        return {"Theta_star": found.place, "y_star": found.value, "H": found.curvature}

    @np.errstate(all="ignore")
    def amplitude(self, values: Values) -> Array:
        return optima.amplitude(self._extrema(values), values["Theta_0"], self.sense(values))

    def chosen(self, values: Values, near: Array) -> dict[str, Array]:
        return {"maximise": (self.sense(values) + 1) / 2, **self.optimum(values, near)}

    @np.errstate(all="ignore")
    def compare(self, values: Values, end: Array, verdicts: Verdicts) -> dict[str, Array]:
        own = self._reached(values, end)
        sense = self.sense(values)
        best = optima.best_of_all(self._extrema(values), own, values["a"], sense, self._ends)

        def local(i: int) -> str:
            kind, better = ("peak", "higher") if sense[i] > 0 else ("minimum", "lower")
            return (
                f"the {kind} is local: the map is {better} at Theta={best.place[i]:.7g} (y={best.value[i]:.5g} "
                f"against {own.value[i]:.5g}); start nearer to that, or raise a"
            )

        verdicts.remark((np.abs(best.place - own.place) > 0) & (verdicts.status != Status.DIVERGED.value), local)
        return {"Theta_best": best.place, "y_best": best.value}


class TabulatedObjective(OwnObjective):
    """Measured values, joined by straight lines. Beyond each end the map keeps the value that it has there."""

    has_corners = True

    def __init__(self, table: Samples, name: str) -> None:
        points = table.points
        heights = table.values

        def interpolated(at: float) -> float:
            inside = min(max(at, points[0]), points[-1])
            right = min(np.searchsorted(points, inside, side="right"), len(points) - 1)
            share = (inside - points[right - 1]) / (points[right] - points[right - 1])
            return float(heights[right - 1] + share * (heights[right] - heights[right - 1]))

        super().__init__(interpolated, name, (points.tobytes() + heights.tobytes()).hex())
        self._table = table
        self._ends = points[[0, -1]]
        self._knots = Extrema.of(self._heights, points)
        if not len(self._knots.tops):
            raise InputError(f"{table.name} has no maximum or minimum between its ends; extend it past the optimum")

    def __reduce__(self) -> _Recipe:
        return TabulatedObjective, (self._table, self.name)

    def _heights(self, places: Array) -> Array:
        return np.asarray(np.interp(places, self._table.points, self._table.values))

    def _extrema(self, values: Values) -> Extrema:
        return self._knots

    def check_start(self, values: Values, verdicts: Verdicts) -> None:
        start = values["Theta_0"]
        low, high = self._ends
        verdicts.refuse(
            (start < low) | (start > high),
            lambda i: f"Theta_0={start[i]:g} is outside {self._table.name}; start between {low:g} and {high:g}",
        )


MapLike = Objective | Callable[..., float] | tuple[ArrayLike, ArrayLike] | str | Path | None

QUADRATIC = Objective()


@kernel
def _apply(function: int, places: Array) -> None:
    """Replace each place by the value there of the C function at this address."""
    for i in range(len(places)):
        if not np.isnan(places[i]):
            places[i] = returned_by(function, places[i])


def value_or_nan(function: Callable[..., Any], at: object) -> float:
    """A user's map at one place, or NaN where it fails."""
    try:
        with np.errstate(all="ignore"):
            return float(function(at))
    except Exception:
        return np.nan


def _takes_time(function: Callable[..., float]) -> bool:
    """Whether a function needs a second argument, or names it t."""
    try:
        _, second, *_ = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # It has no signature, or fewer arguments.
        return False
    is_positional = second.kind <= second.POSITIONAL_OR_KEYWORD
    return is_positional and (second.default is second.empty or second.name == "t")


def _own(function: Callable[..., float], name: str, text: str | None = None) -> OwnObjective:
    if not _takes_time(function):
        return OwnObjective(function, name, text)
    from es.moving_map import MovingObjective

    return MovingObjective(function, name, text)


def load_objective(objective: MapLike) -> Objective:
    """The built-in map for None; a function, or a `.py` file that defines one; a pair (Θ, y), or a CSV file of them."""
    if objective is None or isinstance(objective, Objective):
        return objective or QUADRATIC
    if callable(objective):
        return _own(objective, getattr(objective, "__name__", type(objective).__name__))
    if not isinstance(objective, str | Path):
        if not isinstance(objective, Collection) or len(objective) != 2:
            raise InputError("the objective must be a function, a file, or a pair of arrays: (Theta, y)")
        places, heights = objective
        return TabulatedObjective(Samples.of(places, heights, "the objective's table", ordered=False), "table")
    name = str(objective)
    if name == QUADRATIC.name:
        return QUADRATIC
    if name.lower().endswith((".csv", ".tsv", ".txt", ".dat")):
        return TabulatedObjective(read_samples(name, MAP_TABLE), name)
    if not is_python_file(name):
        raise InputError(f"the objective {name!r} is neither a .py file that defines a function nor a .csv table")
    return _from_source(name, read_source(Path(name)))


@cached_by_source
def _from_source(name: str, source: str) -> Objective:
    defined = run_source(name, source)
    own = [f for f in defined.values() if inspect.isfunction(f) and f.__code__.co_filename == name]
    function = defined.get("objective", own[0] if len(own) == 1 else None)
    if not callable(function):
        raise InputError(f"{name} must define the map as a function: def objective(Theta): ...")
    return _own(function, name, source)


def _from_pickle(name: str, pickled: bytes) -> Objective:
    import cloudpickle

    return _own(cloudpickle.loads(pickled), name)

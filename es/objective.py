"""The map y = Q(Θ) whose extremum the loop seeks: the built-in polynomial, or the user's own function."""

from __future__ import annotations

import ctypes
import inspect
import numbers
import warnings
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
import sympy as sp

from es.extrema import Extrema
from solvers.parameters import NON_ZERO, SWITCH, Array, Parameter, Values, in_scope, size
from solvers.plant.loading import cached_by_source, read_source, run_source
from solvers.plant.notation import symbol
from solvers.runtime.clock import compiling
from solvers.status import InputError
from solvers.tuning import USUAL_OPTIMUM

Theta = symbol("Theta")
_error = Theta - symbol("Theta_star")


class Objective:
    """The built-in map, y = y* + H e²/2 + Q₃ e³/6 with e = Θ − Θ*.

    Attributes:
        expression: y in `Theta` and the parameters. A map without one is called through its `address`.
        source: text that changes whenever the map does.
    """

    name = "quadratic"
    source = ""
    address = 0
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
        """`Theta_star`, `y_star` and `H` of the sought kind of extremum that is nearest to Θ = `near`."""
        return {name: values[name] for name in ("Theta_star", "y_star", "H")}

    def curvature(self, values: Values) -> Array:
        """|H| at the optimum nearest to the start."""
        return np.asarray(np.abs(values["H"]))

    def chosen(self, values: Values, near: Array) -> dict[str, Array]:
        """What had to be found out about the map, as columns for the rows."""
        return {}


class OwnObjective(Objective):
    """A Python function of one number. Where it raises an exception, y is NaN."""

    expression = None
    parameters = (Parameter("maximise", np.nan, "1 seeks a maximum of the map and 0 a minimum", SWITCH, scope="map"),)

    def __init__(self, function: Callable[[float], float], name: str, text: str | None = None) -> None:
        self.function, self.name, self._text = function, name, text

    @cached_property
    def source(self) -> str:  # type: ignore[override]
        if self._text is not None:
            return self._text
        # An importable function pickles by its name alone, so its module's text is needed too.
        path = Path(getattr(inspect.getmodule(self.function), "__file__", None) or "")
        return self._pickled().hex() + (read_source(path) if path.suffix == ".py" and path.is_file() else "")

    def _pickled(self) -> bytes:
        import cloudpickle

        return bytes(cloudpickle.dumps(self.function))

    def __reduce__(self) -> Any:
        if self._text is not None:
            return _from_source, (self.name, self._text)
        return _from_pickle, (self.name, self._pickled())

    def _value(self, at: float) -> float:
        try:
            with np.errstate(all="ignore"):
                return float(self.function(at))
        except Exception:
            return np.nan

    @cached_property
    @compiling()
    def _callback(self) -> Any:
        """The function behind a C pointer. It is never cached on disk, so it cannot go stale.

        What Numba cannot compile, such as a call into SciPy, stays a Python call, which is far slower.
        """

        def guarded(at: float) -> float:
            try:
                return float(compiled(at))
            except Exception:
                return np.nan

        try:
            with warnings.catch_warnings(action="ignore"):
                compiled = _jitted(self.function) if inspect.isfunction(self.function) else self.function
                self._compiled = numba.cfunc("float64(float64)")(guarded)
        except Exception:
            return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(self._value)
        return self._compiled.ctypes

    @property
    def address(self) -> int:  # type: ignore[override]
        return ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    @cached_property
    def _extrema(self) -> Extrema:
        found = Extrema.of(lambda places: self.at({}, places))
        if len(found.places):
            return found
        if np.isnan([self._value(at) for at in (-1.0, 0.5, 2.0)]).all():
            try:
                result = self.function(0.5)
            except Exception as error:
                raise InputError(f"the objective {self.name} fails: {type(error).__name__}: {error}") from None
            if not isinstance(result, numbers.Real):
                raise InputError(f"the objective {self.name} returns {result!r}, but it must return a number")
        raise InputError(f"the objective {self.name} has no maximum or minimum to seek for |Theta| < 1e6")

    def at(self, values: Values, places: Array) -> Array:
        return np.reshape([self._value(place) for place in places.ravel().tolist()], places.shape)

    def sense(self, values: Values) -> Array:
        asked = values["maximise"]
        sense = np.where(np.isnan(asked), self._extrema.natural_sense(values["Theta_0"]), 2 * asked - 1)
        return np.broadcast_to(sense, size(values))

    def optimum(self, values: Values, near: Array) -> dict[str, Array]:
        return dict(zip(("Theta_star", "y_star", "H"), self._extrema.nearest(near, self.sense(values)), strict=True))

    def curvature(self, values: Values) -> Array:
        """Where the map has a corner or is flat at its optimum, that of a parabola through it at the dither's reach."""
        optimum = self.optimum(values, values["Theta_0"])
        sides = np.stack([optimum["Theta_star"] - values["a"], optimum["Theta_star"] + values["a"]])
        places, which = np.unique(sides, return_inverse=True)
        heights = np.array([self._value(at) for at in places.tolist()])[which]
        secant = 2 * np.abs(heights.mean(axis=0) - optimum["y_star"]) / values["a"] ** 2
        return np.asarray(np.where(np.abs(optimum["H"]) > secant / 2, np.abs(optimum["H"]), secant))

    def chosen(self, values: Values, near: Array) -> dict[str, Array]:
        return {"maximise": (self.sense(values) + 1) / 2, **self.optimum(values, near)}


QUADRATIC = Objective()


def _jitted(function: Any) -> Any:
    """A function under Numba, together with the functions of its own file that it calls."""
    scope = dict(function.__globals__)
    for name in function.__code__.co_names:
        if getattr(scope.get(name), "__globals__", None) is function.__globals__:
            scope[name] = _jitted(scope[name])
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, function.__closure__)
    return numba.njit(error_model="numpy", boundscheck=True)(copy)


def load_objective(objective: Objective | Callable[[float], float] | str | Path | None) -> Objective:
    """The built-in map for None, else a function of Θ, or a `.py` file that defines `objective(Theta)`."""
    if objective is None or isinstance(objective, Objective):
        return objective or QUADRATIC
    if callable(objective):
        return OwnObjective(objective, getattr(objective, "__name__", type(objective).__name__))
    name = str(objective)
    if name == QUADRATIC.name:
        return QUADRATIC
    if not name.endswith(".py"):
        raise InputError(f"the objective {name!r} is neither a function nor a .py file that defines one")
    return _from_source(name, read_source(Path(name)))


@cached_by_source
def _from_source(name: str, source: str) -> Objective:
    defined = run_source(name, source)
    own = [f for f in defined.values() if inspect.isfunction(f) and f.__code__.co_filename == name]
    function = defined.get("objective", own[0] if len(own) == 1 else None)
    if not callable(function):
        raise InputError(f"{name} must define the map as a function: def objective(Theta): ...")
    return OwnObjective(function, name, source)


def _from_pickle(name: str, pickled: bytes) -> Objective:
    import cloudpickle

    return OwnObjective(cloudpickle.loads(pickled), name)

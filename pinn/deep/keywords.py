"""Settings from the keywords of a user's function, such as `width=32` or `gain=1.0`."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Collection
from dataclasses import replace
from numbers import Integral, Real

import jax

from pinn.deep.parts import DEPTH, WIDTH, Settings
from solvers.parameters import SWITCH, Parameter, whole
from solvers.runtime.clock import compiling
from solvers.status import InputError

_FAMILIAR = {parameter.name: parameter for parameter in (WIDTH, DEPTH)}
_INTEGER = whole(-(2**31), 2**31)


def keyword_parameters(function: Callable, supplied: Collection[str], role: str) -> tuple[Parameter, ...]:
    """A parameter for each argument whose default is a number or a `Parameter`, other than those `supplied`.

    Integers and booleans are static. `role` names the function in messages.
    """
    found = []
    for name, argument in inspect.signature(function).parameters.items():
        default = argument.default
        meaning = f"{name} of the {role}"
        if name in supplied or argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            continue
        if default is argument.empty:
            raise InputError(f"the {role}'s argument {name} needs a default; only {', '.join(supplied)} are supplied")
        if isinstance(default, Parameter):
            found.append(replace(default, name=name))
        elif isinstance(default, bool):
            found.append(Parameter(name, int(default), meaning, SWITCH, static=True))
        elif isinstance(default, Integral):
            integer = _FAMILIAR.get(name, Parameter(name, 0, meaning, _INTEGER, static=True))
            found.append(integer.at(int(default)))
        elif isinstance(default, Real):
            found.append(Parameter(name, float(default), meaning))
    return tuple(found)


@compiling()
def settle_static(parameters: tuple[Parameter, ...], trial: Callable[[Settings], object]) -> tuple[Parameter, ...]:
    """Make static the parameters that `trial` cannot take as traced values, as when it branches on one."""
    defaults = {p.name: p.default for p in parameters}

    def can_trace(names: list[str]) -> bool:
        try:
            # Equinox only warns of a traced value in a static field.
            with warnings.catch_warnings():
                warnings.filterwarnings("error", ".*static")
                jax.eval_shape(lambda traced: trial({**defaults, **traced}), {name: defaults[name] for name in names})
        except Exception:  # The user's code can fail in any way. With plain numbers, it is run again below.
            return False
        return True

    if can_trace([p.name for p in parameters if not p.static]):
        return parameters
    jax.eval_shape(lambda: trial(defaults))  # An error that plain numbers also cause is the user's to see.
    return tuple(p if p.static or can_trace([p.name]) else replace(p, static=True) for p in parameters)

"""A `solvers.Method` from the four parts of a deep method."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from pinn.deep import planner
from pinn.deep.own_network import OwnNetwork
from pinn.deep.parts import Architecture, MethodPart, Optimiser, Sampler, Weighting, find_part
from pinn.deep.recipe import Known, Parts
from pinn.methods import split_name
from solvers.parameters import AMPLITUDE, OMEGA, OPERATING_POINT, SEED, Parameter, unknown_name
from solvers.planning.method import Method
from solvers.status import InputError

_OF_THE_DITHER = {parameter.name for parameter in (OMEGA, AMPLITUDE, OPERATING_POINT)}


def deep_method(
    name: str = "own",
    *,
    network: Architecture | Callable | str | None = None,
    optimiser: Optimiser | Callable | tuple | str = "adam",
    weighting: Weighting | str | Sequence[Weighting | str] = (),
    sampler: Sampler | str | None = None,
    **defaults: float,
) -> Method:
    """A method that trains a deep network. Each part is the name of one of ours, or the user's own.

    Args:
        network: a class or function that makes an Equinox module from the arguments `key`, `inputs` and `outputs`.
            The module maps one point's vector of inputs to its vector of outputs.
        optimiser: an Optax optimiser, or a function that makes one, such as `optax.adamw`.
        weighting: a `pinn.Weighting`, or several.
        sampler: a `pinn.Sampler`.
        defaults: the method's defaults for any of its settings, such as `steps=2000`.

    Each further keyword of `network` and `optimiser` whose default is a number becomes a setting of the method.
    """
    return method_of(name, combine(network, optimiser, weighting, sampler, defaults))


def by_name(name: str) -> Method:
    """The method of our parts that a name such as "pirate+soap+ntk" stands for."""
    named = split_name(name)
    return deep_method(
        name,
        network=next(iter(named["network"]), None),
        optimiser=next(iter(named["optimiser"]), "adam"),
        weighting=named["weighting"],
        sampler=next(iter(named["sampler"]), None),
    )


def method_of(name: str, parts: Parts, known: Mapping[str, Known] | None = None) -> Method:
    """`known` gives the solution for the loss terms "initial" and "data", if any."""
    return Method(name, planner.Planner(name, parts, known or {}), parts.parameters)


def combine(
    network: Architecture | Callable | str | None,
    optimiser: Optimiser | Callable | tuple | str,
    weighting: Weighting | str | Sequence[Weighting | str] = (),
    sampler: Sampler | str | None = None,
    defaults: Mapping[str, float] | None = None,
) -> Parts:
    """The arguments of `deep_method` as parts, with the settings of them all."""
    is_from_optax = isinstance(optimiser, tuple) and hasattr(optimiser, "update")
    if is_from_optax or (callable(optimiser) and not _is_part_class(optimiser)):
        from pinn.deep.first_order import OwnOptimiser  # Gauss–Newton starts sooner without Optax.

        optimiser = OwnOptimiser(optimiser)  # type: ignore[arg-type]
    if callable(network) and not _is_part_class(network):
        network = OwnNetwork(network)
    minimiser = find_part("optimiser", Optimiser, optimiser)  # type: ignore[type-abstract]
    architecture = find_part("network", Architecture, minimiser.network if network is None else network)  # type: ignore[type-abstract]
    listed = weighting if isinstance(weighting, list | tuple) else [weighting]
    weightings = tuple(find_part("weighting", Weighting, each) for each in listed)  # type: ignore[type-abstract]
    points = find_part("sampler", Sampler, minimiser.sampler if sampler is None else sampler)  # type: ignore[type-abstract]
    parameters = _all_parameters((minimiser, architecture, points, *weightings), defaults or {})
    return Parts(architecture, minimiser, weightings, points, parameters)


def _is_part_class(given: object) -> bool:
    return isinstance(given, type) and issubclass(given, MethodPart)


def _all_parameters(parts: Iterable[MethodPart], defaults: Mapping[str, float]) -> tuple[Parameter, ...]:
    """The seed and the settings of all parts. Two parts may share a setting only if they state it alike."""
    found = {SEED.name: SEED}
    for part in parts:
        for parameter in part.parameters:
            name = parameter.name
            if name in _OF_THE_DITHER:
                raise InputError(
                    f"{name} is a setting of the dither, so a part cannot have one of that name; rename it"
                )
            if found.setdefault(name, parameter) != parameter:
                raise InputError(f"two parts of the method each have a setting {name}; rename one")
    for name, default in defaults.items():
        if name not in found:
            raise unknown_name("setting", name, found)
        if not isinstance(default, int | float):
            raise InputError(f"the default {name}={default!r} is not a number")
        found[name] = replace(found[name], default=default)
    return tuple(found.values())

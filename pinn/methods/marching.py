"""The default method: a shallow network on windows, checked by a twin and refined until the two agree."""

from collections.abc import Mapping
from typing import Any

from pinn.methods import imported
from solvers.parameters import SEED, Array, Values
from solvers.plane.system import PlaneSystem
from solvers.planning.method import Method, Network, Options, Plan, tolerance
from solvers.plant.description import Plant


def _solve(plant: Plant, values: Values, options: Options) -> Plan:
    """Only the networks on an interval need JAX, so each kind is imported when it is asked for."""
    if isinstance(plant.system, PlaneSystem):
        return imported("pinn.plane.method").solve(plant.system.rectangle, values, options)  # type: ignore[no-any-return]
    return imported("pinn.marching.method").solve(plant, values, options)  # type: ignore[no-any-return]


METHOD = Method("marching", _solve, (SEED, tolerance(1e-11)))


def restore(architecture: Mapping[str, Any], arrays: Mapping[str, Array]) -> Network:
    """A saved network. That of the sideways form has one field, which its file does not list."""
    if "along_y" in architecture:
        module = "pinn.plane.network"
    elif "fields" in architecture:
        module = "pinn.marching.joined"
    else:
        module = "pinn.marching.network"
    return imported(module).restore(architecture, arrays)  # type: ignore[no-any-return]

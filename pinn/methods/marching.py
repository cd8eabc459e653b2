"""The default method: a shallow network on windows, checked by a twin and refined until the two agree."""

from collections.abc import Mapping
from typing import Any

from pinn.marching import network
from pinn.marching.method import solve
from solvers.parameters import SEED, Array
from solvers.planning.method import Method, Network, tolerance

METHOD = Method("marching", solve, (SEED, tolerance(1e-11)))


def restore(architecture: Mapping[str, Any], arrays: Mapping[str, Array]) -> Network:
    """A saved network. That of the sideways form has one field, which its file does not list."""
    from pinn.marching import joined

    return (joined if "fields" in architecture else network).restore(architecture, arrays)

"""Extremum seeking: objective maps, control laws, batched closed loops and their periodic orbits."""

from importlib.util import find_spec
from pathlib import Path

import lazy_loader

# A user's own solvers.py would hide the package that this one needs, so the check cannot live there.
_origin = getattr(find_spec("solvers"), "origin", None)
if _origin and Path(_origin).parent != Path(__file__).parents[1] / "solvers":
    raise ImportError(f"{_origin} hides espinn's package 'solvers'; rename it, or move it out of Python's path")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

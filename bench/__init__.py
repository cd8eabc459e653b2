"""Tasks, scoring, sweeps and reports: everything that the command line does, as Python calls."""

from importlib.util import find_spec
from pathlib import Path

import lazy_loader

# Python looks beside the user's script first, and these are common names for a file.
for _name in ("solvers", "pinn", "es"):
    _origin = getattr(find_spec(_name), "origin", None)
    if _origin and Path(_origin).parent != Path(__file__).parents[1] / _name:
        raise ImportError(f"{_origin} hides espinn's package {_name!r}; rename it, or move it out of Python's path")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Where a dither comes from: a method, given by name or as itself, or a file."""

from __future__ import annotations

import importlib
import zipfile
from contextlib import suppress
from pathlib import Path

from solvers.parameters import unknown_name
from solvers.planning.dither import Dither
from solvers.planning.files import load_dither
from solvers.planning.method import Method
from solvers.planning.numerical import NUMERICAL
from solvers.planning.truth import EXACT, closed_form, truth
from solvers.plant.description import Plant
from solvers.plant.loading import is_python_file
from solvers.status import InputError

DitherLike = Dither | Method | str | Path | None

_CLASSICAL = {method.name: method for method in (NUMERICAL, EXACT)}
_PLUG_INS = "pinn.methods"
"""The package of further methods. It builds on this one, so it is only looked up when a user's name calls for it."""


def method_names() -> tuple[str, ...]:
    """The names of all ways to find a dither."""
    return (*importlib.import_module(_PLUG_INS).method_names(), *_CLASSICAL)


def is_ours(name: str) -> bool:
    """Whether this is the name of one of our methods, or of a combination of our parts."""
    return name in _CLASSICAL or bool(importlib.import_module(_PLUG_INS).is_method_name(name))


def find_method(method: Method | str | Path | None, plant: Plant) -> Method:
    """The method of this name or in this file, if it can serve the plant. None is ground truth."""
    if method is None:
        return truth(plant)
    if isinstance(method, Method):
        return method.for_plant(plant) if method.for_plant else method
    name = str(method)
    if name == EXACT.name:
        for own in plant.channels or [plant]:
            closed_form(own)
    if name in _CLASSICAL:
        return _CLASSICAL[name]
    if "+" not in name and not is_python_file(name) and not name.endswith(".npz") and not is_ours(name):
        raise unknown_name("method", name, (*_all_names(), "path/to/file.py"))
    if not plant.has_network and not is_python_file(name):
        return _without_network(name, plant)
    return find_method(importlib.import_module(_PLUG_INS).load_method(name), plant)


def _without_network(method: str, plant: Plant) -> Method:
    """The default method takes every plant, so ground truth stands in for it. Rows name the method that ran."""
    if method != "marching":
        raise InputError(f"{plant.name} has no equation for a network, so {method!r} cannot serve; use 'numerical'")
    return truth(plant)


def find_dither(dither: DitherLike, plant: Plant) -> Dither | Method:
    """The dithers that are given or saved, or else the method that is to plan them."""
    if isinstance(dither, Dither):
        return dither
    if dither is None or isinstance(dither, Method):
        return find_method(dither, plant)
    name = str(dither)
    if is_ours(name) or is_python_file(name) or _is_network(name):
        return find_method(name, plant)
    if Path(name).suffix or Path(name).expanduser().exists():
        return load_dither(name)
    if "+" in name:
        return find_method(name, plant)
    raise unknown_name("dither", name, (*_all_names(), "path/to/method.py", "path/to/dither.npz"))


def _is_network(name: str) -> bool:
    """Whether a file is a network's archive, and not a dither's."""
    with suppress(OSError, ValueError, zipfile.BadZipFile), zipfile.ZipFile(Path(name).expanduser()) as archive:
        return "header.json" in archive.namelist()
    return False


def _all_names() -> tuple[str, ...]:
    return tuple(dict.fromkeys((*method_names(), *importlib.import_module(_PLUG_INS).all_part_names())))

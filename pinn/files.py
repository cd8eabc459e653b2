"""Network and checkpoint files: a NumPy `.npz` archive of arrays, with a JSON header and no pickle.

The header holds the format version, the `kind` of file, the `architecture`, and each array's shape and dtype.
"""

from __future__ import annotations

import importlib
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from pinn.methods import load_method, method_names
from solvers.parameters import Array
from solvers.planning.method import Method
from solvers.plant.description import Plant
from solvers.plant.loading import load_plant, plant_names
from solvers.runtime.storage import replacing
from solvers.status import InputError

if TYPE_CHECKING:
    from pinn.trained import TrainedNetwork

FORMAT = 3
_DEEP_BEFORE_FORMAT_3 = ("adam", "gauss-newton")
_HEADER = "header.json"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, KeyError, TypeError, NotImplementedError)

Shapes = Mapping[str, tuple[int, ...]]


def write(path: Path | str, kind: str, architecture: Mapping[str, Any], arrays: Mapping[str, ArrayLike]) -> None:
    """Write a file whole or not at all. A network's `kind` is its method's name; `architecture` must fit JSON."""
    stored = {name: np.asarray(array) for name, array in arrays.items()}
    header = {"format": FORMAT, "kind": kind, "architecture": architecture, "arrays": _layout(stored)}
    with replacing(Path(path)) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, indent=1))
        for name, array in stored.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)


def read(
    path: Path | str, kind: str, expected: Mapping[str, Any] | None = None
) -> tuple[dict[str, Any], dict[str, Array]]:
    """(architecture, arrays) of a file of this `kind`, whose architecture has the `expected` entries."""
    found, architecture, arrays = _open(path)
    if found != kind:
        raise InputError(f"{path} is of kind {found!r}, but {kind!r} is needed here")
    _compare(path, architecture, expected or {})
    return architecture, arrays


def check_shapes(arrays: Mapping[str, Array], shapes: Shapes) -> None:
    """Refuse arrays that differ from what an architecture calls for."""
    for name in {**shapes, **arrays}:
        found = arrays[name].shape if name in arrays else "absent"
        needed = shapes.get(name, "absent")
        if found != needed:
            raise InputError(f"array {name!r} is {found}, but by the architecture it is {needed}")


def load_network(
    path: Path | str,
    *,
    method: Method | Path | str | None = None,
    plant: Plant | Path | str | None = None,
    **expected: Any,
) -> Any:
    """The network that `save` wrote. Nothing that the file holds or names is run.

    Args:
        method: the method that trained it, which is needed only to build a user's own module.
        plant: its plant, which a user's own needs for the residual, the losses and the true field.
        expected: entries that its architecture must have, such as `width=100`.
    """
    kind, architecture, arrays = _open(path)
    # A parametric network has a module too, and a family beside it.
    is_deep = ("module" in architecture and "family" not in architecture) or kind in _DEEP_BEFORE_FORMAT_3
    if not is_deep and kind not in method_names():
        raise InputError(f"{path} is of kind {kind!r}, not a network of {', '.join(method_names())}")
    _compare(path, architecture, expected)
    trainer = method if method is None or isinstance(method, Method) else load_method(method)
    try:
        if is_deep:
            from pinn.deep.network import restore

            network = restore(kind, architecture, arrays, trainer)
        else:  # The file of the method that trained it supplies `restore`.
            module = importlib.import_module(f"pinn.methods.{kind.replace('-', '_')}")
            network = module.restore(architecture, arrays)
    except KeyError as error:
        raise InputError(f"{path} does not fit a {kind} network: it lacks {error}") from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} does not fit a {kind} network: {error}") from None
    return network if plant is None else _for_plant(path, network, load_plant(plant))


def _for_plant(path: Path | str, network: TrainedNetwork, plant: Plant) -> TrainedNetwork:
    if not hasattr(network, "origin"):
        raise InputError(f"{path} holds a network that takes no plant; leave it out")
    stored = network.known_origin()
    # A user's file may have moved, so only the name of a built-in plant must match.
    if stored.plant_name != plant.name and {stored.plant_name, plant.name} & set(plant_names()):
        raise InputError(f"{path} has plant={stored.plant_name!r}, but this needs plant={plant.name!r}")
    origin = replace(stored, plant=plant)
    origin.problem()  # It refuses a plant whose parameters the network has no values for.
    return replace(network, origin=origin)


def _layout(arrays: Mapping[str, Array]) -> dict[str, str]:
    return {name: f"{array.dtype}{list(array.shape)}" for name, array in arrays.items()}


def _open(path: Path | str) -> tuple[str, dict[str, Any], dict[str, Array]]:
    try:
        with zipfile.ZipFile(path) as archive:
            if _HEADER not in archive.namelist():
                raise InputError(f"{path} is not a network or a checkpoint: it has no {_HEADER}")
            header = json.loads(archive.read(_HEADER))
            if header["format"] not in range(1, FORMAT + 1):
                raise InputError(f"{path} has format {header['format']!r}, but this version reads up to {FORMAT}")
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name), allow_pickle=False)
                for name in archive.namelist()
                if name != _HEADER
            }
        _compare(path, _layout(arrays), header["arrays"], "its header says")
        return str(header["kind"]), dict(header["architecture"]), arrays
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except _DAMAGE as error:
        raise InputError(f"{path} is truncated, damaged or not an archive ({error}); save it again") from None


def _compare(path: Path | str, found: Mapping[str, Any], expected: Mapping[str, Any], who: str = "this needs") -> None:
    """Compare as JSON, in which a tuple is a list, and whose text makes NaN equal to itself."""
    for name, value in dict(json.loads(json.dumps(expected))).items():
        if json.dumps(found.get(name)) != json.dumps(value) and found.get(name) != value:
            has = f"{name}={found[name]!r:.80}" if name in found else f"no {name}"
            raise InputError(f"{path} has {has}, but {who} {name}={value!r:.80}")

"""Dithers on disk: a NumPy archive that loads again, and a CSV table for a rig or MATLAB."""

from __future__ import annotations

import zipfile
import zlib
from dataclasses import fields
from pathlib import Path

import numpy as np

from solvers.collocation import chebyshev_points
from solvers.parameters import Array, Values
from solvers.planning.dither import Dither
from solvers.runtime.storage import replacing
from solvers.several.settings import indexed
from solvers.status import InputError

FORMAT = 3
_PARAMETER = "parameter/"


def save_dither(path: str | Path, dither: Dither, values: Values | None = None, plant: str = "") -> None:
    """Write a `.npz` archive of the dither, with the parameters and the plant for which it was planned."""
    arrays = {f.name: value for f in fields(dither) if f.init and (value := getattr(dither, f.name)) is not None}
    if not dither.further:
        del arrays["further"]
    arrays |= {_PARAMETER + name: column for name, column in (values or dither.planned_for).items()}
    with replacing(Path(path)) as draft, draft.open("wb") as file:
        np.savez(file, kind="espinn dither", format=FORMAT, plant=plant, **arrays)


def load_dither(path: str | Path) -> Dither:
    """Read the dither that `save_dither` wrote. A run's folder stands for the dither.npz in it."""
    path = Path(path).expanduser()
    path = path / "dither.npz" if path.is_dir() else path
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = dict(archive)
    except OSError as error:
        raise InputError(f"cannot read the dither {path}: {error.strerror}") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError):
        raise InputError(f"{path} is truncated or is not an archive; use the dither.npz of `espinn dither`") from None
    if str(arrays.get("kind")) != "espinn dither" or not {"format", "omega", "harmonics"} <= arrays.keys():
        raise InputError(f"{path} holds no dither; use the dither.npz of `espinn dither`")
    if arrays["format"] > FORMAT:
        raise InputError(f"{path} has format {arrays['format']}, but this version reads up to {FORMAT}; upgrade espinn")
    omega = arrays["omega"]
    harmonics = arrays["harmonics"]
    if harmonics.ndim != 3 or omega.shape != harmonics.shape[:1]:
        raise InputError(f"{path} does not fit together: omega has shape {omega.shape}, harmonics {harmonics.shape}")
    for name, first_axis in (("slope", 0), ("imaginary", 0), ("further", 1)):
        if name in arrays and arrays[name].shape[first_axis:] != harmonics.shape:
            shapes = f"{name} has shape {arrays[name].shape}, harmonics {harmonics.shape}"
            raise InputError(f"{path} does not fit together: {shapes}")
    schedule = str(arrays.get("schedule", ""))
    optional = {name: arrays.get(name) for name in ("slope", "span", "imaginary")}
    dither = Dither(omega, harmonics, schedule=schedule, further=tuple(arrays.get("further", ())), **optional)
    columns = {name.removeprefix(_PARAMETER): v for name, v in arrays.items() if name.startswith(_PARAMETER)}
    for name, column in columns.items():
        if column.shape not in ((), (1,), omega.shape):
            raise InputError(f"{path} does not fit together: {name} has shape {column.shape}, omega {omega.shape}")
    return dither.labelled({name: np.broadcast_to(column, omega.shape) for name, column in columns.items()})


def export_dither(path: str | Path, dither: Dither, samples: int = 256, members: Array | None = None) -> None:
    """Write one period of each member as CSV: `member`, the schedule's variable if any, `t`, `S`, and `S_x` if any.

    A complex input has `S_re` and `S_im` in place of `S`, and several inputs have `S_1`, `S_2` and so on.
    """
    if dither.further:
        samples = max(samples, 16 * dither.harmonics.shape[2])
    times = np.outer(2 * np.pi / dither.omega, np.arange(samples) / samples)
    numbers = (np.arange(len(dither)) if members is None else members)[:, None]
    blocks = []
    for fraction in chebyshev_points(dither.harmonics.shape[1]):
        at = None if dither.span is None else dither.span @ [[1 - fraction], [fraction]]
        signal = dither(times, at)
        columns = {"member": numbers, dither.schedule: at, "t": times}
        if dither.further:
            columns |= {indexed("S", i): signal[..., i] for i in range(signal.shape[2])}
        else:
            columns |= {"S": signal} if dither.imaginary is None else {"S_re": signal.real, "S_im": signal.imag}
        columns["S_x"] = None if dither.slope is None else dither(times, at, slope=True)
        present = {name: column for name, column in columns.items() if column is not None}
        blocks.append(np.stack(np.broadcast_arrays(*present.values()), axis=-1))
    with replacing(Path(path)) as draft:
        table = np.stack(blocks, axis=1).reshape(-1, len(present))
        np.savetxt(draft, table, fmt="%.17g", delimiter=",", header=",".join(present), comments="")

"""One network over ranges of parameters, saved, loaded again, and scored at values that it never saw."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm

import bench
from bench.experiment import Exhibit, Experiment, Headline, Plot, Scale, Table
from bench.report.series import pack, unpack
from bench.report.style import COLOUR_MAP, new_figure

_RANGES = {
    "diffusion": {"omega": (5, 20), "D": (0.5, 1.5)},
    "rad": {"omega": (5, 15), "b": (0, 2), "eps": (0.8, 1.5), "D": (1, 1)},
    "burgers": {"omega": (8, 12), "a": (0.1, 0.2), "r": (1.5, 2.5)},
}
_TARGET = 1e-3
_SMOKE = {"width": 6, "depth": 1, "points": 96, "steps": 10}


def _row(plant: str, seed: int, count: int, sizes: dict[str, int]) -> dict[str, Any]:
    ranges = _RANGES[plant]
    random = np.random.default_rng(1000 + seed)
    corners = np.array(sorted(set(product(*ranges.values()))), float).T
    unseen = {
        name: np.append(random.uniform(*ends, count), at_corners)
        for (name, ends), at_corners in zip(ranges.items(), corners, strict=True)
    }
    first = {name: column[0] for name, column in unseen.items()}
    ends = {
        f"{name}_{end}": value for name, pair in ranges.items() for end, value in zip(("min", "max"), pair, strict=True)
    }
    settings: dict[str, Any] = {**first, **ends, **sizes, "seed": seed}
    trained = bench.dither(plant, method="parametric", **settings)
    assert trained.networks is not None and trained.history is not None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "network.npz")
        trained.networks[0].save(path)
        scored = bench.dither(plant, method=str(path), cases=unseen, keep=False).rows
        row: dict[str, Any] = {"plant": plant, "seed": seed, "device": scored["device"][0]}
        if "r" not in ranges:  # A nonlinear loop needs every r on its way.
            loops = bench.seek(plant, dither=str(path), cases=unseen).rows
            row["ripple"] = (loops["sup_vartheta"] / loops["a"]).max(skipna=False)
    row |= {"steps": trained.rows["steps_taken"][0], "seconds": trained.history["seconds"].max()}
    row |= {"seconds_each": scored["seconds"][0], "failed": (scored["status"] != "ok").sum()}
    row["underestimated"] = (scored["error"] > scored["error_estimate"]).sum()
    series = {name: scored[name] for name in ("error", "raw_error")} | {
        name: unseen[name] for name in ("omega", "D") if name in unseen
    }
    return row | {name: pack(column, 3) for name, column in series.items()}


def measure(scale: Scale) -> pd.DataFrame:
    seeds = scale.pick({"diffusion": 1}, {"diffusion": 4, "rad": 1}, dict.fromkeys(_RANGES, 9))
    count = scale.pick(4, 100, 1000)
    sizes = _SMOKE if scale == Scale.SMOKE else {}
    return pd.DataFrame(_row(plant, seed, count, sizes) for plant, repeats in seeds.items() for seed in range(repeats))


def _pooled(rows: pd.DataFrame, name: str) -> np.ndarray:
    return np.concatenate([unpack(text) for text in rows[name]])


def _line(plant: str, rows: pd.DataFrame) -> dict[str, Any]:
    ranges = (f"{name} {low:g} to {high:g}" for name, (low, high) in _RANGES[plant].items() if low < high)
    line: dict[str, Any] = {"plant": plant, "ranges": ", ".join(ranges), "seeds": len(rows)}
    for label, name in (("raw", "raw_error"), ("projected", "error")):
        errors = np.nan_to_num(_pooled(rows, name), nan=np.inf)
        line |= {f"median {label}": np.median(errors), f"worst {label}": errors.max()}
    line |= {"dithers": len(errors), "not ok": rows["failed"].sum(), "underestimated": rows["underestimated"].sum()}
    line |= {"worst ripple": rows["ripple"].max(skipna=False), "training (s)": rows["seconds"].median()}
    return line | {"per dither (s)": rows["seconds_each"].median()}


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    table = pd.DataFrame(_line(str(plant), own) for plant, own in rows.groupby("plant", sort=False)).set_index("plant")
    caption = (
        "Each seed trains one network, which is saved, loaded, and scored at uniformly random values in its ranges "
        "and at their corners. None of these is in its loss, but the estimates at the corners end its training. "
        "The time per dither includes its error estimate. The ripple is sup|Θ − a sin ωt − Θ*|/a in the last period of "
        "the closed loop on each dither."
    )
    yield Table("parametric", caption, table, {"method": "parametric"})

    diffusion = rows[rows["plant"] == "diffusion"]
    figure, axes = new_figure(1, 2, height=3.0, sharey=True)
    errors = {"raw error": _pooled(diffusion, "raw_error"), "projected error": _pooled(diffusion, "error")}
    norm = LogNorm(np.nanmin(errors["projected error"]), np.nanmax(errors["raw error"]))
    for panel, (title, error) in zip(axes.flat, errors.items(), strict=True):
        dots = panel.scatter(
            _pooled(diffusion, "omega"), _pooled(diffusion, "D"), 12, error, cmap=COLOUR_MAP, norm=norm
        )
        panel.set(title=title, xlabel="ω")
    axes[0, 0].set(ylabel="D")
    figure.colorbar(dots, ax=axes).ax.tick_params(labelsize=8)
    caption = "The parametric network's errors on diffusion, at values that it never saw, for all seeds together."
    yield Plot("parametric_errors", caption, figure, {"plant": "diffusion", "method": "parametric"})

    line = table.loc["diffusion"]
    yield Headline(
        "`parametric` on diffusion, worst raw error at unseen ω from 5 to 20 and D from 0.5 to 1.5",
        f"{line['worst raw']:.1e} ({line['worst projected']:.1e} projected)",
        "1e-3",
        bool(line["worst raw"] <= _TARGET),
        f"{line['dithers']} dithers of {line['seeds']} networks against the closed form, corners included; the median "
        f"raw error is {line['median raw']:.0e}.",
    )


EXPERIMENT = Experiment("One network for a range of parameters", 25, measure, present)

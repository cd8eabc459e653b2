"""One Adam step of the paper's network: ours against jinns and DeepXDE, on the same loss, points and precision."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

import pinn
import solvers
from bench.experiment import Exhibit, Experiment, Headline, Scale, Table, timed
from bench.peers.training.harness import Setup
from bench.peers.training.runs import run_peer
from pinn.ensemble import device_kind

_TARGETS = {"cpu": 2, "gpu": 3}
_OURS = "espinn adam"


def _our_step(shape: dict[str, Any], stride: int) -> dict[str, Any]:
    """The difference of two run lengths, which leaves out what is done once."""
    given, method = {**shape, "initial_weight": 0}, pinn.load_method("adam")
    (found, short), (_, long) = (
        timed(partial(solvers.plan, "diffusion", {**given, "steps": steps}, method), budget=3, most=3)
        for steps in (stride, 4 * stride)
    )
    row = {"tool": _OURS, "status": "ok", "reason": "", "device": found.device}
    return row | {"seconds": (long.seconds - short.seconds) / (3 * stride), "compile_seconds": short.compile_seconds}


def _peer_step(setup: Setup) -> dict[str, Any]:
    """Its fastest stretch of steps."""
    trace = run_peer(setup)
    row = trace.iloc[0].drop(["peer", "steps", "seed", "members", "error", "process_seconds"], errors="ignore")
    if row["status"] == "ok":
        row["seconds"] = trace["seconds"].diff().fillna(trace["seconds"]).min() / setup.stride
    return dict(row)


def measure(scale: Scale) -> pd.DataFrame:
    stride, rows = 200 if device_kind(None) == "gpu" else 5, []
    for precision in scale.pick((32,), (32,), (32, 64)):
        shape: dict[str, Any] = {"width": 100, "depth": scale.pick(1, 5, 5), "points": 10000, "precision": precision}
        rows.append(shape | _our_step(shape, stride))
        for library in scale.pick(("jinns",), ("jinns", "deepxde"), ("jinns", "deepxde")):
            setup = Setup(
                library, "adam", **shape, stride=stride, tuned=False, sine=False, limit=scale.pick(0.2, 6, 20)
            )
            rows.append(shape | _peer_step(setup))
    return pd.DataFrame(rows)


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    ours = rows[rows["tool"] == _OURS].set_index("precision")["seconds"]
    rows = rows.assign(ratio=rows["seconds"] / rows["precision"].map(ours), milliseconds=1e3 * rows["seconds"])
    first = rows.iloc[0]
    method = (
        f"A full-batch step of a {first['depth']} × {first['width']} tanh network on {first['points']:,} points of "
        "diffusion and 200 of each boundary loss, with TF32 off."
    )
    columns = {"tool": "tool", "precision": "bits", "milliseconds": "ms a step", "ratio": "times ours"}
    columns |= {"compile_seconds": "compiling (s)"} | ({"reason": "skipped"} if rows["reason"].any() else {})
    yield Table("adam_step", method, rows[list(columns)].rename(columns=columns))
    for row in rows[(rows["tool"] == "jinns adam") & (rows["status"] == "ok")].itertuples():
        what, target = f"Adam step against jinns, float{row.precision}", _TARGETS[row.device]
        yield Headline(what, f"{row.ratio:.1f}×", f"{target}×", bool(row.ratio >= target), method)


EXPERIMENT = Experiment("The cost of an Adam step", 22, measure, present)

"""One Adam step of an MLP, ours and from outside, against jinns and DeepXDE on the same loss, points and precision."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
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
_OUTSIDE = "espinn, eqx.nn.MLP from outside"
_JINNS = "jinns adam"
_SIZE = ["depth", "width", "points", "precision"]
_SMALL = {"width": 32, "depth": 3, "points": 512, "precision": 64}
"""The size at which our parts train unless told otherwise."""
_ENSEMBLE = _SMALL | {"points": 128, "precision": 32}
"""Networks that are each too small to fill a GPU."""


def _from_outside() -> solvers.Method:
    """The paper's recipe as a user would enter it, with the layers that jinns builds."""
    import equinox as eqx
    import jax
    import optax

    def network(key: jax.Array, inputs: int, outputs: int, width: int = 100, depth: int = 5) -> eqx.Module:
        return eqx.nn.MLP(inputs, outputs, width, depth, jax.numpy.tanh, key=key)

    return pinn.deep_method(network=network, optimiser=optax.adam(1e-3), periodic=0, hard_boundary=0, edge_points=200)


def _our_step(tool: str, method: solvers.Method, shape: dict[str, Any], stride: int) -> dict[str, Any]:
    """The difference of two run lengths, which leaves out what is done once."""
    given = {**shape, "initial_weight": 0}
    (found, short), (_, long) = (
        timed(partial(solvers.plan, "diffusion", {**given, "steps": steps}, method), budget=3, most=2)
        for steps in (stride, 4 * stride)
    )
    row = {"tool": tool, "status": "ok", "reason": "", "device": found.device}
    return row | {"seconds": (long.seconds - short.seconds) / (3 * stride), "compile_seconds": short.compile_seconds}


def _peer_step(setup: Setup) -> dict[str, Any]:
    """Its fastest stretch of steps."""
    trace = run_peer(setup)
    row = trace.iloc[0].drop(
        ["peer", "plant", "steps", "seed", "members", "error", "raw_error", "S", "process_seconds"], errors="ignore"
    )
    if row["status"] == "ok":
        row["seconds"] = trace["seconds"].diff().fillna(trace["seconds"]).min() / setup.stride
    return dict(row)


def _ensemble_rows(members: int, stride: int) -> Iterator[dict[str, Any]]:
    """One step of so many seeds at once: ours as a batch, and jinns under `vmap`."""
    seeds = tuple(range(members))
    shape = _ENSEMBLE | {"members": members}
    yield shape | _our_step(_OURS, pinn.load_method("adam"), _ENSEMBLE | {"seed": seeds}, stride)
    alone = Setup("jinns", "adam", **_ENSEMBLE, stride=stride, tuned=False, sine=False, limit=2)  # type: ignore[arg-type]
    yield shape | _peer_step(replace(alone, seeds=seeds, vmapped=True))


def measure(scale: Scale) -> pd.DataFrame:
    papers = {"width": 100, "depth": scale.pick(1, 5, 5), "points": 10000}
    shapes = [papers | {"precision": bits} for bits in scale.pick((32,), (32,), (32, 64))]
    methods = {_OURS: pinn.load_method("adam"), _OUTSIDE: _from_outside()}
    rows = []
    for shape in shapes + scale.pick([], [_SMALL], [_SMALL]):
        is_small = shape is _SMALL
        is_quick = is_small or device_kind(None) == "gpu"
        our_stride = 200 if is_quick else scale.pick(5, 2, 5)
        stride = 200 if is_quick else 5
        rows += [shape | _our_step(tool, method, shape, our_stride) for tool, method in methods.items()]
        for library in ("jinns",) if is_small or scale == Scale.SMOKE else ("jinns", "deepxde"):
            limit = 1 if is_small else scale.pick(0.2, 1.6, 20)
            setup = Setup(library, "adam", **shape, stride=stride, tuned=False, sine=False, limit=limit)  # type: ignore[arg-type]
            rows.append(shape | _peer_step(setup))
    # On a CPU both libraries train an ensemble one member to a core, which the single steps have measured.
    if device_kind(None) == "gpu":
        rows += _ensemble_rows(scale.pick(4, 256, 1024), stride=200)
    return pd.DataFrame(rows)


def _ensembles(rows: pd.DataFrame) -> Table:
    rows = rows.assign(rate=rows["members"] / rows["seconds"], milliseconds=1e3 * rows["seconds"])
    size = rows.iloc[0]
    method = (
        f"{size['members']:.0f} seeds of a {size['depth']} × {size['width']} network, with {size['points']} points "
        f"in float{size['precision']}, trained at once on one GPU. jinns runs under `vmap`."
    )
    columns = {"tool": "tool", "milliseconds": "ms a step", "rate": "steps of one network a second"}
    return Table("adam_ensembles", method, rows[list(columns)].rename(columns=columns))


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    if "members" in rows:
        yield _ensembles(rows.dropna(subset="members"))
        rows = rows[rows["members"].isna()]

    def seconds_of(tool: str) -> pd.Series:
        """That tool's time at each row's size."""
        return rows["seconds"].where(rows["tool"] == tool).groupby([rows[name] for name in _SIZE]).transform("first")

    rows = rows.assign(
        network=[f"{row.depth} × {row.width}, {row.points:,} points" for row in rows.itertuples()],
        milliseconds=1e3 * rows["seconds"],
        ratio=rows["seconds"] / seconds_of(_OURS),
        over_outside=rows["seconds"] / seconds_of(_OUTSIDE),
    )
    method = "A full-batch step of a tanh network on diffusion, with 200 points of each boundary loss and TF32 off."
    columns = {"network": "network", "tool": "tool", "precision": "bits", "milliseconds": "ms a step"}
    columns |= {"ratio": "times ours", "compile_seconds": "compiling (s)"}
    columns |= {"reason": "skipped"} if rows["reason"].any() else {}
    yield Table("adam_step", method, rows[list(columns)].rename(columns=columns))

    peers = rows[~rows["tool"].isin([_OURS, _OUTSIDE]) & (rows["status"] == "ok")]
    for bits, at_papers_size in peers[peers["width"] != _SMALL["width"]].groupby("precision"):
        row = at_papers_size.loc[at_papers_size["ratio"].idxmin()]
        each = ", ".join(f"{peer.tool} {peer.ratio:.1f}×" for peer in at_papers_size.itertuples())
        target = _TARGETS[row["device"]]
        yield Headline(
            f"Adam step against the faster of jinns and DeepXDE, float{bits}",
            f"{row['ratio']:.1f}× ({row['tool']})",
            f"{target}×",
            bool(row["ratio"] >= target),
            f"{method} {row['network']}. The worst of: {each}.",
        )
    jinns = peers[peers["tool"] == _JINNS]
    if len(least := jinns.dropna(subset="over_outside").nsmallest(1, "over_outside")):
        gain = least["over_outside"].iloc[0]
        worst = f"{method} The worst of the sizes in the table: {least['network'].iloc[0]}."
        yield Headline("A network from outside against the same in jinns", f"{gain:.1f}×", "1×", bool(gain >= 1), worst)


EXPERIMENT = Experiment("The cost of an Adam step", 22, measure, present)

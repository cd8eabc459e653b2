"""Time to a dither of diffusion: our methods against jinns and DeepXDE, warm, in batches and as whole processes."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import pinn
import solvers
from bench.experiment import Exhibit, Experiment, Headline, Plot, Scale, Table, timed
from bench.peers.training.runs import LBFGS, NATURAL_GRADIENT, SSBROYDEN, run_peer, timed_process
from bench.report.style import COLOURS, MARKERS, REFERENCE, new_figure
from solvers.planning.problem import sideways

_GOAL, _ROUND_OFF = 1e-6, 1e-16
_ONE, _BATCH, _COLD, _CACHED = "one, warm", "batch, each", "process, empty cache", "process, cached"
_BEST, _UNTUNED, _ALONE = "jinns natural gradient", "jinns SSBroyden", "marching, no twin"
_TO_GOAL = {"tolerance": _GOAL, "margin": 1}
_ADAM = {"width": 20, "depth": 2, "batch_size": 128, "learning_rate": 0.01, "rate_decay": 0.01}
_ADAM |= {"periodic": 1, "hard_boundary": 1, "scaled": 1, "sine": 1}
_SCRIPT = """
import pinn, solvers
found = solvers.plan("diffusion", {}, pinn.load_method("marching"))
print(found.dither.distance(solvers.plan("diffusion").dither, 0.2)[0][0])
"""


def _errors(dither: solvers.Dither) -> solvers.Array:
    plant = solvers.load_plant("diffusion")
    return dither.distance(solvers.plan(plant).dither, plant.values({})["a"])[0]


def _ours(tool: str, case: str, budget: float = 0.2, **given: Any) -> dict[str, Any]:
    """One timed call of `solvers.plan`, with its checks, error estimate and verdicts."""
    method = {"numerical": solvers.NUMERICAL, "exact": solvers.EXACT}.get(tool) or pinn.load_method(tool)
    found, timing = timed(lambda: solvers.plan("diffusion", given, method), budget)
    errors = _errors(found.dither)
    row = {"tool": tool, "case": case, "seed": np.min(given.get("seed", 0)), "steps": given.get("steps", 0)}
    row |= {"members": len(errors), "failed": (~found.verdicts.ok).sum(), "device": found.device}
    return row | {"error": np.median(errors), "worst_error": errors.max(), **vars(timing)}


def _without_twin() -> dict[str, Any]:
    """The network that `marching` returns, trained alone and read."""
    from pinn.marching.equation import equation_of
    from pinn.marching.training import Trainer

    plant, method = solvers.load_plant("diffusion"), pinn.load_method("marching")
    windows, values = solvers.plan(plant, {}, method).figures["windows"], plant.values({}, method.parameters)
    problem = sideways(plant)
    trainer = Trainer(equation_of(problem), 1, None)
    dither, timing = timed(lambda: problem.read(values, trainer(values, np.ones(1), windows).field))
    row = {"tool": _ALONE, "case": _ONE, "seed": 0, "steps": 0, "members": 1, "device": trainer.device}
    return row | {"error": _errors(dither)[0], **vars(timing)}


def _our_rows(scale: Scale, seeds: tuple[int, ...], batch: tuple[int, ...]) -> Iterator[dict[str, Any]]:
    yield from (_ours(tool, _ONE) for tool in ("exact", "numerical", "marching"))
    yield _without_twin()
    yield _ours("marching", _BATCH, seed=np.arange(scale.pick(64, 8192, 65536)))
    yield from (_ours("gauss-newton", _ONE, seed=seed, **_TO_GOAL) for seed in seeds)
    yield _ours("gauss-newton", _BATCH, seed=batch, **_TO_GOAL)
    yield _ours("gauss-newton", "defaults", seed=batch)
    for steps in scale.pick((4,), (2, 4, 8, 16, 32, 64, 128), (2, 4, 8, 16, 32, 64, 128, 256)):
        yield _ours("gauss-newton", "curve", 0.05, steps=steps, margin=0)
    for steps in scale.pick((100,), (300, 1000, 3000, 10000), (300, 1000, 3000, 10000, 30000, 100000)):
        yield _ours("adam", "curve", 0.05, steps=steps, **_ADAM)


def _process_rows(scale: Scale) -> Iterator[pd.DataFrame]:
    """Each tool from an empty disk cache, and again with the cache that this leaves."""
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        for case in scale.pick((_COLD,), (_COLD, _CACHED), (_COLD, _CACHED)):
            error, seconds = timed_process("-c", _SCRIPT, environment={"ESPINN_CACHE": ours})
            row = {"tool": "marching", "case": case, "seed": 0, "members": 1}
            yield pd.DataFrame([row | {"error": float(error), "seconds": seconds}])
            yield from _peer_rows(run_peer(NATURAL_GRADIENT, theirs), case)


def _peer_rows(trace: pd.DataFrame, case: str) -> Iterator[pd.DataFrame]:
    """A single run's trace, and its whole process."""
    yield trace.assign(case=_ONE)
    if "process_seconds" in trace:
        yield trace.tail(1).assign(case=case, seconds=trace["process_seconds"])


def measure(scale: Scale) -> pd.DataFrame:
    seeds, batch = tuple(range(scale.pick(1, 5, 9))), tuple(range(scale.pick(2, 16, 64)))
    frames = [pd.DataFrame(_our_rows(scale, seeds, batch)), *_process_rows(scale)]
    frames.append(run_peer(replace(LBFGS, limit=scale.pick(0.5, 20, 120))).assign(case=_ONE))
    if scale != Scale.SMOKE:
        frames.append(run_peer(replace(NATURAL_GRADIENT, seeds=3 * seeds, limit=2)).assign(case=_ONE))
        frames.append(run_peer(replace(NATURAL_GRADIENT, seeds=batch, vmapped=True)).assign(case=_BATCH))
        frames.extend(_peer_rows(run_peer(SSBROYDEN), _COLD))
    rows = pd.concat(frames, ignore_index=True)
    return rows.assign(peer=rows["peer"].notna(), status=rows["status"].fillna("ok"))


def _times(rows: pd.DataFrame) -> pd.DataFrame:
    """Seconds per dither to the goal, by tool and case: each seed's best run, then the median seed."""
    rows = rows[rows["case"].isin([_ONE, _BATCH, _COLD, _CACHED])]
    each = (rows["seconds"] / rows["members"]).where(rows["error"] <= _GOAL, np.inf)
    return each.groupby([rows["tool"], rows["case"], rows["seed"]]).min().groupby(level=[0, 1]).median().unstack()


def _plot(rows: pd.DataFrame) -> Plot:
    figure, axes = new_figure(1, 2, height=3.4, width_ratios=(30, 1))
    panel = axes[0, 0]
    axes[0, 1].remove()
    rows = rows[(rows["seed"] == 0) & rows["case"].isin([_ONE, "curve"])]
    for (tool, runs), colour, marker in zip(rows.groupby("tool", sort=False), COLOURS * 2, MARKERS * 2, strict=False):
        curve = runs[runs["case"] == "curve"] if (runs["case"] == "curve").any() else runs
        curve = curve.groupby("steps")[["seconds", "error"]].min()
        label = f"{tool} (no error; drawn at round-off)" if tool == "exact" else tool
        style = {"linestyle": ":", "markevery": [-1]} if runs["peer"].any() else {}
        error = curve["error"].clip(lower=_ROUND_OFF)
        panel.loglog(curve["seconds"], error, color=colour, marker=marker, markersize=5, label=label, **style)
    panel.axhline(_GOAL, **REFERENCE)
    panel.set(xlabel="warm time for one dither (s)", ylabel="error of S, relative to its peak")
    figure.legend(loc="outside right center", frameon=False)
    caption = (
        "Error against time on diffusion (ω = 10, a = 0.2), seed 0, compilation apart. Our points are whole calls of "
        "`solvers.plan`; `adam` has a small sine network with periodic inputs and hard boundary data. The dotted "
        "lines count only the peers' training steps. The dashed line is 1e-6."
    )
    return Plot("error_against_time", caption, figure)


def _headlines(rows: pd.DataFrame, times: pd.DataFrame) -> Iterator[Headline]:
    def ratio(tool: str, peer: str, case: str) -> float:
        return float(times.loc[peer, case] / times.loc[tool, case]) if peer in times.index else np.nan

    def shown(factor: float) -> str:
        return f"{float(f'{factor:.2g}'):,g}×"

    warm = "One dither to 1e-6, warm; jinns is stopped by its true error, and only its training steps count."
    batched = "Warm time per member to 1e-6, ours with its checks; jinns is vmapped, and stops at its median member."
    process = "Imports, compilation, training and scoring of one dither to 1e-6, ours with its twin."
    for what, tool, peer, case, target, method in (
        ("`marching` against jinns at its best, warm", _ALONE, _BEST, _ONE, 1000, warm),
        ("`marching` against jinns at its best, per dither in a batch", "marching", _BEST, _BATCH, 1000, batched),
        ("`marching` against jinns with SSBroyden (not its best), warm", _ALONE, _UNTUNED, _ONE, 1000, warm),
        ("`marching` against jinns at its best, whole process, empty caches", "marching", _BEST, _COLD, 5, process),
        ("`marching` against jinns at its best, whole process, cached", "marching", _BEST, _CACHED, 5, process),
        ("`marching` against jinns with SSBroyden, whole process", "marching", _UNTUNED, _COLD, 5, process),
        ("`gauss-newton` against jinns at its best, one network", "gauss-newton", _BEST, _ONE, 2, warm),
        ("`gauss-newton` against jinns at its best, vmapped batch", "gauss-newton", _BEST, _BATCH, 2, batched),
    ):
        if np.isfinite(factor := ratio(tool, peer, case)):
            twin = f" ({shown(ratio('marching', peer, case))} as a whole call with the twin)" if tool == _ALONE else ""
            yield Headline(what, shown(factor) + twin, f"{target:,}×", bool(factor >= target), method)
    batch = rows[(rows["tool"] == "marching") & (rows["case"] == _BATCH)].iloc[0]
    rate = batch["members"] / batch["seconds"]
    yield Headline(
        f"Diffusion dithers a second at 1e-11, on the {batch['device'].upper()}",
        f"{float(f'{rate:.2g}'):,g}",
        "10,000 on an H100",
        bool(rate >= 1e4 and batch["worst_error"] <= 1e-11) if batch["device"] == "gpu" else None,
        f"{batch['members']:,.0f} seeds in one call, twins included; the worst error is {batch['worst_error']:.0e}.",
    )
    deep = rows[rows["case"] == "defaults"].iloc[0]
    method = f"{deep['members']:.0f} seeds at the defaults; the worst is {deep['worst_error']:.0e}."
    yield Headline("`gauss-newton`, median error", f"{deep['error']:.1e}", "1e-7", bool(deep["error"] <= 1e-7), method)


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    skipped, rows = rows[rows["status"] == "skipped"], rows[rows["status"] != "skipped"]
    times = _times(rows).reindex(columns=[_ONE, _BATCH, _COLD, _CACHED])
    table = times.map(lambda s: "" if np.isnan(s) else f"{s:.3g}" if s < np.inf else "not reached")
    table["least error"] = rows.groupby("tool")["error"].min()
    table["compiling"] = rows.groupby("tool")["compile_seconds"].max()
    for tool, reason in skipped.groupby("tool")["reason"].first().items():
        table.loc[tool, _ONE] = f"skipped: {reason}"
    yield Table(
        "time_to_error",
        "Seconds for a dither of diffusion with an error of at most 1e-6 (median seed). Our methods stop by their own "
        "error estimate, and are timed as whole calls. The peers are stopped by their true error, in a batch that of "
        "the median member, and their warm times count training steps only. Their set-ups are in "
        "bench/peers/training/runs.py. As a process, jinns gets JAX's disk cache as we do.",
        table.rename_axis("tool").rename_axis(None, axis=1),
    )
    yield _plot(rows)
    yield from _headlines(rows, times)


EXPERIMENT = Experiment("Learning a dither, against jinns and DeepXDE", 20, measure, present)

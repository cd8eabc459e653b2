"""Time to a dither: our methods against jinns and DeepXDE, warm, in batches and as whole processes.

Every time is to a raw error: that of the network's own output, before projection onto the harmonics.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import bench
import pinn
import solvers
from bench.experiment import Exhibit, Experiment, Headline, Plot, Scale, Table, timed
from bench.peers.training.runs import LBFGS, NATURAL_GRADIENT, SSBROYDEN, run_peer, timed_process
from bench.repeats import over_seeds
from bench.report.style import COLOURS, MARKERS, REFERENCE, new_figure
from bench.scoring import score
from bench.tasks.dither import scored_history
from pinn.ensemble import device_kind
from solvers.planning.problem import sideways
from solvers.runtime.hardware import thread_count

_GOAL = 1e-6
_ROUND_OFF = 1e-16
_ONE = "one, warm"
_BATCH = "batch, each"
_COLD = "process, empty cache"
_CACHED = "process, cached"
_STEPS = "training steps"
_DEFAULTS = "defaults"
_LOOPS = "a loop on each core"
_BEST = "jinns natural gradient"
_ALONE = "marching, no twin"
_TO_GOAL: dict[str, Any] = {"tolerance": _GOAL, "margin": 1}
_SIZES: dict[str, dict[str, Any]] = {
    "diffusion": {"width": 12, "x_points": 9, "points": 99},
    "rad": {"width": 12, "x_points": 9, "points": 99},
    "burgers": {"width": 16, "x_points": 12, "points": 324},
}
"""`gauss-newton` is sized for the goal on each plant, as jinns is."""
_AT_DEFAULTS = {"diffusion": 1e-7, "rad": None, "burgers": 1e-6}
"""The targets for the median raw error."""
_ADAM: dict[str, Any] = {"width": 20, "depth": 2, "batch_size": 128, "learning_rate": 0.01, "rate_decay": 0.01}
_ADAM |= {"periodic": 1, "hard_boundary": 1, "scaled": 1, "sine": 1}
_SCRIPT = """
import sys, pinn, solvers
found = solvers.plan(sys.argv[1], {}, pinn.load_method("marching"))
print(found.dither.distance(solvers.plan(sys.argv[1]).dither, 0.2)[0][0])
"""


def _scored(plant: str, found: solvers.Plan, tool: str) -> dict[str, Any]:
    """The errors of the median member, and the worst."""
    loaded = solvers.load_plant(plant)
    values = loaded.values({"omega": found.dither.omega})
    scores = score(loaded, values, found, "" if tool == "numerical" else tool)
    medians = {name: np.median(getattr(scores, name)) for name in ("error", "raw_error")}
    return {**medians, "worst_error": scores.raw_error.max()}


def _ours(tool: str, case: str, budget: float = 0.2, plant: str = "diffusion", **given: Any) -> dict[str, Any]:
    """One timed call of `solvers.plan`, with its checks, error estimate and verdicts."""
    found, timing = timed(lambda: solvers.plan(plant, given, tool), budget)
    row = {"tool": tool, "plant": plant, "case": case, "seed": np.min(given.get("seed", 0))}
    row |= {"steps": given.get("steps", 0), "members": len(found.dither), "device": found.device}
    return row | {"failed": (~found.verdicts.ok).sum(), **_scored(plant, found, tool), **vars(timing)}


def _our_steps(plant: str, seed: int, repeats: int) -> pd.DataFrame:
    """`gauss-newton` as the peers are timed: training steps alone, with a look at the true error after every five."""
    loaded = solvers.load_plant(plant)

    def history(**given: float) -> pd.DataFrame:
        settings = {**_TO_GOAL, **_SIZES[plant], "seed": seed, **given}
        found = solvers.plan(loaded, settings, "gauss-newton", solvers.Options(keep=True))
        scored = scored_history(loaded, loaded.values({}), found)
        assert scored is not None
        return scored.assign(device=found.device)

    looks = [history(steps=100) for _ in range(repeats)]
    # Its own examinations are ten or more steps apart, so shorter runs fill in the last gap.
    ends = [0, *looks[0]["step"]]
    looks += [history(steps=steps) for steps in range(ends[-2] + 5, ends[-1], 5) for _ in range(repeats)]
    rows = pd.concat(looks).rename(columns={"step": "steps"}).drop(columns=["member", "loss"])
    return rows.assign(tool="gauss-newton", plant=plant, case=_STEPS, seed=seed, members=1)


def _at_defaults(plant: str, seeds: tuple[int, ...]) -> pd.DataFrame:
    rows = bench.dither(plant, method="gauss-newton", seed=seeds, keep=False).rows
    figures = rows[["seed", "status", "error", "raw_error", "seconds", "device"]]
    return figures.assign(tool="gauss-newton", plant=plant, case=_DEFAULTS, members=1)


def _without_twin() -> dict[str, Any]:
    """The network that `marching` returns, trained alone and read."""
    from pinn.marching.equation import equation_of
    from pinn.marching.training import Trainer

    plant = solvers.load_plant("diffusion")
    method = pinn.load_method("marching")
    windows = solvers.plan(plant, {}, method).figures["windows"]
    values = plant.values({}, method.parameters)
    problem = sideways(plant)
    trainer = Trainer(equation_of(problem), 1, None)
    dither, timing = timed(lambda: problem.read(values, trainer(values, np.ones(1), windows).field))
    row = {"tool": _ALONE, "case": _ONE, "seed": 0, "steps": 0, "members": 1, "device": trainer.device}
    found = solvers.Plan(dither, np.zeros(1), solvers.Verdicts.passing(1))
    return row | _scored("diffusion", found, "marching") | vars(timing)


def _plants(scale: Scale) -> list[str]:
    return ["diffusion"] if scale == Scale.SMOKE else list(_SIZES)


def _seeds(scale: Scale, plant: str) -> tuple[int, ...]:
    """jinns's time varies threefold between its quartiles, so there are more seeds where they are cheap."""
    is_cheap = solvers.load_plant(plant).system.linear
    return tuple(range(scale.pick(1, 11 if is_cheap else 7, 31)))


def _our_rows(scale: Scale, batch: tuple[int, ...]) -> Iterator[dict[str, Any]]:
    yield from (_ours(tool, _ONE) for tool in ("exact", "numerical"))
    yield _without_twin()
    for plant in _plants(scale):
        many = scale.pick(64, 4096, 65536) if solvers.load_plant(plant).system.linear else scale.pick(1, 128, 1024)
        yield _ours("marching", _ONE, plant=plant)
        yield _ours("marching", _BATCH, plant=plant, seed=np.arange(many))
        sized = _TO_GOAL | _SIZES[plant]
        yield from (_ours("gauss-newton", _ONE, 0.1, plant, seed=seed, **sized) for seed in _seeds(scale, plant))
        yield _ours("gauss-newton", _BATCH, plant=plant, seed=batch, **sized)
    for steps in scale.pick((4,), (2, 4, 8, 16, 32, 64, 128), (2, 4, 8, 16, 32, 64, 128, 256)):
        yield _ours("gauss-newton", "curve", 0.05, steps=steps, margin=0, tolerance=1e-7)
    for steps in scale.pick((100,), (300, 1000, 3000), (300, 1000, 3000, 10000, 30000, 100000)):
        yield _ours("adam", "curve", 0.05, steps=steps, **_ADAM)


def _process_rows(scale: Scale, plant: str, peers_cache: str) -> Iterator[pd.DataFrame]:
    """Each tool from an empty disk cache, and again with the cache that this leaves."""
    with tempfile.TemporaryDirectory() as our_cache:
        for case in scale.pick((_COLD,), (_COLD, _CACHED), (_COLD, _CACHED)):
            error, seconds = timed_process("-c", _SCRIPT, plant, environment={"ESPINN_CACHE": our_cache})
            row = {"tool": "marching", "plant": plant, "case": case, "seed": 0, "members": 1}
            yield pd.DataFrame([row | {"error": float(error), "raw_error": float(error), "seconds": seconds}])
            yield from _peer_rows(run_peer(NATURAL_GRADIENT[plant], peers_cache), case)


def _peer_rows(trace: pd.DataFrame, case: str) -> Iterator[pd.DataFrame]:
    """A single run's trace, and its whole process."""
    yield trace.assign(case=_ONE)
    if "process_seconds" in trace:
        yield trace.tail(1).assign(case=case, seconds=trace["process_seconds"])


def _peer_batches(scale: Scale, plant: str, batch: tuple[int, ...], cache: str) -> Iterator[pd.DataFrame]:
    """jinns's two ways through many seeds: a loop on each of the cores that our batches use, and vmap.

    On a CPU vmap is the slower way on every plant, so there it is measured only at paper scale.
    """
    setup = NATURAL_GRADIENT[plant]
    on_cpu = device_kind(None) == "cpu"
    cores = min(thread_count(), len(batch)) if on_cpu else 1
    shares = [replace(setup, seeds=batch[core::cores]) for core in range(cores)]
    with ThreadPoolExecutor(cores) as pool:
        loops = pd.concat(pool.map(partial(run_peer, cache=cache), shares)).assign(case=_LOOPS, members=cores)
    yield loops
    if "seconds" in loops and (scale == Scale.PAPER or not on_cpu):
        # Once vmap has taken as long as the loops, it cannot be the faster way.
        limit = loops.groupby("seed")["seconds"].max().median() * len(batch) / cores
        yield run_peer(replace(setup, seeds=batch, vmapped=True, limit=limit)).assign(case=_BATCH)


def measure(scale: Scale) -> pd.DataFrame:
    batch = tuple(range(scale.pick(2, 8, 64)))
    repeats = scale.pick(1, 1, 3)
    frames = [pd.DataFrame(_our_rows(scale, batch))]
    for plant in _plants(scale):
        seeds = _seeds(scale, plant)
        frames.append(_at_defaults(plant, seeds))
        # jinns has one more run of a seed in its loops.
        frames += [_our_steps(plant, seed, repeats + scale.pick(0, 1, 1)) for seed in seeds]
        # jinns's warm runs reuse the code that its first process compiles.
        with tempfile.TemporaryDirectory() as peers_cache:
            frames += _process_rows(scale, plant, peers_cache)
            if scale != Scale.SMOKE:
                each_seed = replace(NATURAL_GRADIENT[plant], seeds=repeats * seeds)
                frames.append(run_peer(each_seed, peers_cache).assign(case=_ONE))
                frames += _peer_batches(scale, plant, batch, peers_cache)
    frames.append(run_peer(replace(LBFGS, limit=scale.pick(0.5, 2, 120))).assign(case=_ONE))
    if scale == Scale.PAPER:
        frames.extend(_peer_rows(run_peer(SSBROYDEN), _COLD))
    rows = pd.concat(frames, ignore_index=True).drop(columns="S", errors="ignore")
    return rows.fillna({"status": "ok", "plant": "diffusion"}).assign(peer=rows["peer"].notna())


def _to_goal(rows: pd.DataFrame) -> pd.DataFrame:
    """Each seed's quickest row at the goal, with its `seconds` per dither. One that never gets there has its last."""
    each = (rows["seconds"] / rows["members"]).where(rows["raw_error"] <= _GOAL, np.inf)
    ordered = rows.assign(seconds=each).sort_values(["seconds", "steps"], ascending=[True, False])
    return ordered.drop_duplicates(["tool", "plant", "case", "seed"])


def _with_peers_second_runs(rows: pd.DataFrame) -> pd.DataFrame:
    """A seed that jinns has trained in a loop on one core counts as a single run too, so the quicker run stands."""
    single = rows.loc[(rows["tool"] == _BEST) & (rows["case"] == _ONE), ["plant", "seed"]].drop_duplicates()
    again = rows[rows["case"] == _LOOPS].merge(single)
    return pd.concat([rows, again.assign(case=_ONE, members=1)], ignore_index=True)


def _times(rows: pd.DataFrame) -> pd.DataFrame:
    """Seconds per dither to the goal for the median seed, with a line for each plant and tool."""
    cases = [_ONE, _BATCH, _LOOPS, _COLD, _CACHED]
    seeds = _to_goal(rows[rows["case"].isin(cases)])
    times = seeds.groupby(["plant", "tool", "case"])["seconds"].median().unstack().reindex(columns=cases)
    is_best = times.index.get_level_values("tool") == _BEST
    times.loc[is_best, _BATCH] = times.loc[is_best, [_ONE, _BATCH, _LOOPS]].min(axis=1)
    return times.drop(columns=_LOOPS)


def _speed_up(what: str, factors: pd.Series, target: float, method: str) -> Iterator[Headline]:
    """The least of the factors, which go by plant."""
    factors = factors.dropna()
    if np.isfinite(least := factors.min()):
        each = ", ".join(
            f"{plant} {_factor(factor) if factor < np.inf else '(jinns does not get there)'}"
            for plant, factor in factors.items()
        )
        yield Headline(what, _factor(least), f"{target:,}×", bool(least >= target), f"{method} The worst of: {each}.")


def _race(rows: pd.DataFrame) -> Iterator[Exhibit]:
    """`gauss-newton` against jinns's natural gradient, plant by plant."""
    rows = rows[rows["tool"].isin(["gauss-newton", _BEST]) & rows["case"].isin([_ONE, _STEPS])]
    seeds = _to_goal(rows).sort_values(["plant", "tool", "case"])
    seeds["timed"] = np.where(seeds["peer"] | (seeds["case"] == _STEPS), _STEPS, "whole call")
    seeds["status"] = np.where(seeds["seconds"] < np.inf, "ok", "not reached")
    by = ["plant", "tool", "timed"]
    table = over_seeds(seeds, by, "seconds", "seconds").drop(columns=["worst", "worst seed"]).set_index(by)
    table[["raw error", "projected"]] = seeds.groupby(by)[["raw_error", "error"]].median()
    yield Table(
        "gauss_newton_against_jinns",
        "Warm seconds for one network to a raw error of 1e-6, and the median errors that it has then. Both sides are "
        "sized for each plant. Training steps are timed alike: the true error is looked at after every five, off the "
        "clock. Our whole call also sets up, estimates its error, and stops by that estimate. A seed that fails to get "
        "there counts as the slowest; jinns gives up at the time limit of its set-up.",
        table,
    )
    seconds = table["median seconds"].unstack(["tool", "timed"])
    if (_BEST, _STEPS) in seconds:
        steps, whole = (seconds[_BEST, _STEPS] / seconds["gauss-newton", timed] for timed in (_STEPS, "whole call"))
        method = (
            "Training steps of one network on both sides, warm, for the median seed, against jinns's tuned natural "
            "gradient. Both networks are sized for that error; ours at its defaults is larger, and on diffusion gets "
            f"there after jinns. With our set-up and error estimate counted too, the worst is {_factor(whole.min())}."
        )
        yield from _speed_up("`gauss-newton` against jinns at its best, to a raw 1e-6", steps, 3, method)


def _accuracy(rows: pd.DataFrame) -> Iterator[Exhibit]:
    rows = rows[rows["case"] == _DEFAULTS]
    table = over_seeds(rows, ["plant"], "raw_error", "raw error").set_index("plant")
    table[["median projected", "seconds"]] = rows.groupby("plant")[["error", "seconds"]].median()
    yield Table("gauss_newton_accuracy", "`gauss-newton` at its defaults, with the seconds per seed of a batch.", table)
    for plant, line in table.iterrows():
        if target := _AT_DEFAULTS[str(plant)]:
            median = line["median raw error"]
            yield Headline(
                f"`gauss-newton` on {plant}, median raw error",
                f"{median:.1e} ({line['median projected']:.1e} projected)",
                f"{target:.0e}".replace("e-0", "e-"),
                bool(median <= target),
                f"{line['seeds']:.0f} seeds at the defaults; the worst is {line['worst']:.0e}.",
            )


def _factor(ratio: float) -> str:
    return f"{float(f'{ratio:.2g}'):,g}×"


def _plot(rows: pd.DataFrame) -> Plot:
    figure, axes = new_figure(1, 2, height=3.4, sharey=True)
    rows = rows[(rows["seed"] == 0) & rows["case"].isin([_ONE, "curve"])]
    for (tool, runs), colour, marker in zip(rows.groupby("tool", sort=False), COLOURS * 2, MARKERS * 2, strict=False):
        curve = runs[runs["case"] == "curve"] if (runs["case"] == "curve").any() else runs
        curve = curve.groupby("steps")[["seconds", "raw_error", "error"]].min()
        label = f"{tool} (no error; drawn at round-off)" if tool == "exact" else tool
        style = {"linestyle": ":", "markevery": [-1]} if runs["peer"].any() else {}
        for panel, name in zip(axes.flat, ("raw_error", "error"), strict=True):
            error = curve[name].clip(lower=_ROUND_OFF)
            panel.loglog(curve["seconds"], error, color=colour, marker=marker, markersize=5, label=label, **style)
    for panel, title in zip(axes.flat, ("raw", "projected onto the harmonics"), strict=True):
        panel.axhline(_GOAL, **REFERENCE)
        panel.set(title=title, xlabel="warm time for one dither (s)")
    axes[0, 0].set(ylabel="error of S, relative to its peak")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    caption = (
        "Error against time on diffusion (ω = 10, a = 0.2), seed 0, compilation apart. Our points are whole calls of "
        "`solvers.plan`; `adam` has a small sine network with periodic inputs and hard boundary data. The dotted "
        "lines count only the peers' training steps. The dashed line is 1e-6."
    )
    return Plot("error_against_time", caption, figure)


def _peers_batching(rows: pd.DataFrame) -> str:
    """How jinns went through a batch in these rows."""
    if ((rows["tool"] == _BEST) & (rows["case"] == _BATCH)).any():
        return "jinns takes the faster of vmap and a loop on each core."
    return "jinns runs a loop on each core, which on a CPU is faster than its vmap."


def _headlines(rows: pd.DataFrame, times: pd.DataFrame) -> Iterator[Headline]:
    theirs = "to a raw 1e-6, against jinns's tuned natural gradient"
    warm = f"Our whole call, error estimate included, {theirs}, of which only the training steps count."
    batched = f"{warm} {_peers_batching(rows)}"
    process = f"Imports, compilation, training and scoring of one dither {theirs}."
    for tool, what, case, target, method in (
        ("marching", "one dither, warm", _ONE, 1000, warm),
        ("marching", "per dither in a batch", _BATCH, 1000, batched),
        ("marching", "whole process, empty caches", _COLD, 5, process),
        ("marching", "whole process, cached", _CACHED, 5, process),
        ("gauss-newton", "per dither in a batch", _BATCH, 2, batched),
    ):
        seconds = times[case].unstack("tool")
        if _BEST in seconds:
            yield from _speed_up(
                f"`{tool}` against jinns at its best, {what}", seconds[_BEST] / seconds[tool], target, method
            )
    rows = rows[rows["plant"] == "diffusion"]
    batch = rows[(rows["tool"] == "marching") & (rows["case"] == _BATCH)].iloc[0]
    rate = batch["members"] / batch["seconds"]
    yield Headline(
        f"Diffusion dithers a second at 1e-11, on the {batch['device'].upper()}",
        f"{float(f'{rate:.2g}'):,g}",
        "10,000 on an H100",
        bool(rate >= 1e4 and batch["worst_error"] <= 1e-11) if batch["device"] == "gpu" else None,
        f"{batch['members']:,.0f} seeds in one call, twins included; the worst error is {batch['worst_error']:.0e}.",
    )


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    skipped = rows[rows["status"] == "skipped"]
    measured = _with_peers_second_runs(rows[rows["status"] != "skipped"])
    times = _times(measured)
    table = times.map(lambda s: "" if np.isnan(s) else f"{s:.3g}" if s < np.inf else "not reached")
    by_tool = measured.groupby(["plant", "tool"])
    table[["least raw error", "least projected"]] = by_tool[["raw_error", "error"]].min()
    table["compiling"] = by_tool["compile_seconds"].max()
    for line, reason in skipped.groupby(["plant", "tool"])["reason"].first().items():
        table.loc[line, _ONE] = f"skipped: {reason}"
    yield Table(
        "time_to_error",
        "Seconds for a dither with a raw error of at most 1e-6 (median seed). Our methods stop by their "
        "own error estimate, and are timed as whole calls. The peers are stopped by their true error, under vmap that "
        f"of the median member, and their warm times count training steps only. In a batch, {_peers_batching(rows)} "
        "The peers' set-ups are in bench/peers/training/runs.py. As a process, jinns gets JAX's disk cache as we do.",
        table.sort_index().rename_axis(None, axis=1),
    )
    yield _plot(measured[measured["plant"] == "diffusion"])
    yield from _headlines(measured, times)
    yield from _race(measured)
    yield from _accuracy(measured)


EXPERIMENT = Experiment("Learning a dither, against jinns and DeepXDE", 20, measure, present, edition=2)

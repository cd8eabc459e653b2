"""Batched loops on nonlinear plants: their rate and their errors, beside the stiff solver and Diffrax."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

import es
from bench.experiment import Exhibit, Experiment, Headline, Scale, Table, timed
from es.batched.choice import FEWEST
from es.batched.group import Group
from es.batched.grouping import close
from es.batched.levels import levels_of
from es.batched.refining import Runs
from es.batched.running import group_of
from es.batched.simulation import simulate
from es.devices import gpu_for
from es.field.history import SAMPLES
from es.field.screening import screened
from es.objective import QUADRATIC
from es.seeking import checked, without_level
from es.settings import MOTION, period_count
from solvers import Array, Options, load_plant
from solvers.parameters import take
from solvers.planning.truth import truth
from solvers.runtime.clock import Stopwatch
from solvers.runtime.hardware import thread_count
from solvers.system.smoothness import carries_jumps

_HORIZON = 30
_RACE_PERIODS = 45
_LAST = 1e-6
_TRANSIENT = 1e-4
_RATES = {"burgers": 10_000, "cubic-reaction": 10_000, "nonlinear-diffusivity": 4_000}
_STEFAN = ("stefan-free", "stefan-prescribed")
_LEAD = 50
_EXACT_TOLERANCE = 1e-8
_COMPARED = 32
"""Diffrax is compared so many times a period, as ours is in the race."""

_BY_HAND = "Diffrax, stepped by hand"
_VMAPPED = "Diffrax, diffeqsolve under vmap"
_PEER_MODES = 7
_SLOWED_TO = (140, 160, 180, 200, 260, 400, 600, 1400)
"""Diffrax's set-ups, from the cheapest on. Six modes miss the error in the transient, and the last rate slows none."""

_WITHOUT_TARGET = ("kdv", "traffic", "ginzburg-landau")

Row = dict[str, Any]


def _scattered(count: int) -> dict[str, Array]:
    """Fewer loops are the first of more."""
    u = np.random.default_rng(20_417).random((count, 2))
    return {"omega": 7 + 5 * u[:, 0], "K": 0.15 + 0.1 * u[:, 1], "horizon": np.full(count, float(_HORIZON))}


def _racing(count: int) -> dict[str, Array]:
    """From Θ₀ = 0, many loops under the washout law diverge."""
    given = _scattered(count)
    return given | {"Theta_0": np.full(count, 1.5), "horizon": _RACE_PERIODS * 2 * np.pi / given["omega"]}


def _group(name: str, given: dict[str, Array], law_name: str) -> Group:
    """The members as `es.seek` hands them to the batched engine, whose trajectories it does not give."""
    plant = load_plant(name)
    law = es.load_law(law_name)
    complete, _ = checked(plant, {**given, "primed": int(carries_jumps(plant.system))}, truth(plant), law, QUADRATIC)
    _, values = without_level(complete, law)
    _, _, model = screened(plant, values, law, values["Theta_star"], certain=True)
    assert model is not None
    return group_of(plant, values, model, law, QUADRATIC)


def _exact(name: str, given: dict[str, Array], law: str) -> Array:
    """Θ by the stiff solver, at a hundredth of the default tolerance."""
    kept = es.seek(name, {**given, "loop_tolerance": _EXACT_TOLERANCE}, law=law, options=Options(keep=True)).trajectory
    assert kept is not None
    return kept.Theta


def _errors(group: Group, runs: Runs, exact: Array) -> Row:
    """The worst errors of the first members, and how near those in the last period come to their estimates."""
    periods = period_count(group.values).astype(int)
    last = np.array(
        [np.abs(runs.Theta[i] - own[: periods[i] * SAMPLES + 1][-SAMPLES - 1 :]).max() for i, own in enumerate(exact)]
    )
    transient = 0.0
    for level in levels_of(group):
        if (own := runs.points[: len(exact)] == level.points).any():
            course = simulate(group, tuple(runs.span[0]), level, keep=True).course[: len(exact)]
            # At t = 0 a grid passes the jump of the input straight on, which no later step sees.
            shared = np.gcd(level.steps, SAMPLES)
            found = course[:, :: level.steps // shared][own, 1:]
            wanted = exact[:, :: SAMPLES // shared][own, 1:]
            transient = max(transient, np.nanmax(np.abs(found[:, : wanted.shape[1]] - wanted)))
    estimate = np.maximum(runs.error, _EXACT_TOLERANCE * MOTION * group.values["a"])[: len(exact)]
    return {"last": last.max(), "transient": transient, "of_estimate": (last / estimate).max()}


def _device() -> str:
    """Diffrax runs on the GPU if there is one, and so do we, whatever the size of the batch."""
    return "gpu" if gpu_for(None, is_repaid=True) else "cpu"


def _ours(name: str, given: dict[str, Array], law: str, exact: Array, counts: tuple[int, ...]) -> Iterator[Row]:
    group = _group(name, take(given, slice(max(counts[0], len(exact)))), law)
    errors = _errors(group, close(group, group.values["Theta_star"]), exact)
    es.seek(name, take(given, slice(counts[0])), law=law)
    for count in counts:
        with Stopwatch() as watch:
            loops = es.seek(name, take(given, slice(count)), law=law, options=Options(_device()))
        row = {"loops": count, "seconds": watch.seconds, "converged": loops.verdicts.ok.mean()}
        yield {"solver": "batched", "device": loops.device, **row, **errors}


def _plant_rows(name: str, scale: Scale) -> Iterator[Row]:
    has_target = name not in _WITHOUT_TARGET
    counts = scale.pick((FEWEST,), (1000, 30_000) if has_target else (3000,), (1000, 30_000, 300_000))
    given = _scattered(counts[-1])
    if name == "traffic":
        given = {"omega": given["omega"] / 10, "K": given["K"] / 4, "horizon": given["horizon"] * 10}
    is_dear = name in ("nonlinear-diffusivity", "ginzburg-landau")
    checked_count = (16 if is_dear else 32) if has_target else 4
    exact = _exact(name, take(given, slice(scale.pick(1, checked_count, 256))), "default")
    yield from _ours(name, given, "default", exact, counts)
    few = scale.pick(1, 4 if is_dear else FEWEST - 2, FEWEST - 2)
    with Stopwatch() as watch:
        loops = es.seek(name, take(given, slice(few)))
    yield {
        "solver": "stiff",
        "device": "cpu",
        "loops": few,
        "seconds": watch.seconds,
        "converged": loops.verdicts.ok.mean(),
    }


def _race(scale: Scale) -> Iterator[Row]:
    count = scale.pick(FEWEST, 30_000, 100_000)
    given = _racing(count)
    exact = _exact("burgers", take(given, slice(scale.pick(1, 32, 32))), "washout")
    yield from _ours("burgers", given, "washout", exact, scale.pick((count,), (1000, count), (1000, count)))
    if scale is Scale.SMOKE or find_spec("diffrax") is None:
        return
    filling = 2**14 if _device() == "gpu" else 512 * thread_count()
    group = _group("burgers", take(given, slice(filling)), "washout")
    stride = SAMPLES // _COMPARED
    for solver in (_BY_HAND, _VMAPPED):
        yield from _peer(group, solver, exact[:, stride::stride])


def _peer(group: Group, solver: str, exact: Array) -> Iterator[Row]:
    """Diffrax's cheapest set-up that meets the errors, if there is one."""
    from bench.peers import diffrax_field

    for fastest in _SLOWED_TO:
        problem = diffrax_field.problem(group, (1.0, 2.5), _PEER_MODES, fastest)
        run = partial(diffrax_field.washout_loops, *problem, solver == _BY_HAND, _RACE_PERIODS)
        error = np.abs(run(_COMPARED)[: len(exact)] - exact)
        errors = {"last": error[:, -_COMPARED - 1 :].max(), "transient": error.max()}
        if errors["last"] <= _LAST and errors["transient"] <= _TRANSIENT:
            row = {"solver": solver, "device": _device(), "loops": len(group), "seconds": timed(run)[1].seconds}
            yield {**row, "setup": f"Bosh3 with constant steps, {_PEER_MODES} modes, slowed to {fastest:g}/s", **errors}
            return


def measure(scale: Scale) -> pd.DataFrame:
    names = scale.pick(("burgers",), *[(*_RATES, *_STEFAN, *_WITHOUT_TARGET)] * 2)
    rows = [{"plant": name, "law": "default", **row} for name in names for row in _plant_rows(name, scale)]
    rows += [{"plant": "burgers", "law": "washout", **row} for row in _race(scale)]
    return pd.DataFrame(rows)


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    rows = rows.assign(rate=rows["loops"] / rows["seconds"])
    names = {
        "rate": "loops per second",
        "converged": "share converged",
        "last": "error in the last period",
        "transient": "error in the transient",
        "of_estimate": "error over its estimate",
    }
    is_on_gpu = "device" in rows and (rows["device"] == "gpu").any()
    where = "one GPU (the stiff solver on all cores)" if is_on_gpu else "all cores"
    yield Table(
        "nonlinear_loops",
        f"Warm calls of `es.seek` for {_HORIZON} s on {where}, with ω scattered from 7 to 12 and K from 0.15 to "
        "0.25; on traffic, the run is ten times as long, ω a tenth and K a quarter. "
        "Planning, the error estimate and scoring are included. Errors in Θ are the worst of the first members, "
        "against the stiff solver at a tolerance of 1e-8; in the transient, at the instants that both have. An "
        "estimate counts as no less than the error that this tolerance allows. The "
        f"washout law runs {_RACE_PERIODS} periods from Θ₀ = 1.5. Diffrax is given our planned motion and our modes, "
        "has its stiffest modes slowed as far as the same errors allow, and neither plans, estimates nor scores.",
        rows[["plant", "law", "solver", "loops", *names]].rename(columns=names),
    )
    largest = rows.sort_values("loops").groupby(["plant", "law", "solver"]).last()
    for (plant, law, solver), ours in largest.iterrows():
        if solver != "batched" or plant in _WITHOUT_TARGET:
            continue
        is_accurate = ours["last"] <= _LAST and ours["transient"] <= _TRANSIENT
        method = (
            f"{ours['loops']:,.0f} loops with ω and K scattered, all included, within {ours['last']:.0e} in the last "
            f"period and {ours['transient']:.0e} in the transient (limits {_LAST:g} and {_TRANSIENT:g})."
        )
        others = largest.loc[plant, law].drop("batched").sort_values("rate", ascending=False)
        if law == "default" and plant in _RATES:
            met = is_accurate and ours["rate"] >= _RATES[plant]
            yield Headline(
                f"Loops a second on {plant}", f"{ours['rate']:,.0f}", f"at least {_RATES[plant]:,}", met, method
            )
        elif len(others):
            is_race = law == "washout"
            best = others.iloc[0]
            lead = ours["rate"] / best["rate"]
            method += f" {ours['rate']:,.0f} against {best['rate']:,.0f} a second"
            method += f" ({best.name}: {best['setup']}), under the washout law." if is_race else "."
            for name, rate in others["rate"].iloc[1:].items():
                method += f" Against {name}: {ours['rate'] / rate:.3g}×."
            what = f"Batched loops on {plant} against {'Diffrax' if is_race else 'one at a time'}"
            yield Headline(what, f"{lead:.3g}×", f"at least {_LEAD}×", is_accurate and lead >= _LEAD, method)


EXPERIMENT = Experiment("Loops per second on nonlinear plants", 44, measure, present)

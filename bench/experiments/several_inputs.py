"""Loops with two to eight inputs: both laws on random maps and behind long delays, and their speed beside Diffrax."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

import es
from bench.experiment import Exhibit, Experiment, Headline, Scale, Table, timed
from solvers import Array, Options, SideBySide, Values
from solvers.several.settings import by_input, indexed, pairs
from solvers.several.tuning import usual_multiples

_LAWS = ("multi", "multi-newton")
_CONDITION = 10.0
_TARGET = 1e-6
_PERIODS = 30
_SAMPLES_PER_PERIOD = 4
_OURS = "espinn"
_DIFFRAX = "Diffrax, even Chebyshev modes"
_DIFFRAX_REDUCED = "Diffrax, given our reduced plant"

WASHOUT = es.Law(
    """
    use multi
    G[i] = 2/a[i]*sin(om[i]*t)*w
    Hhat[i,j] = -4*(1 + (i == j))/(a[i]*a[j])*cos((om[i] + om[j])*t)*w
    lead[i] = Z[i] - Th[i]
    shrink = 1
    """,
    name="washout for several inputs",
)
"""`multi` without its period means, which Diffrax cannot integrate, and without its rate limit."""

Row = dict[str, Any]


def random_maps(inputs: int, count: int, condition: float = _CONDITION) -> dict[str, Array]:
    """Peaks in random directions, whose curvatures run from 2 down to 2/`condition`, and their places."""
    generator = np.random.default_rng(inputs)
    axes = np.linalg.qr(generator.standard_normal((count, inputs, inputs))).Q
    hessian = -axes * np.geomspace(2, 2 / condition, inputs) @ axes.mT
    entries = {indexed("H", i, j): hessian[:, i, j] for i, j in pairs(inputs)}
    return entries | by_input("Theta_star", generator.standard_normal((count, inputs)))


def hessian_error(loops: es.Loops, inputs: int) -> Array:
    """The largest error of an entry of Ĥ, over the largest entry of H."""
    true, found = (
        np.array([table[indexed(name, i, j)] for i, j in pairs(inputs)])
        for name, table in (("H", loops.values), ("H_hat", loops.figures))
    )
    return np.asarray(np.abs(found - true).max(axis=0) / np.abs(true).max(axis=0))


def _on_random_maps(inputs: int, count: int) -> Iterator[Row]:
    plant = SideBySide(*("transport", "diffusion") * (inputs // 2), *("transport",) * (inputs % 2))
    lengths = np.random.default_rng(0).uniform(0.5, 1.5, (count, inputs)) * np.resize([3.0, 1.0], inputs)
    given = random_maps(inputs, count) | by_input("D", lengths)
    for law in _LAWS:
        loops, timing = timed(partial(es.seek, plant, given, law=law), budget=0)
        yield {
            "part": "maps",
            "inputs": inputs,
            "law": law,
            "loops": count,
            "converged": loops.verdicts.ok.mean(),
            "periods": np.median(loops.figures["settling_time"] * loops.values["omega"] / (2 * np.pi)),
            "error": hessian_error(loops, inputs).max(),
            **vars(timing),
        }


def _behind_long_delays() -> Iterator[Row]:
    search: dict[str, Any] = {"H": [[-2, -2], [-2, -4]], "Theta_star": [0, 1], "y_star": 1, "Theta_0": [-1, 2]}
    plant = SideBySide("transport", "transport", parameters={"D": [50, 100]}, settings=search)
    for case, given in (("chosen", {}), ("ω = 1.25", {"omega": 1.25})):
        for law in _LAWS:
            loops = es.seek(plant, given, law=law)
            figures = {"converged": loops.verdicts.ok.mean(), "settling_time": loops.figures["settling_time"][0]}
            yield {"part": "delays", "case": case, "law": law, "error": hessian_error(loops, 2)[0], **figures}


def _box(inputs: int, count: int) -> dict[str, Any]:
    """Top frequencies from 7.5 to 30, amplitudes from 0.1 to 0.4, and starts near the optimum. Fewer are the first."""
    draws = np.random.default_rng(1).random((count, 3, inputs))
    multiples = usual_multiples(inputs)
    omega = 7.5 * 4 ** draws[:, 0, 0] / multiples[-1]
    hessian = {indexed("H", i, j): -2.0 if i == j else -0.5 for i, j in pairs(inputs)}
    each = {"f": multiples[None], "a": 0.1 * 4 ** draws[:, 1], "Theta_0": 1.9 + 0.2 * draws[:, 2]}
    run = {"omega": omega, "K": omega / 50, "c": omega, "horizon": _PERIODS * 2 * np.pi / omega}
    return (
        run | hessian | {key: column for name, table in each.items() for key, column in by_input(name, table).items()}
    )


def _race(inputs: int, scale: Scale) -> Iterator[Row]:
    """Tune each side on the first loops of the box until all of them are within the target, then time it."""
    plant = SideBySide(*["diffusion"] * inputs)
    fastest = int(usual_multiples(inputs)[-1])
    seek = partial(es.seek, plant, law=WASHOUT)
    sample = _box(inputs, scale.pick(8, 32, 32))

    def transient(steps: int, tolerance: float) -> Array:
        setup = {"steps_per_period": steps, "loop_tolerance": tolerance}
        kept = seek(sample | setup, options=Options("cpu", keep=True)).trajectory
        assert kept is not None
        return kept.Theta[:, :: steps // _SAMPLES_PER_PERIOD].copy()

    exact = transient(256 * fastest, 1e-9)
    for steps in range(8 * fastest, 256 * fastest, 4 * fastest):
        if (error := np.abs(transient(steps, 1e-6) - exact).max()) <= _TARGET:
            break
    count = scale.pick(64, 8192, 2**15) // inputs
    loops, timing = timed(partial(seek, _box(inputs, count) | {"steps_per_period": steps}), budget=1)
    setup = f"{steps} steps a period"
    yield {
        "solver": _OURS,
        "loops": count,
        "error": error,
        "setup": setup,
        "converged": loops.verdicts.ok.mean(),
        **vars(timing),
    }
    if find_spec("diffrax") is None:
        yield {"solver": _DIFFRAX, "setup": "skipped: diffrax is not installed"}
        return
    timed_on = seek(_box(inputs, scale.pick(16, 256, 1024) // (inputs // 2) ** 2)).values
    for name in scale.pick((_DIFFRAX_REDUCED,), *[(_DIFFRAX, _DIFFRAX_REDUCED)] * 2):
        yield _diffrax(name, inputs, seek(sample).values, exact, timed_on)


def _diffrax(name: str, inputs: int, sample: Values, exact: Array, timed_on: Values) -> Row:
    from bench.peers import diffrax_inputs, diffrax_loop
    from bench.peers.tuning import tune

    model, fewest = (diffrax_loop.even_chebyshev, 4) if name == _DIFFRAX else (diffrax_loop.balanced, 3)
    solve = partial(diffrax_inputs.washout_loops, chunk=32)
    tuned = tune(
        lambda modes: partial(solve, sample, inputs, model, modes, samples=exact.shape[1]),
        range(fewest, 8),
        exact,
        _TARGET,
    )
    if tuned is None:
        return {"solver": name, "setup": "skipped: no set-up reached the error"}
    timing = timed(partial(solve, timed_on, inputs, model, tuned.resolution, tuned.tolerance))[1]
    setup = f"Tsit5, tolerance {tuned.tolerance:.1e}, {tuned.resolution} modes"
    return {"solver": name, "loops": len(timed_on["omega"]), "error": tuned.error, "setup": setup, **vars(timing)}


def measure(scale: Scale) -> pd.DataFrame:
    rows = list(_behind_long_delays())
    for inputs in scale.pick([2], [2, 4, 8], list(range(2, 9))):
        rows += _on_random_maps(inputs, 8 * max(scale.pick(1, 512, 4096) // inputs**3, 1) * scale.pick(1, 2, 2))
    for inputs in scale.pick([2], [2], [2, 4]):
        rows += [{"part": "race", "inputs": inputs, **row} for row in _race(inputs, scale)]
    return pd.DataFrame(rows)


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    rows = rows.assign(rate=rows["loops"] / rows["seconds"])
    delays, maps, race = (rows[rows["part"] == part] for part in ("delays", "maps", "race"))
    names = {"converged": "share converged", "error": "error of Ĥ", "rate": "loops per second"}
    yield Table(
        "several_delays",
        "Two inputs behind delays of 50 and 100 s, with H = −[2 2; 2 4]. All settings are chosen, or all but ω.",
        delays[["case", "law", "converged", "settling_time", "error"]].rename(
            columns=names | {"settling_time": "settling time (s)"}
        ),
    )
    worst = delays["error"].max()
    yield Headline(
        "Two inputs with delays of 50 and 100",
        f"{delays['converged'].mean():.0%} converge, Ĥ within {worst:.1g}",
        "both laws converge, and Ĥ reaches H",
        bool(delays["converged"].min() == 1 and worst < 1e-3),
        "The gradient and the Newton law, at the chosen ω and at ω = 1.25. The error is relative to H's largest entry.",
    )
    yield Table(
        "several_maps",
        f"Random quadratic maps of condition {_CONDITION:g}, through delays of 1.5 to 4.5 s and rods of length 0.5 to "
        "1.5 in turn, with every setting chosen. The rate is that of a warm `es.seek`, with tuning, the run that "
        "checks the error, and scoring. The error of Ĥ is the worst, relative to H's largest entry.",
        maps[["inputs", "law", "loops", "converged", "periods", "error", "rate"]]
        .astype({"inputs": int, "loops": int})
        .rename(columns=names | {"periods": "median periods to settle"}),
    )

    ours = race[race["solver"] == _OURS].set_index("inputs")["rate"]
    race = race.assign(lead=race["inputs"].map(ours) / race["rate"]).astype({"inputs": int})
    yield Table(
        "several_peers",
        f"Rods side by side under `multi` without its period means and its rate limit, for {_PERIODS} periods, in "
        f"float64. Each side has its cheapest set-up that keeps Θ within {_TARGET:g} over the whole transient on the "
        "first loops, and all cores. Our time includes dithers, model reduction, the run that checks the error, and "
        "scoring; Diffrax returns only its final state.",
        race[["inputs", "solver", "setup", "error", "loops", "rate", "lead"]].rename(
            columns={"setup": "set-up", "rate": names["rate"], "lead": "espinn is faster by"}
        ),
    )


EXPERIMENT = Experiment("Several inputs", 42, measure, present)

"""The paper's figures 5–9 and 12–16 by its own methods: its network's dithers, and its law (3.20) closed on them."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

import bench
import pinn
from bench.experiment import Claim, Exhibit, Experiment, Plot, Scale, Table
from bench.paper_cases import CASES, escape_time, loop_figures, loop_settings
from bench.recipe import OF_ORDER_1E_3, PHASES, describe_recipe, paper_recipe, train_grid, verdict_on
from bench.report.style import REFERENCE, new_figure

_STEFAN = "stefan-prescribed"
_STEFAN_CLAIMED = 1e-4


def measure(scale: Scale) -> pd.DataFrame:
    recipe = paper_recipe(scale)
    parts = []
    for plant in scale.pick(["diffusion"], list(CASES), list(CASES)):
        case = CASES[plant]
        training = train_grid(plant, pinn.load_method("adam"), {**recipe, **case.parameters})
        loop = bench.seek(plant, dither=training.dither, **loop_settings(plant, "paper"))
        ending = {"loop_status": loop.rows["status"][0], "escape": escape_time(loop.trajectory)}
        parts.append(training.rows.assign(kind="seed", plant=plant, **ending))
        curve = {"phase": PHASES, "S": training.learned[0], "true": training.true}
        parts.append(pd.DataFrame({"kind": "curve", "plant": plant, **curve}))
    return pd.concat(parts, ignore_index=True)


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    runs = rows[rows["kind"] == "seed"].set_index("plant")
    curves = rows[rows["kind"] == "curve"]
    method = f"The paper's recipe ({describe_recipe(runs.iloc[0])}; seed 0) at ω = 10 and a = 0.2."
    yield Plot(
        "paper_signals", f"The paper's figures 5–9: the network's own S over one period. {method}", _draw(curves)
    )
    table = pd.DataFrame(
        {
            "peak of S": curves["true"].abs().groupby(curves["plant"], sort=False).max(),
            "raw error": runs["raw_error"],
            "projected error": runs["abs_error"],
            "loop under (3.20)": runs["loop_status"],
            "seconds until the estimate passes 1,000": runs["escape"],
        }
    )
    caption = f"{method} The errors are the largest of S. The loop is given the projected dither, which is the better."
    caption += (
        " The Stefan dither is the field of diffusion, read where the boundary is. So the two have one network, and "
        "the same largest error, at x = 1."
    )
    yield Table("paper_signals", caption, table.reset_index())

    fixed = runs[runs.index.isin([plant for plant, case in CASES.items() if case.dither_figure and plant != _STEFAN])]
    yield Claim(
        "Fig. 5–8",
        "A PINN's dither agrees closely with the closed form.",
        _errors(fixed),
        verdict_on(rows, list(fixed["raw_error"] < OF_ORDER_1E_3)),
    )
    stefan = runs[runs.index == _STEFAN]
    yield Claim(
        "Fig. 9",
        "A PINN finds the Stefan dither to 1e-4.",
        _errors(stefan),
        verdict_on(rows, list(stefan["raw_error"] < 10 * _STEFAN_CLAIMED)),
    )
    for number, plants in loop_figures().items():
        shown = runs[runs.index.isin(plants)]
        yield Claim(
            f"Fig. {number}",
            "The loop converges to the optimum on the learned dither.",
            "; ".join(f"{plant}: {_ending(run)}" for plant, run in shown.iterrows()),
            verdict_on(rows, list(shown["loop_status"] == "ok")),
        )


def _errors(runs: pd.DataFrame) -> str:
    each = (f"{plant} {run['raw_error']:.2g} ({run['abs_error']:.2g})" for plant, run in runs.iterrows())
    return f"Largest raw error, and after our projection: {', '.join(each)}."


def _ending(run: pd.Series) -> str:
    if pd.notna(run["escape"]):
        return f"under (3.20) the estimate passes 1,000 at {run['escape']:.2f} s"
    return f"under (3.20) the loop ends as {run['loop_status']}"


def _draw(curves: pd.DataFrame) -> Figure:
    figure, axes = new_figure(2, 3, height=2.0, sharex=True)
    for panel, (plant, curve) in zip(axes.flat, curves.groupby("plant", sort=False), strict=False):
        number = CASES[str(plant)].dither_figure
        panel.plot(curve["phase"], curve["S"], label="the paper's network")
        panel.plot(curve["phase"], curve["true"], label="closed form", **REFERENCE)
        panel.set(title=f"Figure {number}: {plant}" if number else plant)
    for panel in axes[:, 0]:
        panel.set(ylabel="S")
    for panel in axes[-1]:
        panel.set(xlabel="t / period")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure


EXPERIMENT = Experiment("The paper's network and law, figures 5–9 and 12–16", 11, measure, present)

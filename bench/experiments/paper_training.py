"""The paper's network on diffusion: how close it gets, and figures 10 and 11 on the learning rate and batch size."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from bench.experiment import Claim, Exhibit, Experiment, Plot, Scale, Table
from bench.recipe import (
    OF_ORDER_1E_3,
    PHASES,
    describe_recipe,
    paper_recipe,
    train_grid,
    true_diffusion_field,
    verdict_on,
)
from bench.repeats import over_seeds
from bench.report.style import COLOURS, REFERENCE, new_figure

_RECIPE = "a decaying rate"
_CONSTANT = "a constant rate"
_GIVEN = {"initial": "a decaying rate, given the true initial state", "data": "a decaying rate, given 200 true values"}
"""The paper's loss (3.3) has a term for each of these, but it does not say what they were given."""

_ALIKE = 2.0
"""Median MSEs within this factor count as equal."""


class _Finding(NamedTuple):
    claimed: str
    measured: str
    parts_hold: list[bool]


def _judge_rate(mse: pd.Series) -> _Finding:
    measured = f"Median MSE {mse[1e-4]:.1e} at 1e-4, {mse[1e-3]:.1e} at 1e-3 and {mse[8e-3]:.1e} at 8e-3"
    return _Finding("A learning rate near 1e-3 is best.", measured, [mse[1e-3] <= _ALIKE * mse.min()])


def _judge_batch(mse: pd.Series) -> _Finding:
    measured = f"Median MSE {mse[32]:.1e} at 32, {mse[128]:.1e} at 128 and {mse[512]:.1e} at 512"
    falls = mse[32] > _ALIKE * mse[128]
    is_level = 1 / _ALIKE <= mse[512] / mse[128] <= _ALIKE
    return _Finding("The MSE falls with the batch size up to 128, and is level beyond.", measured, [falls, is_level])


class _Study(NamedTuple):
    """A figure of the paper, the three values that it draws, and its claim. The middle value is the recipe's."""

    figure: int
    values: tuple[float, float, float]
    judge: Callable[[pd.Series], _Finding]


_STUDIES = {
    "learning_rate": _Study(10, (8e-3, 1e-3, 1e-4), _judge_rate),
    "batch_size": _Study(11, (32, 128, 512), _judge_batch),
}


def measure(scale: Scale) -> pd.DataFrame:
    recipe = paper_recipe(scale)
    from pinn.methods.adam import informed

    def train(label: str, seeds: int, changes: dict[str, float], given: str | None = None) -> pd.DataFrame:
        method = informed(**{given: true_diffusion_field}) if given else informed()
        training = train_grid("diffusion", method, {**recipe, **changes, "seed": range(scale.pick(1, seeds, seeds))})
        settings = training.rows.loc[0, list(_STUDIES)].to_dict()
        curve = pd.DataFrame({"phase": PHASES, "S": training.learned[0], "true": training.true, **settings})
        return pd.concat([training.rows.assign(kind="seed"), curve.assign(kind="curve")]).assign(study=label)

    parts = [train(_RECIPE, 5, {}), train(_CONSTANT, 2, {"rate_decay": 1.0})]
    for term, label in list(_GIVEN.items())[: scale.pick(0, None, None)]:
        parts.append(train(label, 2, {}, term))
    for name, study in _STUDIES.items():
        parts += [train(name, 3, {name: value}) for value in study.values[::2]]
    return pd.concat(parts, ignore_index=True)


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    yield from _present_readings(rows[(rows["kind"] == "seed") & ~rows["study"].isin(list(_STUDIES))])
    for name in _STUDIES:
        yield from _present_study(name, rows[rows["study"].isin([name, _RECIPE])])


def _present_readings(seeds: pd.DataFrame) -> Iterator[Exhibit]:
    seeds = seeds.rename(columns={"study": "reading"})
    summary = over_seeds(seeds, ["reading"], "raw_error", "raw error").drop(columns="failed")
    summary["median projected error"] = over_seeds(seeds, ["reading"], "abs_error", "error")["median error"]
    recipe = describe_recipe(seeds.iloc[0])
    yield Table(
        "paper_readings",
        f"The paper's recipe on diffusion ({recipe}), and other readings of it. The errors are the largest of S, "
        "whose peak is 0.93. The raw error is that of the network's own S, which is what the paper uses; the projected "
        "error is left once S is cut to its mean and first harmonic. The “given” readings put the closed form into a "
        "loss; the others take u(x, 0) = u(x, T) as the initial loss.",
        summary,
    )
    lines = summary.set_index("reading")
    raw = lines["median raw error"]
    measured = (
        f"Median raw error {raw[_RECIPE]:.2g} over {lines['seeds'][_RECIPE]} seeds, and "
        f"{lines['median projected error'][_RECIPE]:.2g} after our projection ({recipe}). "
        f"The best reading, {raw.idxmin()}, gives a raw {raw.min():.2g}."
    )
    yield Claim(
        "Sec. 5.1–5.2",
        "The network of Table 2, whose errors are of order 1e-3, also finds the dither accurately.",
        measured,
        verdict_on(seeds, [raw[_RECIPE] < OF_ORDER_1E_3, raw.min() < OF_ORDER_1E_3]),
    )


def _present_study(name: str, rows: pd.DataFrame) -> Iterator[Exhibit]:
    study = _STUDIES[name]
    seeds = rows[rows["kind"] == "seed"].sort_values(name)
    recipe = describe_recipe(seeds.iloc[0], batch=name != "batch_size")
    method = f"The paper's recipe on diffusion ({recipe}), with the MSE of the network's own S over one period."
    note = " The paper's label 8⁻³ is read as 8 × 10⁻³." if name == "learning_rate" else ""
    yield Plot(
        f"paper_figure_{study.figure}",
        f"The paper's figure {study.figure}. {method} The curves are those of seed 0.{note}",
        _draw(name, rows[rows["kind"] == "curve"], seeds),
    )
    summary = over_seeds(seeds, [name], "mse", "MSE")
    summary["median projected"] = over_seeds(seeds, [name], "projected_mse", "MSE")["median MSE"]
    caption = f"{method} A seed fails if its projected dither is off by more than 1 %."
    yield Table(f"paper_figure_{study.figure}", caption, summary)
    finding = study.judge(summary.set_index(name)["median MSE"])
    measured = f"{finding.measured}, each over at least {summary['seeds'].min()} seeds ({recipe})."
    yield Claim(f"Fig. {study.figure}", finding.claimed, measured, verdict_on(rows, finding.parts_hold))


def _draw(name: str, curves: pd.DataFrame, seeds: pd.DataFrame) -> Figure:
    figure, axes = new_figure(2, 2, height=2.1)
    *panels, last = axes.flat
    words = name.replace("_", " ")
    values = _STUDIES[name].values
    for panel, value in zip(panels, values, strict=True):
        curve = curves[curves[name] == value]
        panel.plot(curve["phase"], curve["S"], label="PINN")
        panel.plot(curve["phase"], curve["true"], label="closed form", **REFERENCE)
        panel.set(title=f"{words} {value:g}", xlabel="t / period", ylabel="S")
    panels[0].legend()
    last.loglog(seeds[name], seeds["mse"], ".", color=COLOURS[7], label="seeds")
    last.loglog(seeds.groupby(name)["mse"].median(), marker="o", label="median")
    last.set_xticks(values, [f"{value:g}" for value in values])
    last.set_xticks([], minor=True)
    last.set(xlabel=words, ylabel="MSE of S")
    last.legend()
    return figure


EXPERIMENT = Experiment("The paper's network on diffusion, figures 10 and 11", 15, measure, present, edition=2)

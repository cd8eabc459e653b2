"""The five control laws over a box of untuned parameters."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import es
from bench.experiment import Exhibit, Experiment, Headline, Plot, Scale, Table
from bench.report.series import pack, unpack
from bench.report.style import COLOURS, new_figure
from bench.theorem.box import BOX, PLANTS, box


def measure(scale: Scale) -> pd.DataFrame:
    given, lines = box(scale.pick(16, 128, 1024)), []
    for plant in scale.pick(PLANTS[:1], PLANTS, PLANTS):
        for law in es.LAWS:
            loops = es.seek(plant, given, law=law)
            ok, figures = loops.verdicts.ok, loops.figures
            found = {"settling": pack(figures["settling_time"][ok], 3), "ripple": pack(figures["sup_vartheta"][ok], 2)}
            counts = {"loops": len(ok), "converged": ok.sum(), "diverged": (loops.verdicts.status == "diverged").sum()}
            lines.append({"plant": plant, "law": law, **counts, **found})
    return pd.DataFrame(lines)


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    setting = f"{rows['loops'].iloc[0]} Sobol points of {BOX}"
    yield Plot("laws", f"The share of loops that have settled for good by each time, over {setting}.", _draw(rows))

    def median(text: str) -> float:
        return float(np.median(numbers)) if len(numbers := unpack(text)) else np.nan

    table = {
        "converged (%)": 100 * rows["converged"] / rows["loops"],
        "diverged (%)": 100 * rows["diverged"] / rows["loops"],
        "settling (s)": rows["settling"].map(median),
        "ripple": rows["ripple"].map(median),
    }
    yield Table(
        "laws",
        f"The five laws over {setting}. Settling time and ripple, sup |Θ − a sin ωt − Θ*| over the last period, are "
        "medians over the loops that converged. One whose ripple swings it more than 2.5a from the optimum has not.",
        rows[["plant", "law"]].assign(**table),
    )
    default = rows[rows["law"] == "default"]
    converged, loops = default["converged"].sum(), default["loops"].sum()
    yield Headline(
        "Untuned loops that converge under the default law",
        f"{converged:.0f} of {loops:.0f}",
        "all",
        bool(converged == loops),
        f"{', '.join(default['plant'])}: {setting}.",
    )


def _draw(rows: pd.DataFrame) -> Figure:
    plants = list(rows["plant"].unique())
    figure, axes = new_figure(1, len(plants), height=2.4, sharey=True)
    times, dashes = np.geomspace(1, 120, 200), ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
    for panel, plant in zip(axes[0], plants, strict=True):
        for i, row in enumerate(rows[rows["plant"] == plant].itertuples()):
            share = 100 * (unpack(row.settling)[:, None] <= times).sum(axis=0) / row.loops
            panel.semilogx(times, share, color=COLOURS[i], linestyle=dashes[i], linewidth=1.3, label=row.law)
        panel.set(xlabel="t (s)", title=plant)
    axes[0, 0].set_ylabel("settled (%)")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    return figure


EXPERIMENT = Experiment("The five laws compared", 41, measure, present)

"""The main job: train the dither, score it, close the loop on it, and draw all three."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import es
from bench.scoring import score
from bench.tasks import seek
from bench.tasks.dither import remark_on_no_network, save_plan, scored_history
from bench.tasks.task import Outcome
from es.laws.law import LawLike
from es.seeking import is_planned
from es.settings import MapLike, model_values
from solvers import Array, Dither, Method, Options, Plan, Plant, Values, Verdicts
from solvers.parameters import size, take
from solvers.planning.batch import named_parameters
from solvers.planning.sources import find_method
from solvers.runtime.clock import Stopwatch


@dataclass(frozen=True)
class RunTask(seek.SeekTask):
    name = "run"
    fields = ("dither_error", "raw_dither_error", *es.FIGURES)
    most_kept = 16

    def labels(self) -> dict[str, str]:
        labels = super().labels()
        return {"method": labels.pop("dither"), **labels}

    def compute(self, values: Values, options: Options) -> Outcome:
        loops = self.call(es.seek, values, options)
        count, planned = size(values), loops.dither_of >= 0
        verdicts = Verdicts.passing(count)
        error, raw_error = np.full((2, count), np.nan)
        if not planned.any():
            return Outcome(loops.verdicts, loops.figures, device=loops.device)
        with Stopwatch() as judging:
            used, first, kinds = np.unique(loops.dither_of[planned], return_index=True, return_inverse=True)
            found = loops.plan[used]
            modelled = take(model_values(self.plant, values), np.flatnonzero(planned)[first])
            scores = score(self.plant, modelled, found, self.labels()["method"])
            error[planned] = scores.error[kinds]
            raw_error[planned] = scores.raw_error[kinds]
        # A loop that fails says more than a dither that is merely inaccurate, so its verdict comes first.
        verdicts.absorb(loops.verdicts)
        if is_planned(self.plant, self.law):
            verdicts.absorb(found.verdicts[kinds], planned)
        remark_on_no_network(self.plant, self.labels()["method"], verdicts)
        dither = None
        if options.keep:
            dither = Dither.gather(count, [(planned, found.dither[kinds])])
            dither = dither.labelled(named_parameters(self.plant, model_values(self.plant, values)))
        figures = {"dither_error": error, "raw_dither_error": raw_error, **loops.figures}
        save = partial(self._save, values, options, loops, verdicts.ok)
        outcome = Outcome(verdicts, figures, "float64", loops.device, judging.seconds, dither, loops.trajectory, save)
        if found.networks is not None:
            outcome.networks = np.full(count, None, object)
            outcome.networks[planned] = found.networks[kinds]
            owners = np.flatnonzero(planned)[first]
            outcome.history = partial(_history, self.plant, modelled, found, owners)
        return outcome

    def _save(self, values: Values, options: Options, loops: es.Loops, ok: Array, folder: Path, members: Array) -> None:
        """Write the dithers, the trajectories, and the figure of the first member that is ok or has a dither."""
        assert loops.plan is not None
        used, first = np.unique(loops.dither_of, return_index=True)
        owners = np.sort(first[used >= 0])
        modelled = take(model_values(self.plant, values), owners)
        save_plan(self.plant, modelled, loops.plan[loops.dither_of[owners]], folder, members[owners])

        has_dither = loops.dither_of >= 0
        shown = int(np.argmax(2 * ok + has_dither))
        labels = self.labels()
        title = f"{self.plant.name}: {labels['method']} dither, {labels['law']} law"
        if len(members) > 1:
            title += f", row {members[shown]}"
        if loops.trajectory is None:  # A large batch keeps none, so the member that is shown runs again.
            values = take(values, [shown])
            members = members[[shown]]
            shown = 0
            loops = self.call(es.seek, values, replace(options, keep=True))
        assert loops.trajectory is not None
        seek.save_trajectory(loops.trajectory, folder, members)
        self._save_figure(title, values, loops, shown, folder / "figure.png")

    def _save_figure(self, title: str, values: Values, loops: es.Loops, shown: int, path: Path) -> None:
        from bench.report import run_figure, several_figure
        from bench.report.style import save_figure

        assert loops.plan is not None and loops.trajectory is not None
        learned = loops.plan.dither[loops.dither_of[shown]]
        if np.isfinite(learned.harmonics).all():
            member = take({**values, **loops.figures}, [shown])
            draw_run = run_figure.draw_run if self.plant.input_count == 1 else several_figure.draw_run
            save_figure(draw_run(title, self.plant, member, learned, loops.trajectory, shown), path)


def _history(plant: Plant, values: Values, found: Plan, owners: Array, members: Array) -> pd.DataFrame | None:
    """Loops that share a dither have its history once, under the first of them."""
    return scored_history(plant, values, found, members[owners])


def make(
    plant: Plant, method: Method | str = "marching", law: LawLike = "default", objective: MapLike = None
) -> RunTask:
    """The task, for a method and a law or their names."""
    return RunTask(**vars(seek.make(plant, law, find_method(method, plant), objective)))

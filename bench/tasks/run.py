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
    """`espinn run`: the loops of `seek`, with their dithers scored and saved too."""

    name = "run"
    fields = ("dither_error", "raw_dither_error", *es.FIGURES)
    most_kept = 16

    def labels(self) -> dict[str, str]:
        labels = super().labels()
        return {"method": labels.pop("dither"), **labels}

    def compute(self, values: Values, options: Options) -> Outcome:
        loops = self.call(es.seek, values, options)
        has_dither = loops.dither_of >= 0
        if not has_dither.any():
            return Outcome(loops.verdicts, loops.figures, device=loops.device)
        assert loops.plan is not None
        count = size(values)
        method = self.labels()["method"]

        # Loops share dithers, so each dither is scored once, with the values of its owner: the first loop that uses it.
        with Stopwatch() as judging:
            used, first, of_loop = np.unique(loops.dither_of[has_dither], return_index=True, return_inverse=True)
            owners = np.flatnonzero(has_dither)[first]
            plan = loops.plan[used]
            modelled = take(model_values(self.plant, values), owners)
            scores = score(self.plant, modelled, plan, method)
            error = np.full(count, np.nan)
            error[has_dither] = scores.error[of_loop]
            raw_error = np.full(count, np.nan)
            raw_error[has_dither] = scores.raw_error[of_loop]

        # A loop that fails says more than a dither that is merely inaccurate, so its verdict comes first.
        verdicts = Verdicts.passing(count)
        verdicts.absorb(loops.verdicts)
        if is_planned(self.plant, self.law):
            verdicts.absorb(plan.verdicts[of_loop], has_dither)
        remark_on_no_network(self.plant, method, verdicts)

        outcome = Outcome(
            verdicts=verdicts,
            figures={"dither_error": error, "raw_dither_error": raw_error, **loops.figures},
            device=loops.device,
            unbilled=judging.seconds,
            trajectory=loops.trajectory,
            save=partial(self._save, values, options, loops, verdicts.ok),
        )
        if options.keep:
            dither = Dither.gather(count, [(has_dither, plan.dither[of_loop])])
            outcome.dither = dither.labelled(named_parameters(self.plant, model_values(self.plant, values)))
        if plan.networks is not None:
            outcome.networks = np.full(count, None, object)
            outcome.networks[has_dither] = plan.networks[of_loop]
            outcome.history = partial(_history, self.plant, modelled, plan, owners)
        return outcome

    def _save(self, values: Values, options: Options, loops: es.Loops, ok: Array, folder: Path, members: Array) -> None:
        """Write the dithers, the trajectories, and the figure of the first member that is ok or has a dither."""
        assert loops.plan is not None
        used, first = np.unique(loops.dither_of, return_index=True)
        owners = np.sort(first[used >= 0])
        modelled = take(model_values(self.plant, values), owners)
        save_plan(self.plant, modelled, loops.plan[loops.dither_of[owners]], folder, members[owners])

        has_dither = loops.dither_of >= 0
        shown = int(np.argmax(2 * ok + has_dither))  # Being ok counts for more than having a dither.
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


def _history(plant: Plant, values: Values, plan: Plan, owners: Array, members: Array) -> pd.DataFrame | None:
    """Loops that share a dither have its history once, under the first of them."""
    return scored_history(plant, values, plan, members[owners])


def make(
    plant: Plant, method: Method | str = "marching", law: LawLike = "default", objective: MapLike = None
) -> RunTask:
    """The task, for a method and a law or their names."""
    return RunTask(**vars(seek.make(plant, law, find_method(method, plant), objective)))

"""Drive a plant with an input, and score Θ where it is known."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np
import pandas as pd

from bench import rows
from bench.api import Result, execute
from bench.tasks import make_task
from bench.tasks.task import Outcome, Task
from solvers import Array, Dither, InputError, Options, Parameter, Plant, Status, Values, Verdicts
from solvers.forward import families
from solvers.forward.job import Job
from solvers.forward.samples import Samples
from solvers.forward.solution import Solution
from solvers.parameters import size, take
from solvers.planning.dither import rotation
from solvers.planning.files import load_dither
from solvers.runtime.clock import Stopwatch
from solvers.runtime.storage import replacing

if TYPE_CHECKING:
    from collections.abc import Mapping

    from numpy.typing import ArrayLike

    from solvers.forward.posing import Given

FORMAT = 1
"""Of solution.npz."""

_DRAWABLE = 1e100

_UNKEPT_NUMBERS = 1e6
"""A batch whose solutions are not kept is solved in parts of about this many numbers."""


@dataclass(frozen=True)
class SolveTask(Task):
    name = "solve"
    fields = ("error", "error_estimate", "Theta_end")

    job: Job

    def parameters(self) -> tuple[Parameter, ...]:
        return families.parameters(self.plant, self.job.method)

    def values(self, given: Mapping[str, ArrayLike]) -> dict[str, Array]:
        return self.job.values(given)

    def labels(self) -> dict[str, str]:
        job = self.job
        start = "periodic" if job.periodic else _label(job.initial, "rest")
        return {"method": job.method, "input": _label(job.input, "dither"), "initial": start}

    def sources(self) -> tuple[str | bytes, ...]:
        job = self.job
        return (*super().sources(), *map(_content, (job.input, job.initial, job.velocity, job.times)))

    def compute(self, values: Values, options: Options) -> Outcome:
        job, count = self.job, size(values)
        if options.keep or job.keep_field:
            return _scored(job, values)
        job.check_batch(count)
        parts = np.array_split(np.arange(count), min(count, int(job.counts(values).sum() / _UNKEPT_NUMBERS) + 1))
        whole = Outcome(Verdicts.passing(count))
        for members in parts:
            many = isinstance(job.input, Dither) and len(job.input) > 1
            part = _scored(replace(job, input=job.input[members]) if many else job, take(values, members))
            whole.verdicts[members], whole.unbilled = part.verdicts, whole.unbilled + part.unbilled
            for name, column in part.figures.items():
                whole.figures.setdefault(name, np.empty(count))[members] = column
        return whole


def _label(given: Any, default: str) -> str:
    if given is None or isinstance(given, Dither):
        return default if given is None else "given dither"
    if isinstance(given, Samples):
        return given.name
    return str(given) if np.isscalar(given) else getattr(given, "__name__", "function")


def _content(given: Any) -> bytes:
    if isinstance(given, Samples):
        return given.points.tobytes() + given.values.tobytes()
    return repr(given).encode() if given is None or np.isscalar(given) else bytes(cloudpickle.dumps(given))


def _scored(job: Job, values: Values) -> Outcome:
    """Solve, and compare with r + a sin ωt where that is what must arrive."""
    count = size(values)
    solution = job.solve(values, Verdicts.passing(count))
    with Stopwatch() as judging:
        error = np.full(count, np.nan)
        outputs = np.maximum(np.isfinite(solution.t).sum(axis=1), 1)
        if job.periodic:
            misses = np.abs(solution.Theta - _target(values, solution.t))
            error = np.where(np.arange(misses.shape[1]) < outputs[:, None], misses, 0).max(axis=1)
        solution.verdicts.fail(
            (error > values["tolerance"]) & (job.input is None),
            Status.INACCURATE,
            lambda i: (
                f"Theta is {error[i]:.1e} from r + a sin(omega t), which is above tolerance although the solver's "
                "own estimate is not; raise tolerance or shorten the horizon"
            ),
        )
        figures = {
            "error": error,
            "error_estimate": solution.error_estimate,
            "Theta_end": solution.Theta[np.arange(count), outputs - 1],
            "outputs": job.counts(values).astype(float),
            "resolution": np.where(np.isnan(solution.resolution), values["resolution"], solution.resolution),
            "step": np.where(np.isnan(solution.step), values["step"], solution.step),
        }
    unbilled = solution.planning_seconds + judging.seconds
    save = partial(_save, solution, values, job.periodic)
    return Outcome(solution.verdicts, figures, unbilled=unbilled, trajectory=solution, save=save)


def _target(values: Values, t: Array) -> Array:
    return values["r"][:, None] + values["a"][:, None] * rotation(values["omega"][:, None], t).imag


def _save(solution: Solution, values: Values, periodic: bool, folder: Path, members: Array) -> None:
    """Write solution.npz and, for a small batch, solution.csv and solution.png."""
    arrays: dict[str, Any] = {"t": solution.t, "Theta": solution.Theta, "member": members, "format": FORMAT}
    if solution.field is not None:
        arrays |= {"u": solution.field, "length": solution.length, "u_error_estimate": solution.field_estimate}
    with replacing(folder / "solution.npz") as draft:
        np.savez(draft, **arrays)
    if len(members) > SolveTask.most_kept:
        return
    table = {"member": members.repeat(solution.t.shape[1]), "t": solution.t.ravel(), "Theta": solution.Theta.ravel()}
    rows.write_csv(pd.DataFrame(table).dropna(subset="t"), folder / "solution.csv")
    if (np.abs(solution.Theta) < _DRAWABLE).any():
        _plot(solution, _target(values, solution.t) if periodic else None, members, folder / "solution.png")


def _plot(solution: Solution, target: Array | None, members: Array, path: Path) -> None:
    from bench.report import style

    shown = np.flatnonzero((np.abs(solution.Theta) < _DRAWABLE).any(axis=1))[: len(style.COLOURS)]
    figure, axes = style.new_figure(1 + (target is not None) + (solution.field is not None), sharex=True)
    figure.set_figwidth(8)
    for i in shown:
        status = solution.verdicts.status[i]
        label = f"member {members[i]}" + (f" ({status})" if status != Status.OK else "")
        axes[0, 0].plot(solution.t[i], solution.Theta[i].clip(-_DRAWABLE, _DRAWABLE), linewidth=1, label=label)
        if target is not None:
            axes[1, 0].semilogy(
                solution.t[i], np.abs(solution.Theta[i] - target[i]).clip(1e-17, _DRAWABLE), linewidth=0.7
            )
    axes[0, 0].set_ylabel("output Θ")
    if len(members) > 1 or not solution.verdicts.ok.all():
        figure.legend(loc="outside upper center", ncols=4, frameon=False)
    if target is not None:
        axes[1, 0].set_ylabel("|Θ − r − a sin ωt|")
    if solution.field is not None and solution.length is not None:
        first = shown[0]
        reached = np.flatnonzero(np.isfinite(solution.Theta[first]))
        reached = reached[:: len(reached) // 2000 + 1]
        u = solution.field[first, reached]
        x = np.outer(solution.length[first, reached], np.linspace(0, 1, u.shape[1]))
        t = np.broadcast_to(solution.t[first, reached, None], u.shape)
        mesh = axes[-1, 0].pcolormesh(t, x, u, shading="gouraud", cmap=style.COLOUR_MAP, rasterized=True)
        figure.colorbar(mesh, ax=axes[-1, 0], label=f"u of member {members[first]}", pad=0.01)
        axes[-1, 0].set_ylabel("position x")
        axes[-1, 0].grid(False)
    axes[-1, 0].set_xlabel("time t (s)")
    style.save_figure(figure, path)


def make(
    plant: Plant,
    method: str = "mol",
    input: Given | Dither | None = None,
    initial: Given | None = None,
    velocity: Given | None = None,
    field: bool = False,
    times: ArrayLike | None = None,
) -> SolveTask:
    """The task, with the user's files read. An `input` that ends in .npz is a saved dither."""
    if isinstance(input, str | Path) and str(input).endswith(".npz"):
        input = load_dither(Path(input))
    if not isinstance(field, bool):
        raise InputError(f"field={field!r} must be true or false")
    return SolveTask(plant, Job.of(plant, method, input, initial, velocity, times, field))


def solve(
    plant: str | Path | Plant,
    *,
    method: str = "mol",
    input: Given | Dither | None = None,
    initial: Given | None = None,
    velocity: Given | None = None,
    field: bool = False,
    times: ArrayLike | None = None,
    cases: Any = None,
    out: str | Path | None = None,
    keep: bool | None = None,
    **settings: Any,
) -> Result:
    """Drive each member with an input, the true dither by default. The result's `trajectory` is a `Solution`.

    The arguments are those of `solvers.solve`; `field` keeps u(x, t) as well as Θ(t).
    """
    task = make_task(
        "solve", plant, method=method, input=input, initial=initial, velocity=velocity, field=field, times=times
    )
    return execute(task, settings, cases=cases, out=out, keep=keep)

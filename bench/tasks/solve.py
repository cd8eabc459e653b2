"""Drive a plant with an input, and score Θ where it is known."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bench import rows
from bench.api import Result, call
from bench.tasks.stored import StoredDither
from bench.tasks.task import Outcome, Task, fingerprint
from solvers import Array, Dither, InputError, Options, Parameter, Plant, Status, Values, Verdicts
from solvers.forward import families
from solvers.forward.driver import solve_batch
from solvers.forward.request import Request
from solvers.forward.samples import Samples
from solvers.forward.several import rotated_values
from solvers.forward.solution import Solution
from solvers.forward.starts import named_unknowns
from solvers.parameters import chunks, size, take
from solvers.planning.dither import rotation
from solvers.runtime.clock import Stopwatch
from solvers.runtime.storage import replacing
from solvers.settings import complete
from solvers.several.settings import for_each_input, indexed

if TYPE_CHECKING:
    from jaxtyping import Float
    from numpy.typing import ArrayLike

    from solvers.forward.posing import Given
    from solvers.forward.starts import State

FORMAT = 1
"""Of solution.npz."""

_UNKEPT_NUMBERS = 1e6
"""A batch whose solutions are not kept is solved in parts of about this many numbers."""


@dataclass(frozen=True)
class SolveTask(Task):
    """`espinn solve`. The `request` holds the method, the input and the initial state."""

    name = "solve"
    fields = ("error", "error_estimate", "Theta_end")

    request: Request

    def parameters(self) -> tuple[Parameter, ...]:
        return families.parameters(self.plant, self.request.method)

    @property
    def shown(self) -> tuple[str, ...]:
        return for_each_input(self.fields, self.plant.input_count)

    def values(self, given: Mapping[str, ArrayLike]) -> dict[str, Array]:
        return self._request_for(given).values(given)

    def _request_for(self, given: Mapping[str, ArrayLike]) -> Request:
        if not isinstance(self.request.input, Dither):
            return self.request
        return self._with_own_dithers(complete(self.parameters(), given, self.request.defaults))

    def _with_own_dithers(self, values: Values) -> Request:
        """With each member on the given dither that was planned for it. Failing that, they go by position."""
        given = self.request.input
        if isinstance(given, Dither) and len(given) > 1:
            matches = StoredDither.of(given, self.plant).own_matches(values)
            if matches is not None:
                return replace(self.request, input=given[matches])
        return self.request

    def labels(self) -> dict[str, str]:
        request = self.request
        initial: object = request.initial
        if isinstance(initial, Mapping) and len(named_unknowns(self.plant.system)) <= 1:
            initial = next(iter(initial.values()), None)
        start = "periodic" if request.periodic else _label(initial, "rest")
        return {"method": request.method, "input": _label(request.input, "dither"), "initial": start}

    def sources(self) -> tuple[str | bytes, ...]:
        request = self.request
        return (*super().sources(), *map(_content, (request.input, request.initial, request.velocity, request.times)))

    def compute(self, values: Values, options: Options) -> Outcome:
        request = self._with_own_dithers(values)
        count = size(values)
        if options.keep or request.keep_field:
            return _scored(request, values)
        request.check_batch(count)
        whole = Outcome(Verdicts.passing(count))
        members_at_once = max(int(_UNKEPT_NUMBERS / request.counts(values).max()), 1)
        for members in chunks(count, members_at_once):
            own = request
            if isinstance(request.input, Dither) and len(request.input) > 1:
                own = replace(request, input=request.input[members])
            part = _scored(own, take(values, members))
            whole.verdicts[members] = part.verdicts
            whole.unbilled += part.unbilled
            for name, column in part.figures.items():
                whole.figures.setdefault(name, np.empty(count))[members] = column
        return whole


def _label(given: object, default: str) -> str:
    """An input or an initial state, as the rows name it."""
    if isinstance(given, Mapping):
        return "; ".join(f"{name}={_label(state, default)}" for name, state in given.items()) or default
    if type(given) is tuple:
        return "; ".join(_label(own, default) for own in given)
    if given is None:
        return default
    if isinstance(given, Dither):
        return "given dither"
    if isinstance(given, Samples):
        return given.name
    return str(given) if np.isscalar(given) else getattr(given, "__name__", "function")


def _content(given: object) -> bytes:
    """Bytes that change with an input or an initial state, for `Task.sources`."""
    if isinstance(given, Mapping):
        return b"{%b}" % b";".join(f"{name}=".encode() + _content(state) for name, state in given.items())
    if type(given) is tuple:
        return b"[%b]" % b";".join(map(_content, given))
    if isinstance(given, Samples):
        return given.points.tobytes() + given.values.tobytes()
    return repr(given).encode() if given is None or np.isscalar(given) else fingerprint(given)


def _scored(request: Request, values: Values) -> Outcome:
    """Solve, and compare with r + a sin ωt where that is what must arrive."""
    solution = solve_batch(request, values, Verdicts.passing(size(values)))
    with Stopwatch() as judging:
        figures: dict[str, Array] = {}
        for output in _each_output(solution, values):
            own = _output_figures(request, output.solution, output.values)
            figures |= {name + output.suffix: column for name, column in own.items()}
        figures |= {
            "outputs": request.counts(values).astype(float),
            "resolution": np.where(np.isnan(solution.resolution), values["resolution"], solution.resolution),
            "step": np.where(np.isnan(solution.step), values["step"], solution.step),
        }
    unbilled = solution.planning_seconds + judging.seconds
    save = partial(_save, solution, values, request.periodic)
    return Outcome(solution.verdicts, figures, unbilled=unbilled, trajectory=solution, save=save)


class _Output(NamedTuple):
    """The ending of an output's column names, and the solution and the batch as if it were the only output."""

    suffix: str
    solution: Solution
    values: Values


def _each_output(solution: Solution, values: Values) -> Iterator[_Output]:
    if solution.Theta.ndim == 2:
        yield _Output("", solution, values)
        return
    count = solution.Theta.shape[2]
    for i in range(count):
        own = replace(solution, Theta=solution.Theta[..., i], error_estimate=solution.error_estimate[:, i])
        rotated = rotated_values(values, count, i)
        yield _Output(indexed("", i), own, rotated | {"omega": values["omega"] * rotated["f_1"]})


def _output_figures(request: Request, solution: Solution, values: Values) -> dict[str, Array]:
    count = size(values)
    error = np.full(count, np.nan)
    # Members with fewer times than others are padded with NaN.
    time_counts = np.maximum(np.isfinite(solution.t).sum(axis=1), 1)
    if request.periodic:
        misses = np.abs(solution.Theta - _target(values, solution.t))
        is_sampled = np.arange(misses.shape[1]) < time_counts[:, None]
        error = np.where(is_sampled, misses, 0).max(axis=1)
    solution.verdicts.fail(
        (error > values["tolerance"]) & (request.input is None),
        Status.INACCURATE,
        lambda i: (
            f"Theta is {error[i]:.1e} from r + a sin(omega t), which is above tolerance although the solver's "
            "own estimate is not; raise tolerance or shorten the horizon"
        ),
    )
    at_end = solution.Theta[np.arange(count), time_counts - 1]
    return {"error": error, "error_estimate": solution.error_estimate, "Theta_end": at_end}


def _target(values: Values, t: Float[Array, "members times"]) -> Float[Array, "members times"]:
    """r + a sin ωt, which the dither must make arrive."""
    return values["r"][:, None] + values["a"][:, None] * rotation(values["omega"][:, None], t).imag


def _save(solution: Solution, values: Values, periodic: bool, folder: Path, members: Array) -> None:
    """Write solution.npz and, for a small batch, solution.csv and solution.png."""
    arrays: dict[str, Any] = {"t": solution.t, "Theta": solution.Theta, "member": members, "format": FORMAT}
    if solution.field is not None:
        arrays |= {"u": solution.field, "length": solution.length, "u_error_estimate": solution.field_estimate}
    if solution.field is not None and solution.y is not None:
        arrays["width"] = solution.y[..., -1]
    if len(solution.estimates) > 1:
        for name, values_in_time in (*solution.fields.items(), *solution.states.items()):
            kind = "field" if name in solution.fields else "state"
            arrays |= {f"{kind}_{name}": values_in_time, f"{kind}_{name}_error_estimate": solution.estimates[name]}
    with replacing(folder / "solution.npz") as draft:
        np.savez(draft, **arrays)
    if len(members) > SolveTask.most_kept:
        return
    outputs = list(_each_output(solution, values))
    table = {"member": members.repeat(solution.t.shape[1]), "t": solution.t.ravel()}
    table |= {f"Theta{output.suffix}": output.solution.Theta.ravel() for output in outputs}
    rows.write_csv(pd.DataFrame(table).dropna(subset="t"), folder / "solution.csv")
    for output in outputs:
        target = _target(output.values, solution.t) if periodic else None
        _save_figure(output.solution, target, members, folder / f"solution{output.suffix}.png")


def _save_figure(solution: Solution, target: Array | None, members: Array, path: Path) -> None:
    from bench.report.solution_figure import draw_solution, drawable_members
    from bench.report.style import save_figure

    if len(drawable_members(solution)):
        save_figure(draw_solution(solution, target, members), path)


def make(
    plant: Plant,
    method: str = "mol",
    input: Given | Dither | None = None,
    initial: State | None = None,
    velocity: State | None = None,
    field: bool = False,
    times: ArrayLike | None = None,
) -> SolveTask:
    """The task, with the user's files read."""
    if not isinstance(field, bool):
        raise InputError(f"field={field!r} must be true or false")
    return SolveTask(plant, Request.of(plant, method, input, initial, velocity, times, field))


def solve(
    plant: str | Path | Plant,
    *,
    method: str = "mol",
    input: Given | Dither | None = None,
    initial: State | None = None,
    velocity: State | None = None,
    field: bool = False,
    times: ArrayLike | None = None,
    cases: Any = None,
    out: str | Path | None = None,
    keep: bool | None = None,
    **settings: Any,
) -> Result:
    """Drive each member with an input, the true dither by default. The result's `trajectory` is a `Solution`.

    The arguments are those of `solvers.solve`; `field` keeps the fields and lumped states as well as Θ(t).
    """
    choices = {"method": method, "input": input, "initial": initial, "velocity": velocity, "field": field}
    return call("solve", plant, {**choices, "times": times}, settings, cases=cases, out=out, keep=keep)

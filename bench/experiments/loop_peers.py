"""Linear loops at the resolution that a user gets, against Diffrax and a plain JAX scan."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import es
from bench.cases import sobol
from bench.experiment import Exhibit, Experiment, Headline, Scale, Table, Timing, timed
from es.linear.batch import run
from es.model import model_of
from es.objective import QUADRATIC
from es.seeking import checked
from solvers import EXACT, Array, Options, Values, load_plant
from solvers.parameters import size, take
from solvers.runtime.clock import Stopwatch
from solvers.runtime.hardware import thread_count

if TYPE_CHECKING:
    from bench.peers.diffrax_loop import Model

_DELAY = "transport"
_PLANTS = ("diffusion", "rad", _DELAY)
_LAWS = ("washout", "default")
_PERIODS = 100
_SAMPLES_PER_PERIOD = 4

_LAST_PERIOD = 1e-6
_TRANSIENT = 1e-4
_ALLOWED = np.full(_PERIODS * _SAMPLES_PER_PERIOD + 1, _TRANSIENT)
_ALLOWED[-_SAMPLES_PER_PERIOD - 1 :] = _LAST_PERIOD
"""The error of Θ to which every solver is held, at each sample."""

_MODE_COUNTS = range(3, 9)
_STRIDES = (2, 3, 4, 6, 8)
"""The set-ups that Diffrax is tried with: the plant's modes, and the equal steps from one sample to the next."""

_OURS = "espinn"
_SCAN = "JAX vmap and scan of our step"
_STEPPED = "Diffrax, stepped by hand"
_REDUCED = "Diffrax, stepped by hand on our reduced plant"
_ADAPTIVE = "Diffrax, diffeqsolve under vmap"

Row = dict[str, object]


@dataclass(frozen=True)
class _Race:
    """A plant and a law, with the loops on which errors are measured.

    Attributes:
        settling: those of the box's first points that settle. The others have no last period to speak of.
        exact: their Θ from a far finer run, of shape (members, samples).
    """

    plant: str
    law: str
    settling: Array
    exact: Array

    @classmethod
    def of(cls, plant: str, law: str, count: int) -> _Race:
        box = _box(plant, count)
        settles = np.flatnonzero(es.seek(plant, box, law=law).verdicts.ok)
        finely = {"steps_per_period": 512} | ({} if plant == _DELAY else {"plant_modes": 12})
        return cls(plant, law, settles, _our_Theta(plant, law, {**take(box, settles), **finely}))

    def values(self, count: int) -> Values:
        """All settings of the box's first loops, with the plant's mean lag as `tau`."""
        plant = load_plant(self.plant)
        values, _ = checked(plant, _box(self.plant, count), EXACT, es.LAWS[self.law], QUADRATIC)
        _, model = model_of(plant, values)
        return values | {"tau": model.tau}

    def is_accurate(self, Theta: Array) -> bool:
        return bool((np.abs(Theta - self.exact) <= _ALLOWED).all())

    def errors(self, Theta: Array) -> Row:
        error = np.abs(Theta - self.exact)
        return {"error": error.max(), "last_error": error[:, _ALLOWED == _LAST_PERIOD].max()}


def _box(plant: str, count: int) -> dict[str, Array]:
    """From half to twice the paper's ω, a and K. A delay takes a quarter of that K, or the washout law is unstable."""
    u = sobol(count, 4)
    omega = 5 * 4 ** u[0]
    least_gain = 0.025 if plant == _DELAY else 0.1
    return {
        "omega": omega,
        "a": 0.1 * 4 ** u[1],
        "K": least_gain * 4 ** u[2],
        "Theta_0": 1.5 + u[3],
        "horizon": _PERIODS * 2 * np.pi / omega,
    }


def _our_Theta(plant: str, law: str, given: dict[str, ArrayLike]) -> Array:
    """Θ at equal steps, of shape (members, samples). Members may differ in their steps a period."""
    loops = es.seek(plant, given, law=law, options=Options("cpu", keep=True))
    assert loops.trajectory is not None
    strides = loops.figures["steps_per_period"].astype(int) // _SAMPLES_PER_PERIOD
    places = np.outer(strides, np.arange(len(_ALLOWED)))
    return np.take_along_axis(loops.trajectory.Theta, places, axis=1)


def _rows(race: _Race, scale: Scale, on_gpu: bool) -> Iterator[Row]:
    """Ours first, and then each peer that can run these loops."""
    yield _ours(race, 2**19 if on_gpu else scale.pick(1024, 2**16, 2**17), on_gpu)
    if (race.plant, race.law) == (_PLANTS[0], _LAWS[0]) and not on_gpu:
        yield _scanned(race, scale.pick(128, 1024, 8192), scale.pick((64,), (128,), (32, 64, 128, 256)))
    if find_spec("diffrax") is None:
        yield {"solver": _STEPPED, "setup": "skipped: diffrax is not installed"}
        return
    from bench.peers.diffrax_loop import balanced

    count = 2**16 if on_gpu else scale.pick(64, 1024, 8192)
    chunk = count if on_gpu else 256
    yield {"solver": _STEPPED} | _stepped(race, *_standard_model(race.plant), count, chunk)
    # `diffeqsolve` has no delays, and so no period means. A delay needs no reduction.
    if race.plant != _DELAY and race.law == "washout" and scale != Scale.SMOKE:
        yield {"solver": _REDUCED} | _stepped(race, partial(balanced, name=race.plant), "balanced modes", count, chunk)
        count = 2**14 if on_gpu else scale.pick(32, 256, 2048)
        yield {"solver": _ADAPTIVE} | _adaptive(race, count, chunk=count if on_gpu else 32)


def _ours(race: _Race, count: int, on_gpu: bool) -> Row:
    box = _box(race.plant, count)
    errors = race.errors(_our_Theta(race.plant, race.law, {**take(box, race.settling)}))
    # The peers run on the GPU if there is one. Left to itself, a batch of this size would not wait for its compiler.
    options = Options("gpu" if on_gpu else "cpu")
    loops, timing = timed(partial(es.seek, race.plant, box, law=race.law, options=options), budget=1)
    row = {"solver": _OURS, "setup": "the defaults", "loops": count, "converged": loops.verdicts.ok.mean()}
    return row | {"device": loops.device} | errors | vars(timing)


def _scanned(race: _Race, count: int, chunks: tuple[int, ...]) -> Row:
    """Our own JAX program on the processor, on all threads and at its best chunk size."""
    from es.linear.xla import jax_engine

    plant = load_plant(race.plant)
    law = es.LAWS[race.law]
    values, _ = checked(plant, _box(race.plant, count), EXACT, law, QUADRATIC)
    timings = []
    for chunk in chunks:
        engine = replace(jax_engine("cpu"), most_members=chunk, threads=thread_count())
        _, timing = timed(partial(run, plant, values, law, QUADRATIC, EXACT, Options(), engine))
        timings.append(timing)
    best = min(timings, key=lambda timing: timing.seconds)
    return {"solver": _SCAN, "setup": "the defaults", "loops": count} | vars(best)


def _standard_model(plant: str) -> tuple[Model | None, str]:
    """The least stiff of the textbook's discretisations, and its name."""
    from bench.peers.diffrax_loop import collocated, even_chebyshev

    if plant == _DELAY:
        return None, "a ring of past steps"
    if plant == "diffusion":
        return even_chebyshev, "even Chebyshev modes"
    return partial(collocated, name=plant), "Gauss points, diagonalised"


def _stepped(race: _Race, model: Model | None, grid: str, count: int, chunk: int) -> Row:
    """Diffrax with the fewest modes, and then the fewest equal steps, that are accurate enough."""
    from bench.peers.diffrax_steps import stepped_loops

    values = race.values(count)

    def solve(modes: int, stride: int) -> Array:
        return stepped_loops(values, race.law, model, modes, stride, _PERIODS, _SAMPLES_PER_PERIOD, chunk)[
            race.settling
        ]

    for modes in _MODE_COUNTS if model else (0,):
        with Stopwatch() as first:
            finest = solve(modes, _STRIDES[-1])
        if not race.is_accurate(finest):
            continue
        stride = next(stride for stride in _STRIDES if race.is_accurate(solve(modes, stride)))
        Theta, timing = timed(partial(solve, modes, stride))
        steps = stride * _SAMPLES_PER_PERIOD
        setup = (
            f"Tsit5, {steps} or more steps a period, {modes} {grid}"
            if model
            else f"Tsit5, {steps} steps a period, {grid}"
        )
        return (
            {"setup": setup, "loops": count} | race.errors(Theta) | vars(Timing(timing.seconds, first.compile_seconds))
        )
    return {"setup": "skipped: no set-up reached the error"}


def _adaptive(race: _Race, count: int, chunk: int) -> Row:
    """Diffrax with the fewest modes, and then the loosest tolerance, that are accurate enough."""
    from bench.peers.diffrax_loop import washout_loops
    from bench.peers.tuning import Run, tune

    model, grid = _standard_model(race.plant)
    assert model is not None
    timed_on = race.values(count)
    # Whole chunks, so that one program is compiled for each number of modes.
    filled = take(timed_on, np.resize(race.settling, len(race.settling) + -len(race.settling) % min(chunk, 32)))
    weights = _LAST_PERIOD / _ALLOWED

    def transient(modes: int, tolerance: float) -> Array:
        return washout_loops(filled, model, modes, tolerance, len(_ALLOWED), chunk)[: len(race.settling)]

    def prepare(modes: int) -> Run:
        return lambda tolerance: weights * transient(modes, tolerance)

    tuned = tune(prepare, _MODE_COUNTS, weights * race.exact, _LAST_PERIOD)
    if tuned is None:
        return {"setup": "skipped: no set-up reached the error"}
    _, timing = timed(partial(washout_loops, timed_on, model, tuned.resolution, tuned.tolerance, chunk=chunk))
    setup = f"Tsit5, tolerance {tuned.tolerance:.1e}, {tuned.resolution} {grid}"
    errors = race.errors(transient(tuned.resolution, tuned.tolerance))
    return {"setup": setup, "loops": size(timed_on)} | errors | vars(timing)


def measure(scale: Scale) -> pd.DataFrame:
    from solvers.runtime.accelerator import devices

    device = devices()[0].platform
    rows: list[Row] = []
    for law in scale.pick(_LAWS[:1], _LAWS, _LAWS):
        for plant in scale.pick(_PLANTS[:1], _PLANTS, _PLANTS):
            race = _Race.of(plant, law, scale.pick(8, 64, 64))
            rows += (
                {"law": law, "plant": plant, "device": device} | row for row in _rows(race, scale, device == "gpu")
            )
    return pd.DataFrame(rows)


def _leads(rows: pd.DataFrame) -> str:
    """Our lead in each race of some rows, in words."""
    sentences = []
    for law, own in rows.groupby("law", sort=False):
        each = ", ".join(f"{lead:.3g}× on {plant}" for plant, lead in zip(own["plant"], own["lead"], strict=True))
        sentences.append(f"{each} under the {law} law")
    return "; ".join(sentences)


def _against_diffrax(rows: pd.DataFrame) -> Headline:
    """The worst case over plants and laws, against the faster of Diffrax's two ways."""
    on_its_own = rows[rows["solver"].isin([_STEPPED, _ADAPTIVE])]
    best = on_its_own.loc[on_its_own.groupby(["law", "plant"], sort=False)["lead"].idxmin()]
    ours = rows[rows["solver"] == _OURS]
    is_accurate = ours["error"].max() <= _TRANSIENT and ours["last_error"].max() <= _LAST_PERIOD
    method = (
        f"At our default resolution: {_leads(best)}. Diffrax is held to {_LAST_PERIOD:g} in the last period and "
        f"{_TRANSIENT:g} before; our errors are {ours['last_error'].max():.1e} and {ours['error'].max():.1e}."
    )
    for solver, words in (
        (_ADAPTIVE, "Against the usual `diffeqsolve` under `vmap`, which cannot run a delay or the default law"),
        (_REDUCED, "Against Diffrax on the plant as we reduce it"),
    ):
        own = rows[rows["solver"] == solver]
        if len(own):
            method += f" {words}: {_leads(own)}."
    least = best["lead"].min()
    is_met = bool(least >= 250 and is_accurate)
    return Headline(
        "Linear ES loops against Diffrax at its best", f"at least {least:.3g}×", "at least 250×", is_met, method
    )


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    rate = rows["loops"] / rows["seconds"]
    our_rate = rate.where(rows["solver"] == _OURS).groupby([rows["law"], rows["plant"]]).transform("max")
    rows = rows.assign(rate=rate, lead=our_rate / rate)
    on_gpu = (rows["device"] == "gpu").any()
    where = "on one GPU" if on_gpu else "on all cores"
    names = {
        "setup": "set-up",
        "last_error": "error in the last period",
        "rate": "loops per second",
        "lead": "espinn is faster by",
    }
    yield Table(
        "loop_peers",
        f"Loops of {_PERIODS} periods, in float64 and {where}. They are Sobol points from half to twice the "
        "paper's ω, a and K (a quarter of that K on `transport`), starting within 0.5 of the optimum. Errors are those "
        "of Θ, on those of the first points that settle. espinn has its default resolution, and its time includes "
        "dithers, model reduction, error estimates, verdicts and their trials. Diffrax only integrates, with the "
        f"cheapest set-up that keeps it within {_LAST_PERIOD:g} in the last period and {_TRANSIENT:g} before, which "
        "was found with the exact solution in hand. Stepped by hand, its members share equal steps in the dither's "
        "phase, and it reads delays from a ring of past steps.",
        rows[["law", "plant", "solver", "setup", "error", "last_error", "loops", "rate", "lead"]].rename(columns=names),
    )
    if on_gpu:
        least = our_rate.min()
        method = f"Loops of {_PERIODS} periods, all included: the worst of the plants and laws."
        yield Headline("Linear ES loops a second on the GPU", f"{least:,.0f}", "1,000,000", bool(least >= 1e6), method)
    rows = rows.dropna(subset="lead")
    if (rows["solver"] == _STEPPED).any():
        yield _against_diffrax(rows)
    scanned = rows[rows["solver"] == _SCAN]
    if len(scanned):
        least = scanned["lead"].min()
        method = f"At our default resolution: {_leads(scanned)}."
        yield Headline(
            f"Linear ES loops against {_SCAN}", f"at least {least:.3g}×", "at least 5×", bool(least >= 5), method
        )


EXPERIMENT = Experiment("Linear loops against peers", 41, measure, present, edition=2)

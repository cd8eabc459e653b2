"""Whether `ok` means right for dithers and forward solves: each verdict beside the true error."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

import solvers
from bench.experiment import Exhibit, Experiment, Headline, Scale, Table
from bench.known_solutions import FAMILIES, INPUT, OUTPUT, TIME, Family, Range
from solvers import Array, Verdicts

SEED = 7

_TOLERANCES = {
    "numerical": (1e-11, 1e-4),
    "marching": (1e-11, 1e-4),
    "gauss-newton": (1e-5, 1e-3),
    "mol": (1e-8, 1e-3),
    "fd": (1e-6, 1e-3),
}
"""Relative to the peak of S for a dither, and to the amplitude of Θ for a solve."""

_SOLVERS = ("mol", "fd")
_PHASES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
_MOST_FAILED = 0.02

_METHOD = (
    "Members are scattered over parameters, tolerances, features down to 1e-7 of the domain or the horizon, and "
    "units from 1e-12 to 1e12. A result is good if its error against an independent solution is within tolerance. "
    "Plants with a feature in x get fewer solves than the others."
)


def measure(scale: Scale, seed: int = SEED) -> pd.DataFrame:
    frames = []
    for number, (name, family) in enumerate(FAMILIES.items()):
        for method, members in _members(name, family, scale).items():
            random = np.random.default_rng([seed, number, list(_TOLERANCES).index(method)])
            frames.append(judged(family, method, members, random).assign(plant=name, method=method))
    return pd.concat(frames, ignore_index=True)


def _members(name: str, family: Family, scale: Scale) -> dict[str, int]:
    """How many members of a family each method gets."""
    if scale is Scale.SMOKE:
        return {"numerical": 2, "mol": 2} if name == "rod" else {}
    count = scale.pick(0, 30, 400)
    # A solve that cannot resolve a feature in x takes seconds to find that out.
    solves = count // 5 if "w" in family.ranges else count
    members = {"mol": solves, "fd": solves // 2}
    if family.dither:
        members |= {"numerical": 2 * count, "marching": count}
    if name == "rod":
        members["gauss-newton"] = count // 10
    return members


def judged(family: Family, method: str, count: int, random: np.random.Generator) -> pd.DataFrame:
    """Scatter members over the family's ranges, units and tolerances, and give each one's verdict and true error."""
    natural = family.draw(random, count)
    exponents = random.uniform(-12, 12, (count, 4))
    tolerance = Range(*_TOLERANCES[method], OUTPUT).draw(random, count)
    judge = _solves if method in _SOLVERS else _dithers
    verdicts, error = judge(family, method, natural, exponents, tolerance)
    return pd.DataFrame({"status": verdicts.status, "reason": verdicts.reason, "tolerance": tolerance, "error": error})


def _dithers(
    family: Family, method: str, natural: dict[str, Array], exponents: Array, tolerance: Array
) -> tuple[Verdicts, Array]:
    """The methods' own verdicts, which no ground truth of ours has checked."""
    assert family.dither is not None
    given = family.in_units(natural, exponents)
    found = solvers.plan(family.plant, {**given, "tolerance": tolerance}, method)
    signals = found.dither(_PHASES / given["omega"][:, None]) / 10 ** (exponents @ INPUT)[:, None]
    error = np.empty(len(tolerance))
    for i, member in enumerate(pd.DataFrame(natural).to_dict("records")):
        true = family.dither(member, _PHASES / member["omega"])
        error[i] = np.abs(signals[i] - true).max() / max(np.abs(true).max(), member["a"])
    return found.verdicts, error


def _solves(
    family: Family, method: str, natural: dict[str, Array], exponents: Array, tolerance: Array
) -> tuple[Verdicts, Array]:
    """Two periods under the dither, whose output must be r + a sin ωt, or the response to a pulse."""
    second = 10 ** (exponents @ TIME)
    degree = 10 ** (exponents @ OUTPUT)
    horizon = 4 * np.pi / natural["omega"] if family.dither else 2.0
    amplitude = natural["a" if family.dither else "h"]
    given = family.in_units(natural, exponents)
    given |= {"horizon": horizon * second, "tolerance": tolerance * amplitude * degree}
    found = solvers.solve(family.plant, {**given, "outputs": 101}, input=family.input, method=method)
    error = np.empty(len(tolerance))
    for i, member in enumerate(pd.DataFrame(natural).to_dict("records")):
        times = found.t[i] / second[i]
        wanted = member["r"] + member["a"] * np.sin(member["omega"] * times)
        true = family.response(member, times) if family.response else wanted
        error[i] = np.abs(found.Theta[i] / degree[i] - true).max() / amplitude[i]
    return found.verdicts, error


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    ok = rows["status"] == "ok"
    good = rows["error"] <= rows["tolerance"]
    counts = {"members": 1, "ok": ok, "contradicted": ok & ~good, "good": good, "good but failed": good & ~ok}
    tally = rows[["method", "plant"]].assign(**counts).groupby(["method", "plant"]).sum()
    yield Table("solver_verdicts", _METHOD, tally.reset_index())
    is_solve = tally.index.get_level_values("method").isin(_SOLVERS)
    yield _headline("Dithers", tally[~is_solve])
    yield _headline("Solves", tally[is_solve])


def _headline(kind: str, tally: pd.DataFrame) -> Headline:
    """From the counts of each method and plant. A method that refused everything would never be contradicted, so the
    members that it did not solve are given too."""
    total = tally.sum()
    failed = total["good but failed"] / total["good"]
    measured = f"{total['contradicted']} of {total['ok']}; {failed:.1%} of {total['good']}"
    if failed:
        measured += f" ({_worst(tally['good but failed'], tally['good'])})"
    unsolved = tally["members"] - tally["good"]
    if unsolved.any():
        measured += f". Not within tolerance: {unsolved.sum()} ({_worst(unsolved, tally['members'])})"
    return Headline(
        f"{kind} marked ok that are wrong, and good ones that are failed",
        measured,
        f"none; under {_MOST_FAILED:.0%} of all",
        bool(total["contradicted"] == 0 and failed < _MOST_FAILED),
        _METHOD,
    )


def _worst(part: pd.Series, whole: pd.Series) -> str:
    """The method and plant with the largest share."""
    method, plant = (part / whole).idxmax()
    return f"at worst {part[method, plant]} of {whole[method, plant]}, `{method}` on {plant}"


EXPERIMENT = Experiment("The verdicts on dithers and solves", 47, measure, present)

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

_PHASES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
_MOST_FAILED = 0.02


def measure(scale: Scale, seed: int = SEED) -> pd.DataFrame:
    count = scale.pick(2, 40, 400)
    frames = []
    for number, (name, family) in enumerate(FAMILIES.items()):
        # A solve that cannot resolve a feature in x takes seconds to find that out.
        solves = count // 4 if "w" in family.ranges else count
        methods = {"mol": solves, "fd": solves // 2}
        if family.dither:
            methods |= {"numerical": 2 * count, "marching": count, "gauss-newton": count // 10 * (name == "rod")}
        if scale is Scale.SMOKE:
            methods = {"numerical": count, "mol": count} if name == "rod" else {}
        for method, members in methods.items():
            if members:
                random = np.random.default_rng([seed, number, list(_TOLERANCES).index(method)])
                frames.append(judged(family, method, members, random).assign(plant=name, method=method))
    return pd.concat(frames, ignore_index=True)


def judged(family: Family, method: str, count: int, random: np.random.Generator) -> pd.DataFrame:
    """Scatter members over the family's ranges, units and tolerances, and give each one's verdict and true error."""
    natural = family.draw(random, count)
    exponents = random.uniform(-12, 12, (count, 4))
    tolerance = Range(*_TOLERANCES[method], OUTPUT).draw(random, count)
    judge = _solves if method in ("mol", "fd") else _dithers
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
    second, degree = 10 ** (exponents @ TIME), 10 ** (exponents @ OUTPUT)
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
    ok, good = rows["status"] == "ok", rows["error"] <= rows["tolerance"]
    counts = {"members": 1, "ok": ok, "contradicted": ok & ~good, "good": good, "good but failed": good & ~ok}
    tally = rows[["method", "plant"]].assign(**counts)
    method = (
        "Members are scattered over parameters, tolerances, features down to 1e-7 of the domain or the horizon, and "
        "units from 1e-12 to 1e12. A result is good if its error against an independent solution is within tolerance. "
        "Plants with a feature in x get a quarter as many solves as the others."
    )
    yield Table("solver_verdicts", method, tally.groupby(["method", "plant"], as_index=False).sum())
    is_solve = rows["method"].isin(["mol", "fd"])
    for kind, members in (("Dithers", ~is_solve), ("Solves", is_solve)):
        total = tally.loc[members, list(counts)].sum()
        failed = total["good but failed"] / total["good"]
        yield Headline(
            f"{kind} marked ok that are wrong, and good ones that are failed",
            f"{total['contradicted']} of {total['ok']}; {failed:.1%} of {total['good']}",
            f"none; under {_MOST_FAILED:.0%}",
            bool(total["contradicted"] == 0 and failed < _MOST_FAILED),
            method,
        )


EXPERIMENT = Experiment("The verdicts on dithers and solves", 47, measure, present)

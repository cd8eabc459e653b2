"""Is `ok` right? Scattered loops, each judged again by a much longer and finer run against a plain criterion."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

import es
from bench.experiment import Exhibit, Experiment, Headline, Scale, Table
from bench.processes import across_processes
from es.seeking import unjudged
from solvers import Array, Plant, load_plant

SEED = 2718
_LONGER = 24
_NUDGE = 0.03
"""In amplitudes a. Attraction is local: at a high gain, a start that is farther off may end in a limit cycle."""

_IN_SI_UNITS = {
    "steel rod": Plant(
        "u_t = alpha*u_xx - m*(u - Ta)",
        left="u_x = 0",
        right="u = theta",
        parameters={"D": 0.3, "alpha": 1.2e-5, "m": 5e-5, "Ta": 293},
        settings={"Theta_0": 550, "Theta_star": 600},
    ),
    "pipe": Plant(
        "c_t + v*c_x = -k*c",
        left="c = theta",
        output="c(L)",
        length="L",
        parameters={"v": 0.8, "k": 2e-4, "L": 1200},
        settings={"Theta_0": 2e-4, "Theta_star": 6e-4},
    ),
}


class Group(NamedTuple):
    """Loops of one plant and law that meet one of the real conditions. Their number goes with their `share`."""

    plant: str
    law: str
    share: int
    meets: str = "none"


GROUPS = (
    Group("diffusion", "default", 1500),
    Group("transport", "default", 1200),
    Group("wave", "default", 700),
    Group("rad", "default", 700),
    Group("uniform-delay", "default", 500),
    Group("exponential-delay", "default", 500),
    Group("steel rod", "default", 700),
    Group("pipe", "default", 700),
    Group("diffusion", "washout", 1000),
    Group("transport", "washout", 500),
    Group("steel rod", "washout", 400),
    Group("diffusion", "paper", 500),
    Group("diffusion", "uncompensated", 500),
    Group("diffusion", "classical", 540),
    Group("burgers", "default", 40),
    Group("burgers", "washout", 20),
    *(Group("transport", law, 300) for law in ("newton", "phase", "unbiased", "predictor")),
    *(Group("diffusion", law, 200) for law in ("track", "y-only", "stochastic")),
    Group("steel rod", "phase-newton", 300),
    Group("transport", "default", 300, "sampling"),
    Group("transport", "default", 200, "limits"),
    Group("transport", "default", 100, "sensors"),
    Group("transport", "default", 100, "varying delay"),
    Group("transport", "track", 200, "drift"),
    Group("cubic-reaction", "default", 60),
)


def scattered(plant: Plant, law: str, meets: str, count: int, random: np.random.Generator) -> dict[str, Array]:
    """Settings about the plant's own, with faults in some members, in units of their own where the plant allows."""
    usual = {name: column[0] for name, column in es.seek(plant, law=law).values.items()}

    def factor(low: float, high: float) -> Array:
        return np.exp(random.uniform(np.log(low), np.log(high), count))

    def sometimes(share: float, values: Array, otherwise: float = 0.0) -> Array:
        return np.where(random.random(count) < share, values, otherwise)

    def error(largest: float) -> Array:
        return sometimes(0.15, largest * factor(0.01, 1) * random.choice([-1, 1], count))

    linear = plant.system.time_invariant
    size = factor(1e-6, 1e6) if plant.system.homogeneous and linear else np.ones(count)
    height = factor(1e-6, 1e6)
    # Few distinct dithers keep the planning short where it is dear.
    a = usual["a"] * size * (factor(0.3, 2) if linear else 1)
    omega = usual["omega"] * (factor(0.5, 2) if linear else 1) * (0.2 if law == "classical" else 1)
    H = usual["H"] * height / size**2 * random.choice([-1, 1], count)
    optimum = usual["Theta_star"] * size
    distance = sometimes(0.85, a * factor(0.01, 20 if linear else 5) * random.choice([-1, 1], count))
    # K is a rate over |H|, and Newton's k a rate.
    gain, unit = ("K", size**2 / height) if "K" in usual else ("k", 1.0)
    given = {
        "omega": omega,
        "a": a,
        "H": H,
        gain: usual[gain] * unit * factor(0.1, 10) * sometimes(0.05, factor(1e-8, 0.1), 1.0),
        "Theta_star": optimum,
        "Theta_0": optimum + distance,
        "y_star": sometimes(0.7, H * a**2 * factor(0.1, 100)),
        "Q3": error(1.0) * H / a,
        "horizon": usual["horizon"] * factor(0.03, 1.5 if linear else 0.3),
        "amplitude_error": np.abs(error(6.0)) - np.abs(error(0.9)),
        "phase_error": error(np.pi),
        "gain_error": error(0.3) * a / np.maximum(a, np.abs(optimum) / 10),
        "noise": sometimes(0.2 if linear else 0.1, np.abs(H) * a**2 * factor(0.003, 10 if linear else 0.3)),
        "seed": random.integers(0, 16, count),
    }
    if linear:
        given |= {"input_offset": error(3.0) * a, "D_error": sometimes(0.15, random.choice([-0.05, 0.01, 0.1], count))}
    for name in filter(usual.__contains__, ("lam", "ki", "wander")):
        given[name] = usual[name] * factor(0.1, 3)
    if meets == "sampling":
        given["samples_per_period"] = random.choice([16, 32], count)
    elif meets == "limits":
        given["theta_max"] = np.maximum(given["Theta_0"], optimum - a) + 1.05 * a * factor(1, 5)
    elif meets == "sensors":
        given |= {name: factor(0.05, 1.5) / omega for name in ("sensor_delay", "y_delay")}
        given["sensor_noise"] = sometimes(0.5, a * factor(0.003, 3))
    elif meets == "varying delay":
        given |= {"delay_swing": factor(0.02, 0.5), "delay_frequency": factor(0.2, 1.8)}
    elif meets == "drift":
        given["drift"] = a * omega * factor(1e-4, 1) * random.choice([-1, 1], count)
    return {name: np.broadcast_to(column, count) for name, column in given.items()}


class Reference(NamedTuple):
    """Whether each loop's longer and finer run stays at the optimum, and whether one from a nudged start joins it."""

    stays: Array
    attracts: Array


def reference(plant: Plant, law: str, given: dict[str, Array], loops: es.Loops) -> Reference:
    """The plain criterion, which shares no code with the verdicts. `present` puts it in words."""
    a = given["a"]
    optimum = given["Theta_star"]
    period = 2 * np.pi / given["omega"]
    periods = np.ceil(given["horizon"] / period)
    lag = np.nan_to_num(es.seek(plant).figures["tau"][0]) + period + 1 / loops.values["c"]
    longer = np.ceil(_LONGER * np.maximum(periods, 16 * lag / period))
    stride = loops.values["drift"] * period
    noisy = (loops.values["noise"] > 0) | (loops.values["sensor_noise"] > 0)
    fine = {**given, "horizon": longer * period}
    if plant.system.time_invariant:
        fine["steps_per_period"] = 2 * loops.figures["steps_per_period"]
    else:
        fine["loop_tolerance"] = np.full(len(a), 1e-7)

    def runs(members: Array, **changes: Array) -> Iterator[tuple[int, Array, Array]]:
        """Each member with its errors of the period means, and its errors of Θ in the last period."""
        chosen = {name: column[members] for name, column in (fine | changes).items()}
        for places, record in unjudged(plant, chosen, law) if len(members) else ():
            for i, means, Theta in zip(members[places], record.means, record.Theta, strict=True):
                middles = np.arange(longer[i]) + 0.5
                last = longer[i] - 1 + np.linspace(0, 1, len(Theta))
                yield (
                    i,
                    means[: len(middles)] - optimum[i] - stride[i] * middles,
                    Theta - optimum[i] - stride[i] * last,
                )

    good = np.zeros(len(a), bool)
    late = np.floor(0.75 * periods).astype(int)
    no_noise = dict.fromkeys(("noise", "sensor_noise"), np.zeros(len(a)))
    endings = {}
    for i, means, last in runs(np.flatnonzero(loops.verdicts.status != "invalid"), **no_noise):
        good[i] = np.abs(means[late[i] :]).max() <= a[i] / 2 and np.abs(last).max() <= 2.5 * a[i]
        endings[i] = means[-len(means) // 10 :].copy()
        if not noisy[i]:
            mean = means[int(periods[i]) - 1] + optimum[i] + stride[i] * (periods[i] - 0.5)
            good[i] &= abs(mean - loops.figures["mean_Theta"][i]) <= a[i] / 1000

    # Towards the optimum, but never towards a limit, at which the start could be refused.
    nudge = np.where((given["Theta_0"] > optimum) | ("theta_max" in given), -_NUDGE, _NUDGE) * a
    attracts = np.zeros(len(a), bool)
    for i, means, _ in runs(np.flatnonzero(good), **no_noise, Theta_0=given["Theta_0"] + nudge):
        attracts[i] = np.abs(means[-len(endings[i]) :] - endings[i]).max() <= abs(nudge[i]) / 10
    for i, means, _ in runs(np.flatnonzero(good & noisy)):
        good[i] = np.sqrt(np.mean(means[late[i] :] ** 2)) <= a[i] / 2
    return Reference(good, attracts)


class Draw(NamedTuple):
    """So many random `members` of a group, with the seed of their generator."""

    group: Group
    members: int
    seed: tuple[int, int]


def draws(count: int, seed: int, groups: tuple[Group, ...] = GROUPS) -> list[Draw]:
    """At least `count` loops, shared out among the groups."""
    total = sum(group.share for group in groups)
    return [Draw(group, math.ceil(count * group.share / total), (seed, number)) for number, group in enumerate(groups)]


def judged_twice(draw: Draw) -> pd.DataFrame:
    """One row for each loop: its settings, its verdict and whether it is good."""
    group = draw.group
    plant = _IN_SI_UNITS.get(group.plant) or load_plant(group.plant)
    given = scattered(plant, group.law, group.meets, draw.members, np.random.default_rng(draw.seed))
    loops = es.seek(plant, given, law=group.law)
    with np.errstate(all="ignore"):
        stays, attracts = reference(plant, group.law, given, loops)
    verdict = {"status": loops.verdicts.status, "reason": loops.verdicts.reason}
    truth = {"stays": stays, "good": stays & attracts}
    return pd.DataFrame({"plant": group.plant, "law": group.law, "meets": group.meets, **given, **verdict, **truth})


def measure(scale: Scale) -> pd.DataFrame:
    drawn = draws(scale.pick(64, 10_000, 130_000), SEED, scale.pick(GROUPS[:1], GROUPS, GROUPS))
    loops = pd.concat(across_processes(judged_twice, drawn), ignore_index=True)
    ok = loops["status"] == "ok"
    good = loops["good"]
    counts = {"loops": 1, "ok": ok, "contradicted": ok & ~good, "good": good, "failed": good & ~ok}
    counts["by_nudge"] = ok & ~good & loops["stays"]
    return loops.assign(**counts).groupby(["plant", "law", "meets"], sort=False, as_index=False)[list(counts)].sum()


def present(rows: pd.DataFrame) -> Iterator[Exhibit]:
    method = (
        f"Each loop is run again at least {_LONGER} times as long, with twice the steps or a tenth of the tolerance. "
        "It is good if, without noise, its means stay within a/2 of the optimum from 75 % of its own horizon on, it "
        "ends swinging under 2.5a, its reported mean is right to a/1000, and a start moved by "
        f"{_NUDGE}a ends within a tenth of that; and if with noise the root mean square of its error is under a/2."
    )
    yield Table(
        "loop_verdicts",
        "Loops scattered over gains, frequencies, amplitudes, starts, horizons, twelve decades of units, lopsided "
        f"maps, wrong models, noise and real conditions. {method}",
        rows[["plant", "law", "meets", "loops", "ok", "contradicted", "good", "failed"]].rename(
            columns={"meets": "real condition", "contradicted": "ok, but not good", "failed": "good, but not ok"}
        ),
    )
    total = rows[["loops", "ok", "contradicted", "good", "failed", "by_nudge"]].sum()
    yield Headline(
        f"Verdicts `ok` that a longer and finer run contradicts, among {total['loops']:,} loops",
        f"{total['contradicted']} of {total['ok']:,}"
        + f"; {total['by_nudge']} only by the run from the moved start" * bool(total["contradicted"]),
        "none",
        bool(total["contradicted"] == 0),
        method,
    )
    share = total["failed"] / total["good"]
    yield Headline(
        "Good loops that are not marked `ok`",
        f"{share:.1%} of {total['good']:,}",
        "under 2 %",
        bool(share < 0.02),
        "The same loops and criterion.",
    )


EXPERIMENT = Experiment("Are the loops' verdicts right?", 45, measure, present)

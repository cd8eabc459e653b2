"""Open-loop stability, the parameter that is to blame for its loss, and the inner loop θ = v − kΘ that restores it."""

from __future__ import annotations

import numpy as np

from solvers.linear.statespace import StateSpace, solve_each, state_space
from solvers.parameters import Array, Values, distinct, size, take
from solvers.plant.description import Plant
from solvers.plant.notation import symbol, u
from solvers.status import Verdicts

_MARGIN = 1e-8
"""A pole this close to the imaginary axis, in units of `natural_rate`, counts as on it."""

_MOST_EXPLAINED = 32
"""Finding a limit takes some fifty eigenvalue problems, so only this many distinct plants of a batch get one."""


def natural_rate(system: StateSpace) -> Array:
    """The rate ε/D² of a parabolic plant, roughly, read from the stiffness of its collocation."""
    return np.abs(system.A).sum(axis=2).max(axis=1) * 4 / (system.A.shape[1] + 1) ** 4


def response(system: StateSpace, s: Array) -> Array:
    """P(s), for `s` of shape (members, points)."""
    identity, inputs = np.eye(system.A.shape[1]), system.B[..., None]
    states = [solve_each(point[:, None, None] * identity - system.A, inputs)[..., 0] for point in s.T]
    return system.E[:, None] + np.einsum("pmi,mi->mp", states, system.C)


def stability(system: StateSpace) -> Array:
    """+1 for a stable system, 0 for a marginal one such as an integrator, −1 for an unstable one; else NaN."""
    growth = system.growth() / natural_rate(system)
    return -np.sign(growth) * ~(np.abs(growth) < _MARGIN)


def best_feedback(system: StateSpace) -> Array:
    """The gain k whose slowest closed-loop pole decays fastest. That pole may still be unstable."""
    count = len(system.E)
    scale = 1 / np.abs(response(system, 3j * natural_rate(system)[:, None])[:, 0])
    low, high = np.full(count, -9.0), np.full(count, 9.0)
    for points in (37, *[7] * 9):
        trials = np.linspace(low, high, points)
        growth = [system.closed(0.05 * scale * np.sinh(trial)).growth() for trial in trials]
        best = np.take_along_axis(trials, np.nan_to_num(growth, nan=np.inf).argmin(axis=0)[None], 0)[0]
        low, high = best - (trials[1] - trials[0]), best + (trials[1] - trials[0])
    return 0.05 * scale * np.sinh(best)


def stability_limit(plant: Plant, member: Values, degree: int = 24) -> str:
    """For one unstable member, the change of a single parameter that makes it stable, such as "lam < 3.623089"."""

    def stable(name: str, trials: Array) -> Array:
        batch = {**take(member, np.zeros(len(trials), int)), name: trials}
        with np.errstate(all="ignore"):
            return state_space(plant, batch, degree).growth() < 0

    reaction = plant.rate.diff(u)
    for parameter in sorted(
        plant.parameters, key=lambda p: (not reaction.has(symbol(p.key)), member[p.key][0] == p.default)
    ):
        bad = float(member[parameter.key][0])
        steps = np.outer(2.0 ** np.arange(-2, 7) * (abs(bad) or 1), [-1, 1]).ravel()
        trials = np.concatenate([bad + steps, bad / 4.0 ** np.arange(1, 5)])
        trials = trials[parameter.domain.holds(trials)]
        trials = trials[stable(parameter.key, trials)] if len(trials) else trials
        if len(trials):
            good = trials[np.abs(trials - bad).argmin()]
            side, scale = "<" if good < bad else ">", max(abs(good), abs(bad))
            for _ in range(34):
                middle = (good + bad) / 2
                good, bad = (middle, bad) if stable(parameter.key, np.array([middle]))[0] else (good, middle)
            return f"{parameter.name} {side} {good * (abs(good) > 1e-9 * scale) + 0.0:.7g}"
    return ""


def refuse_unstable(plant: Plant, values: Values, where: Array, degree: int = 24, inner_loop: bool = False) -> Verdicts:
    """Refuse the members under `where` as unstable. `inner_loop` says whether `stabilise=1` is on offer."""
    names = (*plant.keys, *(() if plant.linear else ("r",)))
    reasons: dict[tuple[float, ...], str] = {}

    def reason(i: int) -> str:
        key = tuple(float(values[name][i]) for name in names)
        if key in reasons:
            return reasons[key]
        text = "the plant is unstable in open loop at " + ", ".join(
            f"{n.removeprefix('plant.')}={v:g}" for n, v in zip(names, key, strict=True)
        )
        if len(reasons) >= _MOST_EXPLAINED:
            return f"{text}; run this member alone for the limit" + (", or try stabilise=1" if inner_loop else "")
        member = take(values, [i])
        limit = stability_limit(plant, member, degree)
        text += f": it needs {limit}" if limit else ": change its equation"
        if inner_loop:
            system = state_space(plant, member, degree)
            helps = stability(system.closed(best_feedback(system)))[0] > 0
            text += ", or set stabilise=1" if helps else ", and no gain of the inner loop will stabilise it"
        return reasons.setdefault(key, text)

    verdicts = Verdicts.passing(size(values))
    verdicts.refuse(where, reason)
    return verdicts


def unstable(plant: Plant, values: Values) -> Verdicts:
    """Refuse the members that are unstable in open loop; a nonlinear plant is linearised at its operating point r."""
    first, kinds = distinct(values, (*plant.keys, *(() if plant.linear else ("r",))))
    pieces = np.array_split(first, len(first) // 1024 + 1)
    found = np.concatenate([stability(state_space(plant, take(values, piece))) for piece in pieces])
    return refuse_unstable(plant, values, found[kinds] < 0)

"""Limits on several inputs: θ = mixing·Z + dither must stay from `theta_min` to `theta_max`.

As for one input, the integrators are slowed as an input nears its limit, so nothing winds up. On a coupled plant each
input depends on all the commands. So the commands' speeds are turned into the inputs', clipped there, and turned back.

That alone keeps the limits, but the loop would slide along a limit to a place that may be worse than its start. So
the speeds are first projected on each limit in the metric of the gains Kᵢ, which makes a gradient law a projected
gradient method. A law without such gains takes the metric of the aᵢ².
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from es.laws import equations as known
from es.laws.algebra import linear_form
from es.laws.equations import Equations, clip
from solvers.plant.notation import omega, symbol
from solvers.runtime.symbolic import sp
from solvers.several.settings import indexed
from solvers.status import InputError


def within_limits(law: Equations, limited: Sequence[bool], is_coupled: bool) -> Equations:
    """The law, whose `theta` are its commands, with (mixing·Z)ᵢ kept from `room_low_i` to `room_high_i`."""
    if not all(command in law.states and not law.states[command].rate.has(command) for command in law.theta):
        raise InputError(
            "theta_min and theta_max slow a law's integrators, so with several inputs they need "
            "theta[i] = Z[i]/g0[i] + plans, where Z[i] is a state that integrates"
        )
    driven, speeds, corners = zip(*(_drive_of(law, command) for command in law.theta), strict=True)
    if len(set(corners)) > 1 and is_coupled:
        raise InputError("limits on a coupled plant need one corner c for all the law's commands")

    signals = dict(law.signals)
    every = range(law.inputs)
    bounded_inputs = [i for i, has_limit in enumerate(limited) if has_limit]

    def matrix(name: str) -> sp.Matrix:
        """Of symbols. For plants side by side it is diagonal."""
        return sp.Matrix([[symbol(indexed(name, i, j)) if is_coupled or i == j else 0 for j in every] for i in every])

    mixing = matrix("mixing")
    unmixing = matrix("unmixing")

    def cut(i: int, changes: sp.Matrix) -> sp.Symbol:
        """A new signal: what must be added to the speed of input i, after these changes of the commands' speeds."""
        position = mixing.row(i).dot(law.theta)
        speed = mixing.row(i).dot(sp.Matrix(speeds) + changes)
        below, above = (symbol(indexed(end, i)) - position for end in ("room_low", "room_high"))
        name = symbol(f"limit.cut{len(signals)}")
        # Under U′ = c (v − U), the bound v ≤ (c/4)·room is critically damped.
        signals[name] = clip(speed, corners[i] / 4 * below, corners[i] / 4 * above) - speed
        return name

    projected = sp.zeros(law.inputs, 1)
    for i in bounded_inputs if is_coupled else ():
        normal = sp.Matrix([_metric(law, j) * mixing[i, j] for j in every])
        projected += normal / mixing.row(i).dot(normal) * cut(i, projected)
    changes = sum((unmixing.col(i) * cut(i, projected) for i in bounded_inputs), projected)

    # Other states that read v get the bounded one too, or they would wind up instead.
    bounded = {speed: speed + change for speed, change in zip(speeds, changes, strict=True) if speed not in law.states}
    rates = {name: state.rate.xreplace(bounded) for name, state in law.states.items()}
    for command, state, corner, change in zip(law.theta, driven, corners, changes, strict=True):
        rates[state] = law.states[state].rate + (change if state == command else corner * change)
    states = {name: state._replace(rate=rates[name]) for name, state in law.states.items()}
    return replace(law, signals=signals, states=states)


def _metric(law: Equations, j: int) -> sp.Expr:
    gains = (setting.symbol for setting in law.settings if setting.name == indexed("K", j))
    return next(gains, known.indexed("a", [j + 1], law.inputs) ** 2)


def _drive_of(law: Equations, command: sp.Symbol) -> tuple[sp.Symbol, sp.Expr, sp.Expr]:
    """(U, v, c) if Z′ = U and U′ = c (v − U). Without such a filter, (Z, Z′, ω)."""
    rate = law.states[command].rate
    parts = linear_form(law, law.states[rate].rate) if rate in law.states else {}
    if rate not in parts:
        return command, rate, omega
    corner = -parts.pop(rate)
    return rate, sum(weight / corner * part for part, weight in parts.items()), corner

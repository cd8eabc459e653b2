"""What real loops meet, written into the law's equations: noisy and late sensors, and limits on the input."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from es.laws.algebra import as_low_pass, linear_form
from es.laws.equations import Delay, Equations, clip, random, y
from solvers.parameters import Array, Values
from solvers.plant.notation import omega, symbol
from solvers.runtime.symbolic import sp
from solvers.several.settings import for_each_input

if TYPE_CHECKING:
    from jaxtyping import Int

DRAWS = (symbol("draw.y"), symbol("draw.Theta"), random)
"""The independent streams of Gaussian numbers: the noise on y, that on Θ, and the law's own."""

Z_low, Z_high = symbol("Z_low"), symbol("Z_high")
"""The bounds on the command that keep θ, with its dither, within the limits."""


class Conditions(NamedTuple):
    """Which of the loop's settings are in force. Each changes the generated code, so that the others cost nothing."""

    noise: bool = False
    sensor_noise: bool = False
    y_delay: bool = False
    sensor_delay: bool = False
    samples_per_period: bool = False
    drift: bool = False
    delay_swing: bool = False
    limited: bool = False

    @classmethod
    def codes(cls, values: Values) -> Int[Array, " members"]:
        """For each member, a number whose bits are its conditions."""
        codes = np.zeros(len(values["omega"]), np.int64)
        for bit, field in enumerate(cls._fields):
            is_limit = field == "limited"
            names = {"theta_min", "theta_max"} if is_limit else {field}
            for name in names & values.keys():
                column = values[name]
                if column.strides == (0,):  # All members share one value, which need be looked at only once.
                    column = column[:1]
                is_set = ~np.isnan(column) if is_limit else column != 0
                if is_set.any():
                    codes |= is_set << bit
        return codes

    @classmethod
    def of(cls, code: int) -> Conditions:
        """The conditions that one of the `codes` stands for."""
        return cls(*(bool(code >> bit & 1) for bit in range(len(cls._fields))))


class _Sensor(NamedTuple):
    """A measured signal, with the settings for its delay and its noise where those are in force."""

    signal: sp.Symbol
    lag: str | None
    noise: str | None


def _sensors(law: Equations, of_each_input: tuple[Conditions, ...]) -> list[_Sensor]:
    """That of y, and then that of each Θ."""
    shared = of_each_input[0]
    sensors = [_Sensor(y, "y_delay" if shared.y_delay else None, "noise" if shared.noise else None)]
    lags = for_each_input(["sensor_delay"], law.inputs)
    noises = for_each_input(["sensor_noise"], law.inputs)
    for output, lag, noise, own in zip(law.measured, lags, noises, of_each_input, strict=True):
        sensors.append(_Sensor(output, lag if own.sensor_delay else None, noise if own.sensor_noise else None))
    return sensors


def with_sensors(law: Equations, *of_each_input: Conditions) -> Equations:
    """The law on what its sensors give. y and Θ are then the true ones, and the noise is added after the delay."""
    readings = {}
    delays = {}
    draws = []
    for signal, lag, noise in _sensors(law, of_each_input):
        reading = signal
        is_read = any(expression.has(signal) for expression in (*law.definitions.values(), *law.theta))
        if lag and is_read:
            reading = symbol(f"late.{signal}")
            delays[reading] = Delay(source=signal, start=signal, lag=symbol(lag))
        draw = symbol(f"draw.{signal}")
        draws.append(draw)
        readings[signal] = reading + symbol(noise) * draw if noise else reading
    sensed = law.substituted(readings)
    return replace(sensed, delays=sensed.delays | delays, draws=(*draws, random))


def within_limits(law: Equations) -> Equations:
    """The law, whose `theta` is its command, kept from `Z_low` to `Z_high`.

    Clipping θ would hide the dither, and the integrator would wind on past the limit. So the integrator is slowed as it
    nears a bound, to approach it without overshoot. Only a command with other parts is clipped as well.
    """
    (command,) = law.theta
    parts = linear_form(law, command)
    # A wave in the command takes up room on both sides.
    swing = sum(abs(parts.pop(part)) for part in list(parts) if isinstance(part, sp.sin | sp.cos))
    integrators = [part for part in parts if part in law.states and not law.states[part].rate.has(part)]
    if integrators:
        integrator = integrators[0]
        scale = parts.pop(integrator)
        position = scale * integrator + parts.pop(sp.S.One, sp.S.Zero)
        law = _slowed(law, integrator, scale, below=Z_low + swing - position, above=Z_high - swing - position)
        if not parts:
            return law
    return replace(law, theta=(clip(command, Z_low, Z_high),))


def _slowed(law: Equations, integrator: sp.Symbol, scale: sp.Expr, below: sp.Expr, above: sp.Expr) -> Equations:
    """The law with the integrator's speed bounded in proportion to the room that it has left.

    `scale` times the integrator may still move by an amount from `below` to `above`.
    """

    def bounded(speed: sp.Expr, corner: sp.Expr) -> sp.Expr:
        return clip(scale * speed, corner / 4 * below, corner / 4 * above) / scale

    rate = law.states[integrator].rate
    low_pass = as_low_pass(law, rate)
    if low_pass is None:
        return law.with_rate(integrator, bounded(rate, omega))
    # Under U′ = c (v − U), the bound v ≤ (c/4)·room is critically damped.
    source = bounded(low_pass.source, low_pass.corner)
    if low_pass.source not in law.changing:
        # Other states that read v get the bounded one too, or they would wind up instead.
        law = law.substituted({low_pass.source: source})
    return law.with_rate(rate, low_pass.corner * (source - rate))
